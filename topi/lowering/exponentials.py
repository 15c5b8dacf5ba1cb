"""The exponential, the logarithm and their kin as scalar expressions, within 2 ulp.

They serve float32 and float64, for a back end that has no such functions, or none on vectors.
"""

import math
from collections.abc import Callable, Sequence
from decimal import Context
from fractions import Fraction
from functools import cache
from typing import Any

import numpy as np

from topi.computes.elementwise.maths import copysign, where
from topi.ir import FLOAT32, INT32, DType, Scalar, const, make, scalar
from topi.lowering.legalize import expanded

LN2 = Fraction(Context(prec=50).ln(2))


@cache
def formula(function: Callable[..., Any], *dtypes: DType) -> Scalar:
    """The legalized result of `function` on the variables x0, x1 and so on, of these `dtypes`."""
    return expanded([function(*(scalar.variable("x", *pair) for pair in enumerate(dtypes)))])[0]


def by_dtype(x: Any, single: int, double: int) -> int:
    """How many terms of a series the precision of `x` takes."""
    return single if x.dtype == FLOAT32 else double


def bits_of(x: Any) -> Any:
    return make("bitcast", x, dtype=np.dtype(f"i{x.dtype.itemsize}"))


def float_of(bits: Any) -> Any:
    return make("bitcast", bits, dtype=np.dtype(f"f{bits.dtype.itemsize}"))


def power_of_two(bits: Any) -> Any:
    """Return the power of two whose biased exponent is in the low bits of `bits`."""
    return float_of(bits << np.finfo(f"f{bits.dtype.itemsize}").nmant)


def head_and_tail(number: Fraction, dtype: DType) -> tuple[float, float]:
    """Split `number`, under 1, so that its head times any exponent of a float is exact."""
    scale = 2 ** (np.finfo(dtype).nmant - np.finfo(dtype).nexp)
    head = Fraction(round(number * scale), scale)
    return float(head), float(number - head)


def fma(*operands: Any) -> Any:
    """a * b + c, which may round only once. Some of the three may be numbers."""
    dtype = next(x.dtype for x in operands if isinstance(x, Scalar))
    args = tuple(x if isinstance(x, Scalar) else const(x, dtype) for x in operands)
    return scalar.node("multiply_add", args, dtype)


def polynomial(x: Any, coefficients: Sequence[float]) -> Any:
    """Evaluate at `x`, lowest power first. Even and odd powers go apart, for half the latency."""
    halves = []
    for *part, total in (coefficients[0::2], coefficients[1::2]):
        for c in reversed(part):
            total = fma(total, x * x, c)
        halves.append(total)
    return fma(halves[1], x, halves[0])


def multiple_of_ln2(x: Any, bias: int) -> tuple[Any, Any]:
    """Return k = round(x / ln 2), and an integer with k + `bias` in its low bits."""
    rounder = 1.5 * 2 ** np.finfo(x.dtype).nmant + bias  # Its last place is 1.
    shifted = fma(x, 1 / math.log(2), rounder)
    return shifted - rounder, bits_of(shifted)


def _expm1_of_rest(x: Any, k: Any, terms: int) -> Any:
    """expm1(x - k ln 2)."""
    head, tail = head_and_tail(LN2, x.dtype)
    r = fma(k, -tail, fma(k, -head, x))
    return fma(r * r, polynomial(r, [1 / math.factorial(n) for n in range(2, terms + 1)]), r)


def _exp(x: Any) -> Any:
    info = np.finfo(x.dtype)
    # Far below the range the result is plainly 0, and getting there by underflow is slow.
    nothing = x < -(info.maxexp + info.nmant) * math.log(2)
    x = where(x > (top := (info.maxexp + 1) * math.log(2)), top, x)
    k, bits = multiple_of_ln2(x, 2 * (info.maxexp - 1))
    tail = _expm1_of_rest(x, k, by_dtype(x, 7, 13))
    half = bits >> 1  # Two factors reach both the subnormals and infinity.
    first = where(nothing, 0, power_of_two(half))
    return where(nothing, 0, fma(tail, first, first) * power_of_two(bits - half))


def _expm1(x: Any) -> Any:
    info = np.finfo(x.dtype)
    low, high = -(info.nmant + 3) * math.log(2), (info.maxexp + 0.25) * math.log(2)
    bounded = where(x < low, low, x)  # Written this way round, NaN passes.
    bounded = where(bounded > high, high, bounded)
    small = abs(x) < 0.7  # Reducing these would cancel digits.
    k, bits = multiple_of_ln2(where(small, 0, bounded), info.maxexp - 2)
    tail, half = _expm1_of_rest(bounded, k, by_dtype(x, 9, 17)), power_of_two(bits)
    return copysign(where(small, tail, fma(half, tail, half - 0.5) * 2), x)


def _tanh(x: Any) -> Any:
    # Near 0, Lambert's continued fraction: x / (1 + z / (3 + z / (5 + ...))) with z = x * x.
    size, depth = abs(x), by_dtype(x, 4, 8)
    above, below = np.poly1d([2 * depth + 1]), np.poly1d([1])
    for n in range(depth - 1, -1, -1):
        above, below = (2 * n + 1) * above + np.poly1d([1, 0]) * below, above
    small, z = size < 0.7, size * size
    loss, whole = (polynomial(z, p.coeffs[::-1].tolist()) for p in (above - below, above))
    ratio = where(small, loss, 2) / where(small, whole, _exp(size * 2) + 1)
    base = where(small, size, 1)
    return copysign(fma(-base, ratio, base), x)


def split(x: Any) -> tuple[Any, Any]:
    """(k, t), with x = 2**k * (1 + t) and 1 + t from sqrt(1/2) to sqrt(2), for a normal x > 0."""
    digits = np.finfo(x.dtype).nmant
    k = (bits_of(x) - bits_of(const(math.sqrt(0.5), x.dtype))) >> digits
    return k.astype(INT32).astype(x.dtype), float_of(bits_of(x) - (k << digits)) - 1


def log_of_parts(k: Any, t: Any, extra: Any) -> Any:
    """k ln 2 + log(1 + t) + extra, where log(1 + t) is 2 atanh(t / (2 + t))."""
    head, tail = head_and_tail(LN2, t.dtype)
    s, half_square = t / (t + 2), t * t * 0.5
    series = polynomial(s * s, [2 / (2 * n + 3) for n in range(by_dtype(t, 4, 10))])
    small = fma(s, fma(s * s, series, half_square), fma(k, tail, extra))
    return fma(k, head, t - (half_square - small))


def log_at_edges(x: Any, logarithm: Any) -> Any:
    """Return `logarithm` if `x` is positive and finite, and else what any logarithm gives."""
    edge = where(x == 0, -math.inf, where(x < 0, math.nan, x))
    return where((x > 0) & (x < math.inf), logarithm, edge)


def _log(x: Any) -> Any:
    subnormal, digits = x < float(np.finfo(x.dtype).tiny), np.finfo(x.dtype).nmant
    k, t = split(where(subnormal, x * 2.0**digits, x))
    return log_at_edges(x, log_of_parts(where(subnormal, k - digits, k), t, 0))


def _log1p(x: Any) -> Any:
    total = x + 1
    k, t = split(total)
    lost = where(k == 0, 0, (x - (total - 1)) / total)  # What rounding took from the sum.
    return copysign(log_at_edges(total, log_of_parts(k, where(k == 0, x, t), lost)), x)


FUNCTIONS = {"exp": _exp, "expm1": _expm1, "tanh": _tanh, "log": _log, "log1p": _log1p}
