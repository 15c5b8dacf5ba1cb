"""Each transcendental function as a scalar expression, for float32 and float64.

WGSL lacks half of them. Vulkan allows the others an error of 2**-11, leaves their edge cases open,
and does not define them for float64 at all. These need only sums and products that round.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from decimal import Context
from fractions import Fraction
from functools import cache, partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from topi.computes.elementwise import maths
from topi.computes.elementwise.maths import copysign, isfinite, isnan, sqrt, where
from topi.ir import INT64, UINT64, DType, const, make
from topi.lowering import exponentials
from topi.lowering.exponentials import LN2, bits_of, by_dtype, float_of, head_and_tail, polynomial

INF, NAN = math.inf, math.nan


def _arccot(n: int, bits: int = 1400) -> Fraction:
    odds = range(1, 2 * (bits // 4), 2)
    terms = ((-1) ** (odd // 2) * ((1 << bits) // (odd * n**odd)) for odd in odds)
    return Fraction(sum(terms), 1 << bits)


PI = 16 * _arccot(5) - 4 * _arccot(239)  # Machin's formula, to more bits than any float has.


class Pair(NamedTuple):
    """The unevaluated sum of a float and a much smaller one, which may be the number 0."""

    high: Any
    low: Any

    @classmethod
    def of(cls, number: Fraction, dtype: DType) -> Pair:
        high = float(dtype.type(float(number)))
        return cls(const(high, dtype), const(float(number - Fraction(high)), dtype))

    @classmethod
    def sum(cls, a: Any, b: Any) -> Pair:
        """The exact sum of two floats, by Knuth's two-sum."""
        total = a + b
        from_b = total - a
        return cls(total, (a - (total - from_b)) + (b - from_b))

    @classmethod
    def product(cls, a: Any, b: Any) -> Pair:
        """The product of two floats by Dekker's method, where only the lowest term may round."""
        (a1, a2), (b1, b2), product = _halves(a), _halves(b), a * b
        return cls(product, ((a1 * b1 - product) + a1 * b2 + a2 * b1) + a2 * b2)

    def __add__(self, other: Any) -> Pair:
        high, low = Pair.sum(self.high, other.high)
        return Pair(high, low + self.low + other.low)

    def __mul__(self, other: Any) -> Pair:
        high, low = Pair.product(self.high, other.high)
        return Pair(high, low + (self.high * other.low + self.low * other.high))


