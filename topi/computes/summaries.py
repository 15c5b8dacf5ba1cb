"""Reductions that are spelled with `reduce` and a map: `logsumexp`, `any` and `all`."""

from typing import Any

import numpy as np

from topi.computes.elementwise import maths
from topi.computes.elementwise.maps import apply, as_tensor
from topi.computes.loops import reduction
from topi.computes.loops.reduction import Axis
from topi.computes.shapes.views import expand_dims
from topi.ir.dtypes import BOOL, FLOAT32, FLOAT64, is_float, is_half
from topi.ir.scalar import Scalar
from topi.ir.types import as_axes


def logsumexp(x: Any, axis: Axis = None, keepdims: bool = False) -> Any:
    """log(sum(exp(x))), without overflow. Integers give float64.

    Where every element is -inf, or there is none, it is -inf and its gradient is 0.
    """
    tensor = as_tensor(x)
    axes, dtype = as_axes(axis, tensor.ndim), tensor.dtype if is_float(tensor.dtype) else FLOAT64
    wide = maths.cast(tensor, FLOAT32 if is_half(dtype) else dtype)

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
