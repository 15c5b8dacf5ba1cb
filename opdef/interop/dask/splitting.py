"""Decides which axes of a trace are cut into chunks, and refuses stages that cannot be cut."""

import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate, chain, pairwise, product
from typing import Any, NamedTuple, TypeAlias

from opdef.interop.dask.loops import final_axes, is_carried, is_final
from topi.errors import ArgumentError
from topi.ir import Concat, Loop, Map, Measure, Scalar, Stage, Tensor, ranges, scalar, sizes
from topi.ir.tensor import Constant
from topi.util import postorder, trees

Cuts: TypeAlias = tuple[int, ...]  # The chunks' lengths along one axis.
Chunks: TypeAlias = tuple[Cuts, ...]
# For each axis of a tensor, the axis of a stage or a grid that it is cut along with, or None.
Link: TypeAlias = tuple[int | None, ...]

_MOVES = "it uses positions, neighbours or gathered elements"
_REASONS = {"reduce": "it reduces", "core loop": "each step takes a whole tensor"}


class Access(NamedTuple):
    """How a map or a loop takes its operands. The stage's `tied` axes cannot be cut."""

    formulas: tuple[Scalar, ...]  # The stage's formulas, simplified for its shape.
    fields: dict[str, list[tuple[Tensor, Link]]]  # The tensors that it takes whole, by field.
    reads: dict[Scalar, tuple[Tensor, Link]]
    tied: frozenset[int]


class Splitting:
    """Works out the `chunks` of each tensor between `sources` (Dask or NumPy arrays) and `results`.

    All sizes must be numbers. A block recomputes whatever it reads, except the tensors in `stored`.
    Those are scans across chunks that feed another such scan, which has two passes.
    """

    def __init__(self, results: Sequence[Tensor], sources: Mapping[Tensor, Any]) -> None:
        self.sources = dict(sources)
        self.chunks: dict[Tensor, Chunks] = {}
        self.access: dict[Stage, Access] = {}
        self.stored: set[Tensor] = set()
        scans: dict[Tensor, set[Tensor]] = {}  # The nearest cut scans at or behind each tensor.
        for x in postorder(results, lambda x: () if x in sources else x.stage.inputs):
            if isinstance(stage := x.stage, Constant):
                self.sources[x] = stage.array
            self.chunks[x] = tuple(map(_refined, self._cuts(x), x.shape))
            scans[x] = set().union(*(scans[y] for y in stage.inputs if x not in sources))
            if is_carried(stage) and len(self.domain(stage)[stage.axis]) > 1:
                self.stored |= scans[x]
                scans[x] = set() if is_final(x) else {x}

    def domain(self, stage: Map | Loop) -> Chunks:
        """Return the chunk lengths on each axis of `stage`, cut wherever any operand is cut."""
        access = self.access.get(stage) or self.access.setdefault(stage, _access(stage))
        found: list[list[Cuts]] = [[] for _ in stage.shape]
        for operand, link in chain(*access.fields.values(), access.reads.values()):
            for number, (axis, cuts) in enumerate(zip(link, self.chunks[operand])):
                if axis is not None and axis not in access.tied:
                    found[axis].append(cuts)
                elif sum(map(bool, cuts)) > 1 and all(operand.shape):
                    raise refusal(stage, number)
        return tuple(map(_refined, found, stage.shape))

    def is_moved(self, x: Tensor, chunks: Chunks) -> bool:
        """Whether Dask itself arranges `x` in `chunks`, since no block can compute its own part."""
        if x in self.sources or 0 in x.shape or x.stage not in self.access:
            return True
        return any(k is None and len(cuts) > 1 for k, cuts in zip(axes_of(x), chunks))

    def _cuts(self, x: Tensor) -> Sequence[Sequence[Cuts]]:
        """List, for each axis of `x`, the ways in which its operands have cut that axis."""
        if x in self.sources:
            return [[cuts] for cuts in getattr(self.sources[x], "chunks", [()] * x.ndim)]
        if isinstance(stage := x.stage, Concat):
            found: list[Any] = list(zip(*(self.chunks[piece] for piece in stage.pieces)))
            is_cut = any(len(cuts) > 1 for cuts in found[stage.axis])
            found[stage.axis] = [tuple(filter(None, chain(*found[stage.axis])))] * is_cut
            return found
        if (source := flattened(stage)) is not None:
            own = self.chunks[source]
            return [[flat_cuts(in_runs(own, math.prod(map(max, own))))]]
        if isinstance(stage, Map | Loop):
            domain = self.domain(stage)
            return [[] if k is None else [domain[k]] for k in axes_of(x)]
        if isinstance(stage, Measure):
            raise ArgumentError(
                "it cannot be split into chunks, as a size in it depends on data; "
                "give window= or num_groups= as a Python int"
            )
        raise ArgumentError(
            "it cannot be split into chunks, as it selects by a mask, sorts or calls a "
            "library, and Dask arrays are never gathered; compute() the array first, "
            "or use map_blocks to treat each chunk alone"
        )


