"""How graph text and PyTorch's saved programs spell an operator's name.

A built-in is `opdef.NAME`, and a user's operator is `NAME`. Version 1 of both formats writes the
names in `_BARE` the other way round: there the built-in is `NAME`, and the user's is `user.NAME`.
"""

from opdef.definition import registry
from opdef.definition.declaration import Declaration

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


def stored_name(op: Declaration) -> str:
    """A name for `op` that no later built-in, and no user's operator of its name, can take over."""
    if registry.is_built_in(op):
        return op.name if op.name in _BARE else f"opdef.{op.name}"
    return f"user.{op.name}" if op.name in _BARE else op.name


def registered_name(stored: str) -> str:
    """The name under which the registry has the operator that was `stored` under this name."""
    if stored in _BARE:
        return f"opdef.{stored}"
    bare = stored.removeprefix("user.")
    taken = bare in _BARE and registry.find(bare) is not registry.built_in(bare)
    return bare if taken and not registry.find(stored) else stored
