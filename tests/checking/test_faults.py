"""Faulty operators: each is caught, with its fault named and a line that meets it again."""

import itertools
import operator

import attrs
import numpy as np
import pytest
from support import unavailable

import opdef
import topi

QUICK = ["generic", "llvm"]
EMULATOR = "cuda -device=emulator"
ONES = np.ones(8, "float32")
MIXED = np.random.default_rng(0).standard_normal((4, 50), "float32")


def caught(op, *examples, match, targets=QUICK, **options):
    with pytest.raises(opdef.CheckError, match=match) as first:
        opdef.check(op, *examples, targets=targets, **options)
    headline, *_, last = str(first.value).splitlines()
    assert headline.startswith(f"{op.name}: ")
    with pytest.raises(opdef.CheckError) as again:
        eval(last.removeprefix("  reproduce: "), {"opdef": opdef, "np": np, "error": first.value})
    assert str(again.value).splitlines()[0] == headline
    return first.value


def offer(op, compute, *keys, **options):
    @op.register_strategy(*keys)
    def _(attrs, input_types, out_type, target):
        strategy = opdef.OpStrategy()
        strategy.add_implementation(compute, name=f"{op.name}.mine", **options)
        return strategy


def external(fn, **options):
    def compute(x):
        return topi.extern(fn, [x], x.type)

    return opdef.define(name=fn.__name__, **options)(compute)


def compose(early, late):
    return early[0] * late[0], late[0] * early[1] + late[1]


@pytest.mark.parametrize(
    "examples", [(), (ONES,), (MIXED,), (np.ones(8, "int32"),), ([3, -1, 4, -5],)]
)
def test_a_clamped_sum_is_vouched_for_but_not_associative(examples):
    op = opdef.define_scan("clamped", lambda a, b: topi.maximum(0, a + b), 0, associative=True)
    error = caught(op, *examples, match="its scan has a binop that is not associative")
    a, b, c = error.inputs[0].ravel()
    assert max(0, max(0, a + b) + c) != max(0, a + max(0, b + c))


def test_a_reduction_that_is_not_associative():
    @opdef.define
    def halving(x):
        return topi.reduce(x, lambda a, b: (a + b) / 2, None, associative=True)

    caught(halving, ONES, match="its reduction has a binop that is not associative")


@pytest.mark.parametrize(
    ("binop", "identity", "example"),
    [(operator.mul, 0, ONES), (topi.maximum, 0, ONES), (operator.and_, 1, np.ones(4, "uint8"))],
)
def test_a_wrong_identity(binop, identity, example):
    error = caught(opdef.define_scan("scan", binop, identity), example, match="wrong identity")
    assert error.inputs[0].size == 1


@pytest.mark.sweep(2)
@pytest.mark.parametrize(
    ("binop", "identity", "fault"),
    [
        (lambda a, b: b @ a + a, np.eye(2), "binop that is not associative"),
        (lambda a, b: b @ a, 1, "wrong identity"),
    ],
)
@pytest.mark.parametrize("loop", [topi.scanop, topi.reduce])
def test_the_laws_of_a_binop_of_matrices(loop, binop, identity, fault):
    @opdef.define
    def matrices(x):
        return loop(x, binop, identity, axis=0, loop_ndim=1, associative=True)

    caught(matrices, MIXED.reshape(-1, 2, 2)[:5], match=f"tensors has a {fault}", targets="generic")


def test_a_cumsum_that_computes_cumprod():
    op = opdef.define_scan("false_sum", operator.mul, 1, reference=lambda _, x: np.cumsum(x))
    error = caught(op, ONES, match="gives other values than its reference")
    assert error.inputs[0].tolist() == [1, 1]
    assert "expected: [1.0, 2.0]\n  actual:   [1.0, 1.0]" in str(error)