def _access(stage: Map | Loop) -> Access:
    shape, own = stage.shape, range(len(stage.shape))
    extents = ranges.extents_of(shape)
    indices = {index: 0 if n == 1 else sizes.of_atom(index) for index, n in extents.items()}

    def linked(x: Tensor, axes: Iterable[int | None]) -> tuple[Tensor, Link]:
        """Link the axes of `x` to `axes` of the stage, except where they broadcast."""
        cut = [k if k is not None and n == shape[k] else None for k, n in zip(axes, x.shape)]
        return x, (*cut, *[None] * (x.ndim - len(cut)))

    formulas, reads = scalar.substituted(stage.formulas, indices, extents), {}
    loose = list(formulas)  # Whatever is not merely an element's own position in a read.
    for x in scalar.walk(formulas):
        link: Link = (None,) * len(x.args)
        if x.op == "read":
            reads[x] = _, link = linked(x.tensor, map(_axis_of_index, x.args))
        loose += [arg for arg, axis in zip(x.args, link) if axis is None]
    if isinstance(stage, Map):
        tied = frozenset(a.label.axis for x in loose if x.op == "size" for a in x.free)
        return Access(formulas, {}, reads, tied)
    fields = {}
    for name, value in stage.fields.items():
        tensors = [x for x in trees.leaves(value) if isinstance(x, Tensor)]
        if tensors and name not in stage.closed:
            axes = {"start": final_axes(stage), "captured": ()}.get(name, own)
            fields[name] = [linked(x, axes) for x in tensors]
    return Access(formulas, fields, reads, frozenset(() if is_carried(stage) else stage.axes))


def axes_of(x: Tensor) -> Link:
    """Link `x` to the axes of its stage. A core axis, or an axis of keys, has no link."""
    if not isinstance(x.stage, Loop):
        return tuple(range(x.ndim))
    axes = final_axes(x.stage) if is_final(x) else range(len(x.stage.shape))
    return (*axes, *[None] * (x.ndim - len(axes)))


def refusal(stage: Stage, axis: int) -> ArgumentError:
    return ArgumentError(
        f"it cannot be split between the chunks of axis {axis}, along which "
        f"{_REASONS.get(stage.kind, _MOVES)}, and Dask arrays are never gathered; "
        f"if that axis fits in one chunk, rechunk({{{axis}: -1}}) first"
    )


def flattened(stage: Stage) -> Tensor | None:
    """Return the tensor whose elements `stage` lists in row-major order, as for `axis=None`."""
    if not isinstance(stage, Map) or stage.body.op != "read" or len(stage.shape) != 1:
        return None
    source: Tensor = stage.body.tensor
    positions = scalar.positions(stage.body)
    flattens = (
        stage.body.mode == "unchecked"
        and positions is not None
        and source.size == stage.shape[0] > max(source.shape, default=1)
        and sizes.same(ranges.ravel(positions, source.shape), sizes.index(0))
    )
    return source if flattens else None


def in_runs(chunks: Chunks, limit: int) -> Chunks:
    """Recut `chunks` into blocks of at most `limit` elements, each contiguous in C order."""
    shape = [sum(cuts) for cuts in chunks]
    axis = next(k for k in range(len(shape)) if math.prod(shape[k + 1 :]) <= limit)
    step = limit // math.prod(shape[axis + 1 :])
    along = tuple(min(step, n - at) for n in chunks[axis] for at in range(0, n, step))
    return (*((1,) * n for n in shape[:axis]), along, *((n,) for n in shape[axis + 1 :]))


def flat_cuts(runs: Chunks) -> Cuts:
    """List the size of each chunk, in row-major order."""
    return tuple(map(math.prod, product(*runs)))


def _refined(options: Sequence[Cuts], length: Any) -> Cuts:
    """Chunk an axis at every boundary in any of `options`. A `length` of 0 or 1 is never cut."""
    cut = {cuts for cuts in options if len(cuts) > 1}
    if not cut or length <= 1:
        return (length,)
    if len(cut) == 1:
        return cut.pop()
    edges = sorted({0}.union(*map(accumulate, cut)))
    return tuple(end - start for start, end in pairwise(edges))


def _axis_of_index(position: Scalar) -> int | None:
    """Return k if `position` is just the index of a stage's axis k, and otherwise None."""
    atom = sizes.as_atom(position.dim) if position.op == "size" else None
    return atom.label.axis if atom is not None and atom.op == "index" else None
