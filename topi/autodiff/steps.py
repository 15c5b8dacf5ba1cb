"""One step of the backward pass of a loop with a tensor state, traced once on placeholders.

A term is one contribution to a cotangent. A series is one of the loop's independent sequences.
The gradient of `h @ w` by a shared `w` is deferred: a step emits only the small factors of its
term, and one matrix product after the loop sums them, so no series holds a total as large as `w`.
"""

from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

from topi.autodiff.contractions import formula_of, unrounded, written_out
from topi.autodiff.marks import variable
from topi.autodiff.reads import summed_to
from topi.autodiff.sweep import Cotangents, Sweep, Terms
from topi.computes import axes
from topi.computes.elementwise.maps import zeros
from topi.computes.loops import reduction
from topi.computes.shapes.views import expand_dims, spliced
from topi.ir import Dim, Scalar, Shape, Tensor, assumptions, graphs, ranges, scalar, sizes
from topi.ir.dtypes import carry_dtype, is_float
from topi.ir.loops import Loop, Tensors, core_type, placeholders


def parts(items: Tensors, *lengths: int) -> list[Tensors]:
    """`items` cut into runs of these `lengths`, and the rest."""
    return [items[a:b] for a, b in pairwise([0, *accumulate(lengths), len(items)])]


def pulled(sweep: Sweep, results: Tensors, cotangents: Tensors, by: Tensors) -> Tensors:
    """Return the cotangents of `by`, given those of `results` in a loop's body. Zeros if unused."""
    found = sweep.pullback(results, cotangents, by, {}, True)
    return [zeros(x.shape, x.dtype) if g is None else g for x, g in zip(by, found)]


def total_size(tensors: Tensors) -> Dim:
    return sizes.total(x.size for x in tensors)


