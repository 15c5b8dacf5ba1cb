"""Tuning. A slow implementation here sleeps, so which one wins does not hang on the machine."""

import os
import shutil
import subprocess
import sys
import time
from collections import namedtuple
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import opdef
import topi
from opdef import tuning
from opdef.closures.reach import fingerprint
from strategies import records
from topi.cpu.backend import CpuBackend
from topi.util import disk


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("OPDEF_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(tuning, "_ROUNDS", 3)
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
    of_record = opdef.jit(lambda record: op(record["x"]))
    assert opdef.tune(of_record, {"x": torch.ones(400, requires_grad=True)}).best == "fast"


def test_an_input_may_be_a_named_tuple():
    op = doubling(slow=library(slow), fast=lambda x: x + x)
    pair = namedtuple("Pair", "x y")(np.ones(40), np.ones(40))
    assert opdef.tune(opdef.jit(lambda pair: op(pair.x) + pair.y), pair).best == "fast"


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

    monkeypatch.setattr(tuning.Candidate, "seconds", seconds)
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

    monkeypatch.setattr(tuning.Candidate, "seconds", seconds)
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
from topi.cpu.llvm.machine import Machine
Machine._emitted = None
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


def test_a_record_is_retired_when_the_compute_changes():
    scale = 2

    def tripled(x):
        return 3 * x

    def defined(compute):
        op = doubling(slow=library(slow), fast=lambda x: x + x)
        new = opdef.define(name="double")(library(compute))
        new.register_strategy("cpu")(op.strategies.latest()["cpu"])
        return new

    op, x = defined(lambda x: slow(x) / 2 * scale), np.ones(1000, "f4")
    assert opdef.tune(op, x).best == "fast"
    assert chosen(defined(lambda x: slow(x) / 2 * scale), 1000) == "fast"
    assert chosen(defined(lambda x: slow(x) / 2 + scale), 1000) == "slow"
    assert chosen(defined(tripled), 1000) == "slow"
    scale = 3
    assert chosen(op, 1000) == "slow"


def test_a_winner_of_a_low_plevel_does_not_outlive_its_compute():
    def defined(k):
        op = opdef.define(name="scaled")(lambda x: library(slow)(x) * k)
        strategy = opdef.OpStrategy()
        strategy.add_implementation(op.compute, "plain", 20)
        strategy.add_implementation(lambda x: x + x, "fast")
        op.register_strategy("cpu")(lambda *_: strategy)
        return op

    x = np.ones(60, "f4")
    assert opdef.tune(defined(1), x).best == "fast"
    assert (defined(5)(x) == 10).all()


def test_a_fingerprint_tells_apart_what_a_compute_closes_over():
    def affine(a, b):
        return lambda x: a * x + b

    computes = [affine(1, 2), affine(2, 1), affine(np.ones(2), 2), affine(np.zeros(2), 2)]
    computes += [partial(np.add, 1), partial(np.add, 2), partial(np.multiply, 2)]
    assert len(set(map(fingerprint, computes))) == len(computes)
    assert fingerprint(affine(1, 2)) == fingerprint(computes[0])


def stored_schedule(compute):
    compute.__module__ = "fixture"
    op = opdef.define(name="tuned_long_ago")(compute)
    records._records.clear()  # As in a new process.
    found = opdef.select_implementation(op(opdef.var("x", (5000,))), "llvm")
    opdef.definition.registry._ops.pop(op.name)
    return found.schedule and found.schedule.options


def open_fixture(name, folder, monkeypatch):
    shutil.copytree(Path(__file__).with_name(name), folder)
    for path in folder.rglob("*"):
        os.chmod(path, 0o700)
    monkeypatch.setattr(CpuBackend, "machine", lambda _: "fixture")


def test_a_record_of_version_1_opens_and_takes_the_first_fingerprint(folder, monkeypatch):
    open_fixture("version1", folder, monkeypatch)
    tiled = {"algorithm": "tiled", "tile": 1024}
    assert stored_schedule(lambda x: topi.cumsum(x)) == tiled
    assert stored_schedule(lambda x: topi.cumprod(x)) is None
    assert stored_schedule(lambda x: topi.cumsum(x)) == tiled


def test_a_record_of_version_2_keeps_opening(folder, monkeypatch):
    open_fixture("version2", folder, monkeypatch)
    assert stored_schedule(lambda x: topi.cumsum(x)) is None
    monkeypatch.setattr(opdef.tracing, "fingerprint", lambda _: "fixture")
    assert stored_schedule(lambda x: topi.cumsum(x)) == {"algorithm": "tiled", "tile": 2048}
