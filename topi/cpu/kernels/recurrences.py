"""Kernels that walk LENGTH strictly in order, with one series in each lane."""

from collections.abc import Sequence
from functools import partial

from topi.cpu.kernels import loops
from topi.cpu.kernels.frame import Frame, Values, is_unit
from topi.cpu.kernels.loops import step_roots, sweep, take_step, walk, walk_packed
from topi.cpu.kernels.tasks import Range, Task
from topi.cpu.llvm import Arrays, Value, Variable, Variables
from topi.ir import BOOL
from topi.ir.scalar import ZERO, Scalar, cost
from topi.lowering.kernels import INNER, LENGTH, OUTER, RecurKernel, parameter, roots_of, stride

_STATE_BYTES = 32768  # The states of one block of lanes stay in the first-level cache.
_NARROW_STEPS = 16  # Few enough that the processor overlaps the chains of neighbouring series.
_WIDE = 1024  # With this many series, each step's elements fill a page and prefetch well.
_WIDE_STEPS = 4
_BAND_STEPS = 8  # A part of each row prefetches badly, so the loads of several steps must overlap.
_TRANSPOSED_STEPS = 128
_COSTLY = 48  # A step of this `scalar.cost` overlaps with another vector's only if that comes next.


def block_lanes(start: Sequence[Scalar]) -> int:
    """Return how many series, with states like `start`, one task of `blocks` may hold."""
    return max(_STATE_BYTES // sum(x.dtype.itemsize for x in start) // 64 * 64, 64)


def _steps(kernel: RecurKernel, lanes: Frame, state: Values, bounds: Range | int) -> Values:
    """Emit the steps within `bounds`, a range or a row's length, and return the new state."""
    held, roots = Variables(state), step_roots(kernel)
    if isinstance(bounds, int):
        for frame in walk_packed(lanes, bounds, roots, kernel.stores):
            held.set(take_step(frame, kernel, held.get()))
    else:
        with lanes.b.if_(bounds[1] > bounds[0]):
            for frame in walk(lanes, bounds, roots, kernel.stores):
                held.set(take_step(frame, kernel, held.get()))
    return held.get()


def _series(kernel: RecurKernel, bounds: Range | int, lanes: Frame) -> None:
    """Emit a vector of series from start to finish, with its state in registers."""
    state = _steps(kernel, lanes, lanes.vectors(kernel.start), bounds)
    lanes.given(state=state).store(kernel.final_stores)


def rows(kernel: RecurKernel, width: int, task: Task, axis: Scalar, length: int = 0) -> None:
    """Emit a task of whole series, `width` neighbours on `axis` at a time.

    `length` is their length, if the kernel is compiled for just one.
    """
    for lanes in loops.side_by_side(task, axis, width, kernel.scalars()):
        if kernel.ends_early:
            loops.until_finished(lanes, kernel, task.length[1])
        else:
            _series(kernel, length or task.length, lanes)


def narrow(kernel: RecurKernel, width: int, task: Task) -> None:
    """Emit a task whose INNER is exactly `width`, so that one vector holds all its series."""
    b, lanes = task.frame.b, 1 << (width - 1).bit_length()
    count = None if lanes == width else b.const(width)
    for row in task.each(OUTER):
        _series(kernel, task.length, row.across(INNER, b.const(0), lanes, count))


def _is_transposed(offset: Scalar) -> bool:
    across = stride(offset, INNER)
    return is_unit(stride(offset, LENGTH)) and across is not ZERO and not is_unit(across)


def blocks(kernel: RecurKernel, width: int, task: Task, down: bool) -> None:
    """Emit a task over series that are neighbours on INNER. All advance a few steps at a time.

    If the steps go `down` in memory, so do the vectors within each step.
    """
    b, (first, stop) = task.frame.b, task.length
    states = Arrays.local(b, kernel.start, block_lanes(kernel.start))
    steps = _steps_at_a_time(kernel, width, task)

    def place(lanes: Frame) -> Value:
        return lanes.position(INNER) - task.inner[0]

    for row in task.each(OUTER):
        vectors = partial(sweep, row, INNER, task.inner, width)
        for lanes in vectors(kernel.start):
            states.store(place(lanes), lanes.vectors(kernel.start))
        with b.loop(first, stop, steps) as t:
            goes_on = Variable(b.const(kernel.finished is None, BOOL))
            for lanes in vectors(step_roots(kernel), down=down):
                bounds = t, b.minimum(t + steps, stop)
                state = _steps(kernel, lanes, states.load(place(lanes), width), bounds)
                states.store(place(lanes), state)
                if kernel.finished is not None:
                    goes_on.set(goes_on.get() | lanes.real(~state[kernel.finished]).any())
            b.break_if(~goes_on.get())
        for lanes in vectors(roots_of(kernel.final_stores)) if kernel.final_stores else ():
            lanes.given(state=states.load(place(lanes), width)).store(kernel.final_stores)


def _steps_at_a_time(kernel: RecurKernel, width: int, task: Task) -> Value:
    """How many steps a vector should take at a time, for data that are not in cache."""
    b, count, row = task.frame.b, task.inner[1] - task.inner[0], task.frame.value(parameter(2))
    if kernel.finished is not None:
        return b.const(1)
    if any(map(_is_transposed, kernel.offsets)):
        return b.const(_TRANSPOSED_STEPS)
    steps = b.where(count < row, _BAND_STEPS, 1 if kernel.stores else _WIDE_STEPS)
    steps = b.where(count < _WIDE, steps, _WIDE_STEPS)
    steps = b.where(count <= 2 * width, _NARROW_STEPS, steps)
    if cost(kernel.update) >= _COSTLY:
        return b.where(count.eq(row) & (row <= 4 * width), 1, steps)
    return steps
