"""`loop_ndim=`: recurrences, scans and reductions whose states and elements are tensors."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from topi.computes import along, maths, modifiers, regrouped
from topi.computes.algebra import CoreAlgebra, CoreFold
from topi.computes.carry import Typed, carry_dtype, settle, split_step
from topi.computes.join import concatenate
from topi.computes.maps import as_tensor, broadcast_shapes, broadcast_to, mapped
from topi.computes.monoid import asked_dtypes, per_component, settled_dtype, spread
from topi.computes.views import expand_dims, reshape, transpose, without
from topi.errors import TraceError, TypeInferenceError
from topi.ir import ranges, sizes, trace
from topi.ir.cores import Tensors, core_loop, core_type, placeholders, stepping
from topi.ir.dtypes import BOOL, FLOAT64, DType, is_float
from topi.ir.scalar import Scalar
from topi.ir.sizes import Shape
from topi.ir.tensor import Map, Tensor
from topi.ir.types import TensorType, as_axes, as_axis
from topi.util import trees

Binop = Callable[[Any, Any], Any]


def _unseen(dtype: DType) -> int:
    """The identity of a reduction that has none, and so is never empty."""
    return 0


def recur(
    step: Binop, initial: Any, data: Any, axis: int, reverse: bool, loop_ndim: int, by: Any
) -> tuple[Any, Any]:
    """`topi.recur` with `loop_ndim`."""
    elements, given = _with_loop_axes(trees.leaves(data), loop_ndim), trees.leaves(initial)
    axis = as_axis(axis, loop_ndim)
    cores = [() if callable(x) else as_tensor(x).shape[loop_ndim - 1 :] for x in given]
    ys = None

    def called(state: Tensors, element: Tensors) -> tuple[Tensors, Tensors]:
        nonlocal ys
        update, ys = split_step(step, initial, state, data, element)
        update = list(map(_same_shape, _tensors(update, "step"), state))
        return update, _tensors(trees.present(ys), "step")

    def tried(types: Sequence[Typed]) -> tuple[list[Scalar], list[Scalar]]:
        state = [
            TensorType(c, dtype, weak=weak and not c) for c, (dtype, weak) in zip(cores, types)
        ]
        with stepping() as scope:
            args = placeholders([*state, *(core_type(x, loop_ndim) for x in elements)], scope)
            update, emit = called(args[: len(state)], args[len(state) :])
        return list(map(_first, update)), list(map(_first, emit))

    start, types, results = settle(given, elements, tried)

    def settled(state: Tensors, element: Tensors) -> tuple[Tensors, Tensors]:
        update, emit = called(state, element)
        return _cast(update, [x.dtype for x in state]), _cast(emit, results)

    if by is not None:
        outputs = _loop_by(settled, start, elements, loop_ndim, axis, bool(reverse), by)
        return None, trees.refilled(ys, outputs)
    outputs = _loop(settled, start, elements, loop_ndim, axis, bool(reverse))
    finals = _cast(outputs[len(results) :], [dtype for dtype, _ in types])
    return trees.unflatten(trees.structure(initial), finals), trees.refilled(ys, outputs)


def scanop(
    data: Any,
    binop: Binop,
    identity: Any,
    axis: int | None,
    dtype: Any,
    exclusive: bool,
    reverse: bool,
    include_initial: bool,
    initial: Any,
    reset: Any,
    loop_ndim: int,
    by: Any = None,
    window: Any = None,
) -> tuple[Any, Any]:
    """The scan and the total of `topi.scanop` with `loop_ndim`. Each series goes in order."""
    structure, count = trees.structure(data), len(trees.leaves(data))
    flags = [] if reset is None else [as_tensor(reset)]
    if flags and (flags[0].dtype != BOOL or flags[0].ndim > loop_ndim):
        raise TypeInferenceError(f"reset: expected bools with the loop axes, got {flags[0].type}")
    flags = [_at_least(x, loop_ndim) for x in flags]
    elements = _with_loop_axes([*trees.leaves(data), *flags], loop_ndim)
    shape, keys, length = modifiers.of_scan(
        _loop_shape(elements, loop_ndim, by, window), axis, by, window
    )
    elements = elements if by is None and window is None else _spread(elements, shape)
    if axis is None:
        elements, loop_ndim = _merged(elements, range(loop_ndim), loop_ndim), 1
    axis = as_axis(axis or 0, loop_ndim)
    shape = broadcast_shapes(*(x.shape[:loop_ndim] for x in elements))
    cores = [x.shape[loop_ndim:] for x in elements[:count]]

    combined = partial(_combined, binop, structure)
    seeds = spread(initial, structure, "initial")
    dtypes, carries = _fold_dtypes(elements[:count], cores, combined, dtype, seeds, structure)
    neutral = _neutral(identity, structure, cores, dtypes, carries)
    start = [_at_least(x, loop_ndim - 1 + x.ndim) for x in neutral]
    if initial is not None:
        seeds = per_component(initial, structure, dtypes, "initial")
        start = [_seed(*parts, loop_ndim) for parts in zip(seeds, cores)]
    algebra, own = CoreAlgebra(combined, len(cores[0])), _cast(_cast(elements, dtypes), carries)
    shown = neutral if initial is None and identity is not _unseen else None
    _note(CoreFold(algebra, _spread(own, shape), shown, axis, bool(reverse)))
    if keys is not None or length is not None:
        order = regrouped.Order(axis, bool(reverse), bool(exclusive), keys, length)
        value = [*own, *elements[count:]]
        start = _spread(
            [*_cast(start, carries), *(_at_least(as_tensor(False), loop_ndim - 1) for _ in flags)],
            without(shape, [axis]),
        )
        algebra = algebra.segmented() if flags else algebra
        scans = regrouped.scan(algebra, value, start, order, initial is not None)[:count]
        if exclusive and flags:
            scans = along.choose(
                elements[count],
                _spread([_at_least(x, loop_ndim + x.ndim) for x in neutral], shape),
                scans,
            )
        return trees.unflatten(structure, _cast(scans, dtypes)), None
    # With no carry-in the first element is taken as it is, and one more state says which that is.
    fresh = [as_tensor(True)] if initial is None else []

    def step(state: Tensors, element: Tensors) -> tuple[Tensors, Tensors]:
        state, first = state[:count], state[count:]
        late = _cast(_cast(element[:count], dtypes), carries)
        update = _cast(combined(state, late), carries)
        for restarts in (*first, *element[count:]):
            update = [maths.where(restarts, *pair) for pair in zip(late, update)]
        if exclusive and flags:
            state = [maths.where(element[count], *pair) for pair in zip(neutral, state)]
        emit = _cast(state if exclusive else update, dtypes)
        return [*update, *(as_tensor(False) for _ in first)], emit

    outputs = _loop(
        step, [*_cast(start, carries), *fresh], elements, loop_ndim, axis, bool(reverse)
    )
    scans, finals = list(outputs[:count]), _cast(outputs[count:], dtypes)
    for k, final in enumerate(finals if include_initial else ()):
        edge = final if exclusive else broadcast_to(maths.cast(start[k], final.dtype), final.shape)
        pieces = (scans[k], expand_dims(edge, axis))
        scans[k] = concatenate(pieces if bool(exclusive) != bool(reverse) else pieces[::-1], axis)
    return trees.unflatten(structure, scans), trees.unflatten(structure, finals)


def reduce(
    data: Any, binop: Binop, identity: Any, axis: Any, dtype: Any, keepdims: bool, loop_ndim: int
) -> Any:
    """`topi.reduce` with `loop_ndim`: the total of a scan over the reduced axes, merged."""
    elements = _with_loop_axes(trees.leaves(data), loop_ndim)
    axes = sorted(as_axes(axis, loop_ndim))
    merged, rest = _merged(elements, axes, loop_ndim), loop_ndim - len(axes)
    if identity is None:
        message = "the reduced axes are empty, and this reduction has no identity"
        trace.require(1, "<=", merged[0].shape[rest], message)
    data = trees.unflatten(trees.structure(data), merged)
    options = (dtype, False, False, False, None, None, rest + 1)
    total = scanop(data, binop, _unseen if identity is None else identity, rest, *options)[1]
    return trees.map_leaves(lambda x: expand_dims(x, axes), total) if keepdims else total


def reduce_by(
    data: Any,
    binop: Binop,
    identity: Any,
    axis: Any,
    dtype: Any,
    keepdims: bool,
    loop_ndim: int,
    by: Any,
    num_groups: Any,
) -> Any:
    """`topi.reduce` with `loop_ndim` and `by`."""
    structure, elements = trees.structure(data), _with_loop_axes(trees.leaves(data), loop_ndim)
    shape = _loop_shape(elements, loop_ndim, by)
    shape, axis, keys, count = modifiers.of_reduction(shape, axis, keepdims, by, num_groups)
    cores, elements = [x.shape[loop_ndim:] for x in elements], _spread(elements, shape)
    if axis is None:
        elements, shape, axis = _merged(elements, range(loop_ndim), loop_ndim), keys.shape, 0
    combined = partial(_combined, binop, structure)
    dtypes, carries = _fold_dtypes(elements, cores, combined, dtype, [None] * len(cores), structure)
    groups = along.replaced(shape, axis, count)
    neutral = _neutral(identity, structure, cores, dtypes, carries)
    start = [broadcast_to(x, (*groups, *x.shape)) for x in neutral]
    value, algebra = _cast(_cast(elements, dtypes), carries), CoreAlgebra(combined, len(cores[0]))
    _note(CoreFold(algebra, value, neutral, axis, False))
    totals = regrouped.reduce(algebra, value, start, axis, keys, seeded=False)
    return trees.unflatten(structure, _cast(totals, dtypes))


def _note(fold: CoreFold) -> None:
    if not trace.current().in_step:
        trace.current().core_folds.append(fold)


def _combined(binop: Binop, structure: trees.Structure, early: Tensors, late: Tensors) -> Tensors:
    if not callable(binop):
        raise TraceError(f"binop: expected a function of two arguments, got {binop!r}")
    result = binop(trees.unflatten(structure, early), trees.unflatten(structure, late))
    if trees.structure(result) != structure:
        came = trees.describe(trees.structure(result))
        raise TraceError(f"binop's result: expected {trees.describe(structure)}, got {came}")
    return list(map(_same_shape, _tensors(trees.leaves(result), "binop"), early))


def _neutral(
    identity: Any,
    structure: trees.Structure,
    cores: Sequence[Shape],
    dtypes: Sequence[DType],
    carries: Sequence[DType],
) -> list[Tensor]:
    values = per_component(identity, structure, dtypes, "identity")
    return _cast(
        _cast([_as_state(*pair, "identity") for pair in zip(values, cores)], dtypes), carries
    )


def _loop_shape(elements: Tensors, loop_ndim: int, *given: Any) -> Shape:
    """The loop axes, broadcast with any keys and lengths."""
    shape = modifiers.widened(broadcast_shapes(*(x.shape[:loop_ndim] for x in elements)), *given)
    if len(shape) > loop_ndim:
        raise TypeInferenceError(f"by and window: expected {loop_ndim} axes at most, got {shape}")
    return shape


def _spread(tensors: Tensors, shape: Shape) -> list[Tensor]:
    """`tensors` with the loop axes `shape` in full."""
    return [broadcast_to(x, (*shape, *x.shape[len(shape) :])) for x in tensors]


def _loop_by(
    step: Any, start: Tensors, elements: Tensors, loop_ndim: int, axis: int, reverse: bool, by: Any
) -> Tensors:
    """What a loop emits that begins again from `start` for each key."""
    shape, count = _loop_shape(elements, loop_ndim, by), len(elements)
    grouping, begins = regrouped.series(modifiers.keys(by, shape, axis), axis, reverse)
    firsts = [expand_dims(_at_least(x, loop_ndim - 1), axis) for x in start]

    def restarting(state: Tensors, element: Tensors) -> Any:
        flag, *own = element[count:]
        return step([maths.where(flag, *pair) for pair in zip(own, state)], element[:count])

    grouped = [*grouping.grouped(_spread(elements, shape)), begins, *firsts]
    return grouping.restored(
        _loop(restarting, start, grouped, loop_ndim, axis, reverse)[: -len(start)]
    )


def _with_loop_axes(values: Sequence[Any], loop_ndim: int) -> list[Tensor]:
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


def _at_least(x: Tensor, ndim: int) -> Tensor:
    """`x` with leading axes of length one, if it has fewer than `ndim`."""
    return expand_dims(x, list(range(ndim - x.ndim))) if x.ndim < ndim else x


def _loop(
    step: Any, start: Tensors, elements: Tensors, loop_ndim: int, axis: int, reverse: bool
) -> Tensors:
    """The outputs of a `CoreLoop`, once the loop axes of its operands have been broadcast."""
    start = [_at_least(x, loop_ndim - 1) for x in start]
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


def _merged(elements: Tensors, axes: Sequence[int], loop_ndim: int) -> list[Tensor]:
    """`elements` with the loop axes `axes` as one, which is the last loop axis."""
    shape = broadcast_shapes(*(x.shape[:loop_ndim] for x in elements))
    kept = [k for k in range(loop_ndim) if k not in axes]
    loop = (*without(shape, axes), sizes.product(shape[k] for k in axes))
    moved = [
        transpose(broadcast_to(x, (*shape, *x.shape[loop_ndim:])), order)
        for x in elements
        for order in [(*kept, *axes, *range(loop_ndim, x.ndim))]
    ]
    return [reshape(x, (*loop, *x.shape[loop_ndim:])) for x in moved]


def _fold_dtypes(
    elements: Tensors,
    cores: Sequence[Shape],
    combined: Callable[[Tensors, Tensors], Tensors],
    dtype: Any,
    seeds: Sequence[Any],
    structure: trees.Structure,
) -> tuple[list[DType], list[DType]]:
    """The dtypes of a scan's results and of its state, by the rules of a scan of scalars."""
    asked = asked_dtypes(dtype, structure)
    dtypes = given = [x.dtype if wanted is None else wanted for x, wanted in zip(elements, asked)]
    while True:
        types = [TensorType(core, carry_dtype(dtype)) for core, dtype in zip(cores, dtypes)]
        with stepping() as scope:
            args = placeholders(types * 2, scope)
            results = combined(args[: len(types)], args[len(types) :])
        wider = [
            now if is_float(given[k]) else settled_dtype(now, _first(x), seeds[k], asked[k])
            for k, (now, x) in enumerate(zip(dtypes, results))
        ]
        if wider == dtypes:
            break
        dtypes = wider
    plain = len(types) == 1 and is_float(dtypes[0]) and _is_plain(results[0], args)
    return dtypes, [FLOAT64] if plain and not trace.current().in_step else [t.dtype for t in types]


