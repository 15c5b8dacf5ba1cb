"""Random values in the range that an example hints at."""

import enum
import itertools
import math
import sys
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from opdef.checking.case import Array, Case
from topi.ir.dtypes import BOOL, FLOAT64, DType, is_complex, is_float, part_dtype

TRIPLES_LENGTH = 3 * 5**3  # It holds each triple of NaN, two infinities and two numbers.


class Style(enum.Enum):
    PLAIN = "evenly spread"
    ROUND = "round, with ties and zeros"
    WIDE = "of many magnitudes"
    LOW = "from the lowest tenth of the range"
    HIGH = "from the highest tenth of the range"
    SPECIAL = "with the example's NaNs and infinities"
    TRIPLES = "every triple of the example's NaNs and infinities and two numbers"
    SIGNED = "of both signs, where the example is constant"

    def applies(self, hints: Sequence["Hint"]) -> bool:
        if self in (Style.SPECIAL, Style.TRIPLES):
            return any(hint.specials for hint in hints)
        return self is not Style.SIGNED or any(hint.loose for hint in hints)


class Hint(NamedTuple):
    """The range to draw an input's values from. It is `loose` if it is only a guess."""

    dtype: DType
    low: float
    high: float
    loose: bool = False
    specials: tuple[float, ...] = ()

    @classmethod
    def unknown(cls, dtype: DType) -> "Hint":
        reach = 2 if is_float(dtype) else 9
        return cls(dtype, -reach * (dtype.kind != "u"), reach, True)

    @classmethod
    def of(cls, x: Array, is_parameter: bool) -> "Hint":
        """Return the range that `x` suggests. `is_parameter` marks one number among arrays."""
        if is_complex(x.dtype):
            return cls.of(np.stack([x.real, x.imag]), is_parameter)._replace(dtype=x.dtype)
        values = x.astype(FLOAT64) if is_float(x.dtype) else x
        finite, specials = values[np.isfinite(values)], np.unique(values[~np.isfinite(values)])
        low, high = (finite.min().item(), finite.max().item()) if finite.size else (0, 0)
        if low != high:
            hint = cls(x.dtype, low, high)
        elif not low:
            hint = cls(x.dtype, 0, 0) if is_parameter else cls.unknown(x.dtype)
        else:
            other = low / 2 if is_float(x.dtype) else 4 * low if abs(low) == 1 else low // 2
            hint = cls(x.dtype, min(low, other), max(low, other), not is_parameter)
        return hint._replace(specials=tuple(specials))

    def narrowed(self, bound: int) -> "Hint":
        """Narrow the range to positive floats, or to integers that can index `bound` elements."""
        if is_float(self.dtype):
            both = self.low < 0 < self.high
            return self._replace(low=self.high / 20, high=self.high / 2) if both else self
        high = max(min(self.high, bound - 1), 0)
        return self._replace(low=min(max(self.low, 0), high), high=high)

    def vouches_for(self, x: Array) -> bool:
        """Whether all of `x` lies in the range that the operator is known to accept."""
        if not self.loose or self.dtype == BOOL:
            return True
        x = np.stack([x.real, x.imag]) if is_complex(x.dtype) else x
        _, low, high, *_ = self.narrowed(sys.maxsize) if self.low < 0 < self.high else self
        return not ((x < low) | (x > high)).any()

    def draw(self, shape: Sequence[int], style: Style, rng: np.random.Generator) -> Array:
        if is_complex(self.dtype):
            parts, z = self._replace(dtype=part_dtype(self.dtype)), np.empty(shape, self.dtype)
            z.real, z.imag = parts.draw(shape, style, rng), parts.draw(shape, style, rng)
            return z
        if self.dtype == BOOL:
            return np.asarray(rng.random(shape) < (0.1 if style is Style.ROUND else 0.5))
        low, high = self.low, self.high
        if style in (Style.LOW, Style.HIGH):
            tenth = high / 10 - low / 10 if is_float(self.dtype) else (high - low) // 10
            low, high = (low, low + tenth) if style is Style.LOW else (high - tenth, high)
        if style in (Style.SIGNED, Style.WIDE) and self.loose:
            reach = max(abs(low), abs(high), 4 if style is Style.SIGNED else 20)
            low, high = -reach, reach
        if not is_float(self.dtype):
            if style is Style.WIDE and self.loose:
                low, high = 50 * low, 50 * high
            if style is Style.ROUND:
                low = max(low, min(-1, high - 2))
                high = min(high, low + 2)
            info = np.iinfo(self.dtype)
            bounds = max(int(low), info.min), min(int(high), info.max)
            return np.asarray(rng.integers(*bounds, shape, self.dtype, endpoint=True))
        if style is Style.TRIPLES and self.specials:
            return self._triples(shape)
        share = rng.random(shape)
        values = np.asarray(low * (1 - share) + high * share)
        if style is Style.WIDE and low > 0:
            values = np.asarray(low ** (1 - share) * high**share)
        elif style is Style.WIDE and low < 0 <= high:
            values = values * 10 ** rng.uniform(-3, 0, shape)
        elif style is Style.ROUND and low < high:
            values = self._rounded(values)
        elif style is Style.SPECIAL and self.specials:
            chosen = (rng.random(shape) < 0.2) | (np.indices(shape).sum(0) == 0)  # And the first.
            values = np.where(chosen, rng.choice(self.specials, shape), values)
        return np.asarray(values).astype(self.dtype)

    def _triples(self, shape: Sequence[int]) -> Array:
        """An array in which every triple of special and plain values occurs as neighbours."""
        first, last = (1, 2) if self.low <= 1 and self.high >= 2 else (self.low, self.high)
        series = np.ravel(list(itertools.product([first, *self.specials, last], repeat=3)))
        return np.asarray(series[np.indices(shape).sum(0) % series.size], self.dtype)

    def _rounded(self, values: Array) -> Array:
        """Round `values` to multiples of a power of two that is about an eighth of this range."""
        step = 2.0 ** math.floor(math.log2(self.high / 2 - self.low / 2) - 2)
        first, last = math.ceil(self.low / step), math.floor(self.high / step)
        return np.asarray(np.clip(np.rint(values / step), first, last) * step + 0.0)


def drawn(like: Case, hints: Sequence[Hint], style: Style, seed: Sequence[int]) -> Iterator[Case]:
    """Yield random cases shaped as `like`: in the ranges `hints`, then in narrower fallbacks."""
    bound = min((n for x in like.arrays for n in x.shape), default=1)
    positive = [hint._replace(low=1) if hint.low <= 0 < 1 < hint.high else hint for hint in hints]
    for ranges in dict.fromkeys(map(tuple, (hints, [h.narrowed(bound) for h in hints], positive))):
        rng = np.random.default_rng(seed)
        used = ranges if ranges == tuple(hints) else [h._replace(loose=False) for h in ranges]
        yield like.with_arrays(h.draw(x.shape, style, rng) for h, x in zip(used, like.arrays))
