"""Sorts made of loops, and the grouping of equal keys. A place is a position in the new order."""

from functools import partial
from typing import Any, Literal, NamedTuple

from topi.computes.elementwise import maths
from topi.computes.elementwise.maps import apply, as_tensor, broadcast_shapes, broadcast_to, zeros
from topi.computes.external import library_order
from topi.computes.loops import Binop, make_loop, put, totals
from topi.computes.shapes import along, expand_dims, flip, moveaxis, reshape, without
from topi.errors import UnsupportedError
from topi.ir import Dim, Loop, Tensor, Tensors, Values, assumptions, ranges, scalar, sizes, trace
from topi.ir.dtypes import INT64, UINT32, UINT64, highest, lowest
from topi.ir.scalar import ONE, ZERO, const
from topi.ir.stages import Ordering

_MAX_SELECTED = 64  # In a step, up to this many least keys are found one by one.
_DIGIT_BITS, _DIGITS = 4, 16
_HALF = 2**32 - 1
_TILE = 128  # A tile's count of each digit fits a byte, so all 16 counts fit two words.
_WIDTHS = (8, 12, 16, 24, 32)  # Keys with a known bound are sorted by one of these numbers of bits.
_SHORT = 256  # In a row of up to this length, each pair of keys is compared.


class Grouping(NamedTuple):
    """An order that groups `keys`: place k gets element `order[k]`. `places` is the inverse."""

    keys: Tensor
    axis: int
    order: Tensor
    places: Tensor

    @classmethod
    def of(cls, stage: Loop, flipped: bool = False) -> "Grouping":
        """Group by the keys of the loop `stage`, which may first be `flipped` along its axis."""
        assert stage.keys is not None
        axis, groups = stage.axis, stage.final_shape[stage.axis] if stage.positional else None
        keys = along.unbroadcast(stage.keys, axis)
        keys = flip(keys, axis) if flipped else keys
        if groups is not None:
            keys = maths.minimum(maths.maximum(keys, -1), scalar.of_size(groups))
        return cls(keys, axis, *Ordering.of(keys, axis, None, groups).outputs)

    def grouped(self, value: Tensors) -> list[Tensor]:
        """`value` with the elements of each key side by side."""
        shapes = (broadcast_shapes(along.trailing(self.keys, x.ndim).shape, x.shape) for x in value)
        return [along.gather(x, self.order, self.axis) for x in map(broadcast_to, value, shapes)]

    def restored(self, value: Tensors) -> list[Tensor]:
        """Put the grouped tensors `value` back in the original order of their elements."""
        return [along.gather(x, self.places, self.axis) for x in value]

    def begins(self, reverse: bool = False) -> Tensor:
        """Flag the first place of each group in the grouped order, or the last if `reverse`."""
        (keys,), axis, n = self.grouped([self.keys]), self.axis, self.keys.shape[self.axis]
        first = along.positions(keys.ndim, axis, n) == 0
        found: Tensor = first | (keys != along.part(keys, axis, -1, n))
        return ~along.part(~found, axis, 1, n) if reverse else found

    def lasts(self, value: Tensors, start: Tensors, reverse: bool = False) -> list[Tensor]:
        """`start`, with the last element of each group of the grouped `value` put at its key."""
        keys = maths.where(self.begins(not reverse), self.grouped([self.keys])[0], -1)
        return [put(old, self.axis, keys, x) for x, old in zip(value, start)]


def by_counting(stage: Ordering) -> Tensors:
    """Compute (order, places) of `stage` by a counting sort, with groups in order of appearance."""
    keys, axis = stage.keys, stage.axis
    n, ones = keys.shape[axis], broadcast_to(ONE, keys.shape)
    at = broadcast_to(along.positions(keys.ndim, axis, n), keys.shape)
    start = [broadcast_to(x, without(keys.shape, [axis])) for x in (ZERO, highest(INT64))]
    count_and_first = Binop(lambda *states: [*map(scalar.make, ("add", "minimum"), *states)])
    ranks, heads = count_and_first.loop([ones, at], axis, start, keys=keys).outputs
    blank = zeros(keys.shape, INT64)
    (counts,) = Binop.plain("add").by_key([ones], [blank], axis, heads)
    (ends,) = Binop.plain("add").scan([counts], axis)
    places = along.gather(ends - counts, heads, axis) + (ranks - 1)
    return put(blank, axis, places, at), places


def by_sorting(stage: Ordering, method: Literal["library", "radix", "step"]) -> Tensors:
    """Compute the outputs of `stage` by a sort. Within a "step", the sort is one loop."""
    keys, axis, count = stage.keys, stage.axis, stage.count
    at = broadcast_to(along.positions(keys.ndim, axis, keys.shape[axis]), keys.shape)
    if method == "step" and isinstance(count, int) and count <= _MAX_SELECTED:
        return [_selected(keys, at, axis, count)]
    if method == "radix":
        order = _radix(keys, axis, stage.groups)
    else:
        order = _bitonic(keys, at, axis) if method == "step" else library_order(keys, axis)
    if count is None:
        return order, put(zeros(keys.shape, INT64), axis, order, at)
    is_whole = sizes.same(count, keys.shape[axis])
    return [order if is_whole else along.part(order, axis, 0, count, "unchecked")]


def _selected(keys: Tensor, at: Tensor, axis: int, count: int) -> Tensor:
    """The positions `at` of the `count` least `keys`. Each step of a loop finds the next one."""

    def least(x: Tensor, among: Tensor) -> Tensor:
        return totals("minimum", maths.where(among, x, highest(x.dtype)), [axis])

    def step(state: Values, _: Values) -> tuple[Values, Values]:
        last, place = (expand_dims(x, axis) for x in state)
        later = (keys > last) | ((keys == last) & (at > place))
        key = least(keys, later)
        found = least(at, later & (keys == expand_dims(key, axis)))
        return [key, found], [found]

    rest = without(keys.shape, [axis])
    start = [broadcast_to(x, rest) for x in (const(lowest(keys.dtype), keys.dtype), const(-1))]
    return moveaxis(make_loop(step, start, (), (count,), 0).output(), 0, axis)


