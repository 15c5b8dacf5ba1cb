"""Every loop gives the values of the plain left-to-right NumPy loop, whatever its binop."""

import random

import numpy as np
import pytest
from support import run, same, seeds

import opdef
import topi

# Each takes the module, NumPy or topi, that it computes with.
NOT_ASSOCIATIVE = {
    "cusum": (lambda m, a, b: m.maximum(a + b, 0), [5, -3, -3, 1]),
    "clamped": (lambda m, a, b: m.minimum(m.maximum(a + b, 0), 10), [6, 6, -5, 1]),
    "slow decay": (lambda m, a, b: 0.995 * a + b, [1] * 1000),
    "decay": (lambda m, a, b: 0.9 * a + b, [1] * 100),
    "barely a decay": (lambda m, a, b: (1 - 1e-9) * a + b, [1e6] * 300),
    "reset by sign": (lambda m, a, b: m.where(b < 0, 0, a + b), [3, 4, -1, 2] * 20),
    "reset above": (lambda m, a, b: m.where(a + b > 1000, 0, a + b), [300, 450, 90] * 30),
    "distance": (lambda m, a, b: abs(a - b), [7, 1, 9, 4, 4] * 10),
    "narrow band": (lambda m, a, b: m.where(abs(a * 7 - 700) < 1, 0, a + b), [1] * 150),
    "infinity": (lambda m, a, b: m.where(b == np.inf, 0, a + b), [1, 2, np.inf, 1] * 10),
    "drops NaN": (lambda m, a, b: m.where(a > b, a, b), [5, 4, np.nan, 1, 2] * 10),
}


def fold(binop, values):
    total, *rest = values
    for value in rest:
        total = binop(total, value)
    return total


def plain_scan(binop, x, by=None, window=None, reset=None, reverse=False):
    """Each result from the elements that it takes in, one after another."""
    order = range(len(x))[:: -1 if reverse else 1]
    series, results = {}, {}
    for t in order:
        seen = series.setdefault(None if by is None else by[t], [])
        if reset is not None and reset[t]:
            seen.clear()
        if window is None:
            seen[:] = [fold(binop, [*seen, x[t]])]
        else:
            seen.append(x[t])
        results[t] = fold(binop, seen[-int(np.broadcast_to(window or 1, len(x))[t]) :])
    return np.array([results[t] for t in range(len(x))])


@pytest.mark.sweep(3)
@pytest.mark.parametrize("name", NOT_ASSOCIATIVE)
def test_a_binop_that_is_not_associative_runs_in_order(target, name):
    binop, values = NOT_ASSOCIATIVE[name]
    scan = opdef.define_scan("in_order", lambda a, b: binop(topi, a, b), 0)
    x = np.array(values, "f4" if target.kind in ("metal", "vulkan") else "f8")
    expected = plain_scan(lambda a, b: binop(np, a, b), x).astype(x.dtype)
    same(run(scan, x), expected, rtol=300 * np.finfo(x.dtype).eps)


def cusum(a, b):
    return topi.maximum(a + b, 0)


def np_cusum(a, b):
    return np.maximum(a + b, 0)


X = np.random.default_rng(0).integers(-5, 5, 300).astype("f4")
KEYS = np.arange(300) % 7 // 2
MODIFIERS = {
    "by": {"by": KEYS},
    "window": {"window": 40},
    "lengths": {"window": np.arange(300) % 23 + 1},
    "by and window": {"by": KEYS, "window": 5},
    "reverse window": {"window": 9, "reverse": True},
    "reset in a window": {"window": 12, "reset": np.arange(300) % 17 == 0},
}


@pytest.mark.parametrize("loop_ndim", [None, 1])
@pytest.mark.parametrize("name", MODIFIERS)
def test_it_runs_in_order_by_key_and_in_a_window(quick_target, name, loop_ndim):
    options = MODIFIERS[name]
    scan = opdef.jit(lambda x: topi.scanop(x, cusum, 0, 0, loop_ndim=loop_ndim, **options))
    window = options.get("window")
    if isinstance(window, np.ndarray):
        expected = [fold(np_cusum, X[max(t + 1 - n, 0) : t + 1]) for t, n in enumerate(window)]
    else:
        expected = plain_scan(np_cusum, X, **options)
    same(run(scan, X), np.array(expected))


