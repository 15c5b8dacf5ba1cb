"""The one loop stage. Every scan, reduction and recurrence of scalars or tensors is a `Loop`."""

from collections.abc import Hashable, Sequence
from typing import Any, TypeAlias

import attrs

from topi.ir import graphs, ranges, scalar, sizes
from topi.ir.dtypes import DType
from topi.ir.scalar import Scalar, variables
from topi.ir.sizes import Dim, Shape
from topi.ir.tensor import Map, Stage, Tensor
from topi.ir.types import TensorType
from topi.util.interning import cached_property

Tensors: TypeAlias = Sequence[Tensor]
Values: TypeAlias = Sequence[Any]  # The components of a state: all tensors, or all scalars.

DESCENDING = "times: expected finite times that ascend, with no NaN; sort the rows by time"
# The length of the axis of a loop that only its `finished` flag ends. Nothing so long is stored.
ENDLESS = 2**60


@attrs.frozen(eq=False, repr=False)
class Placeholder(Stage):
    """Stands for argument `number` of a loop's body. `scope` keeps bodies being traced apart."""

    number: int
    type: TensorType
    scope: Hashable = None

    def type_of(self, slot: int) -> TensorType:
        return self.type


def placeholders(types: Sequence[TensorType], scope: Hashable = None) -> tuple[Tensor, ...]:
    """One placeholder of each type."""
    return tuple(Placeholder.of(k, type_, scope).output() for k, type_ in enumerate(types))


def core_type(x: Tensor, loop_ndim: int) -> TensorType:
    """The type of `x` without its first `loop_ndim` axes."""
    return TensorType(x.shape[loop_ndim:], x.dtype)


@attrs.frozen
class Combine:
    """Marks a loop as a fold: its body is a binop, and its elements have the types of its state.

    Args:
        dtypes: The dtypes that the results are rounded to.
        seeded: Whether `start` is a carry-in. If not, it is the identity, which is only an output.
        running: Whether it is a scan, with a result for each element, or else a reduction.
        exclusive: Whether a scan leaves each element out of its own result.
        products: The components that are plain products of floats.
        widened: The components that are plain sums, carried in float64 only to be more accurate.
        checked: The components that are sums of integers, and raise `RangeError` if they wrap.
        distinct: In a seeded reduction by key, whether no series has one position twice.
    """

    dtypes: tuple[DType, ...]
    seeded: bool
    running: bool = True
    exclusive: bool = False
    products: tuple[int, ...] = ()
    widened: tuple[int, ...] = ()
    checked: tuple[int, ...] = ()
    distinct: bool = False


