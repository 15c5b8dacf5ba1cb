"""Kernels that walk LENGTH strictly in order, with one series in each lane."""

from collections.abc import Sequence

from topi.cpu.builder import Variable
from topi.cpu.frame import Frame, Values
from topi.cpu.loops import roots_of, sweep, walk
from topi.cpu.memory import Array
from topi.cpu.tasks import Span, Task
from topi.lowering.kernels import INNER, LENGTH, OUTER, RecurKernel, variables
from topi.scalar import Scalar

_STATE_BYTES = 32768  # The states of one block of lanes stay in the first-level cache.
_NARROW_STEPS = 16  # Few enough that the processor overlaps the chains of neighbouring series.
_WIDE = 1024  # From here each step's elements fill a page, and so are a stream of their own.
_WIDE_STEPS = 4


def block_lanes(start: Sequence[Scalar]) -> int:
    """The most series that `blocks` takes in one task."""
    return max(_STATE_BYTES // sum(x.dtype.itemsize for x in start) // 64 * 64, 64)


def _steps(kernel: RecurKernel, lanes: Frame, state: Sequence[Variable], span: Span) -> None:
    def step(frame: Frame) -> None:
        for variable, value in zip(state, _step(kernel, frame, [x.get() for x in state])):
            variable.set(value)

    walk(lanes, span, [*kernel.update, *roots_of(kernel.stores)], kernel.stores, step)


def _step(kernel: RecurKernel, frame: Frame, state: Values) -> Values:
    frame = frame.at(zip(variables("state", kernel.start), state))
    following = frame.vectors(kernel.update)
    frame.store(kernel.stores)
    return following


def _whole(kernel: RecurKernel, axis: Scalar, width: int, task: Task) -> None:
    """Each vector of series from start to finish, with its state in registers."""
    b = task.frame.b

    def series(lanes: Frame) -> None:
        state = [Variable(x) for x in lanes.vectors(kernel.start)]
        with b.if_(task.length[1] > 0):
            _steps(kernel, lanes, state, task.length)
        lanes.at(zip(variables("state", kernel.start), (x.get() for x in state))).store(
            kernel.finals
        )

    other, (outside, inside) = (
        (OUTER, (task.outer, task.inner)) if axis is INNER else (INNER, (task.inner, task.outer))
    )
    with b.loop(*outside) as k:
        sweep(task.frame.at({other: k}), axis, inside, width, kernel.scalars(), series, hoist=False)


def rows(kernel: RecurKernel, width: int, task: Task) -> None:
    """Series that lie one after another, `width` of them at a time."""
    _whole(kernel, OUTER, width, task)


def singly(kernel: RecurKernel, width: int, task: Task) -> None:
    """Short series, one at a time."""
    _whole(kernel, INNER, 1, task)


def blocks_down(kernel: RecurKernel, width: int, task: Task) -> None:
    """`blocks` for steps that go down through memory. So do the vectors, to make one stream."""
    blocks(kernel, width, task, down=True)


def blocks(kernel: RecurKernel, width: int, task: Task, down: bool = False) -> None:
    """Series that lie side by side. All of a block take a few steps before any goes on."""
    b, first = task.frame.b, task.inner[0]
    states = [Array.on_stack(b, x.dtype, block_lanes(kernel.start)) for x in kernel.start]
    count = task.inner[1] - first
    stride = b.where(count <= max(width, 8), _NARROW_STEPS, b.where(count < _WIDE, 1, _WIDE_STEPS))

    def load(lanes: Frame) -> Values:
        return [x.load(lanes.position(INNER) - first, width) for x in states]

    def save(lanes: Frame, values: Values) -> None:
        for array, value in zip(states, values):
            array.store(lanes.position(INNER) - first, value)

    def advance(lanes: Frame) -> None:
        state = [Variable(x) for x in load(lanes)]
        _steps(kernel, lanes, state, (t, b.minimum(t + stride, task.length[1])))
        save(lanes, [x.get() for x in state])

    def finish(lanes: Frame) -> None:
        lanes.at(zip(variables("state", kernel.start), load(lanes))).store(kernel.finals)

    with b.loop(*task.outer) as o:
        row = task.frame.at({OUTER: o})
        sweep(
            row, INNER, task.inner, width, kernel.start, lambda x: save(x, x.vectors(kernel.start))
        )
        with b.loop(*task.length, stride) as t:
            roots = [*kernel.update, *roots_of(kernel.stores)]
            sweep(row, INNER, task.inner, width, roots, advance, down=down)
        if kernel.finals:
            sweep(row, INNER, task.inner, width, roots_of(kernel.finals), finish)
