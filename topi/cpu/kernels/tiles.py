"""The ways to fold one cache-sized tile of a row, and to write it once its carry is known.

`part` is the tile's range within `row`, and `carry` is the total of the tiles before it.
"""

import itertools
import math
import sys
from functools import partial

import numpy as np

from topi.computes.loops.overflow import SUM_SCALE
from topi.cpu.kernels.frame import Frame, Values
from topi.cpu.kernels.loops import divisions, quotients_over, roots_of, sweep
from topi.cpu.kernels.monoid import Carry, Combiner, Doubts, Output, not_finite
from topi.cpu.kernels.tasks import Range
from topi.cpu.llvm.builder import Value, Variable
from topi.cpu.llvm.memory import Array
from topi.ir.dtypes import BOOL, FLOAT64, INT64
from topi.lowering.kernels import LENGTH, SAFE_PRODUCTS, parameter

_SPARSE = 4  # For more set bits in a word, its index is split into rows once.


class Tile:
    """Tiles of `size` elements, a power of two, in vectors of `width`.

    `fold` gathers the `doubts` about a tile. If they make it `doubtful`, it is redone in order.
    """

    doubtful: Value

    def __init__(self, monoid: Combiner, width: int, size: int) -> None:
        self.monoid, self.kernel, self.b = monoid, monoid.kernel, monoid.b
        self.width, self.size, self.doubts = width, size, Doubts(monoid, width)

    def fold(self, row: Frame, part: Range) -> Values:
        """Combine the tile's elements into their total. No input is overwritten yet."""
        raise NotImplementedError

    def settle(self, row: Frame, part: Range, carry: Carry, after: Carry) -> None:
        """Check the total `after` the tile. To redo the tile, set `after` and empty `carry`."""

    def write(self, row: Frame, part: Range, carry: Carry, prior: Values, ahead: Value) -> Values:
        """Store the tile's results with `carry` combined in, and return the last, if it is known.

        `prior` is the result just before the tile. The thread's next tile is `ahead` later.
        """
        return ()


class Accumulate(Tile):
    """A reduction that commutes: each lane keeps a total of its own."""

    def settle(self, row: Frame, part: Range, carry: Carry, after: Carry) -> None:
        """Redo scaled down the sums that overflow."""
        if self.kernel.watched:
            with self.b.if_(self.monoid.overflows(carry, sums := list(after.get()))):
                small = self._scaled(carry.get(), SUM_SCALE), self.fold(row, part, SUM_SCALE)
                again = self._scaled(self.monoid.combine(*small), 1 / SUM_SCALE)
                for k in self.kernel.watched:
                    sums[k] = self.b.where(not_finite(sums[k]), again[k], sums[k])
                after.set(sums)
                carry.forget()

    def _scaled(self, values: Values, scale: float) -> Values:
        scaled = self.kernel.watched if scale != 1 else ()
        return [x * scale if k in scaled else x for k, x in enumerate(values)]

    def fold(self, row: Frame, part: Range, scale: float = 1) -> Values:
        kernel, monoid = self.kernel, self.monoid
        assert monoid.identity
        totals = Carry(monoid, None, self.width)

        def body(lanes: Frame) -> None:
            joined = totals.before(self._scaled(lanes.vectors(kernel.elements), scale))
            totals.set(monoid.choose(lanes.mask, joined, totals.get()) if lanes.mask else joined)
            lanes.store(kernel.stores)

        sweep(row, LENGTH, part, self.width, [*kernel.elements, *roots_of(kernel.stores)], body)
        values = totals.get()
        while values[0].lanes > 1:
            values = monoid.combine(*zip(*(x.halves() for x in values)))
        return values


class _Buffered(Tile):
    """A tile that keeps one state for each element in a buffer of the thread's own."""

    def __init__(self, monoid: Combiner, width: int, size: int, slots: int) -> None:
        super().__init__(monoid, width, size)
        self._buffers = [Array.local(self.b, x.dtype, slots) for x in monoid.state]

    def _get(self, slot: Value | int, width: int = 1) -> Values:
        return [buffer.load(slot, width) for buffer in self._buffers]

    def _put(self, slot: Value | int, values: Values) -> None:
        for buffer, value in zip(self._buffers, values):
            buffer.store(slot, value)

    def _write(self, output: Output, first: Value, carry: Carry | None, lanes: Frame) -> None:
        """Store one vector of results: the buffered scan, with `carry` combined in."""
        values = self._get(lanes.position(LENGTH) - first, self.width)
        output.write(lanes, carry.before(values) if carry else values, self.doubtful, None)


