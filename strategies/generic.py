"""The generic strategy, and what the strategies for scans share."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from strategies.dispatch import Implementation
from topi.computes.monoid import Monoid
from topi.ir.dtypes import is_float
from topi.ir.trace import Trace


def fallback(name: str, compute: Callable[..., Any]) -> Implementation:
    """An operator's own compute: what runs where no strategy offers anything."""
    return Implementation(compute, f"{name}.generic")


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
