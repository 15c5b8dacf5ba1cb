"""Products and running products of the factors of a chunk, which are finite.

The gradients of the products are of the same two kinds. Derived ones would test each factor for
zero, so that a zero wins over a NaN, which doubles their work and their code.
"""

from functools import reduce
from operator import mul
from typing import Any

import attrs

from topi.autodiff.chunks.scales import flushed
from topi.autodiff.reads import summed_to
from topi.autodiff.scalars import Adjoint
from topi.computes import axes
from topi.computes.elementwise.maps import broadcast_read, zeros
from topi.computes.loops import make_loop, totals
from topi.computes.shapes.along import part, replaced
from topi.ir import BOOL, Override, Tensor, Tensors, Values, ranges, scalar, sizes


def product(subscripts: str, *operands: Tensor | None) -> Tensor:
    """An `einsum` in one pass, in which a bool operand masks the terms and None counts as 1."""
    *inputs, output = subscripts.replace("->", ",").split(",")
    given = [(own, x) for own, x in zip(inputs, operands) if x is not None]
    long = {c: n for own, x in given for c, n in zip(own, x.shape) if not sizes.same(n, 1)}
    lengths = {c: long.get(c, 1) for c in output} | long
    at = dict(zip(lengths, ranges.indices(tuple(lengths.values()))))
    reads = [broadcast_read(x, tuple(at.get(c, 0) for c in own)) for own, x in given]
    value = reduce(mul, (x for x in reversed(reads) if x.dtype != BOOL))
    term = Adjoint(value, scalar.all_of(x for x in reads if x.dtype == BOOL)).total
    extents = list(ranges.extents_of(tuple(lengths.values())).items())
    kept, summed = dict(extents[: len(output)]), dict(extents[len(output) :])
    (terms,), over = axes.laid_out([term], kept, summed)
    letters, factors = zip(*given)
    result = totals("add", terms, over) if over else terms
    return Override.of(_ProductGradient(letters, output), factors, (result,)).output()


@attrs.frozen
class _ProductGradient:
    """The gradient rule of a `product` with these subscripts."""

    inputs: tuple[str, ...]
    output: str

    def __call__(self, operands: Tensors, results: Tensors, cotangents: Any) -> Any:
        def by(k: int, x: Tensor) -> Tensor:
            # An axis along which `x` is broadcast gets another letter, so that it is summed over.
            own = (c.upper() if sizes.same(n, 1) else c for c, n in zip(self.inputs[k], x.shape))
            subscripts = f"{','.join(replaced(self.inputs, k, self.output))}->{''.join(own)}"
            return product(subscripts, *replaced(operands, k, *cotangents))

        return [None if x.dtype == BOOL else by(k, x) for k, x in enumerate(operands)]


def running(start: Tensor, gates: Tensor, least: int) -> Tensors:
    """`start` times the running product of `gates`: before each step, after it, and at the end.

    The steps are the next to last axis of `gates` and of the first two results.
    A product is `flushed` at the exponent `least`.
    """

    def step(state: Values, gate: Values) -> tuple[Values, Values]:
        new = state[0] & gate[0] if gates.dtype == BOOL else flushed(state[0] * gate[0], least)
        return [new], state

    axis, count = start.ndim - 1, gates.shape[-2]
    gates = gates[(None,) * (start.ndim + 1 - gates.ndim)]
    shape = (*start.shape[:-1], count + 1, start.shape[-1])
    padded = part(gates, axis, 0, count + 1)
    products = make_loop(step, [start], [padded], shape, axis, on_scalars=True).output()
    before, after = (part(products, axis, first, count, "unchecked") for first in (0, 1))
    results = before, after, products[..., count, :]
    return Override.of(_running_gradient, (start, gates), results).outputs


def _running_gradient(operands: Tensors, results: Tensors, cotangents: Any) -> Any:
    (start, gates), before = operands, results[0]
    given = zip(results, cotangents)
    early, late, last = (zeros(x.shape, x.dtype) if g is None else g for x, g in given)

    def step(state: Values, element: Values) -> tuple[Values, Values]:
        gate, before, early, late = element
        total = state[0] if cotangents[1] is None else state[0] + late
        back = total * gate
        return [back if cotangents[0] is None else back + early], [total * before]

    elements = gates, before, early, late
    loop = make_loop(step, [last], elements, before.shape, start.ndim - 1, True, reverse=True)
    by_gates, by_start = loop.outputs
    return by_start, summed_to(by_gates, gates)
