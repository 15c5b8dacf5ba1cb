"""The scalar IR: immutable, interned nodes whose operands already have the right dtypes.

| `op` | `args` | Its other fields |
|---|---|---|
| "const" | | `value`, a NumPy scalar |
| "size" | | `dim`, a polynomial over sizes and indices (stages only) |
| "var" | | `var`: a state or an element, and in kernels an axis or a parameter |
| "read" | an int64 index per axis | `tensor` and `mode` (stages only) |
| "load" | offset, guard | `operand`, a buffer's number (kernels only); 0 if the guard fails |
| "cast", "bitcast", "where", or a NumPy ufunc's name | the operands | |
| "complex"; "real", "imag" | the two parts; a complex value | |

`greater` and `greater_equal` are stored as `less` and `less_equal`, and logic as `bitwise_*`.
No other operation takes or gives a complex value.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache, partial, reduce
from operator import attrgetter, is_
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from topi.errors import TraceError
from topi.ir import hints, ranges, semantics, sizes
from topi.ir.dtypes import BOOL, INT64, DType, is_complex, is_integer, part_dtype
from topi.ir.operators import Operators, call
from topi.ir.ranges import Extents
from topi.ir.sizes import Atom, Dim, Shape, Size
from topi.util.interning import intern, postorder

# Out of range, a "checked" read raises and a "padded" one gives 0. An "unchecked" one is in range.
ReadMode: TypeAlias = Literal["checked", "padded", "unchecked"]
Rule: TypeAlias = Callable[["Scalar", tuple["Scalar", ...]], "Scalar"]


class Var(NamedTuple):
    """Names a variable. `depth` tells apart the variables of functions traced inside each other."""

    role: str
    number: int
    depth: int


class Read(NamedTuple):
    """The tensor that a "read" node indexes, and what the read does out of range."""

    tensor: Any
    mode: ReadMode


class Scalar(Operators):
    """One traced value. `free` holds the index atoms and the `Var`s that it depends on.

    `payload` is what it has beside its operands. Read it through the field that `op` has.
    """

    __slots__ = ("op", "args", "dtype", "payload", "weak", "free", "__weakref__")
    shape: tuple[()] = ()
    ndim = 0

    value: Any = property(attrgetter("payload"))
    dim: Size = value
    var: Var = value
    operand: Any = value
    tensor: Any = property(attrgetter("payload.tensor"))
    mode: Any = property(attrgetter("payload.mode"))

    def __init__(
        self, op: str, args: tuple[Scalar, ...], dtype: DType, payload: Any, weak: bool
    ) -> None:
        self.op, self.args, self.dtype, self.payload, self.weak = op, args, dtype, payload, weak
        self.free: frozenset[Any] = frozenset().union(*(arg.free for arg in args))
        if op == "var":
            self.free = frozenset([payload])
        elif op == "size":
            self.free = frozenset(atom for atom in payload.leaves if atom.op == "index")

    def astype(self, dtype: Any) -> Any:
        return call("cast", self, dtype)

    def __getitem__(self, key: Any) -> Any:
        if self.free:
            raise not_a_tensor(self, f"expected a tuple or a tensor to index, got {self!r}")
        return call("reshape", self, ())[key]

    __iter__ = None

    def __bool__(self) -> bool:
        return bool(self.value) if self.op == "const" else super().__bool__()

    def _unknown(self, message: str) -> TraceError:
        """Return the error for using this as a Python value, and note any sizes that decide it."""
        nodes = list(walk([self]))
        if not self.free and not any(x.op == "read" for x in nodes):
            for x in (x for x in nodes if x.op == "size"):
                x.dim._unknown(message)
        return TraceError(message)

    def __repr__(self) -> str:
        return f"<traced {self.dtype} {self.op}>"


def not_a_tensor(x: Scalar, message: str) -> TraceError:
    """The error for using the scalar `x` as a tensor. In a loop, it suggests `loop_ndim`."""
    return TraceError(message + hints.LOOP_NDIM * any(isinstance(v, Var) for v in x.free))


def node(
    op: str, args: tuple[Scalar, ...], dtype: DType, payload: Any = None, weak: bool = False
) -> Scalar:
    """Return the one interned `Scalar` with exactly these fields, without simplifying it."""
    label = payload.tobytes() if op == "const" else payload
    key = (op, dtype, label, weak, *map(id, args))
    return intern(key, lambda: Scalar(op, args, dtype, payload, weak))


def const(value: Any, dtype: DType = INT64) -> Scalar:
    with np.errstate(all="ignore"):
        return node("const", (), dtype, np.asarray(value, dtype)[()])


TRUE, FALSE = const(True, BOOL), const(False, BOOL)
ZERO, ONE = const(0), const(1)


def variable(role: str, number: int, dtype: DType, depth: int = 0) -> Scalar:
    return node("var", (), dtype, Var(role, number, depth))


def variables(role: str, like: Iterable[Any]) -> tuple[Scalar, ...]:
    """Make a variable of `role` ("state", "late") for each item of `like`, in its dtype."""
    return tuple(variable(role, k, x.dtype) for k, x in enumerate(like))


def is_commutative(result: Scalar, number: int) -> bool:
    """Whether a binop's component `number` is just a sum, a maximum or the like of its operands."""
    operands = {variable(role, number, result.dtype) for role in ("state", "late")}
    return result.op in COMMUTATIVE and set(result.args) == operands


