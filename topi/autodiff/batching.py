"""`vmap` as a rewrite: each stage that depends on a batched tensor gains an axis."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import attrs

from topi.autodiff.marks import producer, variable
from topi.computes import products
from topi.computes.elementwise.maps import broadcast_to, mapped, zeros
from topi.computes.expansions.loops import expanded
from topi.computes.loops import cumsum, reduction, remade
from topi.computes.shapes.along import inserted, trailing
from topi.computes.shapes.views import expand_dims, reshape, squeeze, transpose, without
from topi.errors import UnsupportedError
from topi.ir import Dim, Loop, Shape, Values, assumptions, graphs, ranges, scalar, sizes, trace
from topi.ir.dtypes import INT64, carry_dtype
from topi.ir.scalar import ReadMode, Scalar, of_size
from topi.ir.stages import Compact, Concat, Extern, MatMul, Measure, Ordering, Override, Rule
from topi.ir.tensor import Map, Stage, Tensor
from topi.ir.types import TensorType
from topi.util.interning import postorder


class Batched(NamedTuple):
    """`tensor` holds one example at each position of `axis`."""

    tensor: Tensor
    axis: int


class Batch:
    """Rewrites a graph that computes one example into a graph that computes `size` of them.

    `known` maps one example's tensors to batched ones. A stage takes the batch axis where its
    operands have it, so nothing is transposed on the way.
    """

    def __init__(self, size: Dim) -> None:
        self.size = size
        self.known: dict[Tensor, Batched] = {}

    def example(self, x: Tensor, axis: int) -> Tensor:
        """Register `x` as batched on `axis`, and return a tensor that stands for one example."""
        shape = without(x.shape, [axis])
        one = variable(mapped(shape, lambda at: x.at(inserted(at, axis, 0), "padded")))
        if not sizes.same(x.shape[axis], self.size):
            x = mapped(inserted(shape, axis, self.size), x.at)
        self.known[one] = Batched(x, axis)
        return one

    def along(self, x: Tensor, axis: int) -> Tensor:
        """Return all examples of `x` stacked on `axis`. An unbatched `x` is repeated."""
        if x not in self.known:
            shape = inserted(x.shape, axis, self.size)
            return mapped(shape, lambda at: scalar.with_weak(x.at(without(at, [axis])), False))
        tensor, own = self.known[x]
        return transpose(tensor, inserted([k for k in range(tensor.ndim) if k != own], axis, own))

    def element(self, x: Tensor, number: Scalar, at: tuple[Scalar, ...], mode: ReadMode) -> Scalar:
        """Read example `number` of `x` at the indices `at`."""
        if x not in self.known:
            return scalar.with_weak(x.read(at, mode), False)
        tensor, axis = self.known[x]
        return tensor.read(inserted(at, axis, number), mode)

    def axis_of(self, tensors: Iterable[Tensor]) -> int:
        """Return the batch axis of the first of `tensors` that is batched, or 0 if none is."""
        return next((self.known[x].axis for x in tensors if x in self.known), 0)

    def rewrite(self, results: Iterable[Tensor]) -> None:
        """Add to `known` the batched form of each tensor that `results` need, if it has one."""
        record, given = trace.current(), list(results)
        stages = postorder((x.stage for x in given), lambda s: (x.stage for x in s.inputs))
        bounds = assumptions.bounds(x for stage in stages for x in stage.size_names)
        results = graphs.Rewriter(sizes=bounds)(given) if bounds else given

        def producers(tensors: Iterable[Tensor]) -> list[Stage]:
            return [producer(x) for x in tensors if x not in self.known]

        for stage in list(postorder(producers(results), lambda s: producers(_operands(s)))):
            if self.known.keys().isdisjoint(_operands(stage)):
                continue
            rule = next(_RULES[cls] for cls in type(stage).__mro__ if cls in _RULES)
            with record.deriving(stage):
                outputs = rule(stage, self)
            for old, new in zip(stage.outputs, outputs):
                if new is not None:
                    self.known.setdefault(old, new)
                    record.barriers.update([new.tensor] if old in record.barriers else [])
        self.known |= {x: self.known[y] for x, y in zip(given, results) if y in self.known}


Outputs = Sequence[Batched | None]


def _operands(stage: Stage) -> Sequence[Tensor]:
    return (*stage.inputs, *(stage.results if isinstance(stage, Override) else ()))


def _formulas(
    roots: Iterable[Scalar], batch: Batch, number: Scalar, indices: Mapping[sizes.Atom, Dim]
) -> tuple[Scalar, ...]:
    """Rewrite `roots` to read example `number` of batched tensors, and substitute `indices`."""
    return scalar.substituted(
        roots, indices, read=lambda x, at: batch.element(x.tensor, number, at, x.mode)
    )


def _map(stage: Map, batch: Batch) -> Outputs:
    read = max((x for x in stage.reads if x.tensor in batch.known), key=lambda x: len(x.args))
    axis = batch.known[read.tensor].axis
    before = [atom.label.axis + 1 for x in read.args[:axis] for atom in x.free]
    axis = len(stage.shape) if 0 < axis == len(read.args) else max(before, default=0)
    shape = inserted(stage.shape, axis, batch.size)
    atoms = enumerate(ranges.extents_of(stage.shape))
    moved = {atom: sizes.index(k + (k >= axis)) for k, atom in atoms}
    (body,) = _formulas([stage.body], batch, of_size(ranges.indices(shape)[axis]), moved)
    return [Batched(stage.replace(shape=shape, body=body).output(), axis)]


def _concat(stage: Concat, batch: Batch) -> Outputs:
    axis = batch.axis_of(stage.pieces)
    pieces = tuple(batch.along(x, axis) for x in stage.pieces)
    shape = inserted(stage.shape, axis, batch.size)
    joined = Concat.of(pieces, stage.axis + (stage.axis >= axis), shape)
    return [Batched(joined.output(), axis)]


def _loop(stage: Loop, batch: Batch) -> Outputs:
    """Batch a loop by giving it one more axis. Batched tensors that it reads become elements."""
    own = [x for x in (*stage.captured, *(x.tensor for x in stage.reads)) if x in batch.known]
    if own and (stage.is_regrouped or (stage.combine and not stage.on_scalars)):
        batch.rewrite(results := expanded(stage))
        return [batch.known.get(x) for x in results]
    ndim, axis = len(stage.shape), batch.axis_of(stage.elements)
    axis = 0 if axis > ndim or stage.is_regrouped else axis
    final_axis = axis - sum(k < axis for k in stage.axes)
    shape = inserted(stage.shape, axis, batch.size)

    def placed(x: Tensor, axis: int) -> Tensor:
        thin = not (stage.on_scalars or stage.combine or stage.positional or x in batch.known)
        return expand_dims(x, axis) if thin else batch.along(x, axis)

    def modifier(x: Any) -> Any:
        if not isinstance(x, Tensor) or not (x.ndim or x in batch.known):
            return x
        return broadcast_to(trailing(batch.along(x, 0), ndim + 1), shape)

    loop = stage.replace(
        shape=shape,
        axes=tuple(k + (k >= axis) for k in stage.axes),
        start=tuple(placed(x, final_axis) for x in stage.start),
        elements=tuple(placed(x, axis) for x in stage.elements),
        keys=modifier(stage.keys),
        window=modifier(stage.window),
        times=modifier(stage.times),
    )
    if own:
        loop = (_fed_formulas if stage.on_scalars else _fed_graph)(loop, batch, axis)
    running = [Batched(x, axis) for x in loop.outputs[: stage.num_running]]
    return [*running, *(Batched(x, final_axis) for x in loop.outputs[loop.num_running :])]


def _fed_formulas(loop: Loop, batch: Batch, axis: int) -> Loop:
    """Rewrite a loop of scalars so that it gets batched tensors through extra elements."""
    elements, number = list(loop.elements), of_size(ranges.indices(loop.shape)[axis])
    values, late = {}, []
    for x in _fixed_in_an_example(loop, batch):
        late.append(scalar.variable("late", len(elements), carry_dtype(x.dtype)))
        values[x] = scalar.cast(late[-1], x.dtype)
        (body,) = _formulas([scalar.cast(x, late[-1].dtype)], batch, number, {})
        elements.append(Map.of(loop.shape, body).output())
    formulas = scalar.replace(loop.formulas, values)
    if any(x.op == "read" and x.tensor in batch.known for x in scalar.walk(formulas)):
        formulas = _formulas(formulas, batch, scalar.variable("late", len(elements), INT64), {})
        elements.append(Map.of(loop.shape, number).output())
    update, emit = formulas[: len(loop.start)], formulas[len(loop.start) :]
    if not loop.combine:
        return loop.replace(elements=tuple(elements), update=update, emit=emit)
    # An element of a fold is a state too, so the state carries the further ones along.
    combine = attrs.evolve(loop.combine, dtypes=(*loop.combine.dtypes, *(x.dtype for x in late)))
    start = (*loop.start, *(zeros(loop.final_shape, x.dtype) for x in late))
    update = (*update, *late)
    return loop.replace(start=start, elements=tuple(elements), update=update, combine=combine)


def _fed_graph(loop: Loop, batch: Batch, axis: int) -> Loop:
    """Rewrite a loop of tensors so that the batched tensors it captures become extra elements."""
    own, count = [x for x in loop.captured if x in batch.known], len(loop.elements)
    others = [k for k in range(len(loop.shape)) if k != axis]

    def step(state: Values, element: Values) -> tuple[Values, Values]:
        given = dict(zip(own, element[count:]))
        return loop.step(state, element[:count], [given.get(x, x) for x in loop.captured])

    fed = (expand_dims(batch.along(x, 0), others) for x in own)
    return remade(loop, step, elements=(*loop.elements, *fed))


def _ordering(stage: Ordering, batch: Batch) -> Outputs:
    new = stage.replace(keys=batch.along(stage.keys, 0), axis=stage.axis + 1)
    return [Batched(x, 0) for x in new.outputs]


def _measure(stage: Measure, batch: Batch) -> Outputs:
    raise UnsupportedError(
        "a size that depends on data may differ among the examples; sum takes by= with a fixed "
        "num_groups=, and window= takes a length for each element"
    )


def _fixed_in_an_example(stage: Loop, batch: Batch) -> list[Scalar]:
    """List the largest subexpressions of a loop's body that vary by example but not by step."""
    nodes, varying = list(scalar.walk(stage.formulas)), set[Scalar]()
    for x in nodes:
        if (x.op == "read" and x.tensor in batch.known) or not varying.isdisjoint(x.args):
            varying.add(x)
    used = dict.fromkeys([*stage.formulas, *(arg for x in nodes if x.free for arg in x.args)])
    return [x for x in used if x in varying and not x.free]


