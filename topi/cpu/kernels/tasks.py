"""A kernel's function: any number of threads call it, and each claims tasks until none is left."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from typing import NamedTuple

from topi.cpu.kernels.frame import Frame
from topi.cpu.llvm import POINTER, Array, Builder, Flag, Value, Variable
from topi.ir import BOOL, DType, Scalar, scalar
from topi.lowering.kernels import Kernel, parameter

Range = tuple[Value, Value]  # A start and a stop.

# `%words` are a task's three extents, and then the parameters. The word at `%stop` is set when the
# call is abandoned, and `%own` holds this thread's scratch memory.
HEADER = "define void @kernel(ptr %operands, ptr %words, ptr %shared, ptr %stop, ptr %own) nounwind"
# The words of `%shared`, which begin zeroed: the next ticket, and whether memory ran out. A chain
# also sets the ticket to stop at, the byte offset of the real shared words, the address to prefetch
# from, and the bytes to prefetch for each element.
TICKET, STARVED, LAST, MOVED, STREAM, PACE = range(6)
# On another cache line: whose turn it is, which turn is overdue, and the carry.
_TURN, _OVERDUE, _CARRY = 8, 9, 10
SHARED_WORDS = _CARRY

# LLVM's loop strength reduction takes time that is cubic in a loop's streams of memory, and with
# this many it has too few registers to gain anything.
_MANY_STREAMS = 12


class Task(NamedTuple):
    """One piece of a kernel's work: a range on each axis. `ticket` numbers it, INNER fastest."""

    frame: Frame
    outer: Range
    length: Range
    inner: Range
    ticket: Value
    shared: Array
    claim_next: Callable[[], Value]  # This thread's next ticket, if it is wanted early.
    parameters: Frame  # Knows the kernel's parameters alone. For use in the prologue.

    def bounds(self, axis: Scalar) -> Range:
        return (self.outer, self.length, self.inner)[axis.var.number]

    def each(self, *axes: Scalar) -> Iterator[Frame]:
        """Emit nested loops over the task's range on `axes`, and yield the frame of their body."""
        with ExitStack() as loops:
            at = {x: loops.enter_context(self.frame.b.loop(*self.bounds(x))) for x in axes}
            yield self.frame.at(at)

    def local(self, dtype: DType, count: Scalar) -> Array:
        """Return an array of `count` uninitialised elements of thread scratch, 64-byte aligned.

        `count` is an expression in the kernel's parameters, and may come to many megabytes. If no
        thread can get that much, the call raises MemoryError.
        """
        b = self.frame.b
        with b.prologue():
            nbytes = self.parameters.value(count) * dtype.itemsize
        return Array(b.buffer(nbytes), dtype)

    def await_turn(self, work: int) -> None:
        """Wait until all earlier tasks have called `pass_turn`. `work` sets how long to spin."""
        b, spins = self.frame.b, 10_000 + work // 32  # A few hundred microseconds at least.
        turn, stop = self.shared.address(_TURN), Value(b, "%stop", POINTER)
        b.call("opdef_await", None, turn, self.ticket, b.const(spins), stop)
        b.return_if(is_stopped(b))

    def carry(self, number: int, dtype: DType) -> Array:
        """Return shared slot `number`, which tasks hand on. Use it only after `await_turn`."""
        return self.shared.part(_CARRY + number, dtype)

    def pass_turn(self) -> None:
        self.shared.store_atomic(_TURN, self.ticket + 1, "release")


def is_stopped(b: Builder) -> Value:
    return Array.named(b, "%stop").load_atomic(0).ne(0)


def overdue_turn(shared: Array) -> Value:
    """One more than the ticket of the last task that kept another waiting, or 0."""
    return shared.load_atomic(_OVERDUE)


