"""Elementwise operators, with NumPy's names, promotion and broadcasting."""

from collections.abc import Callable
from typing import Any

import attrs
import numpy as np

import topi
from opdef.api.op import Op, define
from opdef.definition.schema import attr
from topi.computes import maths
from topi.ir.dtypes import as_dtype

__all__ = [
    "add", "subtract", "multiply", "divide", "floor_divide", "remainder", "fmod", "power",
    "negative", "positive", "abs", "sign", "square", "reciprocal", "maximum", "minimum", "equal",
    "not_equal", "less", "less_equal", "greater", "greater_equal", "bitwise_and", "bitwise_or",
    "bitwise_xor", "bitwise_not", "left_shift", "right_shift", "logical_and", "logical_or",
    "logical_xor", "logical_not", "where", "cast", "sqrt", "exp", "expm1", "log", "log1p", "log2",
    "log10", "logaddexp", "erf", "sin", "cos", "tan", "arcsin", "arccos", "arctan", "arctan2",
    "sinh", "cosh", "tanh", "arcsinh", "arccosh", "arctanh", "floor", "ceil", "trunc", "rint",
    "copysign", "isnan", "isinf", "isfinite", "clip", "sigmoid", "rsqrt", "softplus", "silu",
    "lgamma", "stop_gradient",
]  # fmt: skip


def _unary(fn: Callable[[Any], Any], doc: str) -> Op:
    def compute(x: Any) -> Any:
        return fn(x)

    compute.__doc__ = doc
    return define(name=fn.__name__)(compute)


def _binary(fn: Callable[[Any, Any], Any], doc: str) -> Op:
    def compute(a: Any, b: Any) -> Any:
        return fn(a, b)

    compute.__doc__ = doc
    return define(name=fn.__name__)(compute)


add = _binary(topi.add, "a + b. Integers wrap.")
subtract = _binary(topi.subtract, "a - b. Integers wrap.")
multiply = _binary(topi.multiply, "a * b. Integers wrap.")
divide = _binary(topi.divide, "a / b. Integers give float64.")
floor_divide = _binary(topi.floor_divide, "a // b, rounded down. An integer over zero gives 0.")
remainder = _binary(topi.remainder, "a % b, with the sign of b. An integer modulo zero gives 0.")
fmod = _binary(topi.fmod, "The remainder with the sign of a. An integer modulo zero gives 0.")
power = _binary(topi.power, "a ** b. A negative integer exponent truncates toward zero.")
maximum = _binary(topi.maximum, "The greater operand, or NaN if either is.")
minimum = _binary(topi.minimum, "The lesser operand, or NaN if either is.")
copysign = _binary(topi.copysign, "The magnitude of a with the sign of b.")
logaddexp = _binary(topi.logaddexp, "log(exp(a) + exp(b)), without overflow.")
arctan2 = _binary(topi.arctan2, "The angle of the point (b, a), from -pi to pi.")
negative = _unary(topi.negative, "-x.")
positive = _unary(topi.positive, "+x.")
stop_gradient = _unary(topi.stop_gradient, "x, as a constant through which no gradient flows.")
abs = _unary(topi.abs, "The magnitude. The least value of a signed integer wraps to itself.")
square = _unary(topi.square, "x * x.")
reciprocal = _unary(topi.reciprocal, "1 / x, in the dtype of x.")

equal = _binary(topi.equal, "a == b.")
not_equal = _binary(topi.not_equal, "a != b.")
less = _binary(topi.less, "a < b.")
less_equal = _binary(topi.less_equal, "a <= b.")
greater = _binary(topi.greater, "a > b.")
greater_equal = _binary(topi.greater_equal, "a >= b.")
isnan = _unary(topi.isnan, "Whether x is NaN.")
isinf = _unary(topi.isinf, "Whether x is an infinity.")
isfinite = _unary(topi.isfinite, "Whether x is neither NaN nor an infinity.")

