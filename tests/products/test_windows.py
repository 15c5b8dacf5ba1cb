"""The gradient of a read such as `x[s * i + d * u - p]` is a sum of products, and is right."""

import numpy as np
import pytest
from support import run, same, sample, seeds

import opdef
import topi


def by_loops(x, w, g, count, stride, dilation, offset):
    """y[i] = sum over u of x[stride * i + dilation * u + offset] * w[u], with g . y's gradients."""
    y, dx, dw = np.zeros(count, x.dtype), np.zeros_like(x), np.zeros_like(w)
    for i, u in np.ndindex(count, len(w)):
        if 0 <= (j := stride * i + dilation * u + offset) < len(x):
            y[i] += x[j] * w[u]
            dx[j] += g[i] * w[u]
            dw[u] += g[i] * x[j]
    return y, dx, dw


@pytest.mark.parametrize("seed", seeds(16, 400))
def test_random_windows(seed):
    rng = np.random.default_rng(seed)
    stride, dilation = (int(rng.choice([1, 1, 2, 3, 4, 6, -1, -2])) for _ in range(2))
    count, taps, length, offset = map(int, rng.integers([0, 0, 0, -4], [9, 7, 30, 12]))

    def filtered(x, w, g):
        u = topi.reduce_axis(w.shape[0])

        def element(i):
            j = stride * i + dilation * u + offset
            return topi.sum(topi.where((j >= 0) & (j < x.shape[0]), x[j], 0) * w[u], axis=u)

        return topi.compute(g.shape, element)

    def all_three(x, w, g):
        return filtered(x, w, g), *opdef.grad(lambda *a: (filtered(*a) * g).sum(), (0, 1))(x, w, g)

    arrays = [sample(n, "float32", seed + k) for k, n in enumerate((length, taps, count))]
    with opdef.Target("llvm" if seed % 8 == 0 else "generic"):
        same(opdef.jit(all_three)(*arrays), by_loops(*arrays, count, stride, dilation, offset))


def test_an_unpadded_window_of_a_stored_cotangent(quick_target):
    def unfolded(x):
        return topi.compute(((x.shape[0] - 1) // 2, 3), lambda i, u: x[2 * i + u])

    x, g = sample(12, "float32"), sample((5, 3), "float32", 1)
    expected = np.bincount((2 * np.arange(5)[:, None] + np.arange(3)).ravel(), g.ravel(), 12)
    same(run(opdef.grad(lambda x, g: (unfolded(x) * g).sum()), x, g), expected.astype("float32"))


def test_an_infinity_does_not_cross_the_edge_of_a_window(quick_target):
    x, w = np.ones((1, 1, 7), "float32"), np.float32([[[np.inf, 1, 2]]])
    slope = run(opdef.grad(lambda x, w: opdef.conv(x, w, strides=2).sum()), x, w)
    same(slope[0, 0], np.float32([np.inf, 1, np.inf, 1, np.inf, 1, 2]))


def test_a_depthwise_convolution_has_the_bits_of_the_plain_loop():
    x, w = (np.random.default_rng(0).random(s, "float32") for s in [(2, 3, 90), (3, 1, 40)])
    total = x[..., :51] * w[:, :, 0]
    for u in range(1, 40):
        total = total + x[..., u : u + 51] * w[:, :, u]
    for target in ("generic", "llvm"):
        same(opdef.conv(x, w, groups=3, target=target), total)


def _filter_bank(x, w):
    return opdef.conv(x[None], w.reshape(-1, 48, 3), strides=2, padding=1)


@pytest.mark.parametrize(
    "fn",
    [
        lambda a, b: (a[:, None] * b).sum(-1),
        lambda a, b: topi.exp(-abs(a[:, None] - b)).sum(-1),
        lambda a, b: (a[:, None] + b).min(-1),
        _filter_bank,
    ],
    ids=["product", "kernel", "min-plus", "conv"],
)
def test_a_gradient_stores_nothing_of_the_size_of_the_index_space(fn):
    both_passes = opdef.jit(opdef.value_and_grad(lambda a, b: (fn(a, b) ** 2).sum(), (0, 1)))
    a = sample((48, 48), "float32")
    both_passes(a, a + 1, target="generic")
    assert both_passes.arena_bytes < 8 * a.nbytes
    assert "keyed" not in str(both_passes.explain())


@pytest.mark.sweep(3)
@pytest.mark.parametrize("stride", [1, 2, -3])
def test_vectors_in_the_interior_and_at_each_edge_of_a_pooling(stride):
    @opdef.jit
    def pooled(x):
        padded, (u, v) = topi.pad(x, 2, constant_values=-9), map(topi.reduce_axis, (2, 5))
        count = (x.shape[1] - 1) // abs(stride) + 1
        first = 0 if stride > 0 else x.shape[1] - 1
        return topi.compute(
            (x.shape[0] + 3, count),
            lambda i, j: topi.sum(padded[i + u, first + stride * j + v], (u, v)),
        )

    for width in (1, 7, 31, 32, 33, 34, 35, 66, 131, 200):
        x = sample((30, width), "float32")
        windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, 2, constant_values=-9), (2, 5))
        same(pooled(x), windows[:, ::stride].sum((2, 3)))
