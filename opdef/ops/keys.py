"""Scattering, counting, searching and differences."""

from typing import Any, Literal

import attrs

import topi
from opdef.api.op import define
from opdef.definition.schema import attr
from opdef.ops import references
from opdef.ops.references import by_keyword
from topi.ir.sizes import Size


@attrs.frozen
class ScatterAttrs:
    axis: int = attr(0, doc="The axis that `indices` count along.")
    reduce: Literal["add", "multiply", "maximum", "minimum"] | None = attr(
        None, doc="How an update meets what is there. With None it replaces that."
    )


@define(attrs=ScatterAttrs, reference=by_keyword(references.scatter))
def scatter(attrs: ScatterAttrs, x: Any, indices: Any, updates: Any) -> Any:
    """x with `updates` put at `indices`, in order: the inverse of `take_along_axis`.

    `indices` have the rank of x and broadcast to its other axes, and `updates` broadcast to them. A
    negative index counts from the end. One that is out of range raises, before anything is written.
    Integer `updates` need a dtype that fits in the dtype of x.
    """
    return topi.scatter(x, indices, updates, attrs.axis, attrs.reduce)


@attrs.frozen
class BincountAttrs:
    minlength: int | Size = attr(0, doc="The least length of the result.")


@define(attrs=BincountAttrs, reference=by_keyword(references.bincount))
def bincount(attrs: BincountAttrs, x: Any, weights: Any = None) -> Any:
    """How often each integer from 0 up occurs in the 1-D x, or the float64 sum of its `weights`.

    The length depends on the data. For a fixed one, `sum` takes `by` and `num_groups`.
    """
    return topi.bincount(x, weights, attrs.minlength)


@attrs.frozen
class SearchAttrs:
    side: Literal["left", "right"] = attr("left", doc="Which side of its equals a value goes on.")


@define(attrs=SearchAttrs, reference=by_keyword(references.searchsorted))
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


@define(attrs=TopkAttrs, reference=by_keyword(references.topk))
def topk(attrs: TopkAttrs, x: Any) -> Any:
    """(values, int64 indices) of the k greatest or least elements, in that order.

    Of equal ones the earlier comes first, and NaN is greatest.
    """
    return topi.topk(x, attrs.k, attrs.axis, attrs.largest)


@attrs.frozen
class DiffAttrs:
    n: int = attr(1, doc="How many times to take differences.")
    axis: int = attr(-1, doc="The axis along which elements are neighbours.")


@define(attrs=DiffAttrs, reference=references.diff)
def diff(attrs: DiffAttrs, x: Any, *, prepend: Any = None, append: Any = None) -> Any:
    """The differences of neighbours, as in NumPy. Bools give `!=`.

    `prepend` and `append` first go at the ends of the axis. A number there has a length of one.
    """
    return topi.diff(x, attrs.n, attrs.axis, prepend=prepend, append=append)