def _bitonic(keys: Tensor, at: Tensor, axis: int) -> Tensor:
    """Sort the positions `at` by their `keys`, with a bitonic network of any length."""
    n = keys.shape[axis]
    own, levels = along.positions(keys.ndim, axis, n), along.bit_length(ranges.maximum(n - 1, 0))

    def step(state: Values, _: Values) -> tuple[Values, Values]:
        run, gap, *items = state  # Sorted runs of the length `run` are being merged in pairs.
        partner = own ^ maths.where(gap == run, 2 * run - 1, gap)
        others = [along.gather(x, maths.where(partner < n, partner, own), axis) for x in items]
        is_less = (others[0] < items[0]) | ((others[0] == items[0]) & (others[1] < items[1]))
        run = maths.where(gap == 1, 2 * run, run)
        swapped = along.choose(is_less == (own < partner), others, items)
        return [run, maths.where(gap == 1, run, gap >> 1), *swapped], ()

    start = [as_tensor(ONE), as_tensor(ONE), keys, at]
    return make_loop(step, start, (), (levels * (levels + 1) // 2,), 0).output(3)


def _radix(keys: Tensor, axis: int, greatest: Dim | None) -> Tensor:
    """The positions that sort the signed `keys` along `axis`. They may be from -1 to `greatest`.

    It is a stable radix sort from the least significant digit. Each element travels as one 64-bit
    item, with its position in the low half and the digits still to be sorted in the high half.
    """
    rows = moveaxis(keys, axis, -1)
    *rest, n = rows.shape
    axis_of_rows = len(rest)
    if assumptions.at_most(n, _SHORT):
        return moveaxis(_by_pairs(rows), -1, axis)
    trace.require(n, "<=", _HALF, "a row of {} is too long to sort here", UnsupportedError)
    bits = 8 * keys.dtype.itemsize
    if greatest is not None:
        bits = next((k for k in _WIDTHS if assumptions.at_most(greatest + 1, 1 << k - 1)), bits)
    padded = (*rest, (n + _TILE - 1) // _TILE * _TILE)
    order: Any = broadcast_to(along.positions(rows.ndim, axis_of_rows, padded[-1]), padded)
    for low in range(0, bits, 32):
        unsigned = along.gather(rows, order, axis_of_rows, "padded").astype(UINT64)
        digits = maths.where(order < n, (unsigned + (1 << bits - 1)) >> low, _HALF)
        items, spare = (digits << 32) | order.astype(UINT64), zeros(padded, UINT64)
        for _ in range(0, min(bits - low, 32), _DIGIT_BITS):
            shifted = ((items >> 32 + _DIGIT_BITS) << 32) | (items & _HALF)
            items, spare = put(spare, axis_of_rows, _places(items), shifted), items
        order = (items & _HALF).astype(INT64)
    return moveaxis(along.part(order, axis_of_rows, 0, n, "unchecked"), -1, axis)


def _places(items: Tensor) -> Tensor:
    """Where each of `items` goes in a stable sort of its row by its next digit."""
    *rest, n = items.shape
    count, add, axis = n // _TILE, Binop.plain("add"), len(rest)
    tiles = reshape(items, (*rest, count, _TILE))
    ones = [apply(partial(_one, word), [tiles]) for word in (0, 1)]
    low, high, *in_tile = add.loop(ones, axis + 1).outputs
    ranks = apply(lambda x, *words: _count(_digit(x), *words), [tiles, low, high])
    trace.current().barriers.add(ranks)  # It takes one byte an element, and the words sixteen.
    # With every tile's count of one digit before those of the next, a scan says where runs end.
    counts = apply(_count, [along.positions(2, 0, _DIGITS), *(x[..., None, :] for x in in_tile)])
    counts = reshape(counts.astype(UINT32), (*rest, _DIGITS * count))
    begins = add.scan([counts], axis)[0] - counts
    tile = along.positions(items.ndim, axis, n) // _TILE
    runs = along.gather(begins, apply(_digit, [items]) * count + tile, axis)
    return (runs + reshape(ranks, items.shape) - 1).astype(INT64)  # type: ignore[no-any-return]


def _digit(item: Any) -> Any:
    return maths.cast((item >> 32) & (_DIGITS - 1), INT64)


def _one(word: int, item: Any) -> Any:
    """What `item` adds to the counts in the low or the high `word`: 1 in its digit's byte."""
    digit = maths.cast(_digit(item), UINT64)
    return maths.cast(digit >> 3 == word, UINT64) << 8 * (digit & 7)


def _count(digit: Any, low: Any, high: Any) -> Any:
    """The byte of the two words of counts that belongs to `digit`."""
    word = maths.where(digit < 8, low, high)
    return maths.cast(word >> 8 * maths.cast(digit & 7, UINT64), "uint8")


def _by_pairs(rows: Tensor) -> Tensor:
    """Sort short rows: a key's place is the number of keys that come before it."""
    axis = rows.ndim - 1
    at = broadcast_to(along.positions(rows.ndim, axis, rows.shape[axis]), rows.shape)
    other, own = rows[..., None], rows[..., None, :]
    is_before = (other < own) | ((other == own) & (at[..., None] < at[..., None, :]))
    places = totals("add", is_before.astype(UINT32), [axis]).astype(INT64)
    return put(zeros(rows.shape, INT64), axis, places, at)
