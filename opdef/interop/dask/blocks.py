"""Rewrites a trace to compute one block of a Dask array. A grid is each axis's chunk lengths.

A stage is one node of the trace, such as a map or a loop. A loop passes its state between blocks.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import starmap
from typing import Any, NamedTuple, TypeAlias

import attrs

from opdef.interop.dask import tables
from opdef.interop.dask.loops import has_table, is_carried, is_final, scaled_sums
from opdef.interop.dask.splitting import Chunks, Link, Splitting, axes_of, refusal
from topi.computes.elementwise import maths
from topi.computes.elementwise.maps import as_tensor, broadcast_to, zeros
from topi.computes.loops.algebra import Binop
from topi.computes.loops.overflow import SUM_SCALE
from topi.computes.shapes.along import replaced
from topi.computes.shapes.join import concatenate
from topi.ir import scalar, sizes
from topi.ir.dtypes import BOOL, DType
from topi.ir.loops import Loop, Tensors
from topi.ir.scalar import Scalar
from topi.ir.stages import Failure
from topi.ir.tensor import Input, Map, Stage, Tensor
from topi.ir.types import TensorType
from topi.util.interning import postorder

Index: TypeAlias = tuple[int, ...]
# The (axis, reverse) of each direction in which no element comes before a block.
Edges: TypeAlias = frozenset[tuple[int, bool]]


class Feed(NamedTuple):
    """A task's argument: a block of a tensor, or a loop's state after a block, cut as `chunks`."""

    source: Tensor | Loop
    chunks: Chunks
    locate: Callable[[Index], Index]  # It maps the index of the task to that of the block.


class Block:
    """Builds one block's stages. A `Link` gives each tensor axis's grid axis, or None if uncut."""

    def __init__(self, splitting: Splitting, grid: Chunks, edges: Edges) -> None:
        self._splitting, self._grid, self._edges = splitting, grid, edges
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

    def last_state(self, stage: Loop, alone: bool = False) -> Tensors:
        """Build what a loop hands on after this block. `alone` ignores the earlier blocks.

        That is a table, or else the unrounded state and then a scaled copy of each of its sums.
        """
        if has_table(stage):
            join = tuple if alone else partial(self._after_table, stage, self.axes)
            return tables.continued(self._rebuilt(stage, self.axes), join)[1]
        if stage.positional:
            return self._totals(stage, alone)
        loop, count = self._resumed(stage, self.axes, alone), len(stage.start)
        if loop.combine:
            carries = tuple(x.dtype for x in stage.start)
            loop = loop.replace(combine=attrs.evolve(loop.combine, dtypes=carries, exclusive=False))
        sums = scaled_sums(stage)

        def scaled(tensors: Tensors) -> Tensors:
            return tuple(x * SUM_SCALE if k in sums else x for k, x in enumerate(tensors))

        small = loop.replace(elements=scaled(loop.elements), start=scaled(loop.start))
        return (*loop.outputs[-count:], *(small.outputs[k - count] for k in sums))

    def _totals(self, stage: Loop, alone: bool) -> Tensors:
        """Build the totals of a reduction by key, and then a flag for each that has a value."""
        loop, is_first = self._rebuilt(stage, self.axes), self._is_first(stage, self.axes)
        assert loop.combine and loop.keys is not None
        if is_first or alone:
            start = [*loop.start, broadcast_to(is_first and loop.combine.seeded, loop.final_shape)]
        else:
            start = self._carry(stage, self.axes, final=False)
        elements = [*loop.elements, broadcast_to(True, loop.shape)]
        return Binop.of(loop).optional().by_key(elements, start, loop.axis, loop.keys)

    def combined(self, stage: Loop) -> Tensors:
        """Build the merge of two states by the binop of `stage`. They become the next inputs."""
        early, late = self._state(stage, self.axes), self._state(stage, self.axes)
        binop = Binop.of(stage.replace(update=self._formulas(stage, self.axes)))
        binop = binop.optional() if stage.positional else binop
        count = len(early) - len(scaled_sums(stage))
        merged = binop.fold([(broadcast_to(True, ()), early[:count])], late[:count])
        return (*merged, *(a + b for a, b in zip(early[count:], late[count:])))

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
        return x in self._splitting.stored or self._splitting.is_moved(x, self._chunks(x, link))

    def _fed(self, x: Tensor, link: Link) -> Tensor:
        self.feeds.append(Feed(x, self._chunks(x, link), partial(_index, link)))
        return self._input(self._shape(x, link), x.dtype)

    def _computed(self, x: Tensor, link: Link) -> Tensor:
        stage, known = x.stage, dict(zip(axes_of(x), link))
        assert isinstance(stage, Map | Loop)
        axes = tuple(map(known.get, range(len(stage.shape))))
        for k in self._splitting.access[stage].tied:
            if axes[k] is not None:
                raise refusal(stage, k)
        if isinstance(stage, Failure):
            return x
        if isinstance(stage, Map):
            return Map.of(self._shape(stage, axes), *self._formulas(stage, axes)).output()
        if not is_carried(stage):
            return self._rebuilt(stage, axes).output(x.slot)
        if is_final(x) and len(self._splitting.domain(stage)[stage.axis]) > 1:
            final = self._carry(stage, axes, final=True)[x.slot - stage.num_running]
            return as_tensor(maths.cast(final, x.dtype))
        if has_table(stage) and not self._is_first(stage, axes):
            join = partial(self._after_table, stage, axes)
            return tables.continued(self._rebuilt(stage, axes), join)[0][x.slot]
        return self._resumed(stage, axes).output(x.slot)

    def _is_first(self, stage: Loop, axes: Link) -> bool:
        """Whether the loop `stage` meets no element before those of this block."""
        return axes[stage.axis] is None or (axes[stage.axis], stage.reverse) in self._edges

    def _rebuilt(self, stage: Loop, axes: Link, **changes: Any) -> Loop:
        """Rebuild the loop `stage` on this block's elements, with `changes` to its fields."""
        body = self._formulas(stage, axes) or (*stage.update, *stage.emit)
        count = len(stage.update)
        fields: dict[str, Any] = {"update": body[:count], "emit": body[count:]}
        for name, links in self._splitting.access[stage].fields.items():
            if name not in changes:
                tensors = tuple(self._tensor(x, _through(own, axes)) for x, own in links)
                fields[name] = tensors if isinstance(getattr(stage, name), tuple) else tensors[0]
        return stage.replace(**fields | changes, shape=self._shape(stage, axes))

    def _resumed(self, stage: Loop, axes: Link, alone: bool = False) -> Loop:
        """Rebuild the loop `stage` to go on from the earlier blocks, unless it runs `alone`."""
        if self._is_first(stage, axes):
            return self._rebuilt(stage, axes)
        if alone:  # A block that is not empty never shows the start of a scan that is not seeded.
            state = list(starmap(zeros, self._state_types(stage, axes)))
        else:
            state = self._carry(stage, axes, final=False)
        combine = stage.combine and attrs.evolve(stage.combine, seeded=not alone)
        return self._rebuilt(stage, axes, start=tuple(state), combine=combine)

    def _after_table(self, stage: Loop, axes: Link, own: Tensors) -> Tensors:
        """Put each column of the earlier blocks' table before the matching tensor of `own`."""
        if self._is_first(stage, axes):
            return own
        self._feed(stage, axes, final=False)
        shape = replaced(own[0].shape, stage.axis, sizes.size(f"table[{len(self.inputs)}]"))
        pairs = ([self._input(shape, x.dtype), x] for x in own)
        return [concatenate(pair[::-1] if stage.reverse else pair, stage.axis) for pair in pairs]

    def _formulas(self, stage: Stage, axes: Link) -> tuple[Scalar, ...]:
        access = self._splitting.access[stage]

        def read(x: Scalar, args: tuple[Scalar, ...]) -> Scalar:
            source, own = access.reads[x]
            return self._tensor(source, _through(own, axes)).read(args, x.mode)

        return scalar.rewrite(access.formulas, read=read)

    def _carry(self, stage: Loop, axes: Link, final: bool) -> list[Tensor]:
        """Return a loop's state before this block or, if `final`, after its very last block."""
        if (stage, axes, final) not in self._carries:
            self._feed(stage, axes, final)
            state, sums = self._state(stage, axes), scaled_sums(stage)
            for k, scaled in zip(sums, state[len(stage.start) :]):
                state[k] = maths.where(maths.isfinite(state[k]), state[k], scaled / SUM_SCALE)
            self._carries[stage, axes, final] = state[: len(state) - len(sums)]
        return self._carries[stage, axes, final]

    def _feed(self, stage: Loop, axes: Link, final: bool) -> None:
        """Have the task get what a loop hands on before this block, or after its `final` block."""
        along, grid = stage.axis, self._chunks(stage, axes)
        grid = replaced(grid, along, self._splitting.domain(stage)[along]) if final else grid
        order = filled(grid[along], stage.reverse)
        before = dict(zip(order[1:], order))

        def locate(index: Index) -> Index:
            own = _index(axes, index)
            return replaced(own, along, order[-1] if final else before[own[along]])

        self.feeds.append(Feed(stage, grid, locate))

    def _state_types(self, stage: Loop, axes: Link) -> list[tuple[sizes.Shape, DType]]:
        """List the shape and dtype of each component of a loop's state in this block."""
        finals = stage.outputs[-len(stage.start) :]
        shapes = (self._shape(x, _through(axes_of(x), axes)) for x in finals)
        return [(shape, x.dtype) for shape, x in zip(shapes, stage.start)]

    def _state(self, stage: Loop, axes: Link) -> list[Tensor]:
        """Add and return the inputs that take what `last_state` built for another block."""
        types = self._state_types(stage, axes)
        types += [(types[0][0], BOOL)] if stage.positional else []
        return list(starmap(self._input, [*types, *(types[k] for k in scaled_sums(stage))]))

    def _input(self, shape: sizes.Shape, dtype: DType) -> Tensor:
        self.inputs.append(Input.of(len(self.inputs), TensorType(shape, dtype)).output())
        return self.inputs[-1]

    def _shape(self, x: Tensor | Map | Loop, link: Link) -> sizes.Shape:
        return tuple(n if k is None else self._sizes[k] for n, k in zip(x.shape, link))

    def _chunks(self, x: Any, link: Link) -> Chunks:
        return tuple((n,) if k is None else self._grid[k] for n, k in zip(x.shape, link))


def filled(cuts: Sequence[int], reverse: bool) -> list[int]:
    """The numbers of the chunks that are not empty, in the order that a scan meets them."""
    return [k for k, n in enumerate(cuts) if n][:: -1 if reverse else 1]


def _through(first: Link, then: Link) -> Link:
    return tuple(None if k is None else then[k] for k in first)


def _index(link: Link, index: Index) -> Index:
    return tuple(0 if k is None else index[k] for k in link)
