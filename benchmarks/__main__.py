"""Runs benchmark modules, and prints a Markdown table of the ratios of each.

A case that is slower than its target is also named on standard error.
"""

import argparse
import importlib
import sys
from collections.abc import Iterator

from benchmarks import chart
from benchmarks.harness import Case, duration, measure


def _table(cases: Iterator[Case], seconds: float) -> Iterator[str]:
    yield "| Case | opdef | Fastest peer | Ratio | Time over floor |"
    yield "|---|---|---|---|---|"
    for case in cases:
        result = measure(case, seconds)
        floor = "" if result.floor is None else f"{result.ours / result.floor:.2f}"
        peer = f"{result.peer} {duration(result.peers[result.peer])}"
        cells = (result.name, duration(result.ours), peer, f"{result.ratio:.2f}×", floor)
        yield f"| {' | '.join(cells)} |"
        if result.target is not None and result.ratio < result.target:
            print(f"Under its target of {result.target:.3g}×: {result.name}", file=sys.stderr)


def _write(module: str, lines: list[str]) -> None:
    if all(line.endswith("|  |") for line in lines[2:]):  # No case has a floor.
        lines = [line[: line.rindex("|", 0, -1) + 1] for line in lines]
    page = chart.replaced(chart.PAGE.read_text("utf-8"), module, "\n".join(lines) + "\n")
    chart.PAGE.write_text(page, "utf-8")
    chart.main()


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("modules", nargs="*", default=["core"])
    parser.add_argument("--seconds", type=float, default=2.0, help="time to spend on a case")
    some = parser.add_mutually_exclusive_group()
    some.add_argument("-k", default="", help="run only the cases whose names contain this")
    some.add_argument("--write", action="store_true", help="update docs/performance.md, with chart")
    options = parser.parse_args()
    for module in options.modules:
        cases = importlib.import_module(f"benchmarks.{module}").cases()
        lines = []
        for line in _table((case for case in cases if options.k in case.name), options.seconds):
            print(line, flush=True)
            lines.append(line)
        if options.write:
            _write(module, lines)


main()
