"""The products of the chain rule, in which a zero wins over an infinity or a NaN.

So a value that the result does not depend on contributes exactly 0. A guarded product is spelled
with `where`, in a form that `unguarded` recognises, because its own derivative must be that of the
plain product, also at zero.
"""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from topi.computes import products
from topi.ir import Map, MatMul, Scalar, Stage, Tensor, graphs, is_float, make, scalar


def times(g: Any, slope: Any, either: bool = True) -> Any:
    """Return `g * slope`, but 0 where `g` is 0 or, if `either`, `slope` is. It omits a factor 1."""
    return slope if is_one(g) else g if is_one(slope) else _guarded(g * slope, 1 + either)


def over(g: Any, divisor: Any) -> Any:
    """`g / divisor`, which is 0 where `g` is 0."""
    return _guarded(g / divisor, 1)


def is_one(x: Scalar) -> bool:
    return x.op == "const" and bool(x.value == 1)


def _guarded(x: Scalar, count: int) -> Scalar:
    """Make the product or quotient `x` give 0 wherever one of its first `count` operands is 0."""
    if not x.args or any(a.op == "const" and 0 < abs(float(a.value)) < math.inf for a in x.args):
        return x
    return make("where", _vanishes(x, count), scalar.const(0, x.dtype), scalar.with_weak(x, False))


def _vanishes(x: Scalar, count: int) -> Scalar:
    # The zero comes first, where no comparison that a user writes has it.
    return scalar.any_of(make("equal", scalar.const(0, x.dtype), arg) for arg in x.args[:count])


def unguarded(x: Scalar) -> Scalar:
    """The plain product or quotient if `x` is a guarded one, and otherwise `x`."""
    if x.op != "where" or x.args[2].op not in ("multiply", "divide") or not is_float(x.dtype):
        return x
    condition, zero, plain = x.args
    fits = condition is _vanishes(plain, 1) or condition is _vanishes(plain, 2)
    return plain if fits and zero is scalar.const(0, x.dtype) else x


def _under_guards(roots: Sequence[Scalar]) -> set[Scalar]:
    return {x.args[2] for x in scalar.walk(roots) if unguarded(x) is not x}


def replace(roots: Sequence[Scalar], values: Mapping[Scalar, Scalar]) -> tuple[Scalar, ...]:
    """Substitute `values` for nodes of `roots`, but keep each product that is inside a guard."""
    kept = _under_guards(roots)
    return scalar.replace(roots, {x: value for x, value in values.items() if x not in kept})


def downstream(terms: Sequence[Tensor], cotangents: Sequence[Tensor]) -> Sequence[Tensor]:
    """Rewrite a hand-written gradient's `terms` so that zero `cotangents` times NaN give 0."""
    reached, changed = {g.stage for g in cotangents}, dict[Stage, Sequence[Tensor]]()
    ends = frozenset(reached)

    def carries(x: Scalar) -> bool:
        return any(y.op == "read" and y.tensor.stage in reached for y in scalar.walk([x]))

    def rule(kept: set[Scalar], x: Scalar, args: tuple[Scalar, ...]) -> Scalar:
        new = scalar.rebuild(x, args)
        if x.op not in ("multiply", "divide") or not is_float(x.dtype) or x in kept:
            return new
        first, second = map(carries, x.args)
        if x.op == "divide":
            return over(*args) if first else new
        g, slope = args if first else args[::-1]
        return times(g, slope, first and second) if first or second else new

    for stage in graphs.walk(terms, ends.__contains__):
        if stage in ends or reached.isdisjoint(x.stage for x in stage.inputs):
            continue
        reached.add(stage)
        if isinstance(stage, MatMul) and not stage.guarded:
            changed[stage] = stage.replace(fn=products.guarded_matmul, guarded=True).outputs
        elif type(stage) is Map:
            (body,) = scalar.rewrite([stage.body], partial(rule, _under_guards([stage.body])))
            if body is not stage.body:
                changed[stage] = stage.replace(body=body).outputs
    return graphs.Rewriter(outputs=changed, is_leaf=ends.__contains__)(terms)
