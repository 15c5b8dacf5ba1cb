"""Values near the ends of the float range, where chunks must give way to the plain loop."""

import numpy as np
import pytest
import torch
from support import run, seeds

import opdef
import topi
from examples import linear_layers as layers
from opdef.runtime.specialization import Specialization


@pytest.fixture
def reruns(monkeypatch):
    """The cautious specializations that calls have asked for."""
    found, cautious = [], Specialization.cautious

    def noted(*args):
        found.append(cautious(*args))
        return found[-1]

    monkeypatch.setattr(Specialization, "cautious", noted)
    return found


def case(step):
    """The inputs of `step` on one series of 70 tokens, and then the cotangents of its results."""
    inputs = layers.random_inputs(step, 1, 70, 1, 32)
    return [x.numpy() for x in (*inputs, torch.randn(1, 70, 1, 32), torch.randn_like(inputs[0]))]


def backward(step):
    return opdef.jit(lambda *xs: opdef.vjp(layers.layer(step), *xs[:-2])[1](xs[-2:]))


def plain_gradients(step, arrays):
    leaves = [torch.tensor(x, requires_grad=True) for x in arrays[:-2]]
    results, cotangents = layers.plain_loop(step, *leaves), [*map(torch.tensor, arrays[-2:])]
    return [g.numpy() for g in torch.autograd.grad(results, leaves, cotangents)]


def close_at_each_step(found, expected):
    """Each token has its own tolerance, so that a huge gradient hides no error in a tiny one."""
    for got, want in zip(found, expected, strict=True):
        scale = np.abs(want).max(tuple(range(2, want.ndim)), keepdims=True)
        assert np.isfinite(want).all() and (np.abs(got - want) <= 2e-3 * scale + 1e-36).all()


def gates_overflow(S, q, k, v, gate, dy, dS):
    S[:], gate[0, 2], gate[0, 3:5], k[0, 2:4], dy[0, 4:], dS[:] = 0, 1e-30, 1e20, 0, 0, 0


def gates_underflow_and_grow_back_in_later_chunks(S, q, k, v, gate, dy, dS):
    S *= 1e9
    gate[:], gate[0, :2], k[:] = 2.5, 1e-23, 0


def gates_underflow_and_grow_back_a_little(S, q, k, v, gate, dy, dS):
    S *= 1e9
    gate[:], gate[0, :2], gate[0, 40:43], k[:] = 1, 1e-23, 10, 0


def gates_grow_and_shrink_within_the_last_chunk(S, q, k, v, gate, dy, dS):
    S[:], k[0, :66], gate[0, 65:70, 0] = 0, 0, 1e-19
    gate[0, 65:67] = 1e20
    dy[0, 66:] *= 1e-19


def a_huge_state_decays(S, q, k, v, gate, dy, dS):
    S *= 1e30
    gate[0, 5:7], k[:] = 1e-25, 0


def queries_times_keys_overflow(S, q, k, v, gate, dy, dS):
    for x, scale in ((q, 1e25), (k, 1e25), (v, 1e-25), (dy, 1e-25)):
        x *= scale


def a_huge_cotangent_decays(S, q, k, v, gate, dy, dS):
    gate[0, 5:7], dy[0, :20], dS[:] = 1e-25, 0, 0
    dy *= 1e30


def a_huge_final_cotangent_decays(S, q, k, v, gate, dy, dS):
    gate[0, 66:68], dy[:] = 1e-25, 0
    dS *= 1e30


SPOILERS = [
    *(gates_overflow, gates_underflow_and_grow_back_in_later_chunks, a_huge_state_decays),
    *(queries_times_keys_overflow, a_huge_cotangent_decays, a_huge_final_cotangent_decays),
    *(gates_underflow_and_grow_back_a_little, gates_grow_and_shrink_within_the_last_chunk),
]


