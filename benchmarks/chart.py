"""Draws docs/ratios.svg from the tables of docs/performance.md that have a fastest peer."""

import re
from pathlib import Path

import matplotlib as mpl
from matplotlib.figure import Figure

PAGE = Path(__file__).parents[1] / "docs" / "performance.md"
TABLE = re.compile(r"^\| Case \| opdef \| Fastest peer \| Ratio \|.*\n(?:\|.*\n)+", re.M)


def ratios(page: str) -> dict[str, list[float]]:
    """The ratios under each heading, without the cases that compare opdef with itself."""
    found = {}
    for section in re.split(r"^#+ ", page, flags=re.M):
        tables = TABLE.findall(section)
        rows = [line.split("|") for table in tables for line in table.splitlines()[2:]]
        if own := [float(row[4].strip(" ×")) for row in rows if not row[3].startswith(" opdef")]:
            found[section.partition("\n")[0]] = own
    return found


def replaced(page: str, module: str, table: str) -> str:
    """The page, with `table` in place of the table that follows the command for `module`."""
    old = TABLE.search(page, page.index(f"`python -m benchmarks {module}`"))
    return page[: old.start()] + table + page[old.end() :]


def draw(sections: dict[str, list[float]], path: Path) -> None:
    figure = Figure(figsize=(8, 1.1 + 0.32 * len(sections)), layout="constrained")
    panel = figure.subplots()
    for line, values in enumerate(sections.values()):
        # Neighbouring dots alternate in height, so that none hides another.
        heights = [line + 0.2 * ((k + 1) % 3 - 1) for k in range(len(values))]
        colours = ["#d55e00" if ratio < 1 else "#0072b2" for ratio in sorted(values)]
        panel.scatter(sorted(values), heights, s=16, c=colours, linewidths=0, zorder=2)
    every = [ratio for values in sections.values() for ratio in values]
    ticks = [0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50, 100]
    panel.set_xscale("log")
    panel.set_xticks(ticks, [f"{tick:g}×" for tick in ticks])
    panel.set_yticks(range(len(sections)), list(sections))
    panel.set(xlim=(min(every) / 1.2, max(every) * 1.2), ylim=(len(sections) - 0.4, -0.6))
    panel.set_xlabel("the fastest peer's time over opdef's")
    slower = sum(ratio < 1 for ratio in every)
    panel.set_title(f"opdef is slower in {slower} of {len(every)} cases, at left of the line")
    panel.minorticks_off()
    panel.grid(axis="y", color="0.9")
    panel.axvline(1, color="black", linewidth=0.8)
    with mpl.rc_context({"svg.hashsalt": "opdef"}):  # The same tables then give the same file.
        figure.savefig(path, metadata={"Date": None})


def main() -> None:
    draw(ratios(PAGE.read_text("utf-8")), PAGE.with_name("ratios.svg"))


if __name__ == "__main__":
    main()
