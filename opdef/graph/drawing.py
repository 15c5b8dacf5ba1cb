"""Graphviz text of a function's calls."""

from collections.abc import Hashable, Iterable
from typing import Any

from opdef.graph.infer import node_types
from opdef.graph.nodes import CallNode, ConstNode, FunctionNode, ItemNode, Node, VarNode, nodes
from opdef.graph.text.arrays import write_array, write_number
from opdef.graph.text.tokens import clipped, quoted
from opdef.graph.text.values import write_attrs


class Printable(str):
    """A string whose `repr` is the text itself, so that it reads well at a prompt."""

    def __repr__(self) -> str:
        return str(self)


class Drawing:
    """Builds Graphviz text. Nodes are numbered, so users' words stand only in quoted labels."""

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

    def text(self) -> Printable:
        edges = (f"  n{self._numbers[a]} -> n{self._numbers[b]};" for a, b in self._edges)
        return Printable("\n".join([*self._lines, *edges, "}"]))


def _label(lines: Iterable[object]) -> str:
    shown = (clipped(text if text.isprintable() else quoted(text), 200) for text in map(str, lines))
    # Graphviz gives a meaning to backslashes and to HTML entities.
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})
    return '"' + "\\n".join(text.translate(escapes) for text in shown if text) + '"'


def call_label(name: str, options: Any) -> list[str]:
    return [name, ", ".join(write_attrs(options))]


def draw_function(function: FunctionNode) -> Printable:
    drawing, types = Drawing(), node_types(function)
    for node in nodes(function):
        shape = "box" if node.operands or isinstance(node, CallNode) else "ellipse"
        drawing.node(node, [*_node_label(node), types[node]], shape)
        for operand in node.operands:
            drawing.edge(operand, node)
    drawing.node(function, ["result"], "ellipse")
    drawing.edge(function.body, function)
    return drawing.text()


def _node_label(node: Node) -> list[str]:
    if isinstance(node, ItemNode):
        return [f"[{node.key}]"]
    if isinstance(node, CallNode):
        return call_label(node.op.name, node.attrs)
    if not isinstance(node, ConstNode):
        return [node.name if isinstance(node, VarNode) else "tuple"]
    if node.type.weak:
        return [write_number(node.value.item())]
    return [write_array(node.value) if node.value.size <= 4 else "const"]
