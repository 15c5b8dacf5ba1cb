"""Sizes that depend on data: `compact`, which selects elements by a mask, and `as_size`."""

from typing import Any

import numpy as np

from topi.computes.axes import compute
from topi.computes.elementwise import maps, maths
from topi.computes.elementwise.promotion import convert
from topi.computes.loops.modifiers import measured
from topi.computes.loops.monoid import spread
from topi.computes.shapes import along, views
from topi.errors import BoundsError, TraceError, TypeInferenceError
from topi.ir import Dim, Tensor, scalar, sizes, trace
from topi.ir.dtypes import BOOL, is_integer
from topi.ir.loops import in_a_step
from topi.ir.stages import Compact
from topi.util import trees


def compact(mask: Any, data: Any, *, size: Any = None, fill_value: Any = 0) -> Any:
    """The elements of `data` (a tensor or a tuple) where `mask` holds, in row-major order.

    The results are 1-D and share one data-dependent length, which later stages can use. With `size`
    they have that length instead: cut short, or padded with `fill_value`.
    """
    if maps.as_tensor(mask).dtype != BOOL:
        raise TypeInferenceError(f"mask: expected a bool tensor, got {maps.as_tensor(mask).dtype}")
    structure = trees.structure(data)
    tensors = [maps.as_tensor(x) for x in (mask, *trees.leaves(data))]
    shape = maps.broadcast_shapes(*(x.shape for x in tensors))
    flat = [views.reshape(maps.broadcast_to(x, shape), sizes.product(shape)) for x in tensors]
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
    x = maps.as_tensor(value)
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
