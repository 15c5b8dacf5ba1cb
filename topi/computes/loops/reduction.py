"""`reduce`, and the reductions that are spelled with it, from `sum` to `logsumexp`."""

from collections.abc import Callable, Sequence
from math import inf
from typing import Any, TypeAlias

from topi.computes.elementwise import apply, as_tensor, mapped, maths
from topi.computes.loops import modifiers
from topi.computes.loops.carry import leafwise
from topi.computes.loops.monoid import Monoid
from topi.computes.loops.paired import on_parts
from topi.computes.shapes.along import flattened, replaced
from topi.computes.shapes.views import expand_dims, without
from topi.errors import TypeInferenceError
from topi.ir import DType, Loop, Scalar, Tensor, dtypes, ranges, scalar, sizes, trace
from topi.ir.dtypes import BOOL, FLOAT64, INT64, UINT64, float_dtype, is_complex, part_dtype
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
    monoid = Monoid.trace(data, binop, dtype, None, loop_ndim)
    shape, elements, keys = monoid.shape, monoid.elements, None
    if by is not None or num_groups is not None:
        if identity is None and by is not None:
            raise TypeInferenceError("identity: with by= one is needed, as a group may be empty")
        along, keys, count = modifiers.of_groups(shape, axis, by, num_groups)
        if along is None and keepdims and len(shape) > 1:
            raise TypeInferenceError("keepdims: with by= and no axis, the groups are the only axis")
        if along is None:
            elements, shape = flattened(elements, len(shape)), keys.shape
        axes: tuple[int, ...] = (along or 0,)
        keepdims = False
        start = monoid.identity(identity, replaced(shape, along or 0, count))
    else:
        axes = tuple(sorted(as_axes(axis, len(shape))))
        for k in axes if identity is None else ():
            message = f"axis {k} is empty, and this reduction has no identity"
            trace.require(1, "<=", shape[k], message)
        start = monoid.identity(0 if identity is None else identity, without(shape, axes))
    options: dict[str, Any] = {"keys": keys, "running": False, "dtypes": monoid.dtypes}
    results = monoid.probed(associative).loop(elements, axes, start, **options).outputs
    kept = (expand_dims(x, axes) if keepdims else x for x in results)
    return trees.unflatten(monoid.structure, kept)


def _accumulator(x: Tensor, dtype: Any) -> Any:
    if dtype is not None or dtypes.is_float(x.dtype):
        return dtype
    return UINT64 if x.dtype.kind == "u" else INT64


def sum(
    x: Any, axis: Axis = None, dtype: Any = None, keepdims: bool = False,
    *, by: Any = None, num_groups: Any = None,
) -> Any:  # fmt: skip
    """The sum. Integers and bools are summed in 64 bits, and floats carry float64."""
    dtype = _accumulator(x := as_tensor(x), dtype)
    return reduce(x, maths.add, 0, axis, dtype, keepdims, by=by, num_groups=num_groups)


def prod(
    x: Any, axis: Axis = None, dtype: Any = None, keepdims: bool = False,
    *, by: Any = None, num_groups: Any = None,
) -> Any:  # fmt: skip
    """The product over `axis`. Integers and bools are multiplied in 64 bits, floats in float64."""
    dtype = _accumulator(x := as_tensor(x), dtype)
    return reduce(x, maths.multiply, 1, axis, dtype, keepdims, by=by, num_groups=num_groups)


def max(
    x: Any, axis: Axis = None, keepdims: bool = False, *, by: Any = None, num_groups: Any = None
) -> Any:
    """The greatest element, or NaN if there is one.

    An empty axis is an error, and an empty group gets the dtype's lowest value.
    """
    x, empty = as_tensor(x), None if by is None else dtypes.lowest
    return reduce(x, maths.maximum, empty, axis, None, keepdims, by=by, num_groups=num_groups)


def min(
    x: Any, axis: Axis = None, keepdims: bool = False, *, by: Any = None, num_groups: Any = None
) -> Any:
    """The least element, or NaN if there is one.

    An empty axis is an error, and an empty group gets the dtype's highest value.
    """
    x, empty = as_tensor(x), None if by is None else dtypes.highest
    return reduce(x, maths.minimum, empty, axis, None, keepdims, by=by, num_groups=num_groups)


