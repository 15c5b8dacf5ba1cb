"""Rolling windows over a span of time, computed as windows of a varying number of elements."""

from typing import Any

from topi.computes.elementwise import maths
from topi.computes.elementwise.maps import broadcast_shapes, broadcast_to
from topi.computes.expansions import windows
from topi.computes.expansions.grouping import Grouping
from topi.computes.loops.algebra import Binop, latest
from topi.computes.loops.times import is_within
from topi.computes.search import bisect
from topi.computes.shapes import along
from topi.computes.shapes.views import expand_dims
from topi.ir import scalar
from topi.ir.dtypes import INT64, is_float
from topi.ir.loops import DESCENDING, Loop, Tensors, Values
from topi.ir.scalar import Scalar
from topi.ir.tensor import Tensor


def in_time(stage: Loop, value: Tensors, keys: Tensor | None, times: Tensor) -> Tensors:
    """Total `value` forwards over the time windows of the scan `stage`, by `keys` and `times`."""
    assert stage.combine and isinstance(stage.window, Tensor)
    axis, exclusive, n = stage.axis, stage.combine.exclusive, stage.shape[stage.axis]
    reach = along.part(along.unbroadcast(stage.window), axis, 0, 1)
    shape = broadcast_shapes(times.shape, reach.shape, *([] if keys is None else [keys.shape]))
    times, at = broadcast_to(times, shape), along.positions(len(shape), axis, n)
    grouping = None if keys is None else Grouping.of(keys, stage)
    own, *value = grouping.grouped([times, *value]) if grouping else (times, *value)
    begins, before = grouping.begins() if grouping else at == 0, along.part(own, axis, -1, n)
    is_new = begins | (own != before)
    ends = latest(is_new, axis) if exclusive else at + 1
    if _only_counts(stage):
        own = along.provided((begins | (own >= before)) & maths.isfinite(own), own, DESCENDING)
        counts = ends - _first_within(own, reach, latest(begins, axis), axis)
        totals: Tensors = [broadcast_to(counts, stage.shape)]
    else:
        ones = [broadcast_to(scalar.ONE, shape)]
        options: dict[str, Any] = {"keys": keys, "times": times, "exclusive": exclusive}
        (counts,) = Binop.plain("add").loop(ones, axis, window=reach, **options).outputs
        (counts,) = grouping.grouped([counts]) if grouping else (counts,)
        cuts = None
        if stage.on_scalars and not is_float(own.dtype):
            width = maths.maximum(reach, 1)
            cuts = begins | (own // width != before // width)
        # An exclusive window ends at the element before the first one of its time.
        lengths = along.part(maths.where(is_new, counts, 0), axis, 1, n) if exclusive else counts
        totals = windows.totals(Binop.of(stage), value, axis, maths.maximum(lengths, 1), cuts)
        if exclusive:
            totals = [along.gather(x, ends - 1, axis, "padded") for x in totals]
    if exclusive:
        totals = along.choose(counts > 0, totals, [expand_dims(x, axis) for x in stage.start])
    return grouping.restored(totals) if grouping else totals


def _only_counts(stage: Loop) -> bool:
    """Whether `stage` is a sum of ones, and so gives the number of elements in each window."""
    x = along.unbroadcast(stage.elements[0])
    is_one = x.dtype == INT64 and getattr(x.stage, "body", None) is scalar.ONE
    return is_one and stage.on_scalars and stage.operations == ("add",)


def _first_within(times: Tensor, reach: Tensor, origins: Tensor, axis: int) -> Tensor:
    """For each time, find the first position from `origins` on that is at most `reach` earlier."""
    at = [along.positions(times.ndim, k, n) for k, n in enumerate(times.shape)]

    def is_too_old(position: Scalar, operands: Values) -> Any:
        own, limit, *index = operands
        other = times.read(along.replaced(index, axis, position), "unchecked")
        return ~is_within(other, own, limit)

    return bisect(is_too_old, origins, at[axis], [times, reach, *at], times.shape[axis])