def all_commutative(update: Iterable[Scalar]) -> bool:
    """Whether each component of a binop `is_commutative`."""
    return all(is_commutative(x, k) for k, x in enumerate(update))


COMMUTATIVE = {"add", "multiply", "maximum", "minimum", "bitwise_and", "bitwise_or", "bitwise_xor"}


_integer = lru_cache(256)(const)


def of_size(dim: Dim) -> Scalar:
    return _integer(dim) if isinstance(dim, int) else node("size", (), INT64, dim)


def as_size(x: Scalar) -> Dim | None:
    """`x` as a polynomial of sizes and indices, or None if it is any other expression."""
    if x.op == "const" and x.dtype == INT64:
        return int(x.value)
    return x.dim if x.op == "size" else None


def positions(read: Scalar) -> Shape | None:
    """The indices of the node `read` as polynomials, or None if one is any other expression."""
    found = tuple(i for i in map(as_size, read.args) if i is not None)
    return found if len(found) == len(read.args) else None


def with_weak(x: Scalar, weak: bool) -> Scalar:
    return x if x.weak == weak else node(x.op, x.args, x.dtype, x.payload, weak)


def make(op: str, *args: Scalar, dtype: DType | None = None) -> Scalar:
    """Build `op(*args)`, simplified where no bit changes. Casts and "complex" need a `dtype`."""
    if dtype is None:
        dtype = BOOL if op in semantics.COMPARISONS else args[-1].dtype
    if is_complex(dtype) or is_complex(args[0].dtype):
        return with_weak(_on_parts(op, args, dtype), False)
    if op not in semantics.TRANSCENDENTAL and all(arg.op == "const" for arg in args):
        with np.errstate(all="ignore"):
            fold = semantics.function(op, args[-1].dtype, dtype)
            return const(fold(*(arg.value for arg in args)), dtype)
    for simplify in (_polynomial, _identity):
        simpler = simplify(op, args, dtype)
        if simpler is not None:
            return with_weak(simpler, False)
    return node(op, args, dtype)


def parts(z: Scalar) -> tuple[Scalar, Scalar]:
    """The real and imaginary parts of a complex value."""
    dtype = part_dtype(z.dtype)
    if z.op == "complex":
        return z.args[0], z.args[1]
    if z.op == "const":
        return const(z.value.real, dtype), const(z.value.imag, dtype)
    z = with_weak(z, False)
    return node("real", (z,), dtype), node("imag", (z,), dtype)


