"""The reverse sweep, and the rules for the stages that are not loops."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce
from typing import Any

import attrs

from topi.autodiff import chunks, exits, groups, loops, reads, tensor_loops
from topi.autodiff.chunks.columns import in_blocks
from topi.autodiff.marks import producers
from topi.autodiff.scalars import Adjoint, adjoints
from topi.autodiff.sweep import Cotangents, Sweep, Terms, under_roots
from topi.computes.elementwise import mapped, maths
from topi.computes.expansions.loops import expanded
from topi.computes.loops.scan import cumsum
from topi.computes.patterns import swapaxes
from topi.computes.products import product
from topi.computes.shapes.views import expand_dims, reshape
from topi.errors import GradientError
from topi.ir import Loop, Map, Stage, Tensor, is_complex, is_float, ranges, scalar, sizes, trace
from topi.ir.stages import Alias, Compact, Concat, Extern, MatMul, Override


def pullback(
    results: Sequence[Tensor],
    cotangents: Cotangents,
    variables: Sequence[Tensor],
    saved: Mapping[Tensor, Tensor],
    in_step: bool = False,
    steep: bool = False,
) -> list[Tensor | None]:
    """The cotangent of each of `variables`, or None where it is zero, given those of `results`.

    Trace `results` while `marks.recording`. `saved` maps some of them to tensors of equal value,
    which the gradient reads where it would otherwise compute them again. The graph is `in_step` if
    it is the body of a loop, and `steep` if a root may have made the `cotangents` infinite.
    """
    sweep = Sweep({x for x in variables if is_float(x.dtype)}, saved, pullback, in_step=in_step)
    ends, stages = set(variables), []
    for stage in producers(results, lambda x: is_float(x.dtype) and x not in ends):
        if not sweep.active.isdisjoint(stage.inputs):
            stages.append(stage)
            sweep.active.update(x for x in stage.outputs if is_float(x.dtype))
    sweep.steep.update(under_roots(stages, results if steep else (), past_squares=True))
    sweep.unbounded.update(under_roots(stages, results if steep else ()))

    terms: defaultdict[Tensor, list[Tensor]] = defaultdict(list)

    def add(pairs: Any) -> None:
        for x, term in pairs:
            if term is not None and x in sweep.active:
                terms[x].append(conformed(term, x))

    def total(x: Tensor) -> Tensor | None:
        return reduce(maths.add, terms[x]) if x in terms else None

    add(zip(results, cotangents))
    for stage in reversed(stages):
        given = [total(x) for x in stage.outputs]
        if any(g is not None for g in given):
            add(_RULES[type(stage)](stage, given, sweep))
    return [total(x) for x in variables]


def conformed(x: Tensor, like: Tensor) -> Tensor:
    """Give `x` the dtype and symbolic shape of `like`. The shapes must be equal at run time."""
    if not sizes.same_shape(x.shape, like.shape):
        x = mapped(like.shape, lambda at: x.at(at, "padded"))
    return x.astype(like.dtype)


def _map(stage: Map, cotangents: Sequence[Tensor], sweep: Sweep) -> Terms:
    at, body = ranges.indices(stage.shape), scalar.with_weak(stage.body, False)
    saved = (x for x in stage.reads if x.tensor in sweep.saved)
    known = {x: sweep.saved[x.tensor].read(x.args, x.mode) for x in saved}
    if body.op != "read":
        known[body] = scalar.with_weak(sweep.value(stage.output()).at(at), False)
    found = adjoints([(body, Adjoint(cotangents[0].at(at)))], stage.output() in sweep.steep)
    return sweep.through_reads(found, stage.shape, known)


def _concat(stage: Concat, cotangents: Sequence[Tensor], sweep: Sweep) -> Terms:
    for piece, start in zip(stage.pieces, stage.starts):
        at = [i + start * (k == stage.axis) for k, i in enumerate(ranges.indices(piece.shape))]
        yield piece, reads.as_map(piece.shape, cotangents[0].at(tuple(at)))


def _compact(stage: Compact, cotangents: Cotangents, sweep: Sweep) -> Terms:
    at, places = ranges.indices(stage.mask.shape), cumsum(stage.mask, exclusive=True)
    for column, g in zip(stage.columns, cotangents[1:]):
        if g is not None:
            kept = Adjoint(g.read((places.at(at),), "padded"), stage.mask.at(at))
            yield column, reads.as_map(column.shape, kept.total)


def _loop(stage: Loop, cotangents: Cotangents, sweep: Sweep) -> Terms:
    """Differentiate a loop by the most direct rule that applies, or else through its expansion."""
    sweep = attrs.evolve(sweep, pullback=partial(pullback, steep=sweep.is_unbounded(stage)))
    if stage.finished is not None:
        return exits.gradient(stage, cotangents, sweep)
    if stage.is_regrouped:
        rule = groups.gradient if stage.combine or stage.on_scalars else chunks.gradient
        terms = rule(stage, cotangents, sweep)
    elif stage.combine:
        terms = loops.fold_gradient(stage, cotangents, sweep)
    elif stage.on_scalars and not loops.hides_many_states(stage):
        terms = loops.recur_gradient(stage, cotangents, sweep)
    elif not sweep.in_step and (blocks := in_blocks(stage, for_gradient=True)):
        return sweep.through(blocks, cotangents, stage.inputs)
    else:
        terms = chunks.gradient(stage, cotangents, sweep)
        terms = terms or tensor_loops.gradient(stage, cotangents, sweep)
    return terms or sweep.through(expanded(stage, sweep.in_step), cotangents, stage.inputs)


def _extern(stage: Extern, cotangents: Sequence[Tensor], sweep: Sweep) -> Terms:
    owner = trace.current().owners.get(stage, "").rpartition(".")[0]
    name = getattr(stage.fn, "__name__", repr(stage.fn))
    fix = f"@{owner}.register_gradient" if owner else "its register_gradient"
    raise GradientError(
        f"no gradient can be derived for the extern stage {name}"
        + (f" of {owner}: " if owner else ": call it from an operator of its own, and ")
        + f"decorate fn(attrs, inputs, outputs, cotangents) with {fix}"
    )


def _matmul(stage: MatMul, cotangents: Sequence[Tensor], sweep: Sweep) -> Terms:
    a, b = (x.conj() if is_complex(x.dtype) else x for x in stage.operands)
    (g,), matmul = cotangents, partial(product, by_library=stage.by_library, guarded=True)
    if b.ndim == 1:
        b, g = expand_dims(b, -1), expand_dims(g, -1)
    if a.ndim == 1:
        a, g = expand_dims(a, 0), expand_dims(g, -2)
    by_a = reads.summed_to(matmul(g, swapaxes(b, -1, -2)), a)
    if b.ndim == 2:  # One product over all the rows, and not one per batch and then their sum.
        a, g = (reshape(x, (sizes.product(a.shape[:-1]), x.shape[-1])) for x in (a, g))
    by_b = reads.summed_to(matmul(swapaxes(a, -1, -2), g), b)
    return ((x, reshape(term, x.shape)) for x, term in zip(stage.operands, (by_a, by_b)))


def _override(stage: Override, cotangents: Cotangents, sweep: Sweep) -> Terms:
    terms = stage.rule(stage.operands, tuple(map(sweep.value, stage.outputs)), cotangents)
    if not sweep.active.isdisjoint(stage.operands[len(terms) :]):
        raise GradientError(
            f"the registered gradient of {getattr(stage.rule, 'name', 'an operator')} leaves out a "
            "keyword-only input that needs a gradient; return a tensor or None for each such input"
        )
    return ((x, term) for x, term in zip(stage.operands, terms) if term is not None)


_RULES: dict[type[Stage], Callable[..., Terms]] = {
    Map: _map,
    Alias: _map,
    Concat: _concat,
    Compact: _compact,
    Override: _override,
    Extern: _extern,
    MatMul: _matmul,
    Loop: _loop,
}
