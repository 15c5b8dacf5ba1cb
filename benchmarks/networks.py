"""The layers of neural networks, written as a user would and called eagerly, with no schedule."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.nn import functional

import opdef
import topi
from benchmarks import peers
from benchmarks.harness import Case
from examples import attention, conv2d, lstm

_NORMAL = partial(np.random.default_rng(0).standard_normal, dtype="float32")


def cases() -> Iterator[Case]:
    for jobs in (_convolutions, _windows, _attention, _lstm, _cross_entropy):
        yield from jobs()


def _passes(
    name: str, ours: Callable[..., Any], theirs: Callable[..., Any], arrays: Any, *targets: float
) -> Iterator[Case]:
    """The forward pass and, if it has a target too, both passes, beside PyTorch."""
    tensors = [torch.from_numpy(x) for x in arrays]
    leaves = [x.detach().requires_grad_() for x in tensors if x.is_floating_point()]
    close = {"rtol": 1e-3, "atol": 2e-3}
    yield Case(
        name, partial(ours, *arrays), {"PyTorch": partial(theirs, *tensors)}, targets[0], **close
    )
    if len(targets) == 1:
        return
    cotangent = _NORMAL(theirs(*tensors).shape)

    @opdef.jit
    def our_passes(cotangent: Any, *inputs: Any) -> Any:
        y, pull = opdef.vjp(ours, *inputs)
        return y, *pull(cotangent)[: len(leaves)]

    def their_passes() -> Any:
        y = theirs(*leaves, *tensors[len(leaves) :])
        return y.detach(), *torch.autograd.grad(y, leaves, torch.as_tensor(cotangent))

    both = partial(our_passes, cotangent, *arrays)
    yield Case(f"{name}, both passes", both, {"PyTorch": their_passes}, targets[1], **close)


def _convolutions() -> Iterator[Case]:
    for channels, side, k, stride in ((64, 56, 3, 1), (64, 56, 1, 1), (3, 224, 7, 2)):
        arrays = _NORMAL((1, channels, side, side)), _NORMAL((64, channels, k, k)) / 16
        theirs = partial(functional.conv2d, stride=stride, padding=k // 2)
        spellings = {
            "conv2d": partial(conv2d.conv2d, stride=stride, padding=k // 2),
            "`opdef.conv`": partial(opdef.conv, strides=stride, padding=k // 2),
        }
        for spelling, ours in spellings.items():
            name = f"{spelling} 1×{channels}×{side}², 64 filters of {k}×{k} by {stride}"
            yield from _passes(name, ours, theirs, arrays, 0.7, 0.6)


def _padded(x: Any, n: Any, c: Any, i: Any, j: Any, fill: float) -> Any:
    inside = (i >= 0) & (i < x.shape[2]) & (j >= 0) & (j < x.shape[3])
    return topi.where(inside, x[n, c, i, j], fill)


@opdef.jit
def _depthwise(x: Any, w: Any) -> Any:
    u, v = map(topi.reduce_axis, w.shape[2:])

    def element(n: Any, c: Any, i: Any, j: Any) -> Any:
        return topi.sum(_padded(x, n, c, i + u - 1, j + v - 1, 0) * w[c, 0, u, v], (u, v))

    return topi.compute(x.shape, element)


@opdef.jit
def _pooled(x: Any, *, reduction: Any, fill: float) -> Any:
    u, v = topi.reduce_axis((-1, 2)), topi.reduce_axis((-1, 2))
    return topi.compute(
        (*x.shape[:2], *((n + 1) // 2 for n in x.shape[2:])),
        lambda n, c, i, j: reduction(_padded(x, n, c, 2 * i + u, 2 * j + v, fill), (u, v)),
    )


def _windows() -> Iterator[Case]:
    arrays = _NORMAL((4, 128, 56, 56)), _NORMAL((128, 1, 3, 3))
    theirs = partial(functional.conv2d, padding=1, groups=128)
    yield from _passes("depthwise 4×128×56²", _depthwise, theirs, arrays, 1)
    built_in = partial(opdef.conv, padding=1, groups=128)
    yield from _passes("depthwise 4×128×56² by `opdef.conv`", built_in, theirs, arrays, 1)
    x, out = _NORMAL((4, 64, 112, 112)), np.empty((4, 64, 56, 56), "float32")
    window = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1] * 4}
    for name, reduction, fill, options in (
        ("MaxPool", topi.max, -np.inf, {}),
        ("AveragePool", topi.mean, 0.0, {"count_include_pad": 1}),
    ):
        yield Case(
            f"{name} 3×3 by 2, on 4×64×112²",
            partial(_pooled, x, reduction=reduction, fill=fill),
            {"ONNX Runtime": peers.onnx_node(name, [x], out, **window, **options)},
            0.8,
        )


def _attention() -> Iterator[Case]:
    arrays, name = list(_NORMAL((3, 4, 1024, 64))), "attention 4×1024×64"

    def theirs(*inputs: Any, **options: Any) -> Any:
        return functional.scaled_dot_product_attention(*(x[None] for x in inputs), **options)[0]

    plain = opdef.jit(lambda q, k, v: attention.attention(q, k, v))
    masked = opdef.jit(lambda q, k, v: attention.attention(q, k, v, causal=True))
    capped = attention.alibi_attention, attention.alibi_attention_in_torch
    yield from _passes(name, plain, theirs, arrays, 0.8, 0.7)
    yield from _passes(f"causal {name}", masked, partial(theirs, is_causal=True), arrays, 0.8, 0.7)
    yield from _passes(f"{name} with a soft cap and ALiBi", *capped, arrays, 2, 2)


@opdef.jit
def _batch_in_the_step(x: Any, w_input: Any, w_hidden: Any, bias: Any) -> Any:
    batch, size = x.shape[0], w_hidden.shape[1]

    def step(state: Any, projected: Any) -> Any:
        h, c = state
        i, f, g, o = topi.moveaxis((projected + h @ w_hidden.T).reshape(batch, 4, size), 1, 0)
        c = topi.sigmoid(f) * c + topi.sigmoid(i) * topi.tanh(g)
        h = topi.sigmoid(o) * topi.tanh(c)
        return (h, c), h

    zeros, projected = topi.full((batch, size), 0, x.dtype), topi.moveaxis(x, 1, 0) @ w_input.T
    hidden = topi.recur(step, (zeros, zeros), projected + bias, axis=0, loop_ndim=1)[1]
    return topi.moveaxis(hidden, 0, 1)


def _lstm() -> Iterator[Case]:
    weights = _NORMAL((1024, 256)) / 16, _NORMAL((1024, 256)) / 16, _NORMAL(1024)
    arrays, name = (_NORMAL((32, 128, 256)), *weights), "LSTM of 256, batch 32, 128 steps"

    def theirs(x: Any, *weights: Any) -> Any:
        """What `torch.nn.LSTM` calls, with one of its two biases at zero."""
        start, parameters = torch.zeros(2, 1, 32, 256).unbind(), [*weights, torch.zeros(1024)]
        return torch.lstm(x, start, parameters, True, 1, 0.0, x.requires_grad, False, True)[0]

    yield from _passes(name, lstm.lstm, theirs, arrays, 1, 1)
    yield from _passes(
        f"{name}, the batch in the step", _batch_in_the_step, theirs, arrays, 0.9, 0.9
    )


@opdef.jit
def _linear_cross_entropy(x: Any, w: Any, labels: Any) -> Any:
    """The summed loss, 128 tokens at a time, so that only their logits are ever stored."""

    def step(total: Any, tokens: Any) -> Any:
        logits = tokens[0] @ w.T
        chosen = opdef.take_along_axis(logits, tokens[1][:, None], 1)
        return total + opdef.logsumexp(logits, 1).sum() - chosen.sum(), None

    chunks = x.reshape(-1, 128, x.shape[1]), labels.reshape(-1, 128)
    return topi.recur(step, np.float32(0), chunks, axis=0, loop_ndim=1)[0]


def _cross_entropy() -> Iterator[Case]:
    labels = np.random.default_rng(0).integers(0, 16384, 1024)
    arrays = _NORMAL((1024, 256)), _NORMAL((16384, 256)) / 16, labels

    def theirs(x: Any, w: Any, labels: Any) -> Any:
        return functional.cross_entropy(x @ w.T, labels, reduction="sum")

    name = "linear and cross-entropy 1024×256×16,384"
    yield from _passes(name, _linear_cross_entropy, theirs, arrays, 0.9, 0.8)
