"""What a caller gives as `by=`, `num_groups=` and `window=`, checked and brought to one form."""

from collections.abc import Sequence
from typing import Any

from topi.computes.elementwise import maths
from topi.computes.elementwise.maps import as_tensor, broadcast_to, checked_size
from topi.computes.shapes import along
from topi.computes.shapes.views import as_index, expand_dims, reshape
from topi.errors import TypeInferenceError
from topi.ir import scalar, sizes, trace
from topi.ir.dtypes import BOOL, INT64, is_float, is_integer
from topi.ir.sizes import Dim, Shape, Size
from topi.ir.stages import Measure
from topi.ir.tensor import Tensor
from topi.ir.types import as_axis

_FACTORIZE = "pandas.factorize(keys)[0] gives integer codes for keys of any kind"
_SHORT = "window: expected a length of 1 or more"


def refuse(by: Any, window: Any, *, initial: Any, include_initial: bool, final: bool) -> None:
    """Raise for an option of `scanop` that has no meaning with keys or in a window."""
    if window is not None and initial is not None:
        raise TypeInferenceError(
            "initial: a window has no carry-in, as it forgets what came before; "
            "put the earlier elements in front of the data"
        )
    for name, given in (("include_initial", include_initial), ("return_final", final)):
        if given and (by is not None or window is not None):
            why = "a window has no one total" if by is None else "each key has its own total"
            raise TypeInferenceError(f"{name}: {why}; topi.reduce gives totals, also by key")


def of_scan(
    shape: Shape, axis: int | None, by: Any, window: Any
) -> tuple[Tensor | None, Dim | Tensor | None]:
    """The `keys` and the `lengths` of a scan whose loop axes are `shape`."""
    if by is None and window is None:
        return None, None
    axis = None if axis is None else as_axis(axis, len(shape))
    return (
        None if by is None else keys(by, shape, axis),
        None if window is None else lengths(window, shape, axis),
    )


def keys(by: Any, shape: Shape, axis: int | None) -> Tensor:
    """`by` in int64, with the axes of `shape`, or with one if `axis` is None."""
    return maths.cast(_fitted("by", _integers(by), shape, axis), INT64)  # type: ignore[no-any-return]


def of_reduction(
    shape: Shape, axis: Any, keepdims: bool, by: Any, num_groups: Any
) -> tuple[int | None, Tensor, Dim]:
    """The one axis of a reduction over `shape`, its `keys`, and the number of groups.

    Reading a key that is not below that number raises.
    """
    if by is None or num_groups is None:
        missing, given = ("by", "num_groups") if by is None else ("num_groups", "by")
        raise TypeInferenceError(
            f"{given}= needs {missing}=: in a reduction, each key is a position in the result"
        )
    count, given_keys = checked_size("num_groups", num_groups), _integers(by)
    index = as_index(maths.cast(given_keys, INT64) if given_keys.dtype == BOOL else given_keys)
    checked = along.provided(index < count, index, "by: a key is num_groups or more")
    axis = _one_axis(axis, len(shape), keepdims)
    return axis, _fitted("by", checked, shape, axis), count


def _one_axis(axis: Any, ndim: int, keepdims: bool) -> int | None:
    """The one axis of a reduction by keys, or None for the flattened data."""
    if isinstance(axis, Sequence):
        if len(axis) != 1:
            raise TypeInferenceError(
                f"axis: by= groups along one axis, or along all with None, got {tuple(axis)}"
            )
        (axis,) = axis
    if axis is None and keepdims and ndim > 1:
        raise TypeInferenceError("keepdims: with by= and no axis, the groups are the only axis")
    return None if axis is None else as_axis(axis, ndim)


def lengths(window: Any, shape: Shape, axis: int | None) -> Dim | Tensor:
    """`window` as a size, as a 0-d int64 tensor, or as int64 lengths in the form of `keys`."""
    given = as_tensor(window)
    if not is_integer(given.dtype):
        raise TypeInferenceError(
            f"window: expected an integer, or a tensor of them, got {given.dtype}; "
            "for a window in time, searchsorted gives each element's length"
        )
    given = as_index(given)
    length = None if given.ndim else scalar.as_size(_known(window))
    if length is not None:
        trace.require(1, "<=", length, "window: expected a length of {} or more, got {}")
        return min(length, 2**62) if isinstance(length, int) else length
    checked = along.provided(given >= 1, given, _SHORT)
    return _fitted("window", checked, shape, axis) if given.ndim else checked


def _known(window: Any) -> scalar.Scalar:
    return scalar.with_weak(as_index(as_tensor(window).at(())), False)


def measured(x: Tensor) -> Size:
    """The 0-d int64 `x`, which is not negative, as a size. The host waits for its value."""
    return sizes.data_size(Measure.of((), x.at(())).output())


def _tensor(name: str, given: Any) -> Tensor:
    try:
        return as_tensor(given)
    except TypeInferenceError as error:
        raise TypeInferenceError(f"{name}: {error}" + f"; {_FACTORIZE}" * (name == "by")) from None


def _integers(by: Any) -> Tensor:
    given = _tensor("by", by)
    if is_float(given.dtype) and not sizes.same(given.size, 0):
        raise TypeInferenceError(f"by: expected integers or bools, got {given.dtype}; {_FACTORIZE}")
    return maths.cast(given, INT64 if is_float(given.dtype) else given.dtype)  # type: ignore[no-any-return]


def _fitted(name: str, x: Tensor, shape: Shape, axis: int | None) -> Tensor:
    """`x` with each axis of `shape`: `axis` in full, and the others in full or of length one."""
    n = sizes.product(shape) if axis is None else shape[axis]
    if x.ndim == 1:
        what = "key" if name == "by" else "length"
        message = f"{name}: expected a {what} for each of the {{}} elements of the axis, got {{}}"
        trace.require(n, "==", x.shape[0], message)
        ndim = 1 if axis is None else len(shape)
        return along.line(ndim, axis or 0, n, lambda t: x.at((t,)))
    try:
        whole = broadcast_to(x, shape)
    except TypeInferenceError as error:
        raise TypeInferenceError(f"{name}: it must broadcast to the data, but {error}") from None
    if axis is None:
        return reshape(whole, n)
    x = expand_dims(x, [*range(len(shape) - x.ndim)])
    full = (1 if k != axis and sizes.same(own, 1) else shape[k] for k, own in enumerate(x.shape))
    return broadcast_to(x, tuple(full))
