"""`jvp`: a function's results, and their derivatives along a direction."""

from collections.abc import Callable, Sequence
from typing import Any

from opdef.api.jit import as_input
from opdef.conversions import as_tensors
from opdef.graph.expr import as_expr
from opdef.runtime import routing
from opdef.transforms import deriving
from opdef.transforms.derived import Recorded, derived
from opdef.transforms.deriving import as_callable, has_expressions, is_traced, on_tensors, prepared
from opdef.transforms.graphs import GraphTransform
from topi.autodiff.marks import variable
from topi.computes.shapes.filling import zeros_like
from topi.errors import ArgumentError, GradientError, short_traceback
from topi.ir.dtypes import is_float
from topi.ir.tensor import Tensor
from topi.util import trees


@short_traceback
def jvp(fn: Any, primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, Any]:
    """`fn(*primals)`, and how fast that changes as `primals` move along `tangents`.

    `fn` is as for `grad`. Each tangent is shaped like its primal, and None stands for zeros. A
    result that is not a float has the tangent None.
    """
    fn = as_callable(fn, "jvp")
    for what, given in (("primals", primals), ("tangents", tangents)):
        if not isinstance(given, tuple | list):
            came = type(given).__name__
            raise ArgumentError(f"jvp: {what}: expected a tuple, one per argument, got a {came}")
    if len(primals) != len(tangents):
        raise ArgumentError(f"jvp: expected {len(primals)} tangents, got {len(tangents)}")
    tangents = tuple(map(as_input, tangents))
    if has_expressions([primals, tangents]):
        return _on_expressions(fn, tuple(primals), tangents)
    if is_traced([primals, tangents]):
        result, found = _pushed(on_tensors(fn, {}), *map(as_input, primals), tangents)
    else:
        base, inputs = prepared(fn, primals, {})
        executable = derived(base, _pushed, more=["tangents"])
        arguments = *inputs, deriving.per_input(tangents, inputs)
        result, found = routing.call(executable, arguments, None, None)
    return result, trees.unflatten(trees.structure(result), (x[0] if x else None for x in found))


def _pushed(fn: Callable[..., Any], *arguments: Any) -> Any:
    """Trace `fn` on `(*primals, tangents)`. Give its result, and per tensor (tangent,) or ()."""
    *primals, tangents = arguments
    seeds: dict[Tensor, Any] = {}

    def seeded(primal: Any, tangent: Any, what: str) -> Any:
        if tangent is None:
            return primal
        if _form(primal) != _form(tangent):
            expected, came = map(_form, (primal, tangent))
            raise ArgumentError(f"jvp: {what}: expected {expected} like its primal, got {came}")
        if trees.nests(primal):
            rest = ((x, f"{what}[{k}]") for k, x in enumerate(trees.fields(tangent)))
            return trees.map_fields(lambda x: seeded(x, *next(rest)), primal)
        x = variable(as_tensors(primal))
        if not is_float(x.dtype):
            raise GradientError(f"jvp: {what}: expected None, as its primal has {x.dtype}")
        seeds[x] = tangent
        return x

    result, found = Recorded(fn, seeded(tuple(primals), tangents, "tangents")).push(seeds)
    return result, tuple(() if x is None else (x,) for x in found)


def _form(value: Any) -> str:
    return "None" if value is None else trees.describe(trees.structure(value, arguments=True))


def _on_expressions(fn: Any, primals: tuple[Any, ...], tangents: Any) -> tuple[Any, Any]:
    def converted(x: Any) -> Any:
        return tuple(map(converted, x)) if isinstance(x, tuple) else x if x is None else as_expr(x)

    tangents = converted(tangents)
    given = trees.map_leaves(lambda x: x is not None, tangents)

    def options(captured: int) -> dict[str, Any]:
        return {"given": (*given, *[False] * captured)}

    call = _JVP.of(fn, primals, {}, options, more=trees.present(tangents))
    return call[0], call[1]


def _both(fn: Any, given: tuple[Any, ...]) -> Callable[..., Any]:
    """Make a function that runs `jvp` of `fn` on the primals, then the tangents `given` flags.

    A graph has no None, so zeros stand for it in the result.
    """

    def both(*args: Any) -> Any:
        marks = trees.leaves(given)
        if not isinstance(given, tuple) or any(type(x) is not bool for x in marks):
            raise ArgumentError(f"given: expected a tuple of bools, got {given!r}")
        if len(args) != (count := len(given) + sum(marks)):
            raise ArgumentError(f"expected {count} primals and tangents, got {len(args)}")
        rest = iter(args[len(given) :])
        tangents = trees.map_leaves(lambda there: next(rest) if there else None, given)
        result, found = jvp(fn, args[: len(given)], tangents)
        pairs = zip(trees.leaves(result), trees.leaves(found))
        filled = (zeros_like(x) if tangent is None else tangent for x, tangent in pairs)
        return result, trees.unflatten(trees.structure(result), filled)

    return both


_JVP = GraphTransform("jvp", _both)
