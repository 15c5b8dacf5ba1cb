"""Converters for ONNX's operators whose data choose the elements: gathers, scatters and sorts.

Each scatter is `scatter` along one axis, once the other axes are merged.
"""

import math
from typing import Any

from opdef import ops
from opdef.interop.onnx.node import Node, along, arange, cast, converts, formulas, full
from opdef.interop.onnx.shapes import positions
from topi.errors import AttrError, AxisError, TypeInferenceError, UnsupportedError
from topi.ir.dtypes import is_float
from topi.ir.types import ANY, as_axis

_REDUCE: dict[str, Any] = {"none": None, "add": "add", "mul": "multiply"}
_REDUCE |= {"max": "maximum", "min": "minimum"}

formulas(
    Gather=lambda node, x, indices, axis: ops.take(x, indices, axis),
    TopK=lambda node, x, k, *, axis, largest=1, sorted=1: tuple(
        ops.topk(x, node.number(k, "k", symbolic=True), axis, bool(largest))
    ),
    NonZero=lambda node, x: ops.nonzero(x).T,
    Compress=lambda node, x, condition, axis=None: ops.take(x, ops.nonzero(condition)[:, 0], axis),
)


@converts("GatherElements")
def gather_elements(node: Node, x: Any, indices: Any, axis: int) -> Any:
    """Gather as `take_along_axis` does, but `indices` may be smaller than `x`, not broadcast."""
    if indices.ndim != x.ndim:
        raise TypeInferenceError(f"indices: expected rank {x.ndim}, got {indices.ndim}")
    axis = as_axis(axis, x.ndim)
    return x[tuple(indices if k == axis else positions(indices, k) for k in range(x.ndim))]


@converts("GatherND")
def _gather_nd(node: Node, x: Any, indices: Any, batch_dims: int = 0) -> Any:
    depth = node.number(ops.shape_of(indices)[-1], "the last size of indices")
    if not 1 <= depth <= x.ndim - batch_dims:
        raise UnsupportedError(f"{depth} indices each into {x.ndim - batch_dims} axes")
    columns = [indices[..., k] for k in range(depth)]
    return x[(*(positions(columns[0], k) for k in range(batch_dims)), *columns)]


@converts("Unique")
def _unique(node: Node, x: Any, sorted: int, axis: int | None = None) -> Any:
    if axis is not None and (as_axis(axis, x.ndim), x.ndim) != (0, 1):
        raise UnsupportedError("unique slices along an axis")
    return tuple(ops.unique(x, bool(sorted), return_counts=node.num_outputs > 3))


@converts("OneHot")
def _one_hot(node: Node, indices: Any, depth: Any, values: Any, axis: int) -> Any:
    depth = cast(depth, "int64")
    classes = arange(node.number(depth, "depth", symbolic=True))
    at = ops.expand_dims(cast(indices, "int64"), axis)
    if node.version >= 11:
        at = ops.where(at < 0, at + ops.reshape(depth, ()), at)
    return ops.where(ops.equal(at, along(classes, axis, at.ndim)), values[1], values[0])


@converts("ReverseSequence")
def _reverse_sequence(node: Node, x: Any, lengths: Any, batch_axis: int, time_axis: int) -> Any:
    lengths = node.sequence_lens(lengths, x, time_axis)
    time, length = positions(x, time_axis), along(lengths, batch_axis, x.ndim)
    return ops.take_along_axis(x, ops.where(time < length, length - 1 - time, time), time_axis)


