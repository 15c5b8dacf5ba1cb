"""The gradients of loops by key and of windows."""

import attrs

from topi.autodiff.sweep import Cotangents, Sweep, Terms
from topi.computes.elementwise import broadcast_to, maths, zeros
from topi.computes.loops import Binop, backwards, is_identity, put
from topi.computes.shapes import along
from topi.ir import Loop, Tensor, scalar


def gradient(stage: Loop, cotangents: Cotangents, sweep: Sweep) -> Terms | None:
    """Return (input, cotangent) pairs for a keyed or windowed sum or the like. None for others."""
    if not (stage.combine and stage.on_scalars):
        return None
    pairs = enumerate(zip(cotangents, stage.start))
    given = {k: g.astype(x.dtype) for k, (g, x) in pairs if g is not None}
    used = {_operation(stage, k) for k in given}
    if stage.is_reduction and used <= {"add", "maximum", "minimum", "last"}:
        return (term for k, g in given.items() for term in _shared_out(stage, k, g))
    varies = isinstance(stage.window, Tensor) and stage.window.ndim and stage.times is None
    has_finals = any(g is not None for g in cotangents[stage.num_running :])
    if used != {"add"} or varies or has_finals or not sweep.active.isdisjoint(stage.start):
        return None
    # The transpose of a sum is the same sum the other way.
    widened = tuple(j for j, k in enumerate(given) if k in stage.combine.widened)
    backward = attrs.evolve(Binop.plain("add"), widened=widened).loop(
        *([*given.values()], stage.axis),
        reverse=not stage.reverse,
        keys=stage.keys,
        window=stage.window,
        times=None if stage.times is None else backwards(stage.times),
        seeded=stage.combine.seeded,
        exclusive=stage.combine.exclusive,
    )
    return zip((stage.elements[k] for k in given), backward.outputs)


def _operation(stage: Loop, k: int) -> str | None:
    """Name the op, such as "add", of component `k`. "last" keeps the newer value. Else None."""
    is_last = stage.update[k] is scalar.variable("late", k, stage.start[k].dtype)
    return "last" if is_last else stage.operations[k]


def _shared_out(stage: Loop, k: int, g: Tensor) -> Terms:
    """Yield (input, cotangent) for component `k` of a reduction by key, whose cotangent is `g`."""
    assert stage.combine and stage.keys is not None
    x, start, axis, seeded = stage.elements[k], stage.start[k], stage.axis, stage.combine.seeded
    keys, distinct = along.unbroadcast(stage.keys, axis), stage.combine.distinct

    def of_group(totals: Tensor) -> Tensor:
        return along.gather(totals, keys, axis, "padded")

    def by_key(operation: str, values: Tensor) -> Tensor:
        own, none = [broadcast_to(values, x.shape)], [zeros(g.shape, values.dtype)]
        return Binop.plain(operation).by_key(own, none, axis, keys, distinct=distinct)[0]

    operation = _operation(stage, k)
    counts = along.positions(x.ndim, axis, x.shape[axis]) + 1
    last = by_key("maximum", counts)
    if operation == "add":
        yield x, of_group(g)
        yield start, g if seeded else maths.where(last == 0, g, 0)
    elif operation == "last":
        yield x, of_group(g) if distinct else maths.where(of_group(last) == counts, of_group(g), 0)
        yield start, put(g, axis, keys, zeros(x.shape, g.dtype), distinct)
    else:
        best = maths.cast(stage.output(k), x.dtype)
        ties = (x == of_group(best)) | maths.isnan(x)
        count = by_key("add", maths.cast(ties, g.dtype))
        competes = seeded and not is_identity(operation, start)
        own = (start == best) | maths.isnan(start) if competes else count == 0
        shares = g / (count + own)
        yield x, maths.where(ties, of_group(shares), 0)
        yield start, maths.where(own, shares, 0)
