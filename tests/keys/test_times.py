"""Windows in time, and windows of length 0, against plain loops on every target."""

import datetime
from functools import reduce

import numpy as np
import pytest
from keys.loops import NEUTRAL, compose, differences, maps, scan
from support import run, same

import opdef
import topi

composed = opdef.define_scan("composed_in_time", compose, NEUTRAL)


def in_time(x, binop, identity, times, span, by=None, exclusive=False, reverse=False):
    """Along the first axis. Python's integers hold every difference of two times."""
    times, result = times.tolist(), np.empty_like(x)
    for i in range(len(x)):
        steps = range(len(x) - 1, i - 1, -1) if reverse else range(i + 1)
        gaps = ((j, abs(times[i] - times[j])) for j in steps if by is None or by[j] == by[i])
        own = [x[j] for j, gap in gaps if (0 < gap <= span if exclusive else gap < span)]
        result[i] = reduce(binop, own) if own else identity
    return result


def table(seed, n, dtype="int64", keyed=False):
    """Times with repeats and gaps, which ascend only within each key."""
    rng = np.random.default_rng(seed)
    by = rng.integers(-2, 3, n) ** 9 if keyed else np.zeros(n, int)
    times = np.cumsum(rng.choice([0, 0, 1, 1, 2, 15], n)) - 40 + by % 7 * 5
    return (times / 4 if dtype[0] == "f" else times).astype(dtype), by if keyed else None


@pytest.mark.parametrize("keyed", [False, True])
@pytest.mark.parametrize("exclusive", [False, True])
@pytest.mark.parametrize(("dtype", "reverse"), [("int64", False), ("int16", True), ("f4", True)])
@pytest.mark.sweep(2)
def test_any_binop_in_time(target, keyed, exclusive, dtype, reverse):
    options = {"exclusive": exclusive, "reverse": reverse}
    for seed, (n, span) in enumerate([(70, 1), (70, 5), (70, 31), (70, 10**6), (1, 3), (0, 3)]):
        x, (times, by) = maps(n, seed), table(seed, n, dtype, keyed)
        found = run(composed, x, window=np.array(span), times=times, by=by, **options)
        same(found, in_time(x, compose, NEUTRAL, times, span, by, **options))


def test_an_exclusive_window_may_be_empty(target):
    x, times = np.array([1, 2, 4, 8]), np.array([0, 1, 10, 11])
    same(run(opdef.cumsum, x, window=2, times=times, exclusive=True), np.array([0, 1, 0, 4]))


@pytest.mark.parametrize("exclusive", [False, True])
def test_a_window_of_length_zero_is_the_identity(target, exclusive):
    x, lengths = maps(40), np.random.default_rng(0).integers(0, 4, 40)
    expected = scan(x, compose, NEUTRAL, 0, window=np.maximum(lengths, 1), exclusive=exclusive)
    found = run(composed, x, window=lengths, exclusive=exclusive)
    same(found, np.where(lengths, expected, NEUTRAL))
    for none in (0, np.array(0)):
        same(run(composed, x, window=none, exclusive=exclusive), np.full(40, NEUTRAL))


def test_columns_share_their_times(target):
    x, (times, by) = maps((50, 11)), table(0, 50, keyed=True)
    expected = in_time(x, compose, NEUTRAL, times, 9, by)
    same(run(composed, x, axis=0, window=9, times=times, by=by), expected)
    same(run(composed, x.T.copy(), axis=1, window=9, times=times, by=by), expected.T)
    own = np.stack([table(k, 50)[0] for k in range(11)], 1)
    expected = [in_time(x[:, k], compose, NEUTRAL, own[:, k], 9) for k in range(11)]
    same(run(composed, x, axis=0, window=9, times=own), np.transpose(expected))


@pytest.mark.parametrize(
    ("times", "span"),
    [
        (np.array([-(2**63), -(2**63), -5, 2**63 - 2, 2**63 - 1]), 2**63 - 1),
        (np.uint64([0, 1, 2**63, 2**64 - 2, 2**64 - 1]), 2),
        (np.uint8([0, 1, 7, 250, 255]), 7),
        (np.array([0, 1, 3, 5, 6]), 2.5),
        (np.array([0, 1, 3, 5, 6]), np.inf),
        (np.array([1e300, 1e300, 2e300, 3e300, 3e300]), 1),
    ],
)
@pytest.mark.parametrize("exclusive", [False, True])
@pytest.mark.sweep(2)
def test_extreme_times_and_spans(target, times, span, exclusive):
    x = maps(5)
    found = run(composed, x, window=span, times=times, exclusive=exclusive)
    same(found, in_time(x, compose, NEUTRAL, times, span, exclusive=exclusive))


