"""`extern`, which calls a library or a hand-written kernel, and `argsort`, which uses it."""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, TypeVar

import numpy as np

from topi.computes.elementwise import complexes, maths
from topi.computes.elementwise.maps import as_tensor, checked_shape
from topi.computes.shapes.views import reshape
from topi.errors import TraceError
from topi.ir import trace
from topi.ir.dtypes import FLOAT32, INT64, is_float, is_half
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


def batchable(fn: F) -> F:
    """Mark an extern's `fn` as taking extra leading axes on all arrays, so vmap calls it once."""
    fn.batchable = True  # type: ignore[attr-defined]
    return fn


@cache
def _sorter(axis: int) -> Callable[[Any, Any], None]:
    @batchable
    def argsort(keys: Any, out: Any) -> None:
        out[...] = np.argsort(keys, axis=axis, kind="stable")  # NumPy hands CuPy arrays to CuPy.

    return argsort


def argsort(x: Any, axis: int | None = -1) -> Tensor:
    """The int64 positions that sort `x` along `axis`, or flattened. Stable, with NaN last."""
    keys = as_tensor(x)
    complexes.require_order("argsort", keys.dtype)
    keys = reshape(keys, keys.size) if axis is None else keys
    keys = maths.cast(keys, FLOAT32) if is_half(keys.dtype) else keys
    if is_float(keys.dtype) and trace.current().kind == "cuda":
        # CuPy's radix sort goes by the bits, and would put a NaN with its sign set before -inf.
        keys = maths.where(maths.isnan(keys), math.nan, maths.where(keys == 0, 0, keys))
    sorter = _sorter(as_axis(axis or 0, keys.ndim) - keys.ndim)
    order: Tensor = extern(sorter, [keys], TensorType(keys.shape, INT64))
    return order
