"""CUDA C++ as a dialect of the printer."""

from collections.abc import Sequence

import numpy as np

from topi.gpu.printer import Dialect
from topi.ir import BOOL, TRUE, DType, Scalar
from topi.lowering.kernels import Kernel

_INFIX = {
    "add": "+", "subtract": "-", "multiply": "*", "divide": "/", "quot": "/", "rem": "%",
    "less": "<", "less_equal": "<=", "equal": "==", "not_equal": "!=",
    "bitwise_and": "&", "bitwise_or": "|", "bitwise_xor": "^", "shl": "<<", "shr": ">>",
}  # fmt: skip
# Signed overflow is undefined in C++, so on integers these go through an unsigned type.
_WRAPPING = {"add", "subtract", "multiply", "negative", "shl"}
_LIBM = {"abs": "fabs", "power": "pow", "multiply_add": "fma"}
_FORMS = {
    "where": "{0} ? {1} : {2}",
    "cast": "{type}({0})",
    "bitcast": "bit_cast<{type}>({0})",
    "index_divide": "index_divide({0}, {2}, {3})",
    "from_float16": "__nv_half2float({0})",
    "to_float16": "__nv_float2half_rn({0})",
    "shuffle": "shuffle({0}, {1})",
    "vote": "__syncthreads_or({0})",
}


def value_type(dtype: DType) -> str:
    return "bool" if dtype == BOOL else f"{dtype.kind}{8 * dtype.itemsize}"


def memory_type(dtype: DType) -> str:
    """The C++ type of `dtype` in memory. A bool is a byte, as NumPy's need not be 0 or 1."""
    return "u8" if dtype == BOOL else value_type(dtype)


def _buffer(operand: int) -> str:
    return f"a.b{operand}" if operand >= 0 else f"s{-1 - operand}"


def _store(kernel: Kernel, operand: int, offset: str, value: str) -> str:
    """A C++ store. The fault flag is volatile, since many threads may set it at once."""
    pointer = _buffer(operand)
    if operand == kernel.fault:
        pointer = f"((volatile {memory_type(kernel.operands[operand])}*){pointer})"
    return f"{pointer}[{offset}] = {value};"


def _expression(x: Scalar, args: Sequence[str]) -> str:
    if x.op in _WRAPPING and x.dtype.kind in "iu":
        args = [f"u{max(32, 8 * x.dtype.itemsize)}({arg})" for arg in args]
    if x.op in _INFIX:
        return f" {_INFIX[x.op]} ".join(args)
    if x.op in _FORMS:
        return _FORMS[x.op].format(*args, type=value_type(x.dtype))
    match x.op:
        case "load":
            load = f"{_buffer(x.operand)}[{args[0]}]"
            return load if x.args[1] is TRUE else f"{args[1]} ? {load} : 0"
        case "negative":
            return f"{'-' if x.dtype.kind == 'f' else '0 - '}{args[0]}"
        case "bitwise_not":
            return f"{'!' if x.dtype == BOOL else '~'}{args[0]}"
    in_libm = _LIBM.get(x.op, x.op.replace("arc", "a")) + "f" * (x.dtype.itemsize == 4)
    return f"{in_libm}({', '.join(args)})"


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


def _head(name: str, parameters: Sequence[Sequence[str]], gives: str) -> str:
    given = ", ".join(f"const {type_}& {x}" for type_, x in (("Args", "a"), *parameters))
    return f"DEVICE {gives or 'void'} {name}({given})"


CUDA = Dialect(
    constant="const {type} {name} = {value};",
    mutable="{type} {name} = {value};",
    barrier="__syncthreads();",
    unroll="#pragma unroll {times}",
    field="{type} {name};",
    made="{type}{{{fields}}}",
    setting=lambda name, x: f"constexpr {type(x).__name__} {name} = {str(x).lower()};",
    head=_head,
    type=value_type,
    field_type=value_type,
    literal=_literal,
    operation=_expression,
    store=_store,
)
