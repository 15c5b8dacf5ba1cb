"""What `check` prints: the tests that it ran and skipped, and arrays and cases as text."""

import enum
from collections import Counter
from typing import Any, NamedTuple

import attrs
import numpy as np

from opdef.checking.case import Array, Case
from opdef.definition.registry import is_built_in
from opdef.graph.text import tokens
from opdef.runtime.report import aligned
from topi.ir.dtypes import FLOAT32, is_half
from topi.util import trees

_SAME_CAUSE = 50  # Two reasons count as one cause if this many of their first letters agree.
_ORDER = ("relation", "associativity", "identity", "values", "memory", "gradient")
_MAX_LITERAL = 64  # The most values of one array that a line to reproduce spells out.


class Row(NamedTuple):
    check: str
    subject: str
    ran: bool
    detail: str


@attrs.frozen(repr=False)
class Report:
    """The outcome of a `check` that found no fault. It prints as a table.

    `unchecked` names each part of the operator, such as an attr, that the check did not reach.
    """

    name: str
    rows: tuple[Row, ...]
    unchecked: tuple[str, ...]

    @property
    def reservation(self) -> str:
        """The text ", but not checked: ..." that follows a success, or "" if all was checked."""
        return f", but not checked: {'; '.join(self.unchecked)}" if self.unchecked else ""

    def __repr__(self) -> str:
        table = [("check", "of", "result", "detail")]
        table += [(r.check, r.subject, "ok" if r.ran else "skipped", r.detail) for r in self.rows]
        return f"{self.name}: no fault found{self.reservation}\n{aligned(table, '  ')}"


class Tally:
    """Collects the rows of a `Report`. A test that ran at least once is not listed as skipped."""

    def __init__(self, name: str) -> None:
        self._name = name
        self.counts: Counter[tuple[str, str]] = Counter()  # By each test's check and subject.
        self._ran: dict[tuple[str, str], str] = {}
        self._skipped: dict[tuple[str, str], tuple[str, str]] = {}
        self._left_out: dict[str, list[str]] = {}

    def ran(self, check: str, subject: str, detail: str, count: int = 1) -> None:
        """Count runs of a test. `detail` begins with a plural noun, such as "cases"."""
        self.counts[check, subject] += count
        if total := self.counts[check, subject]:
            noun, space, rest = detail.partition(" ")
            noun = noun.removesuffix("s") if total == 1 else noun
            self._ran[check, subject] = f"{total:,} {noun}{space}{rest}"

    def skipped(self, check: str, subject: str, reason: str, part: str = "") -> None:
        """Note a skipped test. Unless it runs later, the report lists `part` as not checked."""
        self._skipped[check, subject] = " ".join(reason.split()), part

    def left_out(self, case: str, reason: str) -> None:
        """Note a case that was not run. Reasons that differ only in numbers share a row."""
        reason = " ".join(reason.split())
        cause = "".join(filter(str.isalpha, reason))[:_SAME_CAUSE]
        self._left_out.setdefault(cause, []).append(f"{reason}, for {case}")

    def report(self) -> Report:
        rows = [Row(*key, True, detail) for key, detail in self._ran.items()]
        rows.sort(key=lambda row: _ORDER.index(row.check))
        skipped = {key: why for key, why in self._skipped.items() if key not in self._ran}
        rows += [Row(*key, False, reason) for key, (reason, _) in skipped.items()]
        for first, *others in self._left_out.values():
            rows.append(Row("cases", f"{1 + len(others)} of those varied", False, first))
        parts = [part for _, part in skipped.values() if part]
        if sum(map(len, self._left_out.values())) > self.counts["relation", "concrete sizes"]:
            parts.append("most of the varied cases")
        return Report(self._name, tuple(rows), tuple(parts))


