"""The ways to fold one cache-sized tile of a row, and to write it once its carry is known.

`part` is the tile's range within `row`, and `carry` is the total of the tiles before it.
"""

import itertools
import math
import sys
from collections.abc import Iterator, Sequence

import numpy as np

from topi.computes.loops.overflow import SUM_SCALE
from topi.cpu.kernels.frame import Frame, Values
from topi.cpu.kernels.loops import divisions, quotients_over, step_roots, sweep
from topi.cpu.kernels.monoid import Carry, Combiner, Doubts, Output, not_finite
from topi.cpu.kernels.tasks import Range
from topi.cpu.llvm import INT32, Array, Arrays, Value, Variable, Variables
from topi.ir import BOOL, FLOAT64, INT64, Scalar, scalar
from topi.lowering.kernels import LENGTH, SAFE_PRODUCTS, ScanKernel, parameter, roots_of, variables

_SPARSE = 4  # With more set bits than this, a word's elements share their index divisions.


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
        """Check the running total `after`. If the tile is redone, set `after` and clear `carry`."""

    def write(self, row: Frame, part: Range, carry: Carry, prior: Values, ahead: Value) -> Values:
        """Store the tile's results with `carry` combined in, and return the last, if it is known.

        `prior` is the result just before the tile. The thread's next tile is `ahead` later.
        """
        return ()

    def _folding(self, row: Frame, part: Range, elements: Sequence[Scalar]) -> Iterator[Frame]:
        """Loop over the vectors of a tile. A reduction also does its per-element stores here."""
        stores = self.kernel.stores if self.kernel.reduction else ()
        for lanes in sweep(row, LENGTH, part, self.width, [*elements, *roots_of(stores)]):
            yield lanes
            lanes.store(stores)


class Accumulate(Tile):
    """A commutative reduction: each lane keeps a total of its own."""

    def settle(self, row: Frame, part: Range, carry: Carry, after: Carry) -> None:
        """If a sum overflows, add its terms again, scaled down by a power of two."""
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
        for lanes in self._folding(row, part, kernel.elements):
            joined = totals.before(self._scaled(lanes.vectors(kernel.elements), scale))
            totals.set(lanes.blend(joined, totals.get()))
        values = totals.get()
        while values[0].lanes > 1:
            values = monoid.combine(*zip(*(x.halves() for x in values)))
        return values


class Prefix(Tile):
    """A scan with a cheap `combine`: scan the tile alone, then add the carry when writing.

    The loop that writes one tile also folds the thread's next, so that loads, stores and arithmetic
    all overlap, as they do in a single pass.
    """

    def __init__(self, monoid: Combiner, width: int, size: int) -> None:
        super().__init__(monoid, width, size)
        self._buffer = Arrays.local(self.b, self.kernel.start, size)
        self._folded = Variable(self.b.const(False, BOOL), lasting=True)

    def fold(self, row: Frame, part: Range) -> Values:
        with self.b.if_(~self._folded.get()):
            self._total = Carry(self.monoid, None, self.width)
            self.doubts.clear()
            # The least and greatest magnitude of each product so far. A NaN never comes first.
            one = self.b.const(1, FLOAT64).spread(self.width)
            self._ranges = {k: (Variable(one), Variable(one)) for k in self.kernel.products}
            for lanes in sweep(row, LENGTH, part, self.width, self.kernel.elements):
                self._fold(part[0], lanes)
        return [x.lane(0) for x in self._total.get()]

    def _fold(self, first: Value, lanes: Frame) -> None:
        b, scanned = self.b, self.monoid.scan(lanes, self._total)
        self._buffer.store(lanes.position(LENGTH) - first, scanned)
        self.doubts.note(scanned, lanes.mask)
        for k, (least, greatest) in self._ranges.items():
            size = b.intrinsic("fabs", scanned[k])
            size = b.where(lanes.mask, size, 1) if lanes.mask else size
            least.set(b.where(size < least.get(), size, least.get()))
            greatest.set(b.where(size > greatest.get(), size, greatest.get()))

    def settle(self, row: Frame, part: Range, carry: Carry, after: Carry) -> None:
        """Rescan the tile sequentially if regrouping its products risks overflow or underflow."""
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
                self._buffer.store(t - part[0], carry.get())
            after.set(carry.get())
            carry.forget()

    def write(self, row: Frame, part: Range, carry: Carry, prior: Values, ahead: Value) -> Values:
        kernel, b, width = self.kernel, self.b, self.width
        output, carry = Output(self.monoid, prior, width), carry.copy(width)

        def write(lanes: Frame) -> None:
            scanned = self._buffer.load(lanes.position(LENGTH) - part[0], width)
            output.write(lanes, carry.before(scanned), self.doubtful, None)

        if not divisions(step_roots(kernel), LENGTH):
            self._folded.set(part[0] + ahead + self.size <= row.value(parameter(1)))
        with b.if_(self._folded.get()) as otherwise:
            self._total.forget()
            self.doubts.clear()
            for bound in itertools.chain(*self._ranges.values()):
                bound.set(1)
            both = row.hoisted(step_roots(kernel))
            with b.loop(*part, width) as t:
                following = both.across(LENGTH, t + ahead, width)
                # A load would wait for an earlier store at the same place in another page.
                following.values(kernel.elements)
                write(both.across(LENGTH, t, width))
                self._fold(part[0] + ahead, following)
            otherwise()
            for lanes in sweep(row, LENGTH, part, width, roots_of(kernel.stores)):
                write(lanes)
        return output.last(part[1])


