"""The kernels of `by=`, `window=` and `topk`. A back end gets those that its `kernels` list."""

from typing import Any

import attrs

from topi.computes.loops import overflow
from topi.computes.shapes import replaced, without
from topi.ir import BOOL, INT64, Loop, Map, Ordering, Scalar, Shape, Tensor, ranges, scalar, sizes
from topi.ir.scalar import FALSE, TRUE, of_size
from topi.lowering.domain import Domain
from topi.lowering.emit import Body, Write
from topi.lowering.fusion import Fusion, Group
from topi.lowering.identities import identities
from topi.lowering.inline import Element
from topi.lowering.kernels import LENGTH, Kernel, Scalars, Store, extra_axis, variables
from topi.lowering.steps import KernelStep

# A result's position on the axis that takes the place of LENGTH.
SLOT = extra_axis("slot")
DESCENDS = scalar.variable("state", -1, BOOL)
MAX_MERGED = 1 << 16  # The most groups whose totals are merged from parts of a row.


@attrs.frozen(kw_only=True, cache_hash=True)
class KeyedKernel(Kernel):
    """In order along LENGTH, with a state for each value of `key`. The `stores` see it as it was.

    With `groups`, a key that is not from 0 up to that has no state, and `stores` see zeros. `start`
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
class _RollingKernel(Kernel):
    """The fields that `WindowKernel` describes. A back end may run either of its subclasses."""

    in_place = False

    elements: Scalars
    combine: Scalars
    start: Scalars
    exclusive: bool
    window: Scalar = attrs.field(eq=id)
    lost: Scalar = attrs.field(eq=id)
    not_finite: Scalar = attrs.field(eq=id)  # Tests an element, given as the "state" variables.
    final_stores: tuple[Store, ...]


@attrs.frozen(kw_only=True, cache_hash=True)
class WindowKernel(_RollingKernel):
    """A rolling total: `stores` see as the state the last `window` `elements` under `combine`.

    If `exclusive` the window ends before the current element, and the first state is `start`. A
    total for which `lost` holds is worked out again in order, unless one of its elements is not
    finite. If `lost` is plainly true, every total is worked out in order.
    """


@attrs.frozen(kw_only=True, cache_hash=True)
class QueueKernel(_RollingKernel):
    """A `WindowKernel` whose `window` may vary along LENGTH, with a series for each `key`, if any.

    With a `time`, `window` is as in a `Loop` with times. The `stores` then also see `DESCENDS`,
    which says whether the time is less than the one before it in its series.
    """

    key: Scalar | None = attrs.field(eq=id)
    time: Scalar | None = attrs.field(eq=id)

    @property
    def varies(self) -> bool:
        """Whether each element has a window length of its own."""
        return self.time is None and LENGTH.var in self.window.free


@attrs.frozen(kw_only=True, cache_hash=True)
class LeastKernel(Kernel):
    """Finds the `count` least values of `key`, a signed integer, along LENGTH. Ties go by position.

    `final_stores` run once for each rank `SLOT`, and see that key's position as the state.
    """

    key: Scalar = attrs.field(eq=id)
    count: Scalar = attrs.field(eq=id)
    start: Scalars
    final_stores: tuple[Store, ...]


def emit_keyed(group: Group, fusion: Fusion) -> list[KernelStep]:
    """The kernel of a group whose first stage is an `Ordering`, or a loop with keys or a window."""
    stage = group.roots[0].stage
    if isinstance(stage, Ordering):
        return [_least(stage, fusion)]
    assert isinstance(stage, Loop)
    shape, at, grouped = stage.shape, ranges.indices(stage.shape), stage.positional
    row = _slot(at, stage.axis) if grouped else without(at, stage.axes)
    body = Body(fusion, (*shape, (stage.final_shape if grouped else shape)[stage.axis]))
    domain = _domain(shape, stage.axis, stage.reverse)
    elements = body.load(stage.elements, at)
    given: dict[Any, Scalar] = dict(zip(stage.modifiers, body.load(stage.modifiers, at)))
    key, window, time = map(given.get, (stage.keys, stage.window, stage.times))
    start = body.load(stage.start, row, grouped)
    formulas = body.take(body.inliner.formulas(stage.formulas))
    if stage.window is None:
        shown, parts = _by_key(stage, elements, start, formulas, body, domain)
    else:
        shown, parts = variables("state", start), _in_window(stage, elements, start, formulas)
    body.add_results(stage, shown[: stage.num_running] + variables("state", start), group, row)
    if stage.window is None:
        groups = of_size(stage.final_shape[stage.axis]) if grouped else None
        return [body.finish(KeyedKernel, domain, key=key, groups=groups, **parts)]
    if not isinstance(stage.window, Tensor):
        window = of_size(ranges.minimum(stage.window, shape[stage.axis]))
    if not stage.modifiers:
        return [body.finish(WindowKernel, domain, window=window, **parts)]
    if time is not None:
        body.take([Element(TRUE, DESCENDS | overflow.not_finite([time]))])
    return [body.finish(QueueKernel, domain, window=window, key=key, time=time, **parts)]


def emit_update(stage: Loop, fusion: Fusion) -> KernelStep:
    """The kernel that changes the outputs of the update `stage`, which hold its `start` already."""
    assert stage.combine and stage.keys is not None
    shape, at, axis, whole = stage.shape, ranges.indices(stage.shape), stage.axis, stage.final_shape
    body = Body(fusion, shape)
    *elements, key = body.load([*stage.elements, stage.keys], at)
    inside = (key >= 0) & (key < of_size(whole[axis]))
    offset = key * of_size(sizes.product(whole[axis + 1 :]))
    offset += of_size(ranges.ravel(replaced(at, axis, 0), whole))
    old = [scalar.node("load", (offset, inside), x.dtype, x) for x in stage.outputs]
    new = body.applied(body.take(body.inliner.formulas(stage.formulas)), state=old, late=elements)
    body.writes[False].extend(Write(x, offset, y, inside) for x, y in zip(stage.outputs, new))
    if stage.combine.distinct:
        return body.as_map(shape)
    # With no groups there is no table, and the stores happen in order.
    unused = {"groups": scalar.ZERO, "start": (FALSE,), "update": (FALSE,)}
    return body.finish(KeyedKernel, _domain(shape, axis), key=key, **unused)


def _in_window(stage: Loop, elements: Scalars, start: Scalars, combine: Scalars) -> dict[str, Any]:
    assert stage.combine
    state = variables("state", start)
    update, flags, lost = overflow.flagged(combine, stage.combine.widened)
    if stage.why_in_order:
        update, flags, lost = combine, (), TRUE
    return {
        "elements": (*elements, *scalar.applied(flags, state=elements)),
        "combine": update,
        "start": (*start, *[FALSE] * len(flags)),
        "exclusive": stage.combine.exclusive,
        "lost": lost,
        "not_finite": overflow.not_finite(state),
    }


def _by_key(
    stage: Loop, elements: Scalars, start: Scalars, formulas: Scalars, body: Body, domain: Domain
) -> tuple[Scalars, dict[str, Any]]:
    """Return the per-element outputs of the keyed loop `stage`, and its `KeyedKernel` fields."""
    state, combine = variables("state", start), stage.combine
    update, shown = formulas[: len(state)], formulas[len(state) :]
    if combine:
        inclusive = combine.running and not combine.exclusive
        if not combine.seeded:
            start, update = _seeded(start, update, inclusive and not stage.positional)
        shown = update if inclusive else state
    filled = body.applied((*update, *shown), late=elements)
    parts: dict[str, Any] = {"start": start, "update": filled[: len(update)]}
    merges = scalar.all_commutative(update) and all(x.op != "multiply" for x in update)
    if combine and not combine.running and merges and not stage.why_in_order:
        watched = overflow.watched_components(update, combine.widened)
        count = ranges.minimum(stage.final_shape[stage.axis], MAX_MERGED)
        parts |= {
            "merge": update,
            "neutral": identities(update),
            "not_finite": overflow.not_finite(state[k] for k in watched),
            "merged": domain.operand(Map((count, len(start)), scalar.ZERO).output()),
        }
    return filled[len(update) :], parts


def _seeded(start: Scalars, combine: Scalars, is_hidden: bool) -> tuple[Scalars, Scalars]:
    """Return the start and update of a fold whose first element is taken without combining."""
    if is_hidden and scalar.all_commutative(combine):  # No result shows `start`.
        return identities(combine), combine
    has_begun = scalar.variable("state", len(start), BOOL)
    pairs = zip(combine, variables("late", start))
    return (*start, FALSE), (*(scalar.make("where", has_begun, *pair) for pair in pairs), TRUE)


def _least(stage: Ordering, fusion: Fusion) -> KernelStep:
    assert stage.count is not None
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
    return Domain((*shape, 0), split, reverse, SLOT)
