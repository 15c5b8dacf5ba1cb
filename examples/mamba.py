"""Mamba's selective scan, with an initial and a final state, and its gradient derived.

Each channel has a small state. As a tuple of scalars it stays in the kernel, and each step sums it
at once, so the forward pass never stores the (batch, length, channels, state) tensor.
"""

import attrs
import torch

import opdef
import topi


@attrs.frozen
class SelectiveScanAttrs:
    state_size: int = opdef.attr(16, doc="The length of the last axis of A, B, C and the state.")


@opdef.define(attrs=SelectiveScanAttrs)
def selective_scan(attrs, x, dt, A, B, C, D, initial):
    """h[t] = exp(dt[t] A) h[t-1] + dt[t] B[t] x[t] and y[t] = C[t] . h[t] + D x[t]. Gives y and h.

    x and dt are (batch, length, channels), B and C are (batch, length, state), A is
    (channels, state), D is (channels,), and the state is (batch, channels, state).
    """

    def components(tensor):
        columns = tensor.reshape(*tensor.shape[:-1], attrs.state_size)  # Refuses other sizes.
        return tuple(columns[..., n] for n in range(attrs.state_size))

    def step(state, now):
        x, dt, A, B, C = now
        state = tuple(topi.exp(dt * a) * h + dt * x * b for h, a, b in zip(state, A, B))
        return state, sum(c * h for c, h in zip(C, state))

    data = x, dt, components(A), components(B[:, :, None]), components(C[:, :, None])
    final, y = topi.recur(step, components(initial), data, axis=1)
    return y + D * x, topi.concatenate([h[..., None] for h in final], -1)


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
