"""Prints a tiled product in CUDA C++ or WGSL. A block of threads takes one tile of the result.

The block stages a few terms of both sides in shared memory, and loads the next ones while each
thread takes the staged ones into the totals in its registers. A thread has every `EDGE`th row and
column of the tile, so that stores coalesce. Each total takes in its terms in order.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from topi.gpu.printer import Dialect, Printer, block
from topi.gpu.product_tiles import BLOCK, EDGE, GROUP, Tiles
from topi.ir import scalar
from topi.ir.dtypes import BOOL, INT64
from topi.ir.scalar import Scalar, cast, variables
from topi.lowering.kernels import OUTER, Scalars, Store, parameter
from topi.lowering.products import ALONG, LINE, ProductKernel

_UINT32 = np.dtype("uint32")


def _counter(name: str) -> Any:
    return scalar.variable(name, 0, _UINT32)


# The caller declares the first three: the numbers of the block and the thread, and `Division.span`.
_BLOCK, _THREAD, _SPAN = map(_counter, ("block", "thread", "span"))
_SERIES, _PART, _BEGIN, _END = map(_counter, ("series", "part", "begin", "end"))
_FIRST, _LAST, _TERM, _STEP = map(_counter, ("first", "last", "term", "step"))
_CORNER, _ATTEMPT = (_counter("row"), _counter("column")), _counter("attempt")
_ROLES = ("left", "right")


class Product:
    """The statements of a legalized product `kernel`. Its scratch memory is called `partials`."""

    def __init__(self, kernel: ProductKernel, tiles: Tiles, dialect: Dialect) -> None:
        self._kernel, self._tiles, self._dialect = kernel, tiles, dialect
        self._sides, self._lines = (kernel.left, kernel.right), (tiles.rows, tiles.columns)
        self._extents: list[Any] = [cast(parameter(k), _UINT32) for k in range(3)]
        self._depth = cast(kernel.depth, _UINT32)
        self._sums = variables("sum", [kernel.start] * (tiles.rows * tiles.columns))
        self._wide = variables("wide", [kernel.combine])[0]
        self.partial_dtype = _UINT32 if self._wide.dtype == BOOL else self._wide.dtype

    def shared(self) -> list[str]:
        """Declare an array in shared memory for each value of each side."""
        declare, type_, terms = self._dialect.shared.format, self._dialect.type, self._tiles.terms
        return [
            declare(type=type_(x.dtype), name=f"{role}s{k}", size=terms * (EDGE * n + GROUP))
            for role, side, n in zip(_ROLES, self._sides, self._lines)
            for k, x in enumerate(side.values)
        ]

    def tile(self) -> list[str]:
        """Compute this block's totals over its span of terms, and store them."""
        text, rest = Printer(self._dialect), _BLOCK
        for k in (1, 0):
            size = EDGE * self._lines[k]
            rest, number = _divmod(rest, _divmod(self._extents[1 + k] + (size - 1), size)[0])
            text.declare(_CORNER[k], number * size)
        for name, value in zip((_PART, _SERIES), _divmod(rest, self._extents[0])):
            text.declare(name, value)
        text.declare(_BEGIN, _PART * _SPAN)
        text.declare(_END, _least(_BEGIN + _SPAN, self._depth))
        if not self._tiles.deep:
            text.declare(_FIRST, _BEGIN)
            return [*text.lines, *block("", self._block_of_terms())]
        type_ = self._dialect.type(self._wide.dtype)
        wide = self._dialect.local.format(type=type_, name="wides", size=len(self._sums))
        return [*text.lines, wide, *self._loop(_FIRST, _BEGIN, _END, self._block_of_terms(), BLOCK)]

    def finish(self) -> list[str]:
        """Combine one total's parts from the scratch memory, and store it. Only if split."""
        text, each = Printer(self._dialect), Printer(self._dialect)
        element, (series, height, width) = _BLOCK * (EDGE * EDGE) + _THREAD, self._extents
        count, part = series * height * width, scalar.variable("held", 0, self.partial_dtype)
        rest, column = _divmod(element, width)
        number, row = _divmod(rest, height)
        text.declare(_SERIES, number)
        text.declare(self._wide, scalar.const(0, self._wide.dtype))
        each.declare(part, f"partials[{each(_PART * count + element)}]")
        late = part != 0 if self._wide.dtype == BOOL else part
        each.assign(self._wide, self._combined(_PART == 0, self._wide, late))
        parts = _divmod(self._depth + (_SPAN - 1), _SPAN)[0]
        body = [*self._loop(_PART, 0, parts, each.lines), *self._stored(self._wide, row, column)]
        text.when(element < count, body)
        return text.lines

    def _block_of_terms(self) -> list[str]:
        """Sum up to `BLOCK` terms. If that gives a NaN and there is an exact form, do it again."""
        kernel, dialect, terms = self._kernel, self._dialect, self._tiles.terms
        text, attempt, turn = (Printer(dialect) for _ in range(3))
        text.declare(_LAST, _least(_FIRST + BLOCK, _END))
        for x in self._sums:
            text.declare(x, kernel.start)
            attempt.assign(x, kernel.start)
        for k in (0, 1):
            for x in (x for line in self._loaded(k) for x in line):
                text.declare(x, scalar.const(0, x.dtype))
        staging = [dialect.barrier, *self._staged(0), *self._staged(1), dialect.barrier]
        turn.when(_TERM > _FIRST, staging)
        turn.when(_TERM < _LAST, [*self._fetched(0), *self._fetched(1)])
        count = _least(_LAST + terms - _TERM, terms)
        is_quick = (_TERM > _FIRST) & (count == terms) & (_ATTEMPT == 0)
        exact = kernel.update if kernel.exact is None else kernel.exact
        turn.when(is_quick, self._loop(_STEP, 0, terms, self._updated(kernel.update), unroll=""))
        turn.when((_TERM > _FIRST) & ~is_quick, self._loop(_STEP, 0, count, self._updated(exact)))
        attempt.lines += self._loop(_TERM, _FIRST, _LAST + terms, turn.lines, terms)
        if kernel.exact is not None:
            has_nan = attempt(scalar.any_of(x != x for x in self._sums))
            attempt.lines.append(f"if (!{dialect.vote.format(has_nan)}) {{ break; }}")
        attempts = self._loop(_ATTEMPT, 0, 1 + (kernel.exact is not None), attempt.lines)
        return [*text.lines, *attempts, *self._results()]

    def _loaded(self, k: int) -> list[Scalars]:
        """The registers that hold the values of side `k`, for each line that a thread loads."""
        lines = range(self._lines[k] * self._tiles.terms // EDGE)
        return [variables(f"next_{_ROLES[k]}{j}_", self._sides[k].values) for j in lines]

    def _load_places(self, k: int) -> tuple[Any, Any, Any]:
        """What a thread loads of side `k`: a term, for which thread, and from which line of it."""
        terms = self._tiles.terms
        half, rest = _divmod(_THREAD, EDGE * terms)
        term, owner = _divmod(rest, terms)[::-1] if self._tiles.along[k] else _divmod(rest, EDGE)
        return term, owner, half * len(self._loaded(k))

    def _fetched(self, k: int) -> list[str]:
        """Load the next terms of side `k`. Past an edge, the last line or term is loaded again."""
        text, side = Printer(self._dialect), self._sides[k]
        term, owner, first = self._load_places(k)
        for j, names in enumerate(self._loaded(k)):
            line = _least(_CORNER[k] + owner + (first + j) * EDGE, self._extents[1 + k] - 1)
            at = _position(side.runs, line, _least(_TERM + term, _LAST - 1))
            for name, value in zip(names, scalar.replace(side.values, at)):
                text.assign(name, value)
            text.lines += [text.store(self._kernel, x.replaced(at)) for x in side.stores]
        return block("", text.lines)

    def _slot(self, text: Printer, k: int, value: int, term: Any, owner: Any, line: Any) -> str:
        """Where a value of side `k` lies in shared memory, for a `line` of the thread `owner`."""
        lines, group = self._lines[k], min(self._lines[k], GROUP)
        high, low = divmod(line, group) if isinstance(line, int) else _divmod(line, group)
        place = term * (EDGE * lines + GROUP) + owner * group + high * (EDGE * group) + low
        return f"{_ROLES[k]}s{value}[{text(place)}]"

    def _staged(self, k: int) -> list[str]:
        text, (term, owner, first) = Printer(self._dialect), self._load_places(k)
        for j, names in enumerate(self._loaded(k)):
            for number, name in enumerate(names):
                text.assign(self._slot(text, k, number, term, owner, first + j), name)
        return block("", text.lines)

    def _updated(self, update: Scalar) -> list[str]:
        """Take the staged term `_STEP` into each of the thread's totals."""
        text, found = Printer(self._dialect), list[list[dict[Scalar, Scalar]]]()
        for k, (role, side) in enumerate(zip(_ROLES, self._sides)):
            lines = [variables(f"{role}{j}_", side.values) for j in range(self._lines[k])]
            for j, names in enumerate(lines):
                for number, name in enumerate(names):
                    owner = _divmod(_THREAD, EDGE)[k]
                    text.declare(name, self._slot(text, k, number, _STEP, owner, j))
            found.append([dict(zip(variables(role, names), names)) for names in lines])
        (state,) = variables("state", [self._kernel.start])
        for total, sides in zip(self._sums, (a | b for a in found[0] for b in found[1])):
            text.assign(total, *scalar.replace([update], sides | {state: total}))
        return text.lines

    def _results(self) -> list[str]:
        """Store the totals a row at a time. Rows move up in the registers, so the code is short."""
        text, (rows, columns) = Printer(self._dialect), self._lines
        (down, across), (series, height, width) = _divmod(_THREAD, EDGE), self._extents
        row = _CORNER[0] + down + _STEP * EDGE
        for j, total in enumerate(self._sums[:columns]):
            own, column = Printer(self._dialect), _CORNER[1] + across + j * EDGE
            if self._tiles.deep:
                slot, late = f"wides[{own(_STEP * columns + j)}]", cast(total, self._wide.dtype)
                own.declare(total := self._wide, late)
                own.declare(early := variables("early_wide", [late])[0], late)
                own.when(_FIRST > _BEGIN, [f"{own(early)} = {slot};"])
                own.assign(total, self._combined(_FIRST == _BEGIN, early, late))
                own.assign(slot, total)
            kept = Printer(self._dialect)
            if self._tiles.split:
                place = ((_PART * series + _SERIES) * height + row) * width + column
                kept.assign(f"partials[{kept(place)}]", cast(total, self.partial_dtype))
            stores = kept.lines or self._stored(total, row, column)
            own.when((_LAST == _END) & (row < height) & (column < width), stores)
            text.lines += block("", own.lines)
        for total, below in zip(self._sums, self._sums[columns:]):
            text.assign(total, below)
        return self._loop(_STEP, 0, rows, text.lines)

    def _combined(self, is_first: Scalar, early: Scalar, late: Scalar) -> Scalar:
        names = (*variables("state", [early]), *variables("late", [late]))
        (both,) = scalar.replace([self._kernel.combine], dict(zip(names, (early, late))))
        return scalar.make("where", is_first, late, both)

    def _stored(self, total: Scalar, row: Scalar, column: Scalar) -> list[str]:
        text, kernel = Printer(self._dialect), self._kernel
        (state,) = variables("state", [kernel.start])
        at = _position(kernel.runs, row, column) | {state: cast(total, state.dtype)}
        stores: Sequence[Store] = [x.replaced(at) for x in kernel.stores]
        effects = [text.store(kernel, x) for x in stores]
        return [*text.lines, *effects]

    def _loop(
        self, counter: Scalar, begin: Any, end: Any, body: list[str], step: int = 1, unroll: Any = 1
    ) -> list[str]:
        text = Printer(self._dialect)
        text.loop(counter, _number(begin), _number(end), _number(step), body, unroll)
        return block("", text.lines)


def _number(x: Any) -> Scalar:
    return x if isinstance(x, Scalar) else scalar.const(x, _UINT32)


def _least(a: Any, b: Any) -> Any:
    return scalar.make("where", a < b, a, _number(b))


def _divmod(x: Scalar, divisor: Any) -> tuple[Any, Any]:
    quotient, rest = (scalar.node(op, (x, _number(divisor)), _UINT32) for op in ("quot", "rem"))
    return quotient, rest


def _position(runs: Sequence[Scalars], line: Scalar, place: Scalar) -> dict[Scalar, Scalar]:
    """The values of the variables of a `Side` with these `runs`, at one place on one line."""
    digits = {OUTER: _SERIES}
    for names, lengths, rest in zip((LINE, ALONG), runs, (line, place)):
        for name, length in zip(names[::-1], lengths[::-1]):
            rest, digits[name] = _divmod(rest, cast(length, _UINT32))
        digits[names[0] if lengths else names[-1]] = rest
    return {name: cast(x, INT64) for name, x in digits.items()}
