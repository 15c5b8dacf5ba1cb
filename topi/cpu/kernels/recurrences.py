"""Kernels that walk LENGTH strictly in order, with one series in each lane."""

from collections.abc import Sequence
from functools import partial

from topi.cpu.kernels.frame import Frame, Values, is_unit
from topi.cpu.kernels.loops import (
    finish,
    roots_of,
    step_roots,
    sweep,
    take_step,
    until_finished,
    walk,
    walk_packed,
)
from topi.cpu.kernels.tasks import Range, Task
from topi.cpu.llvm.builder import Value, Variable, Variables
from topi.cpu.llvm.memory import Array
from topi.ir.dtypes import BOOL
from topi.ir.scalar import ZERO, Scalar
from topi.lowering.kernels import INNER, LENGTH, OUTER, RecurKernel, parameter, stride

_STATE_BYTES = 32768  # The states of one block of lanes stay in the first-level cache.
_NARROW_STEPS = 16  # Few enough that the processor overlaps the chains of neighbouring series.
_WIDE = 1024  # From here each step's elements fill a page, and so are a stream of their own.
_WIDE_STEPS = 4
_BAND_STEPS = 8  # A band of each row is no stream, so the loads of several steps must overlap.
_TRANSPOSED_STEPS = 128


def block_lanes(start: Sequence[Scalar]) -> int:
    """Return how many series, with states like `start`, one task of `blocks` may hold."""
    return max(_STATE_BYTES // sum(x.dtype.itemsize for x in start) // 64 * 64, 64)


def _steps(kernel: RecurKernel, lanes: Frame, state: Values, bounds: Range | int) -> Values:
    """Emit the steps within `bounds`, a range or a row's length, and return the new state."""
    held, roots = Variables(state), step_roots(kernel)

    def step(frame: Frame) -> None:
        held.set(take_step(frame, kernel, held.get()))

    if isinstance(bounds, int):
        walk_packed(lanes, bounds, roots, kernel.stores, step)
    else:
        with lanes.b.if_(bounds[1] > bounds[0]):
            walk(lanes, bounds, roots, kernel.stores, step)
    return held.get()


def _series(kernel: RecurKernel, bounds: Range | int, lanes: Frame) -> None:
    """Emit a vector of series from start to finish, with its state in registers."""
    finish(lanes, kernel, _steps(kernel, lanes, lanes.vectors(kernel.start), bounds))


def uneven(axis: Scalar, kernel: RecurKernel, width: int, task: Task) -> None:
    """Emit a task over series that end early, with `width` neighbours on `axis` in a vector."""
    spans = {OUTER: task.outer, INNER: task.inner}
    other = INNER if axis is OUTER else OUTER
    series = partial(until_finished, kernel=kernel, length=task.length[1])
    with task.frame.b.loop(*spans[other]) as k:
        sweep(task.frame.at({other: k}), axis, spans[axis], width, kernel.scalars(), series, False)


uneven_outer, uneven_inner = partial(uneven, OUTER), partial(uneven, INNER)


def rows(kernel: RecurKernel, width: int, task: Task, length: int = 0) -> None:
    """Emit a task over contiguous series, `width` at a time. `length` is 0 or their length."""
    series, frame = partial(_series, kernel, length or task.length), task.frame
    with frame.b.loop(*task.inner) as i:
        sweep(frame.at({INNER: i}), OUTER, task.outer, width, kernel.scalars(), series, hoist=False)


def narrow(kernel: RecurKernel, width: int, task: Task) -> None:
    """Emit a task whose INNER is exactly `width`, so that one vector holds all its series."""
    b = task.frame.b
    with b.loop(*task.outer) as o:
        row, lanes = task.frame.at({OUTER: o}), 1 << (width - 1).bit_length()
        count = None if lanes == width else b.const(width)
        _series(kernel, task.length, row.across(INNER, b.const(0), lanes, count))


def _is_transposed(offset: Scalar) -> bool:
    across = stride(offset, INNER)
    return is_unit(stride(offset, LENGTH)) and across is not ZERO and not is_unit(across)


def blocks_down(kernel: RecurKernel, width: int, task: Task) -> None:
    """Emit `blocks` with its vectors in descending order, for steps that go down in memory."""
    blocks(kernel, width, task, down=True)


def blocks(kernel: RecurKernel, width: int, task: Task, down: bool = False) -> None:
    """Emit a task over series that are neighbours on INNER. All advance a few steps at a time."""
    b = task.frame.b
    states = [Array.local(b, x.dtype, block_lanes(kernel.start)) for x in kernel.start]
    with b.loop(*task.outer) as o:
        block = Block(kernel, width, task, o, states)
        block.start()
        block.advance(block.steps(), down)
        block.finish()


class Block:
    """The series of a task in row `o` of OUTER, whose states are in the arrays `states`."""

    def __init__(
        self, kernel: RecurKernel, width: int, task: Task, o: Value, states: Sequence[Array]
    ) -> None:
        self._kernel, self._width, self._task, self._states = kernel, width, task, states
        self._sweep = partial(sweep, task.frame.at({OUTER: o}), INNER, task.inner, width)

    def steps(self) -> Value:
        """How many steps a vector should take at a time, for data that are not in cache."""
        b, task = self._task.frame.b, self._task
        if self._kernel.finished is not None:
            return b.const(1)
        if any(map(_is_transposed, self._kernel.offsets)):
            return b.const(_TRANSPOSED_STEPS)
        count = task.inner[1] - task.inner[0]
        whole_rows = 1 if self._kernel.stores else _WIDE_STEPS
        steps = b.where(count < task.frame.value(parameter(2)), _BAND_STEPS, whole_rows)
        steps = b.where(count < _WIDE, steps, _WIDE_STEPS)
        return b.where(count <= 2 * self._width, _NARROW_STEPS, steps)

    def start(self) -> None:
        start = self._kernel.start
        self._sweep(start, lambda lanes: self._save(lanes, lanes.vectors(start)))

    def advance(self, steps: Value, down: bool = False) -> None:
        kernel, b, (first, stop) = self._kernel, self._task.frame.b, self._task.length

        def body(lanes: Frame) -> None:
            bounds = t, b.minimum(t + steps, stop)
            state = _steps(kernel, lanes, self._load(lanes), bounds)
            self._save(lanes, state)
            if kernel.finished is not None:
                goes_on.set(goes_on.get() | lanes.real(~state[kernel.finished]).any())

        with b.loop(first, stop, steps) as t:
            goes_on = Variable(b.const(kernel.finished is None, BOOL))
            self._sweep(step_roots(kernel), body, down=down)
            b.break_if(~goes_on.get())

    def finish(self) -> None:
        if stores := self._kernel.final_stores:
            self._sweep(roots_of(stores), lambda x: finish(x, self._kernel, self._load(x)))

    def _load(self, lanes: Frame) -> Values:
        at = lanes.position(INNER) - self._task.inner[0]
        return [x.load(at, self._width) for x in self._states]

    def _save(self, lanes: Frame, values: Values) -> None:
        for array, value in zip(self._states, values):
            array.store(lanes.position(INNER) - self._task.inner[0], value)
