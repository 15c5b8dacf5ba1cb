"""The tiles and tasks of a product."""

import math

from topi.cpu.kernels.product_tasks import Tiled
from topi.cpu.kernels.tensor_states import AlongCores, takes_series
from topi.cpu.llvm.machine import Machine
from topi.cpu.partitions import Loops, Partition, round_up
from topi.cpu.schedule import BLOCK_COLUMNS, Schedule
from topi.cpu.scheduling import tile_shapes
from topi.cpu.scheduling.request import Ints, Request
from topi.lowering.core_kernel import CoreKernel, Pass
from topi.lowering.products import PANEL, ProductKernel, is_worth_tiling
from topi.lowering.schedule import Inapplicable

# In vector operations: packing a vector of the right side, going through one of the left side
# again, and starting a task.
_PACKING, _REREADING, _STARTING = 8, 2, 1000
_SERIES = (1, 2, 4, 8, 12, 16, 24, 48)  # How many may step together. Each needs its own code.
_CACHES = 8  # A block of series may have buffers of this many times the second-level cache.
_SHORTEST_RUN = 512  # The fewest columns in a task of a thin product.
_TRIED = 4  # How many shapes of tile `tune` tries.


def of_product(kernel: ProductKernel, request: Request) -> Partition:
    """The tiles and tasks of a product that is a kernel of its own."""
    extents = kernel.extents(request.parameters)
    tiles = tile_shapes.choose(kernel, extents, request.parameters, request.machine, request.asked)
    if kernel.packed and PANEL % (tiles.vectors * tiles.lanes):
        raise Inapplicable(f"a constant is packed {PANEL} columns wide, which a tile must divide")
    gap = tile_shapes.gap(kernel, request.parameters)
    loops = Loops(Tiled(tiles), tiles.lanes, kernel.axes, gap=gap)
    return _tasks(kernel, loops, (request.outer, *extents), request)


def _tasks(kernel: ProductKernel, loops: Loops, sizes: Ints, request: Request) -> Partition:
    """Cut a product into tasks. `sizes` are its batch, rows, columns and depth.

    A task is halved for as long as that saves the threads more waiting than it adds packing.
    """
    tiles, lanes = loops.algorithm.tiles, loops.width
    extents, depth = sizes[:3], sizes[3] + _PACKING
    width = tiles.vectors * lanes
    if tiles.thin and not tiles.along[1]:  # Long runs stream best.
        width = round_up(-(-max(extents[1:]) // request.limit), _SHORTEST_RUN)
    grain = (1, width, tiles.rows) if tiles.swapped else (1, tiles.rows, width)
    # Loading a side's element takes as long as a few rows or columns of arithmetic on it.
    work = extents[0] * (extents[1] + _PACKING) * (extents[2] + _PACKING) * depth * 5 // lanes
    cut = request.divided(loops, grain, work, extents=extents)
    shape, packs = [max(n, 1) for n in extents], not (kernel.packed or tiles.ahead)
    while cut.threads > 1:
        costs = 0, _PACKING / shape[1] if packs else _REREADING / shape[1], _REREADING / shape[2]
        axes = [k for k in range(3) if shape[k] > grain[k]]
        axis = min(axes, key=costs.__getitem__, default=0)
        loss = costs[axis] + _STARTING * lanes / (math.prod(shape) * depth)
        each = math.prod(extents) / math.prod(shape) / cut.threads
        if not axes or (each >= 1 and loss > 0.25 / each):
            break
        shape[axis] = round_up(-(-shape[axis] // 2), grain[axis])
    return cut._replace(task_shape=tuple(shape))


def in_blocks(kernel: CoreKernel, request: Request) -> AlongCores:
    """Choose tiles for the matrix products in a loop's step, and how many series step together."""
    sizes = {id(x): _worthwhile(x, request) for x in kernel.products()}
    own = [x.tiled for x in kernel.each if x.tiled and sizes[id(x.tiled)]]
    axis, series = 2 * (request.inner > request.outer), 1
    if any(map(takes_series, own)) and not kernel.gates:
        buffers = zip(kernel.buffers, kernel.buffer_sizes)
        nbytes = sum(x.itemsize * (request.known(n) or 0) for x, n in buffers)
        room = _CACHES * request.machine.l2_bytes // max(nbytes, 1)
        threads = -(-request.limit // request.extents[2 - axis])  # How many threads share `axis`.
        share = -(-request.extents[axis] // threads)
        fitting = [n for n in _SERIES if n <= max(room, 1)]
        series = next((n for n in fitting if n >= share), fitting[-1])

    def tiled(part: Pass) -> Tiled | None:
        if not (extents := sizes[id(part)]):
            return None
        assert isinstance(part.kernel, ProductKernel)
        nested = all(part is not x for x in own)
        rows = series if takes_series(part) and not nested else extents[0]
        given = request.parameters, request.machine, request.asked, nested or request.length > 1
        tiles = tile_shapes.choose(part.kernel, (rows, *extents[1:]), *given)
        if request.outer * request.inner > 1:
            return Tiled(tiles)
        # A single series would leave the other threads idle.
        batch, loops = request.known(part.extents[0]) or 1, Loops(Tiled(tiles), tiles.lanes, ())
        cut = _tasks(part.kernel, loops, (batch, *extents), request)
        return Tiled(tiles, cut.threads, cut.task_shape) if cut.threads > 1 else Tiled(tiles)

    return AlongCores(tuple(map(tiled, kernel.products())), series, axis if series > 1 else 0)


def _worthwhile(part: Pass, request: Request) -> tuple[int, int, int] | None:
    """Return the rows, columns and depth of the product `part`. None unless worth tiling."""
    kernel = part.kernel
    assert isinstance(kernel, ProductKernel)
    rows, columns, depth = (request.known(n) or 0 for n in (*part.extents[1:], kernel.depth))
    return (rows, columns, depth) if is_worth_tiling(rows, columns, depth, kernel.steady) else None


def other_tiles(kernel: ProductKernel, usual: Schedule, machine: Machine) -> list[Schedule]:
    """What `tune` tries: the few best shapes of tile, and blocks that are half or twice as wide."""
    shapes = tile_shapes.shapes(kernel, machine.vector_bytes)[:_TRIED]
    own = usual.tile_rows, usual.tile_vectors
    widths = [n for n in BLOCK_COLUMNS if usual.block_columns in (n // 2, n * 2)]
    return [
        *(Schedule(tile_rows=x[0], tile_vectors=x[1]) for x in shapes if x != own),
        *(Schedule(block_columns=n) for n in widths),
    ]
