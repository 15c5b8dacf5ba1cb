"""Schemas, `define`, the three kinds of call, and the registry."""

import inspect
import pydoc
from collections.abc import Sequence
from typing import Literal

import attrs
import numpy as np
import pytest
from support import executors, function_of, identical, run, same

import opdef
import topi
from opdef.definition import registry

X = np.array([[1, 2, 3], [4, 5, 6]], "float32")


@attrs.frozen
class StretchAttrs:
    factor: float = opdef.attr(2.0, doc="What to multiply by.", validator=attrs.validators.lt(100))
    mode: Literal["up", "down"] = opdef.attr("up", converter=str.lower)
    offsets: tuple[int, ...] = ()


@opdef.define(attrs=StretchAttrs)
def stretch(attrs, x):
    """Scale and shift."""
    return (x * attrs.factor if attrs.mode == "up" else x / attrs.factor) + sum(attrs.offsets)


def test_attrs_come_by_position_or_by_name(quick_target):
    same(run(stretch, X), X * 2)
    same(run(stretch, X, 4, "DOWN", [1, np.int8(2)]), X / 4 + 3)
    same(run(stretch, x=X, factor=np.float32(3)), X * 3)


@pytest.mark.parametrize(
    ("args", "named", "message"),
    [
        ((), {"factr": 1.0}, "unknown attr 'factr'; did you mean 'factor'"),
        ((), {"zzz": 1}, "unknown attr 'zzz'; its attrs are factor, mode, offsets"),
        ((), {"factor": "big"}, "factor: expected float, got 'big'"),
        ((), {"factor": True}, "factor: expected float, got True"),
        ((), {"factor": 100}, "'factor' must be < 100"),
        ((), {"mode": "left"}, "mode: expected .*'up', 'down'.*, got 'left'"),
        ((), {"mode": 3}, "mode: "),
        ((), {"offsets": (1, 0.5)}, r"offsets: expected tuple\[int, ...\], got \(1, 0.5\)"),
        ((1.0,), {"factor": 1.0}, "the attr 'factor' is given both by position and by name"),
        ((1.0, "up", (), 4), {}, "got 4 arguments after its inputs"),
    ],
)
def test_bad_attrs_raise_at_the_call(args, named, message):
    for x in (X, opdef.var("x", (2, 3))):
        with pytest.raises(opdef.AttrError, match=f"stretch: {message}"):
            stretch(x, *args, **named)


def test_a_schema_is_frozen_and_checks_itself():
    with pytest.raises(attrs.exceptions.FrozenInstanceError):
        StretchAttrs().factor = 3.0
    with pytest.raises(opdef.AttrError, match="axis: expected int | None, got 1.0"):
        opdef.ScanopAttrs(axis=1.0)


def test_scan_attrs_take_relays_spellings():
    assert attrs.astuple(opdef.ScanopAttrs()) == (None, None, False, False, False)
    assert opdef.ScanopAttrs(dtype="", exclusive=None) == opdef.ScanopAttrs(exclusive=0)
    assert opdef.ScanopAttrs(0, "int8", 1) == opdef.ScanopAttrs(0, np.int8, True)
    for named in ({"exclusive": 2}, {"dtype": "object"}, {"dtype": "float33"}, {"axis": True}):
        with pytest.raises(opdef.AttrError, match=f"cumsum: {next(iter(named))}: expected"):
            opdef.cumsum(X, **named)


def test_help_and_the_signature_show_inputs_and_attrs():
    signature = "(x, factor=2.0, mode='up', offsets=(), *, out=None, target=None)"
    assert str(inspect.signature(stretch)) == signature
    text = pydoc.render_doc(stretch, renderer=pydoc.plaintext)
    for part in (signature, "Scale and shift.", "Inputs: x", "factor: float = 2.0", "multiply by"):
        assert part in text


def test_every_built_in_is_documented_and_an_attribute():
    for name in opdef.ops.__all__:
        op = getattr(opdef, name)
        assert op is opdef.get_op(name) and op.name == name and op.doc
        assert all(field.metadata["doc"] for field in (attrs.fields(op.attrs) if op.attrs else ()))


def test_sequence_and_optional_inputs_and_tuple_results(quick_target):
    @opdef.define
    def totals(terms: Sequence[topi.Tensor], scale=None):
        total = sum(terms)
        return total, total if scale is None else total * scale

    same(run(totals, (X, X, X[0])), (2 * X + X[0],) * 2)
    same(run(totals, (X,), scale=3), (X, 3 * X))
    for module in executors(function_of(lambda x: totals([x, x], x)[1] - totals([x])[0], X)):
        same(run(module, X), 2 * X * X - X)
    with pytest.raises(opdef.TypeInferenceError, match="totals: terms: expected a tuple"):
        run(totals, X)
    with pytest.raises(opdef.ArgumentError, match="totals: the input 'terms' is missing"):
        totals()


