"""One fused group of stages as kernels."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import attrs

from topi.computes.loops import is_idle, overflow
from topi.computes.shapes import along, views
from topi.ir import Compact, Concat, Loop, Map, Scalar, Shape, Tensor, ranges, scalar, sizes
from topi.ir.dtypes import BOOL, FLOAT64, INT32
from topi.ir.loops import Combine
from topi.ir.scalar import FALSE, TRUE, ZERO, all_of, any_of, make, of_size
from topi.lowering import kernels
from topi.lowering.domain import Domain, Parameter, split_map
from topi.lowering.fusion import Fusion, Group, Root
from topi.lowering.inline import Element, Inliner
from topi.lowering.kernels import POSITION, Kernel, Scalars, Store, variables
from topi.lowering.steps import KernelStep

_RAISED = scalar.const(1, INT32)
_MAX_COST = 1200  # The limit on an unrolled group's cost times the elements in one total.
_MAX_TAPS = 64  # The most elements in the window of a filter that is unrolled.
_MAX_FILTER_COST = 4800  # A filter's limit is higher, as its taps share their tests of indices.


class Write(NamedTuple):
    tensor: Tensor
    offset: Scalar
    value: Scalar
    guard: Scalar = TRUE


def emit(group: Group, fusion: Fusion) -> Iterator[KernelStep]:
    """Yield the kernels of a `group` of maps, of a loop of scalars, or of a compaction."""
    stage = group.roots[0].stage
    if isinstance(stage, Loop):
        yield _loop(stage, group, fusion)
    elif isinstance(stage, Compact):
        yield _count(stage, fusion)
        yield from _compact(stage, group, fusion)
    else:
        shape = group.roots[0].tensor.shape
        body = Body(fusion, shape)
        for root in group.roots:
            body.add(root, shape, ranges.indices(shape))
        yield body.as_map(shape)


def clear(flag: Tensor) -> KernelStep:
    """Return the step that sets the fault flag `flag` to 0."""
    store = Store(0, ZERO, scalar.const(0, flag.dtype))
    kernel = kernels.MapKernel(operands=(flag.dtype,), num_parameters=3, stores=(store,))
    return KernelStep(kernel, [Parameter(1)] * 3, [flag], frozenset([flag]))


class Body:
    """What one kernel computes and writes, in the indices of its N-d `domain`."""

    def __init__(self, fusion: Fusion, domain: Shape) -> None:
        self.stored, self.homes = fusion.stored, fusion.homes
        self.inliner = Inliner(fusion.inlined, domain)
        self.flag = Map((), scalar.const(0, _RAISED.dtype)).output()
        # Both are indexed by `final`: per element, then once per row.
        self.writes: tuple[list[Write], list[Write]] = ([], [])
        self.out_of_range = [FALSE, FALSE]

    def take(self, values: Sequence[Element], final: bool = False) -> Scalars:
        """Return the values of these elements, and make the kernel report their failed checks."""
        faults = (v.out_of_range for v in values)
        self.out_of_range[final] = any_of([self.out_of_range[final], *faults])
        return tuple(v.value for v in values)

    def load(self, tensors: Sequence[Tensor], at: Shape, final: bool = False) -> Scalars:
        return self.take([self.inliner.element(x, at) for x in tensors], final)

    def applied(self, formulas: Scalars, **roles: Sequence[Scalar]) -> Scalars:
        """Put values into a loop's `formulas`, and into their checks, as `scalar.applied` does."""
        self.out_of_range[0], *found = scalar.applied([self.out_of_range[0], *formulas], **roles)
        return tuple(found)

    def define(self, tensor: Tensor, at: Shape, value: Scalar, final: bool = False) -> None:
        """Let `value` be the element of `tensor` at `at`. Store it if another kernel reads it."""
        self.inliner.local[tensor] = value
        if tensor in self.stored:
            self.writes[final].append(Write(tensor, of_size(ranges.ravel(at, tensor.shape)), value))

    def add(self, root: Root, shape: Shape, at: Shape, guard: Scalar = TRUE) -> None:
        """Add the computation of `root`, at the flat position that index `at` has in `shape`."""
        stage, tensor = root.stage, root.tensor
        if not sizes.same_shape(tensor.shape, shape):
            at = ranges.unravel(ranges.ravel(at, shape), tensor.shape, self.inliner.extents)
        if isinstance(stage, Concat):
            (value,) = self.take([self.inliner.element(tensor, at, guard)], root.final)
            shifted = [i + stage.starts[root.piece] * (k == stage.axis) for k, i in enumerate(at)]
            offset = of_size(ranges.ravel(shifted, stage.shape))
            write = Write(stage.output(), offset, value)
            if home := self.homes.get(stage.output()):
                within, place, margins = home.at(at)
                inside = all_of(map(scalar.at_least_zero, margins))
                write = Write(within, of_size(place), value, inside)
            self.writes[root.final].append(write)
        else:
            positions = tuple(map(of_size, at))
            body = self.inliner.formulas(stage.formulas, tensor.shape, positions, guard)
            self.define(tensor, at, self.take(body, root.final)[0], root.final)

    def add_results(self, stage: Loop, values: Scalars, group: Group, row: Shape) -> None:
        """Define the loop's outputs as `values`, with finals at `row`. Add the rest of `group`."""
        at = ranges.indices(stage.shape)
        for tensor, value in zip(stage.outputs, values):
            final = tensor.slot >= stage.num_running
            self.define(tensor, row if final else at, scalar.cast(value, tensor.dtype), final)
        for root in group.roots[1:]:
            self.add(root, *((stage.final_shape, row) if root.final else (stage.shape, at)))

    def as_map(self, shape: Shape) -> KernelStep:
        """Finish this body as a `MapKernel` over `shape`."""
        offsets = (x for write in self.writes[0] for x in (write.offset, write.value))
        split = split_map(shape, [*self.out_of_range, *offsets])
        return self.finish(kernels.MapKernel, Domain(shape, split))

    def raising(self, out_of_range: Scalar) -> list[Write]:
        """List the write that sets the fault flag where `out_of_range` holds; [] if it cannot."""
        return [] if out_of_range is FALSE else [Write(self.flag, ZERO, _RAISED, out_of_range)]

    def finish(self, cls: type[Kernel], domain: Domain, **parts: Any) -> KernelStep:
        """Build a `cls` kernel from the writes so far, and its other fields `parts`."""
        writes = [[*some, *self.raising(x)] for some, x in zip(self.writes, self.out_of_range)]
        stores, finals = (
            tuple(Store(domain.operand(w.tensor), w.offset, w.value, w.guard) for w in some)
            for some in writes
        )
        if "start" in parts:
            parts["final_stores"] = finals
        draft = cls(stores=stores, **parts).rewritten(domain.lower)
        kernel = attrs.evolve(
            draft,
            operands=tuple(x.dtype for x in domain.operands),
            num_parameters=len(domain.parameters),
            fault=domain.operands.get(self.flag),
        )
        written = frozenset(w.tensor for some in writes for w in some)
        return KernelStep(kernel, domain.parameters, list(domain.operands), written)


