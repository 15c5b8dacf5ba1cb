"""The dtype of a loop's state is settled before the loop runs, and no fraction is lost in it."""

import ml_dtypes
import numpy as np
import pytest
from support import run, same

import opdef
import topi


def _compose(early, late):
    return early[0] * late[0], late[0] * early[1] + late[1]


def _decay(gate, value):
    return topi.scanop((gate, value), _compose, (1, 0), axis=-1)[1]


def _total(initial, x):
    return topi.recur(lambda s, v: (s + v, s + v), initial, x)


def test_a_scan_promotes_integers_that_its_binop_gives_floats(target):
    h = run(opdef.jit(_decay), np.full(100, 0.9), np.full(100, 3))
    same(h, 30 * (1 - 0.9 ** np.arange(1, 101)), 1e-12)


def test_a_defined_scan_and_a_reduction_are_promoted_too(target):
    x = np.arange(6)
    scan = opdef.define_scan("soft_maximum", topi.logaddexp, -np.inf)
    same(run(scan, x), np.logaddexp.accumulate(x.astype("f8")), 1e-12)
    assert scan(opdef.var("x", ("n",), "int64")).dtype == "float64"
    total = run(opdef.jit(lambda x: topi.reduce(x, topi.logaddexp, -np.inf)), x)
    same(total, np.logaddexp.reduce(x.astype("f8")), 1e-12)


def test_recur_promotes_an_integer_array(target):
    same(run(opdef.jit(_total), np.array(0), np.full(4, 0.5))[0], np.array(2.0))


def test_a_float32_state_widens_to_float64(target):
    final, ys = run(opdef.jit(_total), np.zeros((), "f4"), np.full(4, 0.5))
    assert (final.dtype, ys.dtype) == ("float64", "float64")


def test_a_fraction_in_initial_is_kept(target):
    x = np.array([1, 2, 3])
    same(run(opdef.jit(lambda x: topi.cumsum(x, 0, initial=0.5)), x), [1.5, 3.5, 6.5])
    same(run(opdef.linear_recurrence, x, x, 0.5), [1.5, 5.0, 18.0])
    same(run(opdef.jit(lambda x: topi.cumsum(x, 0, initial=1.0)), x), [2, 4, 7])
    peak = opdef.jit(lambda x: topi.scanop(x, topi.maximum, topi.lowest, initial=-np.inf))
    same(run(peak, x), x)


@pytest.mark.parametrize(
    ("fn", "cause"),
    [
        (lambda x: topi.cumsum(x, 0, "int32", initial=0.5), "initial is float64"),
        (lambda x: topi.scanop(x, topi.logaddexp, 0, dtype="int32"), "binop gives float64"),
        (lambda x: topi.reduce(x, topi.logaddexp, 0, dtype="int32"), "binop gives float64"),
    ],
)
def test_floats_in_an_integer_dtype_that_was_asked_for_are_refused(fn, cause):
    with pytest.raises(opdef.TypeInferenceError, match=f"int32 was asked for, but {cause}"):
        opdef.jit(fn)(np.arange(3))


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, np.float16])
@pytest.mark.parametrize("weak", [False, True])
def test_recur_carries_16_bit_floats_in_float32(target, dtype, weak):
    final, ys = run(opdef.jit(_total), 0.0 if weak else np.zeros((), dtype), np.ones(3008, dtype))
    same(final, np.array(3008, dtype))
    same(ys, np.arange(1, 3009, dtype="f4").astype(dtype))


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint32", "float32"])
def test_initial_may_be_a_function_of_the_dtype(quick_target, dtype):
    x = np.array([0, 1, 0], dtype)
    loop = opdef.jit(lambda x: topi.recur(lambda s, v: (topi.maximum(s, v), s), topi.lowest, x)[1])
    scan = opdef.jit(lambda x: topi.scanop(x, topi.maximum, 0, 0, None, True, initial=topi.lowest))
    for fn in (loop, scan):
        same(run(fn, x), np.array([topi.lowest(np.dtype(dtype)), 0, 1], dtype))


@pytest.mark.sweep(2)
@pytest.mark.parametrize("seed", range(12))
def test_any_mix_of_dtypes_agrees_with_a_python_loop(quick_target, seed):
    rng = np.random.default_rng(seed)
    gate = rng.uniform(0, 1, 40).astype(rng.choice(["float32", "float64"]))
    value = rng.integers(0, 4, 40).astype(rng.choice(["bool", "uint8", "int32", "int64"]))
    start = np.ones((), rng.choice(["bool", "int16", "int64"]))
    h, expected = 1.0, []
    for a, b in zip(gate.tolist(), value.tolist()):
        expected.append(h := a * h + b)

    def both(gate, value, start):
        scan = topi.scanop((gate, value), _compose, (1, 0), initial=(1, start))[1]
        return scan, topi.recur(lambda h, x: (x[0] * h + x[1],) * 2, start, (gate, value))[1]

    for result in run(opdef.jit(both), gate, value, start):
        np.testing.assert_allclose(result, expected, 1e-5)


@pytest.mark.parametrize("example", [[3.0, 1.0, np.nan], [np.nan, 1.0, 2.0, 2.0]])
def test_check_tries_triples_of_special_values(example):
    def greater(a, b):
        return topi.where(b >= a, b, a)

    peak = opdef.define_scan("careless_peak", greater, -np.inf, associative=True)
    with pytest.raises(opdef.CheckError, match="not associative") as caught:
        opdef.check(peak, np.array(example), targets=["generic"])
    assert "for a = 1.0, b = nan and c = 2.0" in str(caught.value)
