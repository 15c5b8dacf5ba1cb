"""Facts about a loop stage that decide how it is split across the chunks of a Dask array."""

from typing import TypeGuard

from topi.computes.loops.overflow import watched_components
from topi.ir import scalar
from topi.ir.loops import Loop
from topi.ir.sizes import Dim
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
    if (
        not (combine and stage.on_scalars)
        or combine.products
        or combine.checked
        or has_table(stage)
    ):
        return True
    scales = stage.keys is None and scalar.all_commutative(stage.update)
    return bool(
        stage.why_in_order or (watched_components(stage.update, combine.widened) and not scales)
    )


def scaled_sums(stage: Loop) -> tuple[int, ...]:
    """Return the indices of the state's float64 sums that get a scaled copy against overflow."""
    if not stage.combine or goes_in_order(stage):
        return ()
    return watched_components(stage.update, stage.combine.widened)


def final_number(x: Tensor) -> int | None:
    """Return the index of `x` in its loop's final state, or None if it is no final state."""
    is_final = isinstance(x.stage, Loop) and x.slot >= x.stage.num_running
    return x.slot - x.stage.num_running if is_final else None  # type: ignore[attr-defined]


def core_shapes(stage: Loop) -> list[tuple[Dim, ...]]:
    """Return each output's shape without the loop's own axes: the shape that one step gives."""
    ranks = (
        len(stage.shape if final_number(x) is None else stage.final_shape) for x in stage.outputs
    )
    return [x.shape[rank:] for x, rank in zip(stage.outputs, ranks)]
