"""Every Python block of the README and the docs runs. The blocks of a page share a namespace."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```python( gpu)?\n(.*?)^```", re.M | re.S)
OPTIONAL = {"torch", "jax", "onnx", "onnxruntime", "dask", "distributed", "pandas", "scipy"}


def blocks(page):
    return BLOCK.findall(page.read_text(encoding="utf-8"))


def cases():
    for page in PAGES:
        if any(not gpu for gpu, _ in blocks(page)):
            yield pytest.param(page, False, id=page.name)
        if any(gpu for gpu, _ in blocks(page)):
            yield pytest.param(page, True, id=f"{page.name}-gpu", marks=pytest.mark.gpu)


@pytest.mark.parametrize(("page", "with_gpu"), list(cases()))
def test_examples_run(page, with_gpu, tmp_path):
    code = "\n".join(text for gpu, text in blocks(page) if with_gpu or not gpu)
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
