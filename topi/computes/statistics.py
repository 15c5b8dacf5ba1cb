"""`variance`, `std` and `diff`."""

from typing import Any

from topi.computes.elementwise import maths
from topi.computes.elementwise.maps import as_tensor, broadcast_to
from topi.computes.loops import reduction
from topi.computes.loops.reduction import Axis
from topi.computes.shapes.join import concatenate
from topi.errors import TypeInferenceError
from topi.ir.dtypes import BOOL, FLOAT64, as_dtype, is_complex, is_float
from topi.ir.tensor import Tensor
from topi.ir.types import as_axis

_MAX_DIFFERENCES = 256  # Each is a stage.


def merge_moments(early: Any, late: Any) -> Any:
    """The (count, mean, sum of squared deviations) of two samples together."""
    (n, mean, squares), (m, other, more) = early, late
    n, m = maths.stop_gradient(n), maths.stop_gradient(m)
    gap, share = other - mean, m / (n + m)
    return n + m, mean + gap * share, squares + more + gap * gap * (n * share)


def _variance(x: Tensor, axis: Axis, ddof: float, keepdims: bool, **keyed: Any) -> Any:
    if is_complex(x.dtype):
        parts = (
            _variance(part(x), axis, ddof, keepdims, **keyed) for part in (maths.real, maths.imag)
        )
        return maths.add(*parts)
    wide = maths.cast(x, FLOAT64)
    moments = (1.0, wide, maths.stop_gradient(wide - wide))  # An infinity makes it NaN.
    count, _, squares = reduction.reduce(
        moments, merge_moments, 0, axis, FLOAT64, keepdims, **keyed
    )
    return squares / maths.maximum(maths.stop_gradient(count) - ddof, 0)


def _rounded(result: Any, x: Tensor, dtype: Any) -> Any:
    default = maths.real(x).dtype if is_float(x.dtype) else FLOAT64
    return maths.cast(result, default if dtype is None else as_dtype(dtype))


def variance(
    x: Any,
    axis: Axis = None,
    dtype: Any = None,
    ddof: float = 0,
    keepdims: bool = False,
    *,
    by: Any = None,
    num_groups: Any = None,
) -> Any:
    """The mean squared deviation, over a count less `ddof`, as NumPy's `var`.

    It is worked out in float64 by merging (count, mean, squares), so a large mean costs no digits.
    """
    tensor = as_tensor(x)
    return _rounded(
        _variance(tensor, axis, ddof, keepdims, by=by, num_groups=num_groups), tensor, dtype
    )


def std(
    x: Any,
    axis: Axis = None,
    dtype: Any = None,
    ddof: float = 0,
    keepdims: bool = False,
    *,
    by: Any = None,
    num_groups: Any = None,
) -> Any:
    """The standard deviation: the square root of `variance`."""
    tensor = as_tensor(x)
    squared = _variance(tensor, axis, ddof, keepdims, by=by, num_groups=num_groups)
    # As for `abs`, the gradient at 0 is 0, where the root's own is infinite.
    root = maths.where(squared == 0, 0, maths.sqrt(maths.where(squared == 0, 1, squared)))
    return _rounded(root, tensor, dtype)


def diff(x: Any, n: int = 1, axis: int = -1, *, prepend: Any = None, append: Any = None) -> Any:
    """The `n`-th difference of neighbours along `axis`, as in NumPy. Bools give `!=`.

    `prepend` and `append` first go at the ends of the axis. A number there has a length of one.
    """
    tensor = as_tensor(x)
    if n < 0:
        raise TypeInferenceError(f"n: expected 0 or more, got {n}")
    if n == 0:
        return tensor
    axis = as_axis(axis, tensor.ndim)
    edge = (*tensor.shape[:axis], 1, *tensor.shape[axis + 1 :])
    pieces = [as_tensor(piece) for piece in (prepend, tensor, append) if piece is not None]
    if len(pieces) > 1:
        tensor = concatenate([p if p.ndim else broadcast_to(p, edge) for p in pieces], axis)
    if n > _MAX_DIFFERENCES:
        raise TypeInferenceError(f"n: expected {_MAX_DIFFERENCES} at most, got {n}")
    for _ in range(n):
        late, early = (tensor[(*[slice(None)] * axis, cut)] for cut in (slice(1, None), slice(-1)))
        tensor = late != early if tensor.dtype == BOOL else late - early
    return tensor
