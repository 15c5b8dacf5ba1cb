"""Operators that only move elements. They fuse into their readers as index arithmetic."""

from collections.abc import Sequence
from typing import Any, Literal

import attrs
import numpy as np

import topi
from opdef.api.op import define
from opdef.definition.schema import attr
from opdef.graph import indexing
from opdef.ops import references
from opdef.ops.references import by_keyword
from opdef.ops.scans.schema import optional_dtype
from topi.errors import TypeInferenceError
from topi.ir import trace
from topi.ir.sizes import Size
from topi.ir.types import as_axis, as_size


def _key(text: Any) -> Any:
    if isinstance(text, str):
        indexing.decode(text, [None] * text.count("@"))
    return text


@attrs.frozen
class GetitemAttrs:
    key: str = attr(
        "...", doc="What stands between the brackets, with @ for each index tensor.", converter=_key
    )


@define(
    attrs=GetitemAttrs,
    reference=lambda attrs, x, indices: x[indexing.decode(attrs.key, indices or ())],
)
def getitem(attrs: GetitemAttrs, x: Any, indices: Sequence[Any] | None = None) -> Any:
    """x[key], as in NumPy: ints, slices, None, ... and integer tensors. `x[...]` calls this."""
    key = indexing.decode(attrs.key, indices or ())
    return x[key if any(item is ... for item in key) else (*key, ...)]


def _shape(value: Any) -> tuple[Any, ...]:
    items = value if isinstance(value, tuple | list | np.ndarray) else [value]
    return tuple(-1 if isinstance(n, int | np.integer) and n == -1 else as_size(n) for n in items)


@attrs.frozen
class ShapeAttrs:
    shape: tuple[int | Size, ...] = attr(
        doc="The result's shape. In a graph a size may be a name.", converter=_shape
    )


@define(attrs=ShapeAttrs, reference=lambda attrs, x: np.reshape(x, attrs.shape))
def reshape(attrs: ShapeAttrs, x: Any) -> Any:
    """The elements of x, row-major, in another shape. One size may be -1."""
    return topi.reshape(x, attrs.shape)


@define(attrs=ShapeAttrs, reference=by_keyword(np.broadcast_to))
def broadcast_to(attrs: ShapeAttrs, x: Any) -> Any:
    """x, repeated along new leading axes and along axes of length one."""
    return topi.broadcast_to(x, attrs.shape)


@attrs.frozen
class TransposeAttrs:
    axes: tuple[int, ...] | None = attr(None, doc="The new order of the axes. None reverses them.")


@define(attrs=TransposeAttrs, reference=by_keyword(np.transpose))
def transpose(attrs: TransposeAttrs, x: Any) -> Any:
    """x with its axes in another order."""
    return topi.transpose(x, attrs.axes)


@attrs.frozen
class MoveaxisAttrs:
    source: int | tuple[int, ...] = attr(doc="The axis or axes to move.")
    destination: int | tuple[int, ...] = attr(doc="Where in the result each stands.")


@define(attrs=MoveaxisAttrs, reference=by_keyword(np.moveaxis))
def moveaxis(attrs: MoveaxisAttrs, x: Any) -> Any:
    """x with some axes moved, and the others in their order."""
    return topi.moveaxis(x, attrs.source, attrs.destination)


@attrs.frozen
class RollAttrs:
    shift: int | tuple[int, ...] = attr(doc="How many places to move on, along each axis.")
    axis: int | tuple[int, ...] | None = attr(
        None, doc="The axis or axes to move along. None rolls the flattened input."
    )


@define(attrs=RollAttrs, reference=by_keyword(np.roll))
def roll(attrs: RollAttrs, x: Any) -> Any:
    """x with its elements moved on. Those that leave one end come in at the other."""
    return topi.roll(x, attrs.shift, attrs.axis)


@attrs.frozen
class PadAttrs:
    pad_width: int | tuple[int, ...] | tuple[tuple[int, int], ...] = attr(
        doc="The border's width: one for all, (before, after), or such a pair for each axis."
    )
    mode: Literal["constant", "edge", "wrap", "reflect", "symmetric"] = attr(
        "constant", doc="What the border holds, as in NumPy."
    )
    constant_values: bool | int | float | complex = attr(0, doc="The value of a constant border.")


@define(attrs=PadAttrs, reference=by_keyword(references.pad))
def pad(attrs: PadAttrs, x: Any) -> Any:
    """x with a border round it."""
    return topi.pad(x, attrs.pad_width, attrs.mode, attrs.constant_values)


@attrs.frozen
class AxesAttrs:
    axis: int | tuple[int, ...] | None = attr(None, doc="An axis, several, or None for all.")


