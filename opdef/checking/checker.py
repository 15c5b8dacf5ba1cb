"""`check`: validates its arguments, explores examples, and notes what was left untested."""

import numbers
from collections.abc import Mapping, Sequence
from typing import Any

from opdef.api.op import Op
from opdef.checking import discovery
from opdef.checking.case import Case
from opdef.checking.explorer import Explorer
from opdef.checking.report import Report, Tally, spelled
from opdef.definition import schema
from strategies.target import DEFAULT_TARGETS, Target, unavailable
from topi.errors import ArgumentError, DispatchError, blaming


def check(
    op: Op,
    *examples: Any,
    attrs: Mapping[str, Any] | None = None,
    targets: Sequence[Target | str] | Target | str | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    seed: int = 0,
    **inputs: Any,
) -> Report:
    """Look for faults in `op`. Give a printable report, or raise `CheckError` with a small input.

    Args:
        examples: The inputs of one call. They give ranks, dtypes and the range of values. With
            none, inputs that `op` accepts are searched for.
        attrs: Attrs to hold fixed. The others are varied.
        targets: By default those of generic, llvm, cuda and its emulator that can run here.
        rtol, atol: By default they follow from the dtype, the length and the data.
        inputs: More of the example's inputs by name, such as `by` and `window`.
    """
    if not isinstance(op, Op):
        raise ArgumentError(f"check: expected an operator made by opdef.define, got {op!r}")
    with blaming("check"):
        if not isinstance(attrs, Mapping | None):
            raise ArgumentError(f"attrs: expected a dict, got {attrs!r}")
        for name, value in (("rtol", rtol), ("atol", atol)):
            if value is not None and not (isinstance(value, numbers.Real) and float(value) >= 0):
                raise ArgumentError(f"{name}: expected a number from 0 up, got {value!r}")
        if not isinstance(seed, numbers.Integral) or int(seed) < 0:
            raise ArgumentError(f"seed: expected an int from 0 up, got {seed!r}")
        if len(examples) > len(op.inputs):
            expected = f"expected the inputs of one call ({', '.join(op.inputs)})"
            raise ArgumentError(f"{expected}, got {len(examples)} examples; attrs go in attrs=")
        for name in inputs:
            if name not in op.input_names:
                raise ArgumentError(f"{op.name} has no input {name!r}; attrs go in attrs=")
        tally = Tally(op.name)
        available = _targets(op, targets, tally)
    fixed = dict(attrs or {})
    keywords = {"targets": targets and [*map(str, available)], "rtol": rtol, "atol": atol}
    explorer = Explorer(fixed, available, (rtol, atol), int(seed), tally, keywords)
    given = op._split(examples, inputs)[0] if examples or inputs else None
    with blaming(op.name):
        calls = discovery.found(op, fixed) if given is None else discovery.given(op, given, fixed)
    for example in calls:
        explorer.explore(example)
    explorer.note_idle_strategies()
    _note_attrs(op, fixed, explorer.tried, tally)
    _note_inputs(calls[0].case, tally)
    return tally.report()


def _targets(op: Op, asked: Any, tally: Tally) -> list[Target]:
    """List the targets to check: all that were `asked` for, or the defaults that run here."""
    texts = DEFAULT_TARGETS if asked is None else asked
    if not (texts := texts if isinstance(texts, tuple | list | set) else [texts]):
        raise ArgumentError("targets: expected at least one, or None for all that work here")
    chosen = []
    for target in dict.fromkeys(map(Target, texts)):
        if (reason := unavailable(target)) is None:
            chosen.append(target)
        elif asked is None:
            tally.skipped("target", str(target), reason)
        else:
            raise DispatchError(reason)
    strategies = op.strategies.latest()
    checked = [strategies.get(key) for target in chosen for key in (*target.keys, "generic")]
    for key in (key for key, function in strategies.items() if function not in checked):
        reason = "no target that was checked has this key"
        tally.skipped("strategy", key, reason, f"the strategy for {key}")
    return chosen


def _note_attrs(
    op: Op, fixed: dict[str, Any], tried: list[tuple[Case, bool]], tally: Tally
) -> None:
    """Add to `tally` the values that each attr took. `tried` has (case, whether it ran)."""
    ran = [case for case, has_run in tried if has_run]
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


def _note_inputs(example: Case, tally: Tally) -> None:
    """Add to `tally` the inputs that `example` lacks, and whether the reference could judge it."""
    op, inputs = example.op, example.nested(example.arrays)
    given = [name for name, x in zip(op.input_names, inputs) if x is not None]
    for name in (name for name in op.input_names if name not in given):
        tally.skipped("input", name, "the example does not give it", f"the input {name}")
    if op.reference is None:
        tally.skipped("reference", op.name, "it has none, so its own compute is taken to be right")
    elif example.reference is None:
        call = " and ".join(f"{name}=" for name in given if name in op.keywords)
        part = f"calls with {call} against the reference"
        tally.skipped("reference", op.name, f"it has no parameter for {call}", part)
