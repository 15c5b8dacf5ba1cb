"""Calls that NumPy accepts: empty lists as indices, huge Python ints, and bounds past a dtype."""

import random

import numpy as np
import pytest
from support import function_of, run, same, sample

import opdef
import topi


def each_way(fn, x):
    """`fn(x)` eagerly, jitted and built."""
    return [run(call, x) for call in (fn, opdef.jit(fn), opdef.build(function_of(fn, x)))]


@pytest.mark.parametrize("indices", [[], [[], []], [[1, 0], [0, -1]]])
@pytest.mark.parametrize("axis", [None, 1])
def test_a_list_is_an_index(target, indices, axis):
    x = sample((2, 3), "float32")
    for result in each_way(lambda x: opdef.take(x, indices, axis), x):
        same(result, np.take(x, indices, axis))


def test_an_empty_list_in_brackets(quick_target):
    x = sample((2, 3), "int8")
    for fn in (lambda x: x[[]], lambda x: x[:, []], lambda x: x[[], []]):
        for call in (opdef.jit(fn), opdef.build(function_of(fn, x))):
            same(run(call, x), fn(x))


def test_floats_are_still_no_index(quick_target):
    run(opdef.take, np.ones(3), [])
    with pytest.raises(opdef.TypeInferenceError, match="expected an integer index, got float64"):
        run(opdef.take, np.ones(3), [1.0])


@pytest.mark.sweep(3)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("number", [2**70, -(2**63) - 1])
def test_a_huge_int_meets_floats(target, dtype, number):
    x = np.array([1, -(2**72), 2**71], dtype)
    for result in each_way(lambda x: (opdef.add(x, number), opdef.less(number, x)), x):
        same(result, (x + number, number < x))
    same(run(opdef.jit(lambda x, n: x * n), x[:1], number), x[:1] * number)
    by_element = opdef.jit(lambda x: topi.compute(x.shape, lambda i: number - x[i]))
    same(run(by_element, x), number - x)


def test_a_huge_int_has_limits():
    same(opdef.add([1.0], 2**70, target="generic"), np.float64([2**70]))
    same(opdef.const(2**70, "float32").value, np.float32(2**70))
    with pytest.raises(opdef.RangeError, match="2001 bits does not fit float64"):
        opdef.add(np.ones(1), 2**2000)
    with pytest.raises(opdef.RangeError, match="does not fit in 64 bits"):
        opdef.const(2**70, "int64")


def test_bounds_outside_the_dtype(target):
    x = np.array([0, 7, 255], "uint8")
    for result in each_way(lambda x: opdef.clip(x, -1, 300), x):
        same(result, x)
    wide = np.zeros(300, "uint8")
    same(run(opdef.jit(lambda x: opdef.clip(x, 1, x.shape[0])), wide), wide + 1)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "int64", "uint64"])
def test_a_bound_is_refused_only_if_it_would_be_the_result(quick_target, dtype):
    least, most, rng = np.iinfo(dtype).min, np.iinfo(dtype).max, random.Random(0)
    x = np.array([least, least + 1, 5, most - 1, most], dtype)
    near = {n + step for n in (least, 5, most, 2**63) for step in (-300, -1, 0, 1, 300)}
    bounds = sorted(n for n in near if -(2**63) <= n < 2**64)
    for _ in range(60):
        low, high = rng.choices(bounds, k=2)
        if low > most or high < least:
            with pytest.raises(OverflowError, match=f"does not fit {dtype}"):
                run(opdef.clip, x, low, high)
        else:
            expected = [min(max(n, low), high) for n in x.tolist()]
            same(run(opdef.clip, x, low, high), np.array(expected, dtype))


def test_polars_maps_an_operator_over_a_column():
    pl = pytest.importorskip("polars")
    frame = pl.DataFrame({"x": [1, -2, 3]})
    for fn, expected in [
        (opdef.cumsum, [1, -1, 2]),
        (opdef.abs, [1, 2, 3]),
        (opdef.jit(lambda x: x * 2), [2, -4, 6]),
    ]:
        mapped = pl.col("x").map_batches(fn, return_dtype=pl.Int64)
        assert frame.select(mapped)["x"].to_list() == expected
