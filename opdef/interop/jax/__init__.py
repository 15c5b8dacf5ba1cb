"""Operators and jitted functions as JAX functions."""

from collections.abc import Callable
from typing import Any

from opdef.interop import require
from opdef.transforms.deriving import as_callable


def to_jax(fn: Any) -> Callable[..., Any]:
    """`fn` as a function of JAX arrays, which works under `jit`, `grad`, `jvp` and `vmap`.

    `fn` is an operator, a Python or jitted function, a `Function` or a module. The function takes
    the same inputs and attrs, and gives an array or a tuple as `fn` does.
    """
    require("jax", "to_jax needs JAX")
    from opdef.interop.jax.primitive import function_of

    return function_of(as_callable(fn, "to_jax"))
