"""A long scan or reduction of a few series, cut along time into stretches.

The stretches are separate series, so they run side by side. A short loop over their totals gives
each stretch its first state. Along a row, a scan of scalars has kernels that do all this.
"""

import numpy as np

from topi.autodiff.steps import parts, total_size
from topi.computes.control import cond
from topi.computes.elementwise import as_tensor, maths
from topi.computes.expansions.loops import as_recurrence
from topi.computes.loops import Binop, Step, cast_each, make_loop, remade, totals
from topi.computes.loops.associativity import NOT_YET, counterexample
from topi.computes.loops.overflow import gates_of, watched_components
from topi.computes.shapes import concatenate, moveaxis, part, replaced, reshape
from topi.ir import Concat, Loop, Map, MatMul, Tensors, Values, ranges, scalar, sizes, trace
from topi.ir.assumptions import at_most, holds
from topi.ir.semantics import TRANSCENDENTAL

_STRETCH = 1000  # Steps. With a power of two, the stretches would share their cache sets.
_SHORTEST = 32 * _STRETCH
_TINY = 16  # The most elements of a state for which a CPU puts a series in each vector lane.
_SCANNED_BYTES = 72  # A larger state takes longer to move in and out of lanes than they save.
_FEW = 8  # More series than this fill vectors and threads as they are.
# For a fold down columns: the least `scalar.cost` of the binop and of its work on the state, and
# the most bytes of a step's states, with which stretches pay.
_COLUMNS_PAY = (24, 24, 128), (24, 0, 32), (9, 0, 8)
_BY_LIBRARY = TRANSCENDENTAL - {"exp", "expm1", "log", "log1p", "logaddexp", "tanh"}  # In float64.


def in_stretches(stage: Loop, forced: bool) -> Tensors | None:
    """The outputs of the fold `stage`, regrouped along time, if that is legal and pays."""
    assert stage.combine
    record, pays = trace.current(), _pays_down_columns if stage.on_scalars else _pays
    if stage.why_in_order not in ("", NOT_YET) or len(stage.axes) != 1:
        return None
    if stage.on_scalars and (record.on_gpu or not _has_rows(stage)):
        return None
    if not (holds(1, "<=", stage.shape[stage.axis]) if forced else pays(stage) and _is_long(stage)):
        return None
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


def _has_rows(stage: Loop) -> bool:
    """Whether a fold of scalars runs down columns, and needs no check of its own kernels."""
    assert stage.combine
    plain = not (stage.combine.products or stage.combine.checked or stage.why_in_order)
    return plain and at_most(2, sizes.product(stage.shape[stage.axis + 1 :]))


def _pays_down_columns(stage: Loop) -> bool:
    """Whether a fold of scalars is costly, and would wait for each step or leave lanes empty."""
    nodes = [x for x in scalar.walk(stage.update) if x.free]
    chain = [x for x in nodes if any(label.role == "state" for label in x.free)]
    total, waited = scalar.cost_of(nodes), scalar.cost_of(chain)
    most = next((n for cost, own, n in _COLUMNS_PAY if total >= cost and waited >= own), 0)
    in_vectors = not any(x.op in _BY_LIBRARY and x.dtype.itemsize == 8 for x in nodes)
    nbytes = sizes.product(stage.final_shape) * sum(x.dtype.itemsize for x in stage.start)
    return most > 0 and in_vectors and at_most(nbytes, most)


def _of_rows(stage: Loop) -> Loop:
    """A fold of scalars down some columns, as a fold of tensors that are whole rows."""
    row = stage.shape[stage.axis + 1 :]

    def step(*operands: Values) -> tuple[Values, Values]:
        early, late = ([x.at(ranges.indices(row)) for x in some] for some in operands)
        return [Map.of(row, x).output() for x in stage.step(early, late)[0]], ()

    return remade(stage, step, shape=stage.shape[: stage.axis + 1])


def _regrouped(stage: Loop) -> Tensors:
    """Total each stretch, carry the state over the totals, and walk each stretch from its state.

    Where a total may have left the range of its floats, the state is carried through that stretch
    element by element. `topi/computes/loops/overflow.py` explains the like test for scalars.
    What is left after the whole stretches runs in order, as padding would mask every access.
    """
    assert stage.combine
    watched = floats = [k for k, x in enumerate(stage.start) if x.dtype.kind == "f"]
    if stage.on_scalars:
        if not gates_of(stage.update):
            floats, watched = [], [*watched_components(stage.update, stage.combine.widened)]
        stage = _of_rows(stage)
    plain, count, axis, back = as_recurrence(stage), len(stage.start), stage.axis, stage.reverse
    n = stage.shape[axis]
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
        lost = [~maths.isfinite(new[k]) for k in watched]
        for k, least in zip(floats, smallest):
            small = float(np.finfo(least.dtype).smallest_normal) ** 0.5
            lost.append(((least < small) & (state[k] != 0)) | (abs(state[k]) > 1 / small))
        for flags in lost:
            doubt = doubt | totals("bitwise_or", flags, range(flags.ndim))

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
