"""Searching, ordering and choosing along an axis: `searchsorted` and `topk`."""

from typing import Any

import numpy as np

from topi.computes.elementwise import complexes, maths
from topi.computes.elementwise.maps import (
    apply,
    as_tensor,
    broadcast_shapes,
    broadcast_to,
    checked_size,
    mapped,
    zeros,
)
from topi.computes.loops.bodies import make_loop
from topi.computes.loops.carry import carry_dtype
from topi.computes.shapes import along
from topi.errors import TypeInferenceError
from topi.ir import scalar, trace
from topi.ir.dtypes import INT64, is_float
from topi.ir.loops import Values
from topi.ir.scalar import Scalar
from topi.ir.stages import Ordering
from topi.ir.tensor import Tensor
from topi.ir.types import as_axis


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
    steps = (along.bit_length(n), *shape)

    def row(k: int) -> Tensor:
        own = along.positions(rows.ndim, k, rows.shape[k])
        return broadcast_to(own, steps)

    # Step t halves the (n >> t) + 1 answers that are left.
    halves = mapped(steps, lambda at: ((scalar.of_size(n) >> scalar.of_size(at[0])) + 1) >> 1)
    elements = (halves, broadcast_to(values, steps), *map(row, range(rows.ndim - 1)))

    def step(state: Values, element: Values) -> tuple[Values, Values]:
        (low,), (half, value, *at) = state, element
        probe = rows.read((*at, maths.maximum(low + half - 1, 0)), "unchecked")
        onward = _precedes(probe, value) if side == "left" else ~_precedes(value, probe)
        return scalar.rewrite([maths.where(onward, low + half, low)], scalar.rebuild), ()

    return make_loop(step, [zeros(shape, INT64)], elements, steps, 0, on_scalars=True).output()


def _precedes(a: Scalar, b: Scalar) -> Any:
    return (a < b) | (maths.isnan(b) & ~maths.isnan(a))


def topk(x: Any, k: Any, axis: int = -1, largest: bool = True) -> tuple[Tensor, Tensor]:
    """The `k` greatest or least elements along `axis`, in that order, and their int64 positions.

    Of equal ones the earlier comes first, and NaN is greatest.
    """
    tensor = as_tensor(x)
    complexes.require_order("topk", tensor.dtype)
    axis = as_axis(axis, tensor.ndim)
    count = checked_size("k", k)
    trace.require(count, "<=", tensor.shape[axis], "k: {} is more than the length of the axis, {}")
    keys = apply(lambda value: ~_rank(value) if largest else _rank(value), [tensor])
    chosen = Ordering.of(keys, axis, count).output()
    return along.gather(tensor, chosen, axis), chosen


def _rank(x: Scalar) -> Any:
    """A signed integer that orders as `x` does, with NaN last."""
    if x.dtype.kind == "i":
        return x
    if not is_float(x.dtype):
        signed = np.dtype(f"i{x.dtype.itemsize}")
        return scalar.cast(x, signed) ^ np.iinfo(signed).min
    wide = scalar.cast(x, carry_dtype(x.dtype))
    signed = np.dtype(f"i{wide.dtype.itemsize}")
    bits, top = scalar.make("bitcast", wide, dtype=signed), np.iinfo(signed).max
    return maths.where(maths.isnan(wide), top, maths.where(bits < 0, -(bits & top), bits))
