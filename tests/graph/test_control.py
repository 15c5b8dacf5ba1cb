"""`opdef.cond` and `opdef.while_loop`: on expressions, in text, and beside Python's own."""

import pickle

import numpy as np
import pytest
from support import run, same

import opdef

X, AT = opdef.var("x", ("n",), "float64"), opdef.var("at", (), "int64")
VALUES = np.array([3.0, -1.0, 8.0])


def lookup(x, at):
    """Only the branch that is not taken reads out of range."""
    return opdef.cond(at < 3, lambda s: (x[at] * s, x * x), lambda s: (0.0, -x), 2)


def halve(x, at, most=None):
    def body(state):
        smaller = opdef.cond(
            state["k"] % 2 == at % 2, lambda: state["x"] / 2, lambda: state["x"] * 0.75
        )
        return {"x": smaller + x / 100, "k": state["k"] + 1}

    last = opdef.while_loop(lambda s: s["x"].sum() > 1, body, {"x": x, "k": 0}, max_steps=most)
    return last["x"], last["k"]


def power(x, at):
    """Its first state and its first condition are plain Python values."""
    return opdef.while_loop(lambda s: s[0] < 4, lambda s: (s[0] + 1, s[1] * x[0]), (0, 1.0))


def as_arrays(results):
    return tuple(map(np.asarray, results))


@pytest.mark.sweep(3)
@pytest.mark.parametrize("program", [lookup, halve, power])
def test_a_graph_gives_what_python_does(target, program):
    function = opdef.Function([X, AT], program(X, AT))
    module = opdef.build(opdef.parse(str(function)))
    for at in np.array(2), np.array(7):
        same(run(module, VALUES, at), as_arrays(program(VALUES, at)), 1e-6)


@pytest.mark.parametrize("program", [lookup, halve, power])
def test_it_is_a_graph_like_any_other(program):
    function, at = opdef.Function([X, AT], program(X, AT)), np.array(1)
    again, expected = opdef.parse(str(function)), as_arrays(program(VALUES, at))
    assert opdef.structural_equal(function, again) and str(again) == str(function)
    assert "cond" in function.graphviz() or "while_loop" in function.graphviz()
    copy = pickle.loads(pickle.dumps(function))
    for module in opdef.build(copy, "generic", "debug"), opdef.jit(program):
        same(module(VALUES, at), expected, 1e-12)


def test_the_text():
    text = """\
#[version = 1]
fn (%x: Tensor[(n,), float64], %at: Tensor[(), int64]) {
  %0 = less(%at, 3);
  cond(fn (%outer0) {
    negative(%outer0)
  }, fn (%outer0) {
    %outer0
  })(%0, %x)
}"""
    assert str(opdef.Function([X, AT], opdef.cond(AT < 3, opdef.negative, lambda x: x, X))) == text
    loop = """fn (%a: Tensor[(), int64]) {
      while_loop(fn (%s, %a) { less(%s, %a) }, fn (%s, %a) { add(%s, %s) }, max_steps=4)(1, %a)
    }"""
    module = opdef.build(opdef.parse(loop), "generic")
    assert module(9) == 16
    with pytest.raises(opdef.BoundsError, match="max_steps"):
        module(17)
    with pytest.raises(opdef.BoundsError, match="max_steps"):
        opdef.while_loop(lambda s: s < 17, lambda s: s + s, 1, max_steps=4)


@pytest.mark.parametrize(
    "call",
    [
        "cond(fn () { 1 })(True)",
        "cond(fn () { 1 }, if_false=2)(True)",
        "cond(fn () { 1 }, fn () { 2 })()",
        "cond(fn (%a) { %a }, fn () { 2 })(True, 1)",
        "cond(fn () { 1 }, fn () { 2 })((True, False))",
        "while_loop(fn (%s) { False }, fn (%s) { %s }, fn (%s) { %s })(1)",
        "while_loop(fn (%s) { False }, fn (%s) { %s })()",
        "while_loop(fn (%s) { (False,) }, fn (%s) { %s })(1)",
        "while_loop(fn (%s) { False }, fn (%s) { %s }, max_steps=1.5)(1)",
        "recur(fn (%s, %e) { (%s,) }, states=1, elements=1, counted=True)(0, 1.5)",
    ],
)
def test_a_malformed_node_is_refused(call):
    with pytest.raises(opdef.OpdefError):
        opdef.infer_type(opdef.parse(call))


