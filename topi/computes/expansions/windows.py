"""Rolling windows composed of scans. Nothing is subtracted, and every length costs the same.

A window that may not be regrouped, or that regrouping took out of range, is totalled in order. A
window over a span of time becomes a window of a varying number of elements.
"""

import operator
from collections.abc import Sequence
from functools import reduce
from typing import Any

import attrs

from topi.computes.elementwise import maps, maths
from topi.computes.elementwise.maps import broadcast_read, broadcast_to, mapped, zeros
from topi.computes.loops import Binop, algebra, is_within, overflow
from topi.computes.selection import bisect
from topi.computes.shapes import along, expand_dims, replaced, reshape, without
from topi.errors import RangeError
from topi.ir import BOOL, FLOAT64, INT64, Dim, Map, Scalar, Shape, Tensor, is_float, ranges, scalar
from topi.ir.loops import DESCENDING, Loop, Tensors, Values
from topi.ir.stages import Override, handed_on

_BLOCK_BITS = 3  # Windows whose lengths vary are combined from blocks of 2 to this power.
_OVERFLOW = (
    "window: a regrouped total of finite tensors is not finite; "
    "with associative=False each window is combined in order"
)


def totals(
    binop: Binop, value: Tensors, axis: int, length: Dim | Tensor, cuts: Tensor | None = None
) -> Tensors:
    """Return, at each position on `axis`, the `binop` total of the last `length` items of `value`.

    `cuts` may flag the starts of blocks, if each window is a block's end, a block's start, or both.
    """
    if binop.why_in_order:
        return _in_order(binop, value, axis, length, value, zeros(binop.loop_shape(value), BOOL))
    if binop.core_ndim is not None:
        return _refusing_overflow(binop, value, axis, length)
    flagged = overflow.flagged(binop.formulas(value), binop.widened)
    if flagged.lost is scalar.FALSE:
        return _regrouped(binop, value, axis, length, cuts)
    # One more component says whether an element is not finite. Such a window is left as it is.
    state = scalar.variables("state", [*flagged.update, scalar.FALSE])
    update = *flagged.update, state[-1] | scalar.variables("late", state)[-1]
    flags = _formulas([*flagged.flags, overflow.not_finite(state[: len(value)])], value)
    flagging = attrs.evolve(binop, function=lambda a, b: scalar.applied(update, state=a, late=b))
    found = _regrouped(flagging, [*value, *flags], axis, length, cuts)
    (done,) = _formulas([~flagged.lost | state[-1]], found)
    redone = _in_order(binop, value, axis, length, found[: len(value)], done)
    return Override.of(handed_on, tuple(found[: len(value)]), tuple(redone)).outputs


def _formulas(formulas: Sequence[Scalar], state: Tensors) -> list[Tensor]:
    """Map `formulas` over the tensors `state`, whose elements stand for the "state" variables."""
    elements = [x.at(ranges.indices(state[0].shape)) for x in state]
    return [Map.of(state[0].shape, x).output() for x in scalar.applied(formulas, state=elements)]


def _refusing_overflow(binop: Binop, value: Tensors, axis: int, length: Dim | Tensor) -> Tensors:
    """Total windows of tensors by regrouping. Raise if finite elements give a non-finite total."""
    found, ndim = _regrouped(binop, value, axis, length), len(binop.loop_shape(value))

    def not_finite(tensors: Tensors) -> Any:
        masks = (~maths.isfinite(x) for x in tensors)
        flags = (algebra.totals("bitwise_or", x, range(ndim, x.ndim)) for x in masks)
        return reduce(operator.or_, flags)

    if not any(is_float(x.dtype) for x in value):
        return found
    flags = [not_finite(value)]
    (excused,) = _regrouped(Binop.plain("bitwise_or"), flags, axis, length)
    fine = excused | ~not_finite(found)
    return [along.provided(along.trailing(fine, x.ndim), x, _OVERFLOW, RangeError) for x in found]


