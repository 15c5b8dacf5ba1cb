"""Choosing elements by their values: searching, sorting, and selecting by a mask."""

from collections.abc import Callable
from typing import Any

import numpy as np

from topi.computes.axes import compute
from topi.computes.elementwise import complexes, maps, maths
from topi.computes.elementwise.maps import apply, as_tensor, broadcast_shapes, broadcast_to
from topi.computes.elementwise.promotion import convert
from topi.computes.loops import make_loop, measured
from topi.computes.loops.monoid import spread
from topi.computes.shapes import along, views
from topi.errors import BoundsError, TraceError, TypeInferenceError
from topi.ir import Compact, Dim, Ordering, Scalar, Tensor, as_axis, scalar, sizes, trace
from topi.ir.dtypes import BOOL, carry_dtype, is_float, is_integer
from topi.ir.loops import Tensors, Values, in_a_step
from topi.util import trees

_SAMPLE = 32  # One query in this many is searched for in the whole row.
_NEAR = 4096  # For a wider range the whole row is searched, as its first probes are in cache.


def searchsorted(a: Any, v: Any, side: str = "left") -> Tensor:
    """The int64 positions at which `v` would keep the ascending `a` in order. NaN is greatest.

    If `a` has several rows, along its last axis, those of `v` broadcast against them.
    """
    rows, values = as_tensor(a), as_tensor(v)
    if side not in ("left", "right"):
        raise TypeInferenceError(f"side: expected 'left' or 'right', got {side!r}")
    if not rows.ndim or (rows.ndim > 1 and not values.ndim):
        name, x = ("v", values) if rows.ndim else ("a", rows)
        raise TypeInferenceError(f"{name}: expected rank 1 or more, got {x.type}")
    complexes.require_order("searchsorted", rows.dtype, values.dtype)
    n, shape = rows.shape[-1], values.shape
    if rows.ndim > 1:
        shape = (*broadcast_shapes(rows.shape[:-1], shape[:-1]), shape[-1])

    def places(values: Tensor, low: Tensor, high: Tensor) -> Tensor:
        def is_before(position: Scalar, operands: Values) -> Any:
            value, *at = operands
            probe = rows.read((*at, position), "unchecked")
            return _precedes(probe, value) if side == "left" else ~_precedes(value, probe)

        at = (along.positions(rows.ndim, k, m) for k, m in enumerate(rows.shape[:-1]))
        return bisect(is_before, low, high, [values, *at], n)

    values = broadcast_to(values, shape)
    ends = as_tensor(scalar.ZERO), as_tensor(scalar.of_size(n))
    if not shape:
        return places(values, *ends)
    # A query that lies between two samples of the queries is searched only between their places.
    axis, m = len(shape) - 1, shape[-1]
    at = along.positions(len(shape), axis, (m + _SAMPLE - 1) // _SAMPLE) * _SAMPLE
    samples = along.gather(values, at, axis)
    known, own = places(samples, *ends), along.positions(len(shape), axis, m) // _SAMPLE
    around = own, maths.minimum(own + 1, at.shape[axis] - 1)
    below, above = (along.gather(samples, k, axis) for k in around)
    low, high = (along.gather(known, k, axis) for k in around)
    is_outside = apply(_precedes, [values, below]) | apply(_precedes, [above, values])
    is_far = is_outside | (high - low > _NEAR)
    return places(values, maths.where(is_far, ends[0], low), maths.where(is_far, ends[1], high))


def bisect(
    is_before: Callable[[Scalar, Values], Any], low: Tensor, high: Tensor, operands: Tensors, n: Dim
) -> Tensor:
    """The first position from `low` for which `is_before(position, operands)` is false, or `high`.

    The tensors broadcast together, and `high` is at most `n`. Each search ends as soon as it can.
    """
    shape = broadcast_shapes(low.shape, high.shape, *(x.shape for x in operands))
    steps = (along.bit_length(n), *shape)

    def step(state: Values, element: Values) -> tuple[Values, Values]:
        first, count, _ = state
        half = count >> 1
        probe = maths.minimum(first + half, scalar.of_size(n) - 1)
        onward = is_before(probe, element) & (count > 0)
        left = maths.where(onward, count - half - 1, half)
        update = [maths.where(onward, first + half + 1, first), left, left <= 0]
        return scalar.rewrite(update), ()

    start = [broadcast_to(x, shape) for x in (low, high - low, False)]
    elements = [broadcast_to(x, steps) for x in operands]
    return make_loop(step, start, elements, steps, 0, on_scalars=True, finished=2).output()


def _precedes(a: Scalar, b: Scalar) -> Any:
    return (a < b) | (maths.isnan(b) & ~maths.isnan(a))


def argsort(x: Any, axis: int | None = -1) -> Tensor:
    """The int64 positions that sort `x` along `axis`, or flattened. Stable, with NaN last."""
    keys, axis = sort_keys(x, axis)
    return Ordering.of(keys, axis, keys.shape[axis]).output()


def sort_keys(x: Any, axis: int | None) -> tuple[Tensor, int]:
    """Signed integers in the order of `x`, flattened if `axis` is None, and the axis to sort."""
    tensor = as_tensor(x)
    complexes.require_order("argsort", tensor.dtype)
    tensor = views.reshape(tensor, tensor.size) if axis is None else tensor
    return apply(_rank, [tensor]), as_axis(axis or 0, tensor.ndim)


def topk(x: Any, k: Any, axis: int = -1, largest: bool = True) -> tuple[Tensor, Tensor]:
    """The `k` greatest or least elements along `axis`, in that order, and their int64 positions.

    Of equal ones the earlier comes first, and NaN is greatest.
    """
    tensor = as_tensor(x)
    complexes.require_order("topk", tensor.dtype)
    axis = as_axis(axis, tensor.ndim)
    count = maps.checked_size("k", k)
    trace.require(count, "<=", tensor.shape[axis], "k: {} is more than the length of the axis, {}")
    keys = apply(lambda value: ~_rank(value) if largest else _rank(value), [tensor])
    chosen = Ordering.of(keys, axis, count).output()
    return along.gather(tensor, chosen, axis), chosen


def _rank(x: Scalar) -> Any:
    """Map `x` to a signed integer that sorts in the same order as `x`, with NaN last."""
    if x.dtype.kind == "i":
        return x
    if not is_float(x.dtype):
        signed = np.dtype(f"i{x.dtype.itemsize}")
        return scalar.cast(x, signed) ^ np.iinfo(signed).min
    wide = scalar.cast(x, carry_dtype(x.dtype))
    signed = np.dtype(f"i{wide.dtype.itemsize}")
    bits, top = scalar.make("bitcast", wide, dtype=signed), np.iinfo(signed).max
    return maths.where(maths.isnan(wide), top, maths.where(bits < 0, -(bits & top), bits))


def compact(mask: Any, data: Any, *, size: Any = None, fill_value: Any = 0) -> Any:
    """The elements of `data` (a tensor or a tuple) where `mask` holds, in row-major order.

    The results are 1-D and share one data-dependent length, which later stages can use. With `size`
    they have that length instead: cut short, or padded with `fill_value`.
    """
    if as_tensor(mask).dtype != BOOL:
        raise TypeInferenceError(f"mask: expected a bool tensor, got {as_tensor(mask).dtype}")
    structure = trees.structure(data)
    tensors = [as_tensor(x) for x in (mask, *trees.leaves(data))]
    shape = broadcast_shapes(*(x.shape for x in tensors))
    flat = [views.reshape(broadcast_to(x, shape), sizes.product(shape)) for x in tensors]
    capacity = None if size is None else maps.checked_shape([size])[0]
    count, *columns = Compact.of(flat[0], tuple(flat[1:]), capacity).outputs
    if capacity is not None:
        fills = spread(fill_value, structure, "fill_value")
        fills = [convert(maps.as_scalar(fill), x.dtype) for fill, x in zip(fills, columns)]
        columns = along.choose(along.positions(1, 0, capacity) < count, columns, fills)
    return trees.unflatten(structure, columns)


def as_size(value: Any) -> Dim:
    """The 0-d integer tensor `value` as a size, for a slice, `reshape`, `full` or `topk`.

    The host waits for the value between two kernels. If it is negative, that raises `BoundsError`.
    """
    x = as_tensor(value)
    if x.ndim or not is_integer(x.dtype):
        raise TypeInferenceError(f"as_size: expected one integer, got a {x.type}")
    x = views.as_index(x)
    if (known := scalar.as_size(scalar.with_weak(x.at(()), False))) is not None:
        return maps.checked_size("as_size", known)
    if in_a_step([x]):
        raise TraceError("as_size: a step's sizes are fixed; use a ragged reduce_axis, or a mask")
    return measured(along.provided(x >= 0, maths.maximum(x, 0), "as_size: expected 0 or more"))


def index(x: Tensor, key: tuple[Any, ...]) -> Any:
    """`x[key]`, where a bool tensor stands for the positions at which it holds, as in NumPy."""
    items: list[Any] = []
    for item in key:
        has_axes = isinstance(item, Tensor | np.ndarray) and item.ndim
        if not has_axes or item.dtype != BOOL or any(other is ... for other in items):
            items.append(item)
            continue
        lengths = x.shape[sum(other is not None for other in items) :]
        for n, own in zip(lengths, item.shape):
            trace.require(n, "==", own, "expected a mask of length {}, got {}", BoundsError)
        items += compact(item, compute(item.shape, lambda *at: at))
    return views.index(x, tuple(items))