def test_a_call_runs_makes_a_node_or_inlines(quick_target):
    @opdef.define(name="renamed")
    def outer(x):
        return opdef.cumsum(stretch(x), axis=1)

    call = outer(opdef.var("x", (2, 3)))
    assert isinstance(call, opdef.Call) and call.op is opdef.get_op("renamed")
    module = opdef.build(function_of(outer, X))
    same((run(outer, X), run(module, X)), (np.cumsum(2 * X, 1),) * 2)
    assert module.num_kernels == 1
    with pytest.raises(opdef.ArgumentError, match="renamed: out= and target= go with arrays"):
        outer(opdef.var("x", (2, 3)), target="llvm")


def test_the_pattern_is_derived():
    patterns = {
        "sign": "ELEMWISE",
        "add": "BROADCAST",
        "transpose": "INJECTIVE",
        "concatenate": "INJECTIVE",
        "reshape": "INJECTIVE",
        "sum": "REDUCE",
        "cumsum": "SCAN",
        "nonzero": "COMPACTION",
        "matmul": "OPAQUE",
    }
    assert {name: opdef.get_op(name).pattern.name for name in patterns} == patterns
    assert stretch.pattern is opdef.OpPattern.ELEMWISE
    assert opdef.define(name="fenced", opaque=True)(lambda x: -x).pattern is opdef.OpPattern.OPAQUE
    assert all(isinstance(getattr(opdef, k).pattern, opdef.OpPattern) for k in opdef.ops.__all__)


@attrs.define
class Mutable:
    k: int = 0


def schema_with(name):
    return attrs.make_class("Schema", {name: attrs.field(default=0)}, frozen=True)


@pytest.mark.parametrize(
    ("options", "compute", "message"),
    [
        ({"attrs": Mutable}, lambda attrs, x: x, "attrs: expected a class made with @attrs.frozen"),
        ({"attrs": schema_with("out")}, lambda attrs, x: x, "the attr 'out' is named like"),
        ({"attrs": schema_with("target")}, lambda attrs, x: x, "the attr 'target' is named like"),
        ({"attrs": schema_with("x")}, lambda attrs, x: x, "the attr 'x' is named like"),
        ({}, lambda attrs, x: x, "the compute takes `attrs`"),
        ({}, lambda *xs: xs, "the parameter .xs is not a plain input"),
        ({}, lambda x, k=3: x, "the input k=3 may default only to None"),
        ({}, lambda out: out, "an input may not be named 'out'"),
        ({"rel": 3}, lambda x: x, "rel: expected a function, got 3"),
    ],
)
def test_a_wrong_definition_is_refused_and_not_registered(options, compute, message):
    with pytest.raises(opdef.DefinitionError, match=f"wrong: {message}"):
        opdef.define(name="wrong", **options)(compute)
    assert "wrong" not in opdef.list_ops()


def test_defining_again_leaves_old_graphs_alone(quick_target):
    old = opdef.define(name="cell")(lambda x: x + 1)
    function = function_of(old, X)
    new = opdef.define(name="cell")(lambda x: x + 2)
    assert opdef.get_op("cell") is new and opdef.list_ops().count("cell") == 1
    same((run(opdef.build(function), X), run(new, X)), (X + 1, X + 2))


def test_another_modules_name_is_taken():
    def elsewhere(x):
        return x

    elsewhere.__module__ = "another"
    before = opdef.define(name="contested")(elsewhere)
    with pytest.raises(opdef.DefinitionError, match="contested: module another has already"):
        opdef.define_scan("contested", topi.add, 0)
    assert registry._ops.pop("contested") is before


def test_an_unknown_name_suggests_the_nearest():
    with pytest.raises(KeyError, match="no operator is named 'cumsun'; did you mean 'cumsum'"):
        opdef.get_op("cumsun")


def test_caches_key_on_type_and_bits(quick_target):
    @attrs.frozen
    class Fill:
        value: object

    @opdef.define(attrs=Fill)
    def filled(attrs, x):
        return topi.broadcast_to(attrs.value, x.shape)

    static = opdef.jit(lambda x, *, value: topi.broadcast_to(value, x.shape))
    for value in [0.0, -0.0, 1, True, 1.0, np.float32(1), np.int8(1), 0, False, 0.0]:
        for fn in (filled, static):
            identical(run(fn, X, value=value), np.full(X.shape, value))


def test_every_error_is_also_a_built_in_one():
    for name in set(topi.errors.__all__) - {"OpdefError"}:
        error = getattr(opdef, name)
        assert issubclass(error, opdef.OpdefError)
        assert any(base.__module__ == "builtins" for base in error.__mro__[:-3])
    assert issubclass(opdef.AxisError, opdef.TypeInferenceError)
