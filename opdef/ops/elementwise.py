"""Elementwise operators, with NumPy's names, promotion and broadcasting."""

from collections.abc import Callable
from typing import Any

import attrs
import numpy as np

import topi
from opdef.api.op import Op, define
from opdef.definition.schema import attr
from opdef.ops import references
from opdef.ops.references import Reference, by_keyword
from topi.computes.elementwise import maths
from topi.ir.dtypes import as_dtype


def _unary(fn: Callable[[Any], Any], reference: Reference, doc: str) -> Op:
    def compute(x: Any) -> Any:
        return fn(x)

    compute.__doc__ = doc
    return define(name=fn.__name__, reference=reference)(compute)


def _binary(fn: Callable[[Any, Any], Any], reference: Reference, doc: str) -> Op:
    def compute(a: Any, b: Any) -> Any:
        return fn(a, b)

    compute.__doc__ = doc
    return define(name=fn.__name__, reference=reference)(compute)


add = _binary(topi.add, np.add, "a + b. Integers wrap.")
subtract = _binary(topi.subtract, np.subtract, "a - b. Integers wrap.")
multiply = _binary(topi.multiply, np.multiply, "a * b. Integers wrap.")
divide = _binary(topi.divide, np.divide, "a / b. Integers give float64.")
floor_divide = _binary(
    topi.floor_divide, np.floor_divide, "a // b, rounded down. An integer over zero gives 0."
)
remainder = _binary(
    topi.remainder, np.remainder, "a % b, with the sign of b. An integer modulo zero gives 0."
)
fmod = _binary(
    topi.fmod, np.fmod, "The remainder with the sign of a. An integer modulo zero gives 0."
)
power = _binary(
    topi.power, references.power, "a ** b. A negative integer exponent truncates toward zero."
)
maximum = _binary(topi.maximum, np.maximum, "The greater operand, or NaN if either is.")
minimum = _binary(topi.minimum, np.minimum, "The lesser operand, or NaN if either is.")
copysign = _binary(topi.copysign, np.copysign, "The magnitude of a with the sign of b.")
logaddexp = _binary(topi.logaddexp, np.logaddexp, "log(exp(a) + exp(b)), without overflow.")
arctan2 = _binary(topi.arctan2, np.arctan2, "The angle of the point (b, a), from -pi to pi.")
negative = _unary(topi.negative, np.negative, "-x.")
positive = _unary(topi.positive, np.copy, "+x.")
stop_gradient = _unary(
    topi.stop_gradient, np.copy, "x, as a constant through which no gradient flows."
)
abs = _unary(
    topi.abs, np.abs, "The magnitude. The least value of a signed integer wraps to itself."
)
square = _unary(topi.square, np.square, "x * x.")
reciprocal = _unary(topi.reciprocal, references.reciprocal, "1 / x, in the dtype of x.")

equal = _binary(topi.equal, np.equal, "a == b.")
not_equal = _binary(topi.not_equal, np.not_equal, "a != b.")
less = _binary(topi.less, np.less, "a < b.")
less_equal = _binary(topi.less_equal, np.less_equal, "a <= b.")
greater = _binary(topi.greater, np.greater, "a > b.")
greater_equal = _binary(topi.greater_equal, np.greater_equal, "a >= b.")
isnan = _unary(topi.isnan, np.isnan, "Whether x is NaN.")
isinf = _unary(topi.isinf, np.isinf, "Whether x is an infinity.")
isfinite = _unary(topi.isfinite, np.isfinite, "Whether x is neither NaN nor an infinity.")

bitwise_and = _binary(topi.bitwise_and, np.bitwise_and, "a & b.")
bitwise_or = _binary(topi.bitwise_or, np.bitwise_or, "a | b.")
bitwise_xor = _binary(topi.bitwise_xor, np.bitwise_xor, "a ^ b.")
bitwise_not = _unary(topi.bitwise_not, np.bitwise_not, "~x.")
left_shift = _binary(topi.left_shift, np.left_shift, "a << b. A count outside the width gives 0.")
right_shift = _binary(
    topi.right_shift, np.right_shift, "a >> b. A count outside the width gives 0, or -1."
)
logical_and = _binary(topi.logical_and, np.logical_and, "Whether both are nonzero.")
logical_or = _binary(topi.logical_or, np.logical_or, "Whether either is nonzero.")
logical_xor = _binary(topi.logical_xor, np.logical_xor, "Whether exactly one is nonzero.")
logical_not = _unary(topi.logical_not, np.logical_not, "Whether x is zero.")

