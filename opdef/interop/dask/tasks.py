"""The Dask graph: a task for each block of a result, and those that carry a scan between blocks."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from operator import itemgetter
from typing import Any

import dask.array as da
import numpy as np
from dask.highlevelgraph import HighLevelGraph
from dask.tokenize import tokenize

from opdef.interop.dask.blocks import Block, Edges, Feed, Index, filled
from opdef.interop.dask.loops import final_number, goes_in_order
from opdef.interop.dask.program import BlockProgram
from opdef.interop.dask.splitting import Chunks, Splitting, flat_cuts, in_runs
from strategies import Target
from topi.computes.shapes.along import replaced
from topi.ir import sizes
from topi.ir.loops import Loop
from topi.ir.stages import Concat
from topi.ir.tensor import Tensor

_MAX_SPAN = 4  # The most blocks that one link of the chain of carries passes over.


class Tasks:
    """Builds the Dask graph of one call. `token` makes the names of its layers unique."""

    def __init__(self, splitting: Splitting, name: str, token: str, target: Target) -> None:
        self.splitting, self._name, self._token, self._target = splitting, name, token, str(target)
        parts: list[Any] = [*splitting.chunks, *splitting.access]
        self._numbers = {x: k for k, x in enumerate(parts)}
        self._arrays: dict[tuple[Tensor, Chunks], Any] = {}
        self._carries: dict[tuple[Loop, Chunks], str] = {}
        self._graphs: dict[str, HighLevelGraph] = {}

    def arrays(self, results: Sequence[Tensor]) -> list[Any]:
        """`results` as Dask arrays. Those with the same chunks come from the same tasks."""
        groups: dict[Chunks, list[Tensor]] = {}
        for x in dict.fromkeys(results):
            chunks = self.splitting.chunks[x]
            if not self.is_moved(x, chunks) and x not in self.splitting.stored:
                groups.setdefault(chunks, []).append(x)
        for chunks, group in groups.items():
            if len(group) > 1:
                self._compute_together(group, chunks)
        return [self.array(x, self.splitting.chunks[x]) for x in results]

    def is_moved(self, x: Tensor, chunks: Chunks) -> bool:
        """Whether `x` in `chunks` gets a Dask array of its own, which no `Block` can compute."""
        if x in self.splitting.sources or 0 in self.splitting.shape(x):
            return True
        if isinstance(x.stage, Concat) or _has_groups(x):
            return len(chunks[x.stage.axis]) > 1  # type: ignore[attr-defined]
        return x in self.splitting.flattened and len(chunks[0]) > 1

    def array(self, x: Tensor, chunks: Chunks) -> Any:
        """Return `x` as a Dask array in `chunks`, which must include all the cuts that `x` has."""
        if (x, chunks) not in self._arrays:
            make = self._moved if self.is_moved(x, chunks) else self._computed
            self._keep(x, chunks, make(x, chunks))
        return self._arrays[x, chunks]

    def carries(self, stage: Loop, grid: Chunks) -> str:
        """The layer that has the state of `stage` after each block, as a tuple of arrays.

        Unless it `goes_in_order`, a scan's blocks are totalled independently, and only the totals
        are combined.
        """
        if (stage, grid) not in self._carries:
            name = self._carries[stage, grid] = self._layer_name("carry", [stage], grid)
            if goes_in_order(stage):
                alone = self._windows_fit(stage, grid)
                self._add(name, grid, lambda block: block.last_state(stage, alone))
            else:
                totals = self._layer_name("total", [stage], grid)
                self._add(totals, grid, lambda block: block.last_state(stage, alone=True))
                self._accumulate(name, totals, stage, grid)
        return self._carries[stage, grid]

    def _windows_fit(self, stage: Loop, grid: Chunks) -> bool:
        """Whether `stage` has a window that never reaches further back than one block."""
        if isinstance(stage.window, Tensor | None):
            return False
        cuts, window = grid[stage.axis], sizes.evaluate(stage.window, self.splitting.values)
        return all(cuts[k] >= window for k in filled(cuts, stage.reverse)[1:-1])

    def _accumulate(self, name: str, totals: str, stage: Loop, grid: Chunks) -> None:
        """Add the layer `name`: the running combination of `totals`, by a Fenwick tree.

        No carry needs a later block. A span is a tree node's blocks, all held at once, so it
        is short. Without spans, Dask would load blocks faster than one chain could release them.
        """
        block, (axis,) = Block(self, grid, frozenset()), stage.axes
        program = BlockProgram(self._name, block.combined(stage), block.inputs, self._target)
        spans, order = self._layer_name("span", [stage], grid), filled(grid[axis], stage.reverse)
        counts = {k: count for count, k in enumerate(order, 1)}

        def before(at: Index, width: int) -> Index:
            return replaced(at, axis, order[counts[at[axis]] - 1 - width])

        def span(at: Index, width: int) -> tuple[Any, ...]:
            """The key of the total of the `width` blocks that end with `at`."""
            return (totals, *at) if width == 1 else (spans, width, *at)

        layer: dict[Any, Any] = {}
        for at in _filled_blocks(grid):
            join, rest = partial(program, _sizes(grid, at)), _keys(block.feeds, at)
            count, width = counts[at[axis]], 1
            while width < _MAX_SPAN and count % (2 * width) == 0:
                halves = span(before(at, width), width), span(at, width)
                width *= 2
                layer[span(at, width)] = (join, *halves, *rest)
            own = span(at, width)
            layer[name, *at] = own
            if count > width:
                layer[name, *at] = (join, (name, *before(at, width)), own, *rest)
        self._link(name, layer, {totals, *(feed.name for feed in block.feeds)})

    def _keep(self, x: Tensor, chunks: Chunks, array: Any) -> None:
        self._arrays[x, chunks], self._graphs[array.name] = array, array.dask

    def _moved(self, x: Tensor, chunks: Chunks) -> Any:
        if 0 in self.splitting.shape(x):
            return da.empty(self.splitting.shape(x), dtype=x.dtype, chunks=chunks)
        if isinstance(x.stage, Concat):
            whole = self._joined(x.stage, chunks)
        elif _has_groups(x):
            whole = self.array(x, self.splitting.chunks[x])
        elif x in self.splitting.flattened:
            whole = self._flattened(x, max(chunks[0]))
        elif isinstance(source := self.splitting.sources[x], da.Array):
            whole = source
        else:
            return da.from_array(source, chunks)
        return whole.rechunk(chunks, method="tasks")

    def _joined(self, stage: Concat, chunks: Chunks) -> Any:
        cuts = ((x, self.splitting.chunks[x][stage.axis]) for x in stage.pieces)
        pieces = [self.array(x, replaced(chunks, stage.axis, along)) for x, along in cuts]
        return da.concatenate(pieces, stage.axis)

    def _flattened(self, x: Tensor, limit: int) -> Any:
        source = self.splitting.flattened[x]
        own = self.splitting.chunks[source]
        if any(len(cuts) > 1 for cuts in own):
            runs = in_runs(own, max(self.splitting.chunks[x][0]))
        else:
            runs = own = in_runs(own, limit)
        rows = self.array(source, own).rechunk(runs, method="tasks")
        self._graphs[rows.name] = rows.dask
        name = self._layer_name("flat", [x], runs)
        layer = {(name, k): (np.ravel, (rows.name, *at)) for k, at in enumerate(_blocks(runs))}
        self._link(name, layer, [rows.name])
        return da.Array(self._graphs[name], name, (flat_cuts(runs),), x.dtype)

    def _computed(self, x: Tensor, chunks: Chunks) -> Any:
        name = self._layer_name("", [x], chunks)
        self._add(name, chunks, lambda block: block.results([x])[0])
        return self._collected(name, x, chunks)

    def _compute_together(self, group: list[Tensor], chunks: Chunks) -> None:
        shared = self._layer_name("tuple", group, chunks)
        self._add(shared, chunks, lambda block: block.results(group))
        for k, x in enumerate(group):
            name = self._layer_name("item", [x], chunks)
            layer = {(name, *at): (itemgetter(k), (shared, *at)) for at in _filled_blocks(chunks)}
            self._link(name, layer, [shared])
            self._keep(x, chunks, self._collected(name, x, chunks))

    def _collected(self, name: str, x: Tensor, chunks: Chunks) -> Any:
        """Wrap the layer `name` as the Dask array of `x`, and add tasks for its empty blocks."""
        layer = self._graphs[name].layers[name].mapping
        for at in _blocks(chunks):
            if 0 in (shape := _sizes(chunks, at)):
                layer[name, *at] = (partial(np.empty, shape, x.dtype),)
        return da.Array(self._graphs[name], name, chunks, meta=np.empty((0,) * x.ndim, x.dtype))

    def _add(self, name: str, grid: Chunks, build: Callable[[Block], Any]) -> None:
        """Add the layer `name`, with a task per block of `grid` that runs what `build` traces."""
        ends = [
            (axis, reverse, filled(cuts, reverse)[0])
            for axis, cuts in enumerate(grid)
            for reverse in (False, True)
            if len(cuts) > 1
        ]
        programs: dict[Edges, tuple[BlockProgram, list[Feed]]] = {}
        layer = {}
        for at in _filled_blocks(grid):
            edges = frozenset((axis, reverse) for axis, reverse, end in ends if at[axis] == end)
            if edges not in programs:
                block = Block(self, grid, edges)
                results = build(block)
                program = BlockProgram(self._name, results, block.inputs, self._target)
                programs[edges] = program, block.feeds
            program, feeds = programs[edges]
            layer[name, *at] = (partial(program, _sizes(grid, at)), *_keys(feeds, at))
        self._link(name, layer, {f.name for _, feeds in programs.values() for f in feeds} - {name})

    def _link(self, name: str, layer: dict[Any, Any], needs: Iterable[str]) -> None:
        own = HighLevelGraph({name: layer}, {name: set(needs)})
        self._graphs[name] = HighLevelGraph.merge(*(self._graphs[n] for n in sorted(needs)), own)

    def _layer_name(self, role: str, parts: Sequence[Any], chunks: Chunks) -> str:
        token = tokenize(self._token, [self._numbers[x] for x in parts], chunks)
        return "-".join(filter(None, [self._name, role, token]))


def _has_groups(x: Tensor) -> bool:
    """Whether `x` has a position for each key of a loop. A block computes all of those at once."""
    return isinstance(x.stage, Loop) and x.stage.positional and final_number(x) is not None


def _blocks(chunks: Chunks) -> Iterable[Index]:
    return itertools.product(*(range(len(cuts)) for cuts in chunks))


def _filled_blocks(chunks: Chunks) -> list[Index]:
    return list(itertools.product(*(filled(cuts, False) for cuts in chunks)))


def _keys(feeds: Iterable[Feed], index: Index) -> list[tuple[Any, ...]]:
    return [(feed.name, *feed.locate(index)) for feed in feeds]


def _sizes(chunks: Chunks, index: Index) -> tuple[int, ...]:
    return tuple(cuts[k] for cuts, k in zip(chunks, index))
