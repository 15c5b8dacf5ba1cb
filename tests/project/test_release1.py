"""A graph and a PyTorch program that release 0.1.0 stored, with keys, a window and a user's code.

tests/text, tests/transforms and tests/tuning hold its other stored files.
"""

from pathlib import Path

import attrs
import numpy as np
import pytest

import opdef
import topi

STORED = Path(__file__).with_name("release1")
X = np.float32([[3, -1, 2, -4], [0, 5, -2, 1]])
KEYS = np.array([0, 1, 0, 1])
EXPECTED = [
    [[3, 1, 2, 4], [3, 5, 2, 4]],
    [[3, -1, 5, -5], [0, 5, -2, 6]],
    [[3, 3, 2, 2], [0, 5, 5, 1]],
    [[5, -5], [-2, 6]],
    [[6, 4, 8, 0], [0, 10, 6, 8]],
]


@attrs.frozen
class PeakAttrs:
    axis: int = -1


def stored_peak(attrs, x):
    return topi.scanop(topi.abs(x), topi.maximum, 0, axis=attrs.axis)


def stored_total(x):
    return opdef.cumsum(2 * x, 1)


@pytest.fixture(scope="module")
def peak():
    return opdef.define(attrs=PeakAttrs)(stored_peak)


def test_its_graph_opens(peak):
    function = opdef.parse((STORED / "keys.opdef").read_text(encoding="utf-8"))
    assert [y.tolist() for y in opdef.build(function, "generic")(X, KEYS)] == EXPECTED


@pytest.mark.slow
@pytest.mark.ci
def test_its_torch_program_opens(peak):
    torch = pytest.importorskip("torch")
    for fn in (peak, stored_total, opdef.cumsum, opdef.cummax, opdef.sum):
        opdef.to_torch(fn)
    x = torch.tensor(X, requires_grad=True)
    results = torch.export.load(STORED / "keys.pt2").module()(x, torch.tensor(KEYS))
    assert [y.tolist() for y in results] == EXPECTED
    assert torch.autograd.grad(results[1].sum(), x)[0].tolist() == [[2, 2, 1, 1]] * 2
