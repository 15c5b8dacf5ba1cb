"""Converters for ONNX's elementwise operators."""

import functools
from typing import Any

import numpy as np

from opdef import ops
from opdef.graph.expr import Const, const
from opdef.interop.onnx import protos
from opdef.interop.onnx.node import Node, along, cast, converts, floating, full, widened
from topi.errors import AttrError, UnsupportedError
from topi.ir.dtypes import is_float

_SAME: dict[str, Any] = {
    "Abs": ops.abs, "Neg": ops.negative, "Reciprocal": ops.reciprocal, "Sqrt": ops.sqrt,
    "Exp": ops.exp, "Expm1": ops.expm1, "Log": ops.log, "Log1p": ops.log1p, "Erf": ops.erf,
    "Sin": ops.sin, "Cos": ops.cos, "Tan": ops.tan,
    "Asin": ops.arcsin, "Acos": ops.arccos, "Atan": ops.arctan,
    "Sinh": ops.sinh, "Cosh": ops.cosh, "Tanh": ops.tanh,
    "Asinh": ops.arcsinh, "Acosh": ops.arccosh, "Atanh": ops.arctanh,
    "Floor": ops.floor, "Ceil": ops.ceil, "Round": ops.rint, "Sigmoid": ops.sigmoid,
    "IsNaN": ops.isnan, "Not": ops.logical_not, "BitwiseNot": ops.bitwise_not,
    "Add": ops.add, "Mul": ops.multiply, "MatMul": ops.matmul,
    "Equal": ops.equal, "Less": ops.less, "Greater": ops.greater,
    "LessOrEqual": ops.less_equal, "GreaterOrEqual": ops.greater_equal,
    "And": ops.logical_and, "Or": ops.logical_or, "Xor": ops.logical_xor,
    "BitwiseAnd": ops.bitwise_and, "BitwiseOr": ops.bitwise_or, "BitwiseXor": ops.bitwise_xor,
    "Where": ops.where, "Softplus": ops.softplus,
}  # fmt: skip
_FOLDS = {"Sum": ops.add, "Max": ops.maximum, "Min": ops.minimum}


@converts(*_SAME)
def _same(node: Node, *inputs: Any) -> Any:
    return _SAME[node.op_type](*inputs)


@converts(*_FOLDS)
def _fold(node: Node, *inputs: Any) -> Any:
    return functools.reduce(_FOLDS[node.op_type], inputs)


@converts("Mean")
def _mean(node: Node, *inputs: Any) -> Any:
    return cast(functools.reduce(ops.add, map(widened, inputs)) / len(inputs), inputs[0].dtype)


@converts("Identity")
def _identity(node: Node, x: Any) -> Any:
    return x


@converts("Sign")
def _sign(node: Node, x: Any) -> Any:
    return ops.sign(x, propagate_nan=True)


@converts("Div")
def _div(node: Node, a: Any, b: Any) -> Any:
    """Integers round toward zero."""
    return a / b if is_float(a.dtype) else (a - ops.fmod(a, b)) // b


@converts("Mod")
def _mod(node: Node, a: Any, b: Any, fmod: int) -> Any:
    return ops.fmod(a, b) if fmod else ops.remainder(a, b)


@converts("Pow")
def _pow(node: Node, x: Any, y: Any) -> Any:
    if isinstance(y, Const) and y.value.ndim == 0 and y.value == 2:
        return ops.square(x)
    whole = not is_float(x.dtype) and not is_float(y.dtype)
    return cast(ops.power(x, cast(y, "int64") if whole else y), x.dtype)


@converts("BitShift")
def _bit_shift(node: Node, x: Any, y: Any, direction: str) -> Any:
    if direction not in ("LEFT", "RIGHT"):
        raise AttrError(f"direction: expected 'LEFT' or 'RIGHT', got {direction!r}")
    return x << y if direction == "LEFT" else x >> y


@converts("IsInf")
def _is_inf(node: Node, x: Any, detect_negative: int, detect_positive: int) -> Any:
    if detect_negative and detect_positive:
        return ops.isinf(x)
    wanted = np.inf if detect_positive else -np.inf if detect_negative else np.nan
    return ops.equal(x, wanted)


# `saturate` and `round_mode` concern only the 8-bit floats, which opdef lacks.
@converts("Cast")
def _cast(node: Node, x: Any, to: int, saturate: int = 1, round_mode: str = "") -> Any:
    return cast(x, protos.dtype_of(to))


@converts("CastLike")
def _cast_like(node: Node, x: Any, like: Any, saturate: int = 1, round_mode: str = "") -> Any:
    return cast(x, like.dtype)


@converts("Clip")
def _clip(node: Node, x: Any, min: Any = None, max: Any = None) -> Any:
    return ops.clip(x, min, max)


@converts("Relu")
def _relu(node: Node, x: Any) -> Any:
    return ops.maximum(x, 0)


@converts("PRelu")
def _prelu(node: Node, x: Any, slope: Any, consumed_inputs: Any = None) -> Any:
    """Before opset 7, a vector has one slope for each channel."""
    if node.version < 7 and slope.ndim == 1 and x.ndim > 1:
        slope = along(slope, 1, x.ndim)
    return ops.where(x < 0, x * slope, x)


@converts("Shrink")
def _shrink(node: Node, x: Any, bias: float, lambd: float) -> Any:
    """ONNX's own function casts the attributes to the input's dtype, where integers wrap."""
    wide = floating(x)
    shrunk = ops.where(wide < -lambd, wide + bias, ops.where(wide > lambd, wide - bias, 0))
    return cast(shrunk, x.dtype)


@converts("Dropout")
def _dropout(node: Node, x: Any, ratio: Any = 0.5, training: Any = None, seed: int = 0) -> Any:
    trains = node.version < 7 or any(node.numbers(training, "training_mode"))
    if trains and (ratio is None or node.number(ratio, "ratio")):
        raise UnsupportedError("random numbers, as in training mode")
    if node.num_outputs == 1:
        return x
    return x, ops.ones_like(x, bool if node.version >= 10 else None)


@converts("Constant")
def _constant(
    node: Node,
    value: Any = None,
    value_float: Any = None,
    value_floats: Any = None,
    value_int: Any = None,
    value_ints: Any = None,
) -> Any:
    forms = [(value, None), (value_float, "f4"), (value_floats, "f4")]
    forms += [(value_int, "i8"), (value_ints, "i8")]
    given = [const(*form) for form in forms if form[0] is not None]
    if len(given) != 1:
        raise AttrError(f"expected one attribute with the value, got {len(given)}")
    return given[0]


@converts("ConstantOfShape")
def _constant_of_shape(node: Node, shape: Any, value: Any = None) -> Any:
    fill = np.float32(0) if value is None else node.number(tuple(value.flat), "value")
    return full(node.numbers(shape, "shape", symbolic=True), fill)
