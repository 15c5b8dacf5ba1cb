"""The generic strategy, and what the strategies for scans share."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from strategies.dispatch import Implementation
from topi.computes.monoid import Monoid
from topi.ir.dtypes import is_float
from topi.ir.trace import Trace
from topi.ir.types import as_axis


def fallback(name: str, compute: Callable[..., Any]) -> Implementation:
    """An operator's own compute: what runs where no strategy offers anything."""
    return Implementation(compute, f"{name}.generic")


def extents(data: Any, axis: int | None) -> tuple[Any, Any, Any]:
    """The (outer, length, inner) of a scan along `axis`: the sizes before, of and after it."""
    if axis is None:
        return 1, math.prod(data.shape), 1
    axis = as_axis(axis, data.ndim)
    return math.prod(data.shape[:axis]), data.shape[axis], math.prod(data.shape[axis + 1 :])


class ScanSpec(NamedTuple):
    """What sets one scan operator apart from the others."""

    name: str
    binop: Callable[[Any, Any], Any]
    identity: Any
    result_dtype: Callable[[Any], Any] | None

    def asked_dtype(self, attrs: Any, data: Any) -> Any:
        """The dtype that the call or `result_dtype` sets, or None to leave it to `binop`."""
        if attrs.dtype is None and self.result_dtype:
            return self.result_dtype(data.dtype)
        return attrs.dtype

    def dtype(self, attrs: Any, data: Any) -> Any:
        """The result's dtype, for a tensor or a tensor type."""
        if (asked := self.asked_dtype(attrs, data)) is not None:
            return asked
        if is_float(data.dtype):
            return data.dtype
        with Trace().active():
            return Monoid.trace(np.zeros((), data.dtype), self.binop, None).dtypes[0]

    def multiplies_floats(self, attrs: Any, data: Any) -> bool:
        """Whether it is a plain product of floats, which few schedules keep in range."""
        with Trace().active():
            element = np.zeros((), data.dtype)
            return bool(Monoid.trace(element, self.binop, self.asked_dtype(attrs, data)).products)

    def plainly_on(self, scanop: Callable[..., Any]) -> Callable[[Any, Any], Any]:
        """`on`, for an implementation that is not offered to a call with keys or a window."""
        return lambda attrs, data: self.on(scanop)(attrs, data)

    def on(self, scanop: Callable[..., Any]) -> Callable[[Any, Any], Any]:
        """The operator's compute, on one target's `scanop`."""

        def compute(attrs: Any, data: Any, *, by: Any = None, window: Any = None) -> Any:
            return scanop(
                *(data, self.binop, self.identity, attrs.axis, self.asked_dtype(attrs, data)),
                exclusive=attrs.exclusive,
                reverse=attrs.reverse,
                include_initial=attrs.include_initial,
                by=by,
                window=window,
            )

        return compute
