"""The shape of a product's tiles and blocks, from its extents, its strides and the machine."""

from collections.abc import Sequence

from topi.cpu.kernels import thin
from topi.cpu.kernels.frame import MAX_GAP
from topi.cpu.kernels.products import BLOCK, GROUP, Tiles
from topi.cpu.llvm.machine import Machine
from topi.cpu.partitions import round_up
from topi.cpu.schedule import BLOCK_COLUMNS, Schedule
from topi.ir import scalar
from topi.lowering.kernels import known_value, stride
from topi.lowering.products import ALONG, LINE, PANEL, ProductKernel, Side

# Rows and vectors, the best first. Each has enough totals to hide the latency of an addition, or
# else serves a product with few rows.
_SHAPES = (
    *((6, 4), (8, 3), (12, 2), (8, 2), (6, 2), (4, 3)),
    *((4, 4), (4, 2), (8, 1), (2, 4), (2, 2), (1, 4)),
)
_NEAREST = 1 << 14  # The bytes of a panel that stays in the first-level cache.
_CHAINS = 8  # Operations that must be independent to keep the arithmetic units busy.
_MARGIN = 1.04  # What a later shape must gain over an earlier one, as each needs its own code.
_MOST_AHEAD = 1 << 22  # The most elements in a matrix that each thread packs before a loop.
_GATHER = 16  # What a vector costs if its elements are loaded one by one, in contiguous loads.
_TRANSPOSE = 3  # What transposing a vector costs, in the same unit.


def lanes_of(kernel: ProductKernel, vector_bytes: int) -> int:
    """How many of the widest values in the innermost loop fill a register."""
    return vector_bytes // max(4, *(x.dtype.itemsize for x in scalar.walk([kernel.update])))


def shapes(kernel: ProductKernel, vector_bytes: int) -> list[tuple[int, int]]:
    """List the (rows, vectors) of each shape of tile that fits in the registers, best first."""
    registers, lanes = 32 if vector_bytes == 64 else 16, lanes_of(kernel, vector_bytes)
    spare = len(kernel.left.values) + (kernel.update.op != "multiply_add")
    return [
        (rows, vectors)
        for rows, vectors in _SHAPES
        if (rows + len(kernel.right.values)) * vectors + spare <= registers
        and not (kernel.packed and PANEL % (vectors * lanes))
    ] or [(1, 1)]


def choose(
    kernel: ProductKernel,
    extents: Sequence[int],
    parameters: Sequence[int],
    machine: Machine,
    asked: Schedule,
    repeats: bool = False,
) -> Tiles:
    """The tiles that waste least on these rows, columns and depth, or those `asked` for.

    A pass `repeats` if its loop has several steps.
    """
    (height, width, depth), lanes = extents, lanes_of(kernel, machine.vector_bytes)
    ahead = kernel.steady and repeats and width * depth <= _MOST_AHEAD
    may_stream = not (kernel.packed or ahead or asked.options.keys() - {"threads"})
    is_narrow = width <= thin.MAX_ROWS < height and depth >= lanes
    if may_stream and is_narrow and _can_stream(kernel.left):
        swapped = choose(kernel.transposed(), (width, height, depth), parameters, machine, asked)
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

    fitting = shapes(kernel, machine.vector_bytes)
    rows, vectors = next(x for x in fitting if time(x) <= _MARGIN * min(map(time, fitting)))
    # A block fills half of the second-level cache, or less where narrow tiles pass over it often.
    # A left side that is packed across its terms costs too much to pack for small blocks.
    column_bytes = BLOCK * max(sum(x.dtype.itemsize for x in kernel.right.values), 1)
    room = machine.l2_bytes // (4 if along[0] and machine.vector_bytes < 64 else 2) // column_bytes
    if repeats and not ahead and height <= GROUP and along[0]:
        # So few rows would not repay fetching each panel from the second-level cache.
        room = max(_NEAREST * BLOCK // (column_bytes * max(depth, 1)), vectors * lanes)
    columns = asked.block_columns or max(n for n in BLOCK_COLUMNS if n <= max(room, 32))
    rows, vectors = asked.tile_rows or rows, asked.tile_vectors or vectors
    return Tiles(rows, vectors, lanes, columns, along, ahead=ahead)


def _can_stream(side: Side) -> bool:
    return bool(side.values) and not (any(side.runs) or side.stores)


def gap(kernel: ProductKernel, parameters: Sequence[int]) -> int:
    """Return the least stride from 2 to `MAX_GAP` of a load, as of a strided convolution, or 0."""
    sides = kernel.left, kernel.right
    steps = (n for side in sides for axis in (0, 1) for n in _steps(side, axis, parameters))
    return min((n for n in steps if n and 1 < n <= MAX_GAP), default=0)


def _steps(side: Side, axis: int, parameters: Sequence[int]) -> list[int | None]:
    """How far each load of `side` moves per step on `axis`, where that is known."""
    loads = (x.args[0] for x in scalar.walk(side.values) if x.op == "load")
    steps = (stride(x, (LINE, ALONG)[axis][-1], piecewise=True) for x in loads)
    return [known_value(x, parameters) for x in steps]


def _cost(side: Side, axis: int, extent: int, parameters: Sequence[int], lanes: int) -> float:
    """The work of packing a vector's worth of `side`, with vectors on `axis` of this `extent`."""
    steps = _steps(side, axis, parameters)
    loads = sum(abs(n) if n is not None and -1 <= n <= MAX_GAP else _GATHER for n in steps)
    run = (known_value(side.runs[axis][-1], parameters) if side.runs[axis] else extent) or lanes
    return (1 + loads) * round_up(run, lanes) / run
