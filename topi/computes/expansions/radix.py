"""A stable sort made of scans, reductions and updates.

It is a radix sort from the least significant digit. Each element travels as one 64-bit item, with
its position in the low half and the digits that are still to be sorted in the high half.
"""

from functools import partial
from typing import Any

from topi.computes.elementwise import maths
from topi.computes.elementwise.maps import apply, broadcast_to, zeros
from topi.computes.loops.algebra import Binop, put, totals
from topi.computes.shapes import along
from topi.computes.shapes.views import moveaxis, reshape
from topi.errors import UnsupportedError
from topi.ir import Dim, Tensor, assumptions, trace
from topi.ir.dtypes import INT64, UINT32, UINT64

_DIGIT_BITS, _DIGITS = 4, 16
_HALF = 2**32 - 1
_TILE = 128  # A tile's count of each digit fits a byte, so all 16 counts fit two words.
_WIDTHS = (8, 12, 16, 24, 32)  # Keys with a known bound are sorted by one of these numbers of bits.
_SHORT = 256  # In a row of up to this length, each pair of keys is compared.


def argsort(keys: Tensor, axis: int, greatest: Dim | None) -> Tensor:
    """The positions that sort the signed `keys` along `axis`. They may be from -1 to `greatest`."""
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
