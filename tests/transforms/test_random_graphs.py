"""Random graphs: `vmap` against a loop, and `jvp` against `vjp`. `--slow` runs many more."""

import random

import numpy as np
import pytest
from random_graphs import random_graph, random_inputs
from support import same

import opdef
from topi.ir.dtypes import is_float
from topi.util import trees

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
SEEDS = [*range(6), *(pytest.param(k, marks=pytest.mark.slow) for k in range(6, 100))]


@pytest.mark.parametrize("seed", SEEDS)
def test_vmap_equals_a_loop(seed):
    function, rng = random_graph(seed, nodes=8, exact=True), random.Random(seed)
    module = opdef.build(function, "generic")
    axes = [rng.choice([None, 0, -1]) if k else 0 for k in range(len(function.params))]
    drawn = [random_inputs(function, seed + k, 5, 3) for k in range(2)]
    examples = [
        [xs[k] if axis is not None else drawn[0][k] for k, axis in enumerate(axes)] for xs in drawn
    ]
    stacked = [xs[0] if axis is None else np.stack(xs, axis) for *xs, axis in zip(*examples, axes)]
    try:
        found = opdef.vmap(module, axes)(*stacked)
    except opdef.UnsupportedError as error:
        assert "depends on data" in str(error)
    else:
        results = zip(*(trees.leaves(module(*inputs)) for inputs in examples))
        same(tuple(trees.leaves(found)), tuple(map(np.stack, results)))


@pytest.mark.parametrize("seed", SEEDS)
def test_jvp_is_the_transpose_of_vjp(seed):
    function, rng = random_graph(seed, nodes=8), np.random.default_rng(seed)
    module, inputs = opdef.build(function, "generic"), random_inputs(function, seed, 5, 3)

    def drawn(x):
        return np.asarray(rng.uniform(-1, 1, x.shape), x.dtype) if is_float(x.dtype) else None

    tangents = tuple(map(drawn, inputs))
    result, ahead = opdef.jvp(module, inputs, tangents)
    weights = trees.map_leaves(drawn, result)
    back = opdef.vjp(module, *inputs)[1](weights)
    forward, reverse = (
        np.concatenate(
            [[0], *((a.astype("f8") * b).ravel() for a, b in zip(*map(trees.present, pair)))]
        )
        for pair in ((ahead, weights), (back, tangents))
    )
    if np.isfinite(forward.sum() + reverse.sum()):
        scale = abs(forward).sum() + abs(reverse).sum()
        assert forward.sum() == pytest.approx(reverse.sum(), abs=0.01 * scale + 1e-6)
