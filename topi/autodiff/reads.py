"""The transpose of a read: each element gets the sum of the cotangents of those that read it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from topi.autodiff.scalars import Adjoint
from topi.computes import maths, reduction
from topi.computes.external import extern
from topi.computes.maps import mapped
from topi.computes.views import reshape, without
from topi.ir import ranges, scalar, sizes, trace
from topi.ir.dtypes import FLOAT64
from topi.ir.scalar import ZERO, Scalar, of_size
from topi.ir.sizes import Atom, Dim, Shape
from topi.ir.tensor import Map, Tensor
from topi.ir.types import TensorType


def as_map(shape: Shape, body: Scalar) -> Tensor:
    """The tensor whose elements are `body`: a new map, unless `body` only copies one."""
    if body.op == "read":
        source: Tensor = body.tensor
        own = map(of_size, ranges.indices(shape))
        if sizes.same_shape(source.shape, shape) and all(a is b for a, b in zip(body.args, own)):
            return source
    return Map.of(shape, body).output()


def summed_to(g: Tensor, x: Tensor) -> Tensor:
    """The cotangent of `x`, from that of a broadcast of it."""
    shape = (1,) * (g.ndim - x.ndim) + x.shape
    axes = [k for k, n in enumerate(shape) if sizes.same(n, 1) and not sizes.same(g.shape[k], 1)]
    return reduction.sum(g, axes, keepdims=True) if axes else g


def transposed(read: Scalar, shape: Shape, adjoint: Adjoint) -> Tensor:
    """The cotangent of the tensor that `read` takes an element of, at each position of `shape`."""
    tensor, mode = read.tensor, read.mode
    values = as_map(shape, adjoint.total)
    positions = tuple(p for p in map(scalar.as_size, read.args) if p is not None)
    if len(positions) == tensor.ndim:
        if (placed := _placed(values, positions, tensor.shape)) is not None:
            return placed
        flat = ranges.ravel(positions, tensor.shape), ranges.ravel(ranges.indices(shape), shape)
        if mode == "unchecked" and sizes.same(*flat):
            return _reshaped(values, tensor.shape)
    compared = _compared(read, values)
    return _scattered(read, values) if compared is None else compared


def _compared(read: Scalar, values: Tensor) -> Tensor | None:
    """For a gather: each element looks for its own position among those that were read.

    That is done where it has only one to look at, as for a label in each row, and in a step.
    """
    shape, ndim = read.tensor.shape, values.ndim
    own = list(map(of_size, ranges.indices(values.shape)))
    kept = [k for k, x in enumerate(read.args) if x in set(own) and x not in set(read.args[:k])]
    sought = [k for k in range(len(shape)) if k not in kept]
    looked_at = (n for i, n in zip(own, values.shape) if i not in {read.args[k] for k in kept})
    if not (trace.current().in_step or sizes.same(sizes.product(looked_at), 1)):
        return None
    spread = (*values.shape, *(shape[k] for k in sought))
    at = dict(zip(sought, ranges.indices(spread)[ndim:]))
    hit = scalar.all_of(_unchecked(read.args[k]) == of_size(at[k]) for k in sought)
    terms = as_map(spread, Adjoint(values.at(ranges.indices(values.shape)), hit).total)
    return _placed(terms, tuple(at.get(k, x.dim) for k, x in enumerate(read.args)), shape)


def _placed(values: Tensor, positions: Shape, shape: Shape) -> Tensor | None:
    """For broadcasts, slices, transposes and diagonals, where each index can be solved for."""
    atoms = list(ranges.extents_of(values.shape))
    at = ranges.indices(shape)
    solved: dict[Atom, Dim] = {}
    for position, j in zip(positions, at):
        used = sizes.leaves(position).intersection(atoms)
        if len(used) == 1 and not used <= solved.keys():
            (atom,) = used
            step = sizes.terms_of(position).get((atom,), 0)
            first = position - step * sizes.of_atom(atom)
            if atom not in sizes.leaves(first):
                solved[atom] = sizes.floordiv(j - first if step > 0 else first - j, abs(step))
    if any(sizes.leaves(p).intersection(atoms) - solved.keys() for p in positions):
        return None
    repeated = [
        k for k, a in enumerate(atoms) if a not in solved and not sizes.same(values.shape[k], 1)
    ]
    totals = reduction.sum(values, repeated) if repeated else values
    source = totals.at(without(tuple(solved.get(a, 0) for a in atoms), repeated), "padded")
    hit = scalar.all_of(
        of_size(ranges.substitute(p, solved) - j) == ZERO for p, j in zip(positions, at)
    )
    return as_map(shape, Adjoint(source, hit).total)


def _reshaped(values: Tensor, shape: Shape) -> Tensor:
    """The elements of `values`, row-major, and then zeros."""
    if sizes.same(values.size, sizes.product(shape)):
        return reshape(values, shape)
    flat = reshape(values, values.size)
    return mapped(shape, lambda at: flat.at((ranges.ravel(at, shape),), "padded"))


def _scattered(read: Scalar, values: Tensor) -> Tensor:
    """For gathers. Bins count from 1, so that a padded read out of range goes to bin 0."""
    tensor, mode = read.tensor, read.mode
    shape = tensor.shape
    bins = mapped(shape, lambda at: of_size(ranges.ravel(at, shape) + 1))
    chosen = bins.read(read.args, mode)
    if mode == "checked":
        # An element that no result used had no need to be in range.
        used = values.at(ranges.indices(values.shape)) != 0
        chosen = maths.where(used, chosen, bins.read(tuple(map(_unchecked, read.args)), "padded"))
    keys = Map.of(values.shape, chosen).output()
    operands = [keys, maths.cast(values, FLOAT64)]
    totals = extern(scatter_add, operands, TensorType((tensor.size + 1,), FLOAT64))
    return mapped(
        shape, lambda at: scalar.cast(totals.at((ranges.ravel(at, shape) + 1,)), tensor.dtype)
    )


def _unchecked(x: Scalar) -> Scalar:
    def rule(x: Scalar, args: tuple[Scalar, ...]) -> Scalar:
        checked = x.op == "read" and x.mode == "checked"
        return x.tensor.read(args, "padded") if checked else scalar.rebuild(x, args)

    return scalar.rewrite([x], rule)[0]


def scatter_add(keys: Any, values: Any, out: Any) -> None:
    out.fill(0)
    np.add.at(out, keys.reshape(-1), values.reshape(-1))  # NumPy hands CuPy arrays to CuPy.


def scatter_add_gradient(operands: Sequence[Tensor], cotangent: Tensor) -> list[Tensor | None]:
    keys = operands[0]
    return [None, mapped(keys.shape, lambda at: cotangent.read((keys.at(at),), "padded"))]
