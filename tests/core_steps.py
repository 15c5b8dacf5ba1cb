"""Steps with tensor states, each written once for opdef and for PyTorch, which loops over it."""

from typing import NamedTuple

import numpy as np
import pytest

import opdef
import topi

torch = pytest.importorskip("torch")


class Case(NamedTuple):
    """`step(m, state, x, *shared)`. A shape is a word, with a letter or 1 per axis, or a dot."""

    step: object
    states: str
    elements: str
    shared: str = ""
    loop: str = "BT"


def gated_delta(m, state, x):
    (S,), (q, k, v, gate, beta) = state, x
    S = m.sigmoid(gate) * S
    S = S + 0.2 * k[:, None] * (beta * (v - k @ S))
    return (S,), (q @ S,)


def hmm(m, state, x, trans):
    alpha = m.logsumexp(state[0][:, None] + trans, 0) + x[0]
    return (alpha,), (alpha,)


def mamba(m, state, x):
    u, dt, A, B, C = x
    h = m.exp(-dt * dt * A * A) * state[0] + dt * u * B
    return (h,), ((h * C).sum(),)


def rnn(m, state, x, W, bias):
    return (m.tanh(W @ state[0] + x[0] + bias),), state


def swap(m, state, x):
    a, b = state
    return (b.T * 0.5, m.tanh(a.T @ (a @ a.T)) + x[0]), (a, a, x[0])


def kalman(m, state, x, F):
    mean, cov = state
    cov = m.tanh(F @ cov @ F.T)
    return (m.tanh(F @ mean + cov @ x[0]), cov), (mean @ mean,)


def shifted(m, state, x):
    (h,) = state
    return (m.concatenate([x[0][None], h[:-1] * 0.5]) + m.flip(h, (0,)) * 0.25,), (h[0] + h[-1],)


def scanned(m, state, x):
    h = m.tanh(m.cumsum(state[0] * x[0], 0))
    return (h,), (m.cumsum(h[:, None] * x[0], 1), h.max(), h.mean())


def picked(m, state, x):
    (h,) = state
    return (m.tanh(h[m.argmax(h)] * x[0] + h),), ()


CASES = {
    "gated delta": Case(gated_delta, "BHKV", "BTHK BTHK BTHV BTH BTH", loop="BTH"),
    "hmm": Case(hmm, "BK", "BTK", "KK"),
    "mamba": Case(mamba, "BHK", "BTH BTH 11HK BT1K BT1K", loop="BTH"),
    "rnn": Case(rnn, "1K", "BTK", "KK K"),
    "swap": Case(swap, "KV VK", "TK", loop="T"),
    "kalman": Case(kalman, "BK BKK", "TBK", "KK", loop="TB"),
    "shifted": Case(shifted, "BV", "BT"),
    "scanned": Case(scanned, "BV", "BTV"),
    "picked": Case(picked, "BV", "BTV"),
}


def arrays(case, dtype="float64", seed=0, **sizes):
    rng, sizes = np.random.default_rng(seed), {"1": 1, **sizes}
    words = f"{case.states} {case.elements} {case.shared}".split()
    return [
        np.asarray(0.6 * rng.standard_normal([sizes[c] for c in w if c != "."]), dtype)
        for w in words
    ]


def _parts(case, tensors):
    a, b = len(case.states.split()), len(case.elements.split())
    return tuple(tensors[:a]), tuple(tensors[a : a + b]), tensors[a + b :]


def ours(case, reverse=False):
    def loop(*tensors):
        start, data, shared = _parts(case, tensors)
        options = {"axis": case.loop.index("T"), "reverse": reverse, "loop_ndim": len(case.loop)}
        final, ys = topi.recur(lambda s, x: case.step(opdef, s, x, *shared), start, data, **options)
        return (*final, *ys)

    return opdef.jit(loop)


def plain(case, tensors, reverse=False):
    """The same results from a Python loop over steps and series, on PyTorch tensors."""
    start, data, shared = _parts(case, tensors)
    ndim, axis = len(case.loop), case.loop.index("T")
    shape = list(torch.broadcast_shapes(*(x.shape[:ndim] for x in data)))
    length = shape.pop(axis)
    data = [x.movedim(axis, 0).expand(length, *shape, *x.shape[ndim:]) for x in data]
    start = [x.expand((*shape, *x.shape[ndim - 1 :])) for x in start]
    series = []
    for at in np.ndindex(*shape):
        state, ys = tuple(x[at] for x in start), [None] * length
        for t in range(length)[:: -1 if reverse else 1]:
            state, ys[t] = case.step(torch, state, tuple(x[t][at] for x in data), *shared)
        series.append((*state, *map(torch.stack, zip(*ys))))
    whole = [torch.stack(x).reshape((*shape, *x[0].shape)) for x in zip(*series)]
    return (*whole[: len(start)], *(y.movedim(ndim - 1, axis) for y in whole[len(start) :]))


def expected(case, inputs, reverse=False):
    """The plain loop's results, some cotangents for them, and the gradients that those give."""
    tensors = [torch.tensor(x.astype("f8"), requires_grad=True) for x in inputs]
    results, rng = plain(case, tensors, reverse), np.random.default_rng(1)
    seeds = [np.asarray(rng.standard_normal(y.shape)) for y in results]
    found = torch.autograd.grad(
        results, tensors, [*map(torch.tensor, seeds)], materialize_grads=True
    )
    parts = [y.detach().numpy() for y in results], seeds, [g.numpy() for g in found]
    return [tuple(x.astype(inputs[0].dtype) for x in part) for part in parts]
