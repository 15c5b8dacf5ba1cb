"""Numbers and constant arrays, written and read with every bit kept."""

import base64
import math
import re
import struct
from typing import Any

import numpy as np

from opdef.graph.text.tokens import Cursor, Token, clipped, listed
from opdef.graph.text.types import read_count, read_dtype
from topi.ir.dtypes import DType, is_complex, is_float, kind, part_dtype

Array = np.ndarray[Any, Any]
Real = bool | int | float
Number = Real | complex

_MAX_LISTED, _MAX_LISTED_RANK = 64, 8  # A larger array is printed in base64.
_WORDS: dict[str, Real] = {"True": True, "False": False, "inf": math.inf, "nan": math.nan}
NUMBER_WORDS = frozenset(_WORDS)


def write_number(value: Number) -> str:
    if isinstance(value, complex):
        return f"complex[{write_number(value.real)}, {write_number(value.imag)}]"
    if value == value:
        return repr(value)
    bits = struct.pack(">d", value).hex()
    return {"7ff8000000000000": "nan", "fff8000000000000": "-nan"}.get(bits, f'nan("{bits}")')


def at_number(cursor: Cursor) -> bool:
    pair = cursor.token.text == "complex" and cursor.precedes("[")  # Else it may be an operator.
    return pair or cursor.token.kind in ("number", "-", "+") or cursor.token.text in _WORDS


def read_number(cursor: Cursor) -> Number:
    if not cursor.accept("complex"):
        return _read_real(cursor)
    start, parts = cursor.token, cursor.items("[]", lambda: _read_real(cursor))[0]
    if len(parts) != 2:
        cursor.fail(f"expected a real and an imaginary part, got {len(parts)} numbers", start)
    return complex(*converted(cursor, [*parts], np.dtype("f8"), start))


def _read_real(cursor: Cursor) -> Real:
    negative = cursor.accept("-")
    signed = negative or cursor.accept("+")
    token = cursor.token
    value: Real
    if token.kind == "number" and token.text.isdigit():
        value = read_count(cursor)
    elif token.kind == "number":
        value = float(cursor.take().text)
        if math.isinf(value):
            cursor.fail("this number does not fit float64; write inf for an infinity", token)
    elif token.text in _WORDS and not (signed and isinstance(_WORDS[token.text], bool)):
        value = _WORDS[cursor.take().text]
    else:
        cursor.expected("a number")
    if token.text == "nan" and not cursor.begins_line and cursor.accept("("):
        bits = cursor.name("the bits of a NaN, as a string")
        if not re.fullmatch("[7f]ff(?!0{13})[0-9a-f]{13}", bits):
            cursor.fail("expected the 16 hexadecimal digits of a float64 NaN", token)
        value = struct.unpack(">d", bytes.fromhex(bits))[0]
        cursor.expect(")")
    return -value if negative else value


def write_array(array: Array, brief: bool = False) -> str:
    """The text `const(...)` of `array`. `brief` leaves out long data, so it no longer parses."""
    shape = listed([str(n) for n in array.shape])
    if not array.size:
        return f"const([], {array.dtype}{f', {shape}' * (array.ndim > 1)})"
    if array.size <= _MAX_LISTED and array.ndim <= _MAX_LISTED_RANK and (words := _decimals(array)):
        for n in reversed(array.shape):
            words = [f"[{', '.join(words[k : k + n])}]" for k in range(0, len(words), n)]
        return f"const({words[0]}, {array.dtype})"
    if brief:
        return f"const(..., {array.dtype}, {shape})"
    size = part_dtype(array.dtype).itemsize
    bits = array.astype("u1") if array.dtype == bool else array.ravel().view(f"u{size}")
    data = base64.b64encode(bits.astype(f"<u{size}", copy=False).tobytes())
    return f'const("{data.decode()}", {array.dtype}, {shape})'


