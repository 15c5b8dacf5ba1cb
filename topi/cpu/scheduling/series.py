"""The loops and tasks of series that are walked in order: scans, recurrences and tensor states.

A series runs along the axis LENGTH. There is one for each index on the axes OUTER and INNER.
"""

from topi.cpu.kernels import maps, recurrences, tensor_states
from topi.cpu.kernels.frame import MAX_GAP
from topi.cpu.kernels.loops import varying_states
from topi.cpu.partitions import SCALAR_PENALTY, Loops, Partition, round_up
from topi.cpu.scheduling.products import in_blocks
from topi.cpu.scheduling.request import MANY_ROWS, MEDIUM_ROW, NARROW, SHORT_ROW, Request
from topi.lowering.core_kernel import CoreKernel
from topi.lowering.kernels import INNER, LENGTH, OUTER, RecurKernel, ScanKernel

_Walked = ScanKernel | RecurKernel
_WORK_PER_BAND = 1 << 21  # The least work for a thread that takes a band, a part of each row.
_MIN_BLOCK = 128  # Fewer series to a task, and threads would share too many cache lines.
_BAND_BYTES = 2048  # In a narrower band, the hardware prefetches too much of other threads' bands.
_WORK_PER_STEP = 3 << 14  # This much work in one step of a band hides those wasted prefetches.
_FEW_STEPS = 4  # Over more steps than this, a state repays its copy to an aligned buffer.
_LIGHT = 10  # Work per element that a scalar loop gets through as fast as it loads and stores.
_HEAVY = 48  # Work per element that hides memory traffic in a band of any width.
_ONE_BAND = 32  # So few costly series wait for their own steps, and a second thread only hinders.


def in_order(kernel: _Walked, request: Request) -> Partition:
    inner = request.inner
    if isinstance(kernel, RecurKernel) and kernel.ends_early:
        return _uneven(kernel, request)
    if inner == 1:
        return _one_after_another(request)
    one_register = inner == request.lanes and request.outer >= 2 * request.limit
    if request.sizable and (inner < SHORT_ROW or one_register) and not request.asked.lanes:
        loops, work = Loops(recurrences.narrow, inner, (INNER,)), request.work * max(8 // inner, 1)
        return request.divided(loops, (1, request.whole, inner), work)
    if request.outer == 1 and inner <= _ONE_BAND and 2 * request.traits.combine_cost >= _HEAVY:
        request.limit = request.limit if request.asked.threads else 1
    return _in_bands(kernel, request)


def of_cores(kernel: CoreKernel, request: Request) -> Partition:
    whole, lanes = request.whole, request.lanes
    axis = tensor_states.series_axis(kernel, request.parameters, lanes)
    if axis is None:
        unbuffered = whole <= _FEW_STEPS and bool(kernel.reloaded)
        blocks = in_blocks(kernel, request)._replace(unbuffered=unbuffered)
        loops = Loops(blocks, request.machine.vector_bytes, (LENGTH,))
        grain = (1, whole, blocks.series) if blocks.axis else (blocks.series, whole, 1)
    else:
        loops = Loops(tensor_states.across_series, lanes, (axis,), variant=axis)
        grain = (lanes, whole, 1) if axis is OUTER else (1, whole, lanes)
    return request.divided(loops, grain, request.count * max(kernel.work(request.parameters), 1))


def _uneven(kernel: RecurKernel, request: Request) -> Partition:
    """Partition series that end early into many small tasks, so that threads share them evenly."""
    k = 0 if request.inner == 1 else 2
    # Lanes that finish together share the work of finding their elements, so more are better.
    together = kernel.finished not in varying_states(kernel, kernel.axes[k])
    most = request.width * (4 if together and request.traits.weight < _HEAVY else 1)
    width = request.asked.lanes or min(most, 1 << (request.extents[k] - 1).bit_length())
    chases = any(label.role == "state" for x in kernel.offsets for label in x.free)
    if chases and request.inner >= _MIN_BLOCK:  # Many searches at once hide each other's misses.
        return _in_bands(kernel, request)
    loops = Loops(recurrences.rows, width, (kernel.axes[k],), variant=kernel.axes[k])
    grain = (1, request.whole, width) if k else (width, request.whole, 1)
    return request.divided(loops, grain, request.work)


def _one_after_another(request: Request) -> Partition:
    """Partition series whose INNER is 1. Rows are transposed in registers, one to each lane."""
    (outer, length, _), work = request.extents, request.work
    sizes = [x.itemsize for x in request.kernel.operands]
    if request.asked.lanes:
        lanes = min(request.asked.lanes, maps.WIDEST_SQUARE)
    elif request.sizable and 1 < length < (SHORT_ROW if max(sizes) < 8 else NARROW):
        lanes = min(request.width, 16) if length < NARROW else 8
        light = work <= _LIGHT * request.count and min(sizes) >= 4
        if light and length > MAX_GAP and request.machine.vector_bytes < 64:
            lanes = 1  # With no shuffle of two whole registers, packing costs more than the steps.
        packed = Loops(recurrences.rows, lanes, (OUTER, LENGTH), length, variant=OUTER)
        return request.divided(packed, (lanes, length, 1), work)
    elif outer >= 3 and (length >= SHORT_ROW or (request.sizable and length > 1)):
        lanes = 4 if outer < MANY_ROWS else 8 if length < MEDIUM_ROW else 16
    else:
        scalar = Loops(recurrences.rows, 1, (), variant=OUTER)
        return request.divided(scalar, (1, request.whole, 1), SCALAR_PENALTY * work)
    loops = Loops(recurrences.rows, lanes, (OUTER, LENGTH), variant=OUTER)
    return request.divided(loops, (lanes, request.whole, 1), 2 * work)


def _in_bands(kernel: _Walked, request: Request) -> Partition:
    """Split INNER into just enough ranges to occupy the threads, since wide ranges read faster."""
    (outer, _, inner), work, asked = request.extents, request.work, request.asked
    down = sum(request.known(along) or 0 for along, _ in request.traits.steps) < 0
    width = min(request.width, maps.WIDEST_SQUARE) if request.transposes else request.width
    width = asked.lanes or (width if inner >= width else 8)
    threads = request.limit if asked.threads else min(request.limit, work // _WORK_PER_BAND)
    parts = -(-max(threads, 1) // outer)
    if asked.threads or work >= _HEAVY * request.count:
        block = round_up(-(-inner // parts), max(width, 16))
    else:
        bands = inner * max(x.itemsize for x in kernel.operands) // _BAND_BYTES
        parts = min(parts, max(bands, work // (outer * request.whole * _WORK_PER_STEP), 1))
        block = max(round_up(-(-inner // parts), 64), _MIN_BLOCK)
    block = min(block, recurrences.block_lanes(kernel.start))
    loops = Loops(recurrences.blocks, width, (INNER,), variant=down)
    return request.divided(loops, (1, request.whole, block), work, exact=block < inner)
