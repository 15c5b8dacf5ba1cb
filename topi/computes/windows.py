"""Rolling windows composed of scans. Nothing is subtracted, and every length costs the same."""

from typing import Any

from topi.computes import along, maths
from topi.computes.algebra import Algebra
from topi.computes.along import replaced
from topi.computes.maps import apply, broadcast_read, broadcast_to, mapped
from topi.computes.views import expand_dims
from topi.ir import scalar
from topi.ir.cores import Tensors
from topi.ir.dtypes import FLOAT64, INT64
from topi.ir.scalar import Scalar
from topi.ir.sizes import Dim, Shape
from topi.ir.tensor import Tensor

_BLOCK = 8  # Of a window whose length varies. One that is no longer is combined element by element.


def totals(algebra: Algebra, value: Tensors, axis: int, length: Dim | Tensor) -> Tensors:
    """At each position, the total of the last `length` elements.

    In blocks of that length, it is a suffix of one block and then a prefix of the next.
    """
    if isinstance(length, Tensor):
        return _varying(algebra, value, axis, length)
    shape = algebra.loop_shape(value)
    at = along.positions(len(shape), axis, shape[axis])
    prefixes, suffixes = _within_blocks(algebra, value, axis, at % length, length)
    earlier = [along.part(x, axis, 1 - length, shape[axis]) for x in suffixes]
    return algebra.fold([((at >= length) & (at % length != length - 1), earlier)], prefixes)


def _within_blocks(
    algebra: Algebra, value: Tensors, axis: int, offsets: Tensor, size: Any
) -> tuple[Tensors, Tensors]:
    """The prefixes and the suffixes within blocks of `size`. `offsets` count within each."""
    shape = algebra.loop_shape(value)
    begins, ends = broadcast_to(offsets == 0, shape), broadcast_to(offsets == size - 1, shape)
    return (
        algebra.segmented().scan([*value, begins], axis)[:-1],
        algebra.opposite().segmented().scan([*value, ends], axis, reverse=True)[:-1],
    )


def _varying(algebra: Algebra, value: Tensors, axis: int, lengths: Tensor) -> Tensors:
    """A long window is the end of one block, some whole blocks, and the beginning of another."""
    n = value[0].shape[axis]
    at = along.positions(lengths.ndim, axis, n)
    count = maths.minimum(lengths, at + 1)
    low, long = at + 1 - count, count > _BLOCK
    prefixes, suffixes = _within_blocks(algebra, value, axis, at % _BLOCK, _BLOCK)
    heads = along.positions(lengths.ndim, axis, n // _BLOCK) * _BLOCK
    first, last = low // _BLOCK + 1, at // _BLOCK - 1
    blocks = [along.gather(x, heads, axis) for x in suffixes]
    left, right = _between(algebra, blocks, axis, first, last)
    earlier = [
        (long, [along.gather(x, low, axis, "padded") for x in suffixes]),
        (first < last, left),
        (first <= last, right),
        *(
            (~long & (count > k), [along.part(x, axis, -k, n) for x in value])
            for k in range(_BLOCK - 1, 0, -1)
        ),
    ]
    return algebra.fold(earlier, along.choose(long, prefixes, value))


def _between(
    algebra: Algebra, value: Tensors, axis: int, first: Tensor, last: Tensor
) -> tuple[Tensors, Tensors]:
    """The elements from `first` to `last` as two totals, of which one element is only the second.

    This is a disjoint sparse table: level k has the suffixes and prefixes of each block of 2^k.
    """
    n, ndim = value[0].shape[axis], first.ndim + 1
    levels = along.bit_length(n)
    size = 1 << along.positions(ndim, axis, levels)
    copies = [broadcast_to(expand_dims(x, axis), replaced(x.shape, axis, levels, n)) for x in value]
    offsets = along.positions(ndim, axis + 1, n) & (size - 1)
    prefixes, suffixes = _within_blocks(algebra, copies, axis + 1, offsets, size)
    level = apply(lambda a, b: _log2((a ^ b) | 1), [first, last])

    def looked_up(table: Tensor, index: Tensor) -> Tensor:
        def element(at: Shape) -> Scalar:
            both = (broadcast_read(x, at[: first.ndim]) for x in (level, index))
            return table.read(replaced([*map(scalar.of_size, at)], axis, *both), "padded")

        shape = (*table.shape[:axis], first.shape[axis], *table.shape[axis + 2 :])
        return mapped(shape, element)

    return [looked_up(x, first) for x in suffixes], [looked_up(x, last) for x in prefixes]


def _log2(x: Scalar) -> Scalar:
    """Of a positive int64 below 2^53, rounded down."""
    bits = scalar.make("bitcast", scalar.cast(x, FLOAT64), dtype=INT64)
    exponent: Scalar = ((bits >> 52) & 2047) - 1023
    return exponent