@pytest.mark.sweep(2)
@pytest.mark.parametrize("width", ["scalar", "vector"])
@pytest.mark.parametrize("spoil", SPOILERS, ids=lambda spoil: spoil.__name__)
def test_extreme_values_give_the_gradients_of_the_plain_loop(spoil, width, quick_target):
    step, arrays = (layers.gla if width == "vector" else layers.retnet), case(layers.gla)
    arrays[4] = arrays[4] if width == "vector" else arrays[4][..., 0].copy()
    spoil(*arrays)
    gradients = backward(step)
    close_at_each_step(run(gradients, *arrays), plain_gradients(step, arrays))
    assert "too large for chunks" in gradients.explain()


@pytest.mark.parametrize("seed", seeds(1, 12))
def test_random_magnitudes(seed):
    step, rng = [layers.gated_delta, layers.kimi_delta][seed % 2], np.random.default_rng(seed)
    gradients, compared = backward(step), 0
    for _ in range(12):
        arrays = case(step)
        for k in rng.choice([1, 3, 4, 6], 2):  # The queries, values, gates and cotangents.
            first = rng.integers(68)
            arrays[k][:, first : first + 2] *= 10.0 ** rng.integers(-17, 9)
        expected = plain_gradients(step, arrays)
        if all(np.isfinite(g).all() for g in expected):
            found, compared = gradients(*arrays), compared + 1
            close_at_each_step(found[:4], expected[:4])
    assert compared > 6


@pytest.mark.sweep(1)
def test_tiny_gates_a_few_large_ones_and_any_padding_stay_in_chunks(reruns):
    def step(S, x):
        return layers.gated_delta(S, *x)

    def layer(S, *data):
        return topi.recur(step, S, data, axis=1, loop_ndim=3, length=np.array([[50]]))[::-1]

    arrays = case(layers.gated_delta)
    arrays[4][0, 3:9, 0] = 0, 1e-30, 1e-30, 3, 3, -1
    short = [x[:, :50].copy() if x.shape[1] == 70 else x for x in arrays]
    for x in arrays[1:-1]:
        x[:, 50:60], x[:, 60:] = np.nan, 1e38
    found = opdef.jit(lambda *xs: opdef.vjp(layer, *xs[:-2])[1](xs[-2:]))(*arrays)
    close_at_each_step(
        [g[:, :50] for g in found[:4]], plain_gradients(layers.gated_delta, short)[:4]
    )
    assert not reruns


@pytest.mark.sweep(1)
def test_a_rerun_sees_the_inputs_that_out_overwrites(reruns):
    step, arrays = layers.gla, case(layers.gla)
    a_huge_state_decays(*arrays)
    expected, v = plain_gradients(step, arrays), arrays[3].copy()

    def halved_and_by_queries(S, q, k, v, gate, *cotangents):
        half = 0.5 * v
        by_queries = opdef.vjp(layers.layer(step), S, q, k, 2 * half, gate)[1](cotangents)[1]
        return half, by_queries

    opdef.jit(halved_and_by_queries)(*arrays, out=(arrays[3], arrays[1]))
    close_at_each_step([arrays[3], arrays[1]], [v / 2, expected[1]])
    assert len(reruns) == 1


@pytest.mark.slow
@pytest.mark.ci
def test_a_module_runs_again_with_the_values_that_it_was_built_with(reruns):
    step, arrays, scale = layers.gla, case(layers.gla), np.ones((), "float32")
    a_huge_state_decays(*arrays)

    @opdef.define
    def by_queries(S, q, k, v, gate, dy, dS):
        return scale * opdef.vjp(layers.layer(step), S, q, k, v, gate)[1]((dy, dS))[1]

    xs = [opdef.var(f"x{k}", x.shape, x.dtype) for k, x in enumerate(arrays)]
    module = opdef.build(opdef.Function(xs, by_queries(*xs)), "llvm")
    scale += 1
    expected = plain_gradients(step, arrays)[1]
    for given in (arrays, [*arrays[:3], np.asfortranarray(arrays[3]), *arrays[4:]]):
        reruns.clear()
        close_at_each_step([module(*given)], [expected])
        assert reruns


