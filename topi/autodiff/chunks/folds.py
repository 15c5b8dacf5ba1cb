"""A long scan or reduction of a few series of tensors, cut along time into stretches.

The stretches are separate series, so they run side by side. A short loop over their totals gives
each stretch its first state.
"""

from functools import partial

import numpy as np

from topi.autodiff.checkpoints import Chunks
from topi.autodiff.steps import parts, total_size
from topi.computes.control import cond
from topi.computes.elementwise import maths
from topi.computes.elementwise.maps import as_tensor
from topi.computes.expansions.loops import as_recurrence
from topi.computes.loops.algebra import Binop, totals
from topi.computes.loops.associativity import NOT_YET, counterexample
from topi.computes.loops.bodies import make_loop
from topi.computes.loops.carry import cast_each
from topi.computes.shapes.along import positions
from topi.computes.shapes.views import moveaxis
from topi.ir import Loop, Tensors, sizes, trace
from topi.ir.assumptions import at_most

_STRETCH = 1000  # Steps. With a power of two, the stretches would share their cache sets.
_SHORTEST = 32 * _STRETCH
_TINY = 16  # The most elements of a state for which a CPU puts a series in each vector lane.
_FEW = 8  # More series than this fill vectors and threads as they are.


def in_stretches(stage: Loop, forced: bool) -> Tensors | None:
    """The outputs of the fold `stage`, regrouped along time, if that is legal and pays."""
    record, series = trace.current(), sizes.product(stage.final_shape)
    if stage.on_scalars or stage.why_in_order not in ("", NOT_YET) or len(stage.axes) != 1:
        return None
    if not forced:
        # A scan does twice the work, and a CPU loads tiny states slowly from many stretches.
        size = total_size(stage.update)
        pays = record.on_gpu or (not stage.num_running and at_most(_TINY + 1, size))
        if not (pays and at_most(series, _FEW)):
            return None
    if not at_most(1 if forced else _SHORTEST, stage.shape[stage.axis]):
        return None
    assert stage.combine
    probed = Binop.of(stage).loop(stage.elements, ()), stage.start * stage.combine.seeded
    if why := stage.why_in_order and counterexample(*probed):
        record.note(f"it runs in order, as {why}")
        return None
    record.note(f"it is regrouped in stretches of {_STRETCH} steps")
    outputs = _regrouped(stage, Chunks(stage, None, _STRETCH))
    return cast_each(outputs, [x.dtype for x in stage.outputs])


def _regrouped(stage: Loop, chunks: Chunks) -> Tensors:
    """Total each stretch, carry the state over the totals, and walk each stretch from its state.

    Where a total may have left the range of its floats, the state is carried through that stretch
    element by element. `topi/computes/loops/overflow.py` explains the like test for scalars.
    """
    plain, count, ndim = as_recurrence(stage), len(stage.start), len(stage.shape)
    floats = [k for k, x in enumerate(stage.start) if x.dtype.kind == "f"]
    elements, padding = [*map(chunks.split, stage.elements)], ~chunks.real(chunks.axes)
    walk = partial(make_loop, shape=(*chunks.outer, _STRETCH), axis=ndim, skips=count)

    def step(state: Tensors, x: Tensors) -> tuple[Tensors, Tensors]:
        return plain.step(state, x[:count])

    def totalling(state: Tensors, x: Tensors) -> tuple[Tensors, Tensors]:
        new = stage.step(state[:count], x[:count])[0]
        return [*new, *(maths.minimum(y, abs(new[k])) for y, k in zip(state[count:], floats))], ()

    def carrying(state: Tensors, x: Tensors) -> tuple[Tensors, Tensors]:
        total, smallest, stretch = parts(x, count, len(floats))
        new, doubt = plain.step(state, total)[0], as_tensor(False)
        for k, least in zip(floats, smallest):
            small = float(np.finfo(least.dtype).smallest_normal) ** 0.5
            lost = ((least < small) & (state[k] != 0)) | (abs(state[k]) > 1 / small)
            doubt = doubt | totals("bitwise_or", lost | ~maths.isfinite(new[k]), range(lost.ndim))

        def in_order() -> Tensors:
            return walk(step, state, stretch, shape=(_STRETCH,), axis=0).outputs[-len(state) :]

        return [*map(as_tensor, cond(doubt, in_order, lambda: tuple(new)))], state

    firsts = [moveaxis(x, ndim, 0)[0] for x in elements]
    skipped = padding | (positions(ndim + 1, ndim, _STRETCH) == 0)
    ends = walk(totalling, [*firsts, *(abs(firsts[k]) for k in floats)], [*elements, skipped])
    loop = carrying, plain.start, [*ends.outputs, *elements, padding], chunks.outer, stage.axis
    starts, finals = parts(make_loop(*loop).outputs, len(plain.start))
    if not stage.num_running:
        return finals[:count]
    ys, finals = parts(walk(step, starts, [*elements, padding]).outputs, count)
    lasts = [moveaxis(x, stage.axis, 0)[-1, ...] for x in finals[:count]]
    return [*(chunks.joined(y, chunks.axes) for y in ys), *lasts]
