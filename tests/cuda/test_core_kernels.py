"""Tensor states compile for real GPUs, to kernels that keep their data on chip."""

import pytest
from core_steps import CASES, arrays, ours
from support import function_of

import opdef
from topi.cuda.nvrtc import compile_for


def source(name, **sizes):
    inputs = arrays(CASES[name], "float32", B=2, T=3, H=2, **sizes)
    loop = ours(CASES[name])
    compute = {
        "kalman": lambda mean, cov, x, f: loop(mean, cov, x, f),
        "swap": lambda a, b, x: loop(a, b, x),
        "gated delta": lambda s, q, k, v, gate, beta: loop(s, q, k, v, gate, beta),
    }
    op = opdef.define(name="with_a_tensor_state")(compute[name])
    text = str(opdef.build(function_of(op, *inputs), "cuda").source())
    first_line = text.partition("\n")[0]
    (unit,) = (first_line + x for x in text.split(first_line) if "void series(" in x)
    return unit


@pytest.mark.parametrize(
    ("name", "size", "shared", "in_global"),
    [
        ("kalman", 3, False, False),
        ("gated delta", 64, False, False),
        pytest.param("gated delta", 256, False, False, marks=pytest.mark.slow),
        ("swap", 40, True, False),
        ("swap", 256, False, True),
    ],
)
def test_where_the_state_lies(name, size, shared, in_global):
    pytest.importorskip("cupy")
    text = source(name, K=size, V=size)
    assert ("__shared__" in text, "SCRATCH = true" in text) == (shared, in_global)
    log = compile_for(text, "90").log
    assert "warning" not in log and "0 bytes stack frame, 0 bytes spill" in log


def test_the_code_stops_growing_with_the_core():
    large, huge = (source("gated delta", K=n, V=n).count("\n") for n in (128, 2048))
    assert huge < 1.2 * large
