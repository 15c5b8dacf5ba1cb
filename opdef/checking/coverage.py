"""Which of an operator's attrs, inputs and reference the cases reached, for the report."""

from collections.abc import Sequence
from typing import Any

from opdef.checking import discovery
from opdef.checking.case import Case
from opdef.checking.report import Tally
from opdef.checking.wording import spelled
from opdef.definition import schema


def note(
    example: Case, fixed: dict[str, Any], tried: Sequence[tuple[Case, bool]], tally: Tally
) -> None:
    """Add to `tally` the attrs and inputs that were covered. `tried` has (case, whether it ran)."""
    op, ran = example.op, [case for case, has_run in tried if has_run]
    accepted = [case for case, has_run in tried if not has_run and not discovery.refusal(case)]
    for field in (x for x in schema.fields_of(op.attrs) if x.alias not in fixed):
        name = field.alias
        values, wanted = (
            dict.fromkeys(spelled(getattr(case.options, field.name)) for case in cases)
            for cases in (ran, accepted)
        )
        if len(values) < 2:
            tally.skipped("varying", name, "no other value was found that runs", f"the attr {name}")
        else:
            tally.ran("values", f"the attr {name}", f"settings: {', '.join(values)}", len(values))
            for setting in (f"{name}={value}" for value in wanted if value not in values):
                tally.skipped("varying", setting, "each case was refused", f"the attr {setting}")
    given = [
        name for name, x in zip(op.input_names, example.nested(example.arrays)) if x is not None
    ]
    for name in (name for name in op.input_names if name not in given):
        tally.skipped("input", name, "the example does not give it", f"the input {name}")
    if op.reference is None:
        tally.skipped("reference", op.name, "it has none, so its own compute is taken to be right")
    elif example.reference is None:
        call = " and ".join(f"{name}=" for name in given if name in op.keywords)
        part = f"calls with {call} against the reference"
        tally.skipped("reference", op.name, f"it has no parameter for {call}", part)
