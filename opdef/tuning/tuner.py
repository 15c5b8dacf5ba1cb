"""`tune`: times the candidates for each call that has a choice, and reports the fastest."""

from collections.abc import Hashable
from functools import partial
from typing import Any

import attrs

from opdef.api.jit import Jitted
from opdef.api.module import Module
from opdef.api.op import Op
from opdef.arrays import host_array, is_torch, on_host
from opdef.runtime.executable import forget_plans_of
from opdef.tables import aligned
from opdef.tuning.candidates import Candidate, Progress, disagreement, timed
from strategies import Target, records
from strategies.records import Pick, Site
from topi.computes.elementwise.maps import beside_floats
from topi.errors import ArgumentError
from topi.lowering.scheduled import is_loop

_MARGIN = 1.03  # A candidate must be this much faster to displace one that comes before it.
_OWN_COMPUTE = Pick(-1)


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
    return tuned(fn, arrays, attrs, target, lambda _, items: items)


def tuned(fn: Any, args: Any, named: Any, target: Any, progress: Progress) -> TuningReport:
    """Tune each call in `fn` in turn, with earlier calls at their best. Then store the winners.

    A site stands for all the operator calls that share a tuning record.
    """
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
    run = partial(Candidate, base, tuple(map(_unwrapped, beside_floats(inputs))), target)
    definition = run(lambda _: _OWN_COMPUTE)
    record = definition.specialization.record
    picks, lines, names, saved = dict.fromkeys(record.tunable, _OWN_COMPUTE), [], [], []
    for site, call in record.tunable.items():
        if isinstance(fn, Op) or len(call.offer.options) > 1 or any(map(is_loop, call.stages)):
            picks[site], table = _contest(site, picks, definition, run, progress)
            if isinstance(fn, Op) or len(table) > 1:  # Or else there was no choice after all.
                given = ", ".join(str(type_) for type_ in call.types if type_ is not None)
                lines += [f"{call.name}({given}) on {site.target}", aligned(table)]
                names.append(call.offer.options[picks[site].number].name)
                saved.append(records.store(site, picks[site], call.offer.fingerprint()))
                forget_plans_of(site.subject)
    kept = "" if all(saved) else " for this process alone: the disk cache did not take it"
    nothing = f"Nothing to tune on {record.target}: no call has a choice."
    text = "\n".join([*lines, f"* is in use from now on{kept}." if names else nothing])
    return TuningReport(names[0] if len(names) == 1 else None, all(saved), text)


def _contest(
    site: Site, picks: dict[Site, Pick], definition: Candidate, run: Any, progress: Progress
) -> tuple[Pick, list[list[str]]]:
    """Find the fastest pick for `site` that agrees with `definition`. Give it, and a table."""
    call = definition.specialization.record.tunable[site]
    options, expected = call.offer.options, on_host(definition.result)
    terms = max((extents[1] for _, extents in definition.launches), default=1)
    queue = [Pick(k) for k, option in enumerate(options) if option.accepts(call.types)]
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
            queue += [Pick(pick.number, x) for x in _schedules(candidate, site)]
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
