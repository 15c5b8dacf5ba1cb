"""Regrouping changes last bits, and never takes a total out of the range that the loop stays in."""

import numpy as np
import pytest
from support import run, same, seeds

import opdef
import topi


def compose(early, late):
    return early[0] * late[0], late[0] * early[1] + late[1]


def plain(a, b):
    h = b.copy()
    with np.errstate(all="ignore"):
        for t in range(1, len(h)):
            h[t] += a[t] * h[t - 1]
    return h


def dipping(n, at, dtype="f4"):
    """Gates that take h down by more than the range of the floats allows a product, and back."""
    small = 1e-6 if dtype == "f4" else 1e-45
    a, b = np.ones(n, dtype), np.zeros(n, dtype)
    a[at : at + 8], a[at + 8 : at + 16], b[0] = small, 1 / small, small**-2
    return a, b


@pytest.mark.parametrize(
    ("n", "at"), [(64, 8), (64, 16), (64, 29), (9000, 4090), (140_000, 70_001)]
)
def test_a_product_of_gates_underflows(target, n, at):
    if n > 10_000 and target.kind != "llvm":
        pytest.skip("Only the CPU has another schedule for a row this long.")
    a, b = dipping(n, at)
    same(run(opdef.linear_recurrence, a, b), plain(a, b), rtol=1e-5)


@pytest.mark.parametrize("algorithm", ["prefix", "tiled", "tree"])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_each_schedule_finds_an_underflow(algorithm, dtype):
    @opdef.define
    def both(a, b):
        return topi.scanop((a, b), compose, 0, 0, return_final=True)

    @both.register_strategy("cpu")
    def strategy(attrs, input_types, out_type, target):
        options = opdef.OpStrategy()
        tile = None if algorithm == "prefix" else 256
        schedule = topi.cpu.Schedule(algorithm=algorithm, tile=tile)
        options.add_implementation(both.compute, "both.fixed", schedule=schedule)
        return options

    for at in range(240, 530, 13):
        a, b = dipping(1000, at, dtype)
        (_, h), (_, last) = both(a, b)
        same((h, last), (plain(a, b), plain(a, b)[-1]), rtol=1e-5)


def test_a_reduction_and_a_gate_that_is_a_logarithm(target):
    def in_logs(early, late):
        return early[0] + late[0], topi.exp(late[0]) * early[1] + late[1]

    a, b = dipping(5000, 2048)
    f = opdef.jit(
        lambda a, b: (
            topi.reduce((a, b), compose, 0)[1],
            topi.scanop((topi.log(a), b), in_logs, 0)[1],
        )
    )
    same(run(f, a, b), (plain(a, b)[-1], plain(a, b)), rtol=1e-4)


HUGE = np.array([0, -1e308, 1e308, 1e308] + [0] * 60)


def needs_float64(target):
    if target.kind == "metal":
        pytest.skip("Metal has no float64.")


@pytest.mark.parametrize("before", [0, 5, 4094])
def test_a_float64_sum_does_not_overflow(target, before):
    needs_float64(target)
    x = np.concatenate([np.zeros(before), HUGE])
    same(run(opdef.cumsum, x), np.cumsum(x))
    same(run(opdef.cumsum, x, by=np.zeros(len(x), int)), np.cumsum(x))


@pytest.mark.slow
@pytest.mark.ci
def test_a_float64_total_does_not_overflow(target):
    needs_float64(target)
    x = np.tile([1e308, -1e308], 400_000)
    same(run(opdef.sum, np.append(x, 1e308)), np.float64(1e308), rtol=1e-12)
    keys = np.zeros(len(x), int)
    shifted = np.concatenate([[-1e308], np.zeros(len(x) - 3), [1e308, 1e308]])
    same(run(opdef.sum, shifted, by=keys, num_groups=1), np.array([1e308]))


def rolling(a, b, window):
    return np.array(
        [plain(*(x[max(t + 1 - window, 0) : t + 1] for x in (a, b)))[-1] for t in range(len(a))]
    )


def test_a_window_stays_in_range(target):
    f = opdef.jit(lambda a, b: topi.scanop((a, b), compose, 0, window=200)[1])
    same(run(f, np.full(500, 2, "f4"), np.zeros(500, "f4")), np.zeros(500, "f4"))
    a, b = dipping(500, 215)
    b[[0, 190]] = 0, 1e12
    same(run(f, a, b), rolling(a, b, 200), rtol=1e-5)


def test_a_rolling_sum_stays_in_range(target):
    needs_float64(target)
    x = np.tile([0, 0, -1e308, 1e308, 1e308, 0, 0, 0, 0, np.nan, 0, 0, 0], 30)
    with np.errstate(all="ignore"):
        same(run(opdef.cumsum, x, window=3), rolling(np.ones(len(x)), x, 3))


def test_a_window_of_tensors_is_right_or_refused():
    def windows(a, b, associative=None):
        return topi.scanop((a, b), compose, 0, 0, loop_ndim=1, window=200, associative=associative)[
            1
        ]

    a, b = np.full((500, 2), 2, "f4"), np.zeros((500, 2), "f4")
    with pytest.raises(opdef.RangeError, match="with associative=False"):
        opdef.jit(windows)(a, b)
    same(opdef.jit(lambda a, b: windows(a, b, False))(a, b), b)


def test_chunks_stay_in_range():
    da = pytest.importorskip("dask.array")
    a, b = np.full(30_000, 1.01, "f4"), np.zeros(30_000, "f4")
    b[-3:] = 1
    found = opdef.linear_recurrence(*(da.from_array(x, 10_000) for x in (a, b)))
    same(found.compute(), plain(a, b), rtol=1e-6)
    same(opdef.cumsum(da.from_array(HUGE, 2)).compute(), np.cumsum(HUGE))
    totals = opdef.sum(da.from_array(HUGE, 2), by=da.zeros(64, chunks=2, dtype=int), num_groups=1)
    same(totals.compute(), np.array([1e308]))


@pytest.mark.parametrize("seed", seeds(6, 100))
def test_gates_that_wander_over_the_whole_range(quick_target, seed):
    rng = np.random.default_rng(seed)
    n = rng.choice([50, 700, 3000])
    exponents = np.repeat(rng.integers(-110, 111, n // 4 + 1), 4)[:n].astype("f8")
    exponents = np.convolve(exponents, np.ones(4) / 4, "same").round()
    a, b = np.exp2(np.diff(exponents, prepend=0)).astype("f4"), np.zeros(n, "f4")
    b[0] = 2 ** exponents[0]
    same(run(opdef.linear_recurrence, a, b), plain(a, b), rtol=1e-5)
