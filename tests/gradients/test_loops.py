"""Gradients of scans, reductions and recurrences."""

import itertools

import numpy as np
import pytest
from gradients.differences import agrees, mostly_slow, normal
from support import run, same, to_device

import opdef
import topi

A, B = normal(2, 5), normal(2, 5, seed=1)
ROW = normal(2)
RESET = np.array([[0, 0, 1, 0, 1], [1, 0, 0, 1, 0]], bool)


def affine(early, late):
    return early[0] * late[0], late[0] * early[1] + late[1]


def matrix_product(early, late):
    (a, b, c, d), (e, f, g, h) = late, early
    return a * e + b * g, a * f + b * h, c * e + d * g, c * f + d * h


def summed(fn):
    return lambda *arrays: topi.sum(fn(*arrays))


def test_the_gradient_of_a_linear_recurrence(target):
    gradient = opdef.grad(summed(opdef.linear_recurrence), (0, 1))
    found = run(gradient, np.array([2.0, 3, 4]), np.ones(3))
    same(found, (np.array([0.0, 5, 4]), np.array([16.0, 5, 1])))


def scan_with(options):
    def scan(a, b, start):
        return topi.scanop(
            *((a, b), affine, (1, 0), 1),
            exclusive="exclusive" in options,
            reverse="reverse" in options,
            include_initial="include_initial" in options,
            initial=(start, 2 * start) if "initial" in options else None,
            reset=topi.cast(RESET, bool) if "reset" in options else None,
            return_final=True,
        )

    return scan


OPTIONS = ("exclusive", "reverse", "initial", "reset", "include_initial")
EVERY_CHOICE = [c for n in range(6) for c in itertools.combinations(OPTIONS, n)]


@pytest.mark.sweep(2)
@pytest.mark.parametrize("options", EVERY_CHOICE, ids="-".join)
def test_each_choice_of_scan_options(options):
    with opdef.Target("generic"):
        agrees(scan_with(options), A, B, ROW)


def test_all_scan_options_at_once(target):
    agrees(scan_with(OPTIONS), A, B, ROW)


@pytest.mark.parametrize("length", [0, 1])
@pytest.mark.parametrize("options", [(), ("initial",), ("initial", "exclusive", "reverse")])
def test_empty_and_single_steps(quick_target, length, options):
    agrees(scan_with(options), A[:, :length].copy(), B[:, :length].copy(), ROW)


def last_valid(early, late):
    return topi.where(late[1], late[0], early[0]), early[1] | late[1]


def running_softmax(early, late):
    top = topi.maximum(early[0], late[0])
    return top, early[1] * topi.exp(early[0] - top) + late[1] * topi.exp(late[0] - top)


SCANS = {
    "matrices": lambda a, b, s: topi.scanop((a, b, a * b, a - b), matrix_product, 0, 1),
    "captured": lambda a, b, s: topi.scanop(a, lambda x, y: x + y + s[0] * x * y, 0, 1),
    "captured-seeded": lambda a, b, s: topi.scanop(
        a, lambda x, y: x + y + s[0] * x * y, 0, 1, exclusive=True, initial=s, return_final=True
    ),
    "identity": lambda a, b, s: topi.scanop(a, lambda x, y: x + y - s[0], s[0], 1, exclusive=True),
    "final-only": lambda a, b, s: topi.cumprod(a, 0, return_final=True)[1],
    "with-bools": lambda a, b, s: topi.scanop((a, b > 0), last_valid, (0, False), 1),
    "first": lambda a, b, s: topi.scanop(a, lambda x, y: x, 0, 1),
    "last": lambda a, b, s: topi.scanop(a, lambda x, y: y, 0, 1, exclusive=True),
    "softmax": lambda a, b, s: topi.scanop((a, b), running_softmax, (-np.inf, 0), 1)[1],
    "broadcast": lambda a, b, s: opdef.linear_recurrence(s[:, None], b, s[0]),
    "same-twice": lambda a, b, s: opdef.linear_recurrence(a, a, axis=0),
    "flattened": lambda a, b, s: topi.cumprod(a.T, reverse=True),
    "chained": lambda a, b, s: opdef.logcumsumexp(opdef.cummax(opdef.cumsum(a, 0) * b, 1), 1),
}
REDUCTIONS = {
    "product": lambda a, b, s: topi.prod(a, 1),
    "apart": lambda a, b, s: topi.prod(a[:, :, None] + s, (0, 2), keepdims=True),
    "none": lambda a, b, s: topi.prod(a, ()),
    "tuple": lambda a, b, s: topi.reduce((a, b), affine, (1, 0)),
    "mixed": lambda a, b, s: topi.reduce((a, b), lambda x, y: (x[0] + y[0], x[1] * y[1]), (0, 1)),
    "captured": lambda a, b, s: topi.reduce(a, lambda x, y: x + y + s[0] * x * y, 0, 1),
    "extremes": lambda a, b, s: (topi.max(a, 0), topi.min(a * b), topi.mean(b, 1)),
    "empty": lambda a, b, s: (topi.reduce(a[:, :0], topi.add, s[0], 1), topi.prod(b[:0], 0)),
}


def two_delays(a, b, s):
    def step(state, x):
        y = topi.tanh(s[0] * x[0] + state[0])
        return (state[1] - x[1] * y, s[1] * y), (y, state[0] * x[0])

    return topi.recur(step, (s, 0.5), (a, b))


