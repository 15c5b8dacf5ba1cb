"""What a kernel's schedule leaves open, settled for its extents, and its work cut into tasks.

Whatever regroups a scan follows from that schedule, `combine`, the extents and the machine alone.
Strides, fusion and the number of threads only choose among loops that give the same bits.
"""

import math
from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

import attrs

from topi.cpu import cores, maps, recurrences, relay, scans, tasks, tiles
from topi.cpu.frame import MAX_GAP
from topi.cpu.keyed_scheduling import by_key, in_windows, of_least
from topi.cpu.machine import Machine
from topi.cpu.partitions import SCALAR_PENALTY, Loops, Partition, divided, round_up
from topi.cpu.schedule import LOOP_ALGORITHMS, MAP_ALGORITHMS, Schedule
from topi.cpu.selections import Pick, keeps_early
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
from topi.lowering.keyed import KeyedKernel, LeastKernel, WindowKernel
from topi.lowering.legalize import legalize
from topi.lowering.passes import CoreKernel
from topi.lowering.schedule import Inapplicable, applicable, following, require_kept
from topi.util.interning import weak_cache

_WORK_PER_BAND = 1 << 21  # Threads that share each row also trade its cache lines.
_SHORT_ROW = 16  # Below this a row is scanned in order.
IN_ORDER = 31  # Up to here a row is reduced in order, which beats a sum across a vector's lanes.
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
_LIGHT = 10  # Work per element that a scalar loop gets through as fast as it loads and stores.
_HEAVY = 48  # Work per element that hides it in a band of any width.
_RELAYED_CACHES = 8  # Times the second-level cache, from which threads take turns along LENGTH.
_RELAYED_BYTES = 17 << 10  # Of their states, which lie on the caller's stack.
_RELAYED_THREADS = 4  # One thread in cache keeps up with about three that wait for memory.
_PICKED_ROW = 64  # From here a row's own vectors find its best element sooner than a walk does.
_FOLDED_TILE = 1 << 15  # Elements of a tile that needs no buffer: enough to hide the hand-over.
_PRODUCT_BYTES = 1 << 16  # Of a tile's states, where it may have to be redone in order.
_TREE_BYTES = 1 << 13  # Of the lowest level of a tree. All levels stay in the first-level cache.
_MAX_TILE = 1 << 17
_DEFAULT = Schedule()
_NAMES: dict[Any, str] = {
    **dict.fromkeys((recurrences.rows, recurrences.narrow, relay.turns), "sequential"),
    **dict.fromkeys((recurrences.blocks, recurrences.blocks_down), "sequential"),
    **dict.fromkeys((tiles.Prefix, tiles.Accumulate, tiles.Select, Pick), "tiled"),
    **{getattr(maps, name): name for name in MAP_ALGORITHMS},
    maps.whole_squares: "squares",
    scans.rows: "prefix",
    tiles.Tree: "tree",
}


class _Traits(NamedTuple):
    weight: int  # Work per element.
    widest: int  # Bytes of the widest value that is not an index.
    steps: list[tuple[Scalar | None, Scalar | None]]  # Each access's strides on LENGTH and INNER.
    loads: list[tuple[Scalar | None, Scalar | None]]  # Those of the loads alone.
    combine_cost: int
    in_place: bool  # Whether it loads where it stores, so that a result may be an input.


@weak_cache
def _traits(kernel: Kernel) -> _Traits:
    nodes = list(scalar.walk(kernel.scalars()))
    indices = set(scalar.walk(kernel.offsets))
    combine = scalar.walk(kernel.combine if isinstance(kernel, ScanKernel) else ())
    own = [
        x for x in combine if x.args and any(label.role in ("state", "late") for label in x.free)
    ]
    loaded = {x.args[0] for x in nodes if x.op == "load"}
    steps = [(stride(x, LENGTH), stride(x, INNER)) for x in kernel.offsets]
    return _Traits(
        scalar.cost_of(x for x in nodes if x not in indices)
        + sum(x.itemsize for x in kernel.operands) // 2,
        max((x.dtype.itemsize for x in nodes if x.args and x not in indices), default=4),
        steps,
        steps[: len(steps) - len(kernel.stores)],
        scalar.cost_of(own),
        not loaded.isdisjoint(store.offset for store in kernel.stores),
    )


def partition(kernel: Kernel, parameters: Sequence[int], machine: Machine, limit: int) -> Partition:
    """The loops of `kernel`, and its cut into tasks for up to `limit` threads."""
    return following(kernel.schedule, _DEFAULT, partial(_kept, kernel, parameters, machine, limit))