def emit_copy(source: Tensor, result: Tensor, fusion: Fusion) -> KernelStep:
    """The kernel that writes `source`, which may be inlined, to `result`, which has its size."""
    shape, at = source.shape, ranges.indices(source.shape)
    body = Body(fusion, shape)
    (value,) = body.load([source], at)
    body.writes[False].append(Write(result, of_size(ranges.ravel(at, shape)), value))
    return body.as_map(shape)


def _loop(stage: Loop, group: Group, fusion: Fusion) -> KernelStep:
    shape, at = stage.shape, ranges.indices(stage.shape)
    row = views.without(at, stage.axes)
    body = Body(fusion, shape)
    for root in group.feeders:
        body.add(root, shape, at)
    start = body.load(stage.start, row, final=True)
    elements: Scalars = ()
    for k, x in enumerate(stage.elements):  # None raises at a step that is not taken.
        value, out_of_range = body.inliner.element(x, at)
        taken = TRUE if k == stage.skips else ~is_idle(stage)
        elements += body.take([Element(value, all_of([out_of_range, taken]))])
    state = variables("state", start)
    formulas = body.take(body.inliner.formulas(stage.formulas))
    cls: type[Kernel]
    parts: dict[str, Any]
    if combine := stage.combine:
        results = state * (1 + combine.running)
        cls, parts = kernels.ScanKernel, _fold(stage, combine, elements, formulas)
        totals = stage.outputs[stage.num_running :]
        shows_total = any(x.final for x in group.roots[1:]) or not body.stored.isdisjoint(totals)
        body.out_of_range[0] = _whatever_the_operands(body.out_of_range[0])
        body.take([Element(TRUE, _wraps(stage, combine, elements, shows_total))])
    else:
        replaced = body.applied(formulas, late=elements)
        results = (*replaced[len(state) :], *state)
        cls, parts = kernels.RecurKernel, {"update": replaced[: len(state)]}
    body.add_results(stage, results, group, row)
    if stage.finished is not None and not body.writes[0]:
        parts["finished"] = stage.finished
        start, parts["update"] = _ended_by_faults(body, start, parts["update"], stage.finished)
    last = max(stage.axes, default=-1)
    outer = [k for k in range(last) if k not in stage.axes]
    domain = Domain(shape, (outer, stage.axes, range(last + 1, len(shape))), stage.reverse)
    step = body.finish(cls, domain, start=start, **parts)
    if stage.why_in_order and isinstance(step.kernel, kernels.ScanKernel):
        return attrs.evolve(step, kernel=step.kernel.in_order())
    return step


