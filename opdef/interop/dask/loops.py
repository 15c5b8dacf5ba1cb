"""Facts about a loop stage that decide how it is split across the chunks of a Dask array."""

from typing import TypeGuard

from topi.computes.loops.overflow import watched_components
from topi.ir import scalar
from topi.ir.loops import Loop
from topi.ir.tensor import Stage, Tensor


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


def scaled_sums(stage: Loop) -> tuple[int, ...]:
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
