"""Converts one ONNX node: by a built-in converter, a user's operator, or an ONNX function."""

import functools
import inspect
from collections.abc import Container, Mapping, Sequence
from typing import Any

import onnx

from opdef import ops
from opdef.api.op import Op
from opdef.definition import registry, schema
from opdef.graph.expr import Call, Tuple, as_expr
from opdef.interop.onnx import protos
from opdef.interop.onnx.folding import Folder
from opdef.interop.onnx.node import CONVERTERS, Node
from opdef.ops.shapes import is_formula
from topi.errors import ParseError, UnsupportedError
from topi.ir import ANY, TupleType, ranges

# ONNX gave these a function only in a later opset, and left their meaning as it was.
_DEFINED_LATER = {"DepthToSpace", "Elu", "HardSigmoid", "LeakyRelu", "Selu", "SpaceToDepth"}
# The operators whose inputs broadcast together, and how many last axes take no part in that.
_ELEMENTWISE = """
    Add And BitShift BitwiseAnd BitwiseOr BitwiseXor Div Equal Greater GreaterOrEqual Less
    LessOrEqual Max Mean Min Mod Mul Or Pow Sub Sum Where Xor
"""
_BROADCASTING = dict.fromkeys(_ELEMENTWISE.split(), 0) | {"MatMul": 2}


def schema_of(node: Any, opsets: Mapping[str, int]) -> Any:
    """Validate `node` against its operator's ONNX schema. Return the schema, or None if none."""
    domain = protos.domain_of(node)
    if domain not in opsets:
        raise ParseError(f"the model imports no opset of the domain {domain!r}")
    if not domain and opsets[domain] > onnx.defs.onnx_opset_version():
        raise UnsupportedError(f"opset {opsets[domain]}, which is newer than the onnx package")
    if not onnx.defs.has(node.op_type, min(opsets[domain], 2**31 - 1), domain):
        return None
    definition = checked = onnx.defs.get_schema(node.op_type, opsets[domain], domain)
    if definition.deprecated:  # The checker refuses every such node, so it gets the successor's.
        checked = onnx.defs.get_schema(node.op_type, domain)
        if checked.deprecated:
            return None
    if not any(attribute.HasField("g") for attribute in node.attribute):
        context, version = onnx.checker.C.CheckerContext(), checked.since_version
        context.ir_version, context.opset_imports = onnx.IR_VERSION, {node.domain: version}
        try:
            onnx.checker.check_node(node, context)
        except onnx.checker.ValidationError as error:
            raise ParseError(str(error).partition("\n")[0]) from None
    given = {x.name: x.type for x in node.attribute}
    for name, entry in definition.attributes.items():
        if (entry.required or name in given) and given.get(name) != int(entry.type):
            raise ParseError(f"expected the attribute {name}, of type {entry.type.name}")
    return definition


def with_function(definition: Any) -> Any:
    """Return a version of the schema `definition` that has a function body, or None."""
    schemas = [definition]
    if not definition.domain and definition.name in _DEFINED_LATER:
        schemas.append(onnx.defs.get_schema(definition.name))
    return next((x for x in schemas if x.has_function or x.has_context_dependent_function), None)


def defaults_of(definition: Any) -> dict[str, Any]:
    """The default `AttributeProto`s of a schema."""
    attributes = definition.attributes.items()
    return {name: entry.default_value for name, entry in attributes if entry.default_value.type}


def _attributes(node: Any, definition: Any, known: Container[str]) -> dict[str, Any]:
    """Return the node's attributes and defaults, less those not in `known` that are at default."""
    defaults = defaults_of(definition) if definition else {}
    usual = {name: protos.value_of(x) for name, x in defaults.items()}
    named = usual | {x.name: protos.value_of(x) for x in node.attribute}
    return {k: x for k, x in named.items() if k in known or k not in usual or x != usual[k]}


