"""`vmap`: a function over one more axis."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opdef.api.jit import as_input
from opdef.api.op import Op
from opdef.runtime.executable import Executable
from opdef.transforms.derived import batched, over_axes, per_leaf
from opdef.transforms.deriving import GraphTransform, Inputs, as_callable, per_input, transformed
from topi.computes.shapes.views import without
from topi.errors import ArgumentError, blaming
from topi.ir import TensorType, TupleType, as_axis
from topi.util import trees


def vmap(fn: Any, in_axes: Any = 0, out_axes: Any = 0) -> Callable[..., Any]:
    """Vectorise `fn`: apply it to each position of an axis and stack the results, with no loop.

    `fn` is as for `grad`. `in_axes` is the axis of every positional argument, or a tuple with an
    entry for each. None passes an argument whole, as keyword arguments are passed. `out_axes`
    places the axis in the result in the same way.
    """
    fn = as_callable(fn, "vmap")
    in_axes, out_axes = _checked(in_axes, "in_axes"), _checked(out_axes, "out_axes")

    def per_argument(count: int) -> tuple[Any, ...]:
        if isinstance(in_axes, tuple) and len(in_axes) != count:
            expected = f"an entry for each of {count} positional arguments"
            raise ArgumentError(f"vmap: in_axes: expected {expected}, got {in_axes}")
        return in_axes if isinstance(in_axes, tuple) else (in_axes,) * count

    def axes_of(inputs: Inputs, count: int) -> tuple[int | None, ...]:
        given = per_argument(count)
        given = given[: len(fn.inputs)] if isinstance(fn, Op) else given  # Attrs follow.
        with blaming("vmap"):
            return tuple(per_leaf(per_input(given, inputs), inputs, "in_axes"))

    def traced(function: Callable[..., Any], *args: Any) -> Any:
        inputs = tuple(map(as_input, args))
        return over_axes(function, axes_of(inputs, len(args)), out_axes, *inputs)

    def derive(base: Executable, inputs: Inputs, count: int) -> Executable:
        return batched(base, axes_of(inputs, count), out_axes)

    def node(args: Sequence[Any], named: dict[str, Any]) -> Any:
        def seen(types: list[Any]) -> Any:
            return _of_an_example(TupleType(types), in_axes).fields

        def options(captured: int) -> dict[str, Any]:
            axes = (*per_argument(len(args)), *[None] * captured) if captured else in_axes
            return {"in_axes": axes, "out_axes": out_axes}

        return _VMAP.of(fn, args, named, options, seen=seen)

    return transformed(fn, "vmap", node, traced, derive)


_VMAP = GraphTransform("vmap", vmap)


def _of_an_example(type_: Any, axes: Any) -> Any:
    if isinstance(type_, TupleType):
        each = axes if isinstance(axes, tuple) else [axes] * len(type_.fields)
        return TupleType(_of_an_example(*pair) for pair in zip(type_.fields, each, strict=True))
    if axes is None or not isinstance(type_, TensorType):
        return type_
    return TensorType(without(type_.shape, [as_axis(axes, type_.ndim)]), type_.dtype)


def _checked(axes: Any, what: str) -> Any:
    """Check that `axes` holds only ints and None, and return it with tuples in place of lists."""
    if not all(type(k) is int or isinstance(k, np.integer) for k in trees.present(axes)):
        raise ArgumentError(f"vmap: {what}: expected ints, None or tuples of them, got {axes!r}")
    return trees.map_leaves(lambda k: k if k is None else int(k), axes)
