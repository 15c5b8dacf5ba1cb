"""Symbolic sizes and indices: integer polynomials, in a normal form, so equal ones compare equal.

A remainder is stored as `a - b * (a // b)`. Splitting a flat index and flattening it again
therefore cancels, which is how reshapes and contiguous loads cost no division.
"""

from __future__ import annotations

import itertools
import operator
import sys
import zlib
from collections.abc import Callable, Iterable, Mapping
from contextvars import ContextVar
from functools import cache
from typing import Any, NamedTuple, NoReturn, TypeAlias

import numpy as np

from topi.errors import TraceError, TypeInferenceError
from topi.ir import hints, spelling
from topi.ir.callers import is_users
from topi.ir.operators import Operators, call
from topi.ir.operators import tracing as tracing
from topi.util.interning import intern, postorder

# While a relation runs, this collects each size for which `==` said False, though it is unknown.
doubts: ContextVar[list[object] | None] = ContextVar("doubts", default=None)

# While a call is traced, this collects the variables of each size whose value Python asks for.
asked: ContextVar[set[Atom] | None] = ContextVar("asked", default=None)

_serials = itertools.count()

# A size past these limits is refused, as simplifying it could take any time. Real shapes are small.
MAX_DEGREE = 1024  # The most named sizes that are multiplied together.
MAX_TERMS = 1 << 16  # The most terms of a product that is multiplied out.
_MAX_BITS = 1 << 14  # The most bits of a coefficient.
_MAX_OPEN_TERMS = 32  # `running_totals` wraps a sum of more terms than this in one factor.


class Index(NamedTuple):
    """Names the index variable of `axis`. `depth` counts the enclosing computes."""

    depth: int
    axis: int


class Atom:
    """A factor of a polynomial: a variable, or else the "//", "min" or "max" (`op`) of `args`.

    A variable's `op` is "name" (`label` is the name), "data" (`label` is the tensor that holds the
    size), "index" (`label` is an `Index`) or "position" (the step that a loop is at). `height` is
    how deep `args` nest. `samples` are its values at a few points, or None if it has an index.
    """

    def __init__(self, op: str, label: Any, args: tuple[Dim, ...]) -> None:
        self.op, self.label, self.args = op, label, args
        self.leaves: frozenset[Atom] = frozenset().union(*map(leaves, args))
        self.serial = next(_serials)
        self.height: int = 1 + max(map(height, args), default=-1)
        self.degree: int = 1
        self.samples: tuple[int, ...] | None = None
        if args:
            a, b = map(_degree, args)
            self.degree = max(a - b, 0) if op == "//" else max(a, b)
            left, right = map(samples, args)
            if left and right:
                self.samples = tuple(map(_ON_INTS[op], left, right))
        elif op != "index":
            scattered = zlib.crc32(label.encode(errors="replace")) % 997 if op == "name" else 500
            self.samples = (0, 1, 1000 + scattered, 2000 - scattered)

    def __str__(self) -> str:
        return spelling.of_atom(self, atoms_in)


Monomial: TypeAlias = tuple[Atom, ...]
Terms: TypeAlias = Mapping[Monomial, int]


class _Form:
    """An object that all equal sizes share, and whose address is their hash."""


