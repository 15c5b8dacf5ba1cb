"""What can be proved about sizes and indices, and the simplifications that follow."""

from collections.abc import Mapping, Sequence
from typing import TypeAlias

from topi import sizes
from topi.sizes import Atom, Dim, Shape, Size

# Index variable -> its extent.
Extents: TypeAlias = Mapping[Atom, Dim]

_DEPTH = 8  # Bounds substituted in one proof.
_EFFORT = 200  # Goals tried in one proof.


def indices(shape: Shape, depth: int = 0) -> Shape:
    """The index variables of `shape`, with 0 for an axis of length one."""
    return tuple(0 if sizes.same(n, 1) else sizes.index(k, depth) for k, n in enumerate(shape))


def extents_of(shape: Shape) -> Extents:
    return {atom: n for k, n in enumerate(shape) for atom in sizes.index(k).leaves}


def nonnegative(dim: Dim, extents: Extents | None = None) -> bool:
    """Whether `dim >= 0` is certain, given that sizes are and that indices are in range."""
    if isinstance(dim, int):
        return dim >= 0
    return _Proof(extents or {}).holds(dim, _DEPTH)


def in_range(position: Dim, length: Dim, extents: Extents) -> bool:
    return nonnegative(position, extents) and nonnegative(length - 1 - position, extents)


class _Proof:
    """Replaces one atom at a time by a bound that can only lower the goal."""

    def __init__(self, extents: Extents) -> None:
        self.extents, self.effort = extents, _EFFORT

    def holds(self, goal: Dim, depth: int) -> bool:
        if isinstance(goal, int):
            return goal >= 0
        self.effort -= 1
        if self.effort < 0 or depth < 0:
            return False
        atoms = sorted({a for m in goal.terms for a in m}, key=lambda a: -a.serial)
        if min(goal.terms.values()) > 0 and all(self._signless(a, depth) for a in atoms):
            return True
        return any(self._without(goal, a, depth - 1) for a in atoms if a.args or a in self.extents)

    def _signless(self, atom: Atom, depth: int) -> bool:
        enough = any if atom.op == "max" else all
        return enough(self.holds(arg, depth - 1) for arg in atom.args)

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
    """`dim` with some leaves replaced, all at once. `extents` describes the result's indices."""
    if isinstance(dim, int) or dim.leaves.isdisjoint(values):
        return dim
    known = extents or {}
    rules = {
        "//": lambda a, b: quotient(a, b, known),
        "min": lambda a, b: minimum(a, b, known),
        "max": lambda a, b: maximum(a, b, known),
    }
    start = {a: values[a] if a in values else sizes.of_atom(a) for a in dim.leaves}
    result: Dim = sizes.evaluate(dim, start, rules)
    return result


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
