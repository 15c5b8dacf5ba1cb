"""`recur`: a recurrence that need not be associative."""

from collections.abc import Callable
from typing import Any

from topi.computes import maths
from topi.computes.carry import carry_dtype, promoted
from topi.computes.maps import as_scalar, as_tensor, broadcast_shapes, broadcast_to, close, scope
from topi.computes.views import without
from topi.errors import TraceError, TypeInferenceError
from topi.ir import dtypes, scalar
from topi.ir.stages import Recur
from topi.ir.types import as_axis
from topi.util import trees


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
    the dtypes of `initial`, but integers and bools become floats if `step` gives them floats. A
    Python number there takes the dtype that `step` gives it, as does a function of that dtype, such
    as `topi.lowest`. 16-bit floats are carried in float32.
    """
    elements = [as_tensor(x) for x in trees.leaves(data)]
    given = trees.leaves(initial)
    if not elements or not given:
        raise TypeInferenceError("recur needs at least one tensor of data and one value of state")
    blank = False if all(x.dtype == dtypes.BOOL for x in elements) else 0
    start = [as_tensor(blank if callable(x) else x) for x in given]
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

    def widened(k: int, new: scalar.Scalar) -> tuple[dtypes.DType, bool]:
        if start[k].type.weak or callable(given[k]):
            return dtypes.promote([types[k], (new.dtype, new.weak)])
        return types[k] if dtypes.is_float(start[k].dtype) else (promoted(types[k][0], new), False)

    # Widen the state until a step leaves its dtypes alone.
    types = [(x.dtype, x.type.weak) for x in start]
    while True:
        update, ys, depth = trace_step(types)
        wider = [widened(k, as_scalar(x)) for k, x in enumerate(update)]
        if wider == types:
            break
        types = wider
    results = [y.dtype for y in close([] if ys is None else trees.leaves(ys), depth, "step")]
    settled = [dtype for dtype, _ in types]
    carries = list(map(carry_dtype, settled))
    if carries != settled:
        update, ys, depth = trace_step([(carry, weak) for carry, (_, weak) in zip(carries, types)])
    emitted = [] if ys is None else trees.leaves(ys)
    formulas = scalar.rewrite(close([*update, *emitted], depth, "step"), scalar.rebuild)
    start = [
        maths.cast(as_tensor(x(dtype)) if callable(x) else tensor, dtype)
        for x, tensor, dtype in zip(given, start, settled)
    ]
    outputs = Recur.of(
        elements=tuple(broadcast_to(maths.cast(x, x.dtype), shape) for x in elements),
        axes=(axis,),
        reverse=bool(reverse),
        start=tuple(broadcast_to(maths.cast(x, carry), rest) for x, carry in zip(start, carries)),
        update=tuple(map(scalar.cast, formulas, carries)),
        emit=tuple(map(scalar.cast, formulas[len(start) :], results)),
    ).outputs
    finals = map(maths.cast, outputs[len(emitted) :], settled)
    final = trees.unflatten(trees.structure(initial), finals)
    return final, None if ys is None else trees.unflatten(trees.structure(ys), outputs)
