"""Running one tuning candidate: tracing it, comparing its result, and timing it."""

import statistics
import time
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import attrs
import numpy as np

from opdef.runtime.arena import Workspace
from opdef.runtime.executable import Executable
from opdef.runtime.report import launches
from strategies import records
from strategies.records import Pick, Site
from topi.lowering.steps import ExternStep
from topi.util import trees

_SAMPLE_SECONDS = 0.002  # A quicker call is repeated, so that the clock's own cost vanishes.
_ROUNDS = 15
_FIRST_ROUNDS = 3  # Every candidate gets these, whatever the two limits below say.
_HOPELESS = 2  # A candidate that takes this many times as long as the fastest is timed no more.
_ENOUGH_SECONDS = 5  # The timing of all candidates stops after this long.

Picker = Callable[[Site], Pick | None]
# `progress(what is being done, items)` yields the items, and may show how many are done.
Progress = Callable[[str, Sequence[Any]], Iterable[Any]]


class Candidate:
    """A copy of the executable `base`, run once on `inputs`, with `pick` making tuning choices."""

    def __init__(self, base: Executable, inputs: Sequence[Any], target: Any, pick: Picker) -> None:
        workspace, self._inputs, self._target = Workspace(), inputs, target
        self._executable = base.copy(workspace)
        with records.trying(pick):
            self.result = self._executable(inputs, None, target)
        self.specialization = workspace.last.plan.specialization
        self.backend = workspace.last.plan.backend
        self.launches = list(launches(self.specialization, workspace.last.values))

    @property
    def code(self) -> Hashable:
        """A key that is equal for candidates that run the very same kernels."""
        externs = [x.stage for x in self.specialization.program.steps if isinstance(x, ExternStep)]
        kernels = (
            (attrs.evolve(step.kernel, schedule=None), *n, self.backend.schedule(step.kernel, n))
            for step, n in self.launches
        )
        return *externs, *kernels

    def seconds(self, out: Any, repeats: int) -> float:
        """Time `repeats` calls that write to `out`, and return the mean."""
        executable, inputs, target = self._executable, self._inputs, self._target
        plan = executable.known_plan(inputs, out, target)
        self.backend.synchronize()
        start = time.perf_counter()
        for _ in range(repeats):
            plan.run(inputs, out) if plan else executable(inputs, out, target)
        self.backend.synchronize()
        return (time.perf_counter() - start) / repeats


def timed(candidates: list[Candidate], out: Any, progress: Progress) -> list[float]:
    """Measure each candidate's median seconds. They take turns, so that noise slows all alike."""
    repeats = [max(int(_SAMPLE_SECONDS / max(x.seconds(out, 1), 1e-7)), 1) for x in candidates]
    samples: list[list[float]] = [[] for _ in candidates]
    running, start = list(range(len(candidates))), time.perf_counter()
    for done in progress("timing", range(1, _ROUNDS + 1)):
        for k in running:
            samples[k].append(candidates[k].seconds(out, repeats[k]))
        if done >= _FIRST_ROUNDS:
            if time.perf_counter() - start > _ENOUGH_SECONDS:
                break
            running = [k for k in running if min(samples[k]) < _HOPELESS * min(map(min, samples))]
    return [statistics.median(times) for times in samples]


def disagreement(got: Any, expected: Any, terms: int) -> str:
    """Say where `got` and `expected` differ beyond the rounding of `terms` additions, or ""."""
    for a, b in zip(trees.leaves(got), trees.leaves(expected)):
        if a.shape != b.shape:
            return f"disagrees: it gives the shape {a.shape}, and not {b.shape}"
        wrong = a != b if b.dtype.kind in "biu" else ~_close(a, b, terms)
        if wrong.any():
            at = tuple(map(int, np.unravel_index(wrong.argmax(), b.shape)))
            return f"disagrees: at {at} it gives {a[at]}, and its operator's compute {b[at]}"
    return ""


def _close(a: Any, b: Any, terms: int) -> Any:
    last_bit = float(np.spacing(b.real.dtype.type(1)))
    carried = min(last_bit, float(np.spacing(np.float32(1))))  # 16-bit floats carry float32.
    tolerance = 4 * last_bit + carried * (16 + terms**0.5)
    with np.errstate(all="ignore"):
        a, b = (x.astype("complex128" if x.dtype.kind == "c" else "float64") for x in (a, b))
        sizes = np.abs(b[np.isfinite(b)])
        # A sum that passes through 0 keeps the rounding errors of its larger values.
        typical = float(np.quantile(sizes[:: 1 + sizes.size // 9973], 0.9)) if sizes.size else 0
        return np.isclose(a, b, tolerance, tolerance * typical, equal_nan=True)
