"""Arrays that need more than a kernel run on them."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

from opdef.arrays import is_lazy, needs_gradient
from opdef.runtime.executable import Executable
from topi.computes.maps import beside_floats


def call(executable: Executable, inputs: Sequence[Any], out: Any, target: Any) -> Any:
    """Run `executable` on what a user passed."""
    torch = sys.modules.get("torch")
    if torch and torch.compiler.is_dynamo_compiling():  # Break its graph, and keep it out of here.
        return torch.compiler.disable(call)(executable, inputs, out, target)
    inputs = beside_floats(inputs)
    if "dask.array" in sys.modules and _any(is_lazy, tuple(inputs)):
        from opdef.foreign import dask  # It loads Dask.

        return dask.call(executable, inputs, out, target)
    if out is None and torch and _any(needs_gradient, tuple(inputs)):
        from opdef.foreign.torch import calls  # It registers an op with PyTorch.

        return calls.call(executable, inputs, target)
    return executable(inputs, out, target)


def _any(test: Callable[[Any], bool], value: Any) -> bool:
    return any(_any(test, x) for x in value) if isinstance(value, tuple) else test(value)
