"""Operations on complex scalars, each spelled on the real and imaginary parts as it is traced.

Each branch of a formula is exact where it is taken, so its derivatives are right at every order.
"""

import math
from collections.abc import Callable
from typing import Any

from topi.errors import TypeInferenceError
from topi.ir import DType, Scalar, scalar
from topi.ir.dtypes import is_complex, part_dtype
from topi.ir.operators import call

Pair = tuple[Any, Any]

_ORDERED = ("less", "less_equal", "maximum", "minimum")
_MAX_MULTIPLIED = 100  # An integer power up to this is multiplied out, which is more accurate.


def operation(op: str, dtype: DType, *operands: Scalar) -> Scalar:
    """`op` of operands whose common dtype is the complex `dtype`."""
    if op in _ORDERED:
        require_order(op, dtype)
    if op not in _RULES:
        raise TypeInferenceError(f"{op}: expected real numbers, got {dtype}")
    part = part_dtype(dtype)
    pairs = [scalar.parts(scalar.cast(x, dtype)) for x in operands]
    result: Any
    if op in ("multiply", "divide") and not is_complex(operands[1].dtype):
        result = tuple(scalar.make(op, x, pairs[1][0]) for x in pairs[0])
    elif op == "multiply" and not is_complex(operands[0].dtype):
        result = tuple(scalar.make(op, pairs[0][0], x) for x in pairs[1])
    else:
        result = _RULES[op](*pairs)
    if not isinstance(result, tuple):
        return scalar.with_weak(result, False)
    return scalar.make("complex", *(scalar.cast(x, part) for x in result), dtype=dtype)


def require_order(name: str, *dtypes: DType) -> None:
    """Refuse complex operands of the function `name`, which compares them."""
    for dtype in filter(is_complex, dtypes):
        message = f"{name}: {dtype} has no order; compare its abs, real or imag instead"
        raise TypeInferenceError(message)


def _function(name: str) -> Callable[..., Any]:
    return lambda *operands: call(name, *operands)


where, isinf, copysign, arctan2 = map(_function, ("where", "isinf", "copysign", "arctan2"))
sqrt, exp, expm1, log, log1p = map(_function, ("sqrt", "exp", "expm1", "log", "log1p"))
sin, cos, tan, sinh, cosh, tanh = map(_function, ("sin", "cos", "tan", "sinh", "cosh", "tanh"))


def _is_zero(z: Pair) -> Any:
    return (z[0] == 0) & (z[1] == 0)


def _multiply(z: Pair, w: Pair) -> Pair:
    return z[0] * w[0] - z[1] * w[1], z[0] * w[1] + z[1] * w[0]


def _ordered(z: Pair) -> tuple[Any, Any, Any]:
    """Return (whether |real| >= |imag|, the part of larger magnitude, the other part) of `z`."""
    flat = abs(z[0]) >= abs(z[1])
    return flat, where(flat, z[0], z[1]), where(flat, z[1], z[0])


def _divide(z: Pair, w: Pair) -> Pair:
    """Divide by Smith's method, which squares nothing and so stays in range."""
    flat, large, small = _ordered(w)
    ratio = where(_is_zero(w), 0, small / large)
    scale = where(_is_zero(w), 0, large + small * ratio)
    a, b = where(flat, z[0], z[1]), where(flat, z[1], z[0])
    return (a + b * ratio) / scale, where(flat, b - a * ratio, a * ratio - b) / scale


def _polar(z: Pair) -> Pair:
    """(m, r) such that the squared magnitude is m * m * (1 + r), and r is at most 1."""
    _, large, small = _ordered(z)
    infinite = isinf(z[0]) | isinf(z[1])
    ratio = where(infinite | _is_zero(z), 0, small / large)
    return where(infinite, math.inf, abs(large)), ratio * ratio


def _abs(z: Pair) -> Any:
    size, square = _polar(z)
    return size * sqrt(1 + square)


def _log(z: Pair) -> Pair:
    size, square = _polar(z)
    return log(size) + 0.5 * log1p(square), arctan2(z[1], z[0])


def _times(large: Any, factor: Any) -> Any:
    """`large * factor`, but 0 and not NaN where `large` has overflowed and `factor` is 0."""
    return where(isinf(large) & (factor == 0), factor, large * factor)


def _exp(z: Pair) -> Pair:
    return exp(z[0]) * cos(z[1]), _times(exp(z[0]), sin(z[1]))


def _expm1(z: Pair) -> Pair:
    half = sin(0.5 * z[1])
    (real, imag), near = _exp(z), expm1(z[0]) * cos(z[1]) - 2 * half * half
    return where(z[0] < -1, real - 1, near), imag  # Far to the left, the slopes of `near` cancel.


def _sqrt(z: Pair) -> Pair:
    (a, b), (size, square) = z, _polar(z)
    left, sign = a < 0, copysign(1, b)
    share = where(isinf(size), 1, where(left, -a, a) / size)
    root = where(_is_zero(z), 0, sqrt(size) * sqrt(0.5 * (sqrt(1 + square) + share)))
    other = where(_is_zero(z) | isinf(b), b, b / (2 * root))
    return where(left, sign * other, root), where(left, sign * root, other)


def _power(z: Pair, w: Pair) -> Pair:
    one = scalar.const(1, z[0].dtype), scalar.const(0, z[0].dtype)
    n = complex(w[0].value, w[1].value) if w[0].op == w[1].op == "const" else math.nan
    if not n.imag and n.real.is_integer() and abs(n) <= _MAX_MULTIPLIED:
        product = z if n else one
        for bit in f"{abs(int(n.real)):b}"[1:]:
            product = _multiply(product, product)
            product = _multiply(product, z) if bit == "1" else product
        return _divide(one, product) if n.real < 0 else product
    real, imag = _exp(_multiply(w, _log(z)))
    plain = _is_zero(z) & (_is_zero(w) | (w[0] > 0))
    return where(plain, _is_zero(w), real), where(plain, 0, imag)


def _tanh(z: Pair) -> Pair:
    along, across = tanh(z[0]), tan(z[1])
    scale = 1 + (along * across) ** 2
    return along * (1 + across * across) / scale, across / cosh(z[0]) / cosh(z[0]) / scale


_RULES: dict[str, Callable[..., Any]] = {
    "add": lambda z, w: (z[0] + w[0], z[1] + w[1]),
    "subtract": lambda z, w: (z[0] - w[0], z[1] - w[1]),
    "negative": lambda z: (-z[0], -z[1]),
    "multiply": _multiply,
    "divide": _divide,
    "power": _power,
    "equal": lambda z, w: (z[0] == w[0]) & (z[1] == w[1]),
    "not_equal": lambda z, w: (z[0] != w[0]) | (z[1] != w[1]),
    "abs": _abs,
    "sqrt": _sqrt,
    "exp": _exp,
    "expm1": _expm1,
    "log": _log,
    "sin": lambda z: (_times(cosh(z[1]), sin(z[0])), cos(z[0]) * sinh(z[1])),
    "cos": lambda z: (cos(z[0]) * cosh(z[1]), -_times(sinh(z[1]), sin(z[0]))),
    "sinh": lambda z: (sinh(z[0]) * cos(z[1]), _times(cosh(z[0]), sin(z[1]))),
    "cosh": lambda z: (cosh(z[0]) * cos(z[1]), _times(sinh(z[0]), sin(z[1]))),
    "tanh": _tanh,
    "stop_gradient": lambda z: tuple(scalar.make("stop_gradient", x) for x in z),
}
