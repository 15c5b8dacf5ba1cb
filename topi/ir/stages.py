"""The stages that are not maps. The functions that build them settle every option first."""

from collections.abc import Callable
from typing import Any

import attrs

from topi.errors import BoundsError, OpdefError
from topi.ir import sizes
from topi.ir.dtypes import INT64, DType
from topi.ir.scalar import Scalar
from topi.ir.sizes import Dim, Shape
from topi.ir.tensor import Map, Stage, Tensor
from topi.ir.types import TensorType
from topi.util.interning import cached_property


@attrs.frozen(eq=False, repr=False)
class Loop(Stage):
    """Walks `axes` of `elements`, which share one shape, carrying a tuple of values.

    `start` has the shape without those axes. `update` gives the next state from the "state"
    variables and the "late" variables, which stand for an element. It may read 0-d tensors. Where
    `update` is a binop that may not be regrouped, `why_in_order` gives the reason.
    """

    elements: tuple[Tensor, ...]
    axes: tuple[int, ...]
    reverse: bool
    start: tuple[Tensor, ...]
    update: tuple[Scalar, ...]
    why_in_order: str = attrs.field(default="", kw_only=True)

    @property
    def shape(self) -> Shape:
        return self.elements[0].shape

    @property
    def final_shape(self) -> Shape:
        return self.start[0].shape

    @property
    def sources(self) -> tuple[Tensor, ...]:
        return (*self.elements, *self.start)

    @property
    def formulas(self) -> tuple[Scalar, ...]:
        return self.update

    @property
    def dims(self) -> Shape:
        return self.shape

    @property
    def num_running(self) -> int:
        """How many outputs have a value per element. One final per state component follows them."""
        return self.num_outputs - len(self.start)


@attrs.frozen(eq=False, repr=False)
class Fold(Loop):
    """A loop whose `update` is a binop. Elements and state have the carry's dtypes.

    Outputs are the state cast to `dtypes`. If `seeded`, `start` is a carry-in; if not, it is the
    identity, which is only ever an output. `products` numbers the plain float products.
    """

    dtypes: tuple[DType, ...]
    seeded: bool
    products: tuple[int, ...]

    def type_of(self, slot: int) -> TensorType:
        shape = self.shape if slot < self.num_running else self.final_shape
        return TensorType(shape, self.dtypes[slot % len(self.dtypes)])


@attrs.frozen(eq=False, repr=False)
class Scan(Fold):
    """Along one axis. Outputs: each component's scan, then each component's total.

    The `checked` components are sums of integers, which raise `RangeError` where they would wrap.
    """

    exclusive: bool
    checked: tuple[int, ...] = ()

    @property
    def num_outputs(self) -> int:
        return 2 * len(self.start)


@attrs.frozen(eq=False, repr=False)
class Reduce(Fold):
    """Over ascending `axes`, in row-major order. Outputs: each component's total."""

    @property
    def num_outputs(self) -> int:
        return len(self.start)


@attrs.frozen(eq=False, repr=False)
class Recur(Loop):
    """In order along one axis. Outputs: `emit`, of the variables of `update`, then the state.

    Once the bool component `finished` is true no step changes the state, so the loop may end there.
    """

    emit: tuple[Scalar, ...]
    finished: int | None = None

    @property
    def formulas(self) -> tuple[Scalar, ...]:
        return (*self.update, *self.emit)

    @property
    def num_outputs(self) -> int:
        return len(self.emit) + len(self.start)

    def type_of(self, slot: int) -> TensorType:
        if slot < len(self.emit):
            return TensorType(self.shape, self.emit[slot].dtype)
        return TensorType(self.final_shape, self.start[slot - len(self.emit)].dtype)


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
    def sources(self) -> tuple[Tensor, ...]:
        return (self.mask, *self.columns)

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

    @property
    def sources(self) -> tuple[Tensor, ...]:
        return self.pieces

    @cached_property
    def starts(self) -> Shape:
        """Where along the axis each piece begins."""
        return sizes.running_totals(piece.shape[self.axis] for piece in self.pieces[:-1])

    def type_of(self, slot: int) -> TensorType:
        return TensorType(self.shape, self.pieces[0].dtype)


@attrs.frozen(eq=False, repr=False)
class Extern(Stage):
    """`fn(*operands, *outputs)` on the back end's own arrays."""

    fn: Callable[..., Any]
    operands: tuple[Tensor, ...]
    types: tuple[TensorType, ...]

    @property
    def num_outputs(self) -> int:
        return len(self.types)

    @property
    def sources(self) -> tuple[Tensor, ...]:
        return self.operands

    @property
    def dims(self) -> Shape:
        return tuple(n for type_ in self.types for n in type_.shape)

    def type_of(self, slot: int) -> TensorType:
        return self.types[slot]


@attrs.frozen(eq=False, repr=False)
class MatMul(Extern):
    """An extern that is NumPy's `matmul` of its two operands, and so has a gradient."""


@attrs.frozen(eq=False, repr=False)
class Measure(Map):
    """A 0-d int64 that the host reads, and that later stages use as a size."""


@attrs.frozen(eq=False, repr=False)
class Failure(Map):
    """A tensor that is there to be read out of range, which raises `error(message)`."""

    message: str
    error: type[OpdefError] = BoundsError
