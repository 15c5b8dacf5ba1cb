"""NumPy's semantics in terms of what C and LLVM offer, written once for the native back ends.

After `legalize` a kernel holds no 16-bit floats (they are float32 values and uint16 operands) and,
beside constants, variables and loads, only these operations, none of which can trap:

- `add`, `subtract`, `multiply`, `negative`: integers wrap. Never on bool.
- `less`, `less_equal`, `equal`, `not_equal` (the first two never on bool), `where`.
- `bitwise_and`, `bitwise_or`, `bitwise_xor`, `bitwise_not`: integers and bool.
- `shl`, `shr` (arithmetic if signed): the count is in range.
- `quot`, `rem`: C's integer `/` and `%`; the divisor is neither 0 nor -1.
- `index_divide(x, d, magic, shift)`: int64 `x // d`. With `s = x >> 63` it is
  `(mulhi_u64((x ^ s) << 1, magic) >> shift) ^ s`.
- `cast`: as in C, never to bool, and from float to integer only in range. `bitcast`.
- Floats only: `divide`, `abs`, `sqrt`, `floor`, `ceil`, `trunc`, `rint`, `copysign`, `fmod`, and
  the names in `semantics.TRANSCENDENTAL` other than `logaddexp`.
- `multiply_add`, in the passes of a `CoreKernel`.
- `halves.INSTRUCTIONS`, for a back end that says that it has them.
"""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np

from topi.computes.elementwise import maths
from topi.computes.elementwise.maths import where
from topi.ir import DType, Scalar, scalar
from topi.ir.dtypes import BOOL, is_float, is_half, is_integer, kind
from topi.ir.scalar import const, node
from topi.lowering import halves
from topi.lowering.kernels import K


def legalize(kernel: K, native_float16: bool = False) -> K:
    """`kernel` in the operations that C and LLVM share, which this module's docstring lists."""
    if any(is_half(x.dtype) for x in kernel.nodes()):
        kernel = halves.widened(kernel, native_float16)
    return kernel.rewritten(expanded)


def expanded(roots: Iterable[Scalar]) -> tuple[Scalar, ...]:
    """Rewrite `roots`, which have no 16-bit floats, in the operations that this module lists."""
    return scalar.rewrite(roots, _expand)


def lesser(a: Any, b: Any) -> Any:
    """The minimum of two integers, in legal operations. One of them may be a Python int."""
    return where(a < b, a, b)


def divided(a: Scalar, b: Any) -> tuple[Any, Any]:
    """C's quotient and remainder, for an integer `b` that is neither 0 nor -1."""
    b = const(0, a.dtype) + b
    return node("quot", (a, b), a.dtype), node("rem", (a, b), a.dtype)


def _expand(x: Scalar, args: tuple[Scalar, ...]) -> Scalar:
    result: Scalar | None = None
    if x.op == "cast":
        result = _cast(args[0], x.dtype)
    elif x.op in halves.INSTRUCTIONS:
        result = node(x.op, args, x.dtype)  # There is no rule to fold it by.
    elif args:
        rule = _RULES.get((x.op, kind(args[0].dtype).replace("u", "i")))
        result = rule(*args) if rule else None
    return scalar.rebuild(x, args) if result is None else result


def _cast(x: Scalar, dtype: DType) -> Any:
    if dtype == BOOL and x.dtype != BOOL:
        return x != 0
    if not (is_float(x.dtype) and is_integer(dtype)):
        return None
    info = np.iinfo(dtype)
    above, below = x >= float(info.max + 1), x <= float(info.min)
    inside = (x < float(info.max + 1)) & (x > float(info.min))
    edge = where(above, const(info.max, dtype), where(below, const(info.min, dtype), 0))
    return where(inside, scalar.cast(where(inside, x, 0), dtype), edge)


def _maximum(a: Scalar, b: Scalar, greater: bool = True) -> Any:
    # Of two zeros the second wins, constant or not. A sum is -0.0 only if both its terms are zeros.
    shifted = a.op in ("add", "subtract") and any(x.op == "const" and x.value for x in a.args)
    if b.op == "const" and b.value == 0 and (np.signbit(b.value) or not shifted):
        return where(a <= b if greater else a >= b, b, a)
    # With the constant first no NaN test is needed, and x86 does the rest in one instruction.
    a, b = (b, a) if b.op == "const" else (a, b)
    extreme = where(a > b if greater else a < b, a, b)
    return where(a != a, a, extreme) if is_float(a.dtype) else extreme