@define(attrs=AxesAttrs, reference=by_keyword(np.flip))
def flip(attrs: AxesAttrs, x: Any) -> Any:
    """x reversed along some axes."""
    return topi.flip(x, attrs.axis)


@define(attrs=AxesAttrs, reference=by_keyword(np.squeeze))
def squeeze(attrs: AxesAttrs, x: Any) -> Any:
    """x without some axes of length one, or without all of them."""
    return topi.squeeze(x, attrs.axis)


@attrs.frozen
class ExpandDimsAttrs:
    axis: int | tuple[int, ...] = attr(0, doc="Where in the result the new axes stand.")


@define(attrs=ExpandDimsAttrs, reference=by_keyword(np.expand_dims))
def expand_dims(attrs: ExpandDimsAttrs, x: Any) -> Any:
    """x with new axes of length one."""
    return topi.expand_dims(x, attrs.axis)


@attrs.frozen
class ConcatenateAttrs:
    axis: int | None = attr(0, doc="The axis to join along. None joins the flattened inputs.")


@define(attrs=ConcatenateAttrs, reference=by_keyword(np.concatenate))
def concatenate(attrs: ConcatenateAttrs, tensors: Sequence[Any]) -> Any:
    """The tensors end to end, in their common dtype."""
    return topi.concatenate(tensors, attrs.axis)


@attrs.frozen
class StackAttrs:
    axis: int = attr(0, doc="Where in the result the new axis stands.")


@define(attrs=StackAttrs, reference=by_keyword(np.stack))
def stack(attrs: StackAttrs, tensors: Sequence[Any]) -> Any:
    """Tensors of one shape along a new axis, in their common dtype."""
    return topi.stack(tensors, attrs.axis)


_MAX_SECTIONS = 4096


@attrs.frozen
class SplitAttrs:
    indices_or_sections: int | tuple[int, ...] = attr(
        doc=f"How many equal parts (at most {_MAX_SECTIONS}), or the positions to cut at."
    )
    axis: int = attr(0, doc="The axis to cut.")


@define(attrs=SplitAttrs, reference=by_keyword(np.split))
def split(attrs: SplitAttrs, x: Any) -> Any:
    """x cut along an axis, as a tuple."""
    axis, cuts = as_axis(attrs.axis, x.ndim), attrs.indices_or_sections
    if not isinstance(cuts, int):
        bounds = zip((None, *cuts), (*cuts, None))
        return tuple(x[(*[slice(None)] * axis, slice(*pair))] for pair in bounds)
    if not 1 <= cuts <= _MAX_SECTIONS:
        raise TypeInferenceError(f"expected from 1 to {_MAX_SECTIONS} sections, got {cuts}")
    n = x.shape[axis]
    trace.require(n % cuts, "==", 0, f"{cuts} equal sections leave {{}} over on axis {axis}")
    parts = x.reshape(*x.shape[:axis], cuts, n // cuts, *x.shape[axis + 1 :])
    return tuple(parts[(*[slice(None)] * axis, k, ...)] for k in range(cuts))


@define(reference=lambda x: np.array(np.shape(x), "int64"))
def shape_of(x: Any) -> Any:
    """The shape of x as an int64 vector, with sizes that depend on data. It reads no element."""

    def size(axis: Any) -> Any:
        return sum((topi.where(axis == k, n, 0) for k, n in enumerate(x.shape)), 0)

    return topi.compute((x.ndim,), size)


@attrs.frozen
class ArangeLikeAttrs:
    axis: int = attr(0, doc="The axis whose positions to count.")


@define(attrs=ArangeLikeAttrs, reference=lambda attrs, x: np.arange(x.shape[attrs.axis]))
def arange_like(attrs: ArangeLikeAttrs, x: Any) -> Any:
    """`numpy.arange(x.shape[axis])`, in int64. It reads no element."""
    return topi.compute((x.shape[as_axis(attrs.axis, x.ndim)],), lambda i: i)


@attrs.frozen
class LikeAttrs:
    dtype: np.dtype | None = attr(
        None, doc="The result's dtype. None keeps that of x.", converter=optional_dtype
    )


@define(attrs=LikeAttrs, reference=by_keyword(np.zeros_like))
def zeros_like(attrs: LikeAttrs, x: Any) -> Any:
    """Zeros in the shape of x. It reads no element."""
    return topi.zeros_like(x, attrs.dtype)


@define(attrs=LikeAttrs, reference=by_keyword(np.ones_like))
def ones_like(attrs: LikeAttrs, x: Any) -> Any:
    """Ones in the shape of x. It reads no element."""
    return topi.ones_like(x, attrs.dtype)
