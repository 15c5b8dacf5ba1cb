"""Choosing the schedule, grid and scratch memory of a kernel, given its extents.

This alone fixes the grouping of a scan, so all that bears on it follows from the operator and the
extents. Only the size of a pack, and how a map is tiled, look at the operands.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from topi.ir import scalar
from topi.ir.dtypes import is_float
from topi.ir.scalar import Scalar
from topi.lowering.kernels import (
    INNER,
    LENGTH,
    CompactKernel,
    Kernel,
    RecurKernel,
    ScanKernel,
    known_value,
    stride,
)

WARP = 32
HEADER_WORDS = 16  # Of scratch memory: the ticket counter has a cache line to itself.

_THREADS = 256
_SCAN_THREADS = 128
_SERIAL_THREADS = 64
_RUN = 32
_SHORT_RUN = 8
_REACH = 2
_MAX_MAP_BLOCKS = 1 << 20
_MANY_ROWS = 1 << 14  # Enough to keep a large GPU's memory busy with one thread each.
_FEW_ROWS = 1024  # With fewer, tiles are narrow, so that each row has more threads.
_NARROW = 8
_RESIDENT = 1024  # Roughly the blocks that a large GPU runs at once.
_MAX_AGGREGATE_BYTES = 128  # Larger ones would crowd shared memory.
_MAX_PACK_COST = 800  # The instructions that a pack may unroll into.
_MAX_TILE_SIZE = 1 << 30


class Schedule(NamedTuple):
    """The algorithm and its constants. A pack is the elements that a thread loads at once."""

    name: str  # Of its file in kernels/.
    threads: int
    items: int  # In a pack.
    columns: bool = False  # Whether INNER exceeds one.
    run: int = 0  # The consecutive elements that a thread takes.
    chained: bool = False  # Whether a row takes the whole block, and may have several tiles.
    reach: int = 1  # The earlier tiles that each thread reads in the look-back.

    @property
    def axis(self) -> Scalar:
        """The axis that packs lie along."""
        return INNER if self.name == "map" else LENGTH


class Grid(NamedTuple):
    """How threads are laid over the domain. `Grid` in common.cuh explains each field."""

    across_log2: int = 0
    along_log2: int = 0
    tile_size: int = 0
    period: int = 1
    tiles: int = 1
    groups: int = 1


class LaunchConfig(NamedTuple):
    schedule: Schedule
    grid: Grid
    blocks: int
    scratch_bytes: int = 0


def launch_config(kernel: Kernel, parameters: Sequence[int]) -> LaunchConfig:
    outer, length, inner = parameters[:3]
    if isinstance(kernel, CompactKernel):
        schedule = Schedule("compact", _THREADS, _items(kernel, LENGTH), run=32, chained=True)
        return _tiled(schedule, 1, length, 0, _log2(_THREADS), _THREADS * schedule.run, 8)
    if isinstance(kernel, ScanKernel):
        return _scan(kernel, outer * inner, length, inner)
    if isinstance(kernel, RecurKernel):
        return _serial(kernel, outer * inner, length, inner)
    return _map(kernel, parameters)


def _map(kernel: Kernel, parameters: Sequence[int]) -> LaunchConfig:
    outer, length, inner = parameters[:3]
    schedule = Schedule("map", _THREADS, _items(kernel, INNER))
    height, packs = outer * length, _ceil(inner, schedule.items)
    transposes = height > 1 and any(
        known_value(down, parameters) in (1, -1)
        and known_value(right, parameters) not in (-1, 0, 1)
        for down, right in _strides(kernel)
    )
    across = _log2(min(packs, 4 if transposes else schedule.threads))
    tiles, groups = _ceil(packs, 1 << across), _ceil(height, schedule.threads >> across)
    grid = Grid(across_log2=across, tiles=tiles, groups=groups)
    return LaunchConfig(schedule, grid, min(tiles * groups, _MAX_MAP_BLOCKS))


def _serial(kernel: Kernel, rows: int, length: int, inner: int) -> LaunchConfig:
    threads, run = (_THREADS, _SHORT_RUN) if length <= _SHORT_RUN else (_SERIAL_THREADS, _RUN)
    schedule = Schedule("serial", threads, min(_items(kernel, LENGTH), run), inner > 1, run)
    return LaunchConfig(schedule, Grid(), _ceil(rows, threads))


def _scan(kernel: ScanKernel, rows: int, length: int, inner: int) -> LaunchConfig:
    state, aggregate = state_bytes(kernel), aggregate_bytes(kernel)
    run = _RUN if state <= 8 else _RUN // 2 if state <= 16 else _SHORT_RUN
    if length <= run or aggregate > _MAX_AGGREGATE_BYTES or (rows >= _MANY_ROWS and inner >= WARP):
        return _serial(kernel, rows, length, inner)
    across = _log2(min(inner, _NARROW if rows < _FEW_ROWS else WARP))
    if kernel.reduction and kernel.commutative:
        return _reduce(kernel, rows, length, inner, across)
    most = _log2(_SCAN_THREADS) - across
    along = min(_log2(_ceil(length, run)), most)
    reach = 1 if aggregate > 32 else 4 if inner > 1 else _REACH
    items = min(_items(kernel, LENGTH), run)
    schedule = Schedule("scan", _SCAN_THREADS, items, inner > 1, run, along == most, reach)
    return _tiled(schedule, rows, length, across, along, run << along, aggregate, kernel.redoes)


def _reduce(kernel: ScanKernel, rows: int, length: int, inner: int, across: int) -> LaunchConfig:
    # Packs are dealt out to the threads, so here their size is part of the grouping.
    items = 4 if any(is_float(x.dtype) for x in kernel.start) else _items(kernel, LENGTH)
    aggregate, most = aggregate_bytes(kernel), _log2(_THREADS) - across
    along = min(_log2(_ceil(length, 8 * items)), most)
    schedule = Schedule(
        "reduce", _THREADS, items, inner > 1, 0, along == most, 8 if aggregate <= 16 else 2
    )
    least = 8 * items << along
    wanted = min(_ceil(2 * _RESIDENT, _ceil(rows, _THREADS >> along)), schedule.reach << along)
    size = min(_ceil(length, wanted * least) * least, _MAX_TILE_SIZE)
    return _tiled(schedule, rows, length, across, along, size, aggregate)


def _tiled(
    schedule: Schedule,
    rows: int,
    length: int,
    across: int,
    along: int,
    size: int,
    aggregate: int,
    redoes: bool = False,
) -> LaunchConfig:
    tiles, groups = _ceil(length, size), _ceil(rows, schedule.threads >> along)
    # A checkpoint waits for the one before it, so they should be about a whole GPU of blocks apart.
    period = min(_ceil(_RESIDENT, groups), 1 + ((1 << along) - 1) * schedule.reach)
    words = HEADER_WORDS + (tiles * groups << across) * _ceil(aggregate, 4) * (1 + redoes)
    grid = Grid(across, along, size, period, tiles, groups)
    return LaunchConfig(schedule, grid, tiles * groups, 8 * words if tiles > 1 else 0)


@lru_cache(maxsize=1024)
def _items(kernel: Kernel, axis: Scalar) -> int:
    """The elements of a pack: 16 bytes of the widest operand, or fewer if each costs much."""
    roots = [kernel.mask] if isinstance(kernel, CompactKernel) else kernel.scalars()
    moving = [x for x in scalar.walk(roots) if x.op == "load" and axis.var in x.free]
    stores = () if isinstance(kernel, CompactKernel) else kernel.stores
    moving += [store.value for store in stores if store.operand != kernel.fault]
    items = 16 // max((x.dtype.itemsize for x in moving), default=4)
    while items > 1 and items * scalar.cost(roots) > _MAX_PACK_COST:
        items //= 2
    return items


@lru_cache(maxsize=1024)
def _strides(kernel: Kernel) -> list[tuple[Scalar | None, Scalar | None]]:
    """The strides of each access along LENGTH and INNER."""
    return [(stride(x, LENGTH), stride(x, INNER)) for x in kernel.offsets]


@lru_cache(maxsize=1024)
def state_bytes(kernel: ScanKernel) -> int:
    """The size of the C++ `State`, in which 16-bit floats are widened."""
    sizes = [max(x.dtype.itemsize, 4 * is_float(x.dtype)) for x in kernel.start]
    total = 0
    for size in sizes:
        total = _ceil(total, size) * size + size
    return _ceil(total, max(sizes)) * max(sizes)


def aggregate_bytes(kernel: ScanKernel) -> int:
    """The size of the C++ `Aggregate`: see aggregate.cuh and product.cuh."""
    state = state_bytes(kernel)
    return 2 * state + 16 * len(kernel.products) if kernel.products else state


def _ceil(count: int, size: int) -> int:
    return -(-count // size)


def _log2(count: int) -> int:
    """The base-2 logarithm, rounded up."""
    return max(count - 1, 0).bit_length()
