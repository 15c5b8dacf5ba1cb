"""How a GPU's blocks share out a tiled product: the shape of a tile, and the terms of a block."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from topi.gpu.tiling import ceil, log2
from topi.ir import Scalar, scalar
from topi.lowering.kernels import known_value, stride
from topi.lowering.products import ALONG, LINE, ProductKernel, Side

EDGE = 16  # The threads of a block stand in a square with this many on each side.
THREADS = EDGE * EDGE
BLOCK = 512  # The most terms that are summed in their own dtype.
GROUP = 4  # A thread's values lie in shared memory in groups of this many, which load together.

_FILLING = 256  # About this many blocks keep a large GPU busy.
_FEWEST_TERMS = 128  # Fewer terms in a block would not repay storing its totals apart.
_SHARED_BYTES = 32 << 10
_TOTALS_BYTES = 256  # A thread's totals fill half of its registers at most.
_UNROLLED_COST = 256  # The instructions that a thread may spend on one term.
_SECTOR = 8  # Loads that are this many elements apart share no memory transaction.


class Tiles(NamedTuple):
    """A thread has `rows` by `columns` totals, and shared memory holds `terms` terms at a time.

    `along` says of each side whether neighbouring threads load neighbouring terms, or else lines.
    If `deep`, the totals take in several blocks of terms. If `split`, thread blocks share the terms
    of a tile, and a second launch combines what they leave in scratch memory.
    """

    rows: int
    columns: int
    terms: int
    along: tuple[bool, bool]
    deep: bool
    split: bool


class Division(NamedTuple):
    """`blocks` take `span` terms of a tile each. Then `finishing` blocks combine split totals."""

    tiles: Tiles
    span: int
    blocks: int
    finishing: int
    scratch_bytes: int


def is_worth_tiling(rows: int, columns: int, depth: int) -> bool:
    """Whether tiles beat the plain reduction on a GPU. They count positions in 32 bits."""
    return min(rows, columns) >= EDGE // 2 and depth > 1 and max(rows, columns, depth) < 2**30


def divided(kernel: ProductKernel, parameters: Sequence[int], most: int, longest: int) -> Division:
    """Divide a product. A thread has up to `most` rows and columns, and a block `longest` terms."""
    outer, (height, width, depth) = parameters[0], kernel.extents(parameters)

    def count(shape: Sequence[int]) -> int:
        return outer * ceil(height, EDGE * shape[0]) * ceil(width, EDGE * shape[1])

    shape = [min(1 << log2(ceil(n, EDGE)), most) for n in (height, width)]
    while max(shape) > 1 and (
        not _fits(kernel, *shape) or (max(shape) > GROUP and count(shape) < _FILLING)
    ):
        shape[shape[0] < shape[1]] //= 2
    share = max(ceil(depth, max(_FILLING // count(shape), 1)), _FEWEST_TERMS)
    span = ceil(min(share, longest), EDGE) * EDGE
    parts = max(ceil(depth, span), 1)
    left, right = (_loads_along_terms(x, parameters) for x in (kernel.left, kernel.right))
    terms = EDGE // 2 if min(shape) > GROUP else EDGE
    tiles = Tiles(shape[0], shape[1], terms, (left, right), span > BLOCK, parts > 1)
    totals = outer * height * width * tiles.split
    return Division(tiles, span, count(shape) * parts, ceil(totals, THREADS), 8 * totals * parts)


@lru_cache(maxsize=1024)
def _fits(kernel: ProductKernel, rows: int, columns: int) -> bool:
    """Whether a tile of this shape fits in registers and in shared memory."""

    def nbytes(values: Sequence[Scalar]) -> int:
        return sum(max(x.dtype.itemsize, 4) for x in values)

    sides = (rows, kernel.left), (columns, kernel.right)
    shared = sum(EDGE * (EDGE * n + GROUP) * nbytes(side.values) for n, side in sides)
    return (
        shared <= _SHARED_BYTES
        and rows * columns * nbytes([kernel.start]) <= _TOTALS_BYTES
        and rows * columns * scalar.cost([kernel.update]) <= _UNROLLED_COST
    )


def _loads_along_terms(side: Side, parameters: Sequence[int]) -> bool:
    def cost(strides: Sequence[Scalar | None]) -> int:
        steps = (known_value(x, parameters) for x in strides)
        return sum(_SECTOR if n is None else min(abs(n), _SECTOR) for n in steps)

    across, along = map(cost, _strides(side))
    return along < across


@lru_cache(maxsize=1024)
def _strides(side: Side) -> list[list[Scalar | None]]:
    """The stride of each load of `side` from line to line, and then from term to term."""
    offsets = [x.args[0] for x in scalar.walk(side.values) if x.op == "load"]
    return [[stride(x, axis[-1], piecewise=True) for x in offsets] for axis in (LINE, ALONG)]
