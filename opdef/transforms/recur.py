"""`topi.recur` as a node of a graph, whose step is a `Function`. ONNX's loops become these."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

import topi
from opdef.graph.expr import Const, Expr, Tuple, Var
from opdef.transforms.graphs import GraphTransform, closure
from topi.computes.loops.modifiers import measured
from topi.errors import ArgumentError, TraceError
from topi.ir.dtypes import INT64
from topi.util.scopes import setting

MAX_NESTING = 6  # A step is traced twice, so each loop around it doubles the work.
_depth = ContextVar("loops", default=0)


def _loop(
    step: Callable[..., Any],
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
        if _depth.get() == MAX_NESTING:
            raise TraceError(f"loops nest more than {MAX_NESTING} deep")
        start, data, whole = inputs[:states], inputs[states : sum(counts)], inputs[sum(counts) :]
        if counted:
            if [(x.shape, x.dtype) for x in data] != [((), INT64)]:
                raise ArgumentError("counted: expected one element, a 0-d int64")
            data = (topi.compute((measured(topi.maximum(data[0], 0)),), lambda i: i),)

        def one(state: Any, element: Any) -> Any:
            with setting(_depth, _depth.get() + 1):
                results = step(*state, *element, *whole)
            if not isinstance(results, tuple) or len(results) < states:
                raise TraceError(f"step: expected a tuple that begins with {states} states")
            return results[:states], results[states:] or None

        final, emitted = topi.recur(one, start, data, 0, reverse, loop_ndim=loop_ndim)
        return (*final, *(emitted or ()))

    return run


_RECUR = GraphTransform("recur", _loop)


def recur(
    params: Sequence[Var],
    results: Sequence[Expr],
    start: Sequence[Expr],
    data: Sequence[Expr],
    **options: Any,
) -> Expr:
    """Make a loop node over `data`, from `start`. Its step computes `results` from `params`.

    `params` are the states, then the elements. Other values are computed once, before the loop.
    """
    step, whole = closure(params, Tuple(results), lambda x: not isinstance(x, Const) or x.ndim)
    options |= {"states": len(start), "elements": len(data)}
    return _RECUR._call(step, [*start, *data, *whole], options)
