"""A function's value, given a way to call one operator: on symbolic tensors, or on arrays."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from opdef.definition.declaration import Declaration
from opdef.definition.registry import get_op
from opdef.graph import indexing
from opdef.graph.nodes import (
    CallNode,
    ConstNode,
    FunctionNode,
    ItemNode,
    Node,
    TupleNode,
    nodes,
)


def evaluate(
    function: FunctionNode,
    arguments: Sequence[Any],
    call: Callable[[Node, Declaration, Any, list[Any]], Any],
    constant: Callable[[Any], Any],
) -> Any:
    """`call(node, op, attrs, inputs)` runs each call. `constant` gets an array or a number."""
    order = list(nodes(function.body))
    uses = Counter(x for node in order for x in node.operands)
    values: dict[Node, Any] = dict(zip(function.params, arguments))
    for node in order:
        if isinstance(node, ConstNode):
            values[node] = constant(node.value.item() if node.type.weak else node.value)
        elif isinstance(node, TupleNode):
            values[node] = tuple(values[x] for x in node.operands)
        elif isinstance(node, CallNode):
            inputs = [None if x is None else values[x] for x in node.args]
            values[node] = call(node, node.op, node.attrs, inputs)
        elif isinstance(node, ItemNode) and isinstance(values[node.value], tuple):
            values[node] = indexing.of_tuple(values[node.value], *indexing.decode(node.key))
        elif isinstance(node, ItemNode):
            op = get_op("getitem")
            operands, attrs = op._bind([values[node.value]], {"key": node.key})
            values[node] = call(node, op, attrs, list(operands))
        for x in node.operands:
            uses[x] -= 1
            if not uses[x]:
                del values[x]
    return values[function.body]
