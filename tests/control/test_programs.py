"""Each program of `control_cases`, as it is and under the transforms."""

import numpy as np
import pytest
from control_cases import CASES, Plain, sparse_in_a_loop
from support import run, same, to_device, to_host

import opdef
import topi
from topi.util import trees

each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case.__name__)
pytestmark = pytest.mark.sweep(6)


def traced(case, most=None):
    return opdef.jit(lambda *inputs: case(topi, *inputs, most))


def moved(case, directions, by):
    return case(Plain, *(x if d is None else x + by * d for x, d in zip(CASES[case], directions)))


def slopes(case):
    """Random directions for the float inputs, and the results' slopes along them."""
    rng = np.random.default_rng(1)
    directions = [rng.standard_normal(x.shape) if x.dtype == float else None for x in CASES[case]]
    ahead, behind = (trees.leaves(moved(case, directions, by)) for by in (1e-6, -1e-6))
    return directions, [(a - b) / 2e-6 for a, b in zip(ahead, behind)]


@each_case
def test_it_matches_plain_python(case, target):
    same(run(traced(case), *CASES[case]), case(Plain, *CASES[case]), 1e-9, 1e-9)


@each_case
def test_forward_mode_matches_differences(case, quick_target):
    directions, expected = slopes(case)
    _, found = opdef.jvp(traced(case), to_device(CASES[case]), to_device(tuple(directions)))
    same(tuple(trees.leaves(found)), tuple(expected), 1e-5, 1e-5)


@pytest.mark.parametrize("most", [40, 1000])
@each_case
def test_reverse_mode_matches_differences(case, most, quick_target):
    directions, along = slopes(case)
    weights = [np.random.default_rng(2).standard_normal(np.shape(x)) for x in along]
    result, pull = opdef.vjp(traced(case, most), *to_device(CASES[case]))
    seeds = to_device(trees.refilled(result, weights))
    if case is sparse_in_a_loop:
        with pytest.raises(opdef.GradientError, match="ragged reduce_axis within"):
            pull(seeds)
        return
    found = sum((to_host(g) * d).sum() for g, d in zip(pull(seeds), directions) if d is not None)
    np.testing.assert_allclose(found, sum(map(np.vdot, weights, along)), 1e-5, 1e-5)


@each_case
def test_a_batch_matches_its_examples(case, quick_target):
    examples = [[x * scale if x.dtype == float else x for x in CASES[case]] for scale in (1, 0.3)]
    expected = [trees.leaves(case(Plain, *x)) for x in examples]
    found = run(opdef.vmap(traced(case, 10**15)), *map(np.stack, zip(*examples)))
    same(tuple(trees.leaves(found)), tuple(map(np.stack, zip(*expected))), 1e-9, 1e-9)
