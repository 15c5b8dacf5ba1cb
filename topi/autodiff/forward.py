"""Forward mode: the stages that give the tangents of a graph's results.

A loop carries each tangent beside its value. A stage with no rule here gets the transpose of its
reverse rule, so the two modes agree wherever a choice was made, as at a tie.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

import attrs

from topi.autodiff.guards import unguarded
from topi.autodiff.marks import producer, recording, variable
from topi.autodiff.reads import as_map, padded
from topi.autodiff.reverse import conformed, pullback
from topi.autodiff.scalars import tangents_of
from topi.computes.maps import zeros
from topi.errors import GradientError
from topi.ir import graphs, scalar, trace
from topi.ir.cores import CoreLoop, core_loop, placeholders, stepping
from topi.ir.dtypes import is_float
from topi.ir.overrides import Override
from topi.ir.scalar import Scalar
from topi.ir.stages import Compact, Concat, Fold, Loop, Measure, Recur, Reduce, Scan
from topi.ir.tensor import Map, Stage, Tensor
from topi.lowering.kernels import variables
from topi.util.interning import postorder

# One per tensor. None stands for zeros.
Tangents = Sequence[Tensor | None]

# Where a binop does only this to floats, it stays associative with the tangents beside them.
_SMOOTH = frozenset({"add", "subtract", "multiply", "divide", "negative", "cast"})


@attrs.frozen
class _Sweep:
    """The `tangents` so far, and the tensors that are `used`.

    `merged` has, for each loop that now carries tangents, its outputs as the wider loop gives them.
    """

    tangents: dict[Tensor, Tensor]
    used: Collection[Tensor]
    merged: dict[Stage, Sequence[Tensor]] = attrs.Factory(dict)

    def filled(self, x: Tensor) -> Tensor:
        return self.tangents[x] if x in self.tangents else _zeros(x)

    def of_formulas(
        self, roots: Iterable[Scalar], seeds: Mapping[Scalar, Scalar]
    ) -> list[Scalar | None]:
        def seed(x: Scalar) -> Scalar | None:
            if x.op == "read" and x.tensor in self.tangents:
                return scalar.with_weak(self.tangents[x.tensor].read(x.args, x.mode), False)
            return seeds.get(x)

        return tangents_of(roots, seed)


def pushforward(
    results: Sequence[Tensor], tangents: Mapping[Tensor, Tensor]
) -> tuple[Sequence[Tensor], Tangents]:
    """Tensors equal to `results`, and their tangents, given those of some variables.

    Trace `results` while `marks.recording`.
    """

    def producers(tensors: Iterable[Tensor]) -> list[Stage]:
        return [producer(x) for x in tensors if is_float(x.dtype) and x not in tangents]

    stages = list(postorder(producers(results), lambda stage: producers(stage.inputs)))
    used = {*results, *(x for stage in stages for x in stage.inputs)}
    sweep, record = _Sweep(dict(tangents.items()), used), trace.current()
    for stage in stages:
        if not sweep.tangents.keys().isdisjoint(stage.inputs):
            rule = _RULES.get(Map if isinstance(stage, Map) else type(stage), _transposed)
            with record.deriving(stage):
                for x, found in zip(stage.outputs, rule(stage, sweep)):
                    if found is not None:
                        sweep.tangents.setdefault(x, conformed(found, x))
    every = [*results, *(sweep.tangents[x] for x in results if x in sweep.tangents)]
    if sweep.merged and all(map(_may_rebuild, graphs.walk(every))):
        every = list(graphs.superseded(every, sweep.merged))  # So each loop runs once.
    rest = iter(every[len(results) :])
    return every[: len(results)], [next(rest) if x in sweep.tangents else None for x in results]


def _may_rebuild(stage: Stage) -> bool:
    """Shapes name a compaction's count, and the trace names a barrier, so those must stay."""
    counted = isinstance(stage, Measure) or (isinstance(stage, Compact) and stage.capacity is None)
    return not counted and trace.current().barriers.isdisjoint(stage.outputs)


