"""Scans and reductions along contiguous rows, where INNER is one and vectors run along LENGTH."""

from collections.abc import Sequence

from topi import scalar
from topi.cpu.builder import Variable
from topi.cpu.frame import Frame
from topi.cpu.loops import roots_of, sweep
from topi.cpu.monoid import Carry, Monoid
from topi.cpu.tasks import Span, Task
from topi.cpu.tiles import Tile
from topi.lowering.kernels import INNER, LENGTH, OUTER, ScanKernel, parameter


def rows(kernel: ScanKernel, width: int, plain: Sequence[str], task: Task, tile: int = 0) -> None:
    """One pass over each row: a prefix within each vector, and one carry from vector to vector.

    With a `tile`, it groups as threads do that share the row in tiles of that size.
    """
    b = task.frame.b
    monoid = Monoid(kernel, plain, task.frame)

    def scan(span: Span, carry: Carry, earlier: Carry | None = None) -> None:
        def body(lanes: Frame) -> None:
            scanned = monoid.scan(lanes, carry)
            emit(lanes, earlier.before(scanned) if earlier else scanned)

        sweep(row, LENGTH, span, width, [*kernel.elements, *roots_of(kernel.stores)], body)

    with b.loop(*task.outer) as o:
        row = task.frame.at({OUTER: o, INNER: b.const(0)})
        start = row.values(kernel.start)
        total = Carry(monoid, start if kernel.seeded else None, width)
        emit = monoid.emitter(start, width)
        if tile:
            with b.loop(*task.length, tile) as t:
                own = Carry(monoid, None, width)
                scan((t, b.minimum(t + tile, task.length[1])), own, total)
                total.set(total.before(own.get()))
        else:
            scan(task.length, total)
        row.at(zip(monoid.state, (x.lane(0) for x in total.get()))).store(kernel.finals)


def tiled(
    method: type[Tile], kernel: ScanKernel, width: int, plain: Sequence[str], task: Task
) -> None:
    """Each tile is folded on its own, takes the carry, passes it on, and only then is written.

    A task is whole rows, or one tile of a row that threads share: the same tiles either way.
    """
    b = task.frame.b
    monoid = Monoid(kernel, plain, task.frame)
    tile, length = method(monoid, width), task.frame.value(parameter(1))
    handed = [task.carry(k, x.dtype) for k, x in enumerate(monoid.state)]
    shared = task.length[1] - task.length[0] < length

    with b.loop(*task.outer) as o:
        row = task.frame.at({OUTER: o, INNER: b.const(0)})
        start = row.values(kernel.start)
        carry = Carry(monoid, start if kernel.seeded else None)
        with b.loop(*task.length, tile.size(kernel)) as t:
            span = t, b.minimum(t + tile.size(kernel), task.length[1])
            total = tile.fold(row, span)
            with b.if_(shared):
                task.await_turn(tile.size(kernel) * scalar.cost(kernel.scalars()))
                with b.if_(t > 0):
                    carry.set([array.load(0) for array in handed])
            previous, incoming = monoid.choose(t > 0, carry.get(), start), carry.copy()
            carry.set(incoming.before(tile.settle(row, span, incoming, total)))
            ahead = Variable(b.const(tile.size(kernel)))
            with b.if_(shared):
                for array, value in zip(handed, carry.get()):
                    array.store(0, value)
                task.pass_turn()
                ahead.set((task.claim_next() - task.ticket) * tile.size(kernel))
            last = tile.write(row, span, incoming, previous, ahead.get()) or carry.get()
            with b.if_(span[1].eq(length)):
                row.at(zip(monoid.state, last)).store(kernel.finals)
