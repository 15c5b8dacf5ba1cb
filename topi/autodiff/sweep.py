"""What the rules of one reverse sweep share."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TypeAlias

import attrs

from topi.autodiff import guards
from topi.autodiff.reads import transposed
from topi.autodiff.scalars import Adjoint
from topi.ir import Loop, Map, Scalar, Shape, Stage, Tensor, scalar

# One per output of a stage. None stands for zeros.
Cotangents: TypeAlias = Sequence[Tensor | None]
# What a rule gives: tensors, each with a term of its cotangent.
Terms: TypeAlias = Iterator[tuple[Tensor, Tensor]]


@attrs.frozen
class Sweep:
    """The state of one reverse pass. `active` tensors depend on a variable being differentiated.

    `saved` maps tensors to stored copies. `steep` tensors are under a root, whose slope at 0 is
    infinite. `unbounded` tensors are under a root with no square in between, whose slope of 0 would
    cancel the infinity. If the sweep is `in_step`, it is over the body of a loop. A rule
    differentiates a graph of its own by `pullback`, which is `reverse.pullback`.
    """

    active: set[Tensor]
    saved: Mapping[Tensor, Tensor]
    pullback: Callable[..., list[Tensor | None]]
    steep: set[Tensor] = attrs.Factory(set)
    unbounded: set[Tensor] = attrs.Factory(set)
    in_step: bool = False

    def value(self, x: Tensor) -> Tensor:
        return self.saved.get(x, x)

    def is_unbounded(self, loop: Loop) -> bool:
        """Whether a step's results may get infinite cotangents, from outside or a later step."""
        found = self.unbounded | under_roots(loop.body)
        return not found.isdisjoint((*loop.outputs, *loop.parameters[: len(loop.start)]))

    def through(self, outputs: Sequence[Tensor], given: Cotangents, by: Iterable[Tensor]) -> Terms:
        """Yield (tensor, cotangent) for the active tensors of `by`, `given` those of `outputs`."""
        inputs = [x for x in dict.fromkeys(by) if x in self.active]
        found = self.pullback(outputs, given, inputs, self.saved, self.in_step)
        return ((x, term) for x, term in zip(inputs, found) if term is not None)

    def through_reads(
        self, found: Mapping[Scalar, Adjoint], shape: Shape, known: Mapping[Scalar, Scalar]
    ) -> Terms:
        """Yield (tensor, cotangent) for each read in `found`, with `known` values substituted."""
        for read, adjoint in found.items():
            if read.op == "read" and read.tensor in self.active:
                value, guard, *positions = guards.replace([*adjoint, *read.args], known)
                moved = scalar.rebuild(read, tuple(positions))
                yield read.tensor, transposed(moved, shape, Adjoint(value, guard), self.in_step)


def under_roots(
    stages: Sequence[Stage], known: Iterable[Tensor] = (), past_squares: bool = False
) -> set[Tensor]:
    """Find the tensors that a root, such as `sqrt`, or a `known` tensor depends on in `stages`."""
    found = set(known)
    for stage in reversed(stages):
        parts = (stage, *stage.body) if isinstance(stage, Loop) else (stage,)
        if any(map(_is_root, scalar.walk(x for part in parts for x in part.formulas))):
            found.update(stage.inputs, stage.outputs if past_squares else ())
        elif not found.isdisjoint(stage.outputs) and (past_squares or not _is_square(stage)):
            found.update(stage.inputs)
    return found


def _is_root(x: Scalar) -> bool:
    """Whether the operation `x` may have an infinite slope at a finite value."""
    if x.op == "power":
        return x.args[1].op != "const" or x.args[1].value < 1
    return x.op in ("sqrt", "arcsin", "arccos", "arccosh")


def _is_square(stage: Stage) -> bool:
    if not isinstance(stage, Map) or stage.body.op not in ("multiply", "power"):
        return False
    a, b = stage.body.args
    return b is (a if stage.body.op == "multiply" else scalar.const(2, b.dtype))
