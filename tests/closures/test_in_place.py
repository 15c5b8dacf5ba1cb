"""An array that a function only hands to opdef is read where it lies, with no new trace."""

import numpy as np
import pytest
from support import same

import opdef

SOURCES = {
    "global": "f = lambda x: opdef.maximum(x * w, v) / w.shape[0]",
    "item": "p = {'w': w, 'l': [v]}\nf = lambda x: x * p['w'] + p['l'][0]",
    "helper": "g = lambda x, a, b: x * a + b\nf = lambda x: g(x, w, b=v)",
    "alias": "def f(x):\n a = w\n return x * a + v",
    "loop": "pairs = [(w, v), (v, w)]\ndef f(x):\n for a, b in pairs: x = x * a + b\n return x",
    "zip": "ws = [w, v]\ndef f(x):\n for k, a in enumerate(ws): x = x * a + k\n return x",
    "index": "ws = [w, v]\ndef f(x):\n for k in range(2): x = x * ws[k]\n return x",
    "layers": (
        "class L:\n def __init__(self, w): self.w = w\n def __call__(self, x): return x * self.w\n"
        "layers = [L(w), L(v)]\ndef f(x):\n for layer in layers: x = layer(x)\n return x"
    ),
    "method": "class M:\n def f(self, x): return x @ self.w + v\nm = M(); m.w = w; f = m.f",
}


@pytest.mark.parametrize("name", SOURCES)
def test_a_change_in_place_traces_nothing(name):
    x, w, v = (np.arange(k, k + 4, dtype="float32") for k in range(3))
    scope, traces = {"opdef": opdef, "w": w, "v": v}, []
    exec(SOURCES[name], scope)
    fn = opdef.jit(lambda x: traces.append(1) or scope["f"](x))
    fn(x)
    traces.clear()
    for _ in range(3):
        same(fn(x), scope["f"](x))
        w += 1
        v *= 2
    assert not traces
