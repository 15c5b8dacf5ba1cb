"""Rewrites a trace to compute one block of a Dask array. A grid is each axis's chunk lengths.

A stage is one node of the trace, such as a map or a loop. A loop hands a carry from block to block.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import zip_longest
from typing import Any, NamedTuple, TypeAlias

import topi
from opdef.interop.dask import loops
from opdef.interop.dask.splitting import Chunks, Link, Splitting, axes_of, refusal
from topi.computes.elementwise.maps import as_tensor
from topi.computes.shapes.along import replaced
from topi.ir import BOOL, DType, Failure, Loop, Scalar, Tensors, TensorType, scalar, sizes
from topi.ir.tensor import Input, Map, Stage, Tensor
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
        self._carries: dict[tuple[Loop, Link, bool], Tensors] = {}

    def results(self, wanted: Sequence[Tensor]) -> tuple[Tensor, ...]:
        """Build this block of each tensor in `wanted`. Their axes must be those of the grid."""
        return tuple(self._computed(x, self.axes) for x in wanted)

    def last_state(self, stage: Loop, alone: bool = False) -> Tensors:
        """Build the carry that a loop hands on after this block. `alone` ignores earlier blocks."""
        is_first = self._is_first(stage, self.axes)
        carry = None if is_first or alone else self._carry(stage, self.axes, final=False)
        return loops.continued(self._rebuilt(stage, self.axes), carry, is_first)[1]

    def combined(self, stage: Loop) -> Tensors:
        """Build the merge of two carries by the binop of `stage`. They become the next inputs."""
        early, late = self._carry_inputs(stage, self.axes), self._carry_inputs(stage, self.axes)
        return loops.merged(stage.replace(update=self._formulas(stage, self.axes)), early, late)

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
        is_cut = loops.is_carried(stage) and len(self._splitting.domain(stage)[stage.axis]) > 1
        if is_cut and loops.is_final(x):
            state = loops.state_in(stage, self._carry(stage, axes, final=True))
            return as_tensor(topi.cast(state[x.slot - stage.num_running], x.dtype))
        if not loops.is_carried(stage) or self._is_first(stage, axes):
            return self._rebuilt(stage, axes).output(x.slot)
        carry = self._carry(stage, axes, final=False)
        return loops.continued(self._rebuilt(stage, axes), carry, False)[0][x.slot]

    def _is_first(self, stage: Loop, axes: Link) -> bool:
        """Whether the loop `stage` meets no element before those of this block."""
        return axes[stage.axis] is None or (axes[stage.axis], stage.reverse) in self._edges

    def _rebuilt(self, stage: Loop, axes: Link) -> Loop:
        """Rebuild the loop `stage` on this block's elements, as if it were the first block."""
        body, count = self._formulas(stage, axes) or (*stage.update, *stage.emit), len(stage.update)
        fields: dict[str, Any] = {"update": body[:count], "emit": body[count:]}
        for name, links in self._splitting.access[stage].fields.items():
            tensors = tuple(self._tensor(x, _through(own, axes)) for x, own in links)
            fields[name] = tensors if isinstance(getattr(stage, name), tuple) else tensors[0]
        return stage.replace(**fields, shape=self._shape(stage, axes))

    def _formulas(self, stage: Stage, axes: Link) -> tuple[Scalar, ...]:
        access = self._splitting.access[stage]

        def read(x: Scalar, args: tuple[Scalar, ...]) -> Scalar:
            source, own = access.reads[x]
            return self._tensor(source, _through(own, axes)).read(args, x.mode)

        return scalar.rewrite(access.formulas, read=read)

    def _carry(self, stage: Loop, axes: Link, final: bool) -> Tensors:
        """Feed in a loop's carry from before this block or, if `final`, from its last block."""
        along, grid = stage.axis, self._chunks(stage, axes)
        grid = replaced(grid, along, self._splitting.domain(stage)[along]) if final else grid
        order = filled(grid[along], stage.reverse)
        before = dict(zip(order[1:], order))

        def locate(index: Index) -> Index:
            own = _index(axes, index)
            return replaced(own, along, order[-1] if final else before[own[along]])

        if (stage, axes, final) not in self._carries:
            self.feeds.append(Feed(stage, grid, locate))
            self._carries[stage, axes, final] = self._carry_inputs(stage, axes)
        return self._carries[stage, axes, final]

    def _carry_inputs(self, stage: Loop, axes: Link) -> Tensors:
        """Add and return the inputs that take what `last_state` built for another block."""
        like = loops.continued(stage, None, True)[1]
        if not loops.has_table(stage):
            link = _through(loops.final_axes(stage), axes)
            return [self._input(self._shape(x, link), x.dtype) for x in like]
        length = sizes.size(f"table[{len(self.inputs)}]")
        shape = replaced(self._shape(stage, axes), stage.axis, length)
        return [self._input(shape, x.dtype) for x in like]

    def _input(self, shape: sizes.Shape, dtype: DType) -> Tensor:
        self.inputs.append(Input.of(len(self.inputs), TensorType(shape, dtype)).output())
        return self.inputs[-1]

    def _shape(self, x: Tensor | Map | Loop, link: Link) -> sizes.Shape:
        return tuple(n if k is None else self._sizes[k] for n, k in zip_longest(x.shape, link))

    def _chunks(self, x: Any, link: Link) -> Chunks:
        return tuple((n,) if k is None else self._grid[k] for n, k in zip(x.shape, link))


def filled(cuts: Sequence[int], reverse: bool) -> list[int]:
    """List the numbers of the chunks that are not empty, in the order that a scan meets them."""
    return [k for k, n in enumerate(cuts) if n][:: -1 if reverse else 1]


def _through(first: Sequence[int | None], then: Link) -> Link:
    return tuple(None if k is None else then[k] for k in first)


def _index(link: Link, index: Index) -> Index:
    return tuple(0 if k is None else index[k] for k in link)
