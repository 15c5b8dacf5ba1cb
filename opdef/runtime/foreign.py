"""Arrays that need more than a kernel run on them."""

import sys
from collections.abc import Sequence
from typing import Any

from opdef.runtime.arrays import is_lazy
from opdef.runtime.executable import Executable


def call(executable: Executable, inputs: Sequence[Any], out: Any, target: Any) -> Any:
    """Run `executable` on what a user passed."""
    if "dask.array" in sys.modules and _any_lazy(tuple(inputs)):
        from opdef.interop import dask  # It loads Dask.

        return dask.call(executable, inputs, out, target)
    return executable(inputs, out, target)


def _any_lazy(value: Any) -> bool:
    return any(map(_any_lazy, value)) if isinstance(value, tuple) else is_lazy(value)
