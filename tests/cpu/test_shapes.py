"""The loops for awkward shapes: threads in turn down a tall array, and a pick among lanes."""

import numpy as np
import pytest
from cpu_jobs import JOBS, compiled
from support import identical, same, sample

import opdef
import topi
from topi.cpu import backend, machine


@pytest.fixture(autouse=True)
def _threads_and_a_tiny_cache(monkeypatch):
    before, small = opdef.get_num_threads(), machine.host()._replace(l2_bytes=1 << 13)
    monkeypatch.setattr(machine, "host", lambda: small)
    backend._partition.cache_clear()
    opdef.set_num_threads(3)
    yield
    opdef.set_num_threads(before)
    backend._partition.cache_clear()


@pytest.mark.parametrize("name", ["cumsum", "exclusive", "affine", "sum", "argmax", "recur"])
def test_threads_take_turns_down_a_tall_array(name):
    fn = compiled(name)
    for shape in (2001, 17), (1000, 64), (301, 130):
        x = sample(shape, "float32")
        expected = JOBS[name][1](x, 0)
        same(fn(x, axis=0), expected)
        assert "'sequential'" in fn.explain() and "threads=3" in fn.explain()
        if expected.shape == shape and expected.dtype == x.dtype:
            same(fn(x, axis=0, out=x), expected)


def test_turns_and_bands_change_no_bit():
    x = np.random.default_rng(0).normal(size=(1500, 40))
    fn = opdef.jit(lambda x: (opdef.cumsum(x, 0), opdef.logcumsumexp(x, 0), opdef.sum(x, 0)))
    shared = fn(x)
    assert "threads=1" not in fn.explain()
    opdef.set_num_threads(1)
    for a, b in zip(shared, fn(x)):
        identical(a, b)


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint64", "float16", "float32", "float64"])
def test_the_first_of_equals_or_the_first_nan(dtype):
    rng = np.random.default_rng(1)
    for shape in (1, 1), (2, 17), (40, 64), (33, 301), (1, 70_001):
        x = rng.integers(0, 2 + shape[1] // 3, shape).astype(dtype)
        if x.dtype.kind == "f":
            x[rng.random(shape) < 1 / shape[1]] = np.nan
        same(opdef.argmax(x, 1), x.argmax(1))
        same(opdef.argmin(x[:, ::-1], 1), x[:, ::-1].argmin(1))


def test_a_user_s_pick_may_take_the_last_of_equals_by_two_keys():
    @opdef.jit
    def last_best(a, b, payload):
        def pick(early, late):
            later = (late[0] > early[0]) | ((late[0] == early[0]) & (late[1] >= early[1]))
            return tuple(topi.where(later, y, x) for x, y in zip(early, late))

        return topi.reduce((a, b, payload), pick, None, axis=1)[2]

    rng = np.random.default_rng(2)
    for shape in (1, 5), (50, 99), (1, 40_000):
        a, b, payload = rng.integers(3, size=shape), rng.integers(4, size=shape), rng.random(shape)
        last = np.lexsort((b, a))[:, -1:]
        same(last_best(a, b.astype("int8"), payload), np.take_along_axis(payload, last, 1)[:, 0])
        assert "'tiled'" in last_best.explain()
