"""`topi.reduce` and the operators on it, against NumPy."""

import functools

import numpy as np
import pytest
from support import DTYPES, function_of, junk, run, same, sample

import opdef
import topi

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

REDUCTIONS = ["sum", "prod", "mean", "max", "min", "argmax", "argmin"]


@pytest.mark.parametrize("axis", [(0, 2), (2, 1), ()], ids=str)
def test_some_of_the_axes(quick_target, axis):
    names, keepdims = REDUCTIONS[:5], axis == (0, 2)
    fn = opdef.jit(lambda x: tuple(opdef.get_op(k)(x, axis, keepdims=keepdims) for k in names))
    for shape in [(3, 4, 5), (1, 1, 1), (2, 3, 70)]:
        x = sample(shape, "int32")
        expected = tuple(getattr(np, k)(x, axis, keepdims=keepdims) for k in names)
        same(run(fn, x), expected, rtol=1e-14)


@pytest.mark.sweep(3)
@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype(target, dtype):
    if target.device and dtype != "float16":
        pytest.skip("the emulator takes a sample")
    x = sample((3, 70), dtype)
    wide = x.astype("f8") if x.dtype.kind not in "biu" else x
    for name in ["sum", "mean", "min", "argmax"]:
        expected = getattr(np, name)(wide, 1)
        expected = expected if wide is x or name == "argmax" else expected.astype(x.dtype)
        same(run(opdef.get_op(name), x, 1, out=junk(3, expected.dtype)), expected, rtol=1e-14)


def test_a_dtype_and_no_axes(quick_target):
    x = np.full(5, 100, "int8")
    same(run(opdef.sum, x, dtype="int8"), x.sum(dtype="int8"))
    same(run(opdef.mean, x, dtype="float32"), np.float32(100))
    for name in REDUCTIONS:
        same(run(opdef.get_op(name), np.array(2.5)), getattr(np, name)(np.array(2.5)))


def test_a_float32_sum_carries_float64(target):
    x = np.array([2**24, *[1] * 5001, -(2**24)], "float32")
    same(run(opdef.sum, x), np.float32(5001))


def test_an_empty_axis_gives_the_identity_or_an_error(quick_target):
    x = np.zeros((0, 3), "float32")
    for name in REDUCTIONS:
        op = opdef.get_op(name)
        same(run(op, x, 1), getattr(np, name)(x, 1))
        if name in ("sum", "prod", "mean"):
            same(run(op, x, 0, out=junk(3, "float32")), getattr(np, name)(x, 0))
        else:
            with pytest.raises(ValueError, match=f"{name}: axis 0 is empty.* no identity"):
                run(op, x, 0)


@pytest.mark.parametrize("axis", [None, (0, 2), (1,)], ids=str)
def test_a_tuple_that_does_not_commute_meets_in_row_major_order(target, axis):
    def compose(early, late):
        return early[0] * late[0], late[0] * early[1] + late[1]

    a, b = np.random.default_rng(0).integers(0, 2**32, (2, 7, 19, 33), "uint32") | np.uint32(1)
    axes = axis or (0, 1, 2)
    rest = [n for k, n in enumerate(a.shape) if k not in axes]
    rows = (np.moveaxis(x, axes, range(len(axes))).reshape(-1, *rest) for x in (a, b))
    fn = opdef.jit(lambda a, b: topi.reduce((a, b), compose, (1, 0), axis))
    same(run(fn, a, b), functools.reduce(compose, zip(*rows)))


def test_maps_fuse_into_a_reduction(target):
    x = sample((5, 100), "float64")
    module = opdef.build(function_of(lambda x: opdef.sqrt(opdef.sum(x * x, 1)), x))
    same(run(module, x), np.linalg.norm(x, axis=1), rtol=1e-15)
    assert module.num_kernels == 1


@pytest.mark.parametrize(
    "shapes",
    [((3,), (3,)), ((2, 3), (3,)), ((3,), (2, 3, 4)), ((5, 1, 2, 3), (4, 3, 2)), ((2, 0), (0, 3))],
    ids=str,
)
def test_matmul(quick_target, shapes):
    for dtypes in [("float32", "float32"), ("int8", "float16"), ("int32", "int64")]:
        a, b = map(sample, shapes, dtypes)
        same(run(opdef.matmul, a, b), a @ b)


def test_a_binop_that_only_picks_an_operand():
    last = opdef.jit(lambda a, b: topi.reduce(topi.stack([a, b]), lambda early, late: late, 0, 0))
    same(last(np.zeros(3), np.arange(3.0)), np.arange(3.0))


def test_matmul_names_sizes_that_differ():
    with pytest.raises(
        opdef.TypeInferenceError, match="matmul: .*inner sizes, got 3 in a and 2 in b"
    ):
        opdef.matmul(np.ones((2, 3)), np.ones((2, 3)))
