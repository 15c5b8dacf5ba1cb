"""Small products that a step concatenates, whose stores LLVM merges."""

import numpy as np

import opdef
import topi


def step(p, h, concatenate, repeat):
    both = concatenate([h @ p @ h.T + np.eye(2), h @ p], 1)
    reduced = repeat(both)
    return p - reduced[:, 2:].T @ h, reduced


def test_pieces_that_are_stored_out_of_order():
    rng = np.random.default_rng(0)
    start, h = rng.random((2, 4, 4)) / 9, rng.random((2, 4)) / 9

    def eliminated(m, k):
        column = topi.compute((2, 1), lambda i, _: m[i, k])
        return m - column * topi.compute((1, 6), lambda _, j: m[k, j]), None

    @opdef.jit
    def ours(start, h, steps):
        def twice(m):
            return topi.recur(eliminated, m, topi.arange(2), loop_ndim=1)[0]

        def each(p, _):
            return step(p, h, topi.concatenate, twice)

        return topi.recur(each, start, steps, 1, loop_ndim=2)

    def twice(m):
        for k in range(2):
            m = m - m[:, k, None] * m[k]
        return m

    expected = start.copy()
    for _ in range(3):
        expected = np.stack([step(p, h, np.concatenate, twice)[0] for p in expected])
    np.testing.assert_allclose(ours(start, h, np.ones((2, 3)))[0], expected)
