"""Keeping the products of a chunk within the range of its floats.

Chunks multiply the same factors as the plain loop in another order, so a partial product could
underflow where the loop's does not. So gates and writes are scaled up by powers of two. Subnormals
are slow, so a product is flushed to 0 once no `bounded` factor could lift it to a float. The trace
speculates on the bounds, and on no overflow: if a check fails, the call runs again step by step.

The exponents here are those for float32. A wider float has them in proportion.
"""

from collections.abc import Callable
from typing import Any

import attrs
import numpy as np

from topi.computes.elementwise import apply, maths
from topi.computes.shapes.along import provided
from topi.ir import Override, Tensor, Tensors, scalar

MODERATE, FINITE = 20, 127  # The bounds on what enters a chunk, and on what leaves it.
NEGLIGIBLE = -150 - MODERATE  # Such a value times one more factor rounds to 0.
GATES = 64  # The scale of a product of gates, which is normal until two factors cannot lift it.
WRITES = 16  # The scale of each vector of a write. The matrix state has it twice.


def power(exponent: int, x: Any) -> Any:
    """That power of two, in the dtype of `x`."""
    return scalar.const(2.0 ** (exponent * np.finfo(x.dtype).maxexp // 128), x.dtype)


def flushed(x: Any, exponent: int) -> Any:
    """`x`, with 0 wherever it is under that power of two."""
    return apply(lambda x: maths.where(abs(x) < power(exponent, x), 0, x), [x])


def bounded(x: Any, most: int = MODERATE, size: Tensor | None = None) -> Any:
    """A copy of `x` that fails if it, or the given `size`, is NaN or over 2 to the power `most`."""
    moderate = abs(x if size is None else size) <= power(most, x)
    return provided(moderate, x, "a value is too large for chunks")


Change = Callable[[Tensor], Tensor] | None


def scaling(exponent: int, most: int = FINITE) -> Change:
    """The change that multiplies by a power of two, and checks that the result is `bounded`."""
    return lambda x: apply(lambda x: bounded(x * power(exponent, x), most), [x])


def both_ways(x: Tensor, forward: Change = None, backward: Change = None) -> Any:
    """Change `x` by `forward` and its cotangent by `backward`, in derivatives of every order."""

    def rule(operands: Tensors, results: Tensors, cotangents: Any) -> Tensors:
        return [both_ways(cotangents[0], backward, forward)]

    return Override.of(rule, (x,), (forward(x) if forward else x,)).output()


@attrs.frozen
class Border:
    """Within it, the exponents of the scales of a tensor and of its cotangent add up to `total`."""

    total: int

    def entered(self, x: Tensor, exponent: int = 0) -> Any:
        """The factor `x` within the border, where its scale has that `exponent`."""
        return both_ways(x, scaling(exponent, MODERATE + exponent), scaling(exponent - self.total))

    def left(self, x: Tensor) -> Any:
        """The result `x`, which has the whole scale, outside the border."""
        return both_ways(x, scaling(-self.total), scaling(0, MODERATE))
