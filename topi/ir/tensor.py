"""Symbolic tensors, and the stages that every graph has: inputs, constants and maps."""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Iterator
from types import FrameType
from typing import TYPE_CHECKING, Any, Self

import attrs
import numpy as np

from topi.errors import TraceError
from topi.ir import callers, hints, scalar, sizes, trace
from topi.ir.dtypes import DType
from topi.ir.operators import ArrayMethods, Indexer, call
from topi.ir.scalar import Read, ReadMode, Scalar
from topi.ir.sizes import Atom, Shape
from topi.ir.types import TensorType
from topi.util import trees
from topi.util.interning import cached_property, intern

MEMORY: Shape = (2**62,)  # The shape of the flat memory that a strided input is a view of.
MAX_UNROLLED = 1000  # The most steps that a Python loop over a size may take.


class _At(Indexer):
    def __call__(self, positions: Shape, mode: ReadMode = "unchecked") -> Scalar:
        """The tensor's element at polynomial `positions`."""
        return Tensor.read(self._array, tuple(map(scalar.of_size, positions)), mode)


class Tensor(ArrayMethods):
    """Output number `slot` of a `stage`. It has a shape and a dtype, and no data."""

    __slots__ = ("stage", "slot", "type", "shape", "dtype", "ndim", "__weakref__")

    def __init__(self, stage: Stage, slot: int) -> None:
        self.stage, self.slot = stage, slot
        self.type: TensorType = stage.type_of(slot)
        self.shape: Shape = self.type.shape
        self.dtype: DType = self.type.dtype
        self.ndim: int = self.type.ndim

    @property
    def size(self) -> sizes.Dim:
        return sizes.product(self.shape)

    def read(self, positions: tuple[Scalar, ...], mode: ReadMode) -> Scalar:
        """The element at int64 `positions`."""
        stage = self.stage
        stage.require_numbers()
        if not positions and isinstance(stage, Map) and stage.body.op in ("const", "size"):
            return stage.body
        return scalar.node("read", positions, self.dtype, Read(self, mode), self.type.weak)

    @property
    def at(self) -> _At:
        return _At(self)

    def _updated(self, key: Any, values: Any, operation: str | None, mode: str) -> Any:
        return call("update", self, key, values, operation, mode)

    def __getitem__(self, key: Any) -> Any:
        record, line = trace.current(), callers.traced_line()
        counts = record.indexed.setdefault(self, Counter())
        counts[line] += 1
        if record.pinned and counts[line] > MAX_UNROLLED:
            raise TraceError(
                f"a Python loop over a size is unrolled, and {line} takes more than "
                f"{MAX_UNROLLED:,} steps; use a loop such as topi.recur, or whole-array functions"
            )
        return call("getitem", self, key if isinstance(key, tuple) else (key,))

    def _is_shared(self, frame: FrameType) -> bool:
        """Whether, in NumPy, another name in the user's `frame` would see a write to this array."""
        sharers = [x for x in callers.held(frame, Tensor) if _viewed(x) is _viewed(self)]
        return self.ndim > 0 and len(sharers) > 1

    def __len__(self) -> int:
        if not self.shape:
            raise TraceError("a 0-d tensor has no elements to iterate over")
        return operator.index(self.shape[0])

    def __iter__(self) -> Iterator[Any]:
        return (self[k] for k in range(len(self)))

    def __setitem__(self, key: Any, value: Any) -> None:
        raise TraceError(
            "`x[...] = ...` cannot be traced, as tensors are immutable: write "
            "`x = x.at[...].set(...)`, or build a new one with numpy.where or topi.compute"
        )

    if not TYPE_CHECKING:  # A type checker would take it to mean that every attribute exists.

        def __getattr__(self, name):
            raise AttributeError(f"a traced tensor has no attribute {name!r}; {hints.advice(name)}")

    def __repr__(self) -> str:
        return f"<traced {self.type}>"


def _viewed(x: Tensor) -> Tensor:
    """The tensor whose memory `x` would share in NumPy: `x`, unless it is a slice or the like."""
    while type(x.stage) is Map and (body := x.stage.body).op == "read" and body.args:
        if scalar.positions(body) is None:
            break
        x = body.tensor
    return x


