"""Converters for ONNX's control flow. Each loop is one `recur` along its first axis."""

from collections.abc import Callable, Sequence
from typing import Any

from opdef import ops
from opdef.definition.solver import agree
from opdef.graph.expr import Expr, Tuple, const
from opdef.graph.nodes import dependents, nodes
from opdef.interop.onnx.folding import LoopVar, Lost, NotConstant
from opdef.interop.onnx.node import Node, arange, cast, converts
from opdef.transforms.recur import recur
from topi.errors import AttrError, ParseError, TraceError, UnsupportedError
from topi.ir.types import ANY, TensorType, as_axis

Values = Sequence[Any]  # Expressions.
Graph = Callable[..., Values]

_LAYOUT = [f"scan_{side}_{what}" for side in ("input", "output") for what in ("axes", "directions")]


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
    if len(results) < len(start):
        raise ParseError(f"body: expected {len(start)} states, got {len(results)} outputs")
    for old, new in zip(params, results[: len(start)]):
        if not agree(old.type, new.checked_type):
            raise UnsupportedError(f"a state that changes from {old.type} to {new.checked_type}")
    if not start:  # A map, which `recur` takes as a loop with an idle state.
        state = LoopVar("idle", TensorType((), "bool"))
        idle = const(False).reshape([1] * (options.get("loop_ndim", 1) - 1))
        return looped([state, *params], [state, *results], [idle], data, **options)[1:]
    try:
        return list(recur(params, results, start, data, **options))
    except TraceError as error:
        reason = str(error).splitlines()[0].replace("recur: ", "")
        raise UnsupportedError(f"this body: {reason}") from None


def _one_each(layout: dict[str, Any], name: str, count: int) -> Sequence[int]:
    values: Sequence[int] = layout.get(name, (0,) * count)
    if len(values) != count:
        raise AttrError(f"{name}: expected {count} values, got {len(values)}")
    return values


def _moved(x: Any, source: int, destination: int) -> Any:
    same = as_axis(source, x.ndim) == as_axis(destination, x.ndim)
    return x if same else ops.moveaxis(x, source, destination)


def _directed(x: Any, backward: int) -> Any:
    return ops.flip(x, 0) if backward else x


@converts("If")
def _if(node: Node, condition: Any, then_branch: Graph, else_branch: Graph) -> Any:
    return then_branch() if node.number(condition, "the condition") else else_branch()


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
    data = [_moved(x, axis + batched, 0) for x, axis in zip(inputs[-count:], axes)]
    data = list(map(_directed, data, backward))
    lengths, message = ops.shape_of(data[0])[: 1 + batched], "expected scan inputs of equal lengths"
    for k, x in enumerate(data[1:], 1):  # `recur` would stretch a length of 1.
        data[k] = node.provided(x, ops.shape_of(x)[: 1 + batched] == lengths, message)
    params = step_inputs(start, data, 1 + batched)
    results = looped(params, body(*params), start, data, loop_ndim=1 + batched)
    emitted = results[len(start) :]
    axes = _one_each(layout, "scan_output_axes", len(emitted))
    backward = _one_each(layout, "scan_output_directions", len(emitted))
    emitted = [_moved(x, 0, k + batched) for x, k in zip(map(_directed, emitted, backward), axes)]
    return [*results[: len(start)], *emitted]


@converts("Loop")
def _loop(node: Node, limit: Any = None, condition: Any = None, *start: Any, body: Graph) -> Any:
    """Convert Loop. It needs a trip count, and a condition that does not depend on the steps."""
    if limit is None or any(x is None for x in start):
        raise UnsupportedError("a loop with no trip count, or with a state left out")
    *states, counter = params = step_inputs(start, [arange(0)])

    def check(going: Any = None, *_: Any) -> None:
        if isinstance(going, Expr) and going in dependents(going, params):
            raise UnsupportedError("a condition that the steps decide, as in a while loop")

    try:
        results = body(counter, const(True), *states)
    except Lost as lost:
        check(*lost.args)
        raise
    if not results:
        raise ParseError("body: expected the condition as its first output")
    check(*results)
    count = ops.maximum(limit.reshape(()), 0)
    count = ops.where(results[0].reshape(()), count, ops.minimum(count, 1))
    count = count if condition is None else ops.where(condition.reshape(()), count, 0)
    try:
        steps = arange(node.number(count, "the trip count", symbolic=True))
    except NotConstant:
        read = {x for x in nodes(Tuple([*start, *results])) if isinstance(x, LoopVar)}
        if read - {*params}:  # It is inside another loop's step, where sizes are fixed.
            raise
        return looped(params, results[1:], start, [cast(count, "int64")], counted=True)
    return looped(params, results[1:], start, [steps])
