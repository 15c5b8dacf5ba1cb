"""Checks a case, then times opdef and its peers in turn."""

import dataclasses
import statistics
import time
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

Work = Callable[[], Any]

_SAMPLE_SECONDS = 0.002
"""A call that is quicker than this is repeated, so that the clock's own cost vanishes."""


@dataclasses.dataclass(frozen=True)
class Case:
    """One job, as opdef and its peers do it. Each call returns its result."""

    name: str
    ours: Work
    peers: Mapping[str, Work]
    target: float | None = None
    """The ratio to reach: the fastest peer's time over ours."""
    floor: Work | None = None
    """A threaded copy of as many bytes."""
    expected: Work | None = None
    """The right result, where the first peer's is too coarse to check against."""
    rtol: float = 1e-4
    atol: float = 1e-4
    settle: float = 0.02
    """See `interleaved`. ONNX Runtime's threads spin for longer than this."""


@dataclasses.dataclass(frozen=True)
class Result:
    """Median times of a case, in seconds."""

    name: str
    ours: float
    peers: dict[str, float]
    target: float | None
    floor: float | None

    @property
    def peer(self) -> str:
        return min(self.peers, key=self.peers.__getitem__)

    @property
    def ratio(self) -> float:
        return self.peers[self.peer] / self.ours


def measure(case: Case, seconds: float = 2.0) -> Result:
    """Check the case, then time its contenders in rounds for about ``seconds``."""
    _check(case)
    floor = {"floor": case.floor} if case.floor else {}
    times = interleaved({"opdef": case.ours, **case.peers, **floor}, seconds, case.settle)
    ours, copy = times.pop("opdef"), times.pop("floor", None)
    return Result(case.name, ours, times, case.target, copy)


def interleaved(
    works: Mapping[str, Work], seconds: float, settle: float = 0.02
) -> dict[str, float]:
    """The median time of each call, over at least five rounds of all of them.

    Thread pools spin for a while after their work, and would take a core from whoever is next.
    So each turn starts with ``settle`` seconds of untimed calls, which also warm the caches.
    """
    repeats = {name: _repeats(work) for name, work in works.items()}
    samples: dict[str, list[float]] = {name: [] for name in works}
    rounds, end = 0, time.perf_counter() + seconds
    while rounds < 5 or time.perf_counter() < end:
        for name, work in works.items():
            settled = time.perf_counter() + settle
            while time.perf_counter() < settled:
                work()
            samples[name].append(_time(work, repeats[name]))
        rounds += 1
    return {name: statistics.median(times) for name, times in samples.items()}


def duration(seconds: float) -> str:
    """A time to three figures, in the unit that suits it."""
    for unit, size in (("s", 1.0), ("ms", 1e-3)):
        if seconds >= size * 0.9995:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds * 1e6:.3g} µs"


def _repeats(work: Work) -> int:
    work()
    return max(1, int(_SAMPLE_SECONDS / _time(work, 1)))


def _time(work: Work, repeats: int) -> float:
    start = time.perf_counter()
    for _ in range(repeats):
        work()
    return (time.perf_counter() - start) / repeats


def _check(case: Case) -> None:
    expected = (case.expected or next(iter(case.peers.values())))()
    wanted = [np.array(array, copy=True) for array in _arrays(expected)]
    for got, want in zip(_arrays(case.ours()), wanted, strict=True):
        np.testing.assert_allclose(got, want, case.rtol, case.atol, err_msg=case.name)


def _arrays(result: Any) -> list[Any]:
    parts = result if isinstance(result, tuple | list) else [result]
    return [np.asarray(part) for part in parts]
