"""Branches and loops on expressions. Each is one node, which holds its parts as `Function`s."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

import topi
from opdef.conversions import strong
from opdef.definition.solver import IncompleteType, Reporter
from opdef.graph.expr import Const, Expr, Function, Tuple, Var, as_expr, has_expressions
from opdef.graph.infer import node_types
from opdef.graph.nodes import Node, Transform, dependents, variables
from opdef.transforms import deriving
from opdef.transforms.deriving import GraphTransform, closures, is_traced
from topi.computes.control import PAST_MAX_STEPS
from topi.errors import ArgumentError, BoundsError, TraceError, TypeInferenceError, short_traceback
from topi.ir import TensorType, TupleType
from topi.util import setting, trees

MAX_NESTING = 6  # A step is traced more than once, so each loop around it multiplies the work.
_depth = ContextVar("loops", default=0)


@short_traceback
def cond(
    pred: Any, if_true: Callable[..., Any], if_false: Callable[..., Any], *operands: Any
) -> Any:
    """`if_true(*operands)` if the one bool `pred` holds, and else `if_false(*operands)`.

    If `pred` is an expression, this makes a node that holds both branches, which must give the same
    types. On a traced value it is `topi.cond`, and on an array it is Python's `if`.
    """
    if not isinstance(pred, Expr):
        if is_traced([pred]):
            return topi.cond(pred, if_true, if_false, *operands)
        return if_true(*operands) if pred else if_false(*operands)
    first = Tuple([])  # Every node that the branches make comes after this one.
    (form, yes), (other, no) = (_flat(branch(*operands)) for branch in (if_true, if_false))
    if form != other:
        given = " if true and ".join(map(trees.describe, (form, other)))
        raise TypeInferenceError(f"cond: its branches are nested differently: {given} if false")
    branches, outer = _outlined([], [yes, no], first)
    return _nested(form, _COND.call(branches, [pred, *outer], {}))


@short_traceback
def while_loop(
    cond: Callable[[Any], Any], body: Callable[[Any], Any], state: Any, *, max_steps: Any = None
) -> Any:
    """Run `state = body(state)` for as long as `cond(state)` holds, and return the last state.

    If the state, `cond` or `body` uses an expression, this makes a node that holds the loop. On
    traced values it is `topi.while_loop`, and on arrays it is Python's `while`. Reverse mode needs
    `max_steps`, and a loop whose condition still holds after that many steps raises `BoundsError`.
    """
    last, going, steps = state, None, 0
    while not is_traced([last]) and not is_traced([going := cond(last)]):
        if not going:
            return last
        if steps == max_steps:
            raise BoundsError(PAST_MAX_STEPS)
        last, steps = body(last), steps + 1
    if not has_expressions([last, going]):
        return topi.while_loop(cond, body, state, max_steps=max_steps)
    form, start = _flat(state)
    param = Var("state", deriving.known_type(start))
    going, (other, new) = as_expr(cond(_nested(form, param))), _flat(body(_nested(form, param)))
    if form != other:
        expected, came = map(trees.describe, (form, other))
        raise TraceError(f"while_loop: body: expected {expected} like the state, got {came}")
    functions, outer = _outlined([param], [going, new], param)
    options = {} if max_steps is None else {"max_steps": max_steps}
    return _nested(form, _WHILE.call(functions, [start, *outer], options))


def recur(
    params: Sequence[Var], results: Sequence[Expr], start: Any, data: Any, **options: Any
) -> Expr:
    """Make a loop node over `data`, from `start`. Its step computes `results` from `params`.

    `params` are the states, then the elements. Other values are computed once, before the loop.
    """
    step, outer = closures(params, [Tuple(results)], is_passed)
    options |= {"states": len(start), "elements": len(data)}
    return _RECUR.call(step, [*start, *data, *outer], options)


def _flat(value: Any) -> tuple[trees.Structure, Expr]:
    """Return how `value` is nested, and `value` as one expression or a flat tuple of them."""
    value = trees.map_leaves(lambda x: deriving.unpacked(as_expr(x)), value)
    return trees.structure(value), Tuple(trees.leaves(value)) if trees.nests(value) else value


def _nested(form: trees.Structure, flat: Expr) -> Any:
    """The inverse of `_flat`."""
    count = len(trees.leaves(form))
    return flat if form is None else trees.unflatten(form, (flat[k] for k in range(count)))


def is_passed(node: Node) -> bool:
    """Whether a branch or a step takes the outer value `node` as an input: a number stays in."""
    return not isinstance(node, Const) or node.value.ndim > 0


def _outlined(params: list[Var], bodies: list[Expr], first: Node) -> tuple[Any, list[Expr]]:
    """The `closures` of `bodies`. A call made after `first` stays inside, as it may never run."""
    whole = Tuple(bodies)
    later = (x for x in dependents(whole, variables(whole)) if x.serial > first.serial)
    return closures(params, bodies, is_passed, [x for x in later if x.operands])


def _step(function: Callable[..., Any], *inputs: Any) -> Any:
    """Trace `function(*inputs)` as a part of a loop, unless that nests loops too deep."""
    if _depth.get() == MAX_NESTING:
        raise TraceError(f"loops nest more than {MAX_NESTING} deep")
    with setting(_depth, _depth.get() + 1):
        return function(*inputs)


def _cond(if_true: Any, if_false: Any, /) -> Callable[..., Any]:
    """Make a function of a bool, and of the inputs that both branches take."""
    return lambda pred, *inputs: topi.cond(pred, if_true, if_false, *inputs)


def _across_branches(attrs: Transform, types: list[Any], reporter: Reporter) -> None:
    """Give the inputs of a `cond` the types with which one branch matches the other."""
    (pred, *inputs), result = types[0].fields, types[1]
    if isinstance(pred, IncompleteType):
        reporter.assign(pred, TensorType((), "bool"))
    params = [Var(f"input{k}", type_) for k, type_ in enumerate(inputs)]
    with suppress(TypeInferenceError):  # Too little may be known.
        branches = [branch(*params) for branch in attrs.functions]
        shared = next((strong(x.checked_type) for x in branches if x.closed), result)
        open_ones = [x for x in branches if not x.closed]
        found = node_types(Function(params, Tuple(open_ones), TupleType([shared] * len(open_ones))))
        for x in params:
            reporter.assign(x.type, found[x])


def _while(cond: Any, body: Any, /, *, max_steps: Any = None) -> Callable[..., Any]:
    """Make a function of a state, and of further inputs that `cond` and `body` take after it."""
    return lambda start, *outer: topi.while_loop(
        lambda state: _step(cond, state, *outer),
        lambda state: _step(body, state, *outer),
        start,
        max_steps=max_steps,
    )


def _recur(
    step: Callable[..., Any],
    /,
    *,
    states: int,
    elements: int,
    loop_ndim: int = 1,
    reverse: bool = False,
    counted: bool = False,
) -> Callable[..., Any]:
    """Make a function that loops along axis 0. It takes `states`, `elements`, then fixed inputs.

    `step` takes the same, with one slice of each element, and returns the next states and then its
    outputs. The loop returns the final states and then the stacked outputs. If it is `counted`,
    the one element is a number of steps, and `step` gets the step's index.
    """

    def run(*inputs: Any) -> Any:
        counts = (states, elements)
        if not all(type(n) is int and n >= 0 for n in counts) or sum(counts) > len(inputs):
            expected = f"expected counts of its {len(inputs)} inputs"
            raise ArgumentError(f"states, elements: {expected}, got {counts}")
        if type(reverse) is not bool or type(counted) is not bool:
            raise ArgumentError(f"reverse, counted: expected bools, got {(reverse, counted)}")
        start, data, whole = inputs[:states], inputs[states : sum(counts)], inputs[sum(counts) :]
        if counted:
            data = tuple(topi.arange(topi.as_size(topi.maximum(n, 0))) for n in data)

        def one(state: Any, element: Any) -> Any:
            results = _step(step, *state, *element, *whole)
            if not isinstance(results, tuple) or len(results) < states:
                raise TraceError(f"step: expected a tuple that begins with {states} states")
            return results[:states], results[states:] or None

        final, emitted = topi.recur(one, start, data, 0, reverse, loop_ndim=loop_ndim)
        return (*final, *(emitted or ()))

    return run


_COND = GraphTransform("cond", _cond, _across_branches)
_WHILE, _RECUR = GraphTransform("while_loop", _while), GraphTransform("recur", _recur)
