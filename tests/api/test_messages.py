"""Common mistakes, and the words that point to what was meant."""

import math
import sys
import warnings

import numpy as np
import pytest
from support import run, same

import opdef
import topi
from topi.ir import hints

_BY_ZERO = "integer division" if sys.version_info < (3, 14) else "division by zero"


def with_relation(test):
    def rel(types, attrs, reporter):
        test(types[0].shape[0])
        reporter.assign(types[1], types[0])

    return opdef.define(rel=rel, name="picky")(lambda x: x)


def calls(op):
    return lambda: op(np.ones(2)), lambda: opdef.infer_type(op(opdef.var("x", (2,))))


@pytest.mark.parametrize(
    ("test", "error", "words"),
    [
        (lambda n: int("two"), ValueError, "invalid literal"),
        (lambda n: 1 // (n - 2), ZeroDivisionError, _BY_ZERO),
        (lambda n: {}[n], KeyError, ""),
    ],
)
def test_an_error_in_a_relation_keeps_its_class_and_names_the_operator(test, error, words):
    for call in calls(with_relation(test)):
        with pytest.raises(error, match=f"{words}.*\npicky: in its relation, for ") as caught:
            call()
        assert type(caught.value) is error


@pytest.mark.parametrize("test", [lambda n: bool(n < 3), math.sqrt, range])
def test_a_relation_that_needs_a_named_size(test):
    with pytest.raises(opdef.TraceError, match=r"picky: .*assert_eq.*isinstance\(n, int\)") as got:
        opdef.infer_type(with_relation(test)(opdef.var("x", ("n",))))
    assert "topi.where" not in str(got.value)


def test_that_advice_works():
    def at_least_three(n):
        if isinstance(n, int) and n < 3:
            raise ValueError("too short")

    x = opdef.var("x", ("n",), "float64")
    module = opdef.build(opdef.Function([x], with_relation(at_least_three)(x)), "generic")
    assert module(np.ones(3)).tolist() == [1, 1, 1]
    with pytest.raises(ValueError, match="too short\npicky: in its relation, for "):
        module(np.ones(2))


def test_the_math_module_on_a_size():
    x = np.ones(4, "float32")
    op = opdef.define(name="rooted")(lambda x: x / math.sqrt(x.shape[-1]))
    with pytest.raises(opdef.TraceError, match=r"use topi.sqrt.*n \*\* -0.5") as caught:
        opdef.infer_type(op(opdef.var("x", "n")))
    assert "topi.where" not in str(caught.value)
    for scaled in (lambda x: x / topi.sqrt(x.shape[-1]), lambda x: x * x.shape[-1] ** -0.5):
        same(opdef.jit(scaled)(x, target="generic"), x / 2)


def test_a_read_out_of_range_names_the_operator_and_the_tensor(target):
    @opdef.define
    def change(x):
        return topi.compute(x.shape, lambda i: x[i] - x[i - 1])

    @opdef.jit
    def returns(prices):
        return change(prices) / prices

    @opdef.jit
    def inline(a, b):
        return topi.compute(a.shape, lambda i: a[i] + b[i - 1])

    @opdef.jit
    def shifted(a):
        doubled = 2 * a
        return topi.compute(a.shape, lambda i: a[i] + doubled[i + 1])

    x, type_ = np.ones(3), "a Tensor[(3,), float64]"
    for fn, inputs, words in [
        (change, (x,), f"its read of `x`, {type_}"),
        (returns, (x,), f"change's read of `x`, {type_}"),
        (inline, (x, np.ones(6)[::2]), f"its read of `b`, {type_}"),
        (shifted, (x,), f"its read of an intermediate, {type_}"),
    ]:
        with pytest.raises(opdef.BoundsError) as caught:
            run(fn, *inputs)
        assert str(caught.value).startswith(f"{fn.__name__}: an index is out of range in {words}")


def test_a_strategy_for_a_kind_that_is_not_a_key():
    op = opdef.define(name="plain")(lambda x: x)
    for kind, key in [("llvm", "cpu"), ("nvptx", "cuda")]:
        with pytest.raises(opdef.DefinitionError, match=f"plain: .* key '{kind}'.* '{key}'"):
            op.register_strategy(kind)
    with warnings.catch_warnings(action="error"):
        op.register_strategy("cpu", "cuda", "gpu", "generic", "rocm", "emulator", "tpu")


def test_a_new_axis_needs_a_position():
    with pytest.raises(opdef.TypeInferenceError, match="axis: expected an int, got None"):
        opdef.jit(lambda x: topi.expand_dims(x, None))(np.ones(3))


def test_a_method_of_pytorch_names_the_function():
    with pytest.raises(AttributeError, match="no attribute 'unsqueeze'; use opdef.expand_dims"):
        opdef.jit(lambda x: x.unsqueeze(0))(np.ones(2))
    for name in [*hints._COUNTERPARTS, *topi.computes.elementwise.maths.__all__]:
        assert isinstance(getattr(opdef, hints.advice(name).removeprefix("use opdef.")), opdef.Op)


@pytest.mark.parametrize(
    ("fn", "message"),
    [
        (lambda x: topi.compute((2, 3), lambda i: i), r"one index for each axis .* \(2, 3\)"),
        (lambda x: topi.recur(lambda h: (h, h), 0, x), r"step: .* step\(state, x\)"),
        (lambda x: topi.scanop(x, topi.exp, 0), r"binop: .* binop\(early, late\)"),
        (lambda x: topi.reduce(x, "add", 0), "binop: .* not callable"),
        (lambda x: topi.while_loop(lambda a, b: a < b, max, (0, 1)), "cond: .* whole state"),
        (lambda x: topi.cond(x[0] > 0, abs, lambda: x, x), "if_false: .* operands"),
    ],
)
def test_a_function_with_the_wrong_parameters_is_named(fn, message):
    with pytest.raises(opdef.TraceError, match=message):
        opdef.jit(fn)(np.ones(2))


def test_a_type_error_within_a_step_stays_the_users():
    with pytest.raises(TypeError, match="^object of type 'int' has no len"):
        opdef.jit(lambda x: topi.recur(lambda h, v: len(3), 0, x))(np.ones(2))


def test_topi_has_zeros_and_ones_and_points_to_the_operators_that_it_lacks():
    made = opdef.jit(lambda x: (topi.zeros(x.shape), topi.ones(3, "int8")))(np.ones(2))
    np.testing.assert_array_equal(made[0], np.zeros(2), strict=True)
    np.testing.assert_array_equal(made[1], np.ones(3, "int8"), strict=True)
    with pytest.raises(AttributeError, match="no attribute 'softmax'; use opdef.softmax"):
        topi.softmax  # noqa: B018


def test_a_function_of_pytorch_names_opdefs_own():
    torch = pytest.importorskip("torch")
    for fn, advice in [
        (lambda x: torch.exp(x), "exp cannot be traced; use opdef.exp"),
        (lambda x: torch.cat([x, x]), "cat cannot be traced; use opdef.concatenate"),
        (lambda x: torch.nn.functional.softmax(x, 0), "use opdef.softmax"),
        (lambda x: topi.compute(x.shape, lambda i: torch.tanh(x[i])), "use opdef.tanh"),
        (lambda x: torch.erfinv(x), "use a function of opdef or topi"),
    ]:
        with pytest.raises(opdef.TraceError, match=advice):
            opdef.jit(fn)(torch.ones(2))


@pytest.mark.parametrize("learnt", [False, True])
def test_a_torch_tensor_that_is_closed_over(learnt):
    torch = pytest.importorskip("torch")
    w = torch.nn.Parameter(torch.ones(2)) if learnt else torch.ones(2)
    for fn in (
        lambda x: x * w,
        lambda x: w * x,
        lambda x: w @ x,
        lambda x: w[x],
        lambda x: opdef.add(w, x),
        lambda x: opdef.concatenate((x, w)),
        lambda x: topi.compute(x.shape, lambda i: x[i] + w[0]),
    ):
        with pytest.raises(opdef.TraceError, match="pass it as an argument"):
            opdef.to_torch(fn)(torch.ones(2))


def test_to_torch_warns_once_of_what_widened():
    torch = pytest.importorskip("torch")
    x = torch.ones(2, requires_grad=True)
    for fn, cause in [
        (lambda x: x * opdef.where(x > 0, 1.0, 0.1), "the result of where"),
        (lambda x: opdef.cumsum(x * topi.where(x > 0, 1.0, 0.1)), "the result of where"),
        (lambda x: x / opdef.sum(x > 0), "the result of divide"),
        (lambda x: x + np.ones(2), "a NumPy array"),
    ]:
        op = opdef.to_torch(fn)
        with pytest.warns(UserWarning, match=f"gives float64 .* because {cause}") as caught:
            op(x).sum().backward()
            op(torch.ones(1, 2))
        assert [warning.filename for warning in caught] == [__file__]


def test_to_torch_is_silent_where_float64_was_asked_for():
    torch = pytest.importorskip("torch")
    single, double = torch.ones(2), torch.ones(2, dtype=torch.float64)
    with warnings.catch_warnings(action="error"):
        for fn, x in [
            (lambda x: x * opdef.where(x > 0, 1.0, 0.1), double),
            (lambda x: opdef.cast(x, "float64") * opdef.where(x > 0, 1.0, 0.1), single),
            (lambda x: opdef.sum(x, dtype="float64"), single),
            (lambda x: opdef.cumsum(x, dtype="float64"), single),
        ]:
            assert opdef.to_torch(fn)(x).dtype == torch.float64
        narrowed = opdef.to_torch(lambda x: x * opdef.cast(opdef.where(x > 0, 1.0, 0.1), x.dtype))
        assert narrowed(single).dtype == torch.float32
