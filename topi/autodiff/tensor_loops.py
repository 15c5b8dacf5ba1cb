"""The gradient of a loop with a tensor state: the choice of what to store.

States that take little more memory than the data are all stored. Larger ones are computed again
from checkpoints. Where many series share a large tensor, as attention's queries share its keys, the
series take turns, and each turn is the whole backward pass of one series in scratch memory.
"""

import attrs

from topi.autodiff import checkpoints, turns
from topi.autodiff.steps import BackwardStep, parts, total_size
from topi.autodiff.sweep import Cotangents, Sweep, Terms
from topi.computes.elementwise import maths
from topi.computes.elementwise.maps import zeros
from topi.computes.loops.bodies import as_graph, make_loop
from topi.computes.shapes.along import unbroadcast
from topi.ir import Loop, Tensor, Tensors, sizes, trace
from topi.ir.assumptions import at_most
from topi.lowering.abilities import for_step


def gradient(stage: Loop, cotangents: Cotangents, sweep: Sweep) -> Terms:
    """Yield (input, cotangent) pairs for the recurrence `stage`, choosing how to get its states."""
    thin = {x: unbroadcast(x) if stage.on_scalars else x for x in stage.elements}
    loop = for_step(as_graph(stage, elements=[thin[x] for x in stage.elements]))
    made = {new for old, new in thin.items() if new is not old and old in sweep.active}
    inner = attrs.evolve(sweep, active=sweep.active | made)
    step = BackwardStep(loop, cotangents, inner)
    if not stage.on_scalars and (kept := _worth_storing(step)) is not None:
        terms = _from_stored(step, kept, inner)
    elif not stage.on_scalars and (shared := turns.axes_for(step)):
        terms = turns.gradient(step, shared, inner)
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
        stored = stage.replace(
            start=start, elements=elements, captured=tuple(step.captured), emit=emit
        )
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
