"""Derivatives: `grad`, `value_and_grad` and `vjp` in reverse mode, and `jvp` in forward mode."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from opdef.api.jit import as_input
from opdef.arrays import is_torch
from opdef.closures.guards import require_unchanged
from opdef.conversions import as_tensors, per_result
from opdef.definition.registry import built_in
from opdef.graph.expr import Expr, as_expr, has_expressions
from opdef.runtime import routing
from opdef.transforms import deriving
from opdef.transforms.derived import Recorded, backward_pass, derived
from opdef.transforms.deriving import GraphTransform, as_callable, is_traced
from strategies.target import current
from topi.autodiff.marks import variable
from topi.computes.shapes.assembly import zeros_like
from topi.errors import ArgumentError, GradientError, blaming, short_traceback
from topi.ir import Tensor
from topi.ir.dtypes import is_float, kind
from topi.util import trees

_COTANGENT = "vjp: the cotangent"


def grad(fn: Any, argnums: int | Sequence[int] = 0) -> Callable[..., Any]:
    """The function that gives the gradient of `fn`, whose result is one float scalar.

    `fn` is an operator, a Python or jitted function, a `Function` or a module. The gradient is by
    the argument `argnums`, and shaped like it; several numbers give a tuple. Keyword arguments are
    static. As under `jit`, `fn` is traced again only when something that it closes over changes.
    """
    return _differentiated(fn, argnums, _GRAD, _gradient)


def value_and_grad(fn: Any, argnums: int | Sequence[int] = 0) -> Callable[..., Any]:
    """The function that gives the result of `fn` and its `grad`, from one run."""
    return _differentiated(fn, argnums, _VALUE_AND_GRAD, _value_and_gradient)


def _differentiated(
    fn: Any, argnums: Any, node: GraphTransform, step: Callable[..., Any]
) -> Callable[..., Any]:
    fn = as_callable(fn, node.name)
    numbers = tuple(argnums) if isinstance(argnums, tuple | list) else argnums
    if not all(type(k) is int for k in trees.leaves(numbers)):
        expected = "expected an int or a tuple of them"
        raise ArgumentError(f"{node.name}: argnums: {expected}, got {argnums!r}")

    def positions(count: int) -> Any:
        """Return the argument `numbers`, with negative ones counted back from `count` arguments."""
        if (least := min(trees.leaves(numbers), default=0)) < -count:
            raise ArgumentError(f"grad: argnums: expected one of {count} arguments, got {least}")
        return trees.map_leaves(lambda k: k + count * (k < 0), numbers)

    return deriving.transformed(
        fn,
        node.name,
        lambda args, named: node.of(fn, args, named, lambda _: {"argnums": positions(len(args))}),
        lambda function, *args: step(function, positions(len(args)), *args),
        lambda base, _, count: derived(base, step, positions(count)),
    )


@short_traceback
def vjp(fn: Any, *arrays: Any) -> tuple[Any, Callable[[Any], Any]]:
    """Return `fn(*arrays)`, and a function from its cotangent to the cotangents of `arrays`.

    The cotangent is shaped like the result, and may have None for zeros. The function returns a
    tuple, with None for what is not a float. It keeps a copy of `arrays`, so they may be changed.
    """
    fn = as_callable(fn, "vjp")
    if has_expressions(arrays):
        value = fn(*arrays)
        return value, partial(_pull_expressions, fn, arrays, value)
    if is_traced(arrays):
        variables = tuple(map(_variables, arrays))
        recorded = Recorded(deriving.on_tensors(fn, {}), variables)
        are_floats = [is_float(x.dtype) for x in trees.present(variables)]

        def pull_tensors(cotangent: Any) -> Any:
            given = per_result(cotangent, trees.structure(recorded.result), _COTANGENT)
            return _arranged(variables, are_floats, recorded.pull(_floats(variables), given))

        return recorded.result, pull_tensors

    base, inputs = deriving.prepared(fn, tuple(map(_copied, arrays)), {}, frozen=True)
    forward, target = derived(base, _forward), base.target or current.get()
    result, copies, marks = routing.call(forward, inputs, None, target)
    if not deriving.keeps_traces(fn):
        base.fn.seal()  # type: ignore[attr-defined]
    snapshot = forward.guards().snapshot()
    saved = tuple(copy[0] if copy else None for copy in copies)
    wanted, form = tuple(map(bool, marks)), trees.structure(result)

    def pull(cotangent: Any) -> Any:
        require_unchanged(snapshot, forward.name)
        given = (*inputs, saved, tuple(per_result(cotangent, form, _COTANGENT)))
        found = routing.call(backward_pass(base, wanted), given, None, target)
        return _arranged(inputs[: len(arrays)], wanted, found)

    return result, pull


def _copied(value: Any) -> Any:
    """An argument, with a copy of each array in it, on the same device."""
    if isinstance(value, list):
        return list(map(_copied, value))
    if trees.nests(value):
        return trees.map_fields(_copied, value)
    if is_torch(value):
        return value.clone()
    if isinstance(value, np.ndarray):
        return value.copy("K")
    if hasattr(value, "copy"):
        return value.copy()
    return np.array(value) if hasattr(value, "tolist") else value


def _forward(fn: Callable[..., Any], *inputs: Any) -> Any:
    """Trace the forward pass of `vjp`. Return the result, copies to save, and a flag per input.

    A flag is a tuple, non-empty for a float. The copies leave the caller free to change the result.
    """
    recorded = Recorded(fn, inputs)
    keep = recorded.worth_saving(_floats(inputs))
    copies = tuple((x,) * kept for x, kept in zip(recorded.results, keep))
    return recorded.result, copies, tuple(((),) * is_float(x.dtype) for x in trees.present(inputs))


def _gradient(*arguments: Any) -> Any:
    return _value_and_gradient(*arguments)[1]


def _value_and_gradient(fn: Callable[..., Any], numbers: Any, *args: Any) -> Any:
    with blaming("grad"):
        for k in trees.leaves(numbers):
            if k >= len(args):
                raise ArgumentError(f"argnums: expected one of {len(args)} arguments, got {k}")
        chosen = {k: _variables(args[k]) for k in trees.leaves(numbers)}
        for k, x in ((k, x) for k, value in chosen.items() for x in trees.present(value)):
            if not is_float(x.dtype):
                raise GradientError(f"argument {k}: expected floats, got {x.dtype}")
    recorded = Recorded(fn, [chosen.get(k, x) for k, x in enumerate(args)])
    result = recorded.result
    if trees.nests(result) or result.ndim or kind(result.dtype) != "f":
        came = "a tuple" if trees.nests(result) else f"rank {result.ndim}, {result.dtype}"
        way = "take its real or abs" if "complex" in came else "sum it"
        raise GradientError(
            f"grad: expected one float scalar as the result, got {came}; {way}, or use opdef.vjp"
        )
    variables = trees.map_leaves(chosen.get, numbers)
    found = recorded.pull(trees.present(variables), [1.0])
    return result, _arranged(variables, [True] * len(found), found)


def _variables(value: Any) -> Any:
    if trees.nests(given := as_input(value)):
        return trees.map_fields(_variables, given)
    return None if given is None else variable(as_tensors(given))


def _floats(inputs: Any) -> list[Tensor]:
    return [x for x in trees.present(inputs) if is_float(x.dtype)]


def _arranged(inputs: Any, wanted: Sequence[bool], found: Sequence[Any]) -> Any:
    """Nest the gradients `found` like `inputs`, with None for each array that is not `wanted`."""
    rest = iter(found)
    values = (next(rest) if is_wanted else None for is_wanted in wanted)
    return trees.unflatten(trees.structure(inputs, arguments=True), values)


def _pullback(fn: Any) -> Callable[..., Any]:
    """Make a function of `(*inputs, cotangent)` that gives the float inputs' cotangents in `fn`."""
    return lambda *args: tuple(trees.present(vjp(fn, *args[:-1])[1](args[-1])))


