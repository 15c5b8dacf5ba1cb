import errno
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import opdef
import topi
from topi.util import disk

posix = pytest.mark.skipif(os.name == "nt", reason="file modes")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("OPDEF_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def entries(folder):
    return sorted(folder.glob("*/*/*/*"))


def test_an_entry_is_made_once_for_each_key(folder):
    assert disk.cached("kind", ("a", 1), lambda: b"first\n") == b"first\n"
    assert disk.cached("kind", ("a", 1), lambda: b"second") == b"first\n"
    assert disk.cached("kind", ("a", 2), lambda: b"third") == b"third"
    assert disk.usage()["kind"][0] == 2


@pytest.mark.parametrize("damage", [lambda x: b"", lambda x: x[:-1], lambda x: x[:-1] + b"?"])
def test_a_damaged_entry_is_made_again(folder, damage):
    disk.write("kind", ("a",), b"code")
    (path,) = entries(folder)
    path.write_bytes(damage(path.read_bytes()))
    assert disk.cached("kind", ("a",), lambda: b"again") == b"again"
    assert disk.read("kind", ("a",)) == b"again"


def test_an_entry_does_not_pass_for_another(folder):
    disk.write("kind", ("a",), b"one")
    disk.write("kind", ("b",), b"two")
    first, second = entries(folder)
    second.write_bytes(first.read_bytes())
    assert None in (disk.read("kind", ("a",)), disk.read("kind", ("b",)))


@posix
def test_it_is_private_and_ignores_what_others_could_write(folder):
    disk.write("kind", ("a",), b"code")
    assert not any(path.stat().st_mode & 0o077 for path in [folder, *folder.rglob("*")])
    entries(folder)[0].chmod(0o666)
    assert disk.read("kind", ("a",)) is None


def test_an_empty_variable_turns_it_off(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OPDEF_CACHE_DIR", "")
    assert [disk.cached("kind", (), lambda x=x: x) for x in (b"1", b"2")] == [b"1", b"2"]
    assert disk.usage() == {} and not list(tmp_path.iterdir())


def test_a_folder_that_cannot_be_made_is_no_error(folder):
    folder.write_text("a file")
    assert disk.cached("kind", (), lambda: b"code") == b"code"
    assert disk.usage() == {}


def test_a_full_disk_keeps_the_old_entry_and_leaves_no_litter(folder, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "full")

    disk.write("kind", (), b"old")
    monkeypatch.setattr(os, "replace", full)
    assert not disk.write("kind", (), b"new")
    assert disk.read("kind", ()) == b"old" and len(entries(folder)) == 1


def test_the_least_recently_used_make_room(folder, monkeypatch):
    monkeypatch.setattr(disk, "_SHARDS", 1)
    monkeypatch.setattr(disk, "_SHARD_BYTES", 35_000)
    for key in range(3):
        disk.write("kind", (key,), bytes(10_000))
    for path in entries(folder):
        os.utime(path, (0, 0))
    assert disk.read("kind", (0,)) and disk.read("kind", (2,))
    disk.write("kind", (3,), bytes(10_000))
    assert [key for key in range(4) if disk.read("kind", (key,))] == [0, 2, 3]
    assert not disk.write("kind", (4,), bytes(40_000))


def test_writers_and_readers_never_see_half_an_entry(folder):
    values = [bytes([n]) * 100_000 for n in range(4)]
    disk.write("kind", (), values[0])

    def work(value):
        return {disk.write("kind", (), value) and disk.read("kind", ()) for _ in range(20)}

    with ThreadPoolExecutor(4) as pool:
        assert set().union(*pool.map(work, values)) <= {*values, False}


_PROGRAM = """
import sys, numpy as np, opdef
from topi.cpu.llvm.machine import Machine
made, make = [], Machine._emitted
Machine._emitted = lambda *args: made.append(1) or make(*args)
x = np.arange(6.0).reshape(2, 3)
assert (opdef.jit(lambda x: opdef.cummax(x * x + x, axis=1))(x) == x * x + x).all()
print(len(made), opdef.compile_count())
"""


def test_a_later_process_compiles_only_what_is_damaged(folder):
    def run(seed):
        env = os.environ | {"PYTHONHASHSEED": seed}
        return subprocess.check_output([sys.executable, "-c", _PROGRAM], env=env).split()

    assert run("1") == [b"2", b"1"]  # The kernel, and the thread pool.
    stored = entries(folder)
    assert run("2") == [b"0", b"1"] and entries(folder) == stored
    for path in folder.glob("*/llvm-ir/*/*"):
        path.write_bytes(b"")
    next(folder.glob("*/llvm/*/*")).write_bytes(b"\x7fELF")
    assert run("3") == [b"1", b"1"]


def test_kernels_that_differ_in_one_bit_have_their_own_entries(folder):
    x = np.ones(3)
    for value in 0.0, -0.0, np.nan, -np.nan:
        got = opdef.jit(lambda x, value=value: topi.where(x > 0, value, x))(x)
        assert got.tobytes() == np.full(3, value).tobytes()
