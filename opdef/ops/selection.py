"""Operators whose data decide which elements come out, or in what order."""

from typing import Any

import attrs
import numpy as np

import topi
from opdef.api.op import define
from opdef.definition.schema import attr
from opdef.ops import references
from opdef.ops.references import by_keyword
from opdef.ops.wrapping import wrapped
from strategies import OpStrategy
from topi.computes.external import batchable, library_order
from topi.computes.loops.algebra import put
from topi.computes.selection import sort_keys
from topi.computes.shapes.along import positions, provided, replaced
from topi.errors import TypeInferenceError
from topi.ir import as_axis
from topi.ir.dtypes import is_half


def _along(x: Any, axis: int | None) -> tuple[Any, int]:
    """Return `x` and `axis` as a non-negative int. With no axis, return `x` flattened and 0."""
    return (x.reshape(x.size), 0) if axis is None else (x, as_axis(axis, x.ndim))


@attrs.frozen
class TakeAttrs:
    axis: int | None = attr(None, doc="The axis to index. None indexes the flattened input.")


@define(attrs=TakeAttrs, reference=by_keyword(np.take))
def take(attrs: TakeAttrs, x: Any, indices: Any) -> Any:
    """The slices of x at `indices`. Negative ones count from the end; others out of range raise."""
    x, axis = _along(x, attrs.axis)
    return x[(*[slice(None)] * axis, indices, ...)]


@attrs.frozen
class AlongAxisAttrs:
    axis: int | None = attr(-1, doc="The axis to work along. None flattens the input.")


@define(attrs=AlongAxisAttrs, reference=by_keyword(np.take_along_axis))
def take_along_axis(attrs: AlongAxisAttrs, x: Any, indices: Any) -> Any:
    """For each 1-D slice of x, its elements at that slice's own `indices`."""
    x, axis = _along(x, attrs.axis)
    if indices.ndim != x.ndim:
        raise TypeInferenceError(f"indices: expected rank {x.ndim}, got {indices.ndim}")
    return x[replaced([positions(x.ndim, *pair) for pair in enumerate(x.shape)], axis, indices)]


argsort = wrapped(topi.argsort, references.argsort, AlongAxisAttrs)


@argsort.register_strategy("cpu", "cuda")
def _argsort_strategy(attrs: Any, input_types: Any, out_type: Any, target: Any) -> OpStrategy:
    """The radix sort, unless the target's `-libs` ask for CuPy's. `tune` also tries NumPy's."""
    strategy, level = OpStrategy(), 15 if {"cub", "thrust"} & set(target.libs) else 5
    strategy.add_implementation(lambda attrs, x: topi.argsort(x, attrs.axis), "argsort.radix")
    strategy.add_implementation(
        lambda attrs, x: library_order(*sort_keys(x, attrs.axis)), "argsort.library", level
    )
    return strategy


@define(attrs=AlongAxisAttrs, reference=by_keyword(references.sort))
def sort(attrs: AlongAxisAttrs, x: Any) -> Any:
    """x in ascending order. Stable, with NaN last."""
    return take_along_axis(x, argsort(x, attrs.axis), attrs.axis)


@batchable
def _sort_values(x: Any, out: Any) -> None:
    """Sort the last axis by NumPy's fast unstable sort, then put zeros and NaNs back in order."""
    out[...] = x
    out.sort()
    if x.dtype.kind == "f":
        for alike in (lambda y: y == 0, np.isnan):
            out[alike(out)] = x[alike(x)]


def _sort_by_value(attrs: AlongAxisAttrs, x: Any) -> Any:
    x, axis = _along(x, attrs.axis)
    rows = topi.cast(topi.swapaxes(x, axis, -1), "float32" if is_half(x.dtype) else x.dtype)
    return topi.swapaxes(topi.extern(_sort_values, [rows], rows.type), axis, -1).astype(x.dtype)


@sort.register_strategy("cpu")
def _sort_strategy(attrs: Any, input_types: Any, out_type: Any, target: Any) -> OpStrategy:
    strategy = OpStrategy()
    strategy.add_implementation(_sort_by_value, name="sort.cpu")
    return strategy


def _placed(values: Any, permutation: Any) -> Any:
    """The vector that has `values[i]` at `permutation[i]`."""
    return put(topi.zeros_like(values), 0, permutation, values)


@attrs.frozen
class RequireAttrs:
    message: str = attr("a condition does not hold", doc="What the error says.")


def _required(x: Any, condition: Any, message: str) -> Any:
    if not np.all(condition):
        raise IndexError(message)
    return np.copy(x)


@define(attrs=RequireAttrs, reference=by_keyword(_required))
def require(attrs: RequireAttrs, x: Any, condition: Any) -> Any:
    """x, if all of `condition` is nonzero. If not, reading the result raises `BoundsError`."""
    zeros = provided(condition != 0, topi.zeros_like(condition, "int64"), attrs.message)
    return topi.where(topi.sum(zeros) == 0, x, topi.zeros_like(x))


@attrs.frozen
class NonzeroAttrs:
    size: int | None = attr(
        None,
        doc="A fixed number of rows: the result is cut short or padded.",
        validator=attrs.validators.optional(attrs.validators.ge(0)),
    )
    fill_value: int = attr(-1, doc="What pads the result to `size`.")


@define(attrs=NonzeroAttrs, reference=by_keyword(references.nonzero))
def nonzero(attrs: NonzeroAttrs, x: Any) -> Any:
    """The int64 positions of the nonzero elements, row-major, in shape (count, ndim).

    NaN counts, and -0.0 does not.
    """
    places = topi.compute(x.shape, lambda *at: at or (0,))
    columns = topi.compact(x != 0, places, size=attrs.size, fill_value=attrs.fill_value)
    table = topi.concatenate([column[:, None] for column in columns], 1)
    return table if x.ndim else table[:, :0]


@attrs.frozen
class UniqueAttrs:
    is_sorted: bool = attr(True, doc="Ascending order. If false, the order of first occurrence.")
    return_counts: bool = attr(False, doc="Also give how often each value occurs.")


@define(attrs=UniqueAttrs, reference=by_keyword(references.unique))
def unique(attrs: UniqueAttrs, x: Any) -> Any:
    """(values, first indices, inverse[, counts]) of the flattened x. NaNs merge."""
    x = x.reshape(x.size)
    n, order = x.size, topi.argsort(x)
    keys = x[order]

    def begins_a_run(i: Any) -> Any:
        previous = keys[topi.maximum(i - 1, 0)]
        return (i == 0) | ((keys[i] != previous) & ~topi.isnan(previous))

    begins = topi.compute((n,), begins_a_run)
    values, first, starts = topi.compact(begins, (keys, order, topi.arange(n)))
    inverse = _placed(topi.cumsum(begins) - 1, order)
    counts = topi.compute(
        starts.shape, lambda i: topi.where(i + 1 < starts.size, starts[i + 1], n) - starts[i]
    )
    if not attrs.is_sorted:
        by_arrival = topi.argsort(first)
        values, first, counts = values[by_arrival], first[by_arrival], counts[by_arrival]
        inverse = _placed(topi.arange(first.size), by_arrival)[inverse]
    return (values, first, inverse, counts)[: 3 + attrs.return_counts]
