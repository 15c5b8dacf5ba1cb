"""The stages of `by=`, `window=` and `topk`, which only the CPU has kernels for.

On another target each is composed of plain stages, and is kept only to give them its gradient.
"""

import attrs

from topi.ir import trace
from topi.ir.dtypes import INT64
from topi.ir.scalar import Scalar
from topi.ir.sizes import Dim, Shape
from topi.ir.stages import Loop
from topi.ir.tensor import Stage, Tensor
from topi.ir.types import TensorType


def has_kernels() -> bool:
    """Whether the trace may keep these stages: it is for the CPU or for types, and in no step."""
    record = trace.current()
    only_for_types = record.kind is None and type(record) is trace.Trace
    return (record.kind == "cpu" or only_for_types) and not record.in_step


@attrs.frozen(eq=False, repr=False)
class Regrouped(Loop):
    """A loop along one axis whose series are not the rows. Its outputs have the state's dtypes.

    Where it has keys or lengths, they are the last of its `elements`, in int64.
    """

    @property
    def axis(self) -> int:
        return self.axes[0]

    @property
    def num_outputs(self) -> int:
        return len(self.start)

    @property
    def num_running(self) -> int:
        return self.num_outputs

    def type_of(self, slot: int) -> TensorType:
        return TensorType(self.shape, self.start[slot].dtype)


@attrs.frozen(eq=False, repr=False)
class KeyedScan(Regrouped):
    """A `Scan` of the elements of each key. Outputs: each component's scan."""

    products: tuple[int, ...]
    seeded: bool
    exclusive: bool


@attrs.frozen(eq=False, repr=False)
class KeyedRecur(Regrouped):
    """A `Recur` over the elements of each key. Outputs: `emit`."""

    emit: tuple[Scalar, ...]

    @property
    def formulas(self) -> tuple[Scalar, ...]:
        return (*self.update, *self.emit)

    @property
    def num_outputs(self) -> int:
        return len(self.emit)

    def type_of(self, slot: int) -> TensorType:
        return TensorType(self.shape, self.emit[slot].dtype)


@attrs.frozen(eq=False, repr=False)
class KeyedReduce(Regrouped):
    """A `Reduce` of the elements of each key. Outputs: each component's totals.

    `start` and the totals have the axis too, with a place for each group. An element whose key is
    no such place is dropped.
    """

    products: tuple[int, ...]
    seeded: bool

    @property
    def dims(self) -> Shape:
        return (*self.shape, *self.final_shape)

    @property
    def num_running(self) -> int:
        return 0

    def type_of(self, slot: int) -> TensorType:
        return TensorType(self.final_shape, self.start[slot].dtype)


@attrs.frozen(eq=False, repr=False)
class Window(Regrouped):
    """The total of the last `length` elements, which is at least 1, at each position.

    If `exclusive` they are those before it, and the first result is `start`, the identity. With a
    `length` of None each element has its own, and no target has a kernel.
    """

    products: tuple[int, ...]
    exclusive: bool
    length: Dim | None

    @property
    def dims(self) -> Shape:
        return (*self.shape, 1 if self.length is None else self.length)


@attrs.frozen(eq=False, repr=False)
class Least(Stage):
    """The positions of the `count` least integer `keys` along `axis`, in a stable sort's order."""

    keys: Tensor
    axis: int
    count: Dim

    @property
    def sources(self) -> tuple[Tensor, ...]:
        return (self.keys,)

    @property
    def dims(self) -> Shape:
        return (*self.keys.shape, self.count)

    def type_of(self, slot: int) -> TensorType:
        shape = self.keys.shape
        return TensorType((*shape[: self.axis], self.count, *shape[self.axis + 1 :]), INT64)