def by_converter(node: Any, facts: Node, inputs: Any, definition: Any, graphs: Any) -> Any:
    """Convert `node` by its converter. An attribute that the converter lacks must be default."""
    convert, known = CONVERTERS[node.op_type]
    named = _attributes(node, definition, known) | graphs
    if changed := sorted(named.keys() - known):
        raise UnsupportedError(f"the attribute{'s' * (len(changed) > 1)} {', '.join(changed)}")
    try:
        inspect.signature(convert).bind(facts, *inputs, **named)
    except TypeError:
        raise UnsupportedError(f"the form that it has in opset {facts.version}") from None
    if node.op_type in _BROADCASTING:
        inputs = [_stretched(x, inputs, _BROADCASTING[node.op_type]) for x in inputs]
    return convert(facts, *inputs, **named)


def _stretched(x: Any, inputs: Sequence[Any], core: int) -> Any:
    """Broadcast `x` against `inputs` on each axis whose size is a formula, such as `n // 4`.

    ONNX stretches such an axis if its size comes out as 1, and only `broadcast_to` does the same.
    """
    shape = list(x.shape)
    for axis in range(-x.ndim, -core):
        if is_formula(shape[axis]):
            met = [y.shape[axis] for y in inputs if y.ndim >= -axis and y.shape[axis] != 1]
            fixed = [n for n in met if not is_formula(n)]
            shape[axis] = fixed[0] if fixed else functools.reduce(ranges.maximum, met)
    return x if tuple(shape) == x.shape or ANY in shape else ops.broadcast_to(x, shape)


def function_of(node: Any, definition: Any, opset: int, inputs: Sequence[Any]) -> Any:
    """The `FunctionProto` by which ONNX defines the operator in terms of others."""
    versions = definition.function_opset_versions
    dependent = definition.context_dependent_function_opset_versions
    offered = sorted({*versions, *dependent})
    version = max((v for v in offered if v <= opset), default=offered[0])
    if version in versions:
        body = definition.get_function_with_opset_version(version)
    else:
        types = [protos.type_proto(None if x is None else x.checked_type) for x in inputs]
        try:
            context = node.SerializeToString(), [type_.SerializeToString() for type_ in types]
            body = definition.get_context_dependent_function_with_opset_version(version, *context)
        except onnx.shape_inference.InferenceError as error:
            raise ParseError(str(error)) from None
    function = onnx.FunctionProto.FromString(body)
    if not function.node:
        raise UnsupportedError("these attributes and types")
    return function


def users_op(node: Any) -> Op | None:
    """Find a user's operator for `node`: `domain.op_type`, or in a custom domain `op_type`."""
    domain = protos.domain_of(node)
    names = [f"{domain}.{node.op_type}", node.op_type] if domain else [f"ai.onnx.{node.op_type}"]
    return next(filter(None, map(registry.find, names)), None)  # type: ignore[return-value]


def by_user(op: Op, node: Any, inputs: Sequence[Any], definition: Any, folder: Folder) -> Any:
    """Convert `node` to a call of the user's `op`, passing inputs in order, keyword-only last.

    A last `Sequence` input takes all the rest. If ONNX has a `definition` of the node, an attr gets
    the default of the attribute of its name, or the value of the input of its name.
    """
    args, count = list(inputs), len(op.inputs)
    fields = {field.alias for field in schema.fields_of(op.attrs)}
    named = _attributes(node, definition, fields)
    if definition is not None:
        for k, formal in reversed(list(enumerate(definition.inputs[: len(args)]))):
            if formal.name in fields and (x := args.pop(k)) is not None:
                named[formal.name] = folder.value(x, formal.name, True).tolist()
        while args and args[-1] is None:
            args.pop()
    if op.inputs and op.inputs[-1] in op.sequences:
        args[count - 1 :] = [Tuple(args[count - 1 :])]
    if len(args) > len(op.input_names):
        expected = ", ".join(op.input_names)
        raise ParseError(f"expected the inputs ({expected}), got {len(args)} inputs")
    named |= {name: x for name, x in zip(op.keywords, args[count:]) if x is not None}
    for name, annotation in (schema.annotations(op.attrs) if op.attrs else {}).items():
        if annotation in (bool, bool | None) and named.get(name) in (0, 1):
            named[name] = bool(named[name])  # ONNX has no attribute of type bool.
    given, attrs = op._bind(args[:count], named)
    call = Call(op, [x if x is None else as_expr(x) for x in given], attrs)
    return tuple(call) if isinstance(call.checked_type, TupleType) else call
