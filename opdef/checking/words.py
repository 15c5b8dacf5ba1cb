"""The strings that an attr may hold, found from what the operator's code compares it with."""

import inspect
import typing
from contextlib import suppress
from typing import Any

from opdef.checking import discovery
from opdef.checking.case import Case
from opdef.checking.oracle import answer
from opdef.definition import schema


def attr_choices(case: Case, fixed: dict[str, Any]) -> dict[str, list[Any]]:
    """The values to try for each free attr, including words that a `str` attr is compared with."""
    choices = discovery.attr_choices(case, fixed)
    for field in schema.fields_of(case.op.attrs):
        kind, known = schema.annotations(case.op.attrs)[field.name], choices.get(field.alias)
        if known and (
            str in (kind, *typing.get_args(kind)) or (kind is Any and type(known[0]) is str)
        ):
            known += [word for word in _words(case, field.alias, known) if word not in known]
    return choices


def _words(case: Case, name: str, known: list[Any]) -> list[str]:
    met: list[Any] = []

    class Listener(str):
        __hash__ = str.__hash__

        def __eq__(self, other: object) -> bool:
            met.append(other)
            return False

        def __ne__(self, other: object) -> bool:
            return not self == other

    listening = case.with_attrs(case.named | {name: Listener()})
    discovery.refusal(listening)
    with suppress(Exception):
        answer(listening)
    # A lookup compares nothing, so take the other keys of each table that holds a known word.
    for function in filter(inspect.isfunction, (case.op.compute, case.reference)):
        nonlocals, globals_, *_ = inspect.getclosurevars(function)
        for table in (*function.__code__.co_consts, *nonlocals.values(), *globals_.values()):
            if isinstance(table, dict | set | frozenset | tuple):
                keys = sorted(key for key in table if type(key) is str)
                met += keys if any(key in known for key in keys) else []
    return list(dict.fromkeys(x for x in met if type(x) is str))