def _compact(stage: Compact, batch: Batch) -> Outputs:
    """Batch a compaction: find the kept positions of all examples at once, then gather by them."""
    count, firsts = None, None
    mask = batch.along(stage.mask, 0) if stage.mask in batch.known else stage.mask
    if stage.mask in batch.known:
        if stage.capacity is None:
            owner = trace.current().label.rpartition(".")[0] or "topi.compact"
            raise UnsupportedError(
                f"the size of the result of {owner} depends on data, so it may differ among the "
                "examples; nonzero and topi.compact take a fixed size="
            )
        count = reduction.sum(mask, 1)
        firsts = cumsum(count, exclusive=True)
    columns = reshape(mapped(mask.shape, lambda at: of_size(at[-1])), mask.size)
    kept = Compact.of(reshape(mask, mask.size), (columns,), mask.size).output(1)

    def gathered(x: Tensor, at: Shape) -> Scalar:
        number, place = map(of_size, at)
        position = kept.read((place if firsts is None else place + firsts.at(at[:1]),), "padded")
        return batch.element(x, number, (position,), "padded")

    shape = batch.size, stage.length
    outputs = [Batched(mapped(shape, partial(gathered, x)), 0) for x in stage.columns]
    return [None if count is None else Batched(count, 0), *outputs]


