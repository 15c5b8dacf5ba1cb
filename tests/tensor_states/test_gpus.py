"""Tensor states on the GPU back ends: a thread or a block a series, and each kind of memory."""

import numpy as np
import pytest
from core_steps import CASES, Case, arrays, expected, ours
from support import WGPU, identical, run, same, sample, target_fixture, to_device

import opdef
import topi
from topi.gpu import teams
from topi.wgsl import scheduling

SMALL = {"B": 2, "T": 3, "H": 2, "K": 5, "V": 37}

gpu = target_fixture(["emulator", WGPU, "gpu"])


def slow_but(*quick):
    return [pytest.param(x, marks=[pytest.mark.slow] * (x not in quick)) for x in CASES]


@pytest.mark.sweep(2)
@pytest.mark.parametrize("name", slow_but("gated delta", "kalman", "scanned", "picked"))
def test_results(name, gpu):
    inputs = arrays(CASES[name], **SMALL | ({"K": 2} if name == "kalman" else {}))
    same(run(ours(CASES[name]), *inputs), expected(CASES[name], inputs)[0], 1e-9, 1e-9)


@pytest.mark.sweep(2)
@pytest.mark.parametrize("name", slow_but("gated delta"))
def test_gradients(name, gpu):
    inputs = arrays(CASES[name], "float32", **SMALL | {"T": 19, "H": 1})
    _, seeds, gradients = expected(CASES[name], inputs, reverse=True)
    _, pull = opdef.vjp(ours(CASES[name], reverse=True), *to_device(tuple(inputs)))
    same(pull(to_device(seeds)), gradients, 2e-3, 2e-3)


@pytest.mark.sweep(12)
@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("name", [x for x in CASES if x != "kalman"])
def test_random_core_shapes(name, seed, gpu):
    rng = np.random.default_rng([seed, len(name)])
    rows, columns = rng.choice([1, 7, 32, 33, 64, 100, 128, 150], 2)
    inputs = arrays(CASES[name], B=2, T=3, H=1, K=int(rows), V=int(columns))
    same(run(ours(CASES[name]), *inputs), expected(CASES[name], inputs)[0], 1e-8, 1e-8)


@pytest.mark.sweep(2)
def test_a_series_on_several_blocks_is_resumed_in_a_later_dispatch(gpu, monkeypatch):
    monkeypatch.setattr(teams, "_FULL_TEAM", 1024)
    monkeypatch.setattr(scheduling, "_spans", lambda n, *_: [(k, k + 1) for k in range(n)])
    case = CASES["gated delta"]
    inputs = arrays(case, B=2, T=3, H=1, K=35, V=70)
    same(run(ours(case), *inputs), expected(case, inputs)[0], 1e-9, 1e-9)


@pytest.mark.sweep(2)
def test_series_of_different_lengths_on_several_blocks(gpu):
    def step(S, x):
        S = S + x[0][:, None] * x[1]
        return S, x[0] @ S

    def loop(S, k, v, lengths):
        return topi.recur(step, S, (k, v), axis=1, loop_ndim=2, length=lengths)

    k, v, lengths = (
        sample((3, 4, 40), "float64"),
        sample((3, 4, 64), "float64"),
        np.array([4, 0, 2]),
    )
    real = (np.arange(4) < lengths[:, None])[..., None]
    states = np.cumsum((k * real)[..., None] * v[:, :, None], 1)
    wanted = states[:, -1], np.einsum("btk,btkv->btv", k * real, states)
    same(run(opdef.jit(loop), 0 * states[:, 0], k, v, lengths), wanted, 1e-9, 1e-9)


def test_a_masked_term_of_a_product_adds_nothing_even_if_it_is_nan(gpu):
    def step(S, x):
        S = topi.where(x[:, :, None] > 0, x[:, :, None] * S, 0).sum(1)
        return S, ()

    S, x = sample((9, 40), "float64"), sample((1, 9, 9), "float64")
    S[2], x[0, :, 2], x[0, 5] = np.nan, -1, -1
    last, _ = run(opdef.jit(lambda S, x: topi.recur(step, S, x, axis=0, loop_ndim=1)), S, x)
    same(last, np.maximum(x[0], 0) @ np.nan_to_num(S), 1e-9, 1e-9)
    assert not np.signbit(last[5]).any()


def test_a_state_too_large_for_shared_memory(gpu, monkeypatch):
    monkeypatch.setattr(teams, "MAX_SCRATCH_BYTES", 1 << 17)  # So that slots are used again.
    case = Case(lambda m, s, x: ((s[0].T * x[0],), (s[0].sum(0),)), "BKK", "BTK")
    inputs = arrays(case, B=3, T=2, K=83)
    same(run(ours(case), *inputs), expected(case, inputs)[0], 1e-9, 1e-9)


def test_one_thread_a_series_gives_the_bits_of_a_block(gpu, monkeypatch):
    case = CASES["scanned"]
    inputs = arrays(case, "float32", B=3, T=2, V=45)
    by_blocks = run(ours(case), *inputs)
    monkeypatch.setattr(teams, "_MANY_SERIES", 1)
    identical(run(ours(case), *inputs), by_blocks)


def test_small_dtypes_and_bounds_checks(gpu):
    def step(state, x):
        counts, seen = state
        counts = counts + counts[x % 60] * seen.astype("int8")
        return (counts, seen ^ (counts > 0)), (counts * 0.5).astype("float16").max()

    @opdef.jit
    def loop(counts, seen, x):
        return topi.recur(step, (counts, seen), x, axis=0, loop_ndim=1)

    state, x = (sample(59, "int8"), sample(59, "bool")), sample((4, 59), "uint16")
    (last, tops), wanted = run(loop, *state, x), []
    for row in x:
        state, top = step(state, row)
        wanted.append(top)
    same((*last, tops), (*state, np.array(wanted)))
    with pytest.raises(opdef.BoundsError):
        run(loop, *state, x + np.uint16(59))