class Prefix(_Buffered):
    """A cheap scan: the tile's own scan, a vector at a time. The carry is added on the way out.

    The loop that writes one tile also folds the thread's next, so that loads, stores and arithmetic
    all overlap, as they do in a single pass.
    """

    def __init__(self, monoid: Combiner, width: int, size: int) -> None:
        super().__init__(monoid, width, size, size)
        self._folded = Variable(self.b.const(False, BOOL), lasting=True)

    def fold(self, row: Frame, part: Range) -> Values:
        with self.b.if_(~self._folded.get()):
            self._total = Carry(self.monoid, None, self.width)
            self.doubts.clear()
            # The least and greatest magnitude of each product so far. A NaN never comes first.
            one = self.b.const(1, FLOAT64).spread(self.width)
            self._ranges = {k: (Variable(one), Variable(one)) for k in self.kernel.products}
            sweep(row, LENGTH, part, self.width, self.kernel.elements, partial(self._fold, part[0]))
        return [x.lane(0) for x in self._total.get()]

    def _fold(self, first: Value, lanes: Frame) -> None:
        b, scanned = self.b, self.monoid.scan(lanes, self._total)
        self._put(lanes.position(LENGTH) - first, scanned)
        self.doubts.note(scanned, lanes.mask)
        for k, (least, greatest) in self._ranges.items():
            size = b.intrinsic("fabs", scanned[k])
            size = b.where(lanes.mask, size, 1) if lanes.mask else size
            least.set(b.where(size < least.get(), size, least.get()))
            greatest.set(b.where(size > greatest.get(), size, greatest.get()))

    def settle(self, row: Frame, part: Range, carry: Carry, after: Carry) -> None:
        """Redo in order a tile whose products, regrouped, may have left the normal range."""
        if not self._ranges:
            return
        b, safe, total = self.b, self.b.const(True, BOOL), [x.lane(0) for x in self._total.get()]
        for k, extremes in self._ranges.items():
            least, greatest = (x.get() for x in extremes)
            size = b.where(carry.present, b.intrinsic("fabs", carry.get()[k]), 1)
            inside = (least >= SAFE_PRODUCTS[0]) & (greatest <= SAFE_PRODUCTS[1])
            fine = inside & (least * size >= sys.float_info.min) & (greatest * size < math.inf)
            if self.monoid.identity:  # 0, infinity and NaN absorb all but each other.
                fine |= (size.eq(0) & (greatest < math.inf)) | (size.eq(math.inf) & (least > 0))
            in_range = (~fine).bits().eq(0) & total[k].eq(total[k])
            safe &= in_range | (size.ne(size) & bool(self.monoid.identity))
        with b.if_(~safe):
            with b.loop(*part) as t:
                carry.absorb(row.at({LENGTH: t}).values(self.kernel.elements))
                self._put(t - part[0], carry.get())
            after.set(carry.get())
            carry.forget()

    def write(self, row: Frame, part: Range, carry: Carry, prior: Values, ahead: Value) -> Values:
        kernel, b, width = self.kernel, self.b, self.width
        output, stored = Output(self.monoid, prior, width), roots_of(kernel.stores)
        writer = partial(self._write, output, part[0], carry.copy(width))
        if not divisions([*kernel.elements, *stored], LENGTH):
            self._folded.set(part[0] + ahead + self.size <= row.value(parameter(1)))
        with b.if_(self._folded.get()) as otherwise:
            self._total.forget()
            self.doubts.clear()
            for bound in itertools.chain(*self._ranges.values()):
                bound.set(1)
            both = row.at({})
            both.hoist([*kernel.elements, *stored])
            with b.loop(*part, width) as t:
                following = both.across(LENGTH, t + ahead, width)
                # A load would wait for an earlier store at the same place in another page.
                following.values(kernel.elements)
                writer(both.across(LENGTH, t, width))
                self._fold(part[0] + ahead, following)
            otherwise()
            sweep(row, LENGTH, part, width, stored, writer)
        return output.last(part[1])


