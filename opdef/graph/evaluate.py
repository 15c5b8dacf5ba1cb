"""A function's value, given a way to call one operator: on symbolic tensors, or on arrays."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from opdef import indexing
from opdef.graph.expr import Call, Constant, Expr, Function, Item, Tuple, nodes
from opdef.op import Op
from opdef.registry import get_op


def evaluate(
    function: Function,
    arguments: Sequence[Any],
    call: Callable[[Expr, Op, Any, list[Any]], Any],
    constant: Callable[[Any], Any],
) -> Any:
    """`call(node, op, attrs, inputs)` runs each call. `constant` gets an array or a number."""
    order = list(nodes(function.body))
    uses = Counter(x for node in order for x in node.operands)
    values: dict[Expr, Any] = dict(zip(function.params, arguments))
    for node in order:
        if isinstance(node, Constant):
            values[node] = constant(node.value.item() if node.type.weak else node.value)
        elif isinstance(node, Tuple):
            values[node] = tuple(values[x] for x in node.operands)
        elif isinstance(node, Call):
            inputs = [None if x is None else values[x] for x in node.args]
            values[node] = call(node, node.op, node.attrs, inputs)
        elif isinstance(node, Item) and isinstance(values[node.value], tuple):
            values[node] = indexing.of_tuple(values[node.value], *indexing.decode(node.key))
        elif isinstance(node, Item):
            op = get_op("getitem")
            operands, attrs = op._bind([values[node.value]], {"key": node.key})
            values[node] = call(node, op, attrs, list(operands))
        for x in node.operands:
            uses[x] -= 1
            if not uses[x]:
                del values[x]
    return values[function.body]