class Size(Operators):
    """A size that is not known until run time. Arithmetic with ints and sizes gives sizes."""

    __slots__ = ("terms", "_leaves", "_form")

    def __init__(self, terms: Terms) -> None:
        self.terms = terms
        self._leaves: frozenset[Atom] | None = None
        self._form: _Form | None = None

    @property
    def leaves(self) -> frozenset[Atom]:
        """The names, data-dependent sizes and indices that this size mentions."""
        if self._leaves is None:
            atoms = {atom for monomial in self.terms for atom in monomial}
            self._leaves = frozenset().union(*(a.leaves or (a,) for a in atoms))
        return self._leaves

    def _apply(self, name: str, *operands: Any, **options: Any) -> Any:
        if name in ARITHMETIC and _PLAIN.issuperset(map(type, operands)):
            return ARITHMETIC[name](*operands)
        if any(getattr(x, "__array_ufunc__", True) is None for x in operands):
            return NotImplemented  # NumPy's protocol for "let me do it", which `Any` uses.
        if name not in ARITHMETIC or not all(isinstance(x, _INTEGERS) for x in operands):
            return call(name, *operands, **options)
        return ARITHMETIC[name](*(x if isinstance(x, Size) else int(x) for x in operands))

    def __eq__(self, other: object) -> Any:
        if isinstance(other, Size) and self.terms == other.terms:
            return True
        if tracing.get() and isinstance(other, (*_INTEGERS, float, Operators)):
            return call("equal", self, other)
        doubt(self, other)
        return isinstance(other, str) and same(self, size(other))

    def __ne__(self, other: object) -> Any:
        equal = self == other
        return not equal if isinstance(equal, bool) else ~equal

    def __hash__(self) -> int:
        if tracing.get() and is_users(sys._getframe(1)):
            raise self._unknown(hints.AS_KEY)
        # Hashes of terms can clash, and a dict would then reach the traced `==`. Addresses cannot.
        if self._form is None:
            self._form = intern((Size, frozenset(self.terms.items())), _Form)
        return hash(self._form)

    def _unknown(self, message: str) -> TraceError:
        if (noted := asked.get()) is not None:
            noted |= self.leaves
        return TraceError(message)

    def __index__(self) -> NoReturn:
        raise self._unknown(
            f"the size {self} is not known until run time, so Python cannot branch or loop on it; "
            "use topi.where, topi.minimum or topi.maximum, make it an attr, "
            "or choose an implementation with when="
        )

    __bool__ = __index__

    def __float__(self) -> NoReturn:
        raise self._unknown(
            f"the size {self} is not known until run time, so it is not a Python number; "
            "use topi.sqrt and the like for the math module, or arithmetic such as `n ** -0.5`"
        )

    def __reduce__(self) -> tuple[Any, ...]:
        terms = [(c, [(a.op, a.label, a.args) for a in m]) for m, c in self.terms.items()]
        return _restore, (terms,)

    def __repr__(self) -> str:
        return spelling.of_size(self)


Dim: TypeAlias = int | Size
Shape: TypeAlias = tuple[Dim, ...]
_INTEGERS = (int, Size, np.integer)
_PLAIN = frozenset([int, Size])


def doubt(unknown: object, other: object) -> None:
    """Record in `doubts` that `unknown == other` said False, though a run may find them equal."""
    if isinstance(other, _INTEGERS) and (noted := doubts.get()) is not None:
        noted.append(unknown)


def height(dim: Dim) -> int:
    """How deep //, min and max nest in `dim`."""
    return max([atom.height for monomial in terms_of(dim) for atom in monomial], default=0)


def divides_index(dim: Dim) -> bool:
    """Whether some term of `dim` has a factor `a // b` that depends on an index variable."""
    return any(a.op == "//" and a.samples is None for monomial in terms_of(dim) for a in monomial)


def _degree(dim: Dim) -> int:
    return max([sum([atom.degree for atom in monomial]) for monomial in terms_of(dim)], default=0)


def samples(dim: Dim) -> tuple[int, ...] | None:
    """Evaluate `dim` at four fixed sets of sizes, to refute claims. None if it has an index."""
    terms: list[Iterable[int]] = [(0, 0, 0, 0)]
    for monomial, c in terms_of(dim).items():
        term: Iterable[int] = (c, c, c, c)
        for atom in monomial:
            if atom.samples is None:
                return None
            term = tuple(map(operator.mul, term, atom.samples))
        terms.append(term)
    return tuple(map(sum, zip(*terms)))


def _restore(terms: list[tuple[int, list[tuple[str, Any, Shape]]]]) -> Dim:
    return total(product([c, *(_atom(*atom) for atom in atoms)]) for c, atoms in terms)


