"""Tensors whose gradient is not that of the stages that compute them."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import attrs

from topi.ir import ranges, scalar
from topi.ir.tensor import Map, Stage, Tensor
from topi.ir.types import TensorType

Tensors: TypeAlias = tuple[Tensor, ...]
# Maps operands, results and the results' cotangents to a cotangent or None per operand.
# It may leave out the last operands, and a gradient by one of those is then refused.
Rule: TypeAlias = Callable[[Tensors, Tensors, Sequence[Tensor | None]], Sequence[Tensor | None]]


@attrs.frozen(eq=False, repr=False)
class Alias(Map):
    """A copy of a tensor that fuses away. `origin` keeps it distinct from equal copies."""

    origin: Any
    slot: int


def alias(x: Tensor, origin: Any, slot: int = 0) -> Tensor:
    """A copy of `x` that is distinct from every copy with another `origin`."""
    positions = tuple(map(scalar.of_size, ranges.indices(x.shape)))
    # Not `x.read`, which would fold a constant, and its readers would then pass the alias by.
    body = scalar.node("read", positions, x.dtype, scalar.Read(x, "unchecked"), x.type.weak)
    return Alias.of(x.shape, body, origin, slot).output()


@attrs.frozen(eq=False, repr=False)
class Override(Stage):
    """A stage that outputs `results`, but whose gradient goes to `operands` through `rule`.

    Lowering sees only plain copies of `results`. Rules that are equal must give the same gradient.
    """

    rule: Rule
    operands: Tensors
    results: Tensors

    @property
    def num_outputs(self) -> int:
        return len(self.results)

    @property
    def sources(self) -> Tensors:
        return self.operands

    def type_of(self, slot: int) -> TensorType:
        return self.results[slot].type

    def output(self, slot: int = 0) -> Tensor:
        return alias(self.results[slot], self, slot)


def handed_on(operands: Tensors, results: Tensors, cotangents: Any) -> Any:
    """The gradient rule that passes each cotangent on unchanged to the matching operand."""
    return cotangents
