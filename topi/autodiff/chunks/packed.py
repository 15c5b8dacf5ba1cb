"""The chunks of a loop by key. Each key's sequence is padded to whole chunks of its own."""

from collections.abc import Sequence

from topi.autodiff.checkpoints import Chunks
from topi.computes.elementwise import broadcast_to, maths
from topi.computes.expansions.grouping import Grouping
from topi.computes.loops import cumsum, latest, put, totals
from topi.computes.shapes import along, replaced
from topi.ir import Loop, Tensor, ranges, scalar


class Packed(Chunks):
    """A slot is a position in the padded sequences. An empty chunk has the key -1.

    The padding may be as long as the data. For more, a check fails and the call runs step by step.
    """

    def __init__(self, stage: Loop, size: int) -> None:
        grouping, axis, n = Grouping.of(stage), stage.axis, stage.shape[stage.axis]
        begins, count = grouping.begins(), (n + size - 1) // size
        count += ranges.minimum(count, stage.final_shape[axis]) if stage.positional else count
        at = broadcast_to(along.positions(begins.ndim, axis, n), begins.shape)
        places = (at - latest(begins, axis)) % size
        numbers = cumsum(places == 0, axis) - 1
        slots = along.provided(numbers < count, numbers * size + places, "sequences are too short")
        self.slots, series = grouping.restored([slots, cumsum(begins, axis)])
        blank = broadcast_to(scalar.const(-1), replaced(at.shape, axis, count * size))
        self.origins = put(blank, axis, self.slots, at)
        super().__init__(stage.replace(shape=replaced(stage.shape, axis, count * size)), None, size)
        keys = self.split(grouping.keys if stage.positional else series)
        keys = maths.where(self.real([]), keys, -1)
        self.keys = broadcast_to(totals("maximum", keys, [keys.ndim - 1]), self.outer)

    def split(self, x: Tensor) -> Tensor:
        return super().split(along.gather(x, maths.maximum(self.origins, 0), self.axis))

    def joined(self, x: Tensor, axes: Sequence[int]) -> Tensor:
        return along.gather(super().joined(x, axes), self.slots, self.axis, "padded")

    def real(self, axes: Sequence[int], spare: int = 0) -> Tensor:
        return super().split(self.origins >= 0)
