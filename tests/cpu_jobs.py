"""A job for each kind of kernel, with its oracle, and shapes that reach every loop nest."""

import numpy as np

import opdef
import topi


def _compose(early, late):
    return early[0] * late[0], late[0] * early[1] + late[1]


def _affine_oracle(x, axis):
    """h = (2x + 1) h + x. Odd factors wrap without ever losing the past."""
    x = np.moveaxis(x, axis, -1).astype("i8")
    a, h = 2 * x + 1, x.copy()
    for k in range(x.shape[-1].bit_length()):
        n = 1 << k
        h[..., n:], a[..., n:] = a[..., n:] * h[..., :-n] + h[..., n:], a[..., n:] * a[..., :-n]
    return np.moveaxis(h, -1, axis)


def _pairs(x):
    x = topi.cast(x, "int64")
    return 2 * x + 1, x


def _exclusive_oracle(x, axis):
    return np.flip(np.cumsum(np.flip(x, axis), axis, "f8"), axis).astype(x.dtype) - x


def _recur(x, axis):
    return topi.recur(lambda s, v: (topi.maximum(s, v), s), topi.cast(-9, x.dtype), x, axis)[1]


def _recur_oracle(x, axis):
    first = np.full_like(x.take([0], axis), -9)
    return np.delete(np.concatenate([first, np.maximum.accumulate(x, axis)], axis), -1, axis)


def _signs(x):
    return topi.where(x < 0, -1, topi.cast(1, x.dtype))


# Name -> (function of a tensor and an axis, the same in NumPy). All but the last are exact.
JOBS = {
    "map": (lambda x, axis: x * 2 + 1, lambda x, axis: x * 2 + 1),
    "cumsum": (topi.cumsum, lambda x, axis: np.cumsum(x, axis, "f8").astype(x.dtype)),
    "exclusive": (
        lambda x, axis: topi.cumsum(x, axis, exclusive=True, reverse=True),
        _exclusive_oracle,
    ),
    "cumprod": (
        lambda x, axis: topi.cumprod(_signs(x), axis),
        lambda x, axis: np.cumprod(np.where(x < 0, -1, 1), axis).astype(x.dtype),
    ),
    "cummax": (opdef.cummax, np.maximum.accumulate),
    "affine": (
        lambda x, axis: topi.scanop(_pairs(x), _compose, (1, 0), axis)[1],
        _affine_oracle,
    ),
    "affine total": (
        lambda x, axis: topi.reduce(_pairs(x), _compose, (1, 0), axis)[1],
        lambda x, axis: _affine_oracle(x, axis).take(-1, axis),
    ),
    "sum": (topi.sum, lambda x, axis: x.sum(axis, "f8").astype(x.dtype)),
    "argmax": (topi.argmax, np.argmax),
    "recur": (_recur, _recur_oracle),
    "nonzero": (lambda x, axis: opdef.nonzero(x > 1), lambda x, axis: np.argwhere(x > 1)),
    "logcumsumexp": (
        opdef.logcumsumexp,
        lambda x, axis: np.logaddexp.accumulate(x.astype("f8"), axis).astype(x.dtype),
    ),
}


def compiled(name):
    """The job as `fn(x, axis=...)` on arrays."""
    return opdef.jit(lambda x, *, axis: JOBS[name][0](x, axis))


# (shape, axis): one row, shared rows, many rows, short rows, a narrow and a wide inner extent.
SHAPES = [
    ((1,), 0), ((7,), 0), ((1025,), 0), ((8193,), 0), ((700_001,), 0),
    ((2, 280_001), 1), ((5, 333), 1), ((67, 4099), 1), ((50_001, 3), 1), ((3001, 17), 1),
    ((70_001, 3), 0), ((9, 5, 2), 1), ((1001, 7), 0), ((3, 301, 259), 1), ((33, 9001), 0),
    ((333, 13), 1), ((41, 6, 12), 1), ((9, 2051), 0),
]  # fmt: skip
