"""The gradient of a loop that ends early: that of one which skips the steps that were not taken."""

from topi.autodiff.sweep import Cotangents, Sweep, Terms
from topi.computes.control import PAST_MAX_STEPS
from topi.computes.elementwise import maths, zeros
from topi.computes.loops import masked, reduction, remade
from topi.computes.shapes import along, expand_dims
from topi.errors import GradientError
from topi.ir import INT64, Loop, Map, Measure, Stage, Tensor, Tensors, Values, graphs, ranges, sizes
from topi.ir.loops import in_a_step, is_endless

_FEW_STEPS = 8  # Skipping this many costs less than having the host read how many were taken.


def gradient(stage: Loop, cotangents: Cotangents, sweep: Sweep) -> Terms:
    """Yield (input, cotangent) pairs for a loop that has a `finished` flag."""
    axis, length, endless = stage.axis, stage.shape[stage.axis], is_endless(stage.shape)
    ragged = any(not sizes.same(along.unbroadcast(x).shape[axis], 1) for x in stage.elements)
    nested, counts = sweep.in_step or in_a_step(stage.inputs), _steps_taken(stage)
    if endless and not ragged:
        raise GradientError("reverse mode through a while_loop needs its max_steps; pass one")
    if endless and nested:
        raise GradientError(
            "reverse mode cannot go through a ragged reduce_axis within a step, a cond or a "
            "while_loop; use forward mode, or a sum with by= over the rows of the entries"
        )
    # The maps along the axis are made anew, so it is their own inputs that get the cotangents.
    broadcasts = [] if ragged else [x.stage for x in stage.elements]
    behind = graphs.walk(stage.elements, _is_loop) if endless else broadcasts
    maps = [x for x in behind if isinstance(x, Map) and axis < len(x.shape)]
    maps = [x for x in maps if sizes.same(x.shape[axis], length)]
    shorter: dict[Stage, Tensors] = {}
    if endless or not (nested or ragged or ranges.nonnegative(_FEW_STEPS - length)):
        most = reduction.reduce(counts, maths.maximum, 0).at(())
        length = sizes.data_size(Measure.of((), most, None if endless else length).output())
        shorter = {x: x.replace(shape=along.replaced(x.shape, axis, length)).outputs for x in maps}
    past = along.positions(len(stage.shape), axis, length) >= expand_dims(counts, axis)
    shape = along.replaced(stage.shape, axis, length)
    elements = (*graphs.Rewriter(outputs=shorter, is_leaf=_is_loop)(stage.elements), past)
    changes = {"shape": shape, "elements": elements, "finished": None, "skips": len(elements) - 1}
    plain = remade(stage, lambda state, x: stage.step(state, x[:-1]), stage.on_scalars, **changes)
    inputs = (x for part in (stage, *maps) for x in part.inputs if x.stage not in maps)
    return sweep.through(plain.outputs, cotangents, inputs)


def _is_loop(stage: Stage) -> bool:
    return isinstance(stage, Loop)  # An earlier loop keeps its own length, and so do its elements.


def _steps_taken(stage: Loop) -> Tensor:
    """How many steps each series takes. It raises where one does not finish."""

    def step(state: Values, element: Values) -> tuple[Values, Values]:
        return [*stage.step(state[:-1], element)[0], state[-1] + 1], ()

    start = (*stage.start, zeros(stage.final_shape, INT64))
    *finals, counts = masked(remade(stage, step, stage.on_scalars, start=start)).outputs
    assert stage.finished is not None
    checked: Tensor = along.provided(finals[stage.finished], counts, PAST_MAX_STEPS)
    return checked
