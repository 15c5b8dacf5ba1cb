"""Nodes that hold functions, such as the one that `grad(f)` makes of expressions."""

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

# By their names in the text form. Each makes a call from (functions, args, options).
TRANSFORMS: dict[str, Callable[..., Expr]] = {}


class GraphTransform(Op):
    """The operator for `transform(*functions, **options)(*inputs)`, where that works on tensors.

    It stays out of the registry. Its text is `name(fn (...) {...}, option=value)(inputs)`.
    Inference calls any `guess(attrs, types, reporter)` when the type of an input is still unknown.
    """

    def __init__(self, name: str, transform: Callable[..., Any], guess: Any = None) -> None:
        def compute(attrs: Transform, inputs: Sequence[Any]) -> Any:
            functions = map(_on_tensors, attrs.functions)
            return transform(*functions, **dict(attrs.options))(*inputs)

        super().__init__(compute, Transform, None, None, name, False)
        self.__module__, self._transform, self.guess = transform.__module__, transform, guess
        TRANSFORMS[name] = self.call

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
        functions: Sequence[Any]
        try:
            params = [Var(f"arg{k}", t) for k, t in enumerate(seen([*map(known_type, given)]))]
            body = as_expr(graph(*map(unpacked, params), **static))
            varying = dependents(body, variables(body))  # Constants stay in the function.
            functions, captured = closures(params, [body], varying.__contains__)
        except Exception:  # It needs tensors, or has a fault that tracing on tensors will show.
            functions, captured = [partial(_on_tensors(graph), **static)], []
        inputs = [*given, *captured, *map(as_expr, more)]
        return self.call(functions, inputs, options(len(captured)))

    def call(self, functions: Sequence[Any], args: Sequence[Expr], options: dict[str, Any]) -> Expr:
        """Make the node that applies this transform of `functions`, with `options`, to `args`."""
        try:
            inspect.signature(self._transform).bind(*functions, **options)
        except TypeError as error:
            raise ArgumentError(f"{self.name}: {error}") from None
        if not args:
            raise ArgumentError(f"{self.name}: expected at least one input, got none")
        attrs = Transform(tuple(functions), tuple(sorted(options.items())))
        return Call(self, [Tuple(args)], attrs)


def closures(
    params: Sequence[Var],
    bodies: Sequence[Expr],
    is_passed: Callable[[Node], Any],
    own: Sequence[Node] = (),
) -> tuple[list[Function], list[Any]]:
    """Return `bodies` as `Function`s of `params` and some outer values, and a list of those values.

    An outer value is a node that neither a parameter nor a node of `own` affects. It becomes a
    parameter if `is_passed(node)`, and else stays in the bodies. Parameters have no declared type.
    """
    whole = Tuple(bodies)
    inside = dependents(whole, [*params, *own, whole])
    new: dict[Node, Any] = {x: x for node in inside for x in node.operands if x not in inside}
    passed = list(filter(is_passed, new))
    new |= {x: Var(x.name, IncompleteType()) for x in params}
    new |= {x: Var(f"outer{k}", IncompleteType()) for k, x in enumerate(passed)}
    for node in inside:
        if node not in new:
            new[node] = rebuilt(node, new)
    return [Function([new[x] for x in (*params, *passed)], new[body]) for body in bodies], passed


def known_type(value: Expr) -> Any:
    """The type of `value`, or an unknown type if a variable in `value` has none yet."""
    return type_of(value) if value.closed else IncompleteType()


def unpacked(value: Expr) -> Any:
    """`value` as Python tuples, wherever its type is known to be a tuple."""
    several = isinstance(value, Tuple) or isinstance(known_type(value), TupleType)
    return tuple(map(unpacked, value)) if several else value


def _on_tensors(function: Any) -> Any:
    if isinstance(function, Function):
        return lambda *inputs: traced(function, inputs)
    return function
