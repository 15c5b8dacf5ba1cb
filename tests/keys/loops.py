"""Scans and reductions by key and in a window, as plain loops."""

from functools import reduce

import numpy as np


def fitted(modifier, shape, axis):
    """Keys or lengths, broadcast to `shape`."""
    modifier = np.asarray(modifier)
    if modifier.ndim == 1:
        modifier = modifier.reshape([-1 if k == axis else 1 for k in range(len(shape))])
    return np.broadcast_to(modifier, shape)


def scan(x, binop, identity, axis, by=0, window=2**62, exclusive=False, reverse=False, ndim=None):
    """`x` has `ndim` loop axes."""
    shape = x.shape[:ndim]
    keys, lengths, result = fitted(by, shape, axis), fitted(window, shape, axis), np.empty_like(x)
    for at in np.ndindex(shape):
        steps = range(shape[axis] - 1, at[axis] - 1, -1) if reverse else range(at[axis] + 1)
        places = [(*at[:axis], t, *at[axis + 1 :]) for t in steps]
        own = [x[place] for place in places if keys[place] == keys[at]]
        own = own[: len(own) - exclusive][-int(lengths[at]) :]
        result[at] = reduce(binop, own) if own else identity
    return result


def totals(x, binop, identity, axis, by, num_groups, ndim=None):
    shape = x.shape[:ndim]
    keys = fitted(by, shape, axis)
    result = np.empty((*shape[:axis], num_groups, *x.shape[axis + 1 :]), x.dtype)
    for at in np.ndindex(result.shape[:ndim]):
        places = [(*at[:axis], t, *at[axis + 1 :]) for t in range(shape[axis])]
        own = [x[place] for place in places if keys[place] == at[axis]]
        result[at] = reduce(binop, own) if own else identity
    return result


def compose(early, late):
    """Affine maps modulo 2^16, packed in an int64. It neither commutes nor rounds."""
    scale = ((early >> 16) * (late >> 16)) & 0xFFFF
    return scale << 16 | (((early & 0xFFFF) * (late >> 16) + (late & 0xFFFF)) & 0xFFFF)


NEUTRAL = 1 << 16


def maps(shape, seed=0):
    """Operands of `compose` that forget nothing."""
    return np.random.default_rng(seed).integers(0, 2**32, shape) | NEUTRAL


def differences(fn, x, step=1e-6):
    """The gradient of `fn` at `x`, by central differences."""
    result = np.empty_like(x)
    for at in np.ndindex(x.shape):
        nudge = np.zeros_like(x)
        nudge[at] = step
        result[at] = (fn(x + nudge) - fn(x - nudge)) / (2 * step)
    return result
