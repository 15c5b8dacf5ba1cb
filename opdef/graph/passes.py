"""Tools for writing graph passes: `rewrite`, and `structural_equal` to test a pass."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Set
from typing import Any

from opdef.conversions import from_type, map_sizes
from opdef.definition import unknowns, value_key
from opdef.graph.expr import Call, Const, Expr, Function, Var, as_expr, has_expressions, rebuilt
from opdef.graph.infer import equal_sizes, node_types, type_of
from opdef.graph.nodes import CallNode, Node, Transform, nodes, variables
from topi.errors import ArgumentError, TypeInferenceError
from topi.ir import ANY, TupleType, ranges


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
    if not has_expressions(graph):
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


def _check_open(function: Function, calls: list[Call], new: Mapping[Node, Expr]) -> None:
    """Check the replaced `calls` whose types can be inferred only from the whole `function`."""
    try:
        before = node_types(function)
    except TypeInferenceError:
        return
    typed = {x: Var(x.name, before[x]) for x in function.params}
    after = Function(function.params, tuple(new[x] for x in calls))(*typed.values())
    for call, replacement in zip(calls, after):
        _check(call, before[call], type_of(replacement), before)


def structural_equal(a: Any, b: Any) -> bool:
    """Whether two functions or expressions are the same graph, whatever their variables are called.

    Parameters match by position and type. Free variables match by first use and type, but one that
    both graphs use stands for itself. Whether equal nodes are shared or repeated does not matter.
    """
    left, right = (set(nodes(_root(x, "structural_equal"))) for x in (a, b))
    numbers: dict[Hashable, int] = {}
    return _key(a, left & right, numbers) == _key(b, left & right, numbers)


def _key(graph: Any, common: Set[Node], numbers: dict[Hashable, int]) -> Hashable:
    """A key that equal graphs share. `numbers` gets an entry for each distinct node.

    A free variable counts as a parameter, unless it is in `common`, and so equals only itself.
    """
    root, is_function = _root(graph, "structural_equal"), isinstance(graph, Function)
    params = graph.params if is_function else [x for x in variables(root) if x not in common]
    known = {x: -1 - k for k, x in enumerate(params)}
    for node in (x for x in nodes(root) if x not in known):
        label: Hashable = id(node) if isinstance(node, Var) else "tuple"
        if isinstance(node, Const):
            label = node.type, node.value.tobytes()
        elif isinstance(node, CallNode) and isinstance(node.attrs, Transform):
            functions = node.attrs.functions
            inner = (_key(f, common, numbers) if isinstance(f, Function) else f for f in functions)
            label = node.op, *inner, value_key(node.attrs.options)
        elif isinstance(node, CallNode):
            label = node.op, value_key(node.attrs), *(x is None for x in node.args)
        known[node] = numbers.setdefault((label, *map(known.get, node.operands)), len(numbers))
    types = TupleType([*(x.type for x in params), getattr(graph, "ret_type", None)])
    places: dict[Any, int] = {unknown: k for k, unknown in enumerate(unknowns(types))}
    return is_function, from_type(types, lambda leaf: places.get(leaf, leaf)), known[root]
