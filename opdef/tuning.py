"""`tune`: times the candidates for each call that has a choice, and records the fastest."""

import statistics
import time
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import partial
from typing import Any

import attrs
import numpy as np

from opdef.api.jit import Jitted
from opdef.api.module import Module
from opdef.api.op import Op
from opdef.arrays import is_torch, on_host
from opdef.runtime.arena import Workspace
from opdef.runtime.executable import Executable, forget_plans_of
from opdef.runtime.report import aligned, launches
from opdef.tracing import Choice
from strategies import Target, records
from strategies.records import Pick, Site
from topi.computes.elementwise.maps import beside_floats
from topi.errors import ArgumentError
from topi.lowering.scheduled import is_loop, stages_between
from topi.lowering.steps import ExternStep
from topi.util import setting, trees

_MARGIN = 1.03  # A candidate must be this much faster to displace one that comes before it.
_OWN_COMPUTE = Pick(-1)
_SAMPLE_SECONDS = 0.002  # A quicker call is repeated, so that the clock's own cost vanishes.
_ROUNDS = 15
_FIRST_ROUNDS = 3  # Every candidate gets these, whatever the two limits below say.
_HOPELESS = 2  # A candidate that takes this many times as long as the fastest is timed no more.
_ENOUGH_SECONDS = 5  # The timing of all candidates stops after this long.

Picker = Callable[[Site], Pick | None]
# `progress(what is being done, items)` yields the items, and may show how many are done.
Progress = Callable[[str, Sequence[Any]], Iterable[Any]]


@attrs.frozen(repr=False)
class TuningReport:
    """The outcome of `tune`. It prints as a table of candidates for each call that had a choice.

    `best` names the winning implementation if just one call was tuned, and is None otherwise.
    `stored` says whether the records reached the disk cache.
    """

    best: str | None
    stored: bool
    _text: str

    def __repr__(self) -> str:
        return self._text


class Candidate:
    """A copy of the executable `base`, run once on `inputs`, with `pick` making tuning choices.

    `calls` has the outermost calls of its trace, by their site. A site's calls share one record.
    """

    def __init__(self, base: Executable, inputs: Sequence[Any], target: Any, pick: Picker) -> None:
        workspace, self._inputs, self._target = Workspace(), inputs, target
        self._executable = base.copy(workspace)
        with setting(records.trial, pick):
            self.result = self._executable(inputs, None, target)
        plan = workspace.last.plan
        self.backend, self.record = plan.backend, plan.specialization.record
        self.program = plan.specialization.program
        self.launches = list(launches(plan.specialization, workspace.last.values))
        self.calls: dict[Site, list[Choice]] = {}
        for x in self.record.requirements:
            if isinstance(x, Choice) and not (x.within or x.offer.forced):
                self.calls.setdefault(x.offer.site(x.types(self.record.values)), []).append(x)

    def loop_owners(self, site: Site) -> set[Any]:
        """The owners of the loops that the calls at `site` made. Lowering keeps a loop's owner."""
        owners, stages = self.record.owners, list[Any]()
        for call in self.calls.get(site, ()):
            unowned = (stage for stage, owner in owners.items() if not owner)
            is_operator = isinstance(call.op, Op)
            stages += stages_between(call.inputs, call.result) if is_operator else unowned
        return {owners.get(stage) for stage in stages if is_loop(stage)}

    def schedules(self, site: Site) -> list[Any]:
        """The schedules that the back end finds worth trying for the loops of `site`."""
        owners, found = self.loop_owners(site), []
        for step, numbers in self.launches:
            stages = self.program.groups[self.program.group(step)]
            if any(is_loop(x) and self.record.owners.get(x) in owners for x in stages):
                found += self.backend.alternatives(step.kernel, numbers)
        return list(dict.fromkeys(attrs.evolve(schedule, tuned=True) for schedule in found))

    @property
    def code(self) -> Hashable:
        """A key that is equal for candidates that run the very same kernels."""
        externs = [x.stage for x in self.program.steps if isinstance(x, ExternStep)]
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


def tune(
    fn: Any, /, *arrays: Any, target: Target | str | None = None, **attrs: Any
) -> TuningReport:
    """Time the implementations and schedules of an operator, a jitted function or a module.

    The fastest that agrees with the operator's own compute is stored. From then on it beats
    `plevel` for similar sizes on this machine. For an operator, `report.best` is its name.
    """
    return tuned(fn, arrays, attrs, target, lambda _, items: items)


