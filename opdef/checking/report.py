"""What `check` ran, and what it skipped and why."""

from collections import Counter
from typing import NamedTuple

import attrs

_SAME_CAUSE = 50  # Letters.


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
        widths = [max(map(len, column)) for column in zip(*table)]
        lines = ("  " + "  ".join(map(str.ljust, line, widths)).rstrip() for line in table)
        return "\n".join([f"{self.name}: no fault found{self.reservation}", *lines])


class Tally:
    """Collects the rows of a `Report`. A test that ran at least once is not listed as skipped."""

    _ORDER = ("relation", "associativity", "identity", "values", "memory", "gradient")

    def __init__(self, name: str) -> None:
        self._name = name
        self._counts: Counter[tuple[str, str]] = Counter()
        self._details: dict[tuple[str, str], str] = {}
        self._reasons: dict[tuple[str, str], str] = {}
        self._parts: dict[tuple[str, str], str] = {}
        self._left_out: dict[str, list[str]] = {}

    def ran(self, check: str, subject: str, detail: str, count: int = 1) -> None:
        """Count runs of a test. `detail` begins with a plural noun, such as "cases"."""
        if count:
            self._counts[check, subject] += count
            self._details[check, subject] = detail

    def skipped(self, check: str, subject: str, reason: str, part: str = "") -> None:
        """Note a skipped test. Unless it runs later, the report lists `part` as not checked."""
        self._reasons[check, subject] = " ".join(reason.split())
        self._parts[check, subject] = part

    def has_run(self, check: str, subject: str) -> bool:
        return (check, subject) in self._counts

    def left_out(self, case: str, reason: str) -> None:
        """Note a case that was not run. Reasons that differ only in numbers share a row."""
        reason = " ".join(reason.split())
        cause = "".join(filter(str.isalpha, reason))[:_SAME_CAUSE]
        self._left_out.setdefault(cause, []).append(f"{reason}, for {case}")

    def _detail(self, key: tuple[str, str]) -> str:
        count, (noun, space, rest) = self._counts[key], self._details[key].partition(" ")
        return f"{count:,} {noun.removesuffix('s' * (count == 1))}{space}{rest}"

    def report(self) -> Report:
        rows = [Row(*key, True, self._detail(key)) for key in self._counts]
        rows.sort(key=lambda row: self._ORDER.index(row.check))
        rows += [Row(*k, False, why) for k, why in self._reasons.items() if k not in self._counts]
        for first, *others in self._left_out.values():
            rows.append(Row("cases", f"{1 + len(others)} of those varied", False, first))
        parts = [part for key, part in self._parts.items() if part and key not in self._counts]
        if sum(map(len, self._left_out.values())) > self._counts["relation", "concrete sizes"]:
            parts.append("most of the varied cases")
        return Report(self._name, tuple(rows), tuple(parts))
