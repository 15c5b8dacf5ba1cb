"""Which schedule suits a kernel's extents, and how its work is cut into tasks.

Whatever regroups a scan is chosen from `combine` and the extents alone. Strides, fusion and the
number of threads only choose among schedules that give the same bits.
"""

from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

import attrs

from topi.cpu import cores, keyed, least, maps, recurrences, scans, tasks, tiles, windows
from topi.cpu.machine import Machine
from topi.ir import scalar
from topi.ir.dtypes import BOOL, FLOAT32, FLOAT64
from topi.ir.scalar import Scalar
from topi.lowering.identities import in_order, plain_operations
from topi.lowering.kernels import (
    INNER,
    LENGTH,
    OUTER,
    CompactKernel,
    Kernel,
    MapKernel,
    RecurKernel,
    ScanKernel,
    known_value,
    stride,
)
from topi.lowering.keyed import MAX_MERGED, KeyedKernel, LeastKernel, WindowKernel
from topi.lowering.legalize import legalize
from topi.lowering.passes import CoreKernel
from topi.util.interning import weak_cache

_WORK_PER_THREAD = 1 << 18  # About 15 microseconds, in vector operations times lanes.
_WORK_PER_BAND = 1 << 21  # Threads that share each row also trade its cache lines.
_SCALAR_PENALTY = 6
_SHORT_ROW = 16  # Below this a row is scanned in order.
_MEDIUM_ROW = 128  # Below this the end of a row, which fills no vector, matters.
_LONG_ROW = 1 << 17  # From here threads share a row, unless there are `_MANY_ROWS`.
_MANY_ROWS = 32
_COSTLY = 12  # The `scalar.cost` of a `combine` that is worth doing as seldom as possible.
_NARROW = 6  # A map puts no vector across an INNER below this.
_WIDEST_SQUARE = 16  # The code that transposes a square grows as its area does.
_OWN_KERNEL = 2048  # From this many elements, a short extent is worth a kernel of its own.
_MIN_BLOCK = 128  # Fewer series to a task, and threads would share too many cache lines.
_PAGE = 4096  # Prefetchers run on to the end of one, into the band of another thread.
_WORK_PER_STEP = 3 << 14  # In one step of a band, this much hides that traffic.
_KEYED_PART = 1 << 18  # Elements of one row that a task totals by key.
_WIDEST_BAND = 256
_NARROWEST_BAND = 64
_TABLE_BYTES = 1 << 24  # Past this a table of states is cut into narrower bands.
_LONG_WINDOW = 1 << 16  # The suffixes of a vector of longer ones would not stay in any cache.
_WINDOW_TASK = 1 << 14  # Elements.
_WINDOWS_PER_TASK = 4  # Each task also reads the window before it.
INTERRUPTIBLE_WORK = 1 << 32  # A quarter of a second or so. Ctrl-C does not wait for this much.


class Schedule(NamedTuple):
    """`algorithm` emits a task's loops. It is specialized to strides of -1, 0 and 1 on `axes`."""

    algorithm: Any
    width: int
    axes: tuple[Scalar, ...]
    length: int = 0  # The one length of row that it serves, if not any.
    tile: int = 0  # The tiles whose grouping a single pass follows.
    stoppable: bool = False  # Whether its loops look out for Ctrl-C.


class Partition(NamedTuple):
    schedule: Schedule
    task_shape: tuple[int, int, int]
    threads: int
    work: int
    carries: int = 0  # Values that one task hands to the next.


class _Traits(NamedTuple):
    weight: int  # Work per element.
    widest: int  # Bytes of the widest value that is not an index.
    steps: list[tuple[Scalar | None, Scalar | None]]  # Each access's strides on LENGTH and INNER.
    combine_cost: int


@weak_cache
def _traits(kernel: Kernel) -> _Traits:
    nodes = list(scalar.walk(kernel.scalars()))
    indices = set(scalar.walk(kernel.offsets))
    combine = scalar.walk(kernel.combine if isinstance(kernel, ScanKernel) else ())
    own = [
        x for x in combine if x.args and any(label.role in ("state", "late") for label in x.free)
    ]
    return _Traits(
        scalar.cost_of(x for x in nodes if x not in indices)
        + sum(x.itemsize for x in kernel.operands) // 2,
        max((x.dtype.itemsize for x in nodes if x.args and x not in indices), default=4),
        [(stride(x, LENGTH), stride(x, INNER)) for x in kernel.offsets],
        scalar.cost_of(own),
    )


