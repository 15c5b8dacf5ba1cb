"""Shapes and layouts that are easy to be slow on, and the cost of a call on torch tensors."""

import numpy as np
import torch

import opdef
import topi
from benchmarks import peers
from benchmarks.core import T, normal
from benchmarks.harness import Case


def _picks():
    x = normal((4096, 4096))
    for name, axis in (("all of 4096×4096", None), ("4096×4096, axis 1", 1)):
        rivals = {
            "NumPy": lambda axis=axis: x.argmax(axis),
            "PyTorch": lambda axis=axis: T(x).argmax(axis),
        }
        yield Case(f"argmax of {name}", lambda axis=axis: opdef.argmax(x, axis), rivals, 1)


def _cumsum(name, x, axis):
    out, theirs = np.empty((2, *x.shape), x.dtype)
    rivals = {
        "PyTorch": lambda: torch.cumsum(T(x), axis, out=T(theirs)),
        "NumPy": lambda: np.cumsum(x, axis, out=theirs),
    }
    return Case(
        f"cumsum {name}, axis {axis}",
        lambda: opdef.cumsum(x, axis, out=out),
        rivals,
        0.9,
        peers.copy(2 * x.nbytes),
        expected=lambda: np.cumsum(x, axis, "f8"),
    )


def _scans():
    yield _cumsum("2^20×64", normal((1 << 20, 64)), 0)
    yield _cumsum("1×65,536×768", normal((1, 65_536, 768)), 1)
    x = normal((2000, 2000)).T
    for axis in (0, 1):
        yield _cumsum("of a transposed 2000×2000", x, axis)


def _pooled_shape(x):
    return x.shape[0], *((n - 1) // 2 for n in x.shape[1:])


@opdef.jit
def pooled(x):
    """The maximum of each 3×3 window, at a stride of 2."""
    shape = *_pooled_shape(x), 3, 3
    return topi.max(topi.compute(shape, lambda n, i, j, p, q: x[n, 2 * i + p, 2 * j + q]), (3, 4))


@opdef.jit
def pooled_unrolled(x):
    def window(n, i, j):
        best, *rest = (x[n, 2 * i + p, 2 * j + q] for p in range(3) for q in range(3))
        for value in rest:
            best = topi.maximum(best, value)
        return best

    return topi.compute(_pooled_shape(x), window)


def _pooling():
    x = normal((512, 112, 112))
    yield Case(
        "a user's 3×3 pooling by 2, 512×112×112",
        lambda: pooled(x),
        {"opdef unrolled": lambda: pooled_unrolled(x)},
        0.67,
        expected=lambda: torch.max_pool2d(T(x), 3, 2),
    )


def _calls():
    x, y = T(normal((4, 8))), T(normal((4, 8)))
    jitted = opdef.jit(lambda x, y: opdef.cumsum(x * y, 1))
    custom, rivals = opdef.to_torch(jitted), {"PyTorch": lambda: torch.cumsum(x * y, 1)}
    yield Case("a jitted call on 4×8 torch tensors", lambda: jitted(x, y), rivals)
    yield Case("the same through to_torch", lambda: custom(x, y), rivals)


def cases():
    for group in (_picks, _scans, _pooling, _calls):
        yield from group()
