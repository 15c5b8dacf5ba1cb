"""Kernels keep subnormals and round to nearest, whatever mode the calling thread is in."""

import os
import platform
import shutil
import subprocess
import sys

import numpy as np
import pytest
from support import function_of

import opdef
from topi.cpu.llvm import machine
from topi.cpu.runtime import pool

# Flush subnormals and round toward zero.
_ODD_MODE = {"x86_64": 0xE040, "aarch64": 0x1C00000, "arm64": 0x1C00000}.get(platform.machine())
pytestmark = pytest.mark.skipif(not _ODD_MODE, reason="the processor's modes are not known")

_THREADS = f"""
import numpy as np, opdef
from topi.cpu.runtime import pool
from topi.cpu.runtime import threads
threads.processors = lambda: 4
opdef.set_num_threads(4)
x = np.full(1 << 22, 1e-39, "float32")
thirds, third = np.ones(9, "float32"), (np.float32(1) / 3).view("i4")
doubled = (x * 2).view("i4")
right = lambda: (opdef.add(x, x).view("i4") == doubled).all()
flushes = lambda: not (x[:9] * 2).view("i4").any()

swap = pool._mode_swapper()
swap({_ODD_MODE})                   # The workers begin after this, and inherit it.
print(flushes(), all(right() for _ in range(5)), flushes())
print((opdef.divide(thirds, 3).view("i4") == third).all())
with pool.default_float_mode():
    print(not flushes())
print(swap(0) == {_ODD_MODE}, all(right() for _ in range(5)))
"""

_XLA = """
import jax, numpy as np, opdef
x = np.full(1 << 22, 1e-39, "float32")
double = opdef.jit(lambda x: x * 2)
for call in (jax.jit(opdef.to_jax(double)), double):
    print(all((np.asarray(call(x)) == x * 2).all() for _ in range(3)))
ones, tiny = np.ones((64, 64), "float32"), x[:4096].reshape(64, 64)
for fn, given in [(lambda x: x * 1e-39, ones), (lambda x: x @ ones, tiny)]:  # A constant, and BLAS.
    print((np.asarray(jax.jit(opdef.to_jax(opdef.jit(fn)))(given)) == fn(given)).all())
"""

_CALLER = """
#include <string.h>
#include <xmmintrin.h>
#include "model.h"

static _Alignas(64) char workspace[MODEL_WORKSPACE_BYTES];

int main(void) {
    unsigned tiny[2] = {1, 5}, doubled[2], mode = _mm_getcsr() | 0x8040;
    const void *inputs[] = {tiny};
    void *outputs[] = {doubled};
    _mm_setcsr(mode);
    if (model(inputs, outputs, workspace)) return 1;
    if (doubled[0] != 2 || doubled[1] != 10) return 2;
    return (_mm_getcsr() ^ mode) >> 6 ? 3 : 0;
}
"""


def _prints(program):
    environment = os.environ | {"JAX_PLATFORMS": "cpu"}
    command = [sys.executable, "-c", program]
    result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stderr
    return result.stdout.split()


def test_every_thread_keeps_subnormals_and_the_caller_gets_its_mode_back():
    assert _prints(_THREADS) == ["True"] * 7


@pytest.mark.slow
@pytest.mark.ci
def test_on_the_threads_of_xla_and_afterwards():
    pytest.importorskip("jax")
    assert _prints(_XLA) == ["True"] * 4


@pytest.mark.skipif(
    platform.machine() != "x86_64" or not shutil.which("cc"), reason="needs a C compiler for x86"
)
def test_an_exported_object_called_from_a_thread_that_flushes(tmp_path):
    opdef.build(function_of(lambda x: x * 2, np.ones(2, "float32"))).export(tmp_path / "model")
    (tmp_path / "main.c").write_text(_CALLER)
    subprocess.run(["cc", "main.c", "model.o", "-o", "main"], cwd=tmp_path, check=True)
    assert subprocess.run([tmp_path / "main"]).returncode == 0


def test_the_runtime_for_arm_sets_and_restores_the_mode():
    arm = machine.Machine("aarch64-unknown-linux-gnu", "neoverse-n1", "")
    listing = arm.assembly(pool.source(arm.triple)).lower()
    for function, writes in (("worker", 1), ("opdef_run", 2)):
        body = listing.partition(f"\n{function}:")[2].partition(".lfunc_end")[0]
        assert body.count("msr\tfpcr") >= writes
