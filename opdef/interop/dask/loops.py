"""Continues a loop from one chunk of a Dask array to the next, by passing a carry.

A carry is usually the unrounded state, and then a scaled copy of each float64 sum in it, in case
that sum overflows. A reduction by key has a flag in place of the copies, which says whether each
total has a value yet.

Any other loop with keys or a window carries a table of the earlier elements that later results
still need. A block runs the loop over the table and its own elements, and keeps its own results.
"""

from collections.abc import Callable
from typing import TypeGuard

import attrs

import topi
from topi.computes.elementwise.maps import apply, broadcast_to, zeros
from topi.computes.loops import Binop, cast_each, is_within, remade, totals
from topi.computes.loops.overflow import SUM_SCALE, watched_components
from topi.computes.shapes import along
from topi.ir import BOOL, ONE, TRUE, Dim, Loop, Stage, Tensor, Tensors, Values, make, ranges, scalar

Join = Callable[[Tensors], Tensors]


def continued(loop: Loop, carry: Tensors | None, is_first: bool) -> tuple[Tensors, Tensors]:
    """Run one block's `loop` from `carry`, and return its outputs and the next carry.

    With no `carry`, the first block begins at the loop's start, and any other is totalled alone.
    """
    if has_table(loop):
        return _with_table(loop, carry)
    seeded = carry is not None or bool(is_first and loop.combine and loop.combine.seeded)
    if loop.positional:
        assert loop.keys is not None
        start = carry or [*loop.start, broadcast_to(seeded, loop.final_shape)]
        elements = [*loop.elements, broadcast_to(True, loop.shape)]
        return (), Binop.of(loop).optional().by_key(elements, start, loop.axis, loop.keys)
    loop, count = loop.replace(start=state_in(loop, carry)) if carry else loop, len(loop.start)
    if not loop.combine:
        return loop.outputs, loop.outputs[-count:]
    combine, sums = attrs.evolve(loop.combine, seeded=seeded), _scaled_sums(loop)
    dtypes = tuple(x.dtype for x in loop.start)
    exact = loop.replace(combine=attrs.evolve(combine, dtypes=dtypes, exclusive=False))

    def scaled(tensors: Tensors) -> Tensors:
        return tuple(x * SUM_SCALE if k in sums else x for k, x in enumerate(tensors))

    small = exact.replace(elements=scaled(loop.elements), start=scaled(loop.start))
    handed = (*exact.outputs[-count:], *(small.outputs[k - count] for k in sums))
    return loop.replace(combine=combine).outputs, handed


def state_in(loop: Loop, carry: Tensors) -> Tensors:
    """Return the state that `carry` holds. A sum that overflowed comes from its scaled copy."""
    state = list(carry[: len(loop.start)])
    for k, scaled in zip(_scaled_sums(loop), carry[len(loop.start) :]):
        state[k] = topi.where(topi.isfinite(state[k]), state[k], scaled / SUM_SCALE)
    return tuple(state)


def merged(loop: Loop, early: Tensors, late: Tensors) -> Tensors:
    """Combine the carries of two adjacent ranges of blocks that were reduced independently."""
    binop = Binop.of(loop).optional() if loop.positional else Binop.of(loop)
    count = len(early) - len(_scaled_sums(loop))
    state = binop.fold([(broadcast_to(True, ()), early[:count])], late[:count])
    return (*state, *(a + b for a, b in zip(early[count:], late[count:])))


def is_carried(stage: Stage) -> TypeGuard[Loop]:
    """Whether `stage` is a loop along one axis that can go on from one chunk to the next."""
    if not isinstance(stage, Loop) or len(stage.axes) != 1:
        return False
    if not (stage.is_regrouped and stage.on_scalars):
        return not stage.is_regrouped
    if stage.positional:
        return stage.is_reduction
    if isinstance(stage.window, Tensor):
        return stage.times is not None
    return stage.keys is None or stage.window is None


def has_table(stage: Loop) -> bool:
    """Whether a loop hands on a table of elements between chunks, in place of one state."""
    return stage.is_regrouped and not stage.is_reduction


def goes_in_order(stage: Loop) -> bool:
    """Whether the chunks must run sequentially, because they cannot be reduced independently.

    The total of one chunk may leave the range of its dtype where no running total does.
    """
    combine = stage.combine
    if not (combine and stage.on_scalars) or stage.why_in_order or has_table(stage):
        return True
    scales = stage.keys is None and scalar.all_commutative(stage.update)
    overflows = watched_components(stage.update, combine.widened) and not scales
    return bool(combine.products or combine.checked or overflows)


