"""Tensor states and row chains compile for real GPUs, to kernels that keep their data on chip."""

import re

import numpy as np
import pytest
from core_steps import CASES, arrays, ours
from support import WGPU, function_of, unavailable

import opdef
import topi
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
    assert ("__shared__" in text, "(a.scratch)" in text) == (shared, in_global)
    log = compile_for(text, "90").log
    assert "warning" not in log and "0 bytes stack frame, 0 bytes spill" in log


def test_the_code_stops_growing_with_the_core():
    large, huge = (source("gated delta", K=n, V=n).count("\n") for n in (128, 2048))
    assert huge < 1.2 * large


def gated_delta(q, k, v, gate, beta, state):
    def step(S, x):
        q, k, v, gate, beta = x
        S = gate * S
        S = S + k[:, None] * (beta * (v - k @ S))
        return S, q @ S

    return topi.recur(step, state, (q, k, v, gate, beta), axis=1, loop_ndim=3)


def layer_norm(x, weight, bias):
    centred = x - topi.mean(x, -1, keepdims=True)
    variance = topi.mean(centred * centred, -1, keepdims=True)
    return centred * topi.rsqrt(variance + 1e-5) * weight + bias


def delta_shapes(batch, length, heads, size):
    steps = batch, length, heads
    return [*[(*steps, size)] * 3, steps, steps, (batch, heads, size, size)]


def footprints(compute, shapes):
    """(warps, shared bytes) of each kernel, none of which may use local or scratch memory."""
    inputs = [opdef.var(f"x{k}", shape, "float32") for k, shape in enumerate(shapes)]
    module = opdef.build(opdef.Function(inputs, compute(*inputs)), "cuda")
    assert "(a.scratch)" not in str(module.source())
    pattern = r"(\d+) blocks of (\d+) threads; on sm_90, \d+ registers, (\d+) bytes shared, (.*)"
    found = re.findall(pattern, str(module.explain()))
    assert {rest for *_, rest in found} == {"0 local and 0 spilled"}
    return [(int(blocks) * int(threads) // 32, int(shared)) for blocks, threads, shared, _ in found]


@pytest.mark.slow
@pytest.mark.ci
def test_the_gated_delta_rule_fills_an_h100_with_its_state_in_registers():
    pytest.importorskip("cupy")
    ((warps, shared),) = footprints(opdef.define(gated_delta), delta_shapes(4, 2048, 16, 128))
    assert warps >= 512 and shared == 0


@pytest.mark.slow
@pytest.mark.ci
@pytest.mark.parametrize("length", [24, 4096, 32_768])
def test_layer_norm_and_its_gradient_are_one_kernel_each(length):
    pytest.importorskip("cupy")
    norm, shapes = opdef.define(layer_norm), [(8192, length), (length,), (length,)]
    assert len(footprints(norm, shapes)) == 1

    def gradient(x, weight, bias, seed):
        return opdef.vjp(lambda x: norm(x, weight, bias), x)[1](seed)

    assert length > 4096 or len(footprints(gradient, [*shapes, shapes[0]])) == 1


@pytest.mark.slow
@pytest.mark.ci
@pytest.mark.parametrize("target", ["cuda -device=emulator", WGPU])
@pytest.mark.parametrize(
    ("compute", "shapes"),
    [(gated_delta, delta_shapes(1, 3, 2, 32)), (layer_norm, [(3, 700), (700,), (700,)])],
)
def test_both_pass_check(compute, shapes, target):
    if reason := unavailable(target):
        pytest.skip(reason)
    rng = np.random.default_rng(0)
    examples = [rng.uniform(-0.3, 0.3, shape).astype("float32") for shape in shapes]
    assert target in str(opdef.check(opdef.define(compute), *examples, targets=[target]))
