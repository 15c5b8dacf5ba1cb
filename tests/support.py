"""What the tests share: the targets, and moving arrays to and from the current one."""

import sys
import tracemalloc
from functools import cache

import numpy as np
import pytest

import opdef
from strategies.target import backend_for
from topi.ir.dtypes import NAMES, as_dtype
from topi.wgsl.arrays import DeviceArray

WGPU = "metal" if sys.platform == "darwin" else "vulkan"
TARGETS = {
    "generic": "generic",
    "llvm": "llvm",
    "emulator": "cuda -device=emulator",
    "gpu": "cuda",
    WGPU: WGPU,
    "metal-like": "metal -device=emulator",
}
DTYPES = NAMES


@cache
def unavailable(target):
    """Why `target` cannot run here, or None."""
    try:
        backend_for(opdef.Target(target)).require()
    except opdef.DispatchError as error:
        return str(error)
    return None


def target_fixture(names, marks={}):  # noqa: B006
    """A fixture that runs a test under each of the `TARGETS` in `names`, with its `marks`."""
    marks = {"gpu": pytest.mark.gpu, **marks}
    params = [pytest.param(TARGETS[name], id=name, marks=marks.get(name, ())) for name in names]

    @pytest.fixture(params=params)
    def fixture(request):
        if reason := unavailable(request.param):
            pytest.skip(reason)
        with opdef.Target(request.param) as chosen:
            yield chosen

    return fixture


def to_device(x):
    """NumPy arrays in `x`, as the current target's. Strides are kept."""
    if isinstance(x, tuple):
        return tuple(map(to_device, x))
    if not isinstance(x, np.ndarray) or backend_for(opdef.Target.current() or _LLVM).on_host:
        return x
    target = opdef.Target.current()
    if x.flags.c_contiguous or not x.size or any(step % x.itemsize for step in x.strides):
        return opdef.to_device(x, target)
    steps = [step // x.itemsize for step in x.strides]
    below = sum(-step * (n - 1) for step, n in zip(steps, x.shape) if step < 0)
    span = 1 + sum(abs(step) * (n - 1) for step, n in zip(steps, x.shape))
    memory = np.zeros(span, as_dtype(x.dtype))
    np.ndarray(x.shape, memory.dtype, memory.view("u1"), below * x.itemsize, x.strides)[...] = x
    copy = opdef.to_device(memory, target)
    if isinstance(copy, DeviceArray):
        return copy._as(x.shape, x.strides, below * x.itemsize)
    return type(copy)(x.shape, memory.dtype, copy.data + below * x.itemsize, x.strides)


_LLVM = opdef.Target("llvm")


def to_host(x):
    if isinstance(x, tuple):
        return tuple(map(to_host, x))
    return x.get() if hasattr(x, "get") else x


def run(fn, *inputs, **named):
    """`fn` on NumPy arrays, wherever the current target wants them."""
    return to_host(fn(*to_device(inputs), **{k: to_device(v) for k, v in named.items()}))


def seeds(quick, slow):
    return [*range(quick), *(pytest.param(k, marks=pytest.mark.slow) for k in range(quick, slow))]


def junk(shape, dtype):
    """An output buffer in which an element left unwritten shows."""
    buffer = np.empty(shape, as_dtype(dtype))
    buffer.reshape(-1).view("u1")[:] = 1 if buffer.dtype == bool else 0x5B
    return buffer


def sample(shape, dtype, seed=0):
    """Small values of both signs, whose float sums are exact."""
    dtype = as_dtype(dtype)
    low, high = {"b": (0, 2), "u": (0, 5)}.get(dtype.kind, (-4, 5))
    return np.random.default_rng(seed).integers(low, high, shape).astype(dtype)


def same(actual, expected, rtol=0.0, atol=0.0):
    """Assert the same structure, dtype and shape, and values within the tolerances."""
    if isinstance(expected, tuple):
        assert isinstance(actual, tuple) and len(actual) == len(expected)
        for pair in zip(actual, expected):
            same(*pair, rtol, atol)
        return
    actual, expected = to_host(actual), np.asarray(expected)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if actual.dtype.kind in "biu":
        np.testing.assert_array_equal(actual, expected)
    else:
        wide = "c16" if actual.dtype.kind == "c" else "f8"
        np.testing.assert_allclose(actual.astype(wide), expected.astype(wide), rtol, atol)


def identical(actual, expected):
    """Assert the same bits, but for which NaN a NaN is."""
    actual, expected = to_host(actual), to_host(expected)
    same(actual, expected)
    if isinstance(expected, tuple):
        for pair in zip(actual, expected):
            identical(*pair)
    elif actual.dtype.kind == "c":
        identical((actual.real, actual.imag), (expected.real, expected.imag))
    elif actual.dtype.kind not in "biu":
        a, b = actual.astype("f8"), np.asarray(expected).astype("f8")
        np.testing.assert_array_equal(np.signbit(a) & (a == 0), np.signbit(b) & (b == 0))


def _unaligned(x):
    memory = np.empty(x.nbytes + 1, "u1")
    return np.ndarray(x.shape, x.dtype, memory, 1)


def _filled(make):
    def lay_out(x):
        view = make(x)
        view[...] = x
        return view

    return lay_out


def _read_only(x):
    x = x.copy()
    x.flags.writeable = False
    return x


def _within(x, grow, part):
    return junk([grow(n) for n in x.shape], x.dtype)[(*[part] * x.ndim, ...)]


# Name -> a function that gives a copy of an array, with the same values laid out in that way.
LAYOUTS = {
    "contiguous": np.copy,
    "fortran": lambda x: x.copy(order="F"),
    "strided": _filled(lambda x: _within(x, lambda n: 2 * n, slice(None, None, 2))),
    "reversed": _filled(lambda x: _within(x, lambda n: n, slice(None, None, -1))),
    "window": _filled(lambda x: _within(x, lambda n: n + 3, slice(1, -2))),
    "unaligned": _filled(_unaligned),
    "swapped": lambda x: x.astype(x.dtype.newbyteorder()) if x.dtype.kind != "V" else x.copy(),
    "read-only": _read_only,
}


def executors(function):
    """`function` built with each executor, for the current target."""
    return [opdef.build(function, executor=executor) for executor in ("graph", "debug")]


def function_of(fn, *arrays):
    """`fn` as a `Function` of variables with the types of `arrays`."""
    params = [opdef.var(f"x{k}", x.shape, x.dtype) for k, x in enumerate(arrays)]
    return opdef.Function(params, fn(*params))


def peak_bytes(call):
    """The most host memory that `call` holds at once, beyond what was there before it."""
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
