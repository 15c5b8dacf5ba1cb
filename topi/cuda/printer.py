"""Legalized scalar expressions as C++ statements."""

from collections.abc import Callable, Mapping

import numpy as np

from topi.ir.dtypes import BOOL, DType
from topi.ir.scalar import TRUE, Scalar
from topi.util.interning import postorder

_INFIX = {
    "add": "+", "subtract": "-", "multiply": "*", "divide": "/", "quot": "/", "rem": "%",
    "less": "<", "less_equal": "<=", "equal": "==", "not_equal": "!=",
    "bitwise_and": "&", "bitwise_or": "|", "bitwise_xor": "^", "shl": "<<", "shr": ">>",
}  # fmt: skip
# Signed overflow is undefined in C++, so on integers these go through an unsigned type.
_WRAPPING = {"add", "subtract", "multiply", "negative", "shl"}
_FUNCTIONS = {"abs": "fabs", "power": "pow"}


def value_type(dtype: DType) -> str:
    return "bool" if dtype == BOOL else f"{dtype.kind}{8 * dtype.itemsize}"


def memory_type(dtype: DType) -> str:
    """Bools are read as bytes, since C++ assumes that a bool is 0 or 1 and NumPy does not."""
    return "u8" if dtype == BOOL else value_type(dtype)


class Printer:
    """The statements of one scope, with a local for each distinct node.

    `named(x)` is the text of a variable, or of a load that was made elsewhere, or else None.
    """

    def __init__(self, named: Callable[[Scalar], str | None]) -> None:
        self.lines: list[str] = []
        self._named = named
        self._texts: dict[Scalar, str] = {}

    def __call__(self, root: Scalar) -> str:
        """The text of `root`, after adding the statements that it needs."""
        texts = self._texts
        for x in postorder([root], lambda x: () if x in texts or self._named(x) else x.args):
            if x not in texts:
                texts[x] = _literal(x) if x.op == "const" else self._named(x) or self._local(x)
        return texts[root]

    def _local(self, x: Scalar) -> str:
        name = f"t{len(self.lines)}"
        self.lines.append(f"const {value_type(x.dtype)} {name} = {_expression(x, self._texts)};")
        return name


def _expression(x: Scalar, texts: Mapping[Scalar, str]) -> str:
    args = [texts[arg] for arg in x.args]
    if x.op in _WRAPPING and x.dtype.kind in "iu":
        args = [f"u{max(32, 8 * x.dtype.itemsize)}({arg})" for arg in args]
    if x.op in _INFIX:
        return f" {_INFIX[x.op]} ".join(args)
    match x.op:
        case "load":
            load = f"a.b{x.operand}[{args[0]}]"
            return load if x.args[1] is TRUE else f"{args[1]} ? {load} : 0"
        case "where":
            return "{} ? {} : {}".format(*args)
        case "negative":
            return f"{'-' if x.dtype.kind == 'f' else '0 - '}{args[0]}"
        case "bitwise_not":
            return f"{'!' if x.dtype == BOOL else '~'}{args[0]}"
        case "cast":
            return f"{value_type(x.dtype)}({args[0]})"
        case "bitcast":
            return f"bit_cast<{value_type(x.dtype)}>({args[0]})"
        case "from_float16":
            return f"__nv_half2float({args[0]})"
        case "to_float16":
            return f"__nv_float2half_rn({args[0]})"
        case "index_divide":
            return f"index_divide({args[0]}, {args[2]}, {args[3]})"
    function = _FUNCTIONS.get(x.op, x.op.replace("arc", "a"))
    return f"{function}{'f' * (x.dtype.itemsize == 4)}({', '.join(args)})"


def _literal(x: Scalar) -> str:
    name, value = value_type(x.dtype), x.value
    if x.dtype == BOOL:
        return "true" if value else "false"
    if x.dtype.kind != "f":
        number = int(value)
        return f"{name}({number if abs(number) < 2**63 else hex(number % 2**64)})"
    if value == 0 or np.finfo(x.dtype).tiny <= abs(value) < np.inf:
        return f"{name}({float(value)!r})"
    bits = np.dtype(f"u{x.dtype.itemsize}")
    return f"bit_cast<{name}>({value_type(bits)}({int(value.view(bits)):#x}))"
