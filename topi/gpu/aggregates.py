"""Aggregates: summaries of consecutive elements of a scan, by which a carry can skip them.

For most binops that is their total. Regrouping could take a float64 product out of range, so there
an aggregate also bounds the magnitudes that were met. `advance` tells from them whether skipping
gives what multiplying in order would, and fails if not. It fails only while a product crosses an
end of the range. Once the product is zero, infinite or NaN, or too small for the factors to change
it, all that matters of a factor is its sign and if it is 0, inf or NaN, which regroups exactly.

An aggregate also records the results of the kernel's `gates` tests on its elements. For plain sums
that may overflow, it has scaled-down copies too, which replace a sum that is not finite.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from topi.computes.elementwise.maths import copysign, isfinite, where
from topi.computes.loops.overflow import SUM_SCALE
from topi.ir import BOOL, FLOAT64, INT32, UINT64, is_float, scalar
from topi.ir.scalar import TRUE, Scalar, cast, const, make, node
from topi.lowering.kernels import RecurKernel, Scalars, ScanKernel, variables
from topi.lowering.legalize import lesser

CARRIED = scalar.variable("carried", 0, BOOL)  # Whether anything came before.

# A magnitude is the high word of a float64 without its sign: nearly 2**20 * (log2|x| + 1023).
_OCTAVE = 1 << 20
_UNITY, _INFINITE = 1023 * _OCTAVE, 2047 * _OCTAVE
_MARGIN = 16 * _OCTAVE  # It covers the error of adding magnitudes to multiply.


class Aggregates(NamedTuple):
    """Expressions that make, join and apply aggregates, whose first fields hold the total."""

    of_element: Scalars  # Of the "state" variables.
    join: Scalars  # Of two aggregates, in the "early" and "late" variables.
    advance: Scalars  # The "state" after the aggregate "late", given `CARRIED`.
    trusted: Scalar  # Whether that is right. If not, the elements must be gone through.


class _Bounds(NamedTuple):
    low: Any  # These two are of the prefixes,
    high: Any
    smallest: Any  # and these of the elements.
    largest: Any


def aggregates(kernel: ScanKernel) -> Aggregates:
    """Build the `Aggregates` expressions for a legalized scan `kernel`."""
    state, count = variables("state", kernel.start), len(kernel.start)

    def combine(early: Sequence[Scalar], late: Sequence[Scalar]) -> list[Scalar]:
        return list(scalar.applied(kernel.combine, state=early, late=late))

    def bounds(fields: Scalars, number: int) -> _Bounds:
        return _Bounds(*fields[2 * count + 4 * number :][:4])

    # The classes are the total if every finite factor but zero were 1 or -1.
    classes = [
        where(_absorbs(x), x, copysign(1.0, x)) if k in kernel.products else x
        for k, x in enumerate(state if kernel.products else ())
    ]
    fields = (*state, *classes, *(_magnitude(state[k]) for k in kernel.products for _ in range(4)))
    sums, first = kernel.watched if kernel.commutative else (), len(fields)
    fields += (*(state[k] * SUM_SCALE for k in sums), *kernel.gates[:2])
    early, late = variables("early", fields), variables("late", fields)
    joined = combine(early[:count], late[:count])
    joined += combine(early[count : 2 * count], late[count : 2 * count]) if classes else []
    moved = [where(CARRIED, *pair) for pair in zip(combine(state, late[:count]), late)]
    right: Any = TRUE
    for number, k in enumerate(kernel.products):
        a, b, scale = bounds(early, number), bounds(late, number), _magnitude(early[k])
        # The late prefixes count both scaled and as they are, since the operator may restart.
        joined += [
            lesser(a.low, lesser(b.low, _times(scale, b.low))),
            _greatest(a.high, _greatest(b.high, _times(scale, b.high))),
            lesser(a.smallest, b.smallest),
            _greatest(a.largest, b.largest),
        ]
        x = where(CARRIED, state[k], 1.0)
        size = _magnitude(x)
        stays = _normal(size, size) & _normal(_times(size, b.low), _times(size, b.high))
        plain = _normal(b.low, b.high) & (_absorbs(x) | stays)
        stuck = (b.largest < _INFINITE) & (x * _with_magnitude(b.smallest) == x)
        stuck &= x * _with_magnitude(b.largest + 1) == x
        # The classes will not do if the operator restarts, which is when it forgets a NaN.
        poisoned = [const(math.nan, FLOAT64) if j == k else y for j, y in enumerate(state)]
        kept, probe = (combine(y, late[count : 2 * count])[k] for y in (state, poisoned))
        right &= plain | (CARRIED & (_absorbs(x) | stuck) & (probe != probe))
        moved[k] = where(plain, moved[k], kept)
    for k, before, small in zip(sums, early[first:], late[first:]):
        joined.append(before + small)
        scaled = where(CARRIED, state[k] * SUM_SCALE + small, small) * (1 / SUM_SCALE)
        moved[k] = where(isfinite(moved[k]), moved[k], scaled)
    finite = [~CARRIED | isfinite(state[k]) for k in kernel.watched if k not in sums]
    for k, was_finite in zip(kernel.watched, finite):
        right &= isfinite(moved[k]) | ~was_finite
    if kernel.gates:
        (doubtful,) = scalar.applied(kernel.gates[:1], state=joined[:count])
        joined += [early[-2] | late[-2] | doubtful, early[-1] | late[-1]]
        nonzero, large = (CARRIED & x for x in kernel.gates[1:])
        right &= ~((late[-2] | large) & (late[-1] | nonzero) & scalar.any_of(finite))
    return Aggregates(fields, tuple(joined), tuple(moved), right)


@lru_cache(maxsize=1024)
def struct_bytes(kernel: ScanKernel | RecurKernel, narrowest: int = 1) -> tuple[int, int]:
    """The sizes of the structs `State` and `Aggregate`, if no field has under `narrowest` bytes."""

    def size(fields: Scalars) -> int:  # 16-bit floats are widened.
        sizes = (max(x.dtype.itemsize, 4 if is_float(x.dtype) else narrowest) for x in fields)
        return np.dtype([("", f"u{n}") for n in sizes], align=True).itemsize

    aggregate = aggregates(kernel).of_element if isinstance(kernel, ScanKernel) else ()
    return size(kernel.start), size(aggregate)


def _magnitude(x: Scalar) -> Any:
    word = node("shr", (make("bitcast", x, dtype=UINT64), const(32, UINT64)), UINT64)
    return cast(word, INT32) & 0x7FFFFFFF


def _with_magnitude(high: Scalar) -> Scalar:
    word = node("shl", (cast(high, UINT64), const(32, UINT64)), UINT64)
    return make("bitcast", word, dtype=FLOAT64)


def _absorbs(x: Any) -> Any:
    return (x == 0) | (_magnitude(x) >= _INFINITE)


def _greatest(a: Any, b: Any) -> Any:
    return where(a > b, a, b)


def _times(a: Any, b: Any) -> Any:
    """Estimate a product's magnitude from magnitudes `a` and `b`, clamped to the float range."""
    return _UNITY + lesser(_greatest(a - _UNITY + (b - _UNITY), -_UNITY), _UNITY)


def _normal(low: Any, high: Any) -> Any:
    return (low > _MARGIN) & (high < 2 * _UNITY - _MARGIN)
