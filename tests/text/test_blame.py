"""A type error shows the graph, with the guilty call marked."""

import numpy as np
import pytest

import opdef


def message(graph):
    with pytest.raises(opdef.TypeInferenceError) as caught:
        opdef.infer_type(graph)
    return str(caught.value)


def test_a_parsed_graph_points_to_its_text():
    text = """fn (%a: Tensor[(2,), int8], %b: Tensor[(3,), int8]) {
      # A comment.
      %total = add(abs(%a), %b)
      negative(%total)
    }"""
    assert message(opdef.parse(text, "g.opdef")).splitlines() == [
        "add: shapes (2,) and (3,) do not broadcast together",
        '  File "g.opdef", line 3',
        "    %total = add(abs(%a), %b)",
        "  In the graph",
        "    fn (%a: Tensor[(2,), int8], %b: Tensor[(3,), int8]) {",
        "      %0 = abs(%a);",
        "      %1 = add(%0, %b);",
        "      ^^^^^^^^^^^^^^^^^ Tensor[(2,), int8], Tensor[(3,), int8]",
        "      negative(%1)",
        "    }",
    ]


def test_an_expression_points_to_python():
    wrong = opdef.unique(opdef.var("x", (3,)))[7]
    lines = message(wrong).splitlines()
    assert __file__ in lines[1] and lines[2].strip().startswith("wrong = opdef.unique(")
    assert lines[-2] == "    %0[7]" and lines[-1].startswith("    ^^^^^ (Tensor[(?,), float32]")


def test_a_large_graph_gives_an_excerpt():
    y = x = opdef.var("x", (1000,))
    for k in range(200):
        y = opdef.cumsum(y + np.ones(1000, "f4"), axis=3 if k == 100 else 0)
    text = message(opdef.Function([x], y))
    lines = text.splitlines()
    assert len(text) < 1200 and lines.count("      ...") == 2
    assert "const(..., float32, (1000,))" in text
    assert ["^^^" in line for line in lines] == ["axis=3);" in line for line in ["", *lines[:-1]]]
