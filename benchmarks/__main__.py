"""Runs benchmark modules, and prints a Markdown table of their ratios."""

import argparse
import importlib

from benchmarks.harness import Result, duration, measure


def _row(result: Result) -> str:
    target = "" if result.target is None else f"{result.target:g}×"
    if result.target is not None and result.ratio < result.target:
        target += " (missed)"
    floor = "" if result.floor is None else f"{result.ours / result.floor:.2f}"
    peer = f"{result.peer} {duration(result.peers[result.peer])}"
    cells = (result.name, duration(result.ours), peer, f"{result.ratio:.2f}×", target, floor)
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("modules", nargs="*", default=["core"])
    parser.add_argument("-k", default="", help="run only the cases whose names contain this")
    parser.add_argument("--seconds", type=float, default=2.0, help="time to spend on a case")
    options = parser.parse_args()
    print("| Case | opdef | Fastest peer | Ratio | Target | Time over floor |")
    print("|---|---|---|---|---|---|")
    for module in options.modules:
        for case in importlib.import_module(f"benchmarks.{module}").cases():
            if options.k in case.name:
                print(_row(measure(case, options.seconds)), flush=True)


main()
