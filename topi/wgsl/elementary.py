"""Each transcendental function as a scalar expression, for float32 and float64.

WGSL lacks half of them. Vulkan allows the others an error of 2**-11, leaves their edge cases open,
and does not define them for float64 at all. These need only sums and products that round.
"""

import math
from collections.abc import Callable
from decimal import Context
from fractions import Fraction
from functools import cache
from typing import Any

import numpy as np

from topi.computes.elementwise import maths
from topi.computes.elementwise.maths import copysign, isfinite, isnan, sqrt, where
from topi.ir import scalar
from topi.lowering import exponentials
from topi.lowering.exponentials import by_dtype, head_and_tail, polynomial
from topi.wgsl.precise import PI, Pair, exp_of, log_of, quarter_turns, split

INF, NAN = math.inf, math.nan


def _is_negative(x: Any) -> Any:
    return copysign(1, x) < 0


def _log_to(base: int) -> Callable[[Any], Any]:
    scale = 1 / Fraction(Context(prec=50).ln(base))
    return lambda x: exponentials.log_at_edges(x, (log_of(x) * Pair.of(scale, x.dtype)).rounded())


def _power(x: Any, y: Any) -> Any:
    size, limit = abs(x), 2.0 ** (np.finfo(x.dtype).nmant + 12)  # Past it, all is 0 or infinite.
    plain = exp_of(log_of(size) * Pair(maths.clip(y, -limit, limit), 0))
    edge = where((size == 0) == (y < 0), scalar.const(INF, x.dtype), 0)
    result = where((size > 0) & (size < INF), plain, edge)
    whole = maths.trunc(y) == y
    result = where(whole & (maths.trunc(y * 0.5) * 2 != y), copysign(result, x), result)
    invalid = isnan(x) | isnan(y) | ((x < 0) & (x > -INF) & ~whole)
    return where((y == 0) | (x == 1), 1, where(invalid, NAN, result))


def _sine_and_cosine(r: Any) -> tuple[Any, Any]:
    """The sine and the cosine of an angle `r` of at most pi / 4."""
    z, terms = r * r, range(by_dtype(r, 4, 8))
    sine = r - r * z * polynomial(z, [(-1) ** n / math.factorial(2 * n + 3) for n in terms])
    cosine = z * z * polynomial(z, [(-1) ** n / math.factorial(2 * n + 4) for n in terms])
    return sine, 1 - (z * 0.5 - cosine)


def _turned(x: Any, extra: int) -> Any:
    """Compute sin(|x| + `extra` * pi / 2)."""
    turns, r = quarter_turns(abs(x))
    sine, cosine = _sine_and_cosine(r)
    size = where((turns + extra) & 1 != 0, cosine, sine)
    return where(isfinite(x), where((turns + extra) & 2 != 0, -size, size), NAN)


def _odd(result: Any, x: Any) -> Any:
    return where(_is_negative(x), -result, result)


def _tan(x: Any) -> Any:
    turns, r = quarter_turns(abs(x))
    (sine, cosine), odd = _sine_and_cosine(r), turns & 1 != 0
    return where(isfinite(x), _odd(where(odd, -cosine, sine) / where(odd, sine, cosine), x), NAN)


def _arctan2(y: Any, x: Any) -> Any:
    steep = abs(y) > abs(x)
    ratio = where(steep, abs(x), abs(y)) / where(steep, abs(y), abs(x))
    ratio = where(y == 0, 0, where(abs(y) == abs(x), 1, ratio))
    # The angle is some eighths of a turn, and the arctangent of a t that is under 1 / 2.
    far = ratio > 0.5
    t = where(far, (ratio - 1) / (ratio + 1), ratio)
    terms = [(-1) ** n / (2 * n + 3) for n in range(by_dtype(x, 11, 25))]
    eighths, rest = far.astype(x.dtype), t - t * (t * t) * polynomial(t * t, terms)
    for mirrored, about in ((steep, 2), (_is_negative(x), 4)):
        eighths, rest = where(mirrored, about - eighths, eighths), where(mirrored, -rest, rest)
    head, tail = head_and_tail(PI / 4, x.dtype)
    return where(isnan(x) | isnan(y), NAN, copysign(eighths * head + (eighths * tail + rest), y))


def _other_side(x: Any) -> Any:
    return sqrt((1 - x) * (1 + x))


def _half_exp(size: Any) -> Any:
    """exp(size) / 2, computed so that it overflows no sooner than the true result does."""
    root = maths.exp(size * 0.5)
    return root * 0.5 * root


def _sinh(x: Any) -> Any:
    t = maths.expm1(abs(x))
    return copysign(where(abs(x) < 80, (t + t / (t + 1)) * 0.5, _half_exp(abs(x))), x)


def _cosh(x: Any) -> Any:
    e = maths.exp(abs(x))
    return where(abs(x) < 80, (e + 1 / e) * 0.5, _half_exp(abs(x)))


