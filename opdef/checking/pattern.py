"""`OpPattern`: how an operator fuses, as derived from the stages of its compute."""

import enum
import itertools
from collections.abc import Iterator

from opdef.checking import discovery
from opdef.checking.case import Case
from opdef.definition.declaration import Declaration
from topi.ir import Compact, Concat, Extern, Input, Loop, Map, Ordering, Stage, ranges, sizes
from topi.ir.scalar import Scalar, of_size


class OpPattern(enum.IntEnum):
    """How freely an operator fuses, most freely first. The least fusible stage decides."""

    ELEMWISE = 0  # Each element comes from the same position of the inputs.
    BROADCAST = 1  # The same, once the inputs are broadcast.
    INJECTIVE = 2  # Elements move: views, gathers and joins.
    REDUCE = 3
    SCAN = 4  # Recurrences too.
    COMPACTION = 5
    OPAQUE = 6  # Declared so, or with an `extern`.

    def __str__(self) -> str:
        return self.name.lower()


_KINDS: list[tuple[type[Stage], OpPattern]] = [
    (Extern, OpPattern.OPAQUE),
    (Compact, OpPattern.COMPACTION),
    (Ordering, OpPattern.REDUCE),
    (Concat, OpPattern.INJECTIVE),
]


def derive(op: Declaration) -> OpPattern:
    """Return the least fusible pattern among a few calls that `op` accepts, or OPAQUE if none."""
    cases = [] if op.opaque else list(_calls(op))
    if not cases:
        return OpPattern.OPAQUE
    stages = (stage for case in cases for stage in case.stages)
    # An operator that only copies its input is a view, which moves elements for other shapes.
    working = itertools.filterfalse(_hands_on, stages)
    return max(map(_of_stage, working), default=OpPattern.INJECTIVE)


def _calls(op: Declaration) -> Iterator[Case]:
    for case in discovery.examples(op):
        choices = discovery.attr_choices(case, {})
        cases = [case.with_attrs({**case.named, k: v}) for k in choices for v in choices[k]]
        if len(case.arrays) > 1 and case.arrays[-1].ndim:
            cases.append(case.with_arrays([*case.arrays[:-1], case.arrays[-1][0]]))
        yield from [case, *itertools.filterfalse(discovery.refusal, cases)]


def _hands_on(stage: Stage) -> bool:
    copies = isinstance(stage, Map) and stage.body.op == "read"
    return isinstance(stage, Input) or (copies and _of_stage(stage) is OpPattern.ELEMWISE)


def _of_stage(stage: Stage) -> OpPattern:
    if isinstance(stage, Loop):
        return OpPattern.REDUCE if stage.is_reduction else OpPattern.SCAN
    if not isinstance(stage, Map):
        return next((p for cls, p in _KINDS if isinstance(stage, cls)), OpPattern.ELEMWISE)
    return max((_of_read(stage, read) for read in stage.reads), default=OpPattern.ELEMWISE)


def _of_read(stage: Map, read: Scalar) -> OpPattern:
    shape = read.tensor.shape
    own = ranges.indices(stage.shape)[len(stage.shape) - len(shape) :]
    axes = zip(shape, stage.shape[-len(shape) :], read.args, map(of_size, own))
    kept = (sizes.same(n, 1) or (sizes.same(n, whole) and at is i) for n, whole, at, i in axes)
    if len(shape) > len(stage.shape) or not all(kept):
        return OpPattern.INJECTIVE
    same = not shape or sizes.same_shape(shape, stage.shape)
    return OpPattern.ELEMWISE if same else OpPattern.BROADCAST
