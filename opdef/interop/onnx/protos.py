"""Reads ONNX's protobuf messages: models, tensors, types and attributes."""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError, Message

from topi.errors import ArgumentError, OpdefError, ParseError, UnsupportedError
from topi.ir import TensorType, dtypes

MAX_DEPTH = 50  # Functions and branches inside each other.
MAX_INLINED = 250_000  # Nodes that the calls of a model's own functions may add to it.
_REFUSAL = "opdef cannot import this model:\n  no support for"
_DTYPES = {onnx.helper.np_dtype_to_tensor_dtype(d): d for d in map(dtypes.as_dtype, dtypes.NAMES)}
_CODES = {dtype: code for code, dtype in _DTYPES.items()}


def load(source: Any) -> Any:
    """Read and validate a model, given as a `ModelProto`, its bytes or a path."""
    if not isinstance(source, onnx.ModelProto | bytes | str | os.PathLike):
        came = type(source).__name__
        raise ArgumentError(f"model: expected a ModelProto, its bytes or a path, got a {came}")
    model: Any = source
    name = "the model"
    try:
        if isinstance(source, bytes):
            model = onnx.load_model_from_string(source)
        elif isinstance(source, str | os.PathLike):
            model = onnx.load(name := os.fspath(source), format="protobuf")
    except DecodeError:
        raise ParseError(f"{name} is not an ONNX model, or is cut short") from None
    except (onnx.checker.ValidationError, ValueError) as error:
        raise ParseError(f"{name}: cannot read its external data: {error}") from None
    for part, found in (("outputs", model.graph.output), ("opset", model.opset_import)):
        if not found:
            raise ParseError(f"{name} is not an ONNX model, or is cut short: it has no {part}")
    for text in _strings(model):
        if isinstance(text, bytes):  # So protobuf hands over what it cannot decode.
            raise ParseError(f"{name} is damaged: {text[:40]!r} is not UTF-8")
    _check_limits(model)
    return model


def _check_limits(model: Any) -> None:
    """Count the nodes that inlining would add, without converting any, and raise past a limit."""
    functions = {(f.domain, f.name, f.overload): f for f in model.functions}
    pending: list[Any] = [(model.graph.node, {}, 0, False)]
    added = 0
    while pending:
        nodes, attributes, depth, is_inlined = pending.pop()
        if depth > MAX_DEPTH:
            raise UnsupportedError(f"{_REFUSAL} functions and branches more than {MAX_DEPTH} deep")
        if (added := added + len(nodes) * is_inlined) > MAX_INLINED:
            raise UnsupportedError(f"{_REFUSAL} inlining more than {MAX_INLINED:,} nodes")
        for node in nodes:
            given = {x.name: x for x in resolved(node, attributes).attribute}
            if function := functions.get((node.domain, node.op_type, node.overload)):
                defaults = {x.name: x for x in function.attribute_proto}
                pending.append((function.node, defaults | given, depth + 1, True))
            else:
                graphs = (x.g.node for x in given.values() if x.HasField("g"))
                pending += [(inner, attributes, depth + 1, is_inlined) for inner in graphs]


def _strings(message: Any) -> Iterator[str | bytes]:
    """Yield every string in a protobuf `message`, at any depth, except the doc strings."""
    for field, value in message.ListFields():
        if field.type in (field.TYPE_STRING, field.TYPE_MESSAGE) and field.name != "doc_string":
            for item in [value] if isinstance(value, str | bytes | Message) else value:
                yield from _strings(item) if isinstance(item, Message) else [item]


def domain_of(proto: Any) -> str:
    return "" if proto.domain == "ai.onnx" else str(proto.domain)


def opsets_of(proto: Any) -> dict[str, int]:
    """The version of each domain that a model or a function imports."""
    return {domain_of(entry): entry.version for entry in proto.opset_import}


def inputs_of(model: Any) -> list[Any]:
    """The inputs that a caller must give."""
    given = {tensor.name for tensor in model.graph.initializer}
    return [info for info in model.graph.input if info.name not in given]


def dtype_of(code: int) -> dtypes.DType:
    if code not in _DTYPES:
        names = {number: name for name, number in onnx.TensorProto.DataType.items()}
        raise UnsupportedError(f"the dtype {str(names.get(code, code)).lower()}")
    return _DTYPES[code]


def array_of(tensor: Any) -> np.ndarray[Any, Any]:
    dtype_of(tensor.data_type)
    if onnx.external_data_helper.uses_external_data(tensor):
        raise ParseError(f"the data of {tensor.name!r} are in another file; give the model's path")
    try:
        return np.asarray(onnx.numpy_helper.to_array(tensor))
    except ValueError as error:
        raise ParseError(f"the data of {tensor.name!r} do not fit its type: {error}") from None


def type_of(info: Any) -> TensorType:
    """Convert a `ValueInfoProto` to a type. An unnamed, unsized axis k is named `<input>_k`."""
    kind = info.type.WhichOneof("value")
    if kind != "tensor_type":
        raise UnsupportedError(f"{str(kind).removesuffix('_type').replace('_', ' ')} values")
    tensor = info.type.tensor_type
    dtype = dtype_of(tensor.elem_type)
    if not tensor.HasField("shape"):
        raise ParseError(f"the input {info.name!r} has no shape, not even a rank")
    shape = [
        dim.dim_value
        if dim.HasField("dim_value") and dim.dim_value >= 0
        else dim.dim_param.strip("?") or f"{info.name}_{k}"
        for k, dim in enumerate(tensor.shape.dim)
    ]
    return TensorType(shape, dtype)


def inferred_types(model: Any) -> dict[str, TensorType]:
    """The types that the model declares, or that ONNX infers, for the values that have one."""
    with suppress(ValueError, onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
        model = onnx.shape_inference.infer_shapes(model)
    types, graphs = {}, [model.graph]
    for graph in graphs:
        graphs += [x.g for node in graph.node for x in node.attribute if x.HasField("g")]
        for info in [*graph.input, *graph.value_info, *graph.output]:
            with suppress(OpdefError):
                types[info.name] = type_of(info)
    return types


def type_proto(type_: Any) -> Any:
    """The `TypeProto` of a tensor's type, or an empty one for None."""
    if type_ is None:
        return onnx.TypeProto()
    shape = [n if isinstance(n, int) else None for n in type_.shape]
    return onnx.helper.make_tensor_type_proto(_CODES[type_.dtype], shape)


def resolved(node: Any, attributes: Mapping[str, Any]) -> Any:
    """Copy a node of a function's body, with the caller's `attributes` in place of references."""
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


def value_of(attribute: Any) -> Any:
    """An attribute in Python: strings are `str`, tensors arrays, and lists tuples."""

    def plain(value: Any) -> Any:
        if isinstance(value, list):
            return tuple(map(plain, value))
        if isinstance(value, onnx.TensorProto):
            return array_of(value)
        return value.decode(errors="replace") if isinstance(value, bytes) else value

    return plain(onnx.helper.get_attribute_value(attribute))
