"""`watch`, and the `recur` within which it works.

A kernel cannot call Python. So a loop emits each value that its step watches, and the calls are
made in order once the loop has run.
"""

import functools
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import numpy as np

from topi.computes.elementwise.maps import as_tensor
from topi.computes.external import extern
from topi.computes.loops import recurrence
from topi.errors import TraceError
from topi.ir import Scalar
from topi.ir.callers import called
from topi.ir.operators import Operators, tracing
from topi.ir.stages import Override, handed_on
from topi.util import setting, trees

# Values, and the function that takes them as a flat list of NumPy arrays.
Watched = tuple[list[Any], Callable[[list[Any]], Any]]

# What the innermost step has watched so far. It is None outside any.
_watched: ContextVar[list[Watched] | None] = ContextVar("watched", default=None)
# Within this block `watch` does not report through the step around it, as it may not run.
unwatched = functools.partial(setting, _watched, None)


def watch(x: Any, fn: Callable[[Any], Any] = print) -> Any:
    """Return `x`, and call `fn` with its value as NumPy arrays each time that it is computed.

    In a step of `recur`, `fn` is called once per step, in order, with the values of all series.
    """
    form = trees.structure(x)
    return _after(x, trees.leaves(x), lambda arrays: fn(trees.unflatten(form, arrays)))


def _after(result: Any, values: list[Any], report: Callable[[list[Any]], Any]) -> Any:
    """Return `result`, arranged so that computing it calls `report` with the arrays of `values`."""
    if not values:
        return result
    if (noted := _watched.get()) is not None:
        noted.append((values, report))
        return result
    if any(isinstance(x, Scalar) and x.free for x in values):
        raise TraceError("watch: a binop or a compute has no order; watch its result")
    tensors = tuple(map(as_tensor, trees.present(result)))

    def watch(*arrays: Any) -> None:
        report([np.array(x.get() if hasattr(x, "get") else x) for x in arrays[: len(values)]])
        for x, out in zip(arrays[len(values) :], arrays[-len(tensors) :]):
            out[...] = x

    copies = extern(watch, [*values, *tensors], [x.type for x in tensors])
    return trees.refilled(result, Override.of(handed_on, tensors, copies).outputs)


@functools.wraps(recurrence.recur, ("__doc__",))
def recur(
    step: Any, initial: Any, data: Any, axis: int = -1, reverse: bool = False, **options: Any
) -> tuple[Any, Any]:
    if not (tracing.get() or any(isinstance(x, Operators) for x in trees.leaves((initial, data)))):
        raise TraceError(
            "topi.recur describes a loop, and does not run one on arrays; call it within a "
            "function, and decorate that function with @opdef.jit or @opdef.define"
        )
    noted: list[Watched] = []

    def emitting(state: Any, element: Any) -> Any:
        noted.clear()
        with setting(_watched, noted):
            result = called("step", "two arguments, as in step(state, x)", step, state, element)
        is_pair = isinstance(result, tuple | list) and len(result) == 2
        return (result[0], (result[1], [x for x, _ in noted])) if is_pair else result

    def report(arrays: list[Any]) -> None:
        along = axis % (options.get("loop_ndim") or arrays[0].ndim)
        for t in range(arrays[0].shape[along])[:: -1 if reverse else 1]:
            at_step = trees.unflatten(form, [x.take(t, along) for x in arrays])
            for values, (_, inner) in zip(at_step, noted):
                inner(values)

    final, (ys, seen) = recurrence.recur(emitting, initial, data, axis, reverse, **options)
    form = trees.structure(seen)
    return _after((final, ys), trees.leaves(seen), report)  # type: ignore[no-any-return]
