"""`recur` with `loop_ndim`, and its gradient, against a Python loop in PyTorch."""

import pytest
from core_steps import CASES, arrays, expected, ours
from support import run, same, to_device

import opdef

SMALL = {"B": 2, "T": 19, "H": 3, "K": 5, "V": 7}


def agrees(name, reverse=False, dtype="float64", gradient=True, **sizes):
    case, tolerance = CASES[name], 1e-9 if dtype == "float64" else 2e-3
    inputs = arrays(case, dtype, **SMALL | sizes)
    results, seeds, gradients = expected(case, inputs, reverse)
    if not gradient:
        return same(run(ours(case, reverse), *inputs), results, tolerance, tolerance)
    found, pull = opdef.vjp(ours(case, reverse), *to_device(tuple(inputs)))
    same(found, results, tolerance, tolerance)
    same(pull(to_device(seeds)), gradients, tolerance, tolerance)


@pytest.mark.parametrize("name", CASES)
def test_results(name, quick_target):
    agrees(name, gradient=False, reverse=len(name) % 2 == 0)


@pytest.mark.sweep(7)
@pytest.mark.parametrize("name", CASES)
def test_gradients(name, quick_target):
    agrees(name, reverse=len(name) % 2 == 1)


@pytest.mark.sweep(3)
@pytest.mark.parametrize(
    ("name", "sizes"),
    [
        ("gated delta", {"K": 33, "V": 70, "T": 3}),
        ("mamba", {"B": 1, "H": 131, "K": 4, "T": 5}),
        ("kalman", {"B": 11, "K": 3, "T": 4}),
        ("scanned", {"B": 9, "V": 21, "T": 3}),
        ("hmm", {"K": 40, "T": 1}),
    ],
)
def test_vectors_along_cores_and_across_series(name, sizes):
    agrees(name, dtype="float32", **sizes)
