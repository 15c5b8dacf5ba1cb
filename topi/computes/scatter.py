"""`x.at[index]`, `scatter` and `bincount`, which are reductions by key."""

from typing import Any

import numpy as np

from topi.computes.elementwise import apply, as_tensor, broadcast_to, maps, maths, zeros
from topi.computes.elementwise.promotion import convert
from topi.computes.loops import Binop, modifiers, reduction
from topi.computes.shapes import along
from topi.computes.shapes.views import as_index, reshape
from topi.errors import TypeInferenceError, blaming
from topi.ir import DType, Map, Scalar, Shape, Tensor, as_axis, ranges, scalar, sizes, trace
from topi.ir.dtypes import BOOL, FLOAT64, INT64, carry_dtype, is_complex, is_float
from topi.ir.scalar import ZERO, at_least_zero, of_size

_OPERATIONS = (None, "add", "multiply", "maximum", "minimum")


def update(
    x: Any, key: Any, values: Any, operation: str | None = None, mode: str = "raise"
) -> Tensor:
    """`x.at[key].set(values)`, or with an `operation` such as "add", `x.at[key].add(values)`."""
    if mode not in ("raise", "drop"):
        raise TypeInferenceError(f"mode: expected 'raise' or 'drop', got {mode!r}")
    tensor, items = as_tensor(x), key if isinstance(key, tuple) else (key,)
    view = tensor[items if any(item is ... for item in items) else (*items, ...)].stage
    distinct = not any(isinstance(item, list | tuple) or getattr(item, "ndim", 0) for item in items)
    carry = carry_dtype(tensor.dtype) if operation == "add" and not distinct else None
    message = "an index is out of range in x.at[...]; mode='drop' leaves out such updates"
    options = {"operation": operation, "distinct": distinct, "message": message * (mode == "raise")}
    return _combined(tensor, view, as_tensor(values), carry, **options)


def scatter(x: Any, indices: Any, updates: Any, axis: int = 0, reduce: str | None = None) -> Tensor:
    """x with `updates` put at `indices` along `axis`: the inverse of `take_along_axis`.

    `reduce` combines them with what is there, in order. With None the last one wins. `indices` have
    the rank of x and broadcast to its other axes, and `updates` broadcast to them. A negative index
    counts from the end. One that is out of range raises, before anything is written.
    Integer `updates` need a dtype that fits in the dtype of x.
    """
    tensor, index = as_tensor(x), as_index(_indices(indices))
    if reduce not in _OPERATIONS:
        raise TypeInferenceError(f"reduce: expected one of {list(_OPERATIONS)}, got {reduce!r}")
    axis = as_axis(axis, tensor.ndim)
    if index.ndim != tensor.ndim:
        raise TypeInferenceError(f"indices: expected rank {tensor.ndim}, got {index.ndim}")
    with blaming("indices"):
        broadcast_to(index, along.replaced(tensor.shape, axis, index.shape[axis]))
    wrapped = maths.where(index < 0, index + tensor.shape[axis], index)
    view = along.gather(tensor, wrapped, axis, "checked").stage
    carry = FLOAT64 if reduce in ("add", "multiply") and is_float(tensor.dtype) else None
    message = "indices: one is out of range for the axis"
    return _combined(tensor, view, as_tensor(updates), carry, operation=reduce, message=message)


def _combined(x: Tensor, view: Any, values: Tensor, carry: DType | None, **options: Any) -> Tensor:
    """Check `values`, and combine them in the dtype `carry` with what the map `view` reads of x."""
    if is_float(values.dtype) and not is_float(x.dtype) and not sizes.same(values.size, 0):
        raise TypeInferenceError(
            f"updates: {values.dtype} would lose its fractions in {x.dtype}; cast one of them"
        )
    integers = not (is_float(x.dtype) or is_float(values.dtype) or values.type.weak)
    if integers and not np.can_cast(values.dtype, x.dtype):
        raise TypeInferenceError(
            f"updates: a value of {values.dtype} may not fit {x.dtype}; cast one of them"
        )
    if is_complex(x.dtype) and options["operation"] in (None, "add"):
        carry, both = carry and FLOAT64, (maths.real, maths.imag)
        parts = (_combined(f(x), view, f(values), carry, **options) for f in both)
        return maths.from_parts(*parts)  # type: ignore[no-any-return]
    if is_complex(x.dtype) or is_complex(values.dtype):
        raise TypeInferenceError("complex updates go into a complex x, and replace or add")
    with blaming("updates"):
        values = broadcast_to(apply(lambda v: convert(v, x.dtype), [values]), view.shape)
    return scattered(x, view.body, values, carry or x.dtype, **options)


