"""`topi.recur` as a node of a graph, whose step is a `Function`. ONNX's loops become these."""

from collections.abc import Callable, Sequence
from typing import Any

import topi
from opdef.api.transformed import GraphTransform
from opdef.definition.solver import IncompleteType
from opdef.graph.expr import Const, Expr, Function, Tuple, Var, rebuilt
from opdef.graph.nodes import Node, nodes
from topi.computes.modifiers import measured
from topi.errors import ArgumentError, TraceError
from topi.ir.dtypes import INT64


def _on_tensors(
    step: Callable[..., Any],
    states: int,
    elements: int,
    loop_ndim: int = 1,
    reverse: bool = False,
    counted: bool = False,
) -> Callable[..., Any]:
    """The loop along axis 0. Its inputs are the states, the elements, and what `step` gets whole.

    `step` takes one of each, and gives the next states and then what it emits. So does the loop.
    If it is `counted`, the one element is a number of steps, and `step` gets its own number.
    """

    def run(*inputs: Any) -> Any:
        counts = (states, elements)
        if not all(type(n) is int and n >= 0 for n in counts) or sum(counts) > len(inputs):
            raise ArgumentError(
                f"states, elements: expected counts of its {len(inputs)} inputs, got {counts}"
            )
        start, data, whole = inputs[:states], inputs[states : sum(counts)], inputs[sum(counts) :]
        if counted:
            if [(x.shape, x.dtype) for x in data] != [((), INT64)]:
                raise ArgumentError("counted: expected one element, a 0-d int64")
            data = (topi.compute((measured(topi.maximum(data[0], 0)),), lambda i: i),)

        def one(state: Any, element: Any) -> Any:
            results = step(*state, *element, *whole)
            if not isinstance(results, tuple) or len(results) < states:
                raise TraceError(f"step: expected a tuple that begins with {states} states")
            return results[:states], results[states:] or None

        final, emitted = topi.recur(one, start, data, 0, reverse, loop_ndim=loop_ndim)
        return (*final, *(emitted or ()))

    return run


_RECUR = GraphTransform("recur", _on_tensors)


def dependents(root: Node, variables: Sequence[Var]) -> dict[Node, None]:
    """`variables`, and in order the nodes up to `root` whose value depends on one of them."""
    found: dict[Node, None] = dict.fromkeys(variables)
    for node in nodes(root):
        if any(x in found for x in node.operands):
            found[node] = None
    return found


def recur(
    params: Sequence[Var],
    results: Sequence[Expr],
    start: Sequence[Expr],
    data: Sequence[Expr],
    **options: Any,
) -> Expr:
    """The loop whose step gives `results` from `params`, which stand for a state and an element.

    What `results` need besides is worked out once, before the loop.
    """
    body = Tuple(results)
    inside = {**dependents(body, params), body: None}
    outside = dict.fromkeys(x for node in inside for x in node.operands if x not in inside)
    whole = [x for x in outside if not isinstance(x, Const) or x.value.ndim]
    new: dict[Node, Any] = {x: Var(x.name, IncompleteType()) for x in params}
    new |= {x: Var(f"whole{k}", IncompleteType()) for k, x in enumerate(whole)}
    variables = list(new.values())
    for node in [*outside, *inside]:
        if node not in new:
            new[node] = rebuilt(node, new)
    options |= {"states": len(start), "elements": len(data)}
    return _RECUR._call(Function(variables, new[body]), [*start, *data, *whole], options)