def _prefetcher(tickets: Array) -> Callable[[int], None]:
    """Return a function that emits, per vector, a prefetch of the memory that a chain chose."""
    cursor, pace = Variable(tickets.follow(STREAM).pointer), tickets.load(PACE)

    def prefetch(width: int) -> None:
        stream, count = Array(cursor.get(), BOOL), max(width // 16, 1)
        for k in range(count):
            stream.prefetch(pace * (k * 16), level=2)
        cursor.set(stream.address(pace * width))

    return prefetch


def has_many_streams(kernel: Kernel) -> bool:
    """Whether `kernel` has so many streams of memory that its loops need opaque counters.

    Accesses to one operand whose offsets differ by a constant count as one stream.
    """

    def varying(x: Scalar, args: tuple[Scalar, ...]) -> Scalar:
        kept = [arg for arg in args if arg.op != "const"]
        return kept[0] if x.op == "add" and len(kept) == 1 else scalar.rebuild(x, args)

    accesses = [(x.operand, x.args[0]) for x in scalar.walk(kernel.scalars()) if x.op == "load"]
    accesses += [(store.operand, store.offset) for store in kernel.stores]
    offsets = scalar.rewrite([offset for _, offset in accesses], varying)
    streams = {(operand, id(offset)) for (operand, _), offset in zip(accesses, offsets)}
    return len(streams) >= _MANY_STREAMS


def function(
    kernel: Kernel, run: Callable[[Task], None], stoppable: bool = False, prefetches: bool = False
) -> str:
    """Return the IR module of a kernel that claims tasks. `run` emits the code of one task.

    If `stoppable`, every loop ends as soon as the call is abandoned. If it `prefetches`, each
    vector also prefetches memory for the chain that the kernel is a part of.
    """
    b = Builder(opaque_counters=has_many_streams(kernel))
    b.stop = (lambda: is_stopped(b)) if stoppable else None
    table = Array.named(b, "%operands", POINTER)
    words, tickets = Array.named(b, "%words"), Array.named(b, "%shared")
    shared = Array.named(b, "%shared", BOOL).part(tickets.load(MOVED))
    classes = (Flag if k == kernel.fault else Array for k in range(len(kernel.operands)))
    operands = [cls(table.load(k), kernel.operands[k]) for k, cls in enumerate(classes)]
    with b.prologue():
        known = {parameter(k): words.load(3 + k) for k in range(kernel.num_parameters)}
    shape, extents = [words.load(k) for k in range(3)], [known[parameter(k)] for k in range(3)]
    counts = [b.where(n > size, (n + size - 1) // size, 1) for n, size in zip(extents, shape)]

    def claim() -> Value:
        drawn = tickets.update("add", TICKET, 1, "monotonic")
        return b.where(drawn < stop, drawn, total)

    def claim_next() -> Value:
        with b.if_(next_ticket.get().eq(ticket)):
            # A thread that kept another waiting shares its core, and would do so again. So it
            # claims no more tasks. In a chain it first finishes its block.
            next_ticket.set(total)
            with b.if_(overdue_turn(shared).ne(ticket + 1) | (tickets.load(LAST) > 0)):
                next_ticket.set(claim())
        return next_ticket.get()

    b.each_vector = _prefetcher(tickets) if prefetches else None
    total = counts[0] * counts[1] * counts[2]
    stop = b.where(tickets.load(LAST) > 0, tickets.load(LAST), total)
    next_ticket = Variable(claim())
    with b.while_(lambda: next_ticket.get() < total):
        ticket = next_ticket.get()
        above = ticket // counts[2]
        places = (above // counts[1], above % counts[1], ticket % counts[2])
        outer, length, inner = (
            (k * size, b.minimum((k + 1) * size, n)) for k, size, n in zip(places, shape, extents)
        )
        frame, parameters = Frame(b, operands, known), Frame(b, (), known)
        run(Task(frame, outer, length, inner, ticket, shared, claim_next, parameters))
        claim_next()
    for flag in (x for x in operands if isinstance(x, Flag)):
        flag.flush()
    if b.scratch_bytes:
        with b.prologue():  # A thread that gets no memory claims nothing.
            b.declare("noalias align 64 ptr @opdef_scratch(ptr, i64) nounwind")
            b.line(f"%scratch = call ptr @opdef_scratch(ptr %own, {b.scratch_bytes})")
            b.return_if(Value(b, "%scratch", POINTER).eq(0))
    return b.module(HEADER)


def share(
    b: Builder, source: str, operands: Sequence[Array], words: Sequence[Value], threads: int
) -> None:
    """From a kernel that has one thread, run the kernel in `source` on up to `threads` threads."""
    shared, stop, own = (Value(b, name, POINTER) for name in ("%shared", "%stop", "%own"))
    table, numbers = Array.of([x.pointer for x in operands]).pointer, Array.of(words).pointer
    job = Array.of([b.include(source), table, numbers, shared, stop]).pointer
    b.return_if(~b.call("opdef_share", b.const(False, BOOL), job, b.const(threads), shared, own))