def _on_parts(op: str, args: tuple[Scalar, ...], dtype: DType) -> Scalar:
    first, part = args[0], part_dtype(dtype)
    if op in ("real", "imag"):
        return parts(first)[op == "imag"]
    if op == "where":
        a, b = (make(op, first, *pair) for pair in zip(parts(args[1]), parts(args[2])))
    elif op == "cast":
        pair = parts(first) if is_complex(first.dtype) else (first, const(0, part))
        a, b = (cast(x, part) for x in pair)
        if not is_complex(dtype):
            return make("bitwise_or", a, b) if dtype == BOOL else a
    else:
        assert op == "complex", op
        a, b = args
    if (a.op, b.op) == ("real", "imag") and a.args[0] is b.args[0]:
        return a.args[0]
    if a.op == b.op == "const":
        return const(np.array([a.value, b.value]).view(dtype)[0], dtype)
    return node("complex", (a, b), dtype)


def cast(x: Scalar, dtype: DType) -> Scalar:
    return make("cast", x, dtype=dtype)


def all_of(conditions: Iterable[Scalar]) -> Scalar:
    return reduce(partial(make, "bitwise_and"), (x for x in conditions if x is not TRUE), TRUE)


def any_of(conditions: Iterable[Scalar]) -> Scalar:
    return reduce(partial(make, "bitwise_or"), (x for x in conditions if x is not FALSE), FALSE)


def joined_by(op: str, condition: Scalar) -> list[Scalar]:
    """Split `condition` into those that `op`, "bitwise_and" or "bitwise_or", joins in it."""
    parts = postorder([condition], lambda x: x.args if x.op == op else ())
    return [x for x in parts if x.op != op and x is not (TRUE if op == "bitwise_and" else FALSE)]


def at_least_zero(dim: Dim) -> Scalar:
    """The condition `dim >= 0`. Every comparison of indices is stored in this form."""
    if ranges.nonnegative(dim) or ranges.nonnegative(-1 - dim):
        return const(ranges.nonnegative(dim), BOOL)
    return node("less_equal", (ZERO, of_size(dim)), BOOL)


def _polynomial(op: str, args: tuple[Scalar, ...], dtype: DType) -> Scalar | None:
    """Simplify `op` on indices to a polynomial. Give None if the result might wrap in int64."""
    if not any(arg.op == "size" for arg in args):
        return None
    dims = [dim for dim in map(as_size, args) if dim is not None and _is_small(dim)]
    if len(dims) < len(args):
        return None
    a, b = dims[0], dims[-1]
    match op:
        case "less":
            return at_least_zero(b - a - 1)
        case "less_equal":
            return at_least_zero(b - a)
        case "equal":
            return all_of([at_least_zero(a - b), at_least_zero(b - a)])
        case "not_equal":
            return any_of([at_least_zero(a - b - 1), at_least_zero(b - a - 1)])
        case "negative" | "add" | "subtract":
            return of_size(sizes.ARITHMETIC[op](*dims))
        case "multiply" if not (args[0].free and args[1].free):
            return of_size(a * b) if _is_small(a * b) else None
        case "minimum" | "maximum":
            return of_size(getattr(ranges, op)(a, b))
        case "floor_divide" if not args[1].free and ranges.nonnegative(b - 1):
            return of_size(sizes.floordiv(a, b))
        case "floor_divide" if not args[1].free and all(map(ranges.nonnegative, dims)):
            # The divisor may be 0, so it must not cancel: i * n // n is then 0, and not i.
            cancels = isinstance(b, sizes.Size) and not sizes.same(sizes.divide(a, b)[0], 0)
            return None if cancels else of_size(sizes.floordiv(a, b))
        case "remainder" if not args[1].free and ranges.nonnegative(b):
            return of_size(a % ranges.maximum(b, 1))
    return None


def _is_small(dim: Dim) -> bool:
    return all(abs(c) < 2**24 and len(m) <= 4 for m, c in sizes.terms_of(dim).items())


