"""Tests that the type relation agrees with the compute, on concrete and symbolic sizes."""

from collections.abc import Callable, Sequence
from typing import Any

from opdef import conversions, tracing
from opdef.checking.case import Case, Fault, Group, Refused, told
from opdef.checking.runner import is_refusal
from opdef.definition.solver import agree
from topi.errors import AttrError
from topi.ir import ANY, sizes


def result_type(case: Case) -> Any:
    """Return the result's type. Raise `Fault` if relation and compute differ, or `Refused`."""
    try:
        op, options, types = case.op, case.options, case.types()
    except AttrError as error:
        raise Refused(str(error)) from None
    if op.rel is None:
        return _outcome(case.computed_type, "its compute")
    try:
        related = _outcome(lambda: tracing.related_type(op, options, types), "its relation")
    except Fault:
        _outcome(case.computed_type, "its compute")  # Input that it refuses is no concern.
        raise
    if not agree(related, computed := _outcome(case.computed_type, "its compute")):
        details = f"the relation says {related}", f"the compute gives {computed}"
        raise Fault("its type relation disagrees with its compute", *details)
    return related


def check_symbolic(case: Case, groups: Sequence[Group]) -> None:
    """Test that inference on named sizes gives the concrete type once the sizes are put in."""
    expected = result_type(case)
    # An axis of one keeps its length, as it may be there to broadcast.
    names = {x: sizes.size(f"n{k}") for k, x in enumerate(groups) if case.length(x) > 1}
    values = {atom: case.length(group) for group, name in names.items() for atom in name.leaves}
    types = case.types(names)
    rules: dict[str, Callable[..., Any]] = {"compute": tracing.computed_type}
    if case.op.rel is not None:
        rules["relation"] = tracing.related_type
    given = f"for the input types {', '.join(str(t) for t in types if t is not None)}"
    for who, rule in rules.items():
        try:
            symbolic = rule(case.op, case.options, types)
        except Exception as error:
            raise Fault(f"its {who} fails on symbolic sizes", given, told(error)) from error
        if not agree(conversions.concrete(symbolic, values, ANY), expected):
            raise Fault(
                f"its {who} is wrong for symbolic sizes",
                f"{given} it gives {symbolic}",
                f"expected what comes to {expected} for the inputs below",
            )


def _outcome(rule: Callable[[], Any], who: str) -> Any:
    try:
        return rule()
    except Exception as error:
        if is_refusal(error):
            raise Refused(f"{who} raises {told(error)}") from error
        raise Fault(f"{who} crashes", told(error)) from error
