"""The arithmetic that WGSL lacks or leaves loose, on random bits and on edge values."""

import math

import numpy as np
import pytest
from support import DTYPES, identical, run

import opdef
import topi
from topi.ir.dtypes import as_dtype
from topi.ir.semantics import TRANSCENDENTAL
from topi.wgsl import elementary

pytestmark = pytest.mark.filterwarnings("ignore:invalid value")  # Of signalling NaNs.

COUNT = 20_000


def values(dtype, seed=0):
    """Any bits, ordinary numbers, numbers near the subnormals, and every pair of edge values."""
    dtype, rng = as_dtype(dtype), np.random.default_rng(seed)
    bits = rng.integers(0, 2 if dtype.kind == "b" else 256, COUNT * dtype.itemsize, "u1").view(
        dtype
    )
    with np.errstate(all="ignore"):
        ordinary = rng.standard_normal(COUNT) * rng.choice([0.01, 0.5, 1, 3, 30, 300], COUNT)
        edges = [0, 0.5, 1, 1.5, 2, 2.5, 3, 10, 1000, math.pi, 2**23, 2**31, 2**52, 2**63, np.inf]
        if dtype.name in ("float32", "float64"):
            info = np.finfo(dtype)
            edges += [info.max, info.tiny, info.smallest_subnormal, 1 + info.eps, 1 - info.epsneg]
            ordinary[::8] *= info.tiny
        edges = np.array([*edges, *np.negative(edges, dtype="f8"), np.nan])
        pairs = np.meshgrid(edges, edges)[seed].ravel()
        return np.concatenate([bits, ordinary.astype(dtype), pairs.astype(dtype)])


def agrees_with_generic(fn, *arrays):
    identical(run(opdef.jit(fn), *arrays), opdef.jit(fn)(*arrays, target="generic"))


@pytest.mark.sweep(4)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_float_operations_round_correctly(dtype, wgsl):
    def operations(a, b):
        near = a * (1 + 2**-20)
        rounded = topi.floor(a), topi.ceil(a), topi.trunc(a), topi.rint(a)
        exact = topi.fmod(a, b), topi.sqrt(a), topi.sqrt(a * a), a / b, near / a
        return a + b, a - b, near - a, a * b, a < b, a <= b, a == b, *rounded, *exact

    agrees_with_generic(operations, values(dtype), values(dtype, 1))


def slow_but(*quick):
    return [pytest.param(x, marks=[pytest.mark.slow] * (x not in quick)) for x in DTYPES]


@pytest.mark.sweep(5)
@pytest.mark.parametrize("dtype", slow_but("int8", "int32", "uint64", "float32", "float64"))
def test_every_cast(dtype, vulkan):
    def casts(x):
        return (*(x.astype(to) for to in DTYPES), x.astype("int64") < 0)

    agrees_with_generic(casts, values(dtype))


@pytest.mark.sweep(2)
@pytest.mark.parametrize("dtype", [x for x in slow_but("int16", "int64") if "int" in x.values[0]])
def test_integer_operations(dtype, vulkan):
    def operations(a, b):
        bits = a & b, a | b, a ^ b, ~a, a << (b & 63), a >> (b & 63), a ** (b & 7)
        return a + b, a - b, a * b, -a, a // b, a % b, a < b, a <= b, abs(a), *bits

    agrees_with_generic(operations, values(dtype), values(dtype, 1))


def test_every_function_has_an_expression():
    assert set(elementary.FUNCTIONS) == TRANSCENDENTAL - {"logaddexp"}


def worst_ulps(name, dtype):
    arrays = [values(dtype, k) for k in range(1 + (name in ("power", "arctan2")))]
    if name == "power":  # Results that span the range, from bases near 1 too.
        base = abs(arrays[0][COUNT : 2 * COUNT]) + 0.5
        with np.errstate(all="ignore"):
            exponent = arrays[1][COUNT : 2 * COUNT] / np.log(base)
        arrays = [np.append(arrays[0], base), np.append(arrays[1], exponent)]
    got = run(getattr(opdef, name), *arrays)
    with np.errstate(all="ignore"):
        if name in ("erf", "lgamma"):
            special = pytest.importorskip("scipy.special")
            x = arrays[0].astype("f8")
            true = special.erf(x) if name == "erf" else special.gammaln(x)
            if name == "lgamma":  # SciPy's is infinite too soon, at both ends.
                true = np.where(abs(x) < 1e-300, -np.log(abs(x)), np.where(x == -np.inf, -x, true))
        else:
            true = getattr(np, name)(*(x.astype(np.longdouble) for x in arrays))
            # The long double `pow` errs on -inf to the power -2**63.
            true = np.where(np.isinf(arrays[0]), getattr(np, name)(*arrays), true)
        want = true.astype(dtype)
        plain = np.isfinite(want) & (want != 0)
        identical(got[~plain], want[~plain])
        size = abs(want)
        if name == "lgamma":  # Near a zero, and in the reflection, the terms are larger than it.
            size = np.maximum(size, np.where(arrays[0] < 0, 16, 1)).astype(dtype)
        spacing = size - np.nextafter(size, 0)
        return float((abs(got - true) / spacing)[plain].max())


@pytest.mark.sweep(6)
@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        pytest.param(name, dtype, marks=[pytest.mark.slow] * (dtype == "float32") * (k % 3 > 0))
        for k, name in enumerate(elementary.FUNCTIONS)
        for dtype in ("float32", "float64")
    ],
)
def test_functions_are_within_a_few_ulp(name, dtype, vulkan):
    assert worst_ulps(name, dtype) <= 4


def test_exact_powers_and_logarithms_are_exact(vulkan):
    for dtype in ("float32", "float64"):
        base, n = np.array([[2], [3], [10]], dtype), np.arange(10, dtype=dtype)
        powers = (base.astype(int) ** n.astype(int)).astype(dtype)
        identical(run(opdef.power, base, n), powers)
        identical(run(opdef.log2, powers[0]), n)
        identical(run(opdef.log10, powers[2]), n)
