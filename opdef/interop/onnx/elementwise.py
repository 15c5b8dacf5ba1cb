"""Converters for ONNX's elementwise operators."""

import functools
from typing import Any

import numpy as np

from opdef import ops
from opdef.graph.expr import Const, const
from opdef.interop.onnx import protos
from opdef.interop.onnx.node import Node, along, cast, converts, floating, formulas, full, widened
from topi.errors import AttrError, UnsupportedError
from topi.ir import is_float

# These have the inputs of opdef's operator of the same name, and no attributes.
_ALIKE = """
    Abs Add Ceil Cos Cosh Equal Erf Exp Expm1 Floor Greater IsNaN Less Log Log1p MatMul Reciprocal
    Sigmoid Sin Sinh Softplus Sqrt Tan Tanh Where
"""
_SAME: dict[str, Any] = {
    **{name: getattr(ops, name.lower()) for name in _ALIKE.split()},
    **{f"A{f}": getattr(ops, f"arc{f}") for f in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{f: getattr(ops, f"logical_{f.lower()}") for f in ("And", "Or", "Xor", "Not")},
    **{f"Bitwise{f}": getattr(ops, f"bitwise_{f.lower()}") for f in ("And", "Or", "Xor", "Not")},
}
_SAME |= {"Neg": ops.negative, "Round": ops.rint, "Mul": ops.multiply}
_SAME |= {"LessOrEqual": ops.less_equal, "GreaterOrEqual": ops.greater_equal}
_FOLDS = {"Sum": ops.add, "Max": ops.maximum, "Min": ops.minimum}
_LITERALS = {"value_float": "f4", "value_floats": "f4", "value_int": "i8", "value_ints": "i8"}

formulas(
    **dict.fromkeys(_SAME, lambda node, *inputs: _SAME[node.op_type](*inputs)),
    **dict.fromkeys(_FOLDS, lambda node, *inputs: functools.reduce(_FOLDS[node.op_type], inputs)),
    Identity=lambda node, x: x,
    Sign=lambda node, x: ops.sign(x, propagate_nan=True),
    # Integers round toward zero.
    Div=lambda node, a, b: a / b if is_float(a.dtype) else (a - ops.fmod(a, b)) // b,
    Mod=lambda node, a, b, fmod: ops.fmod(a, b) if fmod else ops.remainder(a, b),
    Clip=lambda node, x, min=None, max=None: ops.clip(x, min, max),
    Relu=lambda node, x: ops.maximum(x, 0),
    # `saturate` and `round_mode` concern only the 8-bit floats, which opdef lacks.
    Cast=lambda node, x, to, saturate=1, round_mode="": cast(x, protos.dtype_of(to)),
    CastLike=lambda node, x, like, saturate=1, round_mode="": cast(x, like.dtype),
)


@converts("Mean")
def _mean(node: Node, *inputs: Any) -> Any:
    return cast(functools.reduce(ops.add, map(widened, inputs)) / len(inputs), inputs[0].dtype)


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
    wanted = np.inf if detect_positive else -np.inf if detect_negative else np.nan
    return ops.isinf(x) if detect_negative and detect_positive else ops.equal(x, wanted)


@converts("PRelu")
def _prelu(node: Node, x: Any, slope: Any, consumed_inputs: Any = None) -> Any:
    """Convert PRelu. Before opset 7, a vector `slope` has one value for each channel."""
    if node.version < 7 and slope.ndim == 1 and x.ndim > 1:
        slope = along(slope, 1, x.ndim)
    return ops.where(x < 0, x * slope, x)


@converts("Shrink")
def _shrink(node: Node, x: Any, bias: float, lambd: float) -> Any:
    """Convert Shrink in floats, as ONNX's own function body would wrap on integer inputs."""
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


@converts("Constant", more=("value", *_LITERALS))
def _constant(node: Node, **forms: Any) -> Any:
    given = [const(value, _LITERALS.get(name)) for name, value in forms.items()]
    if len(given) != 1:
        raise AttrError(f"expected one attribute with the value, got {len(given)}")
    return given[0]


@converts("ConstantOfShape")
def _constant_of_shape(node: Node, shape: Any, value: Any = None) -> Any:
    fill = np.float32(0) if value is None else node.number(tuple(value.flat), "value")
    return full(node.numbers(shape, "shape", symbolic=True), fill)
