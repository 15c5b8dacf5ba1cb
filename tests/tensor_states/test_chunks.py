"""The chunked form of a matrix recurrence, against plain loops in PyTorch."""

import math
import random

import numpy as np
import pytest
import torch
from support import identical, run, same, seeds

import opdef
import topi
from examples import linear_layers as layers
from opdef.runtime.report import launches
from topi.autodiff import chunks
from topi.cpu import objects
from topi.cpu.backend import CpuBackend

LIGHT = layers.gated_delta, layers.mamba2


@pytest.fixture
def small(monkeypatch):
    """Take chunks for small states too, which run quickly on every target."""
    monkeypatch.setattr(chunks, "_SHORTEST", 2)


def ours(layer, inputs, cotangents):
    """The gradients of `layer`, and what `explain` says of them."""
    backward = opdef.jit(lambda y, final, *xs: opdef.vjp(layer, *xs)[1]((y, final)))
    return run(backward, *(x.numpy() for x in (*cotangents, *inputs))), backward.explain()


def theirs(loop, inputs, cotangents, dtype=torch.float64):
    """The results of `loop` and their gradients."""
    leaves = [x.detach().to(dtype).requires_grad_() for x in inputs]
    results = loop(*leaves)
    weights = [g.to(dtype) for g in cotangents]
    found = torch.autograd.grad(results, leaves, weights, materialize_grads=True)
    return [x.detach().numpy() for x in results], [g.numpy() for g in found]


def close(actual, expected, tolerance=2e-5):
    for got, want in zip(actual, expected, strict=True):
        np.testing.assert_allclose(got, want, 0, tolerance * np.abs(want).max(), equal_nan=False)


def case(step, length=70, size=6, heads=2):
    """The inputs of `step`, cotangents for its results, and its plain loop."""
    inputs = layers.random_inputs(step, 2, length, heads, size)
    cotangents = torch.randn(2, length, heads, size), torch.randn_like(inputs[0])
    return inputs, cotangents, lambda *xs: layers.plain_loop(step, *xs)


def scheduled(step, **options):
    """The operator of `step`, with a schedule on the CPU and on CUDA."""

    def compute(matrix, q, k, v, gate, beta):
        final, y = topi.recur(
            lambda S, x: step(S, *x), matrix, (q, k, v, gate, beta), axis=1, loop_ndim=3
        )
        return y, final

    op = opdef.define(compute)
    for key, module in (("cpu", topi.cpu), ("cuda", topi.cuda)):

        @op.register_strategy(key)
        def _(attrs, inputs, out_type, target, module=module):
            strategy = opdef.OpStrategy()
            strategy.add_implementation(compute, name="mine", schedule=module.Schedule(**options))
            return strategy

    return op


@pytest.mark.sweep(3)
@pytest.mark.parametrize("step", layers.STEPS, ids=lambda step: step.__name__)
def test_gradients_are_as_accurate_as_those_of_the_plain_loop(step):
    inputs, cotangents, loop = case(step, size=32)
    found, text = ours(layers.layer(step), inputs, cotangents)
    assert "its backward pass runs in chunks of" in text
    exact, plain = (theirs(loop, inputs, cotangents, x)[1] for x in (torch.float64, torch.float32))
    for got, want, usual in zip(found, exact, plain):
        assert np.linalg.norm(got - want) <= 4 * np.linalg.norm(usual - want)


@pytest.mark.sweep(12)
@pytest.mark.parametrize("step", [*LIGHT, layers.rwkv7], ids=lambda step: step.__name__)
def test_every_target(step, target, small):
    inputs, cotangents, loop = case(step)
    found, text = ours(layers.layer(step), inputs, cotangents)
    assert "in chunks of" in text
    close(found, theirs(loop, inputs, cotangents)[1])


@pytest.mark.sweep(6)
@pytest.mark.parametrize("step", [layers.gated_delta, layers.kimi_delta], ids=["scalar", "vector"])
@pytest.mark.parametrize("length", [1, 16, 37])
def test_extreme_gates_and_short_chunks(step, length):
    (matrix, q, k, v, gate, beta), cotangents, loop = case(step, length)
    choices = torch.tensor([0, 1e-30, 1, 1.5, -1, 0.9, 3])
    inputs = matrix, q, k, v, choices[torch.randint(7, gate.shape)], beta
    layer, (results, gradients) = (
        scheduled(step, algorithm="chunked", tile=8),
        theirs(loop, inputs, cotangents),
    )
    close(layer(*(x.numpy() for x in inputs)), results)
    close(ours(layer, inputs, cotangents)[0], gradients)


