"""Converters for ONNX's scans and reductions, and for what is built on them."""

import math
from functools import partial
from typing import Any

from opdef import ops
from opdef.graph.expr import Call
from opdef.interop.onnx.node import Node, along, cast, converts, floating, formulas, full, widened
from opdef.interop.onnx.shapes import positions, reshaped
from topi.errors import AttrError, UnsupportedError
from topi.ir.dtypes import highest, is_float, lowest
from topi.ir.types import as_axes, as_axis


@converts("CumSum", "CumProd")
def _scan(node: Node, x: Any, axis: Any, exclusive: int, reverse: int) -> Any:
    scan = ops.cumsum if node.op_type == "CumSum" else ops.cumprod
    # With a dtype given, integers wrap, as ONNX says that they do.
    return scan(x, node.number(axis, "axis"), x.dtype, bool(exclusive), bool(reverse))


formulas(
    LogCumSumExp=lambda node, x, axis: ops.logcumsumexp(x, axis),
    Einsum=lambda node, *operands, equation: ops.einsum(equation, *operands),
)


def _sum(x: Any, axes: tuple[int, ...], keepdims: bool) -> Any:
    return ops.sum(x, axes, x.dtype, keepdims)


def _extreme(op: Any, identity: Any, x: Any, axes: tuple[int, ...], keepdims: bool) -> Any:
    if any(x.shape[k] == 0 for k in axes):
        return full(ops.sum(x, axes, keepdims=keepdims).shape, identity(x.dtype), x.dtype)
    return op(x, axes, keepdims)


def _sum_of(term: Any, x: Any, axes: tuple[int, ...], keepdims: bool) -> Any:
    """Sum `term(x)`. An integer total is exact, or else saturates."""
    estimate = _sum(term(floating(x)), axes, keepdims)
    if is_float(x.dtype):
        return estimate
    exact = _sum(term(x), axes, keepdims)
    wrapped = estimate - exact > 2.0 ** (8 * x.dtype.itemsize - 1)
    return ops.where(wrapped, cast(estimate, x.dtype), exact)


_REDUCTIONS: dict[str, Any] = {
    "ReduceSum": _sum,
    "ReduceProd": lambda x, axes, keepdims: ops.prod(x, axes, x.dtype, keepdims),
    "ReduceMean": lambda x, axes, keepdims: ops.mean(x, axes, x.dtype, keepdims),
    "ReduceMax": partial(_extreme, ops.max, lowest),
    "ReduceMin": partial(_extreme, ops.min, highest),
    "ReduceL1": partial(_sum_of, ops.abs),
    "ReduceL2": lambda x, *how: ops.sqrt(_sum(ops.square(floating(x)), *how)),
    "ReduceSumSquare": partial(_sum_of, ops.square),
    "ReduceLogSum": lambda x, *how: ops.log(_sum(floating(x), *how)),
    "ReduceLogSumExp": ops.logsumexp,
}


@converts(*_REDUCTIONS)
def _reduce(
    node: Node, x: Any, axes: Any = None, keepdims: int = 1, noop_with_empty_axes: int = 0
) -> Any:
    empty = getattr(axes, "shape", None) == (0,)
    chosen = () if empty else node.numbers(axes, "axes")
    chosen = as_axes(chosen if chosen or noop_with_empty_axes else None, x.ndim)
    return cast(_REDUCTIONS[node.op_type](x, chosen, bool(keepdims)), x.dtype)


@converts("ArgMax", "ArgMin")
def _arg_extreme(node: Node, x: Any, axis: int, keepdims: int, select_last_index: int = 0) -> Any:
    search = ops.argmax if node.op_type == "ArgMax" else ops.argmin
    if not select_last_index:
        return search(x, axis, bool(keepdims))
    from_the_end = search(ops.flip(x, axis), axis, bool(keepdims))
    return ops.shape_of(x)[axis] - 1 - from_the_end


