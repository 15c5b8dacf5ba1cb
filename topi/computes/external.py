"""`extern`, which calls a library or a hand-written kernel, and a library's sort through it."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from topi.computes.elementwise.maps import as_tensor, checked_shape
from topi.computes.shapes.views import moveaxis
from topi.errors import TraceError
from topi.ir import INT64, Extern, Tensor, TensorType, TupleType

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


@batchable
def argsort(keys: Any, out: Any) -> None:
    out[...] = np.argsort(keys, axis=-1, kind="stable")  # NumPy hands CuPy arrays to CuPy.


def library_order(keys: Tensor, axis: int) -> Tensor:
    """The positions that sort the integers `keys` along `axis`, by a library's stable sort."""
    rows = moveaxis(keys, axis, -1)
    return moveaxis(extern(argsort, [rows], TensorType(rows.shape, INT64)), -1, axis)
