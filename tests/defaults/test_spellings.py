"""A loop of scalars gives the same values, dtypes and gradients with and without `loop_ndim`."""

import random

import numpy as np
import pytest
from support import same, seeds

import opdef
import topi

BINOPS = {
    "sums": lambda a, b: (a[0] + b[0], a[1] + b[1]),
    "extremes": lambda a, b: (topi.maximum(a[0], b[0]), topi.minimum(a[1], b[1])),
    "gated": lambda a, b: (a[0] * b[0], a[1] * b[0] + b[1]),
    "clamped": lambda a, b: (topi.maximum(a[0] + b[0], 0), a[1] * b[1]),
}


def random_loop(rng):
    """A function of two matrices and `loop_ndim`."""
    binop, axis = BINOPS[rng.choice(sorted(BINOPS))], rng.randrange(2)
    keys = np.array([rng.randrange(3) for _ in range(6)])
    flags = {name: rng.random() < 0.3 for name in ("exclusive", "reverse")}
    extra = rng.choice([{}, {"by": keys}, {"window": 3}, {"initial": 1}, {"reset": keys > 1}])
    grouped = rng.choice([{}, {"by": keys, "num_groups": 3}])

    def scan(x, y, **spelling):
        return topi.scanop((x, y), binop, (1, 0), axis, **flags, **extra, **spelling)

    def total(x, y, **spelling):
        return topi.reduce((x, y), binop, (1, 0), axis, **grouped, **spelling)

    def recurrence(x, y, **spelling):
        def step(state, element):
            return binop(state, element), state

        return topi.recur(step, (1, 0), (x, y), axis, flags["reverse"], **spelling)[1]

    return rng.choice([scan, scan, total, recurrence])


@pytest.mark.parametrize("seed", seeds(10, 300))
def test_both_spellings_agree(seed):
    rng, numbers = random.Random(seed), np.random.default_rng(seed)
    loop = random_loop(rng)
    x, y = (numbers.integers(-2, 3, (6, 6)).astype(rng.choice(["f2", "f4", "f8"])) for _ in "xy")

    def results(x, y, **spelling):
        def score(x, y):
            return sum((part * part).sum() for part in loop(x, y, **spelling))

        return loop(x, y, **spelling), opdef.grad(score, (0, 1))(x, y)

    with opdef.Target("generic"):
        same(opdef.jit(results)(x, y, loop_ndim=2), opdef.jit(lambda x, y: results(x, y))(x, y))


def pair_of_sums(x):
    return topi.scanop((x, x), BINOPS["sums"], 0, 0, loop_ndim=1)[0]


@pytest.mark.parametrize("core", [(), (2,)])
def test_a_tuple_scan_carries_float64(core):
    x = np.ones((101, *core), "f4")
    x[0] = 2**24
    same(opdef.jit(pair_of_sums)(x)[-1], np.full(core, 2**24 + 100, "f4"))


@pytest.mark.parametrize("core", [(), (2,)])
def test_tied_maxima_share_their_gradient_evenly(core):
    peak = opdef.grad(lambda x: topi.reduce(x, topi.maximum, None, 0, loop_ndim=1).sum())
    same(peak(np.ones((3, *core))), np.full((3, *core), 1 / 3))


@pytest.mark.parametrize("loop_ndim", [None, 1])
def test_a_registered_gradient_is_used_in_a_binop(loop_ndim):
    @opdef.define
    def passed_through(x):
        return topi.floor(x)

    passed_through.register_gradient(lambda attrs, inputs, outputs, g: g)

    def running(x):
        return topi.scanop(x, lambda a, b: passed_through(a + b), 0, 0, loop_ndim=loop_ndim).sum()

    same(opdef.grad(running)(np.ones(3)), np.array([3.0, 2, 1]))


def test_a_binop_may_read_a_table_under_a_condition_or_by_an_operand():
    def choosy(x, w):
        def binop(a, b):
            return topi.where(a > b, topi.maximum(a, w[1]), topi.maximum(b, w[2]))

        return topi.scanop(x, binop, 0), topi.scanop(x, lambda a, b: w[(a + b) % 3], 0)

    x, w = np.array([4, 1, 7, 2]), np.array([0, 5, 6])
    same(opdef.jit(choosy)(x, w), (np.array([4, 5, 7, 7]), np.array([4, 6, 5, 5])))
