"""Linear-attention layers, chunked by hand in PyTorch as their papers and `transformers` do it.

They take the arguments of the same layers in `examples/linear_layers.py` and `other_layers.py`.
Gates become sums of logarithms, so these forms need gates that are well above 0, and whole chunks.
"""

import torch


def _split(size, *tensors):
    """From (batch, time, heads, ...) to (chunks, batch, heads, size, width)."""
    for x in tensors:
        x = x if x.ndim == 4 else x[..., None]
        yield x.unflatten(1, (-1, size)).permute(1, 0, 3, 2, 4).contiguous()


def _joined(y):
    return y.permute(1, 0, 3, 2, 4).flatten(1, 2)


def _between(logs):
    """The decay from each step to each later one, given the running sums of scalar log-gates."""
    return (logs - logs.mT).tril().exp().tril()


def _solved(scores, values):
    """Solve `(1 + scores) x = values`, with the strictly lower triangle of `scores`."""
    return torch.linalg.solve_triangular(scores, values, upper=False, unitriangular=True)


def _states(S, decays, updates):
    """The state before each chunk, and the final one."""
    states = []
    for decay, update in zip(decays, updates):
        states.append(S)
        S = decay * S + update
    return torch.stack(states), S


def mamba2(S, q, k, v, gate, beta, size=64):
    q, k, v, logs = _split(size, q, k, v * beta[..., None], gate.log())
    logs = logs.cumsum(-2)
    last = logs[..., -1:, :]
    states, S = _states(S.mT, last.exp(), k.mT @ (v * (last - logs).exp()))
    return _joined((q @ k.mT * _between(logs)) @ v + q @ states * logs.exp()), S.mT


def mlstm(S, q, k, v, forget, write, size=64):
    total = forget.cumsum(1)
    top = total + (write - total).cummax(1).values.clamp(min=0)
    gates = forget + torch.nn.functional.pad(top[:, :-1], (0, 0, 1, 0)) - top
    k, v = k * (write - top).exp()[..., None], torch.nn.functional.pad(v, (0, 1), value=1.0)
    q, k, v, logs = _split(size, q, k, v, gates)
    logs = logs.cumsum(-2)
    last, S = logs[..., -1:, :], torch.nn.functional.pad(S, (0, 1))
    states, S = _states(S, last.exp(), (k * (last - logs).exp()).mT @ v)
    y = _joined((q @ k.mT * _between(logs)) @ v + q @ states * logs.exp())
    return y[..., :-1] / torch.maximum(y[..., -1:].abs(), (-top).exp()[..., None]), S[..., :-1]


def _delta_loop(S, queries, scores, keys, erased, values, decays):
    ys = []
    for q, a, k, w, u, decay in zip(queries, scores, keys, erased, values, decays):
        new = u - w @ S
        ys.append(q @ S + a @ new)
        S = decay * S + k.mT @ new
    return _joined(torch.stack(ys)), S


def gated_delta(S, q, k, v, gate, beta, size=64):
    q, k, v, logs, beta = _split(size, q, k, v, gate.log(), beta)
    logs = logs.cumsum(-2)
    last, between, scaled = logs[..., -1:, :], _between(logs), k * beta
    both = _solved(scaled @ k.mT * between, torch.cat([scaled * logs.exp(), v * beta], -1))
    w, u = both.split([k.shape[-1], v.shape[-1]], -1)
    keys = k * (last - logs).exp()
    return _delta_loop(S, q * logs.exp(), q @ k.mT * between, keys, w, u, last.exp())


def kimi_delta(S, q, k, v, gates, beta, size=64):
    q, k, v, logs, beta = _split(size, q, k, v, gates.log(), beta)
    since = logs.cumsum(-2).exp()
    last, q, scaled, k = since[..., -1:, :], q * since, k * beta * since, k / since
    both = _solved(scaled @ k.mT, torch.cat([scaled, v * beta], -1))
    w, u = both.split([k.shape[-1], v.shape[-1]], -1)
    return _delta_loop(S, q, (q @ k.mT).tril(), k * last, w, u, last.mT)


def rwkv7(S, q, k, v, gates, a, b, size=64):
    q, k, v, logs, a, b = _split(size, q, k, v, gates.log(), a, b)
    total = logs.cumsum(-2)
    since, S, ys = total.exp(), S.mT, []
    last, q, a, k, b = since[..., -1:, :], q * since, a * (total - logs).exp(), k / since, b / since
    both = _solved(-(a @ b.mT), torch.cat([a, (a @ k.mT).tril(-1) @ v], -1))
    w, u = both.split([k.shape[-1], v.shape[-1]], -1)
    parts = q, (q @ b.mT).tril(), b * last, w, u, last.mT, (k * last).mT @ v
    for query, scores, key, erased, value, decay, update in zip(*parts):
        new = value + erased @ S
        ys.append(query @ S + scores @ new)
        S = decay * S + key.mT @ new + update
    return _joined(torch.stack(ys) + (q @ k.mT).tril() @ v), S.mT


def comba(S, q, k, v, gate, beta, size=64):
    q, k, v, logs, beta = _split(size, q - 0.25 * k, k, v, gate.log(), beta)
    total, scaled = logs.cumsum(-2), k * beta
    last, before = total[..., -1:, :], total - logs
    scores = 0.5 * k @ scaled.mT * (before - total.mT).tril(-1).exp()
    both = _solved(scores, torch.cat([0.5 * k * before.exp(), v], -1))
    w, u = both.split([k.shape[-1], v.shape[-1]], -1)
    keys = scaled * (last - total).exp()
    return _delta_loop(S, q * total.exp(), q @ scaled.mT * _between(total), keys, w, u, last.exp())


def hgrn2(S, q, forget, v, size=64):
    q, k, v, logs = _split(size, q, 1 - forget, v, forget.log())
    since = logs.cumsum(-2).exp()
    last, q, k = since[..., -1:, :], q * since, k / since
    states, S = _states(S, last.mT, (k * last).mT @ v)
    return _joined((q @ k.mT).tril() @ v + q @ states), S


def slots(S, q, k, forget, size=64):
    q, k, v, logs = _split(size, q, k, 1 - forget, forget.log())
    since = logs.cumsum(-2).exp()
    last, v = since[..., -1:, :], v / since
    states, S = _states(S.mT, last, k.mT @ (v * last))
    return _joined(((q @ k.mT).tril() @ v + q @ states) * since), S.mT
