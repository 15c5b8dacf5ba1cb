"""Linear-attention layers, beside the same layers chunked by hand in PyTorch, and ONNX Runtime.

Run as a program, it gives each layer's first gradient, its memory, and both passes over one.
"""

import time
from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
from onnx import TensorProto, helper

import opdef
import topi
from benchmarks import by_hand, other_layers, peers
from benchmarks.harness import Case, duration, interleaved
from examples import linear_layers as layers
from opdef.runtime.report import launches
from topi.cpu import objects
from topi.cpu.backend import CpuBackend

STEPS = layers.rwkv7, layers.kimi_delta, layers.gated_delta, layers.mlstm, layers.mamba2
SOURCES = dict.fromkeys(STEPS, layers) | dict.fromkeys(other_layers.STEPS, other_layers)


def cases() -> Iterator[Case]:
    for heads, size in ((8, 64), (4, 128)):
        for step, source in SOURCES.items():
            inputs = source.random_inputs(step, 2, 1024, heads, size)
            yield _beside_chunks(step, inputs, f"2 × 1,024 × {heads}, state {size}²")
        yield _beside_onnx(heads, size)
    for step in layers.gated_delta, layers.mamba2:
        # Real models start with such gates. Within a chunk they multiply to subnormals.
        *others, gate, beta = layers.random_inputs(step, 2, 1024, 8, 64)
        inputs = *others, torch.exp(-8 * torch.rand_like(gate)), beta
        yield _beside_chunks(step, inputs, "2 × 1,024 × 8, state 64², gates down to e⁻⁸")
    yield _packed()
    yield from _one_series()


def _beside_chunks(step, inputs, setting: str) -> Case:
    chunked = {n: partial(getattr(by_hand, step.__name__), size=n) for n in (32, 64)}
    theirs = {f"PyTorch by {n}": _both_passes(x, inputs) for n, x in chunked.items()}
    ours = _both_passes(opdef.to_torch(layers.layer(step)), inputs)
    # In float32 the peer's gradient by a small gate loses digits, as it divides by that gate.
    exact = _both_passes(chunked[64], [x.double() for x in inputs])
    name = f"{step.__name__}, {setting}, both passes"
    return Case(name, ours, theirs, 2.5, expected=exact, rtol=1e-3, atol=5e-3)


def _packed() -> Case:
    """Five sequences, each with its own states. Their lengths suit the peer, which cannot pad."""
    lengths = [320, 704, 64, 512, 448]
    keys = np.repeat(np.arange(5), lengths)[None, :, None]
    state, *data = layers.random_inputs(layers.gated_delta, 1, 2048, 4, 128)
    inputs = [state[:, None].repeat(1, 5, 1, 1, 1), *data]

    def step(S, x):
        return layers.gated_delta(S, *x)

    def ours(S, q, k, v, gate, beta):
        data = q, k, v, gate, beta
        return topi.recur(step, S, data, axis=1, loop_ndim=3, by=keys, num_groups=5)[::-1]

    def theirs(S, *data):
        pieces = zip(S.unbind(1), *(x.split(lengths, 1) for x in data))
        ys, finals = zip(*(by_hand.gated_delta(*piece, size=64) for piece in pieces))
        return torch.cat(ys, 1), torch.stack(finals, 1)

    name = "gated_delta, 5 packed sequences of 2,048 in all × 4, state 128², both passes"
    peer = {"PyTorch by 64": _both_passes(theirs, inputs)}
    return Case(name, _both_passes(opdef.to_torch(ours), inputs), peer, rtol=1e-3, atol=5e-3)


def _both_passes(layer, inputs):
    """A function that runs `layer` and its backward pass, from fixed cotangents."""
    leaves = [x.detach().requires_grad_() for x in inputs]
    with torch.no_grad():
        cotangents = [x.clone() for x in layer(*inputs)]
    return lambda: torch.autograd.grad(layer(*leaves), leaves, cotangents)


