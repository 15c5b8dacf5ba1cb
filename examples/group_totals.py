"""A running total per group, as pandas' `groupby(keys).cumsum()` gives."""

import numpy as np

import opdef
import topi


@opdef.define
def group_cumsum(keys, values):
    """The total so far of each element's key, in any order. A NaN is skipped, and stays NaN."""
    missing = topi.isnan(values)
    totals = topi.cumsum(topi.where(missing, 0, values), axis=0, by=keys)
    return topi.where(missing, values, totals)


def trades():
    """The year and the volume of each day's trade in Google shares, from Matplotlib's samples."""
    from matplotlib.cbook import get_sample_data

    days = get_sample_data("goog.npz")["price_data"]
    return days["date"].astype("datetime64[Y]").astype("int64") + 1970, days["volume"]


if __name__ == "__main__":
    years, volumes = trades()
    to_date = group_cumsum(years, volumes)
    for year in np.unique(years):
        print(f"{year}: {to_date[years == year][-1]:13,} shares")
