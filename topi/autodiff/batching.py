"""`vmap` as a rewrite: each stage that depends on a batched tensor gains an axis."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import attrs

from topi.autodiff.marks import producer, variable
from topi.computes import products, reduction, regrouped
from topi.computes.carry import carry_dtype
from topi.computes.maps import broadcast_to, mapped
from topi.computes.scan import cumsum
from topi.computes.views import expand_dims, reshape, squeeze, transpose, without
from topi.errors import UnsupportedError
from topi.ir import ranges, scalar, sizes, trace
from topi.ir.cores import CoreLoop, core_loop
from topi.ir.keyed import Least, Regrouped
from topi.ir.overrides import Override, Rule, Tensors
from topi.ir.scalar import Scalar, of_size
from topi.ir.sizes import Dim, Shape
from topi.ir.stages import Compact, Concat, Extern, Fold, Loop, Measure
from topi.ir.tensor import Map, Stage, Tensor
from topi.ir.types import TensorType
from topi.util.interning import postorder

T = TypeVar("T")


class Batched(NamedTuple):
    """`tensor` holds one example at each position of `axis`."""

    tensor: Tensor
    axis: int


def batched(results: Sequence[Tensor], values: Mapping[Tensor, Tensor], size: Dim) -> Tensors:
    """`results` over a leading axis of `size`, given some tensors' `values` over that axis."""
    batch = Batch(size)
    batch.known.update((x, Batched(value, 0)) for x, value in values.items())
    batch.rewrite(results)
    return tuple(batch.along(x, 0) for x in results)


class Batch:
    """`size` examples. `known` has the batched form of each tensor that differs among them.

    A stage takes the batch axis where its operands have it, so nothing is transposed on the way.
    """

    def __init__(self, size: Dim) -> None:
        self.size = size
        self.known: dict[Tensor, Batched] = {}

    def example(self, x: Tensor, axis: int) -> Tensor:
        """A new tensor that stands for each position of `x` along `axis`."""
        shape = without(x.shape, [axis])
        one = variable(mapped(shape, lambda at: x.at(_inserted(at, axis, 0), "padded")))
        if not sizes.same(x.shape[axis], self.size):
            x = mapped(_inserted(shape, axis, self.size), x.at)
        self.known[one] = Batched(x, axis)
        return one

    def along(self, x: Tensor, axis: int) -> Tensor:
        """`x` with the examples on `axis`. One that is the same for all is repeated."""
        if x not in self.known:
            return mapped(_inserted(x.shape, axis, self.size), lambda at: self.read(x, at, axis))
        tensor, own = self.known[x]
        return transpose(tensor, _inserted([k for k in range(tensor.ndim) if k != own], axis, own))

    def read(self, x: Tensor, at: Shape, axis: int) -> Scalar:
        """The element of `x` at `at`, of which position `axis` is the example's number."""
        return self.element(x, of_size(at[axis]), tuple(map(of_size, without(at, [axis]))))

    def element(
        self, x: Tensor, number: Scalar, at: tuple[Scalar, ...], mode: scalar.ReadMode = "unchecked"
    ) -> Scalar:
        if x not in self.known:
            return scalar.with_weak(x.read(at, mode), False)
        tensor, axis = self.known[x]
        return tensor.read(_inserted(at, axis, number), mode)

    def axis_of(self, tensors: Iterable[Tensor]) -> int:
        """Where the first batched one of `tensors` has its examples."""
        return next((self.known[x].axis for x in tensors if x in self.known), 0)

    def rewrite(self, results: Iterable[Tensor]) -> None:
        """Make `known` each tensor behind `results` that depends on a batched one."""
        record = trace.current()

        def producers(tensors: Iterable[Tensor]) -> list[Stage]:
            return [producer(x) for x in tensors if x not in self.known]

        outer = record.label
        try:
            for stage in list(postorder(producers(results), lambda s: producers(_operands(s)))):
                if self.known.keys().isdisjoint(_operands(stage)):
                    continue
                record.label = record.owners.get(stage, outer)
                rule = next(_RULES[cls] for cls in type(stage).__mro__ if cls in _RULES)
                for old, new in zip(stage.outputs, rule(stage, self)):
                    if new is not None:
                        self.known.setdefault(old, new)
                        record.barriers.update([new.tensor] if old in record.barriers else [])
        finally:
            record.label = outer