def _scaled_sums(stage: Loop) -> tuple[int, ...]:
    """Return the indices of the state's float64 sums that get a scaled copy against overflow."""
    if not stage.combine or goes_in_order(stage):
        return ()
    return watched_components(stage.update, stage.combine.widened)


def is_final(x: Tensor) -> bool:
    """Whether `x` is a component of a loop's final state."""
    return isinstance(x.stage, Loop) and x.slot >= x.stage.num_running


def final_axes(stage: Loop) -> list[int | None]:
    """List the loop axes that the first and final states have. An axis of keys is None."""
    axes = (None if k in stage.axes else k for k in range(len(stage.shape)))
    return [k for k in axes if k is not None or stage.positional]


def _with_table(loop: Loop, earlier: Tensors | None) -> tuple[Tensors, Tensors]:
    """Run one block's `loop` after the `earlier` table. Return its outputs and the next table."""

    def join(own: Tensors) -> Tensors:
        """Put each column of the earlier table before the matching tensor of this block."""
        pairs = zip(own, earlier or ()) if loop.reverse else zip(earlier or (), own)
        return [topi.concatenate(pair, loop.axis) for pair in pairs] or own

    outputs, table = _by_key(loop, join) if loop.window is None else _in_window(loop, join)
    return _last(outputs, loop.shape[loop.axis], loop), table


def _in_window(loop: Loop, join: Join) -> tuple[Tensors, Tensors]:
    """Run a windowed loop. Return its outputs and the table of elements that later windows need."""
    table = join([*loop.elements, *loop.modifiers])
    names = [x for x in ("keys", "window", "times") if isinstance(getattr(loop, x), Tensor)]
    elements, modifiers = table[: len(loop.elements)], dict(zip(names, table[len(loop.elements) :]))
    whole = loop.replace(shape=table[0].shape, elements=tuple(elements), **modifiers)
    if not isinstance(loop.window, Tensor | None):
        count = ranges.minimum(loop.window, whole.shape[loop.axis])
        return whole.outputs, _last(table, count, loop)
    latest = _from_the_end("maximum", modifiers["times"], whole)
    return whole.outputs, _where(apply(is_within, [whole.times, latest, whole.window]), table, loop)


def _by_key(loop: Loop, join: Join) -> tuple[Tensors, Tensors]:
    """Run a loop that has a state per key. Return its outputs and the next block's table.

    The table has each key's last element and state, flagged to restore that state without a step.
    """
    combine, count, start = loop.combine, len(loop.elements), loop.start
    if combine:  # The state of a scan gains a component, which says whether it has a value yet.
        start += (broadcast_to(combine.seeded, loop.final_shape),)
    blank = [zeros(loop.shape, dtype) for dtype in (*(x.dtype for x in start), BOOL)]
    *elements, keys = join([*loop.elements, *blank, *loop.modifiers])

    def step(state: Values, element: Values) -> tuple[Values, Values]:
        own, (*given, flag) = element[:count], element[count:]
        if combine:
            update = Binop.of(loop).optional().function(state, [*own, TRUE])
            emit: Values = cast_each(state if combine.exclusive else update, combine.dtypes)
        else:
            update, emit = loop.step(state, own)
        update = [make("where", flag, *pair) for pair in zip(given, update)]
        return update, [*(make("where", flag, scalar.const(0, x.dtype), x) for x in emit), *update]

    changes = {"shape": keys.shape, "start": start, "elements": elements, "keys": keys}
    whole = remade(loop, step, True, combine=None, **changes)
    outputs, left = whole.outputs, _from_the_end("add", broadcast_to(ONE, keys.shape), whole)
    columns = [*elements[:count], *outputs[-len(start) :], broadcast_to(TRUE, keys.shape), keys]
    return outputs[: -len(start)], _where(left == 1, columns, loop)


def _from_the_end(operation: str, x: Tensor, loop: Loop) -> Tensor:
    """Scan `x` by `operation` against the direction of `loop`, within each of its keys."""
    scan = Binop.plain(operation).loop([x], loop.axis, keys=loop.keys, reverse=not loop.reverse)
    return scan.output()


def _last(tensors: Tensors, count: Dim, loop: Loop) -> Tensors:
    """Slice from each of `tensors` the `count` elements that `loop` meets last."""
    first = 0 if loop.reverse else tensors[0].shape[loop.axis] - count
    return [along.part(x, loop.axis, first, count, "unchecked") for x in tensors]


def _where(needed: Tensor, tensors: Tensors, loop: Loop) -> Tensors:
    """Keep the positions along the axis of `loop` at which any series has a `needed` element."""
    if others := [k for k in range(needed.ndim) if k != loop.axis]:
        needed = totals("bitwise_or", needed, others)
    return [x[(*[slice(None)] * loop.axis, needed)] for x in tensors]
