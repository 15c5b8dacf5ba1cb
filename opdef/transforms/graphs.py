"""A transformed function, such as `grad(f)`, called on expressions: one node that holds `f`."""

import inspect
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from opdef.api.module import Module
from opdef.api.op import Op
from opdef.definition.solver import IncompleteType
from opdef.graph.evaluate import traced
from opdef.graph.expr import Call, Expr, Function, Tuple, Var, as_expr, rebuilt
from opdef.graph.infer import type_of
from opdef.graph.nodes import Node, Transform, dependents, variables
from topi.errors import ArgumentError
from topi.ir.types import TupleType

# By their names in the text form. Each makes a call from (function, args, options).
TRANSFORMS: dict[str, Callable[..., Expr]] = {}


class GraphTransform(Op):
    """The operator for `transform(fn, **options)(*inputs)`, where that works on traced tensors.

    It stays out of the registry. Its text is `name(fn (...) {...}, option=value)(inputs)`.
    """

    def __init__(self, name: str, transform: Callable[..., Callable[..., Any]]) -> None:
        def compute(attrs: Transform, inputs: Sequence[Any]) -> Any:
            return transform(_on_tensors(attrs.function), **dict(attrs.options))(*inputs)

        super().__init__(compute, Transform, None, None, name, False)
        self.__module__, self._transform = transform.__module__, transform
        TRANSFORMS[name] = self._call

    def of(
        self,
        fn: Any,
        args: Sequence[Any],
        static: dict[str, Any],
        options: Callable[[int], dict[str, Any]],
        more: Sequence[Any] = (),
        seen: Callable[[list[Any]], Sequence[Any]] = list,
    ) -> Expr:
        """Make the node that calls the transformed `fn` on `args`, what it closes over, and `more`.

        `fn` takes `args` and the `static` keywords. `options(n)` gives the transform's options, for
        n closed-over expressions. `seen` maps the types of `args` to the types that `fn` gets.
        """
        given = [as_expr(x) for x in args]
        graph = fn.function if isinstance(fn, Module) else fn
        function: Any
        try:
            types = seen([x.checked_type if x.closed else IncompleteType() for x in given])
            function, captured = _as_graph(partial(graph, **static), types)
        except Exception:  # It needs tensors, or has a fault that tracing on tensors will show.
            function, captured = partial(_on_tensors(graph), **static), []
        inputs = [*given, *captured, *map(as_expr, more)]
        return self._call(function, inputs, options(len(captured)))

    def _call(self, function: Any, args: Sequence[Expr], options: dict[str, Any]) -> Expr:
        try:
            inspect.signature(self._transform).bind(function, **options)
        except TypeError as error:
            raise ArgumentError(f"{self.name}: {error}") from None
        return Call(self, [Tuple(args)], Transform(function, tuple(sorted(options.items()))))


def closure(
    params: Sequence[Var], body: Expr, is_passed: Callable[[Node], Any]
) -> tuple[Function, list[Any]]:
    """Return `body` as a `Function` of `params` and some outer values, and a list of those.

    An outer value is a node that no parameter affects. It becomes a parameter if `is_passed(node)`,
    and else stays in the body. The parameters take their types from each call.
    """
    inside = dependents(body, params)
    read = [*(x for node in inside for x in node.operands), body]
    new: dict[Node, Any] = {x: x for x in read if x not in inside}
    passed = list(filter(is_passed, new))
    new |= {x: Var(x.name, IncompleteType()) for x in params}
    new |= {x: Var(f"outer{k}", IncompleteType()) for k, x in enumerate(passed)}
    for node in inside:
        if node not in new:
            new[node] = rebuilt(node, new)
    return Function([new[x] for x in (*params, *passed)], new[body]), passed


def _as_graph(fn: Callable[..., Any], types: Sequence[Any]) -> tuple[Function, list[Any]]:
    """Call `fn` on new variables of `types`, and return its `closure`, with constants inside."""
    params = [Var(f"arg{k}", type_) for k, type_ in enumerate(types)]
    body = as_expr(fn(*map(unpacked, params)))
    return closure(params, body, dependents(body, variables(body)).__contains__)


def unpacked(value: Expr) -> Any:
    """`value` as Python tuples, wherever its type is known to be a tuple."""
    several = isinstance(value, Tuple) or (value.closed and isinstance(type_of(value), TupleType))
    return tuple(map(unpacked, value)) if several else value


def _on_tensors(function: Any) -> Any:
    if isinstance(function, Function):
        return lambda *inputs: traced(function, inputs)
    return function
