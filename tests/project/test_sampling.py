"""The commit picks the tests of a run, and `--until` ends a run on time."""

import os
import subprocess
import sys
import time

import pytest
import sampling

SUITE = """
import time, pytest

@pytest.mark.sweep(2)
@pytest.mark.parametrize("k", range(40))
def test_sweep(k): pass

@pytest.mark.slow
def test_endless(): time.sleep(600)

@pytest.mark.slow
@pytest.mark.large
def test_large(): assert False

@pytest.mark.slow
@pytest.mark.ci
def test_required(): pass
"""


def run(folder, sample, *options):
    (folder / "test_suite.py").write_text(SUITE)
    paths = os.pathsep.join(map(str, (sampling.ROOT / "tests", sampling.ROOT)))
    environment = os.environ | {"PYTHONPATH": paths, sampling.SAMPLE: sample}
    command = [sys.executable, "-m", "pytest", "-p", "sampling", "-v", *options]
    text = subprocess.check_output(command, cwd=folder, env=environment, text=True, timeout=300)
    return text, {line.split()[0] for line in text.splitlines() if "PASSED" in line}


def test_a_copy_with_no_git_is_named_by_its_code(tmp_path):
    (tmp_path / "topi").mkdir()
    names = []
    for text in ("a = 1", "a = 2", "a = 1"):
        (tmp_path / "topi" / "a.py").write_text(text)
        names.append(sampling.commit(tmp_path))
    assert names[0] == names[2] != names[1]


@pytest.mark.slow
@pytest.mark.ci
def test_samples_differ_and_repeat(tmp_path):
    (text, first), (_, again), (_, other) = (run(tmp_path, name) for name in "aab")
    assert first == again != other and len(first) == len(other) == 7
    assert "OPDEF_TEST_SAMPLE=a repeats it" in text
    text, rest = run(tmp_path, "a", f"--until={time.time() + 8}")
    assert "test_suite.py::test_required" in rest and not rest & first
    assert "test_endless SKIPPED" in text and "test_large" not in text.partition("warnings")[0]
