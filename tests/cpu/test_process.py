"""The thread pool under `fork`, Ctrl-C, many callers and the interpreter's exit."""

import os
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import same, sample

import opdef

_SETUP = """
import os, signal, threading, time, numpy as np, opdef
from topi.cpu import threads
threads.cores = lambda: 64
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
    from topi.cpu import backend, machine, paths
    for k in range(6):
        assert opdef.jit(lambda x: opdef.cumsum(x * (k + 2)))(x[:9])[-1] == 9 * (k + 2)
        for cache in (paths._as_fold, backend._schedule):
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


def test_callers_share_the_pool():
    arrays = [sample(400_000 + k, "int64", k) for k in range(6)] * 10
    with ThreadPoolExecutor(6) as pool:
        for x, result in zip(arrays, pool.map(opdef.cumsum, arrays)):
            same(result, np.cumsum(x))


def test_the_environment_sets_the_threads():
    program = "import opdef; print(opdef.get_num_threads())"
    assert _run(program, OPDEF_NUM_THREADS="5").stdout == "5\n"
    assert "expected 1 to 256, got 'many'" in _run(program, OPDEF_NUM_THREADS="many").stderr


@pytest.mark.parametrize("n", [0, -1, 1.5, True, "2", 257])
def test_a_wrong_thread_count_is_refused(n):
    with pytest.raises(opdef.OpdefError, match="expected an int from 1 to 256"):
        opdef.set_num_threads(n)
