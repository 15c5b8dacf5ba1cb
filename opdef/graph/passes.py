"""Tools for writing graph passes: `rewrite`, and `structural_equal` to test a pass."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Set
from contextlib import suppress
from typing import Any

from opdef.conversions import map_sizes
from opdef.definition.schema import value_key
from opdef.definition.solver import IncompleteType
from opdef.graph.expr import Call, Const, Expr, Function, Var, as_expr, rebuilt
from opdef.graph.infer import equal_sizes, node_types, type_of
from opdef.graph.nodes import CallNode, Node, Transform, nodes, variables
from topi.errors import ArgumentError, AttrError, TypeInferenceError
from topi.ir import ranges
from topi.ir.types import ANY, TupleType
from topi.util import trees


def rewrite(graph: Any, rule: Callable[[Call], Any]) -> Any:
    """`graph`, with each call replaced by `rule(call)` unless that is None.

    `graph` is a `Function`, an expression or a tuple of them, and is left as it is. The rule sees
    each call once, after its args have been rewritten. A replacement must have the call's type.
    """
    root = _root(graph, "rewrite")
    if not callable(rule):
        raise ArgumentError(f"rewrite: rule: expected a function, got {rule!r}")
    new: dict[Node, Expr] = {}
    unchecked = []
    for node in nodes(root):
        call = new[node] = rebuilt(node, new)
        if isinstance(node, Call) and (given := rule(call)) is not None:  # type: ignore[arg-type]
            new[node] = as_expr(given)
            if call.closed and new[node].closed:
                _check(node, type_of(call), type_of(new[node]), nodes(call))
            else:
                unchecked.append(node)
    if unchecked:
        whole = graph if isinstance(graph, Function) else Function(variables(root), root)
        _check_open(whole, unchecked, new)
    if isinstance(graph, Function):
        return graph if new[root] is root else Function(graph.params, new[root], graph.ret_type)
    return new[root] if isinstance(graph, Expr) else _shaped_as(graph, new[root])


def walk(graph: Any) -> list[Any]:
    """Each node of a `Function`, an expression or a tuple of them, once and after its operands."""
    return list(nodes(_root(graph, "walk")))


def _root(graph: Any, caller: str) -> Expr:
    if isinstance(graph, Function):
        return as_expr(graph.body)
    if not any(isinstance(x, Expr) for x in trees.leaves(graph)):
        raise ArgumentError(f"{caller}: expected a Function or an expression, got {graph!r}")
    return as_expr(graph)


def _shaped_as(form: Any, value: Expr) -> Any:
    return tuple(map(_shaped_as, form, value)) if isinstance(form, tuple | list) else value


def _check(call: Call, old: Any, new: Any, graph: Iterable[Node]) -> None:
    """Raise unless the types `old` and `new` agree, given the sizes that `graph` makes equal."""
    if old == new:
        return
    solved = equal_sizes(graph)
    a, b = (
        map_sizes(t, lambda n: n if n is ANY else ranges.substitute(n, solved)) for t in (old, new)
    )
    if a != b:
        path, line, _ = call.location
        raise TypeInferenceError(
            f"rewrite: this call of {call.op.name} has the type {old}, but the rule replaced it by "
            f'a {new}\n  File "{path}", line {line}'
        )


def _check_open(function: Function, replaced: Iterable[Call], new: Mapping[Node, Expr]) -> None:
    """Check the types of replaced calls that can be inferred only from the whole `function`."""
    try:
        before = node_types(function)
    except TypeInferenceError:
        return
    typed = {x: Var(x.name, before[x]) for x in function.params}
    calls = list(replaced)
    after = Function(function.params, tuple(new[x] for x in calls))(*typed.values())
    for call, replacement in zip(calls, after):
        _check(call, before[call], type_of(replacement), before)


def structural_equal(a: Any, b: Any) -> bool:
    """Whether two functions or expressions are the same graph, whatever their variables are called.

    Parameters match by position and type. Free variables match by first use and type, but one that
    both graphs use stands for itself. Whether equal nodes are shared or repeated does not matter.
    """
    left, right = (set(nodes(_root(x, "structural_equal"))) for x in (a, b))
    numbering = _Numbering(left & right)
    return numbering.of(a) == numbering.of(b)


class _Numbering:
    """Gives equal numbers to equal graphs. A free variable in `common` equals only itself."""

    def __init__(self, common: Set[Node]) -> None:
        self._common = common
        self._numbers: dict[Hashable, int] = {}

    def of(self, graph: Any) -> int:
        unknowns: dict[IncompleteType, int] = {}
        params = graph.params if isinstance(graph, Function) else ()
        known: dict[Node, int] = {
            x: self._number("param", k, _type_key(x.type, unknowns)) for k, x in enumerate(params)
        }
        head = [*known.values()]
        head += [_type_key(graph.ret_type, unknowns)] if isinstance(graph, Function) else []
        root, free = _root(graph, "structural_equal"), 0
        for node in nodes(root):
            if not isinstance(node, Var):
                known[node] = self._number(*self._label(node), *(known[x] for x in node.operands))
            elif node not in known:
                name = id(node) if node in self._common else (free := free - 1)
                known[node] = self._number("free", name, _type_key(node.type, unknowns))
        return self._number("graph", *head, known[root])

    def _number(self, *key: Hashable) -> int:
        return self._numbers.setdefault(key, len(self._numbers))

    def _label(self, node: Node) -> tuple[Hashable, ...]:
        if isinstance(node, Const):
            return "const", node.type, node.value.tobytes()
        if not isinstance(node, CallNode):
            return ("tuple",)
        attrs = node.attrs
        if isinstance(attrs, Transform):
            inner = (self.of(x) if isinstance(x, Function) else x for x in attrs.functions)
            attrs = Transform(tuple(inner), attrs.options)
        key: Hashable = id(attrs)
        with suppress(AttrError):
            key = value_key(attrs)
        return "call", node.op, key, tuple(x is None for x in node.args)


def _type_key(type_: Any, unknowns: dict[IncompleteType, int]) -> Any:
    if isinstance(type_, TupleType):
        return tuple(_type_key(field, unknowns) for field in type_.fields)
    return unknowns.setdefault(type_, len(unknowns)) if isinstance(type_, IncompleteType) else type_
