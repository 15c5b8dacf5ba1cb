"""A function, a module or a closure means the same under every transform and bridge."""

import numpy as np
import pytest
from support import function_of, same

import opdef

X = np.float32([1, 2, 3])


def scaled():
    """A Python number for `s` is a float32, so the product does not overflow."""
    h, s = opdef.var("h", (3,), "float16"), opdef.var("s", (), "float32")
    return opdef.Function([h, s], h * s)


def folded():
    return function_of(lambda x: x * opdef.square(opdef.const(X)), X)


def test_a_number_takes_its_parameters_dtype():
    h, expected = np.full((2, 3), 1000, "float16"), np.full((2, 3), 1e5, "float32")
    mapped = opdef.vmap(scaled(), (0, None))
    same(opdef.jit(mapped)(h, 100.0), expected)
    same(opdef.build(function_of(lambda h: mapped(h, 100.0), h))(h), expected)


def test_a_float_is_not_cut_to_an_int():
    x, n = opdef.var("x", (3,)), opdef.var("n", (), "int32")
    function = opdef.Function([x, n], x * n)
    with pytest.raises(opdef.ArgumentError, match="n: expected int32, got float64"):
        function(x, 2.5)
    with pytest.raises(opdef.ArgumentError, match="n: expected int32, got float64"):
        opdef.jit(opdef.vmap(function, (0, None)))(X[None], 2.5)


def test_named_sizes_in_attrs_follow_the_arguments():
    y = opdef.var("y", ("n", "m"))
    module = opdef.build(opdef.Function([y], opdef.sum(y.reshape("m", "n")[0] ** 2)))
    x, expected = np.float32([[1, 2, 3], [4, 5, 6]]), np.float32([[2, 4, 0], [0, 0, 0]])
    same(opdef.jit(opdef.grad(module))(x), expected)
    v = opdef.var("v", ("m", "n"))
    outer = opdef.Function([v], opdef.grad(module)(v))
    for executor in ("graph", "debug"):
        same(opdef.build(outer, executor=executor)(x), expected)


def test_negative_argnums_count_the_arguments_that_are_given():
    def loss(x, scale=2.0):
        return opdef.sum(x * x * scale)

    for fn in (loss, opdef.jit(loss)):
        same(opdef.grad(fn, -1)(X), 4 * X)
        with pytest.raises(opdef.ArgumentError, match="one of 1 arguments, got -2"):
            opdef.grad(fn, -2)(X)


def test_a_function_may_close_over_expressions():
    def everything(x, w, keys):
        def product(y):
            return y * opdef.exp(w) * x

        return (
            opdef.grad(lambda y: opdef.sum(product(y)), -1)(x),
            opdef.jvp(product, (x,), (w,))[1],
            opdef.vjp(product, x)[1](w)[0],
            opdef.vmap(product)(x[None])[0],
            opdef.vmap(opdef.cumsum)(x[None], by=keys)[0],
        )

    w, keys = X / 4, np.array([0, 1, 0])
    function, slope = opdef.parse(str(function_of(everything, X, w, keys))), np.exp(w) * X
    expected = slope, slope * w, slope * w, slope * X, np.float32([1, 2, 4])
    same(opdef.build(function, "generic")(X, w, keys), expected, 1e-6)


def test_an_expression_of_a_tuple_gets_a_tuple_of_cotangents():
    q = opdef.var("q", (3,))
    p = opdef.var("p", opdef.TupleType([q.type, q.type]))
    _, pull = opdef.vjp(lambda p, q: (p[0] * p[1] * q, q), p, q)
    _, along = opdef.jvp(opdef.multiply, (q, [1.0, 2, 3]), (None, [4.0, 5, 6]))
    module = opdef.build(opdef.Function([p, q], (pull((q, None)), along)), "generic")
    same(module((2 * X, 5 * X), X), (((5 * X**3, 2 * X**3), 10 * X**3), X * [4.0, 5, 6]))


def test_what_is_closed_over_is_not_copied_into_each_step():
    def descend(x):
        for _ in range(20):
            x = x - opdef.grad(lambda y, x=x: opdef.sum(y * x / 2))(x)
        return x

    same(opdef.build(function_of(descend, X), "generic")(X), X / 2**20)


def test_pytorch_takes_a_function_with_calls_on_constants():
    torch = pytest.importorskip("torch")
    for fn in (opdef.to_torch(folded()), opdef.build(folded())):
        x = torch.ones(3, requires_grad=True)
        fn(x).sum().backward()
        assert x.grad.tolist() == [1, 4, 9]


def test_jax_takes_a_function_with_constants_and_numbers():
    pytest.importorskip("jax")
    assert opdef.to_jax(folded())(X).tolist() == [1, 8, 27]
    assert opdef.to_jax(scaled())(np.full(3, 1000, "float16"), 100.0).tolist() == [1e5] * 3
