"""Every Python block of the README and the docs runs. The blocks of a page share a namespace."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from support import unavailable

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```python(?: (gpu|vulkan))?\n(.*?)^```", re.M | re.S)
OPTIONAL = {
    "torch",
    "jax",
    "onnx",
    "onnxruntime",
    "dask",
    "distributed",
    "pandas",
    "polars",
    "scipy",
}


def blocks(page):
    return BLOCK.findall(page.read_text(encoding="utf-8"))


def cases():
    for page in PAGES:
        for needs in sorted({needs for needs, _ in blocks(page)}):
            name = f"{page.name}-{needs}" if needs else page.name
            yield pytest.param(page, needs, id=name, marks=[pytest.mark.gpu] * (needs == "gpu"))


@pytest.mark.slow
@pytest.mark.ci
@pytest.mark.parametrize(("page", "needs"), list(cases()))
def test_examples_run(page, needs, tmp_path):
    if needs == "vulkan" and (reason := unavailable(needs)):
        pytest.skip(reason)
    code = "\n".join(text for tag, text in blocks(page) if tag in ("", needs))
    imports = " ".join(re.findall(r"^\s*(?:import|from) .*", code, re.M))
    for package in OPTIONAL.intersection(re.findall(r"\w+", imports)):
        pytest.importorskip(package)
    (tmp_path / "page.py").write_text(code, encoding="utf-8")
    done = subprocess.run([sys.executable, "page.py"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\(([\w./-]+)(?:#[\w-]*)?\)", page.read_text(encoding="utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_the_chart_reads_the_table_that_a_benchmark_writes():
    chart = pytest.importorskip("benchmarks.chart")
    page = chart.PAGE.read_text(encoding="utf-8")
    table = (
        "| Case | opdef | Fastest peer | Ratio |\n|---|---|---|---|\n"
        "| a loss | 2 ms | NumPy 1 ms | 0.50× |\n"
        "| no peer | 1 ms | opdef unrolled 3 ms | 3.00× |\n"
    )
    expected = {**chart.ratios(page), "Keys and windows": [0.5]}
    assert chart.ratios(chart.replaced(page, "keys", table)) == expected
