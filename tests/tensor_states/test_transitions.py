"""Steps that multiply their state by a transition matrix, as papers write them, in chunks."""

from functools import partial, reduce

import numpy as np
import pytest
import torch
from support import run

import opdef
import topi
from topi.autodiff import chunks

K, V, STEPS = 6, 5, 37
at = np.arange(K)
# Each gives a matrix with a vector of gates on its diagonal.
DIAGONALS = {
    "eye": lambda w: topi.eye(w.shape[0], dtype=w.dtype) * w,
    "cast": lambda w: w[:, None] * topi.eye(len(w), dtype="int32").astype(w.dtype),
    "mask": lambda w: topi.where(topi.eye(K, dtype=bool), w, 0),
    "ranges": lambda w: topi.where(topi.arange(K)[:, None] != topi.arange(K), 0, w),
    "compute": lambda w: topi.compute((K, K), lambda i, j: topi.where(i == j, w[j], 0)),
}
PRODUCTS = {
    "left": lambda A, S: A @ S,
    "right": lambda A, S: (S.T @ A.T).T,
    "sum": lambda A, S: (A[:, :, None] * S).sum(1),
    "twice": lambda A, S: A @ (A.T @ S),
}


@pytest.fixture(autouse=True)
def _small(monkeypatch):
    monkeypatch.setattr(chunks, "_SHORTEST", 2)


def compared(mine, plain, product=PRODUCTS["left"]):
    """Check the gradients of a layer whose transition is `mine(w)` less an outer product."""

    def step(diagonal, S, x):
        q, a, b, w, v = x
        S = product(diagonal(w) - a[:, None] * b, S) + a[:, None] * v
        return S, q @ S

    def loss(S, *data):
        final, y = topi.recur(partial(step, mine), S, data, axis=0, loop_ndim=1)
        return (y * y).sum() + final.sum()

    rng = np.random.default_rng(0)
    shapes = (K, V), *[(STEPS, K)] * 4, (STEPS, V)
    inputs = [0.4 * rng.standard_normal(shape) for shape in shapes]
    leaves = [torch.tensor(x, requires_grad=True) for x in inputs]
    S, total = leaves[0], 0
    for x in zip(*leaves[1:]):
        S, y = step(plain, S, x)
        total = total + (y * y).sum()
    backward = opdef.jit(opdef.grad(loss, tuple(range(6))))
    for got, want in zip(run(backward, *inputs), torch.autograd.grad(total + S.sum(), leaves)):
        np.testing.assert_allclose(got, want, 1e-10, 1e-12)
    return backward.explain()


@pytest.mark.sweep(2)
@pytest.mark.parametrize("diagonal", DIAGONALS)
def test_each_spelling_of_a_diagonal(diagonal, cpu_target):
    assert "in chunks of 16 steps" in compared(DIAGONALS[diagonal], torch.diag)


@pytest.mark.sweep(3)
@pytest.mark.parametrize("product", PRODUCTS)
def test_each_spelling_of_the_product(product, quick_target):
    assert "in chunks of" in compared(DIAGONALS["eye"], torch.diag, PRODUCTS[product])


@pytest.mark.sweep(2)
def test_a_scalar_gate_stays_a_scalar(cpu_target):
    text = compared(lambda w: w[0] * topi.eye(K), lambda w: w[0] * torch.eye(K).double())
    assert "in chunks of 32 steps" in text


@pytest.mark.sweep(2)
@pytest.mark.parametrize(
    ("mine", "pattern"),
    [
        (lambda: topi.eye(K, k=1), np.eye(K, k=1)),
        (lambda: topi.eye(K)[::-1], np.eye(K)[::-1]),
        (lambda: topi.eye(K) + topi.eye(K, k=-1), np.eye(K) + np.eye(K, k=-1)),
        (lambda: topi.tril(topi.full((K, K), 0.5, "float64")), np.tril(np.full((K, K), 0.5))),
        (lambda: topi.triu(topi.full((K, K), 0.5, "float64")), np.triu(np.full((K, K), 0.5))),
        (lambda: (topi.arange(K)[:, None] - topi.arange(K)) % 4 == 0, (at[:, None] - at) % 4 == 0),
    ],
    ids=["shifted", "flipped", "two", "lower", "upper", "periodic"],
)
def test_another_pattern_is_no_diagonal(mine, pattern, cpu_target):
    text = compared(lambda w: mine() * w, lambda w: torch.tensor(pattern.copy()) * w)
    assert "step by step, as the step adds to its state a matrix" in text


@pytest.mark.sweep(2)
def test_an_identity_that_is_differentiated_gets_its_whole_gradient(cpu_target):
    def step(A, S, k):
        return A @ S + k[:, None] * k

    def total(A, S, keys):
        return topi.recur(lambda S, k: (step(A, S, k), None), S, keys, 0, loop_ndim=1)[0].sum()

    S, keys = np.split(np.random.default_rng(0).standard_normal((K + STEPS, K)), [K])
    by_identity = opdef.jit(lambda S, keys: opdef.grad(total)(topi.eye(K), S, keys))
    A = torch.eye(K, dtype=torch.float64, requires_grad=True)
    reduce(partial(step, A), torch.tensor(keys), torch.tensor(S)).sum().backward()
    np.testing.assert_allclose(by_identity(S, keys), A.grad, 1e-10)
