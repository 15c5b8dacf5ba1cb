"""The gradient, or transpose, of a read: each element sums the cotangents of its readers."""

import attrs

from topi.autodiff import contractions
from topi.autodiff.scalars import Adjoint
from topi.computes.elementwise import maths
from topi.computes.elementwise.maps import mapped, zeros
from topi.computes.loops import paired, reduction
from topi.computes.loops.algebra import Binop
from topi.computes.shapes.views import reshape, without
from topi.ir import ranges, scalar, sizes
from topi.ir.dtypes import FLOAT64, doubled, is_complex
from topi.ir.scalar import ZERO, Scalar, of_size
from topi.ir.sizes import Atom, Dim, Shape
from topi.ir.tensor import Map, Tensor


def as_map(shape: Shape, body: Scalar) -> Tensor:
    """Return the tensor of `shape` with elements `body`. A plain copy gives its source tensor."""
    if body.op == "read":
        source: Tensor = body.tensor
        own = map(of_size, ranges.indices(shape))
        if sizes.same_shape(source.shape, shape) and all(a is b for a, b in zip(body.args, own)):
            return source
    return Map.of(shape, body).output()


def summed_to(g: Tensor, x: Tensor) -> Tensor:
    """Sum the cotangent `g` over the axes along which `x` was broadcast, keeping those axes."""
    shape = (1,) * (g.ndim - x.ndim) + x.shape
    axes = [k for k, n in enumerate(shape) if sizes.same(n, 1) and not sizes.same(g.shape[k], 1)]
    return reduction.sum(g, axes, keepdims=True) if axes else g


def transposed(read: Scalar, shape: Shape, adjoint: Adjoint, in_step: bool) -> Tensor:
    """Return the cotangent of `read.tensor`, given the `adjoint` of `read` in a map of `shape`."""
    tensor, mode = read.tensor, read.mode
    values = as_map(shape, adjoint.total)
    positions = tuple(p for p in map(scalar.as_size, read.args) if p is not None)
    if len(positions) == tensor.ndim:
        flat = ranges.ravel(positions, tensor.shape), ranges.ravel(ranges.indices(shape), shape)
        reshapes = mode == "unchecked" and sizes.same(*flat)
        if not reshapes and (summed := contractions.transposed(read, shape, adjoint)) is not None:
            return summed
        if (placed := _placed(values, positions, tensor.shape)) is not None:
            return placed
        if reshapes:
            return _reshaped(values, tensor.shape)
    compared = _compared(read, values, in_step)
    return _scattered(read, values) if compared is None else compared


def _compared(read: Scalar, values: Tensor, in_step: bool) -> Tensor | None:
    """Sum the cotangents `values` into `read.tensor` by comparing each position with each index.

    Return None unless in a loop's body (`in_step`), or each position has only one index to test.
    """
    shape, ndim = read.tensor.shape, values.ndim
    own = {of_size(i): i for i in ranges.indices(values.shape)}
    kept = [k for k, x in enumerate(read.args) if x in own and x not in set(read.args[:k])]
    sought = [k for k in range(len(shape)) if k not in kept]
    walked = {read.args[k] for k in kept}
    axes = zip(ranges.indices(values.shape), values.shape)
    looked_at = (n for i, n in axes if of_size(i) not in walked)
    if not (in_step or sizes.same(sizes.product(looked_at), 1)):
        return None
    spread = (*values.shape, *(shape[k] for k in sought))
    at = dict(zip(sought, ranges.indices(spread)[ndim:]))
    hit = scalar.all_of(padded(read.args[k]) == of_size(at[k]) for k in sought)
    terms = as_map(spread, Adjoint(values.at(ranges.indices(values.shape)), hit).total)
    return _placed(
        terms, tuple(at[k] if k in at else own[x] for k, x in enumerate(read.args)), shape
    )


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
    repeated = [
        k for k, a in enumerate(atoms) if a not in solved and not sizes.same(values.shape[k], 1)
    ]
    totals = reduction.sum(values, repeated) if repeated else values
    source = contractions.or_zero(
        totals, without(tuple(solved.get(a, 0) for a in atoms), repeated), shape
    )
    hit = scalar.all_of(
        of_size(ranges.substitute(p, solved) - j) == ZERO for p, j in zip(positions, at)
    )
    return as_map(shape, Adjoint(source, hit).total)


def _reshaped(values: Tensor, shape: Shape) -> Tensor:
    """Lay out `values` row-major in `shape`, and pad with zeros if `shape` has more elements."""
    if sizes.same(values.size, sizes.product(shape)):
        return reshape(values, shape)
    flat = reshape(values, values.size)
    return mapped(shape, lambda at: flat.at((ranges.ravel(at, shape),), "padded"))


def _scattered(read: Scalar, values: Tensor) -> Tensor:
    """Sum the cotangents `values` into `read.tensor`, using the indices of `read` as keys."""
    tensor, at = read.tensor, ranges.indices(values.shape)
    shape, most = tensor.shape, min(read.tensor.ndim, values.ndim)

    def straight(k: int) -> bool:
        return read.args[k] is of_size(at[k]) and sizes.same(shape[k], values.shape[k])

    lead = next((k for k in range(most) if not straight(k)), most)
    trail = next((k for k in range(most - lead) if not straight(-1 - k)), most - lead)
    middle = slice(lead, tensor.ndim - trail)

    def merged(dims: Shape) -> Shape:
        end = len(dims) - trail
        return (*dims[:lead], sizes.product(dims[lead:end]), *dims[end:])

    # Bins count from 1, so that a padded read out of range gives a key that is dropped.
    bins = mapped(shape[middle], lambda i: of_size(ranges.ravel(i, shape[middle]) + 1))
    positions, value = read.args[middle], values.at(at)
    key = bins.read(tuple(map(padded, positions)), "padded") - 1
    if read.mode == "checked":
        # The read raises where it is out of range, unless no result used that element.
        checked = maths.where(bins.read(positions, "checked") > 0, value, 0)
        value = maths.where(value != 0, checked, value)
    rows = [not lead <= k < values.ndim - trail for k in range(values.ndim)]
    atoms = ranges.extents_of(values.shape)
    own = tuple(1 if row and a not in key.free else n for row, (a, n) in zip(rows, atoms.items()))
    keys = reshape(Map.of(own, key).output(), merged(own))
    flags = [is_complex(value.dtype)]
    terms = [
        reshape(as_map(values.shape, scalar.cast(part, FLOAT64)), merged(values.shape))
        for part in paired.split([value], flags)
    ]
    start = [zeros(merged(shape), FLOAT64)] * len(terms)
    widened = tuple(range(len(terms))) * (doubled(value.dtype) != value.dtype)
    totals = attrs.evolve(Binop.plain("add"), widened=widened).by_key(terms, start, lead, keys)
    return reshape(maths.cast(paired.joined(totals, flags, None), tensor.dtype), shape)


def padded(x: Scalar) -> Scalar:
    """`x`, with reads that give 0 out of range where they would raise."""

    def rule(x: Scalar, args: tuple[Scalar, ...]) -> Scalar:
        checked = x.op == "read" and x.mode == "checked"
        return x.tensor.read(args, "padded") if checked else scalar.rebuild(x, args)

    return scalar.rewrite([x], rule)[0]