def settled(cut: Partition) -> Schedule:
    """What `cut` has chosen, in a user's terms."""
    loops, name = cut.loops, _NAMES.get(cut.loops.algorithm)
    return Schedule(
        algorithm="tiled" if name == "prefix" and loops.tile else name,
        lanes=loops.width if name and loops.width in (4, 8, 16, 32) else None,
        tile=loops.tile or None,
        threads=cut.threads,
    )


def alternatives(
    kernel: Kernel, parameters: Sequence[int], machine: Machine, limit: int
) -> list[Schedule]:
    """The other algorithms, and the default one with other lanes, tiles or threads."""
    settle = partial(_kept, kernel, parameters, machine, limit)
    usual = settled(settle(_DEFAULT))
    others = [Schedule(algorithm=name) for name in LOOP_ALGORITHMS if name != usual.algorithm]
    lanes = [n for n in (4, 8, 16, 32) if usual.lanes in (n // 2, n * 2)]
    sizes = [1 << k for k in range(6, 21) if usual.tile in (1 << k - 2, 1 << k + 2)]
    others += [Schedule(lanes=n) for n in lanes]
    others += [Schedule(tile=n) for n in sizes if min(n, usual.tile or 0) < parameters[1]]
    others += [Schedule(threads=n) for n in (1, limit) if n != usual.threads]
    return list(applicable(others, settle))


def _kept(
    kernel: Kernel, parameters: Sequence[int], machine: Machine, limit: int, asked: Schedule
) -> Partition:
    cut = _partition(kernel, parameters, machine, min(limit, asked.threads or limit), asked)
    if asked is not _DEFAULT and parameters[1]:
        require_kept(asked, settled(cut), "algorithm", "lanes", "tile")
    return cut._replace(loops=cut.loops._replace(gap=_gap(kernel, parameters, cut.loops)))


def _gap(kernel: Kernel, parameters: Sequence[int], loops: Loops) -> int:
    """A short stride from lane to lane, if there is one and the size is worth another kernel."""
    plain = isinstance(kernel, MapKernel | ScanKernel | RecurKernel) and loops.width > 1
    if not plain or len(loops.axes) != 1 or math.prod(parameters[:3]) < _OWN_KERNEL:
        return 0
    steps = (known_value(x[loops.axes[0] is INNER], parameters) for x in _traits(kernel).loads)
    return next((n for n in steps if n and 1 < n <= MAX_GAP), 0)


def _partition(
    kernel: Kernel, parameters: Sequence[int], machine: Machine, limit: int, asked: Schedule
) -> Partition:
    outer, length, inner = extents = tuple(parameters[:3])
    cut = partial(divided, extents, limit, asked.threads or 1)
    if isinstance(kernel, CoreKernel):
        return cut(*_by_series(kernel, parameters, machine))
    traits = _traits(kernel)
    # Two registers of the widest values keep two chains of work in flight.
    width = min(max(2 * machine.vector_bytes // traits.widest, 8), machine.vector_bytes // 2)
    work = outer * max(length, 1) * inner * (traits.weight + 4 * traits.combine_cost)
    if isinstance(kernel, KeyedKernel):
        return cut(*by_key(kernel, parameters, machine, work, limit))
    if isinstance(kernel, WindowKernel):
        return cut(*in_windows(kernel, parameters, width, work))
    if isinstance(kernel, LeastKernel):
        return cut(*of_least(kernel, parameters, width, work))
    if isinstance(kernel, MapKernel):
        loops = _map_loops(kernel, parameters, width, asked)
        grains = {maps.rows: (1, 1, 64), maps.columns: (1, 64, inner)}
        return cut(loops, grains.get(loops.algorithm, (1, 16, 16)), work)
    along = _row_loops(kernel, extents, traits, machine, asked) if length else None
    if along is None:
        assert isinstance(kernel, ScanKernel | RecurKernel)
        side_by_side = cut(*_in_order(kernel, parameters, width, work, machine, limit, asked))
        return _relayed(kernel, parameters, side_by_side, machine, limit) or side_by_side
    if along.algorithm is scans.rows or outer >= _MANY_ROWS:
        return cut(along, (1, length, 1), work)
    fold = _as_fold(kernel)
    if along.algorithm is tiles.Prefix and not fold.products and outer % limit == 0:
        return cut(along._replace(algorithm=scans.rows), (1, length, 1), work)
    shared = cut(along, (1, along.tile, 1), work, exact=True)
    if shared.threads == 1 or length <= along.tile:
        return cut(along, (1, length, 1), work)
    return shared._replace(carries=len(fold.start))


def _by_series(
    kernel: CoreKernel, parameters: Sequence[int], machine: Machine
) -> tuple[Loops, Sequence[int], int]:
    """The arguments of `divided`, for a loop with a tensor state."""
    outer, length, inner = parameters[:3]
    whole, lanes = max(length, 1), machine.vector_bytes // 4
    work = outer * whole * inner * max(kernel.work(parameters), 1)
    axis = cores.series_axis(kernel, parameters, lanes)
    if axis is None:
        return Loops(cores.along_cores, machine.vector_bytes, (LENGTH,)), (1, whole, 1), work
    if axis is OUTER:
        return Loops(cores.across_outer, lanes, (OUTER,)), (lanes, whole, 1), work
    return Loops(cores.across_inner, lanes, (INNER,)), (1, whole, lanes), work


def _map_loops(kernel: Kernel, parameters: Sequence[int], width: int, asked: Schedule) -> Loops:
    traits, (_, length, inner) = _traits(kernel), parameters[:3]
    name = "rows"
    if inner < _NARROW and length >= 2 * width:
        name = "columns"
    elif length >= 8 and inner >= 8 and _transposes(traits, parameters):
        name = "squares"
    name = asked.algorithm or name
    if name == "columns":
        return Loops(maps.columns, asked.lanes or min(width, 8), (LENGTH,))
    if name == "squares":
        side = 16 if min(length, inner) >= 64 and traits.widest <= 4 else 8
        side = min(asked.lanes or side, _WIDEST_SQUARE)
        whole = inner >= side and not traits.in_place
        return Loops(maps.whole_squares if whole else maps.squares, side, (LENGTH, INNER))
    if name != "rows":
        raise Inapplicable(f"it has no loop, and a map takes {', '.join(MAP_ALGORITHMS)}")
    return Loops(maps.rows, asked.lanes or width, (INNER,))


def _transposes(traits: _Traits, parameters: Sequence[int]) -> int:
    """The number of accesses that are contiguous along LENGTH, and not along INNER."""
    return sum(
        known_value(along, parameters) in (-1, 1)
        and known_value(across, parameters) not in (-1, 0, 1)
        for along, across in traits.steps
    )


def _row_loops(
    kernel: Kernel, extents: Sequence[int], traits: _Traits, machine: Machine, asked: Schedule
) -> Loops | None:
    """Loops with vectors along LENGTH, or None if the series are to be walked in order."""
    outer, length, inner = extents
    name = asked.algorithm or ("tiled" if asked.tile else None)
    usual = _usual_row_loops(kernel, outer, length, traits, machine) if inner == 1 else None
    if asked.algorithm is None and usual and usual.algorithm is not scans.rows:
        name = None
    loops = usual if name is None else _named_row_loops(name, kernel, inner, machine)
    if loops is None:
        return None
    tile = asked.tile or _tile(loops.algorithm, _as_fold(kernel), machine)
    lanes = max(asked.lanes or loops.width, 8 * (loops.algorithm is tiles.Select))
    return loops._replace(width=lanes, tile=0 if loops.algorithm is scans.rows else tile)


def _named_row_loops(name: str, kernel: Kernel, inner: int, machine: Machine) -> Loops | None:
    lanes = machine.vector_bytes // 4
    if name == "sequential":
        return None
    if name in MAP_ALGORITHMS:
        raise Inapplicable(f"{name} is for a map, and a loop takes {', '.join(LOOP_ALGORITHMS)}")
    if not isinstance(kernel, ScanKernel):
        raise Inapplicable("a recurrence is never regrouped, so it takes only sequential")
    if inner != 1:
        raise Inapplicable(f"{name} needs the loop's axis to be the last")
    if kernel.products and name != "tiled":
        raise Inapplicable("a product of floats stays in range only if tiled or sequential")
    if name == "prefix":
        return Loops(scans.rows, lanes, (LENGTH,))
    if name == "tree":
        return Loops(tiles.Tree, 2 * lanes, (LENGTH,))
    if _picks(kernel):
        return Loops(Pick, 2 * lanes, (LENGTH,))
    if kernel.reduction and not kernel.commutative:
        raise Inapplicable("a reduction whose order matters takes tree, prefix or sequential")
    if kernel.reduction:
        return Loops(tiles.Accumulate, 2 * lanes, (LENGTH,))
    return Loops(tiles.Prefix, lanes, (LENGTH,))


def _tile(algorithm: Any, kernel: ScanKernel, machine: Machine) -> int:
    """The elements of a tile: a power of two."""
    if algorithm is tiles.Prefix:
        # Memory streams take microseconds to reach their speed, so it is as long as will leave
        # half of the second-level cache to the loads and stores that pass through.
        nbytes = _PRODUCT_BYTES if kernel.products else machine.l2_bytes // 2
    elif algorithm is tiles.Tree:
        nbytes = _TREE_BYTES
    else:
        return _FOLDED_TILE
    fit = nbytes // sum(x.dtype.itemsize for x in kernel.start)
    return min(1 << max(fit, 64).bit_length() - 1, _MAX_TILE)


def _usual_row_loops(
    kernel: Kernel, outer: int, length: int, traits: _Traits, machine: Machine
) -> Loops | None:
    lanes = machine.vector_bytes // 4
    if isinstance(kernel, CompactKernel):
        return Loops(tiles.Select, 2 * lanes, (LENGTH,))
    if not isinstance(kernel, ScanKernel):
        return None
    if (outer > 1 and length < _SHORT_ROW) or (kernel.reduction and length <= IN_ORDER):
        return None
    if kernel.reduction and kernel.commutative:
        return Loops(tiles.Select if _counts(kernel) else tiles.Accumulate, 2 * lanes, (LENGTH,))
    if _picks(kernel) and (length >= _PICKED_ROW or outer < _MANY_ROWS):
        return Loops(Pick, 2 * lanes, (LENGTH,))
    awkward = kernel.reduction or traits.combine_cost > _COSTLY
    if outer >= _MANY_ROWS and (awkward or kernel.products):
        return None
    if awkward and not kernel.products:
        return Loops(tiles.Tree, 2 * lanes, (LENGTH,))
    if outer >= _MANY_ROWS and length < _MEDIUM_ROW:
        if kernel.widened:  # Transposing narrow values takes fewer shuffles than a wide prefix.
            return None
        if any(x.dtype.itemsize == 8 for x in kernel.start):
            lanes //= 2
    shared = length >= _LONG_ROW and outer < _MANY_ROWS
    return Loops(tiles.Prefix if shared or kernel.products else scans.rows, lanes, (LENGTH,))


def _picks(kernel: ScanKernel) -> bool:
    return kernel.reduction and keeps_early(kernel) is not None


def _counts(kernel: ScanKernel) -> bool:
    """Whether it sums a mask in int64."""
    element = kernel.elements[0]
    plain = len(kernel.elements) == 1 and kernel.combine[0].op == "add" and element.dtype == "int64"
    return plain and element.op == "cast" and element.args[0].dtype == BOOL


def _in_order(
    kernel: ScanKernel | RecurKernel,
    parameters: Sequence[int],
    width: int,
    work: int,
    machine: Machine,
    limit: int,
    asked: Schedule,
) -> tuple[Loops, Sequence[int], int, bool]:
    """The arguments of `divided`, for series that are walked in order."""
    outer, length, inner = parameters[:3]
    whole, sizable = max(length, 1), outer * length * inner >= _OWN_KERNEL
    packs = length < _NARROW or all(x.itemsize < 8 for x in kernel.operands)
    if inner == 1 and asked.lanes:
        lanes = min(asked.lanes, _WIDEST_SQUARE)
        return Loops(recurrences.rows, lanes, (OUTER, LENGTH)), (lanes, whole, 1), 2 * work, False
    if inner == 1 and sizable and 1 < length < _SHORT_ROW and packs:
        lanes = min(width, 16) if length < _NARROW else 8
        light = work <= _LIGHT * outer * length and min(x.itemsize for x in kernel.operands) >= 4
        if light and length > MAX_GAP and machine.vector_bytes < 64:
            lanes = 1  # With no shuffle of two whole registers, packing costs more than the steps.
        loops = Loops(recurrences.rows, lanes, (OUTER, LENGTH), length)
        return loops, (lanes, whole, 1), work, False
    if inner == 1 and outer >= 3 and (length >= _SHORT_ROW or (sizable and length > 1)):
        lanes = 4 if outer < _MANY_ROWS else 8 if length < _MEDIUM_ROW else 16
        loops = Loops(recurrences.rows, lanes, (OUTER, LENGTH))
        return loops, (lanes, whole, 1), 2 * work, False
    if inner == 1:
        return Loops(recurrences.rows, 1, ()), (1, whole, 1), SCALAR_PENALTY * work, False
    if sizable and inner < _SHORT_ROW and not asked.lanes:
        loops = Loops(recurrences.narrow, inner, (INNER,))
        return loops, (1, whole, inner), work * max(8 // inner, 1), False
    # Long runs along INNER stream best, so it is cut only as far as the threads need.
    down = sum(known_value(along, parameters) or 0 for along, _ in _traits(kernel).steps) < 0
    algorithm = recurrences.blocks_down if down else recurrences.blocks
    if _transposes(_traits(kernel), parameters):
        width = min(width, _WIDEST_SQUARE)
    loops = Loops(algorithm, asked.lanes or (width if inner >= width else 8), (INNER,))
    parts = -(-min(limit, max(work // _WORK_PER_BAND, 1)) // outer)
    row = inner * max(x.itemsize for x in kernel.operands)
    bands = row // (_PAGE if kernel.stores else _PAGE // 2)
    if asked.threads or work >= _HEAVY * outer * whole * inner:
        parts = -(-limit // outer) if asked.threads else parts
        block = round_up(-(-inner // parts), max(loops.width, 16))
    else:
        parts = min(parts, max(bands, work // (outer * whole * _WORK_PER_STEP), 1))
        block = max(round_up(-(-inner // parts), 64), _MIN_BLOCK)
    block = min(block, recurrences.block_lanes(kernel.start))
    return loops, (1, whole, block), work, block < inner


def _relayed(
    kernel: ScanKernel | RecurKernel,
    parameters: Sequence[int],
    alone: Partition,
    machine: Machine,
    limit: int,
) -> Partition | None:
    """Turns along LENGTH, where one thread would be left `alone` to wait for memory."""
    outer, length, inner = parameters[:3]
    if alone.loops.algorithm not in (recurrences.blocks, recurrences.blocks_down):
        return None
    traits, words = _traits(kernel), relay.words(kernel.start, inner)
    moving = sum(known_value(along, parameters) not in (0, None) for along, _ in traits.steps)
    row = inner * moving * max(x.itemsize for x in kernel.operands)
    if (
        not (outer == alone.threads == 1 < limit)
        or row * length < _RELAYED_CACHES * machine.l2_bytes
        or 8 * words > _RELAYED_BYTES
        or _transposes(traits, parameters)
    ):
        return None
    steps = max(machine.l2_bytes // 2 // row, 1)
    loops = alone.loops._replace(algorithm=relay.turns)
    return Partition(loops, (1, steps, inner), min(limit, _RELAYED_THREADS), alone.work, words)


@lru_cache(maxsize=64)
def _as_fold(kernel: Kernel) -> ScanKernel:
    """A compaction is the scan that counts its mask, with stores that only `Select` does right."""
    if isinstance(kernel, CompactKernel):
        return attrs.evolve(kernel.as_scan(), stores=kernel.stores)
    assert isinstance(kernel, ScanKernel)
    return kernel


def module(kernel: Kernel, loops: Loops, machine: Machine) -> str:
    """The LLVM IR of `kernel` with these `loops`."""
    algorithm = loops.algorithm
    if not isinstance(kernel, CoreKernel):
        kernel = kernel.rewritten(lambda roots: scalar.rewrite(roots, _accurate))
    if algorithm is scans.rows or isinstance(algorithm, type):
        fold = _as_fold(kernel)
        tiled = isinstance(algorithm, type)
        algorithm = partial(scans.tiled, algorithm) if tiled else algorithm
        kernel = legalize(fold, machine.converts_float16)
        run = partial(algorithm, kernel, loops.width, plain_operations(fold), tile=loops.tile)
        return tasks.function(kernel, run, loops.stoppable, loops.prefetches)
    kernel = in_order(kernel) if isinstance(kernel, ScanKernel) else kernel
    kernel = legalize(kernel, machine.converts_float16)
    algorithm = partial(algorithm, length=loops.length) if loops.length else algorithm
    return tasks.function(
        kernel, partial(algorithm, kernel, loops.width), loops.stoppable, loops.prefetches
    )


def _accurate(x: Scalar, args: tuple[Scalar, ...]) -> Scalar:
    """`logaddexp` cancels near zero, so outside a scan's `combine` it goes through float64."""
    if x.op == "logaddexp" and x.dtype == FLOAT32 and all(label.role != "late" for label in x.free):
        return scalar.cast(scalar.make(x.op, *(scalar.cast(a, FLOAT64) for a in args)), FLOAT32)
    return scalar.rebuild(x, args)