def test_a_reduction_runs_in_order(target):
    total = opdef.jit(lambda x, k: [topi.reduce(x, cusum, 0, **by) for by in ({}, keyed(k))])

    def keyed(keys):
        return {"by": keys, "num_groups": 4}

    by_key = np.array([fold(np_cusum, X[k == KEYS]) for k in range(4)])
    same(run(total, X, KEYS), (fold(np_cusum, X), by_key))


def test_dask_hands_the_state_on_in_order():
    da = pytest.importorskip("dask.array")
    scan, x = opdef.define_scan("cusum", cusum, 0), da.from_array(X, 32)
    same(scan(x).compute(), plain_scan(np_cusum, X))
    same(scan(x, window=50).compute(), plain_scan(np_cusum, X, window=50))
    total = opdef.jit(lambda x, k: topi.reduce(x, cusum, 0, by=k, num_groups=4))
    expected = np.array([fold(np_cusum, X[k == KEYS]) for k in range(4)])
    same(total(x, da.from_array(KEYS, 32)).compute(), expected)


@pytest.mark.parametrize("options", [{}, {"window": 4}, {"by": KEYS[:40]}])
def test_the_transforms_keep_the_order(options):
    scan = opdef.define_scan("decay", lambda a, b: 0.9 * a + b, 0)
    x = X[:40].astype("f8")
    matrix = np.array([plain_scan(lambda a, b: 0.9 * a + b, e, **options) for e in np.eye(40)]).T

    def f(x):
        return scan(x, **options)

    same(opdef.vmap(f)(np.stack([x, -x])), np.stack([matrix @ x, -matrix @ x]), 1e-12, 1e-12)
    same(opdef.jvp(f, (x,), (x[::-1],))[1], matrix @ x[::-1], 1e-12, 1e-12)
    same(opdef.grad(lambda x: (f(x) * X[40:80]).sum())(x), X[40:80] @ matrix, 1e-12, 1e-12)


def explained(binop, elements=lambda x: x, **options):
    f = opdef.jit(lambda x: topi.scanop(elements(x), binop, 0, 0, **options))
    f(np.ones(8))
    return str(f.explain())


def test_explain_gives_the_counterexample():
    assert "in order, as binop is not associative: for a = " in explained(cusum)
    assert "in order, as binop is not associative" in explained(cusum, window=3)
    assert "in order, as associative=False" in explained(topi.add, associative=False)
    assert "in order" not in explained(cusum, associative=True)
    with pytest.raises(TypeError, match="associative: expected True, False or None"):
        explained(cusum, associative="yes")


def test_a_threshold_that_constant_elements_reach_is_not_missed():
    assert "in order" in explained(lambda a, b: topi.where(a + b == 137, 0, a + b), topi.ones_like)


def moments(a, b):
    count, gap = a[0] + b[0], b[1] - a[1]
    share = topi.where(count > 0, b[0] / count, 0)
    return count, a[1] + gap * share, a[2] + b[2] + gap * gap * a[0] * share


def rescaled(a, b):
    top = topi.maximum(a[0], b[0])
    return top, a[1] * topi.exp(a[0] - top) + b[1] * topi.exp(b[0] - top)


def observed(x):
    present = ~topi.isnan(x)
    return topi.cast(present, x.dtype), topi.where(present, x, 0), topi.zeros_like(x)


@pytest.mark.parametrize(
    ("binop", "elements"),
    [
        (topi.logaddexp, lambda x: x),
        (lambda a, b: a + b - a * b, lambda x: x),
        (lambda a, b: topi.where(topi.isnan(b), a, b), lambda x: x),
        (lambda a, b: (a[0] * b[0], a[1] * b[0] + b[1]), lambda x: (x, x[::-1])),
        (lambda a, b: (a[0] + b[0], topi.maximum(a[1], a[0] + b[1])), lambda x: (x, x)),
        (rescaled, lambda x: (x, topi.ones_like(x))),
        (moments, observed),
    ],
)
def test_an_associative_binop_is_still_regrouped(binop, elements):
    assert "in order" not in explained(binop, elements)


