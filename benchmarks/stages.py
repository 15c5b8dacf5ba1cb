"""Recurrences beside Numba, and reductions beside PyTorch."""

import numba
import numpy as np
import torch

import opdef
import topi
from benchmarks import peers
from benchmarks.core import T, normal
from benchmarks.harness import Case

DRIFT, PROCESS_NOISE, SENSOR_NOISE = np.float32([0.5, 0.01, 1])


@opdef.jit
def cusum(x):
    def step(s, x):
        s = topi.maximum(s + x - DRIFT, 0)
        return s, s

    return topi.recur(step, np.float32(0), x, axis=0)[1]


@opdef.jit
def kalman(z):
    def step(state, z):
        mean, variance = state[0], state[1] + PROCESS_NOISE
        gain = variance / (variance + SENSOR_NOISE)
        mean = mean + gain * (z - mean)
        return (mean, (1 - gain) * variance), mean

    return topi.recur(step, (np.float32(0), np.float32(1)), z, axis=0)[1]


@opdef.define
def rms_norm(x, weight):
    return x / topi.sqrt(topi.mean(x * x, -1, keepdims=True) + 1e-6) * weight


@numba.njit(inline="always")
def _cusum_step(s, unused, x):
    return max(s + x - DRIFT, np.float32(0)), unused


@numba.njit(inline="always", error_model="numpy")
def _kalman_step(mean, variance, z):
    variance += PROCESS_NOISE
    gain = variance / (variance + SENSOR_NOISE)
    return mean + gain * (z - mean), (np.float32(1) - gain) * variance


def _loops(step):
    """Numba loops over one series, and over many, each thread taking a band of them."""

    @numba.njit(error_model="numpy")
    def one(x, out):
        a, b = np.float32(0), np.float32(1)
        for t in range(len(x)):
            a, b = step(a, b, x[t])
            out[t] = a
        return out

    @numba.njit(parallel=True, error_model="numpy")
    def many(x, out):
        for band in numba.prange(peers.THREADS):
            low, high = band * x.shape[1] // peers.THREADS, (band + 1) * x.shape[1] // peers.THREADS
            a, b = np.zeros(high - low, np.float32), np.ones(high - low, np.float32)
            for t in range(len(x)):
                row, results = x[t, low:high], out[t, low:high]
                for k in range(high - low):
                    a[k], b[k] = step(a[k], b[k], row[k])
                    results[k] = a[k]
        return out

    return one, many


def _recurrence(name, ours, loop, shape, target):
    x = normal(shape)
    out, theirs = np.empty_like(x), np.empty_like(x)
    rivals = {"Numba": lambda: loop(x, theirs)}
    return Case(name, lambda: ours(x, out=out), rivals, target, peers.copy(2 * x.nbytes))


def cases():
    for name, ours, step in (("CUSUM", cusum, _cusum_step), ("Kalman", kalman, _kalman_step)):
        one, many = _loops(step)
        yield _recurrence(f"{name}, one series of 2^22", ours, one, 1 << 22, 0.95)
        yield _recurrence(f"{name}, 1,024 series of 8,192", ours, many, (8192, 1024), None)
    x, weight = normal((4096, 4096)), normal(4096)
    for axis in (0, 1):
        yield Case(
            f"sum 4096×4096, axis {axis}",
            lambda axis=axis: opdef.sum(x, axis=axis),
            {"PyTorch": lambda axis=axis: T(x).sum(axis)},
            1,
            atol=1e-3,
        )
    rivals = {"PyTorch": lambda: torch.rms_norm(T(x), [4096], T(weight), 1e-6)}
    yield Case("user's RMSNorm 4096×4096", lambda: rms_norm(x, weight), rivals, 1)
    rivals = {"PyTorch": lambda: torch.softmax(T(x), -1)}
    yield Case("softmax 4096×4096", lambda: opdef.softmax(x), rivals)
