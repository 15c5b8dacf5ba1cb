"""Moving trials to sizes and attrs at which a conditional implementation applies."""

import itertools
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress

from opdef.checking import discovery
from opdef.checking.case import Case, Fault, Group
from opdef.checking.runner import Runner, offered
from opdef.checking.trials import Trial, sized
from strategies import Implementation

_USUAL = [*range(1, 34), 100, 1000, *(k << n for n in range(4, 18) for k in (3, 4))]
_COARSE = [1, 3, 4, 16, 64, 256, 4096]
_MAX_ELEMENTS = 1 << 20
_MAX_SECONDS = 1  # Of a search, since a `when` that traces may be slow.


class Condition:
    """Finds cases for which a strategy offers the implementation of `runner`, and `when` holds."""

    def __init__(self, runner: Runner, groups: Sequence[Group]) -> None:
        self._runner, self._groups = runner, groups
        self._offers: dict[str, dict[str, Implementation]] = {}

    def home(self, taken: Sequence[Case], others: Sequence[Case]) -> Case | None:
        """A small case that meets the condition: from `taken`, or else resized from `others`."""

        def awkwardness(case: Case) -> tuple[int, int]:
            return sum(max(2 - case.length(group), 0) for group in self._groups), case.size

        if not taken or min(map(awkwardness, taken))[0]:
            starts = {repr(case.named): case for case in reversed(others)}.values()
            near = (case for x in starts if self._is_offered(x) for case in self._resized(x))
            ordered = sorted((x for x in near if x.size <= _MAX_ELEMENTS), key=awkwardness)
            end = time.thread_time() + _MAX_SECONDS
            found = (x for x in ordered if time.thread_time() < end and self._holds(x))
            taken = [*taken, *itertools.islice(found, 1)]
        return min(taken, key=awkwardness, default=None)

    def moved(self, trial: Trial, home: Case) -> Trial:
        """Change `trial` towards the case `home`, just enough for the condition to hold."""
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

    def _is_offered(self, case: Case) -> bool:
        """Whether the strategy offered the implementation for the first case with these attrs."""
        key = repr(case.named)
        if key not in self._offers:
            with suppress(Fault):
                self._offers[key] = offered(case, self._runner.target)
        return self._runner.name in self._offers.get(key, ())

    def _holds(self, case: Case) -> bool:
        """Whether `case` meets the condition. A cached `when` is asked first, to save a trace."""
        runner = self._runner
        with suppress(Fault):
            if not self._is_offered(case) or runner.takes(case, self._offers[repr(case.named)]):
                applies = runner.takes(case, offered(case, runner.target))
                return applies and not discovery.refusal(case)
        return False
