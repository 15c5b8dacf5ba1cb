"""The vector transcendentals against NumPy in a wider type."""

import math

import numpy as np
import pytest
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


def _erf(x):
    return np.vectorize(math.erf)(x)


@pytest.mark.parametrize("exact", [np.sin, np.cos, np.log2, np.log10, _erf])
@np.errstate(all="ignore")
def test_float32_through_float64(exact):
    op = getattr(opdef, exact.__name__.lstrip("_"))
    near_zeros = np.arange(-300_000, 300_000, 7) * (np.pi / 2)
    x = np.concatenate([_values("float32", 3)[::3], near_zeros], dtype="float32")
    assert _ulps(op(x), exact(x.astype("f8"))) <= 1
    edges = np.array([0.0, -0.0, np.inf, -np.inf, np.nan, 1e-45, 1, 8, 1000], "float32")
    identical(op(edges), exact(edges.astype("f8")).astype("float32"))


@np.errstate(all="ignore")
def test_power():
    edges = [0.0, 0.5, 1, 2, 3, 2.5, 2**24 - 1, 2**24, 1e-45, 3e38, np.inf, np.nan]
    edges = np.array([*edges, *np.negative(edges)], "float32")
    exact = np.power(edges[:, None], edges, dtype="f8")
    identical(opdef.power(edges[:, None], edges), exact.astype("float32"))
    x, y = _values("float32", 4)[:400_000], _values("float32", 5)[-400_000:] / 8
    for exponents in (y, np.rint(y)):
        assert _ulps(opdef.power(x, exponents), np.power(x, exponents, dtype="f8")) <= 1
