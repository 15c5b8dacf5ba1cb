"""An exponentially weighted mean with missing values, as pandas' `ewm(alpha=...).mean()` gives."""

import numpy as np

import opdef
import topi


@opdef.define
def ewm_mean(x, alpha):
    """The float64 mean so far down axis 0. Each step shrinks the weights by 1 - alpha.

    A value that is not finite is missing: time passes, and the last mean stands.
    """

    def step(state, value):
        mean, total, weight = state
        seen = topi.isfinite(value)
        total = total * (1 - alpha) + topi.where(seen, value, 0)
        weight = weight * (1 - alpha) + seen
        mean = topi.where(seen, total / weight, mean)
        return (mean, total, weight), mean

    return topi.recur(step, (np.nan, 0.0, 0.0), topi.cast(x, "float64"), axis=0)[1]


def stocks():
    """Prices of eight shares and two indices since 1990, with gaps, from Matplotlib's samples."""
    from matplotlib.cbook import get_sample_data

    with get_sample_data("Stocks.csv") as file:
        return np.genfromtxt(file, delimiter=",", names=True, skip_header=1, usecols=range(1, 11))


if __name__ == "__main__":
    table = stocks()
    for name in table.dtype.names:
        print(
            f"{name:6} last {table[name][-1]:9.2f}, smoothed {ewm_mean(table[name], 0.1)[-1]:9.2f}"
        )