@pytest.mark.parametrize(("key", "target"), [("cpu", "llvm"), ("cuda", EMULATOR)])
def test_swapped_operands_on_one_target(key, target):
    if reason := unavailable(target):
        pytest.skip(reason)

    def on(binop):
        return lambda a, b: topi.scanop((a, b), binop, (1, 0), axis=-1)[1]

    op = opdef.define(name="decay")(on(compose))
    offer(op, on(lambda early, late: compose(late, early)), key)
    match = f"decay.mine on {target} gives other values"
    error = caught(op, MIXED, MIXED, match=match, targets=["generic", target])
    assert error.inputs[0].shape == (1, 2)


def test_an_implementation_that_loses_or_seldom_applies():
    op = opdef.define(name="double")(lambda x: 2 * x)

    @op.register_strategy("cpu")
    def _(attrs, input_types, out_type, target):
        strategy = opdef.OpStrategy()
        strategy.add_implementation(lambda x: x + x, name="wins", plevel=20)
        strategy.add_implementation(lambda x: x * x, name="loses", when=lambda x: x.shape[0] > 200)
        return strategy

    assert caught(op, ONES, match="loses on llvm gives other values").inputs[0].shape == (201,)


@attrs.frozen
class Axis:
    axis: int | None = 0


def test_a_relation_that_is_wrong_only_for_no_axis():
    @opdef.define(attrs=Axis, rel=lambda types, attrs, reporter: reporter.assign(*types))
    def running(attrs, x):
        return topi.cumsum(x, attrs.axis)

    error = caught(running, MIXED, match="its type relation disagrees with its compute")
    assert error.attrs == {"axis": None}
    opdef.check(running, MIXED, attrs={"axis": 1}, targets="generic")


def test_a_relation_with_the_wrong_dtype():
    @opdef.define(rel=lambda types, attrs, reporter: reporter.assign(*types))
    def halved(x):
        return x / 2

    caught(halved, np.arange(5), match=r"(?s)relation says .*int64.*compute gives .*float64")


def test_a_relation_that_needs_concrete_sizes():
    def rel(types, attrs, reporter):
        (n,) = types[0].shape
        return reporter.assign(types[1], opdef.TensorType((int(n),), types[0].dtype))

    op = opdef.define(name="negated", rel=rel)(lambda x: -x)
    caught(op, ONES, match="its relation fails on symbolic sizes")