def scattered(
    x: Tensor,
    read: Scalar,
    values: Tensor,
    carry: DType,
    operation: str | None,
    distinct: bool = False,
    message: str = "",
) -> Tensor:
    """`x` with `values` combined, in the dtype `carry`, into the elements that `read` takes.

    `read` is a formula of the indices of `values`, and is `distinct` if it takes no element twice.
    A position that is out of range is left out, or else raises `BoundsError(message)`.
    """
    at, most = ranges.indices(values.shape), min(x.ndim, values.ndim)

    def straight(k: int) -> bool:
        return read.args[k] is of_size(at[k]) and sizes.same(x.shape[k], values.shape[k])

    lead = next((k for k in range(most) if not straight(k)), most)
    trail = next((k for k in range(most - lead) if not straight(-1 - k)), most - lead)

    def merged(dims: Shape) -> Shape:
        end = len(dims) - trail
        return (*dims[:lead], sizes.product(dims[lead:end]), *dims[end:])

    key, inside = _flat(read, slice(lead, x.ndim - trail), x.shape, values.shape)
    if message and inside is not scalar.TRUE:
        is_empty = at_least_zero(-values.size)
        allowed = along.unbroadcast(Map.of(values.shape, inside | is_empty).output())
        checks = along.provided(allowed, zeros(allowed.shape, INT64), message)
        # The sum is 0. Its kernel raises before the next one starts.
        key += reduction.sum(checks).at(()) if inside.free else maps.broadcast_read(checks, at)
    keys = Map.of(values.shape, key).output()
    keys = along.unbroadcast(keys, *range(lead, values.ndim - trail))
    distinct |= sizes.same(merged(values.shape)[lead], 1)
    carry = x.dtype if distinct else carry
    start, terms = (reshape(y, merged(y.shape)).astype(carry) for y in (x, values))
    if isinstance(x.stage, Map) and x.stage.body.op == "const":  # Lowering looks for an identity.
        start = broadcast_to(scalar.cast(x.stage.body, carry), start.shape)
    binop = Binop(
        lambda early, late: [getattr(maths, operation)(*early, *late)] if operation else late,
        products=(0,) * (operation == "multiply" and is_float(carry)),
        widened=(0,) * (operation == "add" and carry == FLOAT64 != x.dtype),
    )
    keys = reshape(keys, merged(keys.shape))
    (found,) = binop.by_key([terms], [start], lead, keys, distinct=distinct, dtypes=(x.dtype,))
    return reshape(found, x.shape)


def _flat(read: Scalar, axes: slice, shape: Shape, domain: Shape) -> tuple[Scalar, Scalar]:
    """Return `read`'s flat position on `axes`, negative if out of range, and an in-range test."""
    extents, lengths = ranges.extents_of(domain), shape[axes]
    known, unknown, inside = ZERO, ZERO, scalar.TRUE
    for k, (position, n) in enumerate(zip(read.args[axes], lengths)):
        index, term = scalar.as_size(position), position * of_size(sizes.product(lengths[k + 1 :]))
        if read.mode == "unchecked" or (index is not None and ranges.in_range(index, n, extents)):
            known += term  # Outside the test, so that a kernel sees which elements are neighbours.
        else:
            unknown, inside = unknown + term, inside & (position >= 0) & (position < of_size(n))
    return known + maths.where(inside, unknown, of_size(-sizes.product(lengths))), inside


def _indices(given: Any) -> Tensor:
    """Indices as a tensor. An empty list, which NumPy makes float64, becomes int64."""
    x = as_tensor(given)
    if is_float(x.dtype):
        trace.require(0, "==", x.size, f"expected integers, got {x.dtype}")
    return x.astype(INT64 if is_float(x.dtype) else x.dtype)


def bincount(x: Any, weights: Any = None, minlength: Any = 0) -> Tensor:
    """How often each integer from 0 up occurs in the 1-D x, or the float64 sum of its `weights`.

    The length is one more than the greatest, and at least `minlength`. A negative one raises.
    """
    given = _indices(x)
    if given.ndim != 1:
        raise TypeInferenceError(f"x: expected rank 1, got {given.type}")
    minlength = maps.checked_size("minlength", minlength)
    keys = as_index(maths.cast(given, INT64) if given.dtype == BOOL else given)
    in_range = (keys >= 0) & (keys < 2**62)
    checked = along.provided(in_range, keys, "x: a value is negative, or too large")
    length = modifiers.measured(reduction.reduce(checked, maths.maximum, -1) + 1)
    terms = broadcast_to(1, keys.shape) if weights is None else as_tensor(weights)
    if terms.ndim != 1 or is_complex(terms.dtype):
        raise TypeInferenceError(f"weights: expected real numbers of rank 1, got {terms.type}")
    trace.require(keys.size, "==", terms.size, "weights: expected length {}, got {}")
    value = [maths.cast(broadcast_to(terms, keys.shape), INT64 if weights is None else FLOAT64)]
    start = [zeros((ranges.maximum(length, minlength),), value[0].dtype)]
    return Binop.plain("add").by_key(value, start, 0, keys)[0]
