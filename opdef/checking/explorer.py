"""The main loop of `check`: runs every test on every implementation, for each varied case.

A case is one call. A trial is a case before its values are drawn. A runner is one implementation
on one target, and `when` is its condition for applying. The laws are associativity and identity.
"""

import math
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, TypeVar

from attrs import Factory, define

from opdef.checking import discovery, laws, memory, wording
from opdef.checking.axes import free_axes
from opdef.checking.case import Case, Disputed, Fault, Group, Refused, WrongValue
from opdef.checking.examples import Example
from opdef.checking.gradient import check_gradient
from opdef.checking.oracle import Expected, Tolerance, require_in_domain
from opdef.checking.relation import check_symbolic, result_type
from opdef.checking.report import Tally
from opdef.checking.runner import Runner, offered
from opdef.checking.shrink import shrink
from opdef.checking.trials import Condition, Trial, sized, trials
from opdef.checking.values import Hint, Style, drawn
from strategies import Target, dispatch
from topi.errors import CheckError
from topi.ir.stages import Extern

T = TypeVar("T")

_MAX_ELEMENTS = 1 << 22  # Of any stage of a varied case.
_MAX_EMULATED = 20_000  # Elements of an input.
_SURE = 20_000  # Elements up to which only a very slow reference makes a case be left out.
_MAX_SECONDS = 0.2  # That a larger one may be forecast to take on the reference and generic.
_TIMED = 1000  # Elements from which time is taken to grow in proportion.
_MODEST = 64  # Elements up to which a case gets the dearer tests.
_NEVER_APPLIES = "its `when` held for no case"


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

    def explore(self, example: Example) -> None:
        """Test variations of `example`, and raise a `CheckError` at the first fault."""
        self._example, self._groups = example, free_axes(example.case)
        self._rates: dict[Group | None, float] = {}  # Seconds per element, in NumPy.
        self._taken: dict[Runner, dict[int, Case]] = {}  # By the number of each trial.
        case, self._op = example.case, example.case.op
        # An example gets every test that a case shrunk to it may have failed.
        own = Trial(case, deep=True, thorough=case.size <= _MODEST, sparse=True)
        early = example.is_given and (case.size <= _SURE or not self._groups)
        if early:
            self._insist(partial(self._try, case, own))
        elif example.is_given:
            self._insist(partial(self._guard, case, result_type))
        choices = discovery.attr_choices_with_words(case, self._fixed)
        planned = enumerate(trials(case, self._groups, choices, self._seed), 1)
        done = list(filter(self._vary, (trial._replace(number=k) for k, trial in planned)))
        if example.is_given and not early and self._affords(own, patient=True):
            self._insist(partial(self._try, case, own))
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
        if broken := self._broken_law(runner, [x._replace(loose=True) for x in hints], case):
            reason, part = f"there, {broken[1].headline}", "negative values, which break a law"
            self._tally.skipped("laws", "negative values", reason, part)

    def _broken_law(
        self, runner: Runner, hints: list[Hint], like: Case
    ) -> tuple[Case, Fault] | None:
        """Test the laws on a few hundred new elements. Give the case and its fault, or None."""
        side = math.ceil(200 ** (1 / max(len(self._groups), 1)))
        case = next(drawn(sized(like, dict.fromkeys(self._groups, side)), hints, Style.SIGNED, [0]))
        try:
            laws.check_laws(runner, case)
        except Fault as fault:
            return (case, fault) if isinstance(fault, WrongValue) else None
        return None

    def _insist(self, attempt: Callable[[], Any]) -> None:
        try:
            attempt()
        except Refused as refusal:
            lines = [str(refusal), *wording.described(self._example.case)]
            headline = f"{self._op.name}: the example cannot be checked"
            raise CheckError("\n  ".join([headline, *lines])) from refusal.__cause__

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
                    self._tally.skipped(
                        "domain", part, "give an example that spans its domain", part
                    )
        self._tally.left_out(wording.listed_types(trial.like), str(last))
        self.tried.append((trial.like, False))
        return False

    def _affords(self, trial: Trial, patient: bool = False) -> bool:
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
        self._tally.left_out(wording.listed_types(like), reason)
        return False

    def _try(self, case: Case, trial: Trial) -> None:
        start = time.thread_time()
        expected = self._guard(case, self._expected)
        interpreting = time.thread_time() - start
        shared = trial.deep and trial.style is Style.PLAIN and trial.only is None
        if shared:
            self._guard(case, partial(check_symbolic, groups=self._groups))
            self._tally.ran("relation", "symbolic sizes", "cases")
        runners = list(self._runners_for(case, trial))
        if trial.deep:
            self._laws(case, runners)
        for runner, is_own in runners:
            start = time.thread_time()
            self._values(runner, is_own, expected)
            interpreting += (time.thread_time() - start) * (runner.target.kind == "generic")
            if trial.thorough:
                self._guard(case, self._on(runner, memory.check_memory, expected))
                self._tally.ran("memory", runner.who, "cases of out=, layouts and fusion")
        self._tally.ran("relation", "concrete sizes", "cases")
        self.tried.append((sized(case, {}), True))
        if trial.along and case.size > _TIMED and trial.only is None:
            self._rates[trial.along] = interpreting / case.size
        if shared and case.size <= _MODEST:
            self._gradient(case)

    def _gradient(self, case: Case) -> None:
        try:
            self._guard(case, check_gradient)
            self._tally.ran("gradient", self._op.name, "cases against finite differences and jvp")
        except Refused as refusal:
            part = "its registered gradient" if case.op.gradient else ""
            self._tally.skipped("gradient", self._op.name, str(refusal), part)

    def _expected(self, case: Case) -> Expected:
        expected = Expected(case, self._tolerance)
        if self._is_speculative(case):
            require_in_domain(case)
        return expected

    def _is_speculative(self, case: Case) -> bool:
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
                reason = "each case was refused, or too large" if taken else _NEVER_APPLIES
                self._tally.skipped("values", runner.who, reason, part)
                if not applies:
                    continue
                is_own = runner.is_own_compute(case, options)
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
        case, test = expected.case, self._on(runner, memory.check_values, expected)
        try:
            test(case)
        except Fault as fault:
            # A broken law would be the cause.
            self._laws(case, [(runner, is_own)])
            if broken := self._broken_law(runner, self._example.hints, case):
                raise self._failure(*broken, partial(laws.check_laws, runner)) from None
            # The same stages, grouped otherwise, may part ways where a binop has a pole.
            regrouped = is_own and runner.target.kind != "generic" and expected.may_be_regrouped
            if regrouped and isinstance(fault, WrongValue) and self._is_speculative(case):
                plain = Runner(self._op, f"{self._op.name}.generic", Target("generic"))
                self._guard(case, self._on(plain, memory.check_values, expected))
                raise Disputed("rounding depends too much on grouping") from None
            raise self._failure(case, fault, test) from fault.__cause__
        self._largest[runner] = max(self._largest[runner], case.size)
        self._tally.ran("values", runner.who, f"cases of up to {self._largest[runner]:,} elements")

    def _on(self, runner: Runner, test: Callable[..., Any], known: Expected) -> Callable[..., None]:
        """Wrap `test` of `runner` as a function of a case. `known` has one case's right result."""

        def run(case: Case) -> None:
            expected = known if case is known.case else self._expected(case)
            if case is known.case or runner.takes(case, offered(case, runner.target)):
                test(runner, expected)

        return run

    def _guard(self, case: Case, test: Callable[[Case], T]) -> T:
        try:
            return test(case)
        except Fault as fault:
            raise self._failure(case, fault, test) from fault.__cause__

    def _failure(self, case: Case, fault: Fault, test: Callable[[Case], Any]) -> CheckError:
        example = self._example.case
        case, fault = shrink(case, fault, test, self._groups, example.named)
        notes = []
        if isinstance(fault, WrongValue) and self._is_speculative(case):
            notes.append("if these values are outside its domain, give an example that spans it")
        if varied := [name for name in case.named if name not in example.named]:
            notes.append(f"check varied {', '.join(varied)}; attrs= holds an attr fixed")
        lines = [*fault.details, *wording.described(case), *(f"note: {x}" for x in notes)]
        lines.append(f"reproduce: {wording.reproduction(case, self._keywords)}")
        error = CheckError("\n  ".join([f"{self._op.name}: {fault.headline}", *lines]))
        vars(error).update(inputs=case.inputs(), attrs=dict(case.named))
        return error


def _largest_stage(case: Case) -> int:
    """The most elements in any stage of `case`, or 0 if the case cannot be traced."""
    try:
        shapes = [x.shape for stage in case.stages for x in stage.outputs]
    except Exception:
        return 0
    return max(math.prod([n for n in shape if isinstance(n, int)]) for shape in shapes)


def _is_definition(case: Case) -> bool:
    """Whether `case` is too large to rerun on the interpreter, which gave its expected result."""
    has_extern = any(isinstance(stage, Extern) for stage in case.stages)
    return case.size > _TIMED and case.reference is None and not has_extern
