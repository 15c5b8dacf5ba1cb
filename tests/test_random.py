"""Differential runs of random graphs and random user operators. `--slow` runs many more."""

import random

import numpy as np
import pytest
from random_graphs import random_graph, random_inputs
from support import LAYOUTS, executors, identical, run, same, sample, seeds

import opdef
import topi

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

SIZES = [(5, 3), (0, 2), (1, 1), (2, 0), (67, 9), (5, 3)]


def calls(function, seed, sizes=SIZES):
    """Inputs of changing sizes. One seed in three lays them out oddly."""
    rng = random.Random(seed)
    layouts = [rng.choice(list(LAYOUTS.values())) if seed % 3 == 0 else np.copy for _ in range(3)]
    for n, m in sizes:
        yield [lay(x) for lay, x in zip(layouts, random_inputs(function, seed, n, m))]


@pytest.mark.parametrize("seed", seeds(12, 400))
def test_fused_unfused_and_reparsed_runs_agree_bit_for_bit(quick_target, seed):
    function = random_graph(seed, nodes=8)
    fused, unfused = executors(function)
    reparsed = opdef.build(opdef.parse(str(function)))
    for inputs in calls(function, seed):
        expected = run(unfused, *inputs)
        identical(run(fused, *inputs), expected)
        identical(run(reparsed, *inputs), expected)


def compare_with_generic(seed, sizes):
    function = random_graph(1000 + seed, nodes=10, exact=True)
    module, definition = opdef.build(function), opdef.build(function, "generic", "debug")
    for inputs in calls(function, seed, sizes):
        same(run(module, *inputs), definition(*inputs))


@pytest.mark.parametrize("seed", seeds(12, 400))
def test_a_fused_graph_equals_generic_operators(quick_target, seed):
    compare_with_generic(seed, [*SIZES, (300, 10)])


@pytest.mark.parametrize("seed", seeds(3, 100))
def test_a_fused_graph_on_the_emulator(target, seed):
    if not target.device:
        pytest.skip("the test above covers it")
    compare_with_generic(seed, [(67, 9), (0, 2)])


_UNARY = ["abs", "negative", "sign", "square", "floor"]
_BINARY = ["add", "subtract", "multiply", "maximum", "minimum", "floor_divide", "remainder"]
_DTYPES = ["int8", "uint16", "int32", "int64", "float16", "float32", "float64"]


def random_formula(rng, depth):
    """`formula(library, a, b)`, to be run with NumPy or traced with topi."""
    if not depth:
        k = rng.randrange(2)
        return lambda library, *operands: operands[k]
    x, y, z = (random_formula(rng, rng.randrange(depth)) for _ in range(3))
    unary, binary, number = rng.choice(_UNARY), rng.choice(_BINARY), rng.choice([0, 2, 7, -1.5])

    def known(library, value):
        return library.where(library.isnan(value), 0, value)  # The two differ on the sign of NaN.

    return rng.choice(
        [
            lambda lib, *v: getattr(lib, unary)(known(lib, x(lib, *v))),
            lambda lib, *v: getattr(lib, binary)(x(lib, *v), y(lib, *v)),
            lambda lib, *v: getattr(lib, binary)(x(lib, *v), number),
            lambda lib, *v: lib.where(x(lib, *v) < y(lib, *v), z(lib, *v), x(lib, *v)),
        ]
    )


@pytest.mark.parametrize("seed", seeds(12, 300))
def test_a_random_user_operator_equals_numpy(target, seed):
    if target.device and 2 <= seed < 12:
        pytest.skip("the emulator takes a sample")
    rng = random.Random(seed)
    formula, shift = random_formula(rng, 5), rng.randint(-3, 3)

    @opdef.define
    def invented(a, b):
        n = a.shape[1]
        mixed = topi.compute(a.shape, lambda i, j: formula(topi, a[i, (j + shift) % n], b[j]))
        return mixed, topi.scanop(mixed, topi.maximum, topi.lowest, axis=seed % 2)

    for shape in [(3, 1), (5, 41)]:
        a, b = sample(shape, _DTYPES[seed % 7], seed), sample(shape[1], _DTYPES[seed % 5], 1)
        mixed = formula(np, *np.broadcast_arrays(np.roll(a, -shift, 1), b))
        same(run(invented, a, b), (mixed, np.maximum.accumulate(mixed, seed % 2)))
