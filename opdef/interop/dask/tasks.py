"""The Dask graph: a task for each block of a result, and those that carry a scan between blocks.

A task holds its block's stages as a pickle, so that a worker needs none of the user's code.
"""

import io
import itertools
import pickle
from collections.abc import Callable, Iterable, Sequence
from functools import cache, lru_cache, partial
from operator import itemgetter
from typing import Any

import dask.array as da
import numpy as np
from dask.highlevelgraph import HighLevelGraph
from dask.tokenize import tokenize

from opdef.interop.dask.blocks import Block, Edges, Index, filled
from opdef.interop.dask.loops import goes_in_order
from opdef.interop.dask.splitting import Chunks, Splitting, axes_of, flat_cuts, flattened, in_runs
from opdef.runtime.executable import Executable
from topi.computes.shapes.along import replaced
from topi.ir import Concat, Loop, Scalar, Stage, Tensor, graphs, scalar
from topi.util import trees

_MAX_SPAN = 4  # The most blocks that one link of the chain of carries passes over.


class Tasks:
    """Builds the layers of the Dask graph for one call. `token` tells it from other calls."""

    def __init__(self, splitting: Splitting, name: str, token: str, target: str) -> None:
        self._splitting, self._name, self._token, self._target = splitting, name, token, target
        self._numbers = {x: k for k, x in enumerate([*splitting.chunks, *splitting.access])}
        self._arrays: dict[tuple[Tensor, Chunks], Any] = {}
        self._graphs: dict[str, HighLevelGraph] = {}  # Each layer, with all that it needs.

    def arrays(self, results: Sequence[Tensor]) -> list[Any]:
        """Make Dask arrays of `results`. Those with the same chunks come from the same tasks."""
        chunks, groups = self._splitting.chunks, dict[Chunks, list[Tensor]]()
        for x in dict.fromkeys(results):
            if not self._splitting.is_moved(x, chunks[x]) and x not in self._splitting.stored:
                groups.setdefault(chunks[x], []).append(x)
        for grid, group in groups.items():
            self._compute(group, grid)
        return [self._array(x, chunks[x]) for x in results]

    def _array(self, x: Tensor, chunks: Chunks) -> Any:
        """Return `x` as a Dask array in `chunks`, which must include all the cuts that `x` has."""
        if (x, chunks) not in self._arrays and self._splitting.is_moved(x, chunks):
            self._arrays[x, chunks] = self._moved(x, chunks).rechunk(chunks, method="tasks")
        elif (x, chunks) not in self._arrays:
            self._compute([x], chunks)
        return self._arrays[x, chunks]

    def _moved(self, x: Tensor, chunks: Chunks) -> Any:
        """Have Dask arrange `x` from other arrays, in blocks that suit a rechunk to `chunks`."""
        own, stage = self._splitting.chunks, x.stage
        if 0 in x.shape:
            return da.empty(x.shape, dtype=x.dtype, chunks=chunks)
        if (source := self._splitting.sources.get(x)) is not None:
            return source if isinstance(source, da.Array) else da.from_array(source, chunks)
        if isinstance(stage, Concat):
            cuts = (replaced(chunks, stage.axis, own[y][stage.axis]) for y in stage.pieces)
            return da.concatenate(list(map(self._array, stage.pieces, cuts)), stage.axis)
        if (source := flattened(stage)) is None:  # Blocks compute it whole along unlinked axes.
            whole = (own[x][n] if k is None else chunks[n] for n, k in enumerate(axes_of(x)))
            return self._array(x, tuple(whole))
        is_cut = any(len(cuts) > 1 for cuts in own[source])
        runs = in_runs(own[source], max((own[x] if is_cut else chunks)[0]))
        rows = self._array(source, own[source] if is_cut else runs).rechunk(runs, method="tasks")
        name = self._layer_name("flat", [x], runs)
        blocks = np.ndindex(*map(len, runs))
        layer = {(name, k): (np.ravel, (rows.name, *at)) for k, at in enumerate(blocks)}
        graph = HighLevelGraph.from_collections(name, layer, [rows])
        return da.Array(graph, name, (flat_cuts(runs),), x.dtype)

    def _compute(self, group: Sequence[Tensor], chunks: Chunks) -> None:
        """Make the Dask arrays of `group`, with one task that computes a block of them all."""
        shared = self._add("", group, chunks, lambda block: block.results(group))
        for k, x in enumerate(group):
            name, layer = self._layer_name("result", [x], chunks), dict[Any, Any]()
            for at in np.ndindex(*map(len, chunks)):
                shape, item = _sizes(chunks, at), (itemgetter(k), (shared, *at))
                layer[name, *at] = item if all(shape) else (partial(np.empty, shape, x.dtype),)
            meta = np.empty((0,) * x.ndim, x.dtype)
            self._arrays[x, chunks] = da.Array(self._link(name, layer), name, chunks, meta=meta)

    def _carries(self, stage: Loop, grid: Chunks) -> str:
        """Name the layer that has the state of `stage` after each block, as a tuple of arrays."""
        name = self._layer_name("carry", [stage], grid)
        if name not in self._graphs:
            self._graphs[name] = HighLevelGraph({}, {})  # The layer may refer to itself.
            cuts, window = grid[stage.axis], stage.window
            inner = (cuts[k] for k in filled(cuts, stage.reverse)[1:-1])
            # A window that never reaches further back than one block needs no earlier carry.
            alone = isinstance(window, int) and all(n >= window for n in inner)
            if goes_in_order(stage):
                self._add("carry", [stage], grid, lambda block: block.last_state(stage, alone))
            else:
                self._accumulate(name, stage, grid)
        return name

    def _accumulate(self, name: str, stage: Loop, grid: Chunks) -> None:
        """Add the layer `name`: total each block alone, and combine the totals by a Fenwick tree.

        No carry needs a later block. A span is a tree node's blocks, all held at once, so it
        is short. Without spans, Dask would load blocks faster than one chain could release them.
        """
        totals = self._add("total", [stage], grid, lambda block: block.last_state(stage, True))
        join = self._task(grid, frozenset(), lambda block: block.combined(stage))
        spans, axis = self._layer_name("span", [stage], grid), stage.axis
        order = filled(grid[axis], stage.reverse)
        counts = {k: count for count, k in enumerate(order, 1)}

        def before(at: Index, width: int) -> Index:
            return replaced(at, axis, order[counts[at[axis]] - 1 - width])

        def span(at: Index, width: int) -> tuple[Any, ...]:
            """Give the key of the total of the `width` blocks that end with `at`."""
            return (totals, *at) if width == 1 else (spans, width, *at)

        layer: dict[Any, Any] = {}
        for at in _filled_blocks(grid):
            count, width = counts[at[axis]], 1
            while width < _MAX_SPAN and count % (2 * width) == 0:
                halves = span(before(at, width), width), span(at, width)
                width *= 2
                layer[span(at, width)] = join(at, *halves)
            own = span(at, width)
            layer[name, *at] = join(at, (name, *before(at, width)), own) if count > width else own
        self._link(name, layer)

    def _add(self, role: str, parts: Any, grid: Chunks, build: Callable[[Block], Any]) -> str:
        """Add and name a layer, with a task per block of `grid` that runs what `build` traces."""
        name, task = self._layer_name(role, parts, grid), cache(partial(self._task, grid))
        split = [(axis, cuts) for axis, cuts in enumerate(grid) if len(cuts) > 1]
        ends = [(k, back, filled(cuts, back)[0]) for k, cuts in split for back in (False, True)]
        layer = {}
        for at in _filled_blocks(grid):
            edges = frozenset((axis, reverse) for axis, reverse, end in ends if at[axis] == end)
            layer[name, *at] = task(edges, build)(at)
        self._link(name, layer)
        return name

    def _task(self, grid: Chunks, edges: Edges, build: Callable[[Block], Any]) -> Any:
        """Trace `build`. Return a function from a block's index, and first inputs, to its task."""
        block = Block(self._splitting, grid, edges)
        data = pickled(tuple(build(block)), block.inputs)
        feeds = [(self._layer_of(x, chunks), locate) for x, chunks, locate in block.feeds]

        def task(at: Index, *keys: Any) -> tuple[Any, ...]:
            fed = ((name, *locate(at)) for name, locate in feeds)
            return partial(run_block, self._name, data, self._target, _sizes(grid, at)), *keys, *fed

        return task

    def _layer_of(self, x: Tensor | Loop, chunks: Chunks) -> str:
        if isinstance(x, Loop):
            return self._carries(x, chunks)
        array = self._array(x, chunks)
        self._graphs[array.name] = array.dask
        return str(array.name)

    def _link(self, name: str, layer: dict[Any, Any]) -> HighLevelGraph:
        """Record the graph of `layer`, with the layers whose keys its tasks take as arguments."""
        keys = (key for x in layer.values() for key in (x[1:] if callable(x[0]) else [x]))
        needs = {key[0] for key in keys} & self._graphs.keys() - {name}
        own = HighLevelGraph({name: layer}, {name: needs})
        self._graphs[name] = HighLevelGraph.merge(*(self._graphs[n] for n in sorted(needs)), own)
        return self._graphs[name]

    def _layer_name(self, role: str, parts: Sequence[Any], chunks: Chunks) -> str:
        token = tokenize(self._token, [self._numbers[x] for x in parts], chunks)
        return "-".join(filter(None, [self._name, role, token]))


