"""A user's operator may take the name of any built-in, and a stored graph keeps its meaning."""

import pickle

import numpy as np
import pytest
from support import executors, function_of, run, same

import opdef

X = np.array([-1.0, 0.0, 2.0])
SOFT = np.logaddexp(X, 0)


@pytest.fixture
def mine():
    return opdef.define(name="softplus")(lambda x: x + 1)


def test_both_stay_callable(mine):
    assert opdef.get_op("softplus") is mine and opdef.get_op("opdef.softplus") is opdef.softplus
    assert pickle.loads(pickle.dumps(opdef.softplus)) is opdef.softplus
    same(mine(X), X + 1)
    same(opdef.softplus(X), SOFT, 1e-15)


def test_a_graph_that_holds_both_parses_back(mine):
    text = str(function_of(lambda x: mine(opdef.softplus(x)), X))
    assert str(opdef.parse(text)) == text
    same(opdef.build(opdef.parse(text))(X), SOFT + 1, 1e-15)


def test_stored_text_keeps_the_built_in():
    text = str(function_of(opdef.softplus, X))
    opdef.define(name="softplus")(lambda x: x + 1)
    same(opdef.build(opdef.parse(text))(X), SOFT, 1e-15)


def test_pytorch_gets_the_users_name(mine):
    torch = pytest.importorskip("torch")
    theirs, ours = opdef.to_torch(opdef.softplus), opdef.to_torch(mine)
    same(theirs(torch.tensor(X)).numpy(), SOFT, 1e-15)
    same(ours(torch.tensor(X)).numpy(), X + 1)
    same(torch.ops.opdef.softplus(torch.tensor(X))[0].numpy(), X + 1)


def test_a_second_module_is_refused(mine):
    def other(x):
        return x

    other.__module__ = "elsewhere"
    with pytest.raises(opdef.DefinitionError, match="has already defined"):
        opdef.define(name="softplus")(other)


def test_text_tells_the_two_apart_for_every_built_in():
    x = opdef.var("x", (3,), "float64")
    for name in opdef.ops.__all__:
        mine = opdef.define(name=name)(lambda x: x + 1)
        assert opdef.get_op(name) is mine and opdef.parse(str(mine(x))).op is mine
    both = opdef.cumsum(opdef.get_op("cumsum")(opdef.softplus(x)))
    assert str(both).endswith("opdef.softplus(%x);\n%1 = user.cumsum(%0);\ncumsum(%1)")
    assert opdef.structural_equal(opdef.parse(str(both)), both)


def test_opdefs_own_code_and_stored_text_never_pick_up_a_users_operator(quick_target):
    def model(x):
        return opdef.sum((x[1:] * 2 + x[0]).reshape(2, 1).astype("float32"))

    stored = str(function_of(model, X))
    for name in opdef.ops.__all__:
        opdef.define(name=name)(lambda x: x + 100)
    for graph in (opdef.parse(stored), function_of(model, X)):
        for module in executors(graph):
            same(run(module, X), np.float32(2))
    same(run(opdef.grad(opdef.jit(model)), X), np.array([2.0, 2, 2]))


def test_a_text_that_names_a_users_operator_does_not_fall_back_to_the_built_in():
    with pytest.raises(opdef.ParseError, match="no operator is named 'user.cumsum'"):
        opdef.parse("fn (%x) { user.cumsum(%x) }")
    dotted = opdef.define(name="user.cumsum")(lambda x: x + 1)
    opdef.define(name="cumsum")(lambda x: x + 2)
    assert opdef.parse("fn (%x) { user.cumsum(%x) }").body.op is dotted


def test_pytorch_keeps_the_name_of_a_built_in_for_saved_programs():
    torch = pytest.importorskip("torch")
    ours = opdef.to_torch(opdef.define(name="arctanh")(lambda x: x + 1))
    opdef.to_torch(opdef.arctanh)
    same(ours(torch.tensor(X)).numpy(), X + 1)
    same(torch.ops.opdef.arctanh(torch.tensor(X / 4))[0].numpy(), np.arctanh(X / 4), 1e-15)


def test_a_relation_gets_every_input():
    seen = []

    def rel(types, attrs, reporter):
        x, bias, by, result = types
        seen.append((bias is None, by is None))
        reporter.assign(result, x)

    op = opdef.define(rel=rel, name="related")(lambda x, bias=None, *, by=None: x + 1)
    op(X), op(X, by=X), opdef.infer_type(op(opdef.const(X), X))
    assert set(seen) == {(True, True), (True, False), (False, True)}