def shown(x: Array, spell: Any = str, limit: int = 24) -> str:
    """Write `x` as nested lists on one line. Past `limit` elements, the middle is left out."""
    x = x.astype(FLOAT32) if is_half(x.dtype) else x
    text = np.array2string(x, separator=", ", threshold=limit, formatter={"all": spell})
    return " ".join(text.split())


def position(wrong: Array) -> tuple[int, ...]:
    """The index of the first true element of the mask `wrong`."""
    return tuple(map(int, np.unravel_index(np.argmax(wrong), wrong.shape)))


def result_name(result: Any, k: int) -> str:
    return "result" if trees.structure(result) is None else f"result {k}"


def difference(name: str, expected: Array, actual: Array, wrong: Array) -> list[str]:
    """Write the lines that show the first `wrong` element of the array `name`, and both arrays."""
    at = position(wrong)
    return [
        f"{name}{list(at) or ''}: expected {expected[at]!s}, got {actual[at]!s} "
        f"({np.count_nonzero(wrong)} of {wrong.size} elements differ)",
        f"expected: {shown(expected)}",
        f"actual:   {shown(actual)}",
    ]


def described(case: Case) -> list[str]:
    """Write a line for each input of `case`, and one for its attrs."""
    pairs = zip(case.names, case.arrays)
    lines = [f"{name}: {x.dtype} of shape {x.shape}: {shown(x)}" for name, x in pairs]
    return [*lines, f"attrs: {', '.join(_attrs(case))}"] if case.named else lines


def listed_types(case: Case) -> str:
    types = [f"{x.dtype}{list(x.shape)}" for x in case.arrays]
    return ", ".join([*types, *_attrs(case)]) or "no inputs"


def _attrs(case: Case) -> list[str]:
    return [f"{name}={spelled(value)}" for name, value in case.named.items()]


def reproduction(case: Case, keywords: dict[str, Any]) -> str:
    """The text of a `check` call that meets the same fault. Long arrays come from the error."""
    op, stored = case.op, (f"error.inputs[{k}]" for k in range(len(case.form)))
    leaves = enumerate(trees.named_leaves(case.nested(case.arrays), stored))
    texts = (_literal(x, k in case.weak) if x.size <= _MAX_LITERAL else at for k, (at, x) in leaves)
    parts = case.nested(texts)
    inputs = [*map(_argument, parts[: op._arity])]
    inputs += [f"{name}={_argument(part)}" for name, part in op._named(parts).items()]
    listed = ", ".join(f"{name!r}: {spelled(value)}" for name, value in case.named.items())
    named = [f"attrs={{{listed}}}"] if listed else []
    named += [f"{name}={value!r}" for name, value in keywords.items() if value is not None]
    name = f"opdef.{op.name}" if is_built_in(op) else op.name
    return f"opdef.check({', '.join([f'opdef.get_op({name!r})', *inputs, *named])})"


def _argument(part: Any) -> str:
    return tokens.listed([*map(_argument, part)]) if isinstance(part, tuple) else str(part)


def spelled(value: Any) -> str:
    """Write an attr's value as Python."""
    if isinstance(value, enum.Enum):
        return f"{type(value).__name__}.{value.name}"
    if isinstance(value, np.dtype) or (isinstance(value, type) and issubclass(value, np.generic)):
        return repr(np.dtype(value).name)
    return _number(value) if isinstance(value, float) else repr(value)


def _number(value: Any) -> str:
    if isinstance(value, complex | np.complexfloating):
        return f"complex({_number(value.real)}, {_number(value.imag)})"
    return str(value).replace("inf", "np.inf").replace("nan", "np.nan")


def _literal(x: Array, weak: bool) -> str:
    """Spell `x` as Python. A `weak` array is a number."""
    if weak:
        return _number(x.item())
    dtype = "ml_dtypes.bfloat16" if x.dtype.name == "bfloat16" else repr(x.dtype.name)
    if not x.size:
        return f"np.zeros({x.shape}, {dtype})"
    return f"np.array({shown(x, _number, x.size)}, {dtype})"