@pytest.mark.sweep(6)
@pytest.mark.parametrize("step", [*LIGHT, layers.kimi_delta], ids=lambda step: step.__name__)
def test_a_nan_reaches_no_earlier_token(step):
    inputs, (dy, dfinal), loop = case(step, 45, 32)
    dy[:, 37:], dfinal[:] = 0, 0
    (y, _), gradients = theirs(loop, inputs, (dy, dfinal))
    layer = scheduled(step, algorithm="chunked")
    for spoiled in range(1, len(inputs)):
        given = [x.clone() for x in inputs]
        given[spoiled][:, 37] = torch.nan
        found = layer(*(x.numpy() for x in given))[0]
        close([found[:, :37]], [y[:, :37]])
        np.testing.assert_array_equal(np.isnan(found), loop(*given)[0].isnan())
        close(ours(layer, given, (dy, dfinal))[0], gradients)


@pytest.mark.sweep(2)
@pytest.mark.parametrize("step", [layers.gated_delta, layers.gla], ids=["scalar", "vector"])
def test_more_tokens_need_no_more_code_and_a_state_in_sixteen(step):
    backward = opdef.jit(lambda y, final, *xs: opdef.vjp(layers.layer(step), *xs)[1]((y, final)))
    sources, scratch = set(), []
    for length in (64, 320):
        inputs, cotangents, loop = case(step, length, size=32)
        found = backward(*(x.numpy() for x in (*cotangents, *inputs)))
        close(found, theirs(loop, inputs, cotangents)[1])
        sources.add(backward.source())
        kernels = [(CpuBackend().source(x.kernel, n), n) for x, n in launches(*backward._latest())]
        scratch.append(max(objects._scratch_bytes(text, [1, 1, 1, *n]) for text, n in kernels))
    assert len(sources) == 1 and backward.arena_bytes < found[1].nbytes // 2
    assert 0 < scratch[1] - scratch[0] <= 1.1 * (320 - 64) / 16 * found[0][0, 0].nbytes


def test_chunks_are_derived_once_and_for_sizes_that_agree(monkeypatch, small):
    derived, in_chunks = [], chunks.in_chunks
    monkeypatch.setattr(chunks, "in_chunks", lambda *xs: derived.append(1) or in_chunks(*xs))
    inputs, cotangents, loop = case(layers.retnet, 9)
    with opdef.Target("generic"):
        close(
            ours(layers.layer(layers.retnet), inputs, cotangents)[0],
            theirs(loop, inputs, cotangents)[1],
        )
        assert len(derived) == 1
        with pytest.raises(opdef.TypeInferenceError, match="do not broadcast"):
            ours(
                layers.layer(layers.retnet), [*inputs[:3], inputs[3][:, :8], inputs[4]], cotangents
            )


@pytest.mark.parametrize(
    "after",
    [
        lambda g, k, rate: k - rate * g,
        lambda g, k, rate: g / math.sqrt(k.shape[1]),
        lambda g, k, rate: g + sum(range(k.shape[1])) + k.shape[0].bit_length(),
    ],
    ids=["broadcast", "float", "int"],
)
def test_code_after_a_gradient_may_broadcast_or_ask_for_a_size(after):
    def loss(k, v, S):
        return topi.recur(
            lambda S, x: (S + x[0][:, None] * x[1], x[0] @ S), S, (k, v), 0, loop_ndim=1
        )[1].sum()

    k, v, S, rate = (np.random.default_rng(0).random(x) for x in ((5, 3), (5, 3), (3, 3), (1, 3)))
    with opdef.Target("generic"):
        whole = opdef.jit(lambda k, v, S, rate: after(opdef.grad(loss)(k, v, S), k, rate))
        same(whole(k, v, S, rate), after(opdef.grad(loss)(k, v, S), k, rate), 1e-12)


def delta(S, x):
    return layers.gated_delta(S, *x)


@pytest.mark.sweep(12)
@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("heads", [1, 2])
def test_lengths(reverse, heads, small, quick_target):
    inputs, cotangents, plain = case(layers.gated_delta, heads=heads)
    inputs, cotangents = ([x[: 1 + (heads > 1)] for x in some] for some in (inputs, cotangents))
    lengths = [21, 69][: len(inputs[0])]

    def layer(matrix, *data):
        length = np.array(lengths)[:, None]
        return topi.recur(delta, matrix, data, 1, reverse, loop_ndim=3, length=length)[::-1]

    def loop(matrix, *data):
        def turned(x):
            return x.flip(1) if reverse else x

        rows = [
            plain(matrix[[b]], *(turned(x[[b], :n]) for x in data)) for b, n in enumerate(lengths)
        ]
        ys = [torch.nn.functional.pad(turned(y), (0, 0, 0, 0, 0, 70 - y.shape[1])) for y, _ in rows]
        return torch.cat(ys), torch.cat([final for _, final in rows])

    for x in (*inputs[1:], cotangents[0]):
        x[0, 21:] = torch.nan
    found, text = ours(opdef.jit(layer), inputs, cotangents)
    assert "in chunks of" in text
    close(found, theirs(loop, inputs, cotangents)[1])


