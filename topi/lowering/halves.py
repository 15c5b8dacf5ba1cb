"""float16 and bfloat16 on any hardware: kept as uint16, computed in float32, always rounded."""

from typing import Any

import attrs
import numpy as np

from topi.computes.elementwise.maths import where
from topi.ir import DType, Scalar, scalar
from topi.ir.dtypes import FLOAT16, FLOAT32, FLOAT64, INT32, UINT16, UINT32, UINT64, is_half
from topi.ir.scalar import cast, make, node
from topi.lowering.kernels import K, Store

# The hardware's conversions between float32 and the bits of a float16. A NaN may lose its sign.
INSTRUCTIONS = ("from_float16", "to_float16")

_EXACT = {"where", "negative", "abs", "copysign", "maximum", "minimum", "floor", "ceil", "trunc"}


def widened(kernel: K, native: bool) -> K:
    """Rewrite `kernel` to hold no 16-bit float. If `native`, it may use the `INSTRUCTIONS`."""
    bits: dict[tuple[Scalar, DType], Scalar] = {}  # Each decoded value -> its stored bits.

    def decoded(stored: Scalar, dtype: DType) -> Scalar:
        value = _decode(stored, dtype, native)
        bits[value, dtype] = stored
        return value

    def rule(x: Scalar, args: tuple[Scalar, ...]) -> Scalar:
        if x.op == "bitcast" and is_half(x.args[0].dtype):
            key = (args[0], x.args[0].dtype)
            return bits[key] if key in bits else _encode(*key, native)
        if not is_half(x.dtype):
            return scalar.rebuild(x, args)
        if x.op == "const":
            return scalar.const(x.value.astype(FLOAT32), FLOAT32)
        if x.op == "var":
            return node("var", (), FLOAT32, x.var)
        if x.op == "load":
            return decoded(node("load", args, UINT16, x.operand), x.dtype)
        if x.op == "cast":
            value = _toward_float16(args[0]) if x.dtype == FLOAT16 else cast(args[0], FLOAT32)
        else:
            value = make(x.op, *args)
        return value if x.op in _EXACT else decoded(_encode(value, x.dtype, native), x.dtype)

    def as_bits(store: Store) -> list[Store]:
        word = node("bitcast", (store.value,), UINT16)
        return [attrs.evolve(store, value=word) if is_half(store.value.dtype) else store]

    wide = kernel.with_stores(as_bits).rewritten(lambda roots: scalar.rewrite(roots, rule))
    return wide.retyped(lambda dtype: UINT16 if is_half(dtype) else dtype)


def _bits(x: Any) -> Any:
    return make("bitcast", x, dtype=UINT32)


def _float(x: Any) -> Scalar:
    return make("bitcast", x, dtype=FLOAT32)


def _toward_float16(x: Scalar) -> Scalar:
    """A float32 that rounds to the float16 nearest `x`: inexact values get an odd last bit."""
    if x.dtype != FLOAT64:
        return cast(x, FLOAT32)  # Integers that float32 cannot hold overflow float16 anyway.
    word: Any = make("bitcast", x, dtype=UINT64)
    lost = (1 << 29) - 1  # Adding this to the bits that it covers carries if any is set.
    odd = (word | ((word & lost) + lost)) & (2**64 - 1 - lost)
    return cast(make("bitcast", odd, dtype=FLOAT64), FLOAT32)


def _decode(stored: Scalar, dtype: DType, native: bool) -> Scalar:
    word = cast(stored, UINT32)
    if dtype != FLOAT16:
        return _float(word << 16)
    if native:
        return _float(_bits(node("from_float16", (stored,), FLOAT32)) | ((word & 0x8000) << 16))
    # Moved into float32's fields, the value is 2**112 too small. Subnormals are counted in 2**-24.
    magnitude = word & 0x7FFF
    normal = (magnitude << 13) + where(magnitude >= 0x7C00, np.uint32(224 << 23), 112 << 23)
    tiny = _bits(cast(cast(magnitude, INT32), FLOAT32) * 2.0**-24)
    return _float(where(magnitude < 0x400, tiny, normal) | ((word & 0x8000) << 16))


def _encode(x: Scalar, dtype: DType, native: bool) -> Scalar:
    """Round the float32 `x` to `dtype`, ties to even, and return the bits as a uint16."""
    word = _bits(x)
    if dtype != FLOAT16:
        return cast(where(x != x, 0x7FC0, (word + 0x7FFF + ((word >> 16) & 1)) >> 16), UINT16)
    if native:
        return cast(node("to_float16", (x,), UINT16) | ((word >> 16) & 0x8000), UINT16)
    magnitude = word & 0x7FFFFFFF
    normal = (magnitude - ((112 << 23) - 0xFFF) + ((magnitude >> 13) & 1)) >> 13
    # Adding 0.5, whose last place is 2**-24, makes the hardware round a subnormal.
    tiny = _bits(abs(x) + 0.5) - 0x3F000000
    finite = where(magnitude < (113 << 23), tiny, where(normal < 0x7C00, normal, 0x7C00))
    return cast(where(x != x, 0x7E00, finite) | ((word >> 16) & 0x8000), UINT16)
