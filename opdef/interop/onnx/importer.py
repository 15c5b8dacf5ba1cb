"""Converts a model node by node. It continues after an unsupported node, to report them all."""

from collections import ChainMap
from collections.abc import Iterator, Mapping, MutableMapping, Sequence
from contextlib import contextmanager
from functools import cache, partial
from typing import Any, NamedTuple

from opdef.arrays import LITERALS, host_array, literal_as
from opdef.conversions import type_of
from opdef.definition.solver import IncompleteType
from opdef.graph.expr import Expr, Function, Var, const, var

# The modules of converters, and `loops` which `recurrent` imports, fill `CONVERTERS`.
from opdef.interop.onnx import calls, elementwise, protos, recurrent, reductions, shapes, windows  # noqa: F401
from opdef.interop.onnx.folding import Array, Folder, Lost, NotConstant, StandIn
from opdef.interop.onnx.node import CONVERTERS, Node
from topi import errors
from topi.errors import OpdefError, ParseError, TypeInferenceError, UnsupportedError, blaming
from topi.ir import TensorType


class _Scope(NamedTuple):
    """The names that the nodes of one graph or of one function body can see."""

    values: MutableMapping[str, Any]
    opsets: Mapping[str, int]
    attributes: Mapping[str, Any]  # In a function body, those of the calling node.
    within: str  # The standard operator whose function body this is, if any.


class Importer:
    """Converts a model to a `Function`. With `arrays`, it is specialized to those inputs."""

    def __init__(
        self, model: Any, constants: Mapping[str, Any], arrays: Mapping[str, Array] | None = None
    ) -> None:
        self._model, self._constants, self._arrays = model, constants, arrays
        self._folder = Folder(arrays)
        self._functions = {(f.domain, f.name, f.overload): f for f in model.functions}
        self._inferred_types = cache(partial(protos.inferred_types, model))
        self._missing: set[str] = set()
        self._refusals: dict[str, bool] = {}  # Reason -> whether a run's inputs would lift it.
        self.used = self._folder.used

    def function(self) -> Function:
        scope = _Scope({}, protos.opsets_of(self._model), {}, "")
        inputs = {info.name: info for info in protos.inputs_of(self._model)}
        for name in self._constants.keys() - inputs.keys():
            expected = f"expected one of {', '.join(inputs)}"
            raise errors.ArgumentError(f"constants: {expected}, got {name!r}")
        for name, info in inputs.items():
            with self._refusing("inputs", [name], scope):
                scope.values[name] = self._input(name, protos.type_of(info))
        params = [x for x in scope.values.values() if isinstance(x, Var)]
        results = self._graph(self._model.graph, scope)
        for info, result in zip(self._model.graph.output, results):
            with self._refusing("outputs", [], scope):
                _check_output(info, result)
        if self._missing or self._refusals:
            raise self._refusal()
        return Function(params, results[0] if len(results) == 1 else tuple(results))

    def _input(self, name: str, type_: TensorType) -> Expr:
        if name in self._constants:
            return const(as_input(self._constants[name], name, type_))
        return var(name, type_ if self._arrays is None else type_of(self._arrays[name]))

    def _refusal(self) -> UnsupportedError:
        lines = [f"missing operators: {', '.join(sorted(self._missing))}"] * bool(self._missing)
        only_values = not lines and all(self._refusals.values())
        lines += self._refusals
        if any(self._refusals.values()):
            lines.append("Give such inputs in constants=, or run the model by the ONNX backend.")
        if self._missing:
            lines.append("To supply an operator, define one named ai.onnx.OpType or domain.OpType.")
        text = "\n  ".join(["opdef cannot import this model:", *lines])
        return NotConstant(text) if only_values else UnsupportedError(text)

    @contextmanager
    def _refusing(self, what: str, outputs: Sequence[str], scope: _Scope) -> Iterator[None]:
        """If this block needs what opdef lacks, note that, and give its `outputs` stand-ins."""
        try:
            yield
            return
        except NotConstant as error:
            self._refusals[f"{what}: {error}"] = True
        except UnsupportedError as error:
            self._refusals[f"{what}: no support for {error}"] = False
        except (Lost, OpdefError):  # What is wrong with a stand-in need not be wrong in the model.
            if not self._missing and not self._refusals:
                raise
        scope.values.update({name: self._stand_in(name) for name in outputs if name})

    def _stand_in(self, name: str) -> StandIn:
        return StandIn(name, self._inferred_types().get(name, IncompleteType()))

    def _graph(self, graph: Any, scope: _Scope) -> list[Any]:
        for tensor in graph.initializer:
            with self._refusing("initializers", [tensor.name], scope):
                scope.values[tensor.name] = const(protos.array_of(tensor))
        for sparse in graph.sparse_initializer:
            with self._refusing("initializers", [sparse.values.name], scope):
                raise UnsupportedError("sparse tensors")
        return self._body(graph.node, [info.name for info in graph.output], scope)

    def _body(self, nodes: Sequence[Any], outputs: Sequence[str], scope: _Scope) -> list[Any]:
        for node in nodes:
            with blaming(f"{node.op_type} node {node.name or (node.output or [''])[0]!r}"):
                self._node(protos.resolved(node, scope.attributes), scope)
        return [_value(name, scope) for name in outputs]

    def _node(self, node: Any, scope: _Scope) -> None:
        """Add the outputs of `node` to `scope`. If it is refused, still check its subgraphs."""
        what = scope.within or node.op_type
        unseen = {x.name: x.g for x in node.attribute if x.type == x.GRAPH}

        def subgraph(name: str, graph: Any, *inputs: Any) -> list[Any]:
            unseen.pop(name, None)
            if not graph.output:
                raise ParseError(f"{name}: expected a graph with outputs, got none")
            if len(inputs) != len(graph.input):
                raise ParseError(f"{name}: expected {len(inputs)} inputs, got {len(graph.input)}")
            values = ChainMap(dict(map(_as_declared, graph.input, inputs)), scope.values)
            return _typed(self._graph(graph, scope._replace(values=values)))

        with self._refusing(what, node.output, scope):
            inputs = [_value(name, scope) if name else None for name in node.input]
            while inputs and inputs[-1] is None:
                inputs.pop()
            graphs = {name: partial(subgraph, name, graph) for name, graph in unseen.items()}
            results = self._converted(node, inputs, graphs, scope)
            if any(node.output[len(results) :]):
                raise ParseError(f"expected {len(results)} outputs, got {len(node.output)}")
            scope.values.update(zip(node.output, results))
            return
        for name, graph in list(unseen.items()):
            with self._refusing(what, [], scope):
                subgraph(name, graph, *(self._stand_in(x.name) for x in graph.input))

    def _converted(self, node: Any, inputs: list[Any], graphs: Any, scope: _Scope) -> list[Any]:
        if function := self._functions.get((node.domain, node.op_type, node.overload)):
            defaults = {x.name: x for x in function.attribute_proto}
            return self._call(function, node, defaults, inputs, scope)
        domain, definition = protos.domain_of(node), calls.schema_of(node, scope.opsets)
        if op := calls.users_op(node):
            return _typed(calls.by_user(op, node, inputs, definition, self._folder))
        if definition is not None and not domain and node.op_type in CONVERTERS:
            facts = Node(node.op_type, definition.since_version, len(node.output), self._folder)
            return _typed(calls.by_converter(node, facts, inputs, definition, graphs))
        if definition and (source := calls.with_function(definition)):
            function = calls.function_of(node, source, scope.opsets[domain], inputs)
            inner = scope._replace(within=scope.within or node.op_type)
            defaults = calls.defaults_of(source) | calls.defaults_of(definition)
            return self._call(function, node, defaults, inputs, inner)
        name = f"{domain}::{node.op_type}" if domain else node.op_type
        self._missing.add(f"{name} (for {scope.within})" if scope.within else name)
        raise Lost

    def _call(
        self, function: Any, node: Any, defaults: Any, inputs: Any, scope: _Scope
    ) -> list[Any]:
        inner = scope._replace(
            values=dict.fromkeys(function.input) | dict(zip(function.input, inputs)),
            opsets={**scope.opsets, **protos.opsets_of(function)},
            attributes=defaults | {x.name: x for x in node.attribute},
        )
        wanted = [own if name else "" for name, own in zip(node.output, function.output)]
        inner.values[""] = None
        return self._body(function.node, wanted, inner)


