"""Float32 sums in a pair of float32 values, for a device whose float64 is slow or missing.

The pair (high, low) stands for high * 2**20 + low, and has 48 bits. The scale lets a running sum
leave float32's range and come back, as it may in float64.
"""

from collections.abc import Sequence
from typing import Any, TypeAlias

import attrs

from topi.computes.elementwise.maths import isfinite, where
from topi.ir import FLOAT32, FLOAT64, Scalar, cast, is_float, scalar
from topi.lowering.kernels import Scalars, ScanKernel, variables

_SCALE = 2.0**20

Pair: TypeAlias = tuple[Any, Any]


def compensated(kernel: ScanKernel) -> ScanKernel:
    """Rewrite `kernel` to carry each of its `narrow_sums` as two float32 values."""
    if not kernel.narrow_sums:
        return kernel
    count = len(kernel.start)
    places = [k + sum(j < k for j in kernel.narrow_sums) for k in range(count)]
    moved: dict[Scalar, Scalar] = {}
    pairs: dict[Scalar, Pair] = {}
    for role in ("state", "late"):
        for k, x in enumerate(variables(role, kernel.start)):
            if k in kernel.narrow_sums:
                high, low = (scalar.variable(role, places[k] + j, FLOAT32) for j in (0, 1))
                pairs[x], moved[x] = (high, low), cast(_rounded(high, low), FLOAT64)
            else:
                moved[x] = scalar.variable(role, places[k], x.dtype)

    def rule(x: Scalar, args: Scalars) -> Scalar:
        if x.op == "cast" and x.args[0] in pairs:
            return cast(args[0].args[0], x.dtype)
        return moved[x] if x in moved else scalar.rebuild(x, args)

    def pair(x: Scalar) -> Pair:
        if x in pairs:
            return pairs[x]
        if x.op == "where":
            (condition,) = scalar.rewrite(x.args[:1], rule)
            (a, b), (c, d) = map(pair, x.args[1:])
            return where(condition, a, c), where(condition, b, d)
        if x.op == "add" and any(y.var in x.free for y in pairs):
            return _add(*map(pair, x.args))
        return _split(x)

    def components(values: Sequence[Scalar]) -> Scalars:
        return tuple(
            part
            for k, x in enumerate(values)
            for part in (pair(x) if k in kernel.narrow_sums else scalar.rewrite([x], rule))
        )

    return attrs.evolve(
        kernel.with_stores(lambda store: [store.rewritten(rule)]),
        elements=components(kernel.elements),
        combine=components(kernel.combine),
        start=components(kernel.start),
        products=tuple(places[k] for k in kernel.products),
        watched=tuple(places[k] for k in kernel.watched),
        gates=scalar.rewrite(kernel.gates, rule),
        narrow_sums=(),
    )


def _split(x: Scalar) -> Pair:
    """Split a float64 into a pair. A widened narrower float is split with no float64 arithmetic."""
    if x.op == "cast" and is_float(x.args[0].dtype):
        x = cast(x.args[0], FLOAT32)
    high = cast(x * (1 / _SCALE), FLOAT32)
    return high, where(isfinite(high), cast(x - cast(high, x.dtype) * _SCALE, FLOAT32), 0)


def _add(early: Pair, late: Pair) -> Pair:
    """Add two pairs: Knuth's two-sum of the high parts, which then absorb the low parts."""
    total = early[0] + late[0]
    from_late = total - early[0]
    error = (early[0] - (total - from_late)) + (late[0] - from_late)
    low = where(isfinite(total), error * _SCALE + (early[1] + late[1]), 0)
    high = where(low == 0, total, total + low * (1 / _SCALE))  # Adding 0 would lose a zero's sign.
    return high, where(low == 0, low, low - (high - total) * _SCALE)


def _rounded(high: Any, low: Any) -> Any:
    return where(low == 0, high * _SCALE, high * _SCALE + low)
