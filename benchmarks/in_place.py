"""States that are written in place, and updates, sums by key and `topk` within a step."""

from collections.abc import Iterator

import numba
import numpy as np
import onnx
import torch

import opdef
import topi
from benchmarks import peers
from benchmarks.harness import Case
from examples.gated_delta import gated_delta, random_inputs


def cases() -> Iterator[Case]:
    yield from map(_decoding, (1, 16))
    yield _on_tensors()
    yield _pool()
    yield from _in_steps()
    x = np.random.default_rng(0).standard_normal(4_000_000, "float32")
    for share in (2, 16, 32, 128):
        k = len(x) // share
        yield Case(
            f"topk of 4 million, k = n/{share}",
            lambda k=k: opdef.topk(x, k, largest=False),
            {"opdef's argsort": lambda k=k: _sorted_part(x, k)},
            target=1,
        )


def _sorted_part(x, k):
    order = opdef.argsort(x)[:k]
    return opdef.take(x, order), order


@numba.njit(parallel=True, fastmath=True)
def _numba_token(q, k, v, gate, beta, state, y):
    batch, _, heads, size = q.shape
    for series in numba.prange(batch * heads):
        b, h = series // heads, series % heads
        S, g, out, error = state[b, h], gate[b, 0, h], y[b, 0, h], np.zeros(size, q.dtype)
        for i in range(size):
            weight = k[b, 0, h, i] * g
            for j in range(size):
                error[j] += weight * S[i, j]
        for j in range(size):
            error[j], out[j] = beta[b, 0, h] * (v[b, 0, h, j] - error[j]), 0
        for i in range(size):
            key, query = k[b, 0, h, i], q[b, 0, h, i]
            for j in range(size):
                S[i, j] = g * S[i, j] + key * error[j]
                out[j] += query * S[i, j]
    return state, y


def _onnx_token(q, k, v, gate, beta, state):
    """ONNX Runtime's `LinearAttention`, with one buffer for the past and the present state."""
    flat = [x.reshape(*x.shape[:2], -1) for x in (q, k, v)]
    inputs = dict(zip("qkvsgb", (*flat, state, np.log(gate), beta)))
    outputs, helper, heads = {"y": np.empty_like(flat[2]), "t": state}, onnx.helper, q.shape[2]
    options = {"q_num_heads": heads, "kv_num_heads": heads, "update_rule": "gated_delta"}
    node = helper.make_node(
        "LinearAttention", [*inputs], [*outputs], domain="com.microsoft", scale=1.0, **options
    )
    declared = (
        [helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, x.shape) for n, x in some.items()]
        for some in (inputs, outputs)
    )
    opsets = [helper.make_opsetid("", 18), helper.make_opsetid("com.microsoft", 1)]
    graph = helper.make_graph([node], "token", *declared)
    session = peers.onnx_session(helper.make_model(graph, opset_imports=opsets, ir_version=9))
    binding = session.io_binding()
    for name, x in inputs.items():
        binding.bind_cpu_input(name, x)
    for name, x in outputs.items():
        binding.bind_output(name, "cpu", 0, x.dtype, x.shape, x.ctypes.data)
    return lambda: (session.run_with_iobinding(binding), inputs, outputs)


def _decoding(batch: int) -> Case:
    *token, state = (x.numpy() for x in random_inputs(batch, 1, 32, 128))
    token[3][:] = 1  # Or a state that takes one token for ever decays into subnormals.
    own, theirs = ((state.copy(), np.empty_like(token[2])) for _ in range(2))
    return Case(
        f"decoding one token in place, {batch}×32×128²",
        lambda: gated_delta(*token, own[0], out=own),
        {
            "Numba": lambda: _numba_token(*token, *theirs),
            "ONNX Runtime": _onnx_token(*token, state),
        },
        target=1,
    )


def _on_tensors() -> Case:
    *token, state = random_inputs(1, 1, 4, 64)
    token[3][:] = 1
    arrays = [x.numpy() for x in (*token, state.clone(), torch.empty_like(token[2]))]
    layer, out = opdef.to_torch(gated_delta), (state, torch.empty_like(token[2]))
    return Case(
        "decoding one token in place, 1×4×64², on torch tensors",
        lambda: layer(*token, state, out=out),
        {"Numba, on NumPy arrays": lambda: _numba_token(*arrays)},
    )


def _pool() -> Case:
    rng, slots = np.random.default_rng(0), np.array([200, 3])
    pool, theirs = np.zeros((2, 256, 32, 64, 64), "float32")
    states = rng.standard_normal((2, 32, 64, 64), "float32")
    written = opdef.jit(lambda pool, slots, states: pool.at[slots].set(states))
    return Case(
        "writing 2 slots of a pool of 256 states",
        lambda: written(pool, slots, states, out=pool),
        {"NumPy": lambda: theirs.__setitem__(slots, states) or theirs},
        target=1,
    )


def _in_steps() -> Iterator[Case]:
    """Each step is ten times as wide as that of its peer, which takes ten times as many."""

    def looped(step):
        return lambda x, i: topi.recur(lambda s, i: (step(s, i), None), x, i, 0, loop_ndim=1)[0]

    def gathered(x, i):
        return opdef.grad(lambda x: looped(lambda s, i: 0.5 * s + 0.25 * s[i])(x, i).sum())(x)

    steps = {
        "topk": looped(lambda s, i: s + 1e-3 * topi.topk(s, 8)[0].mean()),
        "scatter": looped(lambda s, i: topi.scatter(s, i, s * 0.5 + 1)),
        "sum(by=)": looped(lambda s, i: 0.5 * topi.sum(s, by=i, num_groups=s.shape[0]) + 1),
        "a gather's gradient": gathered,
    }
    rng = np.random.default_rng(0)
    wide, narrow = (
        (rng.random(n, "float32"), rng.integers(0, n, (500_000 // n, n))) for n in (5000, 500)
    )
    for name, fn in zip(steps, map(opdef.jit, steps.values())):
        yield Case(
            f"{name} in a step, 100 steps of 5,000",
            lambda fn=fn: fn(*wide),
            {"opdef, 1,000 steps of 500": lambda fn=fn: fn(*narrow)},
            expected=lambda fn=fn: fn(*wide),
        )
