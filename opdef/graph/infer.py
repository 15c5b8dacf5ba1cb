"""Type inference for a whole graph. Each node adds its relations to one solver."""

import linecache
from collections.abc import Hashable, Iterable, Sequence
from functools import partial
from typing import Any

from attrs import evolve

from opdef import tracing
from opdef.conversions import strong
from opdef.definition.schema import value_key
from opdef.definition.solver import IncompleteType, Relation, Reporter, Solver, may_equal, unknowns
from opdef.graph import indexing
from opdef.graph import nodes as graph
from opdef.graph.nodes import CallNode, FunctionNode, ItemNode, Node, VarNode, nodes
from topi.errors import OpdefError, TypeInferenceError, blaming
from topi.ir import ANY, Atom, Dim, TensorType, TupleType, ranges, sizes, tensor_types
from topi.ir.trace import Check, Requirement, Trace, equalities
from topi.util.interning import postorder


def type_of(root: Node) -> Any:
    """Infer the type of `root`, without revisiting the operands of nodes whose types are known."""
    unsolved = postorder([root], lambda node: node.operands if node.known_type is None else ())
    return _Inference(root, unsolved).types[root]


def node_types(graph: Node | FunctionNode) -> dict[Node, Any]:
    """Infer the type of each node and parameter. Raise if two calls need contradictory sizes."""
    types = _Inference(graph, nodes(graph)).types
    solved = equal_sizes(types)
    for node, check in [(x, check) for x in types for check in x.requirements]:
        left, right = (ranges.substitute(n, solved) for n in (check.left, check.right))
        if not _may_hold(evolve(check, left=left, right=right)):
            assert isinstance(node, CallNode)
            because = sorted(f"{n} = {solved[n]}" for n in check.leaves if n in solved)
            message = f"{check.failure(left, right)}, as the graph needs {', '.join(because)}"
            raise check.error(_blame(node, [types[x] for x in node.operands], message, graph))
    return types


def equal_sizes(inferred: Iterable[Node]) -> dict[Any, Any]:
    """Solve the size equalities that the `inferred` nodes require, as {named size: its value}."""
    required = [check for node in inferred for check in node.requirements]
    names = set().union(*(check.leaves for check in required))
    return ranges.solve(equalities(required, names), names, {})


def named_sizes(declared: Sequence[Any], given: Sequence[Any]) -> dict[Atom, Dim]:
    """Map each size that the `declared` types name to its value in the `given` types."""
    bound: dict[Atom, Dim] = {}
    for types in zip(declared, given):
        for own, came in zip(*map(tensor_types, types)):
            for n, value in zip(getattr(own, "shape", ()), came.shape):
                if n is not ANY and value is not ANY and (name := sizes.as_atom(n)):
                    bound.setdefault(name, value)
    return bound


