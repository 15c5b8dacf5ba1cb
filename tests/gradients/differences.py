"""The oracle for gradients: central differences of the forward pass on the generic target."""

import numpy as np
import pytest
from support import same, to_device

import opdef
from topi.util import trees


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape)


def mostly_slow(names, *quick):
    return [pytest.param(x, marks=[] if x in quick else pytest.mark.slow) for x in names]


def mostly_in_ci(names, *quick):
    longer = [pytest.mark.slow, pytest.mark.ci]
    return [pytest.param(x, marks=[] if x in quick else longer) for x in names]


def is_float(x):
    return np.asarray(x).dtype.kind == "f"


def by_differences(fn, arrays, cotangents, step=1e-6):
    """For each of `arrays`, the gradient of the sum of `cotangents * fn(*arrays)`."""

    def loss(moved):
        results = trees.leaves(fn(*moved, target="generic"))
        return sum(np.sum(y * g) for y, g in zip(results, cotangents) if g is not None)

    def slope(k, at):
        ends = []
        for shift in (step, -step):
            moved = [x.copy() for x in arrays]
            moved[k][at] += shift
            ends.append(loss(moved))
        return (ends[0] - ends[1]) / (2 * step)

    return tuple(
        np.reshape([slope(k, at) for at in np.ndindex(x.shape)], x.shape) if is_float(x) else None
        for k, x in enumerate(arrays)
    )


def agrees(fn, *arrays):
    """Assert that `vjp` of `fn` on the current target matches the differences."""
    fn = opdef.jit(fn)
    result, pull = opdef.vjp(fn, *to_device(arrays))
    same(result, fn(*arrays, target="generic"), 1e-9, 1e-9)
    cotangents = [
        normal(*y.shape, seed=k + 1) if y.dtype.kind == "f" else None
        for k, y in enumerate(trees.leaves(result))
    ]
    found = pull(to_device(trees.unflatten(trees.structure(result), cotangents)))
    for actual, expected in zip(found, by_differences(fn, arrays, cotangents), strict=True):
        if expected is None:
            assert actual is None
        else:
            same(actual, expected, 1e-5, 1e-6)
