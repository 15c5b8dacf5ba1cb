"""What `tune` found."""

from typing import NamedTuple

import attrs

from topi.lowering.schedule import BaseSchedule


class Timing(NamedTuple):
    """One candidate: its median time, or else the `problem` that rules it out."""

    name: str
    schedule: BaseSchedule | None
    seconds: float | None = None
    problem: str = ""


class Table(NamedTuple):
    """The candidates for one call. The first is what `plevel` chooses."""

    call: str
    timings: list[Timing]
    winner: Timing


@attrs.frozen(repr=False)
class TuningReport:
    """A table for each call that had a choice. `stored` says whether the disk cache took them."""

    target: str
    tables: list[Table]
    stored: bool

    @property
    def best(self) -> str | None:
        """The name of the winning implementation, if just one call was tuned."""
        return self.tables[0].winner.name if len(self.tables) == 1 else None

    def __repr__(self) -> str:
        if not self.tables:
            return f"Nothing to tune on {self.target}: no call has a choice."
        lines = [line for table in self.tables for line in _lines(table, self.target)]
        kept = "" if self.stored else " for this process alone: the disk cache did not take it"
        return "\n".join([*lines, f"* is in use from now on{kept}."])


def _lines(table: Table, target: str) -> list[str]:
    lines = [f"{table.call} on {target}"]
    width = max(len(x.name) for x in table.timings)
    for x in sorted(table.timings, key=lambda x: (x.seconds is None, x.seconds)):
        time = "failed"
        if x.seconds is not None and table.winner.seconds:
            time = f"{x.seconds * 1e6:,.1f} us {x.seconds / table.winner.seconds:6.2f}x"
        options = x.schedule.options.items() if x.schedule else ()
        default = "(the default)" * (x is table.timings[0])
        notes = " ".join(filter(None, [*(f"{k}={v}" for k, v in options), x.problem, default]))
        mark = "*" if x is table.winner else " "
        lines.append(f"{mark} {x.name:<{width}} {time:>24}  {notes}".rstrip())
    return lines
