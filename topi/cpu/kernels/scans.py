"""Scans and reductions along contiguous rows, where INNER is one and vectors run along LENGTH."""

from collections.abc import Sequence
from functools import lru_cache

import attrs

from topi.cpu.kernels.loops import step_roots, sweep
from topi.cpu.kernels.monoid import Carry, Combiner, Doubts, Output
from topi.cpu.kernels.tasks import Range, Task
from topi.cpu.kernels.tiles import Tile
from topi.cpu.llvm import Arrays, Variable
from topi.ir import scalar
from topi.lowering.kernels import INNER, LENGTH, OUTER, CompactKernel, Kernel, ScanKernel, parameter


@lru_cache(maxsize=64)
def as_fold(kernel: Kernel) -> ScanKernel:
    """Return `kernel` as a scan. A compaction becomes a count of its mask, keeping its stores."""
    if isinstance(kernel, CompactKernel):
        return attrs.evolve(kernel.as_scan(), stores=kernel.stores)
    assert isinstance(kernel, ScanKernel)
    return kernel


def rows(kernel: ScanKernel, width: int, task: Task, plain: Sequence[str], tile: int) -> None:
    """Emit a scan of each row: scan within each vector, and carry the total to the next.

    With a nonzero `tile`, operations are grouped as in `tiled`, so the bits are the same.
    """
    b = task.frame.b
    monoid = Combiner(kernel, plain, task.frame)

    def scan(bounds: Range, carry: Carry, earlier: Carry | None = None) -> None:
        for lanes in sweep(row, LENGTH, bounds, width, step_roots(kernel)):
            doubts, incoming = Doubts(monoid, width), carry.copy(width)
            doubts.clear()
            scanned = monoid.scan(lanes, carry, doubts)
            shown = earlier.before(scanned) if earlier else scanned
            output.write(lanes, shown, doubts.fail(incoming), None if earlier else carry)

    with b.loop(*task.outer) as o:
        row = task.frame.at({OUTER: o, INNER: b.const(0)})
        start = row.values(kernel.start)
        total = Carry(monoid, start if kernel.seeded else None, width)
        output = Output(monoid, start, width)
        if tile:
            with b.loop(*task.length, tile) as t:
                own, stop = Carry(monoid, None, width), b.minimum(t + tile, task.length[1])
                scan((t, stop), own, total)
                moved = total.before(own.get())
                total.set(b.choose(monoid.overflows(total, moved), output.last(stop), moved))
        else:
            scan(task.length, total)
        row.given(state=[x.lane(0) for x in total.get()]).store(kernel.final_stores)


def tiled(
    method: type[Tile], kernel: ScanKernel, width: int, task: Task, plain: Sequence[str], tile: int
) -> None:
    """Emit a scan in tiles: `method` folds each, takes the carry, passes it on, and then writes.

    A task is whole rows, or one tile of a row that threads share: the same tiles either way. If the
    carry overflows or the tile is doubtful, it is written first, and passes on its last result.
    """
    b = task.frame.b
    monoid = Combiner(kernel, plain, task.frame)
    tiles, length = method(monoid, width, tile), task.frame.value(parameter(1))
    handed = Arrays(task.carry(k, dtype) for k, dtype in enumerate(monoid.dtypes))
    shared = task.length[1] - task.length[0] < length

    def pass_on(carry: Carry) -> None:
        with b.if_(shared):
            handed.store(0, carry.get())
            task.pass_turn()

    with b.loop(*task.outer) as o:
        row = task.frame.at({OUTER: o, INNER: b.const(0)})
        start = row.values(kernel.start)
        carry = Carry(monoid, start if kernel.seeded else None)
        with b.loop(*task.length, tile) as t:
            bounds = t, b.minimum(t + tile, task.length[1])
            total = tiles.fold(row, bounds)
            with b.if_(shared):
                task.await_turn(tile * scalar.cost(kernel.scalars()))
                with b.if_(t > 0):
                    carry.set(handed.load(0))
            previous, incoming = b.choose(t > 0, carry.get(), start), carry.copy()
            tiles.doubtful = tiles.doubts.fail(incoming)
            carry.absorb(total)
            tiles.settle(row, bounds, incoming, carry)
            overflows = monoid.overflows(incoming, carry.get()) | tiles.doubtful
            with b.if_(~overflows):
                pass_on(carry)
            ahead = Variable(b.const(tile))
            with b.if_(shared):
                ahead.set((task.claim_next() - task.ticket) * tile)
            last = tiles.write(row, bounds, incoming, previous, ahead.get()) or carry.get()
            with b.if_(overflows):
                carry.set(last)
                pass_on(carry)
            with b.if_(bounds[1].eq(length)):
                row.given(state=last).store(kernel.final_stores)
