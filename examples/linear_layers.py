"""Nine linear-attention layers, each a step of a few lines. Their chunked training is derived.

Each tensor has the axes (batch, time, heads) and then its own. q and k have K elements and v has V,
a gate has K or none, and a state is (batch, heads, K, V). The steps use operators and indexing,
so the same step also runs on PyTorch's tensors, in the plain loop that checks it.
"""

import torch

import opdef
import topi


def linear_attention(S, q, k, v):
    S = S + k[:, None] * v
    return S, q @ S


def retnet(S, q, k, v, gate):
    """The gate of a head is the same at every step."""
    S = gate * S + k[:, None] * v
    return S, q @ S


def gla(S, q, k, v, gates):
    S = gates[:, None] * S + k[:, None] * v
    return S, q @ S


def mamba2(S, q, k, v, gate, beta):
    """The state is (V, K), and all heads share q and k."""
    S = gate * S + (beta * v)[:, None] * k
    return S, (S * q).sum(-1)


def mlstm(state, q, k, v, forget, write, maths=topi):
    """The gates are logarithms. `n` normalises the output, and `m` keeps the exponents small."""
    S, n, m = state
    top = maths.maximum(forget + m, write)
    forget, write = maths.exp(forget + m - top), maths.exp(write - top)
    S, n = forget * S + (write * k)[:, None] * v, forget * n + write * k
    return (S, n, top), q @ S / maths.maximum(abs(q @ n), maths.exp(-top))


def gated_delta(S, q, k, v, gate, beta):
    S = gate * S
    S = S + k[:, None] * (beta * (v - k @ S))
    return S, q @ S


def kimi_delta(S, q, k, v, gates, beta):
    S = gates[:, None] * S
    S = S + k[:, None] * (beta * (v - k @ S))
    return S, q @ S


def rwkv7(S, q, k, v, gates, a, b):
    """The state is (V, K)."""
    S = S * gates + (S @ a)[:, None] * b + v[:, None] * k
    return S, S @ q


def delta_product(S, q, ks, vs, gate, betas):
    """Two delta-rule writes for each token."""
    S = gate * S
    for i in range(2):
        S = S + ks[i][:, None] * (betas[i] * (vs[i] - ks[i] @ S))
    return S, q @ S


STEPS = [
    *(linear_attention, retnet, gla, mamba2, mlstm),
    *(gated_delta, kimi_delta, rwkv7, delta_product),
]


def layer(step):
    """The operator that runs `step` along time. It gives the outputs and the final matrix."""

    def compute(matrix, q, k, v, gate=None, a=None, b=None):
        data = tuple(x for x in (q, k, v, gate, a, b) if x is not None)
        others = [topi.zeros_like(matrix[..., 0]), topi.zeros_like(matrix[..., 0, 0])]
        start = (matrix, *others) if step is mlstm else matrix
        final, y = topi.recur(lambda state, x: step(state, *x), start, data, axis=1, loop_ndim=3)
        return y, final[0] if step is mlstm else final

    return opdef.jit(compute)


def plain_loop(step, matrix, *data):
    """The same as `layer(step)`, one token at a time in PyTorch."""
    shape = torch.broadcast_shapes(*(x.shape[:3] for x in data))
    data = [x.to(matrix.dtype).expand(*shape, *x.shape[3:]) for x in data]
    others = [torch.zeros_like(matrix[..., 0]), torch.zeros_like(matrix[..., 0, 0])]
    state, named = ((matrix, *others), {"maths": torch}) if step is mlstm else (matrix, {})
    ys = []
    for token in zip(*(x.unbind(1) for x in data)):
        state, y = torch.vmap(torch.vmap(step))(state, *token, **named)
        ys.append(y)
    return torch.stack(ys, 1), state[0] if step is mlstm else state


def random_inputs(step, batch, length, heads, size, dtype=torch.float32):
    """A float32 matrix, and the data of `step` in `dtype`. Keys and queries have length one."""
    torch.manual_seed(0)
    shape = batch, length, heads
    q, k, a, k2 = torch.nn.functional.normalize(torch.randn(4, *shape, size), dim=-1)
    (v, v2), (gate, beta, beta2) = torch.randn(2, *shape, size), torch.rand(3, *shape)
    gate, gates = 1 - 0.1 * gate, 1 - 0.1 * torch.rand(*shape, size)
    ks, vs, betas = (torch.stack(pair, 3) for pair in ((k, k2), (v, v2), (beta, beta2)))
    data = {
        linear_attention: (q, k, v),
        retnet: (q, k, v, gate[:1, :1]),
        gla: (q, k, v, gates),
        mamba2: (q[:, :, :1], k[:, :, :1], v, gate, beta),
        mlstm: (q, k, v, gate.log(), beta),
        gated_delta: (q, k, v, gate, beta),
        kimi_delta: (q, k, v, gates, beta),
        rwkv7: (q, k, v, gates, -a, beta[..., None] * a),
        delta_product: (q, ks, vs, gate, betas),
    }[step]
    return torch.randn(batch, heads, size, size), *(x.to(dtype).contiguous() for x in data)


def with_gradients(function, inputs):
    """The results of `function`, and the gradients of a loss by each of its `inputs`."""
    leaves = [x.detach().requires_grad_() for x in inputs]
    y, final = function(*leaves)
    return y, final, *torch.autograd.grad(y.float().square().sum() + final.sum(), leaves)


if __name__ == "__main__":
    for step in STEPS:
        inputs = random_inputs(step, 1, 40, 2, 32, torch.bfloat16)
        ours = with_gradients(opdef.to_torch(layer(step)), inputs)
        plain = with_gradients(lambda *xs, step=step: plain_loop(step, *xs), inputs)
        for got, expected in zip(ours, plain):
            assert (got - expected).abs().max() <= 0.02 * expected.abs().max()
        print(f"{step.__name__}: the outputs, the final state and all gradients match the loop.")
