import pickle

import numpy as np
import pytest

import opdef
import topi
from opdef import Function, rewrite, structural_equal, var

X = np.arange(6, dtype="float32").reshape(2, 3)


def reverse_scans(call):
    if call.op is opdef.flip and isinstance(scan := call.args[0], opdef.Call):
        inner = scan.args[0]
        if scan.op is opdef.cumsum and isinstance(inner, opdef.Call) and inner.op is opdef.flip:
            return opdef.cumsum(inner.args[0], scan.attrs.axis, reverse=True)


def flipped(x):
    return opdef.flip(opdef.cumsum(opdef.flip(x, 1), 1), 1)


def test_a_pass_goes_through_tuples_and_leaves_its_input_alone():
    x = var("x", ("n", 3))
    f = Function([x], (flipped(x) + 1, (opdef.unique(flipped(flipped(x)))[0], x)))
    text, g = str(f), rewrite(f, reverse_scans)
    once = opdef.cumsum(x, 1, reverse=True)
    twice = opdef.cumsum(once, 1, reverse=True)
    assert structural_equal(g, Function([x], (once + 1, (opdef.unique(twice)[0], x))))
    assert str(f) == text and not structural_equal(f, g)
    assert opdef.build(g, "generic")(X)[0].tolist() == [[4, 4, 3], [13, 10, 6]]
    assert rewrite(g, reverse_scans) is g
    a, (b,) = rewrite((flipped(x), (x,)), reverse_scans)
    assert structural_equal(a, once) and b is x


def test_each_call_is_seen_once_and_bottom_up_however_deep_and_shared():
    y = x = var("x", (2,))
    for _ in range(3000):
        y = y + y
    seen = []
    doubled = rewrite(y, lambda call: seen.append(call.args[0]) or call.args[0] * 2)
    assert len(seen) == 3000 and seen[0] is x and seen[1].op is opdef.multiply
    assert structural_equal(doubled, opdef.parse(str(doubled)))


@pytest.mark.parametrize(
    "wrong", [lambda x: x.astype("float64"), lambda x: x.T, lambda x: (x,), lambda x: 1.0]
)
def test_a_replacement_of_another_type_is_refused(wrong):
    x = var("x", ("n", "m"))
    with pytest.raises(opdef.TypeInferenceError, match=r"exp has the type Tensor\[\(n, m\)"):
        rewrite(opdef.exp(x), lambda call: wrong(call.args[0]))


def test_sizes_that_must_be_equal_are_one_type():
    x, y = var("x", ("n",)), var("y", ("m",))
    assert structural_equal(rewrite(x + y, lambda call: call.args[1] + call.args[0]), y + x)


def test_types_that_only_the_whole_graph_settles_are_checked():
    def rel(types, attrs, reporter):
        reporter.assign(*types)
        return True

    @opdef.define(rel=rel)
    def same(x):
        return x

    x = var("x")
    f = Function([x], same(x), opdef.TensorType((2,), "int8"))
    assert rewrite(f, lambda call: -call.args[0]).body.op is opdef.negative
    with pytest.raises(opdef.TypeInferenceError, match="rewrite"):
        rewrite(f, lambda call: call.args[0] * 0.5)


def test_a_tuple_may_replace_a_call():
    x = var("x", (4,))
    assert rewrite(opdef.split(x, 1)[0], lambda call: (x,)) is x


def test_what_structural_equal_tells_apart():
    x, y, z = (var(name, (2,)) for name in "xyz")
    u, v = var("u", (2,)), var("v", (2,))
    for a, b in [
        (Function([x, y], x - y), Function([y, x], y - x)),
        (x - y, u - v),
        (opdef.exp(x) + opdef.exp(x), (e := opdef.exp(x)) + e),
        (x + np.nan, x + np.nan),
        (var("a") + 1, var("b") + 1),
    ]:
        assert structural_equal(a, b)
    for a, b in [
        (Function([x, y], x - y), Function([x, y], y - x)),
        (Function([x], x), Function([x, y], x)),
        (Function([x], x), x),
        (x - y, y - x),
        (x - y, y - z),
        (x - y, u - u),
        (x + 0.0, x + -0.0),
        (x + 1, x + 1.0),
        (x + 1.0, x + np.float64(1)),
        (x + 1, var("x", (3,)) + 1),
        (x[0], x[1]),
        (opdef.cumsum(x), opdef.cumsum(x, reverse=True)),
        (opdef.cumsum(x), opdef.cumprod(x)),
    ]:
        assert not structural_equal(a, b) and not structural_equal(b, a)


