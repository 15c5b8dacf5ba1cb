"""`recur`: a recurrence that need not be associative."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from topi.computes import cores, maths, modifiers, regrouped
from topi.computes.carry import Typed, carry_dtype, closed, on_scalars, settle, split_step
from topi.computes.maps import as_scalar, as_tensor, broadcast_shapes, broadcast_to, scope
from topi.computes.paired import on_parts
from topi.computes.views import without
from topi.computes.widening import Halves
from topi.errors import TypeInferenceError
from topi.ir import hints, scalar
from topi.ir.dtypes import is_half
from topi.ir.keyed import KeyedRecur
from topi.ir.scalar import Scalar
from topi.ir.stages import Recur
from topi.ir.types import as_axis
from topi.util import trees


@on_parts
def recur(
    step: Callable[[Any, Any], tuple[Any, Any]],
    initial: Any,
    data: Any,
    axis: int = -1,
    reverse: bool = False,
    *,
    loop_ndim: int | None = None,
    by: Any = None,
) -> tuple[Any, Any]:
    """Run `state, y = step(state, x)` strictly in order along `axis`, and give `(final, ys)`.

    The state, `x` and `y` are each a value or a tuple, and a None in `y` stays None. The tensors of
    `data` broadcast together, and those of `initial` against the shape without the axis. The state
    starts in the dtypes of `initial`, and widens until `step` keeps it, as in a NumPy loop. A
    Python number there takes the dtype that `step` gives it, as does a function of that dtype, such
    as `topi.lowest`. Within `step`, 16-bit floats are widened to float32.

    With `loop_ndim`, only the first `loop_ndim` axes of `data` broadcast, and `axis` counts among
    them. The rest are core axes, which go whole to `step`. `initial` and `final` have the loop axes
    without `axis`, and then the core axes of the state.

    With the keys `by`, as in `scanop`, the elements of each key are a series of their own from
    `initial`, and `final` is None.
    """
    if loop_ndim is not None:
        return cores.recur(step, initial, data, axis, reverse, loop_ndim, by)
    elements, given = [as_tensor(x) for x in trees.leaves(data)], trees.leaves(initial)
    shapes = [as_tensor(x).shape for x in given if not callable(x)]
    with _or_core_axes():
        shape = broadcast_shapes(*(x.shape for x in elements))
    axis = as_axis(axis, len(shape)) if elements else axis
    rest = without(shape, [axis])
    with _or_core_axes():
        for own in shapes if elements else ():
            if len(own) > len(rest):
                raise TypeInferenceError(
                    f"initial: expected a shape that broadcasts to {rest}, got {own}"
                )
        rest = broadcast_shapes(rest, *shapes)
    ys, halves = None, Halves()

    def traced(types: Sequence[Typed], wide: bool = False) -> Any:
        nonlocal ys
        with scope() as depth, on_scalars(), halves.tracing(wide):
            state = [
                scalar.with_weak(scalar.variable("state", k, dtype, depth), weak)
                for k, (dtype, weak) in enumerate(types)
            ]
            late = [scalar.variable("late", k, x.dtype, depth) for k, x in enumerate(elements)]
            update, ys = split_step(step, initial, state, data, late)
            last[:] = closed([*update, *trees.present(ys)], depth, "step")
        # Closing a nested step forgets which of its values are weak.
        return list(map(as_scalar, update)), last[len(state) :]

    last: list[Scalar] = []
    start, types, results = settle(given, elements, traced)
    if halves.seen:
        elements = [
            maths.cast(x, carry_dtype(x.dtype)) if is_half(x.dtype) else x for x in elements
        ]
        traced([(carry_dtype(dtype), weak) for dtype, weak in types], wide=True)
    formulas = scalar.rewrite(last, scalar.rebuild)
    shape = (*rest[:axis], shape[axis], *rest[axis:])
    late = tuple(broadcast_to(maths.cast(x, x.dtype), shape) for x in elements)
    fields = {
        "axes": (axis,),
        "reverse": bool(reverse),
        "start": tuple(broadcast_to(x, rest) for x in start),
        "update": tuple(map(scalar.cast, formulas, (x.dtype for x in start))),
        "emit": tuple(map(scalar.cast, formulas[len(start) :], results)),
    }
    outputs: Sequence[Any]
    if by is None:
        outputs = Recur.of(elements=late, **fields).outputs
        finals = map(maths.cast, outputs[len(results) :], (dtype for dtype, _ in types))
        final = trees.unflatten(trees.structure(initial), finals)
    else:
        keys = broadcast_to(modifiers.keys(by, shape, axis), shape)
        final, outputs = None, regrouped.outputs(KeyedRecur.of(elements=(*late, keys), **fields))
    return final, trees.refilled(ys, outputs)


@contextmanager
def _or_core_axes() -> Iterator[None]:
    """Around a broadcast of operands. Axes that do not fit may have been meant as core axes."""
    try:
        yield
    except TypeInferenceError as error:
        raise TypeInferenceError(f"{error}{hints.LOOP_NDIM}") from None
