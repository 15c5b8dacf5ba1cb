"""What splitting needs to know of the stages that carry a state, of scalars or of tensors."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import attrs

from topi.computes.overflow import exact_sums, watched_components
from topi.ir import ranges, scalar
from topi.ir.cores import CoreLoop
from topi.ir.dtypes import FLOAT64
from topi.ir.keyed import KeyedReduce
from topi.ir.scalar import Scalar
from topi.ir.sizes import Atom, Size
from topi.ir.stages import Recur, Scan
from topi.ir.tensor import Stage, Tensor
from topi.ir.types import TensorType

# The stages whose state is handed from chunk to chunk.
Carried: TypeAlias = Scan | Recur | CoreLoop


def axis_of(stage: Carried) -> int:
    return stage.axis if isinstance(stage, CoreLoop) else stage.axes[0]


def goes_in_order(stage: Any) -> bool:
    """Whether a loop's state must go from chunk to chunk, as chunks cannot be totalled alone.

    The total of one chunk may leave the range of its dtype where no running total does.
    """
    if not isinstance(stage, Scan | KeyedReduce) or stage.products or stage.why_in_order:
        return True
    if isinstance(stage, Scan) and scalar.all_commutative(stage.update):
        return bool(stage.checked)
    return bool(watched_components(stage.update, exact_sums(stage.update, stage.elements)))


def scaled_sums(stage: Carried) -> tuple[int, ...]:
    """The plain float64 sums. Each is also carried scaled down, in case a total overflows."""
    if not isinstance(stage, Scan) or goes_in_order(stage):
        return ()
    return tuple(k for k in watched_components(stage.update) if stage.dtypes[k] == FLOAT64)


def final_number(x: Tensor) -> int | None:
    """Which component of its stage's last state `x` is, if any."""
    stage: Any = x.stage
    number: int = x.slot - stage.num_outputs + len(getattr(stage, "start", ()))
    return number if number >= 0 else None


def core_shapes(stage: CoreLoop) -> list[Any]:
    """The core shape of each output."""
    return [x.shape for x in (*stage.emit, *stage.update)]


def with_numbers(stage: CoreLoop, values: Mapping[Atom, int]) -> dict[str, Any]:
    """The `update` and `emit` of `stage`, with numbers for the sizes in them."""
    done: dict[Stage, Stage] = {}

    def rule(x: Scalar, args: tuple[Scalar, ...]) -> Scalar:
        if x.op == "size":
            return scalar.of_size(visit(x.dim))
        return visit(x.tensor).read(args, x.mode) if x.op == "read" else scalar.rebuild(x, args)

    def visit(part: Any) -> Any:
        match part:
            case tuple():
                return tuple(map(visit, part))
            case Size():
                return ranges.substitute(part, values)
            case TensorType():
                return attrs.evolve(part, shape=visit(part.shape))
            case Scalar():
                return scalar.rewrite([part], rule)[0]
            case Tensor():
                return done[part.stage].output(part.slot)
        return done[part] if isinstance(part, Stage) else part

    for own in stage.body:
        done[own] = own.replace(**{name: visit(x) for name, x in own.fields.items()})
    return {name: visit(getattr(stage, name)) for name in stage.closed}