class Tree(Tile):
    """A tree for costly scans and noncommutative reductions: at most two `combine`s an element.

    Each level holds the neighbouring pairs of the level below, combined. On the way back down a
    level turns into its own scan. Within a level nothing waits on anything else.
    """

    def __init__(self, monoid: Combiner, width: int, size: int) -> None:
        super().__init__(monoid, width, size)
        slots = 2 * size + 3 * width * size.bit_length()
        self._tree = Arrays.local(self.b, self.kernel.start, slots)

    def _level(self, level: Value, part: Range) -> tuple[Value, Value]:
        """Return the buffer offset of the tree's `level`, and its number of values."""
        size = self.b.const(2 * self.size)
        start = size - (size >> level) + level * (3 * self.width)
        return start, ((part[1] - part[0] - 1) >> level) + 1

    def _pairs(self, slot: Value) -> tuple[Values, Values]:
        both = self._tree.load(slot, 2 * self.width)
        evens, odds = ([x.shuffle(range(k, 2 * self.width, 2)) for x in both] for k in (0, 1))
        return evens, odds

    def fold(self, row: Frame, part: Range) -> Values:
        kernel, monoid, b, width = self.kernel, self.monoid, self.b, self.width
        for lanes in self._folding(row, part, kernel.elements):
            self._tree.store(lanes.position(LENGTH) - part[0], lanes.vectors(kernel.elements))
        self.doubts.clear()
        self._top = 64 - b.intrinsic("ctlz", part[1] - part[0] - 1, flags=[b.const(False, BOOL)])
        with b.loop(0, self._top) as level:
            (below, count), (above, pairs) = self._level(level, part), self._level(level + 1, part)
            odd_one = self._tree.load(below + count - 1)
            # Whole vectors are combined, so what follows the end gets harmless values.
            self._tree.store(below + count, [x.spread(2 * width) for x in odd_one])
            with b.loop(0, pairs, width) as j:
                totals = monoid.combine(*self._pairs(below + 2 * j))
                self._tree.store(above + j, totals)
                self.doubts.note(totals)
            with b.if_((count & 1).ne(0)):
                self._tree.store(above + pairs - 1, odd_one)
        return self._tree.load(self._level(self._top, part)[0])

    def settle(self, row: Frame, part: Range, carry: Carry, after: Carry) -> None:
        """If a reduction overflows in this tile, refold the tree's leaves sequentially."""
        if self.kernel.reduction and self.kernel.watched:
            with self.b.if_(self.monoid.overflows(carry, after.get()) | self.doubtful):
                with self.b.loop(0, part[1] - part[0]) as k:
                    carry.absorb(self._tree.load(k))
                after.set(carry.get())
                carry.forget()

    def write(self, row: Frame, part: Range, carry: Carry, prior: Values, ahead: Value) -> Values:
        if self.kernel.reduction:
            return ()
        monoid, b, width = self.monoid, self.b, self.width
        root = self._level(self._top, part)[0]
        self._tree.store(root, carry.before(self._tree.load(root)))
        with b.loop(0, self._top) as k:
            level = self._top - 1 - k
            below, (above, pairs) = self._level(level, part)[0], self._level(level + 1, part)
            first = self._tree.load(below)
            self._tree.store(above - 1, carry.get())
            with b.loop(0, pairs, width) as j:
                earlier = self._tree.load(above + j - 1, width)
                evens = monoid.combine(earlier, self._pairs(below + 2 * j)[0])
                odds = self._tree.load(above + j, width)
                order = [lane // 2 + width * (lane % 2) for lane in range(2 * width)]
                self._tree.store(below + 2 * j, [x.shuffle(order, y) for x, y in zip(evens, odds)])
            with b.if_(~carry.present):
                self._tree.store(below, first)
        output = Output(monoid, prior, width)
        for lanes in sweep(row, LENGTH, part, width, roots_of(self.kernel.stores)):
            scanned = self._tree.load(lanes.position(LENGTH) - part[0], width)
            output.write(lanes, scanned, self.doubtful, None)
        return output.last(part[1])


class Select(Tile):
    """Stream compaction: pack the mask into bits, count them, then store for each set bit."""

    def __init__(self, monoid: Combiner, width: int, size: int) -> None:
        super().__init__(monoid, width, size)
        self._words = Array.local(self.b, INT64, self.size // 64)

    def fold(self, row: Frame, part: Range) -> Values:
        b, total = self.b, Variable(self.b.const(0))
        pieces = Array(self._words.pointer, np.dtype(f"u{self.width // 8}"))
        self._words.store((part[1] - part[0] - 1) >> 6, b.const(0))
        for lanes in self._folding(row, part, self.kernel.elements):
            bits = lanes.real(lanes.vectors(self.kernel.elements)[0].ne(0)).bits()
            pieces.store((lanes.position(LENGTH) - part[0]) >> (self.width.bit_length() - 1), bits)
            total.set(total.get() + b.intrinsic("ctpop", bits))
        return [total.get()]

    def write(self, row: Frame, part: Range, carry: Carry, prior: Values, ahead: Value) -> Values:
        if self.kernel.reduction:
            return ()
        b, position = self.b, Variable(carry.get()[0])
        row, stores = row.hoisted(roots_of(self.kernel.stores)), self.kernel.stores

        def visit(frame: Frame) -> None:
            for k in b.set_bits(bits):
                frame.at({LENGTH: base + k}).given(state=[position.get()]).store(stores)
                position.set(position.get() + 1)

        with b.loop(*part, 64) as base:
            bits = Variable(self._words.load((base - part[0]) >> 6))
            if moving := divisions(roots_of(stores), LENGTH):
                with b.if_(b.intrinsic("ctpop", bits.get()) > _SPARSE):
                    quotients, steady = quotients_over(row, LENGTH, base, 64, moving)
                    with b.if_(steady):
                        visit(row.at(quotients))
            visit(row)
        return ()


def keeps_early(kernel: ScanKernel) -> Scalar | None:
    """If `combine` picks one operand whole, return the condition for the left one. Else None."""
    pairs = list(zip(variables("state", kernel.start), variables("late", kernel.start)))
    if not all(x.op == "where" and x.args[0] is kernel.combine[0].args[0] for x in kernel.combine):
        return None
    condition = kernel.combine[0].args[0]
    for order, keeps in ((1, condition), (-1, scalar.make("bitwise_not", condition))):
        branches = (x.args[1:][::order] for x in kernel.combine)
        if all(a is early and b is late for (a, b), (early, late) in zip(branches, pairs)):
            return keeps
    return None


class Pick(Tile):
    """A reduction that picks an element, as `argmax` does: each lane keeps its best one.

    An associative `combine` that picks an operand ranks the elements, and breaks each tie by order.
    So the lanes' results may be combined in any grouping, with the earlier always on the left.
    """

    def fold(self, row: Frame, part: Range) -> Values:
        kernel, b, keeps = self.kernel, self.b, keeps_early(self.kernel)
        assert keeps is not None
        state, late = variables("state", kernel.start), variables("late", kernel.start)
        compared = [k for k in range(len(state)) if {state[k].var, late[k].var} & keeps.free]
        keys = [kernel.elements[k] for k in compared]
        # A position as wide as the keys is blended under the same mask.
        index: np.dtype[np.integer] = INT64 if any(x.dtype.itemsize == 8 for x in keys) else INT32
        outside = row.hoisted([keeps])

        def better(early: Values, later: Values, real: Value | None = None) -> Values:
            """Pick, lane by lane, between `early` and `later`: each is keys, then a position."""
            known = [*zip((state[k] for k in compared), early)]
            known += zip((late[k] for k in compared), later)
            keep = outside.at(known).value(keeps)
            return b.choose(keep if real is None else keep | ~real, early, later)

        # Picking between an element and itself changes nothing, so every lane starts at the first.
        first = [*row.at({LENGTH: part[0]}).values(keys), b.const(0, index)]
        held = Variables(x.spread(self.width) for x in first)
        places = Variable(b.iota(self.width, index))
        for lanes in self._folding(row, part, keys):
            held.set(better(held.get(), [*lanes.vectors(keys), places.get()], lanes.mask))
            places.set(places.get() + self.width)
        best: Values = held.get()
        while best[0].lanes > 1:
            low, high = zip(*(x.halves() for x in best))
            ordered = low[-1] < high[-1]
            best = better(b.choose(ordered, low, high), b.choose(ordered, high, low))
        return row.at({LENGTH: part[0] + best[-1].astype(INT64)}).values(kernel.elements)
