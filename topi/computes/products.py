"""`matmul`: a library's, or in a step a sum of products."""

from typing import Any

import numpy as np

from topi.computes import maths
from topi.computes.maps import as_tensor, broadcast_shapes
from topi.computes.reduction import reduce
from topi.computes.views import expand_dims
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
    if trace.current().in_step:
        product = _sum_of_products(*operands)
    else:
        product = MatMul.of(_matmul, tuple(operands), (TensorType(shape, wide),)).output()
    result: Tensor = maths.cast(product, dtype)
    return result


def _sum_of_products(a: Tensor, b: Tensor) -> Any:
    if b.ndim == 1:
        return reduce(a * b, maths.add, 0, -1)
    if a.ndim == 1:
        return reduce(expand_dims(a, -1) * b, maths.add, 0, -2)
    return reduce(expand_dims(a, -1) * expand_dims(b, -3), maths.add, 0, -2)
