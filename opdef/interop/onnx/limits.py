"""Limits on how large a model may be once its functions are inlined."""

from typing import Any

from opdef.interop.onnx.protos import resolved
from topi.errors import UnsupportedError

MAX_DEPTH = 50  # Functions and branches inside each other.
MAX_INLINED = 250_000  # Nodes that the calls of a model's own functions may add to it.
_REFUSAL = "opdef cannot import this model:\n  no support for"


def check(model: Any) -> None:
    """Count the nodes that inlining would add, without converting any, and raise past a limit."""
    functions = {(f.domain, f.name, f.overload): f for f in model.functions}
    pending: list[Any] = [(model.graph.node, {}, 0, False)]
    added = 0
    while pending:
        nodes, attributes, depth, is_inlined = pending.pop()
        if depth > MAX_DEPTH:
            raise UnsupportedError(f"{_REFUSAL} functions and branches more than {MAX_DEPTH} deep")
        if (added := added + len(nodes) * is_inlined) > MAX_INLINED:
            raise UnsupportedError(f"{_REFUSAL} inlining more than {MAX_INLINED:,} nodes")
        for node in nodes:
            given = {x.name: x for x in resolved(node, attributes).attribute}
            if function := functions.get((node.domain, node.op_type, node.overload)):
                defaults = {x.name: x for x in function.attribute_proto}
                pending.append((function.node, defaults | given, depth + 1, True))
            else:
                graphs = (x.g.node for x in given.values() if x.HasField("g"))
                pending += [(inner, attributes, depth + 1, is_inlined) for inner in graphs]