def test_a_window_keeps_the_values_of_the_plain_loop(target):
    times = np.cumsum(np.tile([1, 1, 3], 8))
    x = np.tile([-1e308, 1e308, 1e308, -1e308, 1.0, 2.0], 4)
    x[14] = np.nan
    with np.errstate(over="ignore", invalid="ignore"):
        expected = in_time(x, np.add, 0, times, 6)
    found = run(opdef.cumsum, x, window=6, times=times)
    large = np.abs(expected) > 1e300
    assert np.isfinite(found[np.isfinite(expected)]).all() and large.any()
    same(np.isnan(found), in_time(np.isnan(x), np.logical_or, False, times, 6))
    steps = np.arange(24.0) - 9
    cusum = opdef.jit(lambda x, t: topi.scanop(x, _floored, 0, window=6, times=t))
    same(run(cusum, steps, times), in_time(steps, lambda a, b: max(a + b, 0), 0, times, 6))


def _floored(a, b):
    return topi.maximum(a + b, 0)


def test_tensors_in_a_window_may_be_reset():
    def rolling(x, reset):
        return topi.scanop(x, topi.add, 0, 0, loop_ndim=1, window=2, reset=reset)

    found = opdef.jit(rolling)(np.ones((3, 2)), np.array([False, False, True]))
    same(found, np.array([[1.0, 1], [2, 2], [1, 1]]))


def test_a_reset_cuts_a_window_also_among_equal_times(target):
    f = opdef.jit(lambda x, t, r: topi.cumsum(x, window=9, times=t, reset=r, exclusive=True))
    x, times = 2 ** np.arange(6), np.array([0, 1, 2, 2, 2, 3])
    same(run(f, x, times, np.arange(6) == 3), np.array([0, 1, 3, 0, 0, 24]))


def test_matrices_in_time(target):
    x, (times, _) = np.random.default_rng(0).integers(0, 3, (20, 2, 2)), table(0, 20)
    f = opdef.jit(lambda x, t: topi.scanop(x, topi.matmul, 0, 0, loop_ndim=1, window=4, times=t))
    same(run(f, x, times), in_time(x, np.matmul, 0, times, 4))


