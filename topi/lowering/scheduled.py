"""Tracing a compute so that its stages carry an implementation's name and schedule."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

from topi.computes.elementwise.maps import as_tensor
from topi.errors import DispatchError
from topi.ir import Constant, Input, Map, Stage, trace
from topi.ir.loops import has_core_kernel, in_a_step
from topi.ir.stages import Compact, Concat, Extern, MatMul, Override, alias
from topi.lowering.schedule import BaseSchedule, Label, schedule_of
from topi.util import postorder, trees


def traced_as(
    name: str, schedule: BaseSchedule | None, compute: Callable[..., Any], inputs: Sequence[Any]
) -> Any:
    """Trace `compute(inputs)`, and label its stages with `name` and `schedule`.

    With no `schedule`, the stages get that of the implementation that calls the compute. A schedule
    applies to the compute's loops. With no loop it applies to the maps, which are then not fused.
    """
    record = trace.current()
    wanted = schedule or (schedule_of(record.label) if record.label else None)
    if schedule is not None and record.kind not in (None, schedule.kind):
        raise DispatchError(f"{schedule} cannot apply: the target runs {record.kind} kernels")
    with record.labelled(name if wanted is None else Label.of(name, wanted)):
        if schedule is None:
            return compute(inputs)
        # Equal stages are one object, and these must not be those of another schedule.
        apart = (alias(x, schedule) if x.ndim else x for x in trees.present(inputs))
        result = compute(trees.refilled(inputs, apart))
        if not schedule.tuned:
            _claim_kernel(schedule, trees.present(inputs), result)
        return result


def with_schedule(core: Callable[..., Any], cls: type[BaseSchedule]) -> Callable[..., Any]:
    """Wrap the compute `core` for one back end, adding a keyword `schedule` of the type `cls`."""
    name = f"topi.{cls.kind}.{core.__name__}"

    @functools.wraps(core)
    def scheduled(data: Any, *args: Any, schedule: Any = None, **options: Any) -> Any:
        record = trace.current()
        if record.kind not in (None, cls.kind):
            raise DispatchError(
                f"{name} is bound to the {cls.kind} kernel, but the target runs {record.kind} "
                f"kernels; topi.{core.__name__} suits every target"
            )
        if schedule is None:
            return core(data, *args, **options)
        if not isinstance(schedule, cls):
            raise DispatchError(f"{name}: expected a topi.{cls.kind}.Schedule, got {schedule!r}")
        inputs = [trees.map_leaves(as_tensor, data)]
        return traced_as(record.label, schedule, lambda xs: core(*xs, *args, **options), inputs)

    keyword = inspect.Parameter("schedule", inspect.Parameter.KEYWORD_ONLY, default=None)
    parameters = [*inspect.signature(core).parameters.values(), keyword]
    vars(scheduled)["__signature__"] = inspect.Signature(sorted(parameters, key=lambda p: p.kind))
    scheduled.__module__ = f"topi.{cls.kind}"
    return scheduled


def _claim_kernel(schedule: BaseSchedule, inputs: Sequence[Any], result: Any) -> None:
    """Ensure that the stages from `inputs` to `result` have a kernel for `schedule`, or raise."""
    record, stages = trace.current(), stages_between(inputs, result)
    if in_a_step(inputs):
        raise DispatchError(f"{schedule} cannot apply: a call in a step has no kernel of its own")
    if schedule.options.get("algorithm") == "chunked" and not any(map(has_core_kernel, stages)):
        raise DispatchError(f"{schedule} cannot apply: no loop has a matrix for its state")
    if any(is_loop(x) and (schedule.kind == "cpu" or not isinstance(x, MatMul)) for x in stages):
        return
    if any(isinstance(stage, Extern | Compact) for stage in stages):
        raise DispatchError(f"{schedule} cannot apply to an extern or a compaction")
    record.barriers.update([*inputs, *trees.leaves(result)])
    record.owners.update(dict.fromkeys(stages, Label.of(record.label, schedule, for_maps=True)))


def stages_between(inputs: Sequence[Any], result: Any) -> list[Stage]:
    """The stages that make `result` out of `inputs`, each after the stages that it reads."""
    given = {y.stage for x in trees.present(inputs) for y in (x, *x.stage.counts)}
    ends = (x.stage for x in trees.leaves(result))
    found = postorder(ends, lambda s: () if s in given else (x.stage for x in s.inputs))
    return [stage for stage in found if stage not in given]


def is_loop(stage: Stage) -> bool:
    if isinstance(stage, MatMul):  # On the CPU it becomes a reduction.
        return not stage.by_library
    return not isinstance(stage, Map | Concat | Input | Constant | Extern | Compact | Override)


def schedules(record: trace.Trace) -> dict[Stage, BaseSchedule]:
    """The schedule that was asked for the kernel of each stage."""
    return {
        stage: label.schedule
        for stage, label in record.owners.items()
        if isinstance(label, Label) and (label.for_maps or is_loop(stage))
        if not _is_met(label.schedule, stage)
    }


def _is_met(schedule: BaseSchedule, stage: Stage) -> bool:
    """Whether `schedule` only chooses between chunks and steps, which lowering has settled."""
    in_order = schedule.options == {"algorithm": "sequential"} and has_core_kernel(stage)
    return in_order or schedule.options.get("algorithm") == "chunked"
