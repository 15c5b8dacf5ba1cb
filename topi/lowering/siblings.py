"""Reductions of the same data along the same axes, as one loop that reads it once.

Only plain sums, maxima and the like are merged, and only for a back end that groups those alike
however many a kernel has.
"""

from collections.abc import Iterable, Sequence

import attrs

from topi.ir import scalar, sizes
from topi.ir.dtypes import BOOL, INT64
from topi.ir.stages import Reduce
from topi.ir.tensor import Map, Stage, Tensor
from topi.lowering.kernels import variables
from topi.util.interning import postorder

_MAX_COMPONENTS = 4  # The totals of more would not stay in registers.


@attrs.frozen(eq=False, repr=False)
class Siblings(Reduce):
    """The components of all its `members`, whose outputs it gives."""

    members: tuple[Reduce, ...]

    def output(self, slot: int = 0) -> Tensor:
        return [x for member in self.members for x in member.outputs][slot]


def _merged(members: Sequence[Reduce]) -> Siblings:
    start = tuple(x for member in members for x in member.start)
    operations = (x.op for member in members for x in member.update)
    states, lates = variables("state", start), variables("late", start)
    fields = {
        "elements": tuple(x for member in members for x in member.elements),
        "start": start,
        "update": tuple(map(scalar.make, operations, states, lates)),
        "dtypes": tuple(dtype for member in members for dtype in member.dtypes),
    }
    return Siblings(**members[0].fields | fields, members=tuple(members))


def _is_plain(stage: Reduce) -> bool:
    """Whether each component is one commutative operation, with the state on its left."""
    pairs = enumerate(zip(stage.update, variables("state", stage.start)))
    plain = all(scalar.is_commutative(x, k) and x.args[0] is state for k, (x, state) in pairs)
    return plain and not stage.products and not stage.seeded


def _is_count(stage: Reduce) -> bool:
    """Whether it counts a mask along rows, which is done faster alone, a word of bits at a time."""
    mask = stage.elements[0].stage
    cast = isinstance(mask, Map) and mask.body.op == "cast" and mask.body.args[0].dtype == BOOL
    return cast and stage.dtypes == (INT64,) and stage.axes[-1:] == (len(stage.shape) - 1,)


def _data(stage: Reduce) -> set[Tensor]:
    """The tensors as large as its elements that those are maps of."""
    size = stage.elements[0].size
    found = postorder(stage.elements, lambda x: x.stage.inputs if isinstance(x.stage, Map) else ())
    return {x for x in found if not isinstance(x.stage, Map) and sizes.same(x.size, size)}


def siblings(stages: Iterable[Stage]) -> dict[Stage, Siblings]:
    """What takes the place of each of `stages`, producers first, that has siblings."""
    families: dict[Stage, list[Reduce]] = {}
    readers: dict[Tensor, list[Reduce]] = {}

    def producers(stage: Stage) -> list[Stage]:
        return [x.stage for member in families.get(stage, [stage]) for x in member.inputs]

    for stage in stages:
        if type(stage) is not Reduce or not _is_plain(stage) or _is_count(stage):
            continue
        data = _data(stage)
        alike = {
            other
            for x in data
            for other in readers.get(x, ())
            if other.axes == stage.axes
            and sizes.same_shape(other.shape, stage.shape)
            and sum(len(s.start) for s in (stage, *families[other])) <= _MAX_COMPONENTS
        }
        needed = set(postorder([stage], producers)) if alike else set()
        free = (x for s, x in families.items() if s in alike and needed.isdisjoint(x))
        families[stage] = family = next(free, []) if alike else []
        family.append(stage)
        for x in data:
            readers.setdefault(x, []).append(stage)
    merged = (_merged(x) for stage, x in families.items() if len(x) > 1 and stage is x[0])
    return {member: stage for stage in merged for member in stage.members}
