"""Gradients of loops by key and in a window, against central differences of plain loops."""

import numpy as np
import pytest
from keys import loops
from support import run, same

import opdef
import topi

RNG = np.random.default_rng(1)
N = 19
KEYS, LENGTHS = RNG.integers(-1, 3, N), RNG.integers(1, N, N)
X, WEIGHTS = RNG.uniform(0.5, 1.5, (2, N, 2))


def agree(ours, plain, x=X):
    weights = WEIGHTS[: len(plain(x))]
    got = run(opdef.grad(lambda x: opdef.sum(ours(x) * weights)), x)
    same(got, loops.differences(lambda x: (plain(x) * weights).sum(), x), 1e-5, 1e-6)


@pytest.mark.sweep(3)
@pytest.mark.parametrize(
    "name, options",
    [
        ("add", {"by": KEYS, "exclusive": True}),
        ("add", {"window": 4, "exclusive": True, "reverse": True}),
        ("add", {"window": 3, "by": KEYS}),
        ("multiply", {"by": KEYS, "reverse": True}),
        ("maximum", {"window": 4}),
        pytest.param("logaddexp", {"window": LENGTHS}, marks=pytest.mark.slow),
    ],
)
def test_scans(quick_target, name, options):
    agree(
        lambda x: topi.scanop(x, getattr(topi, name), 0, 0, **options),
        lambda x: loops.scan(x, getattr(np, name), 0, 0, **options),
    )


@pytest.mark.parametrize("name", ["add", "minimum", "logaddexp"])
def test_reductions(quick_target, name):
    agree(
        lambda x: topi.reduce(x, getattr(topi, name), 7, 0, by=KEYS, num_groups=4),
        lambda x: loops.totals(x, getattr(np, name), 7, 0, KEYS, 4),
    )


def test_recur_with_a_parameter(quick_target):
    def ours(x):
        return topi.recur(lambda s, v: (topi.tanh(x[0, 0] * s + v),) * 2, x[1], x, 0, by=KEYS)[1]

    def plain(x):
        states, ys = {}, []
        for key, v in zip(KEYS, x):
            states[key] = np.tanh(x[0, 0] * states.get(key, x[1]) + v)
            ys.append(states[key])
        return np.array(ys)

    agree(ours, plain)


@pytest.mark.slow
def test_vectors_in_a_window():
    def compose(early, late, stack):
        return stack([early[0] * late[0], early[1] * late[0] + late[1]])

    agree(
        lambda x: topi.scanop(x, lambda *ab: compose(*ab, topi.stack), 0, 0, loop_ndim=1, window=3),
        lambda x: loops.scan(x, lambda *ab: compose(*ab, np.stack), 0, 0, window=3, ndim=1),
    )


@pytest.mark.sweep(2)
def test_a_zero_in_a_product_ties_and_dropped_elements(target):
    def fn(x, y):
        keyed = {"by": np.array([0, 0, 0, -1, -1]), "num_groups": 1}
        return opdef.sum(topi.prod(x, **keyed) + topi.max(y, **keyed))

    got = run(
        opdef.grad(fn, (0, 1)), np.array([0.0, 6, 2, 5, np.nan]), np.array([4.0, 4, 1, 9, np.nan])
    )
    same(got, (np.array([12.0, 0, 0, 0, 0]), np.array([0.5, 0.5, 0, 0, 0])))


def test_an_update_that_ties_with_a_constant_gets_half():
    def top(u):
        return opdef.scatter(opdef.zeros_like(u), [0, 1], u, reduce="maximum").sum()

    with opdef.Target("generic"):
        same(opdef.grad(top)(np.array([0.0, 1.0])), [0.5, 1.0])


def test_forward_mode(quick_target):
    def fn(x):
        return topi.cumprod(x, 0, window=3) + topi.cumsum(x, 0, by=KEYS)

    def plain(x):
        return loops.scan(x, np.multiply, 1, 0, window=3) + loops.scan(x, np.add, 0, 0, KEYS)

    got = run(opdef.jit(lambda x, v: opdef.jvp(fn, (x,), (v,))[1]), X, WEIGHTS)
    same(got, (plain(X + 1e-6 * WEIGHTS) - plain(X - 1e-6 * WEIGHTS)) / 2e-6, 1e-6)


def test_the_gradient_of_a_gather_stays_in_our_kernels():
    table, index = opdef.var("table", (5, 3), "float32"), opdef.var("index", (9,), "int64")
    gradient = opdef.grad(lambda table, index: opdef.sum(table[index]))
    module = opdef.build(opdef.Function([table, index], gradient(table, index)))
    rows = RNG.integers(-5, 5, 9)
    counts = np.bincount(rows % 5, minlength=5).astype("float32")
    same(module(np.ones((5, 3), "float32"), rows), np.repeat(counts[:, None], 3, 1))
    assert "extern" not in module.explain()
