"""Converters for ONNX's operators whose data choose the elements."""

from typing import Any

from opdef import ops
from opdef.interop.onnx.node import Node, along, arange, cast, converts, positions
from topi.errors import TypeInferenceError, UnsupportedError
from topi.ir.types import as_axis


@converts("Gather")
def _gather(node: Node, x: Any, indices: Any, axis: int) -> Any:
    return ops.take(x, indices, axis)


@converts("GatherElements")
def gather_elements(node: Node, x: Any, indices: Any, axis: int) -> Any:
    """Unlike `take_along_axis`, the indices may be smaller than `x`, and never broadcast."""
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


@converts("NonZero")
def _nonzero(node: Node, x: Any) -> Any:
    return ops.nonzero(x).T


@converts("Compress")
def _compress(node: Node, x: Any, condition: Any, axis: int | None = None) -> Any:
    return ops.take(x, ops.nonzero(condition)[:, 0], axis)


@converts("Unique")
def _unique(node: Node, x: Any, sorted: int, axis: int | None = None) -> Any:
    if axis is not None and (as_axis(axis, x.ndim), x.ndim) != (0, 1):
        raise UnsupportedError("unique slices along an axis")
    return tuple(ops.unique(x, bool(sorted), return_counts=node.num_outputs > 3))


@converts("TopK")
def _top_k(node: Node, x: Any, k: Any, *, axis: int, largest: int = 1, sorted: int = 1) -> Any:
    return tuple(ops.topk(x, node.number(k, "k", symbolic=True), axis, bool(largest)))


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
