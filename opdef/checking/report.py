"""What `check` ran, and what it skipped and why."""

from collections import Counter
from typing import NamedTuple

import attrs

from opdef.runtime.report import aligned

_SAME_CAUSE = 50  # Two reasons count as one cause if this many of their first letters agree.
_ORDER = ("relation", "associativity", "identity", "values", "memory", "gradient")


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
