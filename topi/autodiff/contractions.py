"""The gradient of a sum of products by an operand read at linear indices, as another such sum.

The sum's terms are written out as one formula over the operands, so nothing of the size of the
whole index space is stored. A window such as `x[s * i + u]` is solved for `i` by a change of
variables, so the gradient of a convolution is a convolution, and not a sum by key.
"""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from topi.autodiff import guards
from topi.autodiff.scalars import Adjoint
from topi.computes import axes
from topi.computes.elementwise import maps, maths
from topi.computes.loops import reduction
from topi.ir import Atom, Dim, Input, Map, Scalar, Shape, Tensor, ranges, scalar, sizes, trace
from topi.ir.dtypes import doubled, is_complex, is_float
from topi.ir.scalar import TRUE, at_least_zero

_MAX_DEPTH = 24  # The most maps that are inlined into one another.
_MAX_COST = 300  # A term of up to this `scalar.cost` is computed again, and not stored.
_TYPICAL_SIZE = 1024  # The value assumed for a named size when choosing how to solve a window.


def written_out(body: Scalar, shape: Shape) -> Scalar | None:
    """Inline into `body`, the formula of a map of `shape`, each map of that size that it reads.

    The result reads only operands smaller than `shape`. Return None if that fails or costs much.
    """
    extents = ranges.extents_of(shape)
    indices = set().union(*map(sizes.leaves, ranges.indices(shape)))
    for _ in range(_MAX_DEPTH):
        reads = (x for x in scalar.walk([body]) if x.op == "read" and indices <= x.free)
        whole = {x: formula_of(x, extents) for x in reads if all(len(i.free) < 2 for i in x.args)}
        formulas = {x: formula for x, formula in whole.items() if formula is not None}
        if len(formulas) < len(whole) or scalar.cost([body]) > _MAX_COST:
            return None
        if not whole:
            return body
        (body,) = guards.replace([body], formulas)
    return None


def formula_of(read: Scalar, extents: ranges.Extents) -> Scalar | None:
    """Return the formula of the element that `read` takes, if its map may be inlined, or None."""
    x, at = read.tensor, scalar.positions(read)
    if type(x.stage) is not Map or at is None or x in trace.current().barriers:
        return None
    # A view of an input may be a strided array, which an enclosing gradient takes for a variable.
    is_input = x.stage.body.op == "read" and isinstance(x.stage.body.tensor.stage, Input)
    inside = all(ranges.in_range(i, n, extents) for i, n in zip(at, x.shape))
    return maps.formula_of(read) if inside and not is_input else None


class _Term(NamedTuple):
    """The term `step * atom` of a linear index, where the variable `atom` is below `extent`."""

    atom: Atom | None
    step: int
    extent: Dim


class _Window(NamedTuple):
    """A change of variables for the window index `offset + s * i + b * u`, where s, b > 0.

    With g = gcd(s, b), let u = phase + t * s / g and i = q - t * b / g. The position is then
    `offset + s * q + b * phase`, which no other (q, phase) shares, and the sum runs over `t`.
    """

    i: _Term
    u: _Term

    @property
    def steps(self) -> tuple[int, int]:
        """The strides `s` and `b` of the position `s * i + b * u`, each divided by their gcd."""
        common = math.gcd(self.i.step, self.u.step)
        return abs(self.i.step) // common, abs(self.u.step) // common

    @property
    def extents(self) -> tuple[Dim, Dim, Dim]:
        """How many values each of the new variables takes: (q, phase, t)."""
        period, shift = self.steps
        taps = sizes.floordiv(self.u.extent + period - 1, period)
        reach = self.i.extent + shift * ranges.maximum(taps - 1, 0)
        return reach, ranges.minimum(period, self.u.extent), taps

    @property
    def work(self) -> int:
        size = sizes.product(self.extents)
        return int(sizes.evaluate(size, dict.fromkeys(sizes.leaves(size), _TYPICAL_SIZE)))

    def indices(self, q: Dim, phase: Dim, t: Dim) -> dict[Atom, Dim]:
        """Express i and u in the new variables. An index with a negative step counts down."""
        period, shift = self.steps
        pairs = (self.i, q - shift * t), (self.u, phase + period * t)
        return {x.atom: n if x.step > 0 else x.extent - 1 - n for x, n in pairs if x.atom}

    def located(self, distance: Dim) -> tuple[Dim, Dim, Scalar]:
        """Solve for (q, phase, whether they exist) at the position `offset + distance`."""
        (period, shift), s, b = self.steps, abs(self.i.step), abs(self.u.step)
        common = s // period
        phase = sizes.floordiv(distance, common) * pow(shift, -1, period) % period
        return sizes.floordiv(distance - b * phase, s), phase, at_least_zero(-(distance % common))


