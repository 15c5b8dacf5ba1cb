"""Small inputs that other libraries have got wrong, each standing for a kind of fault."""

import numpy as np
import pytest
from support import function_of, junk, run, same, to_device

import opdef
import topi

inf, nan = np.inf, np.nan


def array(values, dtype="float32"):
    return np.array(values, dtype)


def gives(expected, op, *inputs, **attrs):
    """Into a buffer full of junk, so that an element left unwritten shows."""
    same(run(op, *inputs, **attrs, out=junk(expected.shape, expected.dtype)), expected)


def test_the_accumulator_has_the_results_dtype(target):
    gives(np.arange(1, 257, dtype="uint64"), opdef.cumsum, np.ones(256, "uint8"), dtype="uint64")


def test_bools_are_counted(target):
    gives(array([1, 2, 2], "int64"), opdef.cumsum, array([1, 1, 0], bool))


def test_the_identity_is_as_wide_as_the_data(target):
    gives(array([0, 2**32], "int64"), opdef.cumsum, array([2**32, 1], "int64"), exclusive=True)


def test_a_half_sum_does_not_stall(target):
    gives(array([2048, 2048, 2050], "float16"), opdef.cumsum, array([2048, 1, 1], "float16"))


def test_a_float32_sum_does_not_stall(target):
    if target.device == "emulator" or target.kind == "generic":
        x, total = array([2**24, *[1] * 5000]), 2**24 + 5000  # The same stall, sooner.
    else:
        x, total = np.ones(2**25, "float32"), 2**25
    assert run(opdef.cumsum, x)[-1] == total


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("length", [64, 5000])
def test_a_product_stays_zero(target, dtype, length):
    gives(np.zeros(length, dtype), opdef.cumprod, array([0] + [1e10] * (length - 1), dtype))


@pytest.mark.parametrize(("dtype", "big"), [("float32", 1e30), ("float64", 1e300)])
@pytest.mark.parametrize("repeats", [4, 1500])
def test_a_product_stays_finite(target, dtype, big, repeats):
    x = array([1 / big, big, big, 1 / big] * repeats, dtype)
    same(run(opdef.cumprod, x), np.cumprod(x, dtype="float64").astype(dtype), rtol=1e-6)


def test_an_exclusive_sum_subtracts_nothing(target):
    gives(array([0, 1]), opdef.cumsum, array([1, inf]), exclusive=True)


def test_logcumsumexp_of_minus_infinity(target):
    gives(array([-inf, -inf, 0]), opdef.logcumsumexp, array([-inf, -inf, 0]))


def test_a_running_maximum_keeps_nan(target):
    gives(array([1, nan, nan]), opdef.cummax, array([1, nan, 5]))


def test_nan_is_nonzero_and_minus_zero_is_not(target):
    gives(array([[2]], "int64"), opdef.nonzero, array([0.0, -0.0, nan]))


def test_unique_merges_nans(target):
    values, _, _, counts = run(opdef.unique, array([1, 1, nan, nan]), return_counts=True)
    same((values, counts), (array([1, nan]), array([2, 2], "int64")))


def test_sign(target):
    x = array([0.0, -0.0, inf, -inf, nan, -nan])
    gives(array([0, 0, 1, -1, 0, 0]), opdef.sign, x)
    gives(array([0, 0, 1, -1, nan, nan]), opdef.sign, x, propagate_nan=True)
    gives(array([0, 1], "uint8"), opdef.sign, array([0, 200], "uint8"))


def test_operands_meet_in_order(target):
    gives(array([1, 4]), opdef.linear_recurrence, array([2, 3]), array([1, 1]))


def test_an_exclusive_segment_begins_with_the_identity(target):
    segmented = opdef.jit(lambda x, starts: topi.cumsum(x, exclusive=True, reset=starts))
    gives(array([0, 1, 0, 3]), segmented, array([1, 2, 3, 4]), array([0, 0, 1, 0], bool))


def test_one_element_exclusive_and_reversed(target):
    gives(array([0]), opdef.cumsum, array([5]), exclusive=True, reverse=True)


def test_an_empty_input_still_has_its_axis_checked(target):
    with pytest.raises(IndexError, match="cumsum: axis 100 is out of range for rank 1"):
        run(opdef.cumsum, array([]), axis=100)


def test_nonzero_of_no_axes(target):
    assert run(opdef.nonzero, array(3)).shape == (1, 0)
    assert run(opdef.nonzero, array(0)).shape == (0, 0)


def test_concatenate_of_one_tensor(target):
    gives(array([[6], [5]]), opdef.concatenate, (array([[6], [5]]),), axis=1)


def test_more_rows_than_a_grid_dimension_holds(target):
    x = np.arange(65536, dtype="float32").reshape(-1, 1)
    gives(x, opdef.cumprod, x, axis=1)


def test_a_strided_input_with_one_row(target):
    gives(array([[2, 3]], "int64"), opdef.cumsum, np.array([[1, 2, 3]])[:, 1:], axis=0)


def test_concatenate_into_a_buffer_that_begins_with_an_input(target):
    buffer, y = to_device((array([0, 0, 7, 7]), array([1, 1])))
    same(opdef.concatenate((y, buffer[:2]), out=buffer), array([1, 1, 0, 0]))


def test_a_kept_result_never_changes(target):
    f = opdef.build(function_of(lambda x: x + 1, array([1])))
    kept = f(to_device(array([1])))
    same(run(f, array([5])), array([6]))
    same(kept, array([2]))


def test_a_module_returns_to_an_earlier_shape(target):
    x = opdef.var("x", (1, "n", 8), "float32")
    f = opdef.build(opdef.Function([x], opdef.cumsum(opdef.cumsum(x, 1), 2)))
    for n in (32, 1, 32):
        data = np.arange(8 * n, dtype="float32").reshape(1, n, 8)
        gives(data.cumsum(1).cumsum(2), f, data)


def test_a_broken_contract_is_named_and_can_be_mended(target):
    def same_type(types, attrs, reporter):
        reporter.assign(types[1], types[0])
        return True

    @opdef.define(rel=same_type)
    def halved(x):
        return x * np.float64(0.5)

    with pytest.raises(opdef.TypeInferenceError, match=r"halved: .*float32.*float64"):
        run(halved, array([3]))
    with pytest.raises(opdef.TypeInferenceError, match=r"halved: .*float32.*float64"):
        opdef.infer_type(function_of(halved, array([3])))

    @opdef.define(rel=same_type)
    def halved(x):
        return x * 0.5

    gives(array([1.5]), opdef.get_op("halved"), array([3]))


@pytest.mark.slow
@pytest.mark.large
@pytest.mark.parametrize("where", ["llvm", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_scan_of_more_than_2_to_the_32_elements(where):
    n = 2**32 + 1001
    with opdef.Target(where):
        x = to_device(np.ones(n, "int8"))
        opdef.cumsum(x, dtype="int8", out=x)
        for start in (0, 2**31 - 500, n - 2000):
            same(x[start : start + 2000], np.arange(start + 1, start + 2001).astype("int8"))
