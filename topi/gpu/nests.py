"""Prints the passes of a `CoreKernel` as one thread's loops and barriers, in CUDA C++ or WGSL.

Every thread of a block takes every loop equally often, so a barrier or a shuffle may be anywhere.
A thread that is past the end of an axis has its loads and stores guarded.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import chain, product
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from topi.gpu.printer import Dialect, Printer, in_all_threads, variable
from topi.gpu.spreads import UNKNOWN, Spread, bound, evaluate
from topi.gpu.teams import BATCH, WORD, CoreLayout, RowsKernel
from topi.gpu.tiling import log2
from topi.ir import BOOL, INT32, INT64, DType, scalar
from topi.ir.scalar import FALSE, TRUE, ZERO, Scalar, all_of, cast, const, make, node
from topi.lowering.core_kernel import CoreKernel, Gate, Pass
from topi.lowering.kernels import AXES, LENGTH, RecurKernel, Scalars, Store, parameter, variables

# The caller declares these. A thread has a rank in its team, and an index in its block. A series
# has one of the slots of the scratch memory. A team in a shared block may have no live series.
RANK, THREAD = (scalar.variable(name, 0, WORD) for name in ("rank", "thread"))
SLOT, SLOTS = (scalar.variable("slot", k, INT64) for k in range(2))
LIVE = scalar.variable("live", 0, BOOL)

_STEPS = parameter(1)
_AHEAD = 32  # The most loads that are made a step before they are needed.
_RADIX = 8  # The totals that a thread joins after one barrier.


class _Position(NamedTuple):
    """One slot of an axis: its `value`, whether that is `inside` the axis, and thread 0's value."""

    value: Scalar
    inside: Scalar
    first: int


_Point: TypeAlias = dict[Scalar, _Position]  # By axis.


