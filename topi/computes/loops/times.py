"""What a caller gives as `times=`, and as the span `window=` with it, brought to one form.

Times become int64 or float64 values that ascend in the order of the walk. The span becomes a reach
in the same unit: the greatest difference of two times that is still within a window.
"""

import math
from typing import Any

import numpy as np

from topi.computes.elementwise import maths
from topi.computes.elementwise.maps import apply, as_tensor
from topi.computes.shapes import along
from topi.errors import ArgumentError, TypeInferenceError
from topi.ir import Tensor, scalar
from topi.ir.dtypes import FLOAT64, INT64, UINT64, highest, is_float, is_integer
from topi.ir.stages import Coded

_SHORT = "window: expected a span above 0"
_A_SPAN = "a span such as pandas.Timedelta('5min'), datetime.timedelta or numpy.timedelta64"
_ATTOSECONDS = {unit: 1000**k for k, unit in enumerate(("as", "fs", "ps", "ns", "us", "ms", "s"))}
_ATTOSECONDS |= {unit: n * 10**18 for unit, n in zip("mhDW", (60, 3600, 86400, 604800))}
_LONGEST = highest(INT64)


def times_and_reach(
    times: Tensor, span: Tensor, exclusive: bool, reverse: bool
) -> tuple[Tensor, Tensor]:
    """Check `times` and `span`, which may be `Coded`, and return a `Loop`'s times and 0-d reach."""
    (times, tick), (span, unit) = _decoded("times", times), _decoded("window", span)
    if span.ndim:
        raise TypeInferenceError(f"window: with times=, expected one span, got {span.type}")
    if tick and not unit:
        raise TypeInferenceError(f"window: times of dates need {_A_SPAN}, and a number has no unit")
    if unit and not tick:
        raise TypeInferenceError("window: times of numbers have no unit, so the span is a number")
    known = getattr(span.stage, "body", None)
    is_known = known is not None and known.op == "const"
    if known is not None and is_known and not known.value > 0:
        raise TypeInferenceError(f"{_SHORT}, got {known.value}")
    if is_float(times.dtype):
        times, reach = maths.cast(times, FLOAT64), maths.cast(span, FLOAT64)
        reach = reach if exclusive else apply(_just_below, [reach])
    else:
        shifted = times ^ np.uint64(2**63) if times.dtype == UINT64 else times
        times = maths.cast(shifted, INT64)
        reach = _in_ticks(span, unit or 1, tick or 1, exclusive)
    reach = reach if is_known or unit else along.provided(span > 0, reach, _SHORT)
    return backwards(times) if reverse else times, reach


def backwards(times: Tensor) -> Tensor:
    """Negate `times` (by `~` for integers), which reverses their order and keeps their gaps."""
    return -times if is_float(times.dtype) else ~times  # type: ignore[no-any-return]


def is_within(early: scalar.Scalar, late: scalar.Scalar, reach: scalar.Scalar) -> Any:
    """Whether `early` is at most `reach` before `late`. Integers may be 2^63 or more apart.

    Every time is within reach of itself, even a NaN, and even if `reach` is below 0.
    """
    if is_float(reach.dtype):
        return ~(late - early > maths.where(reach < 0, 0, reach))
    return scalar.cast(late - early, UINT64) <= scalar.cast(reach, UINT64)


def _decoded(name: str, x: Tensor) -> tuple[Tensor, int]:
    """Return the numbers in `x`, and their unit in attoseconds, which is 0 for plain numbers."""
    if not isinstance(x.stage, Coded):
        if not (is_float(x.dtype) or is_integer(x.dtype)):
            raise TypeInferenceError(f"{name}: expected integers or floats, got {x.dtype}")
        return as_tensor(x), 0
    coding, is_span = x.stage.coding, name == "window"
    if coding.unit is None or (is_span and coding.unit.kind == "M"):
        wanted = _A_SPAN if is_span else "numbers or dates, as pandas.to_datetime gives"
        raise ArgumentError(f"{name}: expected {wanted}, got {coding.description}")
    if coding.has_nulls:
        raise ArgumentError(f"{name}: expected no null or NaT, got one in {coding.description}")
    if is_span and not coding.is_positive:
        raise ArgumentError(_SHORT)
    unit, count = np.datetime_data(coding.unit)
    if unit not in _ATTOSECONDS:
        raise ArgumentError(f"{name}: expected a unit of fixed length, got {coding.unit}")
    return x.stage.source, count * _ATTOSECONDS[unit]


def _in_ticks(span: Tensor, unit: int, tick: int, exclusive: bool) -> Tensor:
    """Convert `span`, in `unit`, to an int64 reach in `tick`, the times' unit. It saturates."""
    unit, tick = (n // math.gcd(unit, tick) for n in (unit, tick))
    if is_float(span.dtype):
        whole = (maths.floor if exclusive else maths.ceil)(maths.cast(span, FLOAT64))
        fits, scaled = whole < 2.0**63, maths.cast(whole, INT64)
    else:
        fits = span <= min(_LONGEST // unit, highest(span.dtype))
        scaled = maths.cast(span, INT64) * min(unit, _LONGEST)
    reach = (scaled - int(not exclusive)) // min(tick, _LONGEST)
    return maths.where(fits, reach, _LONGEST)  # type: ignore[no-any-return]


def _just_below(x: scalar.Scalar) -> scalar.Scalar:
    """Return the greatest float64 that is less than the positive `x`."""
    return scalar.make("bitcast", scalar.make("bitcast", x, dtype=INT64) - 1, dtype=FLOAT64)
