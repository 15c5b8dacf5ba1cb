"""What is printed parses to the same graph, or else carries a mark that says why not."""

import dataclasses
import enum
import struct
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import attrs
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from random_graphs import random_graph
from support import DTYPES, same

import opdef
import topi
from opdef.definition.schema import value_key
from opdef.graph.expr import Const, Item, Var
from opdef.graph.nodes import nodes
from topi.ir.dtypes import as_dtype

NAMES = st.text(st.characters(), max_size=6) | st.sampled_from(
    ["0", "1", "min", "weak", "fn", "None", "a~2", "नमस्ते", "\ud83d\ude00", "<x>", "//", "\ufeff"]
)
X = opdef.var("x", (3,))


def outline(root):
    """Each node's contents, and which nodes it reads."""
    number, found = {}, []
    for node in nodes(root):
        number[node] = len(number)
        found.append((type(node), [number[x] for x in node.operands]))
        if isinstance(node, opdef.Call):
            found.append((node.op, value_key(node.attrs), [x is None for x in node.args]))
        elif isinstance(node, Const):
            found.append((node.type, node.value.tobytes()))
        elif isinstance(node, Var | Item):
            found.append(node.key if isinstance(node, Item) else (node.name, node.type))
    return found


def round_trip(graph):
    text = str(graph)
    again = opdef.parse(text.encode().decode())
    assert str(again) == text
    assert outline(getattr(again, "body", again)) == outline(getattr(graph, "body", graph))
    return again


@pytest.mark.sweep(2)
@pytest.mark.parametrize("seed", range(25))
def test_random_graphs(seed):
    function = random_graph(seed)
    assert opdef.infer_type(round_trip(function)) == opdef.infer_type(function)


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_bit_of_a_constant_is_kept(dtype):
    dtype, rng = as_dtype(dtype), np.random.default_rng(0)
    shapes = [(), (1,), (5,), (2, 3), (0,), (0, 3), (2, 0, 1), (65,), (9, 9), (1,) * 64]
    for shape in shapes * 8:
        raw = rng.integers(0, 2 if dtype == "bool" else 256, (*shape, dtype.itemsize)[-2:], "u1")
        values = np.resize(raw.view(dtype), np.prod(shape, dtype=int)).reshape(shape)
        round_trip(opdef.const(values))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_special_floats_stay_readable(dtype):
    values = opdef.const([np.nan, -np.nan, -0.0, np.inf, -np.inf, 1.5], dtype)
    with np.printoptions(precision=1, legacy="1.13"):
        assert str(values).endswith(f"const([nan, -nan, -0.0, inf, -inf, 1.5], {dtype})")
    round_trip(values)


@given(st.binary(min_size=8, max_size=8), st.integers(-(2**63), 2**64 - 1))
def test_python_numbers_stay_weak(bits, whole):
    nan = struct.unpack(">d", b"\xff\xf8" + bits[2:])[0]
    for number in (struct.unpack("d", bits)[0], nan, whole, True, -0.0):
        assert round_trip(X + number).args[1].type.weak == (number is not True)
    assert not round_trip(X + np.float64(1)).args[1].type.weak


@given(st.lists(NAMES, min_size=1, max_size=4), NAMES.filter(bool))
def test_any_name(names, size):
    params = [opdef.var(name, (size,)) for name in names * 2]
    again = round_trip(opdef.Function(params, tuple(-x + 1 for x in params)))
    assert [x.name for x in again.params] == names * 2


@pytest.mark.parametrize(
    "name", ["const", "nan", "fn", "def", 'a"\nb', "nn.relu", "a..b", "加", "1"]
)
def test_any_operator_name(name):
    op = opdef.define(name=name)(lambda x: x + 1)
    round_trip(op(op(X)))
    round_trip(op(opdef.const(1)))


SIZES = st.recursive(
    st.integers(0, 9) | st.sampled_from(["n", "m", "max", "two words"]).map(opdef.size),
    lambda inner: st.tuples(st.sampled_from("+-*/%<>"), inner, inner).map(lambda t: _combined(*t)),
    max_leaves=6,
)


