"""What to tell a user who brings into a trace what it cannot take, such as PyTorch's functions."""

import sys
from typing import Any

# This is appended to the error of a step or binop that uses its scalars as tensors.
LOOP_NDIM = ". For a state or elements that are tensors, pass loop_ndim"

# The error for a traced value in a user's set or dict, which would compare it by identity.
AS_KEY = (
    "a traced value or size is not known until run time, so a set or a dict cannot look it up: "
    "write (v == 1) | (v == 2) for `in`, and topi.where or an indexed tensor for a table"
)

# PyTorch's name -> the operator that does that job, where the two differ.
_COUNTERPARTS = {
    "unsqueeze": "expand_dims", "view": "reshape", "flatten": "reshape", "permute": "transpose",
    "expand": "broadcast_to", "cat": "concatenate", "concat": "concatenate", "chunk": "split",
    "index_select": "take", "gather": "take_along_axis", "masked_fill": "where",
    "to": "cast", "float": "cast", "double": "cast", "half": "cast", "long": "cast",
    "sub": "subtract", "mul": "multiply", "div": "divide", "pow": "power", "neg": "negative",
    "clamp": "clip", "detach": "stop_gradient", "round": "rint",
    "amax": "max", "amin": "min", "mm": "matmul", "bmm": "matmul", "movedim": "moveaxis",
}  # fmt: skip


def advice(name: str) -> str:
    """The built-in operator to call in place of the function or method `name`, as a clause."""
    name = _COUNTERPARTS.get(name, name)
    exists = name in getattr(sys.modules.get("opdef.ops"), "__all__", ())
    return f"use opdef.{name}" if exists else "use a function of opdef or topi"


def no_size(value: Any) -> str:
    """Show a `value` that stands where a size must. If it is traced, point to `as_size`."""
    is_traced = type(value).__module__.startswith("topi.") and getattr(value, "shape", None) == ()
    return repr(value) + "; outside of a loop, topi.as_size makes a size of it" * is_traced


def refusal(value: Any, expected: str) -> str:
    """Return the error message for a `value` that cannot be traced where `expected` was wanted."""
    if not hasattr(value, "__dlpack__") or type(value).__module__ == "numpy":
        return f"expected {expected}, got {value!r}"
    library = type(value).__module__.partition(".")[0]
    return (
        f"a traced function cannot close over a {library} {type(value).__name__}: "
        "pass it as an argument, or make it a NumPy array if it is a constant"
    )
