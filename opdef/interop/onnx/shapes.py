"""Converters for ONNX's operators that read shapes, or that move, gather or scatter elements."""

import itertools
import math
from typing import Any

import numpy as np

from opdef import ops
from opdef.definition.solver import agree, may_equal
from opdef.graph.expr import Expr, const
from opdef.interop.onnx import protos
from opdef.interop.onnx.node import Node, along, arange, cast, converts, formulas
from topi.computes.shapes.along import replaced
from topi.computes.shapes.views import slice_bounds
from topi.errors import AttrError, AxisError, TypeInferenceError, UnsupportedError
from topi.ir import ANY, Size, as_axes, as_axis, is_float, ranges, sizes

_FAR = 2**62  # Further than any axis reaches. Exporters write 2**63 - 1 for "to the end".
_REDUCE: dict[str, Any] = {"none": None, "add": "add", "mul": "multiply"}
_REDUCE |= {"max": "maximum", "min": "minimum"}

formulas(
    Shape=lambda node, x, start=0, end=None: _dims(x, slice(start, end)),
    Size=lambda node, x: ops.prod(_dims(x, slice(None))),
    Unsqueeze=lambda node, x, axes: ops.expand_dims(x, node.numbers(axes, "axes")),
    Transpose=lambda node, x, perm=None: ops.transpose(x, perm),
    Concat=lambda node, *inputs, axis=1: ops.concatenate(inputs, axis),
    Gather=lambda node, x, indices, axis: ops.take(x, indices, axis),
    GatherElements=lambda node, x, indices, axis: x[_elements(x, indices, axis)],
    GatherND=lambda node, x, indices, batch_dims=0: x[None][_slices(node, indices, batch_dims)],
    TopK=lambda node, x, k, *, axis, largest=1, sorted=1: tuple(
        ops.topk(x, node.number(k, "k", symbolic=True), axis, bool(largest))
    ),
    NonZero=lambda node, x: ops.nonzero(x).T,
    Compress=lambda node, x, condition, axis=None: ops.take(x, ops.nonzero(condition)[:, 0], axis),
)


def _dims(x: Any, chosen: slice) -> Any:
    dims = x.shape[chosen]
    if all(isinstance(n, int) for n in dims):
        return const(np.array(dims, "int64"))
    return ops.shape_of(x) if len(dims) == x.ndim else ops.shape_of(x)[chosen]


def positions(x: Any, axis: int) -> Any:
    """Each element's position along `axis`, in a shape that broadcasts to that of `x`."""
    return along(ops.arange_like(x, axis), axis, x.ndim)


def reshaped(x: Any, shape: Any) -> Any:
    """Reshape `x` to `shape`, in which at most one size may be `ANY` (dependent on data)."""
    if sum(n is ANY or n == -1 for n in shape) > 1 and any(n is ANY for n in shape):
        raise UnsupportedError("a shape with two sizes that depend on data")
    return ops.reshape(x, [-1 if n is ANY else n for n in shape])


@converts("Reshape")
def _reshape(node: Node, x: Any, shape: Any, allowzero: int = 0) -> Any:
    known = node.folder.partial(shape) if isinstance(shape, Expr) else None
    dims = [ANY, ANY] if known is None else known.ravel().tolist()
    if sum(n is ANY or n == -1 for n in dims) > 1:
        dims = list(node.numbers(shape, "shape", symbolic=True))
    if not allowzero:
        if any(n == 0 for n in dims[x.ndim :]):
            raise AxisError(f"shape: a 0 in {dims} copies an axis past the input's rank, {x.ndim}")
        dims = [node.size(x, k) if n == 0 else n for k, n in enumerate(dims)]
    return reshaped(x, dims)


@converts("Flatten")
def _flatten(node: Node, x: Any, axis: int) -> Any:
    cut = axis if axis == x.ndim else as_axis(axis, x.ndim)
    return reshaped(x, (math.prod(x.shape[:cut]), math.prod(x.shape[cut:])))


@converts("Squeeze")
def _squeeze(node: Node, x: Any, axes: Any = None) -> Any:
    if axes is None:
        dims = node.numbers(_dims(x, slice(None)), "with no axes, the input's shape")
        axes = tuple(k for k, n in enumerate(dims) if n == 1)
    return ops.squeeze(x, node.numbers(axes, "axes"))


@converts("Expand")
def _expand(node: Node, x: Any, shape: Any) -> Any:
    """Convert Expand, in which `x` and `shape` broadcast against each other."""
    dims = list(node.numbers(shape, "shape", symbolic=True))
    dims[:0] = [1] * (x.ndim - len(dims))
    for k in range(-x.ndim, 0):
        dims[k] = node.size(x, k) if dims[k] == 1 else dims[k]
    return ops.broadcast_to(x, dims)


@converts("Tile")
def _tile(node: Node, x: Any, repeats: Any) -> Any:
    counts = node.numbers(repeats, "repeats", symbolic=True)
    if len(counts) != x.ndim:
        raise TypeInferenceError(f"repeats: expected {x.ndim} counts, got {len(counts)}")
    return ops.tile(x, counts)