@pytest.mark.sweep(6)
@pytest.mark.parametrize("num_groups", [None, 4])
def test_a_nan_reaches_no_other_packed_sequence(num_groups, small):
    (matrix, *inputs), (dy, _), plain = case(layers.gated_delta)
    edges = [0, 5, 6, 50, 70]
    keys = np.repeat(np.arange(4), np.diff(edges))[None, :, None]

    def loss(dy, *data):
        start, by = topi.full((1, 1, 1, 6, 6)[not num_groups :], 0, "float32"), keys
        _, y = topi.recur(delta, start, data, axis=1, loop_ndim=3, by=by, num_groups=num_groups)
        return (y * dy).sum()

    def loop(*data):
        pieces = zip(*(x.split(np.diff(edges).tolist(), 1) for x in data))
        return [torch.cat([plain(0 * matrix.double(), *piece)[0] for piece in pieces], 1)]

    expected, others = theirs(loop, inputs, [dy])[1], np.r_[0:5, 6:70]
    backward = opdef.jit(opdef.grad(loss, (1, 2, 3, 4, 5)))
    close(backward(dy.numpy(), *(x.numpy() for x in inputs)), expected)
    assert "in chunks of" in backward.explain()
    for x in inputs:
        x[:, 5] = torch.nan
    found = backward(dy.numpy(), *(x.numpy() for x in inputs))
    close([g[:, others] for g in found], [g[:, others] for g in expected])


def random_step(seed):
    """A step of random decays, reads, writes and resets, in random spellings and either layout."""
    rng = random.Random(seed)
    moves = [*rng.choices(["decay", "read", "write", "reset"], [3, 3, 2, 1], k=4), "write", "read"]
    rng.shuffle(moves)
    turned, picks = rng.random() < 0.5, [[rng.randrange(60) for _ in range(3)] for _ in moves]

    def step(state, ks, vs, cs, maths=topi):
        S, small = state
        S, read = S.T if turned else S, vs[0]
        for move, (i, j, way) in zip(moves, picks):
            k, v, c = ks[i % 3], vs[j % 3], cs[i % 3]
            if move == "decay":
                gate = maths.sigmoid([c, k[:, None], v, small][way % 4] + 2)
                S = S * gate if j % 2 else S / (2 - gate)
            elif move == "read":
                read = [k @ S, (k[:, None] * S).sum(0), S.T @ k, (c * S.T * k).sum(-1)][way % 4]
            elif move == "write":
                w = [v, c * (v - read), v - read * c, maths.tanh(read), read * v][way % 5]
                S = S + k[:, None] * w if j % 2 else S - (w[:, None] * k).T * c
            else:
                S = maths.where(c > 0.4, 0 * c, S) if way % 2 else maths.where(c < 0.4, S, 0.0)
        small = 0.5 * small + (cs[0] if "decay" in moves else read.sum())
        return (S.T if turned else S, small), read * small

    return step, turned


@pytest.mark.parametrize("seed", [23, *seeds(0, 23), *seeds(0, 150)[24:]])
def test_random_steps(seed, small, cpu_target):
    (step, turned), reverse = random_step(seed), seed % 3 == 0
    torch.manual_seed(seed)
    shapes = (2, 5, 7)[:1] + (5, 7)[:: 1 - 2 * turned], (2, 37, 3, 5), (2, 37, 3, 7), (2, 37, 3)
    inputs = [0.3 * torch.randn(shape, dtype=torch.float64) for shape in shapes]
    cotangents = torch.randn(2, 37, 7).double(), torch.randn_like(inputs[0])

    def layer(matrix, *data):
        start = matrix, topi.zeros_like(matrix[:, 0, 0])
        (final, _), y = topi.recur(lambda s, x: step(s, *x), start, data, 1, reverse, loop_ndim=2)
        return y, final

    def loop(matrix, *data):
        state, ys = (matrix, 0 * matrix[:, 0, 0]), {}
        for t in range(37)[:: -1 if reverse else 1]:
            state, ys[t] = torch.vmap(step)(state, *(x[:, t] for x in data), maths=torch)
        return torch.stack([ys[t] for t in range(37)], 1), state[0]

    found, text = ours(opdef.jit(layer), inputs, cotangents)
    close(found, theirs(loop, inputs, cotangents)[1], 1e-11)
    assert "in chunks of" in text


