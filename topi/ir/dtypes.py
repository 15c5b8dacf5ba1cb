"""The dtypes, and NumPy 2's rule for combining them."""

from collections.abc import Iterable
from functools import cache
from typing import Any, TypeAlias

import numpy as np

from topi.errors import TypeInferenceError

DType: TypeAlias = np.dtype[Any]

# The real dtypes. A kernel holds no other.
NAMES = (
    "bool",
    *("int8", "int16", "int32", "int64"),
    *("uint8", "uint16", "uint32", "uint64"),
    *("float16", "bfloat16", "float32", "float64"),
)
ALL_NAMES = (*NAMES, "complex64", "complex128")

BOOL: DType = np.dtype("bool")
INT32: DType = np.dtype("int32")
INT64: DType = np.dtype("int64")
UINT8: DType = np.dtype("uint8")
UINT16: DType = np.dtype("uint16")
UINT32: DType = np.dtype("uint32")
UINT64: DType = np.dtype("uint64")
FLOAT16: DType = np.dtype("float16")
FLOAT32: DType = np.dtype("float32")
FLOAT64: DType = np.dtype("float64")
COMPLEX64: DType = np.dtype("complex64")
COMPLEX128: DType = np.dtype("complex128")

# Python's numbers, other than bool. They take the dtype that they meet.
WEAK = (int, float, complex)


def as_dtype(value: Any) -> DType:
    """The supported dtype, in native byte order, that `value` names."""
    if isinstance(value, np.dtype) and value in _KNOWN:
        return _KNOWN[value]
    if type(value).__module__ == "torch":
        value = str(value).removeprefix("torch.")
    if isinstance(value, str) and value == "bfloat16":
        import ml_dtypes  # Slow to import, so only bfloat16 users pay.

        value = ml_dtypes.bfloat16
    try:
        dtype = None if value is None else np.dtype(value)
    except (TypeError, ValueError, SyntaxError):
        dtype = None
    if dtype is None or not (dtype in _KNOWN or dtype.name in ALL_NAMES):
        came = repr(value) if dtype is None else dtype
        raise TypeInferenceError(f"expected one of the dtypes {', '.join(ALL_NAMES)}, got {came}")
    return _KNOWN[dtype] if dtype in _KNOWN else _KNOWN.setdefault(dtype, np.dtype(dtype.name))


_KNOWN: dict[DType, DType] = {}


def is_native(dtype: DType) -> bool:
    """Whether `dtype` is supported and in native byte order. False until `as_dtype` has met it."""
    return _KNOWN.get(dtype) is dtype


@cache
def kind(dtype: DType) -> str:
    """One of "b", "i", "u", "f" and "c". Unlike `dtype.kind`, this calls bfloat16 a float."""
    return dtype.kind if dtype.kind in "biuc" else "f"


def is_float(dtype: DType) -> bool:
    """Whether `dtype` is a real or a complex float, whose values round and have gradients."""
    return kind(dtype) in "fc"


def is_complex(dtype: DType) -> bool:
    return dtype.kind == "c"


def part_dtype(dtype: DType) -> DType:
    """The dtype of the real and imaginary parts of `dtype`. For a real dtype, that is itself."""
    return {COMPLEX64: FLOAT32, COMPLEX128: FLOAT64}.get(dtype, dtype)


def float_dtype(dtype: DType) -> DType:
    """The dtype of a mean or the like of `dtype`: itself if it is a float, and else float64."""
    return dtype if is_float(dtype) else FLOAT64


def doubled(dtype: DType) -> DType:
    """The widest float of the kind of `dtype`: complex128, or else float64."""
    return COMPLEX128 if is_complex(dtype) else FLOAT64


def is_integer(dtype: DType) -> bool:
    return dtype.kind in "iu"


def is_half(dtype: DType) -> bool:
    """Whether `dtype` is float16 or bfloat16."""
    return dtype.itemsize == 2 and is_float(dtype)


def carry_dtype(dtype: DType) -> DType:
    """The dtype in which values of `dtype` are worked on and carried: float32 for 16-bit floats."""
    return FLOAT32 if is_half(dtype) else dtype


def lowest(dtype: DType) -> Any:
    """The least value of `dtype`: the identity of `maximum`."""
    if is_float(dtype):
        return -np.inf
    return np.iinfo(dtype).min if is_integer(dtype) else False


def highest(dtype: DType) -> Any:
    """The greatest value of `dtype`: the identity of `minimum`."""
    if is_float(dtype):
        return np.inf
    return np.iinfo(dtype).max if is_integer(dtype) else True


def promote(operands: Iterable[tuple[DType, bool]]) -> tuple[DType, bool]:
    """The common (dtype, weak) of (dtype, weak) pairs. A weak value counts only by its kind."""
    pairs = list(operands)
    strong = frozenset(dtype for dtype, weak in pairs if not weak)
    weak_rank = max((_RANK[kind(dtype)] for dtype, weak in pairs if weak), default=0)
    if strong:
        common = _common(strong)
        if _RANK[kind(common)] >= weak_rank:
            return common, False
        if is_float(common):
            return _common(frozenset([common, COMPLEX64])), False
    return (BOOL, INT64, FLOAT64, COMPLEX128)[weak_rank], not strong


_RANK = {"b": 0, "i": 1, "u": 1, "f": 2, "c": 3}


@cache
def _common(dtypes: frozenset[DType]) -> DType:
    # NumPy has no rule for bfloat16, so it promotes as float16 does, and the two meet in float32.
    halves = [dtype for dtype in dtypes if is_half(dtype)]
    others = [dtype for dtype in dtypes if not is_half(dtype)]
    common = np.result_type(*others, *(FLOAT16, FLOAT32)[: len(halves)])
    return halves[0] if common == FLOAT16 else common
