"""Prints a tiled product in CUDA C++ or WGSL. A block of threads takes one tile of the result.

The block stages a few terms of both sides in shared memory, and loads the next ones while each
thread takes the staged ones into the totals in its registers. A thread has every `EDGE`th row and
column of the tile, so that stores coalesce. Each total takes in its terms in order.
"""

from collections.abc import Sequence
from itertools import chain, product
from typing import Any

from topi.gpu.printer import Dialect, Printer, in_all_threads
from topi.gpu.teams import Buffer
from topi.gpu.tiling import BLOCK, EDGE, GROUP, Tiles
from topi.ir import TRUE, DType, Scalar, cast, const, make, scalar
from topi.ir.dtypes import BOOL, INT64, UINT32
from topi.lowering.kernels import OUTER, Scalars, Store, parameter
from topi.lowering.legalize import divided, lesser
from topi.lowering.products import ALONG, LINE, ProductKernel


def _counter(name: str) -> Any:
    return scalar.variable(name, 0, UINT32)


# The caller declares these: the numbers of the block and the thread, `Division.span`, and whether
# this is the second launch of a split product.
_BLOCK, _THREAD, _SPAN = map(_counter, ("block", "thread", "span"))
_FINISHES = scalar.variable("finishes", 0, BOOL)
_FIRST, _ATTEMPT, _TERM, _STEP = map(_counter, ("first", "attempt", "term", "step"))


