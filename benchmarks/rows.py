"""Reductions over rows with maps around them, beside PyTorch's own kernels for the same layers."""

import numpy as np
import torch
from torch.nn import functional

import opdef
from benchmarks.gradients import with_autograd
from benchmarks.harness import Case


@opdef.define
def layer_norm(x, weight, bias):
    centred = x - opdef.mean(x, -1, keepdims=True)
    variance = opdef.mean(centred * centred, -1, keepdims=True)
    return centred * opdef.rsqrt(variance + 1e-5) * weight + bias


@opdef.define
def cross_entropy(logits, labels):
    return -opdef.take_along_axis(opdef.log_softmax(logits), labels[:, None], 1)[:, 0]


def _passes(name, op, peer, inputs, constants=()):
    """The forward pass, and both passes. There is no gradient for `constants`."""
    tensors, fixed = ([*map(torch.from_numpy, some)] for some in (inputs, constants))
    g = np.random.default_rng(1).standard_normal(op(*inputs, *constants).shape, "float32")

    @opdef.jit
    def both(g, inputs, constants):
        y, pull = opdef.vjp(lambda *inputs: op(*inputs, *constants), *inputs)
        return y, *pull(g)

    yield Case(
        name, lambda: op(*inputs, *constants), {"PyTorch": lambda: peer(*tensors, *fixed)}, 1
    )
    peers = {"PyTorch": with_autograd(lambda *xs: peer(*xs, *fixed), inputs, [g])}
    yield Case(f"{name}, both passes", lambda: both(g, inputs, constants), peers, 1, atol=1e-3)
    custom = opdef.to_torch(op)
    ours = with_autograd(lambda *xs: custom(*xs, *fixed), inputs, [g])
    yield Case(f"{name}, both passes through autograd", ours, peers, 1, atol=1e-3)


def cases():
    rng = np.random.default_rng(0)
    x, (weight, bias) = rng.standard_normal((2048, 1024), "f4"), rng.random((2, 1024), "f4")
    yield from _passes(
        "LayerNorm 2048×1024",
        layer_norm,
        lambda x, weight, bias: functional.layer_norm(x, weight.shape, weight, bias),
        (x, weight, bias),
    )
    logits, labels = rng.standard_normal((256, 16_000), "f4"), rng.integers(0, 16_000, 256)
    yield from _passes(
        "cross-entropy 256×16,000",
        cross_entropy,
        lambda logits, labels: functional.cross_entropy(logits, labels, reduction="none"),
        (logits,),
        (labels,),
    )
    for name in ("softmax", "log_softmax"):
        op, peer = getattr(opdef, name), getattr(torch, name)
        yield from _passes(f"{name} 2048×1024", op, lambda x, peer=peer: peer(x, -1), (x,))
