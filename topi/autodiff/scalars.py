"""The derivatives of scalar formulas."""

import math
from collections.abc import Callable, Iterable, Mapping
from functools import reduce
from typing import Any, NamedTuple

from topi.autodiff.guards import over, times, unguarded
from topi.computes.elementwise import maths
from topi.computes.elementwise.maths import cos, cosh, exp, log, sin, sinh, sqrt, where
from topi.ir import FALSE, TRUE, Scalar, Tensor, is_float, make, scalar


class Adjoint(NamedTuple):
    """A cotangent that is `value` where `guard` holds. Elsewhere it is 0, whatever `value` is.

    So a branch that `where` does not take gives the gradient neither a NaN nor a bad index.
    """

    value: Scalar
    guard: Scalar = TRUE

    @property
    def total(self) -> Scalar:
        return make("where", self.guard, self.value, scalar.const(0, self.value.dtype))

    def given(self, condition: Scalar) -> "Adjoint":
        guard = condition if self.guard is TRUE else make("where", self.guard, condition, FALSE)
        return Adjoint(self.value, guard)

    def plus(self, other: "Adjoint") -> "Adjoint":
        if self.guard is other.guard:
            return Adjoint(self.value + other.value, self.guard)
        return Adjoint(self.total + other.total, self.guard | other.guard)


def adjoints(seeds: Iterable[tuple[Scalar, Adjoint]], steep: bool = True) -> dict[Scalar, Adjoint]:
    """The cotangent of each float variable and read, given those of some formulas over them.

    Pass `steep` if a slope may be infinite, as a root's is at 0. Products are then guarded.
    """
    found: dict[Scalar, Adjoint] = {}

    def add(x: Scalar, adjoint: Adjoint) -> None:
        if is_float(x.dtype) and x.op != "const" and adjoint.guard is not FALSE:
            found[x] = found[x].plus(adjoint) if x in found else adjoint

    for root, seed in seeds:
        add(scalar.with_weak(root, False), seed)
    for x in reversed(list(scalar.walk(list(found)))):
        if x in found and x.op not in ("var", "read"):
            for arg, adjoint in _operands(x, found.pop(x), steep):
                add(arg, adjoint)
    return found


def tangent_of(body: Scalar, tangents: Mapping[Tensor, Tensor]) -> Scalar | None:
    """The tangent of a map's `body`, or None for 0, given those of some tensors that it reads."""
    root = scalar.with_weak(body, False)
    found: dict[Scalar, Adjoint] = {}
    for x in (x for x in scalar.walk([root]) if is_float(x.dtype)):
        if x.op == "read":
            if x.tensor in tangents:
                found[x] = Adjoint(scalar.with_weak(tangents[x.tensor].read(x.args, x.mode), False))
        elif found.keys().isdisjoint(args := unguarded(x).args):
            continue
        elif x.op == "where" and unguarded(x) is x:
            none = Adjoint(scalar.const(0, x.dtype), FALSE)
            branches = zip(*(found.get(arg, none) for arg in x.args[1:]))
            found[x] = Adjoint(*(make("where", x.args[0], *pair) for pair in branches))
        elif x.op in ("cast", "real", "imag"):
            value, guard = found[x.args[0]]
            found[x] = Adjoint(make(x.op, value, dtype=x.dtype), guard)
        elif x.op == "complex":
            pair = (found[v].total if v in found else scalar.const(0, v.dtype) for v in x.args)
            found[x] = Adjoint(make(x.op, *pair, dtype=x.dtype))
        else:  # Each rule multiplies by a derivative, which is the same in both directions.
            moving = (arg for arg in dict.fromkeys(args) if arg in found)
            terms = [term for a in moving for arg, term in _operands(x, found[a]) if arg is a]
            found.update({x: reduce(Adjoint.plus, terms)} if terms else {})
    return found[root].total if root in found else None


def _operands(x: Scalar, adjoint: Adjoint, steep: bool = True) -> Iterable[tuple[Scalar, Adjoint]]:
    (g, guard), y, x = adjoint, x, unguarded(x)
    if x.op == "where":
        condition, a, b = x.args
        return (a, adjoint.given(condition)), (b, adjoint.given(~condition))
    if x.op in ("maximum", "minimum"):
        a, b = x.args
        shared = Adjoint(where(a == b, g * 0.5, g), guard)
        losses = (a < b, b < a) if x.op == "maximum" else (b < a, a < b)
        return [(arg, shared.given(~lost)) for arg, lost in zip(x.args, losses)]
    if x.op == "cast":
        source = x.args[0]
        return [(source, Adjoint(scalar.cast(g, source.dtype), guard))] * is_float(source.dtype)
    if x.op == "complex":  # So a cotangent is d/d(real) + 1j * d/d(imag), as in PyTorch.
        return [(arg, Adjoint(part, guard)) for arg, part in zip(x.args, scalar.parts(g))]
    if x.op in ("real", "imag"):
        pair = (g, scalar.const(-0.0, g.dtype))[:: 1 if x.op == "real" else -1]
        return [(x.args[0], Adjoint(make("complex", *pair, dtype=x.args[0].dtype), guard))]
    if x.op == "multiply":
        # A test of both factors can cost a third more time. A zero slope must win only for a norm
        # at zero, and in the derivative of a guarded product.
        a, b = x.args
        either = steep or a is b or y is not x
        pairs = (pair for pair in ((a, b), (b, a)) if pair[0].op != "const")
        return [(arg, Adjoint(times(g, other, either), guard)) for arg, other in pairs]
    if x.op in _STEPS:
        return ()
    rules = ((arg, rule) for arg, rule in zip(x.args, _RULES[x.op]) if arg.op != "const")
    return [(arg, Adjoint(rule(g, y, *x.args), guard)) for arg, rule in rules]


