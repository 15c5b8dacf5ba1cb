"""Product kernels. A tile of totals stays in registers while a block of terms passes by.

The right side is packed a block at a time into a panel that fits the second-level cache, with its
columns contiguous. The left side is loaded an element at a time, so it is packed only if it needs
arithmetic or is not contiguous along the terms. Each total adds its terms in order, and the blocks
of terms depend on the depth alone, so no bit depends on tiles, strides or threads.
"""

import operator
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import NamedTuple

from topi.cpu.kernels import panels
from topi.cpu.kernels.frame import Frame, Values
from topi.cpu.kernels.panels import Panel, Span, addresses, buffer_stride
from topi.cpu.llvm import CACHE_LINE, Array, Arrays, Value, Variables
from topi.cpu.partitions import round_up
from topi.ir import TRUE, Scalar, scalar
from topi.lowering.kernels import stride
from topi.lowering.products import ALONG, LINE, PANEL, ProductKernel, Side

BLOCK = 512  # The most terms that are summed in their own dtype.
GROUP = 48  # Rows that are packed together. It is a multiple of every tile's height.
_SPARE = 16  # Elements after each line of a panel. They keep lines out of each other's cache sets.
_AHEAD = 16  # How many terms ahead the right panel is prefetched.


class Tiles(NamedTuple):
    """A tile has `rows` rows of `vectors` vectors of `lanes`, and a block has `columns` columns.

    `along` says of each side whether it is best loaded along the terms. If `thin`, one tile has all
    the rows, and the right side is not packed. If `swapped`, the product is first transposed.
    If `ahead`, the right side of a pass is packed once, before the steps of its loop.
    A small pass that `fills` its tiles and vectors needs no padding, and uses buffers in place.
    """

    rows: int
    vectors: int
    lanes: int
    columns: int
    along: tuple[bool, bool]
    thin: bool = False
    swapped: bool = False
    ahead: bool = False
    fills: bool = False


class Rows(NamedTuple):
    """Where each row's left values begin, and how many elements apart its terms lie."""

    starts: Sequence[Arrays]
    step: int