def _window(position: Dim, extents: Mapping[Atom, Dim]) -> _Window | None:
    """Return `position` as the cheapest `_Window`, or None unless linear in at most two indices."""
    moving = [atom for atom in extents if atom in sizes.leaves(position)]
    steps = {atom: sizes.terms_of(position).get((atom,), 0) for atom in moving}
    rest = position - sizes.total(step * sizes.of_atom(atom) for atom, step in steps.items())
    if len(steps) > 2 or not sizes.leaves(rest).isdisjoint(extents):
        return None
    terms = [_Term(atom, step, extents[atom]) for atom, step in steps.items()]
    first, second = (*terms, _Term(None, 1, 1), _Term(None, 1, 1))[:2]
    options = [_Window(first, second), _Window(second, first)]
    return min(options, key=lambda x: x.work) if second.atom else options[0]


def transposed(read: Scalar, shape: Shape, adjoint: Adjoint) -> Tensor | None:
    """Return the cotangent of `read.tensor`, given the `adjoint` of `read` in a map of `shape`.

    Return None unless `read` slides, as `x[i + u]` does, or omits an axis of a sum of products.
    """
    tensor, positions = read.tensor, scalar.positions(read) or ()
    old = {a: n for a, n in ranges.extents_of(shape).items() if not sizes.same(n, 1)}
    used = [atom for position in positions for atom in sizes.leaves(position) if atom in old]
    slides = any(len(old.keys() & sizes.leaves(position)) > 1 for position in positions)
    if len(set(used)) < len(used) or not (slides or len(used) < len(old)):
        return None
    windows = [x for position in positions if (x := _window(position, old))]
    value = written_out(adjoint.value, shape)
    if len(windows) < len(positions) or (value is None and not slides):
        return None

    kept: dict[Atom, Dim] = {}
    summed: dict[Atom, Dim] = {}

    def variable(extents: dict[Atom, Dim], n: Dim) -> Dim:
        index = sizes.index(len(kept) + len(summed), depth=1)
        extents.update(dict.fromkeys(() if sizes.same(n, 1) else index.leaves, n))
        return 0 if sizes.same(n, 1) else index

    new: dict[Atom, Dim] = dict.fromkeys(ranges.extents_of(shape).keys() - old.keys(), 0)
    new |= {atom: variable(summed, n) for atom, n in old.items() if atom not in used}
    found, hits = {}, []  # Where each element of the cotangent lies among the totals.
    own = ranges.indices(tensor.shape)
    for window, position, j, n in zip(windows, positions, own, tensor.shape):
        (reach, phases, taps), offset = window.extents, window.indices(0, 0, 0)
        first = ranges.substitute(position, new | offset)
        # A window that runs into padding is solved for the tensor's own positions, and no others.
        clipped = read.mode != "unchecked" and abs(window.i.step) == 1 and not sizes.same(taps, 1)
        start, reach = (-first, n) if clipped else (0, reach)
        phase, q = variable(kept, phases), variable(kept, reach)
        new |= window.indices(q + start, phase, variable(summed, taps))
        at_q, at_phase, hit = window.located(j - first)
        for index, at, extent in ((phase, at_phase, phases), (q, at_q - start, reach)):
            found.update(dict.fromkeys(sizes.leaves(index), at))
            hits += [] if sizes.leaves(index) else _within(at, extent, {})
        hits.append(hit)

    # The read's own test of its padding is met by every position of the cotangent.
    known = {x for pair in zip(positions, tensor.shape) for x in _within(*pair, {})}
    conditions = [x for x in scalar.joined_by("bitwise_and", adjoint.guard) if x not in known]
    term, *masks = scalar.substituted([adjoint.value if value is None else value, *conditions], new)
    masks += [x for atom, n in old.items() for x in _within(new[atom], n, kept | summed)]
    # A mask of the result's rows and columns belongs to neither factor, so it follows the sum.
    after = dict.fromkeys(x for x in masks if not slides and len(x.free) > 1 and x.free <= {*kept})
    term = _masked(term, [x for x in masks if x not in after], adjoint.guard is not TRUE)
    # A depthwise filter has few totals, of long sums over an image that each total reads anew.
    reads = (x for x in scalar.walk([term]) if x.op == "read" and kept.keys() <= x.free)
    reads_window = any(len(x.args[-1].free) > 1 for x in reads if x.args)
    by_rows = not slides and len(summed) > 1 and reads_window
    totals = maths.cast(_summed(term, kept, summed, by_rows), tensor.dtype)
    if after:
        (mask,), _ = axes.laid_out([scalar.all_of(after)], kept, {})
        totals = maths.where(mask, totals, 0)
    source = or_zero(totals, tuple(found[atom] for atom in kept), tensor.shape)
    return Map.of(tensor.shape, Adjoint(source, scalar.all_of(hits)).total).output()


