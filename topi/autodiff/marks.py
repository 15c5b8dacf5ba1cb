"""What tracing leaves in a graph that is to be differentiated: its variables, and overrides."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeAlias

import attrs

from topi.ir import ranges, scalar, trace
from topi.ir.tensor import Map, Stage, Tensor
from topi.ir.types import TensorType

Tensors: TypeAlias = tuple[Tensor, ...]
# Maps operands, results and the results' cotangents to a cotangent or None per operand.
Rule: TypeAlias = Callable[[Tensors, Tensors, Sequence[Tensor | None]], Sequence[Tensor | None]]

_recording: ContextVar[bool] = ContextVar("recording", default=False)


@contextmanager
def recording(on: bool = True) -> Iterator[None]:
    """Around the tracing of what will be differentiated. Other graphs carry no overrides."""
    token = _recording.set(on)
    try:
        yield
    finally:
        _recording.reset(token)


def is_recording() -> bool:
    return _recording.get()


@attrs.frozen(eq=False, repr=False)
class Alias(Map):
    """A copy that fuses away. Equal stages are one object, and `origin` sets this one apart."""

    origin: Any
    slot: int


def alias(x: Tensor, origin: Any, slot: int = 0) -> Tensor:
    """`x`, as a stage that only equal origins share."""
    positions = tuple(map(scalar.of_size, ranges.indices(x.shape)))
    # Not `x.read`, which would fold a constant, and its readers would then pass the alias by.
    body = scalar.node("read", positions, x.dtype, scalar.Read(x, "unchecked"), x.type.weak)
    return Alias.of(x.shape, body, origin, slot).output()


def variable(x: Tensor) -> Tensor:
    """`x`, told apart from its other uses, so that a gradient can be taken for this one."""
    return alias(x, len(trace.current().owners))  # Each new stage adds an owner.


@attrs.frozen(eq=False, repr=False)
class Override(Stage):
    """Its outputs have the values of `results`, and the gradient that `rule` gives `operands`.

    Lowering sees only the aliases. Rules that are equal must give the same gradient.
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


def producer(x: Tensor) -> Stage:
    """The stage that the cotangent of `x` goes to."""
    stage = x.stage
    if isinstance(stage, Alias) and isinstance(stage.origin, Override):
        return stage.origin
    return stage
