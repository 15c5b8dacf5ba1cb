"""The loops for awkward shapes: tall arrays, argmax, small windows, and transposed inputs."""

import numpy as np
import pytest
from cpu_jobs import JOBS, compiled
from support import identical, same, sample

import opdef
import topi
from topi.cpu import backend
from topi.cpu.llvm import machine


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
def test_a_tall_array_is_walked_in_order(name):
    fn = compiled(name)
    for shape in (2001, 17), (1000, 64), (301, 130):
        x = sample(shape, "float32")
        expected = JOBS[name][1](x, 0)
        same(fn(x, axis=0), expected)
        assert "'sequential'" in fn.explain()
        if expected.shape == shape and expected.dtype == x.dtype:
            same(fn(x, axis=0, out=x), expected)


def test_bands_change_no_bit():
    x = np.random.default_rng(0).normal(size=(1500, 2048))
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
    for shape in (1, 35), (50, 99), (1, 40_000):
        a, b, payload = rng.integers(3, size=shape), rng.integers(4, size=shape), rng.random(shape)
        last = np.lexsort((b, a))[:, -1:]
        same(last_best(a, b.astype("int8"), payload), np.take_along_axis(payload, last, 1)[:, 0])
        assert "'tiled'" in last_best.explain()


def _windows(x, size, stride):
    shape = x.shape[0], *((n - size) // stride + 1 for n in x.shape[1:]), size, size
    return topi.compute(shape, lambda n, i, j, p, q: x[n, stride * i + p, stride * j + q])


@pytest.mark.sweep(2)
@pytest.mark.parametrize(("size", "stride"), [(2, 2), (3, 1), (5, 3), (6, 1)])
def test_a_pooling_gives_the_bits_of_its_stored_windows(size, stride):
    def pooled(windows):
        flat = windows.reshape(*windows.shape[:3], size * size)
        return topi.sum(windows, (3, 4)) * 2, topi.argmax(flat, 3)

    fused, stored = opdef.jit(lambda x: pooled(_windows(x, size, stride))), opdef.jit(pooled)
    for shape in (1, size, size), (3, 40, 61):
        x = np.random.default_rng(3).normal(size=shape)
        views = np.lib.stride_tricks.sliding_window_view(x, (size, size), (1, 2))
        windows = views[:, ::stride, ::stride].copy()
        total, place = fused(x)
        same(total, windows.sum((3, 4)) * 2, rtol=1e-9)
        same(place, windows.reshape(*place.shape, -1).argmax(3))
        identical(total, stored(windows)[0])


def test_a_window_is_written_out_and_checks_its_reads():
    padded = opdef.jit(lambda x, k: topi.max(topi.compute((9, 3), lambda i, p: x[i + p + k]), 1))
    x = sample((11,), "float32")
    same(padded(x, 0), np.maximum(np.maximum(x[:-2], x[1:-1]), x[2:]))
    assert "'rows'" in padded.explain()
    with pytest.raises(IndexError):
        padded(x, 1)


@pytest.mark.parametrize("shape", [(9, 8), (41, 17), (700, 333), (3000, 3), (2, 3000), (17, 9, 23)])
def test_a_transposed_input_gives_the_bits_of_a_copy(shape):
    x = np.random.default_rng(4).normal(size=shape).T
    for axis in range(x.ndim):
        out = np.empty(x.shape)
        assert opdef.cumsum(x, axis, out=out) is out
        identical(out, opdef.cumsum(x.copy(), axis))
    total = np.ones(x.shape)
    same(opdef.add(total, x, out=total), 1 + x)


def test_a_transposed_input_is_read_a_block_at_a_time():
    scan, x = opdef.jit(lambda x: opdef.cumsum(x, 1)), sample((600, 600), "float32")
    expected = x.T.cumsum(1)
    same(scan(x.T), expected)
    assert (scan.num_kernels, scan.arena_bytes) == (1, 0)
    same(scan(x.T, out=x), expected)


@pytest.mark.parametrize("dtype", ["bool", "int16", "float32"])
def test_short_strides(dtype):
    x = sample((9001,), dtype)
    for step in 2, 3, 4:
        same(opdef.cummax(x[::step]), np.maximum.accumulate(x[::step]))
        same(opdef.maximum(x[::step], x[::-step]), np.maximum(x[::step], x[::-step]))
