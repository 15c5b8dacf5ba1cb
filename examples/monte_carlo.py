"""The price of an Asian option by Monte Carlo, and its slope, with no array of random numbers."""

from typing import NamedTuple

import numpy as np

import opdef
import topi


class Path(NamedTuple):
    price: float
    total: float


@opdef.jit
def asian_call(spot, strike, rate, volatility, seed, *, paths, steps):
    """The discounted mean payoff of a call on the average price over one year.

    The price follows geometric Brownian motion. The shocks are a function of the seed and their
    position, so the loop works each one out as it needs it, and stores none.
    """
    drift, spread = (rate - volatility**2 / 2) / steps, volatility / steps**0.5

    def step(path, shock):
        price = path.price * np.exp(drift + spread * shock)
        return Path(price, path.total + price), None

    shocks = opdef.random_normal(seed, (steps, paths), "float32")
    last, _ = topi.recur(step, Path(topi.cast(spot, "float32"), 0.0), shocks, axis=0)
    return np.exp(-rate) * np.mean(np.maximum(last.total / steps - strike, 0))


if __name__ == "__main__":
    price, delta = opdef.value_and_grad(asian_call)(
        100.0, 100.0, 0.05, 0.2, 42, paths=50_000, steps=52
    )
    print(f"The option is worth {price:.2f}, and gains {delta:.2f} for each unit of the spot price")
