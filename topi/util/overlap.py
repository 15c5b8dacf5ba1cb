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
    try:
        return np.shares_memory(_phantom(a), _phantom(b, distance), _MAX_WORK)  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def overlaps_itself(array: Any) -> bool:
    """Whether two elements of `array` have a byte in common."""
    if array.flags.c_contiguous or not array.size:
        return False
    # If two elements whose indices first differ on some axis overlap, then so do two that are
    # shifted along that axis until one is at position 0.
    parts = (_phantom(array)[(0,) * k] for k in range(array.ndim))
    return any(share_bytes(x[:1], x[1:], x.strides[0]) for x in parts)


def rearranged(array: Any, change: Callable[[Any], Any]) -> tuple[Any, Any, int]:
    """The shape, strides and byte offset of the view `change(array)`, which must read nothing."""
    view = change(_phantom(array))
    return view.shape, view.strides, view.ctypes.data - _ORIGIN if view.size else 0


def _phantom(like: Any, offset: int = 0) -> np.ndarray[Any, Any]:
    """A NumPy array with the layout of `like`, at a made-up address. It must never be read."""
    layout = {"typestr": f"|V{like.itemsize}", "shape": like.shape, "strides": like.strides}
    interface = {"version": 3, "data": (_ORIGIN + offset, True), **layout}
    return np.asarray(SimpleNamespace(__array_interface__=interface))
