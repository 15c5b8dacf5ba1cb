"""A loop that keeps only the work on its state, and does the rest for all of its steps at once."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from topi.autodiff.batching import Batch
from topi.autodiff.marks import producer
from topi.computes.loops.bodies import Step, in_full, make_loop
from topi.computes.shapes.views import expand_dims
from topi.ir import Map, Shape, Stage, Tensor, Tensors, core_type, graphs, placeholders, sizes
from topi.lowering.reuse import is_outer
from topi.util import postorder


def dependents(results: Tensors, sources: Iterable[Tensor], through: type = Stage) -> set[Stage]:
    """The stages of `sources`, and the stages of the class `through` that depend on those."""
    found = {x.stage for x in sources}
    for stage in graphs.walk(results):
        given = map(graphs.stage_of, stage.references)
        if isinstance(stage, through) and not found.isdisjoint(given):
            found.add(stage)
    return found


def hoisted(
    step: Step, start: Tensors, elements: Tensors, shape: Shape, axis: int, **fields: Any
) -> list[Tensor]:
    """Compute the outputs of `make_loop(...)` with the smallest loop, or none if there is no state.

    What does not depend on the state is batched before the loop, and what the next state does not
    depend on is batched after it.
    """
    types = [core_type(x, len(shape) - 1) for x in start]
    given = placeholders([*types, *(core_type(x, len(shape)) for x in elements)], object())
    state, values = given[: len(start)], dict(zip(given[len(start) :], elements))
    update, emit = step(state, given[len(start) :])
    moving, varying = dependents(update, state), dependents(update, values)
    feeds = _nearest(update, lambda x: x.stage not in moving and not is_outer(x))
    feeds = [x for x in feeds if x.stage in varying]
    shown = _nearest(emit, lambda x: x.stage in moving and type(producer(x)) is not Map)

    def inner(own: Tensors, fed: Tensors) -> tuple[Tensors, Tensors]:
        found = graphs.substitute([*update, *shown], dict(zip([*state, *feeds], [*own, *fed])))
        return found[: len(update)], found[len(update) :]

    outputs: Tensors = ()
    if start:
        fed = _each(feeds, values, shape)
        outputs = make_loop(inner, start, fed, shape, axis, **fields).outputs
    emitted = _each(emit, values | dict(zip(shown, outputs)), shape)
    return [*in_full(emitted, shape), *outputs[len(shown) :]]


def _nearest(results: Tensors, test: Callable[[Tensor], bool]) -> list[Tensor]:
    """The first tensors that pass `test` on the ways back from `results`."""

    def behind(x: Any) -> Iterable[Any]:
        return () if isinstance(x, Tensor) and test(x) else graphs.stage_of(x).references

    return [x for x in postorder(results, behind) if isinstance(x, Tensor) and test(x)]


def _each(results: Tensors, values: Mapping[Tensor, Tensor], shape: Shape) -> Tensors:
    """Compute `results` for each position in `shape`, where `values` have those leading axes."""
    if not shape:
        return graphs.substitute(results, values)
    batch = Batch(shape[0])
    shared = {key: x[0, ...] for key, x in values.items() if sizes.same(x.shape[0], 1)}
    examples = shared | {key: batch.example(x, 0) for key, x in values.items() if key not in shared}
    found = _each(results, examples, shape[1:])
    batch.rewrite(found)
    return [batch.along(x, 0) if x in batch.known else expand_dims(x, 0) for x in found]
