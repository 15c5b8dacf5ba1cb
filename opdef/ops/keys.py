"""Scattering, counting, searching and differences."""

from typing import Any, Literal

import attrs
import numpy as np

import topi
from opdef.api.op import define
from opdef.definition.schema import attr
from opdef.ops.references import by_keyword
from topi.ir.sizes import Size

__all__ = ["scatter", "bincount", "searchsorted", "topk", "diff"]


@attrs.frozen
class ScatterAttrs:
    axis: int = attr(0, doc="The axis that `indices` count along.")
    reduce: Literal["add", "multiply", "maximum", "minimum"] | None = attr(
        None, doc="How an update meets what is there. With None it replaces that."
    )


def _scatter(x: Any, indices: Any, updates: Any, axis: int, reduce: str | None) -> Any:
    result = np.array(x, "float64" if x.dtype.kind in "fV" else x.dtype)
    index = list(np.indices(x.shape, sparse=True))
    index[axis] = indices
    places = tuple(np.broadcast_arrays(*index))
    values = np.broadcast_to(np.asarray(updates).astype(x.dtype), places[0].shape)
    for at in np.ndindex(values.shape):
        place = tuple(p[at] for p in places)
        result[place] = getattr(np, reduce)(result[place], values[at]) if reduce else values[at]
    return result


@define(attrs=ScatterAttrs, reference=by_keyword(_scatter))
def scatter(attrs: ScatterAttrs, x: Any, indices: Any, updates: Any) -> Any:
    """x with `updates` put at `indices`, in order: the inverse of `take_along_axis`.

    `indices` have the rank of x and broadcast to its other axes, and `updates` broadcast to them. A
    negative index counts from the end. One that is out of range raises, before anything is written.
    """
    return topi.scatter(x, indices, updates, attrs.axis, attrs.reduce)


@attrs.frozen
class BincountAttrs:
    minlength: int | Size = attr(0, doc="The least length of the result.")


def _bincount(x: Any, weights: Any, minlength: int) -> Any:
    return np.bincount(
        x.astype("int64"), None if weights is None else weights.astype("float64"), minlength
    )


@define(attrs=BincountAttrs, reference=by_keyword(_bincount))
def bincount(attrs: BincountAttrs, x: Any, weights: Any = None) -> Any:
    """How often each integer from 0 up occurs in the 1-D x, or the float64 sum of its `weights`.

    The length depends on the data. For a fixed one, `sum` takes `by` and `num_groups`.
    """
    return topi.bincount(x, weights, attrs.minlength)


@attrs.frozen
class SearchAttrs:
    side: Literal["left", "right"] = attr("left", doc="Which side of its equals a value goes on.")


def _searchsorted(a: Any, v: Any, side: Any) -> Any:
    """By halving, which also gives an answer where `a` is out of order."""
    v = np.asarray(v)
    rows = a[..., None, :] if a.ndim > 1 else a
    shape = np.broadcast_shapes(rows.shape[:-1], v.shape)
    rows, v = np.broadcast_to(rows, (*shape, a.shape[-1])), np.broadcast_to(v, shape)
    low, answers = np.zeros(shape, "int64"), a.shape[-1] + 1
    while half := answers // 2:
        probe = np.take_along_axis(rows, low[..., None] + half - 1, -1)[..., 0]
        x, y = (probe, v) if side == "left" else (v, probe)
        low += half * (((x < y) | ((y != y) & (x == x))) == (side == "left"))
        answers -= half
    return low


@define(attrs=SearchAttrs, reference=by_keyword(_searchsorted))
def searchsorted(attrs: SearchAttrs, a: Any, v: Any) -> Any:
    """The int64 positions at which `v` would keep the ascending `a` in order. NaN is greatest.

    If `a` has several rows, along its last axis, those of `v` broadcast against them.
    """
    return topi.searchsorted(a, v, attrs.side)


@attrs.frozen
class TopkAttrs:
    k: int | Size = attr(doc="How many elements to take.")
    axis: int = attr(-1, doc="The axis to take them from.")
    largest: bool = attr(True, doc="Take the greatest. If false, the least.")


def _topk(x: Any, k: int, axis: int, largest: bool) -> Any:
    wide = x.astype("float64") if x.dtype.kind in "fV" else x
    ranks = np.unique(wide, return_inverse=True)[1].reshape(x.shape)
    order = np.argsort(-ranks if largest else ranks, axis, kind="stable").take(range(k), axis)
    return np.take_along_axis(x, order, axis), order


@define(attrs=TopkAttrs, reference=by_keyword(_topk))
def topk(attrs: TopkAttrs, x: Any) -> Any:
    """(values, int64 indices) of the k greatest or least elements, in that order.

    Of equal ones the earlier comes first, and NaN is greatest.
    """
    return topi.topk(x, attrs.k, attrs.axis, attrs.largest)


@attrs.frozen
class DiffAttrs:
    n: int = attr(1, doc="How many times to take differences.")
    axis: int = attr(-1, doc="The axis along which elements are neighbours.")


def _diff(options: DiffAttrs, x: Any, *, prepend: Any = None, append: Any = None) -> Any:
    ends = {k: v for k, v in {"prepend": prepend, "append": append}.items() if v is not None}
    return np.diff(x, options.n, options.axis, **ends)


@define(attrs=DiffAttrs, reference=_diff)
def diff(attrs: DiffAttrs, x: Any, *, prepend: Any = None, append: Any = None) -> Any:
    """The differences of neighbours, as in NumPy. Bools give `!=`.

    `prepend` and `append` first go at the ends of the axis. A number there has a length of one.
    """
    return topi.diff(x, attrs.n, attrs.axis, prepend=prepend, append=append)
