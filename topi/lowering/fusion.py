"""Which stages share a kernel.

Backwards from the results, each map is either inlined into its readers or becomes a root. Forwards,
a root that reads the latest kernel before it only element for element joins that kernel's stores.
Stages that no result needs are never visited.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple, cast

import attrs

from topi.ir import Compact, Concat, Extern, Scalar, is_float, ranges, scalar, sizes
from topi.ir.loops import Loop, has_core_kernel, has_formulas, is_endless
from topi.ir.tensor import Constant, Input, Map, Stage, Tensor
from topi.lowering.homes import Home, home_behind
from topi.lowering.overwrites import earlier_readers, overwritten, picked
from topi.lowering.overwrites import is_flat as is_flat
from topi.lowering.reuse import axes_in, is_dense, is_outer, is_product, long_axes
from topi.lowering.siblings import siblings
from topi.util.interning import postorder

_BUDGET = 600  # The `scalar.cost` that fusion may pile into one kernel.
_MAX_DEPTH = 64  # Maps inlined into one another.
_DIVISION_DEPTH = 16  # What a reshape that divides counts as, for it multiplies an index's terms.
_MAX_COPIES = 8  # Places that one free map is inlined in.
_MAX_RECOMPUTED = 3  # Places in a step that one operation is inlined in.
_RECOMPUTED = 2  # A map this cheap, such as x - mean, costs less to repeat than to store.
_CHEAP = 4  # A map this cheap is recomputed under a broadcast.


@attrs.define(eq=False)
class Root:
    """A stage that is not inlined, or one `piece` of a concatenation, with its inlined maps."""

    stage: Stage
    piece: int = 0
    cost: int = 1
    inlined: list[Stage] = attrs.Factory(list)
    # Each tensor that it loads, and whether only ever at its own flat position.
    reads: dict[Tensor, bool] = attrs.Factory(dict)
    counts: set[Tensor] = attrs.Factory(set)
    final: bool = False  # In a loop's kernel: whether it goes with the finals.

    @property
    def tensor(self) -> Tensor:
        """The tensor that this root computes, if it is a map or a piece of a concatenation."""
        if isinstance(self.stage, Concat):
            return self.stage.pieces[self.piece]
        return self.stage.output()


@attrs.define(eq=False)
class Group:
    """The roots of one kernel. The first sets its kind and its domain.

    The `feeders` of a loop are maps that it computes, and stores, before its own elements.
    """

    roots: list[Root]
    cost: int
    feeders: Sequence[Root] = ()


@attrs.frozen
class Fusion:
    groups: list[Group]
    inlined: set[Tensor]
    stored: set[Tensor]  # Read by another kernel, or wanted by the caller.
    homes: Mapping[Tensor, Home]  # Of the tensors that are stored within others.


class Enclosing(NamedTuple):
    """The graph outside a loop's step: outputs of `stages` are in memory, `views` are inlined."""

    stages: set[Stage]
    views: set[Tensor]


class _Use(NamedTuple):
    root: Root
    path: tuple[Any, ...]  # The reads between the root and the tensor that move elements about.
    repeated: bool  # Whether a broadcast on the way reads each element many times.


def fuse(
    results: Sequence[Tensor],
    barriers: Collection[Tensor],
    outside: Enclosing | None = None,
    merges: Callable[[Stage], bool] | None = None,
    homes: Mapping[Tensor, Home] | None = None,
) -> Fusion:
    """Group the stages behind `results` into kernels. `barriers` are always stored in memory.

    To fuse a loop's body, pass the graph around it as `outside`. Reductions of the same data may
    share one loop if `merges(stage)` is true of each. `homes` are those of results that are copies.
    Unless it is None, the outputs of loops are given homes too.
    """
    given = outside.stages if outside else set()

    def ordered(merged: Mapping[Stage, Stage]) -> list[Stage]:
        def before(stage: Stage) -> list[Stage]:
            found = [*(x.stage for x in stage.inputs), *readers.get(stage, ())]
            return [] if stage in given else [merged.get(x, x) for x in found]

        return list(postorder((merged.get(x.stage, x.stage) for x in results), before))

    readers: dict[Stage, list[Stage]] = {}
    stages = ordered({})
    readers = earlier_readers([x for x in stages if x not in given])
    # A merged reduction could have to run both before an update and after it.
    merged = siblings(stages, merges) if merges and not any(readers.values()) else {}
    stages = ordered(merged) if merged or readers else stages
    whole = {*results, *barriers, *picked(readers)}
    whole.update(x for stage in stages if isinstance(stage, Extern) for x in stage.operands)
    finder = _RootFinder(whole, outside)
    for stage in reversed(stages):
        finder.visit(stage)
    homes = {} if homes is None else finder.with_homes(homes)
    groups, stored = _join(finder.roots[::-1], barriers, finder.in_step, homes)
    return Fusion(groups, finder.inlined, stored | set(results), homes)


