"""The kernels of `by=`, `window=` and `topk`. Only a back end of the kind "cpu" gets them."""

from typing import Any

import attrs

from topi.computes import overflow
from topi.computes.algebra import ScalarAlgebra
from topi.computes.along import replaced
from topi.computes.views import without
from topi.ir import ranges, scalar, sizes
from topi.ir.dtypes import INT64
from topi.ir.keyed import KeyedRecur, KeyedReduce, KeyedScan, Least, Regrouped, Window
from topi.ir.scalar import FALSE, TRUE, Scalar, of_size
from topi.ir.sizes import Shape
from topi.ir.tensor import Map
from topi.lowering.domain import Domain
from topi.lowering.emit import Body
from topi.lowering.fusion import Fusion, Group
from topi.lowering.identities import identities
from topi.lowering.kernels import Kernel, Scalars, Store, variables
from topi.lowering.steps import KernelStep

# A result's position on the axis that takes the place of LENGTH.
SLOT = scalar.variable("axis", 3, INT64)
MAX_MERGED = 1 << 16


@attrs.frozen(kw_only=True, cache_hash=True)
class KeyedKernel(Kernel):
    """In order along LENGTH, with a state for each value of `key`. The `stores` see it as it was.

    With `groups`, a key that is not from 0 up to that has no state, and `stores` read none. `start`
    and `final_stores` then depend on OUTER, INNER and the group, which is `SLOT`. Without, each key
    is a series, and there are no `final_stores`.

    Where there is a `merge`, of the "state" and "late" variables, a part of LENGTH may be totalled
    from `neutral`. Operand `merged` has the bytes of `MAX_MERGED` states at most, for handing on.
    A part whose merge makes a state `not_finite` is walked again, from the totals before it.
    """

    key: Scalar = attrs.field(eq=id)
    groups: Scalar | None = attrs.field(eq=id)
    start: Scalars
    update: Scalars
    final_stores: tuple[Store, ...]
    merge: Scalars = ()
    neutral: Scalars = ()
    not_finite: Scalar = attrs.field(default=FALSE, eq=id)
    merged: int = -1


@attrs.frozen(kw_only=True, cache_hash=True)
class WindowKernel(Kernel):
    """In `stores` the state is the total, under `combine`, of the last `window` of the `elements`.

    If `exclusive` they are those before this one, and at first the state is `start`. A total for
    which `lost` holds is worked out again in order, unless one of its elements is not finite. If
    `lost` is plainly true, every total is worked out in order.
    """

    in_place = False

    elements: Scalars
    combine: Scalars
    start: Scalars
    exclusive: bool
    window: Scalar = attrs.field(eq=id)
    lost: Scalar = attrs.field(eq=id)
    not_finite: Scalar = attrs.field(eq=id)  # Of an element, which is in the "state" variables.
    final_stores: tuple[Store, ...]


@attrs.frozen(kw_only=True, cache_hash=True)
class LeastKernel(Kernel):
    """In `final_stores` the state is the position on LENGTH of the key that sorts to `SLOT`.

    They happen for the `count` least. `key` is a signed integer, and ties go by position.
    """

    key: Scalar = attrs.field(eq=id)
    count: Scalar = attrs.field(eq=id)
    start: Scalars
    final_stores: tuple[Store, ...]


def emit_keyed(group: Group, fusion: Fusion) -> list[KernelStep]:
    """The kernel of a group whose first stage is from `topi.ir.keyed`."""
    stage = group.roots[0].stage
    return [_least(stage, fusion) if isinstance(stage, Least) else _regrouped(group, fusion)]


