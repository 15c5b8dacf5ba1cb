"""`scatter` and `bincount`, which are reductions by key."""

from typing import Any

import numpy as np

from topi.computes.elementwise import maths
from topi.computes.elementwise.maps import apply, as_tensor, broadcast_to, checked_size, zeros
from topi.computes.elementwise.promotion import convert
from topi.computes.loops import modifiers, reduction
from topi.computes.loops.algebra import Binop
from topi.computes.loops.monoid import Monoid
from topi.computes.shapes import along
from topi.computes.shapes.views import as_index
from topi.errors import TypeInferenceError, blaming
from topi.ir import ranges, sizes, trace
from topi.ir.dtypes import BOOL, FLOAT64, INT64, is_complex, is_float
from topi.ir.scalar import at_least_zero
from topi.ir.tensor import Tensor
from topi.ir.types import as_axis

_BINOPS = {
    None: lambda early, late: late,
    "add": maths.add,
    "multiply": maths.multiply,
    "maximum": maths.maximum,
    "minimum": maths.minimum,
}


def scatter(x: Any, indices: Any, updates: Any, axis: int = 0, reduce: str | None = None) -> Tensor:
    """x with `updates` put at `indices` along `axis`: the inverse of `take_along_axis`.

    `reduce` combines them with what is there, in order. With None the last one wins. `indices` have
    the rank of x and broadcast to its other axes, and `updates` broadcast to them. A negative index
    counts from the end. One that is out of range raises, before anything is written.
    Integer `updates` need a dtype that fits in the dtype of x.
    """
    tensor, values, index = as_tensor(x), as_tensor(updates), as_index(_indices(indices))
    if reduce not in _BINOPS:
        raise TypeInferenceError(f"reduce: expected one of {list(_BINOPS)}, got {reduce!r}")
    axis = as_axis(axis, tensor.ndim)
    if index.ndim != tensor.ndim:
        raise TypeInferenceError(f"indices: expected rank {tensor.ndim}, got {index.ndim}")
    if is_float(values.dtype) and not is_float(tensor.dtype) and not sizes.same(values.size, 0):
        raise TypeInferenceError(
            f"updates: {values.dtype} would lose its fractions in {tensor.dtype}; cast one of them"
        )
    integers = not (is_float(tensor.dtype) or is_float(values.dtype) or values.type.weak)
    if integers and not np.can_cast(values.dtype, tensor.dtype):
        raise TypeInferenceError(
            f"updates: a value of {values.dtype} may not fit {tensor.dtype}; cast one of them"
        )
    if is_complex(tensor.dtype) and reduce in (None, "add"):
        parts = (
            scatter(f(tensor), index, f(values), axis, reduce) for f in (maths.real, maths.imag)
        )
        return maths.from_parts(*parts)  # type: ignore[no-any-return]
    if is_complex(tensor.dtype) or is_complex(values.dtype):
        raise TypeInferenceError("complex updates go into a complex x, with reduce=None or 'add'")
    n, shape = tensor.shape[axis], along.replaced(tensor.shape, axis, index.shape[axis])
    inside = ((index >= -n) & (index < n)) | at_least_zero(-sizes.product(shape))
    checked = along.provided(inside, index * 0, "indices: one is out of range for the axis")
    # The sum is 0. Its kernel raises before the next one starts.
    keys = maths.where(index < 0, index + n, index) + reduction.sum(checked)
    monoid = Monoid.trace(tensor, _BINOPS[reduce], None)
    with blaming("updates"):
        values = broadcast_to(apply(lambda v: convert(v, tensor.dtype), [values]), shape)
    with blaming("indices"):
        keys = broadcast_to(keys, shape)
    (result,) = monoid.binop.by_key(monoid.carried([values]), monoid.elements, axis, keys)
    return maths.cast(result, tensor.dtype)  # type: ignore[no-any-return]


def _indices(given: Any) -> Tensor:
    """Indices as a tensor. An empty list, which NumPy makes float64, becomes int64."""
    x = as_tensor(given)
    if is_float(x.dtype):
        trace.require(0, "==", x.size, f"expected integers, got {x.dtype}")
    return maths.cast(x, INT64 if is_float(x.dtype) else x.dtype)  # type: ignore[no-any-return]


def bincount(x: Any, weights: Any = None, minlength: Any = 0) -> Tensor:
    """How often each integer from 0 up occurs in the 1-D x, or the float64 sum of its `weights`.

    The length is one more than the greatest, and at least `minlength`. A negative one raises.
    """
    given = _indices(x)
    if given.ndim != 1:
        raise TypeInferenceError(f"x: expected rank 1, got {given.type}")
    minlength = checked_size("minlength", minlength)
    keys = as_index(maths.cast(given, INT64) if given.dtype == BOOL else given)
    checked = along.provided(
        (keys >= 0) & (keys < 2**62), keys, "x: a value is negative, or too large"
    )
    length = modifiers.measured(reduction.reduce(checked, maths.maximum, -1) + 1)
    terms = broadcast_to(1, keys.shape) if weights is None else as_tensor(weights)
    if terms.ndim != 1 or is_complex(terms.dtype):
        raise TypeInferenceError(f"weights: expected real numbers of rank 1, got {terms.type}")
    trace.require(keys.size, "==", terms.size, "weights: expected length {}, got {}")
    value = [maths.cast(broadcast_to(terms, keys.shape), INT64 if weights is None else FLOAT64)]
    start = [zeros((ranges.maximum(length, minlength),), value[0].dtype)]
    return Binop.plain("add").by_key(value, start, 0, keys)[0]