def counted(a, b, s):
    def step(state, x):
        return (state[0] + 1, state[1] * x + b[0, state[0]]), state[1]

    return topi.recur(step, (0, s), a, reverse=True)


RECURRENCES = {
    "two-delays": two_delays,
    "table": counted,
    "state-shown": lambda a, b, s: topi.recur(lambda h, x: (topi.sin(h * x),) * 2, s, a),
    "no-output": lambda a, b, s: topi.recur(lambda h, x: (h * x + 1, None), s[0], a, 0)[0],
    "stateless": lambda a, b, s: topi.recur(lambda h, x: (h, x * x), s, a)[1],
    "linear": lambda a, b, s: topi.recur(lambda h, x: (0.5 * h + x, None), s, a)[0],
    "empty": lambda a, b, s: topi.recur(lambda h, x: (h * x,) * 2, s, a[:, :0]),
}
LOOPS = {
    f"{kind}-{name}": fn
    for kind, cases in {"scan": SCANS, "reduce": REDUCTIONS, "recur": RECURRENCES}.items()
    for name, fn in cases.items()
}


@pytest.mark.sweep(6)
@pytest.mark.parametrize("name", LOOPS)
def test_loops(quick_target, name):
    agrees(LOOPS[name], A, B, ROW)


@pytest.mark.parametrize("name", mostly_slow(LOOPS, "reduce-product", "recur-state-shown"))
def test_each_kind_of_loop_on_every_target(target, name):
    agrees(LOOPS[name], A, B, ROW)


@pytest.mark.sweep(4)
@pytest.mark.parametrize("name", LOOPS)
def test_second_derivatives(name):
    def first(*arrays):
        result, pull = opdef.vjp(LOOPS[name], *arrays)
        return pull(result)

    with opdef.Target("generic"):
        agrees(first, A[:, :3].copy(), B[:, :3].copy(), ROW)


def test_a_product_is_right_at_zeros(target):
    x = np.array([[2.0, 0, 3, 4], [0, 5, 0, 7]])
    found = run(opdef.grad(summed(lambda x: opdef.cumprod(x, 1))), x)
    same(found, np.array([[1.0, 32, 0, 0], [6, 0, 0, 0]]))


def test_a_product_that_leaves_float32_has_a_gradient_where_that_fits(quick_target):
    x = np.array([1e-30, 1e-30, 1e30, 1e30, 2], "float32")
    wide = x.astype("float64")
    same(run(opdef.grad(opdef.prod), x), (wide.prod() / wide).astype("float32"), 1e-6)


def test_ties(quick_target):
    x = np.array([1.0, 1, 0, 1])
    same(run(opdef.grad(opdef.max), x), np.array([1, 1, 0, 1]) / 3, 1e-15)
    same(run(opdef.grad(lambda x: opdef.cummax(x)[-1]), x), np.array([0.25, 0.25, 0, 0.5]))
    both = opdef.grad(summed(opdef.maximum), (0, 1))
    same(run(both, x, np.ones(4)), (np.array([0.5, 0.5, 0, 0.5]), np.array([0.5, 0.5, 1, 0.5])))


def test_minus_infinity_gives_logcumsumexp_no_nan(quick_target):
    x = np.array([-np.inf, -np.inf, 0, 0])
    found = run(opdef.grad(lambda x: topi.sum(opdef.logcumsumexp(x)[2:])), x)
    same(found, np.array([0, 0, 1.5, 0.5]), 1e-12)


def test_nothing_crosses_a_reset(quick_target):
    x, reset = np.array([2, 3, np.nan, 5]), np.array([0, 0, 1, 0], bool)
    _, pull = opdef.vjp(lambda x, r: topi.cumprod(x, reset=r), *to_device((x, reset)))
    same(pull(to_device(np.array([1, 1, np.nan, 1])))[0][:2], np.array([4.0, 2]))


@pytest.mark.sweep(3)
@pytest.mark.parametrize("shape", [(1, 70_001, 1), (3, 300, 37)])
def test_long_scans_match_a_loop(quick_target, shape):
    a, b, g = 1 / (1 + np.exp(-normal(*shape) - 2)), normal(*shape, seed=1), normal(*shape, seed=2)
    a, b, g = (x.astype("float32") for x in (a, b, g))
    h, by_b = np.zeros(shape), g.astype("float64")
    for t in range(1, shape[1]):
        h[:, t] = a[:, t - 1] * h[:, t - 1] + b[:, t - 1]
        by_b[:, -1 - t] += a[:, -t] * by_b[:, -t]
    _, pull = opdef.vjp(lambda a, b: opdef.linear_recurrence(a, b, axis=1), *to_device((a, b)))
    same(pull(to_device(g)), ((h * by_b).astype("float32"), by_b.astype("float32")), 1e-4, 1e-4)


def test_the_backward_pass_of_a_scan_is_one_scan():
    @opdef.jit
    def both(a, b, g):
        h, pull = opdef.vjp(opdef.linear_recurrence, a, b)
        return h, pull(g)

    both(A, B, A)
    assert (both.num_kernels, both.explain().count(". scan"), both.arena_bytes) == (2, 2, 0)
