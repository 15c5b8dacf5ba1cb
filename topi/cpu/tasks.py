"""A kernel's function: any number of threads call it, and each claims boxes until none is left."""

from collections.abc import Callable
from typing import NamedTuple

from topi.cpu.builder import POINTER, Builder, Value, Variable
from topi.cpu.frame import Frame
from topi.cpu.memory import Array
from topi.dtypes import INT64
from topi.lowering.kernels import Kernel, parameter

Span = tuple[Value, Value]

# `%words` are the box's three extents and then the parameters. `%shared` is zeroed memory: the next
# ticket, then on a cache line of its own whose turn it is.
_HEADER = "define void @kernel(ptr %operands, ptr %words, ptr %shared) nounwind"
_TURN = 8


class Task(NamedTuple):
    """Box number `ticket`. Boxes are numbered with INNER fastest, and claimed in order."""

    frame: Frame
    outer: Span
    length: Span
    inner: Span
    ticket: Value
    turn: Value
    scratch: Value

    def await_turn(self) -> None:
        """Wait until every earlier task has passed its turn on."""
        self.frame.b.call("opdef_await", None, self.turn, self.ticket)

    def pass_turn(self) -> None:
        self.frame.b.line(f"store atomic {self.ticket + 1}, {self.turn} release, align 8")


def function(kernel: Kernel, run: Callable[[Task], None]) -> str:
    """The module in which `run` emits the code of one task. Scratch follows the operands."""
    b = Builder()
    table = Array(Value(b, "%operands", POINTER), POINTER)
    words, shared = (Array(Value(b, name, POINTER), INT64) for name in ("%words", "%shared"))
    operands = [Array(table.load(k), dtype) for k, dtype in enumerate(kernel.operands)]
    known = {parameter(k): words.load(3 + k) for k in range(kernel.num_parameters)}
    box, extents = [words.load(k) for k in range(3)], [known[parameter(k)] for k in range(3)]
    counts = [b.where(n > size, (n + size - 1) // size, 1) for n, size in zip(extents, box)]

    def claim() -> Value:
        return b.value(f"atomicrmw add {shared.pointer}, i64 1 monotonic", INT64)

    next_ticket = Variable(claim())
    with b.while_(lambda: next_ticket.get() < counts[0] * counts[1] * counts[2]):
        ticket = next_ticket.get()
        above = ticket // counts[2]
        places = (above // counts[1], above % counts[1], ticket % counts[2])
        outer, length, inner = (
            (k * size, b.minimum((k + 1) * size, n)) for k, size, n in zip(places, box, extents)
        )
        frame, scratch = Frame(b, operands, known), table.load(len(operands))
        run(Task(frame, outer, length, inner, ticket, shared.address(_TURN), scratch))
        next_ticket.set(claim())
    return b.module(_HEADER)
