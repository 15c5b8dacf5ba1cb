"""What `check` ran, and what it skipped and why."""

from typing import NamedTuple

import attrs


class Row(NamedTuple):
    check: str
    subject: str
    ran: bool
    detail: str


@attrs.frozen(repr=False)
class Report:
    """The outcome of a `check` that found no fault. It prints as a table."""

    name: str
    rows: tuple[Row, ...]

    def __repr__(self) -> str:
        table = [("check", "of", "result", "detail")]
        table += [(r.check, r.subject, "ok" if r.ran else "skipped", r.detail) for r in self.rows]
        widths = [max(map(len, column)) for column in zip(*table)]
        lines = ("  " + "  ".join(map(str.ljust, line, widths)).rstrip() for line in table)
        return "\n".join([f"{self.name}: no fault found", *lines])
