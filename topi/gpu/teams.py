"""The layout of a `CoreKernel` on a GPU: the threads of each series, and its buffers' places.

A series is one independent run of the loop, and a pass is a kernel inside it. A series gets a team:
a block of threads, which share out each pass and meet at barriers, or else one thread. No result
depends on which: a long sum is split by its length alone.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import Literal, NamedTuple, TypeAlias

import attrs
import numpy as np

from topi.gpu.tiling import WARP, ceil, log2
from topi.ir import scalar, semantics
from topi.ir.dtypes import INT64, DType
from topi.ir.scalar import ONE, TRUE, ZERO, Scalar, const, make
from topi.lowering import kernels
from topi.lowering.core_kernel import CoreKernel, Pass, RowReduceKernel
from topi.lowering.kernels import INNER, LENGTH, OUTER, MapKernel, RecurKernel, Scalars, Store
from topi.lowering.legalize import legalize

# Which of the series that are under way this is, and how many of them there can be.
SLOT, SLOTS = (scalar.variable("slot", k, INT64) for k in range(2))

MAX_SCRATCH_BYTES = 1 << 28  # Past this, fewer series are under way at once.

_MAX_TEAM = 256
_TINY = 96  # The elements that one thread keeps in registers.
_TINY_WORK = 1024  # The elements of all passes that are then unrolled.
_MANY_SERIES = 2048  # Enough for one thread each, where a step cannot use more.
_SPLIT = 32  # The length from which the threads share a sum.

Home: TypeAlias = Literal["private", "shared", "global"]


class CoreLayout(NamedTuple):
    """A legalized `kernel`, with the memory in which each of its buffers lives (`homes`).

    Elements have 32 or 64 bits. Global buffers share one scratch memory, of `words` 8-byte words
    per series under way. A loop that takes several launches needs `saved_words` instead, as the
    passes `save` and `restore` copy the other buffers to and from that memory.
    """

    kernel: CoreKernel
    team: int  # The threads of a series.
    homes: tuple[Home, ...]
    unrolled: bool
    words: Scalar
    saved_words: Scalar
    save: tuple[Pass, ...]
    restore: tuple[Pass, ...]

    @property
    def threads(self) -> int:
        """The number of threads in a block."""
        return max(self.team, WARP)


def is_alone(kernel: CoreKernel, parameters: Sequence[int]) -> bool:
    """Whether there are enough series to give each a single thread, whatever its state's size."""
    return kernel.serial and parameters[0] * parameters[2] >= _MANY_SERIES


def settled(kernel: CoreKernel, parameters: Sequence[int]) -> CoreKernel:
    """`kernel` with its `fixed` parameters replaced by their values."""
    return _settled(kernel, tuple([(k, parameters[k]) for k in kernel.fixed]))


_settled: Callable[..., CoreKernel] = lru_cache(maxsize=256)(CoreKernel.specialized)


