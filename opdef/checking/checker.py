"""`check`: finds examples, tries each variation on every implementation, and keeps the tally."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

from opdef import schema
from opdef.checking import memory
from opdef.checking.oracle import Tolerance
from opdef.checking.report import Report, Tally
from opdef.checking.targets import chosen_targets
from opdef.op import Op
from opdef.tracing import blaming
from strategies import Target
from topi.errors import ArgumentError

__all__ = ["check"]

T = TypeVar("T")

_MAX_ELEMENTS = 1 << 20  # Of any stage of a varied case.
_MAX_INTERPRETED = 20_000  # Elements of an input, on generic and the emulator.
_MAX_SECONDS = 0.25  # That the expected result of one varied case may be forecast to take.
_THOROUGH = {
    "out=": memory.check_out,
    "layouts": memory.check_layouts,
    "fusion": memory.check_fusion,
}


def check(
    op: Op,
    *examples: Any,
    attrs: Mapping[str, Any] | None = None,
    targets: Sequence[Target | str] | Target | str | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    seed: int = 0,
) -> Report:
    """Look for faults in `op`. Give a printable report, or raise `CheckError` with a small input.

    Args:
        examples: The inputs of one call. They give ranks, dtypes and the range of values. With
            none, inputs that `op` accepts are searched for.
        attrs: Attrs to hold fixed. The others are varied.
        targets: By default, all that can run here.
        rtol, atol: By default they follow from the dtype, the length and the data.
    """
    if not isinstance(op, Op):
        raise ArgumentError(f"check: expected an operator made by opdef.define, got {op!r}")
    with blaming("check"):
        _validate(attrs, rtol, atol, seed)
        tally = Tally(op)
        available = chosen_targets(op, targets, tally)
    fields = [field.alias for field in schema.fields_of(op.attrs)]
    fixed = {**dict(zip(fields, examples[len(op.inputs) :])), **(attrs or {})}
    checker = _Checker(op, fixed, available, Tolerance(rtol, atol), seed, tally)
    for example, hints in checker.given(examples) if examples else checker.found():
        checker.explore(example, hints)
    return tally.report()


def _validate(attrs: Any, rtol: Any, atol: Any, seed: Any) -> None:
    if not isinstance(attrs, Mapping | None):
        raise ArgumentError(f"attrs: expected a dict, got {attrs!r}")
    for name, value in (("rtol", rtol), ("atol", atol)):
        if value is not None and not (isinstance(value, numbers.Real) and float(value) >= 0):
            raise ArgumentError(f"{name}: expected a number from 0 up, got {value!r}")
    if not isinstance(seed, numbers.Integral) or int(seed) < 0:
        raise ArgumentError(f"seed: expected an int from 0 up, got {seed!r}")