def _in_order(
    binop: Binop, value: Tensors, axis: int, length: Dim | Tensor, start: Tensors, done: Tensor
) -> Tensors:
    """Total each window in order, first element to last. Where `done` is true, give `start`."""
    shape = binop.loop_shape(value)
    n, ndim = shape[axis], len(shape)
    counts = maths.minimum(length, along.positions(ndim, axis, n) + 1)
    steps = n if isinstance(length, Tensor) else ranges.minimum(length, n)

    def windows(x: Tensor) -> Tensor:
        def element(at: Shape) -> Scalar:
            own = [*map(scalar.of_size, without(at, [ndim]))]
            count = broadcast_read(counts, at[:ndim])
            behind = maths.maximum(count - 1 - scalar.of_size(at[ndim]), 0)
            return x.read(replaced(own, axis, own[axis] - behind), "unchecked")

        return mapped(along.inserted(x.shape, ndim, steps), element)

    return binop.total(start, list(map(windows, value)), counts, done)


def _regrouped(
    binop: Binop, value: Tensors, axis: int, length: Dim | Tensor, cuts: Tensor | None = None
) -> Tensors:
    """Total each window of `length` as a suffix of one block combined with a prefix of the next."""
    shape = binop.loop_shape(value)
    at = along.positions(len(shape), axis, shape[axis])
    if isinstance(length, Tensor):
        low = at + 1 - maths.minimum(length, at + 1)
        if cuts is None:
            return _varying(binop, value, axis, low, at)
        ends = ~along.part(~cuts, axis, 1, shape[axis])
        prefixes, suffixes = _within_blocks(binop, value, axis, cuts, ends)
        earlier, block = [along.gather(x, low, axis) for x in suffixes], algebra.latest(cuts, axis)
        return binop.fold([(low < block, earlier)], along.choose(low > block, earlier, prefixes))
    ends = at % length == length - 1
    prefixes, suffixes = _within_blocks(binop, value, axis, at % length == 0, ends)
    earlier = [along.part(x, axis, 1 - length, shape[axis]) for x in suffixes]
    return binop.fold([((at >= length) & ~ends, earlier)], prefixes)


def _within_blocks(
    binop: Binop, value: Tensors, axis: int, begins: Tensor, ends: Tensor
) -> tuple[Tensors, Tensors]:
    """Return the prefix and suffix totals within blocks, whose edges `begins` and `ends` flag."""
    begins, ends = (broadcast_to(x, binop.loop_shape(value)) for x in (begins, ends))
    prefixes = binop.segmented().scan([*value, begins], axis)
    swapped = attrs.evolve(binop, function=lambda early, late: binop.function(late, early))
    suffixes = swapped.segmented().scan([*value, ends], axis, reverse=True)
    return prefixes[:-1], suffixes[:-1]


def _varying(binop: Binop, value: Tensors, axis: int, low: Tensor, at: Tensor) -> Tensors:
    """Total each window from `low` to `at` as a block's end, whole blocks, and a block's start."""
    prefixes, suffixes = _sparse_table(binop, value, axis, _BLOCK_BITS + 1)
    count = value[0].shape[axis] // 2**_BLOCK_BITS
    heads = along.positions(low.ndim, axis, count) << _BLOCK_BITS
    widest = (along.part(x, axis, _BLOCK_BITS, 1, "unchecked") for x in suffixes)
    blocks = [along.gather(reshape(x, y.shape), heads, axis) for x, y in zip(widest, value)]
    first, last = (low >> _BLOCK_BITS) + 1, (at >> _BLOCK_BITS) - 1
    table = _sparse_table(binop, blocks, axis, along.bit_length(count))
    left, right = _between(*table, axis, first, last)
    opening, closing = _between(prefixes, suffixes, axis, low, at)
    return binop.fold([(low < at, opening), (first < last, left), (first <= last, right)], closing)


def _sparse_table(binop: Binop, value: Tensors, axis: int, levels: Dim) -> tuple[Tensors, Tensors]:
    """Return prefix and suffix totals in blocks of 2^k, with k on a new axis before `axis`."""
    n, ndim = value[0].shape[axis], len(binop.loop_shape(value)) + 1
    size = 1 << along.positions(ndim, axis, levels)
    copies = [broadcast_to(expand_dims(x, axis), replaced(x.shape, axis, levels, n)) for x in value]
    offsets = along.positions(ndim, axis + 1, n) & (size - 1)
    return _within_blocks(binop, copies, axis + 1, offsets == 0, offsets == size - 1)


