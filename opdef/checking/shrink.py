"""The smallest and plainest case that still shows a fault."""

import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from opdef.checking.case import Case, Fault, Group, Refused
from opdef.checking.wording import MAX_LITERAL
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
        for steps in (_repeating, _rounder):
            any(map(improves, steps(case, k)))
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


def _with_array(case: Case, k: int, values: Any) -> Case:
    changed = np.asarray(values).astype(case.arrays[k].dtype)
    return case.with_arrays([*case.arrays[:k], changed, *case.arrays[k + 1 :]])


def _repeating(case: Case, k: int) -> Iterator[Case]:
    """Versions of `case` whose input `k` repeats a few values, so that one line can print it."""
    x = case.arrays[k]
    for period in (1, 2, 3, 7, 31) if x.size > MAX_LITERAL else ():
        for start in (0, x.size - period):
            yield _with_array(case, k, np.resize(x.ravel()[start : start + period], x.shape))


def _rounder(case: Case, k: int) -> Iterator[Case]:
    """Versions of `case` with fewer digits in input `k`, but the same signs and magnitudes."""
    x = case.arrays[k]
    if is_complex(x.dtype):
        yield from (_with_array(case, k, x.round(digits)) for digits in (1, 2, 3))
    elif is_float(x.dtype):
        values = x.astype(np.float64)
        with np.errstate(all="ignore"):
            for digits in (1, 2, 3):
                unit = 10 ** (np.floor(np.log10(np.abs(values))) + 1 - digits)
                rounded = np.rint(values / unit) * unit
                yield _with_array(case, k, np.where(np.isfinite(rounded), rounded, values))
