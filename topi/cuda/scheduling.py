"""Choosing the template, grid and scratch memory of a kernel, given its extents.

These choices fix how a scan is regrouped, so they follow only from the binop, the extents and the
schedule asked for. Only a map's tiling, and the size of a pack (the elements that a thread loads
at once), depend on the operands.
"""

from collections.abc import Sequence
from functools import lru_cache, partial
from typing import NamedTuple

import attrs

from topi.cuda.schedule import Schedule
from topi.gpu import rows as gpu_rows
from topi.gpu import teams, tiling
from topi.gpu.aggregates import struct_bytes
from topi.gpu.tiling import WARP, Grid, across_log2, ceil, log2, map_grid, prefers_serial, scan_grid
from topi.ir import Scalar, is_float, scalar
from topi.lowering.core_kernel import CoreKernel
from topi.lowering.kernels import INNER, LENGTH, CompactKernel, Kernel, RecurKernel, ScanKernel
from topi.lowering.products import ALONG, ProductKernel
from topi.lowering.schedule import Inapplicable, applicable, following, require_kept

HEADER_WORDS = 16  # Of scratch memory: the ticket counter has a cache line to itself.

_THREADS = 256
_SCAN_THREADS = 128
_SERIAL_THREADS = 64
_RUN = 32
_SHORT_RUN = 8
_REACH = 2
_FEW_BLOCKS = 256
_LONG_ROW = 1 << 24
_MAX_MAP_BLOCKS = 1 << 20
_RESIDENT = 1024  # Roughly the blocks that a large GPU runs at once.
_MAX_AGGREGATE_BYTES = 128  # Larger ones would crowd shared memory.
_MAX_PACK_COST = 800  # The instructions that a pack may unroll into.
_MAX_TILE_SIZE = 1 << 30
_DEFAULT = Schedule()


class Template(NamedTuple):
    """A file of kernels/ and its constants. A pack is the elements that a thread loads at once."""

    name: str
    threads: int
    items: int  # In a pack.
    columns: bool = False  # Whether INNER exceeds one.
    run: int = 0  # The consecutive elements that a thread takes.
    chained: bool = False  # Whether a row takes the whole block, and may have several tiles.
    reach: int = 1  # The earlier tiles that each thread reads in the look-back.
    compensated: bool = False
    tiles: tiling.Tiles | None = None
    layout: teams.CoreLayout | None = None

    @property
    def axis(self) -> Scalar:
        """The axis that packs lie along."""
        return {"map": INNER, "product": ALONG[-1]}.get(self.name, LENGTH)


class LaunchConfig(NamedTuple):
    template: Template
    grid: Grid
    blocks: int
    scratch_bytes: int = 0
    finishing: int = 0  # The blocks of a second launch, whose grid has no tiles.


def chip(slow_float64: bool = False) -> teams.Chip:
    return teams.Chip(512, WARP, 48 << 10, native_float16=True, slow_float64=slow_float64)


def launch_config(kernel: Kernel, parameters: Sequence[int], slow_float64: bool) -> LaunchConfig:
    return following(kernel.schedule, _DEFAULT, partial(_kept, kernel, parameters, slow_float64))


def settled(template: Template, asked: Schedule | None) -> Schedule:
    """The schedule `asked`, with its open fields filled in from `template`."""
    loop = template.name in ("serial", "scan", "reduce")
    has_threads = template.threads in (64, 128, 256) and not template.layout
    return attrs.evolve(
        asked or _DEFAULT,
        algorithm=template.name if loop else None,
        threads=template.threads if has_threads else None,
        items_per_thread=template.run if loop and template.run in (8, 16, 32) else None,
        compensated=template.compensated or (asked or _DEFAULT).compensated,
        tuned=False,
    )


