"""`by=` and `window=`: their stages, and the plain stages that each of those stands for."""

from typing import Any, NamedTuple

from topi.computes import along, maths, windows
from topi.computes.algebra import Algebra, ScalarAlgebra
from topi.computes.grouping import Grouping
from topi.computes.maps import broadcast_shapes, broadcast_to
from topi.computes.views import expand_dims, flip, without
from topi.ir import scalar, trace
from topi.ir.cores import Tensors
from topi.ir.keyed import KeyedRecur, KeyedReduce, KeyedScan, Regrouped, Window, has_kernels
from topi.ir.overrides import Override, handed_on
from topi.ir.sizes import Dim
from topi.ir.stages import Recur
from topi.ir.tensor import Tensor


class Order(NamedTuple):
    """Which elements each result of a scan takes in.

    `keys`, and a `length` that varies, are int64 tensors that broadcast to the loop axes.
    """

    axis: int
    reverse: bool = False
    exclusive: bool = False
    keys: Tensor | None = None
    length: Dim | Tensor | None = None


def scan(algebra: Algebra, value: Tensors, start: Tensors, order: Order, seeded: bool) -> Tensors:
    """The scan of `value` by keys, in a window, or both. `start` lacks the axis."""
    axis, reverse, exclusive, keys, length = order
    if not isinstance(algebra, ScalarAlgebra) or (keys is not None and length is not None):
        return _composed_scan(algebra, value, start, order, seeded)
    extra = [broadcast_to(x, value[0].shape) for x in (keys, length) if isinstance(x, Tensor)]
    common = (*value, *extra), (axis,), reverse, tuple(start), algebra.update, algebra.products
    why = algebra.why_in_order
    if keys is None:
        return outputs(Window.of(*common, exclusive, None if extra else length, why_in_order=why))
    seeded = seeded or (exclusive and algebra.ignores(start))
    return outputs(KeyedScan.of(*common, seeded, exclusive, why_in_order=why))


def reduce(
    algebra: Algebra, value: Tensors, start: Tensors, axis: int, keys: Tensor, seeded: bool
) -> Tensors:
    """The total of each group. `start` has the axis, with a place for each."""
    if not isinstance(algebra, ScalarAlgebra):
        return _composed_totals(algebra, value, start, axis, keys, seeded)
    elements = (*value, broadcast_to(keys, value[0].shape))
    parts = algebra.update, algebra.products, seeded or algebra.ignores(start)
    why = algebra.why_in_order
    return outputs(KeyedReduce.of(elements, (axis,), False, tuple(start), *parts, why_in_order=why))


def outputs(stage: Regrouped) -> Tensors:
    """The results of `stage`, as the target can compute them."""
    varies = isinstance(stage, Window) and stage.length is None
    if has_kernels() and not (varies and trace.current().kind):
        return stage.outputs
    results = tuple(composed(stage))
    if trace.current().in_step:
        return results
    return Override.of(handed_on, stage.outputs, results).outputs


def composed(stage: Regrouped) -> Tensors:
    """The results of `stage`, from scans and recurrences of whole rows."""
    axis, start = stage.axis, stage.start
    last: Any  # The keys, the lengths or the one length.
    if isinstance(stage, Window) and stage.length is not None:
        value, last = stage.elements, stage.length
    else:
        value, last = stage.elements[:-1], along.unbroadcast(stage.elements[-1], axis)
    if isinstance(stage, KeyedRecur):
        return _composed_recur(stage, last)
    assert isinstance(stage, KeyedScan | KeyedReduce | Window)
    algebra = ScalarAlgebra(stage.update, stage.products, stage.why_in_order)
    if isinstance(stage, KeyedReduce):
        return _composed_totals(algebra, value, start, axis, last, stage.seeded)
    order = Order(axis, stage.reverse, stage.exclusive)
    if isinstance(stage, Window):
        return _composed_scan(algebra, value, start, order._replace(length=last), False)
    return _composed_scan(algebra, value, start, order._replace(keys=last), stage.seeded)


