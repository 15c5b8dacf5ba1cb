"""Windows whose first element moves: a span of time, a window by key, or a length for each element.

Each series keeps the elements that a window can still reach in a queue. Where windows only move
forward the queue is two stacks: the older elements hold their suffixes, and the newer ones have one
running total. Where lengths vary, each element links to a later one and holds the total up to it,
and each window compresses the path of links that it followed. Nothing is ever subtracted.
"""

import operator
from collections.abc import Iterator
from itertools import accumulate

from topi.computes.loops.modifiers import is_within
from topi.cpu.kernels.frame import Frame, Values
from topi.cpu.kernels.heap import Block, HashTable, Heap
from topi.cpu.kernels.loops import side_by_side
from topi.cpu.kernels.tasks import Task
from topi.cpu.kernels.windows import Windows
from topi.cpu.llvm import BYTE, Array, Record, Value, Variable, Variables, copy
from topi.ir import scalar
from topi.ir.dtypes import BOOL, INT64, lowest
from topi.lowering.kernels import INNER, LENGTH, parameter, variables
from topi.lowering.keyed_kernels import DESCENDS, QueueKernel

_PROBES = 4  # How many of the oldest times are tested at once.
_AHEAD = 8  # Steps between the prefetch of a key's queue and its use.
PART = 1 << 16  # A series with times may be split among tasks at multiples of this length.


