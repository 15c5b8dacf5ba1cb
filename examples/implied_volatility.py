"""Implied volatility by Newton's method. Each option takes as many steps as it needs."""

import numpy as np

import opdef
import topi


def _normal_cdf(x):
    return 0.5 + 0.5 * topi.erf(x * 0.5**0.5)


def black(forward, strike, deviation):
    """The undiscounted price of a call, and its slope by `deviation`, which is σ√t."""
    d = topi.log(forward / strike) / deviation + deviation / 2
    price = forward * _normal_cdf(d) - strike * _normal_cdf(d - deviation)
    return price, forward * topi.exp(-d * d / 2) * (2 * np.pi) ** -0.5


@opdef.define
def implied_volatility(price, forward, strike, years):
    """The volatility at which Black's formula gives `price`. All four are vectors."""

    def solved(i):
        def newton(state):
            value, slope = black(forward[i], strike[i], state[0])
            change = (value - price[i]) / slope
            return state[0] - change, topi.abs(change)

        # The price's curvature changes sign here, so Newton's method cannot overshoot.
        start = topi.sqrt(2 * topi.abs(topi.log(forward[i] / strike[i]))) + 1e-3
        deviation, _ = topi.while_loop(lambda s: s[1] > 1e-5, newton, (start, 1.0), max_steps=100)
        return deviation / topi.sqrt(years[i])

    return topi.compute(price.shape, solved)


def quotes(count, dtype="float64"):
    """Random options: their price, forward, strike and years, and then their true volatility."""
    rng = np.random.default_rng(0)
    forward, years, volatility = rng.uniform((90, 0.25, 0.2), (110, 2, 0.6), (count, 3)).T
    strike = forward * rng.uniform(0.8, 1.25, count)
    price, _ = opdef.jit(black)(forward, strike, volatility * np.sqrt(years), target="llvm")
    return [np.ascontiguousarray(x, dtype) for x in (price, forward, strike, years, volatility)]


if __name__ == "__main__":
    *options, truth = quotes(100_000)
    error = np.abs(implied_volatility(*options) - truth).max()
    slopes = opdef.grad(lambda *x: implied_volatility(*x).sum())(*options)
    print(f"Within 1e-8 of the truth: {error < 1e-8}. Slopes by price: {slopes[:3].round(4)}")
