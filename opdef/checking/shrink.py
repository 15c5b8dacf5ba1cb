"""The smallest and plainest case that still shows a fault."""

import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from opdef.checking.case import Array, Case, Fault, Group, Refused, wide
from topi.ir import is_float

_MAX_SECONDS = 10


def shrink(
    case: Case, fault: Fault, test: Callable[[Case], Any], groups: list[Group], plain_attrs: Any
) -> tuple[Case, Fault]:
    """Simplify `case` while `test` raises the same fault. Return the last case and its fault."""
    deadline = time.monotonic() + _MAX_SECONDS

    def improves(simpler: Case) -> bool:
        nonlocal case, fault
        try:
            if time.monotonic() < deadline:
                test(simpler)
        except Fault as found:
            if found.headline == fault.headline:
                case, fault = simpler, found
                return True
        except Refused:
            pass
        return False

    for name in case.named:
        rest = {key: value for key, value in case.named.items() if key != name}
        improves(case.with_attrs({**plain_attrs, **rest}))
    longest_last = sorted(groups, key=case.length)
    while any(any(map(improves, _shorter(case, group))) for group in longest_last):
        pass
    for k in range(len(case.arrays)):
        if is_float((x := case.arrays[k]).dtype):
            any(improves(case.with_array(k, _rounded(x, digits))) for digits in (1, 2, 3))
    return case, fault


def _shorter(case: Case, group: Group) -> Iterator[Case]:
    """Yield `case` with the axes in `group` shortened: to tiny slices, then trimmed at the ends."""
    length = case.length(group)
    for width in range(1, min(length, 4)):
        starts = range(min(length - width + 1, 16))
        yield from (case.taking(group, range(start, start + width)) for start in starts)
    cut = length // 2
    while cut:
        yield case.taking(group, range(length - cut))
        yield case.taking(group, range(cut, length))
        cut //= 2


def _rounded(x: Array, digits: int) -> Array:
    """Round each real number in `x` to so many significant `digits`."""
    parts = wide(x).ravel().view(float)
    rounded = np.array([float(f"{part:.{digits}g}") for part in parts.tolist()])
    return rounded.view(wide(x).dtype).reshape(x.shape)
