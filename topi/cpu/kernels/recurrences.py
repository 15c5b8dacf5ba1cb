"""Kernels that walk LENGTH strictly in order, with one series in each lane."""

from collections.abc import Sequence
from functools import partial

from topi.cpu.kernels import loops
from topi.cpu.kernels.frame import Frame, Values, is_unit
from topi.cpu.kernels.loops import step_roots, sweep, take_step, walk, walk_packed
from topi.cpu.kernels.tasks import Range, Task
from topi.cpu.llvm import BYTE, CACHE_LINE, Arrays, Value, Variable, Variables
from topi.ir import BOOL, INT64, scalar
from topi.ir.scalar import TRUE, ZERO, Scalar, cost
from topi.lowering.kernels import INNER, LENGTH, OUTER, RecurKernel, parameter, roots_of, stride

_STATE_BYTES = 32768  # The states of one block of lanes stay in the first-level cache.
_NARROW_STEPS = 16  # Few enough that the processor overlaps the chains of neighbouring series.
_WIDE = 1024  # With this many series, each step's elements fill a page and prefetch well.
_WIDE_STEPS = 4
_BAND_STEPS = 8  # A part of each row prefetches badly, so the loads of several steps must overlap.
_TRANSPOSED_STEPS = 128
_COSTLY = 48  # A step of this `scalar.cost` overlaps with another vector's only if that comes next.
_PADDED = CACHE_LINE  # Lanes that a turn's states are padded to, so that each fills whole lines.
_SPACING = 8  # Words that keep the states off the line that the waiting threads read.
_TURN_STEPS = (
    4  # The steps that a vector takes at a time in a turn. More could crowd one cache set.
)
_TURN_WORK = 1 << 20  # Roughly the work of one turn.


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
    states = Arrays.local(task.frame.b, kernel.start, block_lanes(kernel.start))
    for row in task.each(OUTER):
        block = _Block(kernel, width, task, row, states)
        block.start()
        block.advance(block.steps(), down)
        block.finish()


class _Block:
    """The series of a task in one `row` of OUTER, whose states are in the arrays `states`."""

    def __init__(
        self, kernel: RecurKernel, width: int, task: Task, row: Frame, states: Arrays
    ) -> None:
        self._kernel, self._width, self._task, self._states = kernel, width, task, states
        self._sweep = partial(sweep, row, INNER, task.inner, width)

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
        for lanes in self._sweep(self._kernel.start):
            self._states.store(self._place(lanes), lanes.vectors(self._kernel.start))

    def advance(self, steps: Value, down: bool = False) -> None:
        kernel, b, (first, stop) = self._kernel, self._task.frame.b, self._task.length
        if cost(kernel.update) >= _COSTLY and not any(map(_is_transposed, kernel.offsets)):
            (low, high), row = self._task.inner, self._task.frame.value(parameter(2))
            steps = b.where((high - low).eq(row) & (row <= 4 * self._width), 1, steps)
        with b.loop(first, stop, steps) as t:
            goes_on = Variable(b.const(kernel.finished is None, BOOL))
            for lanes in self._sweep(step_roots(kernel), down=down):
                bounds, place = (t, b.minimum(t + steps, stop)), self._place(lanes)
                state = _steps(kernel, lanes, self._states.load(place, self._width), bounds)
                self._states.store(place, state)
                if kernel.finished is not None:
                    goes_on.set(goes_on.get() | lanes.real(~state[kernel.finished]).any())
            b.break_if(~goes_on.get())

    def finish(self) -> None:
        if stores := self._kernel.final_stores:
            for lanes in self._sweep(roots_of(stores)):
                lanes.given(state=self._states.load(self._place(lanes), self._width)).store(stores)

    def _place(self, lanes: Frame) -> Value:
        return lanes.position(INNER) - self._task.inner[0]


def turn_words(start: Sequence[Scalar], inner: int) -> int:
    """The number of 64-bit words that a task hands to the next: the states of `inner` series."""
    return _SPACING + -(-inner // _PADDED) * _PADDED // 8 * sum(x.dtype.itemsize for x in start)


def turns(kernel: RecurKernel, width: int, task: Task) -> None:
    """Emit a task: some steps of all of INNER, on states in the memory that tasks share.

    Threads that split each row of a tall, narrow array would write to one page, and each one's
    prefetcher would take the other's lines. So one thread steps while the others fill their caches.
    """
    b, shared = task.frame.b, task.carry(_SPACING, INT64)
    states, offset, lanes = [], b.const(0), (task.inner[1] + _PADDED - 1) & -_PADDED
    for x in kernel.start:
        states.append(shared.part(offset, x.dtype))
        offset += lanes // 8 * x.dtype.itemsize
    block = _Block(kernel, width, task, task.frame.at({OUTER: task.outer[0]}), Arrays(states))
    _touch(kernel, task)
    task.await_turn(_TURN_WORK)
    with b.if_(task.length[0].eq(0)):
        block.start()
    block.advance(b.where(task.inner[1] <= 2 * width, _NARROW_STEPS, _TURN_STEPS))
    with b.if_(task.length[1].eq(task.frame.value(parameter(1)))):
        block.finish()
    task.pass_turn()


def _touch(kernel: RecurKernel, task: Task) -> None:
    """Load one byte of each cache line that the task surely streams through.

    Where it will store, that byte is stored again, which also has the system map a new page.
    """
    b, row = task.frame.b, task.frame.at({OUTER: task.outer[0]})
    accesses = [(x.operand, x.args[0], x.args[1], False) for x in kernel.nodes() if x.op == "load"]
    accesses += [(x.operand, x.offset, x.guard, True) for x in kernel.stores]
    streams = []
    for operand, offset, guard, written in accesses:
        indexed = all(x.op != "load" for x in scalar.walk([offset]))
        indexed &= all(label.role != "state" for label in offset.free)
        moves = LENGTH.var in offset.free and is_unit(stride(offset, INNER))
        if guard is TRUE and indexed and moves:
            streams.append((row.operands[operand], offset, written))
    step = CACHE_LINE // max((array.dtype.itemsize for array, _, _ in streams), default=1)
    with b.loop(*task.length) as t, b.loop(*task.inner, step) as i:
        at = row.at({LENGTH: t, INNER: i})
        for array, offset, written in streams:
            address = array.address(at.value(offset))
            byte = b.value(f"load volatile i8, {address}", BYTE)
            if written:
                b.line(f"store volatile {byte}, {address}")