def alternatives(kernel: Kernel, parameters: Sequence[int], slow_float64: bool) -> list[Schedule]:
    """The schedules worth tuning: other algorithms, block sizes and elements per thread."""
    if isinstance(kernel, CoreKernel):
        return [Schedule(algorithm=name) for name in ("chunked", "sequential")]
    others = [Schedule(algorithm=name) for name in ("scan", "reduce")]
    # With few rows, a thread for each would keep the GPU waiting for seconds.
    others += [Schedule(algorithm="serial")] * (parameters[0] * parameters[2] >= WARP)
    others += [Schedule(threads=n) for n in (64, 128, 256)]
    others += [Schedule(items_per_thread=n) for n in (8, 16, 32)]
    others += [Schedule(compensated=not slow_float64)]
    configure = partial(_kept, kernel, parameters, slow_float64)
    return [x for x in applicable(others, configure) if configure(x) != configure(_DEFAULT)]


def _kept(
    kernel: Kernel, parameters: Sequence[int], slow_float64: bool, asked: Schedule
) -> LaunchConfig:
    if asked is _DEFAULT:
        kernel = gpu_rows.alone(kernel, parameters, chip(slow_float64))
    config = _configured(kernel, parameters, asked)
    sums = isinstance(kernel, ScanKernel) and kernel.narrow_sums
    if asked.compensated and not sums:
        raise Inapplicable("only a plain sum of floats of up to 32 bits can be compensated")
    if sums and (slow_float64 if asked.compensated is None else asked.compensated):
        config = config._replace(template=config.template._replace(compensated=True))
    if asked is not _DEFAULT and parameters[1]:
        made = settled(config.template, asked)
        require_kept(asked, made, "algorithm", "tile", "threads", "items_per_thread")
    return config


def _configured(kernel: Kernel, parameters: Sequence[int], asked: Schedule) -> LaunchConfig:
    outer, length, inner = parameters[:3]
    if isinstance(kernel, CoreKernel):
        return _tensor_states(kernel, parameters)
    if isinstance(kernel, ProductKernel):
        tiles, span, blocks, finishing, nbytes = tiling.divided(kernel, parameters, 8, 2**30)
        template = Template("product", tiling.EDGE**2, 1, tiles=tiles)
        return LaunchConfig(template, Grid(tile_size=span), blocks, nbytes, finishing)
    kernel = kernel.as_scan() if isinstance(kernel, CompactKernel) else kernel
    if isinstance(kernel, ScanKernel):
        return _scan(kernel, outer * inner, length, inner, asked)
    if isinstance(kernel, RecurKernel):
        if asked.algorithm not in (None, "serial"):
            raise Inapplicable("a recurrence is never regrouped, so it takes only serial")
        return _serial(kernel, outer * inner, length, inner, asked)
    template = Template("map", asked.threads or _THREADS, _items(kernel, INNER))
    grid = map_grid(kernel, parameters, template.threads, template.items)
    return LaunchConfig(template, grid, min(grid.tiles * grid.groups, _MAX_MAP_BLOCKS))


def _tensor_states(kernel: CoreKernel, parameters: Sequence[int]) -> LaunchConfig:
    layout, series = teams.layout_for(kernel, parameters, chip()), parameters[0] * parameters[2]
    each = 8 * teams.value(layout.words, parameters) * ceil(layout.threads, layout.team)
    blocks = layout.blocks(series)
    blocks = min(blocks, _RESIDENT, ceil(teams.MAX_SCRATCH_BYTES, each)) if each else blocks
    template = Template("tensor_states", layout.threads, 1, layout=layout)
    return LaunchConfig(template, Grid(), blocks, each * blocks)


def _serial(kernel: Kernel, rows: int, length: int, inner: int, asked: Schedule) -> LaunchConfig:
    threads, run = (_THREADS, _SHORT_RUN) if length <= _SHORT_RUN else (_SERIAL_THREADS, _RUN)
    if length > _RUN and rows < _SERIAL_THREADS * _FEW_BLOCKS:
        # Few rows go to more multiprocessors, and load further ahead to hide the wait.
        threads, run = WARP, 2 * _RUN if inner > 1 else _RUN
    threads, run = asked.threads or threads, asked.items_per_thread or run
    template = Template("serial", threads, min(_items(kernel, LENGTH), run), inner > 1, run)
    return LaunchConfig(template, Grid(), ceil(rows, threads))