@attrs.frozen(eq=False, repr=False, kw_only=True)
class Loop(Stage):
    """Walks `axes` of the loop axes `shape` in row-major order, and carries a state.

    Its outputs are the results that have a value for each element, and then the final state. A scan
    or a recurrence with a window, or with keys that are not `positional`, has no final state.

    The body is a graph of stages that computes `update` and `emit` from the `parameters`. A body of
    0-d tensors is stored with its maps inlined: `update` and `emit` are then formulas of the
    "state" and "late" variables, which read what the body closes over, and nothing is `captured`.

    Args:
        start: The first state. It has the `final_shape`, and then core axes of its own.
        elements: They have the loop axes, and then core axes of their own. In a recurrence with a
            graph for its body, a loop axis of `start` or `elements` may have length 1 to broadcast.
        captured: The tensors that go whole to every step.
        keys: int64 in the loop's shape. The elements of each key are a series of their own.
        positional: Whether each key is a position on the axis, which `start` then has too. Any
            other key drops its element, whose results mean nothing. True in a reduction by key.
        window: How many elements each result of a scan takes in. It is a size, a 0-d tensor, or a
            tensor in the loop's shape, and is at least 1.
        times: int64 or float64 in the loop's shape. They must be finite, and ascend along the walk
            within each key. `window` then has their dtype and shape and is constant along the axis.
            It is the greatest difference from an element's own time that its result takes in. An
            exclusive window leaves out every element of that very time.
        finished: A 0-d bool component of the state. Once it is true the loop takes no more steps.
            Such a loop emits nothing.
        skips: A 0-d bool element. Where it is true the step is not taken: the state stays, and
            zeros are emitted. Formulas spell out both flags with `where`, and a graph does not.
        why_in_order: Why the binop may not be regrouped, or "" if it may.
        chunked: How many steps of another loop each step stands for, in its chunked form. Else 0.
    """

    shape: Shape
    axes: tuple[int, ...]
    reverse: bool = False
    start: tuple[Tensor, ...]
    elements: tuple[Tensor, ...]
    captured: tuple[Tensor, ...] = ()
    update: tuple[Any, ...]
    emit: tuple[Any, ...] = ()
    combine: Combine | None = None
    keys: Tensor | None = None
    positional: bool = False
    window: Dim | Tensor | None = None
    times: Tensor | None = None
    finished: int | None = None
    skips: int | None = None
    why_in_order: str = ""
    chunked: int = 0

    @property
    def axis(self) -> int:
        """The axis that is walked, for a loop that walks only one."""
        return self.axes[0]

    @property
    def on_scalars(self) -> bool:
        """Whether the body is stored as formulas."""
        return isinstance(self.update[0], Scalar)

    @property
    def is_reduction(self) -> bool:
        return self.combine is not None and not self.combine.running

    @property
    def is_update(self) -> bool:
        """Whether this is a reduction by key that is best done by changing a copy of `start`.

        A plain sum from zero is no update, as threads can total parts of it side by side.
        """
        combine, first = self.combine, self.start[0].stage
        if not (combine and combine.seeded and self.positional and self.kind == "keyed reduce"):
            return False
        merges = all(self.operations) and isinstance(first, Map) and first.body.op == "const"
        rounds = combine.dtypes != tuple(x.dtype for x in self.start)
        return combine.distinct or not (merges or rounds or len(self.start) > 1)

    @property
    def is_regrouped(self) -> bool:
        """Whether the loop has keys or a window, so that its series are not whole rows."""
        return self.keys is not None or self.window is not None

    @property
    def flags(self) -> list[int]:
        """The numbers, among the `parameters`, of `finished` and `skips`."""
        skips = None if self.skips is None else len(self.start) + self.skips
        return [k for k in (self.finished, skips) if k is not None]

    @property
    def kind(self) -> str:
        """The loop's name in `explain`, such as "keyed scan". This also picks its kernel."""
        if not self.on_scalars:
            return "core loop"
        name = "recur" if self.combine is None else "scan" if self.combine.running else "reduce"
        name = name if self.window is None else "window"
        return name if self.keys is None else f"keyed {name}"

    @property
    def closed(self) -> tuple[str, ...]:
        return () if self.on_scalars else ("update", "emit")

    @cached_property
    def final_shape(self) -> Shape:
        """The loop axes of `start` and of the final state."""
        if self.positional:
            return self.start[0].shape[: len(self.shape)]
        return tuple(n for k, n in enumerate(self.shape) if k not in self.axes)

    @property
    def num_running(self) -> int:
        """How many outputs have a value for each element."""
        return len(self.emit) if self.combine is None else len(self.start) * self.combine.running

    @property
    def num_outputs(self) -> int:
        has_final = self.positional or not self.is_regrouped
        return self.num_running + len(self.start) * has_final

    def type_of(self, slot: int) -> TensorType:
        shape = self.shape if slot < self.num_running else self.final_shape
        if self.combine is None:
            core = (*self.emit, *self.update)[slot]
            return TensorType((*shape, *core.shape), core.dtype)
        k = slot % len(self.start)
        return TensorType((*shape, *self.update[k].shape), self.combine.dtypes[k])

    @property
    def modifiers(self) -> tuple[Tensor, ...]:
        """The keys, the window and the times, where they are tensors."""
        return tuple(x for x in (self.keys, self.window, self.times) if isinstance(x, Tensor))

    @property
    def sources(self) -> tuple[Tensor, ...]:
        if self.on_scalars:
            return (*self.elements, *self.modifiers, *self.start)
        return (*self.start, *self.elements, *self.captured, *self.modifiers)

    @property
    def formulas(self) -> tuple[Scalar, ...]:
        return (*self.update, *self.emit) if self.on_scalars else ()

    @cached_property
    def dims(self) -> Shape:
        groups = self.final_shape if self.positional else ()
        window = () if isinstance(self.window, Tensor | None) else (self.window,)
        inner = (sizes.of_atom(atom) for stage in self.body for atom in stage.size_names)
        return (*self.shape, *groups, *window, *(n for x in self.body for n in x.dims), *inner)

    @cached_property
    def parameters(self) -> tuple[Tensor, ...]:
        """The placeholders for the state, for an element, and for what is captured."""
        state = (core_type(x, len(self.final_shape)) for x in self.start)
        element = (core_type(x, len(self.shape)) for x in self.elements)
        return placeholders([*state, *element, *(x.type for x in self.captured)])

    def recombined(self, **changes: Any) -> "Loop":
        """This fold, with `changes` to the fields of its `Combine`."""
        assert self.combine
        return self.replace(combine=attrs.evolve(self.combine, **changes))

    def step(
        self, state: Values, element: Values, captured: Tensors | None = None
    ) -> tuple[Values, Values]:
        """Apply the body to `state` and `element`, and return (next state, emitted values).

        A body of formulas takes scalars as well as tensors.
        """
        if self.on_scalars:
            given = [x if isinstance(x, Scalar) else x.at(()) for x in (*state, *element)]
            early, late = given[: len(state)], given[len(state) :]
            found: Values = scalar.applied(self.formulas, state=early, late=late)
            if isinstance(state[0], Tensor):
                found = [Map.of((), x).output() for x in found]
        else:
            operands = *state, *element, *(self.captured if captured is None else captured)
            values = dict(zip(self.parameters, operands))
            found = graphs.substitute([*self.update, *self.emit], values)
        return found[: len(self.update)], found[len(self.update) :]

    def needed(self, emitted: Sequence[int], finals: Sequence[int]) -> set[int]:
        """Number the `parameters` that the outputs `emitted` and final states `finals` use."""
        found = set(finals)
        pending = [*(self.emit[k] for k in emitted), *(self.update[k] for k in finals)]
        pending += [self.parameters[k] for k in self.flags]
        while pending:
            more = {s.number for s in graphs.walk(pending) if isinstance(s, Placeholder)} - found
            pending = [self.update[k] for k in more if k < len(self.update)]
            found |= more
        return found

    @cached_property
    def body(self) -> tuple[Stage, ...]:
        """The stages of the body, and of the bodies within it."""
        own = () if self.on_scalars else graphs.walk([*self.update, *self.emit])
        return tuple(x for s in own for x in (*(s.body if isinstance(s, Loop) else ()), s))

    @cached_property
    def height(self) -> int:
        """How deep loops of tensors nest here, this one included. 0 for a body of formulas."""
        inner = (s.height for s in self.body if isinstance(s, Loop))
        return 0 if self.on_scalars else 1 + max(inner, default=0)

    @cached_property
    def operations(self) -> tuple[str | None, ...]:
        """For each state component, the op such as "add" that is its whole binop, or None."""
        given = (*variables("state", self.start), *variables("late", self.start))
        operands = given if self.on_scalars else self.parameters
        return tuple(map(plain_operation, self.update, operands, operands[len(self.start) :]))


def plain_operation(result: Any, early: Any, late: Any) -> str | None:
    """Return the commutative op, such as "add", if `result` is `op(early, late)`, else None."""
    if isinstance(result, Tensor):
        at = ranges.indices(result.shape)
        result, early, late = getattr(result.stage, "body", None), early.at(at), late.at(at)
    plain = isinstance(result, Scalar) and result.op in scalar.COMMUTATIVE
    return result.op if plain and set(result.args) == {early, late} else None


def is_endless(shape: Shape) -> bool:
    return any(sizes.same(n, ENDLESS) for n in shape)


def in_a_step(tensors: Tensors) -> bool:
    """Whether some of `tensors` depend on the state or element of a step that is being traced."""
    return any(isinstance(stage, Placeholder) for stage in graphs.walk(tensors))


def has_core_kernel(stage: Stage) -> bool:
    """Whether `stage` is a loop whose body is a graph, and so becomes a `CoreKernel`."""
    return isinstance(stage, Loop) and not stage.on_scalars


def has_formulas(stage: Stage) -> bool:
    """Whether `stage` is a loop whose body is formulas, into whose kernel maps can fuse."""
    return isinstance(stage, Loop) and stage.on_scalars