def _beside_onnx(heads: int, size: int) -> Case:
    arrays = [x.numpy() for x in layers.random_inputs(layers.gated_delta, 2, 1024, heads, size)]
    state, q, k, v, gate, beta = arrays
    packed = *(x.reshape(2, 1024, -1) for x in (q, k, v)), state, np.log(gate), beta
    feeds, results = dict(zip(("q", "k", "v", "past", "decay", "beta"), packed)), ["y", "present"]
    options = {"q_num_heads": heads, "kv_num_heads": heads, "scale": 1.0}
    node = helper.make_node("LinearAttention", feeds, results, domain="com.microsoft", **options)
    inputs, outputs = (
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in names]
        for names in (feeds, results)
    )
    versions = helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)
    graph = helper.make_graph([node], "layer", inputs, outputs)
    model = helper.make_model(graph, opset_imports=versions, ir_version=10)
    session = peers.onnx_session(model)

    def theirs():
        y, final = session.run(None, feeds)
        return y.reshape(v.shape), final

    name = f"gated_delta, 2 × 1,024 × {heads}, state {size}², forward"
    ours = partial(layers.layer(layers.gated_delta), *arrays)
    return Case(name, ours, {"ONNX Runtime": theirs}, 1.1)


def _beside_one_thread(name, work, target) -> Case:
    def alone():
        threads = opdef.get_num_threads()
        opdef.set_num_threads(1)
        try:
            return work()
        finally:
            opdef.set_num_threads(threads)

    return Case(name, work, {"opdef on one thread": alone}, target)


def _one_series() -> Iterator[Case]:
    inputs = layers.random_inputs(layers.gated_delta, 1, 8192, 1, 128)
    layer, name = layers.layer(layers.gated_delta), "gated_delta, one series of 8,192, state 128²"
    yield _beside_one_thread(f"{name}, forward", partial(layer, *(x.numpy() for x in inputs)), 1.7)
    work = _both_passes(opdef.to_torch(layer), inputs)
    yield _beside_one_thread(f"{name}, both passes", work, 1.7)

    rng, eye = np.random.default_rng(0), np.eye(3, dtype="float32")
    matrices = rng.dirichlet(np.ones(3), (10**6, 3)).astype("float32")
    scan = opdef.jit(lambda x: topi.scanop(x, lambda a, b: a @ b, eye, axis=0, loop_ndim=1))
    yield _beside_one_thread("scan of 10⁶ matrices of 3 × 3", partial(scan, matrices), 1.5)
    for width in (4, 24):
        tall = partial(opdef.logcumsumexp, rng.standard_normal((400_000, width), "float32"), axis=0)
        yield _beside_one_thread(f"logcumsumexp down 400,000 × {width}", tall, 1.5)


def _memory(function) -> int:
    """The bytes of a jitted function's arena, and of the scratch memory of all its threads."""
    sources = ((CpuBackend().source(x.kernel, n), n) for x, n in launches(*function._latest()))
    scratch = max(objects._scratch_bytes(source, [1, 1, 1, *n]) for source, n in sources)
    return function.arena_bytes + opdef.get_num_threads() * scratch


if __name__ == "__main__":
    print("| Layer | First gradient | Its memory | Both passes over forward |\n|---|---|---|---|")
    for step, source in SOURCES.items():
        arrays = [x.numpy() for x in source.random_inputs(step, 2, 1024, 4, 128)]
        layer = layers.layer(step)
        backward = opdef.jit(lambda y, S, *xs, layer=layer: opdef.vjp(layer, *xs)[1]((y, S)))
        works = {"forward": partial(layer, *arrays)}
        works["backward"], start = partial(backward, *layer(*arrays), *arrays), time.perf_counter()
        works["backward"]()
        first, times = duration(time.perf_counter() - start), interleaved(works, 1)
        ratio = sum(times.values()) / times["forward"]
        print(f"| {step.__name__} | {first} | {_memory(backward) >> 20} MiB | {ratio:.1f} |")