def _hardmax(x: Any, axis: int) -> Any:
    return cast(ops.equal(positions(x, axis), ops.argmax(x, axis, keepdims=True)), x.dtype)


_SOFTMAXES: Any = {"Softmax": ops.softmax, "LogSoftmax": ops.log_softmax, "Hardmax": _hardmax}


@converts(*_SOFTMAXES)
def _softmax(node: Node, x: Any, axis: int) -> Any:
    """Convert Softmax and its kin. Before opset 13, all axes from `axis` on count as one."""
    op, axis = _SOFTMAXES[node.op_type], as_axis(axis, x.ndim)
    if node.version >= 13 or axis == x.ndim - 1:
        return op(x, axis)
    merged = reshaped(x, (*x.shape[:axis], math.prod(x.shape[axis:])))
    return reshaped(op(merged, axis), x.shape)


@converts("Sub")
def _sub(node: Node, a: Any, b: Any) -> Any:
    """Convert Sub. A spelled-out log_softmax becomes one call, which rounds less near p = 1."""
    x, total = _operand(a, ops.subtract), _operand(b, ops.log)
    if _operand(_operand(total, ops.sum), ops.exp) is a and x is not None:
        top, axes = a.args[1], total.attrs.axis
        alike = _operand(top, ops.max) is x and top.attrs.axis == axes and len(axes) == 1
        if alike and top.attrs.keepdims and total.attrs.keepdims:
            return ops.log_softmax(x, *axes)
    return a - b


def _operand(x: Any, op: Any) -> Any:
    """The first input of `x`, if `x` is a call of `op`."""
    return x.args[0] if isinstance(x, Call) and x.op is op else None


def _normalized(x: Any, mean: Any, variance: Any, epsilon: float, scale: Any, bias: Any) -> Any:
    factor = along(scale, 1, x.ndim) / ops.sqrt(widened(variance) + epsilon)
    return cast((widened(x) - mean) * factor + along(bias, 1, x.ndim), x.dtype)


@converts("BatchNormalization")
def _batch_normalization(
    node: Node, x: Any, scale: Any, bias: Any, mean: Any, var: Any, epsilon: float, momentum: float
) -> Any:
    if node.num_outputs > 1 or node.version < 7:
        raise UnsupportedError("training mode")
    return _normalized(x, along(mean, 1, x.ndim), along(var, 1, x.ndim), epsilon, scale, bias)


@converts("InstanceNormalization")
def _instance_normalization(node: Node, x: Any, scale: Any, bias: Any, epsilon: float) -> Any:
    axes, wide = tuple(range(2, x.ndim)), widened(x)
    mean = ops.mean(wide, axes, keepdims=True)
    variance = ops.mean(ops.square(wide - mean), axes, keepdims=True)
    return _normalized(x, mean, variance, epsilon, scale, bias)


@converts("LpNormalization")
def _lp_normalization(node: Node, x: Any, axis: int, p: int) -> Any:
    if p not in (1, 2):
        raise AttrError(f"p: expected 1 or 2, got {p}")
    norm = _REDUCTIONS[f"ReduceL{p}"](widened(x), (axis,), True)
    return cast(ops.where(ops.equal(norm, 0), 0, x / norm), x.dtype)


@converts("Gemm", more=("transA", "transB"))
def _gemm(
    node: Node, a: Any, b: Any, c: Any = None, *, alpha: float, beta: float, **flags: int
) -> Any:
    if flags["transA"] and a.ndim > 1:
        a = ops.moveaxis(a, -1, -2)
    wide = widened if alpha == 1 and (c is None or beta in (0, 1)) else floating
    result = ops.matmul(wide(a), wide(b.T if flags["transB"] else b))
    result = result if alpha == 1 else result * alpha
    if c is not None and beta:
        result = result + (c if beta == 1 else widened(c) * beta)
    return cast(result, a.dtype)