class Nest:
    """Prints the code of one series."""

    def __init__(self, layout: CoreLayout, dialect: Dialect) -> None:
        self._layout, self._dialect, self._text = layout, dialect, Printer(dialect, layout.kernel)
        self._live = LIVE if 1 < layout.team < layout.threads else TRUE
        # The contended operands and buffers that were accessed since the last barrier.
        self._read: set[int] = set()
        self._written: set[int] = set()

    def series(self, first: Scalar = ZERO, last: Scalar = _STEPS, goes_on: str = "") -> list[str]:
        """Print steps `first` up to `last`. The statement `goes_on` runs if more must follow."""
        layout, kernel = self._layout, self._layout.kernel
        if layout.team == 1:
            self._leave(~LIVE, "return;", together=False)
        self._passes_if(make("equal", first, ZERO), kernel.before, layout.restore)
        if kernel.each:
            self._steps(kernel, first, last)
        self._passes_if(TRUE if last is _STEPS else last >= _STEPS, kernel.after, layout.save)
        if goes_on and kernel.each:
            closed = self._at(tuple(gate.closed for gate in kernel.gates if gate.ends), {})
            self._leave(~scalar.any_of(closed), goes_on, together=False)
        return self._text.lines

    def _passes_if(self, condition: Scalar, parts: Sequence[Pass], others: Sequence[Pass]) -> None:
        for test, some in ((condition, parts), (~condition, others)):
            if test is not FALSE:
                with self._text.when(test):
                    self._passes(some)

    def _leave(self, condition: Scalar, statement: str, together: Any) -> None:
        """Print `statement` under `condition`, which must hold in all threads if `together`."""
        leave = self._text.guarded(in_all_threads(condition) if together else condition, statement)
        self._barrier(together and (self._read or self._written))
        self._text.add(leave)

    def _steps(self, kernel: CoreKernel, first: Scalar, last: Scalar) -> None:
        """Print a loop over steps, each of which starts the loads of the next."""
        text, step, ahead = self._text, kernel.index[1], dict[Scalar, Scalar]()

        def named(x: Scalar) -> str | None:
            """Name a variable, or a load that can be made before the step."""
            # An offset that depends on data may be valid only in a step that is taken.
            on_data = (y.op == "load" or text.changes(y) for y in scalar.walk(x.args))
            is_new = x.op == "load" and x not in ahead and len(ahead) < _AHEAD
            if is_new and not text.changes(x) and not any(on_data):
                ahead[x] = text.new(x.dtype)
            return variable(ahead.get(x, x))

        def loaded(loads: Iterable[Scalar], at: Scalar) -> Scalars:
            def rule(x: Scalar, args: Scalars) -> Scalar:
                guarded = (args[0], args[1] & (at < last)) if x.op == "load" else args
                return at if x is step else scalar.rebuild(x, guarded)

            return scalar.rewrite(loads, rule)

        with text.scope(named) as body:
            self._passes(kernel.each)
        moving = [x for x in ahead if step.var in x.free]
        text.declare(loaded(ahead, first), ahead.values())
        pending = text.declare(loaded(moving, first))
        with text.loop(step, first, last):
            text.assign(zip((ahead[x] for x in moving), pending))
            text.assign(zip(pending, loaded(moving, step + 1)))
            text.add(*body)

    def _passes(self, parts: Sequence[Pass]) -> None:
        """Print `parts`, with a barrier between any passes that would race."""
        for part in parts:
            if isinstance(kernel := part.kernel, CoreKernel):
                self._barrier(self._read or self._written)
                (outer, _, inner), (rows, length, columns) = kernel.index, part.extents
                with self._text.loop(outer, 0, rows), self._text.loop(inner, 0, columns):
                    self._passes(kernel.before)
                    self._steps(kernel, ZERO, length)
                    self._passes(kernel.after)
                continue
            reads = self._contended(kernel.loaded)
            writes = self._contended(kernel.written)
            self._barrier(self._written & (reads | writes) or self._read & writes)
            if not isinstance(kernel, Gate):
                self._pass(self._layout.spreads[part], bool(reads & writes))
            self._read, self._written = self._read | reads, self._written | writes
            if isinstance(kernel, Gate):
                (closed,) = self._at((kernel.closed,), {})
                self._leave(closed, "break;" if kernel.ends else "continue;", self._layout.team > 1)
        if not isinstance(self._layout.kernel, RowsKernel):  # Nothing follows a row's passes.
            self._barrier(self._read or self._written)

    def _contended(self, operands: Iterable[int]) -> set[int]:
        if isinstance(self._layout.kernel, RowsKernel):  # Any two operands may be the same memory.
            return {0 for k in operands if k >= 0}
        return set(operands) & self._layout.contended

    def _barrier(self, needed: Any = True) -> None:
        if needed and self._layout.team > 1:
            self._text.add(self._dialect.barrier)
            self._read, self._written = set(), set()

    def _pass(self, spread: Spread, in_place: bool) -> None:
        """Print one pass. Its replicas fill their own registers, but store nothing in memory."""
        kernel, layout = spread.part.kernel, self._layout
        axes = [0, 2] if isinstance(kernel, RecurKernel) else [0, 1, 2]
        if any(spread.part.extents[k] is ZERO for k in axes):
            return
        spare = layout.team - 1 - sum(map(spread.bits, range(3)))
        with ExitStack() as scopes:
            fills_registers = any(-1 - k in layout.registers for k in kernel.written)
            if spare and spread.lanes == 1 and not fills_registers:
                scopes.enter_context(self._text.when(_has_none(spare)))
                spare = 0
            slots = [scopes.enter_context(self._slots(spread, k)) for k in axes]
            points = [{AXES[k]: x for k, x in zip(axes, at)} for at in product(*slots)]
            if isinstance(kernel, RecurKernel):
                self._recurrence(kernel, spread, points, spare, in_place)
            else:
                stores = [x for at in points for x in self._stores(kernel.stores, at, (), spare)]
                self._assign((), stores, in_place and spare)

    def _recurrence(
        self, kernel: RecurKernel, spread: Spread, rows: list[_Point], spare: int, in_place: bool
    ) -> None:
        """Print a recurrence or a reduction along each of a thread's `rows`."""
        totals = [self._text.declare(self._at(kernel.start, at)) for at in rows]
        with self._slots(spread, 1) as steps:
            if kernel.finished is not None and spread.loops(1):  # A thread then has one row.
                inside = all_of(x.inside for x in rows[0].values())
                self._leave(totals[0][kernel.finished] | ~inside, "break;", in_place and spare)
            states, stores = list(totals), list[Store]()
            for step, (k, row) in product(steps, enumerate(rows)):
                at = row | {LENGTH: step}
                stores += self._stores(kernel.stores, at, states[k], spare)
                update = zip(self._at(kernel.update, at, states[k]), states[k])
                states[k] = tuple(make("where", step.inside, new, old) for new, old in update)
            self._assign(zip(chain(*totals), chain(*states)), stores, in_place and spare)
        self._join(spread, totals)
        spare += spread.bits(1)
        ends = (self._stores(kernel.final_stores, *pair, spare) for pair in zip(rows, totals))
        self._assign((), list(chain(*ends)), in_place and spare)

    @contextmanager
    def _slots(self, spread: Spread, axis: int) -> Iterator[list[_Position]]:
        """Give the positions that a thread takes at once on `axis`, in a loop if it needs one."""
        threads, slots, extent = spread.threads[axis], spread.slots[axis], spread.part.extents[axis]
        own: Any = node("shr", (RANK, const(log2(spread.strides[axis]), WORD)), WORD)
        index: Any = cast(own & (threads - 1), INT64) if threads > 1 else ZERO
        shortest = getattr(self._layout.kernel, "shortest", 0)
        # The first `sure` slots are inside the axis in every thread.
        sure = (extent.value if extent.op == "const" else shortest) // threads
        with ExitStack() as scopes:
            if spread.loops(axis):
                begin, tiny = scalar.variable("begin", axis, INT64), self._layout.tiny
                scopes.enter_context(self._text.loop(begin, 0, extent, threads * slots, tiny))
                even = extent.op == "const" and bound(extent) % (threads * slots) == 0
                index, sure = index + begin, slots if even else int(threads == 1)
            left: Any = cast(extent - index, INT32 if bound(extent) < UNKNOWN else INT64)
            firsts = enumerate(() if extent is ZERO else range(0, slots * threads, threads))
            yield [_Position(index + n, TRUE if j < sure else left > n, n) for j, n in firsts]

    def _join(self, spread: Spread, totals: Sequence[Scalars]) -> None:
        """Join the lanes' `totals` in a balanced tree, which leaves the same bits in each lane."""
        kernel: Any = spread.part.kernel
        stride, flat = spread.strides[1], list(chain(*totals))

        def joined(group: Sequence[Scalars]) -> Scalars:
            if len(group) == 1:
                return group[0]
            early, late = joined(group[: len(group) // 2]), joined(group[len(group) // 2 :])
            return self._at(kernel.combine, {}, early, late)

        while stride < spread.reach:
            if stride < self._layout.warp:
                # Sums give the same bits with their operands either way round; a maximum may not.
                low = TRUE if scalar.all_commutative(kernel.combine) else _has_none(stride)
                pairs = ((x, node("shuffle", (x, THREAD ^ stride), x.dtype)) for x in flat)
                seen = {x: [make("where", low, x, y), make("where", low, y, x)] for x, y in pairs}
            else:
                seen = self._exchange(flat, stride, min(spread.reach // stride, _RADIX))
            results = (joined(list(zip(*(seen[x] for x in own)))) for own in totals)
            self._text.assign(zip(flat, chain(*results)))
            stride *= len(seen[flat[0]])

    def _exchange(self, totals: Sequence[Scalar], stride: int, size: int) -> dict[Scalar, Any]:
        """Pass `totals` through shared memory, within groups of `size` threads `stride` apart."""
        threads, meeting = self._layout.threads, -len(self._layout.buffers)
        seen = {}
        own: Any = cast(THREAD, INT64)
        first: Any = cast(THREAD & (threads - 1 - (size - 1) * stride), INT64)
        for n in range(0, len(totals), BATCH):
            batch = list(zip(range(0, BATCH * threads, threads), totals[n:]))
            self._text.assign((), [self._store(Store(meeting, own + at, x)) for at, x in batch])
            self._barrier()
            for at, x in batch:
                offsets = (first + (at + k * stride) for k in range(size))
                seen[x] = self._text.declare(self._load(meeting, y, TRUE, x.dtype) for y in offsets)
            self._barrier()
        return seen

    def _at(self, roots: Scalars, at: _Point, state: Scalars = (), late: Scalars = ()) -> Scalars:
        """Rewrite `roots` for the point `at`, with values for the "state" and "late" variables."""
        given = dict(zip((*variables("state", state), *variables("late", late)), (*state, *late)))
        values = {axis: x.value for axis, x in at.items()} | given

        def rule(x: Scalar, args: Scalars) -> Scalar:
            if x.op != "load":
                return values[x] if x in values else scalar.rebuild(x, args)
            if (register := self._register(x.operand, x.args[0], at)) is not None:
                held = self._load(x.operand, register, TRUE, x.dtype)
                return make("where", args[1], held, const(0, x.dtype))
            on_state = any(y.var in x.free for y in given)
            inside = (y.inside for axis, y in at.items() if on_state or axis.var in x.free)
            return self._load(x.operand, args[0], all_of([self._live, *inside, args[1]]), x.dtype)

        return scalar.rewrite(roots, rule)

    def _stores(
        self, stores: Sequence[Store], at: _Point, state: Scalars, spare: int
    ) -> Iterator[Store]:
        """Rewrite `stores` as `_at` does. A rank with any of the `spare` bits is a replica's."""
        for store in stores:
            offset, result, guard = self._at((store.offset, store.value, store.guard), at, state)
            guard = all_of([*(x.inside for x in at.values()), guard])
            if (register := self._register(store.operand, store.offset, at)) is None:
                guard = all_of([self._live, _has_none(spare), guard])
            else:
                offset = register
            yield self._store(Store(store.operand, offset, result, guard))

    def _register(self, operand: int, offset: Scalar, at: _Point) -> Scalar | None:
        """The number of the register that an access names, if `operand` is in registers."""
        if (offsets := self._layout.registers.get(-1 - operand)) is None:
            return None
        return const(offsets.index(evaluate(offset, {axis: x.first for axis, x in at.items()})))

    def _placed(self, operand: int, offset: Any) -> tuple[Scalar, DType]:
        """The offset in memory of an element of the buffer `operand`, and the dtype there."""
        layout, k = self._layout, -1 - operand
        dtype, size, home = layout.buffers[k]
        if home != "global":
            return offset, dtype
        # Neighbouring threads get neighbouring elements.
        within = offset * SLOTS + SLOT if layout.team == 1 else SLOT * size + offset
        return layout.starts[k] * (8 // dtype.itemsize) * SLOTS + within, dtype

    def _load(self, operand: int, offset: Scalar, guard: Scalar, dtype: DType) -> Scalar:
        offset, word = self._placed(operand, offset) if operand < 0 else (offset, dtype)
        return _converted(node("load", (offset, guard), word, operand), dtype)

    def _store(self, store: Store) -> Store:
        if store.operand >= 0:
            return store
        offset, word = self._placed(store.operand, store.offset)
        return Store(store.operand, offset, _converted(store.value, word), store.guard)

    def _assign(
        self, pairs: Iterable[tuple[Scalar, Scalar]], stores: Sequence[Store], waits: Any
    ) -> None:
        """Print assignments and `stores`, after all their loads, and a barrier if it `waits`."""
        effects = self._text.effects(stores, pairs)
        self._barrier(waits and self._contended(store.operand for store in stores))
        self._text.add(*effects)


def _has_none(bits: int) -> Scalar:
    """The test of whether the thread's rank has none of `bits`."""
    return make("equal", RANK & bits, const(0, WORD)) if bits else TRUE


def _converted(x: Scalar, dtype: DType) -> Scalar:
    """Convert between a value and the wider word that holds its bits in a buffer."""
    if dtype == BOOL != x.dtype:
        return make("not_equal", x, const(0, x.dtype))
    if x.dtype in (dtype, BOOL):
        return cast(x, dtype)
    bits = make("bitcast", x, dtype=np.dtype(f"u{x.dtype.itemsize}"))
    return make("bitcast", cast(bits, np.dtype(f"u{dtype.itemsize}")), dtype=dtype)
