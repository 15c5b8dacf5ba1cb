"""Choosing the template of a kernel, and cutting it into dispatches that a device can run.

The grouping of a scan follows from its operator and its extents. A device's limits decide only
where one dispatch ends and the next begins, which changes no bit.
"""

import math
from collections.abc import Sequence
from functools import lru_cache, reduce
from typing import NamedTuple

import numpy as np

from topi.errors import UnsupportedError
from topi.gpu import rows as gpu_rows
from topi.gpu import teams, tiling
from topi.gpu.aggregates import struct_bytes
from topi.gpu.compensated import compensated
from topi.gpu.tiling import Grid, ceil, log2, map_grid, prefers_serial, scan_grid
from topi.lowering.core_kernel import CoreKernel, Pass
from topi.lowering.kernels import CompactKernel, Kernel, RecurKernel, ScanKernel
from topi.lowering.legalize import legalize
from topi.lowering.products import ProductKernel

RUN = 16  # The consecutive elements that a thread of a scan takes.

_THREADS = 128  # Which every Vulkan device allows.
_SERIAL_THREADS = 64
_MAX_AGGREGATE_BYTES = 112  # Larger ones would not fit in 32 KiB of shared memory.
_ROUND = 12  # The loop tests of one round of a scan, when nothing is done again.
_TESTS_PER_TERM = 4  # A bound on the loop tests that each term of a product costs a thread.
_legalized = lru_cache(maxsize=1024)(legalize)
_OPEN_STEP = 50_000  # The loop tests that are allowed for a step with a loop that data end.
STATUS_BYTES = 8  # Of `Status` in common.wgsl.


class Limits(NamedTuple):
    """A device's limits. The defaults serve for showing source when there is no device."""

    float64: bool = True
    shared_bytes: int = 32 << 10
    binding_bytes: int = 1 << 31
    iterations: int = 1 << 21  # Of all the loops of one thread, in one dispatch.

    @property
    def chip(self) -> teams.Chip:
        return teams.Chip(256, 1, self.shared_bytes, slow_float64=not self.float64)


class Template(NamedTuple):
    """Everything that decides a module's source. `kernel` is legalized for the template's file."""

    name: str  # Of its file in kernels/.
    kernel: Kernel
    threads: int
    float64: bool
    layout: teams.CoreLayout | None = None
    tiles: tiling.Tiles | None = None


class Turn(NamedTuple):
    """One dispatch: `blocks` workgroups of the function `entry`, and the part that they cover."""

    entry: str
    blocks: int
    grid: Grid = Grid()
    first: int = 0
    last: int = 0
    skipped: int = 0
    slots: int = 0


class LaunchConfig(NamedTuple):
    """If `driven`, each turn only begins a loop, which the host repeats until it has finished."""

    template: Template
    turns: list[Turn]
    scratch_bytes: int = 0
    driven: bool = False


@lru_cache(maxsize=1024)
def _template(kernel: Kernel, serial: bool, float64: bool) -> Template:
    kernel = kernel.as_scan() if isinstance(kernel, CompactKernel) else kernel
    if isinstance(kernel, ScanKernel):
        kernel = kernel if float64 else compensated(kernel)
        if not serial and struct_bytes(kernel, 4)[1] <= _MAX_AGGREGATE_BYTES:
            return Template("scan", legalize(kernel), _THREADS, float64)
        kernel = kernel.in_order()
    if isinstance(kernel, RecurKernel):
        return Template("serial", legalize(kernel), _SERIAL_THREADS, float64)
    return Template("map", legalize(kernel), _THREADS, float64)


def launch_config(kernel: Kernel, parameters: Sequence[int], limits: Limits) -> LaunchConfig:
    kernel = gpu_rows.alone(kernel, parameters, limits.chip)
    if isinstance(kernel, ProductKernel):
        return _product(kernel, parameters, limits)
    if isinstance(kernel, CoreKernel):
        return _tensor_states(teams.layout_for(kernel, parameters, limits.chip), parameters, limits)
    outer, length, inner = parameters[:3]
    rows = outer * inner
    template = _template(kernel, prefers_serial(rows, length, inner, RUN), limits.float64)
    legal, budget = template.kernel, limits.iterations // _weight(template.kernel)
    if isinstance(legal, ScanKernel):
        return _scan(template, legal, scan_grid(rows, length, inner, _THREADS, RUN), rows, budget)
    if isinstance(legal, RecurKernel):
        blocks = ceil(rows, template.threads)
        spans = _spans(length, 1, 2, budget, only_first=legal.ends_early)
        turns = [Turn("serial", blocks, Grid(), *span) for span in spans]
        if spans[0][1] == length:
            return LaunchConfig(template, turns)
        nbytes = STATUS_BYTES + rows * ceil(struct_bytes(legal, 4)[0], 8) * 8
        return LaunchConfig(template, turns, nbytes, legal.ends_early)
    grid = map_grid(kernel, parameters, template.threads, 1)
    return LaunchConfig(template, [Turn("map", grid.tiles * grid.groups, grid)])


def _product(kernel: ProductKernel, parameters: Sequence[int], limits: Limits) -> LaunchConfig:
    legal = _legalized(kernel)
    longest = limits.iterations // (_TESTS_PER_TERM * _weight(legal))
    tiles, span, blocks, finishing, nbytes = tiling.divided(legal, parameters, 4, longest)
    turns = [Turn("tiled", blocks, Grid(tile_size=span))]
    turns += [Turn("tiled", finishing, Grid(tile_size=span, tiles=0))] * tiles.split
    template = Template("product", legal, tiling.EDGE**2, limits.float64, tiles=tiles)
    return LaunchConfig(template, turns, nbytes)