def mean(
    x: Any, axis: Axis = None, dtype: Any = None, keepdims: bool = False,
    *, by: Any = None, num_groups: Any = None,
) -> Any:  # fmt: skip
    """The mean, worked out in float64. Integers give float64, and an empty axis or group NaN."""
    x = as_tensor(x)
    default = float_dtype(x.dtype)
    wide = dtypes.doubled(default)
    if by is None and num_groups is None:
        count = sizes.product(x.shape[k] for k in as_axes(axis, x.ndim))
        total = _unrounded_sum(x, axis, wide, keepdims)
    else:
        adds, keys = leafwise(maths.add), {"by": by, "num_groups": num_groups}
        total, count = reduce((x, 1), adds, 0, axis, (wide, INT64), keepdims, **keys)
    return maths.cast(total / count, default if dtype is None else dtype)


def _unrounded_sum(x: Tensor, axis: Axis, wide: DType, keepdims: bool) -> Any:
    """Sum `x` into the dtype `wide`. For floats, return the float64 carry without rounding it."""
    stage = sum(x, axis).stage if dtypes.is_float(x.dtype) else None
    if not isinstance(stage, Loop):
        return sum(x, axis, wide, keepdims)
    total = stage.recombined(dtypes=(wide,)).output()
    return expand_dims(total, stage.axes) if keepdims else total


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


def _merged(early: Any, late: Any) -> Any:
    """The (count, mean, sum of squared deviations) of two samples together."""
    (n, mean, squares), (m, other, more) = early, late
    n, m = maths.stop_gradient(n), maths.stop_gradient(m)
    gap, share = other - mean, m / (n + m)
    return n + m, mean + gap * share, squares + more + gap * gap * (n * share)


def variance(
    x: Any, axis: Axis = None, dtype: Any = None, ddof: float = 0, keepdims: bool = False,
    *, by: Any = None, num_groups: Any = None,
) -> Any:  # fmt: skip
    """The mean squared deviation, over a count less `ddof`, as NumPy's `var`.

    It is worked out in float64 by merging (count, mean, squares), so a large mean costs no digits.
    """
    x, keys = as_tensor(x), {"by": by, "num_groups": num_groups}

    def of_reals(part: Tensor) -> Any:
        wide = maths.cast(part, FLOAT64)
        moments = (1.0, wide, maths.stop_gradient(wide - wide))  # An infinity makes it NaN.
        count, _, squares = reduce(moments, _merged, 0, axis, FLOAT64, keepdims, **keys)
        return squares / maths.maximum(maths.stop_gradient(count) - ddof, 0)

    result = of_reals(x.real) + of_reals(x.imag) if is_complex(x.dtype) else of_reals(x)
    return maths.cast(result, part_dtype(float_dtype(x.dtype)) if dtype is None else dtype)


def std(
    x: Any, axis: Axis = None, dtype: Any = None, ddof: float = 0, keepdims: bool = False,
    *, by: Any = None, num_groups: Any = None,
) -> Any:  # fmt: skip
    """The standard deviation: the square root of `variance`."""
    x = as_tensor(x)
    squared = variance(x, axis, FLOAT64, ddof, keepdims, by=by, num_groups=num_groups)
    # As for `abs`, the gradient at 0 is 0, where the root's own is infinite.
    root = maths.where(squared == 0, 0, maths.sqrt(maths.where(squared == 0, 1, squared)))
    return maths.cast(root, part_dtype(float_dtype(x.dtype)) if dtype is None else dtype)


def logsumexp(x: Any, axis: Axis = None, keepdims: bool = False) -> Any:
    """log(sum(exp(x))), without overflow. Integers give float64.

    Where every element is -inf, or there is none, it is -inf and its gradient is 0.
    """
    tensor = as_tensor(x)
    axes, dtype = as_axes(axis, tensor.ndim), float_dtype(tensor.dtype)
    wide = maths.cast(tensor, dtypes.carry_dtype(dtype))

    def shift(top: Scalar) -> Any:
        return maths.stop_gradient(maths.where(maths.isfinite(top), top, 0))

    def logarithm(total: Scalar, top: Scalar) -> Any:
        return maths.cast(maths.where(total == 0, -inf, maths.log(total) + shift(top)), dtype)

    top = reduce(wide, maths.maximum, -inf, axes)
    weights = apply(lambda v, top: maths.exp(v - shift(top)), (wide, expand_dims(top, axes)))
    result = apply(logarithm, (sum(weights, axes), top))
    return expand_dims(result, axes) if keepdims else result


def any(x: Any, axis: Axis = None, keepdims: bool = False) -> Any:
    """Whether some element is nonzero. NaN counts, and an empty axis gives False."""
    return reduce(as_tensor(x).astype(BOOL), maths.logical_or, False, axis, keepdims=keepdims)


def all(x: Any, axis: Axis = None, keepdims: bool = False) -> Any:
    """Whether every element is nonzero. NaN counts, and an empty axis gives True."""
    return reduce(as_tensor(x).astype(BOOL), maths.logical_and, True, axis, keepdims=keepdims)
