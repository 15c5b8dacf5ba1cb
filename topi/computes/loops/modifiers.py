"""The keys, window and times that a caller gives a loop, checked and brought to one form."""

import math
from typing import Any

import numpy as np

from topi.computes.elementwise import maths
from topi.computes.elementwise.maps import apply, as_coded, as_tensor, broadcast_to, checked_size
from topi.computes.loops.algebra import Binop
from topi.computes.shapes import along
from topi.computes.shapes.views import as_index, expand_dims, listed, reshape
from topi.errors import ArgumentError, TypeInferenceError
from topi.ir import Dim, Shape, Size, Tensor, Tensors, as_axis, ranges, scalar, sizes, trace
from topi.ir.dtypes import BOOL, FLOAT64, INT64, UINT64, highest, is_float, is_integer
from topi.ir.stages import Coded, Measure
from topi.util.columns import columns_of, is_several

_FACTORIZE = "opdef.factorize gives integer codes for one or more columns of any kind"
_SHORT = "window: expected a span above 0"
_A_SPAN = "a span such as pandas.Timedelta('5min'), datetime.timedelta or numpy.timedelta64"
_ATTOSECONDS = {unit: 1000**k for k, unit in enumerate(("as", "fs", "ps", "ns", "us", "ms", "s"))}
_ATTOSECONDS |= {unit: n * 10**18 for unit, n in zip("mhDW", (60, 3600, 86400, 604800))}
_LONGEST = highest(INT64)


def refuse(
    by: Any, num_groups: Any, window: Any, initial: Any, include_initial: bool, final: bool
) -> None:
    """Raise for an option of `scanop` that has no meaning with keys or in a window."""
    if window is not None and num_groups is not None:
        raise TypeInferenceError("num_groups: a window has no state to take in or to hand on")
    if window is not None and initial is not None:
        raise TypeInferenceError(
            "initial: a window has no carry-in, as it forgets what came before; "
            "put the earlier elements in front of the data"
        )
    final = final and num_groups is None
    for name, given in (("include_initial", include_initial), ("return_final", final)):
        if given and window is not None:
            raise TypeInferenceError(f"{name}: a window has no one total; topi.reduce gives totals")
        if given and by is not None:
            way = "return_final=True with num_groups= gives those totals"
            raise TypeInferenceError(f"{name}: each key has its own total; {way}")


def of_scan(
    shape: Shape, axis: int | None, by: Any, window: Any, times: Any, exclusive: bool, reverse: bool
) -> tuple[dict[str, Any], list[Tensor]]:
    """Check a scan's options. Return `Loop` fields, and a list with any mask of empty windows."""
    options: dict[str, Any] = {"reverse": bool(reverse)}
    empty: list[Tensor] = []
    axis = None if axis is None else as_axis(axis, len(shape))
    if by is not None:
        options["keys"] = keys(by, shape, axis)
    if times is not None:
        if window is None:
            raise TypeInferenceError("times= needs window=, the span of time that a result covers")
        ticks, options["window"] = _times_and_reach(times, window, bool(exclusive), bool(reverse))
        options["times"] = _fitted("times", ticks, shape, axis)
    elif window is not None:
        options["window"], empty = _lengths(window, shape, axis)
    return options, empty


def keys(by: Any, shape: Shape, axis: int | None) -> Tensor:
    """Turn `by` into one int64 tensor of keys with the rank of `shape`, or 1-D with no `axis`."""
    columns = [as_coded(x, "by") for x in (columns_of(by) if is_several(by) else [by])]
    columns = [x.stage.source if isinstance(x.stage, Coded) else _integers(x) for x in columns]
    first, *others = (_fitted("by", x, shape, axis) for x in columns)
    for other in others:
        first = _in_32_bits(first, axis or 0) << 32 | _in_32_bits(other, axis or 0)
    return first.astype(INT64)


def _in_32_bits(keys: Tensor, axis: int) -> Any:
    """Map `keys` to distinct values below 2^32. A 64-bit key becomes its first position."""
    if keys.dtype.itemsize <= 4:
        return maths.cast(keys, INT64) & (2**32 - 1)
    n = keys.shape[axis]
    trace.require(n, "<=", 2**32, "by: several keys need {1} elements or fewer, got {0}")
    at = broadcast_to(along.positions(keys.ndim, axis, n), keys.shape)
    return Binop.plain("minimum").loop([at], axis, keys=maths.cast(keys, INT64)).output()


