"""Converters for Conv and ConvTranspose."""

from typing import Any

from opdef import ops
from opdef.interop.onnx.folding import NotConstant
from opdef.interop.onnx.node import Node, along, cast, converts, full, widened
from opdef.interop.onnx.pooling import SLIDING, windows_of
from opdef.transforms.gradients import grad
from topi.errors import AttrError, TypeInferenceError
from topi.ir import ranges


def _windows(node: Node, x: Any, w: Any, kernel_shape: Any = None, **sliding: Any) -> list[Any]:
    """Return each axis's sliding windows of filters `w` on `x`. `kernel_shape` has their sizes."""
    own = w.shape[2:]
    window = tuple(kernel_shape or own)
    if not all(isinstance(n, int) for n in window):
        raise NotConstant("the lengths of a filter are not constants, and kernel_shape is missing")
    if len(window) != len(own) or any(isinstance(n, int) and n != m for n, m in zip(own, window)):
        raise TypeInferenceError(f"kernel_shape is {window}, but the filters have lengths {own}")
    return windows_of(node, x, window, **sliding)


def _convolved(x: Any, w: Any, padding: list[Any], group: int, sliding: dict[str, Any]) -> Any:
    return ops.conv(
        x, w, sliding.get("strides") or 1, padding, sliding.get("dilations") or 1, group
    )


def _biased(y: Any, bias: Any, dtype: Any) -> Any:
    return cast(y if bias is None else y + along(widened(bias), 1, y.ndim), dtype)


@converts("Conv", more=SLIDING)
def _conv(node: Node, x: Any, w: Any, bias: Any = None, *, group: int, **sliding: Any) -> Any:
    windows = _windows(node, x, w, **sliding)
    padding = [*(each.before for each in windows), *(each.after for each in windows)]
    return _biased(_convolved(widened(x), widened(w), padding, group, sliding), bias, x.dtype)


@converts("ConvTranspose", more=(*SLIDING, "output_padding", "output_shape"))
def _transposed(node: Node, x: Any, w: Any, bias: Any = None, *, group: int, **sliding: Any) -> Any:
    """Convert ConvTranspose, as a convolution's gradient by its input, with `x` as cotangent."""
    extras, asked = (sliding.pop(name, ()) for name in ("output_padding", "output_shape"))
    windows, auto_pad = _windows(node, x, w, **sliding), sliding["auto_pad"]
    rank = len(windows)
    extras, asked = extras or (0,) * rank, asked[-rank:]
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
        return (_convolved(y, w, starts + ends, group, sliding) * x).sum()

    wide = widened(x)
    blank = full((node.size(x, 0), node.size(w, 1) * group, *lengths), 0, wide.dtype)
    return _biased(ops.pad(grad(pairing)(blank, wide, widened(w)), beyond), bias, x.dtype)
