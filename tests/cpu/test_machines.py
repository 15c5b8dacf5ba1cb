"""The same IR on other processors."""

import os
import platform
import subprocess
import sys
from pathlib import Path

import pytest
from cpu_jobs import JOBS, compiled
from support import sample

from topi.cpu import backend, machine, runtime

ARM = machine.Machine("aarch64-unknown-linux-gnu", "neoverse-n1", "")
AVX512 = machine.Machine("x86_64-unknown-linux-gnu", "x86-64-v4", "+avx512bw")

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


@pytest.mark.skipif(platform.machine() != "x86_64", reason="names x86 processors")
@pytest.mark.parametrize("cpu", ["x86-64-v2", "x86-64-v3"])
def test_runs_without_the_wider_instructions(cpu):
    environment = {**os.environ, "OPDEF_CPU": cpu, "PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-c", _PROGRAM], env=environment, check=True, cwd=Path.cwd())


@pytest.mark.parametrize("other, register", [(ARM, " v0."), (AVX512, "%zmm")])
def test_compiles_to_vector_code(other, register, monkeypatch):
    sources, load = [], backend._loaded
    monkeypatch.setattr(backend, "_loaded", lambda text: sources.append(text) or load(text))
    monkeypatch.setattr(backend, "_versions", lambda kernel: {})
    for name in JOBS:
        compiled(name)(sample((3, 140_001), "float32"), axis=1)
    listings = [other.assembly(source).replace("\t", " ") for source in sources]
    assert sum(register in listing for listing in listings) >= len(JOBS) - 1
    assert "opdef_run" in other.assembly(runtime.source(other.triple))