bitwise_and = _binary(topi.bitwise_and, "a & b.")
bitwise_or = _binary(topi.bitwise_or, "a | b.")
bitwise_xor = _binary(topi.bitwise_xor, "a ^ b.")
bitwise_not = _unary(topi.bitwise_not, "~x.")
left_shift = _binary(topi.left_shift, "a << b. A count outside the width gives 0.")
right_shift = _binary(topi.right_shift, "a >> b. A count outside the width gives 0, or -1.")
logical_and = _binary(topi.logical_and, "Whether both are nonzero.")
logical_or = _binary(topi.logical_or, "Whether either is nonzero.")
logical_xor = _binary(topi.logical_xor, "Whether exactly one is nonzero.")
logical_not = _unary(topi.logical_not, "Whether x is zero.")

sqrt = _unary(topi.sqrt, "The square root.")
exp = _unary(topi.exp, "e ** x.")
expm1 = _unary(topi.expm1, "exp(x) - 1, accurate near zero.")
log = _unary(topi.log, "The natural logarithm.")
log1p = _unary(topi.log1p, "log(1 + x), accurate near zero.")
log2 = _unary(topi.log2, "The logarithm to base 2.")
log10 = _unary(topi.log10, "The logarithm to base 10.")
erf = _unary(topi.erf, "The error function.")
lgamma = _unary(topi.lgamma, "The logarithm of the magnitude of the gamma function.")
rsqrt = _unary(topi.rsqrt, "1 / sqrt(x).")
sigmoid = _unary(topi.sigmoid, "1 / (1 + exp(-x)), accurate in both tails.")
softplus = _unary(topi.softplus, "log(1 + exp(x)), accurate in both tails.")
silu = _unary(topi.silu, "x * sigmoid(x).")
sin = _unary(topi.sin, "The sine.")
cos = _unary(topi.cos, "The cosine.")
tan = _unary(topi.tan, "The tangent.")
arcsin = _unary(topi.arcsin, "The inverse sine.")
arccos = _unary(topi.arccos, "The inverse cosine.")
arctan = _unary(topi.arctan, "The inverse tangent.")
sinh = _unary(topi.sinh, "The hyperbolic sine.")
cosh = _unary(topi.cosh, "The hyperbolic cosine.")
tanh = _unary(topi.tanh, "The hyperbolic tangent.")
arcsinh = _unary(topi.arcsinh, "The inverse hyperbolic sine.")
arccosh = _unary(topi.arccosh, "The inverse hyperbolic cosine.")
arctanh = _unary(topi.arctanh, "The inverse hyperbolic tangent.")
floor = _unary(topi.floor, "x rounded down.")
ceil = _unary(topi.ceil, "x rounded up.")
trunc = _unary(topi.trunc, "x rounded toward zero.")
rint = _unary(topi.rint, "x rounded to the nearest integer, ties to even.")


@attrs.frozen
class SignAttrs:
    propagate_nan: bool = attr(False, doc="Give NaN for NaN, as NumPy and ONNX do.")


@define(attrs=SignAttrs)
def sign(attrs: SignAttrs, x: Any) -> Any:
    """-1, 0 or 1 in the dtype of x, bool included. Both zeros give 0, and so does NaN."""
    return topi.sign(x, attrs.propagate_nan)


@attrs.frozen
class CastAttrs:
    dtype: np.dtype = attr(doc="The result's dtype.", converter=as_dtype)


@define(attrs=CastAttrs)
def cast(attrs: CastAttrs, x: Any) -> Any:
    """x in another dtype. Integers wrap; float to integer saturates, and NaN gives 0."""
    return topi.cast(x, attrs.dtype)


@define
def where(condition: Any, a: Any, b: Any) -> Any:
    """a where the condition is nonzero, and b elsewhere."""
    return topi.where(condition, a, b)


@define
def clip(x: Any, min: Any = None, max: Any = None) -> Any:
    """x kept between the bounds that are given. If they cross, `max` wins."""
    return maths.clip(x, min, max)
