"""The main loop of `check`: runs every test on every implementation, for each varied case.

A case is one call. A trial is a case before its values are drawn. A runner is one implementation
on one target, and `when` is its condition for applying. The laws are associativity and identity.
"""

import math
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

import numpy as np
from attrs import Factory, define

from opdef.checking import discovery, gradient, laws, memory, relation
from opdef.checking.case import Case, Disputed, Fault, Group, Refused, WrongValue
from opdef.checking.oracle import Expected, Tolerance
from opdef.checking.report import Tally, described, listed_types, reproduction
from opdef.checking.runner import Runner, offered
from opdef.checking.shrink import shrink
from opdef.checking.trials import Condition, Trial, free_axes, sized, trials
from opdef.checking.values import Hint, Style, drawn
from strategies import Target, dispatch
from topi.errors import CheckError
from topi.ir import Extern, is_endless
from topi.util import trees

T = TypeVar("T")

_MAX_ELEMENTS = 1 << 22  # No stage of a varied case may have more elements.
_MAX_EMULATED = 20_000  # The emulator gets no larger input.
_MAX_SECONDS = 0.2  # A case is left out if the reference and generic are forecast to take longer.
_SURE = 20_000  # A case of up to this many elements may take 20 times as long.
_TIMED = 1000  # The forecasts come from cases of more elements than this.
_MODEST = 64  # Only cases of up to this many elements get the tests of memory and gradients.
_SPAN = "give an example that spans its domain"


