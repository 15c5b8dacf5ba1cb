"""Products with so few rows that memory bounds them. The right side is read once, where it lies.

Terms are added in the same order as in a tile, so the bits are the same.
"""

from contextlib import nullcontext

from topi.cpu.kernels.frame import Frame, Values
from topi.cpu.kernels.loops import sweep
from topi.cpu.kernels.panels import Span
from topi.cpu.kernels.products import Product, Rows
from topi.cpu.llvm import Array, Value, Variables, transposed
from topi.ir import INT64, scalar
from topi.lowering.products import ALONG, LINE

MAX_ROWS = 4
COLUMNS = 4096  # The width of a block whose vectors lie across columns. Long runs stream best.
_AHEAD = 192  # How many terms ahead a column is prefetched.
_STREAMS = 8  # How many terms are added to a total before it is stored again.


class ThinProduct(Product):
    """Emits a product of a few rows. Its right side must have no `runs` and no stores."""

    band = MAX_ROWS

    def _block(self, frame: Frame, rows: Span, columns: Span, terms: Span) -> None:
        b, exact = self.b, self.kernel.exact
        self._update = self.kernel.update if exact is None else exact
        left = self._pack_left(frame, rows, terms)
        with b.if_(terms.count > 0):
            starts = self._rows(frame, left, b.const(0), rows, terms)
            walk = self._along_terms if self.tiles.along[1] else self._along_columns
            walk(frame, starts, columns, terms)
        self._finish(frame, b.const(0), rows, columns, terms)

    def _loads(self, frame: Frame, column: Value, term: Value) -> list[tuple[Array, Value]]:
        """List (array, offset), maybe past the end, of each right-side load that is no gather."""
        at = frame.at({LINE[-1]: column, ALONG[-1]: term})
        loads = (x for x in scalar.walk(self.kernel.right.values) if x.op == "load")
        direct = (x for x in loads if all(y.op != "load" for y in scalar.walk(x.args[:1])))
        return [(frame.operands[x.operand], at.value(x.args[0])) for x in direct]

    def _along_columns(self, frame: Frame, rows: Rows, columns: Span, terms: Span) -> None:
        """Accumulate a block in `sums`, a few terms at a time, with vectors along the columns."""
        b, lanes, values, (sums,) = self.b, self.lanes, self.kernel.right.values, self.sums.arrays
        lines = [r * self.sums.pitch for r in range(self.tiles.rows)]
        with b.loop(0, columns.count, lanes) as j:
            for line in lines:
                sums.store(line + j, frame.value(self.kernel.start).spread(lanes))
        whole = terms.count & -_STREAMS
        for first, last, count in ((b.const(0), whole, _STREAMS), (whole, terms.count, 1)):
            with b.loop(first, last, count) as k:
                bounds = columns.start, columns.start + columns.count
                for vector in sweep(frame, LINE[-1], bounds, lanes, values):
                    j = vector.position(LINE[-1]) - columns.start
                    totals: Values = [sums.load(line + j, lanes) for line in lines]
                    for n in range(count):
                        right = vector.at({ALONG[-1]: terms.start + k + n}).vectors(values)
                        totals = self._updated(frame, self._update, totals, rows, k + n, right)
                    for line, total in zip(lines, totals):
                        sums.store(line + j, total)

    def _along_terms(self, frame: Frame, rows: Rows, columns: Span, terms: Span) -> None:
        """Accumulate one vector of columns, loaded along the terms and transposed in registers."""
        b, lanes, values = self.b, self.lanes, self.kernel.right.values
        held = Variables([frame.value(self.kernel.start).spread(lanes)] * self.tiles.rows)
        own = [columns.start + b.minimum(columns.count - 1, n) for n in range(lanes)]

        def square(k: Value, count: Value | None) -> None:
            at = ALONG[-1], terms.start + k, lanes, count
            lines = (frame.at({LINE[-1]: j}).across(*at).vectors(values) for j in own)
            for n, right in enumerate(zip(*(transposed(list(x)) for x in zip(*lines)))):
                with nullcontext() if count is None else b.if_(count > n):
                    held.set(self._updated(frame, self._update, held.get(), rows, k + n, right))

        # Columns may fall in one cache set, which then evicts a line before its second use. So the
        # first square is cut short, to align each later vector within one cache line.
        past = b.const(0)
        for array, offset in self._loads(frame, columns.start, terms.start)[:1]:
            past = array.address(offset).astype(INT64) // array.dtype.itemsize & lanes - 1
        with (
            b.loop(-past, terms.count, lanes) as k,
            b.if_((k >= 0) & (k + lanes <= terms.count)) as otherwise,
        ):
            for j in own:
                for array, offset in self._loads(frame, j, terms.start + k + _AHEAD):
                    array.prefetch(offset, level=2)
            square(k, None)
            otherwise()
            first = b.where(k > 0, k, 0)
            square(first, b.minimum(k + lanes, terms.count) - first)
        for r, total in enumerate(held.get()):
            self.sums.arrays[0].store(r * self.sums.pitch, total)
