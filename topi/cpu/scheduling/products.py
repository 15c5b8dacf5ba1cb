"""The tiles, blocks and tasks of a product, from its extents, its strides and the machine."""

import math

from topi.cpu.kernels import thin
from topi.cpu.kernels.frame import MAX_GAP
from topi.cpu.kernels.product_tasks import Tiled
from topi.cpu.kernels.products import BLOCK, GROUP, Tiles
from topi.cpu.kernels.tensor_states import AlongCores, takes_series
from topi.cpu.llvm.machine import Machine
from topi.cpu.partitions import Loops, Partition, round_up
from topi.cpu.schedule import BLOCK_COLUMNS, Schedule
from topi.cpu.scheduling.request import Ints, Request
from topi.ir import scalar
from topi.lowering.core_kernel import CoreKernel, Pass
from topi.lowering.kernels import MapKernel, known_value, stride
from topi.lowering.products import ALONG, LINE, PANEL, ProductKernel, Side, is_worth_tiling
from topi.lowering.schedule import Inapplicable

# In vector operations: packing a vector of the right side, going through one of the left side
# again, and starting a task.
_PACKING, _REREADING, _STARTING = 8, 2, 1000
_SERIES = (1, 2, 4, 8, 12, 16, 24, 48)  # How many may step together. Each needs its own code.
_OVERLAPPED, _SMALL, _LONG = 4, 512, 256  # Series, the elements of a state, and steps.
_CACHES = 8  # A block of series may have buffers of this many times the second-level cache.
_SHORTEST_RUN = 512  # The fewest columns in a task of a thin product.
_TRIED = 4  # How many shapes of tile `tune` tries.

# Rows and vectors, the best first. Each has enough totals to hide the latency of an addition, or
# else serves a product with few rows.
_SHAPES = (
    *((6, 4), (8, 3), (12, 2), (8, 2), (6, 2), (4, 3)),
    *((4, 4), (4, 2), (8, 1), (2, 4), (2, 2), (1, 4)),
)
_NEAREST = 1 << 14  # The bytes of a panel that stays in the first-level cache.
_CACHED = 1 << 16  # The elements of a matrix that stays in the second-level cache at any pitch.
_CHAINS = 8  # Operations that must be independent to keep the arithmetic units busy.
_MARGIN = 1.04  # What a later shape must gain over an earlier one, as each needs its own code.
_MOST_AHEAD = 1 << 22  # The most elements in a matrix that each thread packs before a loop.
_GATHER = 16  # What a vector costs if its elements are loaded one by one, in contiguous loads.
_TRANSPOSE = 3  # What transposing a vector costs, in the same unit.


