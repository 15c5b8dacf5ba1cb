"""Summaries that are spelled with `reduce` and maps, such as `variance` and `logsumexp`."""

from typing import Any

import numpy as np

from topi.computes.elementwise import maths
from topi.computes.elementwise.maps import apply, as_tensor, broadcast_to
from topi.computes.loops import reduction
from topi.computes.loops.reduction import Axis
from topi.computes.shapes.join import concatenate
from topi.computes.shapes.views import expand_dims
from topi.errors import TypeInferenceError
from topi.ir import Scalar, Tensor, dtypes
from topi.ir.dtypes import BOOL, FLOAT64, float_dtype, is_complex, part_dtype
from topi.ir.types import as_axes, as_axis

_MAX_DIFFERENCES = 256  # The greatest `n` of `diff`, which makes stages for each difference.


def _merged(early: Any, late: Any) -> Any:
    """The (count, mean, sum of squared deviations) of two samples together."""
    (n, mean, squares), (m, other, more) = early, late
    n, m = maths.stop_gradient(n), maths.stop_gradient(m)
    gap, share = other - mean, m / (n + m)
    return n + m, mean + gap * share, squares + more + gap * gap * (n * share)


def variance(
    x: Any, axis: Axis = None, dtype: Any = None, ddof: float = 0, keepdims: bool = False,
    *, by: Any = None, num_groups: Any = None,
) -> Any:  # fmt: skip
    """The mean squared deviation, over a count less `ddof`, as NumPy's `var`.

    It is worked out in float64 by merging (count, mean, squares), so a large mean costs no digits.
    """
    x, keys = as_tensor(x), {"by": by, "num_groups": num_groups}

    def of_reals(part: Tensor) -> Any:
        wide = maths.cast(part, FLOAT64)
        moments = (1.0, wide, maths.stop_gradient(wide - wide))  # An infinity makes it NaN.
        count, _, squares = reduction.reduce(moments, _merged, 0, axis, FLOAT64, keepdims, **keys)
        return squares / maths.maximum(maths.stop_gradient(count) - ddof, 0)

    result = of_reals(x.real) + of_reals(x.imag) if is_complex(x.dtype) else of_reals(x)
    return maths.cast(result, part_dtype(float_dtype(x.dtype)) if dtype is None else dtype)


def std(
    x: Any, axis: Axis = None, dtype: Any = None, ddof: float = 0, keepdims: bool = False,
    *, by: Any = None, num_groups: Any = None,
) -> Any:  # fmt: skip
    """The standard deviation: the square root of `variance`."""
    x = as_tensor(x)
    squared = variance(x, axis, FLOAT64, ddof, keepdims, by=by, num_groups=num_groups)
    # As for `abs`, the gradient at 0 is 0, where the root's own is infinite.
    root = maths.where(squared == 0, 0, maths.sqrt(maths.where(squared == 0, 1, squared)))
    return maths.cast(root, part_dtype(float_dtype(x.dtype)) if dtype is None else dtype)


def logsumexp(x: Any, axis: Axis = None, keepdims: bool = False) -> Any:
    """log(sum(exp(x))), without overflow. Integers give float64.

    Where every element is -inf, or there is none, it is -inf and its gradient is 0.
    """
    tensor = as_tensor(x)
    axes, dtype = as_axes(axis, tensor.ndim), float_dtype(tensor.dtype)
    wide = maths.cast(tensor, dtypes.carry_dtype(dtype))

    def shift(top: Scalar) -> Any:
        return maths.stop_gradient(maths.where(maths.isfinite(top), top, 0))

    def logarithm(total: Scalar, top: Scalar) -> Any:
        return maths.cast(maths.where(total == 0, -np.inf, maths.log(total) + shift(top)), dtype)

    top = reduction.reduce(wide, maths.maximum, -np.inf, axes)
    weights = apply(lambda v, top: maths.exp(v - shift(top)), (wide, expand_dims(top, axes)))
    result = apply(logarithm, (reduction.sum(weights, axes), top))
    return expand_dims(result, axes) if keepdims else result


def any(x: Any, axis: Axis = None, keepdims: bool = False) -> Any:
    """Whether some element is nonzero. NaN counts, and an empty axis gives False."""
    truth = maths.cast(as_tensor(x), BOOL)
    return reduction.reduce(truth, maths.logical_or, False, axis, keepdims=keepdims)


def all(x: Any, axis: Axis = None, keepdims: bool = False) -> Any:
    """Whether every element is nonzero. NaN counts, and an empty axis gives True."""
    truth = maths.cast(as_tensor(x), BOOL)
    return reduction.reduce(truth, maths.logical_and, True, axis, keepdims=keepdims)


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
