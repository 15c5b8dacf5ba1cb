"""The implementation that was chosen is differentiated, unless its gradient might be another."""

import numpy as np
import pytest
from support import same

import opdef
import topi


def with_implementation(compute, implementation):
    op = opdef.define(name="implemented")(compute)

    @op.register_strategy("cpu")
    def _(attrs, input_types, out_type, target):
        strategy = opdef.OpStrategy()
        strategy.add_implementation(implementation, name="implemented.other")
        return strategy

    return op


def test_the_backward_pass_is_that_of_the_implementation():
    def through_a_matrix(a, b):
        return opdef.softmax(a[:, None] + b).sum(0) * b

    op = with_implementation(through_a_matrix, lambda a, b: a.shape[0] * opdef.softmax(b) * b)
    slope = opdef.jit(opdef.grad(lambda a, b: op(a, b).sum(), 1))
    a, b = np.random.default_rng(0).random((2, 200))
    expected = slope(a, b, target="generic")
    assert slope.arena_bytes > 200 * a.nbytes
    same(slope(a, b), expected, 1e-10)
    assert slope.arena_bytes < 10 * a.nbytes


def _bisected_root(x):
    def step(low, width):
        return topi.where((low + width) ** 2 < x[0], low + width, low), None

    return topi.recur(step, 0.0, 0.5 ** np.arange(-2, 50))[0].reshape(1)


def _reversed(x):
    flipped = opdef.define(name="flipped")(lambda x: x * 1)
    flipped.register_gradient(lambda attrs, inputs, outputs, cotangents: -cotangents[0])
    return flipped(x)


def _calls_a_registered_gradient_on_scalars(x):
    return topi.compute(x.shape, lambda i: -_reversed(-x[i]))


@pytest.mark.parametrize(
    ("compute", "implementation", "slope"),
    [
        (lambda x: topi.sqrt(x), _bisected_root, 0.25),
        (lambda x: x * 1, lambda x: topi.rint(x * 2**40) / 2**40, 1),
        (lambda x: x * (x - 4), lambda x: topi.where(x == 4, 0, x * (x - 4)), 4),
        (lambda x: x * topi.stop_gradient(x), lambda x: x * x, 4),
        (_reversed, lambda x: x * 1, -1),
        (lambda x: x * 1, _reversed, 1),
        (lambda x: x * 1, _calls_a_registered_gradient_on_scalars, 1),
    ],
)
def test_otherwise_it_borrows_the_gradient_of_the_compute(compute, implementation, slope):
    op = with_implementation(compute, implementation)
    same(opdef.grad(lambda x: op(x).sum())(np.array([4.0])), np.float64([slope]))
