"""The tiles and tasks of a product."""

from typing import NamedTuple

from topi.cpu.kernels.panels import Span
from topi.cpu.kernels.products import Tiles
from topi.cpu.kernels.tasks import Task
from topi.cpu.kernels.tensor_states import AlongCores, takes_series
from topi.cpu.kernels.thin import emitter
from topi.cpu.llvm.machine import Machine
from topi.cpu.partitions import Loops, Partition, round_up
from topi.cpu.schedule import BLOCK_COLUMNS, Schedule
from topi.cpu.scheduling import tile_shapes
from topi.cpu.scheduling.request import Request
from topi.lowering.core_kernel import CoreKernel, Pass
from topi.lowering.kernels import OUTER
from topi.lowering.products import PANEL, ProductKernel, is_worth_tiling
from topi.lowering.schedule import Inapplicable

# In vector operations: packing a vector of the right side, going through one of the left side
# again, and starting a task.
_PACKING, _REREADING, _STARTING = 8, 2, 1000
_SERIES = (1, 2, 4, 8, 12, 16, 24, 48)  # Those of a block. Each count is compiled apart.
_CACHES = 8  # Times the second-level cache, that the buffers of a block of series may take.
_TRIED = 4  # Shapes of tile.


class Tiled(NamedTuple):
    """The loops of a product that is a kernel of its own."""

    tiles: Tiles

    def __call__(self, kernel: ProductKernel, lanes: int, task: Task) -> None:
        product = emitter(kernel, self.tiles, task.frame)
        rows, columns = (Span(start, stop - start) for start, stop in (task.length, task.inner))
        with task.frame.b.loop(*task.outer) as batch:
            product.run(task.frame.at({OUTER: batch}), rows, columns)


def of_product(kernel: ProductKernel, request: Request) -> Partition:
    """A task is halved for as long as that saves the threads more waiting than it adds packing."""
    parameters, extents = request.parameters, request.extents
    own = kernel.extents(parameters)
    tiles = tile_shapes.choose(kernel, own, parameters, request.machine, request.asked)
    lanes, width, depth = tiles.lanes, tiles.vectors * tiles.lanes, own[2] + tiles.lanes
    if kernel.packed and PANEL % width:
        raise Inapplicable(f"a constant is packed {PANEL} columns wide, which a tile must divide")
    loops = Loops(Tiled(tiles), lanes, kernel.axes, gap=tile_shapes.gap(kernel, parameters))
    width = max(tiles.columns // 2, lanes) if tiles.thin else width  # Long runs stream best.
    grain = (1, width, tiles.rows) if tiles.swapped else (1, tiles.rows, width)
    # Loading a side's element takes as long as a few rows or columns of arithmetic on it.
    work = extents[0] * (extents[1] + _PACKING) * (extents[2] + _PACKING) * depth * 5 // lanes
    cut = request.divided(loops, grain, work)
    shape = [max(n, 1) for n in extents]
    while cut.threads > 1:
        batch, rows, columns = shape
        costs = 0, (not kernel.packed) * _PACKING / rows, _REREADING / columns
        axes = [k for k in range(3) if shape[k] > grain[k]]
        axis = min(axes, key=costs.__getitem__, default=0)
        loss = costs[axis] + _STARTING * lanes / (batch * rows * columns * depth)
        each = request.count / (batch * rows * columns) / cut.threads
        if not axes or (each >= 1 and loss > 0.25 / each):
            break
        shape[axis] = round_up(-(-shape[axis] // 2), grain[axis])
    return cut._replace(task_shape=(shape[0], shape[1], shape[2]))


def in_blocks(kernel: CoreKernel, request: Request) -> AlongCores:
    """The tiles of a loop's products, and how many series they take at a time."""
    sizes = {id(x): _worthwhile(x, request) for x in kernel.products()}
    own = [x.tiled for x in kernel.each if x.tiled and sizes[id(x.tiled)]]
    axis, series = 2 * (request.inner > request.outer), 1
    if any(map(takes_series, own)):
        buffers = zip(kernel.buffers, kernel.buffer_sizes)
        nbytes = sum(x.itemsize * (request.known(n) or 0) for x, n in buffers)
        room = _CACHES * request.machine.l2_bytes // max(nbytes, 1)
        threads = -(-request.limit // request.extents[2 - axis])  # That share the one axis.
        share = -(-request.extents[axis] // threads)
        fitting = [n for n in _SERIES if n <= max(room, 1)]
        series = next((n for n in fitting if n >= share), fitting[-1])

    def tiles(part: Pass) -> Tiles | None:
        if not (extents := sizes[id(part)]):
            return None
        assert isinstance(part.kernel, ProductKernel)
        rows = series if takes_series(part) and any(part is x for x in own) else extents[0]
        given = request.parameters, request.machine, request.asked
        return tile_shapes.choose(part.kernel, (rows, *extents[1:]), *given)

    return AlongCores(tuple(map(tiles, kernel.products())), series, axis if series > 1 else 0)


def _worthwhile(part: Pass, request: Request) -> tuple[int, int, int] | None:
    """The rows, columns and depth of a tiled pass, if they are known and worth tiling."""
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