def or_zero(x: Tensor, at: Shape, shape: Shape) -> Scalar:
    """Read `x` at the indices `at` in a map of `shape`, giving 0 where they are out of range."""
    extents = ranges.extents_of(shape)
    inside = all(ranges.in_range(i, n, extents) for i, n in zip(at, x.shape))
    return x.at(at, "unchecked" if inside else "padded")  # Only the first fuses across a reshape.


def _summed(term: Scalar, kept: ranges.Extents, summed: ranges.Extents, by_rows: bool) -> Any:
    """Return the tensor, over the indices `kept`, of the sums of `term` over the indices `summed`.

    If `by_rows`, the last index is summed in a second reduction, so that it can be vectorized.
    """
    last = dict(list(summed.items())[-1:] if by_rows else ())
    first = {atom: n for atom, n in summed.items() if atom not in last}
    (terms,), reduced = axes.laid_out([term], {**kept, **last}, first)
    if by_rows:
        return reduction.sum(reduction.sum(terms, reduced, doubled(terms.dtype)), -1)
    return reduction.sum(terms, reduced) if summed else terms


def _within(position: Dim, length: Dim, extents: ranges.Extents) -> list[Scalar]:
    """List the conditions for `0 <= position < length` that `extents` do not already prove."""
    gaps = position, length - 1 - position
    return [at_least_zero(gap) for gap in gaps if not ranges.nonnegative(gap, extents)]


def unrounded(term: Scalar) -> Scalar:
    """Remove the outer casts of a float `term`, so that only the sum of the terms is rounded."""
    while term.op == "cast" and is_float(term.args[0].dtype) and not is_complex(term.dtype):
        term = term.args[0]
    return term


def _masked(term: Scalar, masks: list[Scalar], guarded: bool) -> Scalar:
    """Return `term` where all `masks` hold, else 0. If masked or `guarded`, reads pad with 0."""
    term = unrounded(term)
    if not masks and not guarded:
        return term
    term, *masks = scalar.rewrite([term, *masks], read=lambda x, at: x.tensor.read(at, "padded"))
    product = guards.unguarded(term)
    if product.op == "multiply" and masks:
        factors = []
        for factor in product.args:
            own = [x for x in masks if x.free <= factor.free]
            masks = [x for x in masks if not x.free <= factor.free]
            factors.append(Adjoint(factor, scalar.all_of(own)).total)
        term = guards.times(factors[0], factors[1])
    return Adjoint(term, scalar.all_of(masks)).total
