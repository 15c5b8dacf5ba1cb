"""`extern`: the way to a library or a hand-written kernel. `matmul` and `argsort` take it."""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, TypeVar

import numpy as np

from topi.computes import complexes, maths
from topi.computes.maps import as_tensor, broadcast_shapes, checked_shape
from topi.computes.reduction import reduce
from topi.computes.views import expand_dims, reshape
from topi.errors import TraceError, TypeInferenceError
from topi.ir import trace
from topi.ir.dtypes import FLOAT32, INT64, is_complex, is_float, is_half, promote
from topi.ir.stages import Extern
from topi.ir.tensor import Tensor
from topi.ir.types import TensorType, TupleType, as_axis

F = TypeVar("F", bound=Callable[..., Any])


def extern(fn: Callable[..., Any], inputs: Sequence[Any], out_types: Any) -> Any:
    """A stage that `fn(*inputs, *outs)` computes, on the target's own arrays.

    Those are NumPy's, or CuPy's on the current stream: C-contiguous, and no output overlaps
    anything. `fn` fills every output and writes no input. One `TensorType` gives a tensor, and a
    sequence of them a tuple.
    """
    if not callable(fn):
        raise TraceError(f"fn: expected a function, got {fn!r}")
    if not isinstance(inputs, tuple | list):
        raise TraceError(f"inputs: expected a list of tensors, got {inputs!r}")
    several = isinstance(out_types, TupleType | tuple | list)
    types = getattr(out_types, "fields", out_types) if several else [out_types]
    if not types or not all(isinstance(type_, TensorType) for type_ in types):
        raise TraceError(f"out_types: expected a TensorType or several, got {out_types!r}")
    checked = tuple(TensorType(checked_shape(t.shape), t.dtype) for t in types)
    outputs = Extern.of(fn, tuple(map(as_tensor, inputs)), checked).outputs
    return outputs if several else outputs[0]


def batching(fn: F) -> F:
    """Mark an extern's `fn` as right for operands and outputs that all have more leading axes."""
    fn.batches = True  # type: ignore[attr-defined]
    return fn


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
        product = extern(_matmul, operands, TensorType(shape, wide))
    result: Tensor = maths.cast(product, dtype)
    return result


def _sum_of_products(a: Tensor, b: Tensor) -> Any:
    if b.ndim == 1:
        return reduce(a * b, maths.add, 0, -1)
    if a.ndim == 1:
        return reduce(expand_dims(a, -1) * b, maths.add, 0, -2)
    return reduce(expand_dims(a, -1) * expand_dims(b, -3), maths.add, 0, -2)


@cache
def _sorter(axis: int) -> Callable[[Any, Any], None]:
    @batching
    def argsort(keys: Any, out: Any) -> None:
        out[...] = np.argsort(keys, axis=axis, kind="stable")  # NumPy hands CuPy arrays to CuPy.

    return argsort


def argsort(x: Any, axis: int | None = -1) -> Tensor:
    """The int64 positions that sort `x` along `axis`, or flattened. Stable, with NaN last."""
    keys = as_tensor(x)
    if is_complex(keys.dtype):
        raise complexes.refusal("argsort", keys.dtype)
    keys = reshape(keys, keys.size) if axis is None else keys
    keys = maths.cast(keys, FLOAT32) if is_half(keys.dtype) else keys
    if is_float(keys.dtype) and trace.current().kind == "cuda":
        # CuPy's radix sort goes by the bits, and would put a NaN with its sign set before -inf.
        keys = maths.where(maths.isnan(keys), math.nan, maths.where(keys == 0, 0, keys))
    sorter = _sorter(as_axis(axis or 0, keys.ndim) - keys.ndim)
    order: Tensor = extern(sorter, [keys], TensorType(keys.shape, INT64))
    return order
