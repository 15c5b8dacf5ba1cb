"""The sums of products of one chunk of steps, whose writes to the matrix state are delayed.

Within the chunk the state is the decayed first state plus the decayed writes so far. Nothing is
divided, so a gate of 0 is ordinary, and terms are left out by `where`, so a NaN reaches only the
steps that it reaches in the plain loop. In subscripts, t is the step that reads and s the step that
wrote, g and n count the reads and the writes of one step, and k and v are the matrix's axes.
"""

from collections.abc import Sequence
from functools import reduce
from operator import mul
from typing import Any, NamedTuple

from topi.autodiff.chunks.bounds import bounded
from topi.autodiff.guards import times
from topi.autodiff.scalars import Adjoint
from topi.computes import axes
from topi.computes.elementwise import maths
from topi.computes.elementwise.maps import broadcast_read, broadcast_to
from topi.computes.loops.algebra import totals
from topi.computes.loops.bodies import make_loop
from topi.computes.shapes.along import part, positions
from topi.computes.shapes.views import moveaxis, without
from topi.ir import ranges, scalar, sizes
from topi.ir.dtypes import BOOL
from topi.ir.loops import Tensors, Values
from topi.ir.overrides import Override
from topi.ir.tensor import Tensor

Writes = Sequence[tuple[Tensor, Tensor]]  # Each has the axes "nsk" and "nsv".


def product(subscripts: str, *operands: Tensor | None, multiply: Any = mul) -> Tensor:
    """An `einsum` in one pass, in which a bool operand masks the terms and None counts as 1."""
    *inputs, output = subscripts.replace("->", ",").split(",")
    given = [(own, x) for own, x in zip(inputs, operands) if x is not None]
    long = {c: n for own, x in given for c, n in zip(own, x.shape) if not sizes.same(n, 1)}
    lengths = {c: long.get(c, 1) for c in output} | long
    at = dict(zip(lengths, ranges.indices(tuple(lengths.values()))))
    reads = [broadcast_read(x, tuple(at.get(c, 0) for c in own)) for own, x in given]
    value = reduce(multiply, (x for x in reversed(reads) if x.dtype != BOOL))
    term = Adjoint(value, scalar.all_of(x for x in reads if x.dtype == BOOL)).total
    extents = list(ranges.extents_of(tuple(lengths.values())).items())
    (terms,), over = axes.laid_out(
        [term], *map(dict, (extents[: len(output)], extents[len(output) :]))
    )
    return totals("add", terms, over) if over else terms


