"""The tiled reduction in shared memory, on CUDA and Vulkan, at the edges of tiles and blocks."""

import numpy as np
import pytest
from support import WGPU, identical, run, same, sample, target_fixture

import opdef
import topi

target = target_fixture(["emulator", "gpu", WGPU], {WGPU: pytest.mark.wgsl})
pytestmark = pytest.mark.usefixtures("target")


def tiled(fn, *arrays):
    """`fn(*arrays)`, which must have run a product's tiles."""
    jitted = opdef.jit(lambda *tensors: fn(*tensors))
    result = run(jitted, *arrays)
    assert "topi/gpu/products.py" in jitted.source()
    return result


def dense(x, w):
    k = topi.reduce_axis(x.shape[1])
    return topi.compute((x.shape[0], w.shape[0]), lambda i, j: topi.sum(x[i, k] * w[j, k], axis=k))


@pytest.mark.sweep(2)
@pytest.mark.parametrize(
    "sizes", [(8, 9, 2), (17, 67, 16), (53, 131, 33), (70, 30, 131), (9, 8, 1100)], ids=str
)
def test_odd_sizes(sizes):
    rows, columns, depth = sizes
    x, w = sample((rows, depth), "float32"), sample((columns, depth), "float32", 1)
    same(tiled(dense, x, w), x @ w.T)


@pytest.mark.sweep(2)
@pytest.mark.parametrize("sizes", [(0, 20, 9), (20, 20, 0), (20, 20, 1), (1, 40, 600)], ids=str)
def test_sizes_that_are_not_tiled(sizes):
    x, w = (sample((n, sizes[2]), "float32", k) for k, n in enumerate(sizes[:2]))
    same(run(opdef.jit(dense), x, w), x @ w.T)


@pytest.mark.sweep(2)
@pytest.mark.parametrize("shape", [(2, 128, 20), (1, 128, 1100), (2, 16, 1100)], ids=str)
@pytest.mark.parametrize("filling", [1, 2])
def test_large_tiles_and_long_spans_of_terms(monkeypatch, shape, filling):
    monkeypatch.setattr("topi.gpu.tiling._FILLING", filling)
    a, b = sample(shape, "float32")[:, 1:], sample(shape, "float32", 1)
    same(tiled(lambda a, b: opdef.einsum("bik,bjk->bij", a, b) + 1, a, b), a @ b.mT + 1)


def test_a_long_sum_does_not_stall(monkeypatch):
    monkeypatch.setattr("topi.gpu.tiling._FILLING", 1)
    x = np.ones((8, 2048), "float32")
    x[:, :512] = 2**16
    same(tiled(dense, x, np.ones_like(x)), np.full((8, 8), 2**25 + 1536, "float32"))


def test_strides_change_no_bit():
    x, w = np.random.default_rng(0).standard_normal((2, 20, 150)).astype("float32")
    expected = tiled(dense, x, w)
    same(expected, (x.astype("f8") @ w.T).astype("f4"), atol=1e-4)
    identical(tiled(dense, np.asfortranarray(x), w[::-1].copy()[::-1]), expected)


@pytest.mark.sweep(2)
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64", "int8", "int64"])
def test_dtypes(dtype):
    x, w = sample((20, 140), dtype), sample((9, 140), dtype, 1)
    result = tiled(dense, x, w)
    same(result, (x[:, None] * w).astype("f8").sum(-1).astype("i8").astype(result.dtype))


@pytest.mark.parametrize("depth", [30, 300])
def test_other_terms_and_totals(depth):
    a, b = sample((20, depth), "float32"), sample((33, depth), "float32", 1)
    a[3, 7] = np.nan
    same(tiled(lambda a, b: topi.min(a[:, None] + b, -1), a, b), (a[:, None] + b).min(-1))
    both = lambda a, b: ((a > 3)[:, None] & (b > 3)).any(-1)  # noqa: E731
    same(run(opdef.jit(both), a, b), both(a, b))


def test_a_padded_and_strided_convolution():
    x, w = sample((2, 3, 9, 11), "float32"), sample((10, 3, 3, 3), "float32", 1)
    padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3))[:, :, ::2, ::2]
    found = tiled(lambda x, w: opdef.conv(x, w, strides=2, padding=1), x, w)
    same(found, np.einsum("nchwij,fcij->nfhw", windows, w))


def test_a_gathered_operand_is_checked():
    x, w, rows = sample((9, 20), "float32"), sample((12, 20), "float32", 1), np.arange(18) % 9
    gathered = lambda x, rows, w: dense(x[rows], w)  # noqa: E731
    same(tiled(gathered, x, rows, w), x[rows] @ w.T)
    with pytest.raises(opdef.BoundsError):
        tiled(gathered, x, rows + 1, w)


def test_an_unused_nan_gives_no_gradient():
    x, w = sample((40, 20), "float32"), sample((12, 20), "float32", 1)
    x[-1] = np.nan
    slopes = opdef.grad(lambda w, x: topi.sum(dense(x, w)[:-1] ** 2))
    same(tiled(slopes, w, x), 2 * (x[:-1] @ w.T).T @ x[:-1])
