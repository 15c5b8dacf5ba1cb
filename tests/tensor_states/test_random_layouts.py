"""Random steps and random row chains, whose layouts on a GPU nobody chose, against `generic`."""

import random

import numpy as np
import pytest
from support import WGPU, run, same, unavailable

import opdef
import topi

pytestmark = pytest.mark.sweep(20)

SIZES = [2, 9, 32, 33, 48, 64, 70, 128]

# Each gives a new matrix (K, V), column (K,) or row (V,), from one of each.
MOVES = [
    lambda S, k, v: (S * k[:, None] + v, k, v),
    lambda S, k, v: (S + k[:, None] * v, k, v),
    lambda S, k, v: (S, k, v + k @ S),
    lambda S, k, v: (S, k + S @ v, v),
    lambda S, k, v: (S, k, v * S.max(0)),
    lambda S, k, v: (S, k * (k * k).mean(), v),
    lambda S, k, v: (S * S.mean(), k, v),
    lambda S, k, v: (topi.where(v < S, S, k[:, None]), k, v),
    lambda S, k, v: (S, k, v + (S > 0).sum(0)),
    lambda S, k, v: (S + S[::-1], k, v),
    lambda S, k, v: (S, k, v + S[0]),
    lambda S, k, v: (S, k, v + S[opdef.argmax(k)]),
    lambda S, k, v: (S, opdef.concatenate([k[1:], k[:1]]), v),
    lambda S, k, v: (opdef.cumsum(S, 0), k, v),
    lambda S, k, v: (S.at[1].set(v), k, v),
]

# Each gives a new tensor from two of one shape.
WALKS = [
    lambda x, y: opdef.softmax(x + y),
    lambda x, y: x - opdef.mean(x * y, -1, keepdims=True),
    lambda x, y: x / (1 + opdef.max(abs(y), -1, keepdims=True)),
    lambda x, y: x * y[0] + y[..., :1],
    lambda x, y: x + opdef.sum(y > x, -1, keepdims=True),
    lambda x, y: x[..., ::-1] + opdef.min(x, -1, keepdims=True),
    lambda x, y: opdef.log_softmax(x) * y[:, :1],
]


@pytest.fixture(params=["cuda -device=emulator", WGPU, pytest.param("cuda", marks=pytest.mark.gpu)])
def agrees(request):
    if reason := unavailable(request.param):
        pytest.skip(reason)

    def compare(fn, shapes):
        inputs = [np.random.default_rng(k).standard_normal(x) / 4 for k, x in enumerate(shapes)]
        with opdef.Target("generic"):
            wanted = opdef.jit(fn)(*inputs)
        with opdef.Target(request.param):
            same(run(opdef.jit(fn), *inputs), wanted, 1e-8, 1e-8)

    return compare


@pytest.mark.parametrize("seed", range(40))
def test_a_random_step(agrees, seed):
    rng = random.Random(seed)
    moves = rng.choices(MOVES, [3] * 5 + [1] * (len(MOVES) - 5), k=rng.randint(2, 5))
    rows, columns = rng.choices(SIZES, k=2)

    def step(state, x):
        S, k, v = state[0], state[1] + x[0], x[1]
        for move in moves:
            S, k, v = move(S, k, v)
        return (S / 2, k / 2), v

    def loop(S, n, k, v):
        return topi.recur(step, (S, n), (k, v), axis=1, loop_ndim=2, reverse=seed % 3 == 0)

    agrees(loop, [(2, rows, columns), (2, rows), (2, 3, rows), (2, 3, columns)])


@pytest.mark.parametrize("seed", range(20))
def test_a_random_chain(agrees, seed):
    rng = random.Random(seed)
    walks, length = rng.choices(WALKS, k=rng.randint(1, 3)), rng.choice([1, 3, 17, 100, 600, 2500])

    def chain(x, y):
        for walk in walks:
            x, y = walk(x, y), x
        return x, opdef.sum(y, -1)

    agrees(chain, [(rng.choice([1, 3]), rng.choice([1, 7]), length)] * 2)
