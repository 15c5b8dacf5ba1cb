"""How many threads there are, and that their number changes no result."""

import os

import numpy as np
import pytest
from cpu_jobs import JOBS, compiled
from support import same, sample

import opdef
from topi.cpu import backend, partitions
from topi.cpu.runtime import threads


@pytest.fixture(autouse=True)
def _restore(monkeypatch):
    before = opdef.get_num_threads()
    yield
    monkeypatch.undo()
    opdef.set_num_threads(before)


@pytest.mark.parametrize("name", ["map", "cumsum", "cumprod", "affine", "sum", "nonzero"])
def test_many_threads_and_a_count_that_divides_nothing(name, monkeypatch):
    monkeypatch.setattr(partitions, "WORK_PER_THREAD", 1 << 10)
    backend._partition.cache_clear()
    fn, oracle = compiled(name), JOBS[name][1]
    for shape, axis in [((1_000_003,), 0), ((131, 1009), 1), ((67, 9001), 0)]:
        x = sample(shape, "float32")
        expected = oracle(x, axis)
        for count in (7, 64):
            opdef.set_num_threads(count)
            assert threads.limit.value == count
            same(fn(x, axis=axis), expected)
    backend._partition.cache_clear()


def test_sixty_four_threads_hand_one_carry_on():
    x = sample(65 * 2**16 + 1, "int64")
    opdef.set_num_threads(64)
    same(opdef.cumsum(x), np.cumsum(x))


def test_no_more_threads_run_than_there_are_processors(monkeypatch):
    monkeypatch.setattr(threads, "processors", lambda: 2)
    opdef.set_num_threads(64)
    assert (opdef.get_num_threads(), threads.limit.value) == (64, 2)


@pytest.mark.parametrize(
    ("environment", "quotas", "expected"),
    [
        ({}, [], 8),
        ({}, [5, 3], 3),
        ({}, [20], 8),
        ({"OMP_NUM_THREADS": "1"}, [], 1),
        ({"OMP_NUM_THREADS": "4,2"}, [3], 4),
        ({"OMP_NUM_THREADS": "1000"}, [], 256),
        ({"OMP_NUM_THREADS": "0"}, [3], 3),
        ({"OMP_NUM_THREADS": "many"}, [], 8),
        ({"OMP_NUM_THREADS": "1", "OPDEF_NUM_THREADS": "6"}, [2], 6),
    ],
)
def test_the_default(environment, quotas, expected, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(os, "environ", environment)
        patch.setattr(threads, "processors", lambda: 8)
        patch.setattr(threads, "quotas", lambda: quotas)
        found = threads._default()
    assert found == expected


_V1 = "5:memory:/pod/job\n4:cpu,cpuacct:/pod/job\n3:cpuset:/\n0::/\n"


def _version_1(group, quota):
    folder = f"cpu,cpuacct/{group}"
    return {f"{folder}cpu.cfs_quota_us": f"{quota}\n", f"{folder}cpu.cfs_period_us": "100000\n"}


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        (None, {}, []),
        ("0::/\n", {"cpu.max": "max 100000\n"}, []),
        ("0::/\n", {"cpu.max": "150000 100000\n"}, [2]),
        ("0::/\n", {"cpu.max": "5000 100000\n"}, [1]),
        ("0::/\n", {"cpu.max": "5000 0\n"}, []),
        ("0::/a/b\n", {"a/b/cpu.max": "800 100\n", "a/cpu.max": "300 100\n"}, [8, 3]),
        ("0::/a\n", {"other/cpu.max": "100 100\n"}, []),
        (_V1, _version_1("pod/job/", -1), []),
        (_V1, _version_1("pod/job/", 400_000), [4]),
        (_V1, _version_1("", 200_000), [2]),
    ],
)
def test_quotas_of_control_groups(groups, files, expected, tmp_path):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | ({"proc/self/cgroup": groups} if groups else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert list(threads.quotas(tmp_path)) == expected