def _log_or_twice(size: Any, excess: Any) -> Any:
    """Compute log(1 + excess), or log(2 * size) if `size` is over 2**30, to avoid overflow."""
    huge = size > 2.0**30
    return maths.log1p(where(huge, size - 1, excess)) + huge.astype(size.dtype) * math.log(2)


def _arcsinh(x: Any) -> Any:
    excess = abs(x) + x * x / (1 + sqrt(1 + x * x))
    return copysign(_log_or_twice(abs(x), excess), x)


def _arccosh(x: Any) -> Any:
    t = x - 1
    return where(x < 1, NAN, _log_or_twice(x, t + sqrt(t * (t + 2))))


def _arctanh(x: Any) -> Any:
    size = abs(x)
    return where(size > 1, NAN, copysign(maths.log1p(2 * size / (1 - size)) * 0.5, x))


@cache
def _erfc_terms(degree: int) -> list[float]:
    """A polynomial for erfc(x) * exp(x * x) on 1 to 6, in t = (13 x - 33) / (5 x + 15)."""
    t = np.cos(np.linspace(0, math.pi, 400))
    points = np.round((15 * t + 33) / (13 - 5 * t) * 2**22) / 2**22  # Whose squares are exact.
    values = [math.erfc(x) * math.exp(x * x) for x in points]
    chebyshev = np.polynomial.chebyshev
    fit = chebyshev.chebfit((13 * points - 33) / (5 * points + 15), values, degree)
    return list(map(float, chebyshev.cheb2poly(fit)))


def _erf(x: Any) -> Any:
    size, scale = maths.minimum(abs(x), 6), 2 / math.sqrt(math.pi)
    terms = range(1, by_dtype(x, 11, 19))
    near = [scale - 1, *(scale * (-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in terms)]
    scaled = polynomial((13 * size - 33) / (5 * size + 15), _erfc_terms(by_dtype(x, 7, 16)))
    far = 1 - maths.exp(-size * size) * scaled
    return copysign(where(size < 1, size + size * polynomial(size * size, near), far), x)


# B(2n) / (2n (2n - 1)), of Stirling's series.
_STIRLING = [1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156]


def _zeta_less_one(k: int) -> float:
    """Riemann's zeta(k) - 1, with the Euler-Maclaurin formula from the thousandth term on."""
    rest = [1000.0 ** (1 - k) / (k - 1), 1000.0**-k / 2, k * 1000.0 ** (-k - 1) / 12]
    rest.append(-k * (k + 1) * (k + 2) * 1000.0 ** (-k - 3) / 720)
    return math.fsum([*(n**-k for n in range(2, 1000)), *rest])


def _lgamma(x: Any) -> Any:
    """log|Gamma(x)|, by a Taylor series about 2 or Stirling's series, reflected for x < 0."""
    size = abs(x)
    steps = maths.rint(size)
    t = size - steps
    terms = [(-1) ** k * _zeta_less_one(k) / k for k in range(2, by_dtype(x, 13, 28))]
    product: Any = where(steps == 0, size * (1 + size), where(steps == 1, size, 1))
    for n in range(2, 10):
        product = product * where(steps > n, t + n, 1)
    small = steps <= 10
    logarithm = maths.log(where(small, product, size))
    near = t * polynomial(t, [1 - np.euler_gamma, *terms]) + where(steps < 2, -logarithm, logarithm)
    tail = polynomial(1 / (size * size), _STIRLING[: by_dtype(x, 3, 7)]) / size
    far = (size - 0.5) * (logarithm - 1) + (tail + (math.log(2 * math.pi) - 1) / 2)
    positive = where(small, near, far)
    reflected = -maths.log(abs(maths.sin(t * math.pi)) * (size / math.pi)) - positive
    result = where((x < 0) & (size > 2.0**-60), where(t == 0, INF, reflected), positive)
    return where(size == INF, INF, result)


FUNCTIONS: dict[str, Callable[..., Any]] = {
    **exponentials.FUNCTIONS,
    "log": lambda x: exponentials.log_at_edges(x, exponentials.log_of_parts(*split(x), 0)),
    "log2": _log_to(2),
    "log10": _log_to(10),
    "power": _power,
    "sin": lambda x: _odd(_turned(x, 0), x),
    "cos": lambda x: _turned(x, 1),
    "tan": _tan,
    "arcsin": lambda x: maths.arctan2(x, _other_side(x)),
    "arccos": lambda x: maths.arctan2(_other_side(x), x),
    "arctan": lambda x: maths.arctan2(x, 1),
    "arctan2": _arctan2,
    "sinh": _sinh,
    "cosh": _cosh,
    "arcsinh": _arcsinh,
    "arccosh": _arccosh,
    "arctanh": _arctanh,
    "erf": _erf,
    "lgamma": _lgamma,
}
