"""`compact`: the elements that a mask selects."""

from typing import Any

from topi.computes.elementwise import maths
from topi.computes.elementwise.maps import (
    as_scalar,
    as_tensor,
    broadcast_together,
    checked_shape,
    mapped,
)
from topi.computes.elementwise.promotion import convert
from topi.computes.loops.monoid import spread
from topi.computes.shapes.views import reshape
from topi.errors import TypeInferenceError
from topi.ir import scalar
from topi.ir.dtypes import BOOL
from topi.ir.stages import Compact
from topi.ir.tensor import Tensor
from topi.util import trees


def compact(mask: Any, data: Any, *, size: Any = None, fill_value: Any = 0) -> Any:
    """The elements of `data` (a tensor or a tuple) where `mask` holds, in row-major order.

    The results are 1-D and share one data-dependent length, which later stages can use. With `size`
    they have that length instead: cut short, or padded with `fill_value`.
    """
    if as_tensor(mask).dtype != BOOL:
        raise TypeInferenceError(f"mask: expected a bool tensor, got {as_tensor(mask).dtype}")
    structure = trees.structure(data)
    flat = [reshape(x, x.size) for x in broadcast_together([mask, *trees.leaves(data)])]
    capacity = None if size is None else checked_shape([size])[0]
    count, *columns = Compact.of(flat[0], tuple(flat[1:]), capacity).outputs
    if capacity is not None:
        fills = spread(fill_value, structure, "fill_value")
        columns = [_padded(x, count, fill) for x, fill in zip(columns, fills)]
    return trees.unflatten(structure, columns)


def _padded(column: Tensor, count: Tensor, fill_value: Any) -> Tensor:
    fill = convert(as_scalar(fill_value), column.dtype)
    return mapped(
        column.shape, lambda at: maths.where(scalar.of_size(at[0]) < count, column.at(at), fill)
    )
