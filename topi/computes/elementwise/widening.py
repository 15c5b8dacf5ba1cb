"""Within a step or a binop, the 16-bit floats that come from outside are widened to float32.

A step reaches a tensor that it closes over through plain Python, so the widening happens where that
tensor first becomes an operand. What the step itself casts to 16 bits stays as it is. A later pass
could not do this: by then `w * 0.1` has rounded its constant to 16 bits.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import islice

import attrs

from topi.ir import Map, Scalar, Tensor, ranges, scalar, trace
from topi.ir.dtypes import FLOAT32, is_half
from topi.util.scopes import setting


@attrs.define
class Halves:
    """Tracks a step's use of 16-bit floats. `earlier` counts the stages made before the step."""

    earlier: int = attrs.Factory(lambda: len(trace.current().owners))
    seen: bool = False  # Whether the step has had such an operand.
    widens: bool = False

    @contextmanager
    def tracing(self, widens: bool) -> Iterator[None]:
        """Within this block, note 16-bit operands, and make them float32 if `widens`."""
        outer, self.widens = _current.get(), widens
        with setting(_current, outer if outer and outer.widens and not widens else self):
            yield
        if outer:
            outer.seen |= self.seen

    def are_widened(self, x: Tensor) -> bool:
        """Whether the 16-bit tensor `x`, or what it views, was made before the step and widens."""
        self.seen, owners = True, trace.current().owners
        while isinstance(x.stage, Map) and x.stage.body.op == "read":
            x = x.stage.body.tensor
        return self.widens and x.stage not in islice(reversed(owners), len(owners) - self.earlier)


_current: ContextVar[Halves | None] = ContextVar("halves", default=None)


def entering(x: Tensor) -> Tensor:
    """Widen the tensor `x` to float32 if it has 16-bit floats from outside the current step."""
    if is_half(x.dtype) and (halves := _current.get()) and halves.are_widened(x):
        return Map.of(x.shape, scalar.cast(x.at(ranges.indices(x.shape)), FLOAT32)).output()
    return x


def entering_scalar(x: Scalar) -> Scalar:
    """Widen the scalar `x` to float32 if it is a 16-bit float from outside the current step."""
    if is_half(x.dtype) and (halves := _current.get()):
        halves.seen = True
        if halves.are_widened(x.tensor) if x.op == "read" else x.op == "const" and halves.widens:
            return scalar.cast(x, FLOAT32)
    return x