def _identity(op: str, args: tuple[Scalar, ...], dtype: DType) -> Scalar | None:
    first = args[0]
    if op in ("cast", "bitcast"):
        return first if first.dtype == dtype else None
    if op == "where":
        if first.op == "const" or args[1] is args[2]:
            return args[2] if first is FALSE else args[1]
    elif op == "bitwise_not" and first.op == op:
        return first.args[0]
    elif op == "bitwise_not" and first.op == "less_equal" and first.args[0] is ZERO:
        return at_least_zero(-1 - first.args[1].dim) if first.args[1].op == "size" else None
    elif op in ("bitwise_and", "bitwise_or") and dtype == BOOL:
        neutral = TRUE if op == "bitwise_and" else FALSE
        for x, other in (args, args[::-1]):
            if x.op == "const" or x is other:
                return other if x is neutral else x
    elif op in ("add", "multiply") and is_integer(dtype):
        for x, other in (args, args[::-1]):
            if x.op == "const" and x.value == (op == "multiply"):
                return other
            if x.op == "const" and x.value == 0:
                return x
    return None


def walk(roots: Iterable[Scalar]) -> Iterator[Scalar]:
    """Every node under `roots` once, operands first."""
    return postorder(roots, lambda x: x.args)


def rebuild(x: Scalar, args: tuple[Scalar, ...]) -> Scalar:
    """Return the operation of the node `x` applied to the operands `args`, simplified."""
    if all(map(is_, args, x.args)):
        return with_weak(x, False)
    if x.op in ("read", "load"):
        return node(x.op, args, x.dtype, x.payload)
    return make(x.op, *args, dtype=x.dtype)


def rewrite(roots: Iterable[Scalar], rule: Rule = rebuild, **by_op: Rule) -> tuple[Scalar, ...]:
    """Replace each node by `rule(node, its replaced operands)`, which by default simplifies it.

    A keyword such as `read=` gives the nodes of that op a rule of their own.
    """
    roots = tuple(roots)
    done: dict[Scalar, Scalar] = {}
    for x in walk(roots):
        done[x] = by_op.get(x.op, rule)(x, tuple([done[arg] for arg in x.args]))
    return tuple(done[root] for root in roots)


def substituted(
    roots: Iterable[Scalar], values: Mapping[Atom, Dim], known: Extents | None = None, **by_op: Rule
) -> tuple[Scalar, ...]:
    """`rewrite` the `roots`, with `values` for sizes and indices, whose extents may be `known`."""

    def size(x: Scalar, _: object) -> Scalar:
        dim = ranges.substitute(x.dim, values, known)
        return with_weak(x, False) if dim is x.dim else of_size(dim)

    return rewrite(roots, **by_op, size=size)


def replace(roots: Iterable[Scalar], values: Mapping[Scalar, Scalar]) -> tuple[Scalar, ...]:
    """Return `roots` with each node that is a key of `values` replaced by its value, at once."""
    return rewrite(roots, lambda x, args: values[x] if x in values else rebuild(x, args))


def applied(roots: Iterable[Scalar], **roles: Sequence[Scalar]) -> tuple[Scalar, ...]:
    """Put values into `roots` for the variables of some roles, as in `state=early, late=late`."""
    pairs = (pair for role, given in roles.items() for pair in zip(variables(role, given), given))
    return replace(roots, dict(pairs))


def cost(roots: Iterable[Scalar]) -> int:
    """Roughly the machine instructions that `roots` take, leaving out loads and casts."""
    return cost_of(walk(roots))


def cost_of(nodes: Iterable[Scalar]) -> int:
    """The `cost` of these nodes alone, without their operands."""
    return sum(_COSTS.get(x.op, 1) for x in nodes if x.args)


_COSTS = {
    **dict.fromkeys(semantics.TRANSCENDENTAL, 24),
    **dict.fromkeys(("divide", "sqrt", "floor_divide", "remainder", "fmod"), 8),
    **dict.fromkeys(("read", "load", "cast", "bitcast", "complex", "real", "imag"), 0),
}
