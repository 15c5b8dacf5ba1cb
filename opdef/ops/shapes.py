"""Operators that only move elements. They fuse into their readers as index arithmetic."""

from collections.abc import Sequence
from typing import Any, Literal

import attrs
import numpy as np

import topi
from opdef.api.op import define
from opdef.definition import attr, may_equal
from opdef.graph import indexing
from opdef.ops import references
from opdef.ops.references import by_keyword
from opdef.ops.scans.definition import optional_dtype
from opdef.ops.wrapping import wrapped
from topi.computes.scatter import update
from topi.computes.shapes.along import part
from topi.errors import TypeInferenceError
from topi.ir import ANY, Size, as_axis, as_size, assumptions, sizes, trace


def _key(instance: Any, field: Any, text: str) -> None:
    indexing.decode(text, [None] * text.count("@"))


@attrs.frozen
class GetitemAttrs:
    key: str = attr(
        "...", doc="What stands between the brackets, with @ for each index tensor.", validator=_key
    )


@define(
    attrs=GetitemAttrs,
    reference=lambda attrs, x, indices: x[indexing.decode(attrs.key, indices or ())],
)
def getitem(attrs: GetitemAttrs, x: Any, indices: Sequence[Any] | None = None) -> Any:
    """x[key], as in NumPy: ints, slices, None, ... and integer tensors. `x[...]` calls this."""
    key = indexing.decode(attrs.key, indices or ())
    return x[key if any(item is ... for item in key) else (*key, ...)]


@attrs.frozen
class SetitemAttrs(GetitemAttrs):
    reduce: Literal["add", "multiply", "maximum", "minimum"] | None = attr(
        None, doc="How a value meets what is there. With None it replaces that."
    )
    mode: Literal["raise", "drop"] = attr("raise", doc="What an index out of range does.")


def _setitem(attrs: SetitemAttrs, x: Any, values: Any, indices: Any) -> Any:
    key, result = indexing.decode(attrs.key, indices or ()), np.array(x)
    write = getattr(np, attrs.reduce).at if attrs.reduce else np.ndarray.__setitem__
    write(result, key, values)
    return result


@define(attrs=SetitemAttrs, reference=_setitem)
def setitem(attrs: SetitemAttrs, x: Any, values: Any, indices: Sequence[Any] | None = None) -> Any:
    """A copy of x with `values` at x[key]. `x.at[...].set`, `.add`, `.max` and `.min` call this."""
    return update(x, indexing.decode(attrs.key, indices or ()), values, attrs.reduce, attrs.mode)


def _shape(value: Any) -> tuple[Any, ...]:
    items = value if isinstance(value, tuple | list | np.ndarray) else [value]
    # An `Any`, from the shape of an expression, is whatever the other sizes leave over.
    holes = (n is ANY or (isinstance(n, int | np.integer) and n == -1) for n in items)
    return tuple(-1 if is_hole else as_size(n) for n, is_hole in zip(items, holes))


@attrs.frozen
class ShapeAttrs:
    shape: tuple[int | Size, ...] = attr(
        doc="The result's shape. In a graph a size may be a name.", converter=_shape
    )


def is_formula(n: Any) -> bool:
    """Whether the size `n` is worked out from others, as `n // 4` is, and may come out as 1."""
    return isinstance(n, Size) and sizes.as_atom(n) not in n.leaves and may_equal(n, 1)


@define(attrs=ShapeAttrs, reference=by_keyword(np.broadcast_to))
def broadcast_to(attrs: ShapeAttrs, x: Any) -> Any:
    """`x`, repeated along new leading axes and along axes of length one."""
    for axis, n, length in zip(reversed(range(x.ndim)), x.shape[::-1], attrs.shape[::-1]):
        if not is_formula(n) or not may_equal(n, length) or assumptions.holds(n, "==", length):
            continue
        # A call in which `n` is 1 gets a trace of its own. Inference must allow for that call, and
        # so must not learn that the sizes are equal.
        is_one = assumptions.holds(n, "==", 1)
        if trace.current().kind and not is_one:
            message = f"size {{}} does not broadcast to {{}} on axis {axis}"
            trace.require(n, "<=", length, message)
            trace.require(length, "<=", n, message.format("{1}", "{0}"))
        x = part(x, axis, 0, 1 if is_one else length, "unchecked")
    return topi.broadcast_to(x, attrs.shape)


@attrs.frozen
class TransposeAttrs:
    axes: tuple[int, ...] | None = attr(None, doc="The new order of the axes. None reverses them.")


@attrs.frozen
class MoveaxisAttrs:
    source: int | tuple[int, ...] = attr(doc="The axis or axes to move.")
    destination: int | tuple[int, ...] = attr(doc="Where in the result each stands.")


@attrs.frozen
class RollAttrs:
    shift: int | tuple[int, ...] = attr(doc="How many places to move on, along each axis.")
    axis: int | tuple[int, ...] | None = attr(
        None, doc="The axis or axes to move along. None rolls the flattened input."
    )


@attrs.frozen
class PadAttrs:
    pad_width: int | tuple[int, ...] | tuple[tuple[int | Size, int | Size], ...] = attr(
        doc="The border's width: one for all, (before, after), or such a pair for each axis."
    )
    mode: Literal["constant", "edge", "wrap", "reflect", "symmetric"] = attr(
        "constant", doc="What the border holds, as in NumPy."
    )
    constant_values: bool | int | float | complex = attr(0, doc="The value of a constant border.")


@attrs.frozen
class AxesAttrs:
    axis: int | tuple[int, ...] | None = attr(None, doc="An axis, several, or None for all.")


@attrs.frozen
class ExpandDimsAttrs:
    axis: int | tuple[int, ...] = attr(0, doc="Where in the result the new axes stand.")


@attrs.frozen
class ConcatenateAttrs:
    axis: int | None = attr(0, doc="The axis to join along. None joins the flattened inputs.")


@attrs.frozen
class StackAttrs:
    axis: int = attr(0, doc="Where in the result the new axis stands.")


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


reshape = wrapped(topi.reshape, lambda x, shape: np.reshape(x, shape), ShapeAttrs)
transpose = wrapped(topi.transpose, np.transpose, TransposeAttrs)
moveaxis = wrapped(topi.moveaxis, np.moveaxis, MoveaxisAttrs)
roll = wrapped(topi.roll, np.roll, RollAttrs)
pad = wrapped(topi.pad, references.pad, PadAttrs)
flip = wrapped(topi.flip, np.flip, AxesAttrs)
squeeze = wrapped(topi.squeeze, np.squeeze, AxesAttrs)
expand_dims = wrapped(topi.expand_dims, np.expand_dims, ExpandDimsAttrs)
concatenate = wrapped(topi.concatenate, np.concatenate, ConcatenateAttrs)
stack = wrapped(topi.stack, np.stack, StackAttrs)
zeros_like = wrapped(topi.zeros_like, np.zeros_like, LikeAttrs)
ones_like = wrapped(topi.ones_like, np.ones_like, LikeAttrs)