def test_a_window_of_matrix_products_is_still_regrouped():
    f = opdef.jit(lambda x: topi.scanop(x, lambda a, b: b @ a, np.eye(2), 0, loop_ndim=1, window=3))
    x = np.random.default_rng(0).integers(-2, 3, (20, 2, 2)).astype("f8")
    same(f(x), plain_scan(lambda a, b: b @ a, x, window=3))
    assert "recur" not in str(f.explain()) and f.num_kernels > 2


def random_binop(rng):
    """A formula of a and b, as a function of the module that computes it."""

    def grown(depth):
        if not depth or rng.random() < 0.15:
            leaf = rng.choice([0, 0, 1, 1, 2])
            constant = rng.choice([1, 2, 3, 7, 40, np.int64(5), np.float64(0.5)])
            return lambda m, a, b: (a, b, constant)[leaf]
        name = rng.choice(["add", "add", "subtract", "maximum", "minimum", "where", "half"])
        x, y, z = (grown(depth - 1) for _ in range(3))
        if name == "where":
            return lambda m, a, b: m.where(b > x(m, a, b), y(m, a, b) + a * 0, z(m, a, b) + a * 0)
        if name == "half":
            return lambda m, a, b: (x(m, a, b) + a) * 0.5
        return lambda m, a, b: getattr(m, name)(x(m, a, b) + a * 0, y(m, a, b))

    formula = grown(rng.choice([1, 2, 2]))
    return lambda m, a, b: formula(m, a, b) + (a - a)


@pytest.mark.parametrize("seed", seeds(24, 400))
def test_random_binops_give_the_plain_loop(seed):
    rng, numbers = random.Random(seed), np.random.default_rng(seed)
    binop, n = random_binop(rng), rng.choice([3, 70, 200])
    x = numbers.integers(-9, 10, n).astype(rng.choice(["i4", "i8", "f4", "f8"]))
    options = rng.choice([{}, {}, {"by": numbers.integers(0, 3, n)}, {"window": 6}])
    options |= {"reverse": rng.random() < 0.3}
    loop_ndim = rng.choice([None, None, 1])
    scan = opdef.jit(
        lambda x: topi.scanop(
            x, lambda a, b: binop(topi, a, b), 0, 0, loop_ndim=loop_ndim, **options
        )
    )
    with opdef.Target(rng.choice(["generic", "llvm", "llvm"])):
        found = scan(x)
    with np.errstate(all="ignore"):
        expected = plain_scan(lambda a, b: binop(np, a, b), x.astype(found.dtype), **options)
        assert found.dtype == np.result_type(x, binop(np, x[0], x[0]), expected)
    same(found, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("seed", seeds(12, 200))
def test_random_steps_widen_their_state_as_the_plain_loop_does(seed):
    rng, numbers = random.Random(seed), np.random.default_rng(seed)
    step, loop_ndim = random_binop(rng), rng.choice([None, 1])
    start = np.dtype(rng.choice(["i1", "u2", "i4", "f4", "f8"])).type(100)
    x = numbers.integers(0, 100, 12).astype(rng.choice(["i2", "i8", "f4", "f8"]))
    total = opdef.jit(
        lambda h, x: topi.recur(
            lambda h, v: (step(topi, h, v), None), h, x, 0, loop_ndim=loop_ndim
        )[0]
    )
    found = total(start, x)
    with np.errstate(all="ignore"):
        assert np.can_cast(fold(lambda h, v: step(np, h, v), [start, *x]).dtype, found.dtype)
        expected = fold(lambda h, v: step(np, h, v), [found.dtype.type(start), *x])
    same(found, expected.astype(found.dtype), rtol=1e-5)