@pytest.mark.sweep(2)
@pytest.mark.parametrize(
    ("update", "reason"),
    [
        (lambda S, k: topi.tanh(S) + k[:, None] * k, "other than by a decay, a read or a write"),
        (lambda S, k: S + (k @ S)[:, None] * k, "a gate, a query or a key depends on a read"),
        (lambda S, k: S + (S @ k)[:, None] * (k @ S), "along both of its axes"),
        (lambda S, k: S + topi.exp(k[:, None] - k), "a matrix that is not an outer product"),
        (lambda S, k: S * (k[:, None] + k) + k[:, None] * k, "a gate is a matrix"),
        (lambda S, k: S * k, "does not both keep its matrix state and write to it"),
    ],
)
def test_explain_says_what_stood_in_the_way(update, reason):
    def loss(matrix, keys):
        return topi.recur(lambda S, k: (update(S, k), None), matrix, keys, 0, loop_ndim=1)[0].sum()

    backward = opdef.jit(opdef.grad(loss))
    with opdef.Target("generic"):
        backward(*np.zeros((2, 32, 32), "float32"))
    assert "its backward pass goes step by step, as" in backward.explain()
    assert reason in backward.explain()


@pytest.mark.sweep(3)
def test_a_schedule_forces_steps(quick_target, small):
    inputs, cotangents, loop = case(layers.gated_delta, 9)
    found, text = ours(scheduled(layers.gated_delta, algorithm="sequential"), inputs, cotangents)
    close(found, theirs(loop, inputs, cotangents)[1])
    assert ("as its schedule asks for that" in text) == ("mine" in text)


@pytest.mark.sweep(1)
def test_explain_says_when_forced_chunks_gave_way():
    inputs, _, loop = case(layers.gated_delta, 20)
    inputs[4][:, 3:5] = 2000
    op = scheduled(layers.gated_delta, algorithm="chunked")
    layer = opdef.jit(lambda *xs: op(*xs))
    close(layer(*(x.numpy() for x in inputs)), [x.numpy() for x in loop(*inputs)])
    assert "it goes step by step, as a value is NaN or too large" in layer.explain()


def test_chunks_that_cannot_apply_are_refused():
    inputs = [x.numpy() for x in case(layers.gated_delta)[0]]
    layer = scheduled(lambda S, q, *_: (topi.tanh(S), q @ S), algorithm="chunked")
    with pytest.raises(opdef.DispatchError, match=r"cannot apply: the step uses its matrix state"):
        layer(*inputs)
    with pytest.raises(opdef.DispatchError, match="no loop has a matrix"):
        opdef.jit(lambda x: topi.cpu.cumsum(x, schedule=topi.cpu.Schedule(algorithm="chunked")))(
            inputs[4]
        )
    with pytest.raises(opdef.DispatchError, match="only 'chunked' takes a tile under 64"):
        topi.cpu.Schedule(algorithm="tiled", tile=16)
    with pytest.raises(opdef.DispatchError, match="no other option than tile"):
        topi.cpu.Schedule(algorithm="chunked", lanes=8)


@pytest.mark.sweep(3)
@pytest.mark.parametrize("step", layers.STEPS, ids=lambda step: step.__name__)
def test_blocks_of_columns_keep_the_bits_of_single_steps(step):
    matrix, *data = (x.numpy() for x in layers.random_inputs(step, 1, 70, 1, 128))
    layer = layers.layer(step)
    y, _ = layer(matrix, *data)
    assert "in blocks of 64" in layer.explain()
    identical(layer(matrix, *(x[:, :9] for x in data))[0], y[:, :9])
    assert "in blocks of" not in layer.explain()


@pytest.mark.sweep(6)
@pytest.mark.parametrize("step", [layers.gated_delta, layers.rwkv7], ids=["delta", "rwkv7"])
def test_the_gradient_of_one_series_in_blocks(step, quick_target):
    inputs = layers.random_inputs(step, 1, 70, 1, 128)
    cotangents = torch.randn(1, 70, 1, 128), torch.randn_like(inputs[0])
    found, text = ours(layers.layer(step), inputs, cotangents)
    assert "in blocks of" in text and "in chunks of" in text
    close(found, theirs(lambda *xs: layers.plain_loop(step, *xs), inputs, cotangents)[1])


