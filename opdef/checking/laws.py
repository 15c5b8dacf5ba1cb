"""Tests that each scan's and reduction's binop is associative, and has the given identity.

The laws are tried on the elements that the stage really gets, three neighbours at a time. So a
binop need only obey them on what its compute feeds it.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

import topi
from opdef.arrays import on_host
from opdef.checking.case import Array, Case, WrongValue, eps_of
from opdef.checking.report import position
from opdef.checking.runner import Runner
from topi.autodiff.marks import producers
from topi.computes.loops.algebra import Binop
from topi.computes.shapes import along, views
from topi.ir import FLOAT64, Loop, Tensors, is_float, ranges, sizes, trace
from topi.util import trees

_CHANCE = 0.01  # The share of float samples that may lie by a pole or a threshold.
_KINDS = ("scan", "reduction", "scan or reduction of tensors")

Value = Sequence[Array]  # An array for each component of the state.


def check_laws(runner: Runner, case: Case) -> tuple[int, int]:
    """Test the laws of each fold. Return how many triples and how many elements were tried."""
    target = "generic" if runner.backend.on_host else runner.target  # It needs no compile.
    folds = on_host(runner.run(case, runner.upload(case), around=_samples, target=target))
    triples = elements = 0
    for kind, regroups, groupings, neutrality in folds:
        stage = f"{runner.name}: its {_KINDS[kind]}"
        try:
            triples += _require_associative(stage, *groupings)
        except WrongValue:
            if regroups:
                raise
            continue  # It runs in order, where no law is needed.
        elements += _require_identity(stage, *neutrality) if neutrality else 0
    return triples, elements


def _samples(call: Callable[..., Any], *inputs: Any) -> Any:
    """Trace `call`, and give the samples of each fold in it, in place of its result."""
    record = trace.current()
    record.kind = None  # Only the binops are run, so a scan for any back end will do.
    stages = producers(trees.leaves(call(*inputs)), lambda _: True)
    return tuple(_sample(x, record) for x in stages if isinstance(x, Loop) and x.combine)


def _sample(fold: Loop, record: trace.Trace) -> Any:
    """Return `fold`'s index in `_KINDS`, whether it is regrouped, and samples to test its laws."""
    assert fold.combine
    ndim, others = len(fold.shape), views.without(tuple(range(len(fold.shape))), fold.axes)
    lanes, length = (sizes.product(fold.shape[k] for k in axes) for axes in (others, fold.axes))
    moved = (x.transpose([*others, *fold.axes, *range(ndim, x.ndim)]) for x in fold.elements)
    rows = [x.reshape(lanes, length, *x.shape[ndim:]) for x in moved]
    rows = [x[:, ::-1] for x in rows] if fold.reverse else rows

    def binop(early: Tensors, late: Tensors) -> Tensors:
        return tuple(Binop.of(fold).fold([(topi.full((1, 1), True, "bool"), early)], late))

    start = fold.start
    if fold.positional:
        start = tuple(along.part(x, fold.axis, 0, 1) for x in start)
    identity = [x.reshape(lanes, 1, *row.shape[2:]) for x, row in zip(start, rows)]
    seen = not fold.combine.seeded and not _never_empty(fold, record)
    kind = int(fold.is_reduction) if fold.on_scalars else 2
    return kind, not fold.why_in_order, *_combinations(binop, rows, identity if seen else None)


def _combinations(binop: Callable[..., Tensors], rows: Tensors, identity: Tensors | None) -> Any:
    """Apply `binop` along axis 1 of `rows`, to get the samples for testing each of the laws."""
    count = ranges.maximum(rows[0].shape[1] - 2, 0)
    a, b, c = ([along.part(x, 1, k, count, "unchecked") for x in rows] for k in range(3))
    groupings = a, b, c, binop(a, b), binop(b, c), binop(binop(a, b), c), binop(a, binop(b, c))
    if identity is None:
        return groupings, ()
    start = [topi.broadcast_to(x, row.shape) for x, row in zip(identity, rows)]
    sides = ((start, x, binop(start, x), binop(x, start)) for x in (rows, binop(rows, rows)))
    return groupings, tuple(sides)