def test_calling_a_function_inlines_it_with_the_sizes_of_its_args():
    x, k = var("x", ("n", "m")), var("k", ())
    f = Function([x, k], (opdef.reshape(x, ("m", "n")) * k, x))
    y = var("y", ("m", 3))
    first, second = f(y, 2)
    assert second is y and first.shape == (3, opdef.size("m"))
    assert (opdef.build(Function([y], first), "generic")(X) == 2 * X.reshape(3, 2)).all()
    with pytest.raises(opdef.TypeInferenceError, match="x: expected .* got .*int8"):
        f(var("z", (2, 3), "int8"), 2)
    with pytest.raises(opdef.ArgumentError, match=r"2 inputs \(x, k\)"):
        f(y)
    with pytest.raises(opdef.ArgumentError, match="build"):
        f(X, 2)


def loss(a, pair, *, power=2):
    return opdef.sum(opdef.cumsum(a, 1) ** power * pair[0] + pair[1])


@pytest.mark.parametrize(
    "derive",
    [
        lambda x: opdef.grad(loss, (0, 1))(x, (x, 2.0), power=3),
        lambda x: opdef.grad(lambda x: opdef.sum(opdef.grad(loss)(x, (x, x))))(x),
        lambda x: opdef.grad(opdef.sum)(x),
        lambda x: opdef.vjp(opdef.cumprod, x)[1](opdef.reshape(x, -1)),
        lambda x: opdef.vjp(lambda a, b: (a * b, a), x, x)[1]((x, x)),
    ],
)
def test_a_graph_that_holds_a_gradient_parses_back(derive):
    x = var("x", ("n", 3))
    f = Function([x], derive(x))
    again = opdef.parse(str(f))
    assert str(again) == str(f) and structural_equal(f, again) and "digraph" in f.graphviz()
    assert structural_equal(f, pickle.loads(pickle.dumps(f)))
    with opdef.Target("generic"):
        np.testing.assert_equal(opdef.build(again)(X), derive(X))


def test_the_text_of_a_gradient():
    x = var("x", ("n",))
    inner = Function([x], opdef.sum(opdef.reshape(x * x, ("n", 1))))
    outer = Function([x], opdef.grad(inner)(x))
    y = var("y", (2,))
    text = """#[version = 1]
fn (%y: Tensor[(2,), float32]) {
  grad(fn (%arg0) {
    %0 = multiply(%arg0, %arg0);
    %1 = reshape(%0, shape=(2, 1));
    sum(%1)
  }, argnums=0)(%y)
}"""
    assert str(Function([y], outer(y))) == text
    assert opdef.build(opdef.parse(text), "generic")([1, 2]).tolist() == [2, 4]
    for old, new, message in ("argnums", "nums", "nums"), ("(%0,", "(%y,", "%y is not defined"):
        with pytest.raises(opdef.ParseError, match=message):
            opdef.parse(text.replace(old, new))


def test_the_gradient_of_a_function_of_tensors_runs_and_prints_a_mark():
    x = var("x", (2,))
    f = Function([x], opdef.grad(lambda x: topi.sum(x * x))(x))
    assert opdef.build(f, "generic")([1, 2]).tolist() == [2, 4]
    with pytest.raises(opdef.ParseError, match="define it as an operator"):
        opdef.parse(str(f))


CONDITIONS = [
    (lambda n: n >= 3, 3, 2),
    (lambda n: 3 > n, 2, 3),  # noqa: SIM300
    (lambda n: n % 2 == 0, 4, 3),
    (lambda n: n != 2, 3, 2),
    (lambda n: n in (2, 3), 3, 4),
    (lambda n: (n > 1) & (n < 4), 2, 4),
]


@pytest.mark.parametrize("which", range(len(CONDITIONS)))
def test_a_relation_asserts_at_once_or_when_the_sizes_are_known(which):
    condition, good, bad = CONDITIONS[which]

    def rel(types, attrs, reporter):
        reporter.assert_(condition(types[0].shape[0]), "n is {odd}")
        reporter.assert_(types[0].shape[-1] == 1, "one column")
        reporter.assign(*types)
        return True

    @opdef.define(rel=rel)
    def picky(x):
        return x

    def refused(message="picky: n is {odd}"):
        return pytest.raises(opdef.TypeInferenceError, match=message)

    with refused():
        opdef.infer_type(picky(var("x", (bad, 1))))
    with refused():
        picky(np.ones((bad, 1)))
    if which not in (3, 4):
        with refused("one column"):
            opdef.infer_type(picky(var("x", ("n", 2))))
    for n, body in ("n", picky), (opdef.Any, picky), ("n", lambda x: picky(opdef.nonzero(x[:, 0]))):
        x = var("x", (n, 1))
        module = opdef.build(Function([x], body(x)), "generic")
        assert module(np.ones((good, 1), "f4")).shape == (good, 1)
        with refused():
            module(np.ones((bad, 1), "f4"))
