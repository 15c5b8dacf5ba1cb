"""`recur`: a loop whose step is any function of a state and an element."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from topi.computes.elementwise.maps import as_tensor, broadcast_shapes, broadcast_to, checked_size
from topi.computes.loops import carry, modifiers, paired
from topi.computes.loops.bodies import as_formulas, make_loop, masked
from topi.computes.loops.carry import UserStep, cast_each
from topi.computes.shapes import along, zeros_like
from topi.computes.shapes.views import as_index, expand_dims, without
from topi.errors import NeedsTensors, TraceError, TypeInferenceError, blaming
from topi.ir import ZERO, Scalar, Shape, Tensor, TensorType, as_axis, hints, sizes
from topi.ir.dtypes import BOOL, DType, carry_dtype, is_integer, promote
from topi.ir.loops import Tensors, Values, core_type
from topi.util import trees


def recur(
    step: Callable[[Any, Any], tuple[Any, Any]],
    initial: Any,
    data: Any,
    axis: int = -1,
    reverse: bool = False,
    *,
    loop_ndim: int | None = None,
    by: Any = None,
    num_groups: Any = None,
    length: Any = None,
    _finished: int | None = None,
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
    `initial`, and `final` is None. With `num_groups` too, each key is a position from 0 up to that,
    and `final` has `axis` at that length. So may `initial`, which with `loop_ndim` needs the axis,
    at that length or at 1. A negative key drops its element, whose `y` is 0.

    With `data=None`, `length` is the number of steps, and `x` is None. With data, it is an int or
    an integer tensor with each series' own length. Later elements are never read, their `y` is 0,
    and `final` is the state after that many.
    """
    given, form, columns = trees.leaves(initial), trees.structure(initial), trees.leaves(data)
    if length is not None and by is not None:
        raise TypeInferenceError("length: it cannot go with by=; give padding a key of its own")
    if counts := length is not None and not trees.present(data):
        columns, length = [_steps(length, given, axis, loop_ndim)], None
    if not given or not trees.present(columns):
        raise TypeInferenceError(
            "recur needs at least one tensor of data and one value of state; "
            "with data=None, length= counts the steps"
        )
    with _or_core_axes(loop_ndim):
        elements, shape = carry.with_loop_axes(columns, loop_ndim)
    axis, ndim = as_axis(axis, len(shape)), len(shape)
    blank = False if all(x.dtype == BOOL for x in elements) else 0
    start = [as_tensor(blank if callable(x) else x) for x in given]
    rest, positional = without(shape, [axis]), num_groups is not None
    if positional:
        _, keys, groups = modifiers.of_groups(shape, axis, by, num_groups)
        rest = along.inserted(rest, axis, groups)
        start = start if loop_ndim else [carry.with_group_axis(x, ndim, axis) for x in start]
    with _or_core_axes(loop_ndim), blaming("initial"):
        rest = _series_shape(rest, start, loop_ndim)
    shape = (*rest[:axis], shape[axis], *rest[axis + positional :])
    if positional:
        rest = along.replaced(rest, axis, groups)
    elif by is not None:
        keys = modifiers.keys(by, shape, axis)
    if length is not None:
        with blaming("length"):
            elements.append(_past(as_tensor(length), shape, axis))

    ys = None

    def flat_step(state: Values, element: Values) -> tuple[Values, Values]:
        nonlocal ys
        x = trees.unflatten(trees.structure(data), [None] if counts else element)
        result = step(trees.unflatten(form, state), x)
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise TraceError(f"step's result: expected (state, y), got {result!r}")
        update, ys = result
        trees.require(update, form, "step's new state: expected {} like initial, got {}")
        return trees.leaves(update), trees.present(ys)

    first_types = [x.type if x.type.weak else core_type(x, len(rest)) for x in start]
    element_types = [core_type(x, ndim) for x in elements]
    try:
        user = UserStep(flat_step, "step", on_scalars=loop_ndim is None)
        types, emitted = settled(user, first_types, element_types)
    except NeedsTensors:
        user = UserStep(flat_step, "step", on_scalars=False)
        types, emitted = settled(user, first_types, element_types)

    def settled_step(state: Values, element: Values) -> tuple[Values, Values]:
        update, emit = user(state, element, widens=user.halves.seen)
        return cast_each(update, [x.dtype for x in state]), cast_each(emit, emitted)

    dtypes = [t.dtype for t in types]
    start = [as_tensor(x(t)) if callable(x) else own for x, own, t in zip(given, start, dtypes)]
    start = cast_each(cast_each(start, dtypes), [*map(carry_dtype, dtypes)])
    elements = cast_each(elements, [carry_dtype(x.dtype) for x in elements])
    thin = not user.on_scalars and by is None
    real_step = paired.real_step(settled_step, start, elements)
    start = [_fitted(x, rest, thin) for x in paired.split(start)]
    elements = [_fitted(x, shape, thin) for x in paired.split(elements)]
    stage = make_loop(
        *(real_step, start, elements, shape, axis, user.on_scalars),
        reverse=bool(reverse),
        keys=None if by is None else broadcast_to(keys, shape),
        positional=positional,
        finished=_finished,
        skips=None if length is None else len(elements) - 1,
    )
    outputs = paired.joined(as_formulas(masked(stage)).outputs, [*emitted, *dtypes])
    finals = cast_each(outputs[len(emitted) :], dtypes)
    final = trees.unflatten(form, finals) if finals else None
    if positional:
        outputs = along.choose(keys < 0, [*map(zeros_like, outputs[: len(emitted)])], outputs)
    return final, trees.refilled(ys, outputs)


