"""Ranges, repetitions, small linear algebra, random numbers and `watch`."""

import numpy as np
import pytest
from support import run, same, sample

import opdef
import topi
from opdef.ops import references

RNG = np.random.default_rng(0)
A, B = RNG.standard_normal((2, 4, 4), "float32"), RNG.standard_normal((2, 4, 3), "float32")
A[:, 0, 0] = 0  # Elimination with no pivoting would divide by this.
SPD = A @ A.mT + np.eye(4, dtype="float32")


def test_patterns(quick_target):
    def fn(x, lib):
        n = x.shape[0]
        ranges = lib.arange(n), lib.arange(n, -1, -2), lib.arange(0.1, 1, 0.3), lib.eye(n, 4, -1)
        return *ranges, lib.tile(x, (2, 1, 2)), lib.repeat(x, 2, 1), lib.triu(x, 1), lib.tril(x[0])

    x = sample((3, 2), "int8")
    same(run(opdef.jit(lambda x: fn(x, opdef)), x), fn(x, np))
    same(run(opdef.arange, 5, 2), np.arange(5, 2))


def test_arange_takes_numpy_numbers():
    def ranges():
        counted = topi.arange(np.int8(-100), np.int8(100), np.array(50))
        return counted, topi.arange(0, 1, np.float32(0.25))

    found = run(opdef.jit(lambda x: ranges()), np.zeros(1))
    same(found, (np.arange(-100, 100, 50), np.arange(0, 1, 0.25)))


def test_activations(quick_target):
    x = np.float32([-200, -1, 0, 0.5, 30])
    for name in ("relu", "gelu", "log_sigmoid"):
        expected = getattr(references, name)(x).astype("float32")
        same(run(getattr(opdef, name), x), expected, 1e-6)
    same(run(opdef.grad(lambda x: topi.relu(x).sum()), x), np.float32([0, 0, 0, 1, 1]))


@pytest.mark.sweep(2)
def test_solve_and_cholesky(target):
    same(run(opdef.solve, A, B), np.linalg.solve(A, B), 1e-3, 1e-5)
    same(run(opdef.cholesky, SPD), np.linalg.cholesky(SPD), 1e-4, 1e-6)


@pytest.mark.parametrize("dtype", ["float64", "complex128", "int32"])
@pytest.mark.parametrize("n", [0, 1, 5])
def test_solve_of_any_size_and_dtype(n, dtype):
    a = 9 * RNG.standard_normal((n, n)) + (1j * sample((n, n), "float64") if "x" in dtype else 0)
    a, b = a.astype(dtype), RNG.standard_normal(n)
    with opdef.Target("generic"):
        same(opdef.solve(a, b), np.linalg.solve(a, b), 1e-9)
        spd = a @ a.conj().T + np.eye(n)
        same(opdef.cholesky(np.tril(spd)), np.linalg.cholesky(spd), 1e-9)
        for lower, cut in ((True, np.tril), (False, np.triu)):
            same(opdef.solve_triangular(spd, b, lower), np.linalg.solve(cut(spd), b), 1e-9)


def test_a_bad_matrix_raises_as_in_numpy(quick_target):
    with pytest.raises(np.linalg.LinAlgError, match="solve: a matrix is singular"):
        run(opdef.solve, np.ones_like(A), B)
    with pytest.raises(opdef.LinAlgError, match="not positive definite"):
        run(opdef.cholesky, -SPD)
    with pytest.raises(opdef.TypeInferenceError, match="square matrix, got 4 by 3"):
        run(opdef.cholesky, B)


def test_the_gradients_of_solve_and_norm():
    a, b = A[0].astype("float64"), B[0, :, 0].astype("float64")
    x, g = np.linalg.solve(a, b), np.linalg.solve(a.T, np.ones(4))
    with opdef.Target("generic"):
        same(
            opdef.grad(lambda a, b: opdef.solve(a, b).sum(), (0, 1))(a, b),
            (-np.outer(g, x), g),
            1e-9,
        )
        same(opdef.grad(opdef.norm)(0 * b), 0 * b)
        same(opdef.vmap(opdef.solve)(A, B), np.linalg.solve(A, B), 1e-3)


def test_philox_gives_the_published_answer():
    # Random123's answer for a counter and a key of zeros begins 6627e8d5 e169c58d.
    assert opdef.random_uniform(0, (), "float64") == (0x6627E8D5E169C58D >> 11) / 2**53


def test_uniform_bits_are_the_same_on_every_target(target):
    seed = np.array([-3, 2**40 + 1])
    expected = references.random_uniform(seed, (3, 5), np.dtype("float32")).astype("float32")
    same(run(opdef.random_uniform, seed, (3, 5)), expected)


def test_random_numbers_fuse_and_have_their_distribution():
    @opdef.jit
    def moments(seed):
        z, u = opdef.random_normal(seed, 10**5), opdef.random_uniform(seed + 1, 10**5, "float16")
        return z.mean(), (z**2).mean(), (z**4).mean() / 3, u.astype(float).mean(), u.max()

    found = moments(5)
    np.testing.assert_allclose(found, [0, 1, 1, 0.5, 1], atol=0.03)
    assert found[4] < 1 and found[0] != moments(6)[0]
    total = opdef.jit(lambda seed: opdef.random_uniform(seed, 10**5).sum())
    assert abs(total(1) - 50_000) < 500 and total.arena_bytes < 10**5
    with pytest.raises(opdef.TypeInferenceError, match="seed: expected an integer"):
        moments(0.5)


def test_watch_sees_each_step_once_and_in_order(quick_target):
    seen = []

    def step(h, x):
        return topi.watch(h, seen.append) * 2 + x, None

    fn = opdef.jit(lambda x: topi.recur(step, 0.0, x, reverse=True)[0])
    for _ in range(2):
        same(run(fn, np.array([[1.0, 2, 3], [4, 5, 6]])), [17.0, 38])
    assert [x.tolist() for x in seen] == [[0, 0], [3, 6], [8, 17]] * 2


def test_watch_in_nested_loops_and_under_transforms():
    seen, x = [], np.array([[1.0, 2], [3, 4]])

    def inner(h, v):
        return h + topi.watch({"v": v}, lambda d: seen.append(d["v"].item()))["v"] ** 2, None

    def total(x):
        return topi.recur(lambda h, row: topi.recur(inner, h, row), 0.0, x, loop_ndim=1)[0]

    with opdef.Target("generic"):
        same(opdef.value_and_grad(total)(x), (30.0, 2 * x))
        assert seen == [1, 2, 3, 4]
        same(opdef.jvp(total, [x], [x])[1], 60.0)
        seen.clear()
        same(opdef.vmap(lambda row: topi.watch(row, seen.append) + 1)(x), x + 1)
        same(np.array(seen), x)
        with pytest.raises(opdef.TraceError, match="watch its result"):
            opdef.jit(lambda x: topi.scanop(x, lambda a, b: topi.watch(a) + b, 0))(x)
