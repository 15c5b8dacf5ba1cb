"""`vmap` as a rewrite: each stage that depends on a batched tensor gains an axis."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import attrs

from topi.autodiff import externs
from topi.autodiff.examples import Batched, Examples
from topi.autodiff.marks import producer
from topi.computes.elementwise.maps import broadcast_to, mapped, zeros
from topi.computes.expansions.loops import expanded
from topi.computes.loops import reduction
from topi.computes.loops.bodies import remade
from topi.computes.loops.carry import carry_dtype
from topi.computes.loops.scan import cumsum
from topi.computes.shapes.along import inserted, trailing
from topi.computes.shapes.views import expand_dims, reshape
from topi.errors import UnsupportedError
from topi.ir import graphs, ranges, scalar, sizes, trace
from topi.ir.dtypes import INT64
from topi.ir.loops import Loop, Values
from topi.ir.overrides import Override, Rule, Tensors
from topi.ir.scalar import Scalar, of_size
from topi.ir.sizes import Dim, Shape
from topi.ir.stages import Compact, Concat, Extern, MatMul, Measure, Ordering
from topi.ir.tensor import Map, Stage, Tensor
from topi.util.interning import postorder


class Batch(Examples):
    """Rewrites a graph that computes one example into a graph that computes `size` of them."""

    def rewrite(self, results: Iterable[Tensor]) -> None:
        """Add to `known` the batched form of each tensor that `results` need, if it has one."""
        record, given = trace.current(), list(results)
        stages = postorder((x.stage for x in given), lambda s: (x.stage for x in s.inputs))
        sized = [(sizes.data_size(x.output()), x.bound) for x in stages if isinstance(x, Measure)]
        bounds = {atom: bound for n, bound in sized if bound is not None for atom in n.leaves}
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


def _operands(stage: Stage) -> Tensors:
    return (*stage.inputs, *(stage.results if isinstance(stage, Override) else ()))


def _formulas(
    roots: Iterable[Scalar], batch: Batch, number: Scalar, indices: Mapping[sizes.Atom, Dim]
) -> tuple[Scalar, ...]:
    """Rewrite `roots` to read example `number` of batched tensors, and substitute `indices`."""

    def rule(x: Scalar, args: tuple[Scalar, ...]) -> Scalar:
        if x.op == "read":
            return batch.element(x.tensor, number, args, x.mode)
        if x.op == "size":
            return of_size(ranges.substitute(x.dim, indices))
        return scalar.rebuild(x, args)

    return scalar.rewrite(roots, rule)


def _map(stage: Map, batch: Batch) -> Outputs:
    read = max((x for x in stage.reads if x.tensor in batch.known), key=lambda x: len(x.args))
    axis = batch.known[read.tensor].axis
    before = [atom.label.axis + 1 for x in read.args[:axis] for atom in x.free]
    axis = len(stage.shape) if 0 < axis == len(read.args) else max(before, default=0)
    shape = inserted(stage.shape, axis, batch.size)
    moved = {
        atom: sizes.index(k + (k >= axis)) for k, atom in enumerate(ranges.extents_of(stage.shape))
    }
    (body,) = _formulas([stage.body], batch, of_size(ranges.indices(shape)[axis]), moved)
    return [Batched(stage.replace(shape=shape, body=body).output(), axis)]


def _concat(stage: Concat, batch: Batch) -> Outputs:
    axis = batch.axis_of(stage.pieces)
    joined = Concat.of(
        tuple(batch.along(x, axis) for x in stage.pieces),
        stage.axis + (stage.axis >= axis),
        inserted(stage.shape, axis, batch.size),
    )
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
    return loop.replace(
        start=start, elements=tuple(elements), update=(*update, *late), combine=combine
    )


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

    def __call__(
        self, operands: Tensors, results: Tensors, cotangents: Sequence[Tensor | None]
    ) -> list[Tensor | None]:
        batch = Batch(results[0].shape[self.result_axes[0]])

        def examples(tensors: Sequence[Any], axes: Sequence[int | None]) -> tuple[Any, ...]:
            return tuple(
                x if x is None or axis is None else batch.example(x, axis)
                for x, axis in zip(tensors, axes)
            )

        terms = self.rule(
            examples(operands, self.operand_axes),
            examples(results, self.result_axes),
            examples(cotangents, self.result_axes),
        )
        batch.rewrite(x for x in terms if x is not None)

        def joined(term: Tensor, axis: int | None) -> Tensor:
            whole = batch.along(term, axis or 0)
            total: Tensor = reduction.sum(whole, 0) if axis is None else whole
            return total

        return [x if x is None else joined(x, k) for x, k in zip(terms, self.operand_axes)]


_RULES: dict[type[Stage], Callable[[Any, Batch], Outputs]] = {
    Map: _map,
    Concat: _concat,
    Loop: _loop,
    Ordering: _ordering,
    Measure: _measure,
    Compact: _compact,
    Extern: externs.batched,
    MatMul: externs.batched_matmul,
    Override: _override,
}
