"""Labels, several keys and spans of time, on columns as pandas and Polars hold them."""

from collections.abc import Iterator

import numba
import numpy as np
import pandas as pd
import polars as pl

import opdef
import topi
from benchmarks.harness import Case

N, KEYS = 1 << 22, 1000
SPAN = pd.Timedelta("5min")

# A user's operators, which get nothing that another binop would not.
total_of = opdef.define_scan("total_of", lambda a, b: a + b, 0)
peak_of = opdef.define_scan("peak_of", topi.maximum, topi.lowest)


@opdef.jit
def mean_of(x, times, by, *, window):
    total, count = topi.cumsum((x, 1.0), window=window, times=times, by=by)
    return total / count


@opdef.jit
def smoothed(x, keys):
    return topi.recur(lambda level, x: (0.9 * level + 0.1 * x,) * 2, 0.0, x, by=keys)[1]


@numba.njit
def smoothed_by_hand(x, keys, count):
    levels, result = np.zeros(count), np.empty_like(x)
    for t in range(len(x)):
        levels[keys[t]] = result[t] = 0.9 * levels[keys[t]] + 0.1 * x[t]
    return result


def cases() -> Iterator[Case]:
    rng = np.random.default_rng(0)
    x, keys = rng.standard_normal(N), rng.integers(0, KEYS, N)
    for by, gap in ((None, 6_000_000), ("key", 6_000)):  # About 100 rows to a window.
        times = np.cumsum(rng.integers(1, gap, N)).astype("datetime64[us]")
        yield from _in_time(pl.DataFrame({"x": x, "time": times, "key": keys}), by)
    yield from _by_labels(x, keys)
    yield Case(
        "a step by 1,000 small integer keys",
        lambda: smoothed(x, keys),
        {"Numba": lambda: smoothed_by_hand(x, keys, KEYS)},
        0.9,
    )
    yield _as_of(rng)


def _in_time(frame: pl.DataFrame, by: str | None) -> Iterator[Case]:
    x, times, keys = frame["x"], frame["time"], by and frame[by]
    ours = {
        "sum": lambda: total_of(x, window=SPAN, times=times, by=keys),
        "mean": lambda: mean_of(x, times, keys, window=SPAN),
        "max": lambda: peak_of(x, window=SPAN, times=times, by=keys),
    }
    for name, call in ours.items():
        rolled = getattr(pl.col("x"), f"rolling_{name}_by")("time", "5m")
        rolled = rolled.over(by) if by else rolled
        yield Case(
            f"rolling {name} over 5 minutes" + " by 1,000 keys" * bool(by),
            call,
            {"Polars": lambda rolled=rolled: frame.select(rolled)["x"]},
            2 if by else 3,
        )


def _by_labels(x: np.ndarray, keys: np.ndarray) -> Iterator[Case]:
    shops = pl.Series([f"shop {k}" for k in range(KEYS)]).gather(keys)
    frame = pl.DataFrame({"x": x, "shop": shops, "item": np.arange(N) * 7 % 20})
    table = frame.to_pandas()
    for name, by in (("a string column", ["shop"]), ("a string and an integer", ["shop", "item"])):
        for library, source in (("pandas", table), ("Polars", frame)):
            yield Case(
                f"running total by {name}, from {library}",
                lambda by=by, source=source: total_of(source["x"], by=[source[k] for k in by]),
                {
                    "pandas": lambda by=by: table.groupby(by, sort=False).x.cumsum(),
                    "Polars": lambda by=by: frame.select(pl.col("x").cum_sum().over(by))["x"],
                },
                1.2,
            )


def _as_of(rng: np.random.Generator) -> Case:
    quotes, trades = (np.cumsum(rng.integers(1, 20, N)) for _ in range(2))
    left = pl.DataFrame({"time": trades}).set_sorted("time")
    right = pl.DataFrame({"time": quotes, "place": np.arange(1, N + 1)}).set_sorted("time")
    return Case(
        "searchsorted of sorted queries, 2^22 in 2^22",
        lambda: opdef.searchsorted(quotes, trades, "right"),
        {"Polars": lambda: left.join_asof(right, on="time")["place"].fill_null(0)},
        1.2,
    )
