"""The calls to try: varied around an example, and moved to where an implementation applies.

A slot is one axis, as (input number, axis). A group is the slots that are resized together. `when`
is an implementation's condition for applying.
"""

import itertools
import math
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import attrs
import numpy as np

from opdef.checking import discovery, relation
from opdef.checking.case import Case, Fault, Group, Refused
from opdef.checking.runner import Runner, answer, offered, own_compute
from opdef.checking.values import TRIPLES_LENGTH, Style
from strategies import Implementation
from topi.ir.dtypes import is_integer

_SMALL = 8  # Longer axes are shortened for the probing, and never have a fixed size by design.
_MAX_PROBED = 1 << 16  # If an example cannot be cut down to this many elements, no size varies.
_MAX_SUBSETS = 64  # The most sets of axes that are tried as the group of one axis.
_EDGES = [n + step for n in (8, 16, 32, 64, 128, 256, 1024) for step in (-1, 0, 1)]
_LENGTHS = sorted([0, 1, 2, 100, 513, 2049, 4097, 8193, 32769, (1 << 17) + 2, *_EDGES])
_SPARSE = (0, 1, 4097)  # The lengths that the emulator always runs.
_MODERATE, _LONG = 37, 1030  # The lengths for varying the values, and for varying the attrs.
_MIXTURES = 4  # How many trials change several attrs together.
# The search for sizes that satisfy a `when`: its lengths for one group and for two, and its limits.
_USUAL = [*range(1, 34), 100, 1000, *(k << n for n in range(4, 18) for k in (3, 4))]
_COARSE = [1, 3, 4, 16, 64, 256, 4096]
_MAX_ELEMENTS, _MAX_SECONDS = 1 << 20, 1


class Trial(NamedTuple):
    """A case to try, before its values are drawn. `like` has its shapes and attrs."""

    like: Case
    style: Style = Style.PLAIN
    along: Group | None = None  # The axes whose length the trial is about.
    deep: bool = False  # Whether to test the laws, symbolic sizes and gradients too.
    thorough: bool = False  # Whether to test `out=`, layouts and fusion too.
    sparse: bool = False  # Whether it is one of the few that the emulator always runs.
    only: Runner | None = None  # The conditional implementation for which it was moved.
    number: int = 0  # Its place among the trials, which seeds its values.


def free_axes(example: Case) -> list[Group]:
    """The groups of input axes whose size can change without the operator refusing the call."""
    case = _cut_down(example)
    if case.size > _MAX_PROBED:
        return []
    groups: list[set[tuple[int, int]]] = []
    same = _by_size(example)
    # Failing those, an axis may be one longer than others, as the edges of bins are.
    pairs = itertools.pairwise(same)
    near = [a + b for a, b in pairs if example.length(b) == example.length(a) + 1]
    for alike in same + near:
        for slot in alike:
            if not any(slot in group for group in groups):
                grown = 2 * max(case.length((slot,)), 1)
                subsets = itertools.islice(_subsets(case, slot, alike), _MAX_SUBSETS)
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
        yield from ((slot, *chosen) for chosen in itertools.combinations(others, count))


def _accepts(case: Case) -> bool:
    try:
        relation.result_type(case)
        answer(case)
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
            own_compute(shorter.with_arrays(arrays))
        except (Refused, Fault):
            return False
        return True

    length = case.length(group)
    return 1 < length <= _SMALL and runs(length) and not any(map(runs, range(1, length)))


def sized(case: Case, lengths: dict[Group, int]) -> Case:
    """A case of zeros that is like `case`, but has these `lengths` on some groups of axes."""
    zeros = (np.zeros((), x.dtype) for x in case.arrays)
    return attrs.evolve(case, arrays=tuple(map(np.broadcast_to, zeros, case.shapes(lengths))))


def trials(
    example: Case, groups: Sequence[Group], choices: dict[str, list[Any]], seed: int
) -> Iterator[Trial]:
    """Yield variations of the sizes, values and attrs of `example`, from small to large."""
    small = example
    for group, length in zip(groups, itertools.chain([3, 4], itertools.repeat(2))):
        options = (sized(small, {group: n}) for n in (length, 4, 8))
        small = next(itertools.filterfalse(discovery.refusal, options), small)
    for group in groups:
        yield Trial(sized(small, {group: TRIPLES_LENGTH}), Style.TRIPLES, deep=True)
    yield Trial(small, deep=True, thorough=True, sparse=True)
    moderate = [sized(small, {group: _MODERATE}) for group in groups] or [small]
    for like in moderate:
        yield Trial(like, Style.SIGNED, deep=True)
        yield from (Trial(like, style, deep=True) for style in (Style.ROUND, Style.WIDE))
        yield from (Trial(like, style) for style in (Style.SPECIAL, Style.LOW, Style.HIGH))
    # Other attrs may tie other sizes together, or need one that is 1.
    shapes = [small, *(sized(small, dict.fromkeys(groups, n)) for n in (4, 1, 8))]
    variants = []
    for named in _variants(small, choices, seed):
        options = (like.with_attrs(named) for like in shapes)
        like = next(itertools.filterfalse(discovery.refusal, options), small.with_attrs(named))
        variants.append(like)
        yield Trial(like, deep=True)
        yield Trial(like, Style.ROUND)
        for group, length in itertools.product(groups, (0, 1)):
            yield Trial(sized(like, {group: length}))
    side = math.ceil(_LONG ** (1.2 / max(len(groups), 2)))
    yield Trial(sized(small, dict.fromkeys(groups, side)))
    for length, group in itertools.product(_LENGTHS, groups):
        yield Trial(sized(small, {group: length}), along=group, sparse=length in _SPARSE)
        if length == 1025:
            yield Trial(sized(small, {group: _LONG}), Style.ROUND, group)
            yield from (Trial(sized(like, {group: _LONG}), along=group) for like in variants)


