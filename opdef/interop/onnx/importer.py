"""The walk over a model's nodes. It goes on past what it cannot convert, to report it all."""

from collections import ChainMap
from collections.abc import Iterator, Mapping, MutableMapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import onnx

from opdef.arrays import LITERALS, host_array, literal_as
from opdef.graph.expr import Expr, Function, Var, const, var
from opdef.interop.onnx import calls, limits, protos
from opdef.interop.onnx.folding import Array, Folder, NotConstant
from opdef.interop.onnx.node import CONVERTERS, Node
from topi.errors import ArgumentError, ParseError, TypeInferenceError, UnsupportedError, blaming
from topi.ir.types import TensorType

_LOST: Any = object()  # The value of what could not be converted, and of all that reads it.


class _Scope(NamedTuple):
    values: MutableMapping[str, Any]
    opsets: Mapping[str, int]
    attributes: Mapping[str, Any]  # Of the node whose function this is the body of.
    within: str  # The standard operator that it defines, if any.
    depth: int


class Importer:
    """With one run's `arrays`, the function is for their shapes, and for the values of `used`."""

    def __init__(
        self, model: Any, constants: Mapping[str, Any], arrays: Mapping[str, Array] | None = None
    ) -> None:
        self._model, self._constants, self._arrays = model, constants, arrays
        self._folder = Folder(arrays)
        self._functions = {(f.domain, f.name, f.overload): f for f in model.functions}
        self._missing: set[str] = set()
        self._refusals: dict[str, bool] = {}  # Reason -> whether a run's inputs would lift it.
        self._too_deep = False
        self.used = self._folder.used

    def function(self) -> Function:
        limits.check(self._model)
        scope = _Scope({}, protos.opsets_of(self._model), {}, "", 0)
        inputs = {info.name: info for info in protos.inputs_of(self._model)}
        for name in self._constants.keys() - inputs.keys():
            raise ArgumentError(f"constants: expected one of {', '.join(inputs)}, got {name!r}")
        for name, info in inputs.items():
            scope.values[name] = _LOST
            with self._refusing("inputs"):
                scope.values[name] = self._input(name, protos.type_of(info))
        params = [x for x in scope.values.values() if isinstance(x, Var)]
        results = self._graph(self._model.graph, scope)
        for info, result in zip(self._model.graph.output, results):
            with self._refusing("outputs"):
                _check_output(info, result)
        if self._missing or self._refusals:
            raise self._refusal()
        return Function(params, results[0] if len(results) == 1 else tuple(results))

    def _input(self, name: str, type_: TensorType) -> Expr:
        if name in self._constants:
            return const(as_input(self._constants[name], name, type_))
        return var(name, type_ if self._arrays is None else _type(self._arrays[name]))

    def _refusal(self) -> UnsupportedError:
        lines = [f"missing operators: {', '.join(sorted(self._missing))}"] * bool(self._missing)
        only_values = not lines and all(self._refusals.values())
        lines += self._refusals
        if any(self._refusals.values()):
            lines.append("Give such inputs in constants=, or run the model by the ONNX backend.")
        text = "\n  ".join(["opdef cannot import this model:", *lines])
        return NotConstant(text) if only_values else UnsupportedError(text)

    @contextmanager
    def _refusing(self, what: str) -> Iterator[None]:
        try:
            yield
        except NotConstant as error:
            self._refusals[f"{what}: {error}"] = True
        except UnsupportedError as error:
            self._refusals[f"{what}: no support for {error}"] = False

    def _graph(self, graph: Any, scope: _Scope) -> list[Any]:
        for tensor in graph.initializer:
            scope.values[tensor.name] = _LOST
            with self._refusing("initializers"):
                scope.values[tensor.name] = const(protos.array_of(tensor))
        for sparse in graph.sparse_initializer:
            scope.values[sparse.values.name] = _LOST
            self._refusals["initializers: no support for sparse tensors"] = False
        return self._body(graph.node, [info.name for info in graph.output], scope)

    def _body(self, nodes: Sequence[Any], outputs: Sequence[str], scope: _Scope) -> list[Any]:
        self._too_deep |= scope.depth > limits.MAX_DEPTH  # From then on, nothing more is inlined.
        if self._too_deep:
            raise UnsupportedError(limits.TOO_DEEP)
        for node in nodes:
            results = [_LOST] * len(node.output)
            label = f"{node.op_type} node {node.name or (node.output or [''])[0]!r}"
            with blaming(label), self._refusing(scope.within or node.op_type):
                results = self._node(_resolved(node, scope.attributes), scope) or results
            if any(node.output[len(results) :]):
                raise ParseError(
                    f"{label}: expected {len(results)} outputs, got {len(node.output)}"
                )
            scope.values.update(zip(node.output, results))
        return [_value(name, scope) for name in outputs]

    def _node(self, node: Any, scope: _Scope) -> list[Any] | None:
        """The node's outputs, or None if they are lost."""
        inputs = [_value(name, scope) if name else None for name in node.input]
        while inputs and inputs[-1] is None:
            inputs.pop()
        lost, domain = any(x is _LOST for x in inputs), protos.domain_of(node)
        if function := self._functions.get((node.domain, node.op_type, node.overload)):
            defaults = {x.name: x for x in function.attribute_proto}
            return self._call(function, node, defaults, inputs, scope)
        definition = calls.schema_of(node, scope.opsets)
        standard = definition is not None and not domain
        if standard and node.op_type == "If":
            return self._branch(node, inputs[0], scope)
        if standard and node.op_type in CONVERTERS:
            count = len(node.output)
            facts = Node(node.op_type, definition.since_version, count, self._folder)
            return None if lost else _typed(calls.by_converter(facts, node, definition, inputs))
        if op := calls.users_op(node):
            return None if lost else _typed(calls.by_user(op, node, inputs))
        if definition and (source := calls.with_function(definition)):
            if lost:
                return None
            function = calls.function_of(node, source, scope.opsets[domain], inputs)
            inner = scope._replace(within=scope.within or node.op_type)
            defaults = calls.defaults_of(source) | calls.defaults_of(definition)
            return self._call(function, node, defaults, inputs, inner)
        name = f"{domain}::{node.op_type}" if domain else node.op_type
        self._missing.add(f"{name} (for {scope.within})" if scope.within else name)
        return None

    def _call(
        self, function: Any, node: Any, defaults: Any, inputs: Sequence[Any], scope: _Scope
    ) -> list[Any]:
        inner = scope._replace(
            values=dict.fromkeys(function.input) | dict(zip(function.input, inputs)),
            opsets={**scope.opsets, **protos.opsets_of(function)},
            attributes=defaults | {x.name: x for x in node.attribute},
            depth=scope.depth + 1,
        )
        wanted = [own if name else "" for name, own in zip(node.output, function.output)]
        inner.values[""] = None
        return self._body(function.node, wanted, inner)

    def _branch(self, node: Any, condition: Any, scope: _Scope) -> list[Any] | None:
        """The branch that the condition picks. If it is lost, both are searched for refusals."""
        branches = {x.name: x.g for x in node.attribute}
        if branches.keys() != {"then_branch", "else_branch"}:
            raise ParseError("expected the attributes then_branch and else_branch")

        def run(name: str) -> list[Any]:
            inner = scope._replace(values=ChainMap({}, scope.values), depth=scope.depth + 1)
            return self._graph(branches[name], inner)

        if condition is _LOST:
            run("then_branch"), run("else_branch")
            return None
        holds = self._folder.value(condition, "the condition", symbolic=False).all()
        return run("then_branch" if holds else "else_branch")


