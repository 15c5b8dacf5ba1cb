"""The sums of products of one chunk of steps, whose writes to the matrix state are delayed.

Within the chunk the state is the decayed first state plus the decayed writes so far. Nothing is
divided, so a gate of 0 is ordinary. In subscripts, t is the step that reads and s the step that
wrote, g and n count the reads and the writes of one step, and k and v are the matrix's axes.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

from topi.autodiff.chunks import scales
from topi.autodiff.chunks.factors import product, running
from topi.autodiff.chunks.scales import MODERATE, NEGLIGIBLE, WRITES, Border, both_ways, power
from topi.computes.elementwise import broadcast_to, maths
from topi.computes.loops.bodies import make_loop
from topi.computes.shapes import moveaxis, positions
from topi.ir import BOOL, Override, Tensor, Tensors, scalar, sizes

Writes = Sequence[tuple[Tensor, Tensor]]  # Each has the axes "nsk" and "nsv".
_INVERSE = 56  # The exponent of the scale of an inverse, whose terms have two products of gates.


class Gates(NamedTuple):
    """A chunk's `gates`, of shape (steps, width), or None if the step has none.

    Their products are scaled by 2 to the power `exponent`.
    Each method takes a moment: 0 is before step t, 1 is after it, and 2 is the end of the chunk.
    """

    gates: Any
    exponent: int = 0

    @property
    def is_wide(self) -> bool:
        return self.gates is not None and not sizes.same(self.gates.shape[1], 1)

    def _products(self, gates: Tensor, moment: int) -> Tensor:
        """The running products of `gates` alone, which two more factors will multiply."""
        start = scalar.TRUE if gates.dtype == BOOL else power(self.exponent, gates)
        least = self.exponent + NEGLIGIBLE - MODERATE
        return running(broadcast_to(start, gates[..., 0, :].shape), gates, least)[moment]

    def since(self, moment: int) -> Tensor | None:
        """The product of the gates since the chunk began, with the axes "tk"."""
        return None if self.gates is None else self._products(self.gates, moment)

    def between(self, moment: int) -> Any:
        """The product of the gates after step s, with the axes "ts". They must not be wide."""
        if self.gates is None:
            return None
        count, one = self.gates.shape[0], scalar.const(1, self.gates.dtype)
        later = maths.where(positions(2, 0, count) > positions(2, 1, count), self.gates, one)
        return self._products(later, moment)

    def pairs(self, moment: int) -> Tensor:
        """As `between`, for wide gates. It has the axes "tsk"."""
        return moveaxis(self._products(self._later(), moment), 1, 0)

    def _later(self) -> Any:
        """The gates after step s, and 1 before it, with the axes "stk"."""
        count = self.gates.shape[0]
        return maths.where(positions(3, 1, count) > positions(3, 0, count), self.gates, 1)

    def times(self, subscripts: str, x: Tensor, products: Tensor | None, more: int = WRITES) -> Any:
        """`x` times `products` of the gates. It and its cotangent have `more` scale, at least."""
        if products is None:
            return x
        flush = partial(scales.flushed, exponent=self.exponent + more + NEGLIGIBLE)
        return both_ways(product(subscripts, both_ways(x, backward=flush), products), flush)

    def decayed(self, x: Tensor, moment: int) -> Any:
        """What step s writes, `x`, times the gates after that step. It has the axes "nstk"."""
        if moment == 2 and not self.is_wide:
            return self.times("nsk,s->nsk", x, self.between(2))
        if self.gates is None:
            return x[:, :, None]
        least = self.exponent + WRITES + NEGLIGIBLE
        return running(x * power(self.exponent, x), self._later(), least)[moment]


class Chunk(NamedTuple):
    """Steps from the matrix `state`, which the gates decay, or reset unless `keep` holds.

    A read is `late` if it comes after the step's own writes. Only `real` steps write.
    Operands and results are within the `border`.
    """

    state: Tensor
    real: Tensor
    border: Border
    rows: Gates
    columns: Gates
    keep: Gates

    def mask(self, late: int) -> Any:
        """Whether a read sees a write, with the axes "gts"."""
        t, s = (positions(3, axis, self.real.shape[0]) for axis in (1, 2))
        sees, kept = (t + late > s) & self.real, self.keep.between(late)
        return sees if kept is None else sees & kept

    def scores(self, x: Tensor, u: Tensor, late: int) -> Any:
        """The product of each read `x` with each write `u`, as that has decayed by then."""
        rows = self.rows
        if rows.is_wide:
            flush = partial(scales.flushed, exponent=rows.exponent + WRITES + NEGLIGIBLE)
            return both_ways(product("gtk,nstk->gtns", x, rows.decayed(u, late)), flush)
        return rows.times("gtns,ts->gtns", product("gtk,nsk->gtns", x, u), rows.between(late))

    def read(self, x: Tensor, late: int, writes: Writes) -> Any:
        """`x @ S` at each step, where S is made of the first state and these `writes`."""
        decayed = self.rows.times("gtk,tk->gtk", x, self.rows.since(late), 0)
        first = product("gtk,kv->gtv", decayed, self.state)
        first = self.columns.times("gtv,tv->gtv", first, self.columns.since(late), 0)
        total = product("gtv,tv->gtv", first, self.keep.since(late))
        for u, w in writes:
            seen = product("gtns,gts->gtns", self.scores(x, u, late), self.mask(late))
            total = total + product("gtns,nstv->gtv", seen, self.columns.decayed(w, late))
        return total

    def solved(self, u: Tensor, w: Tensor, z: Tensor, guard: Tensor, writes: Writes) -> Any:
        """The values `w + z @ S` that are written with `u`, where S has them and the `writes`."""
        mask = self.mask(0) & guard[..., None]
        given = w + maths.where(guard[..., None], self.border.left(self.read(z, 0, writes)), 0)
        scores = product("gtns,gts->gtns", self.scores(z, u, 0), mask)
        inverse = _inverse(scores * power(_INVERSE - self.rows.exponent - WRITES, scores))
        return self.border.entered(_solution(self.border, scores, inverse, given), WRITES)

    def next_state(self, writes: Writes) -> Any:
        """The state after the chunk."""
        rows, columns, keep = (x.since(2) for x in (self.rows, self.columns, self.keep))
        total = product("kv,k,v,k->kv", self.state, rows, columns, keep)
        for u, w in writes:
            u = product("nsk,s->nsk", self.rows.decayed(u, 2), self.keep.between(2))
            total = total + product("nsk,nsv->kv", u, self.columns.decayed(w, 2))
        return total


def _inverse(scores: Tensor) -> Any:
    """The inverse of one minus the strictly causal `scores`, by substitution. Both are scaled."""
    shape, count = scores.shape, scores.shape[1]

    def step(state: Tensors, element: Tensors) -> tuple[Tensors, Tensors]:
        (done,), (row, t) = state, element
        new = scales.flushed(product("gns,nsmr->gmr", row, done), 2 * _INVERSE + NEGLIGIBLE)
        new *= power(-_INVERSE, new)
        return [maths.where(positions(4, 1, count) == t, done + new[:, None], done)], ()

    n, t, m, s = (positions(4, axis, length) for axis, length in enumerate(shape))
    # The smallest normal float is negligible in a score, and keeps each partial sum normal.
    elements = moveaxis(scores + power(-126, scores), 1, 0), positions(1, 0, count)
    identity = maths.cast((n == m) & (t == s), scores.dtype) * power(_INVERSE, scores)
    inverse = make_loop(step, [identity], elements, (count,), 0).output()
    return scales.bounded(inverse, _INVERSE + MODERATE)


def _solution(border: Border, scores: Tensor, inverse: Tensor, given: Tensor) -> Tensor:
    """The solution of `w = given + scores @ w`. Only the scores are within the `border`."""

    def rule(operands: Tensors, results: Tensors, cotangents: Any) -> Any:
        """The gradient, from the transposed system."""
        back = _solution(border, *(x.transpose(2, 3, 0, 1) for x in operands[:2]), *cotangents)
        values = border.entered(results[0], WRITES)
        return [product("gtv,nsv->gtns", border.entered(back), values), None, back]

    values = product("gtns,nsv->gtv", inverse, scales.bounded(given)) * power(-_INVERSE, given)
    return Override.of(rule, (scores, inverse, given), (values,)).output()
