"""Chooses a kernel's loops, where its schedule leaves them open, and cuts its work into tasks.

How a scan's operations are grouped follows from the schedule, `combine`, the extents and the
machine alone. Strides, fusion and the number of threads choose among loops with the same bits.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from topi.cpu.kernels import maps, recurrences, scans, tiles
from topi.cpu.kernels.frame import MAX_GAP
from topi.cpu.kernels.product_tasks import Tiled
from topi.cpu.llvm.machine import Machine
from topi.cpu.partitions import Loops, Partition
from topi.cpu.schedule import LOOP_ALGORITHMS, MAP_ALGORITHMS, Schedule
from topi.cpu.scheduling.keyed import by_key, in_queues, in_windows, of_least
from topi.cpu.scheduling.products import of_product, other_tiles
from topi.cpu.scheduling.request import NARROW, Request
from topi.cpu.scheduling.rows import along_rows
from topi.cpu.scheduling.series import in_order, of_cores
from topi.lowering.core_kernel import CoreKernel
from topi.lowering.kernels import INNER, LENGTH, Kernel, MapKernel, RecurKernel, ScanKernel
from topi.lowering.keyed_kernels import KeyedKernel, LeastKernel, QueueKernel, WindowKernel
from topi.lowering.products import ProductKernel
from topi.lowering.schedule import Inapplicable, applicable, following, require_kept

_DEFAULT = Schedule()
_NAMES: dict[Any, str] = {
    **dict.fromkeys((recurrences.rows, recurrences.narrow, recurrences.blocks), "sequential"),
    **dict.fromkeys((tiles.Prefix, tiles.Accumulate, tiles.Select, tiles.Pick), "tiled"),
    **{getattr(maps, name): name for name in MAP_ALGORITHMS},
    scans.rows: "prefix",
    tiles.Tree: "tree",
}


def partition(kernel: Kernel, parameters: Sequence[int], machine: Machine, limit: int) -> Partition:
    """The loops of `kernel`, and its cut into tasks for up to `limit` threads."""
    return following(kernel.schedule, _DEFAULT, partial(_kept, kernel, parameters, machine, limit))


def settled(cut: Partition) -> Schedule:
    """Describe the choices in the partition `cut` as a user's `Schedule`."""
    loops, name = cut.loops, _NAMES.get(cut.loops.algorithm)
    if isinstance(loops.algorithm, Tiled) and not (shape := loops.algorithm.tiles).thin:
        tile: Any = {"tile_rows": shape.rows, "tile_vectors": shape.vectors}
        return Schedule(threads=cut.threads, block_columns=shape.columns, **tile)
    return Schedule(
        algorithm="tiled" if name == "prefix" and loops.tile else name,
        lanes=loops.width if name and loops.width in (4, 8, 16, 32) else None,
        tile=loops.tile or None,
        threads=cut.threads,
    )


def alternatives(
    kernel: Kernel, parameters: Sequence[int], machine: Machine, limit: int
) -> list[Schedule]:
    """List schedules for tuning to try: other algorithms, lanes, tiles and numbers of threads."""
    settle = partial(_kept, kernel, parameters, machine, limit)
    usual = settled(settle(_DEFAULT))
    others = [Schedule(algorithm=name) for name in LOOP_ALGORITHMS if name != usual.algorithm]
    if isinstance(kernel, ProductKernel):
        others = other_tiles(kernel, usual, machine)
    lanes = [n for n in (4, 8, 16, 32) if usual.lanes in (n // 2, n * 2)]
    sizes = [1 << k for k in range(6, 21) if usual.tile in (1 << k - 2, 1 << k + 2)]
    others += [Schedule(lanes=n) for n in lanes]
    others += [Schedule(tile=n) for n in sizes if min(n, usual.tile or 0) < parameters[1]]
    others += [Schedule(threads=n) for n in (1, limit) if n != usual.threads]
    is_tall = isinstance(kernel, ScanKernel) and parameters[1] > parameters[2] > 1
    has_core = isinstance(kernel, CoreKernel)
    forms = ["chunked", "tiled", "sequential"] if has_core else ["tiled"] * is_tall
    return [*applicable(others, settle), *(Schedule(algorithm=name) for name in forms)]


def _kept(
    kernel: Any, parameters: Sequence[int], machine: Machine, limit: int, asked: Schedule
) -> Partition:
    """Return the partition that obeys the schedule `asked`, or raise `Inapplicable`."""
    request = Request(kernel, parameters, machine, min(limit, asked.threads or limit), asked)
    own = _PARTITIONERS.get(type(kernel))  # Scans, compactions and recurrences have none.
    cut = own(kernel, request) if own else along_rows(request) or in_order(kernel, request)
    if asked is not _DEFAULT and request.length:
        require_kept(asked, settled(cut), "algorithm", "lanes", "tile")
    gap = not cut.loops.gap and _gap(request, cut.loops)
    return cut._replace(loops=cut.loops._replace(gap=gap)) if gap else cut


def _gap(request: Request, loops: Loops) -> int:
    """Return a load's short stride across lanes, if that is worth a special kernel, or else 0."""
    plain = isinstance(request.kernel, MapKernel | ScanKernel | RecurKernel) and loops.width > 1
    if not (plain and len(loops.axes) == 1 and request.sizable):
        return 0
    steps = (request.known(x[loops.axes[0] is INNER]) for x in request.traits.loads)
    return next((n for n in steps if n and 1 < n <= MAX_GAP), 0)


def _of_map(kernel: MapKernel, request: Request) -> Partition:
    (_, length, inner), traits, lanes = request.extents, request.traits, request.asked.lanes
    if inner < NARROW and length >= 2 * request.width:
        usual = "columns"
    else:
        usual = "squares" if min(length, inner) >= 8 and request.transposes else "rows"
    name = request.asked.algorithm or usual
    if name == "rows":
        loops, grain = Loops(maps.rows, lanes or request.width, (INNER,)), (1, 1, 64)
    elif name == "columns":
        loops, grain = Loops(maps.columns, lanes or 8, (LENGTH,)), (1, 64, inner)
    elif name == "squares":
        side = 16 if min(length, inner) >= 64 and traits.widest <= 4 else 8
        side = min(lanes or side, maps.WIDEST_SQUARE)
        overlaps = inner >= side and not traits.in_place
        loops, grain = Loops(maps.squares, side, (LENGTH, INNER), variant=overlaps), (1, 16, 16)
    else:
        raise Inapplicable(f"it has no loop, and a map takes {', '.join(MAP_ALGORITHMS)}")
    return request.divided(loops, grain, request.work)


_PARTITIONERS: dict[type, Callable[[Any, Request], Partition]] = {
    MapKernel: _of_map,
    CoreKernel: of_cores,
    ProductKernel: of_product,
    KeyedKernel: by_key,
    WindowKernel: in_windows,
    QueueKernel: in_queues,
    LeastKernel: of_least,
}
