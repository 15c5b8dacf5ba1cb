"""Products with so few rows that memory bounds them. The right side is read once, where it lies.

Terms meet in the same order as in a tile, so the bits are the same.
"""

from topi.cpu.kernels.frame import Frame, Values
from topi.cpu.kernels.loops import sweep
from topi.cpu.kernels.panels import Span
from topi.cpu.kernels.products import Product, Rows
from topi.cpu.llvm.builder import Value, Variables
from topi.cpu.llvm.memory import transposed
from topi.ir import scalar
from topi.lowering.products import ALONG, LINE

MAX_ROWS = 4
COLUMNS = 4096  # Of a block that is read along its columns. Long runs stream best.
_AHEAD = 128  # Terms by which a column is prefetched.
_STREAMS = 8  # Terms that are taken in while a total is in a register.


class ThinProduct(Product):
    """A product whose right side has no runs and no stores."""

    band = MAX_ROWS

    def _block(self, frame: Frame, rows: Span, columns: Span, terms: Span) -> None:
        b = self.b
        left = self._pack_left(frame, rows, terms)
        with b.if_(terms.count > 0):
            starts = self._rows(frame, left, b.const(0), rows, terms)
            walk = self._along_terms if self.tiles.along[1] else self._along_columns
            walk(frame, starts, columns, terms)
        self._finish(frame, b.const(0), rows, columns, terms)

    def _taken_in(
        self, frame: Frame, totals: Values, rows: Rows, k: Value, right: Values
    ) -> Values:
        update = self.kernel.update if self.kernel.exact is None else self.kernel.exact
        return self._updated(frame, update, totals, rows, k, [right])

    def _prefetch(self, frame: Frame, column: Value, term: Value) -> None:
        """The right side's memory there, which may be past its end. Gathers are left out."""
        at = frame.at({LINE[-1]: column, ALONG[-1]: term})
        for x in scalar.walk(self.kernel.right.values):
            if x.op == "load" and all(y.op != "load" for y in scalar.walk(x.args[:1])):
                frame.operands[x.operand].prefetch(at.value(x.args[0]), level=2)

    def _along_columns(self, frame: Frame, rows: Rows, columns: Span, terms: Span) -> None:
        """The totals stay in `sums`, and a few terms at a time stream past all the columns."""
        b, lanes, values, (sums,) = self.b, self.lanes, self.kernel.right.values, self.sums.arrays
        lines = [r * self.sums.pitch for r in range(self.tiles.rows)]
        with b.loop(0, columns.count, lanes) as j:
            for line in lines:
                sums.store(line + j, frame.value(self.kernel.start).spread(lanes))
        whole = terms.count & -_STREAMS
        for first, last, count in ((b.const(0), whole, _STREAMS), (whole, terms.count, 1)):
            with b.loop(first, last, count) as k:

                def body(vector: Frame, k: Value = k, count: int = count) -> None:
                    j = vector.position(LINE[-1]) - columns.start
                    totals: Values = [sums.load(line + j, lanes) for line in lines]
                    for n in range(count):
                        right = vector.at({ALONG[-1]: terms.start + k + n}).vectors(values)
                        self._prefetch(frame, j + columns.start, terms.start + k + n + count)
                        totals = self._taken_in(frame, totals, rows, k + n, right)
                    for line, total in zip(lines, totals):
                        sums.store(line + j, total)

                bounds = columns.start, columns.start + columns.count
                sweep(frame, LINE[-1], bounds, lanes, values, body)

    def _along_terms(self, frame: Frame, rows: Rows, columns: Span, terms: Span) -> None:
        """A block is one vector of columns, whose squares are transposed in registers."""
        b, lanes, values = self.b, self.lanes, self.kernel.right.values
        held = Variables([frame.value(self.kernel.start).spread(lanes)] * self.tiles.rows)
        own = [columns.start + b.minimum(columns.count - 1, n) for n in range(lanes)]
        whole = terms.count & -lanes
        with b.loop(0, whole, lanes) as k:
            lines = [frame.at({LINE[-1]: j}).across(ALONG[-1], terms.start + k, lanes) for j in own]
            for j in own:
                self._prefetch(frame, j, terms.start + k + _AHEAD)
            squares = [transposed(list(x)) for x in zip(*(line.vectors(values) for line in lines))]
            for n, right in enumerate(zip(*squares)):
                held.set(self._taken_in(frame, held.get(), rows, k + n, right))
        with b.loop(whole, terms.count) as k:
            vector = frame.at({ALONG[-1]: terms.start + k})
            rest = vector.across(LINE[-1], columns.start, lanes, columns.count).vectors(values)
            held.set(self._taken_in(frame, held.get(), rows, k, rest))
        for r, total in enumerate(held.get()):
            self.sums.arrays[0].store(r * self.sums.pitch, total)
