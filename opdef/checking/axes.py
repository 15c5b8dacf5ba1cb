"""Which sizes of an example can vary, and which of them must vary together.

A slot is one axis, as (input number, axis). A group is the slots that are resized together.
"""

from collections.abc import Iterator
from itertools import combinations, islice, pairwise

import numpy as np

from opdef.checking import relation, runner
from opdef.checking.case import Case, Fault, Group, Refused
from topi.ir.dtypes import is_integer

_SMALL = 8  # Longer axes are shortened for the probing, and never have a fixed size by design.
_MAX_PROBED = 1 << 16  # If an example cannot be cut down to this many elements, no size varies.
_MAX_SUBSETS = 64  # The most sets of axes that are tried as the group of one axis.


def free_axes(example: Case) -> list[Group]:
    """The groups of input axes whose size can change without the operator refusing the call."""
    case = _cut_down(example)
    if case.size > _MAX_PROBED:
        return []
    groups: list[set[tuple[int, int]]] = []
    same = _by_size(example)
    # Failing those, an axis may be one longer than others, as the edges of bins are.
    near = [a + b for a, b in pairwise(same) if example.length(b) == example.length(a) + 1]
    for alike in same + near:
        for slot in alike:
            if not any(slot in group for group in groups):
                grown = 2 * max(case.length((slot,)), 1)
                subsets = islice(_subsets(case, slot, alike), _MAX_SUBSETS)
                fitting = (x for x in subsets if _accepts(case.taking(x, range(grown))))
                found = set(next(fitting, ()))
                met = [group for group in groups if group & found]
                groups = [group for group in groups if group not in met]
                groups += [found.union(*met)] if found else []
    listed = sorted(tuple(sorted(group)) for group in groups)
    return [group for group in listed if not _is_structure(case, group)]


def _by_size(case: Case) -> list[Group]:
    slots = [(leaf, axis) for leaf, x in enumerate(case.arrays) for axis in range(x.ndim)]
    lengths = sorted({case.length((slot,)) for slot in slots})
    return [tuple(slot for slot in slots if case.length((slot,)) == n) for n in lengths]


def _cut_down(example: Case) -> Case:
    """Shorten the long axes of `example`, clipping integers if need be. If refused, return it."""
    case = example
    long, length = [g for g in _by_size(example) if example.length(g) > 2 * _SMALL], _SMALL
    for before, alike in zip(long[:1] + long, long):
        length += 1 if example.length(alike) == example.length(before) + 1 else 2
        case = case.taking(alike, range(length))
    narrow = case.with_arrays(np.clip(x, 0, 1) if is_integer(x.dtype) else x for x in case.arrays)
    return next((option for option in (case, narrow) if _accepts(option)), example)


def _subsets(case: Case, slot: tuple[int, int], alike: Group) -> Iterator[Group]:
    """Yield subsets of the axes `alike` to try resizing together with `slot`, likeliest first."""

    def from_end(leaf: int, axis: int) -> int:
        return case.arrays[leaf].ndim - axis

    aligned = tuple(other for other in alike if from_end(*other) == from_end(*slot))
    if case.length((slot,)) <= 1:  # It would be accepted alone, by broadcasting the others.
        yield aligned
    others = [other for other in alike if other != slot]
    yield from ((slot,), aligned)
    for count in range(1, len(others) + 1):
        yield from ((slot, *chosen) for chosen in combinations(others, count))


def _accepts(case: Case) -> bool:
    try:
        relation.result_type(case)
        runner.answer(case)
    except Refused:
        return False
    except Fault:
        pass  # It is met again, and reported, when the sizes vary.
    return True


def _is_structure(case: Case, group: Group) -> bool:
    """Whether the axes of `group` have a fixed size by design, as a 2x2 matrix's last axes do.

    Such an operator fails on every shorter axis. It may run on a longer one, but only by accident.
    """

    def runs(length: int) -> bool:
        shorter = case.taking(group, range(length))
        arrays = [np.zeros_like(x) if is_integer(x.dtype) else x for x in shorter.arrays]
        try:
            runner.own_compute(shorter.with_arrays(arrays))
        except (Refused, Fault):
            return False
        return True

    length = case.length(group)
    return 1 < length <= _SMALL and runs(length) and not any(map(runs, range(1, length)))