class _Inference:
    """Solves for the `types` of the nodes in `order`. An error shows a part of `whole`."""

    def __init__(self, whole: Node | FunctionNode, order: Iterable[Node]) -> None:
        solver = Solver()
        self._computed: dict[Hashable, Any] = {}
        self.types: dict[Node, Any] = {}
        self._relations: list[Relation] = []
        self._guesses: list[Relation] = []
        for node in order:
            self.types[node] = node.known_type or self._constrain(node)
        if isinstance(whole, FunctionNode) and whole.ret_type is not None:
            self._relations.append(Relation(_returns, [self.types[whole.body], whole.ret_type]))
        try:
            solver.solve(self._relations, self._guesses[::-1])
        except OpdefError as error:
            if solver.running is not None and solver.running.owner is not None:
                given = [solver.resolve(type_) for type_ in solver.running.types[:-1]]
                error.args = (_blame(solver.running.owner, given, str(error), whole),)
            raise
        for node, type_ in self.types.items():
            self.types[node] = solver.resolve(type_)
            if isinstance(node, VarNode) and any(unknowns(self.types[node])):
                raise TypeInferenceError(f"nothing settles the type of the variable {node.name!r}")
            if node.closed:
                node.known_type = self.types[node]

    def _constrain(self, node: Node) -> Any:
        node.requirements = ()
        if isinstance(node, VarNode | graph.ConstNode):
            return node.type
        if isinstance(node, graph.TupleNode):
            return TupleType(self.types[x] for x in node.operands)
        assert isinstance(node, CallNode)
        result = IncompleteType()
        types = [*(None if x is None else self.types[x] for x in node.args), result]
        if node.op.rel is not None:
            self._relations.append(Relation(partial(_related, node), types, node))
        self._relations.append(Relation(partial(self._call, node), types, node))
        if not node.closed:
            self._guesses.append(Relation(partial(_backwards, node), types, node))
        return result

    def _call(self, call: CallNode, types: list[Any], reporter: Reporter) -> bool:
        """Give `call` the type that its compute gives, once the types of its inputs are known."""
        *inputs, result = types
        if isinstance(call, ItemNode) and isinstance(inputs[0], TupleType):
            chosen = indexing.of_tuple(inputs[0].fields, *indexing.decode(call.key))
            reporter.assign(result, TupleType(chosen) if isinstance(chosen, tuple) else chosen)
            return True
        if any(unknowns(TupleType(inputs if call.op.rel is None else types))):
            return False
        if (key := (call.op, value_key(call.attrs), *inputs)) not in self._computed:
            record = Trace()
            self._computed[key] = tracing.computed_type(call.op, call.attrs, inputs, record), record
        computed, record = self._computed[key]
        _require(call, record.requirements)
        if call.op.rel is not None:
            tracing.check_agreement(result, computed)
        reporter.assign(result, computed)
        return True


def _related(call: CallNode, types: list[Any], reporter: Reporter) -> Any:
    """Run `call`'s type relation, with Python numbers typed as arrays. Return whether it holds."""
    reporter._undecided.clear()
    verdict = call.op._relation(call.attrs)([strong(type_) for type_ in types], reporter)
    _require(call, reporter._undecided)
    return verdict


def _backwards(call: CallNode, types: list[Any], reporter: Reporter) -> bool:
    """Give each unknown input the result's type, if the operator keeps any shape and dtype."""
    if guess := getattr(call.op, "guess", None):  # An operator that holds functions knows better.
        guess(call.attrs, types, reporter)
    *inputs, result = types
    unknown = [type_ for type_ in inputs if isinstance(type_, IncompleteType)]
    if not unknown or not isinstance(result, TensorType):
        return True
    for dtype in {result.dtype.name, "float32" if result.dtype == "float64" else "float64"}:
        probe, record = TensorType([f"n{k}" for k in range(result.ndim)], dtype), Trace()
        given = [type_ and probe for type_ in inputs]
        try:
            if tracing.computed_type(call.op, call.attrs, given, record) != probe:
                return True
        except OpdefError:
            if dtype == result.dtype.name:  # An operator may well refuse the other dtype.
                return True
        if equalities(record.requirements, set().union(*(n.leaves for n in probe.shape))):
            return True
    for type_ in unknown:
        reporter.assign(type_, result)
    return True


def _require(node: Node, checks: Iterable[Check]) -> None:
    """Raise if one of `checks` cannot hold. Add those on named sizes to `node.requirements`."""
    for check in (x for x in checks if isinstance(x, Requirement)):
        if not _may_hold(check):
            raise check.failure(check.left, check.right)
        if all(atom.op == "name" and not atom.label.startswith("?") for atom in check.leaves):
            node.requirements = (*node.requirements, check)


def _may_hold(check: Requirement) -> bool:
    if check.relation == "==":
        return may_equal(check.left, check.right)
    return check.decide() is not False


def _returns(types: list[Any], reporter: Reporter) -> bool:
    with blaming("the function's result"):
        reporter.assign(*types)
    return True


def _blame(node: CallNode, given: list[Any], message: str, whole: Node | FunctionNode) -> str:
    from opdef.graph.text.printer import excerpt

    name, (path, line, source) = node.op.name, node.location
    lines = [f"{name}: {message.removeprefix(f'{name}: ')}", f'  File "{path}", line {line}']
    if source := (source or linecache.getline(path, line)).strip():
        lines.append(f"    {source}")
    lines += ["  In the graph", *(f"    {text}" for text in excerpt(whole, node, given))]
    return "\n".join(lines)
