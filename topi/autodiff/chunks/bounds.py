"""Checks that keep the chunked form well inside the range of its floats.

Chunks multiply the same factors as the plain loop in another order, so a partial product may
overflow or underflow where the loop's does not. Neither matters while every factor is moderate.
The trace speculates on that: if a check fails, the call runs again step by step.
"""

from typing import Any

import numpy as np

from topi.computes.elementwise import maths
from topi.computes.loops.bodies import make_loop
from topi.computes.shapes.along import provided
from topi.ir import Tensor, Tensors, Values
from topi.ir.stages import Override


def bounded(x: Tensor, measure: Tensor | None = None) -> Any:
    """A copy of `x` that fails unless `measure`, by default `x` itself, is moderate and not NaN."""
    limit = float(np.finfo(x.dtype).max) ** 0.25  # A term has a query, a key, a value and a gate.
    moderate = abs(x if measure is None else measure) <= limit
    return provided(moderate, x, "a value is too large for chunks")


def with_bounded_cotangent(x: Tensor) -> Tensor:
    """A copy of `x` whose cotangent is `bounded`."""
    return Override.of(_bounded_cotangent, (x,), (x,)).output()


def _bounded_cotangent(operands: Tensors, results: Tensors, cotangents: Any) -> Tensors:
    return [bounded(cotangents[0])]


def growth(before: Tensor, gates: Tensor) -> Tensors:
    """The largest product of consecutive `gates` that ends at each step, and at the last step.

    `before` is that product at the end of the previous chunk. A term that has underflowed can grow
    back by no more than this.
    """

    def step(state: Values, gate: Values) -> tuple[Values, Values]:
        largest = [maths.maximum(state[0], 1) * abs(gate[0])]
        return largest, largest

    start, elements = ([maths.stop_gradient(x)] for x in (before, gates))
    return make_loop(step, start, elements, gates.shape, 0, on_scalars=True).outputs
