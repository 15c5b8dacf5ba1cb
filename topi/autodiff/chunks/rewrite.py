"""A recurrence with a matrix state, as a loop whose steps are chunks of the original steps."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from topi.autodiff.checkpoints import Chunks
from topi.autodiff.chunks.algebra import Chunk, Gates, Writes
from topi.autodiff.chunks.factors import product
from topi.autodiff.chunks.hoisting import hoisted
from topi.autodiff.chunks.moves import Moves
from topi.autodiff.chunks.scales import GATES, MODERATE, WRITES, Border, both_ways, bounded, scaling
from topi.autodiff.steps import parts
from topi.computes.elementwise import maths, zeros
from topi.computes.loops import make_loop, totals
from topi.computes.shapes import choose, inserted, moveaxis, positions, replaced, reshape, stack
from topi.ir import Tensor, Tensors, graphs, sizes

Known = Mapping[Tensor, Tensor]  # For tensors of the original step, their values along a chunk.
_AROUND = Border(2 * WRITES)  # Between chunks the matrix state keeps the scale of a write.


def split(chunks: Chunks, sources: Tensors) -> Tensors:
    """Cut the elements among a loop's `sources` into chunks."""
    start, elements, captured = parts(sources, len(chunks.stage.start), len(chunks.stage.elements))
    return [*start, *map(chunks.split, elements), *captured]


def in_chunks(moves: Moves, chunks: Chunks, sources: Tensors) -> Tensors:
    """The outputs of a loop that makes these `moves`. Its elements and `ys` are `split`."""
    stage, count = chunks.stage, len(chunks.stage.start)
    given, end = dict(zip(stage.parameters, sources)), count + len(stage.elements)

    def turned(states: Tensors, checked: Callable[[Tensor], Tensor]) -> Tensors:
        """`states`, with the matrix `checked`, and the axis that reads sum over as its rows."""
        matrix = moveaxis(checked(states[moves.matrix]), moves.axis - 2, -2)
        return replaced(states, moves.matrix, matrix)

    def step(state: Tensors, chunk: Tensors) -> tuple[Tensors, Tensors]:
        first, elements = dict(zip(stage.parameters, state)), stage.parameters[count:end]
        values, real = dict(zip(elements, chunk)), chunk[len(elements)]
        return _Step(moves, given | first, values, real).run()

    real, skips = chunks.real([stage.axis]), None
    elements = [*sources[count:end], real]
    if stage.skips is not None or stage.keys is not None:
        real, skips = real if stage.skips is None else real & ~elements[stage.skips], len(elements)
        elements[-1:] = real, ~totals("bitwise_or", real, [real.ndim - 1])
    start = turned(sources[:count], partial(_AROUND.entered, exponent=_AROUND.total))
    loop = step, start, elements, chunks.outer, stage.axis
    fields: Any = {"keys": chunks.keys, "positional": stage.positional, "skips": skips}
    outputs = make_loop(*loop, chunked=chunks.inner[0], **fields).outputs
    ys, finals = parts(outputs, len(stage.emit))
    return [*ys, *(finals and turned(finals, _AROUND.left))]