class _Queue(Windows):
    """The elements of one series from `head` up to `tail`, in a ring within the block `rings`.

    A node is a time or a link, then a total, and then the element if it may be needed again. Only
    a queue that is `linked` lets a window begin before an earlier one did.
    """

    kernel: QueueKernel

    def __init__(self, kernel: QueueKernel, lanes: Frame, rings: Block, linked: bool) -> None:
        super().__init__(kernel, lanes)
        b, count, self.rings, self.linked = lanes.b, len(kernel.start), rings, linked
        clock = INT64 if kernel.time is None else kernel.time.dtype
        earliest = b.const(lowest(clock), clock)
        places = Variables([*[b.const(0)] * 5, earliest]).each
        self.ring, self.mask, self.head, self.middle, self.tail, self.last = places
        self.newer, self.shown = Variables(self.start), Variables(self.start)
        shown = self.shown.each if kernel.exclusive else []
        self.fields = Variables([*places, self.tainted, *self.newer.each, *shown])
        self.copies = 1 + (kernel.lost is not scalar.FALSE)
        self.node = _record([earliest, *self.start * self.copies])
        self.totals, self.elements = slice(1, 1 + count), slice(1 + count, None)
        self.used, self.reserved = Variable(b.const(0)), Variable(b.const(0))  # Bytes of `rings`.

    def at(self, k: Value) -> Value:
        return self.rings.address(self.ring.get() + (k & self.mask.get()) * self.node.nbytes)

    def element(self, position: Value) -> Values:
        return self.node.load(self.at(position))[self.elements]

    def drop(self, time: Value, reach: Value) -> None:
        """Drop the elements that are more than `reach` before `time`."""
        b, head = self.b, self.head
        if self.kernel.time is None:
            head.set(b.where(time - head.get() > reach, time - reach, head.get()))
            return

        # The element's own time ends the search. Several are tried at once, with no branch.
        self.node.at(self.at(self.tail.get())).store(0, [time])
        dropped = Variable(b.const(_PROBES))
        with b.while_(lambda: b.intrinsic("expect", dropped.get().eq(_PROBES), False)):
            times = (self.node.load(self.at(head.get() + k))[0] for k in range(_PROBES))
            too_old = (~_within(self.lanes, x, time, reach) for x in times)
            dropped.set(sum(x.astype(INT64) for x in accumulate(too_old, operator.and_)))
            head.set(head.get() + dropped.get())

    def push(self, time: Value, element: Values) -> None:
        b, tail, kernel = self.b, self.tail.get(), self.kernel
        node = tail + 1 if self.linked else time, *[*element] * self.copies
        self.node.at(self.at(tail)).store(0, node)
        if not self.linked and kernel.lost is not scalar.TRUE:
            with b.if_(self.middle.get().eq(tail), likely=False) as otherwise:
                self.newer.set(element)
                otherwise()
                self.newer.set(self.combine(self.newer.get(), element))
        self.tail.set(tail + 1)

    def _grow(self) -> None:
        """Move the queue to a ring twice as long. The abandoned rings add up to less than that."""
        b, ring, mask = self.b, self.used.get(), self.mask.get() << 1 | 3
        self.used.set(ring + (mask + 1) * self.node.nbytes)
        with b.if_(self.used.get() > self.reserved.get()):
            self.reserved.set(2 * self.used.get())
            self.rings.resize(self.reserved.get())
        with b.loop(self.head.get(), self.tail.get()) as k:
            target = self.rings.address(ring + (k & mask) * self.node.nbytes)
            copy(target, self.at(k), self.node.nbytes)
        self.ring.set(ring)
        self.mask.set(mask)

    def total(self, first: Value) -> Values:
        """Total the elements from `first` on, and again in order if regrouping overflowed."""
        if self.kernel.lost is scalar.TRUE:
            return self.in_order(first, self.tail.get())
        total = Variables(self._by_links(first) if self.linked else self._by_stacks())
        if self.kernel.lost is not scalar.FALSE:
            self.repair(total, first, self.tail.get())
        return total.get()

    def _by_stacks(self) -> Values:
        b, head, tail, total = self.b, self.head.get(), self.tail.get(), Variables(self.start)
        with b.if_(head >= self.middle.get(), likely=False):
            total.set(self.node.load(self.at(tail - 1))[self.totals])
            with b.loop(2, tail - head + 1) as back:
                self._prepend(self.at(tail - back), total)
            self.middle.set(tail)
        total.set(self.node.load(self.at(head))[self.totals])
        with b.if_(self.middle.get() < tail, likely=True):
            total.set(self.combine(total.get(), self.newer.get()))
        return total.get()

    def _by_links(self, first: Value) -> Values:
        """Total from `first` on: follow and reverse the links, then combine on the way back."""
        b, tail, node = self.b, self.tail.get(), self.node
        here, back = Variable(first), Variable(b.const(-1))

        def relinked(k: Value, link: Value) -> Value:
            old = node.load(self.at(k))[0]
            node.at(self.at(k)).store(0, [link])
            return old

        with b.while_(lambda: node.load(self.at(here.get()))[0] < tail):
            k = here.get()
            here.set(relinked(k, back.get()))
            back.set(k)
        total = Variables(node.load(self.at(here.get()))[self.totals])
        with b.while_(lambda: back.get() >= 0):
            self._prepend(self.at(back.get()), total)
            back.set(relinked(back.get(), tail))
        return total.get()

    def _prepend(self, address: Value, total: Variables) -> None:
        """Combine the total of the node at `address` with `total`, and store that in both."""
        total.set(self.combine(self.node.load(address)[self.totals], total.get()))
        self.node.at(address, first=1).store(0, total.get())

    def step(self, at: Frame, reach: Value) -> Frame:
        """Push the element of frame `at`, and return `at` with its window's total as the state."""
        b, kernel, last = self.b, self.kernel, self.last.get()
        time = self.tail.get() if kernel.time is None else at.value(kernel.time)
        element, length = at.vectors(kernel.elements), at.value(kernel.window)

        def total() -> Values:
            head = self.head.get()
            first = self.tail.get() - length if self.linked else head
            return self.total(b.where(first > head, first, head))

        with b.if_(self.tail.get() - self.head.get() >= self.mask.get(), likely=False):
            self._grow()
        counted = kernel.time is None and not self.linked
        self.drop(time, length - int(not kernel.exclusive) if counted else reach)
        if kernel.exclusive:
            with b.if_(time > last):  # Elements of one time have one window.
                self.shown.set(self.start)
                with b.if_(self.head.get() < self.tail.get()):
                    self.shown.set(total())
        self.push(time, element)
        self.last.set(time)
        shown = self.shown.get() if kernel.exclusive else total()
        return at.given(state=shown).at({DESCENDS: time < last})


def _within(frame: Frame, *operands: Value) -> Value:
    """Emit `is_within` for an early time, a late time and a reach."""
    return frame.given(time=operands).value(is_within(*variables("time", operands)))


def _record(like: Values) -> Record:
    return Record([(x.dtype, x.lanes) for x in like])


