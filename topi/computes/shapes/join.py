"""Joining tensors end to end, or along a new axis."""

from collections.abc import Sequence
from typing import Any

from topi.computes.elementwise import maths
from topi.computes.elementwise.maps import as_tensor
from topi.computes.shapes.filling import full
from topi.computes.shapes.views import expand_dims, reshape
from topi.errors import TypeInferenceError
from topi.ir import Tensor, dtypes, sizes, trace
from topi.ir.stages import Concat
from topi.ir.types import as_axis


def concatenate(tensors: Sequence[Any], axis: int | None = 0) -> Tensor:
    """`tensors` end to end along `axis`, or flattened, in their common dtype."""
    pieces = _pieces(tensors)
    if axis is None:
        pieces = [reshape(x, x.size) for x in pieces]
    axis = as_axis(axis or 0, pieces[0].ndim)
    shape = _shared_shape(pieces, axis)
    shape[axis] = sizes.running_totals(x.shape[axis] for x in pieces)[-1]
    dtype = dtypes.promote((x.dtype, x.type.weak) for x in pieces)[0]
    cast = tuple(maths.cast(x, dtype) for x in pieces)
    return cast[0] if len(cast) == 1 else Concat.of(cast, axis, tuple(shape)).output()


def stack(tensors: Sequence[Any], axis: int = 0) -> Tensor:
    """`tensors`, which have one shape, along a new `axis`, in their common dtype."""
    pieces = _pieces(tensors)
    _shared_shape(pieces, None)
    dtype = dtypes.promote((x.dtype, x.type.weak) for x in pieces)[0]
    return concatenate([expand_dims(full(x.shape, x, dtype), axis) for x in pieces], axis)


def _pieces(tensors: Sequence[Any]) -> list[Tensor]:
    pieces = [as_tensor(x) for x in tensors]
    if not pieces:
        raise TypeInferenceError("tensors: expected at least one, got none")
    return pieces


def _shared_shape(pieces: Sequence[Tensor], axis: int | None) -> list[sizes.Dim]:
    """The shape that `pieces` must all have, other than on `axis`."""
    shape = list(pieces[0].shape)
    for number, piece in enumerate(pieces):
        if piece.ndim != len(shape):
            message = f"tensors[{number}]: expected rank {len(shape)}, got {piece.ndim}"
            raise TypeInferenceError(message)
        for k, n in enumerate(piece.shape):
            if k != axis:
                message = f"tensors[{number}]: expected size {{}} on axis {k}, got {{}}"
                trace.require(shape[k], "==", n, message)
                shape[k] = n if isinstance(n, int) else shape[k]
    return shape
