"""Float products agree with multiplying in order, also where they leave float64's normal range."""

import numpy as np
import pytest
from support import run, same

import opdef
import topi

N = 14000  # More than three tiles.


def planted(values):
    """Factors near 1, with `values` at some positions."""
    x = np.random.default_rng(0).uniform(0.99, 1.01, N)
    x[list(values)] = list(values.values())
    return x


FACTORS = {
    "underflow": np.random.default_rng(0).random(N),
    "signed underflow": np.random.default_rng(0).uniform(-1, 1, N),
    "overflow": np.random.default_rng(0).uniform(-9, 9, N),
    "zero, then huge": np.r_[0, np.full(N - 1, 1e10)],
    "seesaw": np.resize([1e-300, 1e300, 1e300, 1e-300], N),
    "slow decay that sticks": np.full(N, 0.9),
    "there and back": planted({100: 1e-300, 4200: 1e300, 4300: 1e300, 9000: 1e-300}),
    "overflow for good": planted({100: 1e300, 4200: 1e300, 4201: 1e-300}),
    "zero meets infinity": planted({5000: 0, 9000: np.inf}),
    "nan": planted({8191: np.nan}),
}


def close(actual, expected):
    same(actual, expected, rtol=1e-11, atol=1e-320)
    numbers = ~np.isnan(expected)
    same(np.signbit(actual)[numbers], np.signbit(expected)[numbers])


@pytest.fixture(autouse=True)
def _quiet():
    with np.errstate(all="ignore"):
        yield


@pytest.mark.parametrize("name", FACTORS)
def test_one_row(cuda, name):
    close(run(opdef.cumprod, FACTORS[name]), np.cumprod(FACTORS[name]))


@pytest.mark.parametrize("length", [1500, N])
@pytest.mark.parametrize("axis", [0, 1])
def test_rows_that_fail_in_different_places(cuda, axis, length):
    x = np.ascontiguousarray(np.stack([x[:length] for x in FACTORS.values()], 1 - axis))
    close(run(opdef.cumprod, x, axis=axis), np.cumprod(x, axis))


def test_total(cuda):
    x = np.stack(list(FACTORS.values()))
    close(run(opdef.jit(lambda x: topi.prod(x, 1)), x), np.cumprod(x, 1)[:, -1])


def test_restarts_and_a_carry(cuda):
    x, cuts = np.random.default_rng(0).random(N), [10, 3000, 3001, 8192, 13000]
    reset = np.isin(np.arange(N), cuts)
    pieces = np.split(np.r_[1e300, x], np.add(cuts, 1))
    scan = opdef.jit(lambda x, reset: topi.cumprod(x, initial=1e300, reset=reset))
    close(run(scan, x, reset), np.concatenate([np.cumprod(piece) for piece in pieces])[1:])
