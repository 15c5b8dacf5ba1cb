"""`by=` and `window=` on `topi.scanop`, `reduce` and `recur`, against plain loops."""

import itertools
from functools import partial

import numpy as np
import pytest
from keys import loops
from keys.loops import NEUTRAL, compose, maps
from support import junk, peak_bytes, run, same

import opdef
import topi

RNG = np.random.default_rng(0)
LIMITS = np.iinfo("int64")
SPARSE = np.array([LIMITS.min, -1, 0, 1, 2**40, LIMITS.max])


@opdef.jit
def scanned(x, by, lengths, *, axis, window=None, exclusive=False, reverse=False):
    window = window if lengths is None else lengths
    return topi.scanop(x, compose, NEUTRAL, axis, None, exclusive, reverse, by=by, window=window)


@opdef.jit
def totalled(x, by, *, axis, groups):
    return topi.reduce(x, compose, NEUTRAL, axis, by=by, num_groups=groups)


def agree(shape, axis, by, window, **flags):
    x, varies = maps(shape), isinstance(window, np.ndarray)
    fixed = {} if varies else {"window": window}
    got = run(scanned, x, by, window if varies else None, axis=axis, **fixed, **flags)
    given = {k: v for k, v in {"by": by, "window": window}.items() if v is not None}
    same(got, loops.scan(x, compose, NEUTRAL, axis, **given, **flags))


def modifiers(shape, axis, by, window):
    forms = {"line": shape[axis], "full": shape}
    keys = RNG.choice(SPARSE, forms[by]) if by else None
    return keys, RNG.integers(1, shape[axis] + 3, forms[window]) if window in forms else window


@pytest.mark.parametrize(
    "by, window, exclusive, reverse",
    [("line", None, True, True), (None, 5, False, True), ("line", 3, True, False)],
)
def test_every_target(target, by, window, exclusive, reverse):
    agree((70,), 0, *modifiers((70,), 0, by, window), exclusive=exclusive, reverse=reverse)


@pytest.mark.parametrize(
    "by, window, exclusive, reverse",
    [
        ("line", None, False, False),
        ("full", None, True, True),
        (None, 4, True, False),
        (None, "line", False, False),
        pytest.param("line", "full", True, True, marks=pytest.mark.slow),
    ],
)
def test_a_middle_axis(quick_target, by, window, exclusive, reverse):
    for shape in (2, 43, 11), (2, 0, 11), (0, 43, 11):
        agree(shape, 1, *modifiers(shape, 1, by, window), exclusive=exclusive, reverse=reverse)


@pytest.mark.slow
@pytest.mark.parametrize("shape, axis", [((150,), 0), ((9, 40), 1), ((2, 40, 19), 1)])
def test_every_combination(target, shape, axis):
    forms, flags = [None, "line", "full"], [False, True]
    for by, window, exclusive in itertools.product(forms, [*forms, 7], flags):
        if by or window:
            agree(
                shape,
                axis,
                *modifiers(shape, axis, by, window),
                exclusive=exclusive,
                reverse=not exclusive,
            )


@pytest.mark.parametrize("window", [1, 2, 7, 100, 2999, 3000, 2**70 >> 8])
@pytest.mark.parametrize("shape, axis", [((3000,), 0), ((20, 150), 1), ((150, 20), 0)])
def test_window_lengths(shape, axis, window):
    x = RNG.integers(-99, 99, shape)
    sums = np.cumsum(np.moveaxis(x, axis, 0), 0)
    sums[window:] -= sums[: max(len(sums) - window, 0)].copy()
    got = opdef.jit(lambda x: topi.cumsum(x, axis, window=window))(x)
    same(got, np.moveaxis(sums, 0, axis))


def test_a_window_that_comes_at_run_time(quick_target):
    rolling = opdef.jit(lambda x, w: topi.cumsum(x, window=w))
    for w in (0, 1, 3, 9):
        same(run(rolling, np.ones(5), w), np.minimum(np.arange(1.0, 6), w))
    with pytest.raises(IndexError, match="window: expected a length of 0 or more"):
        run(rolling, np.ones(5), -1)


def test_threads_change_no_bit():
    x, keys = RNG.normal(size=600_001), RNG.integers(-1, 50, 600_001)
    fn = opdef.jit(lambda x, k: (topi.cumsum(x, window=37), topi.sum(x, by=k, num_groups=50)))
    before, results = opdef.get_num_threads(), []
    try:
        for threads in (1, 3):
            opdef.set_num_threads(threads)
            results.append(fn(x, keys))
    finally:
        opdef.set_num_threads(before)
    same(*results)
    same(results[0][0], np.convolve(x, np.ones(37))[: x.size], 1e-12, 1e-12)
    same(results[0][1], np.bincount(keys + 1, x)[1:], 1e-10)


