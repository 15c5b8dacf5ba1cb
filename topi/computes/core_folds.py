"""`scanop` and `reduce` with `loop_ndim`: a `binop` on tensors, as the step of a `CoreLoop`."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import attrs

from topi.computes import along, maths, modifiers, regrouped
from topi.computes.algebra import CoreAlgebra, CoreFold
from topi.computes.associativity import why_in_order
from topi.computes.carry import carry_dtype, split_binop
from topi.computes.cores import (
    as_next,
    as_results,
    at_least,
    cast_each,
    first_element,
    in_full,
    loop_shape,
    looped,
    with_loop_axes,
)
from topi.computes.join import concatenate
from topi.computes.maps import as_tensor, broadcast_shapes, broadcast_to
from topi.computes.monoid import asked_dtypes, per_component, settled_dtype, spread
from topi.computes.views import expand_dims, reshape, transpose, without
from topi.computes.widening import Halves
from topi.errors import TraceError, TypeInferenceError
from topi.ir import ranges, sizes, trace
from topi.ir.cores import Tensors, core_type, placeholders, stepping
from topi.ir.dtypes import BOOL, FLOAT64, DType, is_float
from topi.ir.sizes import Shape
from topi.ir.tensor import Map, Tensor
from topi.ir.types import TensorType, as_axes, as_axis
from topi.util import trees

Binop = Callable[[Any, Any], Any]


def _unseen(dtype: DType) -> int:
    """The identity of a reduction that has none, and so is never empty."""
    return 0


def scanop(
    data: Any,
    binop: Binop,
    identity: Any,
    axis: int | None,
    dtype: Any,
    loop_ndim: int,
    *,
    exclusive: bool = False,
    reverse: bool = False,
    include_initial: bool = False,
    initial: Any = None,
    reset: Any = None,
    by: Any = None,
    window: Any = None,
    associative: bool | None = None,
) -> tuple[Any, Any]:
    """The scan and the total of `topi.scanop` with `loop_ndim`. Each series goes in order."""
    structure, count = trees.structure(data), len(trees.leaves(data))
    flags = [] if reset is None else [as_tensor(reset)]
    if flags and (flags[0].dtype != BOOL or flags[0].ndim > loop_ndim):
        raise TypeInferenceError(f"reset: expected bools with the loop axes, got {flags[0].type}")
    flags = [at_least(x, loop_ndim) for x in flags]
    elements = with_loop_axes([*trees.leaves(data), *flags], loop_ndim)
    shape = loop_shape(elements, loop_ndim)
    keys, length = modifiers.of_scan(shape, axis, by, window)
    elements = elements if by is None and window is None else in_full(elements, shape)
    if axis is None:
        elements, loop_ndim = _merged(elements, range(loop_ndim), loop_ndim), 1
    axis = as_axis(axis or 0, loop_ndim)
    shape = broadcast_shapes(*(x.shape[:loop_ndim] for x in elements))
    cores = [x.shape[loop_ndim:] for x in elements[:count]]

    combined = partial(_combined, binop, structure)
    seeds = spread(initial, structure, "initial")
    dtypes, carries = _fold_dtypes(elements[:count], cores, combined, dtype, seeds, structure)
    neutral = _neutral(identity, structure, cores, dtypes, carries)
    start = [at_least(x, loop_ndim - 1 + x.ndim) for x in neutral]
    if initial is not None:
        seeds = per_component(initial, structure, dtypes, "initial")
        start = [_seed(*parts, loop_ndim) for parts in zip(seeds, cores)]
    algebra, own = (
        CoreAlgebra(combined, len(cores[0])),
        cast_each(cast_each(elements, dtypes), carries),
    )
    shown = neutral if initial is None and identity is not _unseen else None
    _note(CoreFold(algebra, in_full(own, shape), shown, axis, bool(reverse)))
    if keys is not None or length is not None:
        order = regrouped.Order(axis, bool(reverse), bool(exclusive), keys, length)
        if length is not None:
            with stepping() as scope:
                operands = placeholders([core_type(x, loop_ndim) for x in own] * 2, scope)
                update = algebra.binop(operands[:count], operands[count:])
            why = why_in_order(associative, operands, update, in_full(own, shape))
            algebra = attrs.evolve(algebra, why_in_order=why)
        value = [*own, *elements[count:]]
        start = in_full(
            [
                *cast_each(start, carries),
                *(at_least(as_tensor(False), loop_ndim - 1) for _ in flags),
            ],
            without(shape, [axis]),
        )
        algebra = algebra.segmented() if flags else algebra
        scans = regrouped.scan(algebra, value, start, order, initial is not None)[:count]
        if exclusive and flags:
            scans = along.choose(
                elements[count],
                in_full([at_least(x, loop_ndim + x.ndim) for x in neutral], shape),
                scans,
            )
        return trees.unflatten(structure, cast_each(scans, dtypes)), None
    # With no carry-in the first element is taken as it is, and one more state says which that is.
    fresh = [as_tensor(True)] if initial is None else []

    def step(state: Tensors, element: Tensors) -> tuple[Tensors, Tensors]:
        state, first = state[:count], state[count:]
        late = cast_each(cast_each(element[:count], dtypes), carries)
        update = cast_each(combined(state, late), carries)
        for restarts in (*first, *element[count:]):
            update = [maths.where(restarts, *pair) for pair in zip(late, update)]
        if exclusive and flags:
            state = [maths.where(element[count], *pair) for pair in zip(neutral, state)]
        emit = cast_each(state if exclusive else update, dtypes)
        return [*update, *(as_tensor(False) for _ in first)], emit

    outputs = looped(
        step, [*cast_each(start, carries), *fresh], elements, loop_ndim, axis, bool(reverse)
    )
    scans, finals = list(outputs[:count]), cast_each(outputs[count:], dtypes)
    for k, final in enumerate(finals if include_initial else ()):
        edge = final if exclusive else broadcast_to(maths.cast(start[k], final.dtype), final.shape)
        pieces = (scans[k], expand_dims(edge, axis))
        scans[k] = concatenate(pieces if bool(exclusive) != bool(reverse) else pieces[::-1], axis)
    return trees.unflatten(structure, scans), trees.unflatten(structure, finals)


def reduce(
    data: Any, binop: Binop, identity: Any, axis: Any, dtype: Any, keepdims: bool, loop_ndim: int
) -> Any:
    """`topi.reduce` with `loop_ndim`: the total of a scan over the reduced axes, merged."""
    elements = with_loop_axes(trees.leaves(data), loop_ndim)
    axes = sorted(as_axes(axis, loop_ndim))
    merged, rest = _merged(elements, axes, loop_ndim), loop_ndim - len(axes)
    if identity is None:
        message = "the reduced axes are empty, and this reduction has no identity"
        trace.require(1, "<=", merged[0].shape[rest], message)
    data = trees.unflatten(trees.structure(data), merged)
    identity = _unseen if identity is None else identity
    total = scanop(data, binop, identity, rest, dtype, loop_ndim=rest + 1)[1]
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
    structure, elements = trees.structure(data), with_loop_axes(trees.leaves(data), loop_ndim)
    shape = loop_shape(elements, loop_ndim)
    axis, keys, count = modifiers.of_reduction(shape, axis, keepdims, by, num_groups)
    cores, elements = [x.shape[loop_ndim:] for x in elements], in_full(elements, shape)
    if axis is None:
        elements, shape, axis = _merged(elements, range(loop_ndim), loop_ndim), keys.shape, 0
    combined = partial(_combined, binop, structure)
    dtypes, carries = _fold_dtypes(elements, cores, combined, dtype, [None] * len(cores), structure)
    groups = along.replaced(shape, axis, count)
    neutral = _neutral(identity, structure, cores, dtypes, carries)
    start = [broadcast_to(x, (*groups, *x.shape)) for x in neutral]
    value, algebra = (
        cast_each(cast_each(elements, dtypes), carries),
        CoreAlgebra(combined, len(cores[0])),
    )
    _note(CoreFold(algebra, value, neutral, axis, False))
    totals = regrouped.reduce(algebra, value, start, axis, keys, seeded=False)
    return trees.unflatten(structure, cast_each(totals, dtypes))


def _note(fold: CoreFold) -> None:
    if not trace.current().in_step:
        trace.current().core_folds.append(fold)


def _combined(binop: Binop, structure: trees.Structure, early: Tensors, late: Tensors) -> Tensors:
    with Halves().tracing(widens=True):
        results = split_binop(binop, structure, early, late)
    results = as_results(results, "binop")
    return list(map(as_next, results, early))


def _neutral(
    identity: Any,
    structure: trees.Structure,
    cores: Sequence[Shape],
    dtypes: Sequence[DType],
    carries: Sequence[DType],
) -> list[Tensor]:
    values = per_component(identity, structure, dtypes, "identity")
    return cast_each(
        cast_each([_as_state(*pair, "identity") for pair in zip(values, cores)], dtypes), carries
    )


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
    dtypes = [x.dtype if wanted is None else wanted for x, wanted in zip(elements, asked)]
    while True:
        types = [TensorType(core, carry_dtype(dtype)) for core, dtype in zip(cores, dtypes)]
        with stepping() as scope:
            args = placeholders(types * 2, scope)
            results = combined(args[: len(types)], args[len(types) :])
        wider = list(map(settled_dtype, dtypes, map(first_element, results), seeds, asked))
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
    x = at_least(as_tensor(value), loop_ndim - 1 + len(core))
    return _as_state(x, (*x.shape[: loop_ndim - 1], *core), "initial")