def _truncated(a: Scalar, b: Scalar) -> tuple[Any, Any]:
    """C's quotient and remainder, both 0 for a zero divisor."""
    flips = b == -1 if a.dtype.kind == "i" else scalar.FALSE
    quotient, rest = divided(a, where((b == 0) | flips, 1, b))
    return where(b == 0, 0, where(flips, -a, quotient)), rest


def _rounded_up(rest: Any, b: Scalar) -> Any:
    """Whether a truncating division by `b`, with remainder `rest`, came out above the floor."""
    return (rest != 0) & ((rest < 0) ^ (b < 0))


def _floor_divide_ints(a: Scalar, b: Scalar) -> Any:
    quotient, rest = _truncated(a, b)
    return where(_rounded_up(rest, b), quotient - 1, quotient)


def _remainder_ints(a: Scalar, b: Scalar) -> Any:
    rest = _truncated(a, b)[1]
    return where(_rounded_up(rest, b), rest + b, rest)


def _remainder_floats(a: Scalar, b: Scalar) -> Any:
    rest = maths.fmod(a, b)
    return where(rest == 0, maths.copysign(rest, b), where(_rounded_up(rest, b), rest + b, rest))


def _floor_divide_floats(a: Scalar, b: Scalar) -> Any:
    rest = maths.fmod(a, b)
    exact = (a - rest) / b
    exact = where(_rounded_up(rest, b), exact - 1, exact)
    whole = maths.floor(exact)
    whole = where(exact - whole > 0.5, whole + 1, whole)
    return where(b == 0, a / b, where(exact == 0, maths.copysign(exact, a / b), whole))


def _shift(op: str, a: Scalar, count: Scalar) -> Any:
    bits = 8 * a.dtype.itemsize
    fits = (count >= 0) & (count < bits)
    shifted = node(op, (a, where(fits, count, bits - 1)), a.dtype)
    return shifted if op == "shr" and a.dtype.kind == "i" else where(fits, shifted, 0)


def _power_ints(base: Scalar, exponent: Scalar) -> Any:
    result: Any = const(1, base.dtype)
    square: Any = base
    for bit in range(8 * base.dtype.itemsize - (base.dtype.kind == "i")):
        result = where((exponent & (1 << bit)) != 0, result * square, result)
        square = square * square
    unit = where((base == -1) & ((exponent & 1) != 0), base, const(1, base.dtype))
    return where(exponent < 0, where((base == 1) | (base == -1), unit, 0), result)


def _logaddexp(a: Scalar, b: Scalar) -> Any:
    gap = where(a == b, 0, -abs(a - b))  # Equal infinities have no difference.
    return where(a > b, a, b) + maths.log1p(maths.exp(gap))


_RULES: dict[tuple[str, str], Callable[..., Any]] = {
    ("less", "b"): lambda a, b: ~a & b,
    ("less_equal", "b"): lambda a, b: ~a | b,
    ("maximum", "i"): _maximum,
    ("maximum", "f"): _maximum,
    ("minimum", "i"): partial(_maximum, greater=False),
    ("minimum", "f"): partial(_maximum, greater=False),
    ("abs", "i"): lambda a: where(a < 0, -a, a),
    ("floor_divide", "i"): _floor_divide_ints,
    ("floor_divide", "f"): _floor_divide_floats,
    ("remainder", "i"): _remainder_ints,
    ("remainder", "f"): _remainder_floats,
    ("fmod", "i"): lambda a, b: _truncated(a, b)[1],
    ("left_shift", "i"): partial(_shift, "shl"),
    ("right_shift", "i"): partial(_shift, "shr"),
    ("power", "i"): _power_ints,
    ("power", "f"): lambda a, b: where(b == 2, a * a, a**b),
    ("logaddexp", "f"): _logaddexp,
    ("stop_gradient", "f"): lambda a: a,
}
