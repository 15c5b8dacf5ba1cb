"""Sizes and types, written and read."""

from collections.abc import Mapping
from typing import Any

from opdef.definition.solver import IncompleteType
from opdef.graph.text.tokens import Cursor, Token, listed, mark, spelled
from topi.ir import ANY, Atom, Dim, Size, TensorType, TupleType, dtypes, sizes, spelling

MAX_TERMS = 256  # Of a size, multiplied out.
MAX_FACTORS = 64  # Of one term.
MAX_NESTING = 20  # Each level prints as up to two brackets.
_MAX_DIGITS = 4000


def write_size(n: Any) -> str:
    return spelling.of_size(n, _write_atom) if isinstance(n, Size) else str(n)


def _write_atom(atom: Atom) -> str:
    if not atom.args:
        return spelled(atom.label) if atom.op == "name" else mark("a size from inside a compute")
    return spelling.applied(atom, [*map(write_size, atom.args)])


def write_type(type_: Any, shared: Mapping[IncompleteType, int]) -> str:
    """The text of a type. `shared` numbers the incomplete types that occur more than once."""
    if isinstance(type_, TensorType):
        shape = listed([write_size(n) for n in type_.shape])
        return f"Tensor[{shape}, {'weak ' * type_.weak}{type_.dtype}]"
    if isinstance(type_, TupleType):
        return listed([write_type(field, shared) for field in type_.fields])
    if isinstance(type_, IncompleteType):
        return f"?{shared.get(type_, '')}"
    return mark(f"a {type(type_).__name__} in place of a type")


def read_type(cursor: Cursor, shared: dict[int, IncompleteType]) -> Any:
    if cursor.token.kind == "(":
        return cursor.grouped(lambda: read_type(cursor, shared), TupleType)
    if cursor.accept("?"):
        fresh, numbered = IncompleteType(), cursor.token.kind == "number"
        return shared.setdefault(read_count(cursor), fresh) if numbered else fresh
    start = cursor.token
    if not cursor.accept("Tensor"):
        cursor.expected("a type, such as Tensor[(n, 3), float32]")
    cursor.expect("[")
    shape = read_sizes(cursor)
    cursor.expect(",")
    weak = cursor.accept("weak")
    dtype = read_dtype(cursor)
    cursor.expect("]")
    if weak and shape:
        cursor.fail("only a scalar can be weak", start)
    with cursor.blaming(start):
        return TensorType(shape, dtype, weak=weak)


def read_dtype(cursor: Cursor) -> dtypes.DType:
    if cursor.token.text not in dtypes.ALL_NAMES:
        cursor.expected(f"one of the dtypes {', '.join(dtypes.ALL_NAMES)}")
    return dtypes.as_dtype(cursor.take().text)


def read_count(cursor: Cursor) -> int:
    """Read a whole number with no sign."""
    if cursor.token.kind != "number" or not cursor.token.text.isdigit():
        cursor.expected("a whole number")
    if len(cursor.token.text) > _MAX_DIGITS:
        cursor.fail(f"expected at most {_MAX_DIGITS} digits, got {len(cursor.token.text)}")
    return int(cursor.take().text)


def read_sizes(cursor: Cursor) -> list[Any]:
    """Read a list of sizes in parentheses."""

    def item() -> Any:
        cursor.enter_size()
        return ANY if cursor.accept("?") else _sum(cursor)

    return cursor.items("()", item)[0]


def _sum(cursor: Cursor) -> Dim:
    total = _product(cursor)
    while cursor.token.kind in ("+", "-"):
        sign = cursor.take()
        term = _product(cursor)
        total = _limited(cursor, sign, total + term if sign.kind == "+" else total - term)
    return total


def _product(cursor: Cursor) -> Dim:
    result = _factor(cursor)
    while cursor.token.kind in ("*", "//", "%"):
        sign, other = cursor.take(), _factor(cursor)
        if sign.kind == "*":
            result *= other
        elif sizes.same(other, 0):
            cursor.fail("a size is divided by zero", sign)
        else:
            # Long division by a sum can take exponential time, so that quotient stays as written.
            by_sum = len(sizes.terms_of(other)) > 1
            whole = sizes.extremum("//", result, other) if by_sum else result // other
            result = whole if sign.kind == "//" else result - other * whole
        result = _limited(cursor, sign, result)
    return result


def _factor(cursor: Cursor) -> Dim:
    sign, start = -1 if cursor.accept("-") else 1, cursor.token
    if start.kind == "number":
        return _limited(cursor, start, sign * read_count(cursor))
    if start.kind == "(":
        return sign * _operands(cursor, 1)[0]
    name = cursor.name("a size: a whole number, a name or ?")
    if start.text in ("min", "max") and cursor.token.kind == "(":
        a, b = _operands(cursor, 2)
        if isinstance(a, int) and isinstance(b, int):
            return sign * (min(a, b) if name == "min" else max(a, b))
        return _limited(cursor, start, sign * sizes.extremum(name, a, b))
    with cursor.blaming(start):
        named: Dim = sign * sizes.size(name)
    return named


def _operands(cursor: Cursor, count: int) -> list[Dim]:
    start = cursor.token
    found = cursor.items("()", lambda: _sum(cursor))[0]
    if len(found) != count:
        cursor.fail(f"expected {('one size', 'two sizes')[count - 1]}, got {len(found)}", start)
    return found


def _limited(cursor: Cursor, at: Token, n: Dim) -> Dim:
    """Return the size `n`, or fail at the token `at` if the size is past the format's limits."""
    pending, count = [(n, 0)], 0
    while pending:
        part, depth = pending.pop()
        if depth > MAX_NESTING:
            cursor.fail(f"//, min and max nest more than {MAX_NESTING} deep in this size", at)
        for factors, c in sizes.terms_of(part).items():
            count += 1
            if count > MAX_TERMS:
                cursor.fail(f"this size has more than {MAX_TERMS} terms once multiplied out", at)
            if len(factors) > MAX_FACTORS:
                cursor.fail(f"a term of this size has more than {MAX_FACTORS} factors", at)
            if abs(c) >= 2**63:
                cursor.fail("a number in this size does not fit int64", at)
            pending += [(arg, depth + 1) for atom in factors for arg in atom.args]
    return n
