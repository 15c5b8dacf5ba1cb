"""Arrays that need more than a kernel run on them."""

from collections.abc import Sequence
from typing import Any

from opdef.runtime.executable import Executable


def call(executable: Executable, inputs: Sequence[Any], out: Any, target: Any) -> Any:
    """Run `executable` on what a user passed."""
    return executable(inputs, out, target)