def _decimals(array: Array) -> list[str] | None:
    """Each element as decimal text, or None if that would lose a bit, such as a NaN's payload."""
    if is_complex(array.dtype):
        parts = _decimals(array.ravel().view(part_dtype(array.dtype)))
        return parts and [f"complex[{a}, {b}]" for a, b in zip(parts[::2], parts[1::2])]
    if not is_float(array.dtype):
        return [repr(x) for x in array.ravel().tolist()]
    with np.errstate(all="ignore"):
        # `unique` ignores print options. NumPy has no shortest spelling for bfloat16.
        flat = array.ravel() if array.dtype.kind == "f" else array.ravel().astype("f4")
        values = [float(np.format_float_scientific(x, unique=True)) for x in flat]
        values = [math.copysign(x, sign) for x, sign in zip(values, flat.tolist())]
        exact = np.array(values).astype(array.dtype).tobytes() == array.tobytes()
    return list(map(write_number, values)) if exact else None


def read_array(cursor: Cursor) -> Array:
    """Read the parenthesised part of `const(...)`, and return the array."""
    cursor.expect("(")
    start = cursor.token
    numbers: list[Number] = []
    encoded = cursor.name("") if start.kind == "string" else None
    listed_shape = _read_rows(cursor, numbers) if encoded is None else None
    cursor.expect(",")
    dtype = read_dtype(cursor)
    shape = None
    if cursor.accept(",") and cursor.token.kind != ")":
        shape = tuple(cursor.items("()", lambda: read_count(cursor))[0])
        cursor.accept(",")
    cursor.expect(")")
    if encoded is None:
        flat = converted(cursor, numbers, dtype, start)
    else:
        flat = _decoded(cursor, encoded, dtype, start)
    shape = next(s for s in (shape, listed_shape, flat.shape) if s is not None)
    try:
        return flat.reshape(shape)
    except ValueError as error:
        cursor.fail(f"the elements do not fit the shape: {clipped(str(error))}", start)


def _read_rows(cursor: Cursor, numbers: list[Number]) -> tuple[int, ...]:
    """Read a number or nested lists into `numbers`, and return their shape."""
    start = cursor.token
    if start.kind != "[":
        numbers.append(read_number(cursor))
        return ()
    rows = cursor.items("[]", lambda: _read_rows(cursor, numbers))[0]
    if other := [row for row in rows if row != rows[0]]:
        cursor.fail(f"expected rows of one shape, got {rows[0]} and {other[0]}", start)
    return (len(rows), *(rows[0] if rows else ()))


def converted(cursor: Cursor, numbers: list[Number], dtype: DType, at: Token) -> Array:
    """Convert `numbers` to `dtype`. A float may round, and any other change is an error."""
    if is_complex(dtype):
        parts: list[Number] = [part for x in numbers for part in (x.real, x.imag)]
        return converted(cursor, parts, part_dtype(dtype), at).view(dtype)
    if pairs := [x for x in numbers if isinstance(x, complex)]:
        cursor.fail(f"{write_number(pairs[0])} is not a value of {dtype}", at)
    unfit: list[Number]
    if is_float(dtype):
        unfit = [x for x in numbers if isinstance(x, int) and x.bit_length() > 1023]
        wide = np.array([] if unfit else numbers, "f8")
        with np.errstate(all="ignore"):
            array = wide.astype(dtype)
            unfit += wide[np.isinf(array) & ~np.isinf(wide)].tolist()
    else:
        low, high = (0, 1) if kind(dtype) == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        unfit = [x for x in numbers if not isinstance(x, int) or not low <= x <= high]
        array = np.array([] if unfit else numbers, dtype)
    if unfit:
        cursor.fail(f"{clipped(repr(unfit[0]), 40)} is not a value of {dtype}", at)
    return array


def _decoded(cursor: Cursor, text: str, dtype: DType, at: Token) -> Array:
    size = part_dtype(dtype).itemsize
    try:
        bits = np.frombuffer(base64.b64decode(text, validate=True), f"<u{size}")
        array = bits.astype(f"u{size}", copy=False).view(dtype)
    except ValueError as error:
        cursor.fail(f"expected whole {dtype} elements in base64: {error}", at)
    if kind(dtype) == "b" and bits.max(initial=0) > 1:
        cursor.fail(f"{bits.max()} is not a value of bool", at)
    return array