def _ended_by_faults(
    body: Body, start: Scalars, update: Scalars, finished: int
) -> tuple[Scalars, Scalars]:
    """Extend a loop so that a failed check ends its series, and raises only after the loop."""
    fault, body.out_of_range[0] = body.out_of_range[0], FALSE
    if fault is FALSE:
        return start, update
    failed = scalar.variable("state", len(start), BOOL)
    body.take([Element(TRUE, failed)], final=True)
    update = along.replaced(update, finished, update[finished] | fault)
    return (*start, FALSE), (*update, failed | fault)


def _wraps(stage: Loop, combine: Combine, elements: Scalars, shows_total: bool) -> Scalar:
    """Build the test of whether a sum in `combine.checked` overflows at the current element."""
    flags = []
    for k in combine.checked:
        x, state = elements[k], variables("state", elements)[k]
        before, after = (state, state + x) if combine.exclusive else (state - x, state)
        wraps = after < x if x.dtype.kind == "u" else ((before ^ after) & (x ^ after)) < 0
        if combine.exclusive and not shows_total:
            position = ranges.indices(stage.shape)[stage.axis]
            later = position if stage.reverse else stage.shape[stage.axis] - 1 - position
            wraps &= scalar.at_least_zero(later - 1)
        flags.append(wraps)
    return any_of(flags)


def _whatever_the_operands(out_of_range: Scalar) -> Scalar:
    """Assume true each test in `out_of_range` of a binop's operands, which regrouping changes."""

    def rule(x: Scalar, args: Scalars) -> Scalar:
        on_operands = any(isinstance(v, scalar.Var) for v in x.free) and x.dtype == BOOL
        is_logic = x.op in ("bitwise_and", "bitwise_or")
        return TRUE if on_operands and not is_logic else scalar.rebuild(x, args) if is_logic else x

    return scalar.rewrite([out_of_range], rule)[0]


def _fold(stage: Loop, combine: Combine, elements: Scalars, formulas: Scalars) -> dict[str, Any]:
    exempt = (*combine.products, *combine.widened)
    return {
        "elements": elements,
        "combine": formulas,
        "seeded": combine.seeded,
        "exclusive": combine.exclusive,
        "products": combine.products,
        "watched": overflow.watched_components(formulas, exempt),
        "gates": (overflow.gates_of(formulas, exempt) or ())[:3],
        # A float product keeps a scan's grouping, which knows how to stay in range.
        "reduction": stage.is_reduction and not combine.products,
        "widened": all(x.dtype.itemsize > y.itemsize for x, y in zip(elements, combine.dtypes)),
        "narrow_sums": tuple(k for k in combine.widened if combine.dtypes[k] != FLOAT64),
    }


