"""A chain of kernels as one: each thread takes a block of rows through all the parts in turn.

The parts are compiled as they would be alone. One `driver`, which serves every chain, gives each
the tickets of the tasks that make up a block, and a buffer in place of each tensor between them.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

from topi.backend import BUFFER, Launch, Place
from topi.cpu.kernels import tasks
from topi.cpu.llvm import CACHE_LINE, POINTER, Array, Builder, Value, Variable
from topi.cpu.partitions import Partition, round_up
from topi.ir import BOOL, INT64
from topi.lowering.kernels import LENGTH, OUTER, MapKernel

_BLOCK_BYTES = 1 << 17  # The most that a part may touch in one block. It fits the L2 cache.
_LONG_ROW_BYTES = 1 << 20  # A longer row is cut into blocks, if no part needs all of it first.
_MAX_BLOCK_BYTES = 1 << 23  # No cache would hold a larger block for each thread.
_CACHED_BLOCKS = 8  # Data of at most this many blocks are assumed to be cached, and not prefetched.
_SMALLEST_TASK = 128  # Elements. For fewer, claiming a task costs more than the cache saves.
_BALANCE = 0.8  # The least share of the threads' time that a division into whole rows must use.
_PART_WORDS = 10  # The words in a part's description that come before its operands.
_LINE = 8  # Words in a cache line.
Cutter = Callable[[Launch, int], Partition]  # It is given the most threads.


class _Part(NamedTuple):
    """One kernel of a chain, with its partition `cut` and its tasks per block and per series.

    It prefetches a block of the operand `stream`, if any, `ahead` blocks after the current one.
    """

    cut: Partition
    per_block: int
    per_series: int = 1 << 62
    stream: Place | None = None
    ahead: int = 0


class Blocks(NamedTuple):
    """How a chain is cut up: `series` stretches of `length` units each, `size` units to a block.

    Either a unit is a row and there is one series, or a unit is an element and each row a series.
    A thread claims `claimed` blocks at a time.
    """

    parts: Sequence[_Part]
    series: int
    length: int
    size: int
    claimed: int
    threads: int


def divide(
    launches: Sequence[Launch], rows: int, streams: bool, partition: Cutter, limit: int
) -> Blocks | None:
    """Cut a chain into blocks for up to `limit` threads. None if its parts run better apart."""
    if any(x.kernel.schedule and x.kernel.schedule.threads for x in launches):
        return None
    alone = [partition(launch, limit) for launch in launches]
    threads = max(cut.threads for cut in alone)
    row_bytes = max(_row_bytes(launch, rows) for launch in launches)
    if streams and row_bytes > _LONG_ROW_BYTES:
        # With more threads than rows, a loop is cut into tiles that hand their carry on.
        cuts = [partition(launch, rows + 1) for launch in launches]
        if blocks := _along_rows(launches, cuts, rows, threads):
            return blocks
    cuts = [partition(launch, 1) for launch in launches]
    grain = max(map(_grain, launches, cuts))
    size = min(max(_BLOCK_BYTES // row_bytes, 1), -(-rows // (4 * threads if threads > 1 else 1)))
    size = -(-(1 << size.bit_length() - 1) // grain) * grain if size < rows else rows
    if size * row_bytes > _MAX_BLOCK_BYTES:
        return None
    count = -(-rows // size)
    if rows < _BALANCE * size * threads * -(-count // threads) and threads > 1:
        return None
    parts = [_across_rows(launch, cut, rows, size) for launch, cut in zip(launches, cuts)]
    if any(x.per_block > 1 and math.prod(x.cut.task_shape) < _SMALLEST_TASK for x in parts):
        return None
    if count > _CACHED_BLOCKS and size * row_bytes <= 2 * _BLOCK_BYTES:
        parts = _prefetching(launches, parts, rows)
    return Blocks(parts, 1, rows, size, max(count // (16 * threads), 1), threads)


def _grain(launch: Launch, cut: Partition) -> int:
    """The number of rows that one vector of this kernel spans."""
    across = LENGTH if isinstance(launch.kernel, MapKernel) else OUTER
    return cut.loops.width if any(axis is across for axis in cut.loops.axes) else 1


def _row_bytes(launch: Launch, rows: int) -> int:
    """Estimate the bytes that `launch` touches for one of its `rows` rows."""
    count = math.prod(launch.parameters[:3])
    widths = zip(launch.kernel.operands, launch.operands)
    # The size of a strided input is not known.
    return max(sum(x.nbytes or count * dtype.itemsize for dtype, x in widths) // rows, 1)


def _across_rows(launch: Launch, cut: Partition, rows: int, size: int) -> _Part:
    """Reshape the tasks of `cut` so that a whole number of them fills a block of `size` rows."""
    outer, length, inner = launch.parameters[:3]
    count = outer * length * inner // rows * size
    if not isinstance(launch.kernel, MapKernel):
        shape = count // (length * inner), length, cut.task_shape[2]
        return _Part(cut._replace(task_shape=shape), -(-inner // shape[2]))
    if count % (length * inner) == 0:
        shape = count // (length * inner), length, inner
    elif count % inner == 0:
        shape = 1, count // inner if outer == 1 else math.gcd(count // inner, length), inner
    else:
        shape = 1, 1, count if outer * length == 1 else math.gcd(count, inner)
    return _Part(cut._replace(task_shape=shape), count // math.prod(shape))


def _prefetching(launches: Sequence[Launch], parts: list[_Part], rows: int) -> list[_Part]:
    """Give each of the busiest `parts` one large operand to prefetch while it computes."""
    counts = [math.prod(launch.parameters[:3]) for launch in launches]
    first_use = {x: k for k, launch in reversed([*enumerate(launches)]) for x in launch.operands}
    large = (x for x in first_use if x.array != BUFFER and x.nbytes >= max(counts))
    full = (k for k, count in enumerate(counts) if count == max(counts))
    busiest = sorted(full, key=lambda k: -parts[k].cut.work)
    for k, x in zip(busiest, sorted(large, key=first_use.__getitem__)):
        cut = parts[k].cut._replace(loops=parts[k].cut.loops._replace(prefetches=True))
        parts[k] = parts[k]._replace(cut=cut, stream=x, ahead=int(first_use[x] <= k))
    return parts


def _along_rows(
    launches: Sequence[Launch], cuts: Sequence[Partition], rows: int, threads: int
) -> Blocks | None:
    """Cut each row into blocks as long as the parts' longest tile. None if a part cannot fit."""
    length = math.prod(launches[0].parameters[:3]) // rows
    tiles = [cut.task_shape[1] if cut.carries else 0 for cut in cuts]
    size, parts = max(tiles), []
    for launch, cut, tile in zip(launches, cuts, tiles):
        if tile and size % tile == 0:
            parts.append(_Part(cut, size // tile, -(-length // tile)))
        elif size and isinstance(launch.kernel, MapKernel) and launch.parameters[2] == length:
            parts.append(_Part(cut._replace(task_shape=(1, 1, size)), 1, -(-length // size)))
        else:
            return None
    return Blocks(parts, rows, length, size, 1, threads)


def arguments(
    blocks: Blocks, launches: Sequence[Launch], functions: Sequence[Any]
) -> tuple[int, list[Place], list[Any], int]:
    """Return the number of shared words, the operands, the words and the buffer bytes of `driver`.

    The code of `launches` is at the addresses `functions`.
    """
    places = dict.fromkeys(x for launch in launches for x in launch.operands)
    operands = [x for x in places if x.array != BUFFER]
    sources = {x: (k, 0, 0) for k, x in enumerate(operands)}
    nbytes = round_up(8 * max(len(x.operands) for x in launches), CACHE_LINE)  # A part's pointers.
    for x in (x for x in places if x.array == BUFFER):
        unit = x.nbytes // (blocks.series * blocks.length)
        sources[x] = BUFFER, nbytes, unit
        nbytes += round_up(unit * blocks.size, CACHE_LINE)
    words = [blocks.series, blocks.length, blocks.size, blocks.claimed, nbytes]
    shared = _LINE
    for launch, part, function in zip(launches, blocks.parts, functions):
        own = part.cut.words(launch.parameters)
        words += function, part.per_block, part.per_series, shared, len(launch.operands), len(own)
        x = part.stream or operands[0]
        unit, pace = x.nbytes // blocks.length, x.nbytes // math.prod(launch.parameters[:3])
        words += operands.index(x), part.ahead * unit * blocks.size, unit, pace
        words += [*(n for x in launch.operands for n in sources[x]), *own]
        shared += round_up(tasks.SHARED_WORDS + part.cut.carries, _LINE)
    return shared, operands, [*words, 0], nbytes


@cache
def driver() -> str:
    """Return the LLVM IR of the kernel that runs any chain.

    Its words are four numbers of `Blocks`, the buffers' bytes, the parts, and a 0. A part has its
    function, its tasks per block and per series, where its shared words begin, and its numbers of
    operands and of words. Then come the memory that it prefetches, the bytes of that for each
    element, its operands, and its own words. Three words name memory: one of the chain's operands
    or else the buffers, an offset, and the bytes per unit.
    """
    b = Builder()
    words, shared = Array.named(b, "%words"), Array.named(b, "%shared")
    tickets = Array(b.stack("[6 x i64]"), INT64)  # Where a part's shared words begin.
    series, length, size, claimed, nbytes = (words.load(k) for k in range(5))
    second = Array.named(b, "%own").address(1)
    scratch = b.call("opdef_scratch", second, second, nbytes)
    b.return_if(scratch.eq(0))

    def parts() -> Iterator[Array]:
        """Emit a loop that yields each part's words, and that ends if the call is abandoned."""
        at = Variable(b.const(5))
        with b.while_(lambda: words.load(at.get()).ne(0) & ~tasks.is_stopped(b)):
            part = words.part(at.get())
            yield part
            at.set(at.get() + _PART_WORDS + 3 * part.load(4) + part.load(5))

    def run(part: Array, first: Value, stop: Value, origin: Value) -> None:
        """Emit a call of `part` for tasks `first` to `stop`. Buffers begin at unit `origin`."""
        table = Array(scratch, POINTER)

        def memory(at: Value | int, units: Value) -> Value:
            source, offset, unit = (part.load(at + n) for n in range(3))
            given = Array.named(b, "%operands", POINTER).load(b.where(source < 0, 0, source))
            base = b.where(source < 0, scratch, given)
            return Array(base, BOOL).address(offset + units * unit)

        with b.loop(0, part.load(4)) as k:
            table.store(k, memory(_PART_WORDS + 3 * k, -origin))
        tickets.store(tasks.STREAM, memory(6, origin))
        tickets.store(tasks.PACE, part.load(9))
        pointers = shared.address(part.load(3)), tickets.pointer
        common, own = (x.astype(INT64) for x in pointers)
        tickets.store(tasks.MOVED, common - own)
        tickets.store(tasks.TICKET, first)
        tickets.store(tasks.LAST, stop)
        given = part.address(_PART_WORDS + 3 * part.load(4))
        rest = (Value(b, name, POINTER) for name in ("%stop", "%own"))
        b.call_at(part.follow(0).pointer, table.pointer, given, tickets.pointer, *rest)

    # A part with no tasks still takes its scratch memory. If it cannot, it draws no ticket.
    ready, one = Variable(b.const(True, BOOL)), b.const(1)
    for part in parts():
        run(part, one, one, one)
        ready.set(ready.get() & (tickets.load(tasks.TICKET) > 1))
    blocks = (length + size - 1) // size
    with b.while_(ready.get):
        first = shared.update("add", 0, claimed, "monotonic")
        ready.set(first + claimed < series * blocks)
        with b.loop(first, b.minimum(first + claimed, series * blocks)) as block:
            row, k = block // blocks, block % blocks
            for part in parts():
                count, per_series = part.load(1), part.load(2)
                start = row * per_series + k * count
                stop = row * per_series + b.minimum((k + 1) * count, per_series)
                run(part, start, stop, row * length + k * size)
                # As in any kernel, a thread that kept another waiting claims no more.
                overdue = tasks.overdue_turn(shared.part(part.load(3)))
                ready.set(ready.get() & ((overdue <= start) | (overdue > stop)))
    return b.module(tasks.HEADER)