def _zeros(like: Tensor) -> Tensor:
    return zeros(like.shape, like.dtype)


def _map(stage: Map, sweep: _Sweep) -> Tangents:
    (body,) = sweep.of_formulas([stage.body], {})
    return [None if body is None else as_map(stage.shape, body)]


def _concat(stage: Concat, sweep: _Sweep) -> Tangents:
    return stage.replace(pieces=tuple(map(sweep.filled, stage.pieces))).outputs


def _moving(stage: Loop, sweep: _Sweep, known: Iterable[int]) -> list[int]:
    """The `known` components of the state, and the others that a tangent reaches."""
    state, late = variables("state", stage.start), variables("late", stage.elements)
    moving = {*known, *(k for k, x in enumerate(stage.start) if x in sweep.tangents)}
    while True:
        seeds = [state[k] for k in moving]
        seeds += [v for v, x in zip(late, stage.elements) if x in sweep.tangents]
        seeds += [late[k] for k in moving] if isinstance(stage, Fold) else []
        found = sweep.of_formulas(stage.update, dict(zip(seeds, seeds)))
        more = {k for k, x in enumerate(found) if x is not None} - moving
        if not more:
            return sorted(moving)
        moving |= more


def _loop(stage: Loop, sweep: _Sweep) -> Tangents:
    """The same loop, whose state and elements have their tangents as further components."""
    fed = [k for k, x in enumerate(stage.elements) if x in sweep.tangents]
    moving = _moving(stage, sweep, fed if isinstance(stage, Fold) else ())
    fed = moving if isinstance(stage, Fold) else fed
    start = (*stage.start, *(sweep.filled(stage.start[k]) for k in moving))
    elements = (*stage.elements, *(sweep.filled(stage.elements[k]) for k in fed))
    state, late = variables("state", start), variables("late", elements)
    seeds = dict(zip((state[k] for k in moving), state[len(stage.start) :]))
    seeds.update(zip((late[k] for k in fed), late[len(stage.elements) :]))
    found, count = sweep.of_formulas(stage.formulas, seeds), len(stage.start)
    none = [scalar.const(0, x.dtype) for x in stage.start]
    # The loop's own formulas check the indices of the tensors that it closes over.
    moved = (none[k] if (x := found[k]) is None else padded(x) for k in moving)
    update = (*stage.update, *moved)
    changes: dict[str, Any]
    if isinstance(stage, Fold):
        shown = moving if stage.num_running else []
        changes = {"dtypes": (*stage.dtypes, *(stage.dtypes[k] for k in moving))}
    else:
        assert isinstance(stage, Recur)
        shown = [k for k, x in enumerate(found[count:]) if x is not None]
        changes = {"emit": (*stage.emit, *(found[count + k] for k in shown))}
    wider = stage.replace(elements=elements, start=start, update=update, **changes)
    return _split(stage, wider.outputs, stage.num_running, shown, moving, sweep)


def _fold(stage: Fold, sweep: _Sweep) -> Tangents:
    nodes = postorder(stage.update, lambda x: unguarded(x).args)
    varying = (unguarded(x) for x in nodes if x.free and x.args)
    smooth = all(x.op in _SMOOTH for x in varying if is_float(x.args[0].dtype))
    return _loop(stage, sweep) if smooth and not stage.products else _transposed(stage, sweep)


