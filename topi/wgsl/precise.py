"""The steps of the elementary functions that need more digits than their dtype has."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from decimal import Context
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from topi.computes.elementwise.maths import clip, where
from topi.ir.dtypes import FLOAT32, INT64, UINT64, DType
from topi.ir.scalar import const, make


def _arccot(n: int, bits: int = 1400) -> Fraction:
    terms = (
        (-1) ** k * ((1 << bits) // ((2 * k + 1) * n ** (2 * k + 1))) for k in range(bits // 4)
    )
    return Fraction(sum(terms), 1 << bits)


PI = 16 * _arccot(5) - 4 * _arccot(239)  # Machin's formula, to more bits than any float has.
LN2, LN10 = (Fraction(Context(prec=50).ln(n)) for n in (2, 10))


def _bits(x: Any) -> Any:
    return make("bitcast", x, dtype=np.dtype(f"i{x.dtype.itemsize}"))


def _float(bits: Any) -> Any:
    return make("bitcast", bits, dtype=np.dtype(f"f{bits.dtype.itemsize}"))


class Pair(NamedTuple):
    """The unevaluated sum of a float and a much smaller one, which may be the number 0."""

    high: Any
    low: Any

    @classmethod
    def of(cls, number: Fraction, dtype: DType) -> Pair:
        high = float(dtype.type(float(number)))
        return cls(const(high, dtype), const(float(number - Fraction(high)), dtype))

    @classmethod
    def short(cls, number: Fraction, dtype: DType) -> Pair:
        """Split `number`, under 1, so that its high part times a float's exponent is exact."""
        scale = 2 ** (np.finfo(dtype).nmant - np.finfo(dtype).nexp)
        high = Fraction(round(number * scale), scale)
        return cls(float(high), float(number - high))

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

    def rounded(self) -> Any:
        return self.high + self.low


def _halves(x: Any) -> tuple[Any, Any]:
    head = _float(_bits(x) & -(1 << (np.finfo(x.dtype).nmant + 2) // 2))
    return head, x - head


def series(x: Any, coefficients: Sequence[float]) -> Any:
    """Evaluate at `x` the polynomial with these `coefficients`, lowest power first."""
    total: Any = float(coefficients[-1])
    for c in reversed(coefficients[:-1]):
        total = total * x + float(c)
    return total


def power_of_two(k: Any, dtype: DType) -> Any:
    return _float((k + (np.finfo(dtype).maxexp - 1)) << np.finfo(dtype).nmant)


def reduced(x: Pair) -> tuple[Any, Any, Any]:
    """(k, r, tail), with exp(x) = 2**k * (1 + r + tail) and a `tail` much smaller than `r`."""
    dtype = x.high.dtype
    rounder = const(1.5 * 2 ** np.finfo(dtype).nmant, dtype)  # Its last place is 1.
    shifted = x.high * (1 / math.log(2)) + rounder
    k, (head, rest) = shifted - rounder, Pair.short(LN2, dtype)
    r, lost = Pair.sum(x.high - k * head, x.low - k * rest)
    terms = [1 / math.factorial(n) for n in range(2, 9 if dtype == FLOAT32 else 15)]
    return _bits(shifted) - _bits(rounder), r, r * r * series(r, terms) + (lost + lost * r)


def exp_of(x: Pair) -> Any:
    dtype, info = x.high.dtype, np.finfo(x.high.dtype)
    bounded = clip(x.high, (info.minexp - info.nmant - 3) * math.log(2), info.maxexp * 0.7)
    k, r, tail = reduced(Pair(bounded, where(bounded == x.high, x.low, const(0, dtype))))
    whole = 1 + r
    half = k >> 1  # Two factors reach both the subnormals and infinity.
    scaled = (whole + ((r - (whole - 1)) + tail)) * power_of_two(half, dtype)
    return scaled * power_of_two(k - half, dtype)


def _unpacked(x: Any) -> Any:
    """Return the bits of a positive `x`, with a subnormal normalized to an exponent under 1."""
    digits, bits = np.finfo(x.dtype).nmant, _bits(x)
    subnormal = _bits(bits.astype(x.dtype)) - ((np.finfo(x.dtype).maxexp + digits - 2) << digits)
    return where(bits < 1 << digits, subnormal, bits)


def split(x: Any) -> tuple[Any, Any]:
    """(k, t), with x = 2**k * (1 + t) and 1 + t from sqrt(1/2) to sqrt(2), for a positive `x`."""
    bits, digits = _unpacked(x), np.finfo(x.dtype).nmant
    k = (bits - _bits(const(math.sqrt(0.5), x.dtype))) >> digits
    return k.astype(x.dtype), _float(bits - (k << digits)) - 1


def log_of(x: Any) -> Pair:
    """The logarithm of a positive `x`, with a dozen more bits: k ln 2 + 2 atanh(t / (2 + t))."""
    (k, t), dtype = split(x), x.dtype
    below = Pair.sum(t, 2)
    high = t / below.high
    back = Pair.product(high, below.high)
    s = Pair(high, ((t - back.high) - back.low - high * below.low) / below.high)
    square = s * s
    terms = [2 / (2 * n + 5) for n in range(5 if dtype == FLOAT32 else 11)]
    third = Pair.of(Fraction(2, 3), dtype) + Pair(square.high * series(square.high, terms), 0)
    head = Pair.short(LN2, dtype).high
    total = Pair(k * head, 0) + Pair(2 * s.high, 2 * s.low) + s * square * third
    total += Pair.of(LN2 - Fraction(head), dtype) * Pair(k, 0)
    return Pair.sum(*total)


def quarter_turns(x: Any) -> tuple[Any, Any]:
    """Return (n, r), with x = n pi / 2 + r modulo 2 pi and |r| <= pi / 4, for finite x >= 0.

    This is Payne and Hanek's reduction: only 192 bits of 2 / pi affect r and n's last two bits.
    """
    info, bits = np.finfo(x.dtype), _bits(x).astype(UINT64)
    significand = (bits & (2**info.nmant - 1)) | 2**info.nmant
    # The bits of 2 / pi that only add whole turns, and 64 zeros that go before them.
    skipped = (bits >> info.nmant) - (info.maxexp + info.nmant + 1 - 64)
    count = (info.maxexp + 64) // 64
    table = [int(2 / PI * 2 ** (64 * k)) % 2**64 for k in range(count + 3)]
    words: list[Any] = [const(word, UINT64) for word in table[:4]]
    for k in range(1, count):
        words = [where(skipped >> 6 == k, np.uint64(table[k + j]), words[j]) for j in range(4)]
    shift = skipped & 63
    w0, w1, w2 = ((a << shift) | (b >> (64 - shift)) for a, b in itertools.pairwise(words))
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
