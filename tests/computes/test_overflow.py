"""A scan is finite wherever the plain loop is, though its regrouped products overflow."""

import numpy as np
import pytest
from support import identical, run, same, to_device

import opdef
import topi


def plain_loop(a, b, reset=None):
    h, state = np.empty_like(b), 0
    with np.errstate(all="ignore"):
        for t in range(b.shape[-1]):
            restarts = t == 0 or (reset is not None and reset[..., t])
            state = h[..., t] = np.where(restarts, b[..., t], a[..., t] * state + b[..., t])
    return h


def compose(early, late):
    return early[0] * late[0], late[0] * early[1] + late[1]


def costly(early, late):
    """The same recurrence, with a gate that is held as its logarithm."""
    return early[0] + late[0], topi.exp(late[0]) * early[1] + late[1]


def hostile(shape, dtype, seed):
    """Huge gates wherever the state is 0, and mild ones elsewhere."""
    rng, huge = np.random.default_rng(seed), np.finfo(dtype).max ** 0.3
    a, b = rng.uniform(0.5, 1, shape).astype(dtype), rng.uniform(1, 2, shape).astype(dtype)
    for row in np.ndindex(shape[:-1]):
        edges = np.sort(rng.choice(shape[-1], 6, replace=False))
        for start, stop in edges.reshape(3, 2):
            a[row][start:stop], b[row][start:stop] = huge, 0
            a[row][start] = 0
    return a, b


def test_a_gate_just_above_one(target):
    n = 10**6 if target.kind == "llvm" else 20_000
    a, b = np.full(n, 1.01, "f4"), np.zeros(n, "f4")
    b[-5:] = 1
    h = run(opdef.linear_recurrence, a, b)
    assert not h[:-5].any() and h[-1] == pytest.approx(5.101005)


def test_huge_gates_on_zeros(target):
    zeros = np.zeros(100, "f4")
    same(run(opdef.linear_recurrence, np.full(100, 1e10, "f4"), zeros), zeros)


def test_a_tiny_state_survives_a_product_that_overflows(target):
    a, b = np.ones(300, "f4"), np.zeros(300, "f4")
    a[130:132], b[0] = 1e30, 1e-30
    same(run(opdef.linear_recurrence, a, b), plain_loop(a, b), rtol=1e-5)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("shape", [(37,), (9001,), (3, 700), (40, 150)])
def test_random_stretches_of_overflow(target, shape, dtype):
    for seed in range(2):
        a, b = hostile(shape, dtype, seed)
        same(run(opdef.linear_recurrence, a, b), plain_loop(a, b), rtol=1e-4)


@pytest.mark.parametrize("binop", [compose, costly])
def test_a_users_scan_and_reduction(target, binop):
    @opdef.jit
    def everything(a, b, reset):
        pair = (a if binop is compose else topi.log(a), b)
        identity = (int(binop is compose), 0)
        shifted, final = topi.scanop(pair, binop, identity, exclusive=True, return_final=True)
        restarted = topi.scanop(pair, binop, identity, reset=reset)
        return shifted[1], final[1], topi.reduce(pair, binop, identity)[1], restarted[1]

    a, b = hostile((5000,), "float32", 3)
    reset = np.random.default_rng(0).random(5000) < 0.002
    h = plain_loop(a, b)
    expected = np.append(np.float32(0), h[:-1]), h[-1], h[-1], plain_loop(a, b, reset)
    same(run(everything, a, b, reset), expected, rtol=1e-4)


def test_a_true_overflow_and_a_nan_stay(target):
    a, b = np.full((2, 3000), 0.999, "f4"), np.ones((2, 3000), "f4")
    a[0, 1000:1010], b[1, 2000] = 1e10, np.nan
    h, expected = run(opdef.linear_recurrence, a, b), plain_loop(a, b)
    same(np.isfinite(h), np.isfinite(expected))
    same(h[np.isfinite(h)], expected[np.isfinite(h)], rtol=1e-4)


def test_in_place(target):
    a, b = hostile((3000,), "float32", 4)
    expected, b = plain_loop(a, b), to_device(b)
    same(opdef.linear_recurrence(to_device(a), b, out=b), expected, rtol=1e-4)


def test_threads_change_no_bit():
    a, b = hostile((600_000,), "float32", 5)
    before, results = opdef.get_num_threads(), []
    try:
        for count in (1, 2, 3):
            opdef.set_num_threads(count)
            results.append(opdef.linear_recurrence(a, b))
    finally:
        opdef.set_num_threads(before)
    assert np.isfinite(results[0]).all()
    for other in results[1:]:
        identical(other, results[0])


def test_the_gradient_is_finite_too(target):
    a, b = np.full(2000, 1e10, "f4"), np.zeros(2000, "f4")
    found = run(opdef.grad(lambda a, b: opdef.linear_recurrence(a, b)[2], 1), a, b)
    same(found, np.append([1e20, 1e10, 1], b[3:]).astype("f4"), rtol=1e-6)
