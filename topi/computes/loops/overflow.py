"""How regrouping a scan can leave the range of its floats where the plain loop does not.

In h = a * h + b, the factor a is a gate. The product of many gates may be infinite while h is 0,
which gives NaN, or may underflow and drop an h that the loop would have kept. A back end tests each
regrouped stretch of elements with the formulas here, and redoes a doubtful one in order. A binop
`update` is a formula per state component. The tests follow from it alone, so fusion changes no bit.
"""

from collections.abc import Collection, Iterable, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from topi.computes.elementwise import maths
from topi.ir import Scalar, is_float, scalar
from topi.util.interning import postorder

# A plain sum that overflowed is worked out again on its terms times this, and then scaled back.
SUM_SCALE = 2.0**-64

_ADDITIONS = frozenset({"add", "subtract"})
# The result of these is about as large as their operands, however those were grouped.
_BOUNDED = _ADDITIONS | {"negative", "abs", "maximum", "minimum", "logaddexp", "where", "cast"}


def watched_components(update: Sequence[Scalar], exempt: Collection[int] = ()) -> tuple[int, ...]:
    """The components of a binop that regrouping can make infinite, other than those `exempt`.

    A component that only feeds another, as the gate feeds h, is left out: its overflow shows there.
    """
    operations = {k: _operations(x) for k, x in enumerate(update) if k not in exempt}
    growing = [k for k, used in operations.items() if used - _BOUNDED]
    summing = [k for k, used in operations.items() if used & _ADDITIONS]
    return tuple(sorted({*_last(update, growing), *_last(update, [*growing, *summing])}))


def not_finite(values: Iterable[Scalar]) -> Scalar:
    """Whether some float among `values` is infinite or NaN."""
    return scalar.any_of(~maths.isfinite(x) for x in values if is_float(x.dtype))


class Gates(NamedTuple):
    """Conditions on the total of a stretch, in the "state" variables, that detect gate underflow.

    A stretch is safe if its incoming state is not `large`, and either none of its totals is
    `doubtful`, or neither they nor that state are `nonzero`. That holds since a gate that has
    underflowed loses less of such a state than the total rounds away, unless the total is tiny too.
    """

    doubtful: Scalar
    nonzero: Scalar
    large: Scalar
    grows: Scalar  # Whether a gate or the state can lift a subnormal to a normal number.


def gates_of(update: Sequence[Scalar], exempt: Collection[int] = ()) -> Gates | None:
    """Build the underflow tests for `update`, skipping components `exempt`. None if no gates."""
    growing = [k for k, x in enumerate(update) if k not in exempt and _operations(x) - _BOUNDED]
    state = scalar.variables("state", update)
    last, tests = _last(update, growing), []
    for group in dict.fromkeys(tuple(j for j in last if j in _feeders(update, k)) for k in last):
        if factors := _factors([update[k] for k in group], group, growing):
            size = reduce(maths.add, (abs(state[k]) for k in group))
            gate = reduce(maths.add, map(abs, scalar.applied(factors, late=state)))
            # The square root of the range, so that large / small is within it.
            small = float(np.finfo(size.dtype).smallest_normal) ** 0.5
            large = ~(size < 1 / small)
            doubtful = large | ~(size + gate * (1 / small) >= small)
            grows = (size > 1 / float(np.finfo(size.dtype).eps)) | (gate > 1)
            tests.append((doubtful, size != 0, large, grows))
    return Gates(*map(scalar.any_of, zip(*tests))) if tests else None


class Flagged(NamedTuple):
    """A binop for a window, with further bool components that say whether its total can be used."""

    update: tuple[Scalar, ...]
    flags: tuple[Scalar, ...]  # The flags of one element, which is in the "state" variables.
    lost: Scalar  # Whether the total in the "state" variables must be worked out again in order.


def flagged(update: Sequence[Scalar], exempt: Collection[int] = ()) -> Flagged:
    """Extend the binop `update` with flags that show when a window's total left the float range.

    A window's total feeds no other, so an underflow in it matters only beside a large factor.
    """
    state = scalar.variables("state", update)
    lost = not_finite(state[k] for k in watched_components(update, exempt))
    if (gates := gates_of(update, exempt)) is None:
        return Flagged(tuple(update), (), lost)
    tests = gates.doubtful, gates.nonzero, gates.grows
    extended = [*update, *tests]
    early, late = (scalar.variables(role, extended)[len(update) :] for role in ("state", "late"))
    (doubtful,) = scalar.applied([gates.doubtful], state=update)
    joined = early[0] | late[0] | doubtful, early[1] | late[1], early[2] | late[2]
    return Flagged((*update, *joined), tests, lost | scalar.all_of(early))


def _operations(component: Scalar) -> set[str]:
    """Return the names of the float operations that a float `component` applies to its operands."""
    nodes = scalar.walk([component] if is_float(component.dtype) else [])
    return {x.op for x in nodes if x.args and x.free and is_float(x.dtype)}


def _numbers(x: Scalar, *roles: str) -> set[int]:
    return {v.number for v in x.free if isinstance(v, scalar.Var) and v.role in roles}


def _feeders(update: Sequence[Scalar], k: int) -> set[int]:
    """Return `k` and the number of each component of the binop `update` that it depends on."""
    return set(postorder([k], lambda j: _numbers(update[j], "state", "late")))


def _last(update: Sequence[Scalar], among: Sequence[int]) -> list[int]:
    """Return the components in `among` that no other there depends on, unless that is mutual."""
    feeders = {k: _feeders(update, k) for k in among}
    return [k for k in among if all(j in feeders[k] for j in among if k in feeders[j])]


def _factors(
    formulas: Sequence[Scalar], group: Collection[int], growing: Collection[int]
) -> list[Scalar]:
    """List the possibly tiny gates by which `formulas` scale the state components `group`."""
    found: list[Scalar] = []
    for x in scalar.walk(formulas):
        pairs = {"multiply": (x.args, x.args[::-1]), "divide": (x.args,)}.get(x.op, ())
        for scaled, factor in pairs:
            own, late = _numbers(scaled, "state"), _numbers(factor, "late")
            if own.isdisjoint(group) or not late or _numbers(factor, "state"):
                continue
            if not late.isdisjoint(growing) or _operations(factor) & {"exp", "power"}:
                found.append(factor if x.op == "multiply" else 1 / factor)
    return list(dict.fromkeys(found))