def test_a_relation_that_is_wrong_for_an_empty_input():
    def rel(types, attrs, reporter):
        (n,) = types[0].shape
        return reporter.assign(types[1], opdef.TensorType(((n + 2) // 2,), types[0].dtype))

    op = opdef.define(name="evens", rel=rel)(lambda x: x[::2])
    caught(op, np.ones(7), match="its type relation disagrees with its compute")


def test_an_extern_that_writes_its_input():
    def sorts_in_place(x, out):
        x.sort()
        out[...] = x

    caught(external(sorts_in_place), MIXED, match="writes its input")


def test_an_extern_that_skips_the_last_element():
    def stops_short(x, out):
        out[:-1] = 2 * x[:-1]

    for options in ({}, {"reference": lambda x: 2 * x}):
        caught(external(stops_short, **options), ONES, match="leaves an output element unwritten")


def test_an_extern_that_adds_to_its_output():
    def accumulates(x, out):
        out += x

    caught(external(accumulates), np.arange(5), match="reads one before writing it")


def test_an_extern_that_is_wrong_only_past_a_thousand_elements():
    def drops_the_carry(x, out):
        for start in range(0, len(x), 1000):
            np.cumsum(x[start : start + 1000], out=out[start : start + 1000])

    error = caught(external(drops_the_carry, reference=np.cumsum), ONES, match=r"result\[1000\]")
    assert error.inputs[0].shape == (1001,)


def test_an_extern_that_fails_on_an_empty_input():
    def shifts(x, out):
        out[0], out[1:] = 0, x[:-1]

    op = external(shifts, reference=lambda x: np.concatenate([[0], x])[:-1])
    assert caught(op, ONES, match="raises IndexError").inputs[0].shape == (0,)


def test_an_extern_that_overruns_a_table_of_its_own():
    def weighs(x, out):
        out[...] = x * np.ones(500)[np.arange(len(x))]

    assert caught(external(weighs), ONES, match="raises IndexError").inputs[0].shape == (501,)


def test_an_extern_that_is_not_deterministic():
    calls = itertools.count()

    def drifts(x, out):
        out[...] = x + next(calls)

    caught(external(drifts), ONES, match="is not deterministic")


def test_an_implementation_that_ignores_an_attr():
    op = opdef.define_scan("total", operator.add, 0)

    def forward_only(attrs, x):
        options = {"exclusive": attrs.exclusive, "include_initial": attrs.include_initial}
        return topi.cumsum(x, attrs.axis, attrs.dtype, **options)

    offer(op, forward_only, "cpu")
    assert caught(op, MIXED, match="total.mine on llvm").attrs == {"reverse": True}


def test_an_implementation_that_is_wrong_only_for_ties():
    op = opdef.define(name="at_least")(lambda a, b: a >= b)
    offer(op, lambda a, b: a > b, "cpu")
    a, b = caught(op, MIXED, -MIXED, match="other values").inputs
    assert a == b


def test_an_implementation_that_loses_precision():
    op = opdef.define(name="tripled")(lambda x: 3 * x)
    offer(op, lambda x: topi.cast(3 * topi.cast(x, "float16"), x.dtype), "cpu")
    caught(op, MIXED, match="other values")
    opdef.check(op, MIXED, rtol=1e-2, targets=QUICK)


def test_an_implementation_that_mishandles_the_examples_nan():
    op = opdef.define(name="relu")(lambda x: topi.maximum(x, 0))
    offer(op, lambda x: topi.where(x > 0, x, 0), "cpu")
    assert np.isnan(caught(op, np.array([1, np.nan, -1]), match="other values").inputs[0]).all()


def test_an_implementation_of_another_dtype_or_for_another_target():
    op = opdef.define(name="summed")(lambda x: topi.cumsum(x))
    offer(op, lambda x: topi.cumsum(x, dtype="float64"), "cpu")
    caught(op, ONES, match=r"(?s)summed.mine on llvm.*float32.*float64")
    offer(op, lambda x: topi.cuda.cumsum(x), "cpu")
    caught(op, ONES, match=r"(?s)summed.mine on llvm.*bound to the cuda kernel")


def test_a_strategy_that_forgets_to_return():
    op = opdef.define(name="negated")(lambda x: -x)
    op.register_strategy("cpu")(lambda attrs, input_types, out_type, target: None)
    caught(op, ONES, match="(?s)its strategy for llvm.*returns an OpStrategy, got None")


def test_a_compute_that_branches_on_a_size():
    op = opdef.define(name="branching")(lambda x: x if x.shape[0] > 3 else -x)
    caught(op, ONES, match="TraceError|symbolic sizes")


@pytest.mark.parametrize("examples", [(), (MIXED,)])
@pytest.mark.parametrize("rule", [lambda x, g: g * x, lambda x, g: 2.02 * g * x])
def test_a_wrong_gradient(examples, rule):
    def squares(x, out):
        np.square(x, out=out)

    op = external(squares)
    op.register_gradient(lambda attrs, inputs, outputs, cotangents: rule(*inputs, *cotangents))
    error = caught(op, *examples, match="its registered gradient by x differs from finite diff")
    assert error.inputs[0].size == 1


def test_a_gradient_that_runs_the_wrong_way():
    op = opdef.define(name="running")(lambda x: topi.cumsum(x, -1))
    op.register_gradient(lambda attrs, inputs, outputs, cotangents: topi.cumsum(*cotangents, -1))
    assert caught(op, MIXED, match="its registered gradient").inputs[0].size == 2
