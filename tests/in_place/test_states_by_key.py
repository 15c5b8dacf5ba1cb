"""`by=` with `num_groups=` on `recur` and `scanop`: a state in and out for each key."""

import numpy as np
import pytest
from gradients.differences import agrees, normal
from support import run, same, seeds

import opdef
import topi

KEYS = np.array([2, 0, -1, 2, 2, 0, 4])  # Keys 1 and 3 are empty, and one element is dropped.


def plain(step, initial, data, keys, reverse=False):
    """The loop that a recurrence by key equals, along axis 0."""
    final, ys = initial.copy(), [None] * len(keys)
    for t in range(len(keys))[:: -1 if reverse else 1]:
        state, y = step(final[keys[t]].copy(), data[t])
        ys[t] = y * (keys[t] >= 0)
        if keys[t] >= 0:
            final[keys[t]] = state
    return final, np.array(ys)


def smooth(state, x):
    return state * 0.5 + x * x, state - x


def remember(S, x):
    S = 0.5 * S + x[..., :, None] * x[..., None, :]
    return S, (S * x[..., None]).sum(-2)


@opdef.jit
def smoothed(initial, x, by, *, reverse=False):
    return topi.recur(smooth, initial, x, 0, reverse, by=by, num_groups=initial.shape[0])


@opdef.jit
def remembered(initial, x, by, *, reverse=False):
    options = {"loop_ndim": 2, "by": by, "num_groups": initial.shape[0]}
    return topi.recur(remember, initial, x, 0, reverse, **options)


@opdef.jit
def scanned(initial, x, by, *, exclusive=False, reverse=False):
    options = {"initial": initial, "by": by, "num_groups": 5, "return_final": True}
    return topi.scanop(x, lambda a, b: a + b + a * b, 0, 0, None, exclusive, reverse, **options)


@pytest.mark.parametrize("reverse", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_each_key_of_a_recurrence_has_a_state_in_and_out(target, reverse):
    cases = (smoothed, smooth, normal(5, 3)), (remembered, remember, normal(5, 2, 3, 3))
    for fn, step, initial in cases:
        initial, x = initial.astype("f4"), normal(7, *initial.shape[1:3]).astype("f4")
        expected = plain(step, initial, x, KEYS, reverse)
        same(run(fn, initial, x, KEYS, reverse=reverse), expected, 1e-5, 1e-6)
        same(run(fn, initial, x[:0], KEYS[:0], reverse=reverse), (initial, x[:0]))


@pytest.mark.parametrize("seed", seeds(1, 8))
def test_each_key_of_a_scan_has_a_state_in_and_out(target, seed):
    rng, exclusive, reverse = np.random.default_rng(seed), bool(seed & 1), bool(seed & 2)
    x, keys = rng.integers(-2, 2, (9, 2), "int32"), rng.integers(-1, 5, 9)
    initial = rng.integers(-2, 2, (5, 2), "int32") if seed < 4 else None

    def step(state, x):
        return (new := state + x + state * x), state if exclusive else new

    start = np.zeros((5, 2), "int32") if initial is None else initial
    final, ys = plain(step, start, x, keys, reverse)
    same(run(scanned, initial, x, keys, exclusive=exclusive, reverse=reverse), (ys, final))


def test_initial_may_lack_the_axis_and_keys_may_differ_by_row(cpu_target):
    x, keys, initial = normal(2, 7), np.stack([KEYS, KEYS[::-1]]), np.array([1.0, -3.0])

    def both(initial, x, by):
        options = {"by": by, "num_groups": 5}
        scan = topi.cumsum(x, 1, initial=initial, return_final=True, **options)
        return topi.recur(lambda s, x: (s + x, s + x), initial, x, **options), scan[::-1]

    rows = [
        plain(lambda s, x: (s + x, s + x), np.full(5, first), *row)
        for first, *row in zip(initial, x, keys)
    ]
    expected = tuple(map(np.stack, zip(*rows)))
    same(opdef.jit(both)(initial, x, keys), (expected, expected), 1e-12)


def test_an_empty_key_of_a_scan_with_no_initial_gets_the_identity(cpu_target):
    def peaks(x, by):
        return topi.scanop(x, topi.maximum, -9, by=by, num_groups=3, return_final=True)

    found = opdef.jit(peaks)(np.array([3, 1, 7, 2]), np.array([2, 0, -1, 2]))
    same(found, (np.array([3, 1, -9, 3]), np.array([1, -9, 3])))


@pytest.mark.parametrize(
    ("fn", "shape"),
    [
        (smoothed, (5, 2)),
        pytest.param(scanned, (5, 2), marks=[pytest.mark.slow, pytest.mark.ci]),
        pytest.param(remembered, (5, 1, 2, 2), marks=[pytest.mark.slow, pytest.mark.ci]),
    ],
)
def test_transforms_reach_the_states(cpu_target, fn, shape):
    initial, x = normal(*shape), normal(7, *shape[1:3])
    agrees(lambda initial, x: fn(initial, x, KEYS), initial, x)
    tangents = opdef.jvp(lambda s: fn(s, x, KEYS), (initial,), (np.ones(shape),))[1]
    ends = [fn(initial + shift, x, KEYS) for shift in (1e-6, -1e-6)]
    same(tangents, tuple((a - b) / 2e-6 for a, b in zip(*ends)), 1e-6, 1e-6)
    xs, keys = np.stack([x, -x]), np.stack([KEYS, KEYS[::-1]])
    expected = tuple(map(np.stack, zip(*(fn(initial, *pair) for pair in zip(xs, keys)))))
    same(opdef.vmap(fn, (None, 0, 0))(initial, xs, keys), expected, 1e-12)


@pytest.mark.slow
def test_states_by_key_may_be_none_or_within_a_step(target):
    initial, x = normal(5, 2, 3, 3).astype("f4"), normal(2, 7, 2, 3).astype("f4")
    same(run(remembered, initial[:0], x[0], np.full(7, -1)), (initial[:0], x[0] * 0))

    def twice(initial, x, by):
        return topi.recur(lambda S, x: remembered(S, x, by), initial, x, 0, loop_ndim=1)

    middle, first = plain(remember, initial, x[0], KEYS)
    final, second = plain(remember, middle, x[1], KEYS)
    same(run(opdef.jit(twice), initial, x, KEYS), (final, np.stack([first, second])), 1e-4, 1e-5)


def test_a_key_past_the_groups_raises(target):
    for fn, shape in (smoothed, (4, 3)), (remembered, (4, 2, 3, 3)):
        with pytest.raises(opdef.BoundsError, match="a key is num_groups or more"):
            run(fn, np.ones(shape, "f4"), np.ones((7, *shape[1:3]), "f4"), KEYS)


@pytest.mark.parametrize(
    ("fn", "message"),
    [
        (lambda x, k: topi.recur(smooth, 0.0, x, num_groups=5), "num_groups= needs by="),
        (lambda x, k: topi.cumsum(x, by=k, num_groups=5, window=2), "a window has no state"),
        (lambda x, k: topi.cumsum(x, by=k, return_final=True), "with num_groups= gives"),
        (lambda x, k: topi.recur(smooth, x[:3], x, by=k, num_groups=5), "initial"),
    ],
)
def test_what_has_no_meaning_is_refused(fn, message):
    with pytest.raises(opdef.TypeInferenceError, match=message):
        opdef.jit(fn)(normal(7), KEYS)
