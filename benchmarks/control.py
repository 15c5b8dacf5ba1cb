"""Loops whose steps depend on data, beside Numba, PyTorch, ONNX Runtime and SciPy."""

import math
from collections.abc import Iterator
from functools import partial

import numba
import numpy as np
import scipy.sparse
import torch

import opdef
import topi
from benchmarks import peers
from benchmarks.harness import Case
from examples import csr, fatigue, implied_volatility, nms

_parallel, _serial = numba.njit(parallel=True, fastmath=True), numba.njit(fastmath=True)
f32 = np.float32


def cases() -> Iterator[Case]:
    options = implied_volatility.quotes(300_000, "float32")[:4]
    name = "implied volatility by Newton, 300,000"
    yield _beside(name, implied_volatility.implied_volatility, _numba_volatility, options, 1.2)
    damping = np.random.default_rng(0).uniform(0.5, 8, 1000).astype(f32)
    yield _beside("adaptive RK23, 1,000 equations", _rk23, _numba_rk23, [damping], 1.2, atol=0.05)
    yield _mandelbrot_case()
    yield from _sinkhorn_cases()
    yield from map(_nms_case, (5000, 20_000))
    yield _csr_case()
    name, load = "rainflow counting, 400,000 points", [fatigue.turning_points(400_000), f32(0.25)]
    yield _beside(name, fatigue.rainflow_counts, _numba_rainflow, load, 0.8)
    prices = 100 + np.random.default_rng(0).normal(0, 0.02, 2_000_000).cumsum().astype(f32)
    yield _beside("one backtest with stops, 2 million", _backtest, _numba_backtest, [prices], 0.9)


def _beside(name, ours, theirs, arrays, target, **close) -> Case:
    return Case(name, partial(ours, *arrays), {"Numba": partial(theirs, *arrays)}, target, **close)


@_parallel
def _numba_volatility(price, forward, strike, years):
    result, half, root = np.empty_like(price), f32(0.5), f32(0.5**0.5)
    for i in numba.prange(len(price)):
        moneyness = math.log(forward[i] / strike[i])
        deviation, change = math.sqrt(f32(2) * abs(moneyness)) + f32(1e-3), f32(1)
        while abs(change) > f32(1e-5):
            d = moneyness / deviation + deviation * half
            value = forward[i] * (half + half * math.erf(d * root))
            value -= strike[i] * (half + half * math.erf((d - deviation) * root))
            slope = forward[i] * math.exp(-d * d * half) * f32((2 * np.pi) ** -0.5)
            change = (value - price[i]) / slope
            deviation -= change
        result[i] = deviation / math.sqrt(years[i])
    return result


def _rk23_step(mu, x, v, h):
    """A Bogacki-Shampine step of Van der Pol's oscillator, and its error over the tolerance."""

    def pull(x, v):
        return mu * (f32(1) - x * x) * v - x

    a1 = pull(x, v)
    v2 = v + h * f32(0.5) * a1
    a2 = pull(x + h * f32(0.5) * v, v2)
    v3 = v + h * f32(0.75) * a2
    a3 = pull(x + h * f32(0.75) * v2, v3)
    x4 = x + h * (f32(2 / 9) * v + f32(1 / 3) * v2 + f32(4 / 9) * v3)
    v4 = v + h * (f32(2 / 9) * a1 + f32(1 / 3) * a2 + f32(4 / 9) * a3)
    dx = f32(-5 / 72) * v + f32(1 / 12) * v2 + f32(1 / 9) * v3 - f32(1 / 8) * v4
    dv = f32(-5 / 72) * a1 + f32(1 / 12) * a2 + f32(1 / 9) * a3 - f32(1 / 8) * pull(x4, v4)
    return x4, v4, h * (abs(dx) + abs(dv)) * f32(1e4) + f32(1e-6)


@opdef.define
def _rk23(damping):
    def solved(i):
        def attempt(state):
            left, x, v, h = state
            h = topi.minimum(h, left)
            *new, error = _rk23_step(damping[i], x, v, h)
            moved = topi.cond(error <= 1, lambda: (left - h, *new), lambda: (left, x, v))
            return *moved, h * topi.clip(0.9 * error ** (-1 / 3), 0.2, 5)

        return topi.while_loop(lambda state: state[0] > 0, attempt, (20.0, 2.0, 0.0, 0.01))[1]

    return topi.compute(damping.shape, solved)


_numba_rk23_step = _serial(_rk23_step)


@_parallel
def _numba_rk23(damping):
    result = np.empty_like(damping)
    for i in numba.prange(len(damping)):
        left, x, v, h = f32(20), f32(2), f32(0), f32(0.01)
        while left > 0:
            h = min(h, left)
            new_x, new_v, error = _numba_rk23_step(damping[i], x, v, h)
            if error <= 1:
                left, x, v = left - h, new_x, new_v
            h *= min(max(f32(0.9) * error ** f32(-1 / 3), f32(0.2)), f32(5))
        result[i] = x
    return result


@opdef.define
def _mandelbrot(xs, ys):
    def escape_time(i, j):
        def is_inside(state):
            x, y, n = state
            return (x * x + y * y <= 4) & (n < 1000)

        def iterate(state):
            x, y, n = state
            return x * x - y * y + xs[j], 2 * x * y + ys[i], n + 1

        return topi.while_loop(is_inside, iterate, (0.0, 0.0, np.int32(0)))[2]

    return topi.compute((ys.shape[0], xs.shape[0]), escape_time)


