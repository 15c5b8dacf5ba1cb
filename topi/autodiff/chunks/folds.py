"""A long scan or reduction of a few series, cut along time into stretches.

The stretches are separate series, so they run side by side. A short loop over their totals gives
each stretch its first state. A scan of scalars has kernels that do all this along a row.
"""

import numpy as np

from topi.autodiff.steps import parts, total_size
from topi.computes.control import cond
from topi.computes.elementwise import as_tensor, maths
from topi.computes.expansions.loops import as_recurrence
from topi.computes.loops.algebra import Binop, totals
from topi.computes.loops.associativity import NOT_YET, counterexample
from topi.computes.loops.bodies import Step, make_loop
from topi.computes.loops.carry import cast_each
from topi.computes.shapes import moveaxis, part, replaced, reshape
from topi.computes.shapes.assembly import concatenate
from topi.ir import Concat, Loop, MatMul, Tensors, scalar, sizes, trace
from topi.ir.assumptions import at_most, holds
from topi.ir.semantics import TRANSCENDENTAL

_STRETCH = 1000  # Steps. With a power of two, the stretches would share their cache sets.
_SHORTEST = 32 * _STRETCH
_TINY = 16  # The most elements of a state for which a CPU puts a series in each vector lane.
_SCANNED_BYTES = 72  # A larger state takes longer to move in and out of lanes than they save.
_FEW = 8  # More series than this fill vectors and threads as they are.
# The least `scalar.cost` of a binop, and the most bytes of a step's states, for which rows pay.
_ROWS_PAY = (24, 32), (9, 8)
_BY_LIBRARY = TRANSCENDENTAL - {"exp", "expm1", "log", "log1p", "logaddexp", "tanh"}  # In float64.


def in_stretches(stage: Loop, forced: bool) -> Tensors | None:
    """The outputs of the fold `stage`, regrouped along time, if that is legal and pays."""
    record = trace.current()
    if stage.why_in_order not in ("", NOT_YET) or len(stage.axes) != 1:
        return None
    if stage.on_scalars:
        return None if forced or record.on_gpu or stage.why_in_order else _as_rows(stage)
    n = stage.shape[stage.axis]
    if not (holds(1, "<=", n) if forced else _pays(stage) and _is_long(stage)):
        return None
    assert stage.combine
    probed = Binop.of(stage).loop(stage.elements, ()), stage.start * stage.combine.seeded
    if why := stage.why_in_order and counterexample(*probed):
        record.note(f"it runs in order, as {why}")
        return None
    record.note(f"it is regrouped in stretches of {_STRETCH} steps")
    return cast_each(_regrouped(stage), [x.dtype for x in stage.outputs])


def _is_long(stage: Loop) -> bool:
    n = stage.shape[stage.axis]  # `at_most` alone would take a bound for a size from data.
    return at_most(_SHORTEST, n) and holds(_SHORTEST, "<=", n)


def _pays(stage: Loop) -> bool:
    """Whether stretches are faster for a fold of tensors, though a scan does twice the work."""
    series, on_gpu = sizes.product(stage.final_shape), trace.current().on_gpu
    if on_gpu or at_most(_TINY + 1, total_size(stage.update)):
        return (on_gpu or not stage.num_running) and at_most(series, _FEW)
    # A tiny state gains only if its step has a sum, which is slow unless each lane has a series.
    nbytes = sum(x.size * x.dtype.itemsize for x in stage.update) if stage.num_running else 0
    sums = any(isinstance(x, Loop | MatMul) for x in stage.body)
    return sums and at_most(nbytes, _SCANNED_BYTES) and at_most(series, 1)


def _as_rows(stage: Loop) -> Tensors | None:
    """Transpose a costly scan down a few columns. The lanes and threads of a CPU share a row."""
    assert stage.combine
    nodes, axis = [x for x in scalar.walk(stage.update) if x.free], stage.axis
    most = next((n for cost, n in _ROWS_PAY if scalar.cost_of(nodes) >= cost), 0)
    in_vectors = not any(x.op in _BY_LIBRARY and x.dtype.itemsize == 8 for x in nodes)
    if not (most and in_vectors and stage.num_running) or stage.combine.products:
        return None
    nbytes = sizes.product(stage.final_shape) * sum(x.dtype.itemsize for x in stage.start)
    columns = sizes.product(stage.shape[axis + 1 :])
    if not (at_most(2, columns) and at_most(nbytes, most) and _is_long(stage)):
        return None
    trace.current().note("its columns are scanned as rows")
    rows = tuple(moveaxis(x, axis, -1) for x in stage.elements)
    loop = stage.replace(shape=rows[0].shape, axes=(len(stage.shape) - 1,), elements=rows)
    ys, finals = parts(loop.outputs, stage.num_running)
    return [*(moveaxis(y, -1, axis) for y in ys), *finals]


