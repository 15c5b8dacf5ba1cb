"""`matmul`: a library's, or in a step a sum of products."""

from typing import Any

import numpy as np

from topi.computes.elementwise import maths
from topi.computes.elementwise.maps import as_tensor, broadcast_shapes
from topi.errors import TypeInferenceError
from topi.ir import trace
from topi.ir.dtypes import FLOAT32, is_half, promote
from topi.ir.stages import MatMul
from topi.ir.tensor import Tensor
from topi.ir.types import TensorType


def _matmul(a: Any, b: Any, out: Any) -> None:
    if out.ndim and a.ndim > 1 and b.ndim > 1:
        np.matmul(a, b, out=out)
    else:
        out[...] = a @ b


def matmul(a: Any, b: Any) -> Tensor:
    """NumPy's `matmul`, run by NumPy or CuPy. 16-bit floats are multiplied in float32.

    In a step with `loop_ndim` it is a sum of products within the loop's kernel.
    """
    left, right = as_tensor(a), as_tensor(b)
    if not left.ndim or not right.ndim:
        raise TypeInferenceError(f"expected rank 1 or more, got {left.type} and {right.type}")
    shared = right.shape[-2 if right.ndim > 1 else 0]
    trace.require(left.shape[-1], "==", shared, "expected equal inner sizes, got {} and {}")
    batch = broadcast_shapes(left.shape[:-2], right.shape[:-2])
    shape = (*batch, *left.shape[-2:-1], *right.shape[1:][-1:])
    dtype = promote([(left.dtype, False), (right.dtype, False)])[0]
    wide = FLOAT32 if is_half(dtype) else dtype
    operands = [maths.cast(x, wide) for x in (left, right)]
    product = MatMul.of(_matmul, tuple(operands), (TensorType(shape, wide),)).output()
    result: Tensor = maths.cast(product, dtype)
    return result