def _scan(
    template: Template, kernel: ScanKernel, grid: Grid, rows: int, budget: int
) -> LaunchConfig:
    # With no store but the final ones, only the last tile has anything left to do.
    skipped = 0 if kernel.stores else (grid.tiles - 1) * grid.groups
    last = Turn("scan", grid.tiles * grid.groups - skipped, grid, skipped=skipped)
    if grid.tiles == 1:
        return LaunchConfig(template, [last])
    along = min(log2(grid.tiles - 1), log2(_THREADS))
    # In the worst case a round settles a single tile, by going through all of it.
    rounds = grid.tiles - 1 if kernel.redoes else ceil(grid.tiles - 1, 1 << along)
    spans = _spans(rounds, _ROUND + grid.tile_size * kernel.redoes, 1, budget)
    over_tiles = grid._replace(across_log2=0, along_log2=along)
    turns = [
        Turn("totals", (grid.tiles - 1) * grid.groups, grid),
        *(Turn("carries", ceil(rows, _THREADS >> along), over_tiles, *span) for span in spans),
        last,
    ]
    record = sum(ceil(n, 8) * 8 for n in struct_bytes(kernel, 4)) + 8  # Or a little less.
    return LaunchConfig(template, turns, rows * grid.tiles * record)


def _tensor_states(
    layout: teams.CoreLayout, parameters: Sequence[int], limits: Limits
) -> LaunchConfig:
    kernel, (outer, length, inner) = layout.kernel, parameters[:3]
    template = Template("tensor_states", kernel, layout.threads, limits.float64, layout)
    budget = limits.iterations // _weight(kernel)
    ends = (*kernel.before, *kernel.after, *layout.save, *layout.restore)
    each, once = (_loop_tests(some, layout, parameters) for some in (kernel.each, ends))
    allowed = min(_OPEN_STEP, budget // 2)
    is_open = each.taken > allowed and any(x.ends_early for x in kernel.nested())
    tests, ends_early = allowed if is_open else each.taken + 1, kernel.ends_early
    spans = _spans(length, tests, once.taken + each.skipped + 1, budget, is_open or ends_early)
    spans = spans if kernel.each else [(0, length)]
    waits = spans[0][1] < length
    nbytes = 8 * teams.value(layout.starts[-1] if waits else layout.words, parameters)
    room = min(teams.MAX_SCRATCH_BYTES, limits.binding_bytes // 2)
    slots = min(outer * inner, max(room // max(nbytes, 1), 1))
    batches = [(k, min(slots, outer * inner - k)) for k in range(0, outer * inner, slots)]
    turns = [
        Turn("tensor_states", layout.blocks(count), Grid(), *span, skipped, count)
        for skipped, count in batches
        for span in spans
    ]
    driven = is_open or (waits and ends_early)
    return LaunchConfig(template, turns, STATUS_BYTES + nbytes * slots, driven)


def _spans(
    steps: int, each: int, once: int, budget: int, only_first: bool = False
) -> list[tuple[int, int]]:
    """Cut `steps` into (first, last) ranges whose cost, `once` + `each` a step, fits `budget`."""
    most = (budget - once) // each
    if most < 1:
        raise UnsupportedError(
            f"one step of a loop takes a thread through {each + once:,} iterations, and this "
            f"device allows {budget:,} in a dispatch"
        )
    firsts = [0] if only_first else range(0, max(steps, 1), most)
    return [(first, min(first + most, steps)) for first in firsts]


@lru_cache(maxsize=1024)
def _weight(kernel: Kernel) -> int:
    """Bound the loop iterations that one element costs: 1, plus those of each `fmod`."""
    formats = (np.finfo(x.dtype) for x in kernel.nodes() if x.op == "fmod")
    return 1 + sum(ceil(2 * info.maxexp + info.nmant, 14) + 1 for info in formats)


class _LoopTests(NamedTuple):
    """The most loop conditions that a thread evaluates in code that is `taken`, or is `skipped`.

    Skipped code counts, as a driver that runs threads as vector lanes still enters each loop once.
    """

    taken: int = 0
    skipped: int = 0

    def then(self, other: "_LoopTests") -> "_LoopTests":
        return _LoopTests(self.taken + other.taken, self.skipped + other.skipped)

    def repeated(self, count: int) -> "_LoopTests":
        return _LoopTests(count * (1 + self.taken) + 1 + self.skipped, 1 + self.skipped)


def _loop_tests(
    parts: Sequence[Pass], layout: teams.CoreLayout, parameters: Sequence[int]
) -> _LoopTests:
    """Bound the loop conditions that `parts` test, since a driver may limit them per dispatch.

    Each unrolled element counts as one, as its arithmetic may have a loop.
    """

    def tests(part: Pass) -> _LoopTests:
        if isinstance(kernel := part.kernel, CoreKernel):
            outer, length, inner = (teams.value(n, parameters) for n in part.extents)
            ends = _loop_tests((*kernel.before, *kernel.after), layout, parameters)
            steps = _loop_tests(kernel.each, layout, parameters).repeated(length)
            return ends.then(steps).repeated(inner).repeated(outer)
        spread = layout.spreads[part]
        total = _LoopTests(*[math.prod(spread.slots)] * 2)
        for k in filter(spread.loops, (1, 2, 0) if isinstance(kernel, RecurKernel) else (2, 1, 0)):
            extent = teams.value(spread.part.extents[k], parameters)
            total = total.repeated(ceil(extent, spread.threads[k] * spread.slots[k]))
        return total

    return reduce(_LoopTests.then, map(tests, parts), _LoopTests())
