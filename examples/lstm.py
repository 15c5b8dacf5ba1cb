"""An LSTM layer, of which only the forward pass is written, with the weights of `torch.nn.LSTM`."""

import torch

import opdef
import topi


@opdef.define
def lstm(x, w_input, w_hidden, bias):
    """The hidden state at each step, for x of shape (batch, steps, inputs). It starts at zero."""
    size = w_hidden.shape[1]

    def step(state, projected):
        h, c = state
        i, f, g, o = (projected + h @ w_hidden.T).reshape(4, size)
        c = topi.sigmoid(f) * c + topi.sigmoid(i) * topi.tanh(g)
        h = topi.sigmoid(o) * topi.tanh(c)
        return (h, c), h

    zeros = topi.full((1, size), 0, x.dtype)
    return topi.recur(step, (zeros, zeros), x @ w_input.T + bias, axis=1, loop_ndim=2)[1]


def weights_of(layer):
    """The arguments of `lstm` that follow x, from a `torch.nn.LSTM` of one layer."""
    return layer.weight_ih_l0, layer.weight_hh_l0, layer.bias_ih_l0 + layer.bias_hh_l0


if __name__ == "__main__":
    layer, x = torch.nn.LSTM(16, 32, batch_first=True), torch.randn(4, 50, 16)
    ours, theirs = (
        (y, *torch.autograd.grad(y.square().sum(), layer.parameters()))
        for y in (opdef.to_torch(lstm)(x, *weights_of(layer)), layer(x)[0])
    )
    torch.testing.assert_close(ours, theirs, rtol=1e-3, atol=1e-4)
    print("The output and four gradients match torch.nn.LSTM.")