def test_runs_of_one_key():
    keys = np.repeat(RNG.choice(SPARSE, 30), RNG.integers(1, 15, 30))
    agree(keys.shape, 0, keys, None, exclusive=True, reverse=True)


@pytest.mark.parametrize("count", [2, 3000, 70_000])
def test_the_hash_table_grows(count):
    keys = (np.arange(3 * count) % count - 1) * 1_000_000_007
    counts = opdef.jit(lambda k: topi.cumsum(topi.ones_like(k), by=k))
    same(counts(keys), np.arange(3 * count) // count + 1)


@pytest.mark.parametrize("shape, axis", [((60,), 0), ((2, 30, 70), 1)])
def test_reductions(quick_target, shape, axis):
    x = maps(shape)
    for by in RNG.integers(-2, 5, shape[axis]), RNG.integers(-2, 5, shape):
        same(
            run(totalled, x, by, axis=axis, groups=7),
            loops.totals(x, compose, NEUTRAL, axis, by, 7),
        )


def test_groups_at_the_edges(target):
    x = maps(4)
    same(run(totalled, x[:0], np.zeros(0, int), axis=0, groups=2), [NEUTRAL, NEUTRAL])
    same(run(totalled, x, np.full(4, LIMITS.min), axis=0, groups=2), [NEUTRAL, NEUTRAL])
    with pytest.raises(IndexError, match="a key is num_groups or more"):
        run(totalled, x, np.array([0, 1, 2, 0]), axis=0, groups=2)


def test_the_identity_is_never_combined(quick_target):
    def first(x, k):
        keep = lambda early, late: early  # noqa: E731
        return topi.reduce(x, keep, -1, by=k, num_groups=3), topi.scanop(x, keep, -1, by=k)

    got = run(opdef.jit(first), np.array([5, 6, 7, 8]), np.array([2, 0, 2, 0], "uint8"))
    same(got, (np.array([6, -1, 5]), np.array([5, 6, 5, 6])))


def test_the_number_of_groups_may_be_a_size(quick_target):
    fn = opdef.jit(lambda x, k, like: topi.sum(x, by=k, num_groups=like.shape[0]))
    for n in (2, 5):
        same(
            run(fn, np.ones(3), np.array([True, False, True]), np.ones(n)),
            np.bincount([1, 0, 1], np.ones(3), n),
        )


def test_initial_and_reset(quick_target):
    x, keys = np.arange(1, 7), np.array([0, 1, 0, 1, 0, 1])
    reset = x == 3

    def scans(x, keys, reset):
        return (
            topi.cumsum(x, by=keys, initial=100),
            topi.cumsum(x, by=keys, initial=100, reset=reset, exclusive=True),
            topi.cumsum(x, window=3, reset=reset),
        )

    expected = [101, 102, 104, 106, 109, 112], [100, 100, 0, 102, 3, 106], [1, 3, 3, 7, 12, 15]
    same(run(opdef.jit(scans), x, keys, reset), tuple(map(np.array, expected)))


def test_recur(target):
    x, keys = maps((30, 3)), RNG.choice(SPARSE, 30)

    def fn(x, keys):
        final, ys = topi.recur(lambda s, v: (compose(s, v), s), NEUTRAL, x, 0, True, by=keys)
        assert final is None
        return ys

    same(
        run(opdef.jit(fn), x, keys),
        loops.scan(x, compose, NEUTRAL, 0, keys, exclusive=True, reverse=True),
    )


@pytest.mark.parametrize(
    "by, window, flags",
    [
        ("line", None, {"reverse": True}),
        ("line", 3, {"exclusive": True}),
        pytest.param(None, "line", {}, marks=pytest.mark.slow),
    ],
)
def test_matrices(quick_target, by, window, flags):
    x, eye = RNG.integers(-1, 2, (2, 21, 2, 2)), np.eye(2, dtype=int)
    by, window = modifiers((2, 21), 1, by, window)
    given = {k: v for k, v in {"by": by, "window": window}.items() if v is not None}
    fn = opdef.jit(lambda x: topi.scanop(x, topi.matmul, eye, 1, loop_ndim=2, **given, **flags))
    same(run(fn, x), loops.scan(x, np.matmul, eye, 1, ndim=2, **given, **flags))


def test_matrices_in_reduce_and_recur(quick_target):
    x, eye, keys = RNG.integers(-2, 3, (12, 2, 2)), np.eye(2, dtype=int), RNG.integers(-1, 3, 12)

    def fn(x, k):
        totals = topi.reduce(x, topi.matmul, eye, 0, loop_ndim=1, by=k, num_groups=4)
        return totals, topi.recur(lambda s, m: (s @ m, s @ m), eye, x, 0, loop_ndim=1, by=k)[1]

    totals = loops.totals(x, np.matmul, eye, 0, keys, 4, ndim=1)
    same(run(opdef.jit(fn), x, keys), (totals, loops.scan(x, np.matmul, eye, 0, keys, ndim=1)))


def test_within_a_step(quick_target):
    x, keys = RNG.permutation(18).reshape(3, 6), RNG.integers(0, 3, (3, 6))

    def step(state, row):
        x, k = row
        found = topi.cumsum(x, window=2), topi.sum(x, by=k, num_groups=3), topi.topk(x, 2)[0]
        return state, found

    got = run(opdef.jit(lambda x, k: topi.recur(step, 0, (x, k), 0, loop_ndim=1)[1]), x, keys)
    sums = loops.scan(x, np.add, 0, 1, window=2), loops.totals(x, np.add, 0, 1, keys, 3)
    same(got, (*sums, -np.sort(-x)[:, :2]))


def test_out_may_be_the_input():
    x = RNG.integers(0, 9, 500_000)
    expected, fn = (
        np.convolve(x, np.ones(9, int))[: x.size],
        opdef.jit(lambda x: topi.cumsum(x, window=9)),
    )
    same(fn(x, out=x), expected)


def test_extra_memory_does_not_follow_the_data():
    x, keys, out = np.ones(1 << 20), np.arange(1 << 20) % 9, junk(1 << 20, "float64")
    for fn in (
        lambda x, k: topi.cumsum(x, by=k),
        lambda x, k: topi.cumsum(x, window=9, exclusive=True),
    ):
        jitted = opdef.jit(fn)
        jitted(x, keys, out=out)
        assert peak_bytes(partial(jitted, x, keys, out=out)) < x.nbytes / 100


def test_vmap(quick_target):
    x, keys = RNG.integers(0, 9, (3, 8)), RNG.integers(0, 3, (3, 8))

    def fn(x, k):
        own = topi.scanop(x, lambda a, b: a + b + k[0], 0, by=k)
        return topi.cumsum(x, window=3), topi.sum(x, by=k, num_groups=3), topi.topk(x, 2)[1], own

    rows = [opdef.jit(fn)(*pair, target="llvm") for pair in zip(x, keys)]
    same(run(opdef.jit(opdef.vmap(fn)), x, keys), tuple(map(np.stack, zip(*rows))))


@pytest.mark.parametrize(
    "fn, words",
    [
        (lambda x, k: topi.cumsum(x, window=-1), "window: expected a length of 0 or more, got -1"),
        (lambda x, k: topi.cumsum(x, window=k - 1), "window: expected a length of 0 or more"),
        (lambda x, k: topi.cumsum(x, window=k - 1, exclusive=True), "a length of 0 or more"),
        (lambda x, k: topi.cumsum(x, window=2.5), "window: expected an integer"),
        (lambda x, k: topi.cumsum(x, window=k[1:]), "a length for each of the 4 elements"),
        (lambda x, k: topi.cumsum(x, by=k[1:]), "a key for each of the 4 elements.*got 3"),
        (lambda x, k: topi.cumsum(x, by=x), "got float64; opdef.factorize"),
        (lambda x, k: topi.sum(x, by=list("abab"), num_groups=2), "opdef.factorize"),
        (lambda x, k: topi.cumsum(x, window=2, initial=1), "a window has no carry-in"),
        (lambda x, k: topi.cumsum(x, by=k, include_initial=True), "each key has its own total"),
        (lambda x, k: topi.cumsum(x, window=2, return_final=True), "no one total"),
        (lambda x, k: topi.sum(x, by=k), "by= needs num_groups="),
        (lambda x, k: topi.sum(x, num_groups=2), "num_groups= needs by="),
        (lambda x, k: topi.sum(x, by=k, num_groups=-1), "num_groups: expected 0 or more"),
        (lambda x, k: topi.sum(x, by=k, num_groups=1.5), "num_groups: expected a size"),
        (lambda x, k: topi.max(x, num_groups=2), "num_groups= needs by="),
        (lambda x, k: topi.sum(x[None], (0, 1), by=k, num_groups=4), "along one axis"),
        (lambda x, k: topi.reduce(x, topi.add, None, by=k, num_groups=4), "may be empty"),
    ],
)
def test_bad_input(fn, words):
    with pytest.raises(opdef.OpdefError, match=words):
        opdef.jit(fn)(np.ones(4), np.arange(4))


def test_a_reduction_by_key_of_rows_that_are_wide_enough_to_prefetch(quick_target):
    rng = np.random.default_rng(0)
    x, keys = rng.integers(0, 1000, (30, 40)), rng.integers(0, 3, 30)

    def peaks(x, keys):
        return topi.reduce(x, topi.maximum, 0, 0, by=keys, num_groups=3)

    expected = np.stack([x[keys == k].max(0) for k in range(3)])
    same(run(opdef.jit(peaks), x, keys), expected)
