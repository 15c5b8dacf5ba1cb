"""`tune`: times the candidates for each call that has a choice, and reports the fastest."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any, NamedTuple

import attrs

from opdef.api.jit import Jitted
from opdef.api.module import Module
from opdef.api.op import Op
from opdef.arrays import host_array, is_torch, on_host
from opdef.runtime.executable import forget_plans_of
from opdef.tuning.candidates import Candidate, disagreement, timed
from strategies import Target, records
from strategies.records import Pick, Site
from topi.computes.elementwise.maps import beside_floats
from topi.errors import ArgumentError
from topi.lowering.schedule import BaseSchedule
from topi.lowering.scheduled import is_loop

_MARGIN = 1.03  # A candidate must be this much faster to displace one that comes before it.
_OWN_COMPUTE = Pick(-1)

# Gets what is being done, and the share of the whole tuning that has been.
Progress = Callable[[str, float], None]


class Timing(NamedTuple):
    """One candidate: its median time, or else the `problem` that rules it out."""

    name: str
    schedule: BaseSchedule | None
    seconds: float | None = None
    problem: str = ""


class Table(NamedTuple):
    """The candidates for one call. The first is what `plevel` chooses."""

    call: str
    timings: list[Timing]
    winner: Timing


@attrs.frozen(repr=False)
class TuningReport:
    """A table for each call that had a choice. `stored` says whether the disk cache took them."""

    target: str
    tables: list[Table]
    stored: bool

    @property
    def best(self) -> str | None:
        """The name of the winning implementation, if just one call was tuned."""
        return self.tables[0].winner.name if len(self.tables) == 1 else None

    def __repr__(self) -> str:
        if not self.tables:
            return f"Nothing to tune on {self.target}: no call has a choice."
        lines = [line for table in self.tables for line in _lines(table, self.target)]
        kept = "" if self.stored else " for this process alone: the disk cache did not take it"
        return "\n".join([*lines, f"* is in use from now on{kept}."])


def _lines(table: Table, target: str) -> list[str]:
    lines = [f"{table.call} on {target}"]
    width = max(len(x.name) for x in table.timings)
    for x in sorted(table.timings, key=lambda x: (x.seconds is None, x.seconds)):
        time = "failed"
        if x.seconds is not None and table.winner.seconds:
            time = f"{x.seconds * 1e6:,.1f} us {x.seconds / table.winner.seconds:6.2f}x"
        options = x.schedule.options.items() if x.schedule else ()
        default = "(the default)" * (x is table.timings[0])
        notes = " ".join(filter(None, [*(f"{k}={v}" for k, v in options), x.problem, default]))
        mark = "*" if x is table.winner else " "
        lines.append(f"{mark} {x.name:<{width}} {time:>24}  {notes}".rstrip())
    return lines


def tune(
    fn: Any, /, *arrays: Any, target: Target | str | None = None, **attrs: Any
) -> TuningReport:
    """Time the implementations and schedules of an operator, a jitted function or a module.

    The fastest that agrees with the operator's own compute is stored. From then on it beats
    `plevel` for similar sizes on this machine. For an operator, `report.best` is its name.
    """
    return Tuner(fn, arrays, attrs, target, lambda *_: None).report()


class Tuner:
    def __init__(
        self, fn: Any, args: Sequence[Any], named: dict[str, Any], target: Any, progress: Progress
    ) -> None:
        if not isinstance(fn, Op | Jitted | Module):
            raise ArgumentError(
                f"tune: expected an operator, a jitted function or a module, got {fn!r}"
                + "; wrap it in opdef.jit" * callable(fn)
            )
        if isinstance(fn, Op) and fn.forced:
            raise ArgumentError(f"tune: {fn.name} is forced to {fn.forced.name}, so has no choice")
        if isinstance(fn, Module) and named:
            raise ArgumentError(f"tune: a module takes no attrs, got {', '.join(named)}")
        self._is_operator, self._progress = isinstance(fn, Op), progress
        self._base, inputs = fn._prepare(args, named)
        self._inputs = tuple(map(_unwrapped, beside_floats(inputs)))
        self._candidate = partial(Candidate, self._base, self._inputs, target)
        self._definition = self._candidate(lambda _: _OWN_COMPUTE)
        self._expected = on_host(self._definition.result)
        self._terms = max((n[1] for _, n in self._definition.launches), default=1)
        self._sites = self._definition.specialization.record.tunable
        self._picks = dict.fromkeys(self._sites, _OWN_COMPUTE)

    def report(self) -> TuningReport:
        """Tune each call in turn, with earlier calls at their best. Then store all the winners."""
        sites = [site for site in self._sites if self._is_operator or self._has_choice(site)]
        tables = {}
        for k, site in enumerate(sites):
            table = self._settle(site, k, len(sites))
            if self._is_operator or len(table.timings) > 1:
                tables[site] = table
        fingerprints = {site: self._sites[site].offer.fingerprint for site in tables}
        stored = [records.store(site, self._picks[site], x) for site, x in fingerprints.items()]
        forget_plans_of({site.subject for site in tables})
        target = self._definition.specialization.record.target
        return TuningReport(str(target), list(tables.values()), all(stored))

    def _has_choice(self, site: Site) -> bool:
        call = self._sites[site]
        return len(call.offer.options) > 1 or any(map(is_loop, call.stages))

    def _settle(self, site: Site, number: int, count: int) -> Table:
        """Time the candidates for `site`, which has this `number` among the `count` to tune."""

        def progress(doing: str, share: float) -> None:
            self._progress(doing, (number + share) / count)

        call = self._sites[site]
        options = call.offer.options
        queue = [Pick(k) for k, option in enumerate(options) if option.accepts(call.types)]
        timings: dict[Pick, Timing] = {}
        candidates: dict[Hashable, Candidate] = {}  # By their code, so that the same is timed once.
        codes: dict[Pick, Hashable] = {}
        for done, pick in enumerate(queue):  # It grows.
            option = options[pick.number]
            progress(f"compiling {option.name}", 0.7 * done / max(len(queue), done + 4))
            timing = Timing(option.name, option.schedule or pick.schedule)
            try:
                candidate = self._candidate((self._picks | {site: pick}).get)
                problem = disagreement(on_host(candidate.result), self._expected, self._terms)
            except Exception as error:
                problem = f"{type(error).__name__}: {error}".partition("\n")[0]
            if problem:
                timings[pick] = timing._replace(problem=problem)
                continue
            candidate.result, code = None, candidate.code
            if code not in candidates or pick.schedule is None:
                timings[pick], codes[pick] = timing, code
            if code not in candidates and timing.schedule is None:
                queue += [Pick(pick.number, x) for x in _schedules(candidate, site)]
            candidates.setdefault(code, candidate)
        timing_of = f"timing {call.name}"
        distinct, out = list(candidates.values()), self._definition.result
        times = timed(distinct, out, lambda share: progress(timing_of, 0.7 + 0.3 * share))
        seconds = {pick: dict(zip(candidates, times))[code] for pick, code in codes.items()}
        timings.update({pick: timings[pick]._replace(seconds=t) for pick, t in seconds.items()})
        if not seconds:
            problem = timings[Pick(len(options) - 1)].problem
            raise ArgumentError(f"tune: {call.name}: even its own compute {problem}")
        best = next(pick for pick, t in seconds.items() if t <= _MARGIN * min(times))
        self._picks[site] = best
        given = ", ".join(str(type_) for type_ in call.types if type_ is not None)
        return Table(f"{call.name}({given})", list(timings.values()), timings[best])


def _schedules(candidate: Candidate, site: Site) -> list[Any]:
    """The schedules that the back end finds worth trying for the loops of the call at `site`."""
    program, record = candidate.specialization.program, candidate.specialization.record
    call = record.tunable.get(site)
    # Lowering may have replaced a stage, but its successor has the same owner.
    owners = {record.owners.get(x) for x in (call.stages if call else ()) if is_loop(x)}
    stages = (x for group in program.groups for x in group)
    own = {x for x in stages if is_loop(x) and record.owners.get(x) in owners}
    found = (
        attrs.evolve(schedule, tuned=True)
        for step, numbers in candidate.launches
        if not own.isdisjoint(program.groups[program.group(step)])
        for schedule in candidate.backend.alternatives(step.kernel, numbers)
    )
    return list(dict.fromkeys(found))


def _unwrapped(value: Any) -> Any:
    """Detach the torch tensors in an input, and view CPU tensors as arrays, which run faster."""
    if isinstance(value, tuple):
        return tuple(map(_unwrapped, value))
    if not is_torch(value):
        return value
    return host_array(value.detach(), "tune") if value.is_cpu else value.detach()
