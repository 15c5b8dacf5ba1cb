"""Random programs and random user operators, against NumPy. `--slow` runs many more."""

import random

import numpy as np
import pytest
from random_programs import check
from support import TARGETS, WGPU, run, same, sample, seeds, unavailable

import opdef
import topi

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

# Target -> the quick seeds, and the further ones of --slow.
_PROGRAMS = {
    "generic": (range(12), range(100, 220)),
    "llvm": (range(20, 26), [*range(300, 380), 2155, 2220, 6697]),
    "emulator": ([40], range(400, 412)),
    "gpu": (range(20, 26), range(500, 600)),
    WGPU: ([40], [*range(600, 612), 6662]),
    "metal-like": ([], range(700, 706)),
}


@pytest.mark.parametrize(
    ("name", "seed"),
    [
        pytest.param(name, seed, marks=marks + [pytest.mark.gpu] * (name == "gpu"))
        for name, both in _PROGRAMS.items()
        for some, marks in zip(both, ([], [pytest.mark.slow]))
        for seed in some
    ],
)
def test_a_random_program_equals_numpy(name, seed):
    if reason := unavailable(TARGETS[name]):
        pytest.skip(reason)
    with opdef.Target(TARGETS[name]) as target:
        check(seed, target, print)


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
