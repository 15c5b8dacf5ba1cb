"""A loop expanded into simpler stages that give the same results.

Keys and windows become sorts, gathers and loops over whole rows, and a fold of tensors becomes a
recurrence. A back end with no kernel for a loop runs its expansion, and a transform with no shorter
way goes through it.
"""

from typing import Any

from topi.computes.elementwise import maths
from topi.computes.elementwise.maps import as_tensor, broadcast_shapes, broadcast_to, zeros
from topi.computes.expansions import windows
from topi.computes.expansions.grouping import Grouping
from topi.computes.loops import modifiers
from topi.computes.loops.algebra import Binop
from topi.computes.loops.bodies import in_full, make_loop, remade
from topi.computes.loops.carry import at_least, cast_each
from topi.computes.shapes import along
from topi.computes.shapes.views import expand_dims, flip, moveaxis, reshape, transpose, without
from topi.ir import Dim, Loop, Tensor, Tensors, Values, ranges, sizes
from topi.ir.scalar import variables


def expanded(stage: Loop, in_step: bool = False) -> Tensors:
    """Compute the outputs of a keyed or windowed loop, or a fold of tensors, from simpler stages.

    If `in_step`, inside another loop's body, no size is read from data.
    """
    if not stage.is_regrouped:
        outputs = as_recurrence(stage).outputs[: stage.num_outputs]
        return cast_each(outputs, [x.dtype for x in stage.outputs])
    axis, combine, window = stage.axis, stage.combine, stage.window
    if isinstance(window, Tensor) and not window.ndim:
        length = broadcast_to(window, stage.shape) if in_step else _measured(window)
        return stage.replace(window=length).outputs
    keys = None if stage.keys is None else along.unbroadcast(stage.keys, axis)
    if combine is None:
        assert keys is not None
        return _recurrence_by_key(stage, keys)
    finals: Tensors = ()
    if keys is not None and stage.positional:
        finals = cast_each(_totals_by_key(stage, keys), combine.dtypes)
    if not combine.running:
        return finals
    window = along.unbroadcast(window, axis) if isinstance(window, Tensor) else window

    def turned(x: Any) -> Any:
        return flip(x, axis) if stage.reverse and isinstance(x, Tensor) else x

    value = list(map(turned, stage.elements))
    if stage.times is None:
        found = _scan(stage, value, turned(keys), turned(window))
    else:
        times = along.unbroadcast(stage.times, axis)
        found = windows.in_time(stage, value, turned(keys), turned(times))
    return [*cast_each(list(map(turned, found)), combine.dtypes), *finals]


def _measured(window: Tensor) -> Dim:
    return ranges.maximum(modifiers.measured(window), 1)


def as_recurrence(stage: Loop) -> Loop:
    """Run a fold as a recurrence. With no carry-in, an extra state flags the first element."""
    assert stage.combine
    combine, count = stage.combine, len(stage.start)
    elements, axis = side_by_side(stage)
    fresh = [] if combine.seeded else [at_least(as_tensor(True), len(stage.final_shape))]

    def step(state: Values, late: Values) -> tuple[Values, Values]:
        update = stage.step(state[:count], late)[0]
        for first in state[count:]:
            update = [maths.where(first, *pair) for pair in zip(late, update)]
        shown = cast_each(state if combine.exclusive else update, combine.dtypes)
        return [*update, *(as_tensor(False) for _ in fresh)], shown * combine.running

    shape = elements[0].shape[: len(stage.final_shape) + 1]
    start = [*stage.start, *cast_each(fresh, [x.dtype for x in fresh])]
    return make_loop(step, start, elements, shape, axis, reverse=stage.reverse)


def side_by_side(stage: Loop) -> tuple[Tensors, int]:
    """Merge the axes that a fold walks into one. Return its reshaped elements and that axis."""
    axis, length = min(stage.axes, default=0), sizes.product(stage.shape[k] for k in stage.axes)
    shape = along.inserted(stage.final_shape, axis, length)
    ndim, order = len(stage.shape), merged_order(stage)
    moved = (transpose(x, (*order, *range(ndim, x.ndim))) for x in stage.elements)
    return [reshape(x, (*shape, *x.shape[ndim:])) for x in moved], axis


def merged_order(stage: Loop) -> tuple[Any, ...]:
    """The order in which `side_by_side` puts the loop axes."""
    axis, others = min(stage.axes, default=0), without(tuple(range(len(stage.shape))), stage.axes)
    return (*others[:axis], *stage.axes, *others[axis:])


