"""What users ask about an expression: its type, and the implementation that it would get."""

from typing import Any

from opdef import conversions, tracing
from opdef.definition.solver import FuncType
from opdef.graph.expr import Call, Function, as_expr
from opdef.graph.infer import node_types, type_of
from strategies import Target, dispatch
from topi.errors import ArgumentError, blaming, short_traceback


@short_traceback
def infer_type(value: Any) -> Any:
    """The type of an expression, or the `FuncType` of a function."""
    if isinstance(value, Function):
        types = node_types(value)
        return FuncType([types[x] for x in value.params], types[value.body])
    root = as_expr(value)
    return node_types(root)[root]


def select_implementation(call: Call, target: Target | str, candidates: bool = False) -> Any:
    """Return the implementation that `target` would run for `call`.

    One whose `when` condition needs the value of a symbolic size is passed over. With
    `candidates`, return a list of (implementation, why it lost), in which the winner has None.
    """
    if not isinstance(call, Call):
        raise ArgumentError(f"select_implementation: expected a call on expressions, got {call!r}")
    type_of(call)  # It raises if the call is ill-typed.
    inputs = [None if x is None else type_of(x) for x in call.args]
    with blaming(call.op.name):
        offer = tracing.offer(call.op, call.attrs, inputs, Target(target), dispatch.now())
        selection = offer.select(conversions.named(inputs))
    if candidates:
        return [(x, selection.why_not(x)) for x in offer.options]
    return selection.chosen
