"""`grad`, `vjp` and `register_gradient`: what they take, what they give and what they refuse."""

from collections.abc import Sequence

import attrs
import numpy as np
import pytest
from gradients.differences import agrees, normal
from support import function_of, run, same, to_device

import opdef
import topi

X, Y = normal(4), normal(4, seed=1)
SUFFIXES = np.arange(4.0, 0, -1)


def loss(x, y):
    return topi.sum(opdef.cumsum(x * y))


def test_argnums():
    same(opdef.grad(loss)(X, Y), Y * SUFFIXES)
    same(opdef.grad(loss, -1)(X, Y), X * SUFFIXES)
    same(opdef.grad(loss, (1, 0, 1))(X, Y), (X * SUFFIXES, Y * SUFFIXES, X * SUFFIXES))


def test_one_array_given_twice_is_two_variables():
    same(opdef.grad(loss)(X, X), X * SUFFIXES)
    same(opdef.jit(lambda x: opdef.grad(loss)(x, x))(X), X * SUFFIXES)


def test_tuples_numbers_and_static_arguments():
    def fn(pair, scale, *, power):
        return topi.sum(pair[0] ** power * pair[1]) * scale

    by_pair, by_scale = opdef.grad(fn, (0, 1))((X, Y), 2.0, power=3)
    same(by_pair, (6 * X**2 * Y, 2 * X**3), 1e-12)
    same(by_scale, np.sum(X**3 * Y), 1e-12)


def test_derivatives_of_derivatives():
    third = opdef.grad(opdef.grad(opdef.grad(opdef.sin)))
    same(third(0.5), -np.cos(0.5), 1e-12)


def test_an_inner_gradient_keeps_its_variable_apart_from_the_outer_one():
    same(opdef.grad(lambda x: x * opdef.grad(lambda y: x + y)(x))(3.0), 1.0)
    same(opdef.grad(lambda x: x * opdef.grad(lambda y: x * y)(2.0))(3.0), 6.0)


@pytest.mark.parametrize("kind", ["jit", "function", "module", "debug"])
def test_what_can_be_differentiated(kind):
    x, y = (opdef.var(name, ("n",), "float64") for name in "xy")
    function = opdef.Function([x, y], opdef.sum(opdef.cumsum(x * y).reshape(1, "n")))
    fn = {
        "jit": lambda: opdef.jit(loss),
        "function": lambda: function,
        "module": lambda: opdef.build(function),
        "debug": lambda: opdef.build(function, executor="debug"),
    }[kind]()
    same(opdef.grad(fn)(X, Y), Y * SUFFIXES)
    same(opdef.vjp(fn, X, Y)[1](2.0), (2 * Y * SUFFIXES, 2 * X * SUFFIXES))


def test_gradients_of_expressions_are_graphs():
    same(opdef.build(function_of(opdef.grad(loss), X, Y))(X, Y), Y * SUFFIXES)

    def pulled(x, i, g):
        by_x, by_i = opdef.vjp(opdef.take, x, i)[1](g)
        assert by_i is None
        return by_x

    arrays = X, np.array([1, 1, 3]), np.array([1.0, 2, 4])
    same(opdef.build(function_of(pulled, *arrays))(*arrays), np.array([0.0, 3, 0, 4]))


def test_a_python_function_sees_what_it_closes_over_now():
    scale, table = [2.0], np.ones(4)
    gradient = opdef.grad(lambda x: topi.sum(x * scale[0]))
    with_table = opdef.grad(lambda x: topi.sum(x * table))
    _, pull = opdef.vjp(lambda x: x * scale[0], X)
    same((gradient(X), with_table(X)), (np.full(4, 2.0), np.ones(4)))
    scale[0], table[:] = 3.0, 5
    same((gradient(X), with_table(X)), (np.full(4, 3.0), np.full(4, 5.0)))
    same(pull(Y), (2 * Y,))


def test_a_function_that_has_changed_is_never_called_for_an_equal_one():
    scale = [2.0]
    same(opdef.grad(lambda x, y: topi.sum(x * y) * scale[0])(X, Y), 2 * Y)
    scale[0] = 3.0
    same(opdef.grad(lambda x, y: topi.sum(x * y) * 2.0, 1)(X, Y), 2 * X)


@pytest.mark.parametrize("shapes", [[(4,), (4,)], [(1,), (4,)], [(3, 1), (1, 4)], [(1,), (1,)]])
def test_a_backward_pass_sees_the_function_as_it_was(shapes):
    scale, (x, y) = [2.0], map(np.ones, shapes)
    result, pull = opdef.vjp(lambda x, y: opdef.cumsum(x * y * scale[0], exclusive=True), x, y)
    scale[0] = 0.0
    assert pull(np.ones_like(result))[0].sum() == result.sum()


def test_a_new_size_compiles_nothing():
    gradient = opdef.grad(loss)
    gradient(normal(40), normal(40))
    before = opdef.compile_count()
    gradient(normal(41), normal(41))
    assert opdef.compile_count() == before


def test_the_caller_may_overwrite_the_result():
    result, pull = opdef.vjp(opdef.exp, X)
    result[:] = 0
    same(pull(Y), (np.exp(X) * Y,), 1e-12)


def test_none_stands_for_a_cotangent_of_zeros():
    _, pull = opdef.vjp(lambda x: (x * 2, (x * 3, x > 0)), X)
    same(pull((None, (Y, None))), (3 * Y,))
    same(pull(None), (np.zeros(4),))


