"""Mamba's selective scan, with an initial and a final state, and its gradient derived.

Each channel's state is a short vector. It stays in the kernel, so neither pass stores the
(batch, length, channels, state) tensor.
"""

import torch

import opdef
import topi


@opdef.define
def selective_scan(x, dt, A, B, C, D, initial):
    """h[t] = exp(dt[t] A) h[t-1] + dt[t] B[t] x[t] and y[t] = C[t] . h[t] + D x[t]. Gives y and h.

    x and dt are (batch, length, channels), B and C are (batch, length, state), A is
    (channels, state), D is (channels,), and the state is (batch, channels, state).
    """

    def step(h, now):
        x, dt, A, B, C = now
        h = topi.exp(dt * A) * h + dt * x * B
        return h, C @ h

    data = x, dt, A[None, None], B[:, :, None], C[:, :, None]
    final, y = topi.recur(step, initial, data, axis=1, loop_ndim=3)
    return y + D * x, final


def selective_scan_loop(x, dt, A, B, C, D, h):
    """The same in plain PyTorch."""
    ys = []
    for x_t, dt_t, B_t, C_t in zip(*(v.unbind(1) for v in (x, dt, B, C))):
        h = torch.exp(dt_t[..., None] * A) * h + (dt_t * x_t)[..., None] * B_t[:, None]
        ys.append((h * C_t[:, None]).sum(-1) + D * x_t)
    return torch.stack(ys, 1), h


def random_inputs(batch, length, channels, state):
    """x, dt, A, B, C, D and an initial state."""
    torch.manual_seed(0)
    x, dt = torch.randn(batch, length, channels), 0.1 * torch.rand(batch, length, channels)
    A, (B, C) = -torch.rand(channels, state) * state, torch.randn(2, batch, length, state)
    return x, dt, A, B, C, torch.randn(channels), torch.randn(batch, channels, state)


if __name__ == "__main__":
    inputs = [x.requires_grad_() for x in random_inputs(2, 256, 64, 16)]

    def with_gradients(scan):
        y, final = scan(*inputs)
        return y, final, *torch.autograd.grad(y.square().mean() + final.mean(), inputs)

    ours, plain = (
        with_gradients(opdef.to_torch(selective_scan)),
        with_gradients(selective_scan_loop),
    )
    torch.testing.assert_close(ours, plain, rtol=1e-4, atol=1e-5)
    print("The output, the final state and seven gradients match the loop.")
