"""The stages other than maps and loops. The functions that build them settle every option first."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import attrs

from topi.errors import ArgumentError, BoundsError, OpdefError
from topi.ir import ranges, scalar, sizes
from topi.ir.dtypes import INT64
from topi.ir.sizes import Dim, Shape
from topi.ir.tensor import Input, Map, Stage, Tensor
from topi.ir.types import TensorType
from topi.util.interning import cached_property
from topi.util.labels import Coding

Tensors: TypeAlias = tuple[Tensor, ...]
# Maps operands, results and the results' cotangents to a cotangent or None per operand.
# It may leave out the last operands, and a gradient by one of those is then refused.
Rule: TypeAlias = Callable[[Tensors, Tensors, Sequence[Tensor | None]], Sequence[Tensor | None]]


@attrs.frozen(eq=False, repr=False)
class Ordering(Stage):
    """Along `axis`, the positions of the `count` least integer `keys`, in a stable sort's order.

    With no `count`, its output is any order of all the keys that keeps equal ones together and in
    their sequence. A second output is then the place of each key in that order. With `groups`,
    the keys run from -1 up to that number, which shortens a radix sort.
    """

    keys: Tensor
    axis: int
    count: Dim | None
    groups: Dim | None = None

    kind = "least"

    @property
    def num_outputs(self) -> int:
        return 2 if self.count is None else 1

    @property
    def dims(self) -> Shape:
        return (*self.keys.shape, *self.type_of(0).shape)

    def type_of(self, slot: int) -> TensorType:
        shape = list(self.keys.shape)
        shape[self.axis] = shape[self.axis] if self.count is None else self.count
        return TensorType(shape, INT64)


@attrs.frozen(eq=False, repr=False)
class Compact(Stage):
    """The elements of 1-D `columns` where `mask` holds. Outputs: their count, then the columns.

    With a `capacity` the columns have that length, and are undefined from the count on.
    """

    mask: Tensor
    columns: tuple[Tensor, ...]
    capacity: Dim | None

    @property
    def num_outputs(self) -> int:
        return 1 + len(self.columns)

    @property
    def dims(self) -> Shape:
        return (*self.mask.shape, 0 if self.capacity is None else self.capacity)

    @property
    def length(self) -> Dim:
        return sizes.data_size(self.output(0)) if self.capacity is None else self.capacity

    def type_of(self, slot: int) -> TensorType:
        if slot == 0:
            return TensorType((), INT64)
        return TensorType((self.length,), self.columns[slot - 1].dtype)


@attrs.frozen(eq=False, repr=False)
class Concat(Stage):
    """`pieces` of one dtype, end to end along `axis`."""

    pieces: tuple[Tensor, ...]
    axis: int
    shape: Shape

    @cached_property
    def starts(self) -> Shape:
        """Where along the axis each piece begins."""
        return sizes.running_totals(piece.shape[self.axis] for piece in self.pieces[:-1])

    def type_of(self, slot: int) -> TensorType:
        return TensorType(self.shape, self.pieces[0].dtype)


@attrs.frozen(eq=False, repr=False)
class Extern(Stage):
    """A stage that calls `fn(*operands, *outputs)` on the back end's own arrays."""

    fn: Callable[..., Any]
    operands: tuple[Tensor, ...]
    types: tuple[TensorType, ...]

    @property
    def num_outputs(self) -> int:
        return len(self.types)

    def type_of(self, slot: int) -> TensorType:
        return self.types[slot]


@attrs.frozen(eq=False, repr=False)
class MatMul(Extern):
    """An extern that is NumPy's `matmul` of its two operands, and so has a gradient.

    A back end with a kernel for products runs that kernel instead, unless it is `by_library`. If it
    is `guarded`, a term with a zero factor is 0, even if the other factor is infinite or NaN.
    """

    by_library: bool = False
    guarded: bool = False


@attrs.frozen(eq=False, repr=False)
class Measure(Map):
    """A 0-d int64 that the host reads, and that later stages use as a size.

    If it has a `bound`, that size would give the same results, and only take longer.
    """

    bound: Dim | None = None


@attrs.frozen(eq=False, repr=False)
class Coded(Stage):
    """Labels, dates or spans, which `source` holds as integers. No kernel ever sees this stage.

    `by=`, `times=` and `window=` take `source` out of it. Any other use is refused.
    """

    source: Tensor
    coding: Coding

    def type_of(self, slot: int) -> TensorType:
        return attrs.evolve(self.source.type, coding=self.coding)

    def require_numbers(self) -> None:
        raise ArgumentError(self.coding.complaint)


def coded(x: Tensor, coding: Coding | None) -> Tensor:
    """Return `x` marked as integers that stand for what `coding` says, or just `x` if None."""
    return Coded.of(x, coding).output() if coding else x


def input_of(number: int, type_: TensorType) -> Tensor:
    """An `Input` of `type_`, which may have a coding."""
    return coded(Input.of(number, attrs.evolve(type_, coding=None)).output(), type_.coding)


@attrs.frozen(eq=False, repr=False)
class Failure(Map):
    """A tensor that exists only to report errors: a read out of range raises `error(message)`."""

    message: str
    error: type[OpdefError] = BoundsError


@attrs.frozen(eq=False, repr=False)
class Alias(Map):
    """A copy of a tensor that fuses away. `origin` keeps it distinct from equal copies."""

    origin: Any
    slot: int


def alias(x: Tensor, origin: Any, slot: int = 0) -> Tensor:
    """A copy of `x` that is distinct from every copy with another `origin`."""
    positions = tuple(map(scalar.of_size, ranges.indices(x.shape)))
    # Not `x.read`, which would fold a constant, and its readers would then pass the alias by.
    body = scalar.node("read", positions, x.dtype, scalar.Read(x, "unchecked"), x.type.weak)
    return Alias.of(x.shape, body, origin, slot).output()


@attrs.frozen(eq=False, repr=False)
class Override(Stage):
    """A stage that outputs `results`, but whose gradient goes to `operands` through `rule`.

    Lowering sees only plain copies of `results`. Rules that are equal must give the same gradient.
    """

    rule: Rule
    operands: Tensors
    results: Tensors

    @property
    def num_outputs(self) -> int:
        return len(self.results)

    @property
    def sources(self) -> Tensors:
        return self.operands

    def type_of(self, slot: int) -> TensorType:
        return self.results[slot].type

    def output(self, slot: int = 0) -> Tensor:
        return alias(self.results[slot], self, slot)


def handed_on(operands: Tensors, results: Tensors, cotangents: Any) -> Any:
    """The gradient rule that passes each cotangent on unchanged to the matching operand."""
    return cotangents