def _share(a: Scalar, b: Scalar) -> Any:
    """exp(a) / (exp(a) + exp(b)). Equal infinities get half each."""
    return maths.sigmoid(where((a == b) & maths.isinf(a), 0, a - b))


def _by_base(g: Scalar, y: Scalar, a: Scalar, b: Scalar) -> Any:
    return times(g, b * a if b.op == "const" and b.value == 2 else times(b, a ** (b - 1)))


def _by_exponent(g: Scalar, y: Scalar, a: Scalar, b: Scalar) -> Any:
    return times(g, where((a == 0) & (b >= 0), 0, times(y, log(a))))


def _over_squares(a: Scalar, b: Scalar) -> Any:
    """a / (a * a + b * b), scaled so that no square leaves the range. At the origin it is 0."""
    scale = maths.stop_gradient(maths.maximum(abs(a), abs(b)))
    a, b = a / scale, b / scale
    return where((scale == 0) | maths.isinf(scale), 0, a / (a * a + b * b) / scale)


# B(2k) / 2k, of the Bernoulli numbers, from k = 7 down.
_DIGAMMA_SERIES = (1 / 12, -691 / 32760, 1 / 132, -1 / 240, 1 / 252, -1 / 120, 1 / 12)


def _digamma(x: Scalar) -> Any:
    """Compute the derivative of lgamma: reflect to x > 0, add ten, then the asymptotic series."""
    z = where(x > 0, x, 1 - x)
    far, series = z + 10, 0.0
    inverse_square = 1 / (far * far)
    for coefficient in _DIGAMMA_SERIES:
        series = (series + coefficient) * inverse_square
    value = log(far) - 0.5 / far - series - sum(1 / (z + k) for k in range(9, -1, -1))
    return where(x > 0, value, value - math.pi / maths.tan(math.pi * (x - maths.rint(x))))


_STEPS = frozenset({"floor", "ceil", "trunc", "rint", "floor_divide", "bitcast", "stop_gradient"})

# Per operand, its cotangent from the result's cotangent `g`, the result `y` and the operands.
_RULES: dict[str, list[Callable[..., Any]]] = {
    "add": [lambda g, y, a, b: g, lambda g, y, a, b: g],
    "subtract": [lambda g, y, a, b: g, lambda g, y, a, b: -g],
    "divide": [lambda g, y, a, b: over(g, b), lambda g, y, a, b: -times(over(g, b), y)],
    "remainder": [lambda g, y, a, b: g, lambda g, y, a, b: -times(g, a // b)],
    "fmod": [lambda g, y, a, b: g, lambda g, y, a, b: -times(g, maths.rint((a - y) / b))],
    "power": [_by_base, _by_exponent],
    "logaddexp": [
        lambda g, y, a, b: times(g, _share(a, b)),
        lambda g, y, a, b: times(g, _share(b, a)),
    ],
    "arctan2": [
        lambda g, y, a, b: times(g, _over_squares(b, a)),
        lambda g, y, a, b: -times(g, _over_squares(a, b)),
    ],
    "copysign": [lambda g, y, a, b: times(g, maths.sign(a) * maths.sign(y))],
    "negative": [lambda g, y, a: -g],
    "abs": [lambda g, y, a: times(g, maths.sign(a))],
    "sqrt": [lambda g, y, a: over(g, 2 * y)],
    "exp": [lambda g, y, a: times(g, y)],
    "expm1": [lambda g, y, a: times(g, exp(a))],
    "log": [lambda g, y, a: over(g, a)],
    "log1p": [lambda g, y, a: over(g, 1 + a)],
    "log2": [lambda g, y, a: over(g, a * math.log(2))],
    "log10": [lambda g, y, a: over(g * math.log10(math.e), a)],
    "erf": [lambda g, y, a: times(g, 2 / math.sqrt(math.pi) * exp(-a * a))],
    "lgamma": [lambda g, y, a: times(g, maths.in_float32(_digamma, a))],
    "sin": [lambda g, y, a: times(g, cos(a))],
    "cos": [lambda g, y, a: -times(g, sin(a))],
    "tan": [lambda g, y, a: times(g, 1 + y * y)],
    "arcsin": [lambda g, y, a: over(g, sqrt((1 - a) * (1 + a)))],
    "arccos": [lambda g, y, a: -over(g, sqrt((1 - a) * (1 + a)))],
    "arctan": [lambda g, y, a: over(g, 1 + a * a)],
    "sinh": [lambda g, y, a: times(g, cosh(a))],
    "cosh": [lambda g, y, a: times(g, sinh(a))],
    "tanh": [lambda g, y, a: times(g, (1 - y) * (1 + y))],
    "arcsinh": [lambda g, y, a: over(g, cosh(y))],
    "arccosh": [lambda g, y, a: over(g, sqrt(a - 1) * sqrt(a + 1))],
    "arctanh": [lambda g, y, a: over(g, (1 - a) * (1 + a))],
}
