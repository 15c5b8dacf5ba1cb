"""A program: the steps that compute some tensors, for any sizes and any back end."""

from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import Protocol

import attrs

from topi.ir import Compact, Concat, Extern, Loop, Measure, Ordering, Stage, Tensor, sizes
from topi.ir.tensor import Constant, Input
from topi.lowering.chains import Chain, chained
from topi.lowering.emit import clear, emit_unrolled, unrolls
from topi.lowering.fusion import Fusion, Group, fuse
from topi.lowering.homes import Home
from topi.lowering.keyed_kernels import emit_keyed
from topi.lowering.overwrites import overwritten, without_copies
from topi.lowering.products import ProductKernel
from topi.lowering.reuse import is_product
from topi.lowering.schedule import BaseSchedule
from topi.lowering.siblings import Siblings
from topi.lowering.steps import ExternStep, ReadStep, Step, Worth, in_lockstep
from topi.lowering.tensor_loops import kernels_of
from topi.lowering.tiling import with_tiles
from topi.util.interning import cached_property, postorder


@attrs.frozen(eq=False)
class Program:
    """The `steps` that write the distinct `results`. `group_of` numbers each step's group."""

    steps: list[Step]
    results: list[Tensor]
    groups: list[list[Stage]]  # The stages fused into each.
    group_of: dict[Step, int]
    chains: dict[int, Chain]  # By the position of its first part among the steps.

    def group(self, form: Step) -> int:
        """The number of the fused group of `form`, which is a step or a step's `plain` form."""
        found = (x for x in self.steps if getattr(x, "plain", None) is form)
        return self.group_of[form if form in self.group_of else next(found)]

    @cached_property
    def clashes(self) -> frozenset[tuple[int, int]]:
        """The (input, result) pairs that must not be exactly the same memory."""
        first_write = {x: k for k, s in reversed(list(enumerate(self.steps))) for x in s.written}
        last_read = {x: k for k, step in enumerate(self.steps) for x in step.operands}
        chains = {self.group_of[self.steps[first]]: x for first, x in self.chains.items()}

        def may_share(source: Tensor, result: Tensor) -> bool:
            read, write = last_read[source], first_write[result]
            group = self.group_of[self.steps[read]]
            if group in chains and group == self.group_of[self.steps[write]]:
                # Blocks run in any order, so each must write just the rows that it alone reads.
                is_own = result.stage in self.groups[group] and sizes.same(source.size, result.size)
                if source in chains[group].distant or not is_own:
                    return False
            return read < write or (read == write and in_lockstep(self.steps[read], source, result))

        inputs = [(x.stage.number, x) for x in last_read if isinstance(x.stage, Input)]
        results = list(enumerate(self.results))
        return frozenset((j, k) for j, x in inputs for k, y in results if not may_share(x, y))


class Abilities(Protocol):
    """What lowering asks of a back end. `topi.Backend` describes each of these."""

    kernels: Collection[type]
    is_worth_tiling: Worth | None
    max_in_order: int
    on_host: bool
    chains: bool
    siblings: bool


def lower(
    wanted: Sequence[Tensor],
    backend: Abilities,
    barriers: Collection[Tensor],
    copies: Collection[Tensor],
    schedules: Mapping[Stage, BaseSchedule],
) -> Program:
    """Fuse the stages behind `wanted`, and lower them to steps. A chain counts as one group.

    `barriers` are stored whole. So are `copies`, unless a chain takes them a block at a time.
    """
    results: dict[Tensor, None] = {}
    for tensor in wanted:
        copy = tensor in results or isinstance(tensor.stage, Input | Constant)
        results[Concat((tensor,), 0, tensor.shape).output() if copy else tensor] = None
    stages = postorder((x.stage for x in results), lambda s: (x.stage for x in s.inputs))
    measures = [stage.output() for stage in stages if isinstance(stage, Measure)]
    # A size has a kernel to itself, after which the host reads it.
    apart = {*barriers, *(y for x in measures for y in (x, *x.stage.inputs))}
    # A scheduled reduction or a product keeps its kernel to itself.
    merges = (lambda s: s not in schedules and not is_product(s)) if backend.siblings else None
    # A store to a home may have a guard, which costs a GPU's threads a barrier.
    homes = dict[Tensor, Home]() if backend.on_host else None
    fusion = fuse([*results, *measures], {*apart, *copies}, merges=merges, homes=homes)
    steps = [_steps(x, fusion, backend, schedules.get(x.roots[0].stage)) for x in fusion.groups]
    runs = chained(fusion, steps, results, apart, copies) if backend.chains else None
    group_of: dict[Step, int] = {}
    groups: list[list[Stage]] = []
    chains: dict[int, Chain] = {}
    for members, chain in runs or [([k], None) for k in range(len(steps))]:
        own = [step for k in members for step in steps[k]]
        if chain:  # Fault flags are lowered before its parts, and read after them.
            reads: list[Step] = [step for step in own if isinstance(step, ReadStep)]
            clears = [steps[k][0] for k in members if len(steps[k]) > 1]
            own = [*clears, *(step for step in own if step not in (*clears, *reads)), *reads]
            chains[len(group_of) + len(clears)] = chain
        group_of.update(dict.fromkeys(own, len(groups)))
        groups.append(_stages([fusion.groups[k] for k in members]))
    private = {x for chain in chains.values() for x in chain.buffers}
    renamed = without_copies(list(group_of), results, private)
    return Program(renamed, list(results), groups, dict(zip(renamed, group_of.values())), chains)


def _steps(
    group: Group, fusion: Fusion, backend: Abilities, schedule: BaseSchedule | None
) -> list[Step]:
    """Lower one fused `group` to its kernels, and to the steps that read their flags and sizes."""
    stage = group.roots[0].stage
    if isinstance(stage, Extern):
        return [ExternStep(stage)]
    steps: list[Step] = []
    keyed = isinstance(stage, Ordering) or (isinstance(stage, Loop) and stage.is_regrouped)
    tiles, worth = ProductKernel in backend.kernels, backend.is_worth_tiling
    plain = partial(kernels_of, with_products=tiles and not worth)
    kernels = emit_keyed if keyed and not overwritten(stage) else plain
    if not schedule and unrolls(group, backend.max_in_order):
        kernels = emit_unrolled
    for step in kernels(group, fusion):
        if tiles and (not schedule or schedule.suits_products):
            step = with_tiles(group, fusion, step, worth=worth)
        if schedule:
            step = step.changed(partial(attrs.evolve, schedule=schedule))
        if step.kernel.fault is None:
            steps.append(step)
        else:
            flag = step.operands[step.kernel.fault]
            steps += [clear(flag), step, ReadStep(flag, is_size=False)]
        if isinstance(stage, Compact) and stage.capacity is None:
            count = stage.output(0)
            steps += [ReadStep(count, is_size=True)] if count in step.written else []
    return [*steps, ReadStep(stage.output(), is_size=True)] if isinstance(stage, Measure) else steps


def _stages(groups: Sequence[Group]) -> list[Stage]:
    roots = (root for group in groups for root in group.roots)
    found = (s for root in roots for s in (*root.inlined[::-1], root.stage))
    return list({m: None for s in found for m in (s.members if isinstance(s, Siblings) else [s])})
