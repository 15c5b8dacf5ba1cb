"""The jobs of examples/, each beside the tool that people use for it."""

from collections.abc import Iterator
from itertools import cycle

import jax
import numpy as np
import pandas as pd
import torch
from scipy import signal

from benchmarks.harness import Case
from examples import biquad, csr, drawdown, ewm, gae, group_totals, run_lengths, top_p

N = 1 << 22


def cases() -> Iterator[Case]:
    for jobs in (_ewm, _groups, _drawdown, _gae, _biquad, _top_p, _runs, _csr):
        yield from jobs(np.random.default_rng(0))


def _with_gaps(rng: np.random.Generator, values: np.ndarray) -> np.ndarray:
    return np.where(rng.random(values.shape) < 0.05, np.nan, values)


def _ewm(rng: np.random.Generator) -> Iterator[Case]:
    def case(name: str, table: pd.Series | pd.DataFrame) -> Case:
        return Case(
            f"ewm mean, {name}",
            lambda: ewm.ewm_mean(table.to_numpy(), 0.1),
            {"pandas": lambda: table.ewm(alpha=0.1).mean()},
            target=3,
        )

    yield case("2^22", pd.Series(_with_gaps(rng, rng.standard_normal(N))))
    yield case("65,536 × 64", pd.DataFrame(_with_gaps(rng, rng.standard_normal((N // 64, 64)))))
    yield case("share prices, 524 × 10", pd.DataFrame(ewm.stocks()))


def _groups(rng: np.random.Generator) -> Iterator[Case]:
    keys, values = np.sort(rng.integers(0, N // 100, N)), rng.standard_normal(N)
    column = pd.Series(values)
    yield Case(
        "total per group, 2^22 in groups of about 100",
        lambda: group_totals.group_cumsum(keys, values),
        {"pandas": lambda: column.groupby(keys, sort=False).cumsum()},
        target=3,
    )


def _drawdown(rng: np.random.Generator) -> Iterator[Case]:
    prices = np.exp(np.cumsum(rng.normal(0, 1e-3, N)))
    column = pd.Series(prices)
    yield Case(
        "maximum drawdown, 2^22",
        lambda: drawdown.max_drawdown(prices),
        {"pandas": lambda: 1 - (column / column.cummax()).min()},
        target=3,
    )


@jax.jit
def jax_advantages(rewards, values, ends, gamma, lam):
    def step(later, now):
        reward, value, next_value, ended = now
        discount = gamma * (1 - ended.astype(reward.dtype))
        advantage = reward + discount * next_value - value + discount * lam * later
        return advantage, advantage

    steps = rewards, values[:-1], values[1:], ends
    return jax.lax.scan(step, jax.numpy.zeros_like(rewards[0]), steps, reverse=True)[1]


def _gae(rng: np.random.Generator) -> Iterator[Case]:
    def case(steps: int, environments: int) -> Case:
        batch = gae.rollout(steps, environments)
        on_device = jax.device_put(batch)
        ours, theirs = (cycle([0.99, 0.98, 0.97]) for _ in range(2))
        return Case(
            f"advantages, {steps:,} steps × {environments:,}",
            lambda: gae.advantages(*batch, next(ours), 0.95),
            {"JAX": lambda: jax_advantages(*on_device, next(theirs), 0.95).block_until_ready()},
            target=3,
        )

    yield case(2048, 64)
    yield case(128, 4096)
    yield case(65536, 1)


def _biquad(rng: np.random.Generator) -> Iterator[Case]:
    def case(dtype: str, length: int) -> Case:
        sos = signal.butter(2, 0.1, output="sos").astype(dtype)
        chunks = list(rng.standard_normal((16, 64, length), dtype))

        def scipy() -> Iterator[np.ndarray]:
            state = np.zeros((1, 64, 2), dtype)
            for chunk in chunks:
                y, state = signal.sosfilt(sos, chunk, zi=state)
                yield y

        return Case(
            f"biquad, 16 chunks of 64 × {length:,} {dtype}",
            lambda: list(biquad.stream(sos[0], chunks)),
            {"SciPy": lambda: list(scipy())},
            target=3,
        )

    yield case("float32", 1024)
    yield case("float64", 1024)


def torch_top_p(logits: torch.Tensor, p: float) -> torch.Tensor:
    ranked, order = logits.sort()
    dropped = ranked.softmax(-1).cumsum(-1) <= 1 - p
    dropped[:, -1] = False
    return logits.masked_fill(dropped.scatter(1, order, dropped), -torch.inf)


def _top_p(rng: np.random.Generator) -> Iterator[Case]:
    logits = 4 * rng.standard_normal((32, 50257), "float32")
    yield Case(
        "top-p, 32 × 50,257 float32",
        lambda: top_p.top_p(logits, 0.9),
        {"PyTorch": lambda: torch_top_p(torch.from_numpy(logits), 0.9)},
        target=1,
    )
    yield Case(
        "the same, sorting only the best 1,000",
        lambda: top_p.top_p(logits, 0.9, k=1000),
        {"PyTorch": lambda: torch_top_p(torch.from_numpy(logits), 0.9)},
    )


def _runs(rng: np.random.Generator) -> Iterator[Case]:
    def case(name: str, x: np.ndarray) -> Case:
        def numpy() -> tuple[np.ndarray, np.ndarray]:
            edges = np.flatnonzero(np.concatenate([[True], x[1:] != x[:-1], [True]]))
            return x[edges[:-1]], np.diff(edges)

        return Case(f"run lengths, {name}", lambda: run_lengths.run_lengths(x), {"NumPy": numpy}, 3)

    yield case("2^22 int32 in runs of about 10", np.cumsum(rng.random(N) < 0.1, dtype="int32"))
    yield case("terrain, 138,632 int16", run_lengths.terrain())


def _csr(rng: np.random.Generator) -> Iterator[Case]:
    lengths = rng.poisson(8, N).astype("int32")
    ours, theirs = np.zeros((2, N + 1), "int64")

    def numpy() -> np.ndarray:
        np.cumsum(lengths, dtype="int64", out=theirs[1:])
        return theirs

    yield Case(
        "CSR offsets, 2^22 int32 row lengths",
        lambda: csr.csr_offsets(lengths, out=ours),
        {"NumPy": numpy},
        target=3,
    )
