"""Reductions that pick one of their elements whole, as `argmax` does."""

import numpy as np

from topi.cpu.kernels.frame import Frame, Values
from topi.cpu.kernels.loops import roots_of, sweep
from topi.cpu.kernels.tasks import Range
from topi.cpu.kernels.tiles import Tile
from topi.cpu.llvm.builder import INT32, Value, Variable, Variables
from topi.ir import scalar
from topi.ir.dtypes import INT64
from topi.ir.scalar import Scalar
from topi.lowering.kernels import LENGTH, ScanKernel, variables


def keeps_early(kernel: ScanKernel) -> Scalar | None:
    """If `combine` picks one operand whole, return the condition for the left one. Else None."""
    pairs = list(zip(variables("state", kernel.start), variables("late", kernel.start)))
    if not all(x.op == "where" and x.args[0] is kernel.combine[0].args[0] for x in kernel.combine):
        return None
    condition = kernel.combine[0].args[0]
    for order, keeps in ((1, condition), (-1, scalar.make("bitwise_not", condition))):
        branches = (x.args[1:][::order] for x in kernel.combine)
        if all(a is early and b is late for (a, b), (early, late) in zip(branches, pairs)):
            return keeps
    return None


class Pick(Tile):
    """Each lane keeps its own best element, and where that was. The tile's is the best of those.

    An associative `combine` that picks an operand ranks the elements, and breaks each tie by order.
    So the lanes' best may meet in any grouping, if the earlier of two is always on the left.
    """

    def fold(self, row: Frame, part: Range) -> Values:
        kernel, b, keeps = self.kernel, self.b, keeps_early(self.kernel)
        assert keeps is not None
        state, late = variables("state", kernel.start), variables("late", kernel.start)
        compared = [k for k in range(len(state)) if {state[k].var, late[k].var} & keeps.free]
        keys = [kernel.elements[k] for k in compared]
        # A position as wide as the keys is blended under the same mask.
        index: np.dtype[np.integer] = INT64 if any(x.dtype.itemsize == 8 for x in keys) else INT32
        outside = row.at({})
        outside.hoist([keeps])

        def better(early: Values, later: Values, real: Value | None = None) -> Values:
            """Pick, lane by lane, between `early` and `later`: each is keys, then a position."""
            known = [*zip((state[k] for k in compared), early)]
            known += zip((late[k] for k in compared), later)
            keep = outside.at(known).value(keeps)
            return self.monoid.choose(keep if real is None else keep | ~real, early, later)

        # Picking between an element and itself changes nothing, so every lane starts at the first.
        first = [*row.at({LENGTH: part[0]}).values(keys), b.const(0, index)]
        held = Variables(x.spread(self.width) for x in first)
        places = Variable(b.iota(self.width, index))

        def body(lanes: Frame) -> None:
            held.set(better(held.get(), [*lanes.vectors(keys), places.get()], lanes.mask))
            places.set(places.get() + self.width)
            lanes.store(kernel.stores)

        sweep(row, LENGTH, part, self.width, [*keys, *roots_of(kernel.stores)], body)
        best: Values = held.get()
        while best[0].lanes > 1:
            low, high = zip(*(x.halves() for x in best))
            ordered = low[-1] < high[-1]
            choose = self.monoid.choose
            best = better(choose(ordered, low, high), choose(ordered, high, low))
        return row.at({LENGTH: part[0] + best[-1].astype(INT64)}).values(kernel.elements)