def _scattered(x: Any, at: Any, updates: Any, axis: int, reduction: str) -> Any:
    if reduction in _REDUCE:
        return ops.scatter(x, at, updates, axis, _REDUCE[reduction])
    if reduction != "mean":
        raise AttrError(f"reduction: expected {', '.join(_REDUCE)} or mean, got {reduction!r}")
    # Each term is divided first, so that no total overflows.
    wide = "float64" if is_float(x.dtype) else "uint64" if x.dtype.kind == "u" else "int64"
    counts = ops.scatter(ops.ones_like(x, wide), at, 1, axis, "add")

    def total(part: Any) -> Any:
        shares = part(cast(updates, wide), ops.take_along_axis(counts, at, axis))
        return ops.scatter(part(cast(x, wide), counts), at, shares, axis, "add")

    if is_float(x.dtype):
        return cast(total(ops.divide), x.dtype)
    return cast(total(ops.floor_divide) + total(ops.remainder) // counts, x.dtype)


def _numbered(shape: Any) -> Any:
    """Return 0, 1, 2, ... in `shape`. A gather from it checks indices and makes them flat."""
    return ops.reshape(arange(math.prod(shape)), shape)


@converts("ScatterElements", "Scatter")
def _scatter_elements(
    node: Node, x: Any, indices: Any, updates: Any, axis: int, reduction: str = "none"
) -> Any:
    """Convert ScatterElements: put `updates` in `x` at `indices`, which may be smaller than `x`."""
    axis, shape = as_axis(axis, x.ndim), node.shape(x)
    if [*indices.shape[:axis], shape[axis], *indices.shape[axis + 1 :]] == shape:
        return _scattered(x, indices, updates, axis, reduction)
    at = gather_elements(node, _numbered(shape), indices, axis)
    flat = _scattered(x.reshape(-1), at.reshape(-1), updates.reshape(-1), 0, reduction)
    return flat.reshape(shape)


@converts("ScatterND")
def _scatter_nd(node: Node, x: Any, indices: Any, updates: Any, reduction: str = "none") -> Any:
    depth = node.number(ops.shape_of(indices)[-1], "the last size of indices")
    shape = node.shape(x)
    if depth > x.ndim or updates.ndim != indices.ndim - 1 + x.ndim - depth:
        raise TypeInferenceError(f"cannot put {updates.shape} at {indices.shape} in {x.shape}")
    at = ops.sum(indices, -1, "int64")  # With no index, each update is of the whole.
    if depth:
        at = _numbered(shape[:depth])[tuple(indices[..., k] for k in range(depth))]
    rows, rest = math.prod(shape[:depth]), math.prod(shape[depth:])
    at = at.reshape(-1, 1)
    updates = updates.reshape(-1 if at.shape[0] is ANY else at.shape[0], rest)
    return _scattered(x.reshape(rows, rest), at, updates, 0, reduction).reshape(shape)


@converts("TensorScatter")
def _tensor_scatter(
    node: Node, cache: Any, update: Any, starts: Any = None, *, axis: int, mode: str
) -> Any:
    if mode not in ("linear", "circular"):
        raise AttrError(f"mode: expected linear or circular, got {mode!r}")
    if not (axis := as_axis(axis, cache.ndim)):
        raise AxisError("axis: expected one after the batch's, got 0")
    at = ops.expand_dims(positions(update, axis), tuple(range(axis)))
    at = at if starts is None else at + along(starts, 0, cache.ndim)
    at = at % ops.shape_of(cache)[axis] if mode == "circular" else at
    return ops.scatter(cache, at, update, axis)


@converts("MaxUnpool", more=("kernel_shape", "strides", "pads"))
def _max_unpool(node: Node, x: Any, indices: Any, output_shape: Any = None, **sliding: Any) -> Any:
    kernel_shape, dims = sliding["kernel_shape"], node.shape(x)
    rank = len(kernel_shape)
    strides, pads = sliding.get("strides") or (1,) * rank, sliding.get("pads") or (0,) * 2 * rank
    if (x.ndim, len(strides), len(pads)) != (rank + 2, rank, 2 * rank):
        raise AttrError(f"expected rank {rank + 2}, {rank} strides and {2 * rank} pads")
    sides = zip(dims[2:], strides, kernel_shape, pads, pads[rank:])
    shape = [*dims[:2], *((n - 1) * stride + size - a - b for n, stride, size, a, b in sides)]
    if output_shape is not None:
        shape = list(node.numbers(output_shape, "output_shape", symbolic=True))
    zeros = full((math.prod(shape),), 0, x.dtype)
    return ops.scatter(zeros, indices.reshape(-1), x.reshape(-1)).reshape(shape)