@define(slots=False)
class Explorer:
    """Runs one `check`. `_keywords` are the arguments to print in a call that repeats a fault."""

    _fixed: dict[str, Any]
    _targets: Sequence[Target]
    _tolerance: Tolerance
    _seed: int
    _tally: Tally
    _keywords: dict[str, Any]
    _runners: dict[tuple[str, Target], Runner] = Factory(dict)
    _largest: Counter[Runner] = Factory(Counter)
    tried: list[tuple[Case, bool]] = Factory(list)  # Each with whether it ran, or was refused.

    @np.errstate(all="ignore")
    def explore(self, example: discovery.Example) -> None:
        """Test variations of `example`, and raise a `CheckError` at the first fault."""
        self._example, self._groups = example, free_axes(example.case)
        self._rates: dict[Group | None, float] = {}  # Seconds per element, in NumPy.
        self._taken: dict[Runner, dict[int, Case]] = {}  # By the number of each trial.
        case, self._op = example.case, example.case.op
        # An example gets every test that a case shrunk to it may have failed.
        own = Trial(case, deep=True, thorough=case.size <= _MODEST, sparse=True)
        # A large example waits until smaller cases have shown how long it will take.
        early = example.is_given and (case.size <= _SURE or not self._groups)
        try:
            if example.is_given:
                self._guard(case, relation.result_type)
            if early:
                self._try(case, own)
            choices = discovery.attr_choices(case, self._fixed)
            planned = enumerate(trials(case, self._groups, choices, self._seed), 1)
            done = list(filter(self._vary, (trial._replace(number=k) for k, trial in planned)))
            if example.is_given and not early and self._affords(own, patient=True):
                self._try(case, own)
        except Refused as refusal:
            lines = [f"{self._op.name}: the example cannot be checked", str(refusal)]
            raise CheckError("\n  ".join(lines + described(case))) from refusal.__cause__
        for runner, taken in list(self._taken.items()):
            self._catch_up(runner, taken, [own] * early + done)
        self._look_beyond()

    def note_idle_strategies(self) -> None:
        """Report each target whose strategy offered nothing, as it may for other dtypes."""
        for target, count in ((x, sum(x == y for _, y in self._runners)) for x in self._targets):
            if count == 1 and self._op.strategies.functions(target, dispatch.now()):
                reason = "it offered no implementation for any case"
                self._tally.skipped("strategy", str(target), reason, f"the strategy on {target}")

    def _catch_up(self, runner: Runner, taken: dict[int, Case], done: Sequence[Trial]) -> None:
        """Rerun each trial in `done` that `runner` declined, changed so that its `when` holds."""
        missed = [trial for trial in done if trial.number not in taken]
        condition = Condition(runner, self._groups)
        starts = [self._example.case, *(trial.like for trial in done)]
        if missed and (home := condition.home(list(taken.values()), starts)):
            for trial in missed:
                self._vary(condition.moved(trial, home)._replace(only=runner))

    def _look_beyond(self) -> None:
        """Report it if negative values, which the example lacks, break a binop's laws."""
        case, hints, _ = self._example
        runner = next((x for x in self._runners.values() if x.name.endswith(".generic")), None)
        if runner is None or not any(hint.low >= 0 and not hint.loose for hint in hints):
            return
        with suppress(Fault, Refused):
            try:
                laws.check_laws(runner, self._many(case, [x._replace(loose=True) for x in hints]))
            except WrongValue as fault:
                part = "negative values, which break a law"
                self._tally.skipped("laws", "negative values", f"there, {fault}", part)

    def _many(self, like: Case, hints: list[Hint]) -> Case:
        """Draw a case with a few hundred elements, on which to test the laws."""
        side = math.ceil(200 ** (1 / max(len(self._groups), 1)))
        return next(drawn(sized(like, dict.fromkeys(self._groups, side)), hints, Style.SIGNED, [0]))

    def _vary(self, trial: Trial) -> bool:
        """Draw values for `trial` and test them. Return False if the trial was left out."""
        hints = self._example.hints
        is_first = trial.only and not self._tally.counts["values", trial.only.who]
        if not trial.style.applies(hints) or not self._affords(trial, bool(is_first)):
            return False
        for case in drawn(trial.like, hints, trial.style, [self._seed, trial.number]):
            try:
                self._try(case, trial)
                return True
            except Refused as refusal:
                last = refusal
                if isinstance(refusal, Disputed):
                    part = f"values for which {refusal}"
                    self._tally.skipped("domain", part, _SPAN, part)
        self._tally.left_out(listed_types(trial.like), str(last))
        self.tried.append((trial.like, False))
        return False

    def _affords(self, trial: Trial, patient: bool = False) -> bool:
        """Whether `trial` is small and quick enough to run. If not, list it as left out."""
        like = trial.like
        rates = self._rates.values() if patient else [self._rates.get(trial.along, 0.0)]
        allowed = _MAX_SECONDS * (20 if patient or like.size <= _SURE else 1)
        most = max(_MAX_ELEMENTS, self._example.case.size)
        if like.size > _MODEST and _largest_stage(like) > most:
            reason = f"a stage would have over {_MAX_ELEMENTS:,} elements"
        elif (trial.along or patient) and max(rates, default=0) * like.size > allowed:
            reason = "the reference, or generic, would take too long"
        else:
            return True
        self._tally.left_out(listed_types(like), reason)
        return False

    def _try(self, case: Case, trial: Trial) -> None:
        """Run on `case` the tests that `trial` asks for. Raise `Refused` if it has no result."""
        start = time.thread_time()
        expected = self._guard(case, self._expected)
        interpreting = time.thread_time() - start
        shared = trial.deep and trial.style is Style.PLAIN and trial.only is None
        if shared:
            self._guard(case, partial(relation.check_symbolic, groups=self._groups))
            self._tally.ran("relation", "symbolic sizes", "cases")
        runners = list(self._runners_for(case, trial))
        if trial.deep:
            self._laws(case, runners)
        for runner, is_own in runners:
            start = time.thread_time()
            self._values(runner, is_own, expected)
            interpreting += (time.thread_time() - start) * (runner.target.kind == "generic")
            if trial.thorough:
                self._guard(case, partial(self._test, runner, memory.check_memory, expected))
                self._tally.ran("memory", runner.who, "cases of out=, layouts and fusion")
        self._tally.ran("relation", "concrete sizes", "cases")
        self.tried.append((sized(case, {}), True))
        if trial.along and case.size > _TIMED and trial.only is None:
            self._rates[trial.along] = interpreting / case.size
        if shared and case.size <= _MODEST:
            self._gradient(case)

    def _gradient(self, case: Case) -> None:
        try:
            self._guard(case, gradient.check_gradient)
            self._tally.ran("gradient", self._op.name, "cases against finite differences and jvp")
        except Refused as refusal:
            part = "its registered gradient" if case.op.gradient else ""
            self._tally.skipped("gradient", self._op.name, str(refusal), part)

    def _expected(self, case: Case) -> Expected:
        expected = Expected(case, self._tolerance)
        if self._is_speculative(case):
            expected.require_in_domain()
        return expected

    def _is_speculative(self, case: Case) -> bool:
        """Whether `case` has values that the operator is not known to be meant for."""
        example, hints, is_given = self._example
        vouched = (hint.vouches_for(x) for hint, x in zip(hints, case.arrays))
        return not (is_given and case is example) and not all(vouched)

    def _runners_for(self, case: Case, trial: Trial) -> Iterator[tuple[Runner, bool]]:
        """Yield each runner for `case`, and whether its stages equal the operator's compute's."""
        for target in self._targets:
            options = self._guard(case, partial(offered, target=target))
            for name in reversed(options):
                if (name, target) not in self._runners:
                    self._runners[name, target] = Runner(self._op, name, target)
                runner = self._runners[name, target]
                if trial.only not in (None, runner):
                    continue
                taken, part = self._taken.setdefault(runner, {}), f"the implementation {runner.who}"
                if applies := self._guard(case, partial(runner.takes, options=options)):
                    taken[trial.number] = sized(case, {})
                reason = "each case was refused, or too large" if taken else "its `when` never held"
                self._tally.skipped("values", runner.who, reason, part)
                if not applies:
                    continue
                is_own = _is_own_compute(case, options[name].compute)
                if is_own and target.kind == "generic" and _is_definition(case):
                    continue
                # The emulator takes long over a kernel. Stages that other targets run get a few.
                is_due = trial.sparse or not is_own or len(self._targets) == 1
                if target.device != "emulator" or (is_due and case.size <= _MAX_EMULATED):
                    yield runner, is_own

    def _laws(self, case: Case, runners: Sequence[tuple[Runner, bool]]) -> None:
        own = [runner for runner, is_own in runners if is_own]
        for runner in own[:1] + [runner for runner, is_own in runners if not is_own]:
            triples, elements = self._guard(case, partial(laws.check_laws, runner))
            self._tally.ran("associativity", runner.name, "triples", triples)
            self._tally.ran("identity", runner.name, "elements", elements)

    def _values(self, runner: Runner, is_own: bool, expected: Expected) -> None:
        case, test = expected.case, partial(self._test, runner, memory.check_values, expected)
        try:
            test(case)
        except Fault as fault:
            for probe in (case, self._many(case, self._example.hints)):
                with suppress(Refused):
                    self._laws(probe, [(runner, is_own)])  # A broken law would be the cause.
            # The same stages, grouped otherwise, may part ways where a binop has a pole.
            regrouped = is_own and runner.target.kind != "generic" and expected.may_be_regrouped
            if regrouped and isinstance(fault, WrongValue) and self._is_speculative(case):
                plain = Runner(self._op, f"{self._op.name}.generic", Target("generic"))
                self._guard(case, partial(self._test, plain, memory.check_values, expected))
                raise Disputed("rounding depends too much on grouping") from None
            raise self._failure(case, fault, test) from fault.__cause__
        self._largest[runner] = max(self._largest[runner], case.size)
        self._tally.ran("values", runner.who, f"cases of up to {self._largest[runner]:,} elements")

    def _test(self, runner: Runner, test: Callable[..., Any], known: Expected, case: Case) -> None:
        """Run `test` of `runner` on `case`, if it applies. `known` has one case's right result."""
        expected = known if case is known.case else self._expected(case)
        if case is known.case or runner.takes(case):
            test(runner, expected)

    def _guard(self, case: Case, test: Callable[[Case], T]) -> T:
        """Return `test(case)`. Turn a `Fault` into a `CheckError` with the simplest such case."""
        try:
            return test(case)
        except Fault as fault:
            raise self._failure(case, fault, test) from fault.__cause__

    def _failure(self, case: Case, fault: Fault, test: Callable[[Case], Any]) -> CheckError:
        example = self._example.case
        case, fault = shrink(case, fault, test, self._groups, example.named)
        notes = []
        if isinstance(fault, WrongValue) and self._is_speculative(case):
            notes.append(f"if it is not meant for these values, {_SPAN}")
        if varied := [name for name in case.named if name not in example.named]:
            notes.append(f"check varied {', '.join(varied)}; attrs= holds an attr fixed")
        lines = [*fault.details, *described(case), *(f"note: {x}" for x in notes)]
        lines.append(f"reproduce: {reproduction(case, self._keywords)}")
        error = CheckError("\n  ".join([f"{self._op.name}: {fault.headline}", *lines]))
        vars(error).update(inputs=case.inputs(), attrs=dict(case.named))
        return error


def _largest_stage(case: Case) -> int:
    """The most elements in any stage of `case`, or 0 if the case cannot be traced."""
    try:
        shapes = [x.shape for s in case.stages for x in s.outputs if not is_endless(x.shape)]
    except Exception:
        return 0
    return max(math.prod([n for n in shape if isinstance(n, int)]) for shape in shapes)


def _is_own_compute(case: Case, compute: Callable[..., Any]) -> bool:
    """Whether `compute` traces to the same stages as the operator's own compute."""
    with suppress(Exception):  # If it raises, running it will tell more.
        if compute is not case.op.compute:
            ours, own = (trees.leaves(case.traced(f)) for f in (compute, case.op.compute))
            return [*map(id, ours)] == [*map(id, own)]
    return compute is case.op.compute


def _is_definition(case: Case) -> bool:
    """Whether `case` is too large to rerun on the interpreter, which gave its expected result."""
    has_extern = any(isinstance(stage, Extern) for stage in case.stages)
    return case.size > _TIMED and case.reference is None and not has_extern
