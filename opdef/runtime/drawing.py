"""Graphviz text of the kernels that a run fused its calls into."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any

from opdef.conversions import concrete, type_of
from opdef.graph.drawing import Drawing, Printable, call_label
from opdef.runtime.specialization import Specialization
from opdef.tracing import Application
from topi.ir import tensor
from topi.ir.sizes import Atom
from topi.ir.tensor import Stage, Tensor
from topi.lowering.scheduled import stages_between


def draw_kernels(specializations: Sequence[tuple[Specialization, dict[Atom, int]]]) -> Printable:
    """Draw each kernel as a cluster of the operator calls that it computes, in whole or in part."""
    drawing, first = Drawing(), 0
    for run, (specialization, values) in enumerate(specializations):
        _Kernels(drawing, run, specialization, values).draw(first)
        first += len(specialization.program.groups)
    return drawing.text()


class _Kernels:
    def __init__(
        self, drawing: Drawing, run: int, specialization: Specialization, values: Any
    ) -> None:
        self._drawing, self._run = drawing, run
        self._specialization, self._values = specialization, values
        self._members = [set(stages) for stages in specialization.program.groups]
        self._writers: defaultdict[Tensor, list[int]] = defaultdict(list)  # A piece each.
        for step, group in specialization.program.group_of.items():
            for x in step.written:
                self._writers[x].append(group)
        self._calls: dict[Stage, Application] = {}
        for call in (x for x in specialization.record.calls if not x.within):
            for stage in stages_between(call.inputs, call.result):
                self._calls.setdefault(stage, call)

    def _key(self, stage: Stage, group: int) -> Hashable:
        return self._run, group, id(self._calls.get(stage, stage))

    def draw(self, first: int) -> None:
        drawing, specialization = self._drawing, self._specialization
        for group, stages in enumerate(specialization.program.groups):
            for stage in stages:
                drawing.node(self._key(stage, group), self._stage_label(stage))
                for source in self._sources(stage.inputs, group):
                    if source != self._key(stage, group):
                        drawing.edge(source, self._key(stage, group))
            kind = specialization.describe(group).partition(":")[0]
            keys = dict.fromkeys(self._key(stage, group) for stage in stages)
            drawing.cluster(f"kernel {first + group}: {kind}", keys)
        results = specialization.program.results
        for k, x in enumerate(results):
            name = "result" if len(results) == 1 else f"result[{k}]"
            drawing.node((self._run, k), [name, concrete(x.type, self._values)], "ellipse")
            for group in self._writers[x]:
                drawing.edge(self._key(x.stage, group), (self._run, k))

    def _stage_label(self, stage: Stage) -> list[object]:
        if call := self._calls.get(stage):
            type_ = concrete(type_of(call.result), self._values)
            return [*call_label(call.choice.op.name, call.attrs), type_]
        # A jitted function made it with Python's operators or with topi.
        name = stage.body.op if isinstance(stage, tensor.Map) else type(stage).__name__.lower()
        return [name, *(concrete(x.type, self._values) for x in stage.outputs)]

    def _sources(self, tensors: Iterable[Tensor], group: int) -> Iterator[Hashable]:
        """Yield keys of the drawn nodes that supply `tensors` to the kernel numbered `group`."""
        for x in tensors:
            if isinstance(x.stage, tensor.Input | tensor.Constant):
                name, type_ = "const", x.type
                if isinstance(x.stage, tensor.Input):
                    name = self._specialization.signature.slots[x.stage.number].name
                    type_ = self._specialization.signature.types[x.stage.number]
                label = name, concrete(type_, self._values)
                self._drawing.node((self._run, x.stage), label, "ellipse")
                yield self._run, x.stage
            elif x.stage in self._members[group]:
                yield self._key(x.stage, group)
            else:
                yield from (self._key(x.stage, writer) for writer in self._writers[x])