_GRAD, _VJP = GraphTransform("grad", grad), GraphTransform("vjp", _pullback)
_VALUE_AND_GRAD = GraphTransform("value_and_grad", value_and_grad)


def _pull_expressions(fn: Any, arrays: Sequence[Any], value: Any, cotangent: Any) -> Any:
    inputs, result = (deriving.unpacked(as_expr(x)) for x in (tuple(arrays), value))
    cotangent = deriving.unpacked(cotangent) if isinstance(cotangent, Expr) else cotangent
    pairs = zip(trees.leaves(result), per_result(cotangent, trees.structure(result), _COTANGENT))
    filled = (built_in("zeros_like")(x) if given is None else given for x, given in pairs)
    found = _VJP.of(fn, arrays, {}, lambda _: {}, more=[trees.refilled(result, filled)])
    wanted = [is_float(x.dtype) for x in trees.leaves(inputs)]
    return _arranged(inputs, wanted, [found[k] for k in range(sum(wanted))])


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
        return _push_expressions(fn, tuple(primals), tangents)
    if is_traced([primals, tangents]):
        result, found = _pushed(deriving.on_tensors(fn, {}), *map(as_input, primals), tangents)
    else:
        base, inputs = deriving.prepared(fn, primals, {})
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


def _push_expressions(fn: Any, primals: tuple[Any, ...], tangents: Any) -> tuple[Any, Any]:
    def converted(x: Any) -> Any:
        return tuple(map(converted, x)) if isinstance(x, tuple) else x if x is None else as_expr(x)

    tangents = converted(tangents)
    given, more = trees.map_leaves(lambda x: x is not None, tangents), trees.present(tangents)
    call = _JVP.of(fn, primals, {}, lambda captured: {"given": given + (False,) * captured}, more)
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
        return result, trees.refilled(result, filled)

    return both


_JVP = GraphTransform("jvp", _both)
