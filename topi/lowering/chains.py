"""Row fusion: a reduction, and the kernels that need only the same rows of each other, as a chain.

A back end may run a chain a block of rows at a time, part after part, so that what passes between
the parts never leaves the cache. Each part is an ordinary kernel, and so no bit changes.

Seen as `rows` rows, a tensor's row r is the r-th of that many equal stretches of its elements.
"""

from collections import defaultdict, deque
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cache

import attrs

from topi.ir import Dim, Loop, Map, Scalar, Shape, Stage, Tensor, scalar, sizes
from topi.ir.loops import has_formulas
from topi.lowering.fusion import Fusion, Group, is_flat
from topi.lowering.kernels import LENGTH, MapKernel, stride
from topi.lowering.products import ProductKernel
from topi.lowering.steps import KernelStep, Step
from topi.util.interning import postorder

_MAX_PARTS = 32  # The most kernels in one chain.
_REACH = 4  # A kernel tries to join this many earlier and later users of each of its tensors.
_PLAIN = ("map", "scan", "reduce", "recur")  # The kinds of stage that a chain may have.


@attrs.frozen(eq=False)
class Chain:
    """Consecutive kernels, each of which needs only the same row of what the earlier ones write.

    If the chain `streams`, a part needs only the same element, so a row may be cut into blocks too.
    `buffers` numbers the tensors that only the chain reads. Tensors with the same number have equal
    sizes and are never live together. `distant` tensors are read outside the current block.
    """

    num_parts: int
    rows: Dim
    streams: bool
    buffers: dict[Tensor, int]
    distant: frozenset[Tensor]


class _Node:
    """A fused group of stages, with what it reads and writes: a candidate part of a chain."""

    def __init__(self, group: Group, steps: Sequence[Step], fusion: Fusion) -> None:
        self._inlined = fusion.inlined
        self.stage = group.roots[0].stage
        self._roots = group.roots
        self.written = {x for root in self._roots for x in root.stage.outputs}
        reads = (x for root in self._roots for x in (*root.reads, *root.counts))
        operands = (x for step in steps for x in step.operands if x not in step.written)
        self.read = dict.fromkeys(x for x in (*reads, *operands) if x not in self.written)
        kernels = [s for s in steps if isinstance(s, KernelStep) and s.written & self.written]
        plain = all(root.stage.kind in _PLAIN for root in self._roots) and len(kernels) == 1
        self.part = kernels[0] if plain and _fits(self.stage, *kernels) else None
        self.tensors = [x for x in self.part.operands if x.shape] if self.part else []
        self.beyond_row = cache(self._beyond_row)

    @property
    def rows(self) -> Dim | None:
        """The number of rows of a loop of scalars. None for a map, which takes its neighbours'."""
        stage = self.stage
        if isinstance(stage, Loop) and stage.on_scalars:
            return sizes.product(stage.shape[: min(stage.axes, default=0)])
        return None

    @property
    def walks_forward(self) -> bool:
        """Whether the kernel visits its elements in row-major order, and can stop after any."""
        stage = self.stage
        if not isinstance(stage, Loop) or stage.kind not in ("scan", "reduce"):
            return isinstance(stage, Map)
        last = range(len(stage.shape) - len(stage.axes), len(stage.shape))
        return not stage.reverse and stage.axes == tuple(last)

    def _beyond_row(self, rows: Dim) -> set[Tensor]:
        """The tensors that the kernel may read outside the current row, given `rows` rows."""

        def inlined(stage: Stage) -> list[Stage]:
            return [x.stage for x in stage.inputs if x in self._inlined]

        stages = list(postorder((root.stage for root in self._roots), inlined))
        found: set[Tensor] = set()
        for stage in reversed(stages):
            is_map = isinstance(stage, Map)
            moved = is_map and stage.output() in found and stage.output() in self._inlined
            for read in stage.reads:
                if moved or not (is_map and _keeps_row(read, stage.dims, rows)):
                    found.add(read.tensor)
        return found

    def beyond_element(self) -> set[Tensor]:
        """The tensors that the kernel may read at another position than the current element's."""
        size = sizes.product(self.stage.dims)
        reads = ((x, flat and not r.final) for r in self._roots for x, flat in r.reads.items())
        return {x for x, flat in reads if not (flat and sizes.same(x.size, size))}


def _fits(stage: Stage, step: KernelStep) -> bool:
    """Whether `step`, the kernel of `stage`, walks whole rows in order, so that it may be a part.

    A transpose does not, nor does an unrolled or a tiled reduction, nor a loop that ends early.
    """
    if isinstance(stage, Loop):
        return not (step.kernel.ends_early or isinstance(step.kernel, MapKernel | ProductKernel))
    _, length, inner = (size for size, _ in step.parameters[:3])
    along = stride(step.kernel.stores[0].offset, LENGTH)
    if sizes.same(length, 1) or along is None:
        return along is not None
    size = step.parameters[along.var.number].size if along.op == "var" else scalar.as_size(along)
    return size is not None and sizes.same(size, inner)


def _keeps_row(read: Scalar, shape: Shape, rows: Dim) -> bool:
    """Whether `read`, in a map of `shape` seen as `rows` rows, stays within the current row."""
    count: Dim = 1
    for k, (position, n, m) in enumerate(zip(read.args, shape, read.tensor.shape)):
        index = scalar.as_size(position)
        own = sizes.same(n, 1) or (index is not None and sizes.same(index, sizes.index(k)))
        if sizes.same(count, rows) or not (own and sizes.same(n, m)):
            break
        count = count * n
    return sizes.same(count, rows) or is_flat(read, shape)


