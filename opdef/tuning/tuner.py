"""`tune`: times the candidates for each call that has a choice, and reports the fastest."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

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
from topi.lowering.scheduled import is_loop

_MARGIN = 1.03  # A candidate must be this much faster to displace one that comes before it.
_OWN_COMPUTE = Pick(-1)

# Takes a description of the current step, and the share of the whole tuning that is done.
Progress = Callable[[str, float], None]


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


def tune(
    fn: Any, /, *arrays: Any, target: Target | str | None = None, **attrs: Any
) -> TuningReport:
    """Time the implementations and schedules of an operator, a jitted function or a module.

    The fastest that agrees with the operator's own compute is stored. From then on it beats
    `plevel` for similar sizes on this machine. For an operator, `report.best` is its name.
    """
    return Tuner(fn, arrays, attrs, target, lambda *_: None).report()


class Tuner:
    """Tunes one call of `fn`. A site stands for the operator calls that share a tuning record."""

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
        target = self._definition.specialization.record.target
        sites = [site for site in self._sites if self._is_operator or self._has_choice(site)]
        tables = {site: self._settle(site, k, len(sites)) for k, site in enumerate(sites)}
        # A table of a heading and one candidate shows that there was no choice after all.
        tuned = [site for site in sites if self._is_operator or len(tables[site]) > 2]
        winners = [(site, self._picks[site], self._sites[site].offer) for site in tuned]
        saved = [records.store(site, pick, offer.fingerprint) for site, pick, offer in winners]
        forget_plans_of({site.subject for site in tuned})
        if not tuned:
            return TuningReport(None, True, f"Nothing to tune on {target}: no call has a choice.")
        names = [offer.options[pick.number].name for _, pick, offer in winners]
        kept = "" if all(saved) else " for this process alone: the disk cache did not take it"
        lines = [
            *(line for site in tuned for line in tables[site]),
            f"* is in use from now on{kept}.",
        ]
        return TuningReport(names[0] if len(names) == 1 else None, all(saved), "\n".join(lines))

    def _has_choice(self, site: Site) -> bool:
        call = self._sites[site]
        return len(call.offer.options) > 1 or any(map(is_loop, call.stages))

    def _settle(self, site: Site, number: int, count: int) -> list[str]:
        """Find the winner for `site`, which is `number` of `count`. Return its table's lines."""

        def progress(doing: str, share: float) -> None:
            self._progress(doing, (number + share) / count)

        call, options = self._sites[site], self._sites[site].offer.options
        queue = [Pick(k) for k, option in enumerate(options) if option.accepts(call.types)]
        problems: dict[Pick, str] = {}
        codes: dict[Pick, Hashable] = {}
        candidates: dict[Hashable, Candidate] = {}  # Equal code is timed only once.
        for done, pick in enumerate(queue):  # The queue grows as schedules are found.
            option = options[pick.number]
            progress(f"compiling {option.name}", 0.7 * done / max(len(queue), done + 4))
            try:
                candidate = self._candidate((self._picks | {site: pick}).get)
                problem = disagreement(on_host(candidate.result), self._expected, self._terms)
            except Exception as error:
                problem = f"{type(error).__name__}: {error}".partition("\n")[0]
            if problem:
                problems[pick] = problem
                continue
            candidate.result, code = None, candidate.code
            if code not in candidates or pick.schedule is None:
                codes[pick] = code
            if code not in candidates and not (option.schedule or pick.schedule):
                queue += [Pick(pick.number, x) for x in _schedules(candidate, site)]
            candidates.setdefault(code, candidate)
        if not codes:
            problem = problems[Pick(len(options) - 1)]
            raise ArgumentError(f"tune: {call.name}: even its own compute {problem}")
        doing, out = f"timing {call.name}", self._definition.result
        times = timed([*candidates.values()], out, lambda share: progress(doing, 0.7 + 0.3 * share))
        seconds = {pick: dict(zip(candidates, times))[code] for pick, code in codes.items()}
        best = self._picks[site] = next(x for x, t in seconds.items() if t <= _MARGIN * min(times))

        given = ", ".join(str(type_) for type_ in call.types if type_ is not None)
        lines = [f"{call.name}({given}) on {site.target}"]
        width = max(len(options[pick.number].name) for pick in queue)
        for pick in (*sorted(seconds, key=seconds.__getitem__), *problems):
            option, t = options[pick.number], seconds.get(pick)
            time = "failed" if t is None else f"{t * 1e6:,.1f} us {t / seconds[best]:6.2f}x"
            schedule = option.schedule or pick.schedule
            notes = [f"{k}={v}" for k, v in schedule.options.items()] if schedule else []
            notes += filter(None, [problems.get(pick), "(the default)" * (pick == queue[0])])
            mark = "*" if pick == best else " "
            lines.append(f"{mark} {option.name:<{width}} {time:>24}  {' '.join(notes)}".rstrip())
        return lines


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
