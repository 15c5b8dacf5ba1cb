"""`topi.as_size`, beside NumPy with Python ints."""

import numpy as np
import pytest
from support import run, same

import opdef
import topi

X = np.float32([3, 5, -1, 4, 0, 2])


@opdef.jit
def sized(x, k):
    n = topi.as_size(k)
    return x[:n] + topi.full((n,), 1, "float32"), x[n:], topi.topk(x, n)[0]


def test_slices_fills_and_the_greatest(target):
    for k in (2, 0, 6):
        expected = X[:k] + 1, X[k:], np.sort(X)[::-1][:k]
        same(run(sized, X, np.array(k, "int32")), expected)
    with pytest.raises(opdef.BoundsError, match="as_size: expected 0 or more"):
        run(sized, X, np.array(-1, "int32"))


def test_a_shape_from_the_data(quick_target):
    rows = opdef.jit(lambda x: x.reshape(topi.as_size((x > 2).sum()), -1))
    same(run(rows, X), X.reshape(3, 2))
    with pytest.raises(opdef.TypeInferenceError, match="cannot reshape 6 elements"):
        run(rows, X + 1)


def test_derivatives_and_batches(quick_target):
    def head(x, k):
        return x[: topi.as_size(k)] ** 2

    k = np.array(2)
    same(run(opdef.grad(lambda x, k: head(x, k).sum()), X, k), 2 * X * (np.arange(6) < 2))
    same(run(opdef.jit(lambda x, k: opdef.jvp(head, (x, k), (x, None))[1]), X, k), 2 * X[:2] ** 2)
    same(run(opdef.vmap(head, (0, None)), X.reshape(2, 3), k), X.reshape(2, 3)[:, :2] ** 2)
    with pytest.raises(opdef.UnsupportedError, match="a size that depends on data may differ"):
        run(opdef.vmap(head), X.reshape(2, 3), np.array([1, 2]))


def test_an_operator_that_uses_it_has_a_type_and_passes_its_check():
    @opdef.define(reference=lambda x: x[: (x > 0).sum()])
    def front(x):
        return x[: topi.as_size((x > 0).sum())]

    assert opdef.infer_type(front(opdef.var("x", (6,)))).shape == (opdef.Any,)
    assert opdef.check(front, x=X, targets=["generic"])


def test_a_size_that_is_known_needs_no_wait():
    half = opdef.jit(lambda x: x[: topi.as_size(x.shape[0] // 2)])
    same(half(X), X[:3])
    assert half.num_kernels == 1


@pytest.mark.parametrize(
    ("fn", "message"),
    [
        (lambda x, k: x[:k], "topi.as_size makes a size"),
        (lambda x, k: x.reshape(k, -1), "topi.as_size makes a size"),
        (lambda x, k: topi.topk(x, k), "topi.as_size makes a size"),
        (lambda x, k: topi.as_size(x), r"expected one integer, got a Tensor\[\(6,\), float32"),
    ],
)
def test_errors(fn, message):
    with pytest.raises(opdef.TypeInferenceError, match=message):
        opdef.jit(fn)(X, np.array(2))
