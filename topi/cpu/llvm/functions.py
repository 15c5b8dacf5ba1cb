"""Each legalized operation as IR. The rarer functions of float64 values are calls of libm."""

from collections.abc import Callable, Sequence
from typing import Any

from topi.cpu.llvm import via_double
from topi.cpu.llvm.builder import BINARY, Value, Variable, type_text
from topi.ir import DType, scalar
from topi.ir.dtypes import FLOAT16, FLOAT32, FLOAT64, INT64, UINT16, UINT64
from topi.lowering import exponentials
from topi.util.interning import postorder

_INTRINSICS = {"abs", "sqrt", "floor", "ceil", "trunc", "rint", "copysign"}


def apply(op: str, dtype: DType, args: Sequence[Value]) -> Value:
    x, b = args[0], args[0].builder
    if op in BINARY:
        return b.binary(op, *args)
    if op in _INTRINSICS:
        return b.intrinsic("fabs" if op == "abs" else op, *args)
    if op in ("cast", "bitcast"):
        return x.astype(dtype) if op == "cast" else x.view(dtype)
    if op in _OWN:
        return _OWN[op](*args)
    if op in exponentials.FUNCTIONS:
        return _expanded(exponentials.FUNCTIONS[op], args)
    args = b.alike(*args)
    if dtype != FLOAT32 or op not in via_double.FUNCTIONS:
        return _library(op, args)
    quick = _expanded(via_double.FUNCTIONS[op], [x.astype(FLOAT64) for x in args]).astype(FLOAT32)
    result, declined = Variable(quick), quick.ne(quick)
    with b.if_(declined.any()):
        result.set(b.where(declined, _library(op, args), quick))
    return result.get()


def _expanded(function: Callable[..., Any], args: Sequence[Value]) -> Value:
    """Emit the formula that `function` gives on scalars, with `args` for its operands."""
    b, known = args[0].builder, dict(zip(scalar.variables("x", args), args))
    result = exponentials.formula(function, *(x.dtype for x in args))
    for x in postorder([result], lambda x: x.args[::-1]):  # In this order fewer registers spill.
        if x.op != "var":
            operands = [known[y] for y in x.args]
            known[x] = apply(x.op, x.dtype, operands) if operands else b.const(x.value, x.dtype)
    return known[result]


def _library(op: str, args: Sequence[Value]) -> Value:
    b = args[0].builder
    name = op.replace("arc", "a").replace("power", "pow") + "f" * (args[0].dtype == FLOAT32)
    # As a builtin it would fold on constants, with other bits than the library gives.
    pure = "nobuiltin nounwind willreturn memory(none)"
    lanes = ([x.lane(k) for x in args] for k in range(args[0].lanes))
    return b.vector([b.call(name, lane[0], *lane, attributes=pure) for lane in lanes])


def _index_divide(x: Value, divisor: Value, magic: Value, shift: Value) -> Value:
    b, sign = x.builder, x >> 63
    wide = type_text(INT64, x.lanes).replace("i64", "i128")
    factors = b.alike((x ^ sign) << 1, magic)
    left, right = (b.value(f"zext {factor} to {wide}", INT64).name for factor in factors)
    product = b.value(f"mul {wide} {left}, {right}", INT64).name
    high = b.value(f"lshr {wide} {product}, {'splat (i128 64)' if x.lanes > 1 else 64}", INT64).name
    quotient = b.value(f"trunc {wide} {high} to {x.type}", UINT64, x.lanes) >> shift.astype(UINT64)
    return quotient.astype(INT64) ^ sign


_OWN: dict[str, Callable[..., Value]] = {
    "negative": lambda x: -x,
    "bitwise_not": lambda x: ~x,
    "index_divide": _index_divide,
    "from_float16": lambda bits: bits.view(FLOAT16).astype(FLOAT32),
    "to_float16": lambda x: x.astype(FLOAT16).view(UINT16),
    "where": lambda *args: args[0].builder.where(*args),
    "multiply_add": lambda *args: args[0].builder.intrinsic("fmuladd", *args),
}
