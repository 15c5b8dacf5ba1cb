"""Published layers that are in no example, to show that a step needs no tuning of its own.

Each has a step, its inputs, and the same layer chunked by hand in `by_hand`.
"""

import torch

from examples import linear_layers as layers


def comba(S, q, k, v, gate, beta):
    """It erases from the state before the decay, and corrects its query by the key."""
    S = S * gate + (v - 0.5 * (S * k[:, None]).sum(0))[None, :] * (beta * k)[:, None]
    return S, (q - 0.25 * k) @ S


def hgrn2(S, q, forget, v):
    """Each row moves towards the value, as far as its own gate lets it."""
    S = S + (1 - forget)[:, None] * (v - S)
    return S, q @ S


def slots(S, q, k, forget):
    """The first half of gated slot attention. Its gates are on the axis that no read sums over."""
    S = forget[:, None] * S + (1 - forget)[:, None] * k
    return S, S @ q


STEPS = comba, hgrn2, slots


def random_inputs(step, *shape) -> tuple[torch.Tensor, ...]:
    S, q, k, v, gates, beta = layers.random_inputs(layers.kimi_delta, *shape)
    gate = gates[..., 0].contiguous()
    return S, *{comba: (q, k, v, gate, beta), hgrn2: (q, gates, v), slots: (q, k, gates)}[step]
