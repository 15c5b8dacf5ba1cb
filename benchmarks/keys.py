"""Scans by key and in a window, scatters and searches, beside libraries that hand-write them."""

from collections.abc import Iterator

import bottleneck
import numpy as np
import pandas as pd
import polars as pl
import torch

import opdef
import topi
from benchmarks import peers
from benchmarks.harness import Case

N = 1 << 22

# A user's operators, which get nothing that another binop would not.
running_max = opdef.define_scan("running_max", topi.maximum, topi.lowest)
running_sum = opdef.define_scan("running_sum", lambda a, b: a + b, 0)


@opdef.jit
def rolling_std(x, *, window):
    def merge(early, late):
        (n, mean, squares), (m, other, more) = early, late
        gap, share = other - mean, m / (n + m)
        return n + m, mean + gap * share, squares + more + gap * gap * (n * share)

    count, _, squares = topi.scanop((1.0, x, 0.0), merge, 0, window=window)
    return topi.sqrt(squares / (count - 1))


@opdef.jit
def embedding_gradient(table, rows, cotangent):
    return opdef.vjp(lambda table: table[rows], table)[1](cotangent)[0]


def cases() -> Iterator[Case]:
    rng = np.random.default_rng(0)
    x = rng.standard_normal(N)
    for window in (100, 2, 10**6):
        yield from _windows(x, window)
    for count in (1000, 2, 10**6, N):
        yield from _groups(x, rng.permutation(N) % count, count)
    yield from _searches(rng)


def _windows(x: np.ndarray, window: int) -> Iterator[Case]:
    column, usual = pl.Series(x), window == 100
    yield Case(
        f"rolling maximum of {window:,}",
        lambda: running_max(x, window=window),
        {
            "Polars": lambda: column.rolling_max(window, min_samples=1),
            "bottleneck": lambda: bottleneck.move_max(x, window, 1),
        },
        2.5 if usual else None,
        lambda: opdef.negative(x),
    )
    yield Case(
        f"rolling sum of {window:,}",
        lambda: running_sum(x, window=window),
        {
            "bottleneck": lambda: bottleneck.move_sum(x, window, 1),
            "Polars": lambda: column.rolling_sum(window, min_samples=1),
        },
        1.3 if usual else None,
        lambda: opdef.negative(x),
    )
    if usual:
        yield Case(
            "rolling standard deviation of 100",
            lambda: rolling_std(x, window=window),
            {"Polars": lambda: column.rolling_std(window, min_samples=1)},
            3,
        )


def _groups(x: np.ndarray, keys: np.ndarray, count: int) -> Iterator[Case]:
    column, usual, (values, index) = pd.Series(x), count == 1000, map(torch.from_numpy, (x, keys))
    yield Case(
        f"running total by {count:,} keys",
        lambda: running_sum(x, by=keys),
        {"pandas": lambda: column.groupby(keys, sort=False).cumsum()},
        4 if usual else None,
    )
    yield Case(
        f"sum by {count:,} keys",
        lambda: opdef.sum(x, by=keys, num_groups=count),
        {
            "NumPy": lambda: np.bincount(keys, x, count),
            "PyTorch": lambda: values.new_zeros(count).index_add_(0, index, values),
        },
        1.8 if usual else None,
    )


def _searches(rng: np.random.Generator) -> Iterator[Case]:
    torch.set_num_threads(peers.THREADS)
    logits = rng.standard_normal((32, 50257), "float32")
    yield Case(
        "top 50 of 32 × 50,257 float32",
        lambda: opdef.topk(logits, 50)[0],
        {"PyTorch": lambda: torch.topk(torch.from_numpy(logits), 50)[0]},
        3,
    )
    a, v = np.sort(rng.random(1 << 20)), rng.random(1 << 20)
    yield Case(
        "searchsorted, 2^20 in 2^20",
        lambda: opdef.searchsorted(a, v),
        {"PyTorch": lambda: torch.searchsorted(torch.from_numpy(a), torch.from_numpy(v))},
        2,
    )
    table, rows = np.zeros((2048, 256), "float32"), rng.integers(0, 2048, 8192)
    cotangent = rng.standard_normal((8192, 256), "float32")
    backward, given = (
        torch.ops.aten.embedding_dense_backward,
        [*map(torch.from_numpy, (cotangent, rows))],
    )
    yield Case(
        "gradient of a gather, 8,192 rows of 256 float32 into 2,048",
        lambda: embedding_gradient(table, rows, cotangent),
        {"PyTorch": lambda: backward(*given, 2048, -1, False)},
        1,
    )
