"""The computes in `topi.cuda`, and the library's implementation of `cumsum`."""

import numpy as np
import pytest
from support import run, same, sample

import opdef
import topi


def test_relay_building_blocks(cuda):
    @opdef.jit
    def scans(x):
        before, total = topi.cuda.exclusive_scan(x, return_reduction=True, output_dtype="int64")
        return before, total, topi.cuda.inclusive_scan(x, 0, binop=topi.maximum, identity=-9)

    x = sample((3, 50), "int32")
    same(run(scans, x), (x.cumsum(1) - x, x.sum(1), np.maximum.accumulate(x)))


def test_a_compute_for_cuda_is_refused_elsewhere():
    with pytest.raises(opdef.DispatchError, match="cuda"):
        opdef.jit(lambda x: topi.cuda.cumprod(x))(np.ones(3), target="llvm")


@pytest.mark.parametrize(
    ("libs", "attrs", "name"),
    [
        ("", {}, "cuda"),
        ("-libs=cub", {}, "cub"),
        ("-libs=thrust", {"dtype": "int64"}, "cub"),
        ("-libs=cub", {"axis": 1}, "cuda"),
        ("-libs=cub", {"exclusive": True}, "cuda"),
        ("-libs=cub", {"reverse": True}, "cuda"),
        ("-libs=cub", {"include_initial": True}, "cuda"),
        ("-libs=cub", {"dtype": "bool"}, "cuda"),
    ],
)
def test_cub_is_chosen_for_what_it_covers(libs, attrs, name):
    x, target = opdef.var("x", ("n", 5), "float32"), f"cuda {libs}"
    assert opdef.select_implementation(opdef.cumsum(x, **attrs), target).name == f"cumsum.{name}"
    assert opdef.select_implementation(opdef.cumprod(x, **attrs), target).name == "cumprod.cuda"


@pytest.mark.parametrize(
    ("x", "expected"),
    [
        (np.float16([[2048, 1, 1]]), np.float16([2048, 2048, 2050])),
        (np.int8([126, 1]), np.int8([126, 127])),
        (np.array([True, True, False]), np.int64([1, 2, 2])),
        (np.float64([]), np.float64([])),
    ],
)
def test_cub_keeps_the_rules_of_results(cuda, x, expected):
    same(run(opdef.cumsum, x, target=f"{cuda} -libs=cub"), expected)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_the_sign_of_a_nan_or_a_zero_does_not_sort(cuda, dtype):
    x = np.array([3, -np.nan, 0.0, 1, np.nan, -0.0, -np.inf, -np.nan, 2], dtype)
    expected = np.argsort(x, kind="stable")
    same(run(opdef.argsort, x, target=f"{cuda} -libs=thrust"), expected)
    same(run(opdef.argsort, x), expected)
    same(run(opdef.unique, x)[0], np.array([-np.inf, 0, 1, 2, 3, np.nan], dtype))


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint64", "float16", "float32", "float64"])
def test_a_number_keeps_every_bit_on_its_way_into_each_kind_of_kernel(cuda, dtype):
    @opdef.jit
    def uses(x, number):
        joined = topi.concatenate([topi.reshape(number, 1), x])
        return joined, topi.scanop(x, topi.maximum, 0, initial=number)

    x = sample(5000, dtype)
    for bits in np.random.default_rng(0).integers(0, 2**64, 4, "uint64"):
        number = np.array([bits]).view(dtype)[0] if dtype != "bool" else bits % 2 == 0
        joined = np.concatenate([[number], x])
        same(run(uses, x, number), (joined, np.maximum.accumulate(joined)[1:]))
