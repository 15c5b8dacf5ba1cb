"""What each scalar operation means, said in NumPy. For the generic target, and for folding."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from topi.ir.dtypes import FLOAT32, DType, is_float, is_half, is_integer

COMPARISONS = frozenset({"less", "less_equal", "equal", "not_equal"})

# Not correctly rounded, so their last bits differ from target to target.
TRANSCENDENTAL = {
    *("exp", "expm1", "log", "log1p", "log2", "log10", "logaddexp", "power", "erf"),
    *("sin", "cos", "tan", "arcsin", "arccos", "arctan", "arctan2"),
    *("sinh", "cosh", "tanh", "arcsinh", "arccosh", "arctanh", "lgamma"),
}


def convert(x: Any, dtype: DType) -> Any:
    """`x` as `dtype`. Integers wrap; float to integer saturates, and NaN gives 0."""
    x = np.asarray(x)
    if is_half(x.dtype):
        x = x.astype(FLOAT32)
    if is_float(x.dtype) and is_integer(dtype):
        info = np.iinfo(dtype)
        above = x >= float(info.max + 1)
        inside = np.where(above | np.isnan(x), 0, np.maximum(x, float(info.min)))
        return np.where(above, dtype.type(info.max), inside.astype(dtype))
    if dtype.name == "bfloat16":
        x = x.astype(FLOAT32)
    return x.astype(dtype)


def _power(x: Any, y: Any) -> Any:
    if x.dtype.kind != "i":
        return np.power(x, y)
    # NumPy refuses negative exponents. Here they truncate, as in PyTorch.
    truncated = np.where(np.abs(x) == 1, np.power(x, y & 1), 0)
    return np.where(y < 0, truncated, np.power(x, y * (y > 0)))


def _lgamma(x: float) -> float:
    try:
        return math.lgamma(x)
    except (ValueError, OverflowError):  # At a pole, or past the greatest float.
        return math.inf


_SPECIAL: dict[str, Callable[..., Any]] = {
    "power": _power,
    # Of 0.0 and -0.0 the second wins. NumPy's own choice depends on the processor.
    "maximum": lambda a, b: np.where((a > b) | (a != a), a, b),
    "minimum": lambda a, b: np.where((a < b) | (a != a), a, b),
    "erf": np.vectorize(math.erf, otypes=[float]),
    "lgamma": np.vectorize(_lgamma, otypes=[float]),
    "stop_gradient": np.asarray,
    "multiply_add": lambda a, b, c: a * b + c,
    "index_divide": lambda x, divisor, magic, shift: np.floor_divide(x, divisor),
    "shl": np.left_shift,  # This and the rest occur only in legalized kernels.
    "shr": np.right_shift,
    "rem": np.fmod,
    "quot": lambda a, b: (a - np.fmod(a, b)) // b,
    "from_float16": lambda bits: bits.view("float16"),
    "to_float16": lambda x: x.astype("float16").view("uint16"),
}


def function(op: str, operand: DType, result: DType) -> Callable[..., Any]:
    """The NumPy function for `op`. Call it under `np.errstate(all="ignore")`."""
    if op == "cast":
        return lambda x: convert(x, result)
    if op == "bitcast":
        return lambda x: x.view(result)
    if op == "where":
        return np.where
    plain: Callable[..., Any] = _SPECIAL.get(op) or getattr(np, op)
    if is_half(operand):
        return lambda *xs: plain(*(x.astype(FLOAT32) for x in xs)).astype(result)
    return (lambda *xs: plain(*xs).astype(result)) if op in _SPECIAL else plain
