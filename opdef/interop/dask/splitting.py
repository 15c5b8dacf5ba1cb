"""Decides which axes of a trace are cut into chunks, and refuses stages that cannot be cut."""

import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate, chain, pairwise, product
from typing import Any, NamedTuple, TypeAlias

from opdef.interop.dask.loops import core_shapes, final_number, is_carried
from topi.computes.shapes.along import replaced
from topi.errors import ArgumentError
from topi.ir import ranges, scalar, sizes
from topi.ir.loops import Loop
from topi.ir.scalar import Scalar
from topi.ir.sizes import Atom, Dim
from topi.ir.stages import Concat, Measure
from topi.ir.tensor import Constant, Map, Stage, Tensor
from topi.util import trees
from topi.util.interning import postorder

Cuts: TypeAlias = tuple[int, ...]  # The chunks' lengths along one axis.
Chunks: TypeAlias = tuple[Cuts, ...]
# For each axis of a tensor, the axis of something else that it is cut along with, or None if whole.
Link: TypeAlias = tuple[int | None, ...]

_MOVES = "it uses positions, neighbours or gathered elements"
_REASONS = {"reduce": "it reduces", "core loop": "each step takes a whole tensor"}


class Access(NamedTuple):
    """How a stage's axes map to those of the tensors it reads. The `tied` axes cannot be cut.

    `shape` has the axes' lengths. For a loop, the core axes of each output follow the loop axes.
    """

    shape: tuple[int, ...]
    formulas: tuple[Scalar, ...]  # The stage's own, with numbers for sizes.
    fields: dict[str, list[tuple[Tensor, Link]]]  # The tensors that it takes whole, by field.
    reads: dict[Scalar, tuple[Tensor, Link]]
    tied: frozenset[int]


