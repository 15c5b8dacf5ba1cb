"""Loops with a tensor state. Vectors lie along a core axis or, for a tiny state, across series.

A series is one run of the loop, core axes are its state's, and a pass is one kernel of a step.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import attrs

from topi.cpu.kernels.frame import Frame, Values
from topi.cpu.kernels.loops import divisions, step_roots, sweep, take_step, until_finished
from topi.cpu.kernels.panels import Span
from topi.cpu.kernels.product_tasks import Tiled
from topi.cpu.kernels.products import Product
from topi.cpu.kernels.tasks import Task, has_many_streams
from topi.cpu.llvm import Array, Builder, Flag, Value, Variables
from topi.ir import INT64, Scalar, make, scalar
from topi.lowering import kernels
from topi.lowering.core_kernel import CoreKernel, Gate, Pass, RowReduceKernel
from topi.lowering.kernels import INNER, LENGTH, OUTER, Kernel, RecurKernel, roots_of
from topi.lowering.products import LINE, ProductKernel

_TINY = 16  # A state of at most this many elements is too small for vectors of its own.
_LARGE = 1 << 10  # Elements of a state.
_MAX_SERIAL = 1 << 14  # The largest state for which a vector of series still fits in cache.
_REGISTERS = 4  # How many independent totals a reduction keeps, to hide latency.
_UNROLLED = 4  # A loop of at most this many turns is unrolled.
_UNROLLED_VECTORS = 2
_UNROLLED_COST = 100  # The greatest `scalar.cost` of a pass after unrolling.

_FIRST = kernels.extra_axis("first series")  # The series in lane 0.

Extent = Value | int
Block = tuple[Scalar, Span]  # Series that step together: their index variable, and its range.


def takes_series(part: Pass) -> bool:
    """Whether a tiled pass multiplies one vector of each series by a matrix that they all share."""
    steady = isinstance(part.kernel, ProductKernel) and part.kernel.steady
    return steady and part.extents[1] is scalar.ONE


def series_axis(kernel: CoreKernel, parameters: Sequence[int], lanes: int) -> Scalar | None:
    """The axis whose series should lie side by side in vectors of `lanes`, if any.

    The choice changes how a step's sums are grouped, so it depends on the shapes alone.
    """
    largest = max((kernels.known_value(n, parameters) or 0 for n in kernel.state_sizes), default=0)
    if largest > (_MAX_SERIAL if kernel.serial else _TINY):
        return None
    return INNER if parameters[2] >= lanes else OUTER if parameters[0] >= lanes else None


class AlongCores(NamedTuple):
    """Emits a loop with vectors along a core axis, `series` neighbours on `axis` at a time.

    `tiles` has an entry for each of the kernel's `products`, which is None for the plain form.
    If `unbuffered`, a state that is written over its first value is never copied to a buffer.
    """

    tiles: tuple[Tiled | None, ...] = ()
    series: int = 1
    axis: int = 0
    unbuffered: bool = False

    def __call__(self, kernel: CoreKernel, width: int, task: Task) -> None:
        """Emit one task of `kernel`. Here `width` is the bytes of a register."""
        b, k, index = task.frame.b, self.axis, kernel.index[self.axis]
        kernel = _unbuffered(kernel) if self.unbuffered else kernel
        if self.series > 1:
            number = make("subtract", index, _FIRST)
            own = [make("multiply", number, n) for n in kernel.buffer_sizes]
            kernel = kernel.with_buffer_offsets(lambda n, offset: make("add", own[n], offset))
        frame = _with_buffers(kernel, self.series, task)
        spans = task.outer, task.length, task.inner
        tiles = {id(x): shape for x, shape in zip(kernel.products(), self.tiles) if shape}
        with b.loop(*spans[2 - k]) as other, b.loop(*spans[k], self.series) as first:
            block = Span(first, b.minimum(spans[k][1] - first, self.series))
            known = {kernel.index[2 - k]: other, _FIRST if self.series > 1 else index: first}
            series = _Series(b, width, tiles)
            series.chains <<= self.unbuffered  # Whole rows stream better from memory.
            together = (index, block) if self.series > 1 else None
            series.loop(frame.at(known), kernel, task.length[1], together)


def _unbuffered(kernel: CoreKernel) -> CoreKernel:
    """Keep each state in its operand, if `before` would copy it from there and `after` back."""
    copies = (x for x in kernel.final_stores if x.operand in kernel.reloaded)
    origin = dict.fromkeys(kernels.AXES, scalar.ZERO)
    homes = {x.value.operand: x.replaced(origin) for x in copies if x.value.op == "load"}

    def place(k: int, at: Scalar) -> tuple[int, Scalar]:
        return (homes[k].operand, make("add", homes[k].offset, at)) if k in homes else (k, at)

    before = tuple(x for x in kernel.before if x.kernel.written.isdisjoint(homes))
    after = tuple(x for x in kernel.after if x.kernel.loaded.isdisjoint(homes))
    return attrs.evolve(kernel, before=before, after=after).relocated(place)


def across_series(kernel: CoreKernel, width: int, task: Task, axis: Scalar) -> None:
    """Emit a task with a series in each of `width` lanes on `axis`, and interleaved buffers.

    The last vector ends with the last series. It repeats some, and stores the same values again.
    If the kernel loads from an output, that vector is masked instead.
    """
    b, k = task.frame.b, axis.var.number
    spans, lane = (task.outer, task.length, task.inner), make("subtract", kernel.index[k], _FIRST)
    kernel = kernel.with_buffer_offsets(
        lambda _, offset: make("add", make("multiply", offset, scalar.const(width)), lane)
    )
    frame = _with_buffers(kernel, width, task)
    last = frame.value(scalar.variable("parameter", k, INT64)) - width
    with b.loop(*spans[2 - k]) as other, b.loop(*spans[k], width) as first:
        base = b.minimum(first, last)
        base, count = (first, base + width - first) if kernel.reloaded else (base, None)
        row = frame.at({kernel.index[2 - k]: other, _FIRST: base})
        _Series(b, 0).loop(row.across(kernel.index[k], base, width, count), kernel, task.length[1])


def _with_buffers(kernel: CoreKernel, copies: int, task: Task) -> Frame:
    buffers = []
    for dtype, size in zip(kernel.buffers, kernel.buffer_sizes):
        count = make("multiply", size, scalar.const(copies))
        if count.op == "const":
            buffers.append(Array.local(task.frame.b, dtype, int(count.value)))
        else:
            buffers.append(task.local(dtype, count))
    frame = task.frame.at({})
    for flag in (x for x in frame.operands if isinstance(x, Flag)):
        flag.returns = any(x.ends_early for x in (kernel, *kernel.nested()))
    frame.operands = [*frame.operands, *reversed(buffers)]
    return frame


class _Series:
    """Emits a loop's passes. `register` is a register's bytes, or 0 if each lane is a series."""

    def __init__(self, b: Builder, register: int, tiles: Mapping[int, Tiled] = {}) -> None:
        self.b, self.register, self.tiles = b, register, tiles
        self._unrolls, self._roots, self.chains = False, list[Scalar](), _REGISTERS
        self._products: dict[int, Product] = {}

    def loop(
        self, frame: Frame, kernel: CoreKernel, length: Extent, block: Block | None = None
    ) -> None:
        """Emit the loop of one series, or of a `block` of series that take each pass together."""
        self.together(frame, kernel.before, block)
        for part in (x.tiled for x in kernel.each if x.tiled and id(x.tiled) in self.tiles):
            self.prepare(frame.at({}), part, length, block)
        # With a large state, a step is too long for the processor to load the next elements early.
        large = any(n.op == "const" and n.value >= _LARGE for n in kernel.state_sizes)
        moves = any(kernel.index[1].var in x.free for x in kernel.offsets)
        for step in frame.each(kernel.index[1], 0, length):
            if frame.ahead is None and self.register and large and moves:
                step.ahead = kernel.index[1]
            self.together(step, kernel.each, block)
        self.together(frame, kernel.after, block)

    def together(self, frame: Frame, parts: Sequence[Pass], block: Block | None) -> None:
        if block is None:
            self.passes(frame, parts)
            return
        index, span = block
        for part in parts:
            if part.tiled and id(part.tiled) in self.tiles and takes_series(part.tiled):
                self.product(frame.at({}), part.tiled, span)
            else:
                for series in frame.each(index, span.start, span.start + span.count):
                    self.passes(series, [part])

    def prepare(self, frame: Frame, part: Pass, length: Extent, block: Block | None) -> None:
        """Make the emitter of a tiled pass, and pack its right side if every step shares that."""
        kernel, columns = part.kernel, part.extents[2]
        assert isinstance(kernel, ProductKernel)
        if block and takes_series(part):
            kernel = kernel.replaced({block[0]: LINE[-1]})
        self._products[id(part)] = product = self.tiles[id(part)].emitter(kernel, frame)
        if product.tiles.ahead and columns.op == kernel.depth.op == "const":
            product.pack_ahead(frame, int(columns.value), self.b.const(length) > 0)

    def product(self, frame: Frame, part: Pass, series: Span | None = None) -> None:
        """Emit the tiled product `part`. If `series` is given, those series are its rows."""
        b, product = self.b, self._products[id(part)]
        batch, rows, columns = extents = frame.values(part.extents)
        if (loops := self.tiles[id(part)]).threads > 1 and isinstance(part.kernel, ProductKernel):
            with self.unless_empty(batch):
                loops.share(part.kernel, frame, extents, product.whole)
            return
        with b.loop(0, batch) as n:
            spans = series or Span(b.const(0), rows), Span(b.const(0), columns)
            product.run(frame.at({OUTER: n}), *spans)

    def passes(self, frame: Frame, parts: Sequence[Pass]) -> None:
        for k, part in enumerate(parts):
            if isinstance(part.kernel, Gate):
                self.gated(frame.at({}), part.kernel, parts[k + 1 :])
                return
            if part.tiled and id(part.tiled) in self.tiles:
                self.product(frame.at({}), part.tiled)
                continue
            own, kernel = frame.at({}), part.kernel
            extents = [int(n.value) if n.op == "const" else own.value(n) for n in part.extents]
            outer, length, inner = extents
            if isinstance(kernel, CoreKernel):
                for o in self.b.turns(outer, unrolled=outer == 1):
                    for i in self.b.turns(inner, unrolled=inner == 1):
                        self.loop(own.at(zip(kernel.index[::2], (o, i))), kernel, length)
                continue
            with self.unless_empty(outer, inner), self.within(kernel, extents):
                if isinstance(kernel, RecurKernel):
                    self.recurrence(own, kernel, outer, length, inner)
                else:
                    with self.unless_empty(length):
                        self.map(own, kernel, outer, length, inner)

    def gated(self, frame: Frame, gate: Gate, parts: Sequence[Pass]) -> None:
        """Emit `parts` for the series that pass `gate`. Lanes with other series are masked off."""
        passing = frame.real(~frame.at({}).value(gate.closed))
        frame.mask = passing if passing.lanes > 1 else None
        if gate.ends:
            self.b.break_if(~passing.any())
        with self.b.if_(passing.any()):
            self.passes(frame, parts)

    @contextmanager
    def within(self, kernel: Kernel, extents: Sequence[Extent]) -> Iterator[None]:
        """Set up for the loops of one pass. Only one that may never end checks for Ctrl-C."""
        self._roots = kernel.scalars()
        copies = math.prod(n for n in extents if isinstance(n, int) and 0 < n <= _UNROLLED)
        self._unrolls = copies * _cost(kernel) <= _UNROLLED_COST
        with self.b.settings(self.b.stop if kernel.ends_early else None, has_many_streams(kernel)):
            yield

    def map(
        self, frame: Frame, kernel: Kernel, outer: Extent, length: Extent, inner: Extent
    ) -> None:
        roots = roots_of(kernel.stores)
        width = self.lanes(kernel, _REGISTERS if _cost(kernel) < _UNROLLED_COST else 2)
        for at in self.each(frame.hoisted(roots), OUTER, outer):
            for row in self.each(at, LENGTH, length):
                for lanes in self.vectors(row.hoisted(roots), INNER, inner, width):
                    lanes.store(kernel.stores)

    def recurrence(
        self, frame: Frame, kernel: RecurKernel, outer: Extent, length: Extent, inner: Extent
    ) -> None:
        if inner != 1 or not self.register:
            for row in self.each(frame, OUTER, outer):
                for lanes in self.vectors(row, INNER, inner, self.lanes(kernel, self.chains)):
                    self.walk(kernel, length, lanes)
            return
        frame = frame.at({INNER: self.b.const(0)})
        if isinstance(kernel, RowReduceKernel) and not (isinstance(length, int) and length < 4):
            self.accumulate(frame, kernel, outer, length)
        else:
            for lanes in self.vectors(frame, OUTER, outer, min(self.lanes(kernel, 1), 8)):
                self.walk(kernel, length, lanes)

    def walk(self, kernel: RecurKernel, length: Extent, lanes: Frame) -> None:
        """Emit the recurrence `kernel` in order along LENGTH, with one state in each lane."""
        if kernel.ends_early:
            return until_finished(lanes, kernel, length)
        held = Variables(lanes.vectors(kernel.start))
        with self.unless_empty(length):
            for at in self.each(lanes.hoisted(step_roots(kernel)), LENGTH, length):
                held.set(take_step(at, kernel, held.get()))
        lanes.given(state=held.get()).store(kernel.final_stores)

    def accumulate(self, frame: Frame, kernel: RowReduceKernel, outer: Extent, n: Extent) -> None:
        """Emit the reduction of each row of `n`, with a total in each lane, merged at the end."""
        # The width sets the grouping of the terms, so it depends on the state alone.
        width = 2 * self.register // max(4, *(x.dtype.itemsize for x in kernel.start))
        width, roots = min(width, _round_up(n)) if isinstance(n, int) else width, step_roots(kernel)
        shared = list[Frame]()  # In a row of a few vectors, what all rows load stays in registers.
        if isinstance(n, int) and n % width == 0 and n <= _UNROLLED * width and outer != 1:
            bases = () if divisions(roots, LENGTH) else self.b.turns(n, True, width)
            shared = [frame.across(LENGTH, base, width).hoisted(roots) for base in bases]
        for row in self.each(frame, OUTER, outer):
            held = Variables(x.spread(width) for x in row.values(kernel.start))
            with self.unless_empty(n):
                own = [x.at({OUTER: row.value(OUTER)}) for x in shared]
                for lanes in own or self.vectors(row.hoisted(roots), LENGTH, n, width, False):
                    held.set(lanes.blend(take_step(lanes, kernel, held.get()), held.get()))
            totals: Values = held.get()
            while totals[0].lanes > 1:
                low, high = zip(*(x.halves() for x in totals))
                totals = row.given(state=low, late=high).values(kernel.combine)
            row.given(state=totals).store(kernel.final_stores)

    def lanes(self, kernel: Kernel, registers: int) -> int:
        """How many of the widest values of `kernel` fill this many registers."""
        values = [*scalar.walk(store.value for store in kernel.stores)]
        values += scalar.walk(kernel.update if isinstance(kernel, RecurKernel) else ())
        floats = [x.dtype.itemsize for x in values if x.dtype.kind == "f"]
        widest = max([4, *(floats or (x.dtype.itemsize for x in values if x.op == "load"))])
        return max(registers * self.register // widest, 1)

    def each(self, frame: Frame, axis: Scalar, count: Extent) -> Iterator[Frame]:
        """Loop over `count` indices on `axis`. A short loop is unrolled."""
        short = isinstance(count, int) and count <= (_UNROLLED if self._unrolls else 1)
        return (frame.at({axis: index}) for index in self.b.turns(count, unrolled=short))

    def vectors(
        self, frame: Frame, axis: Scalar, count: Extent, width: int, narrows: bool = True
    ) -> Iterator[Frame]:
        """Loop over the vectors on `axis`. If `narrows`, they may have fewer lanes."""
        b, moving = self.b, divisions(self._roots, axis)
        whole = _in_whole_rows(moving, axis, count, width) if isinstance(count, int) else 0
        if width == 1:
            yield from self.each(frame, axis, count)
        elif isinstance(count, int) and whole and (narrows or whole == width):
            for base in b.turns(count, False, whole):
                quotients = dict(zip(moving, frame.at({axis: base}).values(moving)))
                yield frame.across(axis, base, whole, None, quotients)
        elif not isinstance(count, int) or moving:
            width = min(width, self.register // 4) if narrows else width
            yield from sweep(frame, axis, (b.const(0), b.const(count)), width, self._roots, False)
        else:
            rest = count % width
            short = count < 2 * width or (self._unrolls and count <= _UNROLLED_VECTORS * width)
            for base in b.turns(count - rest, short, width):
                yield frame.across(axis, base, width)
            if rest:
                lanes = _round_up(rest) if narrows else width
                real = None if rest == lanes else b.const(rest)
                yield frame.across(axis, b.const(count - rest), lanes, real)

    @contextmanager
    def unless_empty(self, *extents: Extent) -> Iterator[None]:
        """Guard the code of the `with` block, so that it runs only if no extent is 0."""
        filled = self.b.const(0).eq(0)
        for n in extents:
            filled &= self.b.const(n) > 0
        with self.b.if_(filled):
            yield


def _cost(kernel: Kernel) -> int:
    """Estimate the cost of `kernel`'s floats and accesses. Index work mostly folds or hoists."""
    nodes = scalar.walk(kernel.scalars())
    return scalar.cost_of(x for x in nodes if x.dtype.kind == "f") + len(kernel.offsets)


def _in_whole_rows(moving: Sequence[Scalar], axis: Scalar, count: int, width: int) -> int:
    """The most lanes, from `width` down to a quarter of it, that share the quotients `moving`.

    It is 0 unless each divides the index on `axis` by a constant, as a loop over whole rows does.
    """
    if not moving or any(x.args[0] is not axis or x.args[1].op != "const" for x in moving):
        return 0
    lanes = math.gcd(width, count, *(int(x.args[1].value) for x in moving))
    return lanes if 4 * lanes >= width else 0


def _round_up(n: int) -> int:
    """Round `n` up to a power of two."""
    return 1 << max(n - 1, 0).bit_length()
