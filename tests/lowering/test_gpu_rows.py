"""Row chains on the GPU back ends: what becomes one kernel, and that fusion changes no bit."""

import numpy as np
import pytest
from row_layers import cross_entropy, layer_norm, mean, normal
from support import (
    WGPU,
    executors,
    function_of,
    identical,
    run,
    same,
    target_fixture,
    to_device,
    to_host,
)

import opdef
from opdef import log_softmax, softmax
from topi.backend import compile_count
from topi.gpu import rows

gpu = target_fixture(["emulator", WGPU, "metal-like", "gpu"], {"metal-like": pytest.mark.slow})


def launches(module):
    text = str(module.source())
    return text.count("// Generated from the kernel's expressions.")


# Name -> (the kernels, a function of two matrices of six rows).
GRAPHS = {
    "softmax": (1, lambda x, y: softmax(x * y)),
    "log_softmax": (1, lambda x, y: log_softmax(x) + y),
    "logsumexp": (1, lambda x, y: opdef.logsumexp(x, 1)),
    "a norm with a residual": (1, lambda x, y: layer_norm(x + y, y[0])),
    # One kernel clears the flag of the bounds check.
    "cross-entropy": (2, lambda x, y: cross_entropy(x, (y[:, 0] * 100).astype("i8") % x.shape[1])),
    "a mask that heads share": (1, lambda x, y: softmax(x.reshape(2, 3, -1) + y[:3])),
    "a norm over groups": (1, lambda x, y: layer_norm(x.reshape(3, -1), 2).reshape(x.shape) * y[0]),
    "statistics that are results": (1, lambda x, y: (m := mean(x), x - m, opdef.max(x - m, 1))),
    "a result that is read reversed": (1, lambda x, y: (s := softmax(x), mean(s[:, ::-1] * y))),
    "a count": (1, lambda x, y: x * opdef.sum(x > y, 1, keepdims=True).astype(x.dtype)),
    "a test of each row": (1, lambda x, y: opdef.where(opdef.any(x > 2, 1, keepdims=True), x, y)),
    "a scan in between": (4, lambda x, y: opdef.cumsum(x - mean(x), 1) / opdef.max(y, 1)[:, None]),
    "another row's mean": (2, lambda x, y: x - mean(x)[::-1]),
}


@pytest.mark.sweep(16)
@pytest.mark.parametrize(("length", "dtype"), [(5, "f4"), (37, "f8"), (700, "f4"), (1100, "f2")])
@pytest.mark.parametrize("name", GRAPHS)
def test_kernel_counts_and_that_fusion_changes_no_bit(gpu, monkeypatch, name, length, dtype):
    (kernels, fn), (x, y) = GRAPHS[name], normal((2, 6, length), dtype=dtype)
    fused, unfused = executors(function_of(fn, x, y))
    result = run(fused, x, y)
    assert launches(fused) == kernels
    monkeypatch.setattr(rows, "joined", lambda *_: None)
    identical(result, run(unfused, x, y))
    tolerance = 2e-2 if dtype == "f2" else 1e-4
    same(result, opdef.build(function_of(fn, x, y), "generic")(x, y), tolerance, tolerance)


@pytest.mark.sweep(4)
@pytest.mark.parametrize("length", [1, 2, 8, 9, 33, 129, 4097, 17_000, 33_001])
def test_rows_of_any_length_equal_numpy_in_place(gpu, monkeypatch, length):
    monkeypatch.setattr(rows, "_MANY", 1)
    x = normal((3 if length > 1000 else 35, length))
    weights = np.exp(x.astype("f8"))
    module = opdef.build(function_of(softmax, x))
    held = to_device(x.copy())
    module(held, out=held)
    same(to_host(held), (weights / weights.sum(1, keepdims=True)).astype("f4"), 1e-5, 0)
    assert launches(module) == 1 or not 1 < length <= 16_384


def test_an_input_that_is_read_reversed_may_be_the_output(gpu):
    x = normal((5, 50))
    held = to_device(x.copy())
    opdef.jit(lambda x: x[:, ::-1] - mean(x))(held, out=held)
    same(to_host(held), x[:, ::-1] - x.mean(1, keepdims=True), 1e-5, 1e-6)


def test_a_sum_that_overflows_in_one_lane_is_finite(gpu):
    x = np.zeros((2, 64))
    x[:, 0:16:8], x[:, 1:16:8] = 1e308, -1e308
    x[0, 63] = 1e308
    identical(run(opdef.jit(lambda x: opdef.sum(x, 1)), x), np.array([1e308, 0]))


def test_a_new_size_compiles_nothing(gpu):
    norm = opdef.jit(layer_norm)
    run(norm, normal((3, 100)), normal(100))
    before = compile_count()
    for shape in ((4, 101), (70, 128), (2, 97)):
        x, w = normal(shape), normal(shape[1])
        expected = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5) * w
        same(run(norm, x, w), expected, 1e-4, 1e-5)
    assert compile_count() == before
