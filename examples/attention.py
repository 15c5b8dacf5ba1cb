"""Attention with a score function of your own, by an online softmax. No T × T matrix is stored."""

import numpy as np

import opdef
import topi


def attention(q, k, v, score=lambda s, head, i, j: s, block=64, causal=False):
    """softmax(score(q @ k.T / sqrt(D), head, i, j)) @ v, for q, k and v of shape (heads, T, D).

    `score` gets a block of products, with the positions i of its queries and j of its keys. If
    `causal`, a query sees no later key, and blocks that hold only later keys are never visited.
    """
    heads, length, _ = q.shape

    def blocks(x):
        count = (x.shape[1] + block - 1) // block
        padded = topi.pad(x, [(0, 0), (0, count * block - x.shape[1]), (0, 0)])
        at = topi.compute((1, count, block), lambda _, n, i: n * block + i)
        return padded.reshape(heads, count, block, x.shape[2]), at

    def step(state, x):
        (top, total, mixed), (head, queries, i, keys, j, values) = state, x
        s = score(queries @ keys.T * q.shape[2] ** -0.5, head, i[:, None], j)
        seen = j <= topi.minimum(i[:, None], k.shape[1] - 1) if causal else j < k.shape[1]
        s = topi.where(seen, s, -np.inf)
        new = topi.stop_gradient(topi.maximum(top, s.max(1, keepdims=True)))
        weights, decay = topi.exp(s - new), topi.exp(top - new)
        return (
            new,
            decay * total + weights.sum(1, keepdims=True),
            decay * mixed + weights @ values,
        ), None

    # The loop axes are the head, the block of queries, and the block of keys, which is walked.
    by_query = [x[:, :, None] for x in blocks(q)]
    by_key = [x[:, None] for x in (*blocks(k), blocks(v)[0])]
    data = topi.compute((heads, 1, 1), lambda h, *_: h), *by_query, *by_key
    starts = (1, topi.lowest(q.dtype)), (1, 0), (v.shape[2], 0)
    start = tuple(topi.full((1, 1, block, width), value, q.dtype) for width, value in starts)
    visits = topi.minimum(topi.arange(by_query[0].shape[1]) + 1, by_key[0].shape[2])
    lengths = visits[None] if causal else None
    (_, total, mixed), _ = topi.recur(step, start, data, axis=2, loop_ndim=3, length=lengths)
    return (mixed / total).reshape(heads, total.shape[1] * block, v.shape[2])[:, :length]


def capped_alibi(s, head, i, j):
    """A soft cap of 30, and ALiBi's penalty for distance."""
    penalty = topi.cast(i - j, s.dtype) * 0.5 ** topi.cast(head + 1, s.dtype)
    return 30 * topi.tanh(s / 30) - penalty


@opdef.define
def alibi_attention(q, k, v):
    """Causal `attention` with the score `capped_alibi`."""
    return attention(q, k, v, capped_alibi, causal=True)


def alibi_attention_in_torch(q, k, v):
    """The same in plain PyTorch, which stores every score."""
    import torch

    distance = torch.arange(q.shape[1])[:, None] - torch.arange(k.shape[1])
    slopes = 0.5 ** torch.arange(1, len(q) + 1, dtype=q.dtype)[:, None, None]
    s = 30 * torch.tanh(q @ k.mT * q.shape[2] ** -0.5 / 30) - distance * slopes
    return s.masked_fill(distance < 0, -torch.inf).softmax(-1) @ v


if __name__ == "__main__":
    import torch

    inputs = [x.requires_grad_() for x in torch.randn(3, 4, 200, 32)]

    def with_gradients(layer):
        y = layer(*inputs)
        return y, *torch.autograd.grad(y.square().sum(), inputs)

    ours, plain = map(with_gradients, (opdef.to_torch(alibi_attention), alibi_attention_in_torch))
    torch.testing.assert_close(ours, plain, rtol=1e-3, atol=1e-4)
    print("The output and three gradients match plain PyTorch.")