def _sliced(node: Node, x: Any, axis: int, start: Any, stop: Any, step: int = 1) -> Any:
    """ONNX's slice of one axis. The bounds may be named sizes."""
    if isinstance(stop, int) and abs(stop) >= _FAR and (stop > 0) == (step > 0):
        stop = None
    if step < 0 and not ranges.nonnegative(start + 1):  # Python's would be empty from before 0.
        start = ranges.maximum(start, -node.size(x, axis))
    if not isinstance(start, Size) and not isinstance(stop, Size):
        return x[(*[slice(None)] * axis, slice(start, stop, None if step == 1 else step))]
    first, step, length = slice_bounds(slice(start, stop, step), node.size(x, axis))
    return ops.take(x, arange(first, first + length * step, step), axis)


@converts("Slice")
def _slice(node: Node, x: Any, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Any:
    starts, ends = node.numbers(starts, "starts", True), node.numbers(ends, "ends", True)
    axes = as_axes(node.numbers(axes, "axes") or tuple(range(len(starts))), x.ndim)
    steps = node.numbers(steps, "steps") or (1,) * len(starts)
    if not len(starts) == len(ends) == len(axes) == len(steps):
        raise TypeInferenceError("expected starts, ends, axes and steps of one length")
    for bounds in zip(axes, starts, ends, steps):
        x = _sliced(node, x, *bounds)
    return x


@converts("Split")
def _split(node: Node, x: Any, split: Any = None, *, axis: int, num_outputs: int = 0) -> Any:
    axis, count = as_axis(axis, x.ndim), node.num_outputs
    n = node.size(x, axis)
    if lengths := node.numbers(split, "split", symbolic=True):
        cuts = [0, *itertools.accumulate(lengths)]
        wrong = any(isinstance(m, int) and m < 0 for m in lengths)
        if wrong or len(lengths) != count or not may_equal(cuts[-1], n):
            raise TypeInferenceError(f"split: expected {count} sizes with sum {n}, got {lengths}")
    elif num_outputs not in (0, count):
        raise AttrError(f"num_outputs: expected {count}, as the node has, got {num_outputs}")
    elif not num_outputs:
        return tuple(ops.split(x, count, axis))
    else:
        cuts = [*(k * sizes.floordiv(n + count - 1, count) for k in range(count)), _FAR]
    return tuple(_sliced(node, x, axis, *pair) for pair in itertools.pairwise(cuts))


@converts("Pad")
def _pad(node: Node, x: Any, pads: Any, value: Any = None, axes: Any = None, *, mode: Any) -> Any:
    pads = node.numbers(pads, "pads", symbolic=True)
    axes = as_axes(None if axes is None else node.numbers(axes, "axes"), x.ndim)
    if len(pads) != 2 * len(axes):
        raise TypeInferenceError(f"pads: expected {2 * len(axes)} sizes, got {len(pads)}")
    widths = dict(zip(axes, zip(pads, pads[len(axes) :])))
    border = [[ranges.maximum(n, 0) for n in widths.get(k, (0, 0))] for k in range(x.ndim)]
    if mode != "constant":  # A negative width crops: here first, and with a constant last.
        return ops.pad(_cropped(node, x, widths), border, mode)
    fill = ops.reshape(value, ()) if isinstance(value, Expr) else const(value or 0, x.dtype)
    inside = ops.pad(ops.ones_like(x, bool), border)
    return _cropped(node, ops.where(inside, ops.pad(x, border), fill), widths)


def _cropped(node: Node, x: Any, widths: dict[int, tuple[Any, Any]]) -> Any:
    """Cut from the ends of each axis as many elements as its `widths` are below zero."""
    for axis, pair in widths.items():
        if not all(map(ranges.nonnegative, pair)):
            front, back = (ranges.maximum(-n, 0) for n in pair)
            x = _sliced(node, x, axis, front, ranges.maximum(node.size(x, axis) - back, 0))
    return x


@converts("Range")
def _range(node: Node, start: Any, limit: Any, delta: Any, stash_type: int = 1) -> Any:
    first, stop = node.number(start, "start", True), node.number(limit, "limit", True)
    bounds = first, stop, node.number(delta, "delta")
    if is_float(start.dtype) and not np.isfinite(bounds).all():
        raise AttrError(f"expected finite bounds, got {bounds}")
    return cast(arange(*bounds), start.dtype)


@converts("EyeLike")
def _eye_like(node: Node, x: Any, k: int, dtype: int | None = None) -> Any:
    ones = ops.equal(positions(x, -1) - positions(x, -2), k)
    return cast(ones, x.dtype if dtype is None else protos.dtype_of(dtype))


@converts("Trilu")
def _trilu(node: Node, x: Any, k: Any = None, *, upper: int) -> Any:
    diagonal, k = positions(x, -1) - positions(x, -2), 0 if k is None else ops.reshape(k, ())
    return ops.where(diagonal >= k if upper else diagonal <= k, x, const(0, x.dtype))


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
