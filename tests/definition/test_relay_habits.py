"""What Relay's users expect of types, attrs, targets and passes."""

import attrs
import numpy as np
import pytest
from support import run, same

import opdef
import topi
from opdef import TensorType

T = TensorType((3, "n"), "float32")


def test_types_flow_backwards_from_a_declared_result():
    x, y = opdef.var("x"), opdef.var("y")
    body = opdef.cumsum(opdef.exp(x) * 2 + opdef.softmax(y), axis=1)
    assert opdef.infer_type(opdef.Function([x, y], body, T)).arg_types == (T, T)
    for body in (x.T, x @ x, x.sum(0), x.astype("float32")):
        with pytest.raises(opdef.TypeInferenceError, match="too little is known"):
            opdef.infer_type(opdef.Function([x], body, T))


def test_a_compute_that_needs_plain_sizes_works_eagerly(quick_target):
    @opdef.define
    def leading(x):
        assert isinstance(x.shape[0], int)
        return topi.topk(x, topi.minimum(2, x.shape[0]))[0]

    for n in (1, 3):
        same(run(leading, np.arange(n)), np.arange(n)[::-1][:2])


@pytest.mark.parametrize("by_type", [False, True])
def test_sizes_that_the_relation_unifies_compare_equal(by_type):
    def rel(types, attrs, reporter):
        a, b, result = types
        reporter.assign(a, b) if by_type else reporter.assert_eq(a.shape[0], b.shape[0])
        reporter.assign(result, a)

    @opdef.define(rel=rel)
    def same_length(a, b):
        assert a.shape == b.shape
        return a + b

    a, b = opdef.var("a", "n", "int64"), opdef.var("b", "m", "int64")
    module = opdef.build(opdef.Function([a, b], same_length(a, b)), "generic")
    same(module([1, 2], [3, 4]), [4, 6])
    with pytest.raises(opdef.TypeInferenceError):
        module([1, 2], [3, 4, 5])


def test_reshape_takes_an_expressions_own_shape():
    v, w = opdef.var("v", (opdef.Any, 2)), opdef.var("w", (opdef.Any, opdef.Any))
    body = v.reshape(v.shape), w.reshape(w.shape), w.reshape(v.shape)
    x, y = np.ones((3, 2), "float32"), np.ones((2, 3), "float32")
    same(opdef.build(opdef.Function([v, w], body), "generic")(x, y), (x, y, x))
    with pytest.raises(opdef.TypeInferenceError, match="at most one -1"):
        opdef.infer_type(w.reshape(w.shape[::-1]))


@pytest.mark.parametrize("size", [3, opdef.Any])
def test_a_size_that_depends_on_data_broadcasts(quick_target, size):
    x, y = opdef.var("x", 4, "int64"), opdef.var("y", size, "int64")
    module = opdef.build(opdef.Function([x, y], opdef.nonzero(x)[:, 0] + y))
    for flags in ([0, 0, 1, 0], [1, 0, 1, 1]):
        for b in [np.arange(3), np.arange(1)][: 1 + (size != 3)]:
            same(run(module, np.array(flags), b), np.flatnonzero(flags) + b)
    with pytest.raises(opdef.TypeInferenceError, match="do not broadcast"):
        run(module, np.array([1, 1, 0, 0]), np.arange(3))


@attrs.frozen
class Typed:
    dtype: np.dtype | None = None


def test_an_attr_annotated_as_a_dtype_takes_what_numpy_takes():
    op = opdef.define(attrs=Typed, name="typed")(lambda attrs, x: x.astype(attrs.dtype or "int8"))
    for given, name in [("f4", "float32"), (np.int16, "int16"), (float, "float64"), (None, "int8")]:
        assert op(opdef.var("x", 2), dtype=given).dtype == name
    with pytest.raises(opdef.AttrError, match="dtype: expected"):
        op(np.ones(2), dtype="flaot")


def test_a_target_tells_its_hardware():
    text = "cuda -arch=sm_80 -mattr=+a,-b -model=a100 -num-cores=108"
    stated, here = opdef.Target(text), opdef.Target("llvm")
    facts = stated.arch, stated.mattr, stated.model, stated.num_cores
    assert facts == ("sm_80", ("+a", "-b"), "a100", 108) and str(stated) == text
    assert here.arch in ("x86_64", "aarch64", "arm64") and here.num_cores >= 1
    assert here.model and all(x.startswith("+") for x in here.mattr)
    assert (opdef.Target("rocm").arch, opdef.Target("rocm").mattr) == (None, ())
    with pytest.raises(opdef.DispatchError, match="-num-cores=n"):
        opdef.Target("llvm -num-cores=many")


def test_each_candidate_has_the_reason_that_it_lost():
    op = opdef.define(name="contested")(lambda x: x)

    @op.register_strategy("cpu")
    def _(attrs, input_types, out_type, target):
        strategy = opdef.OpStrategy()
        strategy.add_implementation(op.compute, "long", 20, lambda x: x.shape[0] > 9)
        for name, plevel in (("usual", 10), ("twin", 10), ("slow", 5)):
            strategy.add_implementation(op.compute, name, plevel)
        return strategy

    found = opdef.select_implementation(op(opdef.var("x", 3)), "llvm", candidates=True)
    why = {x.name: reason for x, reason in found}
    assert [*why] == ["long", "usual", "twin", "slow", "contested.generic"] and not why["usual"]
    assert "`when` is false" in why["long"] and "added first" in why["twin"]
    assert why["slow"] == "usual is at the higher plevel 10"


@pytest.mark.parametrize(("key", "meant"), [("cdua", "cuda"), ("GPU", "gpu"), ("llvm", "cpu")])
def test_a_misspelt_key_is_refused(key, meant):
    with pytest.raises(opdef.DefinitionError, match=f"no target has the key .*mean '{meant}'"):
        opdef.cumsum.register_strategy(key)


def test_a_pass_can_visit_and_recognise_nodes():
    x = opdef.var("x", 3)
    found = opdef.walk(opdef.Function([x], opdef.exp(x) + 1))
    assert [type(node) for node in found] == [opdef.Var, opdef.Call, opdef.Const, opdef.Call]
