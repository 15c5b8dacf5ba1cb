"""`reduce`, and NumPy's reductions on it."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from topi.computes import core_folds, maths, modifiers, regrouped
from topi.computes.along import replaced
from topi.computes.carry import carry_dtype
from topi.computes.maps import as_tensor, broadcast_together, mapped
from topi.computes.monoid import Monoid
from topi.computes.paired import on_parts
from topi.computes.views import expand_dims, reshape, without
from topi.errors import TypeInferenceError
from topi.ir import dtypes, ranges, scalar, sizes, trace
from topi.ir.dtypes import FLOAT64, INT64, UINT64, as_dtype, is_float
from topi.ir.stages import Reduce
from topi.ir.tensor import Tensor
from topi.ir.types import as_axes, as_axis
from topi.util import trees

Axis: TypeAlias = int | Sequence[int] | None


@on_parts
def reduce(
    data: Any,
    binop: Callable[[Any, Any], Any],
    identity: Any,
    axis: Axis = None,
    dtype: Any = None,
    keepdims: bool = False,
    *,
    loop_ndim: int | None = None,
    by: Any = None,
    num_groups: Any = None,
    associative: bool | None = None,
) -> Any:
    """Combine `data` (a tensor or a tuple) over `axis`: one, several, or None for all.

    `binop`, `identity`, `dtype`, `loop_ndim` and `associative` are as in `scanop`, and elements
    meet in row-major order. With `identity=None`, an empty axis is an error.

    With the keys `by`, as in `scanop`, the one `axis` stays, with a total for each key from 0 up to
    `num_groups`. An empty group gets the identity. A negative key drops its element, and one that
    is too large raises `BoundsError`.
    """
    if by is not None or num_groups is not None:
        if identity is None and by is not None:
            raise TypeInferenceError("identity: with by= one is needed, as a group may be empty")
        if loop_ndim is not None:
            options = (dtype, keepdims, loop_ndim, by, num_groups)
            return core_folds.reduce_by(data, binop, identity, axis, *options)
        return _reduce_by(data, binop, identity, axis, dtype, keepdims, by, num_groups, associative)
    if loop_ndim is not None:
        return core_folds.reduce(data, binop, identity, axis, dtype, keepdims, loop_ndim)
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
        why_in_order=monoid.probed(associative, elements).why_in_order,
    ).outputs
    kept = [expand_dims(x, axes) if keepdims else x for x in results]
    return trees.unflatten(monoid.structure, kept)


def _reduce_by(
    data: Any,
    binop: Any,
    identity: Any,
    axis: Axis,
    dtype: Any,
    keepdims: bool,
    by: Any,
    count: Any,
    associative: bool | None,
) -> Any:
    monoid = Monoid.trace(data, binop, dtype)
    elements = broadcast_together(monoid.carried(trees.leaves(data)))
    monoid = monoid.probed(associative, elements)
    along, keys, count = modifiers.of_reduction(elements[0].shape, axis, keepdims, by, count)
    value = [reshape(x, x.size) if along is None else x for x in elements]
    start = monoid.identity(identity, replaced(value[0].shape, along or 0, count))
    totals = regrouped.reduce(monoid.algebra, value, start, along or 0, keys, seeded=False)
    return trees.unflatten(monoid.structure, map(maths.cast, totals, monoid.dtypes))


def _accumulator(x: Any, dtype: Any) -> Any:
    own = as_tensor(x).dtype
    if dtype is not None or is_float(own):
        return dtype
    return UINT64 if own.kind == "u" else INT64


def sum(
    x: Any,
    axis: Axis = None,
    dtype: Any = None,
    keepdims: bool = False,
    *,
    by: Any = None,
    num_groups: Any = None,
) -> Any:
    """The sum. Integers and bools are summed in 64 bits, and floats carry float64."""
    return reduce(
        as_tensor(x),
        maths.add,
        0,
        axis,
        _accumulator(x, dtype),
        keepdims,
        by=by,
        num_groups=num_groups,
    )


def prod(
    x: Any,
    axis: Axis = None,
    dtype: Any = None,
    keepdims: bool = False,
    *,
    by: Any = None,
    num_groups: Any = None,
) -> Any:
    """The product, with the dtypes of `sum`."""
    return reduce(
        as_tensor(x),
        maths.multiply,
        1,
        axis,
        _accumulator(x, dtype),
        keepdims,
        by=by,
        num_groups=num_groups,
    )


def max(
    x: Any, axis: Axis = None, keepdims: bool = False, *, by: Any = None, num_groups: Any = None
) -> Any:
    """The greatest element, or NaN if there is one.

    An empty axis is an error, and an empty group gets the dtype's lowest value.
    """
    empty = None if by is None else dtypes.lowest
    return reduce(
        as_tensor(x), maths.maximum, empty, axis, None, keepdims, by=by, num_groups=num_groups
    )


def min(
    x: Any, axis: Axis = None, keepdims: bool = False, *, by: Any = None, num_groups: Any = None
) -> Any:
    """The least element, or NaN if there is one.

    An empty axis is an error, and an empty group gets the dtype's highest value.
    """
    empty = None if by is None else dtypes.highest
    return reduce(
        as_tensor(x), maths.minimum, empty, axis, None, keepdims, by=by, num_groups=num_groups
    )


def mean(
    x: Any,
    axis: Axis = None,
    dtype: Any = None,
    keepdims: bool = False,
    *,
    by: Any = None,
    num_groups: Any = None,
) -> Any:
    """The mean, worked out in float64. Integers give float64, and an empty axis or group NaN."""
    tensor = as_tensor(x)
    default = tensor.dtype if is_float(tensor.dtype) else FLOAT64
    wide = carry_dtype(default) if trace.current().in_step else dtypes.doubled(default)
    if by is None and num_groups is None:
        count = sizes.product(tensor.shape[k] for k in as_axes(axis, tensor.ndim))
        total = sum(tensor, axis, wide, keepdims)
    else:
        keyed = {"by": by, "num_groups": num_groups}
        total, count = reduce((tensor, 1), _add_pairs, 0, axis, (wide, INT64), keepdims, **keyed)
    result = total / count
    return maths.cast(result, default if dtype is None else as_dtype(dtype))


def _add_pairs(early: Any, late: Any) -> Any:
    return early[0] + late[0], early[1] + late[1]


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

    return reduce((tensor, positions), first_best, None, along, None, keepdims, associative=True)[1]


def argmax(x: Any, axis: int | None = None, keepdims: bool = False) -> Any:
    """The int64 position of the first greatest element, or of the first NaN."""
    return _arg_extreme(x, axis, keepdims, maths.greater_equal)


def argmin(x: Any, axis: int | None = None, keepdims: bool = False) -> Any:
    """The int64 position of the first least element, or of the first NaN."""
    return _arg_extreme(x, axis, keepdims, maths.less_equal)