@attrs.frozen(eq=False, repr=False)
class Stage:
    """One step of a compute. Make one with `of`: equal stages are then the same object."""

    @classmethod
    def of(cls, *args: Any, **named: Any) -> Self:
        """Return the one shared stage with these fields, and record it in the current trace."""
        made = cls(*args, **named)
        stage = intern((cls, *made.fields.values()), lambda: made)
        record = trace.current()
        record.owners.setdefault(stage, record.label)
        record.made.append(stage)
        return stage

    @property
    def fields(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in self.__attrs_attrs__}

    def require_numbers(self) -> None:
        """Raise if this stage's outputs stand for labels or dates, and not for numbers."""

    def replace(self, **changes: Any) -> Self:
        """Return a stage like this one, with the fields in `changes` replaced."""
        return self.of(**self.fields | changes)

    @property
    def kind(self) -> str:
        """The name that `explain` shows for this kind of stage."""
        return type(self).__name__.lower()

    @property
    def closed(self) -> tuple[str, ...]:
        """The names of the fields that hold a separate graph, such as the body of a loop."""
        return ()

    @property
    def num_outputs(self) -> int:
        return 1

    def type_of(self, slot: int) -> TensorType:
        raise NotImplementedError

    def output(self, slot: int = 0) -> Tensor:
        return intern((Tensor, id(self), slot), lambda: Tensor(self, slot))

    @property
    def outputs(self) -> tuple[Tensor, ...]:
        return tuple(map(self.output, range(self.num_outputs)))

    @cached_property
    def sources(self) -> tuple[Tensor, ...]:
        """The tensors that the stage consumes whole: by default, all those in its fields."""
        return tuple(x for x in trees.leaves([*self.fields.values()]) if isinstance(x, Tensor))

    @property
    def formulas(self) -> tuple[Scalar, ...]:
        """The stage's scalar expressions, which may read further tensors."""
        return ()

    @property
    def dims(self) -> Shape:
        """The sizes whose values must be known before the stage can run."""
        return tuple(n for slot in range(self.num_outputs) for n in self.type_of(slot).shape)

    @cached_property
    def reads(self) -> tuple[Scalar, ...]:
        return tuple(x for x in scalar.walk(self.formulas) if x.op == "read")

    @cached_property
    def references(self) -> tuple[Tensor | Stage, ...]:
        """The tensors and stages that the fields refer to, except in a loop's graph."""
        parts = trees.leaves([x for name, x in self.fields.items() if name not in self.closed])
        named = (x for x in parts if isinstance(x, Tensor | Stage))
        return (*named, *(x.tensor for x in self.reads))

    @cached_property
    def size_names(self) -> tuple[Atom, ...]:
        """The named and the data-dependent sizes that the stage mentions."""
        mentioned = [*self.dims, *(x.dim for x in scalar.walk(self.formulas) if x.op == "size")]
        atoms: set[Atom] = set().union(*map(sizes.leaves, mentioned))
        return tuple(a for a in sorted(atoms, key=lambda a: a.serial) if a.op in ("name", "data"))

    @cached_property
    def counts(self) -> tuple[Tensor, ...]:
        """The tensors that hold the data-dependent sizes that the stage mentions."""
        return tuple(atom.label for atom in self.size_names if atom.op == "data")

    @property
    def inputs(self) -> tuple[Tensor, ...]:
        """Every tensor that the stage depends on directly."""
        return (*self.sources, *(x.tensor for x in self.reads), *self.counts)


@attrs.frozen(eq=False, repr=False)
class Input(Stage):
    """The caller's array number `number`."""

    number: int
    type: TensorType

    def type_of(self, slot: int) -> TensorType:
        return self.type


@attrs.frozen(eq=False, repr=False)
class Constant(Stage):
    """A C-contiguous array that nobody writes."""

    array: np.ndarray[Any, Any]

    def type_of(self, slot: int) -> TensorType:
        return TensorType(self.array.shape, self.array.dtype)


@attrs.frozen(eq=False, repr=False)
class Map(Stage):
    """Each element is `body`, in which `sizes.index(k)` is the position on axis k."""

    shape: Shape
    body: Scalar

    def type_of(self, slot: int) -> TensorType:
        return TensorType(self.shape, self.body.dtype, weak=self.body.weak and not self.shape)

    @property
    def formulas(self) -> tuple[Scalar, ...]:
        return (self.body,)