def _extern(stage: Extern, batch: Batch) -> Outputs:
    """Batch an extern: one call for all examples if it is `batchable`, else one call for each."""
    whole = getattr(stage.fn, "batchable", False)
    varies = tuple(whole or x in batch.known for x in stage.operands)
    operands = tuple(batch.along(x, 0) if own else x for x, own in zip(stage.operands, varies))
    types = tuple(TensorType((batch.size, *t.shape), t.dtype) for t in stage.types)
    new = Extern.of(stage.fn if whole else _Each(stage.fn, varies), operands, types)
    return [Batched(x, 0) for x in new.outputs]


@attrs.frozen
class _Each:
    """An extern's `fn`, called once for each example. `varies` says which operands are batched."""

    fn: Callable[..., Any]
    varies: tuple[bool, ...]

    @property
    def __name__(self) -> str:
        return str(getattr(self.fn, "__name__", self.fn))

    def __call__(self, *arrays: Any) -> None:
        varies = self.varies + (True,) * (len(arrays) - len(self.varies))
        for k in range(len(arrays[-1])):
            self.fn(*(x[k, ...] if own else x for x, own in zip(arrays, varies)))


def _matmul(stage: MatMul, batch: Batch) -> Outputs:
    a, b = stage.operands
    matmul = partial(products.product, by_library=stage.by_library, guarded=stage.guarded)
    if b not in batch.known and b.ndim <= 2:  # The examples are more rows of one product.
        rows = batch.along(a, 0)
        product = matmul(reshape(rows, (sizes.product(rows.shape[:-1]), a.shape[-1])), b)
        return [Batched(reshape(product, (*rows.shape[:-1], *b.shape[1:])), 0)]
    if a not in batch.known and a.ndim == 2 and b.ndim == 1:
        return [Batched(matmul(batch.along(b, 0), a.T), 0)]

    def stack(x: Tensor, vector_axis: int) -> Tensor:
        y = batch.along(x, 0) if x in batch.known else expand_dims(x, 0)
        y = expand_dims(y, vector_axis) if x.ndim == 1 else y
        return expand_dims(y, [*range(1, 2 + max(a.ndim, b.ndim, 2) - y.ndim)])

    added = [-2] * (a.ndim == 1) + [-1] * (b.ndim == 1)
    return [Batched(squeeze(matmul(stack(a, -2), stack(b, -1)), added), 0)]


