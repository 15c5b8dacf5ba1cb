"""The loops and tasks of a kernel by key, over a rolling window, or for `topk`."""

from topi.cpu.kernels import least, queues, tables, windows
from topi.cpu.partitions import SCALAR_PENALTY, Loops, Partition, round_up
from topi.cpu.scheduling.request import Request
from topi.ir import ZERO
from topi.lowering import keyed_kernels
from topi.lowering.kernels import INNER, LENGTH, OUTER
from topi.lowering.keyed_kernels import KeyedKernel, LeastKernel, QueueKernel, WindowKernel

_WIDEST_BAND = 256
_NARROWEST_BAND = 64
_TABLE_BYTES = 1 << 24  # Past this a table of states is cut into narrower bands.
_LONG_WINDOW = 1 << 16  # For a longer window, a vector of suffixes would not stay in any cache.
_WINDOW_TASK = 1 << 14  # The fewest elements in a task.
_WINDOWS_PER_TASK = 4  # Each task also reads the window before it.
_HEAP_STEP = 100  # The work of moving an item one level down a heap.
_STRETCHED_ROW = 128  # A shorter row is not worth cutting into a stretch for each lane.


def by_key(kernel: KeyedKernel, request: Request) -> Partition:
    """Partition a loop by key. A band of neighbours on INNER shares one table of states."""
    (outer, _, inner), shared = request.extents, INNER.var not in kernel.key.free
    algorithm = tables.hashed if kernel.groups is None else tables.dense
    groups = request.known(kernel.groups) or 0
    work = request.work + outer * groups * inner * len(kernel.start)
    scalar = Loops(algorithm, 1, (LENGTH,), 1)
    if kernel.merge and outer == inner == 1 and groups <= keyed_kernels.MAX_MERGED:
        part = max(tables.PART, 32 * groups)
        return request.divided(scalar, (1, part, 1), SCALAR_PENALTY * work, exact=True)
    if inner == 1 or (kernel.groups is None and not shared):
        return request.divided(scalar, (1, request.whole, 1), SCALAR_PENALTY * work)
    band = min(1 << (inner - 1).bit_length(), _WIDEST_BAND)
    entry = sum(x.dtype.itemsize for x in kernel.start)
    while band > _NARROWEST_BAND and (
        groups * band * entry > _TABLE_BYTES or outer * inner < request.limit * band
    ):
        band //= 2
    loops = Loops(algorithm, min(band, request.lanes) if shared else 1, (INNER,), band)
    exact = band < inner and kernel.groups is not ZERO  # An update has no table to fit in.
    return request.divided(loops, (1, request.whole, band), work, exact)


def in_windows(kernel: WindowKernel, request: Request) -> Partition:
    """Partition a rolling window, so that each task's length is a multiple of the window's."""
    (outer, length, inner), work = request.extents, request.work
    window = request.known(kernel.window) or 1
    lanes = 8 if len(kernel.start) == 1 else 4
    fits = window <= _LONG_WINDOW
    if inner == 1 and fits and length >= max((lanes + 1) * window, _STRETCHED_ROW):
        grain = min(_WINDOWS_PER_TASK, max(length // (2 * lanes * window), 1)) * lanes * window
        return request.divided(Loops(windows.stretches, lanes, (LENGTH,)), (1, grain, 1), 3 * work)
    if inner == 1:
        lanes = lanes if fits and outer >= lanes else 1
        grain = min(_WINDOWS_PER_TASK, max(-(-length // (2 * window)), 1)) * window
        loops = Loops(windows.series, lanes, (LENGTH,), variant=OUTER)
        return request.divided(loops, (lanes, grain, 1), SCALAR_PENALTY * work)
    # A task's rows stay in cache from one vector of columns to the next.
    width, band = min(request.width, 1 << (inner - 1).bit_length()), min(inner, _WIDEST_BAND)
    rows = round_up(max(_WINDOW_TASK // band, _WINDOWS_PER_TASK * window), window)
    loops = Loops(windows.series, width, (INNER,), variant=INNER)
    return request.divided(loops, (1, rows, round_up(band, width)), 3 * work, exact=True)


def in_queues(kernel: QueueKernel, request: Request) -> Partition:
    """Partition a `QueueKernel` by series, and also along LENGTH if it has times and no keys."""
    inner, controls = request.extents[2], (kernel.key, kernel.time, kernel.window)
    shared = all(x is None or INNER.var not in x.free for x in controls)
    width = min(request.width, 1 << (inner - 1).bit_length()) if shared and inner > 1 else 1
    loops = Loops(queues.in_queues, width, (INNER if width > 1 else LENGTH,), stoppable=True)
    part = queues.PART if kernel.key is None and kernel.time is not None else request.whole
    return request.divided(loops, (1, part, width), 4 * SCALAR_PENALTY * request.work // width)


def of_least(kernel: LeastKernel, request: Request) -> Partition:
    """Partition a `topk` into tasks of whole series, each with a heap of its least keys."""
    (outer, length, inner), count = request.extents, request.known(kernel.count) or 0
    packs = kernel.key.dtype.itemsize <= 4 and length <= 2**32
    loops = Loops(least.heap, 2 * request.width, (LENGTH,), variant=packs)
    sorting = outer * inner * count * count.bit_length() * _HEAP_STEP
    return request.divided(loops, (1, request.whole, 1), request.work + sorting)
