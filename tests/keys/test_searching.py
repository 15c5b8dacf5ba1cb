"""`scatter`, `bincount`, `searchsorted`, `topk`, `diff` and `variance`. `check` does the rest."""

import numpy as np
import pytest
from support import run, same, sample, to_device

import opdef

RNG = np.random.default_rng(0)


@pytest.mark.parametrize("reduce", [None, "add", "multiply", "maximum"])
def test_scatter(quick_target, reduce):
    x, updates = sample((4, 3), "float32"), sample((7, 3), "float32", 1)
    indices, expected = RNG.integers(-4, 4, (7, 3)), x.copy()
    for (i, j), value in np.ndenumerate(updates):
        at = indices[i, j], j
        expected[at] = getattr(np, reduce)(expected[at], value) if reduce else value
    same(run(opdef.scatter, x, indices, updates, reduce=reduce), expected)


def test_scatter_writes_nothing_before_it_raises(target):
    x = to_device(np.zeros((5, 2)))
    for bad in (2, -3):
        with pytest.raises(IndexError, match="indices: one is out of range"):
            opdef.scatter(x, [[0], [0], [0], [0], [bad]], 1.0, 1, out=x)
        same(x, np.zeros((5, 2)))


def test_the_gradient_of_scatter(quick_target):
    def fn(x, updates):
        return opdef.sum(opdef.scatter(x, np.array([2, 0, 2]), updates) * np.array([1.0, 2, 3]))

    got = run(opdef.grad(fn, (0, 1)), np.ones(3), np.ones(3))
    same(got, (np.array([0.0, 2, 0]), np.array([0.0, 1, 3])))


def test_bincount(target):
    for x in np.array([4, 0, 4, 1], "uint64"), np.zeros(0, "uint64"):
        same(run(opdef.bincount, x, minlength=3), np.bincount(x.astype(int), minlength=3))


def test_searchsorted(target):
    rows = np.sort(np.append(RNG.integers(0, 9, (2, 30)), [[np.nan], [np.inf]], 1))
    values = np.array([[-1, 0, 4, 4.5, 8, np.inf, np.nan]])
    expected = [np.searchsorted(row, values[0], "right") for row in rows]
    same(run(opdef.searchsorted, rows, values, side="right"), np.array(expected))


@pytest.mark.parametrize("side", ["left", "right"])
def test_queries_in_order_or_nearly_so(quick_target, side):
    rng = np.random.default_rng(0)
    rows = np.sort(np.append(rng.integers(0, 3000, (2, 9000)), np.full((2, 3), np.nan), 1))
    values = np.sort(rng.integers(-9, 3009, 1000)).astype(float)
    values[rng.integers(0, 1000, 60)] = rng.choice([np.nan, -np.inf, 7, 1500], 60)
    expected = [np.searchsorted(row, values, side) for row in rows]
    same(run(opdef.searchsorted, rows, values, side=side), np.array(expected))


def test_searchsorted_at_each_length():
    for n in range(34):
        same(
            opdef.searchsorted(np.arange(n), np.arange(-1, n + 2)),
            np.clip(np.arange(-1, n + 2), 0, n),
        )
    rows = np.array([0.1, 0.2], "float32")  # A Python float is not rounded to these.
    for side in ("left", "right"):
        assert opdef.searchsorted(rows, 0.2, side) == np.searchsorted(rows, 0.2, side)


def test_positions_past_32_bits():
    zeros = np.broadcast_to(np.int8(0), 2**33 + 5)
    same(opdef.searchsorted(zeros, [0, 1]), [0, 2**33 + 5])


@pytest.mark.slow
@pytest.mark.large
def test_topk_past_32_bits():
    x = np.zeros(2**31 + 9, "int8")
    x[-2] = 1
    same(opdef.topk(x, 2)[1], [2**31 + 7, 0])


def test_topk_orders_ties_zeros_and_nan(target):
    x = np.array([0.0, -np.nan, 2, -0.0, np.inf, 2, np.nan, -1, 0.0], "float32")
    same(run(opdef.topk, x, k=7)[1], [1, 6, 4, 2, 5, 0, 3])
    same(run(opdef.topk, x, k=9, largest=False)[1], [7, 0, 3, 8, 2, 5, 4, 1, 6])


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint64", "bfloat16", "float64"])
def test_topk(dtype):
    x = sample((3, 200), dtype) * 2**61 if dtype == "uint64" else sample((3, 200), dtype)
    order = np.argsort(-x.astype("float64"), kind="stable")
    for k in (0, 1, 37, 200):
        same(opdef.topk(x, k), (np.take_along_axis(x, order[:, :k], 1), order[:, :k]))


def test_diff(quick_target):
    x = sample((2, 5), "int32")
    same(
        run(opdef.diff, x, n=2, prepend=x[:, :2], append=np.int32(7)),
        np.diff(x, 2, 1, x[:, :2], np.int32(7)),
    )
    same(run(opdef.diff, x > 0, axis=0), np.diff(x > 0, axis=0))


def test_variance_beside_a_large_mean(quick_target):
    noise = RNG.normal(size=300)
    same(run(opdef.std, 1e9 + noise, ddof=1), np.std(noise, ddof=1), 1e-6)
    same(run(opdef.variance, noise + 1j), np.var(noise), 1e-12)
    got = run(opdef.variance, noise[:4], by=np.array([0, 2, 2, -1]), num_groups=3)
    same(got, np.array([0, np.nan, np.var(noise[1:3])]), 1e-12)


def test_equal_elements_give_std_a_gradient_of_zero(quick_target):
    slope = opdef.grad(lambda x: opdef.std(x, by=[0, 1, 0, 1], num_groups=2).sum())
    same(run(slope, np.array([3.0, 1, 3, 2])), np.array([0, -0.5, 0, 0.5]))


@pytest.mark.parametrize(
    "call, words",
    [
        (lambda x: opdef.topk(x, 5), "k: 5 is more than the length of the axis, 4"),
        (lambda x: opdef.topk(x, -1), "k: expected 0 or more"),
        (lambda x: opdef.topk(x * 1j, 1), "has no order"),
        (lambda x: opdef.bincount(x - 1), "a value is negative"),
        (lambda x: opdef.bincount(x * 1.0), "expected integers"),
        (lambda x: opdef.bincount(x, x[1:]), "weights: expected length 4, got 3"),
        (lambda x: opdef.scatter(x, x, x * 0.5), "float64 would lose its fractions in int64"),
        (lambda x: opdef.scatter(x, x[None], 1), "indices: expected rank 1, got 2"),
        (lambda x: opdef.scatter(x, x, x[:3]), "updates: "),
        (lambda x: opdef.scatter(x.astype("uint8"), x, 300), "does not fit uint8"),
        (lambda x: opdef.searchsorted(x[0], x), "a: expected rank 1 or more"),
        (lambda x: opdef.diff(x, -1), "n: expected 0 or more"),
    ],
)
def test_bad_input(call, words):
    with pytest.raises(opdef.OpdefError, match=words):
        call(np.arange(4))
