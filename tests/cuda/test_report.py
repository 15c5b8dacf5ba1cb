"""`python -m benchmarks.gpu_report`, with stand-ins for the steps that need a GPU."""

import importlib.util
import os
import runpy
import subprocess
import sys
from unittest.mock import MagicMock

import numpy as np
import pytest
from support import sample

import opdef
from benchmarks import gpu_report, gpu_smoke
from benchmarks.gpu_report import Phase, Step


def python(name, code):
    return Step(name, [sys.executable, "-u", "-c", code])


def test_it_goes_on_past_every_kind_of_failure(tmp_path):
    path = tmp_path / "report.md"
    first = [
        python("hangs", "import time; print('so far'); time.sleep(600)"),
        python("fails", "raise SystemExit('wrong value')"),
        python("crashes", "import os; os.write(1, b'\\xff' + b'x' * 10**6 + b'end'); os._exit(9)"),
        Step("absent", [str(tmp_path / "absent")]),
        Step("optional", ["never run"], "a tool"),
    ]
    last = python("last", f"assert 'so far' in open({str(path)!r}, encoding='utf-8').read()")
    outcomes = gpu_report.run_all([Phase(first, 0.02), Phase([last], 1)], 150, path)
    assert {x.step.name: x.status.partition(":")[0] for x in outcomes} == {
        "hangs": "out of time",
        **dict.fromkeys(["fails", "crashes", "absent"], "failed"),
        "optional": "skipped",
        "last": "passed",
    }
    text = path.read_text("utf-8")
    assert all(part in text for part in ("wrong value", "exit status 9", "xend", "needs a tool"))
    assert len(text) < 50_000


@pytest.mark.skipif(os.name != "posix", reason="needs process groups")
def test_a_step_that_is_out_of_time_takes_its_children_along(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    reader = subprocess.Popen(["cat", pipe], stdout=subprocess.PIPE)
    step = Step("parent", ["sh", "-c", '(echo child; sleep 600) > "$0" & wait', str(pipe)])
    (outcome,) = gpu_report.run_all([Phase([step], 1)], 1.5, tmp_path / "report.md")
    assert outcome.status == "out of time"
    assert reader.communicate(timeout=30)[0] == b"child\n"  # It reads until the child has gone.


@pytest.mark.parametrize(("code", "status"), [("pass", 0), ("1 / 0", 1)])
def test_the_exit_status_tells_a_failure_from_a_skip(monkeypatch, tmp_path, code, status):
    steps = [python("step", code), Step("optional", [], "a tool")]
    monkeypatch.setattr(gpu_report, "phases", lambda: [Phase(steps, 1)])
    assert gpu_report.main(["-o", str(tmp_path / "report.md")]) == status


@pytest.mark.slow
@pytest.mark.ci
def test_with_no_gpu_nothing_is_said_to_pass(monkeypatch, tmp_path):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert gpu_report.main(["-o", str(tmp_path / "report.md")]) == 1
    text = (tmp_path / "report.md").read_text("utf-8")
    assert "DispatchError" in text and "passed" not in text


def test_with_no_other_tool_the_kernels_are_still_checked_and_timed(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("CUDA_PATH", str(tmp_path))
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    steps = [step for phase in gpu_report.phases() for step in phase.steps]
    left = [x.name for x in steps if not x.missing]
    assert left == ["A GPU is found", "Each kernel family", "Benchmarks"]


@pytest.mark.slow
@pytest.mark.ci
def test_the_smoke_cases_pass(cuda, capsys):
    assert gpu_smoke.main(["--target", str(cuda)]) == 0
    assert capsys.readouterr().out.count(": ok") == len(gpu_smoke.CASES)


def test_a_wrong_smoke_case_fails_and_the_next_one_runs(monkeypatch, capsys):
    cases = {
        name: gpu_smoke.Case(fn, abs, (9,))
        for name, fn in [("a", lambda x: x), ("b", lambda x: abs(x))]
    }
    monkeypatch.setattr(gpu_smoke, "CASES", cases)
    assert gpu_smoke.main(["--target", "generic"]) == 1
    printed = capsys.readouterr().out
    assert "a: FAILED" in printed and "b: ok" in printed


class OnHost(np.ndarray):
    def get(self):
        return np.asarray(self)


@pytest.mark.slow
@pytest.mark.ci
def test_the_benchmarks_need_no_peer_and_go_on_past_a_failure(monkeypatch, capsys):
    cupy, keys = MagicMock(__name__="cupy", __version__="14"), np.arange(6).view(OnHost)
    for name in ("asarray", "isclose", "ones", "empty", "copyto", "cumsum"):
        setattr(cupy, name, getattr(np, name))
    cupy.from_dlpack, cupy.cuda.get_elapsed_time.return_value = np.asarray, 1.0
    cupy.exp, cupy.random.default_rng().integers = lambda x: 1 / 0, lambda *_: keys
    for name, module in [("cupy", cupy), ("torch", None), ("jax", None)]:
        monkeypatch.setitem(sys.modules, name, module)
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    monkeypatch.setattr(sys, "argv", ["gpu"])
    main = runpy.run_module("benchmarks.gpu")["main"]

    def small(shape, dtype="float32", seed=0):
        return sample([min(n, 6) for n in shape], dtype, seed).view(OnHost)

    main.__globals__.update(_random=small, _ROUNDS=1, _MAX_REPEATS=1)
    with opdef.Target("generic"):
        assert main() == 1
    rows = capsys.readouterr().out.splitlines()[4:]
    assert len(rows) == len(list(main.__globals__["_cases"]()))
    assert [x for x in rows if "failed" in x] == [x for x in rows if x.startswith("| cumprod")]