def _scan(kernel: ScanKernel, rows: int, length: int, inner: int, asked: Schedule) -> LaunchConfig:
    state, aggregate = struct_bytes(kernel)
    run = _RUN if state <= 8 else _RUN // 2 if state <= 16 else _SHORT_RUN
    run, commutes = asked.items_per_thread or run, kernel.reduction and kernel.commutative
    name = "reduce" if commutes else "scan"
    if aggregate > _MAX_AGGREGATE_BYTES or prefers_serial(rows, length, inner, run):
        name = "serial"
    name = asked.algorithm or name
    if name == "serial" or not length:
        return _serial(kernel, rows, length, inner, asked)
    # Doubling the tiles of a very long row cuts its chain of checkpoints to a quarter.
    is_long = inner == 1 and length >= _LONG_ROW and aggregate <= 8
    threads = asked.threads or (_THREADS if name == "reduce" or is_long else _SCAN_THREADS)
    if aggregate > _MAX_AGGREGATE_BYTES or (name == "scan" and threads * aggregate > 1 << 14):
        raise Inapplicable(f"{threads} states of {aggregate} bytes do not fit in shared memory")
    if name == "reduce":
        if not commutes:
            raise Inapplicable("reduce is for a reduction whose order does not matter")
        return _reduce(kernel, rows, length, inner, threads)
    grid = scan_grid(rows, length, inner, threads, run)
    chained = grid.across_log2 + grid.along_log2 == log2(threads)
    reach = 1 if aggregate > 32 else 4 if inner > 1 else _REACH
    items = min(_items(kernel, LENGTH), run)
    template = Template("scan", threads, items, inner > 1, run, chained, reach)
    return _tiled(template, rows, length, grid, ceil(aggregate, 4) * (1 + kernel.redoes))


def _reduce(kernel: ScanKernel, rows: int, length: int, inner: int, threads: int) -> LaunchConfig:
    # Packs are dealt out to the threads, so here their size is part of the grouping.
    items = 4 if any(is_float(x.dtype) for x in kernel.start) else _items(kernel, LENGTH)
    aggregate, across = struct_bytes(kernel)[1], across_log2(rows, inner)
    most, reach = log2(threads) - across, 8 if aggregate <= 16 else 2
    along = min(log2(ceil(length, 8 * items)), most)
    template = Template("reduce", threads, items, inner > 1, 0, along == most, reach)
    least = 8 * items << along
    wanted = min(ceil(2 * _RESIDENT, ceil(rows, threads >> along)), template.reach << along)
    size = min(ceil(length, wanted * least) * least, _MAX_TILE_SIZE)
    return _tiled(template, rows, length, Grid(across, along, size), ceil(aggregate, 4))


def _tiled(template: Template, rows: int, length: int, shape: Grid, record: int) -> LaunchConfig:
    """Configure a launch with tiles of `shape`, and `record` scratch words per tile and row."""
    across, along, size, *_ = shape
    tiles, groups = ceil(length, size), ceil(rows, template.threads >> along)
    # A checkpoint waits for the one before it, so they should be about a whole GPU of blocks apart.
    period = min(ceil(_RESIDENT, groups), 1 + ((1 << along) - 1) * template.reach)
    words = HEADER_WORDS + (tiles * groups << across) * record
    grid = Grid(across, along, size, period, tiles, groups)
    return LaunchConfig(template, grid, tiles * groups, 8 * words if tiles > 1 else 0)


@lru_cache(maxsize=1024)
def _items(kernel: Kernel, axis: Scalar) -> int:
    """How many elements a pack has: 16 bytes of the widest operand, or fewer if each is costly."""
    roots = kernel.scalars()
    moving = [x for x in scalar.walk(roots) if x.op == "load" and axis.var in x.free]
    moving += [store.value for store in kernel.stores if store.operand != kernel.fault]
    items = 16 // max((x.dtype.itemsize for x in moving), default=4)
    while items > 1 and items * scalar.cost(roots) > _MAX_PACK_COST:
        items //= 2
    return items
