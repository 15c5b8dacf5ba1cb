"""What a loop emits, written straight to where a later map would only move it."""

from collections.abc import Collection
from typing import Any, NamedTuple

from topi.ir import Dim, Map, Shape, Tensor, ranges, scalar, sizes
from topi.ir.loops import has_core_kernel


class Home(NamedTuple):
    """Where another tensor's elements are stored: in `tensor`, at an `offset` of their indices.

    An element is dropped unless each of the `margins` is at least 0.
    """

    tensor: Tensor
    offset: Dim
    margins: Shape = ()

    def at(self, positions: Shape) -> "Home":
        """This home, with these `positions` for the indices."""
        values = dict(zip(ranges.extents_of(positions), positions))
        offset, *margins = (ranges.substitute(n, values) for n in (self.offset, *self.margins))
        return Home(self.tensor, offset, tuple(margins))


def home_behind(x: Tensor, home: Home, loaded: Collection[Tensor]) -> dict[Tensor, Home]:
    """If `x` only moves or crops the rows that a loop emits, give those a home.

    `home` is that of `x`, and `loaded` has the tensors that its kernel would load.
    """
    source: Any = x
    at, extents = ranges.indices(x.shape), ranges.extents_of(x.shape)
    while isinstance(source.stage, Map) and source not in loaded:
        read, values = source.stage.body, dict(zip(ranges.extents_of(at), at))
        if read.op != "read" or read.mode != "unchecked" or not (own := scalar.positions(read)):
            return {}
        source, at = read.tensor, tuple(ranges.substitute(i, values, extents) for i in own)
    emits = has_core_kernel(source.stage) and source.slot < len(source.stage.emit)
    if not (emits and source.stage.emit[source.slot].ndim and x.ndim):
        return {}
    back, known = _inverse(x.shape, at, source.shape), ranges.extents_of(source.shape)
    again = tuple(ranges.substitute(i, dict(zip(extents, back)), known) for i in at)
    if len(back) < x.ndim or not sizes.same_shape(again, ranges.indices(source.shape)):
        return {}
    home, last = home.at(back), list(known)[-1]
    margins = (*home.margins, *back, *(n - 1 - i for n, i in zip(x.shape, back)))
    home = home._replace(margins=tuple(n for n in margins if not ranges.nonnegative(n, known)))
    return {source: home} if sizes.terms_of(home.offset).get((last,)) == 1 else {}


def _inverse(shape: Shape, at: Shape, source: Shape) -> Shape:
    """Solve `at` = the indices of `source` for those of `shape`. Leave out any that stays unknown.

    A quotient counts as one more unknown. Each equation in turn may settle one.
    """
    found: dict[Any, Dim] = {}
    equations = zip(map(sizes.terms_of, at), ranges.indices(source))
    for terms, given in sorted(equations, key=lambda pair: len(pair[0])):
        moving = [m for m in terms if any(a.op == "index" for b in m for a in b.leaves or [b])]
        unknown = [m for m in moving if m not in found]
        if len(unknown) == 1 and abs(sign := terms[unknown[0]]) == 1:
            rest = sizes.from_terms({m: c for m, c in terms.items() if m not in moving})
            rest += sizes.total(terms[m] * found[m] for m in moving if m in found)
            found[unknown[0]] = sign * (given - rest)
    found |= {(atom,): 0 for atom, n in ranges.extents_of(shape).items() if sizes.same(n, 1)}
    return tuple(found[atom,] for atom in ranges.extents_of(shape) if (atom,) in found)