def _atom(op: str, label: Any, args: Shape = ()) -> Size:
    key = (Atom, op, label, tuple(frozenset(terms_of(a).items()) for a in args))
    return of_atom(intern(key, lambda: Atom(op, label, args)))


def size(name: str) -> Size:
    """The named size `name`, for arithmetic such as `4 * size("n")`."""
    if not isinstance(name, str) or not name:
        raise TraceError(f"a size's name is a non-empty string, got {name!r}")
    return _atom("name", name)


def data_size(count: Any) -> Size:
    """The size that the 0-d tensor `count` will hold."""
    return _atom("data", count)


@cache
def index(axis: int, depth: int = 0) -> Size:
    """The index variable of `axis`. Computes traced inside other computes have a `depth`."""
    return _atom("index", Index(depth, axis))


def position(height: int, axis: int) -> Size:
    """Return a size for the position on `axis` of a loop that is `height` nested loops deep."""
    return _atom("position", f"at{height}.{axis}")


def of_atom(atom: Atom) -> Size:
    return Size({(atom,): 1})


def as_atom(dim: Dim) -> Atom | None:
    """The atom that `dim` consists of, or None if `dim` is a number, a sum or a product."""
    if isinstance(dim, Size) and len(dim.terms) == 1:
        ((monomial, c),) = dim.terms.items()
        if c == 1 and len(monomial) == 1:
            return monomial[0]
    return None


def terms_of(dim: Dim) -> Terms:
    return dim.terms if isinstance(dim, Size) else {(): dim} if dim else {}


def from_terms(terms: Terms) -> Dim:
    if not all(terms.values()):
        terms = {monomial: c for monomial, c in terms.items() if c}
    return Size(terms) if any(terms) else terms.get((), 0)


def leaves(dim: Dim) -> frozenset[Atom]:
    """The names, data-dependent sizes and indices that `dim` mentions."""
    return dim.leaves if isinstance(dim, Size) else frozenset()


def depends_on_data(dim: Dim) -> bool:
    return any(atom.op == "data" for atom in leaves(dim))


def same(a: Dim, b: Dim) -> bool:
    """Whether `a` and `b` are the same polynomial."""
    return a is b or terms_of(a) == terms_of(b)


def same_shape(a: Shape, b: Shape) -> bool:
    return len(a) == len(b) and all(map(same, a, b))


def total(dims: Iterable[Dim]) -> Dim:
    terms: dict[Monomial, int] = {}
    for dim in dims:
        for monomial, c in terms_of(dim).items():
            terms[monomial] = terms.get(monomial, 0) + c
    return from_terms(terms)


def product(dims: Iterable[Dim]) -> Dim:
    terms: Terms = {(): 1}
    for dim in dims:
        if len(terms) == 1 and terms.get(()) == 1:
            terms = terms_of(dim)
            continue
        factor = terms_of(dim)
        _require_modest(terms, factor)
        result: dict[Monomial, int] = {}
        for (m1, c1), (m2, c2) in itertools.product(terms.items(), factor.items()):
            monomial = tuple(sorted(m1 + m2, key=_serial)) if m1 and m2 else m1 or m2
            result[monomial] = result.get(monomial, 0) + c1 * c2
        terms = result
    return from_terms(terms)


def _require_modest(a: Terms, b: Terms) -> None:
    """Refuse to multiply out a product that is past the limits."""
    if len(a) * len(b) > MAX_TERMS:
        excess = f"more than {MAX_TERMS:,} terms once multiplied out"
    elif any(a) and any(b) and _degree(Size(a)) + _degree(Size(b)) > MAX_DEGREE:
        excess = f"more than {MAX_DEGREE:,} named sizes as factors"
    elif a and b and _bits(a) + _bits(b) > _MAX_BITS:
        excess = f"more than {_MAX_BITS:,} bits"
    else:
        return
    raise TypeInferenceError(f"a size is past the limit: it would have {excess}")