def _scan(stage: Loop, value: Tensors, keys: Tensor | None, length: Dim | Tensor | None) -> Tensors:
    """Scan `value` forwards with the binop of `stage`, by `keys`, in a window `length`, or both."""
    assert stage.combine
    binop, shape, axis = Binop.of(stage), stage.shape, stage.axis
    n, exclusive = shape[axis], stage.combine.exclusive
    firsts: Tensors = [expand_dims(x, axis) for x in stage.start]
    if keys is None:
        assert length is not None
        begins = along.positions(len(shape), axis, n) == 0
        results = windows.totals(binop, value, axis, _ending(length, axis, exclusive))
    else:
        grouping = Grouping.of(keys, stage)
        value, begins = grouping.grouped(value), grouping.begins()
        firsts = [*_firsts(stage, grouping)]
        value = binop.fold([(begins, firsts)], value) if stage.combine.seeded else value
        if isinstance(length, Tensor):
            spread = broadcast_to(length, broadcast_shapes(keys.shape, length.shape))
            (length,) = grouping.grouped([spread])
        flagged = [*value, broadcast_to(begins, shape)]
        window = None if length is None else _ending(length, axis, exclusive)
        results = binop.segmented().loop(flagged, axis, window=window).outputs[: len(value)]
    if exclusive:
        results = along.choose(begins, firsts, [along.part(x, axis, -1, n) for x in results])
    return results if keys is None else grouping.restored(results)


def _ending(length: Dim | Tensor, axis: int, exclusive: bool) -> Dim | Tensor:
    """Return the length of the window that ends at each element: if `exclusive`, the next one's."""
    if not (exclusive and isinstance(length, Tensor)):
        return length
    n = length.shape[axis]
    # The first length goes unused, but must still be checked.
    own: Tensor = maths.maximum(along.part(length, axis, 1, n), maths.minimum(length, 1))
    return own


def _firsts(stage: Loop, grouping: Grouping) -> Tensors:
    """For each place of `grouping`, the state that the series of its key begins with."""
    if not stage.positional:
        return [expand_dims(x, stage.axis) for x in stage.start]
    (keys,) = grouping.grouped([grouping.keys])
    return [along.gather(x, keys, stage.axis, "padded") for x in stage.start]


def _totals_by_key(stage: Loop, keys: Tensor) -> Tensors:
    assert stage.combine
    keys, *elements = (flip(x, stage.axis) if stage.reverse else x for x in (keys, *stage.elements))
    binop, grouping = Binop.of(stage), Grouping.of(keys, stage)
    totals: Tensors = grouping.grouped(elements)
    if stage.update[0] is not variables("late", elements)[0] or len(elements) > 1:
        # Each dropped element stays alone, so that a NaN among them gives none of them a gradient.
        begins = broadcast_to(grouping.begins() | (grouping.grouped([keys])[0] < 0), stage.shape)
        if stage.combine.seeded:
            totals = binop.fold([(begins, _firsts(stage, grouping))], totals)
        totals = binop.segmented().scan([*totals, begins], stage.axis)[:-1]
    return grouping.lasts(totals, stage.start)


def one_by_one(stage: Loop) -> Tensors:
    """A seeded reduction of scalars by key, as a loop whose step updates one position of it."""
    assert stage.combine and stage.keys is not None
    binop, axis = Binop.of(stage), stage.axis

    def step(state: Values, element: Values) -> tuple[Values, Values]:
        keys, *late = (expand_dims(x, axis) for x in element)
        return binop.by_key(late, state, axis, keys, distinct=True), ()

    given = along.unbroadcast(stage.keys, axis), *stage.elements
    elements = [moveaxis(x, axis, 0) for x in given]
    loop = make_loop(step, stage.start, elements, (stage.shape[axis],), 0)
    return cast_each(loop.outputs, stage.combine.dtypes)


def _recurrence_by_key(stage: Loop, keys: Tensor) -> Tensors:
    """One recurrence over the grouped elements, which begins again from `start` for each key."""
    count, grouping = len(stage.elements), Grouping.of(keys, stage)

    def restarting(state: Values, element: Values) -> tuple[Values, Values]:
        begins, *first = element[count:]
        state = [maths.where(begins, *x) for x in zip(first, state)]
        update, emit = stage.step(state, element[:count])
        return update, [*emit, *(update if stage.positional else ())]

    grouped = grouping.grouped(in_full(stage.elements, stage.shape))
    elements = [*grouped, grouping.begins(stage.reverse), *_firsts(stage, grouping)]
    rest, ndim = without(stage.shape, stage.axes), len(stage.final_shape)
    start = [zeros((*rest, *x.shape[ndim:]), x.dtype) for x in stage.start]
    plain = {"start": start, "elements": elements, "keys": None, "positional": False}
    loop = remade(stage, restarting, stage.on_scalars, **plain)
    states = loop.outputs[len(stage.emit) : loop.num_running]
    finals = grouping.lasts(states, stage.start, stage.reverse)
    return [*grouping.restored(loop.outputs[: len(stage.emit)]), *finals]