def _composed_scan(
    algebra: Algebra, value: Tensors, start: Tensors, order: Order, seeded: bool
) -> Tensors:
    axis, reverse, exclusive, keys, length = order
    if reverse:
        keys = None if keys is None else flip(keys, axis)
        length = flip(length, axis) if isinstance(length, Tensor) else length
        mirrored = Order(axis, False, exclusive, keys, length)
        found = _composed_scan(algebra, [flip(x, axis) for x in value], start, mirrored, seeded)
        return [flip(x, axis) for x in found]
    shape = algebra.loop_shape(value)
    n, firsts = shape[axis], [expand_dims(x, axis) for x in start]
    if keys is None:
        assert length is not None
        begins = along.positions(len(shape), axis, n) == 0
        results = windows.totals(algebra, value, axis, _ending(length, axis, exclusive))
    else:
        grouping = Grouping.of(keys, axis)
        value, begins = grouping.grouped(value), grouping.begins()
        value = algebra.fold([(begins, firsts)], value) if seeded else value
        flagged, segmented = [*value, broadcast_to(begins, shape)], algebra.segmented()
        if length is None:
            results = segmented.scan(flagged, axis)[:-1]
        else:
            if isinstance(length, Tensor):
                spread = broadcast_to(length, broadcast_shapes(keys.shape, length.shape))
                (length,) = grouping.grouped([spread])
            identity = [*start, broadcast_to(False, without(shape, [axis]))]
            within = Order(axis, length=_ending(length, axis, exclusive))
            results = scan(segmented, flagged, identity, within, False)[:-1]
    if exclusive:
        results = along.choose(begins, firsts, [along.part(x, axis, -1, n) for x in results])
    return results if keys is None else grouping.restored(results)


def _ending(length: Dim | Tensor, axis: int, exclusive: bool) -> Dim | Tensor:
    """The length of the window that ends at each element. If `exclusive`, it is the next one's."""
    if not (exclusive and isinstance(length, Tensor)):
        return length
    n = length.shape[axis]
    # The first length goes unused, but must still be checked.
    own: Tensor = maths.maximum(along.part(length, axis, 1, n), maths.minimum(length, 1))
    return own


def _composed_totals(
    algebra: Algebra, value: Tensors, start: Tensors, axis: int, keys: Tensor, seeded: bool
) -> Tensors:
    grouping = Grouping.of(keys, axis)
    # Each dropped element stays alone, so that a NaN among them gives none of them a gradient.
    (grouped_keys,) = grouping.grouped([keys])
    begins = broadcast_to(grouping.begins() | (grouped_keys < 0), algebra.loop_shape(value))
    running = algebra.segmented().scan([*grouping.grouped(value), begins], axis)[:-1]
    last = grouping.last_places(start[0].shape[axis])
    totals: Tensors = [along.gather(x, last, axis, "padded") for x in running]
    totals = algebra.fold([(last >= 0, start)], totals) if seeded else totals
    return along.choose(last >= 0, totals, start)


def _composed_recur(stage: KeyedRecur, keys: Tensor) -> Tensors:
    axis, count = stage.axis, len(stage.elements) - 1
    grouping, begins = series(keys, axis, stage.reverse)
    extra = [begins, *(expand_dims(x, axis) for x in stage.start)]
    flag, *firsts = (scalar.variable("late", count + k, x.dtype) for k, x in enumerate(extra))
    state = [scalar.variable("state", k, x.dtype) for k, x in enumerate(firsts)]
    restarted = {x: scalar.make("where", flag, first, x) for x, first in zip(state, firsts)}
    elements = [*grouping.grouped(stage.elements[:-1]), *extra]
    loop = Recur.of(
        elements=tuple(broadcast_to(x, stage.shape) for x in elements),
        axes=stage.axes,
        reverse=stage.reverse,
        start=stage.start,
        update=scalar.replace(stage.update, restarted),
        emit=scalar.replace(stage.emit, restarted),
    )
    return grouping.restored(loop.outputs[: len(stage.emit)])


def series(keys: Tensor, axis: int, reverse: bool) -> tuple[Grouping, Tensor]:
    """The grouping by `keys`, and whether a walk meets each place first of its group."""
    grouping = Grouping.of(keys, axis)
    begins, n = grouping.begins(), keys.shape[axis]
    return grouping, ~along.part(~begins, axis, 1, n) if reverse else begins
