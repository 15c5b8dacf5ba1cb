"""Loops by key, with each key's state in a table. A band is a run of series that share a table."""

from collections.abc import Iterable, Iterator

from topi.cpu.kernels.frame import Frame, Values
from topi.cpu.kernels.heap import HashTable, Heap, is_below
from topi.cpu.kernels.loops import step_roots, sweep, take_step
from topi.cpu.kernels.tasks import Range, Task
from topi.cpu.llvm import BYTE, CACHE_LINE, Record, Value, Variable, Variables, copy
from topi.ir import BOOL, scalar
from topi.lowering.kernels import INNER, LENGTH, OUTER, Scalars, parameter, roots_of, stride
from topi.lowering.keyed_kernels import SLOT, KeyedKernel

PART = 1 << 18  # The fewest elements of one row that a task totals by key.
_RUN = 6  # After this many repeats of a key, more are expected.
_AHEAD = 16  # Steps between a prefetch and its use.
_PREFETCHED_BAND = 32  # A narrower band is a whole row, which the hardware prefetches.


class _Band:
    """The series within `bounds` on INNER, at most `size` of them and `width` to a vector.

    An entry of the table holds their states for one key, and is laid out as `record` says.
    """

    def __init__(self, kernel: KeyedKernel, width: int, size: int, bounds: Range) -> None:
        self.kernel, self.width, self.size, self.bounds = kernel, width, size, bounds
        self.record = Record([(x.dtype, size) for x in kernel.start])

    def each(self, frame: Frame, roots: Iterable[scalar.Scalar]) -> Iterable[Frame]:
        """Loop over the band's vectors. The body evaluates `roots`."""
        if self.size == 1:
            return [frame.at({INNER: self.bounds[0]})]
        return sweep(frame, INNER, self.bounds, self.width, [*roots], hoist=False)

    def load(self, entry: Value, lanes: Frame) -> Values:
        return self.record.at(entry).load(lanes.position(INNER) - self.bounds[0], self.width)

    def save(self, entry: Value, lanes: Frame, state: Values) -> None:
        self.record.at(entry).store(lanes.position(INNER) - self.bounds[0], state)

    def step(self, entry: Value, lanes: Frame) -> None:
        """Take one step from the state in `entry`, and leave the next state there."""
        self.save(entry, lanes, take_step(lanes, self.kernel, self.load(entry, lanes)))

    def begin(self, entry: Value, frame: Frame, start: Scalars) -> None:
        for lanes in self.each(frame, start):
            self.save(entry, lanes, lanes.vectors(start))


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
    b, band = task.frame.b, _Band(kernel, width, length, task.inner)
    roots, (first, stop), nbytes = step_roots(kernel), task.length, band.record.nbytes
    table = task.local(BYTE, scalar.make("multiply", kernel.groups, scalar.const(nbytes)))
    groups, shared = task.frame.value(kernel.groups), INNER.var not in kernel.key.free

    def entries(row: Frame) -> Iterator[tuple[Value, Frame]]:
        with b.loop(0, groups) as g:
            yield table.address(g * nbytes), row.at({SLOT: g})

    def walk(row: Frame) -> None:
        for at in row.each(LENGTH, first, stop):
            if shared and length >= _PREFETCHED_BAND:
                later = b.minimum(at.value(LENGTH) + _AHEAD, stop - 1)
                _prefetch(kernel, row.at({LENGTH: later}), task.inner)
            for keyed in [at] if shared else band.each(at, roots):
                key = keyed.value(kernel.key)
                with b.if_(is_below(key, groups)) as otherwise:
                    entry = table.address(key * nbytes)
                    for lanes in band.each(at, roots) if shared else [keyed]:
                        band.step(entry, lanes)
                    otherwise()
                    for lanes in band.each(at, roots) if shared else [keyed]:
                        blank = [b.const(0, x.dtype) for x in kernel.start]
                        lanes.given(state=blank).store(kernel.stores)

    def hand_on(row: Frame) -> None:
        """Combine the earlier parts' totals into this part's, and leave those for the next."""
        task.await_turn(PART * scalar.cost(kernel.scalars()))
        merged = row.operands[kernel.merged].part(0, BYTE)
        overflows = Variable(b.const(False, BOOL))
        with b.if_(first > 0):
            for entry, at in entries(row.at({INNER: b.const(0)})):
                earlier = at.given(state=band.load(merged.address(at.value(SLOT) * nbytes), at))
                total = earlier.given(late=band.load(entry, at)).values(kernel.merge)
                band.save(entry, at, total)
                lost = at.given(state=total).value(kernel.not_finite)
                overflows.set(overflows.get() | (lost & ~earlier.value(kernel.not_finite)))
        if kernel.not_finite is not scalar.FALSE:
            with b.if_(overflows.get()):
                copy(table.pointer, merged.pointer, groups * nbytes)
                walk(row)
        copy(merged.pointer, table.pointer, groups * nbytes)
        task.pass_turn()

    whole, in_parts = task.frame.value(parameter(1)), kernel.merge and length == 1
    for row in task.each(OUTER):
        with b.if_(first.eq(0)) as otherwise:
            for entry, at in entries(row):
                band.begin(entry, at, kernel.start)
            if in_parts:
                otherwise()
                for entry, at in entries(row):
                    band.begin(entry, at, kernel.neutral)
        walk(row)
        if in_parts:
            with b.if_(stop - first < whole):
                hand_on(row)
        with b.if_(stop.eq(whole)):
            for entry, at in entries(row):
                for lanes in band.each(at, roots_of(kernel.final_stores)):
                    lanes.given(state=band.load(entry, lanes)).store(kernel.final_stores)


