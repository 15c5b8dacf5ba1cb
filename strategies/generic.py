"""The generic strategy, and what the strategies for scans share."""

from collections.abc import Callable
from typing import Any, NamedTuple

from strategies.dispatch import Implementation


def fallback(name: str, compute: Callable[..., Any]) -> Implementation:
    """An operator's own compute: what runs where no strategy offers anything."""
    return Implementation(compute, f"{name}.generic")


class ScanSpec(NamedTuple):
    """What sets one scan operator apart from the others."""

    name: str
    binop: Callable[[Any, Any], Any]
    identity: Any
    result_dtype: Callable[[Any], Any] | None

    def dtype(self, attrs: Any, data: Any) -> Any:
        """The result's dtype, for a tensor or a tensor type."""
        if attrs.dtype is not None:
            return attrs.dtype
        return self.result_dtype(data.dtype) if self.result_dtype else data.dtype

    def on(self, scanop: Callable[..., Any]) -> Callable[[Any, Any], Any]:
        """The operator's compute, on one target's `scanop`."""

        def compute(attrs: Any, data: Any) -> Any:
            return scanop(
                *(data, self.binop, self.identity, attrs.axis, self.dtype(attrs, data)),
                exclusive=attrs.exclusive,
                reverse=attrs.reverse,
                include_initial=attrs.include_initial,
            )

        return compute
