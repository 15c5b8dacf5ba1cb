"""A registered gradient of an operator with keyword-only inputs is used, or refused."""

import numpy as np
import pytest
from support import same

import opdef

X, W = np.array([1.0, 2]), np.array([3.0, 5])


@pytest.fixture
def scaled():
    @opdef.define
    def scaled(x, *, weights=None):
        return x if weights is None else x * weights

    return scaled


def slope(op, argnums=0):
    return opdef.grad(lambda x, w: opdef.sum(op(x, weights=w)), argnums)


def test_an_input_that_gets_no_gradient_is_refused(scaled):
    scaled.register_gradient(lambda attrs, xs, ys, gs, weights=None: -gs[0] * weights)
    same(slope(scaled)(X, W), -W)
    batched = opdef.vmap(lambda x, w: scaled(x, weights=w))
    same(slope(lambda x, weights: batched(x, weights))(X, W), -W)
    for op in (scaled, lambda x, weights: batched(x, weights)):
        with pytest.raises(opdef.GradientError, match="scaled leaves out a keyword-only input"):
            slope(op, 1)(X, W)


def test_keywords_may_be_collected(scaled):
    scaled.register_gradient(lambda attrs, xs, ys, gs, **named: -gs[0] * named["weights"])
    same(slope(scaled)(X, W), -W)


def test_a_gradient_that_cannot_take_an_input_is_refused(scaled):
    scaled.register_gradient(lambda attrs, xs, ys, gs: -gs[0])
    same(opdef.grad(lambda x: opdef.sum(scaled(x)))(X), -np.ones(2))
    same(scaled(X, weights=W), X * W)
    with pytest.raises(opdef.GradientError, match="give it the parameters .*cotangents, weights"):
        slope(scaled)(X, W)