sqrt = _unary(topi.sqrt, np.sqrt, "The square root.")
exp = _unary(topi.exp, np.exp, "e ** x.")
expm1 = _unary(topi.expm1, np.expm1, "exp(x) - 1, accurate near zero.")
log = _unary(topi.log, np.log, "The natural logarithm.")
log1p = _unary(topi.log1p, np.log1p, "log(1 + x), accurate near zero.")
log2 = _unary(topi.log2, np.log2, "The logarithm to base 2.")
log10 = _unary(topi.log10, np.log10, "The logarithm to base 10.")
erf = _unary(topi.erf, references.erf, "The error function.")
lgamma = _unary(
    topi.lgamma, references.lgamma, "The logarithm of the magnitude of the gamma function."
)
rsqrt = _unary(topi.rsqrt, references.rsqrt, "1 / sqrt(x).")
sigmoid = _unary(topi.sigmoid, references.sigmoid, "1 / (1 + exp(-x)), accurate in both tails.")
softplus = _unary(topi.softplus, references.softplus, "log(1 + exp(x)), accurate in both tails.")
silu = _unary(topi.silu, references.silu, "x * sigmoid(x).")
sin = _unary(topi.sin, np.sin, "The sine.")
cos = _unary(topi.cos, np.cos, "The cosine.")
tan = _unary(topi.tan, np.tan, "The tangent.")
arcsin = _unary(topi.arcsin, np.arcsin, "The inverse sine.")
arccos = _unary(topi.arccos, np.arccos, "The inverse cosine.")
arctan = _unary(topi.arctan, np.arctan, "The inverse tangent.")
sinh = _unary(topi.sinh, np.sinh, "The hyperbolic sine.")
cosh = _unary(topi.cosh, np.cosh, "The hyperbolic cosine.")
tanh = _unary(topi.tanh, np.tanh, "The hyperbolic tangent.")
arcsinh = _unary(topi.arcsinh, np.arcsinh, "The inverse hyperbolic sine.")
arccosh = _unary(topi.arccosh, np.arccosh, "The inverse hyperbolic cosine.")
arctanh = _unary(topi.arctanh, np.arctanh, "The inverse hyperbolic tangent.")
floor = _unary(topi.floor, np.floor, "x rounded down.")
ceil = _unary(topi.ceil, np.ceil, "x rounded up.")
trunc = _unary(topi.trunc, np.trunc, "x rounded toward zero.")
rint = _unary(topi.rint, np.rint, "x rounded to the nearest integer, ties to even.")


@attrs.frozen
class SignAttrs:
    propagate_nan: bool = attr(False, doc="Give NaN for NaN, as NumPy and ONNX do.")


@define(attrs=SignAttrs, reference=by_keyword(references.sign))
def sign(attrs: SignAttrs, x: Any) -> Any:
    """-1, 0 or 1 in the dtype of x, bool included. Both zeros give 0, and so does NaN."""
    return topi.sign(x, attrs.propagate_nan)


@attrs.frozen
class CastAttrs:
    dtype: np.dtype = attr(doc="The result's dtype.", converter=as_dtype)


@define(attrs=CastAttrs, reference=by_keyword(references.cast))
def cast(attrs: CastAttrs, x: Any) -> Any:
    """x in another dtype. Integers wrap; float to integer saturates, and NaN gives 0."""
    return topi.cast(x, attrs.dtype)


@define(reference=np.where)
def where(condition: Any, a: Any, b: Any) -> Any:
    """a where the condition is nonzero, and b elsewhere."""
    return topi.where(condition, a, b)


@define(reference=references.clip)
def clip(x: Any, min: Any = None, max: Any = None) -> Any:
    """x kept between the bounds that are given. If they cross, `max` wins."""
    return maths.clip(x, min, max)
