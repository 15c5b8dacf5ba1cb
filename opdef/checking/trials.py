"""The calls to try: sizes, values and attrs, varied around an example."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import attrs
import numpy as np

from opdef.checking import discovery
from opdef.checking.case import Case, Group
from opdef.checking.runner import Runner
from opdef.checking.values import TRIPLES_LENGTH, Style

_EDGES = [n + step for n in (8, 16, 32, 64, 128, 256, 1024) for step in (-1, 0, 1)]
_LENGTHS = sorted([0, 1, 2, 100, 513, 2049, 4097, 8193, 32769, (1 << 17) + 2, *_EDGES])
_SPARSE = (0, 1, 4097)
_MODERATE = 37
_LONG = 1030
_MIXTURES = 4


class Trial(NamedTuple):
    """A case to try, before its values are drawn. `like` has its shapes and attrs."""

    like: Case
    style: Style = Style.PLAIN
    along: Group | None = None
    deep: bool = False  # Also laws, symbolic sizes and gradients: once for each setting of attrs.
    thorough: bool = False  # Also `out=`, layouts and fusion.
    sparse: bool = False  # One of the few that the emulator runs for any implementation.
    only: Runner | None = None  # The conditional implementation for which it was moved.
    number: int = 0  # Its place among the trials, which seeds its values.


def sized(case: Case, lengths: dict[Group, int]) -> Case:
    """A case of zeros that is like `case`, but has these `lengths` on some groups of axes."""
    shapes = [list(x.shape) for x in case.arrays]
    for group, length in lengths.items():
        for leaf, axis in group:
            shapes[leaf][axis] += length - case.length(group)
    blank = (np.broadcast_to(np.zeros((), x.dtype), s) for x, s in zip(case.arrays, shapes))
    return attrs.evolve(case, arrays=tuple(blank))


def trials(
    example: Case, groups: Sequence[Group], choices: dict[str, list[Any]], seed: int
) -> Iterator[Trial]:
    """The trials for `example`, from small to large, so that a fault shows early and plainly."""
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
