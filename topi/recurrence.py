"""`recur`: a recurrence that need not be associative."""

from collections.abc import Callable
from typing import Any

from topi import dtypes, maths, scalar, trees
from topi.errors import TraceError, TypeInferenceError
from topi.maps import as_scalar, as_tensor, broadcast_shapes, broadcast_to, close, scope
from topi.stages import Recur
from topi.types import as_axis
from topi.views import without


def recur(
    step: Callable[[Any, Any], tuple[Any, Any]],
    initial: Any,
    data: Any,
    axis: int = -1,
    reverse: bool = False,
) -> tuple[Any, Any]:
    """Run `state, y = step(state, x)` strictly in order along `axis`, and give `(final, ys)`.

    The state, `x` and `y` are each a value or a tuple, and `y` may be None. The tensors of `data`
    broadcast together, and those of `initial` against the shape without the axis. The state keeps
    the dtypes of `initial`; a Python number there takes the dtype that `step` gives it.
    """
    elements = [as_tensor(x) for x in trees.leaves(data)]
    start = [as_tensor(x) for x in trees.leaves(initial)]
    if not elements or not start:
        raise TypeInferenceError("recur needs at least one tensor of data and one value of state")
    shape = broadcast_shapes(*(x.shape for x in elements))
    axis = as_axis(axis, len(shape))
    rest = without(shape, [axis])
    for x in start:
        if x.ndim > len(rest):
            raise TypeInferenceError(
                f"initial: expected a shape that broadcasts to {rest}, got {x.shape}"
            )
    rest = broadcast_shapes(rest, *(x.shape for x in start))
    shape = (*rest[:axis], shape[axis], *rest[axis:])

    def trace_step(types: list[tuple[dtypes.DType, bool]]) -> tuple[list[Any], Any, int]:
        with scope() as depth:
            state = [
                scalar.with_weak(scalar.variable("state", k, dtype, depth), weak)
                for k, (dtype, weak) in enumerate(types)
            ]
            late = [scalar.variable("late", k, x.dtype, depth) for k, x in enumerate(elements)]
            result = step(
                trees.unflatten(trees.structure(initial), state),
                trees.unflatten(trees.structure(data), late),
            )
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise TraceError(f"step's result: expected (state, y), got {result!r}")
        if trees.structure(result[0]) != trees.structure(initial):
            expected, came = (trees.describe(trees.structure(x)) for x in (initial, result[0]))
            raise TraceError(f"step's new state: expected {expected} like initial, got {came}")
        return trees.leaves(result[0]), result[1], depth

    # Widen the weak parts of the state until a step leaves their dtypes alone.
    types = [(x.dtype, x.type.weak) for x in start]
    while True:
        update, ys, depth = trace_step(types)
        wider = [
            dtypes.promote([old, (new.dtype, new.weak)]) if x.type.weak else old
            for x, old, new in zip(start, types, map(as_scalar, update))
        ]
        if wider == types:
            break
        types = wider
    emitted = [] if ys is None else trees.leaves(ys)
    formulas = scalar.rewrite(close([*update, *emitted], depth, "step"), scalar.rebuild)
    outputs = Recur.of(
        tuple(broadcast_to(maths.cast(x, x.dtype), shape) for x in elements),
        (axis,),
        bool(reverse),
        tuple(broadcast_to(maths.cast(x, dtype), rest) for x, (dtype, _) in zip(start, types)),
        tuple(scalar.cast(x, dtype) for x, (dtype, _) in zip(formulas, types)),
        formulas[len(start) :],
    ).outputs
    final = trees.unflatten(trees.structure(initial), outputs[len(emitted) :])
    return final, None if ys is None else trees.unflatten(trees.structure(ys), outputs)