def _regrouped(stage: Loop) -> Tensors:
    """Total each stretch, carry the state over the totals, and walk each stretch from its state.

    Where a total may have left the range of its floats, the state is carried through that stretch
    element by element. `topi/computes/loops/overflow.py` explains the like test for scalars.
    What is left after the whole stretches runs in order, as padding would mask every access.
    """
    plain, count, axis, back = as_recurrence(stage), len(stage.start), stage.axis, stage.reverse
    n, floats = stage.shape[axis], [k for k, x in enumerate(stage.start) if x.dtype.kind == "f"]
    number, size = (sizes.floordiv(n, _STRETCH), _STRETCH) if at_most(_STRETCH, n) else (1, n)
    in_lanes = not trace.current().on_gpu and at_most(total_size(stage.update), _TINY)

    def walk(step: Step, state: Tensors, x: Tensors, along: int) -> list[Tensors]:
        """Return what `step` emits along that axis of `x`, and the final state."""

        def gathering(state: Tensors, x: Tensors) -> tuple[Tensors, Tensors]:
            """Copy each element into the lanes first. A product would gather it for each use."""
            return step(state, [Concat((y,), 0, y.shape).output() if y.ndim else y for y in x])

        shape = x[0].shape[: x[0].ndim - stage.update[0].ndim]
        body = gathering if in_lanes and along > axis else step
        loop = make_loop(body, state, x, shape, along, reverse=back)
        return parts(loop.outputs, len(loop.emit))

    def totalling(state: Tensors, x: Tensors) -> tuple[Tensors, Tensors]:
        new = stage.step(state[:count], x)[0]
        return [*new, *(maths.minimum(y, abs(new[k])) for y, k in zip(state[count:], floats))], ()

    def carrying(state: Tensors, x: Tensors) -> tuple[Tensors, Tensors]:
        total, smallest, stretch = parts(x, count, len(floats))
        new, doubt = plain.step(state, total)[0], as_tensor(False)
        for k, least in zip(floats, smallest):
            small = float(np.finfo(least.dtype).smallest_normal) ** 0.5
            lost = ((least < small) & (state[k] != 0)) | (abs(state[k]) > 1 / small)
            doubt = doubt | totals("bitwise_or", lost | ~maths.isfinite(new[k]), range(lost.ndim))

        def in_order() -> Tensors:
            return tuple(walk(plain.step, state, stretch, 0)[1])

        return [*map(as_tensor, cond(doubt, in_order, lambda: tuple(new)))], state

    whole = [part(x, axis, 0, number * size, "unchecked") for x in plain.elements]
    rest = [part(x, axis, number * size, n - number * size, "unchecked") for x in plain.elements]
    stretches = [reshape(x, replaced(x.shape, axis, number, size)) for x in whole]
    tails, state = walk(plain.step, plain.start, rest, axis) if back else ((), plain.start)
    firsts = [moveaxis(x, axis + 1, 0)[-back, ...] for x in stretches]
    others = [part(x, axis + 1, 1 - back, size - 1, "unchecked") for x in stretches]
    ends = walk(totalling, [*firsts, *(abs(firsts[k]) for k in floats)], others, axis + 1)[1]
    inside = [moveaxis(x, axis + 1, len(stage.shape)) for x in stretches]
    starts, state = walk(carrying, state, [*ends, *inside], axis)
    ys, finals = walk(plain.step, starts, stretches, axis + 1)
    state = [moveaxis(x, axis, 0)[back - 1, ...] for x in finals] if ys else state
    tails, state = (tails, state) if back else walk(plain.step, state, rest, axis)
    ys = [concatenate([reshape(y, x.shape), z], axis) for x, y, z in zip(whole, ys, tails)]
    return [*ys, *state[:count]]
