"""Forward mode: the stages that give the tangents of a graph's results.

A loop carries each tangent beside its value. A stage with no rule here gets the transpose of its
reverse rule, so the two modes agree wherever a choice was made, as at a tie.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

import attrs

from topi.autodiff.guards import unguarded
from topi.autodiff.marks import producer, producers, recording, variable
from topi.autodiff.reads import as_map
from topi.autodiff.reverse import conformed, pullback
from topi.autodiff.scalars import tangent_of
from topi.autodiff.steps import parts
from topi.computes.elementwise.maps import zeros
from topi.computes.loops.bodies import as_formulas, as_graph, remade
from topi.errors import GradientError
from topi.ir import Loop, Map, Stage, Tensor, Values, graphs, is_float, placeholders, trace
from topi.ir.stages import Compact, Concat, Measure, Override
from topi.lowering.abilities import for_step
from topi.util.interning import postorder

# One per tensor. None stands for zeros.
Tangents = Sequence[Tensor | None]

# A binop with only these float operations stays associative when it carries tangents too.
_SMOOTH = frozenset({"add", "subtract", "multiply", "divide", "negative", "cast"})


@attrs.frozen
class _Sweep:
    """The state of a forward pass: the `tangents` found so far, and the tensors that are `used`.

    `merged` maps each loop that was extended to carry tangents to the new loop's equal outputs.
    """

    tangents: dict[Tensor, Tensor]
    used: Collection[Tensor]
    in_step: bool
    merged: dict[Stage, Sequence[Tensor]] = attrs.Factory(dict)

    def filled(self, x: Tensor) -> Tensor:
        return self.tangents[x] if x in self.tangents else zeros(x.shape, x.dtype)


def pushforward(
    results: Sequence[Tensor], tangents: Mapping[Tensor, Tensor], in_step: bool = False
) -> tuple[Sequence[Tensor], Tangents]:
    """Return (tensors equal to `results`, their tangents), given the `tangents` of some variables.

    Trace `results` while `marks.recording`. The graph is `in_step` if it is the body of a loop.
    """
    stages = producers(results, lambda x: is_float(x.dtype) and x not in tangents)
    used = {*results, *(x for stage in stages for x in stage.inputs)}
    sweep, record = _Sweep(dict(tangents.items()), used, in_step), trace.current()
    for stage in stages:
        if not sweep.tangents.keys().isdisjoint(stage.inputs):
            rule = _RULES.get(Map if isinstance(stage, Map) else type(stage), _transposed)
            with record.deriving(stage):
                for x, found in zip(stage.outputs, rule(stage, sweep)):
                    if found is not None:
                        sweep.tangents.setdefault(x, conformed(found, x))
    every = [*results, *(sweep.tangents[x] for x in results if x in sweep.tangents)]
    if sweep.merged and all(map(_may_rebuild, graphs.walk(every))):
        every = list(graphs.Rewriter(outputs=sweep.merged)(every))  # So each loop runs once.
    rest = iter(every[len(results) :])
    return every[: len(results)], [next(rest) if x in sweep.tangents else None for x in results]


def _may_rebuild(stage: Stage) -> bool:
    """Whether `stage` may be replaced: no output must be stored whole, or is used as a size."""
    counted = isinstance(stage, Measure) or (isinstance(stage, Compact) and stage.capacity is None)
    return not counted and trace.current().barriers.isdisjoint(stage.outputs)


def _map(stage: Map, sweep: _Sweep) -> Tangents:
    body = tangent_of(stage.body, sweep.tangents)
    return [None if body is None else as_map(stage.shape, body)]


def _concat(stage: Concat, sweep: _Sweep) -> Tangents:
    return stage.replace(pieces=tuple(map(sweep.filled, stage.pieces))).outputs


def _loop(stage: Loop, sweep: _Sweep) -> Tangents:
    """Return a loop's tangents, by carrying them as extra components of its state and elements."""
    if stage.is_regrouped or not _stays_associative(stage):
        return _transposed(stage, sweep)
    loop, count = for_step(as_graph(stage)), len(stage.start)
    end = count + len(loop.elements)
    dots = placeholders([x.type for x in loop.parameters], object())
    moving = {k for k, x in enumerate(loop.sources) if x in sweep.tangents}
    while True:
        if loop.combine:  # An element of a fold is a state too.
            moving |= {k % count + shift for k in moving if k < end for shift in (0, count)}
        seeds = {loop.parameters[k]: dots[k] for k in moving}
        values, found = pushforward([*loop.update, *loop.emit], seeds, in_step=True)
        if not (more := {k for k in range(count) if found[k] is not None} - moving):
            break
        moving |= more
    carried, fed = sorted(moving & {*range(count)}), sorted(moving & {*range(count, end)})
    emitted = {k: x for k, x in enumerate(found[count:]) if x is not None}
    moved = [zeros(x.shape, x.dtype) if dot is None else dot for x, dot in zip(values, found)]
    update = [*values[:count], *(moved[k] for k in carried)]

    def step(state: Values, x: Values) -> tuple[Values, Values]:
        given = dict(zip(loop.parameters, [*state[:count], *x[: end - count], *loop.captured]))
        given.update(zip((dots[k] for k in carried + fed), [*state[count:], *x[end - count :]]))
        given.update((dots[k], sweep.filled(loop.sources[k])) for k in moving if k >= end)
        results = graphs.substitute([*update, *values[count:], *emitted.values()], given)
        return results[: len(update)], results[len(update) :]

    combine, shown = stage.combine, list(emitted)
    if combine:
        dtypes = (*combine.dtypes, *(combine.dtypes[k] for k in carried))
        widened = (count + j for j, k in enumerate(carried) if k in combine.widened)
        combine = attrs.evolve(combine, dtypes=dtypes, widened=(*combine.widened, *widened))
        shown = carried * combine.running
    start = [*loop.start, *(sweep.filled(loop.sources[k]) for k in carried)]
    elements = [*loop.elements, *(sweep.filled(loop.sources[k]) for k in fed)]
    wider = remade(loop, step, start=start, elements=elements, combine=combine)
    wider = as_formulas(wider) if stage.on_scalars else wider
    # Its outputs are the running values, the tangents of those `shown`, the final state, and the
    # tangents of its components that are `carried`. The values will replace those of `stage`.
    running, dotted, finals, last = parts(wider.outputs, stage.num_running, len(shown), count)
    if wider is not stage:
        sweep.merged[stage] = [*running, *finals]
    placed = dict(zip([*shown, *(len(running) + k for k in carried)], [*dotted, *last]))
    return [placed.get(k) for k in range(stage.num_outputs)]