@pytest.mark.sweep(2)
@pytest.mark.parametrize(
    ("step", "splits"),
    [
        (lambda S, v, w, xp: (0.5 * S + v * w, S), True),
        (lambda S, v, w, xp: (xp.maximum(S, v) - w, v.sum()), True),
        (lambda S, v, w, xp: (S + w[:, 0][(v > 0) * 1], S[0]), True),
        (lambda S, v, w, xp: (S + v[::-1], S[0]), False),
        (lambda S, v, w, xp: (0.5 * S[:, ::-1] + v, S[0]), False),
        (lambda S, v, w, xp: (S + v, S.max(1)), False),
        (lambda S, v, w, xp: (S + v * xp.arange(128), S[0]), False),
    ],
)
def test_only_an_axis_that_is_never_mixed_is_cut(step, splits):
    rng = np.random.default_rng(0)
    state, data, w = (rng.standard_normal((n, 128)) for n in (8, 64, 8))
    layer = opdef.jit(
        lambda S, data, w: topi.recur(lambda S, v: step(S, v, w, topi), S, data, 0, loop_ndim=1)
    )
    found, ys = layer(state, data, w), []
    for v in data:
        state, y = step(state, v, w, np)
        ys.append(y)
    same(found, (state, np.stack(ys)), 1e-12, 1e-12)
    assert ("in blocks of" in layer.explain()) == splits


@pytest.mark.sweep(4)
@pytest.mark.parametrize("where", ["key", "write", "matrix", "stopped"])
def test_a_step_keeps_its_registered_gradients(where, small):
    @opdef.define
    def rounded(x):
        return topi.rint(8 * x) / 8

    rounded.register_gradient(lambda attrs, inputs, outputs, cotangents: (0.5 * cotangents[0],))

    def step(S, q, k, v, gate, beta, own=rounded, stop=topi.stop_gradient):
        S, k = gate * (own(S) if where == "matrix" else S), own(k) if where == "key" else k
        error = beta * (v - k @ (stop(S) if where == "stopped" else S))
        S = S + k[:, None] * (own(error) if where == "write" else error)
        return S, q @ S

    def plain(*xs):
        return step(*xs, lambda x: x / 2 + ((8 * x).round() / 8 - x / 2).detach(), torch.detach)

    inputs, cotangents = ([x.double() for x in xs] for xs in case(layers.gated_delta, 20)[:2])
    found, text = ours(layers.layer(step), inputs, cotangents)
    close(found, theirs(lambda *xs: layers.plain_loop(plain, *xs), inputs, cotangents)[1])
    assert ("in chunks of" in text) == (where in ("key", "write"))


@pytest.mark.slow
@pytest.mark.parametrize("of_gradient", [False, True])
def test_tune_tries_both_forms(of_gradient, tmp_path, monkeypatch):
    monkeypatch.setenv("OPDEF_CACHE_DIR", str(tmp_path))

    @opdef.define
    def attention(matrix, q, k, v):
        step = layers.linear_attention
        return topi.recur(lambda S, x: step(S, *x), matrix, (q, k, v), axis=1, loop_ndim=3)[1]

    inputs = [x.numpy() for x in case(layers.linear_attention, size=32)[0]]
    backward = opdef.jit(opdef.grad(lambda *xs: attention(*xs).sum(), 2))
    report = str(opdef.tune(backward if of_gradient else attention, *inputs))
    assert f"algorithm={'sequential' if of_gradient else 'chunked'}" in report
    assert "failed" not in report


@pytest.mark.sweep(6)
@pytest.mark.parametrize("step", layers.STEPS, ids=lambda step: step.__name__)
def test_bfloat16_through_pytorch(step):
    inputs = layers.random_inputs(step, 1, 40, 2, 32, torch.bfloat16)
    found = layers.with_gradients(opdef.to_torch(layers.layer(step)), inputs)
    expected = layers.with_gradients(lambda *xs: layers.plain_loop(step, *xs), inputs)
    close(*([x.detach().float().numpy() for x in xs] for xs in (found, expected)), 0.02)


@pytest.mark.slow
def test_a_gradient_of_a_gradient(small):
    inputs, _, loop = case(layers.gated_delta, 20)
    inputs, layer = [x.double().requires_grad_() for x in inputs], layers.layer(layers.gated_delta)
    first = opdef.grad(lambda *xs: (layer(*xs)[0] ** 2).sum(), 2)
    second = opdef.grad(lambda *xs: (first(*xs) ** 2).sum(), (2, 4))
    (by_keys,) = torch.autograd.grad(loop(*inputs)[0].square().sum(), inputs[2], create_graph=True)
    expected = torch.autograd.grad(by_keys.square().sum(), inputs[2:5:2])
    close(second(*(x.detach().numpy() for x in inputs)), [x.numpy() for x in expected], 1e-9)
