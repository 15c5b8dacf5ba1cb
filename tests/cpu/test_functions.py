"""The vector transcendentals against NumPy in a wider type."""

import math

import numpy as np
import pytest
from gradients.differences import mostly_in_ci
from support import identical

import opdef

NAMES = ["exp", "expm1", "log", "log1p", "tanh", "sqrt"]
WIDER = {"float32": np.float64, "float64": np.longdouble}


def _values(dtype, seed):
    """Every exponent of both signs, and many values where these functions bend."""
    rng = np.random.default_rng(seed)
    anything = np.frombuffer(rng.bytes(400_000), dtype)
    near = [rng.uniform(-r, r, 100_000) for r in (1, 2, 20, 110, 750)]
    return np.concatenate([anything[np.isfinite(anything)], *near], dtype=dtype)


def _ulps(actual, exact):
    rounded = exact.astype(actual.dtype)
    finite = np.isfinite(rounded)
    np.testing.assert_array_equal(actual[~finite], rounded[~finite])
    spacing = np.spacing(np.nextafter(np.abs(rounded[finite]), 0))
    return (np.abs(actual[finite] - exact[finite]) / spacing).max()


@pytest.mark.parametrize("dtype", WIDER)
@pytest.mark.parametrize("name", NAMES)
@np.errstate(all="ignore")
def test_within_two_ulp(name, dtype):
    x = _values(dtype, 0)
    assert _ulps(getattr(opdef, name)(x), getattr(np, name)(x.astype(WIDER[dtype]))) <= 2


@np.errstate(all="ignore")
def test_logaddexp_within_two_ulp():
    a, b = _values("float32", 1)[-550_000:], _values("float32", 2)[-550_000:]
    assert _ulps(opdef.logaddexp(a, b), np.logaddexp(a, b, dtype="f8")) <= 2


@pytest.mark.parametrize("dtype", WIDER)
@pytest.mark.parametrize("name", NAMES)
@np.errstate(all="ignore")
def test_edges_are_exact(name, dtype):
    tiny = np.finfo(dtype).smallest_subnormal
    x = np.array([0.0, -0.0, np.inf, -np.inf, np.nan, tiny, -tiny], dtype)
    identical(getattr(opdef, name)(x), getattr(np, name)(x.astype(WIDER[dtype])).astype(dtype))


def _lgamma(x):
    return math.inf if math.isinf(x) or (x <= 0 and x % 1 == 0) else math.lgamma(x)


EXACT = {"erf": np.vectorize(math.erf), "lgamma": np.vectorize(_lgamma)}
RARER = ["tan", "arcsin", "arccos", "sinh", "cosh", "arcsinh", "arccosh", "arctanh", "lgamma"]


@pytest.mark.parametrize(
    "name", mostly_in_ci(["sin", "cos", "log2", "log10", "erf", "arctan", *RARER], "sin", "arctan")
)
@np.errstate(all="ignore")
def test_float32_through_float64(name):
    op, exact = getattr(opdef, name), EXACT.get(name) or getattr(np, name)
    near_zeros = np.arange(-300_000, 300_000, 7) * (np.pi / 2)
    near_ends = np.add.outer([-1, 1, 2], np.arange(-3000, 3000) * 2.0**-24).ravel()
    x = np.concatenate([_values("float32", 3)[::3], near_zeros, near_ends], dtype="float32")
    x = x[(x > 0) & (x < 1e30)] if name == "lgamma" else x  # libm takes the others.
    assert _ulps(op(x), exact(x.astype("f8"))) <= 1
    edges = np.array([0.0, -0.0, np.inf, -np.inf, np.nan, 1e-45, 1, -1, 8, 1000, -1e30], "float32")
    identical(op(edges), exact(edges.astype("f8")).astype("float32"))


@pytest.mark.parametrize(("name", "ulps"), [("arctan2", 1), ("fmod", 0)])
@np.errstate(all="ignore")
def test_two_float32_operands_through_float64(name, ulps):
    op, exact = getattr(opdef, name), getattr(np, name)
    x, y = (_values("float32", seed)[:599_000:3] for seed in (6, 7))
    for a, b in ((x, y), (x, y[::-1]), (x * 2.0**20, y), (x * np.rint(y), x)):
        assert _ulps(op(a, b), exact(a, b, dtype="f8")) <= ulps
    edges = np.array([0.0, -0.0, 1, -1, 3, 1e-45, 3e38, np.inf, -np.inf, np.nan], "float32")
    identical(op(edges[:, None], edges), exact(edges[:, None], edges, dtype="f8").astype("float32"))


@np.errstate(all="ignore")
def test_power():
    edges = [0.0, 0.5, 1, 2, 3, 2.5, 2**24 - 1, 2**24, 1e-45, 3e38, np.inf, np.nan]
    edges = np.array([*edges, *np.negative(edges)], "float32")
    exact = np.power(edges[:, None], edges, dtype="f8")
    identical(opdef.power(edges[:, None], edges), exact.astype("float32"))
    x, y = _values("float32", 4)[:400_000], _values("float32", 5)[-400_000:] / 8
    for exponents in (y, np.rint(y)):
        assert _ulps(opdef.power(x, exponents), np.power(x, exponents, dtype="f8")) <= 1