def _core_loop(stage: CoreLoop, sweep: _Sweep) -> Tangents:
    """As `_loop`, with the forward mode of the step's own graph for a step."""
    count, fed_count = len(stage.start), len(stage.elements)
    end = count + fed_count
    moving = [k for k, x in enumerate(stage.sources) if x in sweep.tangents]
    with stepping() as scope:
        dots = placeholders([x.type for x in stage.parameters], scope)
        while True:
            seeds = {stage.parameters[k]: dots[k] for k in moving}
            values, found = pushforward([*stage.update, *stage.emit], seeds)
            more = [k for k in range(count) if found[k] is not None and k not in moving]
            if not more:
                break
            moving += more
    carried, fed = [k for k in moving if k < count], [k for k in moving if count <= k < end]
    shown = {k: x for k, x in enumerate(found[count:]) if x is not None}
    moved = [_zeros(x) if tangent is None else tangent for x, tangent in zip(values, found)]
    update = [*values[:count], *(moved[k] for k in carried)]

    def step(state: Sequence[Tensor], x: Sequence[Tensor]) -> Any:
        given = dict(zip(stage.parameters, [*state[:count], *x[:fed_count], *stage.captured]))
        given.update(zip((dots[k] for k in carried + fed), [*state[count:], *x[fed_count:]]))
        given.update((dots[k], sweep.filled(stage.sources[k])) for k in moving if k >= end)
        results = graphs.substitute([*update, *values[count:], *shown.values()], given)
        return results[: len(update)], results[len(update) :]

    start = [*stage.start, *(sweep.filled(stage.sources[k]) for k in carried)]
    elements = [*stage.elements, *(sweep.filled(stage.sources[k]) for k in fed)]
    outputs = core_loop(step, start, elements, stage.shape, stage.axis, stage.reverse).outputs
    return _split(stage, outputs, len(stage.emit), list(shown), carried, sweep)


def _split(
    stage: Stage,
    outputs: Sequence[Tensor],
    running: int,
    shown: Sequence[int],
    carried: Sequence[int],
    sweep: _Sweep,
) -> Tangents:
    """The tangents among the `outputs` of a wider loop, whose values will replace those of `stage`.

    They are the `running` values, the tangents of those `shown`, the final state, and the tangents
    of its components that are `carried`.
    """
    middle, end = running + len(shown), len(outputs) - len(carried)
    if outputs[0].stage is not stage:
        sweep.merged[stage] = [*outputs[:running], *outputs[middle:end]]
    slots = [*shown, *(running + k for k in carried)]
    placed = dict(zip(slots, [*outputs[running:middle], *outputs[end:]]))
    return [placed.get(k) for k in range(stage.num_outputs)]


def _transposed(stage: Stage, sweep: _Sweep) -> Tangents:
    """A reverse rule is linear in the cotangents, so its own gradient by them is the tangent."""
    operands = [x for x in dict.fromkeys(stage.inputs) if x in sweep.tangents]
    outputs = [x for x in stage.outputs if is_float(x.dtype) and x in sweep.used]
    seeds = [variable(_zeros(x)) for x in outputs]
    with recording():
        pulled = zip(pullback(outputs, seeds, operands, {}), operands)
    pairs = [(term, sweep.tangents[x]) for term, x in pulled if term is not None]
    terms, given = [term for term, _ in pairs], [tangent for _, tangent in pairs]
    try:
        found = pullback(terms, given, seeds, {})
        if isinstance(stage, Override):
            _require_linear(terms, seeds, found)
    except GradientError as error:
        name = getattr(getattr(stage, "rule", None), "name", "an operator")
        raise GradientError(
            f"forward mode transposes the registered gradient of {name}, and cannot: {error}"
        ) from None
    return list(map(dict(zip(outputs, found)).get, stage.outputs))


def _require_linear(terms: Sequence[Tensor], seeds: Sequence[Tensor], found: Tangents) -> None:
    def behind(tensors: Iterable[Tensor | None]) -> set[Tensor]:
        roots = (x for x in tensors if x is not None)
        return set(postorder(roots, lambda x: producer(x).inputs))

    lost = {seed for seed, x in zip(seeds, found) if x is None} & behind(terms)
    if lost or not behind(found).isdisjoint(seeds):
        raise GradientError("it is not linear in the cotangents")


_RULES: dict[type[Stage], Callable[[Any, _Sweep], Tangents]] = {
    Map: _map,
    Concat: _concat,
    Scan: _fold,
    Reduce: _fold,
    Recur: _loop,
    CoreLoop: _core_loop,
}
