"""Arrays in a wgpu buffer, with as much of NumPy's interface as views and copies take."""

from __future__ import annotations

import math
import operator
from types import SimpleNamespace
from typing import Any

import numpy as np

from topi.errors import ArgumentError
from topi.ir.dtypes import DType, as_dtype
from topi.util.overlap import byte_range, rearranged

Shape = tuple[int, ...]


class DeviceArray:
    """An array on a `vulkan` or `metal` device. `numpy.asarray` copies it to the host.

    Slices, `T`, `transpose`, `reshape` and `view` are views, as in NumPy. It has no arithmetic of
    its own: operators and jitted functions compute on it.
    """

    __array_ufunc__ = None  # So that NumPy's arithmetic copies nothing unasked.

    def __init__(
        self, owner: Any, buffer: Any, offset: int, shape: Shape, dtype: DType, strides: Any = None
    ) -> None:
        self.owner, self.buffer, self.offset = owner, buffer, offset  # The owner is its back end.
        self.shape, self.dtype, self.itemsize = shape, dtype, dtype.itemsize
        self.ndim, self.size = len(shape), math.prod(shape)
        self.nbytes = self.size * self.itemsize
        dense = tuple([math.prod(shape[k + 1 :]) * self.itemsize for k in range(self.ndim)])
        self.strides = dense if strides is None else tuple(strides)
        whole = all(n == 1 or a == b for n, a, b in zip(shape, dense, self.strides))
        self.flags = SimpleNamespace(c_contiguous=whole or not self.size)

    def _as(self, shape: Any, strides: Any = None, skip: int = 0, dtype: Any = None) -> DeviceArray:
        dtype = self.dtype if dtype is None else dtype
        return DeviceArray(self.owner, self.buffer, self.offset + skip, shape, dtype, strides)

    def get(self) -> np.ndarray[Any, Any]:
        """A C-contiguous copy in host memory."""
        if not self.size:
            return np.empty(self.shape, self.dtype)
        start, end = byte_range(self, self.offset)
        memory = self.owner.device.read(self.buffer, start, end)
        view = np.ndarray(self.shape, self.dtype, memory, self.offset - start, self.strides)
        return view if self.flags.c_contiguous else view.copy()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        if copy is False:
            raise ValueError(f"an array on {self.owner.name} cannot reach the host without a copy")
        return np.asarray(self.get(), dtype)

    def item(self) -> Any:
        return self.get().item()

    def tolist(self) -> Any:
        return self.get().tolist()

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __bool__(self) -> bool:
        return bool(self.get())

    def __eq__(self, other: object) -> bool:
        raise ArgumentError("compare device arrays with opdef.equal, or after numpy.asarray")

    __hash__ = None  # type: ignore[assignment]

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a 0-d array has no length")
        return self.shape[0]

    def __repr__(self) -> str:
        return f"<{self.dtype} array of shape {self.shape} on {self.owner.name}>"

    def __reduce__(self) -> Any:
        raise TypeError(f"an array on {self.owner.name} cannot be pickled: use numpy.asarray")

    def __getitem__(self, key: Any) -> DeviceArray:
        parts = key if isinstance(key, tuple) else (key,)
        for part in parts:
            plain = isinstance(part, int | np.integer | slice) and not isinstance(part, bool)
            if not (plain or part is None or part is ...):
                raise ArgumentError(
                    f"a device array takes ints, slices, None and ... as indices, got {part!r}; "
                    "opdef.take gathers"
                )
        whole = parts if any(part is ... for part in parts) else (*parts, ...)
        return self._as(*rearranged(self, operator.itemgetter(whole)))

    def __setitem__(self, key: Any, value: Any) -> None:
        target = self[key]
        if not isinstance(value, DeviceArray):
            value = self.owner.upload(np.asarray(value, self.dtype, order="C"))
        if value.owner is not self.owner or value.dtype != self.dtype:
            raise ArgumentError(f"expected {self.dtype} on {self.owner.name}, got {value!r}")
        if np.broadcast_shapes(value.shape, target.shape) != target.shape:
            raise ArgumentError(f"cannot assign the shape {value.shape} to {target.shape}")
        value = value.copy() if value.buffer is self.buffer else value
        strides = [0] * (target.ndim - value.ndim)
        strides += [step * (n > 1) for n, step in zip(value.shape, value.strides)]
        self.owner.assign(target, value._as(target.shape, strides))

    def fill(self, value: Any) -> None:
        self[...] = np.full(self.shape, value, self.dtype)

    def copy(self, order: str = "C") -> DeviceArray:
        if order == "F":
            return self.transpose().copy().transpose()
        result: DeviceArray = self.owner.empty(self.shape, self.dtype)
        self.owner.assign(result, self)
        return result

    def transpose(self, *axes: Any) -> DeviceArray:
        return self._as(*rearranged(self, operator.methodcaller("transpose", *axes)))

    T = property(transpose)

    def reshape(self, *shape: Any) -> DeviceArray:
        whole = self if self.flags.c_contiguous else self.copy()
        return whole._as(np.broadcast_to(0, self.size).reshape(*shape).shape)

    def view(self, dtype: Any = None) -> DeviceArray:
        dtype = self.dtype if dtype is None else as_dtype(dtype)
        if dtype.itemsize == self.itemsize:
            return self._as(self.shape, self.strides, dtype=dtype)
        row = self.shape[-1] * self.itemsize if self.ndim and self.flags.c_contiguous else None
        if row is None or row % dtype.itemsize or self.offset % dtype.itemsize:
            raise ArgumentError(f"{self!r} is not made of whole, aligned rows of {dtype}")
        return self._as((*self.shape[:-1], row // dtype.itemsize), dtype=dtype)
