"""Carries a loop with keys or a window from one Dask block to the next, in a table of elements.

The table holds the earlier elements that later results still need. Each block puts the table
before its own elements, runs the loop over both, and keeps only the results of its own elements.
"""

from collections.abc import Callable

from topi.computes.elementwise.maps import apply, broadcast_to, zeros
from topi.computes.loops.algebra import Binop, totals
from topi.computes.loops.bodies import remade
from topi.computes.loops.carry import cast_each
from topi.computes.loops.times import is_within
from topi.computes.shapes import along
from topi.computes.shapes.join import concatenate
from topi.ir import ranges, scalar
from topi.ir.dtypes import BOOL
from topi.ir.loops import Loop, Tensors, Values
from topi.ir.scalar import ONE, TRUE, make
from topi.ir.sizes import Dim
from topi.ir.tensor import Tensor

Join = Callable[[Tensors], Tensors]


def continued(loop: Loop, earlier: Tensors | None) -> tuple[Tensors, Tensors]:
    """Return the outputs of one block's `loop`, and the table that follows the `earlier` table."""

    def join(own: Tensors) -> Tensors:
        """Put each column of the earlier table before the matching tensor of this block."""
        pairs = zip(own, earlier or ()) if loop.reverse else zip(earlier or (), own)
        return [concatenate(pair, loop.axis) for pair in pairs] or own

    outputs, table = _by_key(loop, join) if loop.window is None else _in_window(loop, join)
    return _last(outputs, loop.shape[loop.axis], loop), table


def _in_window(loop: Loop, join: Join) -> tuple[Tensors, Tensors]:
    """Run a loop with a window. Its table holds the elements that a later window can reach."""
    table = join([*loop.elements, *loop.modifiers])
    names = [x for x in ("keys", "window", "times") if isinstance(getattr(loop, x), Tensor)]
    elements, modifiers = table[: len(loop.elements)], dict(zip(names, table[len(loop.elements) :]))
    whole = loop.replace(shape=table[0].shape, elements=tuple(elements), **modifiers)
    if not isinstance(loop.window, Tensor | None):
        count = ranges.minimum(loop.window, whole.shape[loop.axis])
        return whole.outputs, _last(table, count, loop)
    latest = _from_the_end("maximum", modifiers["times"], whole)
    return whole.outputs, _where(apply(is_within, [whole.times, latest, whole.window]), table, loop)


def _by_key(loop: Loop, join: Join) -> tuple[Tensors, Tensors]:
    """Run a loop with a state for each key. Its table holds the last element of each key.

    Each element gains a state and a flag. A flagged element sets that state, and takes no step.
    """
    combine, count, start = loop.combine, len(loop.elements), loop.start
    if combine:  # The state of a scan gains a component, which says whether it has a value yet.
        start += (broadcast_to(combine.seeded, loop.final_shape),)
    blank = [zeros(loop.shape, dtype) for dtype in (*(x.dtype for x in start), BOOL)]
    *elements, keys = join([*loop.elements, *blank, *loop.modifiers])

    def step(state: Values, element: Values) -> tuple[Values, Values]:
        own, (*given, flag) = element[:count], element[count:]
        if combine:
            update = Binop.of(loop).optional().function(state, [*own, TRUE])
            emit: Values = cast_each(state if combine.exclusive else update, combine.dtypes)
        else:
            update, emit = loop.step(state, own)
        update = [make("where", flag, *pair) for pair in zip(given, update)]
        return update, [*(make("where", flag, scalar.const(0, x.dtype), x) for x in emit), *update]

    changes = {"shape": keys.shape, "start": start, "elements": elements, "keys": keys}
    whole = remade(loop, step, True, combine=None, **changes)
    outputs, left = whole.outputs, _from_the_end("add", broadcast_to(ONE, keys.shape), whole)
    columns = [*elements[:count], *outputs[-len(start) :], broadcast_to(TRUE, keys.shape), keys]
    return outputs[: -len(start)], _where(left == 1, columns, loop)


def _from_the_end(operation: str, x: Tensor, loop: Loop) -> Tensor:
    """Scan `x` by `operation` against the direction of `loop`, within each of its keys."""
    scan = Binop.plain(operation).loop([x], loop.axis, keys=loop.keys, reverse=not loop.reverse)
    return scan.output()


def _last(tensors: Tensors, count: Dim, loop: Loop) -> Tensors:
    """Slice from each of `tensors` the `count` elements that `loop` meets last."""
    first = 0 if loop.reverse else tensors[0].shape[loop.axis] - count
    return [along.part(x, loop.axis, first, count, "unchecked") for x in tensors]


def _where(needed: Tensor, tensors: Tensors, loop: Loop) -> Tensors:
    """Keep the positions along the axis of `loop` at which any series has a `needed` element."""
    if others := [k for k in range(needed.ndim) if k != loop.axis]:
        needed = totals("bitwise_or", needed, others)
    return [x[(*[slice(None)] * loop.axis, needed)] for x in tensors]
