import importlib
import os
import pickle
import subprocess
import sys

import attrs
import numpy as np
import pytest

import opdef
import topi

cloudpickle = pytest.importorskip("cloudpickle")
tokenize = pytest.importorskip("dask.base").tokenize

both_picklers = pytest.mark.parametrize("dumps", [pickle.dumps, cloudpickle.dumps])

MODULE = """
import opdef
renamed = opdef.define_scan("pickled_by_reference", lambda a, b: a {} b, 0)
@opdef.jit
def twice(x):
    return 2 * renamed(x)
"""


@pytest.fixture
def module(tmp_path, monkeypatch):
    (tmp_path / "pickled_ops.py").write_text(MODULE.format("|"))
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield importlib.import_module("pickled_ops")
    del sys.modules["pickled_ops"]


def scaled(factor):
    @attrs.frozen
    class Offset:
        offset: int = opdef.attr(0, doc="Added last.")

    @opdef.define(attrs=Offset)
    def pickled_closure(attrs, x):
        """x * factor + offset"""
        return x * factor + attrs.offset

    @pickled_closure.register_gradient
    def _(attrs, inputs, outputs, cotangents):
        return (pickled_closure(cotangents[0]),)

    @pickled_closure.register_strategy("generic")
    def _(attrs, input_types, out_type, target):
        strategy = opdef.OpStrategy()
        strategy.add_implementation(lambda attrs, x: -x, "negated", when=lambda x: x.shape[0] == 1)
        return strategy

    return pickled_closure


@both_picklers
def test_what_a_module_has_comes_back_as_itself(dumps, module):
    for op in (*map(opdef.get_op, opdef.ops.__all__), module.renamed, module.twice):
        assert pickle.loads(dumps(op)) is op


@both_picklers
def test_a_closure_travels_with_its_strategies_and_gradient(dumps):
    op = scaled(3)
    copy = pickle.loads(dumps(op))
    assert copy is not op and opdef.get_op("pickled_closure") is op
    assert copy([1, 2], offset=1).tolist() == [4, 7]
    assert copy([5]).tolist() == [-5]
    assert copy.gradient(None, (), (), [np.array([1, 2])])[0].tolist() == [3, 6]
    assert copy.__doc__ == op.__doc__


def test_a_process_makes_one_copy_of_a_pickle():
    data = pickle.dumps(scaled(5))
    assert pickle.loads(data) is pickle.loads(data)
    assert pickle.loads(pickle.dumps(scaled(7)))([1, 1]).tolist() == [7, 7]


def test_a_jitted_closure_brings_its_operators():
    op = opdef.define_scan("pickled_inner", topi.maximum, topi.lowest)
    jitted = opdef.jit(lambda x, *, sign=1: sign * op(x))
    jitted([1])
    assert pickle.loads(pickle.dumps(jitted))([2, 1, 3], sign=-1).tolist() == [-2, -2, -3]


def test_a_redefined_operator_is_not_confused_with_its_successor(module, tmp_path):
    old, token = module.renamed, tokenize(module.renamed)
    (tmp_path / "pickled_ops.py").write_text(MODULE.format("^"))
    importlib.reload(module)
    assert tokenize(module.renamed) != token == tokenize(old)
    assert pickle.loads(pickle.dumps(old))([1, 1]).tolist() == [1, 1]


def test_a_module_can_ask_to_travel_by_value(module):
    cloudpickle.register_pickle_by_value(module)
    try:
        assert pickle.loads(cloudpickle.dumps(module.renamed)) is not module.renamed
    finally:
        cloudpickle.unregister_pickle_by_value(module)


def test_tokens_are_steady_and_follow_the_definition():
    op = scaled(3)
    token = tokenize(op, ensure_deterministic=True)
    op([1, 2])
    assert token == tokenize(op)
    assert token != tokenize(scaled(4))
    op.register_gradient(lambda *_: (None,))
    assert token != tokenize(op)


def test_a_copy_has_the_token_of_its_original():
    op = opdef.define_scan("pickled_inner", lambda a, b: a | b, 0)
    assert tokenize(pickle.loads(pickle.dumps(op))) == tokenize(op)


SCRIPT = """
import pickle, sys
import attrs, dask.array, opdef
from dask.base import tokenize

@attrs.frozen
class Shift:
    by: int = opdef.attr(1)

cumor = opdef.define_scan("from_main", lambda a, b: a | b, 0)

@opdef.define(attrs=Shift)
def shifted(attrs, x):
    return cumor(x) << attrs.by

names = tokenize(cumor), shifted(dask.array.arange(6, chunks=2)).name
sys.stdout.buffer.write(pickle.dumps((names, shifted)))
"""


@pytest.mark.slow
@pytest.mark.ci
def test_operators_of_a_script_load_in_another_process_and_tokens_agree():
    seeded = (os.environ | {"PYTHONHASHSEED": str(seed)} for seed in range(4))
    runs = [subprocess.check_output([sys.executable, "-c", SCRIPT], env=env) for env in seeded]
    (first, op), *others = map(pickle.loads, runs)
    assert all(names == first for names, _ in others)
    assert op([1, 2, 8], by=2).tolist() == [4, 12, 44]
    assert "from_main" not in opdef.list_ops()
