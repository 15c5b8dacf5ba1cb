"""The commit's code picks the tests of a run."""

import os
import subprocess
import sys

import pytest
import sampling

SUITE = """
import pytest

@pytest.mark.sweep(2)
@pytest.mark.parametrize("k", range(40))
def test_sweep(k): pass

@pytest.mark.slow
@pytest.mark.parametrize("k", range(40))
def test_long(k): pass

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


def test_a_commit_is_named_by_its_code(tmp_path):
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
    assert first == again != other and len(first) == len(other) == 4
    assert "OPDEF_TEST_SAMPLE=a repeats it" in text
    slow, others = (run(tmp_path, name, "--ci")[1] for name in "ab")
    assert slow & others == {"test_suite.py::test_required"}
    assert len(slow) == len(others) == 2 and not slow & first
