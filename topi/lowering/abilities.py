"""The pass that leaves only stages that a back end has kernels for. It runs after autodiff.

Tracing makes the same stages for every target, and inside a step as outside one. What differs is
decided here, from the classes of kernel that the back end lists.
"""

from collections.abc import Callable, Collection, Sequence
from functools import partial
from itertools import permutations

import attrs

from topi.computes import products
from topi.computes.expansions import grouping
from topi.computes.expansions.loops import expanded, one_by_one
from topi.computes.loops.algebra import starts_from_identity, sum_of_products
from topi.computes.loops.bodies import as_formulas, remade
from topi.computes.loops.carry import cast_each
from topi.computes.shapes.views import reshape
from topi.ir import FLOAT32, Map, Stage, Tensor, assumptions, graphs, is_complex, scalar, sizes
from topi.ir.loops import Loop, Tensors, Values, has_core_kernel
from topi.ir.stages import MatMul, Ordering
from topi.lowering.emit import is_filter
from topi.lowering.keyed_kernels import KeyedKernel, LeastKernel, QueueKernel, WindowKernel
from topi.lowering.overwrites import is_flat, unshaped
from topi.lowering.products import ProductKernel

_MANY = 256  # A heap of fewer keys is as fast as a sort, however short the row.

# Gives equal outputs for a stage that needs them, and None for a stage that may stay.
Rule = Callable[[Stage], Tensors | None]


def for_backend(
    results: Tensors, kernels: Collection[type], library_sorts: bool, rearranged: Rule
) -> graphs.Rewriter:
    """Return a rewriter of `results` into stages that the classes in `kernels` can run.

    The rule `rearranged` may give another form to each loop.
    """
    repeated = _repeated_loops(results)

    def rule(stage: Stage) -> Tensors | None:
        if isinstance(stage, Ordering):
            if stage.count is None and KeyedKernel in kernels:
                return grouping.by_counting(stage)
            if LeastKernel in kernels and _selects_few(stage):
                return None
            return grouping.by_sorting(stage, "library" if library_sorts else "radix")
        if isinstance(stage, MatMul) and ProductKernel in kernels:
            stays = stage.by_library or is_complex(stage.output().dtype)
            return None if stays else [products.as_sum(stage)]
        if not isinstance(stage, Loop):
            return None
        if is_filter(stage) and (narrowed := _with_narrow_sums(stage)):
            return narrowed
        if (simpler := for_step(as_formulas(stage, keep_marks=False), final=True)) is not stage:
            return simpler.outputs
        if outputs := (not stage.is_regrouped and repeated.get(stage)) or rearranged(stage):
            return outputs
        expands = _needs_expanding(stage) and _kernel_class(stage) not in kernels
        return expanded(stage) if expands else None

    return graphs.Rewriter(sizes={}, rule=rule)


def _selects_few(stage: Ordering) -> bool:
    """Whether keeping the least keys in a heap is faster than sorting them all."""
    count, n = stage.count, stage.keys.shape[stage.axis]
    if count is None or sizes.same(count, n):
        return False
    return not (assumptions.at_most(_MANY, count) and assumptions.at_most(n, 24 * count))


def _repeated_loops(results: Sequence[Tensor]) -> dict[Stage, Tensors]:
    """Where a backward pass reruns a loop to emit its states, map the original to the rerun."""
    loops = [x for x in graphs.walk(results) if isinstance(x, Loop) and not x.on_scalars]
    return {
        loop.replace(emit=loop.emit[:k]): (*loop.outputs[:k], *loop.outputs[len(loop.emit) :])
        for loop in loops
        if set(loop.parameters[: len(loop.start)]) <= set(loop.emit)
        for k in range(len(loop.emit))
    }


