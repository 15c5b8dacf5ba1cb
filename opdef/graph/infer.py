"""Types for a whole graph: one relation or two per node, handed to the solver."""

import linecache
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

from attrs import evolve

from opdef import indexing, tracing
from opdef.graph.expr import Call, Constant, Expr, Function, Item, Tuple, Var, as_expr, nodes
from opdef.op import Op
from opdef.registry import get_op
from opdef.schema import value_key
from opdef.solver import FuncType, IncompleteType, Relation, Reporter, Solver, may_equal, unknowns
from strategies import Implementation, Target, dispatch
from topi import ranges
from topi.errors import ArgumentError, OpdefError, TypeInferenceError
from topi.interning import postorder
from topi.trace import Check, Requirement, Trace, equalities
from topi.types import TensorType, TupleType


def infer_type(value: Any) -> Any:
    """The type of an expression, or the `FuncType` of a function."""
    if isinstance(value, Function):
        types = node_types(value)
        return FuncType([types[x] for x in value.params], types[value.body])
    root = as_expr(value)
    return _Inference(root, nodes(root)).checked()[root]


def type_of(root: Expr) -> Any:
    """The type of `root`, with no visit to the nodes below it whose types are known."""
    unsolved = postorder([root], lambda node: node.operands if node.known_type is None else ())
    return _Inference(root, unsolved).types[root]


def node_types(function: Function) -> dict[Expr, Any]:
    """The type of each parameter, and of each node that the body needs."""
    return _Inference(function, [*function.params, *nodes(function.body)]).checked()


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
        self._whole = whole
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

    def checked(self) -> dict[Expr, Any]:
        """`types`, unless what one call requires of the named sizes contradicts another."""
        owned = [(node, check) for node in self.types for check in node.requirements]
        required = [check for _, check in owned]
        names = set().union(*(check.leaves for check in required))
        solved = ranges.solve(equalities(required, names), names, {})
        for node, check in owned:
            left, right = (ranges.substitute(n, solved) for n in (check.left, check.right))
            if not _may_hold(evolve(check, left=left, right=right)):
                assert isinstance(node, Call | Item)
                because = sorted(f"{n} = {solved[n]}" for n in check.leaves if n in solved)
                message = f"{check.failure(left, right)}, as the graph needs {', '.join(because)}"
                args = node.args if isinstance(node, Call) else node.operands
                given = [None if x is None else self.types[x] for x in args]
                raise check.error(_blame(node, given, message, self._whole))
        return self.types

    def _constrain(self, node: Expr) -> Any:
        node.requirements = ()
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

    def _computed_type(self, node: Expr, op: Op, attrs: Any, inputs: Sequence[Any]) -> Any:
        key = (op, value_key(attrs), *inputs)
        if key not in self._computed:
            record = Trace()
            self._computed[key] = tracing.computed_type(op, attrs, inputs, record), record
        type_, record = self._computed[key]
        _require(node, record.requirements)
        return type_

    def _call(self, call: Call, types: list[Any], reporter: Reporter) -> bool:
        *inputs, result = types
        if any(unknowns(TupleType(inputs if call.op.rel is None else types))):
            return False
        computed = self._computed_type(call, call.op, call.attrs, inputs)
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
            reporter.assign(result, self._computed_type(item, op, attrs, [value, None]))
        return not isinstance(value, IncompleteType)


def _related(call: Call, types: list[Any], reporter: Reporter) -> Any:
    """The operator's relation. It sees no weak types, and so cannot pass one on to its result."""
    verdict = call.op._relation(call.attrs)([tracing.strong(type_) for type_ in types], reporter)
    _require(call, reporter._undecided)
    reporter._undecided.clear()
    return verdict


def _require(node: Expr, checks: Iterable[Check]) -> None:
    """Note on `node` the `checks` that are about named sizes alone."""
    for check in checks:
        if isinstance(check, Requirement) and not _may_hold(check):
            raise check.failure(check.left, check.right)
        if isinstance(check, Requirement) and all(
            atom.op == "name" and not atom.label.startswith("?") for atom in check.leaves
        ):
            node.requirements = (*node.requirements, check)


def _may_hold(check: Requirement) -> bool:
    if check.relation == "==":
        return may_equal(check.left, check.right)
    return check.decide() is not False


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