def tuned(fn: Any, args: Any, named: Any, target: Any, progress: Progress) -> TuningReport:
    """Tune each call in `fn` in turn, with earlier calls at their best. Then store the winners."""
    if not isinstance(fn, Op | Jitted | Module):
        raise ArgumentError(
            f"tune: expected an operator, a jitted function or a module, got {fn!r}"
            + "; wrap it in opdef.jit" * callable(fn)
        )
    if isinstance(fn, Op) and fn.forced:
        raise ArgumentError(f"tune: {fn.name} is forced to {fn.forced.name}, so has no choice")
    if isinstance(fn, Module) and named:
        raise ArgumentError(f"tune: a module takes no attrs, got {', '.join(named)}")
    base, inputs = fn._prepare(args, named)
    run = partial(Candidate, base, tuple(map(_detached, beside_floats(inputs))), target)
    definition = run(lambda _: _OWN_COMPUTE)
    picks, lines, names, saved = dict.fromkeys(definition.calls, _OWN_COMPUTE), [], [], []
    for site, (call, *_) in definition.calls.items():
        if isinstance(fn, Op) or len(call.offer.options) > 1 or definition.loop_owners(site):
            picks[site], table = _contest(site, picks, definition, run, progress)
            if isinstance(fn, Op) or len(table) > 1:  # Or else there was no choice after all.
                given = ", ".join(str(x) for x in call.types(definition.record.values) if x)
                lines += [f"{call.name}({given}) on {site.target}", aligned(table)]
                names.append(call.offer.options[picks[site].number].name)
                saved.append(records.store(site, picks[site], call.offer.fingerprint()))
                forget_plans_of(site.subject)
    kept = "" if all(saved) else " for this process alone: the disk cache did not take it"
    nothing = f"Nothing to tune on {definition.record.target}: no call has a choice."
    text = "\n".join([*lines, f"* is in use from now on{kept}." if names else nothing])
    return TuningReport(names[0] if len(names) == 1 else None, all(saved), text)


def _contest(
    site: Site, picks: dict[Site, Pick], definition: Candidate, run: Any, progress: Progress
) -> tuple[Pick, list[list[str]]]:
    """Find the fastest pick for `site` that agrees with `definition`. Give it, and a table."""
    call, expected = definition.calls[site][0], on_host(definition.result)
    options, types = call.offer.options, call.types(definition.record.values)
    terms = max((extents[1] for _, extents in definition.launches), default=1)
    queue = [Pick(k) for k, option in enumerate(options) if option.accepts(types)]
    problems: dict[Pick, str] = {}
    codes: dict[Pick, Hashable] = {}
    candidates: dict[Hashable, Candidate] = {}  # Equal code is timed only once.
    for pick in progress(f"compiling {call.name}", queue):  # It grows as schedules are found.
        try:
            candidate = run((picks | {site: pick}).get)
            problem = disagreement(on_host(candidate.result), expected, terms)
        except Exception as error:
            problem = f"{type(error).__name__}: {error}".partition("\n")[0]
        if problem:
            problems[pick] = problem
            continue
        candidate.result, code = None, candidate.code
        if code not in candidates or pick.schedule is None:
            codes[pick] = code
        if code not in candidates and not (options[pick.number].schedule or pick.schedule):
            queue += [Pick(pick.number, x) for x in candidate.schedules(site)]
        candidates.setdefault(code, candidate)
    if not codes:
        problem = problems[Pick(len(options) - 1)]
        raise ArgumentError(f"tune: {call.name}: even its own compute {problem}")
    times = dict(zip(candidates, timed([*candidates.values()], definition.result, progress)))
    seconds = {pick: times[code] for pick, code in codes.items()}
    best = next(pick for pick, t in seconds.items() if t <= _MARGIN * min(times.values()))
    table = []
    for pick in (*sorted(seconds, key=seconds.__getitem__), *problems):
        option, t = options[pick.number], seconds.get(pick)
        time = "failed" if t is None else f"{t * 1e6:12,.1f} us {t / seconds[best]:6.2f}x"
        schedule = option.schedule or pick.schedule
        notes = [f"{k}={v}" for k, v in schedule.options.items()] if schedule else []
        notes += filter(None, [problems.get(pick), "(the default)" * (pick == queue[0])])
        table.append([f"{'*' if pick == best else ' '} {option.name}", time, " ".join(notes)])
    return best, table


def _detached(value: Any) -> Any:
    if trees.nests(value):
        return trees.map_fields(_detached, value)
    return value.detach() if is_torch(value) else value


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
