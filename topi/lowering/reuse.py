"""Which reductions are products: one operand lacks some result axes, and another lacks others.

The answer follows from the index arithmetic of the maps behind a reduction, so it is the same
however the product is spelled. An input's strides play no part in it.
"""

from collections.abc import Callable
from typing import NamedTuple

from topi.computes.shapes.along import unbroadcast
from topi.ir import Loop, Map, Scalar, Stage, Tensor, is_endless, is_float, scalar, sizes
from topi.ir.tensor import MEMORY
from topi.util.interning import weak_cache

_MAX_MAPS = 12  # Between a reduction and the operands of its product.

Axes = frozenset[int]


class Roles(NamedTuple):
    """A matrix product's axes, by role. The left operands lack `columns`, and the right `rows`."""

    batch: tuple[int, ...]
    rows: tuple[int, ...]
    columns: tuple[int, ...]
    terms: tuple[int, ...]


def axes_in(x: Scalar) -> Axes:
    """The axes whose indices `x` depends on."""
    return frozenset(atom.label.axis for atom in x.free if isinstance(atom, sizes.Atom))


def roles_of(stage: Stage, is_open: Callable[[Tensor], bool] = lambda x: True) -> Roles | None:
    """Sort the axes of the reduction `stage` into `Roles`, or return None if it is no product.

    Only maps for which `is_open` is true are looked into. A vector times a matrix has no rows.
    """
    if type(stage) is not Loop or stage.kind != "reduce" or stage.why_in_order:
        return None
    if len(stage.update) > 1 or not stage.combine or stage.combine.seeded:
        return None
    (update,), long = stage.update, long_axes(stage.elements[0])
    if not scalar.is_commutative(update, 0) or (update.op == "multiply" and is_float(update.dtype)):
        return None
    kept, terms = sorted(long.difference(stage.axes)), long.intersection(stage.axes)
    if not (kept and terms):
        return None
    operands = _operand_axes(stage.elements[0], is_open, _MAX_MAPS, {})
    moving = [axes for axes in operands if axes & terms]

    def apart_from(others: list[int]) -> list[int]:
        near = set().union(*(axes for axes in operands if axes.intersection(others)))
        return [k for k in kept if k not in near and k not in others]

    def roles(rows: list[int], columns: list[int]) -> Roles:
        batch = (k for k in kept if k not in (*rows, *columns))
        return Roles(tuple(batch), tuple(rows), tuple(columns), tuple(sorted(terms)))

    # One side may be all ones, as the cotangent of a sum is. A split with two real sides is better.
    used = set().union(*moving)
    splits = [roles(rows, apart_from(rows)) for k in reversed(kept) if (rows := apart_from([k]))]
    for enough in (all, any):
        for split in splits:
            if enough(used.intersection(axes) for axes in (split.rows, split.columns)):
                return split
    lacked = ([k for k in kept if k not in axes] for axes in moving)
    columns = next((axes for axes in lacked if used.intersection(axes)), None)
    return roles([], columns) if columns else None


@weak_cache
def is_product(stage: Stage) -> bool:
    """Whether `stage` is a reduction shaped like a product of two matrices, not of a vector."""
    roles = roles_of(stage) if isinstance(stage, Loop) and len(stage.final_shape) > 1 else None
    return bool(roles and roles.rows)


def is_outer(x: Tensor) -> bool:
    """Whether `x` is a map of operands that each lack one of its axes, as a product's terms are."""
    return x.ndim > 2 and long_axes(x) not in _operand_axes(x, lambda x: True, _MAX_MAPS, {})


def is_dense(x: Tensor, first: int = 0) -> bool:
    """Whether `x` is fit to store: neither endless nor a broadcast on an axis from `first` on."""
    own = unbroadcast(x).shape
    return not is_endless(x.shape) and sizes.same_shape(own[first:], x.shape[first:])


def long_axes(x: Tensor) -> Axes:
    return frozenset(k for k, n in enumerate(x.shape) if not sizes.same(n, 1))


def _operand_axes(
    x: Tensor, is_open: Callable[[Tensor], bool], depth: int, known: dict[Tensor, set[Axes]]
) -> set[Axes]:
    """For each tensor or index that the elements of `x` are made of, the axes that it varies on."""
    stage = x.stage
    if not (depth and isinstance(stage, Map) and is_open(x)) or _is_strided_input(stage):
        return {long_axes(x)}
    if x not in known:
        nodes = list(scalar.walk([stage.body]))
        values = [stage.body, *(arg for y in nodes if y.op != "read" for arg in y.args)]
        known[x] = {axes_in(y) for y in values if y.op == "size"} | {
            frozenset().union(*(axes_in(read.args[k]) for k in axes))
            for read in stage.reads
            for axes in _operand_axes(read.tensor, is_open, depth - 1, known)
        }
    return known[x]


def _is_strided_input(stage: Map) -> bool:
    return stage.body.op == "read" and sizes.same_shape(stage.body.tensor.shape, MEMORY)
