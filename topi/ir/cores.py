"""The loop whose state and elements are tensors. Its step is a small graph of stages of its own."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

import attrs

from topi.errors import TraceError
from topi.ir import graphs, sizes, trace
from topi.ir.sizes import Shape
from topi.ir.stages import Compact, Extern, Measure
from topi.ir.tensor import Map, Stage, Tensor
from topi.ir.types import TensorType
from topi.util.interning import cached_property

Tensors: TypeAlias = Sequence[Tensor]
# From the state and one element to the next state and what is emitted.
StepFunction: TypeAlias = Callable[[Tensors, Tensors], tuple[Tensors, Tensors]]


@contextmanager
def stepping() -> Iterator[object]:
    """Around the tracing of a step. It gives the `scope` for that step's placeholders."""
    record = trace.current()
    outer, record.in_step = record.in_step, True
    try:
        yield object()
    finally:
        record.in_step = outer


@attrs.frozen(eq=False, repr=False)
class Placeholder(Stage):
    """Argument `number` of a step. `scope` is None once the step is part of a `CoreLoop`."""

    number: int
    type: TensorType
    scope: Hashable = None

    def type_of(self, slot: int) -> TensorType:
        return self.type


def placeholders(types: Sequence[TensorType], scope: Hashable = None) -> tuple[Tensor, ...]:
    return tuple(Placeholder.of(k, type_, scope).output() for k, type_ in enumerate(types))


def core_type(x: Tensor, loop_ndim: int) -> TensorType:
    """The type of `x` without its first `loop_ndim` axes."""
    return TensorType(x.shape[loop_ndim:], x.dtype)


@attrs.frozen(eq=False, repr=False)
class CoreLoop(Stage):
    """Walks `axis` of the loop axes `shape` in order. Outputs: `emit` at each step, then the state.

    `elements` have the loop axes and then core axes of their own, and `start` the same without
    `axis`. Each of those loop axes has its length in `shape`, or 1 to broadcast. `captured` tensors
    go whole to every step. `update` and `emit` are computed from the `parameters`, and from nothing
    else outside the step.
    """

    shape: Shape
    axis: int
    reverse: bool
    start: tuple[Tensor, ...]
    elements: tuple[Tensor, ...]
    captured: tuple[Tensor, ...]
    update: tuple[Tensor, ...]
    emit: tuple[Tensor, ...]

    closed = ("update", "emit")

    @cached_property
    def parameters(self) -> tuple[Tensor, ...]:
        """The placeholders for the state, for an element, and for what is captured."""
        types = _core_types(self.start, self.elements, len(self.shape))
        return placeholders([*types, *(x.type for x in self.captured)])

    def step(self, state: Tensors, element: Tensors, captured: Tensors) -> tuple[Tensors, Tensors]:
        """`update` and `emit` on these tensors."""
        values = dict(zip(self.parameters, [*state, *element, *captured]))
        results = graphs.substitute([*self.update, *self.emit], values)
        return results[: len(self.update)], results[len(self.update) :]

    def needed(self, emitted: Sequence[int], finals: Sequence[int]) -> set[int]:
        """The numbers of the `parameters` that some of `emit` and of the final state depend on."""
        found = set(finals)
        pending = [*(self.emit[k] for k in emitted), *(self.update[k] for k in finals)]
        while pending:
            more = {s.number for s in graphs.walk(pending) if isinstance(s, Placeholder)} - found
            pending = [self.update[k] for k in more if k < len(self.update)]
            found |= more
        return found

    @cached_property
    def body(self) -> tuple[Stage, ...]:
        """The stages of the step, and of the steps within it."""
        own = graphs.walk([*self.update, *self.emit])
        return tuple(x for s in own for x in (*(s.body if isinstance(s, CoreLoop) else ()), s))

    @cached_property
    def height(self) -> int:
        """1 if its step has no `CoreLoop`, and else one more than the greatest height there."""
        return 1 + max((s.height for s in self.body if isinstance(s, CoreLoop)), default=0)

    @property
    def final_shape(self) -> Shape:
        return (*self.shape[: self.axis], *self.shape[self.axis + 1 :])

    @property
    def sources(self) -> tuple[Tensor, ...]:
        return (*self.start, *self.elements, *self.captured)

    @cached_property
    def dims(self) -> Shape:
        counts = (sizes.data_size(x) for stage in self.body for x in stage.counts)
        return (*self.shape, *(n for stage in self.body for n in stage.dims), *counts)

    @property
    def num_outputs(self) -> int:
        return len(self.emit) + len(self.update)

    def type_of(self, slot: int) -> TensorType:
        core = (*self.emit, *self.update)[slot]
        shape = self.shape if slot < len(self.emit) else self.final_shape
        return TensorType((*shape, *core.shape), core.dtype)


def _core_types(start: Tensors, elements: Tensors, loop_ndim: int) -> list[TensorType]:
    states = [core_type(x, loop_ndim - 1) for x in start]
    return [*states, *(core_type(x, loop_ndim) for x in elements)]


def core_loop(
    step: StepFunction,
    start: Tensors,
    elements: Tensors,
    shape: Shape,
    axis: int,
    reverse: bool = False,
) -> CoreLoop:
    """The loop of `step`, which keeps the types of the state. What it closes over is captured."""
    earlier = set(trace.current().owners)
    with stepping() as scope:
        given = placeholders(_core_types(start, elements, len(shape)), scope)
        update, emit = step(given[: len(start)], given[len(start) :])
    results, inside = [*update, *emit], {x.stage for x in given}
    outside: list[Any] = list(results)
    for stage in graphs.walk(results, earlier.__contains__):
        named = [] if stage in earlier else graphs.references(stage)
        if not inside.isdisjoint(map(graphs.stage_of, named)):
            _require_fused(stage)
            inside.add(stage)
            outside += named
    captured = tuple(
        x
        for x in dict.fromkeys(outside)
        if isinstance(x, Tensor) and x.stage not in inside and not _is_formula(x.stage)
    )
    operands = [*given, *captured]
    closed = graphs.substitute(
        results,
        dict(zip(operands, placeholders([x.type for x in operands]))),
        lambda stage: stage not in inside,
    )
    return CoreLoop.of(
        shape=shape,
        axis=axis,
        reverse=reverse,
        start=tuple(start),
        elements=tuple(elements),
        captured=captured,
        update=closed[: len(start)],
        emit=closed[len(start) :],
    )


def _is_formula(stage: Stage) -> bool:
    """Whether it is a map of sizes and constants alone, such as zeros or a range."""
    return type(stage) is Map and not stage.reads


def _require_fused(stage: Stage) -> None:
    if isinstance(stage, Compact | Extern | Measure):
        what = "topi.compact" if isinstance(stage, Compact) else "topi.extern, as sorting does"
        what = "a size that depends on data" if isinstance(stage, Measure) else what
        raise TraceError(
            f"a step or binop runs inside one kernel, so it cannot use {what}; "
            "do that before the loop, or after it"
        )
