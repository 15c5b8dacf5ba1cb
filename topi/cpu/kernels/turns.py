"""Loops down a tall, narrow array, whose threads take turns along LENGTH.

Threads that split each row would write to one page, and each one's prefetcher would take the
other's lines. Here one thread takes its steps while the others bring theirs into cache. Nothing is
regrouped, so this also serves a recurrence.
"""

from collections.abc import Iterator, Sequence

from topi.cpu.kernels.frame import is_unit
from topi.cpu.kernels.recurrences import Block
from topi.cpu.kernels.tasks import Task
from topi.cpu.llvm.memory import BYTE, CACHE_LINE, Arrays
from topi.ir import scalar
from topi.ir.dtypes import INT64
from topi.ir.scalar import TRUE, Scalar
from topi.lowering.kernels import INNER, LENGTH, OUTER, RecurKernel, parameter, stride

_PADDED = CACHE_LINE  # Lanes that the states are padded to, so that each fills whole lines.
_SPACING = 8  # Words that keep the states off the line that the waiting threads read.
_STEPS = 4  # The steps that a vector takes at a time. More could crowd one cache set.
_NARROW_STEPS = 16
_TURN_WORK = 1 << 20  # Roughly the work of one task.


def words(start: Sequence[Scalar], inner: int) -> int:
    """The number of 64-bit words that a task hands to the next: the states of `inner` series."""
    return _SPACING + -(-inner // _PADDED) * _PADDED // 8 * sum(x.dtype.itemsize for x in start)


def turns(kernel: RecurKernel, width: int, task: Task) -> None:
    """Emit a task: some steps of all of INNER, on states in the memory that tasks share."""
    b, shared = task.frame.b, task.carry(_SPACING, INT64)
    states, offset, lanes = [], b.const(0), (task.inner[1] + _PADDED - 1) & -_PADDED
    for x in kernel.start:
        states.append(shared.part(offset, x.dtype))
        offset += lanes // 8 * x.dtype.itemsize
    block = Block(kernel, width, task, task.frame.at({OUTER: task.outer[0]}), Arrays(states))
    _touch(kernel, task)
    task.await_turn(_TURN_WORK)
    with b.if_(task.length[0].eq(0)):
        block.start()
    block.advance(b.where(task.inner[1] <= 2 * width, _NARROW_STEPS, _STEPS))
    with b.if_(task.length[1].eq(task.frame.value(parameter(1)))):
        block.finish()
    task.pass_turn()


def _touch(kernel: RecurKernel, task: Task) -> None:
    """Load one byte of each cache line that the task streams through.

    Where it will store, that byte is stored again, which also has the system map a new page.
    """
    b, row = task.frame.b, task.frame.at({OUTER: task.outer[0]})
    streams = [(row.operands[k], offset, written) for k, offset, written in _streams(kernel)]
    step = CACHE_LINE // max((array.dtype.itemsize for array, _, _ in streams), default=1)
    with b.loop(*task.length) as t, b.loop(*task.inner, step) as i:
        at = row.at({LENGTH: t, INNER: i})
        for array, offset, written in streams:
            address = array.address(at.value(offset))
            byte = b.value(f"load volatile i8, {address}", BYTE)
            if written:
                b.line(f"store volatile {byte}, {address}")


def _streams(kernel: RecurKernel) -> Iterator[tuple[int, Scalar, bool]]:
    """(operand, offset, whether it is written) for each access that surely walks through memory."""
    accesses = [(x.operand, x.args[0], x.args[1], False) for x in kernel.nodes() if x.op == "load"]
    accesses += [(x.operand, x.offset, x.guard, True) for x in kernel.stores]
    for operand, offset, guard, written in accesses:
        indexed = all(x.op != "load" for x in scalar.walk([offset]))
        indexed &= all(label.role != "state" for label in offset.free)
        moves = LENGTH.var in offset.free and is_unit(stride(offset, INNER))
        if guard is TRUE and indexed and moves:
            yield operand, offset, written
