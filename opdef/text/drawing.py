"""Graphviz text: of a function's calls, or of the kernels that a run fused them into."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any

from opdef.graph.expr import Call, Constant, Expr, Function, Item, Var, nodes
from opdef.graph.infer import node_types
from opdef.runtime.report import Report, describe
from opdef.runtime.variant import Variant
from opdef.text.arrays import write_array, write_number
from opdef.text.tokens import clipped, quoted
from opdef.text.values import write_attrs
from opdef.tracing import Application, concrete, type_of
from topi import tensor, trees
from topi.interning import postorder
from topi.sizes import Atom
from topi.tensor import Stage, Tensor


class _Drawing:
    """Nodes are numbered, so that users' words stand only inside quoted labels."""

    def __init__(self) -> None:
        self._lines = ["digraph {", '  node [shape=box, fontname="Helvetica"];']
        self._numbers: dict[Hashable, int] = {}
        self._edges: dict[tuple[Hashable, Hashable], None] = {}

    def node(self, key: Hashable, label: Iterable[object], shape: str = "box") -> None:
        if key not in self._numbers:
            self._numbers[key] = number = len(self._numbers)
            self._lines.append(f"  n{number} [label={_label(label)}, shape={shape}];")

    def edge(self, source: Hashable, reader: Hashable) -> None:
        self._edges[source, reader] = None

    def cluster(self, label: str, keys: Iterable[Hashable]) -> None:
        members = " ".join(f"n{self._numbers[key]};" for key in keys)
        name = f"cluster_{len(self._lines)}"
        self._lines.append(f"  subgraph {name} {{ label={_label([label])}; {members} }}")

    def text(self) -> Report:
        edges = (f"  n{self._numbers[a]} -> n{self._numbers[b]};" for a, b in self._edges)
        return Report("\n".join([*self._lines, *edges, "}"]))


def _label(lines: Iterable[object]) -> str:
    shown = (clipped(text if text.isprintable() else quoted(text), 200) for text in map(str, lines))
    # Graphviz gives a meaning to backslashes and to HTML entities.
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})
    return '"' + "\\n".join(text.translate(escapes) for text in shown if text) + '"'


def _call_label(name: str, options: Any) -> list[str]:
    return [name, "" if options is None else ", ".join(write_attrs(options))]


def draw_function(function: Function) -> Report:
    drawing, types = _Drawing(), node_types(function)
    for node in [*function.params, *nodes(function.body)]:
        shape = "box" if node.operands or isinstance(node, Call) else "ellipse"
        drawing.node(node, [*_node_label(node), types[node]], shape)
        for operand in node.operands:
            drawing.edge(operand, node)
    drawing.node(function, ["result"], "ellipse")
    drawing.edge(function.body, function)
    return drawing.text()


def _node_label(node: Expr) -> list[str]:
    if isinstance(node, Call):
        return _call_label(node.op.name, node.attrs)
    if isinstance(node, Constant):
        if node.type.weak:
            return [write_number(node.value.item())]
        return [write_array(node.value) if node.value.size <= 4 else "const"]
    if isinstance(node, Var):
        return [node.name]
    return [f"[{node.key}]" if isinstance(node, Item) else "tuple"]


def draw_kernels(variants: Sequence[tuple[Variant, dict[Atom, int]]]) -> Report:
    """A cluster per kernel. A call is in each kernel that does a part of it, or repeats it."""
    drawing, first = _Drawing(), 0
    for run, (variant, values) in enumerate(variants):
        _Kernels(drawing, run, variant, values).draw(first)
        first += len(variant.program.groups)
    return drawing.text()


class _Kernels:
    def __init__(
        self, drawing: _Drawing, run: int, variant: Variant, values: dict[Atom, int]
    ) -> None:
        self._drawing, self._run, self._variant, self._values = drawing, run, variant, values
        self._members = [set(stages) for stages in variant.program.groups]
        self._writers: defaultdict[Tensor, list[int]] = defaultdict(list)  # A piece each.
        for step, group in variant.program.group_of.items():
            for x in step.written:
                self._writers[x].append(group)
        self._calls: dict[Stage, Application] = {}
        for call in variant.record.calls:
            if not call.within:
                self._claim(call)

    def _claim(self, call: Application) -> None:
        """Note the stages between the inputs of `call` and its result."""
        given = {x.stage for x in trees.leaves(call.inputs) if x is not None}

        def fresh(tensors: Iterable[Tensor]) -> list[Stage]:
            return [x.stage for x in tensors if x.stage not in given and x.stage not in self._calls]

        stages = list(postorder(fresh(trees.leaves(call.result)), lambda s: fresh(s.inputs)))
        self._calls.update(dict.fromkeys(stages, call))

    def _key(self, stage: Stage, group: int) -> Hashable:
        return self._run, group, id(self._calls.get(stage, stage))

    def draw(self, first: int) -> None:
        drawing, variant = self._drawing, self._variant
        for group, stages in enumerate(variant.program.groups):
            for stage in stages:
                drawing.node(self._key(stage, group), self._stage_label(stage))
                for source in self._sources(stage.inputs, group):
                    if source != self._key(stage, group):
                        drawing.edge(source, self._key(stage, group))
            kind = describe(variant, group).partition(":")[0]
            keys = dict.fromkeys(self._key(stage, group) for stage in stages)
            drawing.cluster(f"kernel {first + group}: {kind}", keys)
        results = variant.program.results
        for k, x in enumerate(results):
            name = "result" if len(results) == 1 else f"result[{k}]"
            drawing.node((self._run, k), [name, concrete(x.type, self._values)], "ellipse")
            for group in self._writers[x]:
                drawing.edge(self._key(x.stage, group), (self._run, k))

    def _stage_label(self, stage: Stage) -> list[object]:
        if call := self._calls.get(stage):
            type_ = concrete(type_of(call.result), self._values)
            return [*_call_label(call.choice.op.name, call.attrs), type_]
        # A jitted function made it with Python's operators or with topi.
        name = stage.body.op if isinstance(stage, tensor.Map) else type(stage).__name__.lower()
        return [name, *(concrete(x.type, self._values) for x in stage.outputs)]

    def _sources(self, tensors: Iterable[Tensor], group: int) -> Iterator[Hashable]:
        """The nodes that kernel `group` gets `tensors` from."""
        for x in tensors:
            if isinstance(x.stage, tensor.Input | tensor.Constant):
                name, type_ = "const", x.type
                if isinstance(x.stage, tensor.Input):
                    name = self._variant.signature.slots[x.stage.number].name
                    type_ = self._variant.signature.types[x.stage.number]
                self._drawing.node(
                    (self._run, x.stage), [name, concrete(type_, self._values)], "ellipse"
                )
                yield self._run, x.stage
            elif x.stage in self._members[group]:
                yield self._key(x.stage, group)
            else:
                yield from (self._key(x.stage, writer) for writer in self._writers[x])