def _stays_associative(stage: Loop) -> bool:
    """Whether the binop of `stage`, if any, stays associative when extended to carry tangents."""
    if not (stage.combine and stage.on_scalars):
        return True
    nodes = postorder(stage.update, lambda x: unguarded(x).args)
    varying = (unguarded(x) for x in nodes if x.free and x.args)
    smooth = all(x.op in _SMOOTH for x in varying if is_float(x.args[0].dtype))
    return smooth and not stage.combine.products


def _transposed(stage: Stage, sweep: _Sweep) -> Tangents:
    """Return the tangents of `stage` by differentiating its reverse rule, which is linear."""
    operands = [x for x in dict.fromkeys(stage.inputs) if x in sweep.tangents]
    outputs = [x for x in stage.outputs if is_float(x.dtype) and x in sweep.used]
    seeds = [variable(zeros(x.shape, x.dtype)) for x in outputs]
    with recording():
        pulled = zip(pullback(outputs, seeds, operands, {}, sweep.in_step), operands)
    pairs = [(term, sweep.tangents[x]) for term, x in pulled if term is not None]
    terms, given = [term for term, _ in pairs], [tangent for _, tangent in pairs]
    try:
        found = pullback(terms, given, seeds, {}, sweep.in_step)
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


_RULES: dict[type, Callable[[Any, _Sweep], Tangents]] = {Map: _map, Concat: _concat, Loop: _loop}