def errors(found, expected):
    """The relative error of each gradient as a whole."""
    pairs = [(got.astype("float64"), want) for got, want in zip(found, expected, strict=True)]
    return np.array([np.linalg.norm(got - want) / np.linalg.norm(want) for got, want in pairs])


def as_accurate_as_the_plain_loop(step, arrays, found):
    exact = plain_gradients(step, [x.astype("float64") for x in arrays])
    assert (errors(found, exact) <= 4 * errors(plain_gradients(step, arrays), exact)).all()


@pytest.mark.sweep(3)
@pytest.mark.parametrize("strength", [8, 32])
@pytest.mark.parametrize("step", [layers.gated_delta, layers.mamba2, layers.kimi_delta])
def test_gates_that_multiply_to_subnormals_stay_in_chunks(step, strength, reruns):
    arrays = case(step)
    arrays[4] = np.exp(-strength * np.random.default_rng(0).random(arrays[4].shape, "float32"))
    as_accurate_as_the_plain_loop(step, arrays, backward(step)(*arrays))
    assert not reruns


@pytest.mark.sweep(2)
@pytest.mark.parametrize(
    "scales",
    [
        {6: 1e-35, 7: 1e-35},
        {0: 1e-18, 3: 1e-18, 6: 1e-18, 7: 1e-18},
        {0: 1e-35, 3: 1e-35},
        {6: 0, 7: 1e-33},
        {4: 1e-30, 6: 1e-6, 7: 1e-6},
        {6: 1e-34 * (np.arange(70) == 69)[:, None, None], 7: 0},
        {0: 1e-34, 3: 0},
    ],
    ids=["cotangents", "products", "values", "final cotangent", "gates", "last token", "state"],
)
def test_gradients_that_are_all_tiny_keep_their_digits(scales):
    step, arrays = layers.gated_delta, case(layers.gated_delta)
    for k, scale in scales.items():
        arrays[k] *= scale
    found, exact = backward(step)(*arrays), plain_gradients(step, [x.astype("f8") for x in arrays])
    for k in (k for k, g in enumerate(exact) if g.any()):
        assert errors([found[k]], [exact[k]]) < 1e-5


@pytest.mark.sweep(2)
@pytest.mark.parametrize("faded", ["earlier tokens", "final state"])
def test_a_cotangent_that_has_faded_in_places_stays_in_chunks(faded, reruns):
    step, arrays = layers.gated_delta, case(layers.gated_delta)
    arrays[7] *= 1e-32
    if faded == "earlier tokens":
        arrays[6][:, :66] *= 1e-32
    as_accurate_as_the_plain_loop(step, arrays, backward(step)(*arrays))
    assert not reruns


@pytest.mark.sweep(1)
def test_a_tiny_series_beside_an_ordinary_one_keeps_its_digits():
    step = layers.retnet
    inputs = [x.numpy() for x in layers.random_inputs(step, 2, 70, 1, 32)]
    arrays = [*inputs, inputs[3].copy(), 0 * inputs[0]]
    arrays[-2][1] *= 1e-36
    exact = plain_gradients(step, [x.astype("float64") for x in arrays])
    found = backward(step)(*arrays)
    assert (errors([g[1] for g in found[:4]], [g[1] for g in exact[:4]]) < 1e-5).all()


@pytest.mark.sweep(1)
def test_the_formulas_of_a_step_keep_subnormals():
    def step(S, q, k, v, gate):
        """The squares of a tiny key are subnormal."""
        return layers.retnet(S, q, k / (k * k).sum() ** 0.5, v, gate)

    arrays = case(layers.retnet)
    arrays[2][:, 40] *= 5e-19
    exact = plain_gradients(step, [x.astype("float64") for x in arrays])
    by_values = opdef.jit(lambda *xs: backward(step)(*xs)[3])
    assert errors([by_values(*arrays)], [exact[3]]) < 1e-5


DECAYS = {
    "none": lambda S, gates: S,
    "scalar": lambda S, gates: S * gates[0],
    "rows": lambda S, gates: S * gates[:, None],
    "columns": lambda S, gates: S * gates,
    "both": lambda S, gates: (S * gates[:, None]) * gates,
}
WRITTEN = {
    "plain": lambda read, v: v,
    "linear": lambda read, v: v + read / 64,
    "curved": lambda read, v: v + read / (64 + read),
}


