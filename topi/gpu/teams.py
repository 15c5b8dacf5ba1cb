"""The layout of a `CoreKernel` on a GPU: the threads of each series, and its buffers' places.

A series is one independent run of the loop, and a pass is a kernel inside it. A series gets a team
of threads, which share out each pass. A team is one block, one thread, or part of a block. If its
threads meet only in sums, it may be several blocks. No result depends on which: the lanes of a sum
follow from its extents alone.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import accumulate
from typing import Any, Literal, NamedTuple

import attrs

from topi.gpu import spreads
from topi.gpu.spreads import UNKNOWN, Registers, Spread, at_least, bound, volume
from topi.gpu.tiling import WARP, ceil
from topi.ir import ONE, TRUE, ZERO, Scalar, const, make, scalar
from topi.ir.dtypes import INT64, UINT32, UINT64, DType, is_float
from topi.lowering.core_kernel import CoreKernel, Pass, RowReduceKernel
from topi.lowering.kernels import INNER, Known, MapKernel, Store, parameter, variables
from topi.lowering.legalize import legalize

MAX_SCRATCH_BYTES = 1 << 28  # Past this, fewer series are under way at once.
WORD = UINT32  # It holds each smaller element of a buffer, as WGSL addresses no less.
BATCH = 4  # The totals that each thread puts at once in the last buffer, where lanes meet.

_BLOCK = 128  # The threads of a block that is not one team.
_FULL_TEAM = 256  # Up to this size a team takes all the threads that it can use.
_MAX_TEAM = 8192
_SLOTS = 32  # The elements of a large state that each thread holds.
_LANE = 8  # The terms of a long sum that each lane takes.
_SPLIT = 32  # The length from which the threads share a sum.
_TINY = 96  # The elements that one thread keeps in registers.
_TINY_WORK = 1024  # The elements of all passes that are then unrolled.
_MANY_SERIES = 2048  # Enough for one thread each, where a step cannot use more.


class Chip(NamedTuple):
    """What a layout needs to know of a GPU."""

    threads: int  # The most that a block should have.
    warp: int  # The threads that can exchange values without memory.
    shared_bytes: int
    native_float16: bool = False
    slow_float64: bool = False


@attrs.frozen(kw_only=True, cache_hash=True)
class RowsKernel(CoreKernel):
    """Passes over each row, with `lanes` threads and no steps. An output may be an input."""

    lanes: int
    shortest: int  # No row has fewer elements.


class Buffer(NamedTuple):
    """One series' buffer: `size` elements of 32 or 64 bits, in the memory that `home` names."""

    dtype: DType
    size: Scalar
    home: Literal["private", "shared", "global"]

    @property
    def nbytes(self) -> int:
        return ceil(bound(self.size) * self.dtype.itemsize, 16) * 16

    @property
    def scratch_words(self) -> Scalar:
        halved = scalar.node("shr", (self.size + 1, ONE), INT64)
        return ZERO if self.home != "global" else halved if self.dtype.itemsize < 8 else self.size


@attrs.frozen(eq=False)
class CoreLayout:
    """A legalized `kernel`, with the `spreads` of its passes and the places of its `buffers`.

    Global buffers share one scratch memory, in which each series under way has the 8-byte words
    from `starts[k]` on for buffer k, and `words` in all. A loop that takes several launches needs
    `starts[-1]` words, as the passes `save` and `restore` copy the other buffers to that memory.
    """

    kernel: CoreKernel
    warp: int
    team: int  # The threads of a series.
    threads: int  # The threads of a block.
    tiny: bool  # Whether one thread holds a whole series, in loops that the compiler unrolls.
    spreads: Mapping[Pass, Spread]
    buffers: Sequence[Buffer]
    registers: Registers
    contended: frozenset[int]  # The operands and buffers through which threads pass values.
    starts: Sequence[Scalar]
    words: Scalar
    save: Sequence[Pass]
    restore: Sequence[Pass]

    def blocks(self, series: int) -> int:
        """The number of blocks that have `series` series under way."""
        return ceil(series * self.team, self.threads)