def _variants(case: Case, choices: dict[str, list[Any]], seed: int) -> list[dict[str, Any]]:
    """Sets of attrs to try: each free attr changed alone, and then a few changed together."""
    others = {
        name: [v for v in values if repr(v) != repr(case.named.get(name, values[0]))]
        for name, values in choices.items()
    }
    others = {name: values for name, values in others.items() if values}
    changes = [{name: value} for name, values in others.items() for value in values]
    rng = np.random.default_rng(seed)
    for share in [1.0, *[0.6] * (_MIXTURES - 1)]:
        chosen = [name for name in others if rng.random() < share]
        changes.append({name: others[name][rng.integers(len(others[name]))] for name in chosen})
    return list({repr(c): {**case.named, **c} for c in changes if c}.values())


class Condition:
    """Finds cases for which a strategy offers the implementation of `runner`, and `when` holds."""

    def __init__(self, runner: Runner, groups: Sequence[Group]) -> None:
        self._runner, self._groups = runner, groups
        self._offers: dict[str, dict[str, Implementation]] = {}

    def home(self, taken: Sequence[Case], others: Sequence[Case]) -> Case | None:
        """Find a small case that the implementation takes: in `taken`, or by resizing `others`."""

        def awkwardness(case: Case) -> tuple[int, int]:
            return sum(max(2 - case.length(group), 0) for group in self._groups), case.size

        if not taken or min(map(awkwardness, taken))[0]:
            starts = {repr(case.named): case for case in reversed(others)}.values()
            near = (case for x in starts for case in self._resized(x))
            ordered = sorted((x for x in near if x.size <= _MAX_ELEMENTS), key=awkwardness)
            end = time.thread_time() + _MAX_SECONDS
            found = (x for x in ordered if time.thread_time() < end and self._holds(x))
            taken = [*taken, *itertools.islice(found, 1)]
        return min(taken, key=awkwardness, default=None)

    def moved(self, trial: Trial, home: Case) -> Trial:
        """Give `trial` enough of the sizes and attrs of `home` for the implementation to apply."""
        like, sizes = trial.like, list(self._towards(trial, home))
        settings = like.named, home.named | like.named, like.named | home.named, home.named
        distinct = {repr(named): named for named in settings}.values()
        cases = (sized(like, n).with_attrs(named) for named in distinct for n in sizes)
        case = next(filter(self._holds, cases), home)
        return trial._replace(like=case, along=max(self._groups, key=case.length, default=None))

    def _resized(self, case: Case) -> Iterator[Case]:
        for length, groups in itertools.product(_USUAL, [self._groups, *zip(self._groups)]):
            with suppress(ValueError):  # NumPy has no array that is this long on several axes.
                yield sized(case, dict.fromkeys(groups, length))
        for pair in itertools.combinations(self._groups, 2):
            for lengths in itertools.product(_COARSE, repeat=2):
                yield sized(case, dict(zip(pair, lengths)))

    def _towards(self, trial: Trial, home: Case) -> Iterator[dict[Group, int]]:
        """New lengths for `trial` that may satisfy a `when`, taken from those of `home`."""

        def lengths(group: Group) -> tuple[int, ...]:
            n, good = trial.like.length(group), home.length(group)
            longest = (max(map(case.length, self._groups)) for case in (home, trial.like))
            return n + -n % max(good, 1), n + good, good, *longest

        others = [group for group in self._groups if group != trial.along]
        yield {}
        for chosen in (*zip(others), others):
            yield from (dict(zip(chosen, new)) for new in zip(*map(lengths, chosen)))
        if trial.along:  # The swept length changes last, and to as many values as it can.
            multiple, longer, good, *_ = lengths(trial.along)
            for rest in ({}, {group: home.length(group) for group in others}):
                yield from (rest | {trial.along: n} for n in (longer, multiple, good))

    def _holds(self, case: Case) -> bool:
        """Whether `case` meets the condition. A strategy is asked once for each set of attrs."""
        with suppress(Fault):
            if (key := repr(case.named)) not in self._offers:
                self._offers[key] = offered(case, self._runner.target)
            return self._runner.takes(case, self._offers[key]) and not discovery.refusal(case)
        return False