def _combined(sign, a, b):
    if isinstance(a, int) and isinstance(b, int):
        return a + b
    if sign in "<>":
        return (topi.minimum if sign == "<" else topi.maximum)(a, b)
    return {"+": a + b, "-": a - b, "*": a * b, "/": a // b if b != 0 else a, "%": a % 3}[sign]


@settings(max_examples=200)
@given(SIZES.filter(lambda n: not isinstance(n, int) or n >= 0))
def test_size_arithmetic(n):
    x = opdef.var("x", (n, opdef.Any))
    round_trip(opdef.Function([x], opdef.reshape(x, (n, -1))))


def test_incomplete_types_keep_their_identity():
    shared = opdef.IncompleteType()
    a, b = opdef.var("a", shared), opdef.var("b", opdef.TupleType([shared, X.type]))
    function = opdef.Function([a, b, opdef.var("c")], b[1], shared)
    head = "fn (%a: ?0, %b: (?0, Tensor[(3,), float32]), %c) -> ?0 {"
    assert str(function).splitlines()[1] == head
    again = opdef.parse(str(function))
    assert again.params[0].type is again.ret_type is again.params[1].type.fields[0]
    assert again.params[2].type is not again.ret_type


def test_sharing_unused_parameters_and_bare_results():
    half, pair = opdef.const(0.5), opdef.unique(X)[:2]
    for body in (X, (), (X,), ((X, (X,)), X), half, (X * half + half, pair[0], pair), half[()]):
        again = round_trip(opdef.Function([opdef.var("unused", (), "bool"), X], body))
        assert [x.name for x in again.params] == ["unused", "x"]


@pytest.mark.slow
def test_ten_thousand_nodes():
    y = X
    for _ in range(5000):
        y = opdef.cumsum(y, axis=0) + 1
    round_trip(opdef.Function([X], y))


class Mode(enum.IntEnum):
    FAST = 1


class Span(NamedTuple):
    low: float
    mode: Mode


@dataclasses.dataclass(frozen=True)
class Box:
    span: Span


@attrs.frozen
class Options:
    value: Any = None
    box: Box | None = None
    mode: Literal[Mode.FAST, "auto"] = "auto"
    _hidden: int = 0
    hook: Callable = abs
    doubled: int = opdef.attr(1, converter=lambda k: 2 * k)
    made: tuple = attrs.Factory(tuple)


@opdef.define(attrs=Options)
def optioned(attrs, x):
    return x + 1


VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | NAMES
    | st.frozensets(st.booleans(), max_size=1)
    | st.sampled_from(
        [np.dtype("int8"), np.float32(0.1), np.arange(100), np.array(1), opdef.Any, Mode.FAST]
    ),
    lambda inner: st.lists(inner) | st.tuples(inner) | st.dictionaries(NAMES, inner, max_size=2),
    max_leaves=5,
)


@given(VALUES)
def test_attr_values(value):
    round_trip(optioned(X, value))


def test_attrs_of_the_users_classes():
    call = optioned(X, box=Box(Span(-0.0, Mode.FAST)), mode=Mode.FAST, hidden=2)
    written = "box=Box(span=Span(low=-0.0, mode=Mode.FAST)), mode=Mode.FAST, hidden=2, made=()"
    assert str(call).endswith(f"optioned(%x, {written})")
    round_trip(call)


@pytest.mark.parametrize(
    ("given", "reason"),
    [
        ({"hook": len}, "hook=<a value of class builtin_function_or_method has no text form>"),
        ({"value": (1, object())}, "value=<a value of class object has no text form>"),
        ({"value": 10**5000}, "value=<a value of class int has no text form>"),
        ({"doubled": 3}, "doubled=<the schema does not take this value back unchanged> 6"),
    ],
)
def test_an_attr_that_text_cannot_hold_is_marked_and_refused(given, reason):
    text = str(optioned(X, **given))
    assert reason in text
    with pytest.raises(opdef.ParseError, match="could not write.*" + reason.split("<")[1][:20]):
        opdef.parse(text)


def test_a_redefined_operator_is_marked_and_refused():
    old = opdef.define(name="redefined")(lambda x: x + 1)
    function = opdef.Function([X], old(X))
    opdef.define(name="redefined")(lambda x: x + 2)
    with pytest.raises(opdef.ParseError, match="an earlier definition of this operator"):
        opdef.parse(str(function))
    edited = opdef.parse(str(function).replace("<an earlier definition of this operator>", ""))
    same(opdef.build(edited, "generic")(np.zeros(3, "f4")), np.float32([2, 2, 2]))
