"""Reordering elements so that equal keys are adjacent. A place is a position in the new order."""

from typing import NamedTuple

from topi.computes.elementwise import maths
from topi.computes.elementwise.maps import broadcast_to, zeros
from topi.computes.external import argsort
from topi.computes.loops.algebra import Binop, totals
from topi.computes.search import searchsorted
from topi.computes.shapes import along
from topi.computes.shapes.views import expand_dims, transpose, without
from topi.ir import scalar
from topi.ir.dtypes import INT64, highest
from topi.ir.loops import Tensors, Values
from topi.ir.scalar import ONE, ZERO
from topi.ir.sizes import Dim
from topi.ir.stages import Ordering
from topi.ir.tensor import Tensor


class Grouping(NamedTuple):
    """An order that groups `keys`: place k gets element `order[k]`. `places` is the inverse."""

    keys: Tensor
    axis: int
    order: Tensor
    places: Tensor

    @classmethod
    def of(cls, keys: Tensor, axis: int) -> "Grouping":
        """Group by the int64 `keys` along `axis`. Their other loop axes may have length one."""
        return cls(keys, axis, *Ordering.of(keys, axis, None).outputs)

    def grouped(self, value: Tensors) -> list[Tensor]:
        """`value` with the elements of each key side by side."""
        return [along.gather(x, self.order, self.axis) for x in value]

    def restored(self, value: Tensors) -> list[Tensor]:
        """Put the grouped tensors `value` back in the original order of their elements."""
        return [along.gather(x, self.places, self.axis) for x in value]

    def begins(self, reverse: bool = False) -> Tensor:
        """Flag the first place of each group in the grouped order, or the last if `reverse`."""
        (keys,), axis, n = self.grouped([self.keys]), self.axis, self.keys.shape[self.axis]
        first = along.positions(keys.ndim, axis, n) == 0
        found: Tensor = first | (keys != along.part(keys, axis, -1, n))
        return ~along.part(~found, axis, 1, n) if reverse else found

    def lasts(self, value: Tensors, start: Tensors, reverse: bool = False) -> list[Tensor]:
        """`start`, with the last element of each group of the grouped `value` put at its key."""
        keys = maths.where(self.begins(not reverse), *self.grouped([self.keys]), -1)
        last = Binop(lambda early, late: late)
        return [
            last.by_key([x], [old], self.axis, along.trailing(keys, x.ndim))[0]
            for x, old in zip(value, start)
        ]

    def last_places(self, num_groups: Dim, are_sorted: bool) -> Tensor:
        """The last place of each key from 0 up, or -1 for a key that no element has.

        If the groups `are_sorted` this is a search, and otherwise a reduction by key.
        """
        axis, ndim = self.axis, self.keys.ndim
        if not are_sorted:
            last: Tensor = _by_key("maximum", self.places + 1, self.keys, axis, num_groups) - 1
            return last
        (keys,), groups = self.grouped([self.keys]), along.positions(ndim, axis, num_groups)
        swap = along.replaced([*range(ndim - 1), axis], axis, ndim - 1)
        ends = searchsorted(transpose(keys, swap), transpose(groups, swap), "right")
        last = transpose(ends, swap) - 1
        found = along.gather(keys, last, axis, "padded") == groups
        return maths.where(found, last, -1)  # type: ignore[no-any-return]


def by_counting(stage: Ordering) -> Tensors:
    """Compute (order, places) of `stage` by a counting sort, with groups in order of appearance."""
    keys, axis = stage.keys, stage.axis
    n, ones = keys.shape[axis], broadcast_to(ONE, keys.shape)
    at = broadcast_to(along.positions(keys.ndim, axis, n), keys.shape)
    start = [broadcast_to(x, without(keys.shape, [axis])) for x in (ZERO, highest(INT64))]

    def count_and_first(early: Values, late: Values) -> Values:
        return list(map(scalar.make, ("add", "minimum"), early, late))

    ranks, heads = Binop(count_and_first).loop([ones, at], axis, start, keys=keys).outputs
    counts = _by_key("add", ones, heads, axis, n)
    (ends,) = Binop.plain("add").scan([counts], axis)
    places = along.gather(ends - counts, heads, axis) + (ranks - 1)
    return _by_key("add", at, places, axis, n), places


def by_sorting(stage: Ordering, in_step: bool) -> Tensors:
    """Compute the outputs of `stage` by `argsort`, or if `in_step` by comparing all key pairs."""
    sort = _pairwise if in_step else argsort
    order = sort(stage.keys, stage.axis)
    if stage.count is None:
        return order, sort(order, stage.axis)
    return [along.part(order, stage.axis, 0, stage.count, "unchecked")]


def _pairwise(keys: Tensor, axis: int) -> Tensor:
    at = along.positions(keys.ndim, axis, keys.shape[axis])
    (own, other), (here, there) = ([expand_dims(x, axis + k) for k in (1, 0)] for x in (keys, at))
    before = (other < own) | ((other == own) & (there < here))
    places = totals("add", maths.cast(before, INT64), [axis + 1])
    return totals("add", maths.where(expand_dims(places, axis) == here, there, 0), [axis + 1])


def _by_key(operation: str, values: Tensor, keys: Tensor, axis: int, num_groups: Dim) -> Tensor:
    """Reduce the int64 `values` of each key by `operation`, such as "add", starting from 0."""
    start = zeros(along.replaced(keys.shape, axis, num_groups), INT64)
    return Binop.plain(operation).by_key([values], [start], axis, keys)[0]