def layout_for(kernel: CoreKernel, parameters: Sequence[int], chip: Chip) -> CoreLayout:
    """Choose threads and memory for a launch of `kernel`."""
    alone = kernel.serial and parameters[0] * parameters[2] >= _MANY_SERIES
    return _laid_out(kernel, tuple([(k, parameters[k]) for k in kernel.fixed]), alone, chip)


def value(size: Scalar, parameters: Sequence[int]) -> int:
    """Evaluate a size of a layout for the `parameters` of one launch."""
    return int(spreads.evaluate(size, {parameter(k): n for k, n in enumerate(parameters)}))


@lru_cache(maxsize=256)
def _laid_out(kernel: CoreKernel, fixed: Known, alone: bool, chip: Chip) -> CoreLayout:
    kernel = legalize(kernel.specialized(fixed), chip.native_float16)
    parts, is_rows = list(_passes(kernel)), isinstance(kernel, RowsKernel)
    lanes = {part: _lanes(part, kernel) for part in parts}
    small = not is_rows and sum(map(bound, kernel.buffer_sizes)) <= _TINY
    tiny = small and sum(map(volume, parts)) <= _TINY_WORK and all(n == 1 for n in lanes.values())
    wanted = getattr(kernel, "lanes", 1 if tiny or alone else _team(lanes))
    reused = _reused(kernel)

    # A team that is too large for a block must not need one, or else it is cut down.
    for team in (wanted, min(wanted, chip.threads)):
        chosen = (None if tiny or is_rows else spreads.on_matrix(lanes, team)) or {
            part: spreads.plain(part, lanes[part], team, 1 if tiny else spreads.MAX_SLOTS)
            for part in parts
        }
        registers = {} if tiny else spreads.registers(chosen.values(), team)
        contended = frozenset(reused - {-1 - k for k in registers})
        block = team if contended else max([_BLOCK, *(x.reach for x in chosen.values())])
        threads = max(team, _BLOCK) if is_rows else max(min(team, block), WARP)
        if threads <= chip.threads:
            break

    far: list[Any] = [x for x in chosen.values() if x.reach > chip.warp]
    totals = max((len(x.part.kernel.start) * x.slots[0] * x.slots[2] for x in far), default=0)
    meeting = Buffer(UINT64, const(threads * min(totals, BATCH)), "shared")
    room = chip.shared_bytes - meeting.nbytes if team >= threads else -1
    buffers = _buffers(kernel, registers, small and team == 1, room)

    own, save, restore = len(buffers), list[Pass](), list[Pass]()
    for k, (dtype, size, home) in enumerate(buffers[:own] if kernel.each else ()):
        if home != "global":
            count = const(team) if k in registers else size
            near = map(const, registers[k]) if k in registers else [INNER]
            pairs = [((k, x), (len(buffers), INNER + j * team)) for j, x in enumerate(near)]
            save.append(_copy(count, dtype, pairs))
            restore.append(_copy(count, dtype, [pair[::-1] for pair in pairs]))
            buffers.append(Buffer(dtype, count * len(pairs), "global"))
    chosen = {part: _predicated(x) if kernel.each else x for part, x in chosen.items()}
    chosen |= {part: spreads.plain(part, 1, team, 1) for part in (*save, *restore)}
    starts = list(accumulate((x.scratch_words for x in buffers), initial=ZERO))
    buffers += [meeting] if totals else []
    placed = buffers, registers, contended, starts, starts[own], save, restore
    return CoreLayout(kernel, chip.warp, team, threads, tiny, chosen, *placed)


