"""`check`: its arguments, and the examples that it explores."""

import numbers
from collections.abc import Mapping, Sequence
from typing import Any

from opdef.api.op import Op
from opdef.checking import coverage
from opdef.checking import examples as starts
from opdef.checking.explorer import Explorer
from opdef.checking.oracle import Tolerance
from opdef.checking.report import Report, Tally
from opdef.checking.targets import chosen_targets
from strategies import Target
from topi.errors import ArgumentError, blaming

__all__ = ["check"]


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
        _validate(attrs, rtol, atol, seed)
        if len(examples) > len(op.inputs):
            raise ArgumentError(
                f"expected the inputs of one call ({', '.join(op.inputs)}), got {len(examples)} "
                "examples; attrs go in attrs="
            )
        for name in inputs:
            if name not in op.input_names:
                raise ArgumentError(f"{op.name} has no input {name!r}; attrs go in attrs=")
        tally = Tally(op.name)
        available = chosen_targets(op, targets, tally)
    fixed = dict(attrs or {})
    keywords = {"targets": targets and [*map(str, available)], "rtol": rtol, "atol": atol}
    explorer = Explorer(fixed, available, Tolerance(rtol, atol), int(seed), tally, keywords)
    given = examples or inputs
    calls = [starts.given(op, examples, inputs, fixed)] if given else starts.found(op, fixed)
    for example in (*calls, *starts.without_keywords(calls[0])):
        explorer.explore(example)
    explorer.note_idle_strategies()
    coverage.note(calls[0].case, fixed, explorer.tried, tally)
    return tally.report()


def _validate(attrs: Any, rtol: Any, atol: Any, seed: Any) -> None:
    if not isinstance(attrs, Mapping | None):
        raise ArgumentError(f"attrs: expected a dict, got {attrs!r}")
    for name, value in (("rtol", rtol), ("atol", atol)):
        if value is not None and not (isinstance(value, numbers.Real) and float(value) >= 0):
            raise ArgumentError(f"{name}: expected a number from 0 up, got {value!r}")
    if not isinstance(seed, numbers.Integral) or int(seed) < 0:
        raise ArgumentError(f"seed: expected an int from 0 up, got {seed!r}")