def of_product(kernel: ProductKernel, request: Request) -> Partition:
    """The tiles and tasks of a product that is a kernel of its own."""
    extents = kernel.extents(request.parameters)
    tiles = _tiles(kernel, extents, request)
    if kernel.packed and PANEL % (tiles.vectors * tiles.lanes):
        raise Inapplicable(f"a constant is packed {PANEL} columns wide, which a tile must divide")
    loops = Loops(Tiled(tiles), tiles.lanes, kernel.axes, gap=_gap(kernel, request.parameters))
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
    elif kernel.each and all(type(x.kernel) is MapKernel for x in kernel.each):
        # A small state waits for its own last step, so the steps of a few series overlap.
        small = all((request.known(n) or 0) <= _SMALL for n in kernel.state_sizes)
        many = request.extents[axis] >= _OVERLAPPED * request.limit
        series = _OVERLAPPED if small and many and request.length >= _LONG else 1

    def tiled(part: Pass) -> Tiled | None:
        if not (extents := sizes[id(part)]):
            return None
        assert isinstance(part.kernel, ProductKernel)
        nested = all(part is not x for x in own)
        rows = series if takes_series(part) and not nested else extents[0]
        tiles = _tiles(part.kernel, (rows, *extents[1:]), request, nested or request.length > 1)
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
    shapes = _shapes(kernel, machine.vector_bytes)[:_TRIED]
    own = usual.tile_rows, usual.tile_vectors
    widths = [n for n in BLOCK_COLUMNS if usual.block_columns in (n // 2, n * 2)]
    return [
        *(Schedule(tile_rows=x[0], tile_vectors=x[1]) for x in shapes if x != own),
        *(Schedule(block_columns=n) for n in widths),
    ]


def _lanes(kernel: ProductKernel, vector_bytes: int) -> int:
    """How many of the widest values in the innermost loop fill a register."""
    return vector_bytes // max(4, *(x.dtype.itemsize for x in scalar.walk([kernel.update])))


def _shapes(kernel: ProductKernel, vector_bytes: int) -> list[tuple[int, int]]:
    """List the (rows, vectors) of each shape of tile that fits in the registers, best first."""
    registers, lanes = 32 if vector_bytes == 64 else 16, _lanes(kernel, vector_bytes)
    spare = len(kernel.left.values) + (kernel.update.op != "multiply_add")
    return [
        (rows, vectors)
        for rows, vectors in _SHAPES
        if (rows + len(kernel.right.values)) * vectors + spare <= registers
        and not (kernel.packed and PANEL % (vectors * lanes))
    ] or [(1, 1)]


def _tiles(kernel: ProductKernel, extents: Ints, request: Request, repeats: bool = False) -> Tiles:
    """The tiles that waste least on these rows, columns and depth, or those that were asked for.

    A pass `repeats` if its loop has several steps.
    """
    parameters, machine, asked = request.parameters, request.machine, request.asked
    (height, width, depth), lanes = extents, _lanes(kernel, machine.vector_bytes)
    ahead = kernel.steady and repeats and width * depth <= _MOST_AHEAD
    may_stream = not (kernel.packed or ahead or asked.options.keys() - {"threads"})
    is_narrow = width <= thin.MAX_ROWS < height and depth >= lanes
    if may_stream and is_narrow and _can_stream(kernel.left):
        swapped = _tiles(kernel.transposed(), (width, height, depth), request)
        return swapped._replace(swapped=True)

    def lead(side: Side, lines: int) -> float:
        """How much less it costs to load `side` along its terms."""
        costs = [_cost(side, k, n, parameters, lanes) for k, n in enumerate((lines, depth))]
        return costs[0] - costs[1]

    along = lead(kernel.left, height) >= 0, lead(kernel.right, width) > _TRANSPOSE
    if may_stream and height <= thin.MAX_ROWS and _can_stream(kernel.right):
        columns = lanes if along[1] else thin.COLUMNS
        return Tiles(height + (height == 3), 1, lanes, columns, along, thin=True)

    def time(shape: tuple[int, int]) -> float:
        rows, vectors = shape
        tiles = -(-height // rows) * -(-width // (vectors * lanes))
        return tiles * max(rows * vectors + (rows + vectors) / 4, rows + vectors, _CHAINS)

    fitting = _shapes(kernel, machine.vector_bytes)
    good = [x for x in fitting if time(x) <= _MARGIN * min(map(time, fitting))]
    small = repeats and not (ahead or depth % lanes) and max(height, width) * depth <= _CACHED
    whole = [x for x in fitting if small and not (height % x[0] or width % (x[1] * lanes))]
    rows, vectors = next((x for x in good if x in whole), good[0])
    # A block fills half of the second-level cache, or less where narrow tiles pass over it often.
    # A left side that is packed across its terms costs too much to pack for small blocks.
    column_bytes = BLOCK * max(sum(x.dtype.itemsize for x in kernel.right.values), 1)
    room = machine.l2_bytes // (4 if along[0] and machine.vector_bytes < 64 else 2) // column_bytes
    if repeats and not ahead and height <= GROUP and along[0]:
        # So few rows would not repay fetching each panel from the second-level cache.
        room = max(_NEAREST * BLOCK // (column_bytes * max(depth, 1)), vectors * lanes)
    columns = asked.block_columns or max(n for n in BLOCK_COLUMNS if n <= max(room, 32))
    rows, vectors = asked.tile_rows or rows, asked.tile_vectors or vectors
    return Tiles(rows, vectors, lanes, columns, along, ahead=ahead, fills=(rows, vectors) in whole)


def _can_stream(side: Side) -> bool:
    return bool(side.values) and not (any(side.runs) or side.stores)


def _gap(kernel: ProductKernel, parameters: Ints) -> int:
    """Return the least stride from 2 to `MAX_GAP` of a load, as of a strided convolution, or 0."""
    sides = kernel.left, kernel.right
    steps = (n for side in sides for axis in (0, 1) for n in _steps(side, axis, parameters))
    return min((n for n in steps if n and 1 < n <= MAX_GAP), default=0)


def _steps(side: Side, axis: int, parameters: Ints) -> list[int | None]:
    """How far each load of `side` moves per step on `axis`, where that is known."""
    loads = (x.args[0] for x in scalar.walk(side.values) if x.op == "load")
    steps = (stride(x, (LINE, ALONG)[axis][-1], piecewise=True) for x in loads)
    return [known_value(x, parameters) for x in steps]


def _cost(side: Side, axis: int, extent: int, parameters: Ints, lanes: int) -> float:
    """The work of packing a vector's worth of `side`, with vectors on `axis` of this `extent`."""
    steps = _steps(side, axis, parameters)
    loads = sum(abs(n) if n is not None and -1 <= n <= MAX_GAP else _GATHER for n in steps)
    run = (known_value(side.runs[axis][-1], parameters) if side.runs[axis] else extent) or lanes
    return (1 + loads) * round_up(run, lanes) / run