def _never_empty(fold: Loop, record: trace.Trace) -> bool:
    """Whether `fold` is a reduction that is never empty, so that its identity is never seen."""
    needs = (check for check in record.requirements if isinstance(check, trace.Requirement))
    filled = [x.right for x in needs if x.relation == "<=" and sizes.same(x.left, 1)]
    lengths = (fold.shape[k] for k in fold.axes)
    known = (ranges.nonnegative(n - 1) or any(sizes.same(n, m) for m in filled) for n in lengths)
    return fold.is_reduction and not fold.is_regrouped and all(known)


def _require_associative(
    stage: str, a: Value, b: Value, c: Value, ab: Value, bc: Value, left: Value, right: Value
) -> int:
    # Outside its domain or its range, a binop gives NaN or infinity by either grouping.
    tried = _finite([*ab, *bc, *left, *right])
    apart = _apart(left, right, [a, b, c, ab, bc, left, right])
    # But if it was given a NaN or an infinity, two finite results that differ are a sure fault.
    special = ~_finite([*a, *b, *c]) & _finite([*left, *right]) & apart
    broken = special if special.any() else tried & apart
    if special.any() or _too_many(broken, tried, left):
        at = position(broken)
        raise WrongValue(
            f"{stage} has a binop that is not associative",
            f"for a = {_at(a, at)}, b = {_at(b, at)} and c = {_at(c, at)},",
            f"binop(binop(a, b), c) is {_at(left, at)}",
            f"binop(a, binop(b, c)) is {_at(right, at)}",
            "it is regrouped all the same; associative=False runs it in order",
        )
    return int(np.count_nonzero(tried))


def _require_identity(stage: str, plain: Sequence[Value], combined: Sequence[Value]) -> int:
    """Raise if the identity changes both an x and binop(x, x). Return the number of samples."""
    identity, x, *sides = plain
    _, xx, *again = combined
    tried = _finite([*x, *xx])
    for call, got, got_again in zip(("binop(identity, x)", "binop(x, identity)"), sides, again):
        # An infinite identity may be one only in the limit. No kernel combines it with anything.
        limit = _anywhere(map(np.isinf, identity)) & _anywhere(y != y for y in got)
        broken = tried & ~limit & _apart(got, x, [x]) & _apart(got_again, xx, [xx])
        if _too_many(broken, tried, x):
            at = position(broken)
            raise WrongValue(
                f"{stage} has a wrong identity: it changes what it is combined with",
                f"for identity = {_at(identity, at)} and x = {_at(x, at)},",
                f"{call} is {_at(got, at)}, and should be x",
            )
    return int(np.count_nonzero(tried))


def _anywhere(masks: Iterable[Array]) -> Array:
    """For each sample, whether any component's mask holds, at any place on its core axes."""
    return np.asarray(np.any([x.any(tuple(range(2, x.ndim))) for x in masks], 0))


def _finite(arrays: Value) -> Array:
    return ~_anywhere(~np.isfinite(x) for x in arrays)


def _apart(left: Value, right: Value, around: Sequence[Value]) -> Array:
    """Mask samples where `left` and `right` differ beyond rounding at the size of `around`."""

    def differs(x: Array, y: Array, *near: Array) -> Any:
        if not is_float(x.dtype):
            return x != y
        magnitudes = np.nan_to_num(np.abs(near, dtype=FLOAT64), posinf=0).max(0)
        scale = magnitudes.max(tuple(range(2, x.ndim)), keepdims=True, initial=0)
        eps = eps_of(x.dtype)
        return ~(np.abs(x - y) <= math.sqrt(eps) * scale + 32 * eps)

    return _anywhere(map(differs, left, right, *around))


def _too_many(broken: Array, tried: Array, state: Value) -> bool:
    share = _CHANCE if any(is_float(x.dtype) for x in state) else 0
    return bool(np.count_nonzero(broken) > share * np.count_nonzero(tried))


def _at(value: Value, at: tuple[int, ...]) -> str:
    parts = ", ".join(" ".join(str(x[at]).split()) for x in value)
    return f"({parts})" if len(value) > 1 else parts
