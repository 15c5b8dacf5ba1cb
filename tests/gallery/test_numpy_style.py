"""The examples that are written in NumPy's own functions agree with plain loops."""

import numpy as np
from support import same

import opdef
from examples import kalman_solve, monte_carlo


def test_the_asian_option_is_the_mean_over_its_paths():
    shocks = opdef.random_normal(7, (12, 500), "float32").astype("float64")
    prices = 100 * np.exp(np.cumsum(0.03 / 12 + 0.2 / 12**0.5 * shocks, 0))
    expected = np.exp(-0.05) * np.maximum(prices.mean(0) - 95, 0).mean()
    price = monte_carlo.asian_call(100.0, 95.0, 0.05, 0.2, 7, paths=500, steps=12)
    np.testing.assert_allclose(price, expected, rtol=1e-5)
    assert monte_carlo.asian_call.arena_bytes < shocks.size * 4


def test_the_filter_is_its_step_on_plain_arrays():
    (model, start, readings), _ = kalman_solve.tracks(2, 9)
    expected = np.empty((2, 9, 4))
    for k, series in enumerate(readings):
        belief = kalman_solve.Belief(start.mean[k], start.cov[k])
        for t, reading in enumerate(series):
            belief, expected[k, t] = kalman_solve.step(model, belief, reading)
    same(kalman_solve.filtered(model, start, readings), expected, atol=1e-12)
