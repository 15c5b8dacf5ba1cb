"""The elements of each key brought side by side, in their order."""

from typing import Any, NamedTuple

from topi.computes import along, maths
from topi.computes.algebra import ScalarAlgebra
from topi.computes.maps import broadcast_to, zeros
from topi.computes.search import searchsorted, stable_order
from topi.computes.views import transpose, without
from topi.ir.cores import Tensors
from topi.ir.dtypes import INT64, highest
from topi.ir.keyed import KeyedReduce, KeyedScan, has_kernels
from topi.ir.scalar import ONE, ZERO
from topi.ir.sizes import Dim
from topi.ir.tensor import Tensor


class Grouping(NamedTuple):
    """Along `axis`, place k gets element `order[k]`, and element k goes to `places[k]`."""

    keys: Tensor
    axis: int
    order: Tensor
    places: Tensor

    @classmethod
    def of(cls, keys: Tensor, axis: int) -> "Grouping":
        """`keys` are int64, and have each loop axis in full or with a length of one."""
        if not has_kernels():
            order = stable_order(keys, axis)
            return cls(keys, axis, order, stable_order(order, axis))
        # A counting sort, in which a group goes by the position of its first element.
        n, ones = keys.shape[axis], broadcast_to(ONE, keys.shape)
        at = broadcast_to(along.positions(keys.ndim, axis, n), keys.shape)
        start = [broadcast_to(x, without(keys.shape, [axis])) for x in (ZERO, highest(INT64))]
        sums = ScalarAlgebra.plain("add", [ones])
        update = (*sums.update, ScalarAlgebra.plain("minimum", start).update[1])
        ranks, heads = KeyedScan.of(
            (ones, at, keys), (axis,), False, tuple(start), update, (), False, False
        ).outputs
        counts = _totals("add", ones, heads, axis, n)
        (ends,) = sums.scan([counts], axis)
        places = along.gather(ends - counts, heads, axis) + (ranks - 1)
        return cls(keys, axis, _totals("add", at, places, axis, n), places)

    def grouped(self, value: Tensors) -> list[Tensor]:
        return [along.gather(x, self.order, self.axis) for x in value]

    def restored(self, value: Tensors) -> list[Tensor]:
        return [along.gather(x, self.places, self.axis) for x in value]

    def begins(self) -> Tensor:
        """Whether each place is the first of its group."""
        (keys,), n = self.grouped([self.keys]), self.keys.shape[self.axis]
        first = along.positions(keys.ndim, self.axis, n) == 0
        result: Tensor = first | (keys != along.part(keys, self.axis, -1, n))
        return result

    def last_places(self, num_groups: Dim) -> Tensor:
        """The last place of each key from 0 up, or -1 for one that no element has."""
        axis, ndim = self.axis, self.keys.ndim
        if has_kernels():
            last: Tensor = _totals("maximum", self.places + 1, self.keys, axis, num_groups) - 1
            return last
        (keys,), groups = self.grouped([self.keys]), along.positions(ndim, axis, num_groups)
        swap = along.replaced([*range(ndim - 1), axis], axis, ndim - 1)
        ends = searchsorted(transpose(keys, swap), transpose(groups, swap), "right")
        last = transpose(ends, swap) - 1
        found = along.gather(keys, last, axis, "padded") == groups
        return maths.where(found, last, -1)  # type: ignore[no-any-return]


def _totals(operation: str, values: Any, keys: Tensor, axis: int, num_groups: Dim) -> Tensor:
    """The int64 `values` of each key under a plain `operation`, from 0."""
    start = zeros(along.replaced(keys.shape, axis, num_groups), INT64)
    update = ScalarAlgebra.plain(operation, [values]).update
    return KeyedReduce.of((values, keys), (axis,), False, (start,), update, (), True).output()