@numba.njit(parallel=True)  # Fast-math would change the counts.
def _numba_mandelbrot(xs, ys):
    result = np.empty((len(ys), len(xs)), np.int32)
    for i in numba.prange(len(ys)):
        for j in range(len(xs)):
            x, y, n = f32(0), f32(0), 0
            while x * x + y * y <= 4 and n < 1000:
                x, y, n = x * x - y * y + xs[j], f32(2) * x * y + ys[i], n + 1
            result[i, j] = n
    return result


def _mandelbrot_case() -> Case:
    grid = np.linspace(-2, 0.6, 500, dtype=f32), np.linspace(-1.3, 1.3, 500, dtype=f32)
    return _beside("Mandelbrot 500², 1,000 iterations", _mandelbrot, _numba_mandelbrot, grid, 2.5)


def _sinkhorn(m, while_loop, cost, a, b):
    """The cost of moving `a` to `b`, in the library `m`."""
    kernel = m.exp(cost / -0.15)

    def balance(state):
        u = a / (kernel @ state[1])
        v = b / (u @ kernel)
        return u, v, m.abs(v / state[1] - 1).max()

    start = m.ones_like(a), m.ones_like(b), 1.0
    u, v, _ = while_loop(lambda state: state[2] > 2e-3, balance, start, max_steps=500)
    return (u[:, None] * kernel * v * cost).sum()


def _with_break(cond, body, state, max_steps):
    for _ in range(max_steps):
        if not cond(state):
            break
        state = body(state)
    return state


def _sinkhorn_cases() -> Iterator[Case]:
    x, y = np.random.default_rng(0).random((2, 512, 2), f32)
    arrays = ((x[:, None] - y) ** 2).sum(-1), *np.full((2, 512), 1 / 512, f32)
    ours = opdef.jit(lambda cost, a, b: _sinkhorn(topi, topi.while_loop, cost, a, b))
    theirs, tensors = partial(_sinkhorn, torch, _with_break), [*map(torch.from_numpy, arrays)]
    name = "Sinkhorn 512² that needs 7 of 500 iterations"
    yield Case(name, partial(ours, *arrays), {"PyTorch": partial(theirs, *tensors)}, 1.5)
    cost = tensors[0].detach().requires_grad_()
    yield Case(
        f"{name}, both passes",
        partial(opdef.grad(ours), *arrays),
        {"PyTorch": lambda: torch.autograd.grad(theirs(cost, *tensors[1:]), cost)},
        1.5,
        rtol=1e-3,
        atol=1e-8,
    )


def _nms_case(count: int) -> Case:
    boxes, scores = nms.detections(count)
    out = np.empty((len(nms.nms(boxes, scores, 0.5)), 3), "int64")
    inputs, limits = (boxes[None], scores[None, None]), ([count], f32([0.5]))
    theirs = peers.onnx_node("NonMaxSuppression", inputs, out, limits)
    name, ours = f"non-maximum suppression, {count:,} boxes", partial(nms.nms, boxes, scores, 0.5)
    return Case(name, ours, {"ONNX Runtime": lambda: theirs()[:, 2]}, 1)


def _csr_case() -> Case:
    rng, size = np.random.default_rng(0), 20_000
    matrix = scipy.sparse.random_array((size, size), density=1e-3, format="csr", dtype=f32, rng=rng)
    dense = rng.standard_normal((size, 64), f32)
    ours = partial(csr.csr_matmul, matrix.indptr, matrix.indices, matrix.data, dense)
    return Case("CSR × dense, 400,000 nonzeros × 64", ours, {"SciPy": lambda: matrix @ dense}, 1.5)


@_serial
def _numba_rainflow(peaks, width):
    stack, counts, low, top = np.zeros(1024, peaks.dtype), np.zeros(64), 0, 0
    for peak in peaks:
        while top - low >= 2 and abs(peak - stack[top - 1]) >= abs(stack[top - 1] - stack[top - 2]):
            k = int(abs(stack[top - 1] - stack[top - 2]) / width)
            if top - low == 2:
                counts[k], low = counts[k] + 0.5, low + 1
            else:
                counts[k], top = counts[k] + 1, top - 2
        stack[top] = peak
        top += 1
    for k in range(low, top - 1):
        counts[int(abs(stack[k] - stack[k + 1]) / width)] += 0.5
    return counts


@opdef.define
def _backtest(prices):
    """The profit of buying 1% above the last low, with a trailing stop of 2% and a target of 5%."""

    def step(state, price):
        holds, entry, extreme, profit = state

        def holding():
            high = topi.where(price > extreme, price, extreme)
            sells = (price < 0.98 * high) | (price > 1.05 * entry)
            sold = False, entry, price, profit + (price - entry)
            return topi.cond(sells, lambda: sold, lambda: (True, entry, high, profit))

        def waiting():
            low = topi.where(price < extreme, price, extreme)
            bought = True, price, price, profit
            return topi.cond(
                price > 1.01 * low, lambda: bought, lambda: (False, entry, low, profit)
            )

        return topi.cond(holds, holding, waiting), profit

    return topi.recur(step, (False, 0.0, np.inf, 0.0), prices)[1]


@numba.njit
def _numba_backtest(prices):
    result, holds, entry, extreme, profit = (
        np.empty_like(prices),
        False,
        f32(0),
        f32(np.inf),
        f32(0),
    )
    for t, price in enumerate(prices):
        result[t] = profit
        if holds:
            extreme = price if price > extreme else extreme
            if price < f32(0.98) * extreme or price > f32(1.05) * entry:
                holds, extreme, profit = False, price, profit + (price - entry)
        else:
            extreme = price if price < extreme else extreme
            if price > f32(1.01) * extreme:
                holds, entry, extreme = True, price, price
    return result
