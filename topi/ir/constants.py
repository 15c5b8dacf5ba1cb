"""A hook that tells the caller of a trace about each array that becomes a constant."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from topi.ir.tensor import Constant

listener: ContextVar[Callable[[Any, Constant], None] | None] = ContextVar("listener", default=None)


def announced(source: Any, stage: Constant) -> Constant:
    """Tell the `listener` that `stage` is a copy of the array `source`, and return `stage`."""
    if hear := listener.get():
        hear(source, stage)
    return stage
