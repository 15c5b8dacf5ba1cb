"""Rewrites a trace to compute one block of a Dask array. A grid is each axis's chunk lengths.

A stage is one node of the trace, such as a map or a loop. A loop passes its state between blocks.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import starmap
from typing import Any, NamedTuple, Protocol, TypeAlias

import attrs

from opdef.interop.dask.loops import final_number, is_carried, scaled_sums
from opdef.interop.dask.splitting import Chunks, Link, Splitting, axes_of, refusal
from topi.computes.elementwise import maths
from topi.computes.elementwise.maps import zeros
from topi.computes.loops.overflow import SUM_SCALE
from topi.ir import graphs, ranges, scalar, sizes
from topi.ir.dtypes import BOOL, DType
from topi.ir.loops import Loop
from topi.ir.scalar import Scalar
from topi.ir.stages import Concat, Failure
from topi.ir.tensor import Input, Map, Stage, Tensor
from topi.ir.types import TensorType
from topi.util.interning import postorder

Index: TypeAlias = tuple[int, ...]
# The (axis, reverse) of each direction in which no element comes before a block.
Edges: TypeAlias = frozenset[tuple[int, bool]]


class Feed(NamedTuple):
    """A task's argument: a block of the Dask layer `name`, at `locate(the task's index)`."""

    name: str
    locate: Callable[[Index], Index]


class Layers(Protocol):
    """The layers of the Dask graph that a block may read."""

    splitting: Splitting

    def is_moved(self, x: Tensor, chunks: Chunks) -> bool: ...
    def array(self, x: Tensor, chunks: Chunks) -> Any: ...
    def carries(self, stage: Loop, grid: Chunks) -> str: ...


class Block:
    """Builds one block's stages. A `Link` gives each tensor axis's grid axis, or None if uncut."""

    def __init__(self, tasks: Layers, grid: Chunks, edges: Edges) -> None:
        self._tasks, self._splitting, self._grid, self.edges = tasks, tasks.splitting, grid, edges
        self.axes: Link = tuple(k if len(cuts) > 1 else None for k, cuts in enumerate(grid))
        self._sizes = tuple(sizes.size(f"chunk[{k}]") for k in range(len(grid)))
        self.inputs = [Input.of(0, TensorType((0, *self._sizes), BOOL)).output()]
        self.feeds: list[Feed] = []
        self._requests: dict[tuple[Tensor, Link], tuple[Tensor, Link]] = {}
        self._built: dict[tuple[Tensor, Link], Tensor] = {}
        self._carries: dict[tuple[Loop, Link, bool], list[Tensor]] = {}

    def results(self, wanted: Sequence[Tensor]) -> tuple[Tensor, ...]:
        """Build this block of each tensor in `wanted`. Their axes must be those of the grid."""
        return tuple(self._computed(x, self.axes) for x in wanted)

    def last_state(self, stage: Loop, alone: bool = False) -> tuple[Tensor, ...]:
        """Build a loop's unrounded state after this block. `alone` ignores earlier blocks."""
        loop, count = self._loop(stage, self.axes, alone), len(stage.start)
        if loop.combine:
            carries = tuple(x.dtype for x in stage.start)
            loop = loop.replace(combine=attrs.evolve(loop.combine, dtypes=carries, exclusive=False))
        sums = scaled_sums(stage)

        def scaled(tensors: Sequence[Tensor]) -> tuple[Tensor, ...]:
            return tuple(x * SUM_SCALE if k in sums else x for k, x in enumerate(tensors))

        small = loop.replace(elements=scaled(loop.elements), start=scaled(loop.start))
        return (*loop.outputs[-count:], *(small.outputs[k - count] for k in sums))

    def combined(self, stage: Loop) -> tuple[Tensor, ...]:
        """Build the merge of two states by the binop of `stage`. They become the next inputs."""
        early, late = self._state(stage, self.axes), self._state(stage, self.axes)
        at = ranges.indices(early[0].shape)
        binop = stage.replace(update=self._formulas(stage, self.axes))
        left, right = ([x.at(at) for x in side[: len(stage.start)]] for side in (early, late))
        bodies = tuple(binop.step(left, right)[0])
        bodies += tuple(a.at(at) + b.at(at) for a, b in zip(early, late))[len(bodies) :]
        return tuple(Map.of(early[0].shape, body).output() for body in bodies)

    def _tensor(self, tensor: Tensor, link: Link) -> Tensor:
        """Build this block of `tensor`, without recursion, as chains of maps may be long."""

        def operands(request: tuple[Tensor, Link]) -> list[tuple[Tensor, Link]]:
            x, link = request
            if request in self._built or self._is_fed(x, link) or not isinstance(x.stage, Map):
                return []
            reads = self._splitting.access[x.stage].reads.values()
            found = [(y, _through(own, link)) for y, own in reads]
            return [self._requests.setdefault(pair, pair) for pair in found]

        for request in postorder([(tensor, link)], operands):
            if request not in self._built:
                build = self._fed if self._is_fed(*request) else self._computed
                self._built[request] = build(*request)
        return self._built[tensor, link]

    def _is_fed(self, x: Tensor, link: Link) -> bool:
        return x in self._splitting.stored or self._tasks.is_moved(x, self._chunks(x, link))

    def _fed(self, x: Tensor, link: Link) -> Tensor:
        name = self._tasks.array(x, self._chunks(x, link)).name
        self.feeds.append(Feed(name, lambda index: _index(link, index)))
        return self._input(self._shape(self._splitting.shape(x), link), x.dtype)

    def _computed(self, x: Tensor, link: Link) -> Tensor:
        stage, access = x.stage, self._splitting.access[x.stage]
        known = dict(zip(axes_of(x), link))
        axes = tuple(known.get(k) for k in range(len(access.shape)))
        for k in access.tied:
            if axes[k] is not None:
                raise refusal(stage, k)
        shape = self._shape(access.shape, axes)
        if isinstance(stage, Failure):
            return x
        if isinstance(stage, Map):
            return Map.of(shape, *self._formulas(stage, axes)).output()
        if isinstance(stage, Concat):
            pieces = tuple(self._tensor(y, _through(own, axes)) for y, own in access.sources)
            return Concat.of(pieces, stage.axis, shape).output()
        assert isinstance(stage, Loop)
        if is_carried(stage) and (n := final_number(x)) is not None and self._spans(stage):
            state = self._carry(stage, axes, final=True)[n]
            final: Tensor = maths.cast(state, x.dtype)
            return final
        return self._loop(stage, axes).output(x.slot)

    def _spans(self, stage: Loop) -> bool:
        return len(self._splitting.domain(stage)[stage.axis]) > 1

    def _loop(self, stage: Loop, axes: Link, alone: bool = False) -> Loop:
        """Rebuild the loop `stage` for this block. Unless `alone`, it resumes earlier blocks."""
        access = self._splitting.access[stage]
        links = iter([(x, _through(own, axes)) for x, own in access.sources])
        elements, modifiers, start, captured = (
            [next(links) for _ in some]
            for some in (stage.elements, stage.modifiers, stage.start, stage.captured)
        )
        numbered = graphs.Rewriter(sizes=dict(self._splitting.values))
        given = dict(zip(stage.modifiers, starmap(self._tensor, modifiers)))
        body = self._formulas(stage, axes) or numbered([*stage.update, *stage.emit])
        changes: dict[str, Any] = {
            "shape": self._shape(access.shape[: len(stage.shape)], axes),
            "elements": tuple(starmap(self._tensor, elements)),
            "captured": tuple(starmap(self._tensor, captured)),
            "update": body[: len(stage.update)],
            "emit": body[len(stage.update) :],
            "keys": None if stage.keys is None else given[stage.keys],
            "times": None if stage.times is None else given[stage.times],
            "window": given[w] if isinstance(w := stage.window, Tensor) else numbered.part(w),
        }
        along = axes[stage.axis] if is_carried(stage) else None
        if along is None or (along, stage.reverse) in self.edges:
            return stage.replace(start=tuple(starmap(self._tensor, start)), **changes)
        if alone:  # A block that is not empty never shows the start of a scan that is not seeded.
            rest = self._shape(self._splitting.shape(stage.start[0]), start[0][1])
            state = [zeros(rest, x.dtype) for x in stage.start]
        else:
            state = self._carry(stage, axes, final=False)
        combine = stage.combine and attrs.evolve(stage.combine, seeded=not alone)
        return stage.replace(start=tuple(state), combine=combine, **changes)

    def _formulas(self, stage: Stage, axes: Link) -> tuple[Scalar, ...]:
        access = self._splitting.access[stage]

        def rule(x: Scalar, args: tuple[Scalar, ...]) -> Scalar:
            if x.op != "read":
                return scalar.rebuild(x, args)
            source, own = access.reads[x]
            return self._tensor(source, _through(own, axes)).read(args, x.mode)

        return scalar.rewrite(access.formulas, rule)

    def _carry(self, stage: Loop, axes: Link, final: bool) -> list[Tensor]:
        """Return a loop's state before this block or, if `final`, after its very last block."""
        if (stage, axes, final) not in self._carries:
            along, lengths = stage.axis, self._splitting.access[stage].shape
            grid = [(n,) if k is None else self._grid[k] for n, k in zip(lengths, axes)]
            if final:
                grid[along] = self._splitting.domain(stage)[along]
            order = filled(grid[along], stage.reverse)
            before = dict(zip(order[1:], order))

            def locate(index: Index) -> Index:
                own = _index(axes, index)
                return (*own[:along], order[-1] if final else before[own[along]], *own[along + 1 :])

            self.feeds.append(Feed(self._tasks.carries(stage, tuple(grid)), locate))
            state = self._state(stage, axes)
            for k, scaled in zip(scaled_sums(stage), state[len(stage.start) :]):
                state[k] = maths.where(maths.isfinite(state[k]), state[k], scaled / SUM_SCALE)
            self._carries[stage, axes, final] = state[: len(stage.start)]
        return self._carries[stage, axes, final]

    def _state(self, stage: Loop, axes: Link) -> list[Tensor]:
        """Add and return block inputs for a state of `stage`, then for its sums' scaled copies."""
        finals, count = stage.outputs[-len(stage.start) :], len(stage.start)
        shapes = [self._shape(self._splitting.shape(x), _through(axes_of(x), axes)) for x in finals]
        numbers = (*range(count), *scaled_sums(stage))
        return [self._input(shapes[k], stage.start[k].dtype) for k in numbers]

    def _input(self, shape: sizes.Shape, dtype: DType) -> Tensor:
        self.inputs.append(Input.of(len(self.inputs), TensorType(shape, dtype)).output())
        return self.inputs[-1]

    def _shape(self, lengths: Sequence[int], link: Link) -> sizes.Shape:
        return tuple(n if k is None else self._sizes[k] for n, k in zip(lengths, link))

    def _chunks(self, x: Tensor, link: Link) -> Chunks:
        lengths = self._splitting.shape(x)
        return tuple((n,) if k is None else self._grid[k] for n, k in zip(lengths, link))


def filled(cuts: Sequence[int], reverse: bool) -> list[int]:
    """The numbers of the chunks that are not empty, in the order that a scan meets them."""
    return [k for k, n in enumerate(cuts) if n][:: -1 if reverse else 1]


def _through(first: Link, then: Link) -> Link:
    return tuple(None if k is None else then[k] for k in first)


def _index(link: Link, index: Index) -> Index:
    return tuple(0 if k is None else index[k] for k in link)
