"""Loops with tensor states, beside parallel fast-math Numba loops, JAX and PyTorch.

Run as a program, it gives the time of each first call.
"""

import time
from collections.abc import Iterator

import jax
import numba
import numpy as np
import torch

import opdef
from benchmarks import peers
from benchmarks.harness import Case, duration
from examples import ctc, dtw, gated_delta, hmm, kalman

_loops = numba.njit(parallel=True, fastmath=True)


def cases() -> Iterator[Case]:
    for size in (64, 128):
        yield from _gated_delta(size)
    yield _ctc()
    yield from _classics()


@_loops
def _numba_delta(q, k, v, gate, beta, state):
    batch, length, heads, size = q.shape
    final, y = state.copy(), np.zeros_like(v)
    for series in numba.prange(batch * heads):
        b, h = series // heads, series % heads
        S, error = final[b, h], np.empty(size, q.dtype)
        for t in range(length):
            g, out = gate[b, t, h], y[b, t, h]
            error[:] = 0
            for i in range(size):
                weight = k[b, t, h, i] * g
                for j in range(size):
                    error[j] += weight * S[i, j]
            for j in range(size):
                error[j] = beta[b, t, h] * (v[b, t, h, j] - error[j])
            for i in range(size):
                key, query = k[b, t, h, i], q[b, t, h, i]
                for j in range(size):
                    S[i, j] = g * S[i, j] + key * error[j]
                    out[j] += query * S[i, j]
    return final, y


def _jax_delta(q, k, v, gate, beta, state):
    def step(S, x):
        q, k, v, gate, beta = x
        S = gate[..., None, None] * S
        error = beta[..., None] * (v - (k[..., None] * S).sum(-2))
        S = S + k[..., None] * error[..., None, :]
        return S, (q[..., None] * S).sum(-2)

    final, y = jax.lax.scan(step, state, [x.swapaxes(0, 1) for x in (q, k, v, gate, beta)])
    return final, y.swapaxes(0, 1)


def _gated_delta(size: int) -> Iterator[Case]:
    tensors = gated_delta.random_inputs(2, 512, 4, size)
    arrays, name = [x.numpy() for x in tensors], f"gated delta rule, 2 × 512 × 4, state {size}²"
    yield Case(
        name,
        lambda: gated_delta.gated_delta(*arrays),
        {"Numba": lambda: _numba_delta(*arrays), "JAX": peers.jitted(_jax_delta, *arrays)},
        target=1.2,
    )
    layer, leaves = opdef.to_torch(gated_delta.gated_delta), [x.requires_grad_() for x in tensors]
    theirs = jax.grad(lambda *xs: (_jax_delta(*xs)[1] ** 2).sum(), range(6))
    yield Case(
        f"{name}, both passes through `to_torch`",
        lambda: torch.autograd.grad(layer(*leaves)[1].square().sum(), leaves),
        {"JAX": peers.jitted(theirs, *arrays)},
        target=8,
        atol=1e-3,
    )


def _ctc() -> Case:
    logits, *rest = map(torch.from_numpy, ctc.random_inputs(32, 400, 64, 50))
    ours = opdef.to_torch(ctc.ctc_loss)

    def theirs(log_probs, *rest):
        return torch.nn.functional.ctc_loss(log_probs.transpose(0, 1), *rest, reduction="none")

    def both_passes(loss):
        x = logits.detach().requires_grad_()
        losses = loss(x.log_softmax(-1), *rest)
        return losses.detach(), *torch.autograd.grad(losses.sum(), x)

    return Case(
        "CTC loss and gradient, 32 × 400, 64 classes, 50 labels",
        lambda: both_passes(ours),
        {"PyTorch": lambda: both_passes(theirs)},
        target=2,
        atol=5e-3,
    )


@_loops
def _numba_likelihood(emit, trans, start):
    batch, steps, states = emit.shape
    result, into = np.empty(batch, emit.dtype), trans.T.copy()
    for b in numba.prange(batch):
        alpha, new = start[b] + emit[b, 0], np.empty(states, emit.dtype)
        for t in range(1, steps):
            for j in range(states):
                top, total = alpha[0] + into[j, 0], np.float32(0)
                for i in range(1, states):
                    top = max(top, alpha[i] + into[j, i])
                for i in range(states):
                    total += np.exp(alpha[i] + into[j, i] - top)
                new[j] = top + np.log(total) + emit[b, t, j]
            alpha, new = new, alpha
        result[b] = alpha.max() + np.log(np.exp(alpha - alpha.max()).sum())
    return result


@_loops
def _numba_viterbi(emit, trans, start):
    batch, steps, states = emit.shape
    scores, paths = np.empty(batch, emit.dtype), np.empty((batch, steps), np.int64)
    for b in numba.prange(batch):
        best, new = start[b] + emit[b, 0], np.empty(states, emit.dtype)
        came = np.zeros((steps, states), np.int32)
        for t in range(1, steps):
            for j in range(states):
                new[j] = best[0] + trans[0, j]
            for i in range(1, states):
                for j in range(states):
                    score = best[i] + trans[i, j]
                    came[t, j] = i if score > new[j] else came[t, j]
                    new[j] = max(score, new[j])
            for j in range(states):
                best[j] = new[j] + emit[b, t, j]
        scores[b], paths[b, -1] = best.max(), best.argmax()
        for t in range(steps - 1, 0, -1):
            paths[b, t - 1] = came[t, paths[b, t]]
    return scores, paths