def _value(name: str, scope: _Scope) -> Any:
    if name not in scope.values:
        raise ParseError(f"{name!r} is read before any node or input defines it")
    return scope.values[name]


def _resolved(node: Any, attributes: Mapping[str, Any]) -> Any:
    """A node of a function's body, with the caller's attributes in place of references to them."""
    if not any(x.ref_attr_name for x in node.attribute):
        return node
    copy = onnx.NodeProto()
    copy.CopyFrom(node)
    del copy.attribute[:]
    for x in node.attribute:
        if not x.ref_attr_name or x.ref_attr_name in attributes:
            copy.attribute.append(attributes[x.ref_attr_name] if x.ref_attr_name else x)
            copy.attribute[-1].name = x.name
    return copy


def _typed(result: Any) -> list[Any]:
    """A converter's outputs. Inferring their types now lets an error name the node."""
    outputs = list(result) if isinstance(result, tuple) else [result]
    for x in outputs:
        if not isinstance(x.checked_type, TensorType):
            raise UnsupportedError("nested tuples")
    return outputs


def _check_output(info: Any, result: Any) -> None:
    if result is None:
        raise ParseError(f"no node gives the output {info.name!r}")
    declared = info.type.tensor_type.elem_type
    if declared and result is not _LOST and result.dtype != protos.dtype_of(declared):
        raise TypeInferenceError(
            f"the output {info.name!r} is declared as {protos.dtype_of(declared)}, "
            f"but its nodes give {result.dtype}"
        )


def _type(array: Array) -> TensorType:
    return TensorType(array.shape, array.dtype)


def as_input(value: Any, name: str, type_: TensorType) -> Array:
    """`value` as a host array, which has the dtype, the rank and the fixed sizes of `type_`."""
    if isinstance(value, LITERALS) and not hasattr(value, "dtype"):
        array = literal_as(value, type_.dtype, name)
    else:
        array = host_array(value, name)
    fits = _type(array).dtype == type_.dtype and array.ndim == type_.ndim
    if not fits or any(isinstance(n, int) and n != m for n, m in zip(type_.shape, array.shape)):
        raise TypeInferenceError(f"{name}: expected {type_}, got {_type(array)}")
    return array