def _bits(terms: Terms) -> int:
    return max(map(int.bit_length, terms.values()))


def running_totals(lengths: Iterable[Dim]) -> Shape:
    """The running sums of `lengths`, beginning with 0.

    A long sum n becomes the one factor max(n, 0), which the later ones share and do not copy.
    """
    sums: list[Dim] = [0]
    for length in lengths:
        n = total((sums[-1], length))
        sums.append(extremum("max", n, 0) if len(terms_of(n)) > _MAX_OPEN_TERMS else n)
    return tuple(sums)


_serial = operator.attrgetter("serial")


def divide(a: Dim, b: Dim) -> tuple[Dim, Dim]:
    """Polynomials (q, r) with a = q * b + r, by long division. `b` is not 0."""
    lead, scale = max(terms_of(b).items(), key=lambda t: (len(t[0]), [x.serial for x in t[0]]))
    quotient: Dim = 0
    while True:
        part = {}
        for monomial, c in terms_of(a).items():
            if c % scale == 0 and all(monomial.count(x) >= lead.count(x) for x in lead):
                rest = list(monomial)
                for atom in lead:
                    rest.remove(atom)
                part[tuple(rest)] = c // scale
        if not part:
            return quotient, a
        quotient, a = quotient + from_terms(part), a - from_terms(part) * b


def floordiv(a: Dim, b: Dim) -> Dim:
    """`a // b`, and 0 where `b` is 0."""
    if isinstance(b, int) and (b == 0 or isinstance(a, int)):
        return a // b if b else 0
    quotient, rest = divide(a, b)
    # The terms of a divided index are huge and cancel. Kernels wrap in 64 bits, which gets their
    # sum right, but not the quotient of a part of it.
    if len(terms_of(rest)) >= len(terms_of(a)) or (divides_index(a) and not same(rest, 0)):
        quotient, rest = 0, a
    if isinstance(rest, int) and (rest == 0 or isinstance(b, int)):
        return quotient + (rest // b if rest else 0)
    return total((quotient, _atom("//", None, (rest, b))))


def extremum(op: str, a: Dim, b: Dim) -> Dim:
    """Build the "min" or "max" of `a` and `b` as it is. The functions in `ranges` simplify."""
    return _atom(op, None, (a, b))


def _negated(dim: Dim) -> Dim:
    return Size({m: -c for m, c in dim.terms.items()}) if isinstance(dim, Size) else -dim


ARITHMETIC: dict[str, Callable[..., Dim]] = {
    "add": lambda a, b: total((a, b)),
    "subtract": lambda a, b: total((a, _negated(b))),
    "multiply": lambda a, b: product((a, b)),
    "negative": _negated,
    "positive": lambda a: a,
    "floor_divide": floordiv,
    "remainder": lambda a, b: a - b * floordiv(a, b),
}

# NumPy's name for the operation of each compound atom.
UFUNCS = {"//": "floor_divide", "min": "minimum", "max": "maximum"}
_ON_INTS: dict[str, Any] = {"//": lambda a, b: a // b if b else 0, "min": min, "max": max}


def evaluate(
    dim: Dim, values: dict[Atom, Any], rules: Mapping[str, Callable[[Any, Any], Any]] = _ON_INTS
) -> Any:
    """Evaluate `dim` from the `values` of its leaves. Compound atoms are cached in `values`."""
    if isinstance(dim, int):
        return dim
    result: Any = 0
    for monomial, term in dim.terms.items():
        for atom in monomial:
            if atom not in values:
                for part in postorder([atom], lambda a: () if a in values else atoms_in(a)):
                    if part not in values:
                        operands = (evaluate(arg, values, rules) for arg in part.args)
                        values[part] = rules[part.op](*operands)
            term = values[atom] * term
        result = term + result
    return result


def atoms_in(atom: Atom) -> list[Atom]:
    """The atoms that occur in the operands of `atom`."""
    return [a for arg in atom.args for monomial in terms_of(arg) for a in monomial]