def partition(kernel: Kernel, parameters: Sequence[int], machine: Machine, limit: int) -> Partition:
    """The schedule of `kernel`, and its cut into tasks for up to `limit` threads."""
    outer, length, inner = extents = tuple(parameters[:3])
    cut = partial(_cut, extents, limit)
    if isinstance(kernel, CoreKernel):
        return cut(*_by_series(kernel, parameters, machine))
    traits = _traits(kernel)
    # Two registers of the widest values keep two chains of work in flight.
    width = min(max(2 * machine.vector_bytes // traits.widest, 8), machine.vector_bytes // 2)
    work = outer * max(length, 1) * inner * (traits.weight + 4 * traits.combine_cost)
    if isinstance(kernel, KeyedKernel):
        return cut(*_by_key(kernel, parameters, machine, work, limit))
    if isinstance(kernel, WindowKernel):
        return cut(*_in_windows(kernel, parameters, width, work))
    if isinstance(kernel, LeastKernel):
        return cut(Schedule(least.heap, 2 * width, (LENGTH,)), (1, max(length, 1), 1), work)
    if isinstance(kernel, MapKernel):
        schedule = _map_schedule(traits, parameters, width)
        grains = {maps.rows: (1, 1, 64), maps.columns: (1, 64, inner), maps.squares: (1, 16, 16)}
        return cut(schedule, grains[schedule.algorithm], work)
    along = _row_schedule(kernel, outer, length, traits, machine) if inner == 1 else None
    if along is None:
        assert isinstance(kernel, ScanKernel | RecurKernel)
        return cut(*_in_order(kernel, parameters, width, work, limit))
    if along.algorithm is scans.rows or outer >= _MANY_ROWS:
        return cut(along, (1, length, 1), work)
    fold = _as_fold(kernel)
    tile = along.algorithm.size(fold)
    if along.algorithm is tiles.Prefix and not fold.products and outer % limit == 0:
        return cut(along._replace(algorithm=scans.rows, tile=tile), (1, length, 1), work)
    shared = cut(along, (1, tile, 1), work, exact=True)
    if shared.threads == 1 or length <= tile:
        return cut(along, (1, length, 1), work)
    return shared._replace(carries=len(fold.start))


def _by_series(
    kernel: CoreKernel, parameters: Sequence[int], machine: Machine
) -> tuple[Schedule, Sequence[int], int]:
    """The arguments of `_cut`, for a loop with a tensor state."""
    outer, length, inner = parameters[:3]
    whole, lanes = max(length, 1), machine.vector_bytes // 4
    work = outer * whole * inner * max(kernel.work(parameters), 1)
    axis = cores.series_axis(kernel, parameters, lanes)
    if axis is None:
        return Schedule(cores.along_cores, machine.vector_bytes, (LENGTH,)), (1, whole, 1), work
    if axis is OUTER:
        return Schedule(cores.across_outer, lanes, (OUTER,)), (lanes, whole, 1), work
    return Schedule(cores.across_inner, lanes, (INNER,)), (1, whole, lanes), work


def _by_key(
    kernel: KeyedKernel, parameters: Sequence[int], machine: Machine, work: int, limit: int
) -> tuple[Schedule, Sequence[int], int, bool]:
    """The arguments of `_cut`, for a loop by key. A table serves a band of neighbours on INNER."""
    outer, length, inner = parameters[:3]
    whole, shared = max(length, 1), INNER.var not in kernel.key.free
    algorithm = keyed.hashed if kernel.groups is None else keyed.dense
    groups = known_value(kernel.groups, parameters) or 0
    work += outer * groups * inner * len(kernel.start)
    if kernel.merge and outer == inner == 1 and groups <= MAX_MERGED:
        part = max(_KEYED_PART, 32 * groups)
        return Schedule(keyed.dense, 1, (LENGTH,), 1), (1, part, 1), _SCALAR_PENALTY * work, True
    if inner == 1 or (kernel.groups is None and not shared):
        return Schedule(algorithm, 1, (LENGTH,), 1), (1, whole, 1), _SCALAR_PENALTY * work, False
    band = min(1 << (inner - 1).bit_length(), _WIDEST_BAND)
    entry = sum(x.dtype.itemsize for x in kernel.start)
    while band > _NARROWEST_BAND and (
        groups * band * entry > _TABLE_BYTES or outer * inner < limit * band
    ):
        band //= 2
    width = min(band, machine.vector_bytes // 4) if shared else 1
    return Schedule(algorithm, width, (INNER,), band), (1, whole, band), work, band < inner


def _in_windows(
    kernel: WindowKernel, parameters: Sequence[int], width: int, work: int
) -> tuple[Schedule, Sequence[int], int, bool]:
    """The arguments of `_cut`, for a rolling window. A task is a whole number of windows."""
    outer, length, inner = parameters[:3]
    window = known_value(kernel.window, parameters) or 1
    lanes = 8 if len(kernel.start) == 1 else 4
    if (
        inner == 1
        and window <= _LONG_WINDOW
        and length >= (lanes + 1) * window
        and length >= _MEDIUM_ROW
    ):
        grain = min(_WINDOWS_PER_TASK, max(length // (2 * lanes * window), 1)) * lanes * window
        return Schedule(windows.stretches, lanes, (LENGTH,)), (1, grain, 1), 3 * work, False
    if inner == 1:
        lanes = lanes if window <= _LONG_WINDOW and outer >= lanes else 1
        return (
            Schedule(windows.rows, lanes, (LENGTH,)),
            (lanes, window, 1),
            _SCALAR_PENALTY * work,
            False,
        )
    # A task's rows stay in cache from one vector of columns to the next.
    width, band = min(width, 1 << (inner - 1).bit_length()), min(inner, _WIDEST_BAND)
    rows = _round_up(max(_WINDOW_TASK // band, _WINDOWS_PER_TASK * window), window)
    return (
        Schedule(windows.columns, width, (INNER,)),
        (1, rows, _round_up(band, width)),
        3 * work,
        True,
    )


def _map_schedule(traits: _Traits, parameters: Sequence[int], width: int) -> Schedule:
    _, length, inner = parameters[:3]
    if inner < _NARROW and length >= 2 * width:
        return Schedule(maps.columns, min(width, 8), (LENGTH,))
    if length >= 8 and inner >= 8 and _transposes(traits, parameters):
        side = 16 if min(length, inner) >= 64 and traits.widest <= 4 else 8
        return Schedule(maps.squares, side, (LENGTH, INNER))
    return Schedule(maps.rows, width, (INNER,))


def _transposes(traits: _Traits, parameters: Sequence[int]) -> int:
    """The number of accesses that are contiguous along LENGTH, and not along INNER."""
    return sum(
        known_value(along, parameters) in (-1, 1)
        and known_value(across, parameters) not in (-1, 0, 1)
        for along, across in traits.steps
    )


def _row_schedule(
    kernel: Kernel, outer: int, length: int, traits: _Traits, machine: Machine
) -> Schedule | None:
    """A schedule with vectors along LENGTH, or None if the rows are better walked in order."""
    lanes = machine.vector_bytes // 4
    if isinstance(kernel, CompactKernel):
        return Schedule(tiles.Select, 2 * lanes, (LENGTH,))
    if not isinstance(kernel, ScanKernel) or not length:
        return None
    if outer > 1 and length < _SHORT_ROW:
        return None
    if kernel.reduction and kernel.commutative:
        return Schedule(tiles.Select if _counts(kernel) else tiles.Accumulate, 2 * lanes, (LENGTH,))
    awkward = kernel.reduction or traits.combine_cost > _COSTLY
    if outer >= _MANY_ROWS and (awkward or kernel.products):
        return None
    if awkward and not kernel.products:
        return Schedule(tiles.Tree, 2 * lanes, (LENGTH,))
    if outer >= _MANY_ROWS and length < _MEDIUM_ROW:
        if kernel.widened:  # Transposing narrow values takes fewer shuffles than a wide prefix.
            return None
        if any(x.dtype.itemsize == 8 for x in kernel.start):
            lanes //= 2
    shared = length >= _LONG_ROW and outer < _MANY_ROWS
    return Schedule(tiles.Prefix if shared or kernel.products else scans.rows, lanes, (LENGTH,))


def _counts(kernel: ScanKernel) -> bool:
    """Whether it sums a mask in int64."""
    element = kernel.elements[0]
    plain = len(kernel.elements) == 1 and kernel.combine[0].op == "add" and element.dtype == "int64"
    return plain and element.op == "cast" and element.args[0].dtype == BOOL


def _in_order(
    kernel: ScanKernel | RecurKernel, parameters: Sequence[int], width: int, work: int, limit: int
) -> tuple[Schedule, Sequence[int], int, bool]:
    """The arguments of `_cut`, for series that are walked in order."""
    outer, length, inner = parameters[:3]
    whole, sizable = max(length, 1), outer * length * inner >= _OWN_KERNEL
    packs = length < _NARROW or all(x.itemsize < 8 for x in kernel.operands)
    if inner == 1 and sizable and 1 < length < _SHORT_ROW and packs:
        lanes = min(width, 16) if length < _NARROW else 8
        schedule = Schedule(recurrences.rows, lanes, (OUTER, LENGTH), length)
        return schedule, (lanes, whole, 1), work, False
    if inner == 1 and outer >= 3 and (length >= _SHORT_ROW or (sizable and length > 1)):
        lanes = 4 if outer < _MANY_ROWS else 8 if length < _MEDIUM_ROW else 16
        schedule = Schedule(recurrences.rows, lanes, (OUTER, LENGTH))
        return schedule, (lanes, whole, 1), 2 * work, False
    if inner == 1:
        return Schedule(recurrences.rows, 1, ()), (1, whole, 1), _SCALAR_PENALTY * work, False
    if sizable and inner < _SHORT_ROW:
        schedule = Schedule(recurrences.narrow, inner, (INNER,))
        return schedule, (1, whole, inner), work * max(8 // inner, 1), False
    # Long runs along INNER stream best, so it is cut only as far as the threads need.
    down = sum(known_value(along, parameters) or 0 for along, _ in _traits(kernel).steps) < 0
    algorithm = recurrences.blocks_down if down else recurrences.blocks
    if _transposes(_traits(kernel), parameters):
        width = min(width, _WIDEST_SQUARE)
    schedule = Schedule(algorithm, width if inner >= width else 8, (INNER,))
    parts = -(-min(limit, max(work // _WORK_PER_BAND, 1)) // outer)
    row = inner * max(x.itemsize for x in kernel.operands)
    bands = row // (_PAGE if kernel.stores else _PAGE // 2)
    parts = min(parts, max(bands, work // (outer * whole * _WORK_PER_STEP), 1))
    block = max(_round_up(-(-inner // parts), 64), _MIN_BLOCK)
    block = min(block, recurrences.block_lanes(kernel.start))
    return schedule, (1, whole, block), work, block < inner


def _cut(
    extents: Sequence[int],
    limit: int,
    schedule: Schedule,
    grain: Sequence[int],
    work: int,
    exact: bool = False,
) -> Partition:
    """Tasks whose shape is a multiple of `grain` (just that if `exact`), several to a thread."""
    wanted = max(work // _WORK_PER_THREAD, 1)
    parts, shape, count = 1 if wanted == 1 else min(2 * wanted, 8 * limit), [], 1
    for n, unit in zip(extents, grain):
        shape.append(unit if exact else _round_up(max(-(-n // parts), 1), unit))
        pieces = max(-(-n // shape[-1]), 1)
        parts, count = -(-parts // pieces), count * pieces
    schedule = schedule._replace(stoppable=True) if work >= INTERRUPTIBLE_WORK else schedule
    return Partition(schedule, (shape[0], shape[1], shape[2]), min(wanted, count, limit), work)


def _round_up(n: int, unit: int) -> int:
    return -(-n // unit) * unit


@lru_cache(maxsize=64)
def _as_fold(kernel: Kernel) -> ScanKernel:
    """A compaction is the scan that counts its mask, with stores that only `Select` does right."""
    if isinstance(kernel, CompactKernel):
        return attrs.evolve(kernel.as_scan(), stores=kernel.stores)
    assert isinstance(kernel, ScanKernel)
    return kernel


def module(kernel: Kernel, schedule: Schedule, machine: Machine) -> str:
    """The LLVM IR of `kernel` with this `schedule`."""
    algorithm = schedule.algorithm
    if not isinstance(kernel, CoreKernel):
        kernel = kernel.rewritten(lambda roots: scalar.rewrite(roots, _accurate))
    if algorithm is scans.rows or isinstance(algorithm, type):
        fold = _as_fold(kernel)
        tiled = isinstance(algorithm, type)
        algorithm = (
            partial(scans.tiled, algorithm) if tiled else partial(algorithm, tile=schedule.tile)
        )
        kernel = legalize(fold, machine.converts_float16)
        run = partial(algorithm, kernel, schedule.width, plain_operations(fold))
        return tasks.function(kernel, run, schedule.stoppable)
    kernel = in_order(kernel) if isinstance(kernel, ScanKernel) else kernel
    kernel = legalize(kernel, machine.converts_float16)
    algorithm = partial(algorithm, length=schedule.length) if schedule.length else algorithm
    return tasks.function(kernel, partial(algorithm, kernel, schedule.width), schedule.stoppable)


def _accurate(x: Scalar, args: tuple[Scalar, ...]) -> Scalar:
    """`logaddexp` cancels near zero, so outside a scan's `combine` it goes through float64."""
    if x.op == "logaddexp" and x.dtype == FLOAT32 and all(label.role != "late" for label in x.free):
        return scalar.cast(scalar.make(x.op, *(scalar.cast(a, FLOAT64) for a in args)), FLOAT32)
    return scalar.rebuild(x, args)
