"""The smallest and plainest case that still shows a fault."""

import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from opdef.checking.case import Array, Case, Fault, Group, Refused, wide
from topi.ir.dtypes import is_complex, is_float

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
        any(improves(case.with_array(k, x)) for x in _rounder(case.arrays[k]))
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


def _rounder(x: Array) -> Iterator[Array]:
    """Yield versions of `x` with few digits, but with the same signs and magnitudes."""
    for digits in (1, 2, 3):
        if is_complex(x.dtype):
            yield x.round(digits)
        elif is_float(x.dtype):
            with np.errstate(all="ignore"):
                unit = 10 ** (np.floor(np.log10(np.abs(wide(x)))) + 1 - digits)
                rounded = np.rint(wide(x) / unit) * unit
            yield np.where(np.isfinite(rounded), rounded, wide(x))
