"""`recur` with `loop_ndim`, and what all loops whose states and elements are tensors share."""

from collections.abc import Callable, Sequence
from typing import Any

from topi.computes import maths, modifiers, regrouped
from topi.computes.carry import Typed, carry_dtype, settle, split_step
from topi.computes.maps import as_tensor, broadcast_shapes, broadcast_to, mapped
from topi.computes.views import expand_dims, reshape, without
from topi.computes.widening import Halves
from topi.errors import TypeInferenceError, blaming
from topi.ir import sizes, trace
from topi.ir.cores import Tensors, core_loop, core_type, placeholders, stepping
from topi.ir.dtypes import DType
from topi.ir.scalar import Scalar
from topi.ir.sizes import Shape
from topi.ir.tensor import Tensor
from topi.ir.types import TensorType, as_axis
from topi.util import trees


def recur(
    step: Callable[[Any, Any], Any],
    initial: Any,
    data: Any,
    axis: int,
    reverse: bool,
    loop_ndim: int,
    by: Any,
) -> tuple[Any, Any]:
    """`topi.recur` with `loop_ndim`."""
    elements, given = with_loop_axes(trees.leaves(data), loop_ndim), trees.leaves(initial)
    axis = as_axis(axis, loop_ndim)
    cores = [() if callable(x) else as_tensor(x).shape[loop_ndim - 1 :] for x in given]
    ys, halves = None, Halves()

    def called(state: Tensors, element: Tensors, wide: bool = False) -> tuple[Tensors, Tensors]:
        nonlocal ys
        with halves.tracing(wide):
            update, ys = split_step(step, initial, state, data, element)
        update = list(map(as_next, as_results(update, "step"), state))
        return update, as_results(trees.present(ys), "step")

    def tried(types: Sequence[Typed]) -> tuple[list[Scalar], list[Scalar]]:
        state = [
            TensorType(c, dtype, weak=weak and not c) for c, (dtype, weak) in zip(cores, types)
        ]
        with stepping() as scope:
            args = placeholders([*state, *(core_type(x, loop_ndim) for x in elements)], scope)
            update, emit = called(args[: len(state)], args[len(state) :])
        return list(map(first_element, update)), list(map(first_element, emit))

    start, types, results = settle(given, elements, tried)

    def settled(state: Tensors, element: Tensors) -> tuple[Tensors, Tensors]:
        element = cast_each(element, [carry_dtype(x.dtype) for x in element])
        update, emit = called(state, element, wide=True)
        return cast_each(update, [x.dtype for x in state]), cast_each(emit, results)

    if by is not None:
        outputs = _loop_by(settled, start, elements, loop_ndim, axis, bool(reverse), by)
        return None, trees.refilled(ys, outputs)
    outputs = looped(settled, start, elements, loop_ndim, axis, bool(reverse))
    finals = cast_each(outputs[len(results) :], [dtype for dtype, _ in types])
    return trees.unflatten(trees.structure(initial), finals), trees.refilled(ys, outputs)


def loop_shape(elements: Tensors, loop_ndim: int) -> Shape:
    """The loop axes of `elements`, broadcast together."""
    return broadcast_shapes(*(x.shape[:loop_ndim] for x in elements))


def in_full(tensors: Tensors, shape: Shape) -> list[Tensor]:
    """`tensors` with the loop axes `shape` in full."""
    return [broadcast_to(x, (*shape, *x.shape[len(shape) :])) for x in tensors]


def _loop_by(
    step: Any, start: Tensors, elements: Tensors, loop_ndim: int, axis: int, reverse: bool, by: Any
) -> Tensors:
    """What a loop emits that begins again from `start` for each key."""
    shape, count = loop_shape(elements, loop_ndim), len(elements)
    grouping, begins = regrouped.series(modifiers.keys(by, shape, axis), axis, reverse)
    firsts = [expand_dims(at_least(x, loop_ndim - 1), axis) for x in start]

    def restarting(state: Tensors, element: Tensors) -> Any:
        flag, *own = element[count:]
        return step([maths.where(flag, *pair) for pair in zip(own, state)], element[:count])

    grouped = [*grouping.grouped(in_full(elements, shape)), begins, *firsts]
    return grouping.restored(
        looped(restarting, start, grouped, loop_ndim, axis, reverse)[: -len(start)]
    )


def with_loop_axes(values: Sequence[Any], loop_ndim: int) -> list[Tensor]:
    """Tensors that have the loop axes. A 0-d one is the same everywhere."""
    if type(loop_ndim) is not int or loop_ndim < 1:
        raise TypeInferenceError(f"loop_ndim: expected an int from 1 up, got {loop_ndim!r}")
    tensors = [as_tensor(x) for x in values]
    if not tensors:
        raise TypeInferenceError("data: expected a tensor or a tuple of them, got an empty one")
    for x in tensors:
        if 0 < x.ndim < loop_ndim:
            raise TypeInferenceError(
                f"data: expected {loop_ndim} loop axes, then any core axes, got shape {x.shape}; "
                "an axis of length 1 broadcasts, and a step may close over a tensor"
            )
    return [maths.cast(x if x.ndim else reshape(x, [1] * loop_ndim), x.dtype) for x in tensors]


def at_least(x: Tensor, ndim: int) -> Tensor:
    """`x` with leading axes of length one, if it has fewer than `ndim`."""
    return expand_dims(x, list(range(ndim - x.ndim))) if x.ndim < ndim else x


def looped(
    step: Any, start: Tensors, elements: Tensors, loop_ndim: int, axis: int, reverse: bool
) -> Tensors:
    """The outputs of a `CoreLoop`, once the loop axes of its operands have been broadcast."""
    start = [at_least(x, loop_ndim - 1) for x in start]
    shape = broadcast_shapes(*(x.shape[:loop_ndim] for x in elements))
    try:
        rest = broadcast_shapes(without(shape, [axis]), *(x.shape[: loop_ndim - 1] for x in start))
    except TypeInferenceError as error:
        raise TypeInferenceError(f"initial: its loop axes come first: {error}") from None
    shape = (*rest[:axis], shape[axis], *rest[axis:])

    def fitted(x: Tensor, full: Shape) -> Tensor:
        own = [1 if sizes.same(n, 1) else whole for n, whole in zip(x.shape, full)]
        return broadcast_to(x, (*own, *x.shape[len(full) :]))

    start, elements = [fitted(x, rest) for x in start], [fitted(x, shape) for x in elements]
    return core_loop(step, start, elements, shape, axis, reverse).outputs


def as_results(results: Sequence[Any], what: str) -> list[Tensor]:
    with blaming(f"{what}'s result"):
        return [as_tensor(x) for x in results]


def as_next(new: Tensor, old: Tensor) -> Tensor:
    """`new` as the next value of the state `old`."""
    message = f"the state changes shape in a step, from {old.shape} to {new.shape}"
    if new.ndim != old.ndim:
        hint = "" if old.ndim else "; topi.full(shape, value, dtype) makes a starting state"
        raise TypeInferenceError(message + hint)
    for pair in zip(old.shape, new.shape):
        trace.require(pair[0], "==", pair[1], message.replace("{", "{{").replace("}", "}}"))
    return new if sizes.same_shape(new.shape, old.shape) else mapped(old.shape, new.at)


def first_element(x: Tensor) -> Scalar:
    """An element of `x`, to stand for its dtype."""
    return x.at((0,) * x.ndim)


def cast_each(tensors: Tensors, dtypes: Sequence[DType]) -> list[Tensor]:
    return list(map(maths.cast, tensors, dtypes))
