"""Sums of products that have no schedule, beside PyTorch, NumPy and Numba."""

from collections.abc import Iterator
from functools import partial

import numba
import numpy as np
import torch

import opdef
import topi
from benchmarks.harness import Case

torch.set_num_threads(opdef.get_num_threads())
numba.set_num_threads(opdef.get_num_threads())
_NORMAL = partial(np.random.default_rng(0).standard_normal, dtype="float32")
_CLOSE = {"rtol": 1e-3, "atol": 1e-3, "settle": 0.2}


@opdef.define(name="products_dense")
def dense(x, w):
    k = topi.reduce_axis(x.shape[1])
    return topi.compute((x.shape[0], w.shape[0]), lambda i, j: topi.sum(x[i, k] * w[j, k], axis=k))


@opdef.define
def broadcast_dense(x, w):
    return (x[:, None] * w).sum(-1)


@opdef.define
def batch_matmul(x, y):
    k, shape = topi.reduce_axis(x.shape[2]), (*x.shape[:2], y.shape[1])
    return topi.compute(shape, lambda b, i, j: topi.sum(x[b, i, k] * y[b, j, k], axis=k))


@opdef.define
def nearest_centre(points, centres):
    return topi.argmin(topi.sum((points[:, None] - centres) ** 2, -1), 1)


@opdef.define
def min_plus(a, b):
    return topi.min(a[:, :, None] + b, 1)


@numba.njit(parallel=True)
def _min_plus_by_numba(a, b):
    out = np.full((len(a), b.shape[1]), np.inf, a.dtype)
    for i in numba.prange(len(a)):
        for k in range(len(b)):
            for j in range(b.shape[1]):
                out[i, j] = min(out[i, j], a[i, k] + b[k, j])
    return out


def _product(name, fn, x, w, both_passes=False) -> Iterator[Case]:
    """`fn(x, w)`, which equals `x @ w.mT`, and perhaps that with its two gradients."""
    g, sides = (
        _NORMAL((*x.shape[:-1], w.shape[-2])),
        {"NumPy": np.asarray, "PyTorch": torch.from_numpy},
    )
    peers = {peer: partial(lambda x, w: x @ w.mT, to(x), to(w)) for peer, to in sides.items()}
    yield Case(name, partial(fn, x, w), peers, 0.9, **_CLOSE)
    if not both_passes:
        return

    @opdef.jit
    def ours(x, w, g):
        y, pull = opdef.vjp(fn, x, w)
        return y, *pull(g)

    def theirs(x, w, g):
        return x @ w.mT, g @ w, g.mT @ x

    peers = {peer: partial(theirs, *map(to, (x, w, g))) for peer, to in sides.items()}
    yield Case(f"{name}, both passes", partial(ours, x, w, g), peers, 0.9, **_CLOSE)


def cases() -> Iterator[Case]:
    x, w, name = _NORMAL((256, 1024)), _NORMAL((1024, 1024)), "dense 256×1024×1024"
    yield from _product(name, dense, x, w, both_passes=True)
    yield from _product(f"{name}, w transposed", dense, x, w.T)
    yield from _product(f"{name}, x transposed", dense, np.asfortranarray(x), w)
    yield from _product(f"{name}, by broadcasting", broadcast_dense, x, w)
    yield from _product(f"{name}, by einsum", partial(opdef.einsum, "ik,jk->ij"), x, w)
    yield from _product(f"{name}, by matmul", opdef.jit(lambda x, w: x @ w.T), x, w, True)
    x, w, name = _NORMAL((1, 4096)), _NORMAL((4096, 4096)), "dense 1×4096×4096"
    yield from _product(name, dense, x, w, both_passes=True)
    yield from _product(f"{name}, w transposed", dense, x, w.T)
    x, y = _NORMAL((48, 128, 64)), _NORMAL((48, 128, 64))
    yield from _product("batch_matmul 48×128×128×64", batch_matmul, x, y, both_passes=True)

    # The points lie close to their centres, so that rounding cannot change which is nearest.
    centres = _NORMAL((64, 64))
    points = centres[np.arange(100_000) % 64] + _NORMAL((100_000, 64)) / 4
    tensors = torch.from_numpy(points), torch.from_numpy(centres)
    peers = {"cdist and argmin": lambda: torch.cdist(*tensors).argmin(1)}
    name = "The nearest of 64 centres, for 100,000 points of 64"
    yield Case(name, partial(nearest_centre, points, centres), peers, 1.5)
    a, b = _NORMAL((512, 512)), _NORMAL((512, 512))
    peers = {"Numba": partial(_min_plus_by_numba, a, b)}
    yield Case("A (min, +) product of 512³", partial(min_plus, a, b), peers, 1.5)
