"""Ranges, triangles, rotations and repetitions, as in NumPy. They fuse into their readers."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from topi.computes.axes import compute
from topi.computes.elementwise import maths
from topi.computes.elementwise.maps import as_tensor, broadcast_to, checked_size
from topi.computes.shapes import part, positions, replaced, zeros_like
from topi.computes.shapes.views import expand_dims, listed, reshape, transpose
from topi.errors import AxisError, TypeInferenceError
from topi.ir import Size, Tensor, as_axis, ranges, sizes


def arange(start: Any, stop: Any = None, step: Any = 1, dtype: Any = None) -> Any:
    """The numbers from `start` up to `stop`, or from 0 up to `start`. Either may be a size."""
    start, stop = (0, start) if stop is None else (start, stop)
    start, stop, step = (n.item() if hasattr(n, "item") else n for n in (start, stop, step))
    if step == 0:
        raise TypeInferenceError("step: expected a number other than 0")
    if any(isinstance(n, float) for n in (start, stop, step)):
        length, step = math.ceil((stop - start) / step), float((start + step) - start)
    else:
        length = sizes.floordiv((stop - start) * (1 if step > 0 else -1) + abs(step) - 1, abs(step))
    values = compute((ranges.maximum(length, 0),), lambda i: start + i * step)
    return values if dtype is None else maths.cast(values, dtype)


def eye(N: Any, M: Any = None, k: int = 0, dtype: Any = "float64") -> Any:
    """The matrix of N rows and M or N columns that is 1 on diagonal k, and 0 elsewhere."""
    return compute((N, N if M is None else M), lambda i, j: maths.cast(j - i == k, dtype))


def _triangle(x: Tensor, keeps: Any) -> Any:
    if not x.ndim:
        raise TypeInferenceError("expected rank 1 or more, got 0")
    mask = compute((x.shape * 2)[-2:], lambda i, j: keeps(j - i))
    return maths.where(mask, x, zeros_like(x))


def tril(x: Any, k: int = 0) -> Any:
    """x with zeros above diagonal k of its last two axes."""
    return _triangle(as_tensor(x), lambda diagonal: diagonal <= k)


def triu(x: Any, k: int = 0) -> Any:
    """x with zeros below diagonal k of its last two axes."""
    return _triangle(as_tensor(x), lambda diagonal: diagonal >= k)


def outer(a: Any, b: Any) -> Any:
    """The matrix of a[i] * b[j], for flattened a and b."""
    return reshape(a, (-1, 1)) * reshape(b, -1)


def swapaxes(x: Any, axis1: int, axis2: int) -> Tensor:
    """x with two of its axes exchanged."""
    tensor = as_tensor(x)
    a, b = as_axis(axis1, tensor.ndim), as_axis(axis2, tensor.ndim)
    return transpose(tensor, [{a: b, b: a}.get(k, k) for k in range(tensor.ndim)])


def roll(x: Any, shift: Any, axis: int | Sequence[int] | None = None) -> Any:
    """Rotate `x` by `shift` places along `axis`, or along the flattened `x`, as `numpy.roll`.

    Several shifts and axes pair up, as in NumPy.
    """
    x, shifts, axes = as_tensor(x), listed(shift), listed(axis)
    if axis is None:
        return reshape(roll(reshape(x, x.size), shift, 0), x.shape)
    if 1 not in (len(shifts), len(axes)) and len(shifts) != len(axes):
        raise AxisError(f"axis: expected one for each of the shifts {shift}, got {axis}")
    for by, k in (zip if len(shifts) == len(axes) else itertools.product)(shifts, axes):
        if not isinstance(by, int | np.integer | Size):
            raise TypeInferenceError(f"shift: expected an int or a size, got {by!r}")
        k = as_axis(k, x.ndim)
        n = x.shape[k]
        by = (by if isinstance(by, Size) else int(by)) % ranges.maximum(n, 1)
        # Two shifted reads, so that the gradient needs no scatter.
        x = maths.where(positions(x.ndim, k, n) >= by, part(x, k, -by, n), part(x, k, n - by, n))
    return x


def _copied(x: Tensor, axis: int, count: Any, each: bool) -> Tensor:
    """`count` copies along `axis`, of each element in turn or of the whole axis."""
    n, new = x.shape[axis], expand_dims(x, axis + each)
    copies = broadcast_to(new, replaced(new.shape, axis + each, count))
    return reshape(copies, replaced(x.shape, axis, n * count))


def repeat(x: Any, repeats: Any, axis: int | None = None) -> Tensor:
    """x with each element `repeats` times in a row along an axis, or flattened."""
    tensor = reshape(x, -1) if axis is None else as_tensor(x)
    return _copied(tensor, as_axis(axis or 0, tensor.ndim), checked_size("repeats", repeats), True)


def tile(x: Any, reps: Any) -> Tensor:
    """Copies of x side by side, as many along each of the last axes as `reps` says."""
    tensor, counts = as_tensor(x), listed(reps)
    tensor = reshape(tensor, (*[1] * (len(counts) - tensor.ndim), *tensor.shape))
    for axis, count in enumerate(counts, tensor.ndim - len(counts)):
        tensor = _copied(tensor, axis, checked_size("reps", count), False)
    return tensor
