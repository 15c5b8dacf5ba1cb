"""Slices, reshapes, transposes and gathers: maps that fuse into index arithmetic."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from topi.computes.elementwise import maps, maths
from topi.computes.elementwise.maps import as_tensor, broadcast_read, is_listed, mapped
from topi.errors import AxisError, BoundsError, TraceError, TypeInferenceError
from topi.ir import Dim, Map, Scalar, Size, Tensor, as_axes, hints, ranges, scalar, sizes, trace
from topi.ir.dtypes import FLOAT64, INT64, UINT64, is_integer

_MAX_MAPS = 12  # The most maps that are looked through, from an index back to an `arange`.


def listed(value: Any) -> list[Any]:
    """`value` as a list: its items if it is a sequence, and else `[value]`."""
    return list(value) if is_listed(value) else [value]


def reshape(x: Any, shape: Any) -> Tensor:
    """The elements of `x`, row-major, in `shape`. One size may be -1."""
    tensor = as_tensor(x)
    asked = listed(shape)
    holes = [k for k, n in enumerate(asked) if isinstance(n, int | np.integer) and n == -1]
    if len(holes) > 1:
        raise TypeInferenceError(f"shape: expected at most one -1, got {tuple(asked)}")
    dims = list(maps.checked_shape(1 if k in holes else n for k, n in enumerate(asked)))
    goal = str(tuple(asked)).replace("{", "{{").replace("}", "}}")
    if holes:
        known = sizes.product(dims)
        trace.require(1, "<=", known, f"the -1 in {goal} is ambiguous beside a size of 0")
        dims[holes[0]] = sizes.floordiv(tensor.size, known)
    new = tuple(dims)
    trace.require(tensor.size, "==", sizes.product(new), f"cannot reshape {{}} elements to {goal}")
    if sizes.same_shape(new, tensor.shape):
        return tensor
    offset = ranges.ravel(ranges.indices(new), new)
    source = ranges.unravel(offset, tensor.shape, ranges.extents_of(new))
    return Map.of(new, tensor.at(source)).output()


def transpose(x: Any, axes: Sequence[int] | None = None) -> Tensor:
    """`x` with its axes in the order `axes`, or reversed."""
    tensor = as_tensor(x)
    order = as_axes(None, tensor.ndim)[::-1] if axes is None else as_axes(axes, tensor.ndim)
    if len(order) != tensor.ndim:
        raise AxisError(f"axes: expected an order of {tensor.ndim} axes, got {axes}")
    if order == tuple(sorted(order)):
        return tensor
    shape, places = tuple(tensor.shape[k] for k in order), map(order.index, range(tensor.ndim))
    return mapped(shape, lambda at: tensor.at(tuple(at[k] for k in places)))


def moveaxis(x: Any, source: int | Sequence[int], destination: int | Sequence[int]) -> Tensor:
    """`x` with the axes `source` at the positions `destination`, and the others in their order."""
    tensor = as_tensor(x)
    moved, places = as_axes(source, tensor.ndim), as_axes(destination, tensor.ndim)
    if len(moved) != len(places):
        raise AxisError(f"destination: expected as many axes as source {source}, got {destination}")
    rest = without(range(tensor.ndim), moved)
    return transpose(tensor, spliced(rest, dict(zip(places, moved))))


def expand_dims(x: Any, axis: int | Sequence[int]) -> Tensor:
    """`x` with axes of length one at the positions `axis` of the result."""
    tensor = as_tensor(x)
    axes = axis if isinstance(axis, Sequence) else [axis]
    new = as_axes(axes, tensor.ndim + len(axes))
    shape = spliced(tensor.shape, dict.fromkeys(new, 1))
    return mapped(shape, lambda at: tensor.at(without(at, new)))


def squeeze(x: Any, axis: int | Sequence[int] | None = None) -> Tensor:
    """`x` without the length-one axes `axis`, or by default without all axes of length one."""
    tensor = as_tensor(x)
    axes = as_axes(axis, tensor.ndim)
    if axis is None:
        axes = tuple(k for k in axes if sizes.same(tensor.shape[k], 1))
        for n in without(tensor.shape, axes):
            trace.require(n, "!=", 1, "a size that is only 1 at run time needs an explicit axis")
    for k in axes:
        trace.require(tensor.shape[k], "==", 1, f"cannot squeeze axis {k}, of length {{}}")
    shape = without(tensor.shape, axes)
    return mapped(shape, lambda at: tensor.at(spliced(at, dict.fromkeys(axes, 0))))


def flip(x: Any, axis: int | Sequence[int] | None = None) -> Tensor:
    """`x` reversed along `axis`, or along every axis."""
    tensor = as_tensor(x)
    axes, shape = as_axes(axis, tensor.ndim), tensor.shape
    at = [shape[k] - 1 - i if k in axes else i for k, i in enumerate(ranges.indices(shape))]
    return Map.of(shape, tensor.at(tuple(at))).output()


def without(items: Sequence[Any], axes: Sequence[int]) -> tuple[Any, ...]:
    """Return `items` as a tuple, less those at the positions `axes`."""
    return tuple(x for k, x in enumerate(items) if k not in axes)


def spliced(items: Sequence[Any], new: Mapping[int, Any]) -> tuple[Any, ...]:
    """Undo `without`: a tuple with `new[k]` at each position k, and `items` at the others."""
    rest = iter(items)
    return tuple(new[k] if k in new else next(rest) for k in range(len(items) + len(new)))


def index(x: Tensor, key: Sequence[Any]) -> Any:
    """`x[key]`: a scalar if `key` is one scalar per axis, else a tensor as in NumPy."""
    items = list(key)
    if len(items) == x.ndim and all(map(_is_scalar, items)):
        return x.read(tuple(map(_position, items, x.shape)), "checked")
    used = sum(item is not None and item is not ... for item in items)
    if used > x.ndim or sum(item is ... for item in items) > 1:
        raise AxisError(f"expected at most {x.ndim} indices and one `...`, got {len(items)}")
    if any(isinstance(item, Scalar) and item.free for item in items):
        hint = "to reduce a row within a compute, index it with a topi.reduce_axis"
        raise TraceError(f"expected one scalar index for each of {x.ndim} axes: {hint}")
    at = next((k for k, item in enumerate(items) if item is ...), len(items))
    items[at:at] = [slice(None)] * (x.ndim - used)
    return _view(x, items)


def _is_scalar(item: Any) -> bool:
    is_0d = isinstance(item, Tensor) and not item.shape
    return is_0d or isinstance(item, int | np.integer | Size | Scalar)


def _position(item: Any, length: Dim) -> Any:
    """A scalar index as int64. A negative Python int counts from the end; a traced one does not."""
    if isinstance(item, int | np.integer) and not isinstance(item, bool) and item < 0:
        item = length + int(item)
    return as_index(maps.as_scalar(item))


def as_index(value: Any) -> Any:
    """Cast an integer scalar or tensor to int64, so that an index too large stays too large."""
    # NumPy makes an empty list float64, yet indexes by it.
    is_empty = value.dtype == FLOAT64 and any(sizes.same(n, 0) for n in value.shape)
    if not (is_integer(value.dtype) or is_empty):
        raise TypeInferenceError(
            f"expected an integer index, got {value.dtype}; topi.compact selects by a mask"
        )
    return maths.cast(maths.minimum(value, 2**63 - 1) if value.dtype == UINT64 else value, INT64)


def _view(x: Tensor, items: list[Any]) -> Tensor:
    """`x[items]`, where `items` has an int, a slice or an index tensor for each axis of `x`."""
    shape: list[Dim] = []
    plan: list[Any] = []  # Per axis of x: a position, an index tensor, or (axis, start, step).
    picked: list[int] = []  # Where in `items` the ints and tensors stand.
    first = 0  # Where in `shape` the first of them stands.
    for k, item in enumerate(items):
        if item is None:
            shape.append(1)
        elif isinstance(item, slice):
            start, step, length = slice_bounds(item, x.shape[len(plan)])
            plan.append((len(shape), start, step))
            shape.append(length)
        elif item is not ...:
            first = first if picked else len(shape)
            picked.append(k)
            plan.append(_pick(item, x.shape[len(plan)], len(plan)))
    gathers = [step for step in plan if isinstance(step, Tensor)]
    common = maps.broadcast_shapes(*(g.shape for g in gathers))
    if picked and picked[-1] - picked[0] >= len(picked):
        first = 0  # NumPy's rule: gathered axes that stand apart go to the front.

    dims = (*shape[:first], *common, *shape[first:])
    at = ranges.indices(dims)
    gathered, sliced = at[first : first + len(common)], at[:first] + at[first + len(common) :]

    def position(step: Any) -> Scalar:
        if isinstance(step, Tensor):
            return _looked_through(broadcast_read(step, gathered))
        return scalar.of_size(step[1] + step[2] * sliced[step[0]] if type(step) is tuple else step)

    body = x.read(tuple(map(position, plan)), "checked" if gathers else "unchecked")
    return Map.of(dims, body).output()


def _looked_through(x: Scalar) -> Scalar:
    """Rewrite `x` as a polynomial if it is arithmetic on `arange`s, and else return `x`."""
    found = x
    for _ in range(_MAX_MAPS):
        reads = (y for y in scalar.walk([found]) if y.op == "read")
        formulas: Any = {y: maps.formula_of(y) if y.mode == "unchecked" else None for y in reads}
        if any(formula is None for formula in formulas.values()):
            return x
        (found,) = scalar.replace([found], formulas)
    return found if found.op == "size" else x


def _pick(item: Any, length: Dim, axis: int) -> Dim | Tensor:
    """Check an int or tensor index, and count its negative positions from the end of the axis."""
    if isinstance(item, bool) or not isinstance(item, int | np.integer | Size):
        positions: Tensor = as_index(as_tensor(item))
        formula = scalar.as_size(_looked_through(positions.at(ranges.indices(positions.shape))))
        if formula is not None and ranges.nonnegative(formula):
            return positions
        wrapped: Tensor = maths.where(positions < 0, positions + length, positions)
        return wrapped
    asked = item if isinstance(item, Size) else int(item)
    position = length + asked if isinstance(asked, int) and asked < 0 else asked
    message = f"an index is out of range on axis {axis}: it needs length {{}}, got {{}}"
    trace.require(asked + 1 if position is asked else -asked, "<=", length, message, BoundsError)
    if position is asked:
        trace.require(0, "<=", position, "expected an index from {} up, got {}", BoundsError)
    return position


def slice_bounds(item: slice, n: Dim) -> tuple[Dim, int, Dim]:
    """Python's slicing as (start, step, length). `start` means nothing if the length is 0."""
    step = 1 if item.step is None else item.step
    if not isinstance(step, int | np.integer) or step == 0:
        raise TypeInferenceError(f"a slice's step is an int other than 0, got {step!r}")
    step = max(-(2**62), min(int(step), 2**62))
    low: Dim = 0 if step > 0 else -1
    high = n + low
    lower, upper = (item.start, item.stop) if step > 0 else (item.stop, item.start)
    low = low if lower is None else ranges.maximum(_bound(lower, n), low)
    high = high if upper is None else ranges.minimum(_bound(upper, n), high)
    length = sizes.floordiv(ranges.maximum(high - low, 0) + abs(step) - 1, abs(step))
    return low if step > 0 else high, step, length


def _bound(value: Any, n: Dim) -> Dim:
    if isinstance(value, int | np.integer):
        return max(int(value), -(2**62)) + n if value < 0 else min(int(value), 2**62)
    if not isinstance(value, Size):
        raise TypeInferenceError(f"a slice's bounds are ints or sizes, got {hints.no_size(value)}")
    return sizes.total((value, n * ranges.minimum(ranges.maximum(-value, 0), 1)))