class Tree(_Buffered):
    """A costly scan, or a reduction that does not commute: two `combine`s per element at most.

    Each level holds the neighbouring pairs of the level below, combined. On the way back down a
    level turns into its own scan. Within a level nothing waits on anything else.
    """

    def __init__(self, monoid: Combiner, width: int, size: int) -> None:
        super().__init__(monoid, width, size, 2 * size + 3 * width * size.bit_length())

    def _level(self, level: Value, part: Range) -> tuple[Value, Value]:
        """Return the buffer offset of the tree's `level`, and its number of values."""
        size = self.b.const(2 * self.size)
        start = size - (size >> level) + level * (3 * self.width)
        return start, ((part[1] - part[0] - 1) >> level) + 1

    def _pairs(self, slot: Value) -> tuple[Values, Values]:
        both = self._get(slot, 2 * self.width)
        evens, odds = ([x.shuffle(range(k, 2 * self.width, 2)) for x in both] for k in (0, 1))
        return evens, odds

    def fold(self, row: Frame, part: Range) -> Values:
        kernel, monoid, b, width = self.kernel, self.monoid, self.b, self.width

        def body(lanes: Frame) -> None:
            self._put(lanes.position(LENGTH) - part[0], lanes.vectors(kernel.elements))
            lanes.store(kernel.stores if kernel.reduction else ())

        stored = roots_of(kernel.stores) if kernel.reduction else []
        sweep(row, LENGTH, part, width, [*kernel.elements, *stored], body)
        self.doubts.clear()
        self._top = 64 - b.intrinsic("ctlz", part[1] - part[0] - 1, flags=[b.const(False, BOOL)])
        with b.loop(0, self._top) as level:
            (below, count), (above, pairs) = self._level(level, part), self._level(level + 1, part)
            odd_one = self._get(below + count - 1)
            # Whole vectors are combined, so what follows the end gets harmless values.
            self._put(below + count, [x.spread(2 * width) for x in odd_one])
            with b.loop(0, pairs, width) as j:
                totals = monoid.combine(*self._pairs(below + 2 * j))
                self._put(above + j, totals)
                self.doubts.note(totals)
            with b.if_((count & 1).ne(0)):
                self._put(above + pairs - 1, odd_one)
        return self._get(self._level(self._top, part)[0])

    def settle(self, row: Frame, part: Range, carry: Carry, after: Carry) -> None:
        """Redo in order a reduction's tile that overflows. Its elements are the lowest level."""
        if self.kernel.reduction and self.kernel.watched:
            with self.b.if_(self.monoid.overflows(carry, after.get()) | self.doubtful):
                with self.b.loop(0, part[1] - part[0]) as k:
                    carry.absorb(self._get(k))
                after.set(carry.get())
                carry.forget()

    def write(self, row: Frame, part: Range, carry: Carry, prior: Values, ahead: Value) -> Values:
        if self.kernel.reduction:
            return ()
        monoid, b, width = self.monoid, self.b, self.width
        root = self._level(self._top, part)[0]
        self._put(root, carry.before(self._get(root)))
        with b.loop(0, self._top) as k:
            level = self._top - 1 - k
            below, (above, pairs) = self._level(level, part)[0], self._level(level + 1, part)
            first = self._get(below)
            self._put(above - 1, carry.get())
            with b.loop(0, pairs, width) as j:
                earlier = self._get(above + j - 1, width)
                evens = monoid.combine(earlier, self._pairs(below + 2 * j)[0])
                order = [lane // 2 + width * (lane % 2) for lane in range(2 * width)]
                woven = [x.shuffle(order, y) for x, y in zip(evens, self._get(above + j, width))]
                self._put(below + 2 * j, woven)
            with b.if_(~carry.present):
                self._put(below, first)
        output = Output(monoid, prior, width)
        writer = partial(self._write, output, part[0], None)
        sweep(row, LENGTH, part, width, roots_of(self.kernel.stores), writer)
        return output.last(part[1])


class Select(Tile):
    """A compaction: the mask as bits, whose count is the total, then a visit to each set bit."""

    def __init__(self, monoid: Combiner, width: int, size: int) -> None:
        super().__init__(monoid, width, size)
        self._words = Array.local(self.b, INT64, self.size // 64)

    def fold(self, row: Frame, part: Range) -> Values:
        b, total = self.b, Variable(self.b.const(0))
        pieces = Array(self._words.pointer, np.dtype(f"u{self.width // 8}"))

        def body(lanes: Frame) -> None:
            mask = lanes.vectors(self.kernel.elements)[0].ne(0)
            bits = (mask & lanes.mask if lanes.mask else mask).bits()
            pieces.store((lanes.position(LENGTH) - part[0]) >> (self.width.bit_length() - 1), bits)
            total.set(total.get() + b.intrinsic("ctpop", bits))
            lanes.store(self.kernel.stores if self.kernel.reduction else ())

        self._words.store((part[1] - part[0] - 1) >> 6, b.const(0))
        stored = roots_of(self.kernel.stores) if self.kernel.reduction else []
        sweep(row, LENGTH, part, self.width, [*self.kernel.elements, *stored], body)
        return [total.get()]

    def write(self, row: Frame, part: Range, carry: Carry, prior: Values, ahead: Value) -> Values:
        if self.kernel.reduction:
            return ()
        b, position = self.b, Variable(carry.get()[0])
        row, stores = row.at({}), self.kernel.stores
        row.hoist(roots_of(stores))

        def visit(frame: Frame) -> None:
            with b.while_(lambda: bits.get().ne(0)):
                at = base + b.intrinsic("cttz", bits.get(), flags=[b.const(True, BOOL)])
                frame.at({LENGTH: at, self.monoid.state[0]: position.get()}).store(stores)
                position.set(position.get() + 1)
                bits.set(bits.get() & (bits.get() - 1))

        with b.loop(*part, 64) as base:
            bits = Variable(self._words.load((base - part[0]) >> 6))
            if moving := divisions(roots_of(stores), LENGTH):
                with b.if_(b.intrinsic("ctpop", bits.get()) > _SPARSE):
                    quotients, steady = quotients_over(row, LENGTH, base, 64, moving)
                    with b.if_(steady):
                        visit(row.at(quotients))
            visit(row)
        return ()
