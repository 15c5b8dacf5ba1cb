"""Operators by name, and how stored graphs spell those names.

A user's operator may take the name of any built-in, so that adding a built-in breaks no program.
`opdef.NAME` always names the built-in, and opdef's own code looks operators up in that way.
"""

from typing import Any

from opdef.definition.declaration import Declaration
from opdef.definition.schema import suggestion
from topi.errors import DefinitionError, UnknownOpError

# The built-ins that stored graphs may name, and those that have replaced them.
_REPLACED = {"opdef.packed_matmul": "opdef.matmul"}
# Graph text and saved PyTorch programs spell a built-in `opdef.NAME`, and a user's operator `NAME`.
# Version 1 of both has these names the other way round: `NAME` is the built-in, beside `user.NAME`.
_BARE = frozenset({
    "abs", "add", "arange_like", "arccos", "arccosh", "arcsin", "arcsinh", "arctan", "arctan2",
    "arctanh", "argmax", "argmin", "argsort", "bitwise_and", "bitwise_not", "bitwise_or",
    "bitwise_xor", "broadcast_to", "cast", "ceil", "clip", "concatenate", "copysign", "cos", "cosh",
    "cummax", "cummin", "cumprod", "cumsum", "divide", "equal", "erf", "exp", "expand_dims",
    "expm1", "flip", "floor", "floor_divide", "fmod", "getitem", "greater", "greater_equal",
    "isfinite", "isinf", "isnan", "left_shift", "less", "less_equal", "linear_recurrence", "log",
    "log10", "log1p", "log2", "log_softmax", "logaddexp", "logcumsumexp", "logical_and",
    "logical_not", "logical_or", "logical_xor", "matmul", "max", "maximum", "mean", "min",
    "minimum", "multiply", "negative", "nonzero", "not_equal", "positive", "power", "prod",
    "reciprocal", "remainder", "reshape", "right_shift", "rint", "shape_of", "sigmoid", "sign",
    "sin", "sinh", "softmax", "sort", "split", "sqrt", "square", "squeeze", "subtract", "sum",
    "take", "take_along_axis", "tan", "tanh", "transpose", "trunc", "unique", "where",
})  # fmt: skip

_ops: dict[str, Declaration] = {}
_built_ins: dict[str, Declaration] = {}  # By `opdef.NAME`.


def register(op: Declaration) -> None:
    """Register `op` by name. Only a built-in, or an operator of its module, may be replaced."""
    old = _ops.get(op.name)
    if old is not None and old.__module__ != op.__module__ and not is_built_in(old):
        raise DefinitionError(
            f"{op.name}: module {old.__module__} has already defined an operator of this name; "
            "choose another with name="
        )
    _ops[op.name] = op


def mark_built_ins() -> list[str]:
    """Record that the operators defined so far are the built-ins, and give their names."""
    _built_ins.update({f"opdef.{name}": op for name, op in _ops.items()})
    return list(_ops)


def is_built_in(op: Declaration) -> bool:
    return _built_ins.get(f"opdef.{op.name}") is op


def find(name: str) -> Declaration | None:
    """The operator that `get_op` would give, or None where `get_op` would raise."""
    return _built_ins.get(_REPLACED.get(name, name)) or _ops.get(name)


def built_in(name: str) -> Any:
    """The built-in of this name, even if a user's operator has taken the name."""
    return get_op(f"opdef.{name}")


def get_op(name: str) -> Any:
    """The operator most recently defined under `name`. `"opdef.NAME"` gives a built-in."""
    op = find(name) if isinstance(name, str) else None
    if op is None:
        hint = suggestion(str(name), _ops) or "import the module that defines it"
        raise UnknownOpError(f"no operator is named {name!r}; {hint}")
    return op


def list_ops() -> list[str]:
    """The name of every operator, sorted."""
    return sorted(_ops)


def stored_name(op: Declaration) -> str:
    """Return the name to save `op` under, prefixed as needed to tell built-in from user's."""
    if is_built_in(op):
        return op.name if op.name in _BARE else f"opdef.{op.name}"
    return f"user.{op.name}" if op.name in _BARE else op.name


def registered_name(stored: str) -> str:
    """The name under which the registry has the operator that was `stored` under this name."""
    if stored in _BARE:
        return f"opdef.{stored}"
    bare = stored.removeprefix("user.")
    taken = bare in _BARE and find(bare) is not built_in(bare)
    return bare if taken and not find(stored) else stored
