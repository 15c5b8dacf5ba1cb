"""What can be proved about sizes and indices, and the simplifications that follow.

`extents` maps each index variable to its length. An atom is a factor in a size's polynomial.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence, Set
from itertools import chain
from typing import Any, TypeAlias, TypeVar

from topi.ir import sizes
from topi.ir.sizes import Atom, Dim, Shape, Size
from topi.util.interning import postorder, remember

T = TypeVar("T")

# Index variable -> its extent.
Extents: TypeAlias = Mapping[Atom, Dim]

_DEPTH = 8  # The most atoms that one proof replaces by their bounds, one after another.
_EFFORT = 200  # The most goals that one proof tries.
_LEVELS = 4  # How many levels of nested //, min and max one proof looks into.
_KEPT = 4096  # How many answers are cached. A model's layers ask the same questions repeatedly.

_answers: dict[Hashable, Any] = {}


def _remembered(work: Callable[..., T], dim: Dim, *tables: Mapping[Atom, Dim]) -> T:
    """Call `work(dim, *tables)` through a cache. Sizes that depend on data are not cached."""
    if any(map(sizes.depends_on_data, chain([dim], *(x.values() for x in tables)))):
        return work(dim, *tables)
    contents = (frozenset((k, *sizes.terms_of(n).items()) for k, n in x.items()) for x in tables)
    key = work, tuple(sizes.terms_of(dim).items()), *contents
    answer: T | None = _answers.get(key)
    return remember(_answers, key, work(dim, *tables), _KEPT) if answer is None else answer


def indices(shape: Shape, depth: int = 0) -> Shape:
    """The index variables of `shape`, with 0 for an axis of length one."""
    return tuple(0 if sizes.same(n, 1) else sizes.index(k, depth) for k, n in enumerate(shape))


def extents_of(shape: Shape) -> Extents:
    return {atom: n for k, n in enumerate(shape) for atom in sizes.index(k).leaves}


def nonnegative(dim: Dim, extents: Extents | None = None) -> bool:
    """Whether `dim >= 0` is provable, given sizes of 0 or more and indices within `extents`."""
    return dim >= 0 if isinstance(dim, int) else _remembered(_is_proved, dim, extents or {})


def _is_proved(dim: Size, extents: Extents) -> bool:
    return _Proof(extents, sizes.height(dim) - _LEVELS).holds(dim, _DEPTH)


def in_range(position: Dim, length: Dim, extents: Extents) -> bool:
    return nonnegative(position, extents) and nonnegative(length - 1 - position, extents)


class _Proof:
    """Proves that a size is at least 0, by replacing its atoms in turn by safe bounds.

    It does not look into atoms whose height is `floor` or less, so that the cost of a proof does
    not grow with the history of a size.
    """

    def __init__(self, extents: Extents, floor: int) -> None:
        self.extents, self.floor, self.effort = extents, max(floor, 0), _EFFORT

    def holds(self, goal: Dim, depth: int) -> bool:
        if isinstance(goal, int):
            return goal >= 0
        if min(sizes.samples(goal) or [0]) < 0:
            return False
        self.effort -= 1
        if self.effort < 0 or depth < 0:
            return False
        atoms = sorted({a for m in goal.terms for a in m}, key=lambda a: -a.serial)
        if min(goal.terms.values()) > 0 and all(self._signless(a, depth) for a in atoms):
            return True
        open_atoms = (a for a in atoms if a.height > self.floor or a in self.extents)
        return any(self._without(goal, a, depth - 1) for a in open_atoms)

    def _signless(self, atom: Atom, depth: int) -> bool:
        enough = any if atom.op == "max" else all
        return enough(self.holds(arg, depth - 1) for arg in reversed(atom.args))

    def _without(self, goal: Size, atom: Atom, depth: int) -> bool:
        factor, rest = sizes.divide(goal, sizes.of_atom(atom))
        rising = self.holds(factor, depth)
        if not rising and not self.holds(-factor, depth):
            return False
        if atom.op == "index":
            return self.holds(rest if rising else rest + factor * (self.extents[atom] - 1), depth)
        a, b = atom.args
        if atom.op != "//":
            enough = any if rising == (atom.op == "max") else all
            return enough(self.holds(rest + factor * bound, depth) for bound in (a, b))
        # For b > 0, a - b + 1 <= b * (a // b) <= a.
        bound = a - b + 1 if rising else a
        return self.holds(b - 1, depth) and self.holds(b * rest + factor * bound, depth)


def maximum(a: Dim, b: Dim, extents: Extents | None = None) -> Dim:
    if nonnegative(a - b, extents):
        return a
    if nonnegative(b - a, extents):
        return b
    # max(max(x, y) + c, b) is max(x + c, b) where y + c <= b, so repeated slices stay shallow.
    shift = sizes.terms_of(a).get((), 0)
    inner = sizes.as_atom(a - shift)
    if inner is not None and inner.op == "max" and nonnegative(b - inner.args[1] - shift):
        a = inner.args[0] + shift
    return sizes.extremum("max", a, b)


def minimum(a: Dim, b: Dim, extents: Extents | None = None) -> Dim:
    if nonnegative(b - a, extents):
        return a
    return b if nonnegative(a - b, extents) else sizes.extremum("min", a, b)


def quotient(a: Dim, b: Dim, extents: Extents) -> Dim:
    """`a // b`, with no division left where the remainder is provably in range."""
    if isinstance(b, int) and b == 0:
        return 0
    whole, rest = sizes.divide(a, b)
    return whole if in_range(rest, b, extents) else sizes.floordiv(a, b)


def substitute(dim: Dim, values: Mapping[Atom, Dim], extents: Extents | None = None) -> Dim:
    """Replace the variables of `dim` by their `values`, all at once, and simplify by `extents`."""
    if isinstance(dim, int) or values.keys().isdisjoint(dim.leaves):
        return dim
    used = {atom: values[atom] for atom in dim.leaves if atom in values}
    return _remembered(_substituted, dim, used, (extents or {}) if sizes.height(dim) else {})


def _substituted(dim: Size, values: Mapping[Atom, Dim], known: Extents) -> Dim:
    rules: dict[str, Callable[..., Dim]] = {"//": quotient, "min": minimum, "max": maximum}
    done: dict[Atom, Dim] = {}

    def touched(atoms: Iterable[Atom]) -> list[Atom]:
        return [a for a in atoms if not values.keys().isdisjoint(a.leaves or [a])]

    def replaced(part: Dim) -> Dim:
        terms = sizes.terms_of(part)
        changed = [
            sizes.product([c, *(done[a] if a in done else sizes.of_atom(a) for a in monomial)])
            for monomial, c in terms.items()
            if not done.keys().isdisjoint(monomial)
        ]
        kept = {monomial: c for monomial, c in terms.items() if done.keys().isdisjoint(monomial)}
        return sizes.total([*changed, sizes.from_terms(kept)])

    roots = touched(atom for monomial in dim.terms for atom in monomial)
    for atom in postorder(roots, lambda a: touched(sizes.atoms_in(a))):
        done[atom] = rules[atom.op](*map(replaced, atom.args), known) if atom.args else values[atom]
    return replaced(dim)


def solve(
    equalities: Iterable[tuple[Dim, Dim]], names: Set[Atom], known: Mapping[Atom, Dim]
) -> dict[Atom, Dim]:
    """Extend `known` with each of `names` that the `equalities` express through other sizes."""
    solved = dict(known)
    mentions: defaultdict[Atom, list[Atom]] = defaultdict(list)  # Name -> the names that use it.
    for sides in equalities:
        left, right = (substitute(n, solved) for n in sides)
        for value, side in ((left, right), (right, left), _linear(left - right)):
            name = sizes.as_atom(side)
            if name is not None and name in names and name not in sizes.leaves(value):
                solved[name] = side
                for other in dict.fromkeys([name, *mentions.pop(name, ())]):
                    solved[other] = substitute(solved[other], {name: value})
                    for atom in sizes.leaves(value):
                        mentions[atom].append(other)
                break
    return solved


def _linear(gap: Dim) -> tuple[Dim, Dim]:
    """Solve `gap == 0` if `gap` is a * n + b. Give (the value, n), or (0, 0) for no solution."""
    terms = dict(sizes.terms_of(gap))
    b = terms.pop((), 0)
    if len(terms) == 1:
        ((monomial, a),) = terms.items()
        if b % a == 0 and -b // a >= 0:
            return -b // a, sizes.from_terms({monomial: 1})
    return 0, 0


def ravel(positions: Sequence[Dim], shape: Shape) -> Dim:
    """The row-major offset of `positions`."""
    offset: Dim = 0
    for position, n in zip(positions, shape):
        offset = offset * n + position
    return offset


def unravel(offset: Dim, shape: Shape, extents: Extents) -> Shape:
    """The positions in `shape` of a row-major `offset` that is in range."""
    positions: list[Dim] = []
    for k in reversed(range(len(shape))):
        last = all(sizes.same(n, 1) for n in shape[:k])
        above = 0 if last else quotient(offset, shape[k], extents)
        positions.append(0 if sizes.same(shape[k], 1) else offset - above * shape[k])
        offset = above
    return tuple(reversed(positions))