def _between(
    prefixes: Tensors, suffixes: Tensors, axis: int, first: Tensor, last: Tensor
) -> tuple[Tensors, Tensors]:
    """Look up two totals in a sparse table that together cover the positions `first` to `last`.

    If `first == last`, only the second counts. If the range spans several blocks of the table's
    last level, the blocks in between are left out.
    """
    level = maps.apply(lambda a, b: _log2((a ^ b) | 1), [first, last])
    level = maths.minimum(level, prefixes[0].shape[axis] - 1)

    def looked_up(table: Tensor, index: Tensor) -> Tensor:
        def element(at: Shape) -> Scalar:
            both = (broadcast_read(x, at[: first.ndim]) for x in (level, index))
            return table.read(replaced([*map(scalar.of_size, at)], axis, *both), "padded")

        shape = (*table.shape[:axis], level.shape[axis], *table.shape[axis + 2 :])
        return mapped(shape, element)

    return [looked_up(x, first) for x in suffixes], [looked_up(x, last) for x in prefixes]


def _log2(x: Scalar) -> Any:
    """Return floor(log2(x)) for a positive int64 `x` below 2^53."""
    bits = scalar.make("bitcast", scalar.cast(x, FLOAT64), dtype=INT64)
    return ((bits >> 52) & 2047) - 1023


def counts_in_time(stage: Loop) -> Tensor | None:
    """How many elements each time window of `stage` has. None if `stage` itself is that count.

    A back end may have a kernel for this scan of ones. If not, `in_time` searches for the counts.
    """
    assert stage.combine and isinstance(stage.window, Tensor)
    x = along.unbroadcast(stage.elements[0])
    is_one = x.dtype == INT64 and getattr(x.stage, "body", None) is scalar.ONE
    if is_one and stage.on_scalars and stage.operations == ("add",):
        return None
    given = {"keys": stage.keys, "times": stage.times, "window": stage.window}
    options: Any = {k: along.unbroadcast(x, stage.axis) for k, x in given.items() if x is not None}
    ones = broadcast_to(scalar.ONE, maps.broadcast_shapes(*(x.shape for x in options.values())))
    options |= {"reverse": stage.reverse, "exclusive": stage.combine.exclusive}
    return Binop.plain("add").loop([ones], stage.axis, **options).output()


def in_time(
    stage: Loop, value: Tensors, begins: Tensor, times: Tensor, counts: Tensor | None
) -> Tensors:
    """Total `value` over the time windows of the scan `stage`. A series starts at each `begins`."""
    assert stage.combine and isinstance(stage.window, Tensor)
    axis, exclusive, n = stage.axis, stage.combine.exclusive, stage.shape[stage.axis]
    reach = along.part(along.unbroadcast(stage.window), axis, 0, 1)
    times = broadcast_to(times, maps.broadcast_shapes(times.shape, reach.shape))
    at = [along.positions(times.ndim, k, m) for k, m in enumerate(times.shape)]
    before = along.part(times, axis, -1, n)
    is_new = begins | (times != before)
    # An exclusive window ends at the element before the first one of its time.
    ends = algebra.latest(is_new, axis) if exclusive else at[axis] + 1

    def is_too_old(position: Scalar, operands: Values) -> Any:
        own, limit, *index = operands
        return ~is_within(times.read(replaced(index, axis, position), "unchecked"), own, limit)

    if counts is None:
        ascends = (begins | (times >= before)) & maths.isfinite(times)
        times = along.provided(ascends, times, DESCENDING)
        origins = algebra.latest(begins, axis)
        counts = ends - bisect(is_too_old, origins, at[axis], [times, reach, *at], n)
        found: Tensors = [broadcast_to(counts, stage.shape)]
    else:
        width, has_blocks = maths.maximum(reach, 1), stage.on_scalars and not is_float(times.dtype)
        cuts = begins | (times // width != before // width) if has_blocks else None
        lengths = along.part(maths.where(is_new, counts, 0), axis, 1, n) if exclusive else counts
        found = totals(Binop.of(stage), value, axis, maths.maximum(lengths, 1), cuts)
        found = [along.gather(x, ends - 1, axis, "padded") for x in found] if exclusive else found
    identities = [expand_dims(x, axis) for x in stage.start]
    return along.choose(counts > 0, found, identities) if exclusive else found
