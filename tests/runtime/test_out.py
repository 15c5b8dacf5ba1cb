"""`out=`: any layout, any overlap, capacities, and refusals that leave it untouched."""

import numpy as np
import pytest
from support import LAYOUTS, executors, function_of, junk, peak_bytes, same, sample, to_device

import opdef
import topi


@pytest.mark.parametrize("layout", [name for name in LAYOUTS if name != "read-only"])
def test_any_writable_layout_is_filled_and_returned(layout):
    x = sample((5, 37), "float32")
    for fn in (lambda x, out: opdef.cumsum(x, 1, out=out), *executors(function_of(scan_rows, x))):
        for _ in range(2):
            out = LAYOUTS[layout](junk(x.shape, "float32"))
            assert fn(x, out=out) is out
            same(out.astype("float32"), x.cumsum(1))


def scan_rows(x):
    return opdef.cumsum(x, 1)


def test_nothing_beside_out_is_written(target):
    x = sample(37, "int8")
    for part in (np.s_[3:40], np.s_[75:1:-2]):
        buffer, expected = to_device(junk(80, "int8")), junk(80, "int8")
        opdef.cumsum(to_device(x), out=buffer[part])
        expected[part] = x.cumsum()
        same(buffer, expected)


OVERLAPPING = {
    "map": (lambda x: x * 2, lambda x: x * 2),
    "flip": (lambda x: opdef.flip(x), np.flip),
    "scan": (lambda x: opdef.cumsum(x, exclusive=True), lambda x: x.cumsum() - x),
    "reversed scan": (lambda x: opdef.cumsum(x[::-1]), lambda x: x[::-1].cumsum()),
    "centred": (lambda x: x - x[3], lambda x: x - x[3]),
    "read again": (lambda x: opdef.cumsum(x) + opdef.sum(x), lambda x: x.cumsum() + x.sum()),
    "carry-in": (lambda x: topi.cumsum(x, initial=x[0]), lambda x: x.cumsum() + x[0]),
    "rolled": (lambda x: opdef.concatenate([x[-3:], x[:-3]]), lambda x: np.roll(x, 3)),
    "gather": (lambda x: x[x], lambda x: x[x]),
    "sort": (lambda x: opdef.sort(x), np.sort),
}


@pytest.mark.parametrize("name", OVERLAPPING)
def test_out_may_overlap_an_input_in_any_way(quick_target, name):
    fn, oracle = opdef.jit(OVERLAPPING[name][0]), OVERLAPPING[name][1]
    for part in (np.s_[100:400], np.s_[101:401], np.s_[99:399], np.s_[399:99:-1], np.s_[:600:2]):
        values = sample(600, "int64")
        buffer = to_device(values.copy())
        same(fn(buffer[100:400], out=buffer[part]), oracle(values[100:400]))


def test_out_may_be_the_inputs_memory_in_another_dtype(quick_target):
    values = sample(400, "int32")
    buffer = to_device(values.copy())
    same(opdef.cumsum(buffer[:200], dtype="int64", out=buffer.view("int64")), values[:200].cumsum())


def test_results_may_swap_places_with_inputs(quick_target):
    x, y = sample((2, 100), "int64")
    for fn, expected in [
        (lambda a, b: (b, a), (y, x)),
        (lambda a, b: (opdef.cumsum(b), opdef.cumsum(a) + b), (y.cumsum(), x.cumsum() + y)),
    ]:
        for module in executors(function_of(fn, x, y)):
            arrays = to_device((x.copy(), y.copy()))
            same(module(*arrays, out=arrays), expected)


@pytest.mark.parametrize("op", [opdef.abs, opdef.cumsum, opdef.jit(lambda x: opdef.cumsum(x * x))])
def test_exactly_in_place_copies_nothing(op):
    x = np.zeros(1 << 18, "float32")
    op(x, out=x)
    assert peak_bytes(lambda: op(x, out=x[:])) < x.nbytes // 8


def test_several_results_take_a_tuple_with_gaps(quick_target):
    x = sample(9, "int64")
    for module in executors(function_of(lambda x: (-x, (x, opdef.sum(x))), x)):
        first, last = to_device((junk(9, "int64"), junk((), "int64")))
        result = module(to_device(x), out=(first, (None, last)))
        assert result[0] is first and result[1][1] is last
        same(result, (-x, (x, x.sum())))


def test_a_data_dependent_length_takes_a_capacity(target):
    x = np.array([[0, 5], [7, 0], [0, 9]])
    for fn in (opdef.nonzero, *executors(function_of(opdef.nonzero, x))):
        out = to_device(junk((5, 2), "int64"))
        same(fn(to_device(x), out=out), np.argwhere(x))
        same(out, np.vstack([np.argwhere(x), junk((2, 2), "int64")]))
        for shape in [(2, 2), (5, 3)]:
            out = to_device(junk(shape, "int64"))
            with pytest.raises(opdef.ArgumentError, match=r"out: expected .*shape \(3, 2\)"):
                fn(to_device(x), out=out)
            same(out, junk(shape, "int64"))


def test_one_out_that_is_too_small_leaves_the_others_untouched(quick_target):
    x = np.arange(5)
    for module in executors(function_of(lambda x: (opdef.cumsum(x), opdef.nonzero(x)), x)):
        out = to_device((junk(5, "int64"), junk((3, 1), "int64")))
        with pytest.raises(opdef.ArgumentError, match=r"out\[1\]"):
            module(to_device(x), out=out)
        same(out, (junk(5, "int64"), junk((3, 1), "int64")))


@pytest.mark.parametrize(
    ("out", "message"),
    [
        (junk(7, "float32"), r"expected shape \(6,\) and dtype float32, got shape \(7,\)"),
        (junk((2, 3), "float32"), r"expected shape \(6,\) .* got shape \(2, 3\)"),
        (junk(6, "float64"), "expected .* float32, got .* float64"),
        (junk(6, "int32"), "expected .* float32, got .* int32"),
        (LAYOUTS["read-only"](junk(6, "float32")), "expected a writable array"),
        (np.lib.stride_tricks.as_strided(junk(1, "float32"), (6,), (0,)), "its elements share"),
        ([0.0] * 6, "expected an array, got a list"),
        (np.ma.zeros(6, "float32"), "expected a plain array"),
    ],
)
def test_a_wrong_out_is_refused_untouched(out, message):
    x, before = np.ones(6, "float32"), np.array(out)
    for _ in range(2):
        with pytest.raises(opdef.ArgumentError, match=f"cumsum: out: {message}"):
            opdef.cumsum(x, out=out)
    same(np.array(out), before)


def test_outs_are_counted_and_kept_apart():
    x, buffer = np.ones(4), junk(8, "float64")
    pair = opdef.jit(lambda x: (x, -x))
    for out in (buffer[:4], (buffer[:4],)):
        with pytest.raises(opdef.ArgumentError, match="out: expected a tuple of 2"):
            pair(x, out=out)
    for out in [(buffer[:4], buffer[3:7]), (buffer[::2], buffer[:4]), (buffer[::2], buffer[::2])]:
        with pytest.raises(opdef.ArgumentError, match="two that overlap"):
            pair(x, out=out)
    same(buffer, junk(8, "float64"))
    pair(x, out=(buffer[::2], buffer[1::2]))
    same(buffer, np.tile([1.0, -1.0], 4))