class _Run:
    """Nodes that will run together as one chain. `rows` is None until a loop is among them."""

    def __init__(self, nodes: list[_Node], rows: Dim | None) -> None:
        self.nodes, self.rows = nodes, rows
        self.written = {x for node in nodes for x in node.written}
        self.read = dict.fromkeys(x for node in nodes for x in node.read)

    def streams(self) -> bool:
        size = sizes.product(self.nodes[0].stage.dims)
        return all(
            node.walks_forward
            and sizes.same(sizes.product(node.stage.dims), size)
            and self.written.isdisjoint(node.beyond_element() - node.written)
            for node in self.nodes
        )

    def distant(self, node: _Node) -> set[Tensor]:
        """The tensors that `node` reads outside its row, or outside its element if `rows` is 1."""
        assert self.rows is not None
        found = node.beyond_element() if sizes.same(self.rows, 1) else node.beyond_row(self.rows)
        return found - node.written


def _joined(early: _Run, late: _Run, shared: Tensor) -> _Run | None:
    """Merge two runs if that is legal and keeps the tensor `shared` in cache, or return None."""
    nodes, counts = early.nodes + late.nodes, [x.rows for x in (early, late) if x.rows is not None]
    if not sizes.same(counts[0], counts[-1]) or len(nodes) > _MAX_PARTS:
        return None
    run = _Run(nodes, counts[0])
    if sizes.same(counts[0], 1) and not run.streams():
        return None
    near = run.written | {shared}
    return run if all(near.isdisjoint(run.distant(node)) for node in nodes) else None


def _reordered(order: list[_Run], early: _Run, late: _Run, joined: _Run) -> list[_Run] | None:
    """Put `joined` in `order` for `early` and `late`. None if a third must run between them."""
    first, last = order.index(early), order.index(late)
    before, after, later = [], [], set(early.written)
    for run in order[first + 1 : last]:
        if later.isdisjoint(run.read):
            before.append(run)
        elif not run.written.isdisjoint(late.read):
            return None
        else:
            after.append(run)
            later |= run.written
    return [*order[:first], *before, joined, *after, *order[last + 1 :]]


def _runs(
    nodes: Sequence[_Node], barriers: Collection[Tensor], copies: Collection[Tensor]
) -> list[_Run]:
    """Gather `nodes` into runs, and return the runs in an order to execute them in.

    Each reduction, and each loop that reads one of the `copies`, takes in all neighbours it can.
    """
    order = [_Run([node], node.rows) for node in nodes]
    run_of = dict(zip(nodes, order))
    users: defaultdict[Tensor, list[_Node]] = defaultdict(list)
    for node in nodes:
        for x in node.tensors:
            users[x].append(node)

    def neighbours(nodes: Iterable[_Node]) -> Iterator[tuple[_Node, Tensor]]:
        for node in nodes:
            for x in node.tensors:
                k = users[x].index(node)
                yield from ((other, x) for other in users[x][max(k - _REACH, 0) : k + 1 + _REACH])

    def grow(run: _Run) -> None:
        pending, blocked = deque(neighbours(run.nodes)), list[tuple[_Node, Tensor]]()
        while pending and len(run.nodes) < _MAX_PARTS:
            node, x = pending.popleft()
            if (other := run_of[node]) is run:
                continue
            early, late = sorted((run, other), key=order.index)
            fenced = any(y in barriers for y in (x, *early.written.intersection(late.read)))
            if fenced or not (joined := _joined(early, late, x)):
                continue
            if changed := _reordered(order, early, late, joined):
                order[:], run = changed, joined
                run_of.update(dict.fromkeys(run.nodes, run))
                pending += [*neighbours(other.nodes), *blocked]
                blocked.clear()
            else:  # What stands between them may yet join.
                blocked.append((node, x))

    for node in nodes:
        copied = has_formulas(node.stage) and any(x in copies for x in node.read)
        if node.part and (copied or node.stage.kind == "reduce") and len(run_of[node].nodes) == 1:
            grow(run_of[node])
    return order


def _buffers(parts: Sequence[KernelStep], private: Collection[Tensor]) -> dict[Tensor, int]:
    """Give each `private` tensor a buffer number, reusing buffers whose tensors are dead."""
    last_use = {x: part for part in parts for x in part.operands}
    numbers: dict[Tensor, int] = {}
    free: list[Tensor] = []
    for part in parts:
        own = [x for x in part.operands if x in private]
        for x in (x for x in own if x not in numbers):
            alike = [y for y in free if y.dtype == x.dtype and sizes.same(y.size, x.size)]
            numbers[x] = numbers[alike[-1]] if alike else len(numbers)
            free = [y for y in free if not alike or y is not alike[-1]]
        free += [x for x in own if last_use[x] is part]
    return numbers


def chained(
    fusion: Fusion,
    steps: Sequence[Sequence[Step]],
    results: Iterable[Tensor],
    barriers: Collection[Tensor],
    copies: Collection[Tensor],
) -> list[tuple[list[int], Chain | None]]:
    """Order the fused groups, as pairs of group numbers and their `Chain` (None for a lone group).

    `steps` are those of each group. No chain passes one of the `barriers` from part to part.
    """
    nodes = {_Node(*pair, fusion): k for k, pair in enumerate(zip(fusion.groups, steps))}
    runs = _runs(list(nodes), barriers, copies)
    public = {*results, *(x for run in runs for x in run.read if x not in run.written)}

    def chain(run: _Run) -> Chain | None:
        if run.rows is None or len(run.nodes) == 1:
            return None
        parts, streams = [node.part for node in run.nodes if node.part], run.streams()
        distant = (node.beyond_element() if streams else run.distant(node) for node in run.nodes)
        buffers = _buffers(parts, run.written - public)
        return Chain(len(parts), run.rows, streams, buffers, frozenset().union(*distant))

    return [([nodes[node] for node in run.nodes], chain(run)) for run in runs]
