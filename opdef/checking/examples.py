"""Where a check begins: the caller's example, or inputs that the operator is found to accept."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from opdef.api.op import Op
from opdef.checking import discovery
from opdef.checking.case import Case, Crash, Fault, Refused
from opdef.checking.runner import answer
from opdef.checking.values import Hint, Style, drawn
from opdef.checking.wording import listed_types
from topi.errors import CheckError, blaming

_MAX_RUNS = 100


class Example(NamedTuple):
    case: Case
    hints: list[Hint]
    is_given: bool


def given(op: Op, args: Sequence[Any], named: dict[str, Any], fixed: dict[str, Any]) -> Example:
    """The example that the user gave. A required attr that is not `fixed` gets a guess."""
    with blaming(op.name):
        case = Case.of(op, op._bind(args, _guessed_attrs(op, fixed) | named)[0], fixed)
        cases = [case.with_attrs(setting) for setting in discovery.settings(case, fixed)]
        case = next((case for case in cases if not discovery.refusal(case)), cases[0])
    return Example(case, [Hint.of(x, x.size == 1 < case.size) for x in case.arrays], True)


def without_keywords(example: Example) -> list[Example]:
    """Return [`example` less keyword-only inputs] if a reference or strategy needs it, else []."""
    case, op = example.case, example.case.op
    bare = Case.of(op, case.inputs()[: len(op.inputs)], case.named)
    is_needed = case.reference is not op.reference or op.strategies.latest()
    if len(bare.arrays) == len(case.arrays) or not is_needed or discovery.refusal(bare):
        return []
    return [Example(bare, example.hints[: len(bare.arrays)], False)]


def found(op: Op, fixed: dict[str, Any]) -> list[Example]:
    """Search for two examples that `op` accepts: with its optional inputs, and without them."""
    reasons: list[str] = []
    with blaming(op.name):
        op._bind([0] * len(op.inputs), _guessed_attrs(op, fixed))  # Bad attrs raise here.
        searches = [_search(op, form, fixed, reasons) for form in discovery.forms(op)]
    if not any(searches):
        raise CheckError(
            f"{op.name}: found no inputs that it accepts; give some, as in opdef.check(op, x)\n"
            f"  {reasons[0]}"
        )
    return [example for example in searches if example]


def _guessed_attrs(op: Op, fixed: dict[str, Any]) -> dict[str, Any]:
    """Attrs with which to bind a call, before its inputs are known."""
    return discovery.settings(Case(op, (True,), (np.zeros((1, 1), "float32"),), fixed), fixed)[0]


def _search(op: Op, form: Any, fixed: dict[str, Any], reasons: list[str]) -> Example | None:
    """Find an example that `op` runs on, or None. Add why other guesses failed to `reasons`."""
    runs = 0
    for guess in discovery.guesses(op, form, fixed):
        if reason := discovery.refusal(guess):
            reasons.append(f"for {listed_types(guess)}: {reason}")
            continue
        hints = [Hint.unknown(x.dtype) for x in guess.arrays]
        for case in drawn(guess, hints, Style.PLAIN, [0]):
            try:
                answer(case)
            except (Refused, Crash) as error:  # A library crashes on a dtype that it lacks.
                reason = ": ".join([str(error), *getattr(error, "details", ())])
                continue
            except Fault:
                pass  # It is met again, and reported.
            return Example(case, hints, False)
        reasons.insert(runs, f"for {listed_types(guess)}: {reason}")
        if (runs := runs + 1) == _MAX_RUNS:
            break
    return None
