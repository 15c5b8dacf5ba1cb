"""Operators by name."""

from typing import Any

from opdef.definition.declaration import Declaration
from opdef.definition.schema import suggestion
from topi.errors import DefinitionError, UnknownOpError

_ops: dict[str, Declaration] = {}


def register(op: Declaration) -> None:
    """Enter `op`. Its module may define a name again, and graphs keep the one that they hold."""
    old = _ops.get(op.name)
    if old is not None and old.__module__ != op.__module__:
        raise DefinitionError(
            f"{op.name}: module {old.__module__} has already defined an operator of this name; "
            "choose another with name="
        )
    _ops[op.name] = op


def get_op(name: str) -> Any:
    """The operator most recently defined under `name`."""
    if not isinstance(name, str) or name not in _ops:
        hint = suggestion(str(name), _ops) or "import the module that defines it"
        raise UnknownOpError(f"no operator is named {name!r}; {hint}")
    return _ops[name]


def list_ops() -> list[str]:
    """The name of every operator, sorted."""
    return sorted(_ops)