class Splitting:
    """Works out the `chunks` of each tensor between `sources` (Dask or NumPy arrays) and `results`.

    A block recomputes whatever it reads, except the tensors in `stored`. Those are scans across
    chunks that feed another such scan, which would otherwise recompute them in each of its passes.
    """

    def __init__(
        self, results: Sequence[Tensor], sources: Mapping[Tensor, Any], values: Mapping[Atom, int]
    ) -> None:
        self.sources = dict(sources)
        self.chunks: dict[Tensor, Chunks] = {}
        self.access: dict[Stage, Access] = {}
        self.flattened: dict[Tensor, Tensor] = {}  # A flat tensor -> the one whose elements it has.
        self.stored: set[Tensor] = set()
        self.values = dict(values)
        self._scans: dict[Tensor, frozenset[Tensor]] = {}  # The nearest cut scans at or behind it.
        for x in postorder(results, lambda x: () if x in sources else x.stage.inputs):
            if isinstance(x.stage, Constant):
                self.sources[x] = x.stage.array
            self.chunks[x] = self._given(x) if x in self.sources else self._derived(x)
            self._note_scans(x)

    def shape(self, x: Tensor) -> tuple[int, ...]:
        return self._numbers(x.shape)

    def domain(self, stage: Stage) -> Chunks:
        """Return the chunk lengths on each axis of `stage`, cut wherever any operand is cut."""
        access = self.access[stage]
        found: list[list[Cuts]] = [[] for _ in access.shape]
        for operand, link in chain(*access.fields.values(), access.reads.values()):
            for number, (axis, cuts) in enumerate(zip(link, self.chunks[operand])):
                if axis is not None and axis not in access.tied:
                    found[axis].append(cuts)
                elif len(_filled(cuts)) > 1 and all(self.shape(operand)):
                    raise refusal(stage, number)
        return tuple(map(_refined, found, access.shape))

    def _numbers(self, shape: sizes.Shape) -> tuple[int, ...]:
        return tuple(sizes.evaluate(n, self.values) for n in shape)

    def _given(self, x: Tensor) -> Chunks:
        own = getattr(self.sources[x], "chunks", [(n,) for n in self.shape(x)])
        return tuple(_refined([cuts], n) for cuts, n in zip(own, self.shape(x)))

    def _derived(self, x: Tensor) -> Chunks:
        stage = x.stage
        if isinstance(stage, Measure):
            raise ArgumentError(
                "it cannot be split into chunks, as a size in it depends on data; "
                "give window= or num_groups= as a Python int"
            )
        if not isinstance(stage, Map | Loop | Concat):
            raise ArgumentError(
                "it cannot be split into chunks, as it selects by a mask, sorts or calls a "
                "library, and Dask arrays are never gathered; compute() the array first, "
                "or use map_blocks to treat each chunk alone"
            )
        if stage not in self.access:
            self.access[stage] = self._access(stage)
        if isinstance(stage, Concat):
            return self._joined(stage)
        if isinstance(stage, Map) and self.access[stage].tied and _flattens(stage):
            self.flattened[x] = stage.body.tensor
            own = self.chunks[self.flattened[x]]
            runs = in_runs(own, math.prod(map(max, own)))
            return (_refined([flat_cuts(runs)], *self.shape(x)),)
        domain = self.domain(stage)
        if isinstance(stage, Loop) and stage.positional and final_number(x) is not None:
            domain = replaced(domain, stage.axis, (self.shape(x)[stage.axis],))
        return tuple(domain[k] for k in axes_of(x))

    def _joined(self, stage: Concat) -> Chunks:
        pieces = [self.chunks[x] for x in stage.pieces]
        along = [chunks[stage.axis] for chunks in pieces]
        joined = [sum(map(_filled, along), ())] if any(len(cuts) > 1 for cuts in along) else []
        return tuple(
            _refined(joined if k == stage.axis else [chunks[k] for chunks in pieces], n)
            for k, n in enumerate(self.access[stage].shape)
        )

    def _access(self, stage: Map | Loop | Concat) -> Access:
        shape = self._numbers(stage.shape)
        formulas = self._settled(stage.formulas, shape)
        own = range(len(shape))
        if isinstance(stage, Concat):
            across = tuple(None if k == stage.axis else k for k in own)
            return Access(
                shape, (), {"pieces": [(x, across) for x in stage.pieces]}, {}, frozenset()
            )

        reads: dict[Scalar, tuple[Tensor, Link]] = {}
        loose = list(formulas)  # Whatever is not merely an element's own position in a read.
        for x in scalar.walk(formulas):
            link: Link = (None,) * len(x.args)
            if x.op == "read":
                lengths = self.shape(x.tensor)
                link = tuple(_own_axis(at, n, shape) for at, n in zip(x.args, lengths))
                reads[x] = x.tensor, link
            loose += [arg for arg, axis in zip(x.args, link) if axis is None]
        if isinstance(stage, Map):
            tied = frozenset(a.label.axis for x in loose if x.op == "size" for a in x.free)
            return Access(shape, formulas, {}, reads, tied)
        assert isinstance(stage, Loop)
        shape += tuple(n for core in core_shapes(stage) for n in self._numbers(core))

        def linked(x: Tensor, axes: Sequence[int | None]) -> tuple[Tensor, Link]:
            pairs = zip(axes, self.shape(x))
            cut = [k if k is not None and n == shape[k] else None for k, n in pairs]
            return x, (*cut, *[None] * (x.ndim - len(cut)))

        rest = [
            None if k in stage.axes else k for k in own if stage.positional or k not in stage.axes
        ]
        fields = {}
        for name, value in stage.fields.items():
            tensors = [x for x in trees.leaves(value) if isinstance(x, Tensor)]
            if tensors and name not in stage.closed:
                axes = {"start": rest, "captured": ()}.get(name, own)
                fields[name] = [linked(x, axes) for x in tensors]
        walked = () if is_carried(stage) else stage.axes
        tied = frozenset([*walked, *range(len(own), len(shape))])
        return Access(shape, formulas, fields, reads, tied)

    def _settled(self, formulas: Iterable[Scalar], shape: tuple[int, ...]) -> tuple[Scalar, ...]:
        known: dict[Atom, Dim] = dict(self.values)
        known.update((a, 0) for a, n in ranges.extents_of(shape).items() if n == 1)

        def rule(x: Scalar, args: tuple[Scalar, ...]) -> Scalar:
            if x.op == "size":
                return scalar.of_size(ranges.substitute(x.dim, known, ranges.extents_of(shape)))
            return scalar.rebuild(x, args)

        return scalar.rewrite(formulas, rule)

    def _note_scans(self, x: Tensor) -> None:
        stage, inputs = x.stage, () if x in self.sources else x.stage.inputs
        behind = frozenset().union(*(self._scans[y] for y in inputs))
        if is_carried(stage) and len(self.domain(stage)[stage.axis]) > 1:
            self.stored |= behind
            behind = frozenset([x] if final_number(x) is None else [])
        self._scans[x] = behind


