"""Functions of float32 values as expressions in float64, whose spare digits keep them simple.

Each gives NaN for the arguments that it leaves to libm.
"""

import math
from collections.abc import Callable
from fractions import Fraction
from functools import cache, partial
from typing import Any

import numpy as np

from topi.computes.elementwise.maths import copysign, exp, expm1, log, log1p, sqrt, trunc, where
from topi.ir.scalar import const
from topi.lowering.exponentials import bits_of, float_of, fma, polynomial

_PI = Fraction("3.14159265358979323846264338327950288")
_PI_HEAD = Fraction(math.floor(_PI * 2**30), 2**30)  # Exact when multiplied by half turns.
_MOST_RADIANS = 2.0**20
_ERF_END = 4.0  # From here erf rounds to 1.
_STIRLING = 1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188  # B(2n) / (2n (2n - 1))


def _sine(phase: float, x: Any) -> Any:
    """sin(x + phase * pi)."""
    rounder = 1.5 * 2**52  # Its last place is 1.
    shifted = fma(x, 1 / math.pi, phase) + rounder
    turns = shifted - rounder - phase
    r = fma(turns, -float(_PI - _PI_HEAD), fma(turns, -float(_PI_HEAD), x))
    sine = r * polynomial(r * r, [(-1) ** n / math.factorial(2 * n + 1) for n in range(7)])
    signed = float_of(bits_of(sine) ^ (bits_of(shifted) << 63))
    return where(abs(x) < _MOST_RADIANS, signed, math.nan)


def _power(x: Any, y: Any) -> Any:
    size = exp(y * log(abs(x)))
    whole, even = (trunc(z) == z for z in (y, y * 0.5))
    signed = where(whole & ~even, copysign(size, x), size)
    return where(whole | (x >= 0), signed, math.nan)


@cache
def _fitted(odd: Callable[[float], float], end: float, degree: int) -> list[float]:
    """Fit a polynomial to odd(x) / x up to `end`, in the variable `2 * (x / end) ** 2 - 1`."""

    def ratio(t: float) -> float:
        x = end * math.sqrt((t + 1) / 2)
        return odd(x) / x

    chebyshev = np.polynomial.chebyshev
    return list(chebyshev.cheb2poly(chebyshev.chebinterpolate(np.vectorize(ratio), degree)))


def _erf(x: Any) -> Any:
    inside = x * polynomial(fma(x * x, 2 / _ERF_END**2, -1), _fitted(math.erf, _ERF_END, 19))
    return where(abs(x) >= _ERF_END, copysign(1, x), inside)


def _arctan2(y: Any, x: Any) -> Any:
    steep = abs(y) > abs(x)
    t = abs(where(steep, x, y) / where(steep, y, x))
    angle = t * polynomial(fma(t * t, 2, -1), _fitted(math.atan, 1, 10))
    angle = where(steep, math.pi / 2 - angle, angle)
    return copysign(where(x < 0, math.pi - angle, angle), y)


def _lgamma(x: Any) -> Any:
    """Take Stirling's series at x + 8. It cancels near the zeros at 1 and 2, which libm takes."""
    z, inverse = x + 8, 1 / (x + 8)
    rest = inverse * polynomial(inverse * inverse, _STIRLING) + math.log(2 * math.pi) / 2
    value = (z - 0.5) * log(z) - z + rest - log(math.prod([x + k for k in range(1, 8)], start=x))
    return where((x > 0) & (x < 1e30) & (abs(value) > 1e-4), value, math.nan)


def _fmod(x: Any, y: Any) -> Any:
    count = trunc(x / y)  # Up to 2**24 it is exact, and so is its product with `y`.
    return where(abs(count) < 2**24, copysign(x - count * y, x), math.nan)


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "sin": partial(_sine, 0.0),
    "cos": partial(_sine, 0.5),
    "tan": lambda x: _sine(0.0, x) / _sine(0.5, x),
    "arcsin": lambda x: _arctan2(x, sqrt(1 - x * x)),
    "arccos": lambda x: _arctan2(sqrt(1 - x * x), x),
    "arctan": lambda x: _arctan2(x, const(1, x.dtype)),
    "arctan2": _arctan2,
    "sinh": lambda x: copysign(((t := expm1(abs(x))) + t / (t + 1)) * 0.5, x),
    "cosh": lambda x: ((e := exp(abs(x))) + 1 / e) * 0.5,
    "arcsinh": lambda x: copysign(log1p(abs(x) + x * x / (1 + sqrt(1 + x * x))), x),
    "arccosh": lambda x: log(x + sqrt(x - 1) * sqrt(x + 1)),
    "arctanh": lambda x: log1p(2 * x / (1 - x)) * 0.5,
    "log2": lambda x: log(x) * (1 / math.log(2)),
    "log10": lambda x: log(x) * (1 / math.log(10)),
    "power": _power,
    "erf": _erf,
    "lgamma": _lgamma,
    "fmod": _fmod,
}
