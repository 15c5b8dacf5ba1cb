"""Kernels that walk LENGTH strictly in order, with one series in each lane."""

from collections.abc import Sequence
from functools import partial

from topi.cpu.builder import Variable
from topi.cpu.frame import Frame, Values, is_unit
from topi.cpu.loops import roots_of, sweep, walk, walk_packed
from topi.cpu.memory import Array
from topi.cpu.tasks import Range, Task
from topi.ir.scalar import ZERO, Scalar
from topi.lowering.kernels import INNER, LENGTH, OUTER, RecurKernel, parameter, stride, variables

_STATE_BYTES = 32768  # The states of one block of lanes stay in the first-level cache.
_NARROW_STEPS = 16  # Few enough that the processor overlaps the chains of neighbouring series.
_WIDE = 1024  # From here each step's elements fill a page, and so are a stream of their own.
_WIDE_STEPS = 4
_BAND_STEPS = 8  # A band of each row is no stream, so the loads of several steps must overlap.
_TRANSPOSED_STEPS = 128


def block_lanes(start: Sequence[Scalar]) -> int:
    """The most series that `blocks` takes in one task."""
    return max(_STATE_BYTES // sum(x.dtype.itemsize for x in start) // 64 * 64, 64)


def _steps(kernel: RecurKernel, lanes: Frame, state: Values, bounds: Range | int) -> Values:
    """The state after the steps within `bounds`, or after whole rows of that length."""
    held, names = [Variable(x) for x in state], variables("state", kernel.start)

    def step(frame: Frame) -> None:
        frame = frame.at(zip(names, [x.get() for x in held]))
        following = frame.vectors(kernel.update)
        frame.store(kernel.stores)
        for variable, value in zip(held, following):
            variable.set(value)

    roots = [*kernel.update, *roots_of(kernel.stores)]
    if isinstance(bounds, int):
        walk_packed(lanes, bounds, roots, kernel.stores, step)
    else:
        with lanes.b.if_(bounds[1] > bounds[0]):
            walk(lanes, bounds, roots, kernel.stores, step)
    return [x.get() for x in held]


def _series(kernel: RecurKernel, bounds: Range | int, lanes: Frame) -> None:
    """A vector of series from start to finish, with its state in registers."""
    state = _steps(kernel, lanes, lanes.vectors(kernel.start), bounds)
    lanes.at(zip(variables("state", kernel.start), state)).store(kernel.final_stores)


def rows(kernel: RecurKernel, width: int, task: Task, length: int = 0) -> None:
    """Series that lie one after another, `width` at a time. Short ones have a known `length`."""
    series, frame = partial(_series, kernel, length or task.length), task.frame
    with frame.b.loop(*task.inner) as i:
        sweep(frame.at({INNER: i}), OUTER, task.outer, width, kernel.scalars(), series, hoist=False)


def narrow(kernel: RecurKernel, width: int, task: Task) -> None:
    """Exactly `width` series side by side."""
    b = task.frame.b
    with b.loop(*task.outer) as o:
        row, lanes = task.frame.at({OUTER: o}), 1 << (width - 1).bit_length()
        count = None if lanes == width else b.const(width)
        _series(kernel, task.length, row.across(INNER, b.const(0), lanes, count))


def _is_transposed(offset: Scalar) -> bool:
    across = stride(offset, INNER)
    return is_unit(stride(offset, LENGTH)) and across is not ZERO and not is_unit(across)


def blocks_down(kernel: RecurKernel, width: int, task: Task) -> None:
    """`blocks` for steps that go down through memory. So do the vectors, to make one stream."""
    blocks(kernel, width, task, down=True)


def blocks(kernel: RecurKernel, width: int, task: Task, down: bool = False) -> None:
    """Series that lie side by side. All of a block take a few steps before any goes on."""
    b, first = task.frame.b, task.inner[0]
    states = [Array.local(b, x.dtype, block_lanes(kernel.start)) for x in kernel.start]
    count = task.inner[1] - first
    steps = b.where(count < task.frame.value(parameter(2)), _BAND_STEPS, 1)
    steps = b.where(count <= 2 * width, _NARROW_STEPS, b.where(count < _WIDE, steps, _WIDE_STEPS))
    if any(map(_is_transposed, kernel.offsets)):
        steps = b.const(_TRANSPOSED_STEPS)

    def load(lanes: Frame) -> Values:
        return [x.load(lanes.position(INNER) - first, width) for x in states]

    def save(lanes: Frame, values: Values) -> None:
        for array, value in zip(states, values):
            array.store(lanes.position(INNER) - first, value)

    def advance(lanes: Frame) -> None:
        save(lanes, _steps(kernel, lanes, load(lanes), (t, b.minimum(t + steps, task.length[1]))))

    def finish(lanes: Frame) -> None:
        lanes.at(zip(variables("state", kernel.start), load(lanes))).store(kernel.final_stores)

    with b.loop(*task.outer) as o:
        row = task.frame.at({OUTER: o})
        sweep(
            row, INNER, task.inner, width, kernel.start, lambda x: save(x, x.vectors(kernel.start))
        )
        with b.loop(*task.length, steps) as t:
            roots = [*kernel.update, *roots_of(kernel.stores)]
            sweep(row, INNER, task.inner, width, roots, advance, down=down)
        if kernel.final_stores:
            sweep(row, INNER, task.inner, width, roots_of(kernel.final_stores), finish)
