"""Recurrences, of scalars and of tensors, whose state is carried from chunk to chunk."""

from itertools import accumulate

import numpy as np
import pytest
from core_steps import CASES, arrays, expected, ours
from support import same

import opdef
import topi

da = pytest.importorskip("dask.array")

CUTS = {"B": (2, 1), "T": (3, 0, 1, 4), "H": (1, 3)}


@pytest.mark.sweep(4)
@pytest.mark.parametrize("name", ["gated delta", "hmm", "mamba", "kalman", "picked"])
def test_loop_axes_are_cut(name):
    case, reverse = CASES[name], len(name) % 2 == 0
    inputs = arrays(case, B=3, T=8, H=4, K=3, V=2)
    words = f"{case.states} {case.elements} {case.shared}".split()
    cut = [da.from_array(x, [CUTS.get(c, -1) for c in word]) for x, word in zip(inputs, words)]
    results = ours(case, reverse)(*cut)
    assert results[0].numblocks[0] == 2
    same(da.compute(*results), expected(case, inputs, reverse)[0], 1e-9, 1e-9)


@pytest.mark.sweep(2)
@pytest.mark.parametrize("reverse", [False, True])
def test_a_recurrence_of_scalars(reverse):
    loop = opdef.jit(lambda x: topi.recur(lambda s, v: (s * s % 11 + v, s), 0, x, 0, reverse))
    x = np.arange(24).reshape(8, 3)
    state, ys = np.zeros(3, x.dtype), np.empty_like(x)
    for t in range(8)[:: -1 if reverse else 1]:
        ys[t], state = state, state * state % 11 + x[t]
    same(da.compute(*loop(da.from_array(x, (CUTS["T"], CUTS["B"])))), (state, ys))


def test_a_scan_and_a_reduction_of_matrices():
    @opdef.jit
    def products(x):
        arguments = x, lambda early, late: late @ early, np.eye(2), 0
        return topi.scanop(*arguments, loop_ndim=1), topi.reduce(*arguments, loop_ndim=1)

    x = np.arange(32).reshape(8, 2, 2) % 3
    scan = np.array([*accumulate(x, lambda early, late: late @ early)])
    same(da.compute(*products(da.from_array(x, (CUTS["T"], 2, 2)))), (scan, scan[-1]))


@pytest.mark.parametrize("name", ["sum", "max", "mean", "prod"])
def test_a_reduction_along_one_axis_spans_chunks(name):
    x = np.arange(24.0).reshape(8, 3) % 5 + 1
    found = getattr(opdef, name)(da.from_array(x, (CUTS["T"], 2)), 0)
    same(found.compute(), getattr(np, name)(x, 0), 1e-15)
