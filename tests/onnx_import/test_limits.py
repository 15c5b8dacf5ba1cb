"""A small file whose functions would inline to no end is refused before any is inlined."""

import random

import numpy as np
import pytest
from support import same

import opdef

onnx = pytest.importorskip("onnx")
limits = pytest.importorskip("opdef.interop.onnx.protos")

HEAD = '<domain: "acme", opset_import: ["": 21, "acme": 1]>'


def model(call, functions):
    return onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["": 21, "acme": 1]>'
        f"g (float[1] v) => (float[1] w) {{ {call} }}" + "".join(HEAD + f for f in functions)
    )


def calling(callees):
    """A model whose function k calls each of `callees[k]` in turn, and then doubles."""
    functions = []
    for k, called in enumerate(callees):
        calls = " ".join(f"v{i + 1} = acme.F{j}(v{i})" for i, j in enumerate(called))
        functions.append(f"F{k} (v0) => (w) {{ {calls} w = Add(v{len(called)}, v{len(called)}) }}")
    return model("w = acme.F0(v)", functions)


def test_thirty_functions_that_each_call_the_next_twice():
    with pytest.raises(opdef.UnsupportedError, match="more than 250,000 nodes"):
        opdef.from_onnx(calling([[k + 1, k + 1] for k in range(30)] + [[]]))


@pytest.mark.parametrize("callees", [[[0, 0]], [[1], [0]], [[k + 1] for k in range(2000)] + [[]]])
def test_recursion_and_long_chains(callees):
    with pytest.raises(opdef.UnsupportedError, match="more than 50 deep"):
        opdef.from_onnx(calling(callees))


@pytest.mark.parametrize("seed", range(8))
def test_the_limit_is_on_exactly_the_nodes_that_are_inlined(seed, monkeypatch):
    rng = random.Random(seed)
    callees = [rng.choices(range(k + 1, 5), k=rng.randrange(1, 3)) for k in range(4)] + [[]]

    def calls(k):
        return 1 + sum(map(calls, callees[k]))

    added = 2 * calls(0) - 1  # Each call has its own Add, and the first call is in the file.
    monkeypatch.setattr(limits, "MAX_INLINED", added)
    doubled = opdef.build(opdef.from_onnx(calling(callees)), "generic")([1])
    same(doubled, np.float32([2 ** calls(0)]))
    monkeypatch.setattr(limits, "MAX_INLINED", added - 1)
    with pytest.raises(opdef.UnsupportedError, match=f"more than {added - 1} nodes"):
        opdef.from_onnx(calling(callees))


def test_a_branch_that_is_passed_as_an_attribute_counts_at_each_use():
    use = "= If <then_branch: graph = @body, else_branch: graph = @body> (v)"
    call = "w = Neg(v)"
    for _ in range(12):
        call = f"w = acme.Twice <body = b () => (float[1] w) {{ {call} }}> (v)"
    with pytest.raises(opdef.UnsupportedError, match="more than 250,000 nodes"):
        opdef.from_onnx(model(call, [f"Twice <body> (v) => (w) {{ u {use} w {use} }}"]))


def test_loops_inside_each_other():
    def nested(depth):
        body = "w = Neg(v)"
        for _ in range(depth):
            body = f"w = Scan <num_scan_inputs = 1, body = b (v, e) => (w) {{ {body} }}> (v, x)"
        return model(f"x = Identity(v) {body}", [])

    same(opdef.build(opdef.from_onnx(nested(3)), "generic")([1]), np.float32([-1]))
    with pytest.raises(opdef.UnsupportedError, match="loops nest more than 6 deep"):
        opdef.from_onnx(nested(20))