def faint_case(rng):
    """Positive inputs and cotangents of any magnitude, so few that single terms show."""
    arrays = [rng.uniform(0.5, 1, x.shape) for x in case(layers.gla)]
    for k, x in enumerate(arrays):
        shape = x.shape[:2] + (1, 1)
        exponents = rng.choice([-33, -22, -12, -3, 0, 0, 0 if k == 4 else 4], shape)
        chosen = rng.random(shape) < (0.65 if k in (0, 6) else 0.15)
        x *= np.where(chosen, 10.0 ** (exponents - rng.random(shape)), k == 4)
    return [x.astype("float32") for x in arrays]


@pytest.mark.sweep(2)
@pytest.mark.parametrize("written", WRITTEN)
@pytest.mark.parametrize("decay", DECAYS)
def test_no_term_that_the_plain_loop_keeps_is_lost_to_underflow(decay, written, reruns):
    def step(S, q, k, v, gates):
        S = DECAYS[decay](S, gates)
        S = S + k[:, None] * WRITTEN[written](k @ S, v)
        return S, q @ S + 0 * gates

    # Either form may round a read to a subnormal, which a large key then multiplies twice.
    noise = 1e-43 if written == "plain" else 1e-36
    gradients, rng = backward(step), np.random.default_rng(0)
    for _ in range(20):
        arrays, before = faint_case(rng), len(reruns)
        found, exact = gradients(*arrays), plain_gradients(step, [x.astype("f8") for x in arrays])
        for got, plain, want in zip(found, plain_gradients(step, arrays), exact, strict=True):
            allowed = 1e-4 * abs(want) + 4 * abs(plain - want) + noise
            assert len(reruns) > before or (abs(got - want) <= allowed).all()
    assert len(reruns) < 4


@pytest.mark.sweep(2)
@pytest.mark.parametrize("step", [layers.retnet, layers.gla], ids=["scalar", "vector"])
def test_a_large_state_outlasts_gates_whose_product_underflows(step, reruns):
    S, q, k, _, gate, dy, _ = arrays = case(layers.gla)
    arrays[4] = gate = gate if step is layers.gla else gate[..., 0].copy()
    S[:], q[:], k[:], gate[:], dy[:] = 1e6, 0.01, 0, 1, 10
    gate[0, :2] = 1e-23
    by_queries = backward(step)(*arrays)[1]
    np.testing.assert_allclose(by_queries[0, 1:], 32 * 10 * 1e6 * 1e-46, 1e-5)
    assert not reruns


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["reverse", "forward"])
@pytest.mark.parametrize("step", [layers.gated_delta, layers.rwkv7], ids=["scalar", "vector"])
def test_second_derivatives_keep_their_digits_past_a_zero_gate(step, mode, reruns):
    arrays = case(step)
    arrays[4][0, 3:6, 0] = 0
    S, q, k, v, gate, *rest = arrays
    direction = 1e-20 * np.random.default_rng(0).standard_normal(gate.shape, "float32")

    def by_gates(gate):
        return opdef.vjp(layers.layer(step), S, q, k, v, gate, *rest[:-2])[1](tuple(rest[-2:]))[4]

    def second(gate, direction):
        if mode == "forward":
            return opdef.jvp(by_gates, (gate,), (direction,))[1]
        return opdef.vjp(by_gates, gate)[1](direction)[0]

    def loss(gate):
        given = [torch.tensor(x).double() for x in arrays]
        results = layers.plain_loop(step, *given[:4], gate, *given[5:-2])
        return sum((y * dy).sum() for y, dy in zip(results, given[-2:]))

    wide = (torch.tensor(x).double() for x in (gate, direction))
    exact = torch.autograd.functional.vhp(loss, *wide)[1].numpy()
    assert errors([opdef.jit(second)(gate, direction)], [exact]) < 1e-5
    assert not reruns