class _Step:
    """One chunk of `elements`. `first` has the states before it, and what the loop captures."""

    def __init__(self, moves: Moves, first: Known, elements: Known, real: Tensor) -> None:
        self.moves, self.first, self.real, self.size = moves, first, real, real.shape[0]
        self.elements, self.finals = {real: real, **elements}, dict[Tensor, Tensor]()
        for needed in moves.early:  # With a loop for each, least work stays within loops.
            small = [x for x in needed if x not in self.finals]
            found = self._walk(small, small, self.elements)
            self.elements.update(zip(small, found))
            self.finals.update(zip(small, found[len(small) :]))
        self.small = [x for x in moves.update if x not in self.finals]
        writes = (x for write in moves.writes for x in (write if moves.linear else write[:1]))
        early = [x for x in (*moves.gates, *moves.reads.values(), *writes) if x is not None]
        self.known = dict(zip(early, self._walk(early, [], self.elements)))
        self.lift = GATES if moves.decays else 0
        self.border = Border(self.lift + _AROUND.total)
        # The state and its cotangent are checked as they leave, which saves a pass over each.
        state = both_ways(first[moves.state], backward=scaling(-self.lift, MODERATE))
        self.chunk = Chunk(state, real, self.border, *map(self._gates, moves.gates))

    def _gates(self, x: Tensor | None) -> Gates:
        """The gates `x`. Rows and columns share the scale, and their growth is bounded too."""
        gates = None if x is None else self._padded(self.known[x], True)
        if gates is None or gates.dtype.kind != "f":
            return Gates(gates)
        growth = totals("multiply", maths.maximum(abs(gates), 1), [0])
        gates = both_ways(bounded(gates, size=growth), backward=scaling(-self.border.total))
        return Gates(gates, GATES // len(self.moves.decays))

    def _padded(self, x: Tensor, fill: bool = False) -> Tensor:
        """`x`, whose first axis counts the steps, with 0 or 1 at the steps that are not real."""
        return choose(self.real, [x], [maths.cast(fill, x.dtype)])[0]

    def _factor(self, x: Tensor, exponent: int | None) -> Any:
        """The known `x`, or 0 if its step is not real. With an `exponent`, it is `entered`."""
        x = self._padded(self.known[x])
        return x if exponent is None else self.border.entered(x, exponent)

    def run(self) -> tuple[Tensors, Tensors]:
        """The states after the chunk, and what its steps emit, which is 0 unless they are real."""
        writes, outputs = self._by_products() if self.moves.linear else self._by_steps()
        count, lowered = len(self.moves.emit), scaling(-self.lift, MODERATE + _AROUND.total)
        matrix = both_ways(self.chunk.next_state(writes), lowered)
        finals = self.finals | dict(zip(self.small, outputs[count:]))
        states = inserted([finals[x] for x in self.moves.update], self.moves.matrix, matrix)
        return states, [*map(self._padded, outputs[:count])]

    def _one(self, results: Tensors, small: Tensors, values: Known) -> tuple[Tensors, Tensors]:
        """Compute the next `small` states and the `results` of one step that has these `values`."""
        wanted = [self.real, *(self.moves.update[x] for x in small), *results]
        real, *found = graphs.substitute(wanted, {**self.first, **values})
        update = [maths.where(real, new, values[x]) for new, x in zip(found, small)]
        return update, found[len(small) :]

    def _walk(self, results: Tensors, small: Tensors, values: Known) -> Tensors:
        """Compute `results` at each step of the chunk, and then the last `small` states."""

        def step(state: Tensors, element: Tensors) -> tuple[Tensors, Tensors]:
            return self._one(results, small, dict(zip([*small, *values], [*state, *element])))

        return hoisted(step, [self.first[x] for x in small], [*values.values()], (self.size,), 0)

    def _stacked(self, tensors: Sequence[Tensor], exponent: int | None = WRITES) -> Tensor:
        own = [self._factor(x, exponent) for x in tensors]
        return stack(own) if len(own) > 1 else own[0][None]

    def _queries(self, x: Tensor) -> Tensor:
        """The values of `x`, whose last axis is that of the matrix's rows, with the axes "gtk"."""
        shape = self.size, sizes.product(x.shape[:-1]), x.shape[-1]
        return moveaxis(reshape(self._factor(x, 0), shape), 1, 0)

    def _by_products(self) -> tuple[Writes, Tensors]:
        """The writes and the outputs, if the writes are linear in the reads."""
        moves, writes, values = self.moves, [], dict(self.elements)
        if plain := [x for x in moves.writes if len(x) == 2]:
            u, w = map(self._stacked, zip(*plain))
            writes.append((u, w))
        if fed := [x for x in moves.writes if len(x) > 2]:
            u, w, z, guard = map(self._stacked, zip(*fed), (WRITES, None, 0, None))
            writes.append((u, self.chunk.solved(u, w, z, guard, writes)))
        for result, x in moves.reads.items():
            found = self.chunk.read(self._queries(x), result in moves.late, writes)
            found = moveaxis(self.border.left(found), 1, 0)
            values[result] = reshape(found, (self.size, *result.shape))
        return writes, self._walk(moves.emit, self.small, values)

    def _by_steps(self) -> tuple[Writes, Tensors]:
        """The writes and the outputs, from a small loop whose state is what it has written."""
        moves, chunk, small, count = self.moves, self.chunk, self.small, self.size
        u, gates = self._stacked([x[0] for x in moves.writes]), None
        if chunk.columns.gates is not None:
            gates = chunk.columns.pairs(0)
        queries = map(self._queries, moves.reads.values())
        known = [y for x in queries for y in (chunk.read(x, 0, ()), chunk.scores(x, u, 0))]
        own = [positions(1, 0, count), *(moveaxis(x, 1, 0) for x in (chunk.mask(0), *known))]
        results = [*moves.emit, stack([x[1] for x in moves.writes])]

        def step(state: Tensors, element: Tensors) -> tuple[Tensors, Tensors]:
            (written, *states), (t, mask, *rest) = state, element[len(self.elements) :]
            values = dict(zip([*small, *self.elements], [*states, *element]))
            decays = None if gates is None else rest[-1]
            for result, first, scores in zip(moves.reads, rest[::2], rest[1::2]):
                later = product("gns,nsv,sv,gs->gv", scores, written, decays, mask)
                values[result] = reshape(self.border.left(first + later), result.shape)
            update, (*emit, w) = self._one(results, small, values)
            w = self.border.entered(maths.where(values[self.real], w, 0), WRITES)
            return [maths.where(positions(3, 1, count) == t, w[:, None], written), *update], emit

        blank = zeros((*u.shape[:2], chunk.state.shape[1]), u.dtype)
        start = [blank, *(self.first[x] for x in small)]
        elements = [x for x in (*self.elements.values(), *own, gates) if x is not None]
        outputs = make_loop(step, start, elements, (count,), 0).outputs
        return [(u, outputs[len(moves.emit)])], replaced(outputs, len(moves.emit))