def _count(stage: Compact, fusion: Fusion) -> KernelStep:
    shape = stage.mask.shape
    body = Body(fusion, shape)
    (mask,) = body.load([stage.mask], ranges.indices(shape))
    body.writes[True].append(Write(stage.output(0), ZERO, POSITION))
    counts = kernels.counting(mask, exclusive=False)
    return body.finish(kernels.ScanKernel, Domain(shape, ((), (0,), ())), reduction=True, **counts)


def _compact(stage: Compact, group: Group, fusion: Fusion) -> Iterator[KernelStep]:
    shape = (*stage.mask.shape, stage.length)
    source, target = ranges.indices(shape)[0], (sizes.index(1),)
    body = Body(fusion, shape)
    mask = body.inliner.element(stage.mask, [source]).value  # The count has checked its reads.
    for tensor, value in zip(stage.outputs[1:], body.load(stage.columns, (source,))):
        body.define(tensor, target, value)
    # With no capacity this still guards memory, should another thread change the mask meanwhile.
    fits = make("less", of_size(target[0]), of_size(stage.length))
    for root in group.roots[1:]:
        body.add(root, shape[1:], target, fits)
    body.writes[False][:] = [write._replace(guard=fits) for write in body.writes[False]]
    if body.writes[False]:
        domain = Domain(shape, ((), (0,), ()), last=POSITION)
        yield body.finish(kernels.CompactKernel, domain, mask=mask)


def is_filter(stage: Loop) -> bool:
    """Whether `stage` is a short sum of products over a sliding window, as `x[i + u] * w[u]`."""
    if stage.kind != "reduce" or stage.operations != ("add",):
        return False
    terms, taps = stage.elements[0].stage, sizes.product(stage.shape[k] for k in stage.axes)
    if isinstance(terms, Map) and terms.body.op == "cast" and terms.body.args[0].op == "read":
        terms = terms.body.args[0].tensor.stage
    if not (isinstance(terms, Map) and isinstance(taps, int) and taps <= _MAX_TAPS):
        return False
    product = terms.body.args[-1] if terms.body.op == "where" else terms.body
    windows = (x for x in terms.reads if any(len(position.free) > 1 for position in x.args))
    return product.op == "multiply" and any(terms.body.free <= x.free for x in windows)


def unrolls(group: Group, most: int) -> bool:
    """Whether to unroll `group`: a reduction of `most` scattered elements at most, or a filter."""
    first, stage = group.roots[0], group.roots[0].stage
    if type(stage) is not Loop or stage.kind != "reduce" or not stage.final_shape:
        return False
    if stage.combine is None or stage.combine.seeded or stage.combine.products:
        return False
    lengths = [stage.shape[k] for k in stage.axes]
    most, budget = (_MAX_TAPS, _MAX_FILTER_COST) if most and is_filter(stage) else (most, _MAX_COST)
    return (
        all(isinstance(n, int) for n in lengths)
        and 1 < math.prod(lengths) <= most
        and math.prod(lengths) * group.cost <= budget
        and set(first.reads.values()) == {False}
        and not group.feeders
        and all(root.final for root in group.roots[1:])
    )


def emit_unrolled(group: Group, fusion: Fusion) -> list[KernelStep]:
    """Emit a short reduction, such as a pooling, as a map that combines the elements in order.

    Vectors then lie along the result's last axis, and no index is divided.
    """
    stage = group.roots[0].stage
    assert isinstance(stage, Loop)
    shape, row = stage.final_shape, ranges.indices(stage.final_shape)
    body = Body(fusion, shape)
    combine = body.take(body.inliner.formulas(stage.formulas))
    state = None
    for place in itertools.product(*(range(stage.shape[k]) for k in stage.axes)):
        late = body.load(stage.elements, views.spliced(row, dict(zip(stage.axes, place))))
        state = scalar.applied(combine, state=state, late=late) if state else late
    for tensor, value in zip(stage.outputs, state or ()):
        body.define(tensor, row, scalar.cast(value, tensor.dtype))
    for root in group.roots[1:]:
        body.add(attrs.evolve(root, final=False), shape, row)
    return [body.as_map(shape)]
