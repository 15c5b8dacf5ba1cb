"""Functions of float32 values as vector code in float64, whose spare digits keep them simple.

Each gives NaN for the arguments that it leaves to libm.
"""

import math
from collections.abc import Callable
from fractions import Fraction
from functools import cache, partial

import numpy as np

from topi.cpu.llvm.builder import Value
from topi.cpu.llvm.transcendentals import exp, fma, log, polynomial
from topi.ir.dtypes import FLOAT64, INT64

_PI = Fraction("3.14159265358979323846264338327950288")
_PI_HEAD = Fraction(math.floor(_PI * 2**30), 2**30)  # Exact when multiplied by half turns.
_MOST_RADIANS = 2.0**20
_ERF_END = 4.0  # From here erf rounds to 1.


def _sine(phase: float, x: Value) -> Value:
    """sin(x + phase * pi)."""
    b, rounder = x.builder, 1.5 * 2**52  # Its last place is 1.
    shifted = fma(x, 1 / math.pi, phase) + rounder
    turns = shifted - rounder - phase
    r = fma(turns, -float(_PI - _PI_HEAD), fma(turns, -float(_PI_HEAD), x))
    sine = r * polynomial(r * r, [(-1) ** n / math.factorial(2 * n + 1) for n in range(7)])
    signed = (sine.view(INT64) ^ (shifted.view(INT64) << 63)).view(FLOAT64)
    return b.where(b.intrinsic("fabs", x) < _MOST_RADIANS, signed, math.nan)


def _power(x: Value, y: Value) -> Value:
    b = x.builder
    size = exp(y * log(b.intrinsic("fabs", x)))
    whole, even = (b.intrinsic("floor", z).eq(z) for z in (y, y * 0.5))
    signed = b.where(whole & ~even, b.intrinsic("copysign", size, x), size)
    return b.where(whole | (x >= 0), signed, math.nan)


@cache
def _erf_coefficients() -> list[float]:
    """Fit a polynomial to erf(x) / x, in the variable `2 * (x / _ERF_END) ** 2 - 1`."""

    def ratio(t: float) -> float:
        x = _ERF_END * math.sqrt((t + 1) / 2)
        return math.erf(x) / x

    chebyshev = np.polynomial.chebyshev
    return list(chebyshev.cheb2poly(chebyshev.chebinterpolate(np.vectorize(ratio), 19)))


def _erf(x: Value) -> Value:
    b = x.builder
    inside = x * polynomial(fma(x * x, 2 / _ERF_END**2, -1), _erf_coefficients())
    return b.where(b.intrinsic("fabs", x) >= _ERF_END, b.intrinsic("copysign", 1, x), inside)


FUNCTIONS: dict[str, Callable[..., Value]] = {
    "sin": partial(_sine, 0.0),
    "cos": partial(_sine, 0.5),
    "power": _power,
    "erf": _erf,
    "log2": lambda x: log(x) * (1 / math.log(2)),
    "log10": lambda x: log(x) * (1 / math.log(10)),
}
