"""What the rules of one reverse sweep share."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeAlias

import attrs

from topi.autodiff import guards
from topi.autodiff.reads import transposed
from topi.autodiff.scalars import Adjoint
from topi.ir import scalar
from topi.ir.scalar import Scalar
from topi.ir.sizes import Shape
from topi.ir.tensor import Tensor

# One per output of a stage. None stands for zeros.
Cotangents: TypeAlias = Sequence[Tensor | None]
# What a rule gives: tensors, each with a term of its cotangent.
Terms: TypeAlias = Iterator[tuple[Tensor, Tensor]]
# `reverse.pullback`, which is handed to the rules that differentiate a graph of their own.
Pullback: TypeAlias = Callable[..., list[Tensor | None]]


@attrs.frozen
class Sweep:
    """The state of one reverse pass. `active` tensors depend on a variable being differentiated.

    `saved` maps tensors to stored copies. `steep` tensors may get an infinite cotangent, as from a
    square root at 0. If the sweep is `in_step`, it is over the body of a loop.
    """

    active: set[Tensor]
    saved: Mapping[Tensor, Tensor]
    steep: set[Tensor] = attrs.Factory(set)
    in_step: bool = False

    def value(self, x: Tensor) -> Tensor:
        return self.saved.get(x, x)

    def through_reads(
        self, found: Mapping[Scalar, Adjoint], shape: Shape, known: Mapping[Scalar, Scalar]
    ) -> Terms:
        """Yield (tensor, cotangent) for each read in `found`, with `known` values substituted."""
        for read, adjoint in found.items():
            if read.op == "read" and read.tensor in self.active:
                value, guard, *positions = guards.replace([*adjoint, *read.args], known)
                moved = scalar.rebuild(read, tuple(positions))
                yield read.tensor, transposed(moved, shape, Adjoint(value, guard), self.in_step)
