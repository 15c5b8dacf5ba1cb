"""Tests an operator's gradient against `jvp` and finite differences, on the generic target."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opdef import tracing
from opdef.checking import discovery, runner
from opdef.checking.case import Array, Case, Fault, Refused, WrongValue, eps_of, wide
from opdef.checking.report import difference, shown
from opdef.transforms.gradients import jvp, vjp
from strategies import Target
from topi.errors import GradientError
from topi.ir import is_complex, is_float, scalar
from topi.util import trees

_MAX_EPS = 1e-6  # In a coarser dtype, finite differences are mostly rounding.
# Gives the slope along a direction, and the slope's error.
_Slope = Callable[[Array], tuple[float, float]]


def check_gradient(given: Case) -> None:
    """Compare the gradient with `jvp` and with finite differences, in float64 if possible."""
    case = given.widened()
    case = given if discovery.refusal(case) else case
    floats = [k for k, x in enumerate(case.arrays) if is_float(x.dtype) and x.size]
    results, rng = trees.leaves(runner.own_compute(case)), np.random.default_rng(0)
    if not floats or not any(is_float(y.dtype) and y.size for y in results):
        raise Refused("it has no float input, or no float result")
    eps = max(eps_of(x.dtype) for stage in case.stages for x in stage.outputs if is_float(x.dtype))
    if eps > _MAX_EPS:
        raise Refused("it computes in 16 bits, which are too few for finite differences")
    weights = [_drawn(y, rng).round(1).astype(y.dtype) for y in results]
    weights = [w * np.isfinite(y) * is_float(y.dtype) for w, y in zip(weights, results)]
    gradients = _pulled(case, weights)
    in_domain = all(np.isfinite(y).all() for y in results)
    if in_domain:
        _compare_modes(case, {k: gradients[k] for k in floats}, weights, eps)
    for k in floats:
        judged = np.isfinite(case.arrays[k]) & (in_domain | np.isfinite(gradients[k]))
        slope = _slope(case, k, results, weights, eps)
        if lines := _differences(case, k, gradients[k], judged, slope):
            formulas = scalar.walk(x for stage in case.stages for x in stage.formulas)
            if not case.op.gradient and any(x.op == "stop_gradient" for x in formulas):
                raise Refused("it uses stop_gradient, which finite differences do not see")
            kind = "registered" if case.op.gradient else "derived"
            headline = f"its {kind} gradient by {case.names[k]} differs from finite differences"
            raise WrongValue(headline, *lines, f"cotangent: {', '.join(map(shown, weights))}")


def _drawn(like: Array, rng: np.random.Generator) -> Array:
    values: Any = rng.uniform(0.5, 1.5, like.shape)
    imaginary = 1j * rng.uniform(-1, 1, like.shape) if is_complex(like.dtype) else 0
    return np.asarray(values + imaginary)


def _function(case: Case) -> Callable[..., Any]:
    call = tracing.applied(case.op, case.options)
    call.__name__ = case.op.name
    return call


def _compare_modes(
    case: Case, gradients: dict[int, Array], weights: list[Array], eps: float
) -> None:
    """Raise unless `jvp` and `gradients` give the same slope of the weighted results."""
    rng = np.random.default_rng(1)
    moves = {k: _drawn(x, rng).astype(x.dtype) for k, x in gradients.items()}
    try:
        with Target("generic"):
            tangents = case.nested([moves.get(k) for k in range(len(case.arrays))])
            found = trees.leaves(jvp(_function(case), case.inputs(), tangents)[1])
    except GradientError:
        return  # A registered gradient that cannot be transposed is no fault.
    except Exception as error:
        raise runner.blame("its jvp", error) from error
    ahead = [(w, wide(x)) for w, x in zip(weights, found) if x is not None]
    back = [(moves[k], wide(x)) for k, x in gradients.items()]
    forward, reverse = (_weighted(*zip(*pairs)) for pairs in (ahead, back))
    scale = sum(np.abs(w * x).sum() for w, x in (*ahead, *back))
    if abs(forward - reverse) > eps**0.5 * max(scale, 1):
        raise WrongValue(
            "its jvp differs from its vjp",
            f"the slope of the weighted results: {forward} by jvp, {reverse} by vjp",
            f"tangents: {', '.join(map(shown, moves.values()))}",
            f"cotangent: {', '.join(map(shown, weights))}",
        )


def _pulled(case: Case, weights: Sequence[Array]) -> list[Any]:
    """The gradient for each array of `case`, with `weights` as the results' cotangents."""
    try:
        with Target("generic"):
            result, pull = vjp(_function(case), *case.inputs())
            cotangents = [w if is_float(w.dtype) else None for w in weights]
            found = pull(trees.unflatten(trees.structure(result), cotangents))
    except Exception as error:
        if isinstance(error, GradientError) and not case.op.gradient:
            raise Refused(str(error).removeprefix(f"{case.op.name}: ")) from error
        raise runner.blame("its gradient", error) from error
    return [x for x, part in zip(trees.leaves(found), trees.leaves(case.form)) if part is None]