class _RootFinder:
    """The backward half of fusion. Each map that it visits is inlined, or else becomes a root."""

    def __init__(self, whole: set[Tensor], outside: Enclosing | None) -> None:
        self.whole, self.in_step = whole, outside is not None
        self.outside = outside or Enclosing(set(), set())
        self.uses: defaultdict[Tensor, dict[_Use, int]] = defaultdict(dict)  # Use -> its depth.
        self.roots: list[Root] = []
        self.inlined: set[Tensor] = set()
        self.reread: set[Tensor] = set()  # What a map that is computed more than once reads.

    def visit(self, stage: Stage) -> None:
        """Inline `stage` or make it a root. Call this after visiting every stage that reads it."""
        given = isinstance(stage, Input | Constant) or stage in self.outside.stages
        if not given and isinstance(stage, Map) and self._inline(stage):
            return
        for tensor in stage.outputs:
            for use in self.uses.pop(tensor, ()):
                use.root.reads[tensor] = use.root.reads.get(tensor, True) and not use.path
        if given:
            return
        if has_core_kernel(stage):
            root = self._root(stage)
            for source in stage.sources:
                whole = any(source is x for x in cast(Loop, stage).captured)
                self._use(source, _Use(root, ("captured" if whole else "core",), True), 0)
        elif isinstance(stage, Concat):
            for k in reversed(range(len(stage.pieces))):
                self._use(stage.pieces[k], _Use(self._root(stage, k), (), False), 0)
        else:
            root = self._root(stage)
            start = stage.start if isinstance(stage, Loop) else ()
            for k, source in enumerate(stage.sources):
                once_per_row = k >= len(stage.sources) - len(start)
                self._use(source, _Use(root, ("start",) * once_per_row, False), 0)
            self._follow(stage, {_Use(root, (), False): 0})

    def with_homes(self, given: Mapping[Tensor, Home]) -> dict[Tensor, Home]:
        """The homes `given`, and one for each output of a loop that one root alone only moves."""
        homes, uses = dict(given), Counter(x for root in self.roots for x in root.reads)
        alone = {x for x in uses if uses[x] == 1 and x.stage not in self.outside.stages}
        for root in self.roots:
            x, reads = root.stage.output(), root.reads.keys()
            private = reads <= alone and self.whole.isdisjoint(reads) and not root.counts
            if private and (isinstance(root.stage, Map) or x in given):
                own = given.get(x) or Home(x, ranges.ravel(ranges.indices(x.shape), x.shape))
                homes |= home_behind(root.tensor, own, reads)
        return homes

    def _root(self, stage: Stage, piece: int = 0) -> Root:
        self.roots.append(Root(stage, piece, _weight(stage), counts=set(stage.counts)))
        return self.roots[-1]

    def _use(self, tensor: Tensor, use: _Use, depth: int) -> None:
        self.uses[tensor][use] = max(depth, self.uses[tensor].get(use, 0))

    def _follow(self, stage: Stage, uses: dict[_Use, int]) -> None:
        for read in stage.reads:
            shape = stage.shape if isinstance(stage, Map) else None
            step = () if shape is not None and is_flat(read, shape) else ((read.args, shape),)
            repeats = shape is None or not long_axes(stage.output()) <= axes_in(read)
            further_depth = _DIVISION_DEPTH if _divides(read) else 1
            for use, depth in uses.items():
                further = _Use(use.root, use.path + step, use.repeated or repeats)
                self._use(read.tensor, further, depth + further_depth)

    def _inline(self, stage: Map) -> bool:
        tensor, cost = stage.output(), scalar.cost([stage.body])
        uses = self.uses[tensor]
        always = stage.body.op == "const" or tensor in self.outside.views or is_endless(stage.shape)
        if tensor in self.whole or not always:
            free = cost == 0 or not stage.shape or (not stage.reads and cost <= _CHEAP)
            repeated = any(use.repeated for use in uses)
            # In a step a pass costs little more than its stores, and so more than one operation.
            free |= self.in_step and cost == 1 and len(uses) <= _MAX_RECOMPUTED and not repeated
            again = not (free or repeated or self.in_step or tensor in self.reread)
            free |= again and len(uses) > 1 and cost <= _RECOMPUTED and _has_one_stream(stage)
            view = cost == 0 and len(stage.reads) == 1  # One load in place of another.
            once = len(uses) == 1 and (not repeated or (cost <= _CHEAP and not self.in_step))
            divides = _divides(*stage.reads)
            if (len(uses) > 1 or divides) and all(is_product(u.root.stage) for u in uses):
                # A product's terms are too many to store. An operand that divides packs slowly.
                free, once = is_outer(tensor) or (free and not divides), False
            if (
                tensor in self.whole
                or not (once or (free and len(uses) <= _MAX_COPIES))
                or (_rounds(stage) and any(has_core_kernel(u.root.stage) for u in uses))
                or (_gathers(stage) and any(u.path[:1] == ("captured",) for u in uses))
                or max(uses.values()) >= _MAX_DEPTH
                or (not view and any(use.root.cost + _weight(stage) > _BUDGET for use in uses))
            ):
                return False
        for use in uses:
            use.root.cost += _weight(stage)
            use.root.inlined.append(stage)
            use.root.counts.update(stage.counts)
        if tensor in self.reread or (cost and len(uses) > 1):
            self.reread.update(read.tensor for read in stage.reads)
        self._follow(stage, self.uses.pop(tensor))
        self.inlined.add(tensor)
        return True


