"""A loop expanded into simpler stages that give the same results.

Keys and windows become sorts, gathers and loops over whole rows, and a fold of tensors becomes a
recurrence. A back end with no kernel for a loop runs its expansion, and a transform with no shorter
way goes through it.
"""

from typing import Any

from topi.computes.elementwise import as_tensor, broadcast_to, maths, zeros
from topi.computes.expansions import windows
from topi.computes.expansions.grouping import Grouping
from topi.computes.loops import Binop, at_least, cast_each, in_full, make_loop, modifiers, remade
from topi.computes.shapes import along, expand_dims, flip, moveaxis, reshape, without
from topi.ir import Loop, Tensor, Tensors, Values, ranges, sizes, variables


def expanded(stage: Loop, in_step: bool = False) -> Tensors:
    """Compute the outputs of a keyed or windowed loop, or a fold of tensors, from simpler stages.

    If `in_step`, inside another loop's body, no size is read from data.
    """
    window, dtypes = stage.window, [x.dtype for x in stage.outputs]
    if not stage.is_regrouped:
        return cast_each(as_recurrence(stage).outputs, dtypes)
    if isinstance(window, Tensor) and not window.ndim:
        if in_step:
            return stage.replace(window=broadcast_to(window, stage.shape)).outputs
        return stage.replace(window=ranges.maximum(modifiers.measured(window), 1)).outputs
    return cast_each(_fold(stage), dtypes) if stage.combine else _recurrence_by_key(stage)


def as_recurrence(stage: Loop) -> Loop:
    """Run a fold as a recurrence. With no carry-in, an extra state flags the first element."""
    assert stage.combine
    combine, count = stage.combine, len(stage.start)
    elements, axis = side_by_side(stage)
    fresh = [] if combine.seeded else [at_least(as_tensor(True), len(stage.final_shape))]

    def step(state: Values, late: Values) -> tuple[Values, Values]:
        update = stage.step(state[:count], late)[0]
        for first in state[count:]:
            update = along.choose(first, late, update)
        shown = cast_each(state if combine.exclusive else update, combine.dtypes)
        return [*update, *(as_tensor(False) for _ in fresh)], shown * combine.running

    shape = elements[0].shape[: len(stage.final_shape) + 1]
    return make_loop(step, [*stage.start, *fresh], elements, shape, axis, reverse=stage.reverse)


def side_by_side(stage: Loop) -> tuple[Tensors, int]:
    """Merge the axes that a fold walks into one. Return its reshaped elements and that axis."""
    axis, length = min(stage.axes, default=0), sizes.product(stage.shape[k] for k in stage.axes)
    shape = along.inserted(stage.final_shape, axis, length)
    places = [*range(axis, axis + len(stage.axes))]
    moved = (moveaxis(x, stage.axes, places) for x in stage.elements)
    return [reshape(x, (*shape, *x.shape[len(stage.shape) :])) for x in moved], axis


def _fold(stage: Loop) -> Tensors:
    """The outputs of a scan or a reduction with keys or a window, in the dtypes of its state.

    The elements are turned to run forwards, and grouped so that each series is contiguous.
    """
    assert stage.combine
    axis, n = stage.axis, stage.shape[stage.axis]
    grouping = None if stage.keys is None else Grouping.of(stage, stage.reverse)

    def turned(x: Tensor) -> Tensor:
        return flip(x, axis) if stage.reverse else x

    def option(x: Any) -> Any:
        """A window, times or counts, in the order of `value`."""
        if not isinstance(x, Tensor):
            return x
        x = turned(along.unbroadcast(x, axis))
        return grouping.grouped([x])[0] if grouping else x

    value: Tensors = list(map(turned, stage.elements))
    begins = along.positions(len(stage.shape), axis, n) == 0
    firsts: Tensors = [expand_dims(x, axis) for x in stage.start]
    if grouping:
        value, begins, firsts = grouping.grouped(value), grouping.begins(), _firsts(stage, grouping)
    if stage.times is not None:
        times, counts = map(option, (stage.times, windows.counts_in_time(stage)))
        results = totals = windows.in_time(stage, value, begins, times, counts)
    else:
        length = option(stage.window)
        if stage.combine.exclusive and isinstance(length, Tensor):
            # Each total takes the next element's length. The first one must still be checked.
            length = maths.maximum(along.part(length, axis, 1, n), maths.minimum(length, 1))
        results = totals = _running(stage, value, length, firsts, grouping)
        if stage.combine.exclusive:
            results = along.choose(begins, firsts, [along.part(x, axis, -1, n) for x in totals])
    finals = grouping.lasts(totals, stage.start) if grouping and stage.positional else ()
    results = grouping.restored(results) if grouping else results
    return [*map(turned, results[: stage.num_running]), *finals]


def _running(
    stage: Loop, value: Tensors, length: Any, firsts: Tensors, grouping: Grouping | None
) -> Tensors:
    """The inclusive totals of the grouped `value`, within windows of `length` if there is one."""
    binop, axis = Binop.of(stage), stage.axis
    if grouping is None:
        return windows.totals(binop, value, axis, length)
    if length is None and len(value) == 1 and stage.update[0] is variables("late", value)[0]:
        return value  # The binop only keeps its last operand.
    begins = grouping.begins()
    if stage.positional:  # Each dropped element stays alone, so that its NaN reaches no gradient.
        begins = begins | (grouping.grouped([grouping.keys])[0] < 0)
    if stage.combine and stage.combine.seeded:
        value = binop.fold([(begins, firsts)], value)
    flagged = [*value, broadcast_to(begins, stage.shape)]
    return binop.segmented().loop(flagged, axis, window=length).outputs[: len(value)]


def _firsts(stage: Loop, grouping: Grouping) -> Tensors:
    """For each place of `grouping`, the state that the series of its key begins with."""
    if not stage.positional:
        return [expand_dims(x, stage.axis) for x in stage.start]
    (keys,) = grouping.grouped([grouping.keys])
    return [along.gather(x, keys, stage.axis, "padded") for x in stage.start]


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


def _recurrence_by_key(stage: Loop) -> Tensors:
    """One recurrence over the grouped elements, which begins again from `start` for each key."""
    count, grouping = len(stage.elements), Grouping.of(stage)

    def restarting(state: Values, element: Values) -> tuple[Values, Values]:
        begins, *first = element[count:]
        update, emit = stage.step(along.choose(begins, first, state), element[:count])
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