def axes_of(x: Tensor) -> tuple[int, ...]:
    """For each axis of `x`, return the matching axis in the `Access.shape` of its stage."""
    stage = x.stage
    if not isinstance(stage, Loop):
        return tuple(range(x.ndim))
    ndim, cores = len(stage.shape), core_shapes(stage)
    kept = final_number(x) is None or stage.is_regrouped
    first = ndim + sum(map(len, cores[: x.slot]))
    loop = (k for k in range(ndim) if kept or k not in stage.axes)
    return (*loop, *range(first, first + len(cores[x.slot])))


def refusal(stage: Stage, axis: int) -> ArgumentError:
    return ArgumentError(
        f"it cannot be split between the chunks of axis {axis}, along which "
        f"{_REASONS.get(stage.kind, _MOVES)}, and Dask arrays are never gathered; "
        f"if that axis fits in one chunk, rechunk({{{axis}: -1}}) first"
    )


def in_runs(chunks: Chunks, limit: int) -> Chunks:
    """Recut `chunks` into blocks of at most `limit` elements, each contiguous in C order."""
    shape = [sum(cuts) for cuts in chunks]
    if not all(shape):
        return tuple((n,) for n in shape)
    axis = next(k for k in range(len(shape)) if math.prod(shape[k + 1 :]) <= limit)
    step = limit // math.prod(shape[axis + 1 :])
    along = tuple(min(step, n - at) for n in chunks[axis] for at in range(0, n, step))
    return (*((1,) * n for n in shape[:axis]), along, *((n,) for n in shape[axis + 1 :]))


def flat_cuts(runs: Chunks) -> Cuts:
    """The size of each chunk, in row-major order."""
    return tuple(map(math.prod, product(*runs)))


def _filled(cuts: Cuts) -> Cuts:
    return tuple(filter(None, cuts))


def _refined(options: Sequence[Cuts], length: int) -> Cuts:
    """Chunk an axis at every boundary in any of `options`. A `length` of 0 or 1 is never cut."""
    cut = {cuts for cuts in options if len(cuts) > 1}
    if not cut or length <= 1:
        return (length,)
    if len(cut) == 1:
        return cut.pop()
    edges = sorted({0}.union(*map(accumulate, cut)))
    return tuple(end - start for start, end in pairwise(edges))


def _own_axis(position: Scalar, length: int, shape: tuple[int, ...]) -> int | None:
    """The axis of `shape` whose index `position` is, if that axis has this `length`."""
    atom = sizes.as_atom(position.dim) if position.op == "size" else None
    if atom is None or atom.op != "index" or shape[atom.label.axis] != length:
        return None
    return int(atom.label.axis)


def _flattens(stage: Map) -> bool:
    """Whether `stage` is another tensor's elements in row-major order, as for `axis=None`."""
    if stage.body.op != "read" or len(stage.shape) != 1:
        return False
    source, mode = stage.body.tensor, stage.body.mode
    positions = [at for at in map(scalar.as_size, stage.body.args) if at is not None]
    return (
        mode == "unchecked"
        and len(positions) == source.ndim > 1
        and sizes.same(source.size, stage.shape[0])
        and sizes.same(ranges.ravel(positions, source.shape), sizes.index(0))
    )