def _has_one_stream(stage: Map) -> bool:
    """Whether the map reads one tensor element for element, and any others only by broadcast."""
    full = [read for read in stage.reads if long_axes(stage.output()) <= axes_in(read)]
    narrow = all(read.dtype.itemsize <= stage.body.dtype.itemsize for read in full)
    return len(full) == 1 and narrow and is_flat(full[0], stage.shape)


def _divides(*reads: Scalar) -> bool:
    """Whether a read divides an index to find its element, as a reshape that merges axes does."""
    return any(i.op == "size" and sizes.divides_index(i.dim) for x in reads for i in x.args)


def _gathers(stage: Map) -> bool:
    """Whether data decide where the map finds each of its elements, and none is repeated."""
    moved = any(i.free and i.op != "size" for x in stage.reads for i in x.args)
    return moved and is_dense(stage.output())


def _rounds(stage: Map) -> bool:
    """Whether the map does float arithmetic, which a step might fuse into its own FMAs."""
    return scalar.cost_of(x for x in scalar.walk([stage.body]) if is_float(x.dtype)) > 0


def _weight(stage: Stage) -> int:
    return scalar.cost(stage.formulas) + len(stage.reads)


def _join(
    roots: list[Root], barriers: Collection[Tensor], in_step: bool, homes: Collection[Tensor]
) -> tuple[list[Group], set[Tensor]]:
    groups: list[Group] = []
    ready: dict[Tensor, int] = {}  # The group after which a tensor is complete.
    local: dict[Tensor, bool] = {}  # Tensors that later roots can take from registers -> `final`.
    stored: set[Tensor] = set()
    for root in roots:
        latest = max((ready.get(x, -1) for x in (*root.reads, *root.counts)), default=-1)
        near = [x for x in root.reads if ready.get(x, -1) == latest >= 0]
        joins = (
            all(x in local and root.reads[x] and x not in barriers for x in near)
            and len({local[x] for x in near}) == 1
            and groups[latest].cost + root.cost <= _BUDGET
        )
        if any(x in homes for x in near):  # The loop that emits it does this root's work.
            groups[latest].roots.append(root)
            ready[root.stage.output()] = latest
            continue
        feeds = joins and in_step and isinstance(groups[latest].roots[0].stage, Map | Concat)
        if feeds and has_formulas(root.stage) and not overwritten(root.stage):
            position, group = latest, groups[latest]
            groups[latest] = Group([root], group.cost + root.cost, feeders=group.roots)
        elif joins and isinstance(root.stage, Map | Concat):
            root.final, position = local[near[0]], latest
            groups[position].roots.append(root)
            groups[position].cost += root.cost + 1
        else:
            position = len(groups)
            groups.append(Group([root], root.cost))
        stored.update(x for x in root.reads if ready.get(x) != position)
        for tensor in root.stage.outputs:
            ready[tensor] = max(position, ready.get(tensor, -1))
        local.update(_in_registers(root))
    return groups, stored


def _in_registers(root: Root) -> dict[Tensor, bool]:
    stage = root.stage
    if isinstance(stage, Map):
        return {stage.output(): root.final}
    if isinstance(stage, Loop) and stage.on_scalars and not stage.is_update:
        return {x: x.slot >= stage.num_running for x in stage.outputs}
    if isinstance(stage, Compact) and stage.capacity is None:
        return dict.fromkeys(stage.outputs[1:], False)
    return {}
