"""A function's named sizes, bound to those of the arguments that it is called on."""

from collections.abc import Mapping, Sequence
from typing import Any

import attrs

from opdef.conversions import map_sizes, strong
from opdef.definition.solver import agree, unknowns
from opdef.graph.infer import type_of
from opdef.graph.nodes import Node, VarNode
from topi.errors import TypeInferenceError
from topi.ir import ranges, sizes
from topi.ir.sizes import Atom, Dim, Size
from topi.ir.types import ANY, tensor_types


def named_sizes(declared: Sequence[Any], given: Sequence[Any]) -> dict[Atom, Dim]:
    """Map each size that the `declared` types name to its value in the `given` types."""
    bound: dict[Atom, Dim] = {}
    for types in zip(declared, given):
        for own, came in zip(*map(tensor_types, types)):
            for n, value in zip(getattr(own, "shape", ()), came.shape):
                if n is not ANY and value is not ANY and (name := sizes.as_atom(n)):
                    bound.setdefault(name, value)
    return bound


def bound_sizes(params: Sequence[VarNode], args: Sequence[Node]) -> dict[Atom, Dim]:
    """Map each size that `params` name to its value in `args`. Raise if an arg's type is wrong."""
    typed = [
        (param, type_of(arg))
        for param, arg in zip(params, args)
        if arg.closed and not any(unknowns(param.type))
    ]
    bound = named_sizes([param.type for param, _ in typed], [given for _, given in typed])

    def expected(n: Any) -> Any:
        return ranges.substitute(n, bound) if sizes.leaves(n) <= bound.keys() else ANY

    for param, given in typed:
        wanted = map_sizes(param.type, lambda n: n if n is ANY else expected(n))
        if not agree(strong(wanted), strong(given)):
            raise TypeInferenceError(f"Function: {param.name}: expected {wanted}, got {given}")
    return bound


def with_sizes(value: Any, bound: Mapping[Atom, Dim], other: Any = lambda x: x) -> Any:
    """Substitute the `bound` sizes in attrs or in an attr's value. `other` maps what is no size."""
    if isinstance(value, Size):
        new = ranges.substitute(value, bound)
        return value if sizes.same(new, value) else new
    if type(value) in (tuple, list):
        items = [with_sizes(x, bound, other) for x in value]
        return value if all(new is old for new, old in zip(items, value)) else type(value)(items)
    if attrs.has(type(value)):
        old = {f.alias: getattr(value, f.name) for f in attrs.fields(type(value)) if f.init}
        changes = {k: y for k, x in old.items() if (y := with_sizes(x, bound, other)) is not x}
        return attrs.evolve(value, **changes) if changes else value
    return other(value)