class Product:
    """Emits one product, and holds its buffers."""

    band = 10 * GROUP  # Rows that share one packing of the right side.

    def __init__(self, kernel: ProductKernel, tiles: Tiles, frame: Frame) -> None:
        self.kernel, self.tiles, self.lanes, self.b = kernel, tiles, tiles.lanes, frame.b
        self.width = tiles.vectors * tiles.lanes
        # The lanes of a vector in the IR. A step's many products compile faster with wide ones.
        self.wide = self.width & -self.width if tiles.fills else self.lanes
        self.columns = round_up(tiles.columns, self.width)
        self.depth = depth = frame.value(kernel.depth)
        # Blocks are of nearly equal length, in whole vectors. With no terms there is still one.
        self.end = self.b.where(depth > 0, depth, 1)
        self.block = ((self.end - 1) // ((self.end - 1) // BLOCK + 1) | _SPARE - 1) + 1
        known = kernel.depth.op == "const"
        self.lines = round_up(int(kernel.depth.value), _SPARE) if known else 2 * BLOCK
        self.most = min(self.lines, BLOCK)
        self.sums = self._local([kernel.start], tiles.rows, self.columns)
        self._coming: Sequence[Array] = ()  # The `_next_block` of the tile that is being emitted.
        # How far apart the right side's terms lie, if the tiles read it in place. Otherwise 0.
        self._pitch = tiles.fills * buffer_stride(kernel.right, ALONG[-1], LINE[-1])
        self.whole: Panel | None = None  # All of the right side, if it has been packed ahead.

    def _local(self, like: Sequence[Scalar], lines: int, length: int, spare: int = _SPARE) -> Panel:
        """Return a panel in the thread's scratch memory, for values in the dtypes of `like`."""
        b, pitch, dtypes = self.b, length + spare, [x.dtype for x in like]
        buffers = (Array(b.buffer(b.const(lines * pitch * x.itemsize)), x) for x in dtypes)
        return Panel(Arrays(buffers), pitch)

    def pack_ahead(self, frame: Frame, columns: int, needed: Value) -> None:
        """Pack the whole right side, of constant depth, into tile-wide panels, if `needed`."""
        b, right, width = self.b, self.kernel.right, self.width
        lines = self.lines * -(-columns // width)
        self.whole = self._local(right.values, lines, width, _SPARE * bool(right.runs[0]))
        with (
            b.settings(b.stop, opaque_counters=True),
            b.if_(needed),
            b.loop(0, columns, width) as j,
            b.loop(0, self.depth, self.block) as k,
        ):
            spans = Span(b.const(0), b.const(columns)).part(j, width), self._terms(k)
            self._pack_right(frame, spans, self._packed(frame, j, k))

    def run(self, frame: Frame, rows: Span, columns: Span) -> None:
        """Compute and store the totals in these rows and columns."""
        b = self.b
        rows, columns = (columns, rows) if self.tiles.swapped else (rows, columns)
        # LLVM's strength reduction would take seconds over so deep a nest, and gain nothing.
        with b.settings(b.stop, opaque_counters=True):
            for _, band in rows.parts(self.band):
                for _, block in columns.parts(self.columns):
                    for terms in self._blocks():
                        with b.settings(stop=None, opaque_counters=True):
                            self._block(frame, band, block, terms)

    def _blocks(self) -> Iterator[Span]:
        if self.lines <= BLOCK:
            yield Span(self.b.const(0), self.depth)
        else:
            with self.b.loop(0, self.end, self.block) as k:
                yield self._terms(k)

    def _terms(self, first: Value) -> Span:
        return Span(self.b.const(0), self.depth).part(first, self.block)

    def _block(self, frame: Frame, rows: Span, columns: Span, terms: Span) -> None:
        b, kernel, right = self.b, self.kernel, None
        direct = self.tiles.fills and self.lines <= BLOCK and not any(kernel.runs)
        if self._pitch:
            right = Panel(addresses(frame, kernel.right, columns.start, terms.start), self._pitch)
        elif not (kernel.packed or self.whole):
            right = self._local(kernel.right.values, self.most, self.columns)
            with b.if_(terms.count > 0):
                self._pack_right(frame, (columns, terms), right)
        for g, group in rows.parts(GROUP):
            left = self._pack_left(frame, group, terms)
            for i, own in group.parts(self.tiles.rows):
                with b.if_(terms.count > 0):
                    starts = self._rows(frame, left, i, own, terms)
                    with b.loop(0, columns.count, self.width) as j:
                        at = columns.start + j, terms.start
                        panel = right.moved(j) if right else self._packed(frame, *at)
                        self._coming = self._next_block(frame, *at, i)
                        totals = self._tile(frame, starts, terms.count, panel)
                        self._store(frame, totals, own, at[0] if direct else j, direct)
                if not direct:
                    self._finish(frame, g + i, own, columns, terms)

    def _store(self, frame: Frame, totals: Values, rows: Span, column: Value, direct: bool) -> None:
        """Put a tile's `totals` in `sums` or, if `direct`, do the kernel's own stores with them."""
        for n, total in enumerate(totals):
            r, place = n * self.wide // self.width, column + n * self.wide % self.width
            if direct:
                vector = frame.at({LINE[-1]: rows.start + r}).across(ALONG[-1], place, self.wide)
                vector.given(state=[total]).store(self.kernel.stores)
            else:
                self.sums.arrays[0].store(place + r * self.sums.pitch, total)

    def _next_block(self, frame: Frame, column: Value, term: Value, row: Value) -> Sequence[Array]:
        """Return what the tile at `row` should prefetch, at a cache line per term, to hide a wait.

        It is a part of a constant's next block, or of the stored matrix that the next step reads.
        """
        right, number = self.kernel.right, row // self.tiles.rows
        if not self.kernel.packed:
            if frame.ahead is None or not (apart := buffer_stride(right, frame.ahead)):
                return ()
            (first,) = addresses(frame, right, self.b.const(0), self.b.const(0))
            share = column + number % self.tiles.vectors * self.lanes
            return [first.part(share * self.depth + apart, first.dtype)]
        b, is_last = self.b, term + self.block >= self.depth
        panel = b.where(is_last, column + self.columns, column) & -PANEL
        at = panel, b.where(is_last, 0, term + self.block)
        share = (number + column // self.width) % (PANEL // _SPARE)
        return self._packed(frame, *at).moved(share * self.block * _SPARE).arrays

    def _packed(self, frame: Frame, column: Value, term: Value) -> Panel:
        """The panel from this column and term on, of a right side that is packed already."""
        if self.whole:
            return self.whole.moved((column // self.width * self.lines + term) * self.whole.pitch)
        return Panel(addresses(frame, self.kernel.right, column, term), PANEL)

    def _pack_right(self, frame: Frame, spans: tuple[Span, Span], panel: Panel) -> None:
        b, side, lanes, (columns, terms) = self.b, self.kernel.right, self.lanes, spans
        if self.tiles.along[1]:
            pitch = self.tiles.fills * buffer_stride(side, LINE[-1], ALONG[-1])
            strip = pitch or self._local(side.values, lanes, self.most)
            panels.pack_transposed(frame, side, spans, lanes, strip, panel)
        else:
            panels.pack(frame, side, spans, 0, lanes, panel)
        if self.tiles.fills:
            return
        # Stale values after the last column could be subnormal or NaN, and either is slow.
        end = (columns.count + self.width - 1) // self.width * self.width
        with b.loop(columns.count & -lanes, end, lanes) as j, b.loop(0, terms.count) as k:
            real = b.iota(lanes) < columns.count - j
            for array in panel.moved(k * panel.pitch + j).arrays:
                array.store(0, b.where(real, array.load(0, lanes), 0))

    def _pack_left(self, frame: Frame, rows: Span, terms: Span) -> Panel | None:
        """Pack the left side's `rows` and `terms` in a panel. None if it can be read in place."""
        side, along = self.kernel.left, self.tiles.along[0]
        loads = all(x.op == "load" and x.args[1] is TRUE for x in side.values)
        contiguous = loads and all(stride(x.args[0], ALONG[-1]) is scalar.ONE for x in side.values)
        plain = contiguous and not (side.runs[1] or side.stores)
        if plain or self.tiles.fills * buffer_stride(side, ALONG[-1]):
            return None
        shape = (GROUP, self.most) if along else (self.most, GROUP + _SPARE)
        panel = self._local(side.values, *shape)
        with self.b.if_(terms.count > 0):
            panels.pack(frame, side, (rows, terms), int(along), self.lanes, panel)
        return panel

    def _rows(
        self, frame: Frame, left: Panel | None, first: Value, rows: Span, terms: Span
    ) -> Rows:
        """Locate a tile's rows, from line `first` of `left`. Spare rows repeat the last one."""
        last = self.b.const(self.tiles.rows - 1) if self.tiles.fills else rows.count - 1
        numbers = [self.b.minimum(last, r) for r in range(self.tiles.rows)]
        if left is None:
            side = self.kernel.left
            starts = [addresses(frame, side, rows.start + r, terms.start) for r in numbers]
            return Rows(starts, buffer_stride(side, ALONG[-1]) or 1)
        apart, step = (left.pitch, 1) if self.tiles.along[0] else (1, left.pitch)
        return Rows([left.moved((first + r) * apart).arrays for r in numbers], step)

    def _tile(self, frame: Frame, rows: Rows, count: Value, right: Panel) -> Values:
        """Compute one tile's totals over `count` terms, and compute them again on a NaN."""
        kernel = self.kernel
        totals = Variables(self._accumulate(frame, kernel.update, rows, count, right))
        if kernel.exact is not None:
            has_nan = reduce(operator.or_, (x.ne(x) for x in totals.get())).any()
            with self.b.if_(has_nan, likely=False):
                totals.set(self._accumulate(frame, kernel.exact, rows, count, right))
        return totals.get()

    def _accumulate(
        self, frame: Frame, update: Scalar, rows: Rows, count: Value, right: Panel
    ) -> Values:
        """Emit the innermost loop, over `count` terms, and return the totals."""
        b, lanes, places = self.b, self.wide, range(0, self.width, self.wide)
        start = frame.value(self.kernel.start).spread(lanes)
        held = Variables([start] * (len(rows.starts) * len(places)))
        with b.settings(stop=None, opaque_counters=False), b.loop(0, count) as k:
            line = right.moved(k * right.pitch).arrays
            vectors = [line.load(j, lanes) for j in places]
            for x in () if self._pitch else line:
                for j in range(0, self.width, CACHE_LINE // x.dtype.itemsize):
                    x.prefetch(b.const(_AHEAD * right.pitch + j))
            for x in self._coming:
                x.prefetch(k * _SPARE, level=2)
            held.set(self._updated(frame, update, held.get(), rows, k, *vectors))
        return held.get()

    def _updated(
        self, frame: Frame, update: Scalar, totals: Values, rows: Rows, k: Value, *right: Values
    ) -> Values:
        """Return `totals` after one more term, number `k`. `right` has each vector's values."""
        old, new = iter(totals), []
        for arrays in rows.starts:
            row = frame.given(left=[x.load(k * rows.step).spread(self.wide) for x in arrays])
            new += [row.given(state=[next(old)], right=values).value(update) for values in right]
        return new

    def _finish(self, frame: Frame, first: Value, rows: Span, columns: Span, terms: Span) -> None:
        """Combine this block's `sums` with earlier blocks'. After the last, store the results."""
        b, kernel, lanes, (sums,) = self.b, self.kernel, self.lanes, self.sums.arrays
        is_last = (terms.start + terms.count).eq(self.depth)
        if self.lines > BLOCK:
            wide = self._local([kernel.combine], self.band, self.columns)
            with b.if_(self.depth > BLOCK), b.loop(0, rows.count) as r:
                (totals,) = wide.moved((first + r) * wide.pitch).arrays
                with b.loop(0, columns.count, lanes) as j:
                    place = r * self.sums.pitch + j
                    total = Variables([sums.load(place, lanes).astype(totals.dtype)])
                    with b.if_(terms.start > 0):
                        both = frame.given(state=[totals.load(j, lanes)], late=total.get())
                        total.set(both.values([kernel.combine]))
                    with b.if_(is_last) as otherwise:
                        sums.store(place, total.get()[0].astype(sums.dtype))
                        otherwise()
                        totals.store(j, total.get()[0])
        with b.if_(is_last):
            result = Side((), kernel.stores, kernel.runs)
            for vector, line, place in panels.visit(frame, result, (rows, columns), 1, lanes):
                summed = sums.load(line * self.sums.pitch + place, lanes)
                vector.given(state=[summed]).store(kernel.stores)
