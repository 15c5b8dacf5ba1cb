"""Bringing scalars to one dtype, as NumPy 2 does, before an operation on them is made."""

from typing import NamedTuple

import numpy as np

from topi.computes.elementwise import complexes
from topi.errors import RangeError, TypeInferenceError
from topi.ir import DType, Input, Scalar, dtypes, scalar, sizes, trace
from topi.ir.dtypes import BOOL, FLOAT64, INT64, UINT64, is_complex, is_float, is_integer

_INT8 = np.dtype("int8")


def common_dtype(*operands: Scalar) -> DType:
    return dtypes.promote((x.dtype, x.weak) for x in operands)[0]


class Fit(NamedTuple):
    """A check that a Python int fits `dtype`. `below` and `above` say which ends are checked."""

    dtype: DType
    below: bool = True
    above: bool = True


def convert(x: Scalar, dtype: DType) -> Scalar:
    """`x` as `dtype`. Unlike a cast, this refuses a Python int or a size that would wrap."""
    if _is_python_int(x) and is_integer(dtype) and dtype != x.dtype:
        _require(x, Fit(dtype))
    if is_complex(x.dtype) and not is_complex(dtype):
        raise TypeInferenceError(f"expected a value of {dtype}, got a complex one")
    return scalar.cast(x, dtype)


def as_bound(x: Scalar, bounded: Scalar, upper: bool) -> Scalar:
    """Convert `x` to a bound for `bounded`. A Python int past the dtype's range is clamped."""
    dtype = bounded.dtype
    if not _is_python_int(x) or bounded.weak or not is_integer(dtype) or dtype == x.dtype:
        return x
    _require(x, Fit(dtype, below=upper, above=not upper))
    limit = scalar.const((dtypes.highest if upper else dtypes.lowest)(dtype), dtype)
    beyond = comparison("less", limit, x) if upper else comparison("less", x, limit)
    return scalar.make("where", beyond, limit, scalar.cast(x, dtype))


def _is_python_int(x: Scalar) -> bool:
    return x.weak and is_integer(x.dtype)


def _require(x: Scalar, fit: Fit) -> None:
    """Require the Python int `x` to `fit`: a constant now, and a size or input at each call."""
    if x.op == "const":
        check_fits(int(x.value), fit)
    elif x.op == "size" and fit.above:
        message = f"the size {{}} does not fit {fit.dtype}; cast the other operand to a wider dtype"
        trace.require(x.dim, "<=", int(np.iinfo(fit.dtype).max), message, RangeError)
    elif x.op == "read" and isinstance(x.tensor.stage, Input):
        trace.current().fits.setdefault(x.tensor.stage.number, set()).add(fit)


def check_fits(value: int, fit: Fit) -> None:
    limits = np.iinfo(fit.dtype)
    if (fit.below and value < limits.min) or (fit.above and value > limits.max):
        raise RangeError(f"the Python int {value} does not fit {fit.dtype}")


def operation(op: str, dtype: DType, *operands: Scalar) -> Scalar:
    """Convert `operands` to `dtype` and apply `op`. The result is weak if every operand is."""
    if is_complex(dtype):
        result = complexes.operation(op, dtype, *operands)
    else:
        result = scalar.make(op, *(convert(x, dtype) for x in operands))
    return scalar.with_weak(result, all(x.weak for x in operands) and result.dtype != BOOL)


def arithmetic(op: str, on_bool: str | None, *operands: Scalar) -> Scalar:
    """Apply `op` in the common dtype. Bools use the op `on_bool`, become "int8", or else raise."""
    dtype = common_dtype(*operands)
    if dtype != BOOL:
        return operation(op, dtype, *operands)
    if on_bool is None:
        raise TypeInferenceError(f"{op}: expected numbers, got bool; use ^ or ~, or cast first")
    return operation(op, _INT8, *operands) if on_bool == "int8" else scalar.make(on_bool, *operands)


def floating(op: str, *operands: Scalar) -> Scalar:
    """Apply `op` in a float dtype. Integers become the narrowest float that holds them."""
    dtype = common_dtype(*operands)
    if not is_float(dtype):
        # Each widens on its own: int8 with uint8 is float16, though their sum is int16.
        narrow = [dtype] if any(x.weak for x in operands) else [x.dtype for x in operands]
        dtype = FLOAT64 if op == "divide" else np.result_type(dtypes.FLOAT16, *narrow)
    return operation(op, dtype, *operands)


def bitwise(op: str, *operands: Scalar) -> Scalar:
    if is_float(common_dtype(*operands)):
        came = " and ".join(str(x.dtype) for x in operands)
        raise TypeInferenceError(f"{op}: expected integers or bools, got {came}")
    return arithmetic(op, "int8" if op.endswith("shift") else op, *operands)


def comparison(op: str, a: Scalar, b: Scalar) -> Scalar:
    """Compare `a` and `b`. Integers compare by value, whatever their dtypes."""
    dtype = common_dtype(a, b)
    if is_complex(dtype):
        return operation(op, dtype, a, b)
    are_integers = is_integer(a.dtype) and is_integer(b.dtype)
    if not are_integers or (is_integer(dtype) and holds(dtype, a) and holds(dtype, b)):
        return scalar.make(op, scalar.cast(a, dtype), scalar.cast(b, dtype))
    if (a.dtype == UINT64) == (b.dtype == UINT64):
        dtype = a.dtype if a.dtype == UINT64 else INT64
        return scalar.make(op, scalar.cast(a, dtype), scalar.cast(b, dtype))
    signed = b if a.dtype == UINT64 else a
    negative = scalar.make("less", scalar.cast(signed, INT64), scalar.ZERO)
    if_negative = op == "not_equal" or (op != "equal" and signed is a)
    unsigned = scalar.make(op, scalar.cast(a, UINT64), scalar.cast(b, UINT64))
    return scalar.make("where", negative, scalar.const(if_negative, BOOL), unsigned)


def holds(dtype: DType, x: Scalar) -> bool:
    """Whether `dtype` is certain to hold the integer `x`."""
    if x.op == "const" and is_integer(dtype):
        return bool(np.iinfo(dtype).min <= int(x.value) <= np.iinfo(dtype).max)
    return bool(np.can_cast(x.dtype, dtype))


def is_size(x: object) -> bool:
    return isinstance(x, sizes.Size) or type(x) is int
