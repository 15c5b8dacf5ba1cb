"""A program: the steps that compute some tensors, for any sizes and any back end."""

from collections.abc import Collection, Mapping, Sequence

import attrs

from topi.ir.keyed import Least, Regrouped
from topi.ir.stages import Compact, Concat, Extern, Measure
from topi.ir.tensor import Constant, Input, Stage, Tensor
from topi.lowering.cores import kernels_of
from topi.lowering.emit import clear
from topi.lowering.fusion import Group, fuse
from topi.lowering.keyed import emit_keyed
from topi.lowering.schedule import BaseSchedule
from topi.lowering.steps import ExternStep, ReadStep, Step, in_lockstep
from topi.util.interning import cached_property, postorder


@attrs.frozen(eq=False)
class Program:
    """`results` are distinct, and some step writes each. `group_of` numbers each step's group."""

    steps: list[Step]
    results: list[Tensor]
    groups: list[list[Stage]]  # The stages fused into each.
    group_of: dict[Step, int]

    @cached_property
    def clashes(self) -> frozenset[tuple[int, int]]:
        """The (input, result) pairs that must not be exactly the same memory."""
        first_write = {x: k for k, s in reversed(list(enumerate(self.steps))) for x in s.written}
        last_read = {x: k for k, step in enumerate(self.steps) for x in step.operands}
        return frozenset(
            (source.stage.number, number)
            for source, read in last_read.items()
            if isinstance(source.stage, Input)
            for number, result in enumerate(self.results)
            if read >= first_write[result]
            and not (read == first_write[result] and in_lockstep(self.steps[read], source, result))
        )


def lower(
    wanted: Sequence[Tensor],
    barriers: Collection[Tensor] = (),
    schedules: Mapping[Stage, BaseSchedule] = {},
) -> Program:
    results: dict[Tensor, None] = {}
    for tensor in wanted:
        copy = tensor in results or isinstance(tensor.stage, Input | Constant)
        results[Concat((tensor,), 0, tensor.shape).output() if copy else tensor] = None
    stages = postorder((x.stage for x in results), lambda s: (x.stage for x in s.inputs))
    measures = [stage.output() for stage in stages if isinstance(stage, Measure)]
    # A size has a kernel to itself, after which the host reads it.
    alone = [y for x in measures for y in (x, *x.stage.inputs)]
    fusion = fuse([*results, *measures], {*barriers, *alone})
    group_of: dict[Step, int] = {}
    for number, group in enumerate(fusion.groups):
        stage = group.roots[0].stage
        steps: list[Step] = [ExternStep(stage)] if isinstance(stage, Extern) else []
        kernels = emit_keyed if isinstance(stage, Regrouped | Least) else kernels_of
        for step in () if steps else kernels(group, fusion):
            if stage in schedules:
                step = attrs.evolve(
                    step, kernel=attrs.evolve(step.kernel, schedule=schedules[stage])
                )
            if step.kernel.fault is None:
                steps.append(step)
            else:
                flag = step.operands[step.kernel.fault]
                steps += [clear(flag), step, ReadStep(flag, is_size=False)]
            if isinstance(stage, Compact) and stage.capacity is None:
                count = stage.output(0)
                steps += [ReadStep(count, is_size=True)] if count in step.written else []
        steps += [ReadStep(stage.output(), is_size=True)] if isinstance(stage, Measure) else []
        group_of.update(dict.fromkeys(steps, number))
    return Program(list(group_of), list(results), list(map(_stages, fusion.groups)), group_of)


def _stages(group: Group) -> list[Stage]:
    return list({s: None for root in group.roots for s in (*root.inlined[::-1], root.stage)})
