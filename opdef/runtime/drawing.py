"""Graphviz text of the kernels that a run fused its calls into."""

from collections import defaultdict
from collections.abc import Hashable

from opdef.conversions import concrete, type_of
from opdef.graph.drawing import Drawing, Printable, call_label
from opdef.runtime.specialization import Specialization
from opdef.tracing import Application
from topi.ir.sizes import Atom
from topi.ir.tensor import Constant, Input, Map, Stage, Tensor
from topi.lowering.scheduled import stages_between
from topi.util import trees


def draw_kernels(specialization: Specialization, values: dict[Atom, int]) -> Printable:
    """Draw each kernel as a cluster of the operator calls that it computes, in whole or in part."""
    drawing, program, signature = Drawing(), specialization.program, specialization.signature
    writers: defaultdict[Stage, list[int]] = defaultdict(list)  # Each kernel writes one piece.
    for group, stages in enumerate(program.groups):
        for stage in stages:
            writers[stage].append(group)
    calls, lowered = dict[Stage, Application](), specialization.lowered
    for call in (x for x in specialization.record.calls if not x.within):
        ends = (call.inputs, call.result)
        for stage in stages_between(*trees.map_leaves(lambda x: lowered.get(x, x), ends)):
            calls.setdefault(stage, call)

    def key(stage: Stage, group: int) -> Hashable:
        return group, id(calls.get(stage, stage))

    def label(stage: Stage) -> list[object]:
        if isinstance(stage, Input):
            type_ = concrete(signature.types[stage.number], values)
            return [signature.slots[stage.number].name, type_]
        if isinstance(stage, Constant):
            return ["const", stage.output().type]
        if call := calls.get(stage):
            type_ = concrete(type_of(call.result), values)
            return [*call_label(call.choice.op.name, call.attrs), type_]
        name = stage.body.op if isinstance(stage, Map) else type(stage).__name__.lower()
        return [name, *(concrete(x.type, values) for x in stage.outputs)]

    def sources(x: Tensor, group: int) -> list[Hashable]:
        """List the nodes that supply `x` to the kernel `group`. Draw an input or a constant."""
        if isinstance(x.stage, Input | Constant):
            drawing.node(x.stage, label(x.stage), "ellipse")
            return [x.stage]
        groups = [group] if x.stage in program.groups[group] else writers[x.stage]
        return [key(x.stage, k) for k in groups]

    for group, stages in enumerate(program.groups):
        for stage in stages:
            drawing.node(key(stage, group), label(stage))
            for source in (found for x in stage.inputs for found in sources(x, group)):
                if source != key(stage, group):
                    drawing.edge(source, key(stage, group))
        kind = specialization.describe(group).partition(":")[0]
        drawing.cluster(f"kernel {group}: {kind}", dict.fromkeys(key(x, group) for x in stages))
    for k, x in enumerate(program.results):
        name = "result" if len(program.results) == 1 else f"result[{k}]"
        drawing.node(k, [name, concrete(x.type, values)], "ellipse")
        for group in writers[x.stage]:
            drawing.edge(key(x.stage, group), k)
    return drawing.text()
