"""The sums of products of one chunk of steps, whose writes to the matrix state are delayed.

Within the chunk the state is the decayed first state plus the decayed writes so far. Nothing is
divided, so a gate of 0 is ordinary. In subscripts, t is the step that reads and s the step that
wrote, g and n count the reads and the writes of one step, and k and v are the matrix's axes.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from topi.autodiff.chunks.factors import bounded, product, running
from topi.computes.elementwise import broadcast_to, maths
from topi.computes.loops.bodies import make_loop
from topi.computes.shapes import moveaxis, positions
from topi.ir import Override, Tensor, Tensors, scalar, sizes

Writes = Sequence[tuple[Tensor, Tensor]]  # Each has the axes "nsk" and "nsv".


class Gates(NamedTuple):
    """A chunk's `gates`, of shape (steps, width), or None if the step has none.

    Each method takes a moment: 0 is before step t, 1 is after it, and 2 is the end of the chunk.
    Their `growth` is checked at the end alone, so that no other moment waits for earlier chunks.
    """

    gates: Any
    growth: Tensor | None = None

    @property
    def is_wide(self) -> bool:
        return self.gates is not None and not sizes.same(self.gates.shape[1], 1)

    def since(self, moment: int) -> Tensor | None:
        """The product of the gates since the chunk began, with the axes "tk"."""
        if self.gates is None:
            return None
        ones = broadcast_to(scalar.const(1, self.gates.dtype), self.gates.shape[1:])
        total = running(ones, self.gates)[moment]
        return total if moment < 2 or self.growth is None else bounded(total, self.growth)

    def between(self, moment: int) -> Any:
        """The product of the gates after step s, with the axes "ts". They must not be wide."""
        if self.gates is None:
            return None
        count, one = self.gates.shape[0], scalar.const(1, self.gates.dtype)
        later = maths.where(positions(2, 0, count) > positions(2, 1, count), self.gates, one)
        return running(broadcast_to(one, (count,)), later)[moment]

    def decayed(self, x: Tensor, moment: int) -> Any:
        """What step s writes, `x`, times the gates after that step. It has the axes "nstk"."""
        if moment == 2 and not self.is_wide:
            return product("nsk,s->nsk", x, self.between(2))
        if self.gates is None:
            return x[:, :, None]
        count = self.gates.shape[0]
        later = positions(3, 1, count) > positions(3, 0, count)
        return running(x, maths.where(later, self.gates, 1))[moment]


class Chunk(NamedTuple):
    """Steps from the matrix `state`, which the gates decay, or reset unless `keep` holds.

    A read is `late` if it comes after the step's own writes. Only `real` steps write.
    """

    state: Tensor
    real: Tensor
    rows: Gates
    columns: Gates
    keep: Gates

    def mask(self, late: int) -> Any:
        """Whether a read sees a write, with the axes "gts"."""
        t, s = (positions(3, axis, self.real.shape[0]) for axis in (1, 2))
        sees, kept = (t + late > s) & self.real, self.keep.between(late)
        return sees if kept is None else sees & kept

    def scores(self, x: Tensor, u: Tensor, late: int) -> Tensor:
        """The product of each read `x` with each write `u`, as that has decayed by then."""
        if self.rows.is_wide:
            return product("gtk,nstk->gtns", x, self.rows.decayed(u, late))
        return product("gtns,ts->gtns", product("gtk,nsk->gtns", x, u), self.rows.between(late))

    def read(self, x: Tensor, late: int, writes: Writes) -> Any:
        """`x @ S` at each step, where S is made of the first state and these `writes`."""
        first = product("gtk,kv->gtv", product("gtk,tk->gtk", x, self.rows.since(late)), self.state)
        total = product("gtv,tv,tv->gtv", first, self.columns.since(late), self.keep.since(late))
        for u, w in writes:
            seen = product("gtns,gts->gtns", self.scores(x, u, late), self.mask(late))
            total = total + product("gtns,nstv->gtv", seen, self.columns.decayed(w, late))
        return total

    def solved(self, u: Tensor, w: Tensor, z: Tensor, guard: Tensor, writes: Writes) -> Tensor:
        """The values `w + z @ S` that are written with `u`, where S has them and the `writes`."""
        mask = self.mask(0) & guard[..., None]
        given = w + maths.where(guard[..., None], self.read(z, 0, writes), 0)
        scores = product("gtns,gts->gtns", self.scores(z, u, 0), mask)
        inverse = bounded(_inverse(scores))
        values = product("gtns,nsv->gtv", inverse, given)
        return Override.of(_solved_gradient, (scores, given, inverse), (values,)).output()

    def next_state(self, writes: Writes) -> Any:
        """The state after the chunk."""
        rows, columns, keep = (x.since(2) for x in self[2:])
        total = product("kv,k,v,k->kv", self.state, rows, columns, keep)
        for u, w in writes:
            u = product("nsk,s->nsk", self.rows.decayed(u, 2), self.keep.between(2))
            total = total + product("nsk,nsv->kv", u, self.columns.decayed(w, 2))
        return bounded(total)


def _inverse(scores: Tensor) -> Tensor:
    """The inverse of one minus the strictly causal `scores`, by substitution."""
    shape, count = scores.shape, scores.shape[1]

    def step(state: Tensors, element: Tensors) -> tuple[Tensors, Tensors]:
        (done,), (row, t) = state, element
        new = product("gns,nsmr->gmr", row, done)
        return [maths.where(positions(4, 1, count) == t, done + new[:, None], done)], ()

    n, t, m, s = (positions(4, axis, length) for axis, length in enumerate(shape))
    elements = moveaxis(scores, 1, 0), positions(1, 0, count)
    identity = maths.cast((n == m) & (t == s), scores.dtype)
    return make_loop(step, [identity], elements, (count,), 0).output()


def _solved_gradient(operands: Tensors, results: Tensors, cotangents: Any) -> list[Tensor | None]:
    """The gradient of the solution of `w = given + scores @ w`, from the transposed system."""
    back = product("gtns,gtv->nsv", operands[2], *cotangents)
    return [product("gtv,nsv->gtns", back, *results), back, None]