Outputs = Sequence[Batched | None]


def _operands(stage: Stage) -> Tensors:
    return (*stage.inputs, *(stage.results if isinstance(stage, Override) else ()))


def _inserted(items: Sequence[T], position: int, item: T) -> tuple[T, ...]:
    return (*items[:position], item, *items[position:])


def _formulas(
    roots: Iterable[Scalar], batch: Batch, number: Scalar, indices: Mapping[sizes.Atom, Dim]
) -> tuple[Scalar, ...]:
    """`roots` for the example `number`, with other `indices`."""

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
    shape = _inserted(stage.shape, axis, batch.size)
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
        _inserted(stage.shape, axis, batch.size),
    )
    return [Batched(joined.output(), axis)]


def _loop(stage: Loop, batch: Batch) -> Outputs:
    """What the formulas read of an example comes to them as further elements."""
    axis = batch.axis_of(stage.elements)
    final_axis = axis - sum(k < axis for k in stage.axes)
    elements = [batch.along(x, axis) for x in stage.elements]
    start = [batch.along(x, final_axis) for x in stage.start]
    shape = elements[0].shape
    number = of_size(ranges.indices(shape)[axis])
    values, late = {}, []
    for x in _fixed_in_an_example(stage, batch):
        late.append(scalar.variable("late", len(elements), carry_dtype(x.dtype)))
        values[x] = scalar.cast(late[-1], x.dtype)
        (body,) = _formulas([scalar.cast(x, late[-1].dtype)], batch, number, {})
        elements.append(Map.of(shape, body).output())
    formulas = scalar.replace(stage.formulas, values)
    if any(x.op == "read" and x.tensor in batch.known for x in scalar.walk(formulas)):
        formulas = _formulas(
            formulas, batch, scalar.variable("late", len(elements), number.dtype), {}
        )
        elements.append(Map.of(shape, number).output())
    update, emit = formulas[: len(start)], formulas[len(start) :]
    changes: dict[str, Any] = {"emit": emit}
    if isinstance(stage, Fold):  # An element is a state too, so the state carries them along.
        update, changes = (*update, *late), {"dtypes": (*stage.dtypes, *(x.dtype for x in late))}
        start += [broadcast_to(scalar.const(0, x.dtype), start[0].shape) for x in late]
    new = stage.replace(
        elements=tuple(elements),
        axes=tuple(k + (k >= axis) for k in stage.axes),
        start=tuple(start),
        update=update,
        **changes,
    )
    running = [Batched(x, axis) for x in new.outputs[: stage.num_running]]
    return [*running, *(Batched(x, final_axis) for x in new.outputs[new.num_running :])]


def _regrouped(stage: Regrouped, batch: Batch) -> Outputs:
    if any(x.tensor in batch.known for x in stage.reads):  # Each example has a binop of its own.
        results = regrouped.composed(stage)
        batch.rewrite(results)
        return [batch.known.get(x) for x in results]
    new = stage.replace(
        elements=tuple(batch.along(x, 0) for x in stage.elements),
        axes=(stage.axis + 1,),
        start=tuple(batch.along(x, 0) for x in stage.start),
    )
    return [Batched(x, 0) for x in new.outputs]


def _least(stage: Least, batch: Batch) -> Outputs:
    new = stage.replace(keys=batch.along(stage.keys, 0), axis=stage.axis + 1)
    return [Batched(new.output(), 0)]


def _measure(stage: Measure, batch: Batch) -> Outputs:
    raise UnsupportedError(
        "a size that depends on data may differ among the examples; sum takes by= with a fixed "
        "num_groups=, and window= takes a length for each element"
    )