class Gates(NamedTuple):
    """Running products of gates: `since` the chunk began, and `between` a write and a read.

    Items 0 and 1 end before and after step t, and item 2 with the chunk. None stands for ones.
    """

    since: Sequence[Tensor | None] = (None,) * 3
    between: Sequence[Tensor | None] = (None,) * 3

    @classmethod
    def of(cls, gates: Tensor) -> "Gates":
        """Multiply up `gates`, of shape (steps, width)."""
        one, count = scalar.const(1, gates.dtype), gates.shape[0]

        def step(state: Values, gate: Values) -> tuple[Values, Values]:
            return [state[0] & gate[0] if gates.dtype == BOOL else state[0] * gate[0]], state

        def running(x: Tensor, axis: int) -> Tensors:
            x = moveaxis(x, 0, axis)
            start = broadcast_to(one, without(x.shape, [axis]))
            products = make_loop(step, [start], [x], x.shape, axis, on_scalars=True).output()
            spans = (0, count), (1, count), (count, 1)
            views = (part(products, axis, first, n, "unchecked") for first, n in spans)
            before, after, last = (moveaxis(x, axis, 0) for x in views)
            return before, after, last[0]

        gates = part(gates, 0, 0, count + 1)
        later = positions(3, 0, count + 1) > positions(3, 1, count)
        # The axis that is walked comes next to the last long one, so that steps lie close together.
        axis = 0 if sizes.same(gates.shape[1], 1) else 1
        return cls(running(gates, 0), running(maths.where(later, gates[:, None], one), axis))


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
        sees, kept = (t + late > s) & self.real, self.keep.between[late]
        return sees if kept is None else sees & kept[..., 0]

    def scores(self, x: Tensor, u: Tensor, late: int) -> Tensor:
        """The product of each read `x` with each write `u`, as that has decayed by then."""
        gates = self.rows.between[late]
        if gates is None or sizes.same(gates.shape[2], 1):
            return product("gtns,tsk->gtns", product("gtk,nsk->gtns", x, u), gates)
        return product("gtk,nsk,tsk->gtns", x, u, gates)

    def read(self, x: Tensor, late: int, writes: Writes) -> Any:
        """`x @ S` at each step, where S is made of the first state and these `writes`."""
        first = product("gtk,kv->gtv", product("gtk,tk->gtk", x, self.rows.since[late]), self.state)
        total = product("gtv,tv,tv->gtv", first, self.columns.since[late], self.keep.since[late])
        for u, w in writes:
            operands = self.scores(x, u, late), w, self.columns.between[late], self.mask(late)
            total = total + product("gtns,nsv,tsv,gts->gtv", *operands)
        return total

    def solved(self, u: Tensor, w: Tensor, z: Tensor, guard: Tensor, writes: Writes) -> Tensor:
        """The values `w + z @ S` that are written with `u`, where S has them and the `writes`."""
        mask, count = self.mask(0) & guard[..., None], z.shape[1]
        given = w + maths.where(guard[..., None], self.read(z, 0, writes), 0)
        scores = self.scores(z, u, 0)
        inverse = bounded(_inverse(scores, mask))
        mask = mask | (positions(3, 1, count) == positions(3, 2, count))
        values = product("gtns,nsv,gts->gtv", inverse, given, mask)
        return Override.of(_solved_gradient, (scores, given, inverse, mask), (values,)).output()

    def next_state(self, writes: Writes) -> Any:
        """The state after the chunk."""
        rows, columns, keep = (x.since[2] for x in self[2:])
        total = product("kv,k,v,k->kv", self.state, rows, columns, keep)
        for pair in writes:
            u, w = (
                product("nsk,sk,sk->nsk", x, gates.between[2], self.keep.between[2])
                for x, gates in zip(pair, (self.rows, self.columns))
            )
            total = total + product("nsk,nsv->kv", u, w)
        return bounded(total)


def _inverse(scores: Tensor, mask: Tensor) -> Tensor:
    """The inverse of one minus the `scores` under a strictly causal `mask`, by substitution."""
    shape, count = scores.shape, scores.shape[1]

    def step(state: Tensors, element: Tensors) -> tuple[Tensors, Tensors]:
        (done,), (row, sees, t) = state, element
        new = product("gns,nsmr,gs->gmr", row, done, sees)
        return [maths.where(positions(4, 1, count) == t, done + new[:, None], done)], ()

    n, t, m, s = (positions(4, axis, length) for axis, length in enumerate(shape))
    elements = moveaxis(scores, 1, 0), moveaxis(mask, 1, 0), positions(1, 0, count)
    identity = maths.cast((n == m) & (t == s), scores.dtype)
    return make_loop(step, [identity], elements, (count,), 0).output()


def _solved_gradient(operands: Tensors, results: Tensors, cotangents: Any) -> list[Tensor | None]:
    """The gradient of the solution of `w = given + scores @ w`, from the transposed system."""
    (_, _, inverse, mask), count = operands, results[0].shape[1]
    back = product("gtns,gtv,gts->nsv", inverse, *cotangents, mask, multiply=times)
    by_scores = product("gtv,nsv->gtns", back, *results, multiply=times)
    earlier = positions(3, 1, count) > positions(3, 2, count)
    return [product("gtns,gts->gtns", by_scores, mask & earlier), back, None, None]
