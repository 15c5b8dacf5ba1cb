"""Elementwise operators, with NumPy's names, promotion and broadcasting."""

from typing import Any

import attrs
import numpy as np

import topi
from opdef.api.op import Op
from opdef.definition.schema import attr
from opdef.ops import references
from opdef.ops.references import Reference
from opdef.ops.wrapping import wrapped
from topi.ir.dtypes import as_dtype


def _op(fn: Any, reference: Reference, doc: str) -> Op:
    return wrapped(fn, reference, doc=doc)


add = _op(topi.add, np.add, "a + b. Integers wrap.")
subtract = _op(topi.subtract, np.subtract, "a - b. Integers wrap.")
multiply = _op(topi.multiply, np.multiply, "a * b. Integers wrap.")
divide = _op(topi.divide, np.divide, "a / b. Integers give float64.")
floor_divide = _op(
    topi.floor_divide, np.floor_divide, "a // b, rounded down. An integer over zero gives 0."
)
remainder = _op(
    topi.remainder, np.remainder, "a % b, with the sign of b. An integer modulo zero gives 0."
)
fmod = _op(topi.fmod, np.fmod, "The remainder with the sign of a. An integer modulo zero gives 0.")
power = _op(
    topi.power, references.power, "a ** b. A negative integer exponent truncates toward zero."
)
maximum = _op(topi.maximum, np.maximum, "The greater operand, or NaN if either is.")
minimum = _op(topi.minimum, np.minimum, "The lesser operand, or NaN if either is.")
copysign = _op(topi.copysign, np.copysign, "The magnitude of a with the sign of b.")
logaddexp = _op(topi.logaddexp, np.logaddexp, "log(exp(a) + exp(b)), without overflow.")
arctan2 = _op(topi.arctan2, np.arctan2, "The angle of the point (b, a), from -pi to pi.")
negative = _op(topi.negative, np.negative, "-x.")
positive = _op(topi.positive, np.copy, "+x.")
stop_gradient = _op(
    topi.stop_gradient, np.copy, "x, as a constant through which no gradient flows."
)
abs = _op(topi.abs, np.abs, "The magnitude. The least value of a signed integer wraps to itself.")
square = _op(topi.square, np.square, "x * x.")
reciprocal = _op(topi.reciprocal, references.reciprocal, "1 / x, in the dtype of x.")

equal = _op(topi.equal, np.equal, "a == b.")
not_equal = _op(topi.not_equal, np.not_equal, "a != b.")
less = _op(topi.less, np.less, "a < b.")
less_equal = _op(topi.less_equal, np.less_equal, "a <= b.")
greater = _op(topi.greater, np.greater, "a > b.")
greater_equal = _op(topi.greater_equal, np.greater_equal, "a >= b.")
isnan = _op(topi.isnan, np.isnan, "Whether x is NaN.")
isinf = _op(topi.isinf, np.isinf, "Whether x is an infinity.")
isfinite = _op(topi.isfinite, np.isfinite, "Whether x is neither NaN nor an infinity.")

bitwise_and = _op(topi.bitwise_and, np.bitwise_and, "a & b.")
bitwise_or = _op(topi.bitwise_or, np.bitwise_or, "a | b.")
bitwise_xor = _op(topi.bitwise_xor, np.bitwise_xor, "a ^ b.")
bitwise_not = _op(topi.bitwise_not, np.bitwise_not, "~x.")
left_shift = _op(topi.left_shift, np.left_shift, "a << b. A count outside the width gives 0.")
right_shift = _op(
    topi.right_shift, np.right_shift, "a >> b. A count outside the width gives 0, or -1."
)
logical_and = _op(topi.logical_and, np.logical_and, "Whether both are nonzero.")
logical_or = _op(topi.logical_or, np.logical_or, "Whether either is nonzero.")
logical_xor = _op(topi.logical_xor, np.logical_xor, "Whether exactly one is nonzero.")
logical_not = _op(topi.logical_not, np.logical_not, "Whether x is zero.")

sqrt = _op(topi.sqrt, np.sqrt, "The square root.")
exp = _op(topi.exp, np.exp, "e ** x.")
expm1 = _op(topi.expm1, np.expm1, "exp(x) - 1, accurate near zero.")
log = _op(topi.log, np.log, "The natural logarithm.")
log1p = _op(topi.log1p, np.log1p, "log(1 + x), accurate near zero.")
log2 = _op(topi.log2, np.log2, "The logarithm to base 2.")
log10 = _op(topi.log10, np.log10, "The logarithm to base 10.")
erf = _op(topi.erf, references.erf, "The error function.")
lgamma = _op(
    topi.lgamma, references.lgamma, "The logarithm of the magnitude of the gamma function."
)
rsqrt = _op(topi.rsqrt, references.rsqrt, "1 / sqrt(x).")
sigmoid = _op(topi.sigmoid, references.sigmoid, "1 / (1 + exp(-x)), accurate in both tails.")
softplus = _op(topi.softplus, references.softplus, "log(1 + exp(x)), accurate in both tails.")
silu = _op(topi.silu, references.silu, "x * sigmoid(x).")
relu = _op(topi.relu, references.relu, "x where it is not negative, and else 0.")
gelu = _op(topi.gelu, references.gelu, "x times the standard normal distribution function of x.")
log_sigmoid = _op(
    topi.log_sigmoid, references.log_sigmoid, "log(sigmoid(x)), accurate in both tails."
)
sin = _op(topi.sin, np.sin, "The sine.")
cos = _op(topi.cos, np.cos, "The cosine.")
tan = _op(topi.tan, np.tan, "The tangent.")
arcsin = _op(topi.arcsin, np.arcsin, "The inverse sine.")
arccos = _op(topi.arccos, np.arccos, "The inverse cosine.")
arctan = _op(topi.arctan, np.arctan, "The inverse tangent.")
sinh = _op(topi.sinh, np.sinh, "The hyperbolic sine.")
cosh = _op(topi.cosh, np.cosh, "The hyperbolic cosine.")
tanh = _op(topi.tanh, np.tanh, "The hyperbolic tangent.")
arcsinh = _op(topi.arcsinh, np.arcsinh, "The inverse hyperbolic sine.")
arccosh = _op(topi.arccosh, np.arccosh, "The inverse hyperbolic cosine.")
arctanh = _op(topi.arctanh, np.arctanh, "The inverse hyperbolic tangent.")
floor = _op(topi.floor, np.floor, "x rounded down.")
ceil = _op(topi.ceil, np.ceil, "x rounded up.")
trunc = _op(topi.trunc, np.trunc, "x rounded toward zero.")
rint = _op(topi.rint, np.rint, "x rounded to the nearest integer, ties to even.")

real = _op(topi.real, np.real, "The real part.")
imag = _op(topi.imag, np.imag, "The imaginary part.")
conj = _op(topi.conj, np.conj, "The complex conjugate.")
angle = _op(topi.angle, np.angle, "The angle from the positive real axis, from -pi to pi.")


@attrs.frozen
class SignAttrs:
    propagate_nan: bool = attr(False, doc="Give NaN for NaN, as NumPy and ONNX do.")


@attrs.frozen
class CastAttrs:
    dtype: np.dtype = attr(doc="The result's dtype.", converter=as_dtype)


sign = wrapped(topi.sign, references.sign, SignAttrs)
cast = wrapped(topi.cast, references.cast, CastAttrs)
where = wrapped(topi.where, np.where)
clip = wrapped(topi.clip, references.clip)
