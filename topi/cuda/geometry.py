"""Which path a kernel takes for given extents, and how its threads are laid over the domain.

For a scan all of this follows from the operator and the extents, and it alone fixes the grouping.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from topi import scalar
from topi.lowering.kernels import (
    INNER,
    LENGTH,
    Kernel,
    RecurKernel,
    ScanKernel,
    known_value,
    stride,
)
from topi.scalar import Scalar

WARP = 32
HEADER_WORDS = 16  # Of scratch memory: the tile counter has a cache line to itself.

_THREADS = {"map": 256, "recur": 64, "lanes": 128, "tiles": 256}
_MAX_MAP_BLOCKS = 1 << 20
_ENOUGH_WARPS = 2048  # To keep a large GPU's memory busy with no lane split up.
_SHORT_ROUNDS = 8  # A lane of no more rounds is not worth splitting.
_STRIP_ROUNDS = 8
_REDUCTION_STRIP_ROUNDS = 32
_FEW_LANES = 256  # With fewer, tiles are narrow, so that a block looks further back in each lane.
_MAX_SPAN_BYTES = 56  # Larger ones do not fit a tile's shared memory.
_COSTLY = 16  # An operator for which long packs pay, since they combine less often.


class Path(NamedTuple):
    """What is fixed when a kernel is compiled. `columns` is for a scan whose INNER exceeds one."""

    name: str
    items: int
    columns: bool = False

    @property
    def threads(self) -> int:
        return _THREADS[self.name]

    @property
    def axis(self) -> Scalar:
        """The axis that packs lie along."""
        return INNER if self.name == "map" else LENGTH


class Grid(NamedTuple):
    """Mirrors `Grid` in common.cuh."""

    across_log2: int = 0
    along_log2: int = 0
    strip: int = 0
    tiles: int = 1
    groups: int = 1


class Geometry(NamedTuple):
    path: Path
    grid: Grid
    blocks: int
    scratch_bytes: int = 0


def geometry(kernel: Kernel, parameters: Sequence[int]) -> Geometry:
    outer, length, inner = parameters[:3]
    if isinstance(kernel, ScanKernel):
        return _scan(kernel, outer, length, inner)
    if isinstance(kernel, RecurKernel):
        path = Path("recur", 4)
        return Geometry(path, Grid(), _ceil(outer * inner, path.threads))
    return _map(kernel, parameters)


def _map(kernel: Kernel, parameters: Sequence[int]) -> Geometry:
    outer, length, inner = parameters[:3]
    items, strides = _map_traits(kernel)
    path = Path("map", items)
    height, packs = outer * length, _ceil(inner, items)
    transposes = height > 1 and any(
        known_value(down, parameters) in (1, -1)
        and known_value(right, parameters) not in (-1, 0, 1)
        for down, right in strides
    )
    across = _log2(min(packs, 4 if transposes else path.threads))
    tiles, groups = _ceil(packs, 1 << across), _ceil(height, path.threads >> across)
    grid = Grid(across_log2=across, tiles=tiles, groups=groups)
    return Geometry(path, grid, min(tiles * groups, _MAX_MAP_BLOCKS))


@lru_cache(maxsize=1024)
def _map_traits(kernel: Kernel) -> tuple[int, list[tuple[Scalar | None, Scalar | None]]]:
    """The items of a pack, and the strides of each access along LENGTH and INNER."""
    widest = max(dtype.itemsize for k, dtype in enumerate(kernel.operands) if k != kernel.fault)
    return 16 // widest, [(stride(x, LENGTH), stride(x, INNER)) for x in kernel.offsets]


def _scan(kernel: ScanKernel, outer: int, length: int, inner: int) -> Geometry:
    items, span_bytes = _scan_traits(kernel)
    lanes, packs = outer * inner, _ceil(length, items)
    across = _log2(min(inner, WARP))
    along = _log2(min(packs, WARP >> across))
    groups = _ceil(lanes, WARP >> along)
    if groups >= _ENOUGH_WARPS or packs <= _SHORT_ROUNDS << along or span_bytes > _MAX_SPAN_BYTES:
        path = Path("lanes", items, inner > 1)
        return Geometry(
            path, Grid(across, along, groups=groups), _ceil(groups * WARP, path.threads)
        )

    path = Path("tiles", items, inner > 1)
    across = min(across, 3) if lanes < _FEW_LANES else across
    along, warps = _log2(WARP) - across, path.threads // WARP
    most = _REDUCTION_STRIP_ROUNDS if kernel.reduction else _STRIP_ROUNDS
    strip = min(most, _ceil(packs, warps << along)) * (items << along)
    tiles, groups = _ceil(length, warps * strip), _ceil(lanes, 1 << across)
    words = HEADER_WORDS + (tiles * groups << across) * _ceil(span_bytes, 4)
    grid = Grid(across, along, strip, tiles, groups)
    return Geometry(path, grid, tiles * groups, 8 * words if tiles > 1 else 0)


@lru_cache(maxsize=1024)
def _scan_traits(kernel: ScanKernel) -> tuple[int, int]:
    """The items of a pack, and at least the size of a `Span`."""
    sizes = [
        max(x.dtype.itemsize, 4) if x.dtype.kind not in "biu" else x.dtype.itemsize
        for x in kernel.start
    ]
    widest, state = max(sizes), 0
    for size in sizes:
        state = _ceil(state, size) * size + size
    state = _ceil(state, widest) * widest
    if kernel.fragile:
        return 8, 2 * state + 16 * len(kernel.fragile)
    costly = scalar.cost(kernel.combine) >= _COSTLY and state <= 8
    return max(16 // widest, 8 if costly else 4), state


def _ceil(count: int, size: int) -> int:
    return -(-count // size)


def _log2(count: int) -> int:
    """Rounded up."""
    return max(count - 1, 0).bit_length()