def _filled_blocks(chunks: Chunks) -> Iterable[Index]:
    return itertools.product(*(filled(cuts, False) for cuts in chunks))


def _sizes(chunks: Chunks, index: Index) -> tuple[int, ...]:
    return tuple(cuts[k] for cuts, k in zip(chunks, index))


def pickled(results: Any, inputs: Sequence[Tensor]) -> bytes:
    """Pickle the stages from `inputs` to `results`, as a list that ends with those two."""

    class Pickler(pickle.Pickler):
        def reducer_override(self, x: Any) -> Any:  # Loading must intern each node again.
            if isinstance(x, Tensor):
                return Stage.output, (x.stage, x.slot)
            if isinstance(x, Stage):
                return partial(type(x).of, **x.fields), ()
            if isinstance(x, Scalar):
                return scalar.node, (x.op, x.args, x.dtype, x.payload)
            return NotImplemented

    # Operands come first, so that pickle does not recurse along a long chain of nodes.
    outer = graphs.walk(trees.leaves(results))
    stages = (x for own in outer for x in (*(own.body if isinstance(own, Loop) else ()), own))
    nodes = [x for stage in stages for x in (*scalar.walk(stage.formulas), stage)]
    Pickler(file := io.BytesIO()).dump([*nodes, inputs, results])
    return file.getvalue()


def run_block(name: str, data: bytes, target: str, sizes: Sequence[int], *blocks: Any) -> Any:
    """Run the pickled stages `data`. Their first input is empty, with the shape (0, *sizes)."""
    inputs = [np.empty((0, *sizes), bool), *trees.leaves(blocks)]
    return _executable(name, data)(inputs, None, target)


@lru_cache(maxsize=256)
def _executable(name: str, data: bytes) -> Executable:
    def traced(*given: Tensor) -> Any:
        *_, inputs, results = pickle.loads(data)  # The trace must see each stage being made.
        return graphs.Rewriter(dict(zip(inputs, given)), sizes={})(results)

    types = [x.type for x in pickle.loads(data)[-2]]
    return Executable(traced, name, ["a chunk"] * len(types), types)