def _predicated(spread: Spread) -> Spread:
    """Rewrite a float sum of masked products so that each term is one conditional instruction."""
    if not isinstance(kernel := spread.part.kernel, RowReduceKernel) or len(kernel.update) != 1:
        return spread
    (update,), (state,) = kernel.update, variables("state", kernel.start)
    zero = const(0, state.dtype)

    def added(x: Scalar) -> Scalar:
        if x.op == "where":
            return make("where", x.args[0], *map(added, x.args[1:]))
        if x.op == "multiply":
            return scalar.node("multiply_add", (*x.args, state), x.dtype)
        return state if x is zero else state + x

    is_sum = update.op == "add" and is_float(state.dtype) and update.args[0] is state
    if is_sum and (term := update.args[1]).op == "where" and any(x is zero for x in term.args):
        kernel = attrs.evolve(kernel, start=(zero,), update=(added(term),))
    return spread._replace(part=Pass(spread.part.extents, kernel))


def _reused(kernel: CoreKernel) -> set[int]:
    """The buffers and outputs in which an element may be accessed again after it is stored."""
    # The zeros that a skipped step emits take the place of that step's own stores.
    skipped = {gate.closed for gate in kernel.gates}
    stores = [x for x in kernel.all_stores() if x.guard not in skipped]
    counts = Counter(x.operand for x in stores)
    counts.update(kernel.loaded)
    # A guarded store may be an update, whose elements other steps store too.
    found = (x for x in stores if counts[x.operand] > 1 or x.operand < 0 or x.guard is not TRUE)
    return {x.operand for x in found if x.operand != kernel.fault}


def _buffers(kernel: CoreKernel, registers: Registers, private: bool, room: int) -> list[Buffer]:
    """Place the buffers. Of those not in registers, the smallest get `room` shared bytes."""
    buffers = [
        Buffer(dtype if dtype.itemsize >= 4 else WORD, size, "private" if private else "global")
        for dtype, size in zip(kernel.buffers, kernel.buffer_sizes)
    ]
    for k, buffer in sorted(enumerate(buffers), key=lambda pair: pair[1].nbytes):
        if k in registers:
            buffers[k] = Buffer(buffer.dtype, const(len(registers[k])), "private")
        elif (room := room - buffer.nbytes) >= 0:
            buffers[k] = buffer._replace(home="shared")
    return buffers


def _passes(kernel: CoreKernel) -> Iterator[Pass]:
    for part in (*kernel.before, *kernel.each, *kernel.after):
        yield from _passes(part.kernel) if isinstance(part.kernel, CoreKernel) else [part]


def _lanes(part: Pass, kernel: CoreKernel) -> int:
    """How many threads share each total of `part`. Lane c takes terms c, c + lanes, and so on."""
    outer, length, inner = map(bound, part.extents)
    if not isinstance(part.kernel, RowReduceKernel) or kernel.serial:
        return 1
    if isinstance(kernel, RowsKernel):
        return kernel.lanes
    if not _SPLIT <= length < UNKNOWN or min(outer, inner) > 1:
        return 1
    most = WARP // 2 if inner > 1 else WARP if outer > 1 else _FULL_TEAM
    return min(at_least(ceil(length, _LANE)), most)


def _team(lanes: Mapping[Pass, int]) -> int:
    """Choose a series' thread count, from the lanes of all totals and the elements of each map."""
    wanted = 1
    for part, count in lanes.items():
        outer, _, inner = map(bound, part.extents)
        usable = volume(part) // 4 if spreads.is_map(part) else outer * inner * count
        wanted = max(wanted, min(usable, max(volume(part) // _SLOTS, _FULL_TEAM)))
    return at_least(min(max(wanted, WARP), _MAX_TEAM)) if wanted > 1 else 1


def _copy(count: Scalar, dtype: DType, pairs: Sequence[Sequence[tuple[int, Scalar]]]) -> Pass:
    """A pass of `count` elements that copies each pair's first (buffer, offset) to its second."""
    stores = (
        Store(-1 - target, to, scalar.node("load", (offset, TRUE), dtype, -1 - source))
        for (source, offset), (target, to) in pairs
    )
    return Pass((ONE, ONE, count), MapKernel(stores=tuple(stores)))
