"""Sends calls on Dask arrays, tracked torch tensors and data frames to their library's hook.

Each library's hook is in its own folder of `opdef.interop`, and is loaded when it is first needed.
"""

import importlib
import sys
from collections.abc import Callable, Sequence
from typing import Any

from opdef.arrays import is_lazy, is_torch, needs_gradient
from opdef.runtime.executable import Executable
from topi.computes.elementwise.maps import beside_floats
from topi.errors import NotNumbers
from topi.util import columns, trees

_HOOKS = {
    "dask": "opdef.interop.dask",
    "torch": "opdef.interop.torch.calls",
    "frames": "opdef.interop.frames",
}


def __getattr__(library: str) -> Any:
    """Import the hook of `library`. `torch.compile` can trace this lookup, but not an import."""
    if library not in _HOOKS:
        raise AttributeError(library)
    return importlib.import_module(_HOOKS[library])


_hooks = sys.modules[__name__]


def call(executable: Executable, inputs: Sequence[Any], out: Any, target: Any) -> Any:
    """Run `executable` on a user's `inputs`, through their library's hook if they need one."""
    if is_compiling():  # End the graph of `torch.compile` here, and run the call untraced.
        return sys.modules["torch"].compiler.disable(call)(executable, inputs, out, target)
    return in_numbers(_routed, executable, beside_floats(inputs), out, target)


def in_numbers(
    run: Callable[..., Any], executable: Executable, inputs: Sequence[Any], *more: Any
) -> Any:
    """Call `run(executable, inputs, *more)`. If inputs hold labels or dates, retry them as ints."""
    try:
        return run(executable, inputs, *more)
    except NotNumbers:
        if not (coded := _hooks.frames.in_codes(executable, inputs)):
            raise
    return run(*coded, *more)


def _routed(executable: Executable, inputs: Sequence[Any], out: Any, target: Any) -> Any:
    if "dask.array" in sys.modules and _any(is_lazy, inputs):
        return _hooks.dask.call(executable, inputs, out, target)
    if out is None and "torch" in sys.modules and _any(_is_followed, inputs):
        return _hooks.torch.call(executable, inputs, target)
    if _any(columns.is_frame, inputs):
        inputs = _hooks.frames.as_arrays(executable, inputs, target)
    return executable(inputs, out, target)


def _is_followed(value: Any) -> bool:
    """Whether `value` is a torch tensor that autograd, `torch.func`, vmap or export is tracking."""
    if not is_torch(value):
        return False
    core = sys.modules["torch"]._C
    modes = core._are_functorch_transforms_active() or core._len_torch_dispatch_stack()
    return bool(needs_gradient(value) or modes or core._functorch.is_legacy_batchedtensor(value))


def is_compiling() -> bool:
    """Whether `torch.compile` is tracing the caller."""
    torch = sys.modules.get("torch")
    return torch is not None and torch.compiler.is_dynamo_compiling()


def _any(test: Callable[[Any], bool], values: Sequence[Any]) -> bool:
    return any(_any(test, trees.fields(x)) if trees.nests(x) else test(x) for x in values)