class BackwardStep:
    """Maps the cotangents of a step's results to those of its state and its `given` tensors.

    The `given` tensors are the loop's elements and what it captures. `carried` numbers the states
    that have a cotangent. A `varying` tensor gets a separate term at each step, and the terms of a
    `steady` one are added up in the loop. For a `deferred` one, such as a matrix that multiplies
    the state, the loop emits small `factors`, and one product follows it.
    """

    def __init__(self, stage: Loop, cotangents: Cotangents, sweep: Sweep) -> None:
        self.stage, count = stage, len(stage.start)
        self.emitted = {k: g for k, g in enumerate(cotangents[: len(stage.emit)]) if g is not None}
        self.finals = {k: g for k, g in enumerate(cotangents[len(stage.emit) :]) if g is not None}
        self.given = [*stage.elements, *stage.captured]
        self.data_size = total_size([*self.given, *self.emitted.values(), *stage.start])
        reached = stage.needed(list(self.emitted), list(self.finals))
        self.carried = [k for k in range(count) if k in reached and is_float(stage.start[k].dtype)]
        wanted = [k for k, x in enumerate(self.given) if x in sweep.active and count + k in reached]

        own = stage.parameters[: count + len(stage.elements)]
        seeds = [*(own[k] for k in self.carried), *(stage.emit[k] for k in self.emitted)]
        self._arguments = placeholders([core_type(x, 0) for x in (*own, *seeds)], object())
        self.captured = [sweep.value(x) for x in stage.captured]
        self._is_outside = {x.stage for x in self.captured}.__contains__
        operands = list(map(variable, [*self._arguments[: len(own)], *self.captured]))
        body = [*stage.update, *stage.emit]
        loops = (x for x in graphs.walk(body) if isinstance(x, Loop))
        costly = (x for x in loops if x.is_reduction or (stage.chunked and x.height))
        totals = [x for loop in costly for x in loop.outputs]
        traced = graphs.substitute([*body, *totals], dict(zip(stage.parameters, operands)))
        update, emit, own_totals = parts(traced, count, len(stage.emit))
        self._totals = dict(zip(totals, own_totals))
        results = [*(update[k] for k in self.carried), *(emit[k] for k in self.emitted)]
        by = [*(operands[k] for k in self.carried), *(operands[count + k] for k in wanted)]
        found = pulled(sweep, results, self._arguments[len(own) :], by)
        back, terms = found[: len(self.carried)], dict(zip(wanted, found[len(self.carried) :]))

        self.varying = [k for k in wanted if stage.axis not in self.shared_axes(k)]
        products = {k: self._products(x) for k, x in terms.items() if k not in self.varying}
        self.deferred = {k: found for k, found in products.items() if found}
        self.steady = [k for k in products if k not in self.deferred]
        self.factors = _factors_of([x for some in self.deferred.values() for x in some])
        self._results = [*back, *(terms[k] for k in (*self.steady, *self.varying)), *self.factors]
        behind = set(graphs.walk(self._results, self._is_outside))
        self.states_read = [x for x in self._arguments[:count] if x.stage in behind]
        self.reductions = [x for x in totals if self._totals[x].stage in behind]

    def shared_axes(self, k: int) -> list[int]:
        """The loop axes along which the `given` tensor `k` is the same."""
        is_captured, axes = k >= len(self.stage.elements), range(len(self.stage.shape))
        return [a for a in axes if is_captured or sizes.same(self.given[k].shape[a], 1)]

    def among_series(self, numbers: Sequence[int]) -> list[int]:
        """Keep the `numbers` of those `given` tensors that several series share."""
        long = {k for k, n in enumerate(self.stage.shape) if not sizes.same(n, 1)}
        return [k for k in numbers if long.intersection(self.shared_axes(k)) - {self.stage.axis}]

    def skips_after(self, count: int) -> int | None:
        """The `skips` of a loop that takes `count` elements of its own before this loop's."""
        return None if self.stage.skips is None else count + self.stage.skips

    def core(self, k: int) -> Tensor:
        """Return the placeholder that stands for the `given` tensor `k` in the loop's body."""
        return self.stage.parameters[len(self.stage.start) + k]

    def _products(self, term: Tensor) -> Sequence["_Product"]:
        """Split `term` into products if the factors are much smaller and cheap to store, or ()."""
        products = _products_in(term)
        size, steps = total_size(_factors_of(products)), sizes.product(self.stage.shape)
        budget = 4 * self.data_size + sizes.product(self.stage.final_shape) * term.size
        small = products and assumptions.at_most(4 * size, term.size)
        return products if small and assumptions.at_most(steps * size, budget) else ()

    def __call__(self, arguments: Tensors, known: Mapping[Tensor, Tensor] = {}) -> list[Tensors]:
        """Run one step. Return [state cotangents, `steady` terms, `varying` terms and `factors`].

        The `arguments` are the state, the element, and the cotangents of the `carried` states and
        of what is `emitted`. `known` has stored results of reductions that are in the loop's body.
        """
        values = dict(zip(self._arguments, arguments))
        values |= {self._totals[x]: value for x, value in known.items()}
        results = graphs.substitute(self._results, values, self._is_outside)
        return parts(results, len(self.carried), len(self.steady))

    def no_terms(self, shape: Shape) -> list[Tensor]:
        """Return zeros to start the totals of the `steady` terms, for series of this `shape`."""
        cores = map(self.core, self.steady)
        return [zeros((*shape, *x.shape), carry_dtype(x.dtype)) for x in cores]

    def terms(self, first: Tensors, totals: Tensors, each: Tensors) -> Terms:
        """Yield (input, cotangent) from a backward loop's `first`-state cotangents, `totals` of
        `steady` terms, and what it emitted at `each` step.
        """
        start, given = self.stage.start, self.given
        for k, g in zip(self.carried, first):
            yield start[k], summed_to(g, start[k])
        totals = [expand_dims(g, self.stage.axis) for g in totals]
        factors = dict(zip(self.factors, each[len(self.varying) :]))
        for k, g in (*zip(self.varying, each), *zip(self.steady, totals)):
            yield given[k], summed_to(g, given[k])
        for k, product in ((k, x) for k, some in self.deferred.items() for x in some):
            g = _over_the_loop(product, factors, self.stage.shape, self.shared_axes(k))
            yield given[k], summed_to(g, given[k])


class _Product(NamedTuple):
    """The sum of `body`, a formula in the indices of `shape`, over the axes from `ndim` on."""

    body: Scalar
    shape: Shape
    ndim: int


def _products_in(term: Tensor) -> list[_Product]:
    """Split `term` into `_Product`s of smaller tensors that add up to it. Return [] on failure."""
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
            products.append(_Product(unrounded(body), shape, term.ndim))
    return products


def _summand(x: Scalar, shape: Shape) -> tuple[Scalar, Shape]:
    """If `x` reads a sum, return its term and `shape` plus the summed axes. Else `(x, shape)`."""
    stage = x.tensor.stage if x.op == "read" and x.mode == "unchecked" else None
    if not isinstance(stage, Loop) or stage.kind != "reduce" or stage.operations != ("add",):
        return x, shape
    if stage.combine is None or stage.combine.seeded:
        return x, shape
    whole = (*shape, *(stage.shape[k] for k in stage.axes))
    summed = map(scalar.of_size, ranges.indices(whole)[len(shape) :])
    at = spliced(x.args, dict(zip(stage.axes, summed)))
    return stage.elements[0].read(at, "unchecked"), whole


def _factors_of(products: Sequence[_Product]) -> list[Tensor]:
    """The tensors that `products` read."""
    nodes = scalar.walk(product.body for product in products)
    return list({x.tensor: None for x in nodes if x.op == "read"})


def _over_the_loop(
    product: _Product, emitted: Mapping[Tensor, Tensor], shape: Shape, shared: Sequence[int]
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
