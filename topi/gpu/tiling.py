"""How threads are laid over a kernel's domain, whose axes are OUTER, LENGTH and INNER.

A row is the elements along LENGTH at one (OUTER, INNER). A tile is one block's part of some rows.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from topi.ir.scalar import Scalar
from topi.lowering.kernels import INNER, LENGTH, Kernel, known_value, stride

WARP = 32

_MANY_ROWS = 1 << 14  # Enough to keep a large GPU's memory busy with one thread each.
_FEW_ROWS = 1024  # With fewer, tiles are narrow, so that each row has more threads.
_NARROW = 8


class Grid(NamedTuple):
    """How a launch's threads cover its rows. Each block takes one tile of a group of rows."""

    across_log2: int = 0  # Threads side by side on the axis that is fastest in memory.
    along_log2: int = 0
    tile_size: int = 0  # The elements of a row that a block takes.
    period: int = 1  # The tiles from one checkpoint of a look-back to the next.
    tiles: int = 1  # Those of a row.
    groups: int = 1  # The sets of rows that share their tiles.


def map_grid(kernel: Kernel, parameters: Sequence[int], threads: int, items: int) -> Grid:
    """Choose a map's grid, for blocks of `threads` that take `items` elements each.

    A block's rectangle is wide, or narrow and tall if the map transposes.
    """
    outer, length, inner = parameters[:3]
    height, packs = outer * length, ceil(inner, items)
    transposes = height > 1 and any(
        known_value(down, parameters) in (1, -1)
        and known_value(right, parameters) not in (-1, 0, 1)
        for down, right in _strides(kernel)
    )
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


def ceil(count: int, size: int) -> int:
    return -(-count // size)


def log2(count: int) -> int:
    """The base-2 logarithm, rounded up."""
    return max(count - 1, 0).bit_length()
