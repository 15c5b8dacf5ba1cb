"""What the strategies for scans share on every target."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from topi.computes.elementwise.maths import cast
from topi.computes.loops import is_narrow, reduce
from topi.ir import Input, Loop, TensorType, Trace, graphs, types
from topi.ir.dtypes import COMPLEX128, FLOAT64


def extents(data: Any, axis: int | None) -> tuple[Any, Any, Any]:
    """The (outer, length, inner) of a scan along `axis`: the sizes before, of and after it."""
    if axis is None:
        return 1, math.prod(data.shape), 1
    axis = types.as_axis(axis, data.ndim)
    return math.prod(data.shape[:axis]), data.shape[axis], math.prod(data.shape[axis + 1 :])


class ScanSpec(NamedTuple):
    """The definition of one scan operator, such as `cumsum`: its `binop`, identity and dtypes."""

    name: str
    binop: Callable[[Any, Any], Any]
    identity: Any
    result_dtype: Callable[[Any], Any] | None
    associative: bool | None
    checked: bool

    def asked_dtype(self, attrs: Any, data: Any) -> Any:
        """The dtype that the call or `result_dtype` sets, or None to leave it to `binop`."""
        if attrs.dtype is None and self.result_dtype:
            return self.result_dtype(data.dtype)
        return attrs.dtype

    def dtype(self, attrs: Any, data: Any) -> Any:
        """The result's dtype, for a tensor or a tensor type."""
        if (asked := self.asked_dtype(attrs, data)) is not None:
            return asked
        if data.dtype in (FLOAT64, COMPLEX128):
            return data.dtype
        with Trace().active():
            return reduce(np.zeros(1, data.dtype), self.binop, None, associative=True).dtype

    def is_checked(self, attrs: Any, data: Any) -> bool:
        """Whether a result that does not fit its narrow integer dtype raises `RangeError`."""
        return self.checked and attrs.dtype is None and is_narrow(self.dtype(attrs, data))

    def traced(self, attrs: Any, data: Any) -> Any:
        """Return the `Loop` stage of a small reduction by `binop`, to tell which schedules suit."""
        with Trace().active():
            element = Input.of(0, TensorType((1,), data.dtype)).output()
            dtype = self.asked_dtype(attrs, data)
            result = reduce(element, self.binop, None, 0, dtype, associative=self.associative)
            return [x for x in graphs.walk([result]) if isinstance(x, Loop)][-1]

    def plainly_on(self, scanop: Callable[..., Any]) -> Callable[[Any, Any], Any]:
        """Make a compute from `scanop` that serves only calls with no `by`, `window` or `times`."""
        return lambda attrs, data: self.on(scanop)(attrs, data)

    def on(self, scanop: Callable[..., Any]) -> Callable[[Any, Any], Any]:
        """Make this operator's compute from `scanop`, the scan function of one target."""

        def compute(
            attrs: Any, data: Any, *, by: Any = None, window: Any = None, times: Any = None
        ) -> Any:
            dtype, checked = self.asked_dtype(attrs, data), self.is_checked(attrs, data)
            if checked and dtype is not None:
                data, dtype = cast(data, dtype), None
            return scanop(
                *(data, self.binop, self.identity, attrs.axis, dtype),
                exclusive=attrs.exclusive,
                reverse=attrs.reverse,
                include_initial=attrs.include_initial,
                by=by,
                window=window,
                times=times,
                associative=self.associative,
                checked=checked,
            )

        return compute
