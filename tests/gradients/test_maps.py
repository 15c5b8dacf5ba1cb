"""Gradients of maps, gathers, concatenation, compaction and matrix products."""

import ml_dtypes
import numpy as np
import pytest
from gradients.differences import agrees, mostly_slow, normal
from support import LAYOUTS, run, same, to_device

import opdef
import topi

X, Y = normal(3, 4), normal(4, seed=1)
PICKS = np.array([2, 0, 2, -1])

MAPS = {
    "broadcast": lambda x, y, i: x * y + x[:, :1] * y[0],
    "slices": lambda x, y, i: (x[::-1, 1::2], x[1], y[3:0:-2], x[5:], x[:, None, -1]),
    "transpose": lambda x, y, i: x.T * y[:, None],
    "reshape": lambda x, y, i: x.reshape(2, -1, 3) * x.T.reshape(2, 2, 3),
    "diagonal": lambda x, y, i: topi.compute((3,), lambda k: x[k, k] * y[k + 1]),
    "stencil": lambda x, y, i: topi.compute(
        y.shape, lambda k: topi.where(k > 0, y[k - 1], 1) * y[topi.minimum(k + 1, y.size - 1)]
    ),
    "window": lambda x, y, i: topi.compute((2, 3), lambda j, k: y[j + k] * x[k, j]),
    "repeat": lambda x, y, i: topi.compute((2 * y.size,), lambda k: y[k // 2] * y[k % y.size]),
    "prefix": lambda x, y, i: topi.compute((2, 4), lambda j, k: x.reshape(-1)[4 * j + k]),
    "gather": lambda x, y, i: (x[i] * y, x[i, i], y[i[0]]),
    "guarded-gather": lambda x, y, i: topi.compute(
        i.shape, lambda k: topi.where(i[k] >= 0, y[i[k]], x[0, k])
    ),
    "unused-gather": lambda x, y, i: topi.where(
        i >= 0, topi.compute(i.shape, lambda k: y[i[k]]), 0
    ),
    "concatenate": lambda x, y, i: topi.concatenate([x, y[None], x[:0], x * x]),
    "flat-concatenate": lambda x, y, i: topi.concatenate([x, i, y], None),
    "compact": lambda x, y, i: topi.compact(x > 0, (x, y, i)),
    "compact-then-scan": lambda x, y, i: topi.cumprod(topi.compact(x > 0, x * y)),
    "compact-cut": lambda x, y, i: topi.compact(x > 0, x, size=2),
    "compact-padded": lambda x, y, i: topi.compact(x > 0, x, size=14, fill_value=y[0]),
    "compact-nothing": lambda x, y, i: topi.compact(x > 9, x),
    "matmul": lambda x, y, i: (x @ y, y @ x.T, y @ y, x @ x.T),
    "batched-matmul": lambda x, y, i: (x[:, None] @ x.T, x[None] @ x[:, :, None], y @ x[..., None]),
    "identity": lambda x, y, i: (x, x, i),
    "constant": lambda x, y, i: topi.cast(i, "float64"),
}


@pytest.mark.sweep(5)
@pytest.mark.parametrize("name", MAPS)
def test_maps(quick_target, name):
    agrees(MAPS[name], X, Y, PICKS)


@pytest.mark.parametrize("name", mostly_slow(MAPS, "gather", "compact"))
def test_maps_on_every_target(target, name):
    agrees(MAPS[name], X, Y, PICKS)


@pytest.mark.sweep(3)
@pytest.mark.parametrize("name", MAPS)
def test_second_derivatives(name):
    def first(x, y, i):
        result, pull = opdef.vjp(lambda x, y: MAPS[name](x, y, i), x, y)
        return pull(result)

    with opdef.Target("generic"):
        agrees(first, X, Y, PICKS)


def test_a_size_of_one_broadcasts(quick_target):
    for shape in [(3, 1), (3, 4), (1, 1)]:
        agrees(lambda a, b: a * b, X, normal(*shape))


def test_the_branch_not_taken_gives_no_nan(quick_target):
    x = np.array([-1.0, 0, 4])
    in_a_formula = opdef.grad(
        lambda x: topi.sum(topi.compute(x.shape, lambda i: topi.where(x[i] > 0, x[i] ** 0.5, 0)))
    )
    same(run(in_a_formula, x), np.array([0, 0, 0.25]))


def test_an_index_out_of_range_raises_in_the_gradient_too(quick_target):
    with pytest.raises(IndexError, match="out of range"):
        run(opdef.grad(lambda y, i: topi.sum(y[i])), Y, np.array([1, 4]))


def test_corners(quick_target):
    def slope(fn, *points):
        return run(opdef.grad(lambda x: topi.sum(fn(x))), np.array(points, "float64"))

    same(slope(opdef.abs, -0.0, 0, -2), np.array([0.0, 0, -1]))
    same(slope(lambda x: x**0 + x**1 + x**2, 0, 1), np.array([1.0, 3]))
    same(slope(opdef.sigmoid, -800, 0, 800), np.array([0, 0.25, 0]))
    same(slope(lambda x: opdef.logaddexp(x, 0), -800, 0, 800), np.array([0, 0.5, 1]))
    same(slope(lambda x: opdef.log_softmax(x)[0], 1, 1), np.array([0.5, -0.5]))
    same(slope(lambda x: opdef.softmax(x)[0], 1, 1), np.array([0.25, -0.25]))


@pytest.mark.parametrize("dtype", ["float16", ml_dtypes.bfloat16, "float32"])
def test_a_gradient_has_the_dtype_of_its_input(quick_target, dtype):
    x, ones = np.ones(1, dtype), np.ones(4096, dtype)
    found = run(opdef.grad(lambda x, y: topi.sum(topi.cumsum(x * y)[-1:]), (0, 1)), x, ones)
    same(found, (np.array([4096], dtype), ones))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(layout):
    x, g = LAYOUTS[layout](X), LAYOUTS[layout](X + 1)
    result, pull = opdef.vjp(lambda x: opdef.cumsum(x * x, 1), *to_device((x,)))
    same(result, np.cumsum(X * X, 1), 1e-12)
    same(pull(g), (2 * X * np.cumsum((X + 1)[:, ::-1], 1)[:, ::-1],), 1e-12)
