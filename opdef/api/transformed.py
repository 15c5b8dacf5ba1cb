"""A transformed function, such as `grad(f)`, called on expressions: one node that holds `f`."""

import inspect
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from opdef import tracing
from opdef.api.module import Module
from opdef.api.op import Op
from opdef.definition.solver import IncompleteType
from opdef.graph.evaluate import evaluate
from opdef.graph.expr import Call, Expr, Function, Tuple, Var, as_expr
from opdef.graph.nodes import Transform
from topi.computes.maps import as_tensor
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
        more: Sequence[Any] = (),
        seen: Callable[[list[Any]], Sequence[Any]] = list,
        **options: Any,
    ) -> Expr:
        """The call on `args` and then `more`. `fn` takes `args`, and the `static` keywords.

        `seen` maps the types of `args` to those that `fn` gets.
        """
        given = [as_expr(x) for x in args]
        graph = fn.function if isinstance(fn, Module) else fn
        try:
            types = seen([x.checked_type if x.closed else IncompleteType() for x in given])
            function: Any = _as_graph(partial(graph, **static), types)
        except Exception:  # It needs tensors, or has a fault that tracing on tensors will show.
            function = partial(_on_tensors(graph), **static)
        return self._call(function, [*given, *map(as_expr, more)], options)

    def _call(self, function: Any, args: Sequence[Expr], options: dict[str, Any]) -> Expr:
        try:
            inspect.signature(self._transform).bind(function, **options)
        except TypeError as error:
            raise ArgumentError(f"{self.name}: {error}") from None
        return Call(self, [Tuple(args)], Transform(function, tuple(sorted(options.items()))))


def _as_graph(fn: Callable[..., Any], types: Sequence[Any]) -> Function:
    """`fn`, run on variables of `types`. Its parameters take their types from each call."""
    names = [f"arg{k}" for k in range(len(types))]
    typed = list(map(Var, names, types))
    untyped = [Var(name, IncompleteType()) for name in names]
    function = Function(typed, fn(*(_unpacked(x, x.type) for x in typed)))
    return Function(untyped, function(*untyped))


def _unpacked(value: Expr, type_: Any) -> Any:
    return tuple(map(_unpacked, value, type_.fields)) if isinstance(type_, TupleType) else value


def _on_tensors(function: Any) -> Any:
    if not isinstance(function, Function):
        return function

    def run(*inputs: Any) -> Any:
        if len(inputs) != len(function.params):
            raise ArgumentError(f"expected {len(function.params)} inputs, got {len(inputs)}")
        return evaluate(function, inputs, lambda _, *call: tracing.apply(*call), as_tensor)

    return run