def in_queues(kernel: QueueKernel, width: int, task: Task) -> None:
    """Emit a task, with a series per lane. Lanes lie on INNER and share keys and windows."""
    b = task.frame.b
    for lanes in side_by_side(task, INNER, width, ()):
        reach = lanes.at({LENGTH: b.const(0)}).value(kernel.window)
        if not kernel.varies:
            _walk(kernel, task, lanes, reach, linked=False)
            continue
        longest, goes_back = _survey(kernel, lanes, reach)
        with b.if_(goes_back) as otherwise:
            _walk(kernel, task, lanes, longest - int(not kernel.exclusive), linked=True)
            if kernel.key is None:
                otherwise()
                _walk(kernel, task, lanes, reach, linked=False)


def _survey(kernel: QueueKernel, lanes: Frame, first: Value) -> tuple[Value, Value]:
    """Find a series' longest window, and whether any may begin before its predecessor does."""
    b = lanes.b
    found = Variables([first, first, b.const(kernel.key is not None, BOOL)])
    with b.loop(1, lanes.value(parameter(1))) as t:
        (longest, before, goes_back), own = found.get(), lanes.at({LENGTH: t}).value(kernel.window)
        found.set([b.where(own > longest, own, longest), own, goes_back | (own - 1 > before)])
    return found.get()[0], found.get()[2]


def _walk(kernel: QueueKernel, task: Task, lanes: Frame, reach: Value, linked: bool) -> None:
    """Emit the loop over a vector of series. No window goes further back than `reach`."""
    b, length, heap = lanes.b, lanes.value(parameter(1)), Heap(task)
    queue = _Queue(kernel, lanes, Block(heap), linked)
    fields, empty = queue.fields, queue.fields.get()
    entry = _record(empty)
    table = None if kernel.key is None else HashTable(heap, entry.nbytes, length)

    def visit(table: HashTable, t: Value) -> Value:
        """Load the queue of the key at step `t` into `queue`, and return its entry's address."""
        assert kernel.key is not None
        key = lanes.at({LENGTH: t}).value(kernel.key)
        address = table.find(key, lambda new: entry.at(new).store(0, empty))
        fields.set(entry.load(address))
        return address

    with heap.held():
        if table:
            table.clear()
        for begin, first, stop in _stretches(kernel, task, lanes, reach):
            queue.used.set(0)
            fields.set(empty)
            with b.loop(begin, stop) as t:
                if table:
                    visit(table, b.minimum(t + _AHEAD, stop - 1))
                    for end in (queue.head.get(), queue.head.get() + _PROBES, queue.tail.get()):
                        Array(queue.at(end), BYTE).prefetch(b.const(0))
                    address = visit(table, t)
                at = queue.step(queue.lanes.at({LENGTH: t}), reach)
                if table:
                    entry.at(address).store(0, fields.get())
                with b.if_(t >= first):
                    at.store(kernel.stores)


def _stretches(
    kernel: QueueKernel, task: Task, lanes: Frame, reach: Value
) -> Iterator[tuple[Value, Value, Value]]:
    """Loop over a task's stretches of LENGTH. Yield where reading and writing begin, and the stop.

    A series in time is cut into parts. A stretch runs from one part whose first window lies within
    the part before it to the next such part. So no element is read more than twice.
    """
    b, length, time = lanes.b, lanes.value(parameter(1)), kernel.time
    if kernel.key is not None or time is None:
        yield b.const(0), b.const(0), length
        return

    def reaches(early: Value, late: Value) -> Value:
        ends = (b.minimum(b.where(t < 0, 0, t), length - 1) for t in (early, late))
        first, last = (lanes.at({LENGTH: t}).value(time) for t in ends)
        return _within(lanes, first, last, reach)

    with b.loop(*task.length, PART) as first, b.if_(first.eq(0) | ~reaches(first - PART, first)):
        begin, stop = Variable(first - (first > 0).astype(INT64)), Variable(first + PART)
        with b.while_(lambda: (begin.get() > 0) & reaches(begin.get(), first)):
            begin.set(begin.get() - 1)
        with b.while_(lambda: (stop.get() < length) & reaches(stop.get() - PART, stop.get())):
            stop.set(stop.get() + PART)
        yield begin.get(), first, b.minimum(stop.get(), length)
