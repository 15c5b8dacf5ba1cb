"""Types for a whole graph: one relation or two per node, handed to the solver."""

import linecache
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

from opdef import indexing, tracing
from opdef.graph.expr import Call, Constant, Expr, Function, Item, Tuple, Var, as_expr, nodes
from opdef.op import Op
from opdef.registry import get_op
from opdef.schema import value_key
from opdef.solver import FuncType, IncompleteType, Relation, Reporter, Solver, unknowns
from strategies import Implementation, Target, dispatch
from topi.errors import ArgumentError, OpdefError, TypeInferenceError
from topi.interning import postorder
from topi.types import TensorType, TupleType


def infer_type(value: Any) -> Any:
    """The type of an expression, or the `FuncType` of a function."""
    if isinstance(value, Function):
        types = node_types(value)
        return FuncType([types[x] for x in value.params], types[value.body])
    root = as_expr(value)
    unsolved = postorder([root], lambda node: node.operands if node.known_type is None else ())
    return _Inference(root, unsolved).types[root]


def node_types(function: Function) -> dict[Expr, Any]:
    """The type of each parameter, and of each node that the body needs."""
    return _Inference(function, [*function.params, *nodes(function.body)]).types


def select_implementation(call: Call, target: Target | str) -> Implementation:
    """What `target` would run for `call`. A `when` that asks for a symbolic size says no."""
    if not isinstance(call, Call):
        raise ArgumentError(f"select_implementation: expected a call on expressions, got {call!r}")
    types = _Inference(call, nodes(call)).types
    inputs = [None if x is None else types[x] for x in call.args]
    with tracing.blaming(call.op.name):
        options = tracing.implementations(
            call.op, call.attrs, inputs, Target(target), dispatch.now()
        )
        return dispatch.choose(options, tracing.named(inputs))[0]


class _Inference:
    def __init__(self, whole: Expr | Function, order: Iterable[Expr]) -> None:
        self._solver = solver = Solver()
        self._computed: dict[Hashable, Any] = {}
        self.types: dict[Expr, Any] = {}
        for node in order:
            self.types[node] = node.known_type or self._constrain(node)
        if isinstance(whole, Function) and whole.ret_type is not None:
            solver.add(Relation(_returns, [self.types[whole.body], whole.ret_type]))
        try:
            solver.solve()
        except OpdefError as error:
            if solver.running is not None and solver.running.owner is not None:
                given = [solver.resolve(type_) for type_ in solver.running.types[:-1]]
                error.args = (_blame(solver.running.owner, given, str(error), whole),)
            raise
        for node, type_ in self.types.items():
            self.types[node] = solver.resolve(type_)
            if isinstance(node, Var) and any(unknowns(self.types[node])):
                raise TypeInferenceError(f"nothing settles the type of the variable {node.name!r}")
            if node.closed:
                node.known_type = self.types[node]

    def _constrain(self, node: Expr) -> Any:
        if isinstance(node, Var | Constant):
            return node.type
        if isinstance(node, Tuple):
            return TupleType(self.types[x] for x in node.operands)
        result = IncompleteType()
        if isinstance(node, Item):
            types = [self.types[node.value], result]
            self._solver.add(Relation(lambda *args: self._item(node, *args), types, node))
            return result
        assert isinstance(node, Call)
        types = [*(None if x is None else self.types[x] for x in node.args), result]
        if node.op.rel is not None:
            self._solver.add(Relation(lambda *args: _related(node, *args), types, node))
        self._solver.add(Relation(lambda *args: self._call(node, *args), types, node))
        return result

    def _computed_type(self, op: Op, attrs: Any, inputs: Sequence[Any]) -> Any:
        key = (op, value_key(attrs), *inputs)
        if key not in self._computed:
            self._computed[key] = tracing.computed_type(op, attrs, inputs)
        return self._computed[key]

    def _call(self, call: Call, types: list[Any], reporter: Reporter) -> bool:
        *inputs, result = types
        if any(unknowns(TupleType(inputs if call.op.rel is None else types))):
            return False
        computed = self._computed_type(call.op, call.attrs, inputs)
        if call.op.rel is not None:
            tracing.check_agreement(result, computed)
        reporter.assign(result, computed)
        return True

    def _item(self, item: Item, types: list[Any], reporter: Reporter) -> bool:
        value, result = types
        if isinstance(value, TupleType):
            chosen = indexing.of_tuple(value.fields, *indexing.decode(item.key))
            reporter.assign(result, TupleType(chosen) if isinstance(chosen, tuple) else chosen)
        elif isinstance(value, TensorType):
            op = get_op("getitem")
            attrs = op._bind([value], {"key": item.key})[1]
            reporter.assign(result, self._computed_type(op, attrs, [value, None]))
        return not isinstance(value, IncompleteType)


def _related(call: Call, types: list[Any], reporter: Reporter) -> Any:
    """The operator's relation. It sees no weak types, and so cannot pass one on to its result."""
    return call.op._relation(call.attrs)([tracing.strong(type_) for type_ in types], reporter)


def _returns(types: list[Any], reporter: Reporter) -> bool:
    with tracing.blaming("the function's result"):
        reporter.assign(*types)
    return True


def _blame(node: Call | Item, given: list[Any], message: str, whole: Expr | Function) -> str:
    from opdef.text.printer import excerpt  # Loaded only when there is something to show.

    name = node.op.name if isinstance(node, Call) else "getitem"
    path, line, source = node.location
    lines = [f"{name}: {message.removeprefix(f'{name}: ')}", f'  File "{path}", line {line}']
    if source := (source or linecache.getline(path, line)).strip():
        lines.append(f"    {source}")
    lines += ["  In the graph", *(f"    {text}" for text in excerpt(whole, node, given))]
    return "\n".join(lines)
