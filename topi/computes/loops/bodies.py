"""Making a `Loop` from a Python function, and moving its body between a graph and formulas."""

from collections.abc import Callable
from typing import Any, TypeAlias

from topi.computes.elementwise.maps import broadcast_to
from topi.errors import TraceError
from topi.ir import Loop, Map, Scalar, Shape, Stage, Tensor, Tensors, Values, graphs, scalar, trace
from topi.ir.loops import core_type, placeholders
from topi.ir.scalar import variables
from topi.ir.stages import Compact, Extern, MatMul, Measure

# From the state and one element to the next state and what is emitted.
Step: TypeAlias = Callable[[Values, Values], tuple[Values, Values]]


def make_loop(
    step: Step,
    start: Tensors,
    elements: Tensors,
    shape: Shape,
    axis: int | tuple[int, ...],
    on_scalars: bool = False,
    **fields: Any,
) -> Loop:
    """Trace `step` into a `Loop` along `axis` of `shape`, over `elements`, from the state `start`.

    `step` must keep the state's types. It gets tensors, and what it closes over is captured. With
    `on_scalars` it gets scalar variables. `fields` are further fields of the `Loop`.
    """
    axes = (axis,) if isinstance(axis, int) else axis
    start, elements = tuple(start), tuple(elements)
    draft = Loop(shape=shape, axes=axes, start=start, elements=elements, update=(), **fields)
    if on_scalars:
        return _of_formulas(draft, *step(variables("state", start), variables("late", elements)))
    earlier = set(trace.current().owners)
    types = [core_type(x, len(draft.final_shape)) for x in start]
    given = placeholders([*types, *(core_type(x, len(shape)) for x in elements)], object())
    update, emit = step(given[: len(start)], given[len(start) :])
    results, inside = [*update, *emit], {x.stage for x in given}
    outside: list[Any] = list(results)
    for stage in graphs.walk(results, earlier.__contains__):
        named = () if stage in earlier else stage.references
        if not inside.isdisjoint(map(graphs.stage_of, named)):
            _require_fused(stage)
            inside.add(stage)
            outside += named
    tensors = (x for x in dict.fromkeys(outside) if isinstance(x, Tensor))
    captured = tuple(x for x in tensors if x.stage not in inside and not _is_formula(x.stage))
    operands = [*given, *captured]
    parameters = dict(zip(operands, placeholders([x.type for x in operands])))
    closed = graphs.substitute(results, parameters, lambda stage: stage not in inside)
    return draft.replace(captured=captured, update=closed[: len(start)], emit=closed[len(start) :])


def remade(stage: Loop, step: Step, on_scalars: bool = False, **changes: Any) -> Loop:
    """Rebuild the loop `stage` with its body traced from `step`, and `changes` to its fields."""
    fields = stage.fields | changes
    for name in ("captured", "update", "emit"):
        del fields[name]
    return make_loop(step, axis=fields.pop("axes"), on_scalars=on_scalars, **fields)


def as_graph(stage: Loop, **changes: Any) -> Loop:
    """Return the loop `stage` with a body of formulas retraced as a graph, with `changes`."""
    return remade(stage, stage.step, **changes) if stage.on_scalars else stage


def as_formulas(stage: Loop, keep_marks: bool = True) -> Loop:
    """`stage` with its body inlined as formulas, if that body has only maps of 0-d tensors.

    With `keep_marks`, a body stays a graph if a map in it marks a registered gradient.
    """
    count = len(stage.start) + len(stage.elements)
    if stage.on_scalars or any(x.ndim for x in (*stage.parameters[:count], *stage.emit)):
        return stage
    names = (*variables("state", stage.start), *variables("late", stage.elements))
    values: dict[Tensor, Scalar] = dict(zip(stage.parameters, names))
    outside = dict(zip(stage.parameters[count:], stage.captured))

    def inlined(x: Scalar, args: tuple[Scalar, ...]) -> Scalar:
        if x.tensor in values:
            return values[x.tensor]
        return scalar.with_weak(outside.get(x.tensor, x.tensor).read(args, x.mode), False)

    given = {x.stage for x in stage.parameters}
    for part in stage.body:
        if isinstance(part, Map) and not part.shape and (type(part) is Map or not keep_marks):
            (values[part.output()],) = scalar.rewrite([part.body], read=inlined)
        elif part not in given and not _is_formula(part):
            return stage
    results = scalar.rewrite((x.at(()) for x in (*stage.update, *stage.emit)), read=inlined)
    formulas = _of_formulas(stage, results[: len(stage.update)], results[len(stage.update) :])
    return stage if stage.combine and gathers_by_operands(formulas.update) else masked(formulas)


def is_idle(stage: Loop) -> Scalar:
    """The formula for whether a step of `stage` is not taken."""
    names = (*variables("state", stage.start), *variables("late", stage.elements))
    return scalar.any_of(names[k] for k in stage.flags)


def masked(stage: Loop) -> Loop:
    """Spell out in the formulas of `stage` that a step which is not taken does nothing."""
    if not (stage.on_scalars and stage.flags):
        return stage
    kept = (*variables("state", stage.start), *(scalar.const(0, y.dtype) for y in stage.emit))
    found = tuple(scalar.make("where", is_idle(stage), *pair) for pair in zip(kept, stage.formulas))
    return stage.replace(update=found[: len(stage.start)], emit=found[len(stage.start) :])


def gathers_by_operands(update: Values) -> bool:
    """Whether a binop's formulas index a tensor by an operand, which no scan kernel can do."""
    return any(x.op == "read" and x.free for x in scalar.walk(update))


def in_full(tensors: Tensors, shape: Shape) -> tuple[Tensor, ...]:
    """`tensors` with their leading axes broadcast to `shape`."""
    return tuple(broadcast_to(x, (*shape, *x.shape[len(shape) :])) for x in tensors)


def _of_formulas(stage: Loop, update: Values, emit: Values) -> Loop:
    start, elements = in_full(stage.start, stage.final_shape), in_full(stage.elements, stage.shape)
    update, emit = tuple(update), tuple(emit)
    return stage.replace(start=start, elements=elements, captured=(), update=update, emit=emit)


def _is_formula(stage: Stage) -> bool:
    """Whether `stage` is a map of sizes and constants alone, such as zeros or a range."""
    return type(stage) is Map and not stage.reads


def _require_fused(stage: Stage) -> None:
    if isinstance(stage, Compact | Extern | Measure) and not isinstance(stage, MatMul):
        what = "topi.compact" if isinstance(stage, Compact) else "topi.extern or topi.watch"
        what = "a size that depends on data" if isinstance(stage, Measure) else what
        raise TraceError(
            "a step, a binop, a while_loop or a branch of cond runs inside one kernel, so it "
            f"cannot use {what}; do that before it, or after it"
        )
