"""Reductions of the same data along the same axes, as one loop that reads it once.

Only plain sums, maxima and the like are merged, and only for a back end that groups those alike
however many a kernel has.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import attrs

from topi.ir import BOOL, INT64, Combine, Loop, Map, Stage, Tensor, graphs, scalar, sizes
from topi.lowering.kernels import variables
from topi.util.interning import postorder

_MAX_COMPONENTS = 4  # The most totals in one loop. More would not stay in registers.
_MAX_MAPS = 8  # The most maps between a reduction's elements and the data that it shares.


@attrs.frozen(eq=False, repr=False, kw_only=True)
class Siblings(Loop):
    """One loop that does the reductions of all its `members`, and gives their outputs."""

    members: tuple[Loop, ...]

    def output(self, slot: int = 0) -> Tensor:
        return [x for member in self.members for x in member.outputs][slot]


def _merged(members: Sequence[Loop]) -> Siblings:
    start = tuple(x for member in members for x in member.start)
    operations = (x.op for member in members for x in member.update)
    outputs = (x for member in members for x in member.outputs)
    flags = (k in x.combine.widened for x in members if x.combine for k in range(len(x.start)))
    widened = tuple(k for k, flag in enumerate(flags) if flag)
    states, lates = variables("state", start), variables("late", start)
    fields: dict[str, Any] = {
        "elements": tuple(x for member in members for x in member.elements),
        "start": start,
        "update": tuple(map(scalar.make, operations, states, lates)),
        "combine": Combine(tuple(x.dtype for x in outputs), False, False, widened=widened),
    }
    return Siblings(**members[0].fields | fields, members=tuple(members))


def _is_plain(stage: Loop) -> bool:
    """Whether each component is one commutative operation, with the state on its left."""
    if not stage.combine or stage.combine.products or stage.combine.seeded or stage.why_in_order:
        return False
    pairs = enumerate(zip(stage.update, variables("state", stage.start)))
    return all(scalar.is_commutative(x, k) and x.args[0] is state for k, (x, state) in pairs)


def _is_count(stage: Loop) -> bool:
    """Whether `stage` counts a mask along rows, which is faster alone, a word at a time."""
    mask = stage.elements[0].stage
    cast = isinstance(mask, Map) and mask.body.op == "cast" and mask.body.args[0].dtype == BOOL
    along_rows = stage.axes[-1:] == (len(stage.shape) - 1,)
    return cast and along_rows and [x.dtype for x in stage.outputs] == [INT64]


def siblings(stages: Sequence[Stage], merges: Callable[[Stage], bool]) -> dict[Stage, Siblings]:
    """Map reductions in `stages` (producers first) to shared loops, if `merges(stage)` allows."""
    position = {stage: k for k, stage in enumerate(stages)}
    families: dict[Stage, list[Loop]] = {}
    readers: defaultdict[Tensor, list[Loop]] = defaultdict(list)

    def needs(stage: Loop, family: list[Loop]) -> bool:
        # Nothing before `bound` can need the family, as no other family has members on both sides.
        bound = position[family[0]]
        for other in reversed(families):
            if position[other] < bound:
                break
            bound = min(bound, position[families[other][0]])

        def producers(s: Stage) -> list[Stage]:
            members = families.get(s, [s]) if position[s] >= bound else []
            return [x.stage for member in members for x in member.inputs]

        return not set(family).isdisjoint(postorder([stage], producers))

    for stage in stages:
        if not isinstance(stage, Loop) or stage.kind != "reduce" or not merges(stage):
            continue
        if not _is_plain(stage) or _is_count(stage):
            continue
        behind = graphs.through_maps(stage.elements, _MAX_MAPS)
        data = {x for x in behind if sizes.same(x.size, stage.elements[0].size)}
        recent = {other for x in data for other in readers[x][-_MAX_COMPONENTS:]}
        free = (
            families[other]
            for other in sorted(recent, key=position.__getitem__)
            if other.axes == stage.axes
            and sizes.same_shape(other.shape, stage.shape)
            and sum(len(s.start) for s in (stage, *families[other])) <= _MAX_COMPONENTS
            and not needs(stage, families[other])
        )
        families[stage] = family = next(free, [])
        family.append(stage)
        for x in data:
            readers[x].append(stage)
    merged = (_merged(x) for stage, x in families.items() if len(x) > 1 and stage is x[0])
    return {member: stage for stage in merged for member in stage.members}
