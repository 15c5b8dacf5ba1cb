"""logsumexp, activations, padding and the like: what a reference in `opdef.check` does not show."""

import numpy as np
import pytest
from support import executors, function_of, run, same, sample

import opdef
import topi

special = pytest.importorskip("scipy.special")
INF = np.inf


def test_logsumexp_and_its_gradient_under_infinities(target):
    x = np.array([[-INF, -INF, -INF], [-INF, 1, 2], [1000, 1000, -INF], [-1e4, -INF, -1e4]])
    same(run(opdef.logsumexp, x, axis=1), special.logsumexp(x, 1), 1e-15)
    same(run(opdef.logsumexp, np.array([INF, 0, -INF])), np.float64(INF))
    same(run(opdef.logsumexp, np.zeros((2, 0)), axis=1), np.full(2, -INF))
    expected = np.vstack([np.zeros(3), special.softmax(x[1:], 1)])
    same(run(opdef.grad(lambda x: opdef.logsumexp(x, 1).sum()), x), expected, 1e-15)
    twice = opdef.grad(lambda x: opdef.logsumexp(opdef.logsumexp(x, 1)))
    same(run(twice, x), special.softmax(x), 1e-13)


def test_lgamma_and_its_gradient(target):
    x = np.array([-7.3, -0.5, 1e-8, 0.25, 1, 2, 9.5, 1e6])
    same(run(opdef.lgamma, x), special.gammaln(x), 1e-14)
    same(run(opdef.grad(lambda x: opdef.lgamma(x).sum()), x), special.digamma(x), 1e-13)


def test_activations_keep_their_tails(quick_target):
    x = np.array([-700.0, -40, 0, 40, 800])
    same(run(opdef.softplus, x), np.logaddexp(x, 0), 1e-14)
    same(run(opdef.silu, x), x * special.expit(x), 1e-14)
    same(run(opdef.grad(lambda x: opdef.softplus(x).sum()), x), special.expit(x), 1e-14)


def test_no_gradient_passes_stop_gradient(target):
    x = sample(5, "f4")
    same(run(opdef.grad(lambda x: (x * opdef.stop_gradient(x)).sum()), x), x)


@pytest.mark.parametrize("mode", ["constant", "edge", "wrap", "reflect", "symmetric"])
def test_pad_wider_than_the_input(quick_target, mode):
    for shape, width in [((3, 2), ((7, 0), (1, 9))), ((1, 4), (2, 3))]:
        x = sample(shape, "i2")
        same(run(opdef.pad, x, pad_width=width, mode=mode), np.pad(x, width, mode))


@pytest.mark.parametrize("shift, axis", [(7, None), (-9, 1), ((1, 2), (0, 0)), (2, (0, -1))])
def test_roll(quick_target, shift, axis):
    x = sample((3, 4), "f4")
    same(run(opdef.roll, x, shift=shift, axis=axis), np.roll(x, shift, axis))


def test_widths_and_shifts_may_be_sizes(quick_target):
    def moved(x, *, library=topi):
        return library.pad(x, ((0, x.shape[1]), (1, 1))), library.roll(x, x.shape[0], 1)

    x = sample((3, 4), "f4")
    same(run(opdef.jit(moved), x), moved(x, library=np))


def test_methods_of_tensors_and_expressions(quick_target):
    def summary(x):
        return x.sum(), x.mean(0), x.max(axis=1, keepdims=True), np.min(x, axis=-1)

    x = sample((2, 4), "f4")
    same(run(opdef.define(summary), x), summary(x))
    for module in executors(function_of(summary, x)):
        same(run(module, x), summary(x))


def test_full_takes_symbolic_sizes(quick_target):
    @opdef.define
    def sevens(x):
        return topi.full((x.shape[0], 2), 7, "int16"), topi.full(3, -INF, x.dtype)

    same(run(sevens, sample(3, "f4")), (np.full((3, 2), 7, "i2"), np.full(3, -INF, "f4")))


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda x: opdef.pad(x, -1), "pad_width: expected 0 or more, got -1"),
        (lambda x: opdef.pad(x, (1, 2, 3)), "pad_width: expected an int, a pair"),
        (lambda x: opdef.pad(x[:0], 1, "edge"), "axis 0 is empty"),
        (lambda x: opdef.stack([x, x[:1]]), r"tensors\[1\]: expected size 2 on axis 0, got 1"),
        (lambda x: opdef.roll(x, (1, 2, 3), (0, 1)), "expected one for each of the shifts"),
        (lambda x: opdef.moveaxis(x, (0, 1), 0), "expected as many axes as source"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(opdef.OpdefError, match=message):
        call(sample((2, 3), "f4"))
