"""Constant tensors, and padding around a tensor."""

from collections.abc import Callable
from typing import Any

import numpy as np

from topi.computes.elementwise import maps, maths
from topi.computes.elementwise.maps import apply, as_scalar, as_tensor, broadcast_to, mapped
from topi.computes.elementwise.promotion import convert
from topi.computes.shapes.views import listed
from topi.errors import TypeInferenceError
from topi.ir import Dim, Scalar, Shape, Size, Tensor, ranges, scalar, trace
from topi.ir.dtypes import as_dtype
from topi.ir.sizes import same_shape


def _as(value: Scalar, dtype: Any) -> Scalar:
    return convert(value, value.dtype if dtype is None else as_dtype(dtype))


def full(shape: Any, value: Any, dtype: Any = None) -> Tensor:
    """A tensor of `shape` that is `value` everywhere, in `dtype` or else in the value's own."""
    return broadcast_to(apply(lambda v: _as(v, dtype), (value,)), shape)


def ones(shape: Any, dtype: Any = "float64") -> Tensor:
    """A tensor of `shape` that is 1 everywhere."""
    return full(shape, 1, dtype)


def _filled_like(x: Any, value: int, dtype: Any) -> Any:
    return apply(lambda v: scalar.const(value, as_dtype(v.dtype if dtype is None else dtype)), (x,))


def zeros_like(x: Any, dtype: Any = None) -> Any:
    """Zeros in the shape of x. It reads no element."""
    return _filled_like(x, 0, dtype)


def ones_like(x: Any, dtype: Any = None) -> Any:
    """Ones in the shape of x. It reads no element."""
    return _filled_like(x, 1, dtype)


def _reflected(i: Dim, n: Dim) -> Dim:
    period = ranges.maximum(2 * n - 2, 1)
    return ranges.minimum(i % period, period - i % period)


def _mirrored(i: Dim, n: Dim) -> Dim:
    period = ranges.maximum(2 * n, 1)
    return ranges.minimum(i % period, period - 1 - i % period)


# Per mode, the element that stands at position `i`, which may be outside an axis of length `n`.
_SOURCES: dict[str, Callable[[Dim, Dim], Dim]] = {
    "constant": lambda i, n: i,
    "edge": lambda i, n: ranges.minimum(ranges.maximum(i, 0), n - 1),
    "wrap": lambda i, n: i % ranges.maximum(n, 1),
    "reflect": _reflected,
    "symmetric": _mirrored,
}


def _widths(pad_width: Any, ndim: int) -> list[tuple[Dim, Dim]]:
    """Check `pad_width`, and return the padding (before, after) for each of `ndim` axes."""
    given = listed(pad_width)
    pairs = [listed(x) for x in given] if any(map(maps.is_listed, given)) else [given]
    pairs = [pair * 2 if len(pair) == 1 else pair for pair in pairs]
    pairs *= ndim if len(pairs) == 1 else 1
    fits = len(pairs) == ndim and all(len(pair) == 2 for pair in pairs)
    if not fits or not all(isinstance(n, int | np.integer | Size) for pair in pairs for n in pair):
        raise TypeInferenceError(
            f"pad_width: expected an int, a pair, or a pair for each of {ndim} axes, "
            f"got {pad_width!r}"
        )
    widths = [[n if isinstance(n, Size) else int(n) for n in pair] for pair in pairs]
    for n in (n for pair in widths for n in pair):
        trace.require(0, "<=", n, "pad_width: expected a width from {} up, got {}")
    return [(before, after) for before, after in widths]


def pad(x: Any, pad_width: Any, mode: str = "constant", constant_values: Any = 0) -> Tensor:
    """`x` with a border, as in NumPy. `pad_width` is an int, (before, after), or a pair per axis.

    The border holds the scalar `constant_values`, or by `mode` elements of `x`: "edge", "wrap",
    "reflect" or "symmetric".
    """
    tensor = as_tensor(x)
    if mode not in _SOURCES:
        raise TypeInferenceError(f"mode: expected one of {', '.join(_SOURCES)}, got {mode!r}")
    axes = list(zip(tensor.shape, _widths(pad_width, tensor.ndim)))
    for k, (n, width) in enumerate(axes if mode != "constant" else ()):
        message = f"axis {k} is empty, and has no element to pad with in the mode {mode}"
        trace.require(ranges.minimum(width[0] + width[1], 1), "<=", n, message)
    padded = [k for k, (_, width) in enumerate(axes) if not same_shape(width, (0, 0))]
    border = _as(as_scalar(as_tensor(constant_values)), tensor.dtype)

    def element(at: Shape) -> Scalar:
        source = list(at)
        for k in padded:
            source[k] = _SOURCES[mode](at[k] - axes[k][1][0], tensor.shape[k])
        value = tensor.at(tuple(source), "padded")
        if mode != "constant":
            return value
        edges = (d for k in padded for d in (source[k], tensor.shape[k] - 1 - source[k]))
        chosen: Scalar = maths.where(scalar.all_of(map(scalar.at_least_zero, edges)), value, border)
        return chosen

    return mapped(tuple(n + before + after for n, (before, after) in axes), element)
