"""Converters for ONNX's operators that slide a window: pooling, LRN and convolutions."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from opdef import ops
from opdef.interop.onnx.folding import NotConstant
from opdef.interop.onnx.node import Node, along, arange, cast, converts, full, widened
from opdef.transforms.gradients import grad
from topi.errors import AttrError, TypeInferenceError, UnsupportedError
from topi.ir import ranges
from topi.ir.dtypes import lowest

_LAYOUT = ("kernel_shape", "auto_pad", "strides", "dilations", "pads")
_DISPUTED = (
    "auto_pad=VALID with ceil_mode at this size, for which ONNX's text and ONNX Runtime give "
    "different shapes; use auto_pad=NOTSET, with ceil_mode=0 for the text's or 1 for the runtime's"
)


class _Windows(NamedTuple):
    """`count` windows along an `axis` of `length` elements, which is padded at both ends."""

    axis: int
    length: Any
    count: Any
    size: int
    stride: int
    dilation: int
    before: Any
    after: Any

    def reach(self, count: Any) -> Any:
        """The number of elements that `count` consecutive windows span."""
        return (count - 1) * self.stride + (self.size - 1) * self.dilation + 1

    def of(self, x: Any, fill: Any) -> Any:
        """Gather the windows of `x`: axes (count, size) replace `axis`, and padding is `fill`."""
        ends = self.before, ranges.maximum(self.reach(self.count) - self.before - self.length, 0)
        widths = [ends if k == self.axis else (0, 0) for k in range(x.ndim)]
        # Positions stay affine, so that vectors are loaded whole. The padding is never stored.
        padded = ops.pad(x, widths, constant_values=np.asarray(fill).item())
        positions = arange(self.count)[:, None] * self.stride + arange(self.size) * self.dilation
        return ops.take(padded, positions, self.axis)

    def sizes(self, with_padding: Any) -> Any:
        """Count the elements in each window, and also its padding if asked."""
        whole = self._replace(length=self.before + self.length + self.after, before=0)
        line = (whole if with_padding else self)._replace(axis=0)
        return _sums(full([line.length], 1, "int64"), [line])


def _windows(node: Node, x: Any, **sliding: Any) -> list[_Windows]:
    """Lay windows on each spatial axis of `x`, by the node's attributes `sliding`."""
    kernel, auto = sliding["kernel_shape"], sliding.get("auto_pad", "NOTSET")
    rank, pads, ceil = len(kernel), sliding.get("pads"), sliding.get("ceil_mode")
    strides, dilations = (sliding.get(name) or (1,) * rank for name in ("strides", "dilations"))
    pads = pads if pads and auto == "NOTSET" else (0,) * 2 * rank
    if x.ndim != rank + 2:
        raise TypeInferenceError(f"expected rank {rank + 2}, as kernel_shape says, got {x.ndim}")
    if (len(strides), len(dilations), len(pads)) != (rank, rank, 2 * rank):
        raise AttrError(f"expected {rank} strides, {rank} dilations and {2 * rank} pads")
    if min(*kernel, *strides, *dilations, 1) < 1 or min(*pads, 0, 0) < 0:
        raise AttrError("expected kernel_shape, strides and dilations from 1 up, and pads from 0")
    if auto not in ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"):
        raise AttrError(f"auto_pad: expected NOTSET, VALID, SAME_UPPER or SAME_LOWER, got {auto!r}")
    found = []
    for k, (size, stride, dilation) in enumerate(zip(kernel, strides, dilations)):
        n, span, (before, after) = node.size(x, k + 2), (size - 1) * dilation + 1, pads[k::rank]
        if auto.startswith("SAME"):
            count = (n + stride - 1) // stride
            total = ranges.maximum((count - 1) * stride + span - n, 0)
            before = (total + (auto == "SAME_LOWER")) // 2
            after = total - before
        elif ceil and auto == "NOTSET":  # No window starts in the padding at the end.
            rounded_up = (n + before + after - span + stride - 1) // stride + 1
            count = ranges.minimum(rounded_up, (n + before + stride - 1) // stride)
        else:
            count = (n + before + after - span) // stride + 1
        count = ranges.maximum(count, 0)
        found.append(_Windows(k + 2, n, count, size, stride, dilation, before, after))
    return found


def _sums(x: Any, windows: Sequence[_Windows]) -> Any:
    """Sum each window of `x`, one axis at a time, so the cost is the sum of a window's sides."""
    for each in windows:
        x = ops.sum(each.of(x, 0), each.axis + 1)
    return x


def _first_greatest(x: Any, greatest: Any, windows: Sequence[_Windows], column_major: int) -> Any:
    """The position in the flattened `x` of each window's first element that is `greatest`."""
    shape, none = x.shape, np.iinfo("int64").max
    places = numbers = arange(math.prod(shape)).reshape(shape)
    for each in reversed(windows):
        x, places = each.of(x, 0), each.of(places, none)
    inner = tuple(range(3, x.ndim, 2))
    wins = ops.equal(x, ops.expand_dims(greatest, inner)) | ops.isnan(x)
    first = ops.min(ops.where(wins, places, none), inner)
    if not column_major:
        return first
    order = [0, 1, *range(len(shape) - 1, 1, -1)]
    return ops.take(ops.transpose(numbers.reshape([shape[k] for k in order]), order), first)


@converts("MaxPool", "AveragePool", "LpPool", more=(*_LAYOUT, "ceil_mode", "storage_order"))
def _pool(node: Node, x: Any, p: float = 2, count_include_pad: int = 0, **sliding: Any) -> Any:
    windows, ceil_mode = _windows(node, x, **sliding), sliding.get("ceil_mode")
    if ceil_mode and sliding["auto_pad"] == "VALID":
        rounded = _windows(node, x, **sliding | {"pads": None, "auto_pad": "NOTSET"})
        for a, b in zip(windows, rounded):
            ours, theirs = (ops.shape_of(arange(each.count)) for each in (a, b))
            x = node.provided(x, ours == theirs, _DISPUTED, UnsupportedError)
    if node.op_type == "LpPool":
        return cast(_sums(ops.abs(widened(x)) ** p, windows) ** (1 / p), x.dtype)
    if node.op_type == "AveragePool":
        if ceil_mode and count_include_pad and any(each.dilation > 1 for each in windows):
            raise UnsupportedError(
                "dilations with ceil_mode and count_include_pad, "
                "on which ONNX's tests and ONNX Runtime disagree"
            )
        total = _sums(widened(x), windows)
        count = math.prod(along(w.sizes(count_include_pad), w.axis, x.ndim) for w in windows)
        return cast(total / cast(count, total.dtype), x.dtype)
    y = x
    for each in windows:
        y = ops.max(each.of(y, lowest(x.dtype)), each.axis + 1)
    column_major = sliding.get("storage_order", 0)
    return y if node.num_outputs == 1 else (y, _first_greatest(x, y, windows, column_major))


@converts("MaxUnpool", more=("kernel_shape", "strides", "pads"))
def _max_unpool(node: Node, x: Any, indices: Any, output_shape: Any = None, **sliding: Any) -> Any:
    windows = _windows(node, x, **sliding)
    lengths = (each.reach(each.length) - each.before - each.after for each in windows)
    shape = node.numbers(output_shape, "output_shape", symbolic=True)
    shape = shape or (node.size(x, 0), node.size(x, 1), *lengths)
    zeros = full((math.prod(shape),), 0, x.dtype)
    return ops.scatter(zeros, indices.reshape(-1), x.reshape(-1)).reshape(shape)


@converts("GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool")
def _global_pool(node: Node, x: Any, p: float = 2) -> Any:
    axes = tuple(range(2, x.ndim))
    if node.op_type == "GlobalLpPool":
        return cast(ops.sum(ops.abs(widened(x)) ** p, axes, keepdims=True) ** (1 / p), x.dtype)
    reduce = ops.max if node.op_type == "GlobalMaxPool" else ops.mean
    return reduce(x, axes, keepdims=True)


@converts("LRN")
def _lrn(node: Node, x: Any, size: int, alpha: float, beta: float, bias: float) -> Any:
    if size < 1 or x.ndim < 2:
        raise AttrError(f"expected a size from 1 up and rank 2 or more, got {size} and {x.ndim}")
    n, wide = node.size(x, 1), widened(x)
    channels = _Windows(1, n, n, size, 1, 1, (size - 1) // 2, size // 2)
    return cast(wide / (bias + alpha / size * _sums(wide * wide, [channels])) ** beta, x.dtype)


def _filters(node: Node, x: Any, w: Any, kernel_shape: Any = None, **sliding: Any) -> list[Any]:
    """Return each axis's sliding windows of filters `w` on `x`. `kernel_shape` has their sizes."""
    own = w.shape[2:]
    window = tuple(kernel_shape or own)
    if not all(isinstance(n, int) for n in window):
        raise NotConstant("the lengths of a filter are not constants, and kernel_shape is missing")
    if len(window) != len(own) or any(isinstance(n, int) and n != m for n, m in zip(own, window)):
        raise TypeInferenceError(f"kernel_shape is {window}, but the filters have lengths {own}")
    return _windows(node, x, kernel_shape=window, **sliding)


def _convolved(x: Any, w: Any, windows: Sequence[_Windows], group: int) -> Any:
    padding = [*(each.before for each in windows), *(each.after for each in windows)]
    strides, dilations = [each.stride for each in windows], [each.dilation for each in windows]
    return ops.conv(x, w, strides, padding, dilations, group)


def _biased(y: Any, bias: Any, dtype: Any) -> Any:
    return cast(y if bias is None else y + along(widened(bias), 1, y.ndim), dtype)


@converts("Conv", more=_LAYOUT)
def _conv(node: Node, x: Any, w: Any, bias: Any = None, *, group: int, **sliding: Any) -> Any:
    windows = _filters(node, x, w, **sliding)
    return _biased(_convolved(widened(x), widened(w), windows, group), bias, x.dtype)


@converts("ConvTranspose", more=(*_LAYOUT, "output_padding", "output_shape"))
def _transposed(node: Node, x: Any, w: Any, bias: Any = None, *, group: int, **sliding: Any) -> Any:
    """Convert ConvTranspose, as a convolution's gradient by its input, with `x` as cotangent."""
    extras, asked = (sliding.pop(name, ()) for name in ("output_padding", "output_shape"))
    windows, auto_pad = _filters(node, x, w, **sliding), sliding["auto_pad"]
    rank = len(windows)
    extras, asked = extras or (0,) * rank, asked[-rank:]
    if len(extras) != rank or min(extras) < 0 or len(asked) not in (0, rank):
        raise AttrError(f"expected {rank} counts in output_padding, and in any output_shape")
    lengths, beyond = [], [(0, 0), (0, 0)]
    for k, (each, extra) in enumerate(zip(windows, extras)):
        reach = each.reach(each.length)
        if asked or auto_pad.startswith("SAME"):
            length = asked[k] if asked else each.length * each.stride
            total = ranges.maximum(reach + extra - length, 0)
            start = (total + (auto_pad != "SAME_UPPER")) // 2
        else:
            length, start = reach + extra - each.before - each.after, each.before
        if not isinstance(cut := reach - start - length, int):
            raise NotConstant("output_shape is given, but the lengths of the input are names")
        lengths.append(length + min(cut, 0))
        windows[k] = each._replace(before=start, after=max(cut, 0))
        beyond.append((0, max(-cut, 0)))  # No filter reaches these elements.

    def pairing(y: Any, x: Any, w: Any) -> Any:
        return (_convolved(y, w, windows, group) * x).sum()

    wide = widened(x)
    blank = full((node.size(x, 0), node.size(w, 1) * group, *lengths), 0, wide.dtype)
    return _biased(ops.pad(grad(pairing)(blank, wide, widened(w)), beyond), bias, x.dtype)