def _is_plain(result: Tensor, operands: Tensors) -> bool:
    """Whether `result` is the elementwise sum or product of the two `operands`."""
    own = {x.at(ranges.indices(x.shape)) for x in operands}
    body = result.stage.body if isinstance(result.stage, Map) else None
    return body is not None and body.op in ("add", "multiply") and set(body.args) == own


def _as_state(value: Any, core: Shape, what: str) -> Tensor:
    try:
        return broadcast_to(as_tensor(value), core)
    except (TypeInferenceError, TraceError) as error:
        raise TypeInferenceError(
            f"{what}: expected a number or a tensor of the core shape {core}: {error}"
        ) from None


def _seed(value: Any, core: Shape, loop_ndim: int) -> Tensor:
    """A scan's `initial`, with its core axes in full. They are its last."""
    x = _at_least(as_tensor(value), loop_ndim - 1 + len(core))
    return _as_state(x, (*x.shape[: loop_ndim - 1], *core), "initial")


def _tensors(results: Sequence[Any], what: str) -> list[Tensor]:
    try:
        return [as_tensor(x) for x in results]
    except TraceError as error:
        raise TraceError(f"{what}'s result: {error}") from None


def _same_shape(new: Tensor, old: Tensor) -> Tensor:
    """`new` as the next value of the state `old`."""
    message = f"the state changes shape in a step, from {old.shape} to {new.shape}"
    if new.ndim != old.ndim:
        hint = "" if old.ndim else "; topi.full(shape, value, dtype) makes a starting state"
        raise TypeInferenceError(message + hint)
    for pair in zip(old.shape, new.shape):
        trace.require(pair[0], "==", pair[1], message.replace("{", "{{").replace("}", "}}"))
    return new if sizes.same_shape(new.shape, old.shape) else mapped(old.shape, new.at)


def _first(x: Tensor) -> Scalar:
    """An element of `x`, to stand for its dtype."""
    return x.at((0,) * x.ndim)


def _cast(tensors: Tensors, dtypes: Sequence[DType]) -> list[Tensor]:
    return list(map(maths.cast, tensors, dtypes))