def _regrouped(group: Group, fusion: Fusion) -> KernelStep:
    stage = group.roots[0].stage
    assert isinstance(stage, Regrouped)
    shape, at, final = stage.shape, ranges.indices(stage.shape), isinstance(stage, KeyedReduce)
    results, place = (stage.final_shape, _slot(at, stage.axis)) if final else (shape, at)
    body = Body(fusion, (*shape, results[stage.axis]))
    elements = body.load(stage.elements, at)
    start = body.load(stage.start, place if final else without(at, stage.axes), final)
    formulas = body.take(body.inliner.formulas(stage.formulas))
    state = shown = variables("state", start)
    domain = _domain(shape, stage.axis, stage.reverse)
    cls: type[Kernel] = KeyedKernel
    parts: dict[str, Any]
    if isinstance(stage, Window):
        assert stage.length is not None
        window = of_size(ranges.minimum(stage.length, shape[stage.axis]))
        update, flags, lost = overflow.flagged(
            formulas, overflow.exact_sums(stage.update, stage.elements)
        )
        if stage.why_in_order:
            update, flags, lost = formulas, (), TRUE
        parts = {"window": window, "lost": lost, "not_finite": overflow.not_finite(state)}
        flags = scalar.replace(flags, dict(zip(state, elements)))
        parts |= {"elements": (*elements, *flags), "combine": update}
        start = (*start, *[FALSE] * len(flags))
        cls, parts["exclusive"] = WindowKernel, stage.exclusive
    else:
        if isinstance(stage, KeyedRecur):
            formulas, shown = formulas[: len(state)], formulas[len(state) :]
        else:
            assert isinstance(stage, KeyedScan | KeyedReduce)
            inclusive = isinstance(stage, KeyedScan) and not stage.exclusive
            start, formulas = (
                (start, formulas) if stage.seeded else _seeded(start, formulas, inclusive)
            )
            shown = formulas if inclusive else state
        late = dict(zip(variables("late", elements[:-1]), elements))
        body.out_of_range[0], *filled = scalar.replace(
            [body.out_of_range[0], *formulas, *shown], late
        )
        groups = of_size(results[stage.axis]) if final else None
        parts = {"key": elements[-1], "groups": groups, "update": tuple(filled[: len(formulas)])}
        shown = tuple(filled[len(formulas) :])
        if final and scalar.all_commutative(formulas) and all(x.op != "multiply" for x in formulas):
            exact = overflow.exact_sums(formulas, stage.elements)
            watched = overflow.watched_components(formulas, exact)
            count = ranges.minimum(results[stage.axis], MAX_MERGED)
            room = Map((count, len(start)), scalar.ZERO).output()
            parts |= {
                "merge": formulas,
                "not_finite": overflow.not_finite(state[k] for k in watched),
                "neutral": identities(formulas),
                "merged": domain.operand(room),
            }
    for tensor, value in zip(stage.outputs, shown):
        body.define(tensor, place, value, final)
    for root in group.roots[1:]:
        body.add(root, results, place)
    return body.finish(cls, domain, start=start, **parts)


def _seeded(start: Scalars, combine: Scalars, inclusive: bool) -> tuple[Scalars, Scalars]:
    """The start and update of a series whose first element is taken as it is."""
    if inclusive and scalar.all_commutative(combine):
        return identities(combine), combine
    present = variables("late", [*start, TRUE])[-1]
    return (*start, FALSE), scalar.replace(
        ScalarAlgebra(combine).optional().update, {present: TRUE}
    )


def _least(stage: Least, fusion: Fusion) -> KernelStep:
    shape, at = stage.keys.shape, ranges.indices(stage.keys.shape)
    body = Body(fusion, (*shape, stage.count))
    (key,) = body.load([stage.keys], at)
    body.define(stage.output(), _slot(at, stage.axis), scalar.variable("state", 0, INT64), True)
    parts = {"key": key, "count": of_size(stage.count), "start": ()}
    return body.finish(LeastKernel, _domain(shape, stage.axis), **parts)


def _slot(at: Shape, axis: int) -> Shape:
    return replaced(at, axis, sizes.index(len(at)))


def _domain(shape: Shape, axis: int, reverse: bool = False) -> Domain:
    split = range(axis), [axis], range(axis + 1, len(shape))
    return Domain((*shape, 0), split, reverse, len(shape), SLOT)
