"""The gated delta rule of linear attention, whose state is a matrix, trained through PyTorch."""

import torch

import opdef
import topi


@opdef.define
def gated_delta(q, k, v, gate, beta, state):
    """q, k: (B, T, H, K); v: (B, T, H, V); gate, beta: (B, T, H); state: (B, H, K, V).

    Gives the final state, and the outputs of shape (B, T, H, V).
    """

    def step(S, x):
        q, k, v, gate, beta = x
        S = gate * S
        S = S + k[:, None] * (beta * (v - k @ S))
        return S, q @ S

    return topi.recur(step, state, (q, k, v, gate, beta), axis=1, loop_ndim=3)


def gated_delta_loop(q, k, v, gate, beta, S):
    """The same in plain PyTorch."""
    ys = []
    for q_t, k_t, v_t, gate_t, beta_t in zip(*(x.unbind(1) for x in (q, k, v, gate, beta))):
        S = gate_t[..., None, None] * S
        error = beta_t[..., None] * (v_t - (k_t[..., None] * S).sum(-2))
        S = S + k_t[..., None] * error[..., None, :]
        ys.append((q_t[..., None] * S).sum(-2))
    return S, torch.stack(ys, 1)


def random_inputs(batch, length, heads, size):
    """q, k, v, gate, beta and a state. Keys and queries have length one."""
    torch.manual_seed(0)
    q, k, v = torch.randn(3, batch, length, heads, size)
    gate, beta = torch.rand(2, batch, length, heads)
    q, k = (torch.nn.functional.normalize(x, dim=-1) for x in (q, k))
    return q, k, v, 1 - 0.1 * gate, beta, torch.randn(batch, heads, size, size)


if __name__ == "__main__":
    inputs = [x.requires_grad_() for x in random_inputs(2, 100, 4, 32)]

    def with_gradients(layer):
        final, y = layer(*inputs)
        return final, y, *torch.autograd.grad(y.square().sum() + final.sum(), inputs)

    ours, plain = with_gradients(opdef.to_torch(gated_delta)), with_gradients(gated_delta_loop)
    torch.testing.assert_close(ours, plain, rtol=1e-3, atol=1e-3)
    print("The output, the final state and six gradients match the loop.")
