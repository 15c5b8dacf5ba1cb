"""Operators by name.

A user's operator may take the name of a built-in, other than the first release's, so that adding a
built-in breaks no program. `opdef.NAME` always names the built-in.
"""

from typing import Any

from opdef.definition.declaration import Declaration
from opdef.definition.schema import suggestion
from topi.errors import DefinitionError, UnknownOpError

# The built-ins of the first release. This list never grows.
_RESERVED = frozenset({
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
    """Enter `op`. Its module may define a name again, and graphs keep the one that they hold."""
    old = _ops.get(op.name)
    if old is not None and old.__module__ != op.__module__ and not _gives_way(old):
        raise DefinitionError(
            f"{op.name}: module {old.__module__} has already defined an operator of this name; "
            "choose another with name="
        )
    _ops[op.name] = op


def mark_built_ins() -> None:
    """Take the operators defined so far for the built-ins."""
    _built_ins.update({f"opdef.{name}": op for name, op in _ops.items()})


def _gives_way(op: Declaration) -> bool:
    return _built_ins.get(f"opdef.{op.name}") is op and op.name not in _RESERVED


def stable_name(op: Declaration) -> str:
    """The name to store `op` under: `opdef.NAME` for a built-in whose name a user may take."""
    return f"opdef.{op.name}" if _gives_way(op) else op.name


def find(name: str) -> Declaration | None:
    """What `get_op` gives, or None."""
    return _ops.get(name) or _built_ins.get(name)


def built_in(name: str) -> Any:
    """The built-in of this name, or else a user's operator."""
    return _built_ins.get(f"opdef.{name}") or get_op(name)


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
