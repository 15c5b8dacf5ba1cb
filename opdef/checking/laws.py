"""That the binop of each scan and reduction is associative, and that its identity is one.

The laws are tried on the elements that the stage really gets, three neighbours at a time. So a
binop need only obey them on what its compute feeds it.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import ml_dtypes
import numpy as np

import topi
from opdef.checking.runner import Runner, on_host
from opdef.checking.wording import position
from opdef.probing.case import Array, Case, WrongValue
from strategies import Target
from topi.autodiff.marks import producer
from topi.computes import along
from topi.computes.algebra import CoreFold
from topi.computes.maps import mapped
from topi.computes.views import squeeze, without
from topi.ir import ranges, scalar, sizes, trace
from topi.ir.cores import Tensors
from topi.ir.dtypes import FLOAT64, is_float
from topi.ir.keyed import KeyedReduce, KeyedScan, Window
from topi.ir.stages import Fold, Reduce, Scan
from topi.ir.tensor import Map, Stage, Tensor
from topi.ir.trace import Requirement
from topi.util import trees
from topi.util.interning import postorder

_GENERIC = Target("generic")
_CHANCE = 0.01  # The share of float samples that may lie by a pole or a threshold.
_KINDS = ("scan", "reduction", "scan or reduction of tensors")

Value = Sequence[Array]  # An array for each component of the state.


def check_laws(runner: Runner, case: Case) -> tuple[int, int]:
    """Give how many triples were tried for associativity, and elements for the identity."""
    target = _GENERIC if runner.backend.on_host else runner.target  # Which compiles nothing.
    folds = on_host(runner.run(case, runner.upload(case), around=_samples, target=target))
    triples = elements = 0
    for kind, groupings, neutrality in folds:
        stage = f"{runner.name}: its {_KINDS[kind]}"
        triples += _require_associative(stage, *groupings)
        elements += _require_identity(stage, *neutrality) if neutrality else 0
    return triples, elements


def _samples(call: Callable[..., Any], inputs: Sequence[Any]) -> Any:
    record = trace.current()
    record.kind = None  # Only the binops are wanted, so one bound to any kernel will do.
    roots = map(producer, trees.leaves(call(*inputs)))
    stages = _upstream(roots)
    folds = [stage for stage in map(_unkeyed, stages) if isinstance(stage, Fold)]
    # Under a transform, a fold is first traced on stand-ins, which hold no values.
    known = {*stages, *map(producer, (x for x in trees.leaves(inputs) if isinstance(x, Tensor)))}
    of_tensors = [
        fold
        for fold in record.core_folds
        if all(
            stage.inputs or stage in known or isinstance(stage, Map)
            for stage in _upstream(map(producer, fold.elements))
        )
    ]
    return (*(_sample(fold, record) for fold in folds), *map(_sample_tensors, of_tensors))


def _upstream(roots: Iterable[Stage]) -> Iterator[Stage]:
    return postorder(roots, lambda stage: map(producer, stage.inputs))


def _unkeyed(stage: Stage) -> Stage:
    """For a stage with keys or a window, a scan with its binop, its elements and its identity."""
    if not isinstance(stage, KeyedScan | KeyedReduce | Window):
        return stage
    start, elements = stage.start, stage.elements[: len(stage.start)]
    if isinstance(stage, KeyedReduce):
        start = tuple(squeeze(along.part(x, stage.axis, 0, 1), stage.axis) for x in start)
    seeded = not isinstance(stage, Window) and stage.seeded
    parts = stage.update, tuple(x.dtype for x in start), seeded, stage.products, False
    return Scan.of(elements, stage.axes, stage.reverse, start, *parts)


def _sample(fold: Fold, record: trace.Trace) -> Any:
    others = [k for k in range(len(fold.shape)) if k not in fold.axes]
    lanes, length = (sizes.product(fold.shape[k] for k in axes) for axes in (others, fold.axes))
    rows = [x.transpose([*others, *fold.axes]).reshape(lanes, length) for x in fold.elements]
    rows = [x[:, ::-1] for x in rows] if fold.reverse else rows

    def binop(early: Tensors, late: Tensors) -> Tensors:
        shape, at = early[0].shape, ranges.indices(early[0].shape)
        operands = {
            scalar.variable(role, k, x.dtype): x.at(at)
            for role, side in (("state", early), ("late", late))
            for k, x in enumerate(side)
        }
        return tuple(mapped(shape, lambda _, x=x: x) for x in scalar.replace(fold.update, operands))  # type: ignore[misc]

    seen = not fold.seeded and not _never_empty(fold, record)
    start = [x.reshape(lanes, 1) for x in fold.start] if seen else None
    return int(isinstance(fold, Reduce)), *_combinations(binop, rows, start)


def _sample_tensors(fold: CoreFold) -> Any:
    shape = fold.algebra.loop_shape(fold.elements)
    lanes, ndim = sizes.product(without(shape, [fold.axis])), len(shape)
    rows = [
        topi.moveaxis(x, fold.axis, ndim - 1).reshape(lanes, shape[fold.axis], *x.shape[ndim:])
        for x in fold.elements
    ]

    def binop(early: Tensors, late: Tensors) -> Tensors:
        return tuple(fold.algebra.fold([(topi.full((1, 1), True, "bool"), early)], late))

    rows = [x[:, ::-1] for x in rows] if fold.reverse else rows
    return 2, *_combinations(binop, rows, fold.identity)


def _combinations(
    binop: Callable[[Tensors, Tensors], Tensors], rows: Tensors, identity: Tensors | None
) -> tuple[Any, Any]:
    """The operands of `_require_associative` and of `_require_identity`. Rows are on axis 1."""
    a, b, c = ([_shifted(x, k) for x in rows] for k in range(3))
    groupings = a, b, c, binop(a, b), binop(b, c), binop(binop(a, b), c), binop(a, binop(b, c))
    if identity is None:
        return groupings, ()
    start = [topi.broadcast_to(x, row.shape) for x, row in zip(identity, rows)]
    return groupings, tuple(
        (start, x, binop(start, x), binop(x, start)) for x in (rows, binop(rows, rows))
    )


def _shifted(x: Tensor, by: int) -> Tensor:
    shape = (x.shape[0], ranges.maximum(x.shape[1] - 2, 0), *x.shape[2:])
    return mapped(shape, lambda at: x.at((at[0], at[1] + by, *at[2:])))


def _never_empty(fold: Fold, record: trace.Trace) -> bool:
    """Whether it is a reduction whose identity cannot show, as with `identity=None`."""
    filled = [
        check.right
        for check in record.requirements
        if isinstance(check, Requirement) and check.relation == "<=" and sizes.same(check.left, 1)
    ]
    return isinstance(fold, Reduce) and all(
        ranges.nonnegative(n - 1) or any(sizes.same(n, other) for other in filled)
        for n in (fold.shape[k] for k in fold.axes)
    )


def _require_associative(
    stage: str, a: Value, b: Value, c: Value, ab: Value, bc: Value, left: Value, right: Value
) -> int:
    # Outside its domain or its range, a binop gives NaN or infinity by either grouping.
    tried = _finite([*ab, *bc, *left, *right])
    apart = _apart(left, right, [a, b, c, ab, bc, left, right])
    # But two finite results that differ, of a NaN or an infinity that it was given, are no chance.
    special = ~_finite([*a, *b, *c]) & _finite([*left, *right]) & apart
    broken = special if special.any() else tried & apart
    if special.any() or _too_many(broken, tried, left):
        at = position(broken)
        raise WrongValue(
            f"{stage} has a binop that is not associative",
            f"for a = {_at(a, at)}, b = {_at(b, at)} and c = {_at(c, at)},",
            f"binop(binop(a, b), c) is {_at(left, at)}",
            f"binop(a, binop(b, c)) is {_at(right, at)}",
            "topi.recur runs any step strictly in order",
        )
    return int(np.count_nonzero(tried))


def _require_identity(stage: str, plain: Sequence[Value], combined: Sequence[Value]) -> int:
    """It may change an element as any operand would, as `hypot` drops a sign, but no result."""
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
    return np.asarray(np.any([x.any(_core_axes(x)) for x in masks], 0))


def _core_axes(x: Array) -> tuple[int, ...]:
    return tuple(range(2, x.ndim))


def _finite(arrays: Value) -> Array:
    return ~_anywhere(~np.isfinite(x) for x in arrays)


def _apart(left: Value, right: Value, around: Sequence[Value]) -> Array:
    """Where a component differs by half its digits, of the largest value `around` it or of 1."""

    def differs(x: Array, y: Array, *near: Array) -> Any:
        if not is_float(x.dtype):
            return x != y
        magnitudes = np.nan_to_num(np.abs(near, dtype=FLOAT64), posinf=0).max(0)
        scale = magnitudes.max(_core_axes(x), keepdims=True, initial=0)
        eps = float(ml_dtypes.finfo(x.dtype).eps)
        return ~(np.abs(x - y) <= math.sqrt(eps) * scale + 32 * eps)

    with np.errstate(all="ignore"):
        return _anywhere(map(differs, left, right, *around))


def _too_many(broken: Array, tried: Array, state: Value) -> bool:
    share = _CHANCE if any(is_float(x.dtype) for x in state) else 0
    return bool(np.count_nonzero(broken) > share * np.count_nonzero(tried))


def _at(value: Value, at: tuple[int, ...]) -> str:
    parts = ", ".join(" ".join(str(x[at]).split()) for x in value)
    return f"({parts})" if len(value) > 1 else parts
