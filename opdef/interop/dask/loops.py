"""How a loop goes on from one chunk of a Dask array to the next, by handing on a carry.

A carry is usually the unrounded state, and then a scaled copy of each float64 sum in it, in case
that sum overflows. A reduction by key has a flag in place of the copies, which says whether each
total has a value yet. Any other loop with keys or a window carries a table: see `tables`.
"""

from typing import TypeGuard

import attrs

from opdef.interop.dask import tables
from topi.computes.elementwise import maths
from topi.computes.elementwise.maps import broadcast_to
from topi.computes.loops.algebra import Binop
from topi.computes.loops.overflow import SUM_SCALE, watched_components
from topi.ir import scalar
from topi.ir.loops import Loop, Tensors
from topi.ir.tensor import Stage, Tensor


def continued(loop: Loop, carry: Tensors | None, is_first: bool) -> tuple[Tensors, Tensors]:
    """Run one block's `loop` from `carry`, and return its outputs and the next carry.

    With no `carry`, the first block begins at the loop's start, and any other is totalled alone.
    """
    if has_table(loop):
        return tables.continued(loop, carry)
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
        state[k] = maths.where(maths.isfinite(state[k]), state[k], scaled / SUM_SCALE)
    return tuple(state)


def merged(loop: Loop, early: Tensors, late: Tensors) -> Tensors:
    """Combine the carries of two neighbouring runs of blocks, each of which was totalled alone."""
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
    """Whether a loop's state must go from chunk to chunk, as chunks cannot be totalled alone.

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
