"""Elementwise operators, with NumPy's names, promotion and broadcasting."""

from typing import Any

import attrs
import numpy as np

import topi
from opdef.api.op import Op
from opdef.definition.schema import attr
from opdef.ops import references
from opdef.ops.wrapping import wrapped
from topi.ir.dtypes import as_dtype


def _op(fn: Any, doc: str) -> Op:
    """The operator for `fn`. Its reference has the same name, in `references` or else in NumPy."""
    return wrapped(fn, getattr(references, fn.__name__, None) or getattr(np, fn.__name__), doc=doc)


add = _op(topi.add, "a + b. Integers wrap.")
subtract = _op(topi.subtract, "a - b. Integers wrap.")
multiply = _op(topi.multiply, "a * b. Integers wrap.")
divide = _op(topi.divide, "a / b. Integers give float64.")
floor_divide = _op(topi.floor_divide, "a // b, rounded down. An integer over zero gives 0.")
remainder = _op(topi.remainder, "a % b, with the sign of b. An integer modulo zero gives 0.")
fmod = _op(topi.fmod, "The remainder with the sign of a. An integer modulo zero gives 0.")
power = _op(topi.power, "a ** b. A negative integer exponent truncates toward zero.")
maximum = _op(topi.maximum, "The greater operand, or NaN if either is.")
minimum = _op(topi.minimum, "The lesser operand, or NaN if either is.")
copysign = _op(topi.copysign, "The magnitude of a with the sign of b.")
logaddexp = _op(topi.logaddexp, "log(exp(a) + exp(b)), without overflow.")
arctan2 = _op(topi.arctan2, "The angle of the point (b, a), from -pi to pi.")
negative = _op(topi.negative, "-x.")
positive = _op(topi.positive, "+x.")
stop_gradient = _op(topi.stop_gradient, "x, as a constant through which no gradient flows.")
abs = _op(topi.abs, "The magnitude. The least value of a signed integer wraps to itself.")
square = _op(topi.square, "x * x.")
reciprocal = _op(topi.reciprocal, "1 / x, in the dtype of x.")

equal = _op(topi.equal, "a == b.")
not_equal = _op(topi.not_equal, "a != b.")
less = _op(topi.less, "a < b.")
less_equal = _op(topi.less_equal, "a <= b.")
greater = _op(topi.greater, "a > b.")
greater_equal = _op(topi.greater_equal, "a >= b.")
isnan = _op(topi.isnan, "Whether x is NaN.")
isinf = _op(topi.isinf, "Whether x is an infinity.")
isfinite = _op(topi.isfinite, "Whether x is neither NaN nor an infinity.")

bitwise_and = _op(topi.bitwise_and, "a & b.")
bitwise_or = _op(topi.bitwise_or, "a | b.")
bitwise_xor = _op(topi.bitwise_xor, "a ^ b.")
bitwise_not = _op(topi.bitwise_not, "~x.")
left_shift = _op(topi.left_shift, "a << b. A count outside the width gives 0.")
right_shift = _op(topi.right_shift, "a >> b. A count outside the width gives 0, or -1.")
logical_and = _op(topi.logical_and, "Whether both are nonzero.")
logical_or = _op(topi.logical_or, "Whether either is nonzero.")
logical_xor = _op(topi.logical_xor, "Whether exactly one is nonzero.")
logical_not = _op(topi.logical_not, "Whether x is zero.")

sqrt = _op(topi.sqrt, "The square root.")
exp = _op(topi.exp, "e ** x.")
expm1 = _op(topi.expm1, "exp(x) - 1, accurate near zero.")
log = _op(topi.log, "The natural logarithm.")
log1p = _op(topi.log1p, "log(1 + x), accurate near zero.")
log2 = _op(topi.log2, "The logarithm to base 2.")
log10 = _op(topi.log10, "The logarithm to base 10.")
erf = _op(topi.erf, "The error function.")
lgamma = _op(topi.lgamma, "The logarithm of the magnitude of the gamma function.")
rsqrt = _op(topi.rsqrt, "1 / sqrt(x).")
sigmoid = _op(topi.sigmoid, "1 / (1 + exp(-x)), accurate in both tails.")
softplus = _op(topi.softplus, "log(1 + exp(x)), accurate in both tails.")
silu = _op(topi.silu, "x * sigmoid(x).")
relu = _op(topi.relu, "x where it is not negative, and else 0.")
gelu = _op(topi.gelu, "x times the standard normal distribution function of x.")
log_sigmoid = _op(topi.log_sigmoid, "log(sigmoid(x)), accurate in both tails.")
sin = _op(topi.sin, "The sine.")
cos = _op(topi.cos, "The cosine.")
tan = _op(topi.tan, "The tangent.")
arcsin = _op(topi.arcsin, "The inverse sine.")
arccos = _op(topi.arccos, "The inverse cosine.")
arctan = _op(topi.arctan, "The inverse tangent.")
sinh = _op(topi.sinh, "The hyperbolic sine.")
cosh = _op(topi.cosh, "The hyperbolic cosine.")
tanh = _op(topi.tanh, "The hyperbolic tangent.")
arcsinh = _op(topi.arcsinh, "The inverse hyperbolic sine.")
arccosh = _op(topi.arccosh, "The inverse hyperbolic cosine.")
arctanh = _op(topi.arctanh, "The inverse hyperbolic tangent.")
floor = _op(topi.floor, "x rounded down.")
ceil = _op(topi.ceil, "x rounded up.")
trunc = _op(topi.trunc, "x rounded toward zero.")
rint = _op(topi.rint, "x rounded to the nearest integer, ties to even.")

real = _op(topi.real, "The real part.")
imag = _op(topi.imag, "The imaginary part.")
conj = _op(topi.conj, "The complex conjugate.")
angle = _op(topi.angle, "The angle from the positive real axis, from -pi to pi.")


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
