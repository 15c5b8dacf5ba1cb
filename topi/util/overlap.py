"""Which bytes arrays cover, from their addresses, shapes and strides. No element is read."""

import inspect
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

_ORIGIN = 1 << 62  # NumPy gets arrays at made-up addresses, which it never follows.
_MAX_WORK = 1 << 20  # The exact question is NP-complete. Past this many tries, the answer is yes.

# For plain arrays. It is three times as quick without NumPy's dispatch to other libraries.
may_overlap = inspect.unwrap(np.may_share_memory)


def byte_range(array: Any, address: int) -> tuple[int, int]:
    """The first byte of `array`, whose first element lies at `address`, and one past its last."""
    if array.flags.c_contiguous or not array.size:
        return address, address + array.nbytes
    reaches = [(n - 1) * step for n, step in zip(array.shape, array.strides)]
    low, high = sum(x for x in reaches if x < 0), sum(x for x in reaches if x > 0)
    return address + low, address + high + array.itemsize


def share_bytes(a: Any, b: Any, distance: int) -> bool:
    """Whether two arrays have a byte in common, if `b` begins `distance` bytes after `a`."""
    return _meet(a.shape, a, b.shape, b, distance)


def overlaps_itself(array: Any) -> bool:
    """Whether two elements of `array` have a byte in common."""
    if array.flags.c_contiguous or not array.size:
        return False
    covered = array.itemsize
    for step, n in sorted((abs(s), n) for s, n in zip(array.strides, array.shape) if n > 1):
        if step < covered:
            break
        covered += step * (n - 1)
    else:
        return False  # Each axis steps over all of the quicker ones, as in any slice.
    # If two elements whose indices first differ on axis k overlap, then so do two that are shifted
    # along that axis until one is at position 0.
    for k, (n, step) in enumerate(zip(array.shape, array.strides)):
        first, others = ((*[1] * k, count, *array.shape[k + 1 :]) for count in (1, n - 1))
        if _meet(first, array, others, array, step):
            return True
    return False


def rearranged(array: Any, change: Callable[[Any], Any]) -> tuple[Any, Any, int]:
    """The shape, strides and byte offset of the view `change(array)`, which must read nothing."""
    view = change(_phantom(array.shape, array, _ORIGIN))
    return view.shape, view.strides, view.ctypes.data - _ORIGIN if view.size else 0


def _meet(a_shape: Any, a: Any, b_shape: Any, b: Any, distance: int) -> bool:
    """`share_bytes` for the leading parts of `a` and `b` that have these shapes."""
    try:
        return np.shares_memory(
            _phantom(a_shape, a, _ORIGIN),
            _phantom(b_shape, b, _ORIGIN + distance),
            _MAX_WORK,  # type: ignore[arg-type]
        )
    except np.exceptions.TooHardError:
        return True


def _phantom(shape: Any, like: Any, address: int) -> np.ndarray[Any, Any]:
    interface = {
        "version": 3,
        "data": (address, True),
        "typestr": f"|V{like.itemsize}",
        "shape": shape,
        "strides": like.strides,
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface))
