"""Converters for Conv, ConvTranspose and Einsum."""

from typing import Any

from opdef import ops
from opdef.interop.onnx.folding import NotConstant
from opdef.interop.onnx.node import Node, along, cast, converts, full, widened
from opdef.interop.onnx.pooling import windows_of
from opdef.transforms.gradients import grad
from topi.errors import AttrError, TypeInferenceError
from topi.ir import ranges


@converts("Einsum")
def _einsum(node: Node, *operands: Any, equation: str) -> Any:
    return ops.einsum(equation, *operands)


def _window(w: Any, kernel_shape: Any) -> tuple[int, ...]:
    """The lengths of a filter. The attribute may give those that are names in the shape of `w`."""
    own = w.shape[2:]
    window = tuple(kernel_shape or own)
    if not all(isinstance(n, int) for n in window):
        raise NotConstant("the lengths of a filter are not constants, and kernel_shape is missing")
    if len(window) != len(own) or any(isinstance(n, int) and n != m for n, m in zip(own, window)):
        raise TypeInferenceError(f"kernel_shape is {window}, but the filters have lengths {own}")
    return window


def _biased(y: Any, bias: Any, dtype: Any) -> Any:
    return cast(y if bias is None else y + along(widened(bias), 1, y.ndim), dtype)


@converts("Conv")
def _conv(
    node: Node,
    x: Any,
    w: Any,
    bias: Any = None,
    *,
    auto_pad: str,
    group: int,
    kernel_shape: Any = None,
    strides: Any = None,
    dilations: Any = None,
    pads: Any = None,
) -> Any:
    windows = windows_of(node, x, _window(w, kernel_shape), strides, dilations, pads, auto_pad, 0)
    padding = [*(each.before for each in windows), *(each.after for each in windows)]
    y = ops.conv(widened(x), widened(w), strides or 1, padding, dilations or 1, group)
    return _biased(y, bias, x.dtype)


@converts("ConvTranspose")
def _conv_transpose(
    node: Node,
    x: Any,
    w: Any,
    bias: Any = None,
    *,
    auto_pad: str,
    group: int,
    kernel_shape: Any = None,
    strides: Any = None,
    dilations: Any = None,
    pads: Any = None,
    output_padding: Any = None,
    output_shape: Any = None,
) -> Any:
    """The gradient of a convolution by its input, with `x` for the cotangent."""
    windows = windows_of(node, x, _window(w, kernel_shape), strides, dilations, pads, auto_pad, 0)
    rank = len(windows)
    extras, asked = output_padding or (0,) * rank, (output_shape or ())[-rank:]
    if len(extras) != rank or min(extras) < 0 or len(asked) not in (0, rank):
        raise AttrError(f"expected {rank} counts in output_padding, and in any output_shape")
    lengths, starts, ends, beyond = [], [], [], [(0, 0), (0, 0)]
    for k, (each, extra) in enumerate(zip(windows, extras)):
        reach = (each.length - 1) * each.stride + (each.size - 1) * each.dilation + 1
        if asked or auto_pad.startswith("SAME"):
            length = asked[k] if asked else each.length * each.stride
            total = ranges.maximum(reach + extra - length, 0)
            start = (total + (auto_pad != "SAME_UPPER")) // 2
        else:
            length, start = reach + extra - each.before - each.after, each.before
        if not isinstance(cut := reach - start - length, int):
            raise NotConstant("output_shape is given, but the lengths of the input are names")
        lengths.append(length + min(cut, 0))
        starts.append(start)
        ends.append(max(cut, 0))
        beyond.append((0, max(-cut, 0)))  # No filter reaches these elements.

    def pairing(y: Any, x: Any, w: Any) -> Any:
        return (ops.conv(y, w, strides or 1, starts + ends, dilations or 1, group) * x).sum()

    wide = widened(x)
    blank = full((node.size(x, 0), node.size(w, 1) * group, *lengths), 0, wide.dtype)
    return _biased(ops.pad(grad(pairing)(blank, wide, widened(w)), beyond), bias, x.dtype)
