"""The gradient of a matrix that all steps share, as products that are summed after the loop.

So the gradient of `h @ w` by `w` is one matrix product over all steps and series, and no series
holds a total of the size of `w`. A step only emits the small factors of its term.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from topi.autodiff.contractions import formula_of, unrounded, written_out
from topi.computes import axes
from topi.computes.loops import reduction
from topi.computes.shapes.views import expand_dims
from topi.ir import ranges, scalar
from topi.ir.loops import Loop
from topi.ir.scalar import Scalar
from topi.ir.sizes import Shape
from topi.ir.tensor import Tensor


class Product(NamedTuple):
    """The sum of `body`, a formula in the indices of `shape`, over the axes from `ndim` on."""

    body: Scalar
    shape: Shape
    ndim: int


def products_in(term: Tensor) -> list[Product]:
    """Split `term` into `Product`s of smaller tensors that add up to it. Return [] on failure."""
    extents, products = ranges.extents_of(term.shape), []
    pending = [term.at(ranges.indices(term.shape))]
    while pending:
        x, shape = unrounded(pending.pop()), term.shape
        if x.op == "add":
            pending += x.args
        elif x.op == "read" and (formula := formula_of(x, extents)) is not None:
            pending.append(formula)
        else:
            x, shape = _summand(x, shape)
            if (body := written_out(x, shape)) is None:
                return []
            products.append(Product(unrounded(body), shape, term.ndim))
    return products


def _summand(x: Scalar, shape: Shape) -> tuple[Scalar, Shape]:
    """If `x` reads a sum, return its term and `shape` plus the summed axes. Else `(x, shape)`."""
    stage = x.tensor.stage if x.op == "read" and x.mode == "unchecked" else None
    if not isinstance(stage, Loop) or stage.kind != "reduce" or stage.operations != ("add",):
        return x, shape
    if stage.combine is None or stage.combine.seeded:
        return x, shape
    whole = (*shape, *(stage.shape[k] for k in stage.axes))
    summed, kept = map(scalar.of_size, ranges.indices(whole)[len(shape) :]), iter(x.args)
    at = tuple(next(summed if k in stage.axes else kept) for k in range(len(stage.shape)))
    return stage.elements[0].read(at, "unchecked"), whole


def factors_of(products: Sequence[Product]) -> list[Tensor]:
    """The tensors that `products` read."""
    nodes = scalar.walk(product.body for product in products)
    return list({x.tensor: None for x in nodes if x.op == "read"})


def over_the_loop(
    product: Product, emitted: Mapping[Tensor, Tensor], shape: Shape, shared: Sequence[int]
) -> Tensor:
    """Sum `product` over a loop's axes `shared`. `emitted` has the factors over `shape`."""
    at = ranges.indices((*product.shape, *shape))[len(product.shape) :]

    def read(x: Scalar, args: tuple[Scalar, ...]) -> Scalar:
        return emitted[x.tensor].read((*map(scalar.of_size, at), *args), x.mode)

    extents = list(ranges.extents_of((*product.shape, *shape)).items())
    core, loop = extents[: len(product.shape)], extents[len(product.shape) :]
    kept = dict([*(x for k, x in enumerate(loop) if k not in shared), *core[: product.ndim]])
    summed = dict([*(loop[k] for k in shared), *core[product.ndim :]])
    (terms,), reduced = axes.laid_out(scalar.rewrite([product.body], read=read), kept, summed)
    return expand_dims(reduction.sum(terms, reduced), shared)
