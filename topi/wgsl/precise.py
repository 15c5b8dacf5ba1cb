"""The steps of the elementary functions that need more digits than their dtype has."""

from __future__ import annotations

import itertools
import math
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from topi.computes.elementwise.maths import clip, where
from topi.ir.dtypes import INT64, UINT64, DType
from topi.ir.scalar import const, make
from topi.lowering import exponentials
from topi.lowering.exponentials import LN2, bits_of, by_dtype, float_of, head_and_tail, polynomial


def _arccot(n: int, bits: int = 1400) -> Fraction:
    terms = (
        (-1) ** k * ((1 << bits) // ((2 * k + 1) * n ** (2 * k + 1))) for k in range(bits // 4)
    )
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

    def rounded(self) -> Any:
        return self.high + self.low


def _halves(x: Any) -> tuple[Any, Any]:
    head = float_of(bits_of(x) & -(1 << (np.finfo(x.dtype).nmant + 2) // 2))
    return head, x - head


def exp_of(x: Pair) -> Any:
    """The exponential, so nearly rounded correctly that exact powers come out exact."""
    dtype, info = x.high.dtype, np.finfo(x.high.dtype)
    high = clip(x.high, (info.minexp - info.nmant - 3) * math.log(2), info.maxexp * 0.7)
    k, bits = exponentials.multiple_of_ln2(high, 2 * (info.maxexp - 1))
    head, rest = head_and_tail(LN2, dtype)
    r, lost = Pair.sum(high - k * head, where(high == x.high, x.low, 0) - k * rest)
    terms = [1 / math.factorial(n) for n in range(2, by_dtype(r, 9, 15))]
    whole, tail = 1 + r, r * r * polynomial(r, terms) + (lost + lost * r)
    # Two factors reach both the subnormals and infinity.
    first, second = map(exponentials.power_of_two, (bits >> 1, bits - (bits >> 1)))
    return (whole + ((r - (whole - 1)) + tail)) * first * second


def split(x: Any) -> tuple[Any, Any]:
    """`exponentials.split`, also of a subnormal, which a device may take for 0 in any product."""
    info, one = np.finfo(x.dtype), const(1, x.dtype)
    subnormal, scaled = x < float(info.tiny), float_of(bits_of(x) | bits_of(one)) - one
    k, t = exponentials.split(where(subnormal, scaled, x))
    return where(subnormal, k + info.minexp, k), t


def log_of(x: Any) -> Pair:
    """The logarithm of a positive `x`, with a dozen more bits: k ln 2 + 2 atanh(t / (2 + t))."""
    (k, t), dtype = split(x), x.dtype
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


def quarter_turns(x: Any) -> tuple[Any, Any]:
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