class Product:
    """The `lines` of code of a legalized product `kernel`, and the `buffers` that they use."""

    def __init__(self, kernel: ProductKernel, tiles: Tiles, dialect: Dialect) -> None:
        self._kernel, self._tiles, self._barrier = kernel, tiles, dialect.barrier
        self._sides, self._shape = (kernel.left, kernel.right), (tiles.rows, tiles.columns)
        self._extents: list[Any] = [cast(parameter(k), UINT32) for k in range(3)]
        self._depth, wide = cast(kernel.depth, UINT32), kernel.combine.dtype
        self.buffers: list[Buffer] = []
        self._partials = self._buffer(UINT32 if wide == BOOL else wide, 0, "global")
        self._wides = self._buffer(wide, tiles.rows * tiles.columns, "private")
        self._staged = [
            [self._buffer(x.dtype, tiles.terms * (EDGE * n + GROUP), "shared") for x in side.values]
            for side, n in zip(self._sides, self._shape)
        ]
        self._text = text = Printer(dialect, kernel)
        if tiles.split:
            with text.when(_FINISHES):
                self._finish()
                text.add("return;")
        self._tile()
        self.lines = text.lines

    def _buffer(self, dtype: DType, size: int, home: Any) -> int:
        """Add a buffer, and return its number as an operand."""
        self.buffers.append(Buffer(dtype, const(size), home))
        return -len(self.buffers)

    def _load(self, buffer: int, offset: Any, guard: Scalar = TRUE) -> Scalar:
        dtype = self.buffers[-1 - buffer].dtype
        return scalar.node("load", (cast(offset, INT64), guard), dtype, buffer)

    def _save(self, buffer: int, offset: Any, value: Scalar) -> None:
        dtype = self.buffers[-1 - buffer].dtype
        self._text.assign((), [Store(buffer, cast(offset, INT64), cast(value, dtype))])

    def _tile(self) -> None:
        """Compute this block's totals over its span of terms, and store them."""
        height, width = (EDGE * n for n in self._shape)
        rest, across = divided(_BLOCK, _ceil(self._extents[2], width))
        rest, down = divided(rest, _ceil(self._extents[1], height))
        self._corner = down * height, across * width
        self._part, self._series = divided(rest, self._extents[0])
        self._begin = self._part * _SPAN
        self._end = lesser(self._begin + _SPAN, self._depth)
        for x in (*self._corner, self._series, self._end):  # Divide once, outside all loops.
            self._text(x)
        if self._tiles.deep:
            with self._text.loop(_FIRST, self._begin, self._end, BLOCK):
                self._block_of_terms(_FIRST)
        else:
            self._block_of_terms(self._begin)

    def _finish(self) -> None:
        """Combine one total's parts from the scratch memory, and store it."""
        text, (series, height, width) = self._text, self._extents
        element, count = _BLOCK * EDGE**2 + _THREAD, series * height * width
        rest, column = divided(element, width)
        with text.when(element < count):
            (total,) = text.declare([const(0, self._kernel.combine.dtype)])
            with text.loop(_STEP, 0, _ceil(self._depth, _SPAN)):
                late = self._load(self._partials, _STEP * count + element)
                late = late != 0 if total.dtype == BOOL else late
                text.assign([(total, self._combined(_STEP == 0, total, late))])
            self._store(total, *divided(rest, height), column)

    def _block_of_terms(self, first: Any) -> None:
        """Sum up to `BLOCK` terms. If that gives a NaN and there is an exact form, do it again."""
        text, kernel, terms = self._text, self._kernel, self._tiles.terms
        last, redoes = lesser(first + BLOCK, self._end), kernel.exact is not None
        sums = text.declare([kernel.start] * (self._tiles.rows * self._tiles.columns))
        # For each side, and each line that a thread loads of it, the registers of its values.
        loaded = [
            [text.declare(const(0, x.dtype) for x in side.values) for _ in range(n * terms // EDGE)]
            for side, n in zip(self._sides, self._shape)
        ]
        with text.loop(_ATTEMPT, 0, 1 + redoes):
            text.assign((x, kernel.start) for x in sums)
            with text.loop(_TERM, first, last + terms, terms):
                with text.when(first < _TERM):
                    text.add(self._barrier)
                    for k, lines in enumerate(loaded):
                        self._stage(k, lines)
                    text.add(self._barrier)
                with text.when(last > _TERM):
                    for k, lines in enumerate(loaded):
                        self._fetch(k, lines, last)
                count = lesser(last + terms - _TERM, terms)
                is_quick = (first < _TERM) & (count == terms) & (_ATTEMPT == 0)
                with text.when(is_quick), text.loop(_STEP, 0, terms, unrolled=True):
                    self._update(sums, kernel.update)
                with text.when((first < _TERM) & ~is_quick), text.loop(_STEP, 0, count):
                    self._update(sums, kernel.update if kernel.exact is None else kernel.exact)
            if redoes:
                has_nan = scalar.any_of(x != x for x in sums)
                text.add(text.guarded(in_all_threads(~has_nan), "break;"))
        self._results(sums, first == self._begin, last == self._end)

    def _load_places(self, k: int, lines: int) -> tuple[Any, Any, Any]:
        """What a thread loads of side `k`: a term, for which thread, and from which line of it."""
        terms = self._tiles.terms
        half, rest = divided(_THREAD, EDGE * terms)
        term, owner = divided(rest, terms)[::-1] if self._tiles.along[k] else divided(rest, EDGE)
        return term, owner, half * lines

    def _fetch(self, k: int, lines: Sequence[Scalars], last: Any) -> None:
        """Load the next terms of side `k`. Past an edge, the last line or term is loaded again."""
        side, (term, owner, first) = self._sides[k], self._load_places(k, len(lines))
        for j, names in enumerate(lines):
            line = lesser(self._corner[k] + owner + (first + j) * EDGE, self._extents[1 + k] - 1)
            at = _position(side.runs, self._series, line, lesser(_TERM + term, last - 1))
            values = scalar.replace(side.values, at)
            self._text.assign(zip(names, values), [x.replaced(at) for x in side.stores])

    def _slot(self, k: int, term: Any, owner: Any, line: Any) -> Any:
        """Where the values of side `k` lie in shared memory, for a `line` of the thread `owner`."""
        lines, group = self._shape[k], min(self._shape[k], GROUP)
        high, low = divmod(line, group) if isinstance(line, int) else divided(line, group)
        return term * (EDGE * lines + GROUP) + owner * group + high * (EDGE * group) + low

    def _stage(self, k: int, lines: Sequence[Scalars]) -> None:
        """Move what a thread has loaded of side `k` to shared memory."""
        term, owner, first = self._load_places(k, len(lines))
        for j, names in enumerate(lines):
            for buffer, name in zip(self._staged[k], names):
                self._save(buffer, self._slot(k, term, owner, first + j), name)

    def _update(self, sums: Scalars, update: Scalar) -> None:
        """Take the staged term `_STEP` into each of the thread's totals."""

        def staged(k: int, line: int) -> list[Scalar]:
            slot = self._slot(k, _STEP, divided(_THREAD, EDGE)[k], line)
            return [self._load(buffer, slot) for buffer in self._staged[k]]

        new = (
            scalar.applied([update], state=[total], left=staged(0, i), right=staged(1, j))
            for total, (i, j) in zip(sums, product(*map(range, self._shape)))
        )
        self._text.assign(zip(sums, chain(*new)))

    def _results(self, sums: Scalars, is_first: Scalar, is_last: Scalar) -> None:
        """Store the totals a row at a time. Rows move up in the registers, so the code is short."""
        text, (rows, columns) = self._text, self._shape
        (down, across), (series, height, width) = divided(_THREAD, EDGE), self._extents
        row = self._corner[0] + down + _STEP * EDGE
        with text.loop(_STEP, 0, rows):
            for j, total in enumerate(sums[:columns]):
                column = self._corner[1] + across + j * EDGE
                if self._tiles.deep:
                    early = self._load(self._wides, _STEP * columns + j, ~is_first)
                    both = self._combined(is_first, early, cast(total, early.dtype))
                    (total,) = text.declare([both])
                    self._save(self._wides, _STEP * columns + j, total)
                with text.when(is_last & (row < height) & (column < width)):
                    if self._tiles.split:
                        matrix = self._part * series + self._series
                        self._save(self._partials, (matrix * height + row) * width + column, total)
                    else:
                        self._store(total, self._series, row, column)
            text.assign(zip(sums, sums[columns:]))

    def _combined(self, is_first: Scalar, early: Scalar, late: Scalar) -> Scalar:
        (both,) = scalar.applied([self._kernel.combine], state=[early], late=[late])
        return make("where", is_first, late, both)

    def _store(self, total: Scalar, series: Scalar, row: Scalar, column: Scalar) -> None:
        (state,) = scalar.variables("state", [self._kernel.start])
        at = _position(self._kernel.runs, series, row, column) | {state: cast(total, state.dtype)}
        self._text.assign((), [x.replaced(at) for x in self._kernel.stores])


def _ceil(count: Any, size: Any) -> Any:
    return divided(count + (size - 1), size)[0]


def _position(runs: Sequence[Scalars], series: Scalar, *place: Scalar) -> dict[Scalar, Scalar]:
    """The variables of a `Side` with these `runs`, at a `place`: a line, and how far along it."""
    digits = {OUTER: series}
    for names, lengths, rest in zip((LINE, ALONG), runs, place):
        for name, length in zip(names[::-1], lengths[::-1]):
            rest, digits[name] = divided(rest, cast(length, UINT32))
        digits[names[0] if lengths else names[-1]] = rest
    return {name: cast(x, INT64) for name, x in digits.items()}