def _halves(x: Any) -> tuple[Any, Any]:
    head = float_of(bits_of(x) & -(1 << (np.finfo(x.dtype).nmant + 2) // 2))
    return head, x - head


def _exp_of(x: Pair) -> Any:
    """The exponential, so nearly rounded correctly that exact powers come out exact."""
    dtype, info = x.high.dtype, np.finfo(x.high.dtype)
    high = maths.clip(x.high, (info.minexp - info.nmant - 3) * math.log(2), info.maxexp * 0.7)
    k, bits = exponentials.multiple_of_ln2(high, 2 * (info.maxexp - 1))
    head, rest = head_and_tail(LN2, dtype)
    r, lost = Pair.sum(high - k * head, where(high == x.high, x.low, 0) - k * rest)
    terms = [1 / math.factorial(n) for n in range(2, by_dtype(r, 9, 15))]
    whole, tail = 1 + r, r * r * polynomial(r, terms) + (lost + lost * r)
    # Two factors reach both the subnormals and infinity.
    first, second = map(exponentials.power_of_two, (bits >> 1, bits - (bits >> 1)))
    return (whole + ((r - (whole - 1)) + tail)) * first * second


def _split(x: Any) -> tuple[Any, Any]:
    """`exponentials.split`, also of a subnormal, which a device may take for 0 in any product."""
    info, one = np.finfo(x.dtype), const(1, x.dtype)
    subnormal, scaled = x < float(info.tiny), float_of(bits_of(x) | bits_of(one)) - one
    k, t = exponentials.split(where(subnormal, scaled, x))
    return where(subnormal, k + info.minexp, k), t


def _log_of(x: Any) -> Pair:
    """The logarithm of a positive `x`, with a dozen more bits: k ln 2 + 2 atanh(t / (2 + t))."""
    (k, t), dtype = _split(x), x.dtype
    below = Pair.sum(t, 2)
    high = t / below.high
    back = Pair.product(high, below.high)
    s = Pair(high, ((t - back.high) - back.low - high * below.low) / below.high)
    square = s * s
    terms = [2 / (2 * n + 5) for n in range(by_dtype(x, 5, 11))]
    third = Pair.of(Fraction(2, 3), dtype) + Pair(square.high * polynomial(square.high, terms), 0)
    head = head_and_tail(LN2, dtype)[0]
    total = Pair(k * head, 0) + Pair(2 * s.high, 2 * s.low) + s * square * third
    total += Pair.of(LN2 - Fraction(head), dtype) * Pair(k, 0)
    return Pair.sum(*total)


def _quarter_turns(x: Any) -> tuple[Any, Any]:
    """Return (n, r), with x = n pi / 2 + r modulo 2 pi and |r| <= pi / 4, for finite x >= 0.

    This is Payne and Hanek's reduction: only 192 bits of 2 / pi affect r and n's last two bits.
    """
    info, bits = np.finfo(x.dtype), bits_of(x).astype(UINT64)
    significand = (bits & (2**info.nmant - 1)) | 2**info.nmant
    # The bits of 2 / pi that only add whole turns, and 64 zeros that go before them.
    skipped = (bits >> info.nmant) - (info.maxexp + info.nmant + 1 - 64)
    count = (info.maxexp + 64) // 64
    table = [int(2 / PI * 2 ** (64 * k)) % 2**64 for k in range(count + 3)]
    words: list[Any] = [const(word, UINT64) for word in table[:4]]
    for k in range(1, count):
        words = [where(skipped >> 6 == k, np.uint64(table[k + j]), words[j]) for j in range(4)]
    shift = skipped & 63
    w0, w1, w2 = ((a << shift) | (b >> (64 - shift)) for a, b in pairwise(words))
    lower = significand * w1 + make("multiply_high", significand, w2)
    carry = (lower < significand * w1).astype(UINT64)
    upper = significand * w0 + make("multiply_high", significand, w1) + carry
    head = ((upper << 2) | (lower >> 62)).astype(INT64)
    sign = head >> 63
    rest = (lower << 2) ^ sign.astype(UINT64)
    size = (head ^ sign).astype(x.dtype) + rest.astype(x.dtype) * 2.0**-64
    r = where(head < 0, -size, size) * (math.pi / 2**65)
    small = x < math.pi / 4
    return where(small, 0, (upper + 2**61) >> 62), where(small, x, r)


def _is_negative(x: Any) -> Any:
    return copysign(1, x) < 0


def _log_to(base: int, x: Any) -> Any:
    high, low = _log_of(x) * Pair.of(1 / Fraction(Context(prec=50).ln(base)), x.dtype)
    return exponentials.log_at_edges(x, high + low)


def _power(x: Any, y: Any) -> Any:
    size, limit = abs(x), 2.0 ** (np.finfo(x.dtype).nmant + 12)  # Past it, all is 0 or infinite.
    plain = _exp_of(_log_of(size) * Pair(maths.clip(y, -limit, limit), 0))
    edge = where((size == 0) == (y < 0), const(INF, x.dtype), 0)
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
    turns, r = _quarter_turns(abs(x))
    sine, cosine = _sine_and_cosine(r)
    size = where((turns + extra) & 1 != 0, cosine, sine)
    return where(isfinite(x), where((turns + extra) & 2 != 0, -size, size), NAN)


def _odd(result: Any, x: Any) -> Any:
    return where(_is_negative(x), -result, result)


def _tan(x: Any) -> Any:
    turns, r = _quarter_turns(abs(x))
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
    "log": lambda x: exponentials.log_at_edges(x, exponentials.log_of_parts(*_split(x), 0)),
    "log2": partial(_log_to, 2),
    "log10": partial(_log_to, 10),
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