def _slope(case: Case, k: int, results: list[Array], weights: list[Array], eps: float) -> _Slope:
    """Make a function from a direction of input `k` to a finite-difference slope and its slack."""
    x, step = case.arrays[k], eps ** (1 / 3)

    def change(moved: Array) -> float:
        try:
            others = trees.leaves(runner.own_compute(case.with_array(k, moved)))
        except (Refused, Fault):
            return np.nan
        if any(a.shape != b.shape for a, b in zip(others, results)):
            return np.nan
        return _weighted(weights, [wide(a) - b for a, b in zip(others, results)])

    noise = 16 * eps * _weighted([*map(abs, weights)], [abs(wide(y)) for y in results]) / step

    def slope(direction: Array) -> tuple[float, float]:
        ahead, behind = (change(x + h * direction) / h for h in (step, -step))
        return (ahead + behind) / 2, 2 * abs(ahead - behind) + noise + 30 * step * abs(ahead)

    return slope


def _weighted(weights: Sequence[Array], terms: Sequence[Array]) -> float:
    return float(sum((w.conj() * term)[w != 0].sum().real for w, term in zip(weights, terms)))


def _differences(case: Case, k: int, gradient: Array, judged: Array, slope: _Slope) -> list[str]:
    """Lines that show where `gradient` differs from finite differences, or [] if it agrees."""
    x, rng = case.arrays[k], np.random.default_rng(k)
    scale = np.where(np.isfinite(x) & (x != 0), np.abs(x), 1.0)
    direction = scale * rng.uniform(0.5, 1, x.shape) * rng.choice([-1, 1], x.shape)
    if is_complex(x.dtype):
        direction = direction * np.exp(1j * rng.uniform(0, np.pi, x.shape))
    along, slack = slope(direction)
    if abs(along - (gradient.conj() * direction).sum().real) <= slack <= 1e-2 * abs(along):
        return []
    units = np.eye(x.size).reshape(x.size, *x.shape)
    slopes, slacks = np.zeros((2, *x.shape))
    for turn in (1, 1j)[: 1 + is_complex(x.dtype)]:
        found = np.transpose([slope(turn * unit * scale) for unit in units]).reshape(2, *x.shape)
        slopes, slacks = slopes + turn * found[0], slacks + found[1]
    slopes, slacks = np.asarray(slopes / scale), slacks / scale
    wrong = judged & np.isfinite(slopes + slacks) & ~(np.abs(slopes - gradient) <= slacks)
    if case.op.gradient and wrong.any() and not slopes[np.isfinite(slopes)].any():
        raise Refused("the result is flat, so its registered gradient is taken for a surrogate")
    return difference(f"d{case.names[k]}", slopes, gradient, wrong) if wrong.any() else []
