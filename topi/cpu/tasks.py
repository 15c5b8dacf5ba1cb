"""A kernel's function: any number of threads call it, and each claims boxes until none is left."""

from collections.abc import Callable
from typing import NamedTuple

from topi.cpu.builder import POINTER, Builder, Value, Variable
from topi.cpu.frame import Frame
from topi.cpu.memory import Array
from topi.dtypes import INT64, DType
from topi.lowering.kernels import Kernel, parameter

Span = tuple[Value, Value]

# `%words` are the box's three extents and then the parameters. `%shared` begins zeroed: the next
# ticket, then on another cache line whose turn it is, which turn is overdue, and the carry.
_HEADER = "define void @kernel(ptr %operands, ptr %words, ptr %shared) nounwind"
_TURN, _OVERDUE, _CARRY = 8, 9, 10


class Task(NamedTuple):
    """Box number `ticket`. Boxes are numbered with INNER fastest, and claimed in order."""

    frame: Frame
    outer: Span
    length: Span
    inner: Span
    ticket: Value
    shared: Array
    claim_next: Callable[[], Value]  # This thread's next ticket, if it is wanted early.

    def await_turn(self, work: int) -> None:
        """Wait until every earlier task, of this much `work`, has passed its turn on."""
        b, spins = self.frame.b, 10_000 + work // 32  # A few hundred microseconds at least.
        b.call("opdef_await", None, self.shared.address(_TURN), self.ticket, b.const(spins))

    def carry(self, number: int, dtype: DType) -> Array:
        """Where the task whose turn it is finds and leaves a value."""
        return Array(self.shared.address(_CARRY + number), dtype)

    def pass_turn(self) -> None:
        turn = self.shared.address(_TURN)
        self.frame.b.line(f"store atomic {self.ticket + 1}, {turn} release, align 8")


def function(kernel: Kernel, run: Callable[[Task], None]) -> str:
    """The module in which `run` emits the code of one task."""
    b = Builder()
    table = Array(Value(b, "%operands", POINTER), POINTER)
    words, shared = (Array(Value(b, name, POINTER), INT64) for name in ("%words", "%shared"))
    operands = [Array(table.load(k), dtype) for k, dtype in enumerate(kernel.operands)]
    known = {parameter(k): words.load(3 + k) for k in range(kernel.num_parameters)}
    box, extents = [words.load(k) for k in range(3)], [known[parameter(k)] for k in range(3)]
    counts = [b.where(n > size, (n + size - 1) // size, 1) for n, size in zip(extents, box)]

    def claim() -> Value:
        return b.value(f"atomicrmw add {shared.pointer}, i64 1 monotonic", INT64)

    def claim_next() -> Value:
        with b.if_(next_ticket.get().eq(ticket)):
            # A thread that kept another waiting has lost its core to something, and would do so
            # again. It leaves the rest to that other thread.
            overdue = f"load atomic i64, {shared.address(_OVERDUE)} monotonic, align 8"
            next_ticket.set(total)
            with b.if_(b.value(overdue, INT64).ne(ticket + 1)):
                next_ticket.set(claim())
        return next_ticket.get()

    next_ticket, total = Variable(claim()), counts[0] * counts[1] * counts[2]
    with b.while_(lambda: next_ticket.get() < total):
        ticket = next_ticket.get()
        above = ticket // counts[2]
        places = (above // counts[1], above % counts[1], ticket % counts[2])
        outer, length, inner = (
            (k * size, b.minimum((k + 1) * size, n)) for k, size, n in zip(places, box, extents)
        )
        run(Task(Frame(b, operands, known), outer, length, inner, ticket, shared, claim_next))
        claim_next()
    return b.module(_HEADER)
