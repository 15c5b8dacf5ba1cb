"""A user's operator may take the name of a built-in that came after the first release."""

import pickle

import numpy as np
import pytest
from support import function_of, same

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
    for name in ("softplus", "cumsum"):
        with pytest.raises(opdef.DefinitionError, match="has already defined"):
            opdef.define(name=name)(other)