@pytest.mark.parametrize("span", [3, 10**4, 3 * 10**5, 10**7])
@pytest.mark.parametrize("exclusive", [False, True])
@pytest.mark.sweep(1)
def test_a_long_series_has_the_same_bits_on_any_number_of_threads(span, exclusive):
    rng, n = np.random.default_rng(0), 400_000
    times = np.cumsum(rng.integers(0, 4, n) * (np.arange(n) // 100_000 != 1))
    x = rng.integers(0, 1000, n)
    first = np.searchsorted(times, times - span, "left" if exclusive else "right")
    stop = np.searchsorted(times, times) if exclusive else np.arange(1, n + 1)
    totals, before = np.cumsum([0, *x]), opdef.get_num_threads()
    options = {"window": np.array(span), "times": times, "exclusive": exclusive}
    same(opdef.cumsum(x, **options), totals[stop] - totals[first])
    found = opdef.cumsum(x / 7, **options)
    try:
        opdef.set_num_threads(1)
        assert np.array_equal(opdef.cumsum(x / 7, **options), found)
    finally:
        opdef.set_num_threads(before)


@pytest.mark.parametrize("op", [opdef.cumsum, opdef.cummax, opdef.logcumsumexp])
@pytest.mark.parametrize(
    ("dtype", "keyed", "exclusive", "reverse"),
    [("int64", False, False, False), ("int64", True, True, True), ("f8", True, False, True)],
)
@pytest.mark.sweep(2)
def test_gradients_in_time(op, dtype, keyed, exclusive, reverse):
    (times, by), (x, w) = table(1, 25, dtype, keyed), np.random.default_rng(0).random((2, 25))

    def loss(x):
        y = op(x, window=3, times=times, by=by, exclusive=exclusive, reverse=reverse)
        return (opdef.maximum(y, -1) * w).sum()

    expected = differences(loss, x)
    np.testing.assert_allclose(opdef.grad(loss)(x), expected, atol=1e-7)
    np.testing.assert_allclose(opdef.jvp(loss, (x,), (w,))[1], expected @ w, atol=1e-6)


def test_each_example_has_its_own_times_and_span(target):
    x, spans = maps((3, 30)), np.array([2, 5, 17])
    times = np.stack([table(k, 30)[0] for k in range(3)])
    f = opdef.vmap(lambda x, times, span: composed(x, window=span, times=times))
    expected = [in_time(x[k], compose, NEUTRAL, times[k], spans[k]) for k in range(3)]
    same(run(f, x, times, spans), np.array(expected))


@pytest.mark.parametrize("keyed", [False, True])
@pytest.mark.parametrize(("exclusive", "reverse"), [(False, False), (True, True)])
@pytest.mark.sweep(1)
def test_spans_cross_chunks(keyed, exclusive, reverse):
    da = pytest.importorskip("dask.array")
    x, (times, by) = maps(60), table(0, 60, keyed=keyed)
    options = {"by": by, "exclusive": exclusive, "reverse": reverse}
    dates = da.from_array(times.astype("M8[m]"), 11)
    for span in (2, 40):
        window = datetime.timedelta(minutes=span)
        found = composed(da.from_array(x, 7), window=window, times=dates, **options)
        same(found.compute(), in_time(x, compose, NEUTRAL, times, span, **options))
    with pytest.raises(opdef.BoundsError, match="ascend"):
        composed(da.from_array(x[:4], 2), window=1, times=np.array([0, 9, 3, 4])).compute()


@pytest.mark.parametrize("times", [[0, 2, 1], [0, np.nan, 1], [np.nan, 0, 1], [0, 1, np.inf]])
@pytest.mark.parametrize("by", [None, np.array([5, 5, 5])])
@pytest.mark.sweep(1)
def test_times_that_descend_or_are_missing_are_refused(target, times, by):
    with pytest.raises(opdef.BoundsError, match="times: expected finite times that ascend"):
        run(opdef.cumsum, np.ones(3), window=2, times=np.array(times), by=by)


@pytest.mark.parametrize("span", [0, -3, -0.5, np.nan])
@pytest.mark.parametrize("dtype", ["int64", "float64"])
@pytest.mark.sweep(1)
def test_a_span_that_comes_at_run_time_is_checked(target, span, dtype):
    with pytest.raises(opdef.BoundsError, match="span above 0"):
        run(opdef.cumsum, np.ones(9), window=np.array(span), times=np.arange(9, dtype=dtype))


DAYS = np.array([0, 1, 5], "M8[D]")
DAY = np.timedelta64(1, "D")


@pytest.mark.parametrize(
    ("window", "times", "message"),
    [
        (0, [0, 1, 2], "span above 0"),
        (-1.5, [0, 1, 2], "span above 0"),
        (-DAY, DAYS, "span above 0"),
        (datetime.timedelta(0), DAYS, "span above 0"),
        (2, DAYS, "dates need a span such as pandas.Timedelta"),
        ("5min", DAYS, "pandas.Timedelta.*got a string"),
        ("5min", None, "pandas.Timedelta"),
        (DAY, None, "also pass times="),
        (DAY, [0, 1, 2], "the span is a number"),
        (np.timedelta64(1, "M"), DAYS, "a unit of fixed length"),
        (DAY, np.array([0, "NaT", 2], "M8[D]"), "times: expected no null"),
        (DAY, ["a", "b", "c"], "times: expected numbers or dates"),
        (None, [0, 1, 2], "times= needs window="),
        ([1, 2, 3], [0, 1, 2], "one span"),
        (1, [0, 1], "a time for each of the 3 elements"),
    ],
)
def test_what_is_no_span_or_no_time_is_refused_by_name(window, times, message):
    with pytest.raises(opdef.OpdefError, match=message):
        opdef.cumsum(np.ones(3), window=window, times=times)
    with pytest.raises(opdef.OpdefError, match=message):
        opdef.jit(lambda x: opdef.cumsum(x, window=window, times=times))(np.ones(3))


@pytest.mark.parametrize("unit", ["D", "h", "5m", "s", "us", "ns"])
@pytest.mark.parametrize("exclusive", [False, True])
@pytest.mark.sweep(1)
def test_units_need_not_agree(unit, exclusive):
    x, (days, _) = maps(30), table(0, 30)
    times = days.astype("M8[D]").astype(f"M8[{unit}]")
    for span, length in [
        (np.timedelta64(1, "W"), 7),
        (np.timedelta64(36, "h"), 1.5),
        (datetime.timedelta(days=2, microseconds=1), 2.001),
        (np.timedelta64(2 * 86400 * 10**9 - 1, "ns"), 1.999),
        (np.timedelta64(10**15, "D"), np.inf),
    ]:
        found = composed(x, window=span, times=times, exclusive=exclusive, target="generic")
        same(found, in_time(x, compose, NEUTRAL, days, length, exclusive=exclusive))
