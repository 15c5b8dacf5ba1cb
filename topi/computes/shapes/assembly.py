"""Tensors that are put together: from a constant, with a border, or by joining several."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from topi.computes.elementwise import apply, as_scalar, as_tensor, broadcast_to, mapped, maps, maths
from topi.computes.elementwise.promotion import convert
from topi.computes.shapes.views import expand_dims, listed, reshape
from topi.errors import TypeInferenceError
from topi.ir import Concat, Dim, Scalar, Shape, Size, Tensor, as_axis, ranges, scalar, sizes, trace
from topi.ir.dtypes import DType, as_dtype, promote


def full(shape: Any, value: Any, dtype: Any = None) -> Tensor:
    """A tensor of `shape` that is `value` everywhere, in `dtype` or else in the value's own."""
    filler = apply(lambda v: convert(v, v.dtype if dtype is None else as_dtype(dtype)), (value,))
    return broadcast_to(filler, shape)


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


def _mirrored(i: Dim, n: Dim, repeats_edge: int) -> Dim:
    period = ranges.maximum(2 * (n - 1 + repeats_edge), 1)
    return ranges.minimum(i % period, period - repeats_edge - i % period)


# Per mode, the element that stands at position `i`, which may be outside an axis of length `n`.
_SOURCES: dict[str, Callable[[Dim, Dim], Dim]] = {
    "constant": lambda i, n: i,
    "edge": lambda i, n: ranges.minimum(ranges.maximum(i, 0), n - 1),
    "wrap": lambda i, n: i % ranges.maximum(n, 1),
    "reflect": lambda i, n: _mirrored(i, n, repeats_edge=0),
    "symmetric": lambda i, n: _mirrored(i, n, repeats_edge=1),
}


def _widths(pad_width: Any, ndim: int) -> list[list[Dim]]:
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
    return [[maps.checked_size("pad_width", n) for n in pair] for pair in pairs]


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
    padded = [k for k, (_, width) in enumerate(axes) if not all(sizes.same(n, 0) for n in width)]
    border = convert(as_scalar(as_tensor(constant_values)), tensor.dtype)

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


def concatenate(tensors: Sequence[Any], axis: int | None = 0) -> Tensor:
    """`tensors` end to end along `axis`, or flattened, in their common dtype."""
    pieces, dtype = _pieces(tensors)
    if axis is None:
        pieces = [reshape(x, x.size) for x in pieces]
    axis = as_axis(axis or 0, pieces[0].ndim)
    shape = _shared_shape(pieces, axis)
    shape[axis] = sizes.running_totals(x.shape[axis] for x in pieces)[-1]
    cast = tuple(maths.cast(x, dtype) for x in pieces)
    return cast[0] if len(cast) == 1 else Concat.of(cast, axis, tuple(shape)).output()


def stack(tensors: Sequence[Any], axis: int = 0) -> Tensor:
    """`tensors`, which have one shape, along a new `axis`, in their common dtype."""
    pieces, dtype = _pieces(tensors)
    _shared_shape(pieces, None)
    return concatenate([expand_dims(full(x.shape, x, dtype), axis) for x in pieces], axis)


def _pieces(tensors: Sequence[Any]) -> tuple[list[Tensor], DType]:
    pieces = [as_tensor(x) for x in tensors]
    if not pieces:
        raise TypeInferenceError("tensors: expected at least one, got none")
    return pieces, promote((x.dtype, x.type.weak) for x in pieces)[0]


def _shared_shape(pieces: Sequence[Tensor], axis: int | None) -> list[Dim]:
    """The shape that `pieces` must all have, other than on `axis`."""
    shape = list(pieces[0].shape)
    for number, piece in enumerate(pieces):
        if piece.ndim != len(shape):
            message = f"tensors[{number}]: expected rank {len(shape)}, got {piece.ndim}"
            raise TypeInferenceError(message)
        for k, n in enumerate(piece.shape):
            if k != axis:
                message = f"tensors[{number}]: expected size {{}} on axis {k}, got {{}}"
                trace.require(shape[k], "==", n, message)
                shape[k] = n if isinstance(n, int) else shape[k]
    return shape
