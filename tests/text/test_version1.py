"""Format version 1 is frozen: its stored text always parses, prints and runs as it does here."""

import enum
from pathlib import Path
from typing import Any

import attrs
import numpy as np
import pytest
from support import run, same

import opdef
import topi
from topi.ir.dtypes import as_dtype

TEXT = (Path(__file__).parent / "version1.opdef").read_text(encoding="utf-8")
BFLOAT16 = as_dtype("bfloat16")
Mode = enum.Enum("Mode", ["FAST", "very slow"])
Access = enum.Flag("Access", ["READ", "WRITE"])


@attrs.frozen
class Window:
    width: int
    mode: Mode


@attrs.frozen
class Everything:
    flag: bool
    count: int
    ratio: float
    text: str
    nothing: None
    dtype: np.dtype
    sizes: Any
    items: list
    table: dict
    members: frozenset
    array: np.ndarray
    scalar: np.float16
    mode: Mode
    access: Access
    window: Window | None


@opdef.define(attrs=Everything, name="version1.attrs")
def everything(attrs):
    return topi.compute((attrs.window.width,), lambda i: i + attrs.count)


def test_parameters():
    function, n = opdef.parse(TEXT), opdef.size("n")
    names = ["x", "x", "größe", 'a "b"\n\t\r\\ \U0001f600', "数'", "late", "bare"]
    assert [x.name for x in function.params] == names
    tensor = opdef.TensorType
    flags = opdef.TupleType([tensor([topi.minimum(n, 1)], "bool")])
    assert list(opdef.infer_type(function).arg_types) == [
        tensor((n, 4), "float32"),
        tensor((2 * n + 1,), "int32"),
        tensor(((n + 3) // 2, opdef.Any), "uint8"),
        opdef.TupleType([tensor((), "float64", weak=True), flags, opdef.TupleType([])]),
        tensor(("two words", topi.maximum(n - 5, 2) * n % 3, 3 - n), "bfloat16"),
        tensor((1, 1), "float64"),
        tensor((1,), "int8"),
    ]


def test_attrs():
    found = attrs.asdict(opdef.parse(TEXT).body[11].attrs, recurse=False)
    same(found.pop("array"), np.int8([1, 2]))
    assert np.signbit(found["ratio"]) and type(found["scalar"]) is np.float16
    assert found == {
        "flag": False,
        "count": -7,
        "ratio": 0.0,
        "text": "é\n",
        "nothing": None,
        "dtype": BFLOAT16,
        "sizes": (opdef.size("n") // 2 + opdef.size("two words"), opdef.Any),
        "items": [1, (2.5,), ()],
        "table": {"k": 1, 2: None},
        "members": {1, 2},
        "scalar": 1.5,
        "mode": Mode.FAST,
        "access": Access.READ | Access.WRITE,
        "window": Window(3, Mode["very slow"]),
    }


def test_values(quick_target):
    inputs = (
        np.float32([[3, -2, 0, 5], [-1, -1, 4, 8]]),
        np.int32([5, 6, 7, 6, 9]),
        np.uint8([[1], [200]]),
        (2.0, (np.array([False]),), ()),
        np.array([[[1.5]]], BFLOAT16),
        np.float64([[4]]),
        np.int8([-4]),
    )
    expected = (
        np.float64([[0, 0.5, 0, 0], [0, -0.5, -1, -0.5]]),
        np.int32([6, 7, 6, 9, 7, 5]),
        np.int32(6),
        np.uint8([[1], [7]]),
        np.float32([6, -4]),
        np.float64([-0.25]),
        np.float32([[[1.5]]]),
        np.float32([8, -1]),
        (
            np.float32([-1e-45, np.nan]),
            np.array([[1, -0.0], [np.inf, -np.inf]], BFLOAT16),
            np.float16([np.nan, np.nan, 2**-24]),
        ),
        (np.empty((0, 3), "int16"), np.uint16([[1, 2], [3, 4]]), np.array([True, False])),
        (np.True_, np.uint64(2**64 - 1), np.float64("nan"), np.float64(1)),
        np.int64([-7, -6, -5]),
        np.float64([[4]]),
        np.int8([-4]),
        np.float64([[2.5]]),
        np.int64([1, 2, 1, 1]),
    )
    function = opdef.parse(TEXT)
    for graph in (function, opdef.parse(str(function))):
        same(run(opdef.build(graph), *inputs), expected)


def test_bits():
    body = opdef.parse(TEXT).body
    assert body[8][0].value.view("u4").tolist() == [0x80000001, 0x7FC00000]
    assert body[8][1].value.view("u2").tolist() == [[0x3F80, 0x8000], [0x7F80, 0xFF80]]
    assert body[8][2].value.view("u2").tolist() == [0x7E00, 0xFE00, 1]
    assert body[10][2].value.view("u8") == 0x7FF8000000000123


def arrays_in(expression):
    is_array = isinstance(expression, opdef.Const)
    return expression.value if is_array else tuple(map(arrays_in, expression))


@pytest.mark.slow
@pytest.mark.ci
@pytest.mark.parametrize("kind", ["op", "transform", "onnx", "random"])
def test_what_the_first_release_printed(kind):
    """The file calls every built-in of that release, each transform, and each form of loop."""
    stored = (Path(__file__).parent / "release1.txt").read_text(encoding="utf-8")
    cases = [case.partition("\n")[2] for case in stored.split("==== ") if case.startswith(kind)]
    assert len(cases) >= 3
    for case in cases:
        graph, inputs, results = map(opdef.parse, case.split("----"))
        same(opdef.build(graph, "generic")(*arrays_in(inputs)), arrays_in(results), 1e-4, 1e-5)
