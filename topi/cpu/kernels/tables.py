"""Loops by key, with each key's state in a table. A band is series that share their keys."""

from collections.abc import Callable
from functools import partial
from itertools import accumulate

import numpy as np

from topi.cpu.kernels.frame import Frame, Values
from topi.cpu.kernels.hashing import HashTable
from topi.cpu.kernels.loops import roots_of, step_roots, sweep, take_step
from topi.cpu.kernels.tasks import Range, Task
from topi.cpu.llvm.builder import Value, Variable, Variables
from topi.cpu.llvm.memory import CACHE_LINE, Array
from topi.ir import scalar
from topi.ir.dtypes import BOOL, UINT64
from topi.lowering.kernels import INNER, LENGTH, OUTER, Scalars, parameter, stride, variables
from topi.lowering.keyed_kernels import SLOT, KeyedKernel

_BYTE = np.dtype("uint8")
PART = 1 << 18  # The fewest elements of one row that a task totals by key.
_RUN = 6  # After this many repeats of a key, more are expected.
_AHEAD = 16  # Steps between a prefetch and its use.
_PREFETCHED_BAND = 32  # Narrower bands are whole rows, which the processor streams by itself.


class _Entry:
    """The states of one key, for a `band` of neighbours on INNER, `width` to a vector."""

    def __init__(self, kernel: KeyedKernel, width: int, band: int, lanes: Range) -> None:
        self.kernel, self.width, self.band, self.lanes = kernel, width, band, lanes
        self.state = variables("state", kernel.start)
        *self._offsets, nbytes = accumulate(
            (band * x.dtype.itemsize for x in self.state), initial=0
        )
        widest = max(x.dtype.itemsize for x in self.state)
        self.nbytes = -(-nbytes // widest) * widest

    def each(self, frame: Frame, roots: list[scalar.Scalar], body: Callable[[Frame], None]) -> None:
        """Emit `body`, which evaluates `roots`, for each vector of the band."""
        if self.band == 1:
            body(frame.at({INNER: self.lanes[0]}))
        else:
            sweep(frame, INNER, self.lanes, self.width, roots, body, hoist=False)

    def _places(self, entry: Value, frame: Frame) -> list[tuple[Array, Value]]:
        lane, memory = frame.position(INNER) - self.lanes[0], Array(entry, _BYTE)
        return [
            (Array(memory.address(k), x.dtype), lane) for k, x in zip(self._offsets, self.state)
        ]

    def loaded(self, entry: Value, frame: Frame) -> Frame:
        values = [array.load(lane, self.width) for array, lane in self._places(entry, frame)]
        return frame.at(zip(self.state, values))

    def save(self, entry: Value, frame: Frame, values: Values) -> None:
        for (array, lane), value in zip(self._places(entry, frame), values):
            array.store(lane, value)

    def step(self, entry: Value, lanes: Frame) -> None:
        """Take one step from the state in `entry`, and leave the next state there."""
        state = self.loaded(entry, lanes).values(self.state)
        self.save(entry, lanes, take_step(lanes, self.kernel, state))

    def begin(self, entry: Value, frame: Frame, start: Scalars) -> None:
        self.each(frame, [*start], lambda lanes: self.save(entry, lanes, lanes.vectors(start)))


def _prefetch(kernel: KeyedKernel, row: Frame, band: Range) -> None:
    """Prefetch the inputs of `row` in `band`, a run too short for the hardware to prefetch."""
    for x in scalar.walk(kernel.update):
        known = x.op == "load" and all(var.role != "state" for var in x.free)
        if known and stride(x.args[0], INNER) is scalar.ONE:
            with row.b.loop(*band, CACHE_LINE // x.dtype.itemsize) as i:
                row.operands[x.operand].prefetch(row.at({INNER: i}).value(x.args[0]))


def dense(kernel: KeyedKernel, width: int, task: Task, length: int) -> None:
    """Emit a task whose keys index a table directly, for `length` neighbours on INNER."""
    assert kernel.groups is not None
    b, layout = task.frame.b, _Entry(kernel, width, length, task.inner)
    table = task.local(_BYTE, scalar.make("multiply", kernel.groups, scalar.const(layout.nbytes)))
    groups, shared = task.frame.value(kernel.groups), INNER.var not in kernel.key.free

    def visit(at: Frame, each: Callable[[Callable[[Frame], None]], None]) -> None:
        key = at.value(kernel.key)
        with b.if_(key.astype(UINT64) < groups.astype(UINT64)) as otherwise:
            entry = table.address(key * layout.nbytes)
            each(partial(layout.step, entry))
            otherwise()
            blank = [(x, b.const(0, x.dtype)) for x in layout.state]
            each(lambda lanes: lanes.at(blank).store(kernel.stores))

    def begin(start: Scalars) -> None:
        with b.loop(0, groups) as g:
            layout.begin(table.address(g * layout.nbytes), row.at({SLOT: g}), start)

    def finish() -> None:
        finals = kernel.final_stores
        with b.loop(0, groups) as g:
            entry, at = table.address(g * layout.nbytes), row.at({SLOT: g})
            layout.each(
                at, roots_of(finals), lambda lanes: layout.loaded(entry, lanes).store(finals)
            )

    def walk() -> None:
        with b.loop(first, stop) as t:
            at = row.at({LENGTH: t})
            if shared:
                if length >= _PREFETCHED_BAND:
                    _prefetch(kernel, row.at({LENGTH: b.minimum(t + _AHEAD, stop - 1)}), task.inner)
                visit(at, partial(layout.each, at, roots))
            else:
                layout.each(at, roots, lambda lane: visit(lane, lambda body: body(lane.at({}))))

    def hand_on() -> None:
        """Combine the earlier parts' totals into this part's, and leave those for the next."""
        task.await_turn(PART * scalar.cost(kernel.scalars()))
        merged, at = Array(row.operands[kernel.merged].pointer, _BYTE), row.at({INNER: b.const(0)})

        def copy(source: Array, target: Array) -> None:
            with b.loop(0, groups) as g:
                state = layout.loaded(source.address(g * layout.nbytes), at).values(layout.state)
                layout.save(target.address(g * layout.nbytes), at, state)

        overflows = Variable(b.const(False, BOOL))
        with b.if_(first > 0), b.loop(0, groups) as g:
            own, earlier = (
                layout.loaded(x.address(g * layout.nbytes), at) for x in (table, merged)
            )
            late = zip(variables("late", kernel.start), own.values(layout.state))
            total = earlier.at(late).values(kernel.merge)
            layout.save(table.address(g * layout.nbytes), at, total)
            lost = at.at(zip(layout.state, total)).value(kernel.not_finite)
            overflows.set(overflows.get() | (lost & ~earlier.value(kernel.not_finite)))
        if kernel.not_finite is not scalar.FALSE:
            with b.if_(overflows.get()):
                copy(merged, table)
                walk()
        copy(table, merged)
        task.pass_turn()

    roots, (first, stop) = step_roots(kernel), task.length
    whole, in_parts = task.frame.value(parameter(1)), kernel.merge and length == 1
    with b.loop(*task.outer) as o:
        row = task.frame.at({OUTER: o})
        with b.if_(first.eq(0)) as otherwise:
            begin(kernel.start)
            if in_parts:
                otherwise()
                begin(kernel.neutral)
        walk()
        if in_parts:
            with b.if_(stop - first < whole):
                hand_on()
        with b.if_(stop.eq(whole)):
            finish()


def hashed(kernel: KeyedKernel, width: int, task: Task, length: int) -> None:
    """Emit a task that hashes its keys, which `length` neighbours on INNER share."""
    b, (first, stop) = task.frame.b, task.length
    nbytes = _Entry(kernel, width, length, task.inner).nbytes
    roots = step_roots(kernel)

    def run(entry: Value, key: Value) -> None:
        """Take steps while the key stays `key`, with the state of `entry` in registers."""
        held = Variables(layout.loaded(entry, row).values(layout.state))

        def stays() -> Value:
            at = row.at({LENGTH: b.minimum(cursor.get(), stop - 1)})
            return (cursor.get() < stop) & at.value(kernel.key).eq(key)

        with b.while_(stays):
            held.set(take_step(row.at({LENGTH: cursor.get()}), kernel, held.get()))
            cursor.set(cursor.get() + 1)
        layout.save(entry, row, held.get())

    with (
        HashTable.held(task, nbytes, stop) as table,
        b.loop(*task.outer) as o,
        b.loop(*task.inner, length) as i,
    ):
        layout = _Entry(kernel, width, length, (i, b.minimum(i + length, task.inner[1])))
        row = task.frame.at({OUTER: o} if length > 1 else {OUTER: o, INNER: i})
        table.clear()
        cursor, previous, repeats = Variable(first), Variable(b.const(0)), Variable(b.const(0))
        with b.while_(lambda: cursor.get() < stop):
            with b.if_(table.is_large()):
                later = row.at({LENGTH: b.minimum(cursor.get() + _AHEAD, stop - 1)})
                table.prefetch(later.value(kernel.key))
            at = row.at({LENGTH: cursor.get()})
            key = at.value(kernel.key)
            entry = table.find(key, lambda new: layout.begin(new, row.at({}), kernel.start))
            layout.each(at, roots, partial(layout.step, entry))
            cursor.set(cursor.get() + 1)
            if length == 1:
                repeats.set(b.where(key.eq(previous.get()), repeats.get() + 1, 0))
                previous.set(key)
                with b.if_(b.intrinsic("expect", repeats.get() >= _RUN, False)):
                    run(entry, key)
