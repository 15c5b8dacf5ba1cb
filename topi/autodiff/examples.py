"""The tensors of a graph under `vmap`, each with the axis that its examples lie along."""

from collections.abc import Iterable
from typing import NamedTuple

from topi.autodiff.marks import variable
from topi.computes.elementwise.maps import mapped
from topi.computes.shapes.along import inserted
from topi.computes.shapes.views import transpose, without
from topi.ir import scalar, sizes
from topi.ir.scalar import Scalar, of_size
from topi.ir.sizes import Dim, Shape
from topi.ir.tensor import Tensor


class Batched(NamedTuple):
    """`tensor` holds one example at each position of `axis`."""

    tensor: Tensor
    axis: int


class Examples:
    """Tracks a `vmap` over `size` examples. `known` maps one example's tensors to batched ones.

    A stage takes the batch axis where its operands have it, so nothing is transposed on the way.
    """

    def __init__(self, size: Dim) -> None:
        self.size = size
        self.known: dict[Tensor, Batched] = {}

    def example(self, x: Tensor, axis: int) -> Tensor:
        """Register `x` as batched on `axis`, and return a tensor that stands for one example."""
        shape = without(x.shape, [axis])
        one = variable(mapped(shape, lambda at: x.at(inserted(at, axis, 0), "padded")))
        if not sizes.same(x.shape[axis], self.size):
            x = mapped(inserted(shape, axis, self.size), x.at)
        self.known[one] = Batched(x, axis)
        return one

    def along(self, x: Tensor, axis: int) -> Tensor:
        """Return all examples of `x` stacked on `axis`. An unbatched `x` is repeated."""
        if x not in self.known:
            return mapped(inserted(x.shape, axis, self.size), lambda at: self.read(x, at, axis))
        tensor, own = self.known[x]
        return transpose(tensor, inserted([k for k in range(tensor.ndim) if k != own], axis, own))

    def read(self, x: Tensor, at: Shape, axis: int) -> Scalar:
        """Read `x` at the indices `at`, of which `at[axis]` chooses the example."""
        return self.element(x, of_size(at[axis]), tuple(map(of_size, without(at, [axis]))))

    def element(
        self, x: Tensor, number: Scalar, at: tuple[Scalar, ...], mode: scalar.ReadMode = "unchecked"
    ) -> Scalar:
        if x not in self.known:
            return scalar.with_weak(x.read(at, mode), False)
        tensor, axis = self.known[x]
        return tensor.read(inserted(at, axis, number), mode)

    def axis_of(self, tensors: Iterable[Tensor]) -> int:
        """Return the batch axis of the first of `tensors` that is batched, or 0 if none is."""
        return next((self.known[x].axis for x in tensors if x in self.known), 0)
