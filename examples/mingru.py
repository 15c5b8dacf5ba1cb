"""A minGRU layer for PyTorch: only its forward pass is written, and it trains."""

import torch
from torch import nn

import opdef


@opdef.to_torch
def min_gru(gate, candidate):
    """h[t] = (1 - z[t]) * h[t-1] + z[t] * candidate[t], where z = sigmoid(gate), along axis 1."""
    z = opdef.sigmoid(gate)
    return opdef.linear_recurrence(1 - z, z * candidate, axis=1)


def min_gru_loop(gate, candidate):
    """The same in plain PyTorch."""
    h, states = 0, []
    for z, value in zip(gate.sigmoid().unbind(1), candidate.unbind(1)):
        h = (1 - z) * h + z * value
        states.append(h)
    return torch.stack(states, 1)


class MinGRU(nn.Module):
    """Maps (batch, length, inputs) to (batch, length, hidden)."""

    def __init__(self, inputs, hidden):
        super().__init__()
        self.project = nn.Linear(inputs, 2 * hidden)

    def forward(self, x):
        return min_gru(*self.project(x).chunk(2, dim=-1))


def marked_values(batch, length):
    """Values, of which some are marked, and for each step the latest marked value."""
    values, marks = torch.randn(batch, length), torch.rand(batch, length) < 0.1
    marks[:, 0] = True
    latest = (marks * torch.arange(length)).cummax(1).values
    return torch.stack([values, marks.float()], -1), values.gather(1, latest)[..., None]


def train(steps=200):
    """Learn to recall the latest marked value, and give each step's loss."""
    torch.manual_seed(0)
    model = nn.Sequential(MinGRU(2, 16), nn.Linear(16, 1))
    optimizer, losses = torch.optim.Adam(model.parameters(), lr=0.1), []
    for _ in range(steps):
        x, wanted = marked_values(16, 64)
        loss = nn.functional.mse_loss(model(x), wanted)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


if __name__ == "__main__":
    given = torch.randn(2, 4, 100, 8)
    torch.testing.assert_close(min_gru(*given), min_gru_loop(*given))
    losses = train()
    print(f"The loss fell from {losses[0]:.4f} to {losses[-1]:.4f} in {len(losses)} steps.")
