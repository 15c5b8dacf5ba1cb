"""`matmul`: a library's, or a sum of products where a kernel can run that."""

from collections.abc import Callable
from typing import Any

import numpy as np

from topi.computes.elementwise import maths
from topi.computes.elementwise.maps import apply, as_tensor, broadcast_shapes
from topi.computes.loops.reduction import reduce
from topi.computes.shapes.views import expand_dims, squeeze
from topi.errors import TypeInferenceError
from topi.ir import Scalar, Tensor, TensorType, scalar, trace
from topi.ir.dtypes import carry_dtype, is_complex, promote
from topi.ir.stages import MatMul


def _matmul(a: Any, b: Any, out: Any) -> None:
    if out.ndim and a.ndim > 1 and b.ndim > 1:
        np.matmul(a, b, out=out)
    else:
        out[...] = a @ b


def guarded_matmul(a: Any, b: Any, out: Any) -> None:
    """Write `a @ b` to `out`. If that holds a NaN, redo it without the terms with a zero factor."""
    with np.errstate(all="ignore"):
        _matmul(a, b, out)
        if np.isnan(np.vdot(out, out)):
            bad_a, bad_b = ((~np.isfinite(x)).astype("float32") for x in (a, b))
            some_a, some_b = ((x != 0).astype("float32") for x in (a, b))
            finite = np.where(bad_a, 0, a) @ np.where(bad_b, 0, b)
            out[...] = np.where(bad_a @ some_b + some_a @ bad_b, out, finite)


def matmul(a: Any, b: Any) -> Tensor:
    """NumPy's `matmul`. 16-bit floats are multiplied in float32.

    It is a sum of products that fuses with its neighbours. Outside of a step, NumPy or CuPy takes
    complex numbers, and every product on a target that has no tiled kernel, such as `generic`.
    """
    return product(a, b, by_library=False)


def product(a: Any, b: Any, by_library: bool, guarded: bool = False) -> Tensor:
    """Return `a @ b`. The options are those of a `MatMul`."""
    left, right = as_tensor(a), as_tensor(b)
    if not left.ndim or not right.ndim:
        raise TypeInferenceError(f"expected rank 1 or more, got {left.type} and {right.type}")
    shared = right.shape[-2 if right.ndim > 1 else 0]
    message = "expected equal inner sizes, got {} in a and {} in b"
    trace.require(left.shape[-1], "==", shared, message)
    batch = broadcast_shapes(left.shape[:-2], right.shape[:-2])
    shape = (*batch, *left.shape[-2:-1], *right.shape[1:][-1:])
    dtype = promote([(left.dtype, False), (right.dtype, False)])[0]
    wide = carry_dtype(dtype)
    operands, types = (left.astype(wide), right.astype(wide)), (TensorType(shape, wide),)
    fn = guarded_matmul if guarded else _matmul
    return MatMul.of(fn, operands, types, by_library, guarded).output().astype(dtype)


def as_sum(stage: MatMul) -> Tensor:
    """`stage` as a reduction. A vector counts as a matrix of one row or one column."""
    a, b = stage.operands
    rows = expand_dims(a, (0, -1) if a.ndim == 1 else -1)
    columns = expand_dims(b, (0, -1) if b.ndim == 1 else -3)
    totals = reduce(terms_of(stage)(rows, columns), maths.add, 0, -2)
    return squeeze(totals, [-2] * (a.ndim == 1) + [-1] * (b.ndim == 1))


def terms_of(stage: MatMul) -> Callable[[Tensor, Tensor], Any]:
    """The function that multiplies the factors of `stage`, element by element."""

    def guarded(a: Scalar, b: Scalar) -> Scalar:
        zero = scalar.const(0, a.dtype)
        vanishes = scalar.any_of(scalar.make("equal", zero, x) for x in (a, b))
        return scalar.make("where", vanishes, zero, a * b)

    def multiply(a: Tensor, b: Tensor) -> Any:
        return apply(guarded, [a, b]) if stage.guarded and not is_complex(a.dtype) else a * b

    return multiply
