"""`reduce`, and NumPy's reductions on it."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from topi.computes import cores, maths
from topi.computes.carry import carry_dtype
from topi.computes.maps import as_tensor, broadcast_together, mapped
from topi.computes.monoid import Monoid
from topi.computes.views import expand_dims, without
from topi.ir import ranges, scalar, sizes, trace
from topi.ir.dtypes import FLOAT64, INT64, UINT64, as_dtype, is_float
from topi.ir.stages import Reduce
from topi.ir.tensor import Tensor
from topi.ir.types import as_axes, as_axis
from topi.util import trees

Axis: TypeAlias = int | Sequence[int] | None


def reduce(
    data: Any,
    binop: Callable[[Any, Any], Any],
    identity: Any,
    axis: Axis = None,
    dtype: Any = None,
    keepdims: bool = False,
    *,
    loop_ndim: int | None = None,
) -> Any:
    """Combine `data` (a tensor or a tuple) over `axis`: one, several, or None for all.

    `binop`, `identity`, `dtype` and `loop_ndim` are as in `scanop`, and elements meet in row-major
    order. With `identity=None`, an empty axis is an error.
    """
    if loop_ndim is not None:
        return cores.reduce(data, binop, identity, axis, dtype, keepdims, loop_ndim)
    monoid = Monoid.trace(data, binop, dtype)
    elements = broadcast_together(monoid.carried(trees.leaves(data)))
    shape = elements[0].shape
    axes = tuple(sorted(as_axes(axis, len(shape))))
    if identity is None:
        for k in axes:
            trace.require(
                1, "<=", shape[k], f"axis {k} is empty, and this reduction has no identity"
            )
    start = monoid.identity(0 if identity is None else identity, without(shape, axes))
    results = Reduce.of(
        elements=elements,
        axes=axes,
        reverse=False,
        start=start,
        update=monoid.update,
        dtypes=monoid.dtypes,
        seeded=False,
        products=monoid.products,
    ).outputs
    kept = [expand_dims(x, axes) if keepdims else x for x in results]
    return trees.unflatten(monoid.structure, kept)


def _accumulator(x: Any, dtype: Any) -> Any:
    own = as_tensor(x).dtype
    if dtype is not None or is_float(own):
        return dtype
    return UINT64 if own.kind == "u" else INT64


def sum(x: Any, axis: Axis = None, dtype: Any = None, keepdims: bool = False) -> Any:
    """The sum. Integers and bools are summed in 64 bits, and floats carry float64."""
    return reduce(as_tensor(x), maths.add, 0, axis, _accumulator(x, dtype), keepdims)


def prod(x: Any, axis: Axis = None, dtype: Any = None, keepdims: bool = False) -> Any:
    """The product, with the dtypes of `sum`."""
    return reduce(as_tensor(x), maths.multiply, 1, axis, _accumulator(x, dtype), keepdims)


def max(x: Any, axis: Axis = None, keepdims: bool = False) -> Any:
    """The greatest element, or NaN if there is one. An empty axis is an error."""
    return reduce(as_tensor(x), maths.maximum, None, axis, None, keepdims)


def min(x: Any, axis: Axis = None, keepdims: bool = False) -> Any:
    """The least element, or NaN if there is one. An empty axis is an error."""
    return reduce(as_tensor(x), maths.minimum, None, axis, None, keepdims)


def mean(x: Any, axis: Axis = None, dtype: Any = None, keepdims: bool = False) -> Any:
    """The mean, worked out in float64. Integers give float64, and an empty axis NaN."""
    tensor = as_tensor(x)
    default = tensor.dtype if is_float(tensor.dtype) else FLOAT64
    count = sizes.product(tensor.shape[k] for k in as_axes(axis, tensor.ndim))
    wide = carry_dtype(default) if trace.current().in_step else FLOAT64
    result = sum(tensor, axis, wide, keepdims) / count
    return maths.cast(result, default if dtype is None else as_dtype(dtype))


def _arg_extreme(x: Any, axis: int | None, keepdims: bool, beats: Callable[..., Any]) -> Any:
    tensor: Tensor = as_tensor(x)
    shape = tensor.shape
    along = None if axis is None else as_axis(axis, tensor.ndim)
    positions = mapped(
        shape, lambda at: scalar.of_size(ranges.ravel(at, shape) if along is None else at[along])
    )

    def first_best(early: Any, late: Any) -> Any:
        keep = beats(early[0], late[0]) | maths.isnan(early[0])
        return maths.where(keep, early[0], late[0]), maths.where(keep, early[1], late[1])

    return reduce((tensor, positions), first_best, None, along, None, keepdims)[1]


def argmax(x: Any, axis: int | None = None, keepdims: bool = False) -> Any:
    """The int64 position of the first greatest element, or of the first NaN."""
    return _arg_extreme(x, axis, keepdims, maths.greater_equal)


def argmin(x: Any, axis: int | None = None, keepdims: bool = False) -> Any:
    """The int64 position of the first least element, or of the first NaN."""
    return _arg_extreme(x, axis, keepdims, maths.less_equal)
