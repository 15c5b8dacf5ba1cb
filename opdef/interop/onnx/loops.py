"""Converters for ONNX's control flow, to `cond`, `while_loop` and `recur` along the first axis."""

import re
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from opdef import ops
from opdef.definition.solver import agree
from opdef.graph.expr import Expr, Tuple, const
from opdef.graph.infer import type_of
from opdef.graph.nodes import dependents, variables
from opdef.interop.onnx.folding import LoopVar
from opdef.interop.onnx.node import Node, arange, converts
from opdef.transforms.control import cond, is_passed, recur, while_loop
from opdef.transforms.deriving import closures
from topi.errors import AttrError, OpdefError, ParseError, TraceError, UnsupportedError
from topi.ir import ANY, TensorType

Values = Sequence[Any]  # Expressions.
Graph = Callable[..., Values]

_LAYOUT = [f"scan_{side}_{what}" for side in ("input", "output") for what in ("axes", "directions")]
_MOST = 2**59  # A bound for reverse mode, which no run reaches. Only the steps taken are stored.


def step_inputs(start: Sequence[Any], data: Sequence[Any], loop_ndim: int = 1) -> list[LoopVar]:
    """Make the parameters of a loop's step: a variable for each of `start`, then of `data`."""
    cores = [(f"state{k}", x.shape[loop_ndim - 1 :], x.dtype) for k, x in enumerate(start)]
    cores += [(f"element{k}", x.shape[loop_ndim:], x.dtype) for k, x in enumerate(data)]
    if any(n is ANY for _, shape, _ in cores for n in shape):
        raise UnsupportedError("a state or an element whose size depends on data")
    return [LoopVar(name, TensorType(shape, dtype)) for name, shape, dtype in cores]


def looped(
    params: list[LoopVar], results: Values, start: Values, data: Values, **options: Any
) -> list[Any]:
    """Loop a step from `params` to `results`. Return final states, then stacked other results."""
    _check_states(params[: len(start)], results)
    if not start:  # A map, which `recur` takes as a loop with an idle state.
        state = LoopVar("idle", TensorType((), "bool"))
        idle = const(False).reshape([1] * (options.get("loop_ndim", 1) - 1))
        return looped([state, *params], [state, *results], [idle], data, **options)[1:]
    return _built(recur(params, results, start, data, **options))


def _check_states(states: Sequence[LoopVar], results: Values) -> None:
    if len(results) < len(states):
        raise ParseError(f"body: expected {len(states)} states, got {len(results)} outputs")
    for old, new in zip(states, results):
        if not agree(old.type, new.checked_type):
            raise UnsupportedError(f"a state that changes from {old.type} to {new.checked_type}")


def _built(results: Expr) -> list[Any]:
    """Infer the types of a loop's `results`, and unpack them. Refuse what no step may use."""
    try:
        type_of(results)
    except TraceError as error:
        raise UnsupportedError(f"this body: {_reason(error)}") from None
    return list(results)


def _reason(error: Exception) -> str:
    return re.sub("^((recur|while_loop|cond): )+", "", str(error).splitlines()[0])


def _one_each(layout: dict[str, Any], name: str, count: int) -> Sequence[int]:
    values: Sequence[int] = layout.get(name, (0,) * count)
    if len(values) != count:
        raise AttrError(f"{name}: expected {count} values, got {len(values)}")
    return values


def _directed(x: Any, backward: int) -> Any:
    return ops.flip(x, 0) if backward else x


@converts("If")
def _if(node: Node, condition: Any, then_branch: Graph, else_branch: Graph) -> Any:
    """Convert If. Only a constant condition may choose between branches that `cond` refuses."""
    what, branches = "the condition", [cache(then_branch), cache(else_branch)]
    if (known := node.folder.partial(condition)) is None or known.dtype == object:
        try:
            results = cond(condition.reshape(()), *branches)
            type_of(Tuple(results))
            return results
        except ParseError:
            raise
        except OpdefError as error:
            what = f"both branches cannot be built ({_reason(error)}), and {what}"
    return branches[not node.number(condition, what)]()


@converts("Scan", more=(*_LAYOUT, "directions"))
def _scan(node: Node, *inputs: Any, body: Graph, num_scan_inputs: int, **layout: Any) -> Any:
    """Convert Scan. In opset 8, input 0 has the sequence lengths and the rest have a batch axis."""
    batched = int(node.version < 9)
    if batched and inputs and inputs[0] is not None:
        raise UnsupportedError("sequence_lens")
    inputs, count = inputs[batched:], num_scan_inputs
    if not 1 <= count <= len(inputs) or any(x is None for x in inputs):
        raise ParseError(f"expected the states and then {count} inputs to scan")
    axes = _one_each(layout, "scan_input_axes", count)
    backward = _one_each(layout, "directions" if batched else "scan_input_directions", count)
    start = inputs[:-count]
    data = [ops.moveaxis(x, axis + batched, 0) for x, axis in zip(inputs[-count:], axes)]
    data = list(map(_directed, data, backward))
    lengths, message = ops.shape_of(data[0])[: 1 + batched], "expected scan inputs of equal lengths"
    for k, x in enumerate(data[1:], 1):  # `recur` would stretch a length of 1.
        data[k] = node.provided(x, ops.shape_of(x)[: 1 + batched] == lengths, message)
    params = step_inputs(start, data, 1 + batched)
    results = looped(params, body(*params), start, data, loop_ndim=1 + batched)
    emitted = results[len(start) :]
    axes = _one_each(layout, "scan_output_axes", len(emitted))
    backward = _one_each(layout, "scan_output_directions", len(emitted))
    pairs = zip(map(_directed, emitted, backward), axes)
    return [*results[: len(start)], *(ops.moveaxis(x, 0, axis + batched) for x, axis in pairs)]


@converts("Loop")
def _loop(node: Node, limit: Any = None, condition: Any = None, *start: Any, body: Graph) -> Any:
    """Convert Loop. Its scan outputs come from a `recur`, whose steps are counted first."""
    if any(x is None for x in start):
        raise UnsupportedError("a loop with a state left out")
    *states, counter = params = step_inputs(start, [arange(0)])
    outputs = body(counter, const(True), *states)
    going, results = outputs[0].reshape(()), outputs[1:]
    _check_states(states, results)
    enters = const(True) if condition is None else condition.reshape(())
    most = const(_MOST, "int64") if limit is None else ops.maximum(limit.reshape(()), 0)
    emits, count = len(results) > len(start), None
    if limit is not None and not dependents(going, params):
        count = ops.where(enters, ops.where(going, most, ops.minimum(most, 1)), 0)
        try:
            steps = arange(node.number(count, "the trip count", symbolic=True))
        except UnsupportedError:
            read = {x for x in variables(Tuple([*start, *results])) if isinstance(x, LoopVar)}
            if emits and read - {*params}:  # It is in another loop's step, where sizes are fixed.
                raise
        else:
            return looped(params, results, start, [steps])
    if count is None or not emits:
        (step,), outer = closures(params, [Tuple([going, *results[: len(start)]])], is_passed)
        known = node.folder.partial(most)
        count, _, *finals = while_loop(
            lambda now: now[1] & (now[0] < most),
            lambda now: (now[0] + 1, *step(*now[2:], now[0], *outer)),
            (const(0, "int64"), enters, *start),
            max_steps=_MOST if known is None or known.dtype == object else min(int(known), _MOST),
        )
        if not emits:
            return _built(Tuple(finals))
    return looped(params, results, start, [count], counted=True)
