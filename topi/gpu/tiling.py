"""How threads are laid over a kernel's domain, whose axes are OUTER, LENGTH and INNER.

A row is the elements along LENGTH at one (OUTER, INNER). A tile is one block's part of some rows,
or of the result of a matrix product.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from topi.ir import Scalar, scalar
from topi.lowering.kernels import INNER, LENGTH, Kernel, known_value, stride
from topi.lowering.products import ALONG, LINE, ProductKernel, Side

WARP = 32

_MANY_ROWS = 1 << 14  # Enough to keep a large GPU's memory busy with one thread each.
_FEW_ROWS = 1024  # With fewer, tiles are narrow, so that each row has more threads.
_NARROW = 8

EDGE = 16  # The threads of a product's block stand in a square with this many on each side.
BLOCK = 512  # The most terms that are summed in their own dtype.
GROUP = 4  # A thread's values lie in shared memory in groups of this many, which load together.

_FILLING = 256  # About this many blocks keep a large GPU busy.
_FEWEST_TERMS = 128  # Fewer terms in a block would not repay storing its totals apart.
_SHARED_BYTES = 32 << 10
_TOTALS_BYTES = 256  # A thread's totals fill half of its registers at most.
_UNROLLED_COST = 256  # The instructions that a thread may spend on one term.
_SECTOR = 8  # Loads that are this many elements apart share no memory transaction.


class Grid(NamedTuple):
    """How a launch's threads cover its rows. Each block takes one tile of a group of rows."""

    across_log2: int = 0  # Threads side by side on the axis that is fastest in memory.
    along_log2: int = 0
    tile_size: int = 0  # The elements of a row that a block takes.
    period: int = 1  # The tiles from one checkpoint of a look-back to the next.
    tiles: int = 1  # Those of a row.
    groups: int = 1  # The sets of rows that share their tiles.


class Tiles(NamedTuple):
    """A product's thread has `rows` by `columns` totals, and `terms` terms are staged at a time.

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


def map_grid(kernel: Kernel, parameters: Sequence[int], threads: int, items: int) -> Grid:
    """Choose a map's grid, for blocks of `threads` that take `items` elements each.

    A block's rectangle is wide, or narrow and tall if the map transposes.
    """
    outer, length, inner = parameters[:3]
    height, packs = outer * length, ceil(inner, items)
    steps = ([known_value(x, parameters) for x in pair] for pair in _strides(kernel))
    transposes = height > 1 and any(y in (1, -1) and x not in (-1, 0, 1) for y, x in steps)
    across = log2(min(packs, (4 if items > 1 else 16) if transposes else threads))
    tiles, groups = ceil(packs, 1 << across), ceil(height, threads >> across)
    return Grid(across_log2=across, tiles=tiles, groups=groups)


def prefers_serial(rows: int, length: int, inner: int, run: int) -> bool:
    """Whether a scan is as fast with one thread per row as with `run` elements per thread."""
    return length <= run or (rows >= _MANY_ROWS and inner >= WARP)


def across_log2(rows: int, inner: int) -> int:
    """The log2 of how many neighbouring threads take neighbouring rows of a loop's inner axis."""
    return log2(min(inner, _NARROW if rows < _FEW_ROWS else WARP))


def scan_grid(rows: int, length: int, inner: int, threads: int, run: int) -> Grid:
    """The grid of a scan, in which short rows share a block and long rows are cut into tiles."""
    across = across_log2(rows, inner)
    along = min(log2(ceil(length, run)), log2(threads) - across)
    size = run << along
    return Grid(across, along, size, 1, ceil(length, size), ceil(rows, threads >> along))


@lru_cache(maxsize=1024)
def _strides(kernel: Kernel) -> list[tuple[Scalar | None, Scalar | None]]:
    """The strides of each access along LENGTH and INNER."""
    return [(stride(x, LENGTH), stride(x, INNER)) for x in kernel.offsets]


def is_worth_tiling(rows: int, columns: int, depth: int) -> bool:
    """Whether a product's tiles beat the plain reduction. They count positions in 32 bits."""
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
    return Division(tiles, span, count(shape) * parts, ceil(totals, EDGE**2), 8 * totals * parts)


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

    across, along = map(cost, _side_strides(side))
    return along < across


@lru_cache(maxsize=1024)
def _side_strides(side: Side) -> list[list[Scalar | None]]:
    """The stride of each load of `side` from line to line, and then from term to term."""
    offsets = [x.args[0] for x in scalar.walk(side.values) if x.op == "load"]
    return [[stride(x, axis[-1], piecewise=True) for x in offsets] for axis in (LINE, ALONG)]


def ceil(count: int, size: int) -> int:
    return -(-count // size)


def log2(count: int) -> int:
    """The base-2 logarithm, rounded up."""
    return max(count - 1, 0).bit_length()
