"""The gradient of a loop with a tensor state: the choice of what to store.

States that take little more memory than the data are all stored. Larger ones are computed again
from checkpoints. Where many series share a large tensor, as attention's queries share its keys, the
series are dealt to a few parallel teams, and take turns. In each turn a team works out the whole
backward pass of one series in scratch memory, and adds to its gradient of the shared tensors.
On a CPU each series of a chunked loop is one such turn, so that only a few keep their states.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import attrs

from topi.autodiff import checkpoints
from topi.autodiff.marks import variable
from topi.autodiff.reads import summed_to
from topi.autodiff.steps import BackwardStep, parts, pulled, total_size
from topi.autodiff.sweep import Cotangents, Sweep, Terms
from topi.computes.elementwise import mapped, maths, zeros
from topi.computes.loops import as_graph, make_loop, reduction
from topi.computes.shapes import expand_dims, moveaxis, unbroadcast, without
from topi.ir import Loop, Shape, Tensor, Tensors, at_most, ranges, scalar, sizes, trace
from topi.ir.dtypes import carry_dtype
from topi.lowering.abilities import for_step

_CPU_TEAMS, _GPU_TEAMS = 16, 512  # How many series still run side by side.
_FEW = 2  # So few series run side by side, and would save no memory in turns.
_LARGE = 1 << 10  # Elements of a shared block whose products a turn had better store.
_NEGLIGIBLE = 1 << 20  # Elements of memory.


def gradient(stage: Loop, cotangents: Cotangents, sweep: Sweep) -> Terms:
    """Yield (input, cotangent) pairs for the recurrence `stage`, choosing how to get its states."""
    thin = {x: unbroadcast(x) if stage.on_scalars else x for x in stage.elements}
    loop = for_step(as_graph(stage, elements=[thin[x] for x in stage.elements]))
    made = {new for old, new in thin.items() if new is not old and old in sweep.active}
    inner = attrs.evolve(sweep, active=sweep.active | made)
    series, on_gpu = sizes.product(stage.final_shape), trace.current().on_gpu
    in_turns = stage.chunked and not on_gpu and at_most(_FEW + 1, series)
    step = None if in_turns else BackwardStep(loop, cotangents, inner)
    if step is None:
        terms = _in_turns(loop, cotangents, [], inner)
    elif not stage.on_scalars and (kept := _worth_storing(step)) is not None:
        terms = _from_stored(step, kept, inner)
    elif not stage.on_scalars and (shared := _axes_for_turns(step)):
        terms = _in_turns(loop, cotangents, shared, inner)
    else:
        terms = checkpoints.gradient(step, inner)
    for x, term in terms:
        yield from sweep.through([x], [term], x.stage.inputs) if x in made else [(x, term)]


def _worth_storing(step: BackwardStep) -> list[Tensor] | None:
    """List the body's reductions to store with each state. None if the states are too large."""
    stage, kept = step.stage, list[Tensor]()
    needed = [*step.states_read, *map(step.core, step.among_series(step.varying))]
    totals = sizes.product(stage.final_shape) * total_size([*map(step.core, step.steady)])

    def fits(more: Tensors) -> bool:
        if stage.chunked:  # A chunk may keep as much as the checkpoints of its steps would.
            allowed = (stage.chunked // checkpoints.CHUNK - 1) * total_size(stage.update)
            return at_most(total_size(more), allowed)
        stored = sizes.product(stage.shape) * total_size([*needed, *more])
        return at_most(stored + totals, 2 * step.data_size)

    if not (stage.chunked or fits([])):
        return None
    for x in step.reductions if step.states_read else ():  # Or no forward loop need run at all.
        kept += [x] * fits([*kept, x])
    return kept


def _from_stored(step: BackwardStep, kept: Tensors, sweep: Sweep) -> Terms:
    """Differentiate a loop by storing every state and the reductions `kept`, then walking back."""
    stage, count = step.stage, len(step.stage.start)
    start, elements = (tuple(map(sweep.value, some)) for some in (stage.start, stage.elements))

    def retreat(carry: Tensors, x: Tensors) -> tuple[Tensors, Tensors]:
        seeds, totals, rest = parts(carry, len(step.carried), len(step.steady))
        values, operands, gs = parts(x, len(kept), count + len(elements))
        back, terms, each = step([*operands, *seeds, *gs], dict(zip(kept, values)))
        return [*back, *map(maths.add, totals, terms), *rest], each

    # Where the forward pass is in the same program, lowering lets this loop stand for it too.
    emit = (*stage.emit, *kept, *stage.parameters[:count])
    with trace.current().deriving(stage):
        captured = tuple(step.captured)
        stored = stage.replace(start=start, elements=elements, captured=captured, emit=emit)
    finals = [zeros(x.shape, x.dtype) for x in stage.outputs[len(stage.emit) :]]
    seeds = [step.finals.get(k, finals[k]) for k in step.carried]
    carry = [*seeds, *step.no_terms(stage.final_shape)] or finals[:1]  # A loop needs some state.
    walked = [*stored.outputs[len(stage.emit) : -count], *elements, *step.emitted.values()]
    skips, back = step.skips_after(len(kept) + count), not stage.reverse
    loop = make_loop(retreat, carry, walked, stage.shape, stage.axis, reverse=back, skips=skips)
    # A loop computes all of its elements, so those that no step reads give way to zeros.
    read = loop.needed(range(len(loop.emit)), range(len(carry)))
    walked = [x if k in read else zeros(x.shape, x.dtype) for k, x in enumerate(walked, len(carry))]
    outputs = loop.replace(elements=tuple(walked), chunked=stage.chunked).outputs
    each, first, totals = parts(outputs, len(loop.emit), len(seeds))
    return step.terms(first, totals[: len(step.steady)], each)


def _axes_for_turns(step: BackwardStep) -> list[int]:
    """Return the axes along which series share tensors, or [] if turns would not save memory."""
    stage, shared = step.stage, [step.among_series(x) for x in (step.varying, step.steady)]
    axes = [k for k, n in enumerate(stage.shape) if k != stage.axis and not sizes.same(n, 1)]
    axes = [a for a in axes if all(a in step.shared_axes(k) for some in shared for k in some)]
    if not (axes and any(shared)):
        return []
    blocks, totals = (total_size([*map(step.core, some)]) for some in shared)
    per_step = sizes.product(stage.shape) * (blocks + total_size(stage.update)) if shared[0] else 0
    memory = per_step // checkpoints.CHUNK + sizes.product(stage.final_shape) * totals
    wasteful = at_most(_LARGE, blocks) or at_most(8 * step.data_size + _NEGLIGIBLE, memory)
    return axes if wasteful else []


class _Teams:
    """Deals the `series` on the axes `shared` to teams. `shape` is (*other axes, teams, turns)."""

    def __init__(self, series: Shape, shared: Sequence[int]) -> None:
        self.series, self.shared, others = series, shared, without(series, shared)
        self.lengths = tuple(series[k] for k in shared)
        self.count = sizes.product(self.lengths)
        most = _GPU_TEAMS if trace.current().on_gpu else _CPU_TEAMS
        wanted = sizes.floordiv(most, sizes.product(others))
        self.teams = ranges.maximum(ranges.minimum(self.count, wanted), 1)
        self.shape = (*others, self.teams, sizes.floordiv(self.count + self.teams - 1, self.teams))

    def pools(self, x: Tensor) -> bool:
        """Whether `x`, whose first axes are those of the series, is the same in every turn."""
        return bool(self.shared) and all(sizes.same(x.shape[k], 1) for k in self.shared)

    def dealt(self, x: Tensor) -> Tensor:
        """Replace the `shared` axes of `x` by (team, turn). Spare turns repeat the last series."""
        ndim, own = len(self.series), len(self.shape) - 2

        def element(at: Shape) -> scalar.Scalar:
            number = ranges.minimum(at[own + 1] * self.teams + at[own], self.count - 1)
            dealt, kept = iter(ranges.unravel(number, self.lengths, {})), iter(at)
            place = [next(dealt if k in self.shared else kept) for k in range(ndim)]
            place = [0 if sizes.same(n, 1) else i for i, n in zip(place, x.shape)]
            return x.at((*place, *at[own + 2 :]))

        dealing = (1, 1) if self.pools(x) else self.shape[own:]
        return mapped((*without(x.shape[:ndim], self.shared), *dealing, *x.shape[ndim:]), element)

    def collected(self, x: Tensor) -> Tensor:
        """Undo `dealt`: replace the team and turn axes of `x` by the original `shared` axes."""
        ndim = len(self.series)

        def element(at: Shape) -> scalar.Scalar:
            number = ranges.ravel([at[k] for k in self.shared], self.lengths)
            place = number % self.teams, number // self.teams
            return x.at((*without(at[:ndim], self.shared), *place, *at[ndim:]))

        return mapped((*self.series, *x.shape[len(self.shape) :]), element)

    def real(self) -> Tensor:
        """Return a mask over (team, turn) that is false for the spare turns, which are padding."""
        shape, last = (*[1] * (len(self.shape) - 2), *self.shape[-2:]), self.count - 1
        return mapped(shape, lambda at: scalar.at_least_zero(last - at[-1] * self.teams - at[-2]))


def _in_turns(stage: Loop, cotangents: Cotangents, axes: Sequence[int], sweep: Sweep) -> Terms:
    """Yield (input, cotangent) pairs for the loop `stage`, whose series on `axes` take turns."""
    count, ndim, emits = len(stage.start), len(stage.final_shape), len(stage.emit)
    teams = _Teams(stage.final_shape, [k - (k > stage.axis) for k in axes])
    # The loop's own axis becomes the first core axis.
    data = [moveaxis(sweep.value(x), stage.axis, ndim) for x in stage.elements]
    operands = [*map(sweep.value, stage.start), *data]
    slots = {k: g for k, g in enumerate(cotangents) if g is not None}
    given = [moveaxis(g, stage.axis, ndim) if k < emits else g for k, g in slots.items()]
    captured, sources = [*map(sweep.value, stage.captured)], stage.sources
    emitted, finals = [k for k in slots if k < emits], [k - emits for k in slots if k >= emits]
    wanted = [k for k in sorted(stage.needed(emitted, finals)) if sources[k] in sweep.active]
    pooled = [k for k in wanted if k >= len(operands) or teams.pools(operands[k])]
    own = [k for k in wanted if k not in pooled]

    def turn(totals: Tensors, x: Tensors) -> tuple[Tensors, Tensors]:
        inputs, gs, (real,) = parts(x, len(operands), len(given))
        inputs = list(map(variable, [*inputs, *captured]))
        start, elements, rest = parts(inputs, count, len(stage.elements))
        body, length = partial(stage.step, captured=rest), stage.shape[stage.axis]
        fields: Any = {"reverse": stage.reverse, "skips": stage.skips, "chunked": stage.chunked}
        series = make_loop(body, start, elements, (length,), 0, **fields)
        by = [inputs[k] for k in (*pooled, *own)]
        found = pulled(sweep, [series.output(k) for k in slots], gs, by)
        sums = [a + maths.where(real, g, 0) for a, g in zip(totals, found[: len(pooled)])]
        return sums or totals, found[len(pooled) :]

    cores = [*(x.shape[ndim:] for x in operands), *(x.shape for x in captured)]
    start = [zeros((*teams.shape[:-1], *cores[k]), carry_dtype(sources[k].dtype)) for k in pooled]
    start = start or [zeros(teams.shape[:-1], sources[0].dtype)]  # A loop needs some state.
    elements = [*map(teams.dealt, [*operands, *given]), teams.real()]
    loop = make_loop(turn, start, elements, teams.shape, len(teams.shape) - 1)
    each, totals = parts(loop.outputs, len(own))
    totals = [expand_dims(reduction.sum(g, len(teams.shape) - 2), teams.shared) for g in totals]
    for k, g in (*zip(own, map(teams.collected, each)), *zip(pooled, totals)):
        term = moveaxis(g, ndim, stage.axis) if count <= k < len(operands) else g
        yield sources[k], summed_to(term, sources[k])