def hashed(kernel: KeyedKernel, width: int, task: Task, length: int) -> None:
    """Emit a task that hashes its keys, which `length` neighbours on INNER share."""
    b, (first, stop), roots = task.frame.b, task.length, step_roots(kernel)
    nbytes = _Band(kernel, width, length, task.inner).record.nbytes

    def run(entry: Value, key: Value) -> None:
        """Take steps while the key stays `key`, with the state of `entry` in registers."""
        held = Variables(band.load(entry, row))

        def stays() -> Value:
            at = row.at({LENGTH: b.minimum(cursor.get(), stop - 1)})
            return (cursor.get() < stop) & at.value(kernel.key).eq(key)

        with b.while_(stays):
            held.set(take_step(row.at({LENGTH: cursor.get()}), kernel, held.get()))
            cursor.set(cursor.get() + 1)
        band.save(entry, row, held.get())

    heap = Heap(task)
    table = HashTable(heap, nbytes, stop)
    with heap.held(), b.loop(*task.outer) as o, b.loop(*task.inner, length) as i:
        band = _Band(kernel, width, length, (i, b.minimum(i + length, task.inner[1])))
        row = task.frame.at({OUTER: o} if length > 1 else {OUTER: o, INNER: i})
        table.clear()
        cursor, previous, repeats = Variable(first), Variable(b.const(0)), Variable(b.const(0))
        with b.while_(lambda: cursor.get() < stop):
            with b.if_(table.is_large()):
                later = row.at({LENGTH: b.minimum(cursor.get() + _AHEAD, stop - 1)})
                table.prefetch(later.value(kernel.key))
            at = row.at({LENGTH: cursor.get()})
            key = at.value(kernel.key)
            entry = table.find(key, lambda new: band.begin(new, row.at({}), kernel.start))
            for lanes in band.each(at, roots):
                band.step(entry, lanes)
            cursor.set(cursor.get() + 1)
            if length == 1:
                repeats.set(b.where(key.eq(previous.get()), repeats.get() + 1, 0))
                previous.set(key)
                with b.if_(repeats.get() >= _RUN, likely=False):
                    run(entry, key)
