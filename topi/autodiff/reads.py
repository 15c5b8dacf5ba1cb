"""The gradient, or transpose, of a read: each element sums the cotangents of its readers."""

from typing import Any

from topi.autodiff import contractions
from topi.autodiff.scalars import Adjoint
from topi.computes.elementwise import as_tensor, broadcast_to, mapped, maths, zeros
from topi.computes.loops import paired, reduction
from topi.computes.scatter import scattered
from topi.computes.shapes.views import reshape, without
from topi.ir import Atom, Dim, Map, Scalar, Shape, Tensor, at_most, ranges, scalar, sizes
from topi.ir.dtypes import FLOAT64, carry_dtype, part_dtype
from topi.ir.scalar import ZERO, of_size

_MAX_COMPARED = 128  # For this many positions or fewer, comparing each is faster than a scatter.


def as_map(shape: Shape, body: Scalar) -> Tensor:
    """Return the tensor of `shape` with elements `body`. A plain copy gives its source tensor."""
    if body.op == "read":
        source: Tensor = body.tensor
        own = map(of_size, ranges.indices(shape))
        if sizes.same_shape(source.shape, shape) and all(a is b for a, b in zip(body.args, own)):
            return source
    return Map.of(shape, body).output()


def summed_to(g: Tensor, x: Tensor) -> Tensor:
    """Sum the cotangent `g` of a broadcast of `x` down to the shape and rank of `x`."""
    added = g.ndim - x.ndim
    shape = (1,) * added + x.shape
    axes = [k for k, n in enumerate(shape) if sizes.same(n, 1) and not sizes.same(g.shape[k], 1)]
    g = reduction.sum(g, axes, keepdims=True) if axes else g
    return g[(0,) * added + (...,)] if added else g


def transposed(read: Scalar, shape: Shape, adjoint: Adjoint, in_step: bool) -> Tensor:
    """Return the cotangent of `read.tensor`, given the `adjoint` of `read` in a map of `shape`."""
    tensor, mode = read.tensor, read.mode
    values = as_map(shape, adjoint.total)
    if (positions := scalar.positions(read)) is not None:
        flat = ranges.ravel(positions, tensor.shape), ranges.ravel(ranges.indices(shape), shape)
        reshapes = mode == "unchecked" and sizes.same(*flat)
        if not reshapes and (summed := contractions.transposed(read, shape, adjoint)) is not None:
            return summed
        if (placed := _placed(values, positions, tensor.shape)) is not None:
            return placed
        if reshapes and sizes.same(values.size, tensor.size):
            return reshape(values, tensor.shape)
        if reshapes:  # The elements after those that were read get zeros.
            row, whole = reshape(values, values.size), tensor.shape
            return mapped(whole, lambda at: row.at((ranges.ravel(at, whole),), "padded"))
    compared = _compared(read, values, in_step)
    return _scattered(read, values, in_step) if compared is None else compared


def _compared(read: Scalar, values: Tensor, in_step: bool) -> Tensor | None:
    """Sum the cotangents `values` into `read.tensor` by comparing each position with each index.

    Return None unless the tensor is small and `in_step`, or each position has one index to test.
    """
    shape, ndim = read.tensor.shape, values.ndim
    own = {of_size(i): i for i in ranges.indices(values.shape)}
    kept = [k for k, x in enumerate(read.args) if x in own and x not in set(read.args[:k])]
    sought = [k for k in range(len(shape)) if k not in kept]
    walked = {read.args[k] for k in kept}
    axes = zip(ranges.indices(values.shape), values.shape)
    looked_at = (n for i, n in axes if of_size(i) not in walked)
    few = in_step and at_most(sizes.product(shape[k] for k in sought), _MAX_COMPARED)
    if not (few or (not in_step and sizes.same(sizes.product(looked_at), 1))):
        return None
    spread = (*values.shape, *(shape[k] for k in sought))
    at = dict(zip(sought, ranges.indices(spread)[ndim:]))
    hit = scalar.all_of(padded(read.args[k]) == of_size(at[k]) for k in sought)
    terms = as_map(spread, Adjoint(values.at(ranges.indices(values.shape)), hit).total)
    positions = tuple(at[k] if k in at else own[x] for k, x in enumerate(read.args))
    return _placed(terms, positions, shape)


def _placed(values: Tensor, positions: Shape, shape: Shape) -> Tensor | None:
    """Sum the cotangents `values`, read at `positions`, into `shape`. None if not invertible."""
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
    unsolved = (k for k, atom in enumerate(atoms) if atom not in solved)
    repeated = [k for k in unsolved if not sizes.same(values.shape[k], 1)]
    totals = reduction.sum(values, repeated) if repeated else values
    place = without([solved.get(atom, 0) for atom in atoms], repeated)
    misses = (ranges.substitute(p, solved) - j for p, j in zip(positions, at))
    hit = scalar.all_of(of_size(miss) == ZERO for miss in misses)
    return as_map(shape, Adjoint(contractions.or_zero(totals, place, shape), hit).total)


def _scattered(read: Scalar, values: Tensor, in_step: bool) -> Tensor:
    """Sum the cotangents `values` into `read.tensor`, using the indices of `read` as keys."""
    shape, value = read.tensor.shape, values.at(ranges.indices(values.shape))
    if read.mode == "checked":
        # The read raises where it is out of range, unless no result used that element.
        ones = broadcast_to(scalar.ONE, shape).read(read.args, "checked")
        value = maths.where(value != 0, maths.where(ones > 0, value, 0), value)
    dtype = part_dtype(value.dtype)
    carry = carry_dtype(dtype) if in_step else FLOAT64
    moved = read.tensor.read(tuple(map(padded, read.args)), "padded")
    parts = (as_map(values.shape, part) for part in paired.split([value]))
    totals = [scattered(zeros(shape, dtype), moved, part, carry, "add") for part in parts]
    return as_tensor(*paired.joined(totals, [value.dtype])).astype(read.tensor.dtype)


def padded(x: Scalar) -> Scalar:
    """`x`, with reads that give 0 out of range where they would raise."""

    def read(x: Scalar, at: tuple[Scalar, ...]) -> Any:
        return x.tensor.read(at, "padded" if x.mode == "checked" else x.mode)

    return scalar.rewrite([x], read=read)[0]
