"""Tuning. A slow implementation here sleeps, so which one wins does not hang on the machine."""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import opdef
import topi
from opdef.api.tuning import candidates
from strategies import records
from topi.cpu.backend import CpuBackend
from topi.util import disk


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("OPDEF_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(candidates, "_ROUNDS", 3)
    yield tmp_path / "cache"
    opdef.runtime.executable.forget_plans_of({subject for _, subject, _ in records._records})


def library(fn):
    def compute(x):
        return topi.extern(lambda x, out: np.copyto(out, fn(x)), [x], x.type)

    return compute


def slow(x):
    time.sleep(0.005)
    return 2 * x


def doubling(**implementations):
    """An operator whose own compute is slow. Its implementations' `plevel`s go down."""
    op = opdef.define(name="double")(library(slow))

    @op.register_strategy("cpu")
    def _(*_):
        strategy = opdef.OpStrategy()
        for k, (name, compute) in enumerate(implementations.items()):
            strategy.add_implementation(compute, name, 20 - k, lambda x: x.shape[0] != 1001)
        return strategy

    return op


def chosen(op, n, dtype="float32"):
    return opdef.select_implementation(op(opdef.var("x", (n,), dtype)), "llvm").name


def test_the_fastest_right_one_wins_for_similar_sizes():
    op = doubling(
        slow=library(slow),
        broken=library(lambda x: 1 / 0),
        wrong=lambda x: x * 2.001,
        nan=lambda x: topi.where(x == 7, np.nan, 2 * x),
        fast=lambda x: x + x,
    )
    x, n = np.arange(1000, dtype="float32"), opdef.var("x", ("n",))
    jitted, module = opdef.jit(lambda x: op(x)), opdef.build(opdef.Function([n], op(n)))
    jitted(x), module(x)
    report = opdef.tune(op, x)
    assert report.best == "fast" and report.stored and (x == np.arange(1000)).all()
    lines = {line[2:].split()[0]: line for line in str(report).splitlines()[1:]}
    assert "ZeroDivisionError" in lines["broken"] and "(the default)" in lines["slow"]
    assert "disagrees" in lines["wrong"] and "at (7,) it gives nan" in lines["nan"]
    assert [chosen(op, n) for n in (499, 500, 1001, 2000, 2001)] == [
        "slow", "fast", "double.generic", "fast", "slow",
    ]  # fmt: skip
    assert chosen(op, 1000, "float64") == "slow"
    for fn in jitted, module:
        for size, why in (900, "fast (tuned)"), (9, "slow (plevel 20)"), (1000, "fast (tuned)"):
            assert (fn(x[:size]) == 2 * x[:size]).all() and why in fn.explain()


def test_a_default_that_fails_is_passed_over_also_in_a_graph():
    op = doubling(broken=library(lambda x: 1 / 0), fast=lambda x: x + x)
    x = opdef.var("x", ("n",))
    module = opdef.build(opdef.Function([x], op(op(x) + 1)))
    assert opdef.tune(module, np.ones(9, "f4")).best == "fast"
    assert module(np.ones(8, "f4")).tolist() == [6] * 8


def test_a_module_exports_what_has_won(tmp_path):
    op, x = doubling(slow=library(slow), fast=lambda x: x + x), opdef.var("x", (30,))
    module = opdef.build(opdef.Function([x], op(x)))
    with pytest.raises(opdef.UnsupportedError, match="slow"):
        module.export(tmp_path / "model")
    opdef.tune(module, np.ones(30, "f4"))
    assert "fast (tuned)" in module.explain()
    module.export(tmp_path / "model")


def test_the_inputs_may_be_torch_tensors():
    torch = pytest.importorskip("torch")
    op = doubling(slow=library(slow), fast=lambda x: x + x)
    assert opdef.tune(op, torch.ones(40, requires_grad=True)).best == "fast"


def test_a_record_is_for_one_machine_and_one_offer(monkeypatch):
    op = doubling(slow=library(slow), fast=lambda x: x + x)
    opdef.tune(op, np.ones(50, "f4"))
    assert chosen(doubling(slow=library(slow), fast=lambda x: x + x), 50) == "fast"
    assert chosen(doubling(new=lambda x: 2 * x, fast=lambda x: x + x), 50) == "new"
    monkeypatch.setattr(CpuBackend, "machine", lambda _: "another")
    assert chosen(op, 50) == "slow"


def test_with_the_cache_off_it_counts_for_this_process(monkeypatch):
    monkeypatch.setenv("OPDEF_CACHE_DIR", "")
    op = doubling(slow=library(slow), fast=lambda x: x + x)
    assert "this process alone" in str(opdef.tune(op, np.ones(70, "f4")))
    assert chosen(op, 70) == "fast"


def test_schedules_are_tried_for_an_operator_and_for_a_function_s_own_loops(monkeypatch):
    def seconds(candidate, out, repeats):
        return 1 + all("'tree'" not in str(step.kernel.schedule) for step, _ in candidate.launches)

    monkeypatch.setattr(candidates.Candidate, "seconds", seconds)
    x = np.arange(300.0)
    own = opdef.jit(lambda x: topi.cumsum(x))
    for fn in opdef.cummax, own:
        assert "algorithm=sequential" in str(opdef.tune(fn, x))
    both = opdef.jit(lambda x: opdef.cummax(x))
    assert (own(x) == x.cumsum()).all() and (both(x) == x).all()
    assert "'tree'" in own.explain() and "'tree'" in both.explain()
    assert "Nothing to tune" in str(opdef.tune(opdef.jit(lambda x: x + 1), x))


def test_a_tuned_schedule_gives_way_to_a_compute_that_has_changed(monkeypatch):
    def seconds(candidate, out, repeats):
        return 1 + ("'prefix'" not in str(candidate.launches[0][0].kernel.schedule))

    monkeypatch.setattr(candidates.Candidate, "seconds", seconds)
    x = np.ones((40, 40))
    assert "* total.generic" in str(
        opdef.tune(opdef.define(name="total")(lambda x: topi.sum(x, 1)), x)
    )
    assert (opdef.define(name="total")(lambda x: topi.sum(x, 0))(x) == 40).all()


def test_misuse():
    for fn, message in (np.sum, "expected an operator"), (opdef.sum.using("x"), "forced"):
        with pytest.raises(opdef.ArgumentError, match=message):
            opdef.tune(fn, np.ones(3))
    with pytest.raises(opdef.AxisError):
        opdef.tune(opdef.cumsum, np.ones(3), axis=1)
    assert "tuning" not in disk.usage()


_SOURCE = """
import time, numpy as np, opdef, topi

def sleepy(x):
    return topi.extern(lambda x, out: time.sleep(0.005) or np.add(x, x, out=out), [x], x.type)

double = opdef.define(name="double")(sleepy)

@double.register_strategy("cpu")
def _(*_):
    strategy = opdef.OpStrategy()
    strategy.add_implementation(sleepy, "slow", 20)
    strategy.add_implementation(lambda x: x + x, "fast")
    return strategy
"""
_LATER = """
from doubles import *
from topi.cpu.machine import Machine
Machine._object_file = None
fn = opdef.jit(lambda x: double(x))
print(fn(np.ones(120, "f4")).sum(), fn.explain())
"""


def test_a_new_process_picks_the_winner_and_compiles_nothing(tmp_path):
    (tmp_path / "doubles.py").write_text(_SOURCE)

    def run(*words):
        done = subprocess.run(
            [sys.executable, *words], cwd=tmp_path, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done

    tuned = run("-m", "opdef", "tune", "-i", "doubles.py", "double", "float32[100]")
    assert "* fast" in tuned.stdout and "100%" in tuned.stderr
    later = run("-c", _LATER).stdout
    assert later.startswith("240.0") and "double: fast (tuned)" in later


def test_a_record_of_version_1_keeps_opening(folder, monkeypatch):
    shutil.copytree(Path(__file__).with_name("version1"), folder)
    for path in folder.rglob("*"):
        os.chmod(path, 0o700)
    monkeypatch.setattr(CpuBackend, "machine", lambda _: "fixture")

    def compute(x):
        return topi.cumsum(x)

    compute.__module__ = "fixture"
    op = opdef.define(name="tuned_long_ago")(compute)
    found = opdef.select_implementation(op(opdef.var("x", (5000,))), "llvm")
    assert found.schedule.options == {"algorithm": "tiled", "tile": 1024}