def test_the_backward_pass_keeps_the_target_of_the_forward_pass():
    with opdef.Target("generic"):
        _, pull = opdef.vjp(opdef.sin, X)
    with opdef.Target("rocm"):  # Nothing can run there.
        same(pull(Y), (np.cos(X) * Y,), 1e-12)


REFUSALS = {
    "expected one float scalar as the result, got rank 1": lambda: opdef.grad(opdef.exp)(X),
    "expected one float scalar as the result, got a tuple": lambda: opdef.grad(lambda x: (x, x))(X),
    "argument 0: expected floats, got int64": lambda: opdef.grad(opdef.sum)(np.arange(3)),
    "argnums: expected one of 2 arguments, got 2": lambda: opdef.grad(loss, 2)(X, Y),
    "argnums: expected an int or a tuple": lambda: opdef.grad(loss, "x"),
    "expected an operator or a function, got 3": lambda: opdef.grad(3),
    "the cotangent: expected size 4 on axis 0, got 3": lambda: opdef.vjp(opdef.exp, X)[1](Y[:3]),
    "the cotangent: expected rank 1, got 0": lambda: opdef.vjp(opdef.exp, X)[1](1.0),
    "expected a tuple of 2 like the result": lambda: opdef.vjp(lambda x: (x, x), X)[1](Y),
    "do not broadcast": lambda: opdef.grad(loss)(X, Y[:3].copy()),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_refusals(message):
    with pytest.raises(opdef.OpdefError, match=message):
        REFUSALS[message]()


def library_square():
    def call_library(x, out):
        out[...] = x * x

    @opdef.define
    def squared(x):
        return topi.extern(call_library, [x], x.type)

    return squared


def test_an_extern_says_what_to_register(quick_target):
    squared = library_square()
    gradient = opdef.jit(opdef.grad(lambda x, y: topi.sum(squared(x) * y), 0))
    with pytest.raises(opdef.GradientError, match="call_library .*@squared.register_gradient"):
        run(gradient, X, Y)
    same(run(opdef.grad(lambda x, y: topi.sum(squared(x) * y), 1), X, Y), X * X)
    squared.register_gradient(lambda attrs, inputs, outputs, g: (2 * inputs[0] * g[0],))
    same(run(gradient, X, Y), 2 * X * Y, 1e-12)
    agrees(opdef.grad(lambda x: topi.sum(squared(squared(x)))), X)


def test_a_registered_gradient_overrides_the_derived_one():
    @attrs.frozen
    class Slope:
        slope: float = opdef.attr(1.0)

    @opdef.define(attrs=Slope)
    def rounded(attrs, parts: Sequence, bias=None):
        return topi.rint(parts[0] + parts[1]), parts[1] * 2

    @rounded.register_gradient
    def _(attrs, inputs, outputs, cotangents):
        assert inputs[1] is None and len(outputs) == 2
        return (cotangents[0] * attrs.slope + cotangents[1], None), None

    for slope in (2.0, 3.0):
        found = opdef.grad(lambda *xs, s: topi.sum(rounded(xs, slope=s)[0]), (0, 1))(X, Y, s=slope)
        same(found, (np.full(4, slope), np.zeros(4)))


def test_a_registered_gradient_leaves_other_uses_of_the_same_value_alone():
    @opdef.define
    def frozen(x):
        return x

    frozen.register_gradient(lambda *_: None)
    same(opdef.grad(lambda x: topi.sum(frozen(x) * x))(X), X)


def test_a_registered_gradient_is_never_skipped_inside_a_step():
    @opdef.define
    def spike(x):
        return topi.cast(x > 0, x.dtype)

    def spikes(x):
        return topi.sum(topi.recur(lambda h, v: (h + v, spike(h + v)), 0.0, x)[1])

    spike.register_gradient(lambda attrs, inputs, outputs, g: g)
    same(opdef.grad(spikes)(X), np.arange(len(X), 0.0, -1))
    in_a_compute = opdef.grad(lambda x: topi.compute(x.shape, lambda i: spike(3 * x[i])).sum())
    same(in_a_compute(X), np.full(len(X), 3.0))
    whole = opdef.define(spikes)
    whole.register_gradient(lambda attrs, inputs, outputs, g: inputs[0] * g[0])
    same(opdef.grad(whole)(X), X)


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (lambda g: (g, g), "expected a tuple of 1, got a tuple of 2"),
        (lambda g: g[:2], r"gradient\[0\]: expected size 4 on axis 0, got 2"),
        (lambda g: topi.sum(g), "expected rank 1, got 0"),
    ],
)
def test_a_registered_gradient_is_checked(answer, message):
    squared = library_square()
    squared.register_gradient(lambda attrs, inputs, outputs, g: answer(g[0]))
    with pytest.raises(opdef.GradientError, match=f"squared: .*{message}"):
        opdef.vjp(squared, X)[1](Y)


def test_an_implementation_borrows_the_gradient_of_the_compute(quick_target):
    calls = []

    def call_library(x, out):
        calls.append(1)
        out[...] = x.cumprod()

    @opdef.define
    def products(x):
        return topi.cumprod(x)

    @products.register_strategy("cpu", "gpu")
    def _(attrs, input_types, out_type, target):
        strategy = opdef.OpStrategy()
        strategy.add_implementation(lambda x: topi.extern(call_library, [x], x.type), name="lib")
        return strategy

    _, pull = opdef.vjp(products, to_device(np.array([2.0, 0, 3])))
    same(pull(to_device(np.ones(3))), (np.array([1.0, 8, 0]),))
    assert len(calls) == bool(quick_target.keys)
