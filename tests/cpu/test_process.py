"""The thread pool under `fork`, Ctrl-C, many callers and the interpreter's exit."""

import os
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from cpu_jobs import JOBS, compiled
from support import same, sample

import opdef
from topi.cpu import backend, partitions

_SETUP = """
import os, signal, threading, time, numpy as np, opdef
from topi.cpu.runtime import threads
threads.processors = lambda: 64
opdef.set_num_threads(4)
x = np.ones(1 << 21, "int64")
right = lambda: np.array_equal(opdef.cumsum(x), np.arange(1, len(x) + 1))
assert right()
"""


def _run(program, **environment):
    command = [sys.executable, "-W", "ignore", "-c", program]
    return subprocess.run(
        command, env=os.environ | environment, capture_output=True, text=True, timeout=90
    )


def _prints(body):
    result = _run(_SETUP + textwrap.dedent(body))
    assert result.returncode == 0, result.stderr
    return result.stdout.split()


def test_a_child_forked_in_the_middle_of_work_can_run_and_compile():
    body = """
    def busy():
        while True:
            opdef.define_scan("s", lambda a, b: a + b, 0)(x)
    threading.Thread(target=busy, daemon=True).start()
    for _ in range(4):
        time.sleep(0.02)
        if not (child := os.fork()):
            os._exit(7 if right() and opdef.cummin(x)[-1] == 1 else 1)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    """
    assert _prints(body) == ["7"] * 4


def test_kernels_that_the_garbage_collector_drops_are_freed_safely():
    body = """
    import gc
    from topi.cpu import backend
    from topi.cpu.llvm import machine
    from topi.cpu.kernels import scans
    for k in range(6):
        assert opdef.jit(lambda x: opdef.cumsum(x * (k + 2)))(x[:9])[-1] == 9 * (k + 2)
        for cache in (scans.as_fold, backend._partition):
            cache.cache_clear()
        backend._latest.clear()
        gc.collect()
        print(len(machine._unused))
    """
    assert _prints(body) == ["1"] * 6


def test_ctrl_c_leaves_no_worker_writing():
    body = """
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    out = np.empty_like(x)
    for k in range(10):
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.003 + k * 0.001)
            while True:
                opdef.cumsum(x, out=out)
        except KeyboardInterrupt:
            out[:] = -1
            time.sleep(0.005)
            print((out == -1).all() and right())
    """
    assert _prints(body) == ["True"] * 10


@pytest.mark.parametrize("count", [1, 5])
def test_ctrl_c_ends_a_call_that_would_take_hours(count):
    body = f"""
    import topi
    opdef.set_num_threads({count})
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    ones = lambda *shape: np.broadcast_to(np.float32(1), shape)
    smooth = opdef.jit(lambda x: topi.recur(lambda s, v: (s / 2 + v, None), 0.0, x, 0)[0])
    for call in [
        lambda: opdef.sum(ones(2**46)),
        lambda: opdef.sum(ones(2**40, 64), 0),
        lambda: opdef.argmax(ones(64, 2**40), 1),
        lambda: opdef.nonzero(ones(2**46)),
        lambda: smooth(ones(2**46)),
    ]:
        def interrupt():
            while not any(thread.name == "opdef" for thread in threading.enumerate()):
                time.sleep(0.005)
            signal.setitimer(signal.ITIMER_REAL, 0.02)
        (helper := threading.Thread(target=interrupt)).start()
        try:
            call()
        except KeyboardInterrupt:
            print(right())
    """
    assert _prints(body) == ["True"] * 5


@pytest.mark.parametrize("name", ["map", "cumsum", "affine total", "recur", "nonzero"])
def test_a_call_that_could_be_interrupted_gives_the_same(name, monkeypatch):
    x = sample(300_001, "float32")
    monkeypatch.setattr(partitions, "INTERRUPTIBLE_WORK", 0)
    monkeypatch.setattr(backend, "_partition", backend._partition.__wrapped__)
    fn, expected = compiled(name), JOBS[name][1](x, 0)
    same(fn(x, axis=0), expected)
    with ThreadPoolExecutor(1) as pool:
        same(pool.submit(fn, x, axis=0).result(), expected)


def test_threads_with_small_stacks():
    """The size is musl's."""
    program = """
    import threading
    threading.stack_size(128 << 10)
    from concurrent.futures import ThreadPoolExecutor
    import numpy as np, opdef, topi

    x, wide = np.ones(1 << 22, "float32"), np.ones((64, 64), "float64")
    def many(*xs):
        return topi.recur(lambda s, v: (s + sum(v), None), 0.0, xs, 0)[0]
    def work(_):
        return (
            opdef.cumsum(x)[-1] == len(x)
            and opdef.linear_recurrence(x, x)[-1] == len(x)
            and np.isclose(opdef.logcumsumexp(x)[-1], 1 + np.log(len(x)))
            and (opdef.cumsum(x.reshape(4, -1), 0)[-1] == 4).all()
            and (opdef.jit(many)(*[wide.T] * 12) == 12 * 64).all()
        )
    with ThreadPoolExecutor(2) as pool:
        print(*pool.map(work, range(2)))
    """
    result = _run(textwrap.dedent(program))
    assert result.stdout.split() == ["True"] * 2, result.stderr


def test_a_first_call_without_what_only_posix_has():
    """The runtime is the one for Windows, with a stand-in for the one function that it calls."""
    program = """
    import ctypes, os, sys, threading, numpy as np, llvmlite.binding as llvm
    import concurrent.futures.thread, logging, random  # These choose by what `os` had at start-up.
    for name in "fork register_at_fork sched_yield sched_getaffinity sysconf uname getuid".split():
        vars(os).pop(name, None)
    sys.modules.update(dict.fromkeys(["fcntl", "resource", "pwd", "grp", "termios"]))
    address = lambda name: ctypes.cast(ctypes.CDLL(None)[name], ctypes.c_void_p).value
    llvm.add_symbol("SwitchToThread", address("sched_yield"))
    llvm.add_symbol("sched_yield", address("abort"))

    import opdef
    from topi.cpu.runtime import pool
    from topi.cpu.runtime import threads
    source = pool.source
    pool.source = lambda triple: source(triple.split("-")[0] + "-pc-windows-msvc")
    print(opdef.cumsum([1, 2])[-1])
    threads.processors = lambda: 16
    opdef.set_num_threads(16)
    print(*{opdef.cumsum(np.ones(1 << 21, "int64"))[-1] for _ in range(5)})
    """
    result = _run(textwrap.dedent(program))
    assert result.stdout.split() == ["3", str(1 << 21)], result.stderr


def test_callers_share_the_pool():
    arrays = [sample(400_000 + k, "int64", k) for k in range(6)] * 10
    with ThreadPoolExecutor(6) as pool:
        for x, result in zip(arrays, pool.map(opdef.cumsum, arrays)):
            same(result, np.cumsum(x))


def test_the_environment_sets_the_threads():
    program = "import opdef; print(opdef.get_num_threads())"
    assert _run(program, OPDEF_NUM_THREADS="5").stdout == "5\n"
    assert _run(program, OPDEF_NUM_THREADS="", OMP_NUM_THREADS="1").stdout == "1\n"
    assert "expected 1 to 256, got 'many'" in _run(program, OPDEF_NUM_THREADS="many").stderr


@pytest.mark.parametrize("n", [0, -1, 1.5, True, "2", 257])
def test_a_wrong_thread_count_is_refused(n):
    with pytest.raises(opdef.OpdefError, match="expected an int from 1 to 256"):
        opdef.set_num_threads(n)
