"""Elementwise functions, with NumPy's names. Each takes scalars, or tensors that broadcast."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from topi.computes.elementwise import complexes
from topi.computes.elementwise.maps import apply
from topi.computes.elementwise.promotion import (
    arithmetic,
    as_bound,
    bitwise,
    common_dtype,
    comparison,
    convert,
    floating,
    is_size,
)
from topi.ir import ranges, scalar
from topi.ir.dtypes import (
    BOOL,
    FLOAT32,
    as_dtype,
    complex_dtype,
    is_complex,
    is_float,
    is_half,
    part_dtype,
)
from topi.ir.scalar import Scalar, make
from topi.ir.tensor import Tensor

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


def _lift(name: str, arity: int, fn: Callable[..., Scalar]) -> Callable[..., Any]:
    def unary(x: Any, /) -> Any:
        return apply(fn, (x,))

    def binary(a: Any, b: Any, /) -> Any:
        return apply(fn, (a, b))

    lifted: Callable[..., Any] = unary if arity == 1 else binary
    lifted.__name__ = lifted.__qualname__ = name
    lifted.__doc__ = f"Elementwise `{name}`, on traced scalars or tensors."
    return lifted


def _arithmetic(op: str, on_bool: str | None, arity: int = 2) -> Callable[..., Any]:
    return _lift(op, arity, partial(arithmetic, op, on_bool))


def _floating(op: str, arity: int = 1) -> Callable[..., Any]:
    return _lift(op, arity, partial(floating, op))


def _bitwise(op: str, arity: int = 2) -> Callable[..., Any]:
    return _lift(op, arity, partial(bitwise, op))


def _logical(op: str, arity: int = 2) -> Callable[..., Any]:
    return _lift(
        f"logical_{op}", arity, lambda *xs: make(f"bitwise_{op}", *(_truth(x) for x in xs))
    )


def _rounding(op: str) -> Callable[..., Any]:
    return _lift(op, 1, lambda x: floating(op, x) if is_float(x.dtype) else x)


def _truth(x: Scalar) -> Scalar:
    return scalar.cast(x, BOOL)


def _reciprocal(x: Scalar) -> Any:
    return 1 / x if is_float(x.dtype) else arithmetic("multiply", "int8", x, abs(x) == 1)


def _parts(x: Scalar) -> list[Scalar]:
    pair = scalar.parts(x) if is_complex(x.dtype) else (x, scalar.const(0, x.dtype))
    return [scalar.with_weak(part, x.weak) for part in pair]


def _floats(x: Scalar) -> list[Scalar]:
    return _parts(x) if is_complex(x.dtype) else [x] * is_float(x.dtype)


def _complex(a: Scalar, b: Scalar) -> Scalar:
    dtype = complex_dtype(common_dtype(a, b))
    value = make("complex", *(scalar.cast(x, part_dtype(dtype)) for x in (a, b)), dtype=dtype)
    return scalar.with_weak(value, a.weak and b.weak)


def _angle(x: Scalar) -> Scalar:
    value = arctan2(imag(x), real(x))
    return scalar.with_weak(where(x == 0, stop_gradient(value), value), value.weak)


add = _arithmetic("add", "bitwise_or")
subtract = _arithmetic("subtract", None)
multiply = _arithmetic("multiply", "bitwise_and")
floor_divide = _arithmetic("floor_divide", "int8")
remainder = _arithmetic("remainder", "int8")
fmod = _arithmetic("fmod", "int8")
power = _arithmetic("power", "int8")
negative = _arithmetic("negative", None, 1)
positive = _lift("positive", 1, lambda x: x)
abs = _lift("abs", 1, lambda x: x if x.dtype.kind in "bu" else arithmetic("abs", None, x))
square = _lift("square", 1, lambda x: arithmetic("multiply", "int8", x, x))
reciprocal = _lift("reciprocal", 1, _reciprocal)
_maximum = _arithmetic("maximum", "bitwise_or")
_minimum = _arithmetic("minimum", "bitwise_and")

equal = _lift("equal", 2, partial(comparison, "equal"))
not_equal = _lift("not_equal", 2, partial(comparison, "not_equal"))
less = _lift("less", 2, partial(comparison, "less"))
less_equal = _lift("less_equal", 2, partial(comparison, "less_equal"))
greater = _lift("greater", 2, lambda a, b: comparison("less", b, a))
greater_equal = _lift("greater_equal", 2, lambda a, b: comparison("less_equal", b, a))

bitwise_and = _bitwise("bitwise_and")
bitwise_or = _bitwise("bitwise_or")
bitwise_xor = _bitwise("bitwise_xor")
bitwise_not = _bitwise("bitwise_not", 1)
left_shift = _bitwise("left_shift")
right_shift = _bitwise("right_shift")
logical_and, logical_or, logical_xor = _logical("and"), _logical("or"), _logical("xor")
logical_not = _logical("not", 1)

divide, copysign = _floating("divide", 2), _floating("copysign", 2)
logaddexp, arctan2 = _floating("logaddexp", 2), _floating("arctan2", 2)
sqrt, exp, expm1, erf = _floating("sqrt"), _floating("exp"), _floating("expm1"), _floating("erf")
log, log1p, log2, log10 = map(_floating, ("log", "log1p", "log2", "log10"))
sin, cos, tan, sinh, cosh, tanh = map(_floating, ("sin", "cos", "tan", "sinh", "cosh", "tanh"))
arcsin, arccos, arctan = map(_floating, ("arcsin", "arccos", "arctan"))
arcsinh, arccosh, arctanh = map(_floating, ("arcsinh", "arccosh", "arctanh"))
lgamma = _floating("lgamma")
floor, ceil, trunc, rint = (
    _rounding("floor"),
    _rounding("ceil"),
    _rounding("trunc"),
    _floating("rint"),
)

_INF = float("inf")
isnan = _lift("isnan", 1, lambda x: x != x if is_float(x.dtype) else scalar.FALSE)
isinf = _lift("isinf", 1, lambda x: scalar.any_of(abs(v) == _INF for v in _floats(x)))
isfinite = _lift("isfinite", 1, lambda x: scalar.all_of(abs(v) < _INF for v in _floats(x)))
real = _lift("real", 1, lambda x: _parts(x)[0])
imag = _lift("imag", 1, lambda x: _parts(x)[1])
conj = _lift("conj", 1, lambda x: _complex(real(x), -imag(x)) if is_complex(x.dtype) else x)
angle = _lift("angle", 1, _angle)
from_parts = _lift("from_parts", 2, _complex)


def _both_sizes(a: Any, b: Any) -> bool:
    return is_size(a) and is_size(b)


def maximum(a: Any, b: Any, /) -> Any:
    """The greater operand, or NaN if either is. Of two sizes, a size."""
    return ranges.maximum(a, b) if _both_sizes(a, b) else _maximum(a, b)


def minimum(a: Any, b: Any, /) -> Any:
    """The lesser operand, or NaN if either is. Of two sizes, a size."""
    return ranges.minimum(a, b) if _both_sizes(a, b) else _minimum(a, b)


def clip(x: Any, min: Any = None, max: Any = None) -> Any:
    """`x` kept between the bounds that are given. If they cross, `max` wins."""
    if min is not None:
        x = apply(lambda a, b: _maximum(a, as_bound(b, a, upper=False)), (x, min))
    if max is not None:
        x = apply(lambda a, b: _minimum(a, as_bound(b, a, upper=True)), (x, max))
    return x


def _where(condition: Scalar, a: Scalar, b: Scalar) -> Scalar:
    dtype = common_dtype(a, b)
    return make("where", _truth(condition), convert(a, dtype), convert(b, dtype))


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
    result = formula(scalar.cast(x, FLOAT32 if is_half(dtype) else dtype))
    return scalar.with_weak(scalar.cast(result, dtype), x.weak)


def rsqrt(x: Any, /) -> Any:
    """1 / sqrt(x)."""
    return apply(partial(in_float32, lambda v: 1 / sqrt(v)), (x,))


def _sigmoid(x: Scalar) -> Any:
    x = scalar.cast(x, exp(x).dtype)
    tail = exp(where(x < 0, x, -x))
    return where(x < 0, tail, 1) / (1 + tail)


def sigmoid(x: Any, /) -> Any:
    """1 / (1 + exp(-x)), accurate in both tails."""
    return apply(_sigmoid, (x,))


def softplus(x: Any, /) -> Any:
    """log(1 + exp(x)), accurate in both tails."""
    return apply(partial(in_float32, lambda v: logaddexp(v, 0)), (x,))


def silu(x: Any, /) -> Any:
    """x * sigmoid(x)."""
    return apply(partial(in_float32, lambda v: v * _sigmoid(v)), (x,))


def log_sigmoid(x: Any, /) -> Any:
    """log(sigmoid(x)), accurate in both tails."""
    return apply(partial(in_float32, lambda v: -logaddexp(-v, 0)), (x,))


def relu(x: Any, /) -> Any:
    """x where it is not negative, and else 0. The gradient at 0 is 0."""
    return apply(lambda v: where(v <= 0, scalar.const(0, v.dtype), v), (x,))


def gelu(x: Any, /) -> Any:
    """x times the standard normal distribution function of x."""
    return apply(partial(in_float32, lambda v: 0.5 * v * (1 + erf(v * 0.5**0.5))), (x,))


def stop_gradient(x: Any, /) -> Any:
    """x, as a constant through which no gradient flows."""
    return apply(lambda v: floating("stop_gradient", v) if is_float(v.dtype) else v, (x,))
