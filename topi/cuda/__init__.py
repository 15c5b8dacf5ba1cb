"""Scans that take a CUDA `Schedule`. Importing this loads no CuPy and no code generator."""

from collections.abc import Callable
from typing import Any

from topi.computes.elementwise import maths
from topi.computes.loops import scan
from topi.cuda.schedule import Schedule
from topi.lowering.scheduled import with_schedule

__all__ = ["scanop", "cumsum", "cumprod", "exclusive_scan", "inclusive_scan", "Schedule"]

scanop = with_schedule(scan.scanop, Schedule)
cumsum = with_schedule(scan.cumsum, Schedule)
cumprod = with_schedule(scan.cumprod, Schedule)


def exclusive_scan(
    data: Any,
    axis: int | None = -1,
    return_reduction: bool = False,
    output_dtype: Any = None,
    binop: Callable[[Any, Any], Any] = maths.add,
    identity: Any = 0,
) -> Any:
    """The scan that leaves each element out of its own result, and so begins with `identity`.

    `return_reduction` gives `(scan, total)`, where the total lacks `axis`.
    """
    return scanop(data, binop, identity, axis, output_dtype, True, return_final=return_reduction)


def inclusive_scan(
    data: Any,
    axis: int | None = -1,
    output_dtype: Any = None,
    binop: Callable[[Any, Any], Any] = maths.add,
    identity: Any = 0,
) -> Any:
    """Scan `data` along `axis` with `binop`, so that each result includes its own element."""
    return scanop(data, binop, identity, axis, output_dtype)
