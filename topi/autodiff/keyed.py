"""The gradients of loops by key and of windows."""

from topi.autodiff.sweep import Cotangents, Pullback, Sweep, Terms
from topi.computes import along, maths, regrouped
from topi.computes.algebra import ScalarAlgebra
from topi.computes.maps import broadcast_to, zeros
from topi.ir import scalar
from topi.ir.keyed import KeyedRecur, KeyedReduce, KeyedScan, Regrouped, Window
from topi.ir.scalar import Scalar
from topi.ir.tensor import Tensor


def gradient(pullback: Pullback, stage: Regrouped, cotangents: Cotangents, sweep: Sweep) -> Terms:
    """That of the plain stages that `stage` stands for, unless its `binop` has a shorter way."""
    plain = [_operation(x, k) for k, x in enumerate(stage.update)]
    given = {k: g for k, g in enumerate(cotangents) if g is not None}
    used = set() if isinstance(stage, KeyedRecur) else {plain[k] for k in given}
    constant = sweep.active.isdisjoint(stage.start)
    if isinstance(stage, KeyedReduce) and used <= {"add", "maximum", "minimum", "last"}:
        for k, g in given.items():
            yield from _shared_out(stage, k, g)
    elif used == {"add"} and constant and not (isinstance(stage, Window) and stage.length is None):
        # The transpose of a sum is the same sum the other way.
        assert isinstance(stage, KeyedScan | Window)
        start = tuple(zeros(stage.final_shape, g.dtype) for g in given.values())
        backward = stage.replace(
            elements=(*given.values(), *stage.elements[len(stage.start) :]),
            reverse=not stage.reverse,
            start=start,
            update=ScalarAlgebra.plain("add", start).update,
            products=(),
        )
        yield from zip((stage.elements[k] for k in given), regrouped.outputs(backward))
    else:
        inputs = [x for x in dict.fromkeys(stage.inputs) if x in sweep.active]
        terms = pullback(regrouped.composed(stage), cotangents, inputs, sweep.saved)
        yield from ((x, term) for x, term in zip(inputs, terms) if term is not None)


def _operation(update: Scalar, k: int) -> str | None:
    """What component `k` does with its own operands, if that is all that it does."""
    if update is scalar.variable("late", k, update.dtype):
        return "last"
    return update.op if scalar.is_commutative(update, k) else None


def _shared_out(stage: KeyedReduce, k: int, g: Tensor) -> Terms:
    """A group's cotangent goes to each term of a sum, to the last, or evenly to tied extremes."""
    x, start, axis = stage.elements[k], stage.start[k], stage.axis
    keys = along.unbroadcast(stage.elements[-1], axis)

    def of_group(totals: Tensor) -> Tensor:
        return along.gather(totals, keys, axis, "padded")

    def by_key(operation: str, values: Tensor) -> Tensor:
        own, none = [broadcast_to(values, x.shape)], [zeros(g.shape, values.dtype)]
        return regrouped.reduce(ScalarAlgebra.plain(operation, own), own, none, axis, keys, True)[0]

    operation = _operation(stage.update[k], k)
    counts = along.positions(x.ndim, axis, x.shape[axis]) + 1
    last = by_key("maximum", counts)
    if operation == "add":
        yield x, of_group(g)
        yield start, g if stage.seeded else maths.where(last == 0, g, 0)
    elif operation == "last":
        yield x, maths.where(of_group(last) == counts, of_group(g), 0)
        yield start, maths.where(last == 0, g, 0)
    else:
        best = regrouped.outputs(stage)[k]
        ties = (x == of_group(best)) | maths.isnan(x)
        count = by_key("add", maths.cast(ties, g.dtype))
        competes = stage.seeded and not ScalarAlgebra.plain(str(operation), [x]).ignores([start])
        own = (start == best) | maths.isnan(start) if competes else count == 0
        shares = g / (count + own)
        yield x, maths.where(ties, of_group(shares), 0)
        yield start, maths.where(own, shares, 0)