def test_types_flow_from_branch_to_branch():
    flag, y, z = opdef.var("flag"), opdef.var("y"), opdef.var("z")
    chosen = opdef.cond(flag, lambda: X + 1, lambda: opdef.exp(y))
    found = opdef.infer_type(opdef.Function([flag, X, y], chosen))
    assert found.arg_types == (opdef.TensorType((), "bool"), X.type, X.type)
    either = opdef.Function([flag, y, z], opdef.cond(flag, lambda: y, lambda: -z), X.type)
    assert opdef.infer_type(either).arg_types[1:] == (X.type, X.type)
    narrow = opdef.var("narrow", (), "float32")
    assert opdef.cond(AT > 0, lambda: 1.0, lambda: narrow).checked_type == narrow.type


def test_named_sizes_that_differ_are_compared_in_each_run():
    y = opdef.var("y", ("m",), "float64")
    module = opdef.build(opdef.Function([X, y, AT], opdef.cond(AT > 0, lambda: X, lambda: y)))
    same(module(VALUES, -VALUES, 0), -VALUES)
    with pytest.raises(opdef.TypeInferenceError, match="its branches give different types"):
        module(VALUES, VALUES[:2], 0)


def test_inlining_renames_the_sizes_in_a_branch():
    flat = opdef.cond(AT > 0, lambda: X.reshape(opdef.size("n"), 1), lambda: -X[:, None])
    inlined = opdef.Function([X, AT], flat)(opdef.var("v", (5,), "float64"), AT)
    assert inlined.shape == (5, 1)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: opdef.cond(AT > 0, lambda: X, X.sum), r"\(n,\), float64.* if true.*\(\), float64"),
        (lambda: opdef.cond(AT > 0, lambda: AT, X.sum), "int64.* if true.*float64"),
        (lambda: opdef.cond(AT > 0, lambda: X, lambda: (X, X)), "a single value if true"),
        (lambda: X if AT > 0 else -X, "use opdef.cond"),
        (lambda: opdef.cond(X > 0, lambda: X, lambda: X), "expected one bool"),
        (lambda: opdef.while_loop(lambda s: AT > 0, lambda s: s[None], X), r"\(n,\).*\(1, n\)"),
        (lambda: opdef.while_loop(lambda s: AT > 0, lambda s: (s, s), X), "got a tuple of 2"),
    ],
)
def test_errors_show_both_types(make, message):
    with pytest.raises(opdef.OpdefError, match=message):
        opdef.infer_type(make())


@pytest.mark.slow
@pytest.mark.ci
def test_transforms_go_through_both(quick_target):
    def loss(x, at):
        return (halve(x, at, 20)[0] ** 2).sum()

    at, step = np.array(1), 1e-6
    slopes = [(loss(VALUES + d, at) - loss(VALUES - d, at)) / 2 / step for d in np.eye(3) * step]
    rows = opdef.var("rows", ("b", "n"), "float64")
    results = opdef.grad(loss)(X, AT), opdef.jvp(loss, (X, AT), (X, None))[1]
    function = opdef.Function([X, rows, AT], (*results, opdef.vmap(loss, (0, None))(rows, AT)))
    batch = np.array([VALUES, VALUES / 9])
    expected = np.array(slopes), VALUES @ slopes, np.array([loss(row, at) for row in batch])
    same(run(opdef.build(opdef.parse(str(function))), VALUES, batch, at), expected, 1e-6)