def _override(stage: Override, batch: Batch) -> Outputs:
    axes = tuple(batch.known[x].axis if x in batch.known else None for x in stage.operands)
    operands = tuple(batch.known[x].tensor if x in batch.known else x for x in stage.operands)
    places = tuple(batch.axis_of([x]) for x in stage.results)
    results = tuple(map(batch.along, stage.results, places))
    new = Override.of(_BatchedRule(stage.rule, axes, places), operands, results)
    return list(map(Batched, new.outputs, places))


@attrs.frozen
class _BatchedRule:
    """The `rule` of an `Override`, whose operands and results have their examples on these axes."""

    rule: Rule
    operand_axes: tuple[int | None, ...]
    result_axes: tuple[int, ...]

    @property
    def name(self) -> str:
        return str(getattr(self.rule, "name", "an operator"))

    def __call__(self, operands: Any, results: Any, cotangents: Any) -> list[Tensor | None]:
        batch = Batch(results[0].shape[self.result_axes[0]])

        def example(x: Any, axis: int | None) -> Any:
            return x if x is None or axis is None else batch.example(x, axis)

        operands = tuple(map(example, operands, self.operand_axes))
        results = tuple(map(example, results, self.result_axes))
        terms = self.rule(operands, results, tuple(map(example, cotangents, self.result_axes)))
        batch.rewrite(x for x in terms if x is not None)

        def joined(term: Tensor, axis: int | None) -> Any:
            whole = batch.along(term, axis or 0)
            return reduction.sum(whole, 0) if axis is None else whole

        return [x if x is None else joined(x, k) for x, k in zip(terms, self.operand_axes)]


_RULES: dict[type[Stage], Callable[[Any, Batch], Outputs]] = {
    Map: _map,
    Concat: _concat,
    Loop: _loop,
    Ordering: _ordering,
    Measure: _measure,
    Compact: _compact,
    Extern: _extern,
    MatMul: _matmul,
    Override: _override,
}