def of_groups(shape: Shape, axis: Any, by: Any, num_groups: Any) -> tuple[int | None, Tensor, Dim]:
    """Check keys `by` that are positions, for data of `shape`. Return (axis, keys, group count).

    The axis is None for flattened data. A key of `num_groups` or more raises when it is read.
    """
    if by is None or num_groups is None:
        lack = "num_groups= needs by=" if by is None else "by= needs num_groups="
        raise TypeInferenceError(f"{lack}, as each key is a position in the result")
    count, given_keys = checked_size("num_groups", num_groups), _integers(by)
    index = as_index(maths.cast(given_keys, INT64) if given_keys.dtype == BOOL else given_keys)
    checked = along.provided(index < count, index, "by: a key is num_groups or more")
    axes = listed(axis)
    if len(axes) != 1:
        message = f"axis: by= groups along one axis, or along all with None, got {tuple(axes)}"
        raise TypeInferenceError(message)
    axis = None if axis is None else as_axis(axes[0], len(shape))
    return axis, _fitted("by", checked, shape, axis), count


def _lengths(window: Any, shape: Shape, axis: int | None) -> tuple[Dim | Tensor, list[Tensor]]:
    """Check `window`. Return it as a size or a tensor, and a list with any mask of where it is 0.

    A tensor is 0-d or has the rank of `shape`. A length of 0 is returned as 1.
    """
    given = as_coded(window, "window")
    if isinstance(given.stage, Coded) or not is_integer(given.dtype):
        came = given.stage.coding.description if isinstance(given.stage, Coded) else given.dtype
        raise TypeInferenceError(
            f"window: expected an integer, or a tensor of them, got {came}; for a span of time, "
            "such as pandas.Timedelta('5min'), also pass times="
        )
    given = as_index(given)
    length = None if given.ndim else scalar.as_size(as_index(as_tensor(window).at(())))
    if length is not None:
        trace.require(0, "<=", length, "window: expected a length of {} or more, got {}")
        if isinstance(length, int) and length:
            return min(length, 2**62), []
        return ranges.maximum(length, 1), [given == 0]
    checked = along.provided(given >= 0, given, "window: expected a length of 0 or more")
    checked = _fitted("window", checked, shape, axis) if given.ndim else checked
    return maths.maximum(checked, 1), [checked == 0]


def measured(x: Tensor) -> Size:
    """Turn the non-negative 0-d int64 tensor `x` into a size. The host waits for its value."""
    return sizes.data_size(Measure.of((), x.at(())).output())


def _integers(by: Any) -> Tensor:
    given = None if is_several(by) else as_coded(by, "by")
    if given is None or isinstance(given.stage, Coded):
        raise ArgumentError(f"by: with num_groups, keys are positions in the result; {_FACTORIZE}")
    if is_float(given.dtype) and not sizes.same(given.size, 0):
        raise TypeInferenceError(f"by: expected integers or bools, got {given.dtype}; {_FACTORIZE}")
    return given.astype(INT64 if is_float(given.dtype) else given.dtype)


def _fitted(name: str, x: Tensor, shape: Shape, axis: int | None) -> Tensor:
    """Shape the option `x` to the rank of `shape`, in full on `axis`. No `axis` flattens it."""
    n = sizes.product(shape) if axis is None else shape[axis]
    if x.ndim == 1:
        what = {"by": "key", "window": "length", "times": "time"}[name]
        message = f"{name}: expected a {what} for each of the {{}} elements of the axis, got {{}}"
        trace.require(n, "==", x.shape[0], message)
        ndim = 1 if axis is None else len(shape)
        return along.line(ndim, axis or 0, n, lambda t: x.at((t,)))
    try:
        whole = broadcast_to(x, shape)
    except TypeInferenceError as error:
        raise TypeInferenceError(f"{name}: it must broadcast to the data, but {error}") from None
    if axis is None:
        return reshape(whole, n)
    x = expand_dims(x, [*range(len(shape) - x.ndim)])
    full = (1 if k != axis and sizes.same(own, 1) else shape[k] for k, own in enumerate(x.shape))
    return broadcast_to(x, tuple(full))


def _times_and_reach(times: Any, span: Any, exclusive: bool, reverse: bool) -> Tensors:
    """Check `times` and `span`, and return a `Loop`'s times and its 0-d reach.

    Times become int64 or float64 values that ascend in the order of the walk. The reach is in the
    same unit: it is the greatest difference of two times that is still within a window.
    """
    (times, tick), (span, unit) = _decoded("times", times), _decoded("window", span)
    if span.ndim:
        raise TypeInferenceError(f"window: with times=, expected one span, got {span.type}")
    if tick and not unit:
        raise TypeInferenceError(f"window: times of dates need {_A_SPAN}, and a number has no unit")
    if unit and not tick:
        raise TypeInferenceError("window: times of numbers have no unit, so the span is a number")
    known: Any = getattr(span.stage, "body", None)
    if (is_known := known is not None and known.op == "const") and not known.value > 0:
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


def _decoded(name: str, given: Any) -> tuple[Tensor, int]:
    """Return the numbers in `given`, and their unit in attoseconds, or 0 if they have none."""
    x = as_coded(given, name)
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
