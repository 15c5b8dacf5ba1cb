"""The exponential, the logarithm and their kin as vector code, within 2 ulp."""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from topi.cpu.llvm.builder import INT32, Value
from topi.ir.dtypes import FLOAT32, FLOAT64, INT64, DType

_LN2 = Fraction("0.69314718055994530941723212145817656807550013436")


class _Format(NamedTuple):
    """A float's fields, and how many terms of each series its precision takes."""

    integer: DType
    mantissa: int
    bias: int
    exp_terms: int
    expm1_terms: int
    log_terms: int
    tanh_depth: int

    @property
    def ln2(self) -> tuple[float, float]:
        """ln 2 as a head and a tail. The head times any exponent is exact."""
        scale = 2 ** (self.mantissa - self.bias.bit_length() - 1)
        head = Fraction(round(_LN2 * scale), scale)
        return float(head), float(_LN2 - head)


_FORMATS = {
    FLOAT32: _Format(INT32, 23, 127, 7, 9, 4, 4),
    FLOAT64: _Format(INT64, 52, 1023, 13, 17, 10, 8),
}


def fma(a: Any, b: Any, c: Any) -> Value:
    builder = next(x for x in (a, b, c) if isinstance(x, Value)).builder
    return builder.intrinsic("fmuladd", a, b, c)


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """Evaluate at `x`, lowest power first. Even and odd powers go apart, for half the latency."""
    square = x * x
    halves: list[Any] = []
    for part in (coefficients[0::2], coefficients[1::2]):
        total: Any = part[-1]
        for c in reversed(part[:-1]):
            total = fma(total, square, c)
        halves.append(total)
    return fma(halves[1], x, halves[0])


def _clamp(x: Value, low: float, high: float) -> Value:
    x = x.builder.where(x < low, low, x)  # Written this way round, NaN passes.
    return x.builder.where(x > high, high, x)


def _reduced(x: Value, guide: Value, terms: int, bias: int) -> tuple[Value, Value]:
    """Return k + `bias` in an int's low bits, and expm1(x - k ln 2); k = round(`guide` / ln 2)."""
    f = _FORMATS[x.dtype]
    rounder = x.builder.const(1.5 * 2**f.mantissa + bias, x.dtype)  # Its last place is 1.
    shifted = fma(guide, 1 / math.log(2), rounder)
    k = shifted - rounder
    r = fma(k, -f.ln2[1], fma(k, -f.ln2[0], x))
    series = polynomial(r, [1 / math.factorial(n) for n in range(2, terms + 1)])
    return shifted.view(f.integer), fma(r * r, series, r)


def _power_of_two(bits: Value, dtype: DType) -> Value:
    """Return the power of two whose biased exponent is in the low bits of `bits`."""
    return (bits << _FORMATS[dtype].mantissa).view(dtype)


def exp(x: Value) -> Value:
    b, f = x.builder, _FORMATS[x.dtype]
    # Far below the range the result is plainly 0, and getting there by underflow is slow.
    nothing = x < -(f.bias + f.mantissa + 1) * math.log(2)
    x = b.where(x > (top := (f.bias + 2) * math.log(2)), top, x)
    bits, tail = _reduced(x, x, f.exp_terms, 2 * f.bias)
    half = bits >> 1  # Two factors reach both the subnormals and infinity.
    first = b.where(nothing, 0, _power_of_two(half, x.dtype))
    return b.where(nothing, 0, fma(tail, first, first) * _power_of_two(bits - half, x.dtype))


def expm1(x: Value) -> Value:
    b, f = x.builder, _FORMATS[x.dtype]
    bounded = _clamp(x, -(f.mantissa + 3) * math.log(2), (f.bias + 1.25) * math.log(2))
    small = b.intrinsic("fabs", x) < 0.7  # Reducing these would cancel digits.
    bits, tail = _reduced(bounded, b.where(small, 0, bounded), f.expm1_terms, f.bias - 1)
    half = _power_of_two(bits, x.dtype)
    return b.intrinsic("copysign", b.where(small, tail, fma(half, tail, half - 0.5) * 2), x)


def tanh(x: Value) -> Value:
    b, size = x.builder, x.builder.intrinsic("fabs", x)
    # Near 0, Lambert's continued fraction: x / (1 + z / (3 + z / (5 + ...))) with z = x * x.
    depth = _FORMATS[x.dtype].tanh_depth
    above, below = np.poly1d([2 * depth + 1]), np.poly1d([1])
    for n in range(depth - 1, -1, -1):
        above, below = (2 * n + 1) * above + np.poly1d([1, 0]) * below, above
    small, z = size < 0.7, size * size
    loss, whole = (polynomial(z, p.coeffs[::-1].tolist()) for p in (above - below, above))
    ratio = b.where(small, loss, 2) / b.where(small, whole, exp(size * 2) + 1)
    base = b.where(small, size, 1)
    return b.intrinsic("copysign", fma(-base, ratio, base), x)


def _split(x: Value) -> tuple[Value, Value]:
    """(k, m) with x = 2**k * m and m from sqrt(1/2) to sqrt(2), for a positive normal x."""
    f = _FORMATS[x.dtype]
    edge = x.builder.const(math.sqrt(0.5), x.dtype).view(f.integer)
    k = (x.view(f.integer) - edge) >> f.mantissa
    return k.astype(INT32).astype(x.dtype), (x.view(f.integer) - (k << f.mantissa)).view(x.dtype)


def _log_of_parts(k: Value, t: Value, extra: Any) -> Value:
    """k ln 2 + log(1 + t) + extra, where log(1 + t) is 2 atanh(t / (2 + t))."""
    f = _FORMATS[t.dtype]
    s, half_square = t / (t + 2), t * t * 0.5
    z = s * s
    series = polynomial(z, [2 / (2 * n + 3) for n in range(f.log_terms)])
    small = fma(s, fma(z, series, half_square), fma(k, f.ln2[1], extra))
    return fma(k, f.ln2[0], t - (half_square - small))


def _log_at_edges(x: Value, result: Value) -> Value:
    b = x.builder
    edge = b.where(x.eq(0), -math.inf, b.where(x < 0, math.nan, x))
    return b.where((x > 0) & (x < math.inf), result, edge)


def log(x: Value) -> Value:
    b, f = x.builder, _FORMATS[x.dtype]
    subnormal = x < 2.0 ** (1 - f.bias)
    k, m = _split(b.where(subnormal, x * 2.0**f.mantissa, x))
    return _log_at_edges(x, _log_of_parts(b.where(subnormal, k - f.mantissa, k), m - 1, 0))


def log1p(x: Value) -> Value:
    b, sum_ = x.builder, x + 1
    k, m = _split(sum_)
    lost = b.where(k.eq(0), 0, (x - (sum_ - 1)) / sum_)  # What rounding took from the sum.
    result = _log_of_parts(k, b.where(k.eq(0), x, m - 1), lost)
    return b.intrinsic("copysign", _log_at_edges(sum_, result), x)