def _as_declared(info: Any, x: Any) -> tuple[str, Any]:
    """Return (name, `x`) for a subgraph's input. A scalar gets shape (1,) if `info` says so."""
    vector = [dim.dim_value for dim in info.type.tensor_type.shape.dim] == [1]
    return info.name, x.reshape(1) if vector and x.closed and not x.ndim else x


def _value(name: str, scope: _Scope) -> Any:
    if name not in scope.values:
        raise ParseError(f"{name!r} is read before any node or input defines it")
    return scope.values[name]


def _typed(result: Any) -> list[Any]:
    """List a converter's outputs, and infer their types now so that an error names the node."""
    outputs = list(result) if isinstance(result, tuple | list) else [result]
    for x in outputs:
        if not x.closed:
            raise Lost
        if not isinstance(x.checked_type, TensorType):
            raise UnsupportedError("nested tuples")
    return outputs


def _check_output(info: Any, result: Any) -> None:
    if result is None:
        raise ParseError(f"no node gives the output {info.name!r}")
    declared = info.type.tensor_type.elem_type
    if declared and result.dtype != protos.dtype_of(declared):
        raise TypeInferenceError(
            f"the output {info.name!r} is declared as {protos.dtype_of(declared)}, "
            f"but its nodes give {result.dtype}"
        )


def as_input(value: Any, name: str, type_: TensorType) -> Array:
    """`value` as a host array, which has the dtype, the rank and the fixed sizes of `type_`."""
    if isinstance(value, LITERALS) and not hasattr(value, "dtype"):
        array = literal_as(value, type_.dtype, name)
    else:
        array = host_array(value, name)
    fits = array.dtype == type_.dtype and array.ndim == type_.ndim
    if not fits or any(isinstance(n, int) and n != m for n, m in zip(type_.shape, array.shape)):
        raise TypeInferenceError(f"{name}: expected {type_}, got {type_of(array)}")
    return array