def _fixed_in_an_example(stage: Loop, batch: Batch) -> list[Scalar]:
    """The largest parts of the formulas that differ from example to example, and not by step."""
    nodes, varying = list(scalar.walk(stage.formulas)), set[Scalar]()
    for x in nodes:
        if (x.op == "read" and x.tensor in batch.known) or not varying.isdisjoint(x.args):
            varying.add(x)
    used = dict.fromkeys([*stage.formulas, *(arg for x in nodes if x.free for arg in x.args)])
    return [x for x in used if x in varying and not x.free]


def _core_loop(stage: CoreLoop, batch: Batch) -> Outputs:
    """The examples are one more loop axis. What a step captures of one becomes an element."""
    ndim, count = len(stage.shape), len(stage.elements)
    axis = batch.axis_of(stage.elements)
    axis = axis if axis <= ndim else 0
    final_axis = axis - (stage.axis < axis)
    own = [x for x in stage.captured if x in batch.known]
    others = [k for k in range(ndim + 1) if k != axis]

    def placed(x: Tensor, axis: int) -> Tensor:
        return batch.along(x, axis) if x in batch.known else expand_dims(x, axis)

    def step(state: Sequence[Tensor], element: Sequence[Tensor]) -> Any:
        given = dict(zip(own, element[count:]))
        return stage.step(state, element[:count], [given.get(x, x) for x in stage.captured])

    outputs = core_loop(
        step,
        [placed(x, final_axis) for x in stage.start],
        [placed(x, axis) for x in stage.elements]
        + [expand_dims(batch.along(x, 0), others) for x in own],
        _inserted(stage.shape, axis, batch.size),
        stage.axis + (stage.axis >= axis),
        stage.reverse,
    ).outputs
    return [Batched(x, axis if x.slot < len(stage.emit) else final_axis) for x in outputs]


def _compact(stage: Compact, batch: Batch) -> Outputs:
    """One compaction finds the positions that are kept, and the columns are gathered by them."""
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

    outputs = [
        Batched(Map.of(shape, gathered(x, ranges.indices(shape))).output(), 0)
        for x in stage.columns
        for shape in [(batch.size, stage.length)]
    ]
    return [None if count is None else Batched(count, 0), *outputs]


def _extern(stage: Extern, batch: Batch) -> Outputs:
    if stage.fn is products._matmul:
        return [Batched(_matmul(stage.operands[0], stage.operands[1], batch), 0)]
    whole = getattr(stage.fn, "batches", False)
    varies = tuple(whole or x in batch.known for x in stage.operands)
    new = Extern.of(
        stage.fn if whole else _Each(stage.fn, varies),
        tuple(batch.along(x, 0) if own else x for x, own in zip(stage.operands, varies)),
        tuple(TensorType((batch.size, *t.shape), t.dtype) for t in stage.types),
    )
    return [Batched(x, 0) for x in new.outputs]


def _matmul(a: Tensor, b: Tensor, batch: Batch) -> Tensor:
    if b not in batch.known and b.ndim <= 2:  # The examples are more rows of one product.
        rows = batch.along(a, 0)
        product = reshape(rows, (sizes.product(rows.shape[:-1]), a.shape[-1])) @ b
        return reshape(product, (*rows.shape[:-1], *b.shape[1:]))
    if a not in batch.known and a.ndim == 2 and b.ndim == 1:
        return products.matmul(batch.along(b, 0), a.T)

    def stack(x: Tensor, vector_axis: int) -> Tensor:
        y = batch.along(x, 0) if x in batch.known else expand_dims(x, 0)
        y = expand_dims(y, vector_axis) if x.ndim == 1 else y
        return expand_dims(y, [*range(1, 2 + max(a.ndim, b.ndim, 2) - y.ndim)])

    return squeeze(stack(a, -2) @ stack(b, -1), [-2] * (a.ndim == 1) + [-1] * (b.ndim == 1))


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
    Regrouped: _regrouped,
    Least: _least,
    Measure: _measure,
    CoreLoop: _core_loop,
    Compact: _compact,
    Extern: _extern,
    Override: _override,
}
