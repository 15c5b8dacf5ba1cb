"""Operators and jitted functions as PyTorch custom ops.

`custom_op` defines an op with the user's own parameters. It decomposes into one call of
`opdef::run`, which has the kernel, the fake kernel, the derivatives and the batching rule.
"""

from collections.abc import Callable
from typing import Any

from opdef.interop import require


def to_torch(fn: Any) -> Callable[..., Any]:
    """`fn` as a PyTorch custom op, with its fake kernel and its gradient.

    `fn` is an operator, a Python or jitted function, a `Function` or a module. The op takes the
    same inputs and attrs, and gives a tensor or a tuple as `fn` does.
    """
    require("torch", "to_torch needs PyTorch")
    from opdef.interop.torch.custom_op import defined

    return defined(fn)
