"""The same IR on other processors and systems. Only x86-64 Linux runs it."""

import os
import platform
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from cpu_jobs import JOBS, compiled
from support import same, sample

import opdef
import topi
from topi.cpu import backend
from topi.cpu.llvm import machine
from topi.cpu.runtime import pool

ARM = machine.Machine("aarch64-unknown-linux-gnu", "neoverse-n1", "")
AVX512 = machine.Machine("x86_64-unknown-linux-gnu", "x86-64-v4", "+avx512bw")
WINDOWS = machine.Machine("x86_64-pc-windows-msvc", "x86-64-v3", "")
MACOS = machine.Machine("arm64-apple-darwin", "apple-m1", "")

_PROGRAM = """
from cpu_jobs import JOBS, compiled
from support import same, sample
import numpy as np, opdef
for name, (_, oracle) in JOBS.items():
    for shape, axis in [((140_001,), 0), ((35, 77), 0)]:
        x = sample(shape, "float32")
        same(compiled(name)(x, axis=axis), oracle(x, axis), rtol=1e-4)
x = sample(100, "float16")
same(opdef.cumsum(opdef.floor(x / 2)), np.cumsum(np.floor(x / 2)))
"""


@pytest.mark.slow
@pytest.mark.skipif(platform.machine() != "x86_64", reason="names x86 processors")
@pytest.mark.parametrize("cpu", ["x86-64-v2", "x86-64-v3"])
def test_runs_without_the_wider_instructions(cpu):
    environment = {**os.environ, "OPDEF_CPU": cpu, "PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-c", _PROGRAM], env=environment, check=True, cwd=Path.cwd())


@pytest.fixture(scope="module")
def sources():
    """The IR of each job."""
    found, load = [], backend._loaded
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(backend, "_loaded", lambda text: found.append(text) or load(text))
        patch.setattr(backend, "_versions", lambda kernel: {})
        for name in JOBS:
            compiled(name)(sample((3, 140_001), "float32"), axis=1)
        opdef.jit(lambda *xs: topi.sin(sum(xs)))(*[np.ones(9)] * 12)
    return found


@pytest.mark.sweep(4)
@pytest.mark.parametrize(
    "other, register", [(ARM, " v0."), (AVX512, "%zmm"), (WINDOWS, "%ymm"), (MACOS, ".4s ")]
)
def test_compiles_to_vector_code(other, register, sources):
    listings = [other.assembly(source).replace("\t", " ") for source in sources]
    assert sum(register in listing for listing in listings) >= len(JOBS) - 1
    assert "opdef_run" in other.assembly(pool.source(other.triple))


@pytest.mark.parametrize("other, own", [(WINDOWS, "SwitchToThread"), (MACOS, "sched_yield")])
def test_the_runtime_calls_only_c_python_and_one_function_of_the_system(other, own):
    text = pool.source(other.triple)
    called = set(re.findall(r"^declare \w+ @(?!Py|llvm)(\w+)", text, re.M))
    assert called == {"malloc", "free", own} and own in other.assembly(text)


def test_no_kernel_has_a_large_frame(sources):
    frames = [re.findall(r"subq\s+\$(\d+), %rsp", AVX512.assembly(source)) for source in sources]
    assert 0 < max(sum(map(int, sizes)) for sizes in frames) < 32 << 10


def test_many_streams_are_hidden_from_strength_reduction():
    """It took LLVM 13 seconds for the columns of a transposed matrix."""

    def step(state, now):
        return state / 2 + now[0] * sum(now[1:]), state

    def smooth(x, weights):
        columns = [weights[:, k : k + 1] for k in range(16)]
        return topi.recur(step, 0.0, (x, *columns), 0)[0]

    x, weights = sample((32, 40), "float64").T, sample((16, 40), "float64").T
    fn = opdef.jit(smooth)
    same(fn(x, weights), 0.5 ** np.arange(40)[::-1] * weights.sum(1) @ x, rtol=1e-9)
    assert 'asm ""' in fn.source()