@lru_cache(maxsize=256)
def laid_out(
    kernel: CoreKernel, alone: bool, shared_bytes: int, native_float16: bool = False
) -> CoreLayout:
    """Choose threads and memory for `kernel` in `shared_bytes`. `alone` gives a series 1 thread."""
    kernel = _in_words(legalize(_Splitter(kernel).kernel(), native_float16))
    sizes, passes = [_number(n) for n in kernel.buffer_sizes], list(_passes(kernel))
    work = sum(math.prod(map(_number, part.extents)) for part in passes)
    tiny = sum(sizes) <= _TINY and work <= _TINY_WORK
    team = 1 if tiny or alone else _team(passes)
    homes: list[Home] = ["private" if tiny else "global"] * len(sizes)
    for k in sorted(range(len(sizes)), key=sizes.__getitem__) if team > 1 else ():
        shared_bytes -= ceil(sizes[k] * kernel.buffers[k].itemsize, 16) * 16
        homes[k] = "shared" if shared_bytes >= 0 else "global"

    on_chip = [k for k, home in enumerate(homes) if home != "global"]
    table = (*kernel.buffers, *(kernel.buffers[k] for k in on_chip))
    counts = (*kernel.buffer_sizes, *(kernel.buffer_sizes[k] for k in on_chip))
    mirrors = list(zip(on_chip, range(len(homes), len(table))))
    homes += ["global"] * len(on_chip)
    starts, total = [], ZERO
    for dtype, count, home in zip(table, counts, homes):
        starts.append(total)
        words = count if dtype.itemsize == 8 else scalar.node("shr", (count + 1, ONE), INT64)
        total = total + words if home == "global" else total

    def placed(k: int, offset: Scalar) -> Scalar:
        if homes[k] != "global":
            return offset
        # Neighbouring threads get neighbouring elements.
        within = offset * SLOTS + SLOT if team == 1 else SLOT * counts[k] + offset
        return make("add", starts[k] * (8 // table[k].itemsize) * SLOTS, within)

    def copy(source: int, target: int) -> Pass:
        value = scalar.node("load", (placed(source, INNER), TRUE), table[source], -1 - source)
        store = Store(-1 - target, placed(target, INNER), value)
        return Pass((ONE, ONE, counts[source]), MapKernel(stores=(store,)))

    return CoreLayout(
        attrs.evolve(kernel.with_buffer_offsets(placed), buffers=table, buffer_sizes=counts),
        team,
        tuple(homes),
        tiny,
        starts[len(sizes)] if on_chip else total,
        total,
        tuple(copy(k, mirror) for k, mirror in mirrors),
        tuple(copy(mirror, k) for k, mirror in mirrors),
    )


def value(x: Scalar, parameters: Sequence[int]) -> int:
    """Evaluate a size of a layout for the `parameters` of one launch."""
    values: dict[Scalar, int] = {}
    for y in scalar.walk([x]):
        if y.args:
            function = semantics.function({"shr": "right_shift"}.get(y.op, y.op), INT64, INT64)
            values[y] = int(function(*(np.int64(values[arg]) for arg in y.args)))
        else:
            values[y] = int(y.value) if y.op == "const" else parameters[y.var.number]
    return values[x]


_UNKNOWN = 1 << 30  # For a size that only a launch settles.


def _number(x: Scalar) -> int:
    return int(x.value) if x.op == "const" else _UNKNOWN


def _passes(kernel: CoreKernel) -> Iterator[Pass]:
    for part in (*kernel.before, *kernel.each, *kernel.after):
        yield from _passes(part.kernel) if isinstance(part.kernel, CoreKernel) else [part]


def _team(passes: Sequence[Pass]) -> int:
    """Choose a series' thread count: one per row of a recurrence, or per four elements of a map."""
    wanted = WARP
    for part in passes:
        outer, length, inner = map(_number, part.extents)
        is_map = isinstance(part.kernel, MapKernel)
        wanted = max(wanted, outer * inner * length // 4 if is_map else outer * inner)
    return 1 << log2(min(wanted, _MAX_TEAM))


class _Splitter:
    """Splits each long `RowReduceKernel` in two recurrences: partial totals, then their total."""

    def __init__(self, kernel: CoreKernel) -> None:
        self._kernel = kernel
        self._partials: dict[tuple[int, DType, int], int] = {}  # (component, dtype, size) -> buffer

    def kernel(self) -> CoreKernel:
        split = self._nest(self._kernel)
        buffers = (*split.buffers, *(dtype for _, dtype, _ in self._partials))
        sizes = (*split.buffer_sizes, *(const(size) for *_, size in self._partials))
        table = (*split.operands, *buffers[::-1])
        split = attrs.evolve(split, buffers=buffers, buffer_sizes=sizes)
        return split.with_passes(lambda leaf: attrs.evolve(leaf, operands=table))

    def _nest(self, kernel: CoreKernel) -> CoreKernel:
        before, each, after = (
            tuple(new for part in passes for new in self._split(part))
            for passes in (kernel.before, kernel.each, kernel.after)
        )
        return attrs.evolve(kernel, before=before, each=each, after=after)

    def _split(self, part: Pass) -> list[Pass]:
        kernel, (rows, length, _) = part.kernel, map(_number, part.extents)
        if isinstance(kernel, CoreKernel):
            return [Pass(part.extents, self._nest(kernel))]
        if not isinstance(kernel, RowReduceKernel):
            return [part]
        if length < _SPLIT or _UNKNOWN in (rows, length):
            fields = attrs.asdict(kernel, recurse=False, filter=lambda f, _: f.name != "combine")
            return [Pass(part.extents, RecurKernel(**fields))]
        width = min(1 << (log2(length) + 1) // 2, _MAX_TEAM)
        state = kernels.variables("state", kernel.start)
        pitch = rows | 1  # An odd pitch spreads the banks.
        first = len(self._kernel.buffers)
        operands = [
            -1 - self._partials.setdefault((k, x.dtype, width * pitch), first + len(self._partials))
            for k, x in enumerate(state)
        ]
        loads = {
            late: scalar.node("load", (LENGTH * pitch + OUTER, TRUE), late.dtype, k)
            for late, k in zip(kernels.variables("late", state), operands)
        }
        parts = _strided(kernel, width, length)
        ends = tuple(Store(k, INNER * pitch + OUTER, x) for k, x in zip(operands, state))
        totals = attrs.evolve(
            parts,
            stores=(),
            update=scalar.replace(kernel.combine, loads),
            final_stores=tuple(s.replaced({INNER: ZERO}) for s in kernel.final_stores),
        )
        steps = const(ceil(length, width))
        return [
            Pass((part.extents[0], steps, const(width)), attrs.evolve(parts, final_stores=ends)),
            Pass((part.extents[0], const(width), ONE), totals),
        ]


def _strided(kernel: RowReduceKernel, width: int, length: int) -> RecurKernel:
    """Rewrite a reduction as `width` recurrences. Number c takes elements c, c + `width`, ..."""
    position = LENGTH * width + INNER
    inside = TRUE if length % width == 0 else position < length

    def rule(x: Scalar, args: Scalars) -> Scalar:
        if x is LENGTH or x is INNER:
            return position if x is LENGTH else ZERO
        guarded = x.op == "load" and LENGTH.var in x.free
        return scalar.rebuild(x, (args[0], args[1] & inside) if guarded else args)

    def moved(store: Store) -> Store:
        store = store.rewritten(rule)
        return attrs.evolve(store, guard=store.guard & inside)

    update, state = scalar.rewrite(kernel.update, rule), kernels.variables("state", kernel.start)
    return RecurKernel(
        stores=tuple(map(moved, kernel.stores)),
        start=scalar.replace(kernel.start, {INNER: ZERO}),
        update=tuple(make("where", inside, new, old) for new, old in zip(update, state)),
        final_stores=(),
    )


def _in_words(kernel: CoreKernel) -> CoreKernel:
    """Widen the buffers of elements under 32 bits to uint32, as WGSL cannot address less."""
    word = np.dtype("uint32")

    def rule(x: Scalar, args: Scalars) -> Scalar:
        if x.op != "load" or x.operand >= 0 or x.dtype.itemsize >= 4:
            return scalar.rebuild(x, args)
        load = scalar.node("load", args, word, x.operand)
        return make("not_equal", load, const(0, word)) if x.dtype == bool else load.astype(x.dtype)

    def widened(store: Store) -> Store:
        small = store.operand < 0 and store.value.dtype.itemsize < 4
        return attrs.evolve(store, value=scalar.cast(store.value, word)) if small else store

    def change(leaf: kernels.Kernel) -> kernels.Kernel:
        leaf = leaf.rewritten(lambda roots: scalar.rewrite(roots, rule))
        return leaf.with_stores(lambda store: [widened(store)])

    buffers = tuple(dtype if dtype.itemsize >= 4 else word for dtype in kernel.buffers)
    return attrs.evolve(kernel.with_passes(change), buffers=buffers)
