"""Makes a function keep the values that it closed over. Modules and `vjp` need this."""

from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import Any

from opdef.closures.guards import Guards
from opdef.conversions import type_of
from opdef.tracing import Choice, Dispatching, OtherChoice
from topi.autodiff.marks import is_recording
from topi.errors import TraceError
from topi.ir import graphs, trace
from topi.util import trees


class AsBuilt:
    """Wraps `fn`. If its closure changes after `seal`, a call reuses an old trace, or raises."""

    def __init__(self, fn: Callable[..., Any]) -> None:
        self._fn, self._guards = fn, Guards()
        self._is_unchanged: Callable[[], bool] | None = None
        self._traces: dict[Hashable, tuple[Any, Any, trace.Trace]] = {}

    def seal(self) -> None:
        """Fix the values that the function closes over as they are now."""
        self._is_unchanged = self._guards.snapshot()

    def is_current(self) -> bool:
        return bool(self._is_unchanged and self._is_unchanged())

    def _traced_functions(self) -> list[Any]:
        return []  # Its values are fixed, so a trace that calls it needs no guards.

    def __call__(self, *inputs: Any) -> Any:
        record = trace.current()
        key = getattr(record, "target", None), is_recording(), type_of(inputs)
        if self._is_unchanged is None:
            with self._guards.tracing(self._fn):
                result = self._fn(*inputs)
            self._traces[key, record.speculates] = inputs, result, record
            return result
        if self._is_unchanged():
            with Guards().tracing(None):
                return self._fn(*inputs)
        if found := self._traces.get((key, record.may_speculate)) or self._traces.get((key, False)):
            with suppress(OtherChoice):
                return _replayed(*found, inputs)
        raise TraceError(
            "a value that one of its operators closes over has changed since it was built, "
            "and this call needs a new trace; build it again, or make that value an input"
        )


def _replayed(old: Any, result: Any, earlier: Any, inputs: Any) -> Any:
    """Redo the `earlier` trace: return its `result` with `inputs` in place of the `old` inputs."""
    record = trace.current()
    assert isinstance(record, Dispatching)
    values = {a: b for a, b in zip(trees.leaves(old), trees.leaves(inputs)) if a is not b}
    given = {x.stage for x in values if x.stage.num_outputs == 1}
    rewriter = graphs.Rewriter(values, sizes={}, is_leaf=given.__contains__)
    record.owners |= earlier.owners
    record.fits |= earlier.fits
    record.calls += earlier.calls
    record.speculates |= earlier.speculates
    record.barriers.update(rewriter(earlier.barriers))
    result = trees.refilled(result, rewriter(trees.leaves(result)))
    for check in earlier.requirements:
        if not check.leaves.isdisjoint(rewriter.sizes):
            raise OtherChoice  # It is about a size that depends on the old inputs' data.
        if isinstance(check, Choice) and check.chosen.when is None:
            continue  # That implementation suits every size.
        if isinstance(check, Choice):
            check.check(record.values)
        record.requirements.append(check)
    return result
