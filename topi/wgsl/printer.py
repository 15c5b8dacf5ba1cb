"""WGSL as a dialect of the printer. A value is a bool or its bits: see kernels/common.wgsl."""

from collections.abc import Sequence

from topi.gpu.printer import Dialect
from topi.ir import BOOL, UINT64, DType, Scalar, const

# These give the same bits whether an integer is signed or not, or else are those of unsigned ones.
_INFIX = {
    "add": "+", "subtract": "-", "multiply": "*", "equal": "==", "not_equal": "!=",
    "bitwise_and": "&", "bitwise_or": "|", "bitwise_xor": "^", "shl": "<<",
}  # fmt: skip
_UNSIGNED = {"less": "<", "less_equal": "<=", "shr": ">>", "quot": "/", "rem": "%"}
_MAY_WRAP = {"add", "subtract", "multiply", "shl", "negative", "bitwise_not", "bitcast"}


def value_type(dtype: DType) -> str:
    return "bool" if dtype == BOOL else word_type(dtype)


def word_type(dtype: DType) -> str:
    """The WGSL type of the word in memory that holds an element of `dtype`."""
    return "u64" if dtype.itemsize == 8 else "u32"


def short_name(dtype: DType) -> str:
    """The suffix, such as "f32", in the names of the WGSL functions on `dtype`."""
    return f"{dtype.kind}{max(8 * dtype.itemsize, 32)}"


def accessor(verb: str, operand: int) -> str:
    return f"{verb}{operand}" if operand >= 0 else f"{verb}_scratch{-1 - operand}"


def wrapped(text: str, dtype: DType) -> str:
    """WGSL that wraps the word `text` to the range of the integer `dtype`."""
    bits = 8 * dtype.itemsize
    if bits >= 32:
        return text
    return f"extended({text}, {32 - bits}u)" if dtype.kind == "i" else f"({text}) & {2**bits - 1}u"


def _literal(x: Scalar) -> str:
    if x.dtype == BOOL:
        return "true" if x.value else "false"
    size = x.dtype.itemsize
    number = int(x.value.view(f"u{size}") if x.dtype.kind == "f" else x.value)
    number %= 2 ** max(8 * size, 32)
    return f"{number if number < 2**16 else hex(number)}{'l' * (size == 8)}u"


def _cast(text: str, source: DType, dtype: DType) -> str:
    if source == BOOL:
        return f"select({_literal(const(0, dtype))}, {_literal(const(1, dtype))}, {text})"
    if source.kind == dtype.kind == "f":
        return f"from_{short_name(source)}_{short_name(dtype)}({text})"
    signed = source.kind == "i"
    if source.kind == "f":
        text, source = f"to_integer_{short_name(source)}({text})", UINT64
    if source.itemsize < 8 and (dtype.kind == "f" or dtype.itemsize == 8):
        text = f"wide{'_signed' * signed}({text})"
    if dtype.kind == "f":
        return f"from_{'signed' if signed else 'unsigned'}_{short_name(dtype)}({text})"
    return wrapped(f"low({text})" if source.itemsize == 8 > dtype.itemsize else text, dtype)


def _operation(x: Scalar, args: Sequence[str]) -> str:
    op, operand = x.op, x.args[0].dtype
    match op:
        case "load":
            return f"{accessor('load', x.operand)}({args[0]}, {args[1]})"
        case "where" if x.dtype.kind == "f" and x.args[1].op == x.args[2].op == "const":
            # Mesa would turn a choice of 0 or -1 into a negation, which gives the wrong zero.
            hidden = f"{args[2]} ^ {word_type(x.dtype)}(a.turn.zero0)"
            return f"select({hidden}, {args[1]}, {args[0]})"
        case "where":
            return "select({2}, {1}, {0})".format(*args)
        case "cast":
            return _cast(args[0], operand, x.dtype)
        case "index_divide":
            return f"index_divide({args[0]}, {args[2]}, {args[3]})"
        case "multiply_high" | "vote":
            return f"{op}({', '.join(args)})"
        case "multiply_add":  # Whether `fma` rounds once may differ from one use to the next.
            return "add_{0}(multiply_{0}({1}, {2}), {3})".format(short_name(operand), *args)
        case "bitcast":
            text = args[0]
        case _ if operand.kind == "f" or (operand.kind == "i" and op in _UNSIGNED):
            return f"{op}_{short_name(operand)}({', '.join(args)})"
        case "bitwise_not":
            text = f"{'!' if operand == BOOL else '~'}{args[0]}"
        case "negative":
            text = f"{_literal(const(0, operand))} - {args[0]}"
        case "bitwise_xor" if operand == BOOL:
            text = " != ".join(args)
        case _:
            right = f"low({args[1]})" if op in ("shl", "shr") and operand.itemsize == 8 else args[1]
            text = f"{args[0]} {(_INFIX | _UNSIGNED)[op]} {right}"
    return wrapped(text, x.dtype) if op in _MAY_WRAP and x.dtype != BOOL else text


def _head(name: str, parameters: Sequence[Sequence[str]], gives: str) -> str:
    given = ", ".join(f"{x}: {type_}" for type_, x in parameters)
    return f"fn {name}({given}){f' -> {gives}' * bool(gives)}"


WGSL = Dialect(
    constant="let {name} = {value};",
    mutable="var {name} = {value};",
    barrier="storageBarrier(); workgroupBarrier();",
    unroll="",
    field="{name}: {type},",
    made="{type}({fields})",
    setting=lambda name, x: f"const {name} = {str(x).lower()}{'u' * (type(x) is int)};",
    head=_head,
    type=value_type,
    field_type=word_type,
    literal=_literal,
    operation=_operation,
    store=lambda _, operand, offset, value: f"{accessor('store', operand)}({offset}, {value});",
)
