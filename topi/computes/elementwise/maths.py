"""Elementwise functions, with NumPy's names. Each takes scalars, or tensors that broadcast."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from topi.computes.elementwise import complexes, promotion
from topi.computes.elementwise.maps import apply
from topi.computes.elementwise.promotion import arithmetic, comparison, floating, is_size
from topi.ir import Scalar, Tensor, dtypes, ranges, scalar
from topi.ir.dtypes import BOOL, COMPLEX128, as_dtype, is_complex, is_float, part_dtype
from topi.ir.scalar import FALSE, all_of, any_of, make

__all__ = [
    "add", "subtract", "multiply", "divide", "floor_divide", "remainder", "fmod", "power",
    "negative", "positive", "abs", "sign", "square", "reciprocal", "maximum", "minimum",
    "equal", "not_equal", "less", "less_equal", "greater", "greater_equal",
    "bitwise_and", "bitwise_or", "bitwise_xor", "bitwise_not", "left_shift", "right_shift",
    "logical_and", "logical_or", "logical_xor", "logical_not", "where", "cast",
    "sqrt", "exp", "expm1", "log", "log1p", "log2", "log10", "logaddexp", "erf",
    "sin", "cos", "tan", "arcsin", "arccos", "arctan", "arctan2",
    "sinh", "cosh", "tanh", "arcsinh", "arccosh", "arctanh",
    "floor", "ceil", "trunc", "rint", "copysign", "isnan", "isinf", "isfinite",
    "rsqrt", "sigmoid", "softplus", "silu", "lgamma", "stop_gradient",
    "real", "imag", "conj", "angle", "clip", "relu", "gelu", "log_sigmoid",
]  # fmt: skip


def _lift(name: str, arity: int, fn: Callable[..., Scalar], doc: str) -> Callable[..., Any]:
    """Make the public function `name`, which applies `fn` to scalars or across tensors."""

    def unary(x: Any, /) -> Any:
        return apply(fn, (x,))

    def binary(a: Any, b: Any, /) -> Any:
        return apply(fn, (a, b))

    lifted: Callable[..., Any] = unary if arity == 1 else binary
    lifted.__name__ = lifted.__qualname__ = name
    lifted.__doc__ = doc
    return lifted


def _arithmetic(op: str, on_bool: str | None, doc: str, arity: int = 2) -> Callable[..., Any]:
    return _lift(op, arity, partial(arithmetic, op, on_bool), doc)


def _floating(op: str, doc: str, arity: int = 1) -> Callable[..., Any]:
    return _lift(op, arity, partial(floating, op), doc)


def _bitwise(op: str, doc: str, arity: int = 2) -> Callable[..., Any]:
    return _lift(op, arity, partial(promotion.bitwise, op), doc)


def _logical(op: str, doc: str, arity: int = 2) -> Callable[..., Any]:
    return _lift(f"logical_{op}", arity, lambda *xs: make(f"bitwise_{op}", *map(_truth, xs)), doc)


def _on_floats(op: str, doc: str) -> Callable[..., Any]:
    return _lift(op, 1, lambda x: floating(op, x) if is_float(x.dtype) else x, doc)


def _truth(x: Scalar) -> Scalar:
    return scalar.cast(x, BOOL)


def _abs(x: Scalar) -> Scalar:
    return x if x.dtype.kind in "bu" else arithmetic("abs", None, x)


def _reciprocal(x: Scalar) -> Any:
    return 1 / x if is_float(x.dtype) else arithmetic("multiply", "int8", x, abs(x) == 1)


def _parts(x: Scalar) -> list[Scalar]:
    pair = scalar.parts(x) if is_complex(x.dtype) else (x, scalar.const(0, x.dtype))
    return [scalar.with_weak(part, x.weak) for part in pair]


def _beside_inf(x: Scalar, compare: Callable[..., Any]) -> list[Scalar]:
    """Compare the magnitude of each float part of `x` with infinity. An integer has none."""
    floats = _parts(x) if is_complex(x.dtype) else [x] * is_float(x.dtype)
    return [compare(abs(part), float("inf")) for part in floats]


def _complex(a: Scalar, b: Scalar) -> Scalar:
    dtype = dtypes.promote([(promotion.common_dtype(a, b), False), (COMPLEX128, True)])[0]
    value = make("complex", *(scalar.cast(x, part_dtype(dtype)) for x in (a, b)), dtype=dtype)
    return scalar.with_weak(value, a.weak and b.weak)


def _conj(x: Scalar) -> Scalar:
    return _complex(real(x), -imag(x)) if is_complex(x.dtype) else x


def _angle(x: Scalar) -> Scalar:
    value = arctan2(imag(x), real(x))
    return scalar.with_weak(where(x == 0, stop_gradient(value), value), value.weak)


add = _arithmetic("add", "bitwise_or", "a + b. Integers wrap.")
subtract = _arithmetic("subtract", None, "a - b. Integers wrap.")
multiply = _arithmetic("multiply", "bitwise_and", "a * b. Integers wrap.")
divide = _floating("divide", "a / b. Integers give float64.", 2)
floor_divide = _arithmetic("floor_divide", "int8", "a // b, rounded down. An integer // 0 gives 0.")
remainder = _arithmetic("remainder", "int8", "a % b, with the sign of b. An integer % 0 gives 0.")
fmod = _arithmetic("fmod", "int8", "The remainder with the sign of a. An integer modulo 0 gives 0.")
power = _arithmetic("power", "int8", "a ** b. A negative integer exponent truncates toward zero.")
negative = _arithmetic("negative", None, "-x.", 1)
positive = _lift("positive", 1, lambda x: x, "+x.")
abs = _lift("abs", 1, _abs, "The magnitude. The least value of a signed integer wraps to itself.")
square = _lift("square", 1, lambda x: arithmetic("multiply", "int8", x, x), "x * x.")
reciprocal = _lift("reciprocal", 1, _reciprocal, "1 / x, in the dtype of x.")
_maximum = _arithmetic("maximum", "bitwise_or", "The greater operand.")
_minimum = _arithmetic("minimum", "bitwise_and", "The lesser operand.")

equal = _lift("equal", 2, partial(comparison, "equal"), "a == b.")
not_equal = _lift("not_equal", 2, partial(comparison, "not_equal"), "a != b.")
less = _lift("less", 2, partial(comparison, "less"), "a < b.")
less_equal = _lift("less_equal", 2, partial(comparison, "less_equal"), "a <= b.")
greater = _lift("greater", 2, lambda a, b: comparison("less", b, a), "a > b.")
greater_equal = _lift("greater_equal", 2, lambda a, b: comparison("less_equal", b, a), "a >= b.")

bitwise_and = _bitwise("bitwise_and", "a & b.")
bitwise_or = _bitwise("bitwise_or", "a | b.")
bitwise_xor = _bitwise("bitwise_xor", "a ^ b.")
bitwise_not = _bitwise("bitwise_not", "~x.", 1)
left_shift = _bitwise("left_shift", "a << b. A count outside the width gives 0.")
right_shift = _bitwise("right_shift", "a >> b. A count outside the width gives 0, or -1.")
logical_and = _logical("and", "Whether both are nonzero.")
logical_or = _logical("or", "Whether either is nonzero.")
logical_xor = _logical("xor", "Whether exactly one is nonzero.")
logical_not = _logical("not", "Whether x is zero.", 1)

copysign = _floating("copysign", "The magnitude of a with the sign of b.", 2)
logaddexp = _floating("logaddexp", "log(exp(a) + exp(b)), without overflow.", 2)
arctan2 = _floating("arctan2", "The angle of the point (b, a), from -pi to pi.", 2)
sqrt = _floating("sqrt", "The square root.")
exp = _floating("exp", "e ** x.")
expm1 = _floating("expm1", "exp(x) - 1, accurate near zero.")
log = _floating("log", "The natural logarithm.")
log1p = _floating("log1p", "log(1 + x), accurate near zero.")
log2 = _floating("log2", "The logarithm to base 2.")
log10 = _floating("log10", "The logarithm to base 10.")
erf = _floating("erf", "The error function.")
lgamma = _floating("lgamma", "The logarithm of the magnitude of the gamma function.")
sin = _floating("sin", "The sine.")
cos = _floating("cos", "The cosine.")
tan = _floating("tan", "The tangent.")
arcsin = _floating("arcsin", "The inverse sine.")
arccos = _floating("arccos", "The inverse cosine.")
arctan = _floating("arctan", "The inverse tangent.")
sinh = _floating("sinh", "The hyperbolic sine.")
cosh = _floating("cosh", "The hyperbolic cosine.")
tanh = _floating("tanh", "The hyperbolic tangent.")
arcsinh = _floating("arcsinh", "The inverse hyperbolic sine.")
arccosh = _floating("arccosh", "The inverse hyperbolic cosine.")
arctanh = _floating("arctanh", "The inverse hyperbolic tangent.")
floor = _on_floats("floor", "x rounded down.")
ceil = _on_floats("ceil", "x rounded up.")
trunc = _on_floats("trunc", "x rounded toward zero.")
rint = _floating("rint", "x rounded to the nearest integer, ties to even.")
stop_gradient = _on_floats("stop_gradient", "x, as a constant through which no gradient flows.")

isnan = _lift("isnan", 1, lambda x: x != x if is_float(x.dtype) else FALSE, "Whether x is NaN.")
isinf = _lift("isinf", 1, lambda x: any_of(_beside_inf(x, equal)), "Whether x is an infinity.")
isfinite = _lift("isfinite", 1, lambda x: all_of(_beside_inf(x, less)), "Whether x is finite.")
real = _lift("real", 1, lambda x: _parts(x)[0], "The real part.")
imag = _lift("imag", 1, lambda x: _parts(x)[1], "The imaginary part.")
conj = _lift("conj", 1, _conj, "The complex conjugate.")
angle = _lift("angle", 1, _angle, "The angle from the positive real axis, from -pi to pi.")
from_parts = _lift("from_parts", 2, _complex, "The complex number a + bj.")


def maximum(a: Any, b: Any, /) -> Any:
    """The greater operand, or NaN if either is. `topi.maximum` of two sizes is a size."""
    return ranges.maximum(a, b) if is_size(a) and is_size(b) else _maximum(a, b)


def minimum(a: Any, b: Any, /) -> Any:
    """The lesser operand, or NaN if either is. `topi.minimum` of two sizes is a size."""
    return ranges.minimum(a, b) if is_size(a) and is_size(b) else _minimum(a, b)


def clip(x: Any, min: Any = None, max: Any = None) -> Any:
    """`x` kept between the bounds that are given. If they cross, `max` wins."""
    if min is not None:
        x = apply(lambda a, b: _maximum(a, promotion.as_bound(b, a, upper=False)), (x, min))
    if max is not None:
        x = apply(lambda a, b: _minimum(a, promotion.as_bound(b, a, upper=True)), (x, max))
    return x


def _where(condition: Scalar, a: Scalar, b: Scalar) -> Scalar:
    dtype = promotion.common_dtype(a, b)
    return make("where", _truth(condition), *(promotion.convert(x, dtype) for x in (a, b)))


def where(condition: Any, a: Any, b: Any, /) -> Any:
    """`a` where `condition` holds, else `b`. A read in the branch not taken is never an error."""
    return apply(_where, (condition, a, b))


def cast(x: Any, dtype: Any) -> Any:
    """`x` as `dtype`. Integers wrap; float to integer saturates, and NaN gives 0.

    Complex to real keeps the real part, and warns as NumPy does.
    """
    target = as_dtype(dtype)

    def element(value: Scalar) -> Scalar:
        if is_complex(value.dtype) and not is_complex(target) and target != BOOL:
            message = f"a cast to {target} discards the imaginary part; take real or abs first"
            warnings.warn(message, np.exceptions.ComplexWarning, stacklevel=2)
        return scalar.cast(value, target)

    if isinstance(x, Tensor) and x.dtype == target and not x.type.weak:
        return x
    return apply(element, (x,))


def sign(x: Any, /, propagate_nan: bool = False) -> Any:
    """-1, 0 or 1 in the dtype of `x`. NaN gives 0, or NaN with `propagate_nan`."""

    def element(value: Scalar) -> Scalar:
        complexes.require_order("sign", value.dtype)
        one, zero = scalar.const(1, value.dtype), scalar.const(0, value.dtype)
        rest: Scalar = where(isnan(value), value, zero) if propagate_nan else zero
        rest = where(value > zero, one, rest)
        if value.dtype.kind not in "bu":  # Last, as Mesa makes -0 of the 0 in `where(c, -1, 0)`.
            rest = where(value < zero, -one, rest)
        return scalar.with_weak(rest, value.weak)

    return apply(element, (x,))


def in_float32(formula: Callable[[Scalar], Any], x: Scalar) -> Scalar:
    """`formula` of `x` as a float, worked out in float32 at least and rounded once."""
    dtype = exp(x).dtype
    result = formula(scalar.cast(x, dtypes.carry_dtype(dtype)))
    return scalar.with_weak(scalar.cast(result, dtype), x.weak)


def _sigmoid(x: Scalar) -> Any:
    x = scalar.cast(x, exp(x).dtype)
    tail = exp(where(x < 0, x, -x))
    return where(x < 0, tail, 1) / (1 + tail)


def _composed(name: str, formula: Callable[[Scalar], Any], doc: str) -> Callable[..., Any]:
    return _lift(name, 1, partial(in_float32, formula), doc)


_TAILS = "accurate in both tails"
rsqrt = _composed("rsqrt", lambda x: 1 / sqrt(x), "1 / sqrt(x).")
sigmoid = _lift("sigmoid", 1, _sigmoid, f"1 / (1 + exp(-x)), {_TAILS}.")
softplus = _composed("softplus", lambda x: logaddexp(x, 0), f"log(1 + exp(x)), {_TAILS}.")
log_sigmoid = _composed("log_sigmoid", lambda x: -logaddexp(-x, 0), f"log(sigmoid(x)), {_TAILS}.")
silu = _composed("silu", lambda x: x * _sigmoid(x), "x * sigmoid(x).")


def relu(x: Any, /) -> Any:
    """x where it is not negative, and else 0. The gradient at 0 is 0."""
    return apply(lambda v: where(v <= 0, scalar.const(0, v.dtype), v), (x,))


def gelu(x: Any, /) -> Any:
    """x times the standard normal distribution function of x."""
    return apply(partial(in_float32, lambda v: 0.5 * v * (1 + erf(v * 0.5**0.5))), (x,))
