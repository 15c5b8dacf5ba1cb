"""What tracing leaves in a graph that is to be differentiated: its variables, and overrides."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from contextvars import ContextVar

from topi.ir import Stage, Tensor, trace
from topi.ir.stages import Alias, Override, alias
from topi.util import postorder, setting

_recording: ContextVar[bool] = ContextVar("recording", default=False)


def recording(on: bool = True) -> AbstractContextManager[None]:
    """Within this block, tracing records gradient overrides, for a graph to be differentiated."""
    return setting(_recording, on)


def is_recording() -> bool:
    return _recording.get()


def variable(x: Tensor) -> Tensor:
    """Return a distinct alias of `x`, so that a gradient can be taken for this use of it alone."""
    return alias(x, len(trace.current().owners))  # Each new stage adds an owner.


def producer(x: Tensor) -> Stage:
    """Return the stage whose gradient rule applies to `x`: its `Override`, or else `x.stage`."""
    origin = x.stage.origin if isinstance(x.stage, Alias) else None
    return origin if isinstance(origin, Override) else x.stage


def producers(results: Iterable[Tensor], follows: Callable[[Tensor], bool]) -> list[Stage]:
    """List the `producer` of each tensor behind `results` that it `follows`, inputs first."""
    ends = map(producer, filter(follows, results))
    return list(postorder(ends, lambda stage: map(producer, filter(follows, stage.inputs))))
