"""The loops and tasks of a map."""

from topi.cpu.kernels import maps
from topi.cpu.partitions import Loops, Partition
from topi.cpu.schedule import MAP_ALGORITHMS
from topi.cpu.scheduling.request import NARROW, Request
from topi.lowering.kernels import INNER, LENGTH, MapKernel
from topi.lowering.schedule import Inapplicable


def of_map(kernel: MapKernel, request: Request) -> Partition:
    (_, length, inner), traits, lanes = request.extents, request.traits, request.asked.lanes
    name = request.asked.algorithm or _usual(request)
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


def _usual(request: Request) -> str:
    if request.inner < NARROW and request.length >= 2 * request.width:
        return "columns"
    return "squares" if min(request.length, request.inner) >= 8 and request.transposes else "rows"