def _steps(length: Any, initial: Values, axis: int, loop_ndim: int | None) -> Tensor:
    """Make data for a loop that has none: `length` zeros along `axis`."""
    ndim = loop_ndim or 1 + max((as_tensor(x).ndim for x in initial if not callable(x)), default=0)
    if isinstance(length, Tensor | Scalar):
        raise TypeInferenceError(
            "length: with data=None it is an int or a size, which gives `ys` their shape; "
            "use topi.while_loop for a number of steps that depends on data"
        )
    return along.line(ndim, as_axis(axis, ndim), checked_size("length", length), lambda _: ZERO)


def _past(lengths: Tensor, shape: Shape, axis: int) -> Tensor:
    """Flag the positions on `axis` of the loop's `shape` that are past their series' length."""
    if not is_integer(lengths.dtype):
        raise TypeInferenceError(f"expected integers, got {lengths.dtype}")
    if lengths.ndim not in (0, len(rest := without(shape, [axis]))):
        hint = "add axes of length one, as in lengths[:, None] for heads"
        raise TypeInferenceError(f"expected the shape {rest}, got {lengths.shape}; {hint}")
    broadcast_to(lengths, rest)
    lengths = as_index(carry.at_least(lengths, len(shape) - 1))
    message = "length: expected lengths from 0 up to that of the axis"
    lengths = along.provided((lengths >= 0) & (lengths <= shape[axis]), lengths, message)
    past: Tensor = along.positions(len(shape), axis, shape[axis]) >= expand_dims(lengths, axis)
    return past


def _series_shape(rest: Shape, start: Tensors, loop_ndim: int | None) -> Shape:
    """Broadcast `rest`, the loop's shape without the scanned axis, with the first state `start`."""
    for x in start if loop_ndim is None else ():
        if x.ndim > len(rest):
            raise TypeInferenceError(f"expected a shape that broadcasts to {rest}, got {x.shape}")
    with blaming("its loop axes come first"):
        return broadcast_shapes(rest, *(x.shape[: len(rest)] for x in start))


def settled(
    user: UserStep, types: list[TensorType], elements: Sequence[TensorType]
) -> tuple[list[TensorType], list[DType]]:
    """Widen the state's types until the step keeps them. Return them and the emitted dtypes."""

    def widened(old: TensorType, new: Any) -> TensorType:
        element = carry.first_element(new)
        if not old.weak:
            return TensorType(old.shape, carry.promoted(old.dtype, element))
        dtype, weak = promote([(old.dtype, True), (element.dtype, element.weak)])
        return TensorType((), dtype, weak=weak)

    while True:
        _, update, emit = user.tried(types, elements, widens=False)
        wider = list(map(widened, types, update))
        if [(t.dtype, t.weak) for t in wider] == [(t.dtype, t.weak) for t in types]:
            return types, [y.dtype for y in emit]
        types = wider


def _fitted(x: Tensor, shape: Shape, thin: bool) -> Tensor:
    """Broadcast the leading axes of `x` to `shape`. If `thin`, axes of length 1 stay so."""
    x = carry.at_least(x, len(shape)) if thin else x
    own = [1 if sizes.same(n, 1) else whole for n, whole in zip(x.shape, shape)]
    return broadcast_to(x, (*(own if thin else shape), *x.shape[len(shape) :]))


@contextmanager
def _or_core_axes(loop_ndim: int | None) -> Iterator[None]:
    """Add a hint to pass `loop_ndim`, if it is None, to a shape error raised within this block."""
    try:
        yield
    except TypeInferenceError as error:
        raise TypeInferenceError(f"{error}{hints.LOOP_NDIM * (loop_ndim is None)}") from None