@_loops
def _numba_dtw(a, b):
    result = np.empty(len(a), a.dtype)
    for s in numba.prange(len(a)):
        row = np.full(b.shape[1] + 1, 1e30, a.dtype)
        row[0] = 0
        for i in range(a.shape[1]):
            left, corner = np.float32(1e30), row[0]
            row[0] = left
            for j in range(b.shape[1]):
                left = (a[s, i] - b[s, j]) ** 2 + min(min(corner, row[j + 1]), left)
                corner, row[j + 1] = row[j + 1], left
        result[s] = row[-1]
    return result


@_loops
def _numba_kalman(readings, F, Q, H, noise, means, covs):
    batch, steps, sensors = readings.shape
    n = len(F)
    filtered, result = np.empty((batch, steps, n), F.dtype), np.zeros(batch, F.dtype)
    for b in numba.prange(batch):
        mean, cov, total = means[b].copy(), covs[b].copy(), 0.0
        spread, half = np.empty(n, F.dtype), np.empty((n, n), F.dtype)
        for t in range(steps):
            for s in range(sensors):
                error, variance = readings[b, t, s], noise[s]
                for i in range(n):
                    x = np.float32(0)
                    for j in range(n):
                        x += cov[i, j] * H[s, j]
                    spread[i] = x
                    error -= H[s, i] * mean[i]
                    variance += H[s, i] * x
                for i in range(n):
                    gain = spread[i] / variance
                    mean[i] += gain * error
                    for j in range(n):
                        cov[i, j] -= gain * spread[j]
                total += np.log(np.float32(2 * np.pi) * variance) + error * error / variance
            for i in range(n):
                filtered[b, t, i] = mean[i]
            for i in range(n):
                x = np.float32(0)
                for j in range(n):
                    x += F[i, j] * filtered[b, t, j]
                    y = np.float32(0)
                    for k in range(n):
                        y += F[i, k] * cov[k, j]
                    half[i, j] = y
                mean[i] = x
            for i in range(n):
                for j in range(n):
                    y = Q[i, j]
                    for k in range(n):
                        y += half[i, k] * F[j, k]
                    cov[i, j] = y
        result[b] = -0.5 * total
    return filtered, result


def _classics() -> Iterator[Case]:
    def case(name, ours, theirs, arrays) -> Case:
        return Case(name, lambda: ours(*arrays), {"Numba": lambda: theirs(*arrays)}, 1, atol=1e-2)

    model = hmm.random_model(16, 1000, 32)
    yield case("HMM forward, 16 × 1,000, 32 states", hmm.hmm_likelihood, _numba_likelihood, model)
    yield case("Viterbi, 16 × 1,000, 32 states", hmm.viterbi, _numba_viterbi, model)
    for batch in (1, 32):
        pairs = np.random.default_rng(0).standard_normal((2, batch, 500), "float32")
        yield case(f"DTW, {batch} of 500 × 500", dtw.dtw, _numba_dtw, pairs)
    for batch in (1, 64):
        name = f"Kalman filter, {batch} × 1,000, 4 states and 2 sensors"
        yield case(name, kalman.kalman, _numba_kalman, kalman.tracks(batch, 1000))


def _first_calls(name, op, arrays, argnums) -> None:
    times = []
    for call in (op, opdef.grad(lambda *xs: _last(op(*xs)).sum(), argnums)):
        start = time.perf_counter()
        call(*arrays)
        times.append(duration(time.perf_counter() - start))
    print(f"| {name} | {' | '.join(times)} |")


def _last(result):
    """The last float result."""
    return [x for x in (result if isinstance(result, tuple) else [result]) if x.dtype == "f4"][-1]


if __name__ == "__main__":
    opdef.cumsum(np.ones(3))
    print("| Operator | First call | First gradient |\n|---|---|---|")
    large = [x.numpy() for x in gated_delta.random_inputs(1, 32, 2, 256)]
    _first_calls("Gated delta rule, state 256²", gated_delta.gated_delta, large, (0, 1, 2, 3, 4, 5))
    _first_calls("CTC", ctc.ctc_loss, ctc.random_inputs(32, 400, 64, 50), 0)
    _first_calls("HMM forward", hmm.hmm_likelihood, hmm.random_model(16, 1000, 32), (0, 1, 2))
    _first_calls("Viterbi", hmm.viterbi, hmm.random_model(16, 1000, 32), (0, 1, 2))
    _first_calls("DTW", dtw.dtw, np.ones((2, 32, 500), "float32"), (0, 1))
    _first_calls("Kalman filter", kalman.kalman, kalman.tracks(64, 1000), (1, 2, 3, 4))
