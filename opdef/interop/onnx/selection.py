"""Converters for ONNX's operators whose data choose the elements: gathers, scatters and sorts."""

from typing import Any

from opdef import ops
from opdef.definition.solver import agree
from opdef.interop.onnx.node import Node, along, arange, cast, converts, formulas
from opdef.interop.onnx.shapes import positions
from topi.computes.shapes.along import replaced
from topi.errors import AttrError, AxisError, TypeInferenceError, UnsupportedError
from topi.ir.dtypes import is_float
from topi.ir.types import as_axis

_REDUCE: dict[str, Any] = {"none": None, "add": "add", "mul": "multiply"}
_REDUCE |= {"max": "maximum", "min": "minimum"}

formulas(
    Gather=lambda node, x, indices, axis: ops.take(x, indices, axis),
    GatherElements=lambda node, x, indices, axis: x[_elements(x, indices, axis)],
    GatherND=lambda node, x, indices, batch_dims=0: x[None][_slices(node, indices, batch_dims)],
    TopK=lambda node, x, k, *, axis, largest=1, sorted=1: tuple(
        ops.topk(x, node.number(k, "k", symbolic=True), axis, bool(largest))
    ),
    NonZero=lambda node, x: ops.nonzero(x).T,
    Compress=lambda node, x, condition, axis=None: ops.take(x, ops.nonzero(condition)[:, 0], axis),
)


def _elements(x: Any, indices: Any, axis: int) -> tuple[Any, ...]:
    """The key of `x` with `indices` on `axis`, and each index's own position on the other axes."""
    if indices.ndim != x.ndim:
        raise TypeInferenceError(f"indices: expected rank {x.ndim}, got {indices.ndim}")
    return replaced([positions(indices, k) for k in range(x.ndim)], as_axis(axis, x.ndim), indices)


def _slices(node: Node, indices: Any, batch_dims: int = 0) -> tuple[Any, ...]:
    """The key of `x[None]` whose coordinates lie along the last axis of `indices`."""
    depth = node.number(ops.shape_of(indices)[-1], "the last size of indices")
    zeros = ops.zeros_like(ops.sum(indices, -1), "int64")
    batch = (positions(zeros, k) for k in range(batch_dims))
    return (zeros, *batch, *(indices[..., k] for k in range(depth)))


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


def _scattered(x: Any, key: tuple[Any, ...], updates: Any, reduction: str) -> Any:
    """Combine `updates` with `x[key]` by ONNX's `reduction`. `key` has only index tensors."""
    if not agree(x[key].checked_type, updates.checked_type):
        raise TypeInferenceError(f"updates: expected {x[key].checked_type}, got {updates.shape}")
    if reduction in _REDUCE:
        return ops.setitem(x, updates, key, ", ".join("@" * len(key)), _REDUCE[reduction])
    if reduction != "mean":
        raise AttrError(f"reduction: expected {', '.join(_REDUCE)} or mean, got {reduction!r}")
    # Each term is divided first, so that no total overflows.
    wide = "float64" if is_float(x.dtype) else "uint64" if x.dtype.kind == "u" else "int64"
    counts: Any = ops.ones_like(x, wide).at[key].add(1)

    def total(part: Any) -> Any:
        return part(cast(x, wide), counts).at[key].add(part(cast(updates, wide), counts[key]))

    if is_float(x.dtype):
        return cast(total(ops.divide), x.dtype)
    return cast(total(ops.floor_divide) + total(ops.remainder) // counts, x.dtype)


@converts("ScatterElements", "Scatter")
def _scatter(node: Node, x: Any, at: Any, updates: Any, axis: int, reduction: str = "none") -> Any:
    return _scattered(x, _elements(x, at, axis), updates, reduction)


@converts("ScatterND")
def _scatter_nd(node: Node, x: Any, indices: Any, updates: Any, reduction: str = "none") -> Any:
    return _scattered(x[None], _slices(node, indices), updates, reduction)[0]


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
