"""The dtypes of a loop's state: what it is given back in, and what it is carried in."""

from topi.ir.dtypes import FLOAT32, DType, is_float, is_half, promote
from topi.ir.scalar import Scalar


def carry_dtype(dtype: DType) -> DType:
    """What a state of `dtype` is held in between steps: float32 for a 16-bit float."""
    return FLOAT32 if is_half(dtype) else dtype


def promoted(dtype: DType, given: Scalar) -> DType:
    """The dtype of a state that began as integers or bools, is now `dtype`, and gets `given`."""
    if not is_float(given.dtype) or given.dtype == carry_dtype(dtype):
        return dtype
    return promote([(dtype, False), (given.dtype, given.weak)])[0]
