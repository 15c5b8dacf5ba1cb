"""`vmap`: a function over one more axis."""

from collections.abc import Callable
from typing import Any

from opdef.api.jit import as_input
from opdef.api.op import Op
from opdef.api.transforms import Inputs, as_callable, per_input, transformed
from opdef.gradients.mapping import over_axes, per_leaf
from opdef.gradients.passes import Passes
from opdef.runtime.executable import Executable
from topi.errors import ArgumentError, blaming
from topi.util import trees


def vmap(fn: Any, in_axes: Any = 0, out_axes: Any = 0) -> Callable[..., Any]:
    """`fn` applied to each position of an axis, with the results stacked. It is no loop.

    `fn` is as for `grad`. `in_axes` is the axis of every positional argument, or a tuple with an
    entry for each. None passes an argument whole, as keyword arguments are passed. `out_axes`
    places the axis in the result in the same way.
    """
    fn = as_callable(fn, "vmap")
    in_axes, out_axes = _checked(in_axes, "in_axes"), _checked(out_axes, "out_axes")

    def axes_of(inputs: Inputs, count: int) -> tuple[int | None, ...]:
        with blaming("vmap"):
            if isinstance(in_axes, tuple) and len(in_axes) != count:
                expected = f"an entry for each of {count} positional arguments"
                raise ArgumentError(f"in_axes: expected {expected}, got {in_axes}")
            given = in_axes if isinstance(in_axes, tuple) else (in_axes,) * count
            given = given[: len(fn.inputs)] if isinstance(fn, Op) else given  # Attrs follow.
            return tuple(per_leaf(per_input(given, inputs), inputs, "in_axes"))

    def traced(function: Callable[..., Any], *args: Any) -> Any:
        inputs = tuple(map(as_input, args))
        return over_axes(function, axes_of(inputs, len(args)), out_axes, *inputs)

    def derive(passes: Passes, inputs: Inputs, count: int) -> Executable:
        return passes.batched(axes_of(inputs, count), out_axes)

    return transformed(fn, "vmap", traced, derive)


def _checked(axes: Any, what: str) -> Any:
    """`axes`, with tuples for lists."""
    if not all(k is None or type(k) is int for k in trees.leaves(axes)):
        raise ArgumentError(f"vmap: {what}: expected ints, None or tuples of them, got {axes!r}")
    return trees.map_leaves(lambda k: k, axes)
