"""Every schedule of the llvm target, at sizes where tiles and threads come in."""

import ctypes
import mmap

import numpy as np
import pytest
from cpu_jobs import JOBS, SHAPES, compiled
from support import LAYOUTS, identical, junk, same, sample

import opdef
import topi


@pytest.fixture(autouse=True)
def _restore_threads():
    before = opdef.get_num_threads()
    opdef.set_num_threads(3)
    yield
    opdef.set_num_threads(before)


@pytest.mark.sweep(6)
@pytest.mark.parametrize("name", JOBS)
def test_each_shape_matches_numpy(name):
    fn = compiled(name)
    for shape, axis in SHAPES:
        x = sample(shape, "float32")
        expected = JOBS[name][1](x, axis)
        out = junk(expected.shape, expected.dtype)
        same(fn(x, axis=axis, out=out), expected, rtol=1e-4 * (name == "logcumsumexp"))


@pytest.mark.sweep(3)
@pytest.mark.parametrize("name", ["cumsum", "sum", "logcumsumexp", "exclusive"])
def test_threads_change_no_bit(name):
    for shape, axis in SHAPES:
        x, results = np.random.default_rng(1).normal(size=shape), []
        for threads in (1, 2, 7):
            opdef.set_num_threads(threads)
            results.append(compiled(name)(x, axis=axis))
        identical(results[1], results[0])
        identical(results[2], results[0])


@pytest.mark.sweep(2)
@pytest.mark.parametrize("layout", ["fortran", "strided", "reversed", "unaligned"])
def test_layouts_change_no_bit(layout):
    for shape, axis in SHAPES:
        x = np.random.default_rng(2).normal(size=shape)
        identical(opdef.cumsum(LAYOUTS[layout](x), axis), opdef.cumsum(x, axis))


@pytest.mark.sweep(3)
@pytest.mark.parametrize("dtype", ["bool", "int8", "float16", "float64"])
def test_short_extents_with_kernels_of_their_own(dtype):
    for n in (2, 5, 8, 15):
        x = sample((1100, n), dtype)
        for view, axis in ((x, 0), (x, 1), (x[::-1, ::-1], 0), (x[::-1, ::-1], 1)):
            expected = np.maximum.accumulate(np.flip(view, axis), axis)
            same(opdef.cummax(view, axis, reverse=True), np.flip(expected, axis))


def test_a_sum_in_order_keeps_the_sign_of_zero():
    x = np.full((600, 4), -0.0)
    for axis in (0, 1):
        identical(opdef.cumsum(x, axis), x)
        expected = x.copy()
        np.moveaxis(expected, axis, 0)[0] = 0
        identical(opdef.cumsum(x, axis, exclusive=True), expected)


@pytest.mark.parametrize("length", [100, 5000, 700_001])
def test_a_maximum_that_moves_now_and_then(length):
    rng = np.random.default_rng(4)
    walk = rng.normal(size=length).cumsum().astype("float32")
    walk[-length // 9] = np.nan
    same(opdef.cummax(walk), np.maximum.accumulate(walk))
    same(opdef.cummin(walk, exclusive=True)[1:], np.minimum.accumulate(walk)[:-1])
    zeros = np.where(rng.random(length) < 0.02, 0.0, -0.0)
    identical(opdef.cummax(zeros), opdef.cummax(zeros, target="generic"))
    flags = (rng.random(length) < 0.01) << rng.integers(63, size=length)
    running_or = opdef.jit(lambda x: topi.scanop(x, topi.bitwise_or, 0))
    same(running_or(flags), np.bitwise_or.accumulate(flags))


def test_in_place():
    for shape, axis in SHAPES:
        x = sample(shape, "float32")
        expected = JOBS["exclusive"][1](x, axis)
        same(compiled("exclusive")(x, axis=axis, out=x), expected)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("shape", [(200_003,), (3, 5000), (40, 700)])
def test_products_that_leave_the_range_follow_the_loop(shape, dtype):
    rng, big = np.random.default_rng(3), np.finfo(dtype).max ** 0.9
    x = rng.uniform(0.999, 1.001, shape).astype(dtype)
    for at in rng.choice(shape[-1] // 4, 20, replace=False) * 4:
        x[..., at + 1 : at + 5] = np.array([1 / big, big, big, 1 / big])[: shape[-1] - at - 1]
    x[..., -300], x[..., -299:] = 0, big
    expected = np.cumprod(x, -1, "f8").astype(dtype)
    same(opdef.cumprod(x, -1), expected, rtol=1e-6)


def _fenced(x, at_end):
    """A copy of `x` that touches an unreadable page, at its end or at its start."""
    page = mmap.PAGESIZE
    inside = -(-max(x.nbytes, 1) // page) * page
    memory = np.frombuffer(mmap.mmap(-1, inside + 2 * page), "u1")
    for start in (0, page + inside):
        address = ctypes.c_void_p(memory.ctypes.data + start)
        assert ctypes.CDLL(None).mprotect(address, ctypes.c_size_t(page), 0) == 0
    copy = np.ndarray(x.shape, x.dtype, memory, page + at_end * (inside - x.nbytes))
    copy[...] = x
    return copy


@pytest.mark.sweep(3)
@pytest.mark.parametrize("name", JOBS)
def test_nothing_is_touched_past_an_end(name):
    fn = compiled(name)
    for shape, axis in SHAPES:
        x = sample(shape, "float32")
        expected = fn(x, axis=axis)
        for at_end in (False, True):
            out = _fenced(junk(expected.shape, expected.dtype), at_end)
            identical(fn(_fenced(x, at_end), axis=axis, out=out), expected)


@pytest.mark.parametrize("dtype", ["int8", "float16", "float64"])
def test_transposed_and_reversed_inputs_stay_inside(dtype):
    for shape in [(9, 11), (70, 131), (3, 100)]:
        for at_end in (False, True):
            x = _fenced(sample(shape, dtype), at_end)
            for view in (x.T, x[::-1, ::-1], x[:, ::2]):
                same(opdef.negative(view), -view)
