"""Facts that hold for the sizes of the call being traced, and that make its kernels faster.

A fact that is assumed becomes a requirement of the trace. A later call whose sizes break it gets a
trace of its own, so an assumption never changes a result or an error.
"""

from collections.abc import Iterable
from typing import Any, Literal

from topi.errors import BoundsError
from topi.ir import ranges, scalar, sizes, trace
from topi.ir.scalar import Scalar
from topi.ir.sizes import Atom, Dim, Shape

_MONOTONIC: dict[str, Any] = {"//": sizes.floordiv, "min": ranges.minimum, "max": ranges.maximum}


def value_of(dim: Dim) -> int | None:
    """The value of `dim` in the call being traced, if that is known."""
    values = trace.current().values
    return sizes.evaluate(dim, dict(values)) if sizes.leaves(dim) <= values.keys() else None


def holds(left: Dim, relation: Literal["==", "<="], right: Dim) -> bool:
    """Whether `left relation right` is provable, or true in this call, which then requires it."""
    if trace.Requirement(left, relation, right, "").decide():
        return True
    gap = value_of(right - left)
    if gap is None or gap < 0 or (gap and relation == "=="):
        return False
    message = f"this function was traced for sizes with {{}} {relation} {{}}"
    trace.require(left, relation, right, message, BoundsError)
    return True


def at_most(left: Dim, right: Dim) -> bool:
    """Whether `left <= right` in this call (False if unknown). The trace assumes the answer.

    A size that depends on data counts as its bound, if it has one.
    """
    known = bounds(sizes.leaves(left) | sizes.leaves(right))
    left, right = (ranges.substitute(n, known) for n in (left, right))
    return not holds(right + 1, "<=", left) and holds(left, "<=", right)


def bounds(atoms: Iterable[Atom]) -> dict[Atom, Dim]:
    """Map each of `atoms` that is the size of a `Measure` with a bound to that bound."""
    found = {x: getattr(x.label.stage, "bound", None) for x in atoms if x.op == "data"}
    return {x: bound for x, bound in found.items() if bound is not None}


def pinned(dim: Dim) -> Dim:
    """`dim` as a plain number if its value is known. Each other value then gets its own trace."""
    value = value_of(dim)
    return value if value is not None and holds(dim, "==", value) else dim


def without_checks(body: Scalar, shape: Shape) -> Scalar:
    """The `body` of a map of `shape`, with no bounds check on a read that stays in range."""
    extents = ranges.extents_of(shape)

    def stays_within(position: Scalar, length: Dim) -> bool:
        index = scalar.as_size(position)
        if index is None or ranges.in_range(index, length, extents):
            return index is not None
        atom = sizes.as_atom(index)
        # Sizes that are equal get one name, which lets the stages of a gradient fuse.
        if atom is not None and atom in extents and holds(extents[atom], "==", length):
            return True
        span = _span(index, extents)
        return span is not None and holds(0, "<=", span[0]) and holds(span[1] + 1, "<=", length)

    def read(x: Scalar, at: tuple[Scalar, ...]) -> Scalar:
        inside = x.mode == "checked" and all(map(stays_within, at, x.tensor.shape))
        mode = "unchecked" if inside else x.mode
        return scalar.node("read", at, x.dtype, x.payload._replace(mode=mode))

    return scalar.rewrite([body], read=read)[0]


def _span(index: Dim, extents: ranges.Extents) -> tuple[Dim, Dim] | None:
    """A lower and an upper bound of `index` over `extents`, if each term is monotonic."""
    low: Dim = 0
    high: Dim = 0
    for monomial, c in sizes.terms_of(index).items():
        moving = [a for a in monomial if not extents.keys().isdisjoint(a.leaves or [a])]
        factor = sizes.from_terms({tuple(a for a in monomial if a not in moving): c})
        ends = _span_of_atom(moving[0], extents) if moving else (1, 1)
        rising = not moving or holds(0, "<=", factor)
        if len(moving) > 1 or ends is None or not (rising or holds(factor, "<=", 0)):
            return None
        low, high = low + factor * ends[not rising], high + factor * ends[rising]
    return low, high


def _span_of_atom(atom: Atom, extents: ranges.Extents) -> tuple[Dim, Dim] | None:
    if atom in extents:
        return 0, extents[atom] - 1
    a, b = (_span(arg, extents) for arg in atom.args)
    if not (a and b) or (atom.op == "//" and not (sizes.same(*b) and holds(1, "<=", b[0]))):
        return None
    return _MONOTONIC[atom.op](a[0], b[0]), _MONOTONIC[atom.op](a[1], b[1])
