"""On one target, how floats are grouped depends on dtypes, binop and shape alone."""

import numpy as np
import pytest
from support import LAYOUTS, executors, function_of, identical, junk, run, to_device

import opdef

OPERATORS = {
    "cumsum": lambda x, axis: opdef.cumsum(x, axis),
    "cumprod": lambda x, axis: opdef.cumprod(x, axis, reverse=True),
    "recurrence": lambda x, axis: opdef.linear_recurrence(x, x, axis=axis),
    "sum": lambda x, axis: opdef.sum(x, axis, keepdims=True),
}
SHAPES = [((1, 300_007), 1), ((70_001, 3), 0), ((1500, 130), 0), ((30_000, 7), 1), ((9, 20_011), 1)]


def inputs(target):
    """Near one, so that products last, and in float64, where any regrouping shows."""
    rng = np.random.default_rng(0)
    for shape, axis in SHAPES:
        shape = [min(n, 300) for n in shape] if target.kind == "generic" else shape
        yield rng.normal(1, 0.001, shape), axis


@pytest.fixture(params=OPERATORS.values(), ids=OPERATORS)
def operator(request):
    return request.param


@pytest.mark.sweep(3)
def test_eager_graph_and_debug_runs_agree(quick_target, operator):
    def fused(x, axis):
        return opdef.subtract(operator(opdef.add(opdef.multiply(x, 0.3), 0.7), axis), x)

    for x, axis in inputs(quick_target):
        expected = run(fused, x, axis)
        for module in executors(function_of(lambda v, axis=axis: fused(v, axis), x)):
            identical(run(module, x), expected)


@pytest.mark.sweep(3)
def test_strides_change_no_bit(quick_target, operator):
    for x, axis in inputs(quick_target):
        expected = run(operator, x, axis)
        for name in ("fortran", "strided", "reversed", "unaligned"):
            identical(run(operator, LAYOUTS[name](x), axis), expected)


def test_out_changes_no_bit(quick_target):
    for x, axis in inputs(quick_target):
        expected = run(opdef.cumsum, x, axis)
        shifted = junk(x.size + 1, "float64")[1:].reshape(x.shape)
        for out in (shifted, LAYOUTS["strided"](x)):
            identical(run(opdef.cumsum, x, axis, out=out), expected)
        x = to_device(x)
        identical(opdef.cumsum(x, axis, out=x), expected)


def test_the_thread_count_changes_no_bit(operator):
    before = opdef.get_num_threads()
    try:
        for x, axis in inputs(opdef.Target("llvm")):
            opdef.set_num_threads(1)
            expected = operator(x, axis)
            for count in (2, 3):
                opdef.set_num_threads(count)
                identical(operator(x, axis), expected)
    finally:
        opdef.set_num_threads(before)


@pytest.mark.parametrize("name", ["maximum", "minimum"])
@pytest.mark.parametrize("zero", [0.0, -0.0])
def test_a_constant_operand_does_not_change_which_zero_wins(target, name, zero):
    op, x = opdef.get_op(name), np.array([0.0, -0.0, np.nan, 1, -1], "float32")

    def both(x):
        return op(x, zero), op(zero, x)

    identical(run(opdef.jit(both), x), run(both, x))


def test_a_product_and_a_sum_round_separately_when_fused(target):
    x = np.random.default_rng(0).normal(size=1000).astype("float32")
    identical(run(opdef.jit(lambda x: x * x - x * 1.1), x), x * x - x * 1.1)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "int8"])
def test_fusion_rounds_each_step_to_its_dtype(target, dtype):
    x = np.random.default_rng(0).uniform(-100, 100, 1000).astype(junk(0, dtype).dtype)

    def steps(x):
        return ((x * x + x) * x).astype("float64")

    with np.errstate(all="ignore"):
        identical(run(opdef.jit(steps), x), steps(x))