def for_step(stage: Loop, final: bool = False) -> Loop:
    """Rewrite the body of the loop `stage` into stages that can be passes of one kernel.

    Unless this is `final`, reductions by key stay as they are, for their own derivatives.
    """
    if stage.on_scalars:
        return stage
    found = graphs.Rewriter(rule=partial(_in_step, final=final))([*stage.update, *stage.emit])
    return stage.replace(update=found[: len(stage.update)], emit=found[len(stage.update) :])


def _in_step(stage: Stage, final: bool) -> Tensors | None:
    if type(stage) is Map and final:
        return _scattered_onto(stage)
    if isinstance(stage, MatMul):
        return [sum_of_products(stage.operands[0], stage.operands[1], products.terms_of(stage))]
    if isinstance(stage, Ordering):
        return grouping.by_sorting(stage, "step")
    if not isinstance(stage, Loop):
        return None
    if stage.combine and stage.on_scalars and (narrowed := _with_narrow_sums(stage)):
        return narrowed
    if (simpler := for_step(stage, final)) is not stage:
        return simpler.outputs
    if stage.kind == "keyed reduce" and stage.combine and stage.combine.seeded:
        return one_by_one(stage) if final and _needs_expanding(stage) else None
    return expanded(stage, in_step=True) if _needs_expanding(stage) else None


def _scattered_onto(stage: Map) -> Tensors | None:
    """If `stage` adds a sum by key from zero to a tensor, start the sum from that tensor."""
    terms = stage.body.args if stage.body.op == "add" else ()
    if not all(x.op == "read" and is_flat(x, stage.shape) for x in terms):
        return None
    for total, term in permutations(x.tensor for x in terms) if terms else ():
        loop = unshaped(term).stage
        if not isinstance(loop, Loop) or loop.kind != "keyed reduce" or loop.operations != ("add",):
            continue
        if starts_from_identity(loop) and loop.start[0].dtype == total.dtype:
            onto = loop.replace(start=(reshape(total, loop.final_shape),))
            return [reshape(onto.output(), stage.shape)]
    return None


def _with_narrow_sums(stage: Loop) -> Tensors | None:
    """Remake the loop with its widened sums in float32, which is twice as fast. None if none."""
    assert stage.combine
    sums = [k for k in stage.combine.widened if stage.operations[k] == "add"]
    if not sums:
        return None
    carries = [FLOAT32 if k in sums else x.dtype for k, x in enumerate(stage.start)]

    def step(early: Values, late: Values) -> tuple[Values, Values]:
        narrow = {k: scalar.make("add", early[k], late[k]) for k in sums}
        return [narrow.get(k, x) for k, x in enumerate(stage.update)], ()

    def narrowed(tensors: Tensors) -> Tensors:
        return cast_each([_before_widening(x) for x in tensors], carries)

    widened = tuple(k for k in stage.combine.widened if k not in sums)
    operands = {"start": narrowed(stage.start), "elements": narrowed(stage.elements)}
    combine = attrs.evolve(stage.combine, widened=widened)
    return remade(stage, step, on_scalars=True, combine=combine, **operands).outputs


def _before_widening(x: Tensor) -> Tensor:
    """The float32 tensor that `x` is a cast of, or else `x`."""
    body = getattr(x.stage, "body", None)
    if isinstance(body, scalar.Scalar) and body.op == "cast" and body.args[0].op == "read":
        source: Tensor = body.args[0].tensor
        if source.dtype == FLOAT32 and source.astype(x.dtype) is x and x.dtype.kind == "f":
            return source
    return x


def _needs_expanding(stage: Loop) -> bool:
    if stage.combine.distinct if stage.combine else stage.positional and not stage.on_scalars:
        return False
    return stage.is_regrouped or (has_core_kernel(stage) and stage.combine is not None)


def _kernel_class(stage: Loop) -> type | None:
    """The class of kernel that can run a loop with keys or a window as it stands, if any can."""
    if not stage.on_scalars or (isinstance(stage.window, Tensor) and not stage.window.ndim):
        return None
    if stage.window is None:
        return KeyedKernel
    return QueueKernel if stage.modifiers else WindowKernel
