"""Each derivative in 32 bits at both ends of their range, beside its formula in 64 bits."""

import numpy as np
import pytest
from gradients.differences import mostly_in_ci
from support import run, same

import opdef
import topi

SIZES = [1e-37, 3e-24, 1e-15, 1e-5, 0.7, 3, 20, 80, 100, 1e15, 4e24, 1e37]
REALS = np.float32([*SIZES, *np.negative(SIZES)])
A, B = (x.ravel() for x in np.meshgrid(REALS, REALS))

ANALYTIC = {
    "sqrt": lambda x: 0.5 / np.sqrt(x),
    "rsqrt": lambda x: -0.5 / x / np.sqrt(x),
    "reciprocal": lambda x: -1 / x**2,
    "square": lambda x: 2 * x,
    "exp": np.exp,
    "expm1": np.exp,
    "log": lambda x: 1 / x,
    "sin": np.cos,
    "cos": lambda x: -np.sin(x),
    "sinh": np.cosh,
    "cosh": np.sinh,
    "tanh": lambda x: 1 - np.tanh(x) ** 2,
}
UNARY = ANALYTIC | {
    "log1p": lambda x: 1 / (1 + x),
    "log2": lambda x: 1 / x / np.log(2),
    "log10": lambda x: 1 / x / np.log(10),
    "erf": lambda x: 2 / np.sqrt(np.pi) * np.exp(-x * x),
    "tan": lambda x: np.cos(x) ** -2,
    "arcsin": lambda x: (1 - x * x) ** -0.5,
    "arccos": lambda x: -((1 - x * x) ** -0.5),
    "arctan": lambda x: 1 / (1 + x * x),
    "arcsinh": lambda x: (1 + x * x) ** -0.5,
    "arccosh": lambda x: (x * x - 1) ** -0.5,
    "arctanh": lambda x: 1 / (1 - x * x),
    "sigmoid": lambda x: 0.25 / np.cosh(x / 2) ** 2,
    "softplus": lambda x: 1 / (1 + np.exp(-x)),
    "silu": lambda x: 1 / (1 + np.exp(-x)) + 0.25 * x / np.cosh(x / 2) ** 2,
}
BINARY = {
    "arctan2": lambda a, b: (b / (a * a + b * b), -a / (a * a + b * b)),
    "divide": lambda a, b: (1 / b, -a / b / b),
    "power": lambda a, b: (b * a**b / a, a**b * np.log(a)),
    "logaddexp": lambda a, b: (1 / (1 + np.exp(b - a)), 1 / (1 + np.exp(a - b))),
}


def agrees(name, formulas, *arrays):
    """Both modes match `formulas` wherever the value and the slope are in range."""

    @opdef.jit
    def derivatives(*xs):
        y, pull = opdef.vjp(getattr(opdef, name), *xs)
        one = opdef.ones_like(y)
        directions = ([one if j == k else None for j in range(len(xs))] for k in range(len(xs)))
        pushed = (opdef.jvp(getattr(opdef, name), xs, tuple(t))[1] for t in directions)
        return y, *map(topi.conj, pull(one)), *pushed

    y, *found = run(derivatives, *arrays)
    with np.errstate(all="ignore"):
        expected = formulas(*(x.astype(np.promote_types(x.dtype, "f8")) for x in arrays))
        for actual, exact in zip(found, expected * 2, strict=True):
            kept = np.isfinite(y) & (abs(exact) < 1e38)
            # The slope of tanh comes from its value, so its error does not shrink in the tails.
            allowed = 2e-4 * abs(exact) + (1e-5 if name == "tanh" else 1e-37)
            assert kept.sum() > 5 and (abs(actual - exact) <= allowed)[kept].all()


@pytest.mark.parametrize("name", mostly_in_ci(UNARY, "log10"))
def test_real_functions(quick_target, name):
    agrees(name, lambda x: (UNARY[name](x),), REALS)


@pytest.mark.parametrize("name", mostly_in_ci(BINARY, "arctan2"))
def test_functions_of_two(quick_target, name):
    agrees(name, BINARY[name], abs(A) if name == "power" else A, B)


@pytest.mark.parametrize("name", mostly_in_ci(ANALYTIC, "expm1"))
def test_complex_functions(quick_target, name):
    agrees(name, lambda z: (ANALYTIC[name](z),), A + 1j * B)


def test_the_real_part_of_a_complex_function(target):
    slopes = opdef.grad(lambda z, w: topi.log(z).real + topi.tanh(w).real, (0, 1))
    z, w = np.array(3e-24 + 4e-24j, "complex64"), np.array(100 + 1j, "complex64")
    same(run(slopes, z, w), (np.complex64(1.2e23 + 1.6e23j), np.complex64(0)), 1e-5, 1e-30)


def test_arctan2_at_the_origin_and_at_infinity(quick_target):
    a, b = np.array([0, np.inf, 1]), np.array([0, 1, -np.inf])
    slopes = opdef.grad(lambda a, b: topi.sum(topi.arctan2(a, b)), (0, 1))
    same(run(slopes, a, b), (np.zeros(3), np.zeros(3)))
