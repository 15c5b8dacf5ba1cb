"""Where a check begins: the caller's example, or inputs that the operator is found to accept."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

from opdef.api.op import Op
from opdef.checking import discovery
from opdef.checking.case import Case, Fault, Refused
from opdef.checking.runner import answer
from opdef.checking.values import Hint, Style, drawn
from opdef.checking.wording import listed_types
from opdef.definition import schema
from topi.errors import CheckError

_MAX_RUNS = 100


class Example(NamedTuple):
    """A call to vary, the range of values for each of its arrays, and whether the user gave it."""

    case: Case
    hints: list[Hint]
    is_given: bool


def given(op: Op, inputs: Sequence[Any], fixed: dict[str, Any]) -> list[Example]:
    """Make an example of the user's `inputs`. A required attr that is not `fixed` gets a guess.

    A second example has no keyword-only inputs, in case a reference or a strategy lacks those.
    """
    cases = discovery.with_required(Case.of(op, inputs, fixed))
    case = next((case for case in cases if not discovery.refusal(case)), cases[0])
    schema.instantiate(op.attrs, (), case.named)  # Bad attrs raise here.
    hints = [Hint.of(x, x.size == 1 < case.size) for x in case.arrays]
    bare = Case.of(op, inputs[: len(op.inputs)], case.named)
    is_needed = case.reference is not op.reference or op.strategies.latest()
    if len(bare.arrays) == len(case.arrays) or not is_needed or discovery.refusal(bare):
        return [Example(case, hints, True)]
    return [Example(case, hints, True), Example(bare, hints[: len(bare.arrays)], False)]


def found(op: Op, fixed: dict[str, Any]) -> list[Example]:
    """Search for two examples that `op` runs on: with its optional inputs, and without them."""
    examples, reasons, forms = list[Example](), list[str](), discovery.forms(op)
    schema.instantiate(op.attrs, (), next(discovery.guesses(op, forms[0], fixed)).named)
    for form in forms:
        examples += islice(_search(discovery.guesses(op, form, fixed), reasons), 1)
    if not examples:
        advice = "give some, as in opdef.check(op, x)"
        raise CheckError(f"found no inputs that it accepts; {advice}\n  {reasons[0]}")
    return examples


def _search(guesses: Iterable[Case], reasons: list[str]) -> Iterator[Example]:
    """Yield an example for each guess that runs. Add why the other guesses fail to `reasons`."""
    runs = 0
    for guess in guesses:
        if reason := discovery.refusal(guess):
            reasons.append(f"for {listed_types(guess)}: {reason}")
            continue
        hints = [Hint.unknown(x.dtype) for x in guess.arrays]
        for case in drawn(guess, hints, Style.PLAIN, [0]):
            try:
                answer(case)
                yield Example(case, hints, False)
            except (Refused, Fault) as error:  # A library crashes on a dtype that it lacks.
                reason = ": ".join([str(error), *getattr(error, "details", ())])
        reasons.insert(runs, f"for {listed_types(guess)}: {reason}")  # It says more than a refusal.
        if (runs := runs + 1) == _MAX_RUNS:
            return
