"""The radix sort beside NumPy's stable sort, and what it keeps off the host."""

import numpy as np
import pytest
from support import run, same, seeds

import opdef
import topi

_DTYPES = ["float32", "int8", "uint16", "int32", "int64", "uint64", "float64", "float16", "bool"]


def wild(rng, shape, dtype):
    """Random bits, so NaNs, infinities and both signs, with many values repeated."""
    if dtype == "bool":
        return rng.random(shape) < 0.5
    pool = rng.integers(0, 256, (200, np.dtype(dtype).itemsize), "uint8")
    pool[:3] = np.array([[0], [255], [127]])
    pool[3], pool[3, -1] = 0, 128  # The least integer, or -0.
    return rng.choice(pool.view(dtype)[:, 0], shape)


@pytest.mark.parametrize("seed", seeds(2, 36))
def test_argsort_is_numpys(target, seed):
    rng, dtype = np.random.default_rng(seed), _DTYPES[seed % len(_DTYPES)]
    n = [700, 257, 384, 1, 256, 5, 0][seed % 7]
    shape, axis = [((n,), 0), ((3, n), 1), ((n, 2), 0), ((2, n, 2), None)][seed % 4]
    x = wild(rng, shape, dtype)
    same(run(opdef.argsort, x, axis=axis), np.argsort(x, axis, kind="stable"))


def test_each_length_gets_a_sort_that_suits_it():
    rng = np.random.default_rng(0)
    for n in (3, 100_001, 256, 257, 0):
        x = wild(rng, n, "float32")
        same(opdef.argsort(x), np.argsort(x, kind="stable"))


@pytest.mark.slow
@pytest.mark.ci
def test_more_groups_get_more_passes(target):
    total = opdef.jit(lambda x, keys, like: topi.sum(x, by=keys, num_groups=like.shape[0]))
    for groups in (127, 128, 5000):
        keys = np.random.default_rng(0).integers(-2, groups, 600)
        keys[:2] = groups - 1
        expected = np.bincount(keys[keys >= 0], np.arange(600)[keys >= 0], groups)
        same(run(total, np.arange(600), keys, np.zeros(groups, "int8")), expected.astype("int64"))


def test_argsort_works_in_a_step():
    x = wild(np.random.default_rng(0), (4, 11), "int32")
    step = lambda state, row: (state, topi.argsort(row))  # noqa: E731
    orders = opdef.jit(lambda x: topi.recur(step, 0, x, axis=0, loop_ndim=1)[1])(x)
    same(orders, np.argsort(x, kind="stable"))


@pytest.mark.parametrize("name", ["cuda", "vulkan", "metal"])
def test_nothing_that_sorts_calls_a_library(name):
    x, keys = opdef.var("x", ("n",), "float32"), opdef.var("keys", ("n",), "int64")
    results = opdef.cumsum(x, by=keys), opdef.scatter(x, keys, x), opdef.topk(x, 3)[0]
    module = opdef.build(opdef.Function([x, keys], (*results, opdef.unique(x)[2])), name)
    assert "extern" not in module.graphviz()


def test_a_row_past_the_limit_is_refused_at_once():
    with pytest.raises(opdef.UnsupportedError, match="too long to sort"):
        opdef.argsort(np.broadcast_to(np.int8(0), 2**32))
