"""Ctrl-C while LLVM compiles, and while a kernel waits for memory. Each child signals itself."""

import subprocess
import sys
import textwrap

import numpy as np
import pytest
from support import same

import opdef
from topi.cpu import backend, partitions

_SETUP = """
import os, signal, sys, threading, time, numpy as np, opdef
signal.signal(signal.SIGINT, signal.default_int_handler)
os.environ["OPDEF_CACHE_DIR"] = ""
"""


def _prints(body):
    command = [sys.executable, "-c", _SETUP + textwrap.dedent(body)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout.split()


@pytest.mark.parametrize("every", [9, pytest.param(1, marks=pytest.mark.slow)])
def test_ctrl_c_after_any_call_into_llvm(every):
    """Another thread makes the next call, so that it would hang on a lock that was left held."""
    body = f"""
    from concurrent.futures import ThreadPoolExecutor
    from llvmlite.binding import ffi
    x, left = np.arange(5), [-1]
    opdef.cumsum(x)
    def after_each_call():
        left[0] -= 1
        if left[0] == 0:
            os.kill(os.getpid(), signal.SIGINT)
            time.sleep(0.02)
    ffi.register_lock_callback(lambda: None, after_each_call)
    for k in range(2, 40, {every}):
        scaled, left[0] = opdef.jit(lambda x: x * k), k
        try:
            scaled(x)
            time.sleep(5)
        except KeyboardInterrupt:
            print((ThreadPoolExecutor(1).submit(scaled, x).result() == x * k).all())
    """
    assert _prints(body) == ["True"] * len(range(2, 40, every))


@pytest.mark.slow
@pytest.mark.ci
def test_ctrl_c_ends_a_scan_of_distinct_keys_before_it_is_done():
    body = """
    keys = np.arange(10**7)
    ones, out = np.ones_like(keys), np.zeros_like(keys)
    def interrupt():
        while not out[2**20 - 1]:       # The next key makes the table grow.
            time.sleep(0.001)
        os.kill(os.getpid(), signal.SIGINT)
    threading.Thread(target=interrupt).start()
    try:
        opdef.cumsum(ones, by=keys, out=out)
    except KeyboardInterrupt:
        print(out[-1], opdef.cumsum(ones[: 2**21], by=keys[: 2**21] // 2).sum() == 3 * 2**20)
    """
    assert _prints(body) == ["0", "True"]


def test_kernels_that_may_miss_the_cache_can_be_stopped_and_give_the_same(monkeypatch):
    keys = np.random.default_rng(0).permutation(20_000)
    monkeypatch.setattr(partitions, "INTERRUPTIBLE_WORK", len(keys) * 256)
    monkeypatch.setattr(backend, "_partition", backend._partition.__wrapped__)
    for fn, expected, stoppable in [
        (lambda k: opdef.cumsum(k, by=k), keys, True),
        (lambda k: opdef.sum(k, by=k, num_groups=len(keys)), np.sort(keys), True),
        (lambda k: k[k], keys[keys], True),
        (lambda k: k + 1, keys + 1, False),
    ]:
        jitted = opdef.jit(fn)
        same(jitted(keys), expected)
        assert ("getelementptr i64, ptr %stop" in jitted.source()) == stoppable
