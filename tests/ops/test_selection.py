"""Joining, sorting, compaction and data-dependent sizes, against NumPy."""

import numpy as np
import pytest
from support import DTYPES, executors, function_of, identical, junk, run, same, sample

import opdef
import topi


@pytest.mark.parametrize("axis", [0, 1, -1, None])
def test_concatenate_promotes_and_skips_empty_pieces(quick_target, axis):
    shapes = [np.insert([2, 3], (axis or 0) % 3, n) for n in (2, 0, 1, 35)]
    pieces = tuple(map(sample, shapes, ["int8", "float32", "bool", "uint16"]))
    expected = np.concatenate(pieces, axis)
    same(run(opdef.concatenate, pieces, axis, out=junk(expected.shape, "float32")), expected)


def test_concatenate_takes_a_list_of_any_length():
    pieces = [np.full((k % 3, 2), k) for k in range(200)]
    same(opdef.concatenate(pieces), np.concatenate(pieces))
    same(opdef.concatenate([[1, 2], [3.5]]), np.array([1, 2, 3.5]))


def test_concatenate_takes_tuple_expressions(target):
    pair = opdef.var("pair", opdef.TupleType([opdef.TensorType(("n", 2), "int64")] * 3))
    body = opdef.concatenate(pair[::-2], 1), opdef.concatenate(opdef.split(pair[1], [1, 2])[1:])
    a, b, c = sample((3, 4, 2), "int64")
    for module in executors(opdef.Function([pair], body)):
        same(run(module, (a, b, c)), (np.hstack([c, a]), b[1:]))


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ([], "tensors: expected at least one"),
        ([(2, 3), (2, 4)], r"tensors\[1\]: expected size 3 on axis 1, got 4"),
        ([(2, 3), (2, 1)], r"tensors\[1\]: expected size 3 on axis 1, got 1"),
        ([(2, 3), (3,)], r"tensors\[1\]: expected rank 2, got 1"),
        ([(), ()], "axis 0 is out of range for rank 0"),
    ],
)
def test_concatenate_refuses(shapes, message):
    with pytest.raises(opdef.TypeInferenceError, match=f"concatenate: {message}"):
        opdef.concatenate([np.ones(shape) for shape in shapes])


@pytest.mark.parametrize("size", [0, 2, 3, 6])
def test_nonzero_cuts_or_pads_to_a_size(quick_target, size):
    x = np.array([[0, 1, 1], [0, 0, 1]], "uint8")
    rows = np.vstack([np.argwhere(x), np.full((6, 2), 9)])[:size]
    same(run(opdef.nonzero, x, size, 9, out=junk((size, 2), "int64")), rows)
    same(run(opdef.nonzero, x[:0], size), np.full((size, 2), -1))


def uniques(x, is_sorted):
    flat = x.reshape(-1).astype("f8")
    _, first, inverse, counts = np.unique(flat, True, True, True)
    order = np.arange(len(first)) if is_sorted else np.argsort(first)
    return x.reshape(-1)[first[order]], first[order], np.argsort(order)[inverse], counts[order]


@pytest.mark.parametrize("is_sorted", [True, False])
def test_unique(target, is_sorted):
    odd = np.array([[np.nan, 0.0, -np.inf, 3], [-0.0, -np.nan, 3, np.inf]], "float32")
    for x in (sample((7, 90), "float32"), odd, odd[:0], odd[:1, :1]):
        identical(run(opdef.unique, x, is_sorted, True), uniques(x, is_sorted))


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype(dtype):
    x = sample(50, dtype)
    with opdef.Target("generic"):
        same(opdef.unique(x), uniques(x, True)[:3])
        same(opdef.nonzero(x), np.argwhere(x.astype("f8")))
        same(opdef.sort(x), np.sort(x.astype("f8")).astype(x.dtype))


@pytest.mark.sweep(2)
def test_compact_gives_one_length_that_later_stages_use(target):
    @opdef.jit
    def fn(x, weights):
        kept, chosen = topi.compact(x > 0, (x, weights))
        return topi.cumsum(kept * chosen), kept[::-1], kept.size, topi.sum(chosen)

    weights = sample(50, "float64", 1)
    for x in (sample((6, 50), "int64"), np.zeros((2, 50), "int64"), sample((9, 50), "int64")):
        kept, chosen = x[x > 0], np.broadcast_to(weights, x.shape)[x > 0]
        same(run(fn, x, weights), (np.cumsum(kept * chosen), kept[::-1], kept.size, chosen.sum()))


def test_compact_pads_each_column(quick_target):
    fn = opdef.jit(
        lambda x: topi.compact(x > 1, (x, x * 0.5), size=x.size, fill_value=(-1, np.nan))
    )
    same(run(fn, np.array([2, 0, 3])), (np.array([2, 3, -1]), np.array([1, 1.5, np.nan])))


def test_two_data_dependent_sizes_are_compared_at_run_time(quick_target):
    x, y = np.array([1, 0, 1, 1]), np.array([0, 1, 1, 1])
    module = opdef.build(function_of(lambda x, y: opdef.nonzero(x) + opdef.nonzero(y), x, y))
    same(run(module, x, y), np.array([[1], [4], [6]]))
    with pytest.raises(opdef.TypeInferenceError, match="add: a size of 2 on axis 0 "):
        run(module, x, x * y)


def test_they_are_also_compared_when_constants_are_folded(quick_target):
    @opdef.define
    def paired_total(x):
        return topi.sum(topi.compact(x > 0, x) * topi.compact(x < 0, x))

    same(opdef.build(opdef.Function([], paired_total(opdef.const([2, -3]))))(), np.int64(-6))
    with pytest.raises(opdef.TypeInferenceError, match="do not broadcast"):
        opdef.build(opdef.Function([], paired_total(opdef.const([2, 2, 2, -3, -3]))))()


def test_a_mask_must_be_bool():
    with pytest.raises(opdef.TypeInferenceError, match="mask: expected a bool tensor, got int64"):
        opdef.jit(lambda x: topi.compact(x, x))(np.arange(3))


def test_sort_keeps_the_order_of_zeros(quick_target):
    x = np.random.default_rng(0).choice(np.float32([0.0, -0.0, 1, -1, np.nan]), (3, 200))
    for axis in (0, 1, None):
        identical(run(opdef.sort, x, axis=axis), np.sort(x, axis, kind="stable"))
