"""Traces a graph: evaluates its nodes on symbolic tensors."""

from collections.abc import Callable, Sequence
from typing import Any

import topi
from opdef import tracing
from opdef.conversions import as_tensors, as_tuples, type_of
from opdef.definition.declaration import Declaration
from opdef.graph import indexing
from opdef.graph.expr import resized
from opdef.graph.infer import named_sizes
from opdef.graph.nodes import CallNode, ConstNode, FunctionNode, ItemNode, Node, TupleNode, nodes
from topi.computes.elementwise.maps import as_tensor
from topi.errors import ArgumentError, TypeInferenceError
from topi.ir import TensorType, TupleType, sizes, trace
from topi.ir.dtypes import promote


def traced(
    function: FunctionNode,
    arguments: Sequence[Any],
    call: Callable[[Declaration, Any, list[Any]], Any] = tracing.apply,
    declared: Sequence[Any] | None = None,
) -> Any:
    """Trace `function` on `arguments`, with `call(op, attrs, inputs)` for each of its calls.

    `declared` overrides the types of its parameters. A Python number takes its parameter's dtype,
    and the function's named sizes become those of `arguments`.
    """
    types = [x.type for x in function.params] if declared is None else declared
    if len(arguments) != len(types):
        raise ArgumentError(f"expected {len(types)} inputs, got {len(arguments)}")
    tensors = list(map(_typed, arguments, types, (x.name for x in function.params)))
    named = named_sizes(types, list(map(type_of, tensors)))
    bound = {name: n for name, n in named.items() if not sizes.same(sizes.of_atom(name), n)}
    values: dict[Node, Any] = dict(zip(function.params, tensors))
    for node in nodes(function.body):
        if isinstance(node, ConstNode):
            values[node] = as_tensor(node.value.item() if node.type.weak else node.value)
        elif isinstance(node, TupleNode):
            values[node] = tuple(values[x] for x in node.operands)
        elif isinstance(node, ItemNode) and isinstance(values[node.value], tuple):
            values[node] = indexing.of_tuple(values[node.value], *indexing.decode(node.key))
        elif isinstance(node, CallNode):
            inputs = [None if x is None else values[x] for x in node.args]
            values[node] = as_tuples(call(node.op, resized(node.attrs, bound), inputs))
    return values[function.body]


def _typed(value: Any, type_: Any, name: str) -> Any:
    """Convert `value` to tensors. A Python number takes its dtype from `type_`."""
    if isinstance(type_, TupleType) and isinstance(value, tuple | list):
        if len(value) != len(type_.fields):
            raise ArgumentError(f"{name}: expected {type_}, got a tuple of {len(value)}")
        return tuple(_typed(*pair, name) for pair in zip(value, type_.fields))
    x = as_tensors(value)
    if isinstance(x, tuple) or not isinstance(type_, TensorType) or type_.weak:
        return x
    if not x.type.weak:
        if (x.ndim, x.dtype) != (type_.ndim, type_.dtype):
            raise TypeInferenceError(f"{name}: expected {type_}, got {x.type}")
        for own, n in (pair for pair in zip(type_.shape, x.shape) if isinstance(pair[0], int)):
            trace.require(own, "==", n, f"{name}: expected a size of {{}}, got {{}}")
        return x
    if promote([(x.dtype, True), (type_.dtype, False)])[0] != type_.dtype:
        raise ArgumentError(f"{name}: expected {type_.dtype}, got {x.dtype}")
    return topi.full((), x, type_.dtype)
