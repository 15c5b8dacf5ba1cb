"""Reductions, and what is built on them."""

from typing import Any

import attrs
import numpy as np

import topi
from opdef.api.op import define
from opdef.definition.schema import attr
from opdef.ops import references
from opdef.ops.references import by_groups, by_keyword, statistic
from opdef.ops.scans.definition import optional_dtype
from opdef.ops.wrapping import wrapped
from topi.ir import Size
from topi.ir.dtypes import carry_dtype

_AXES = "The axis or axes to reduce. None reduces all."
_KEEP = "Leave each reduced axis in place, with length one."
_GROUPS = "With `by`, the length of the axis in the result: a place for each key from 0 up."


@attrs.frozen
class SumAttrs:
    axis: int | tuple[int, ...] | None = attr(None, doc=_AXES)
    dtype: np.dtype | None = attr(None, doc="The result's dtype.", converter=optional_dtype)
    keepdims: bool = attr(False, doc=_KEEP)
    num_groups: int | Size | None = attr(None, doc=_GROUPS)


@attrs.frozen
class ReduceAttrs:
    axis: int | tuple[int, ...] | None = attr(None, doc=_AXES)
    keepdims: bool = attr(False, doc=_KEEP)


@attrs.frozen
class ExtremeAttrs(ReduceAttrs):
    num_groups: int | Size | None = attr(None, doc=_GROUPS)


@attrs.frozen
class VarianceAttrs:
    axis: int | tuple[int, ...] | None = attr(None, doc=_AXES)
    dtype: np.dtype | None = attr(None, doc="The result's dtype.", converter=optional_dtype)
    ddof: float = attr(0.0, doc="What to take off the count. 1 gives the sample variance.")
    keepdims: bool = attr(False, doc=_KEEP)
    num_groups: int | Size | None = attr(None, doc=_GROUPS)


@attrs.frozen
class ArgReduceAttrs:
    axis: int | None = attr(None, doc="The axis to search. None searches the flattened input.")
    keepdims: bool = attr(False, doc=_KEEP)


sum = wrapped(topi.sum, by_groups(np.sum, 0), SumAttrs)
prod = wrapped(topi.prod, by_groups(np.prod, 1), SumAttrs)
mean = wrapped(topi.mean, by_groups(statistic(np.mean), np.nan), SumAttrs)
max = wrapped(topi.max, by_groups(np.max, -np.inf), ExtremeAttrs)
min = wrapped(topi.min, by_groups(np.min, np.inf), ExtremeAttrs)
variance = wrapped(topi.variance, by_groups(statistic(np.var), np.nan), VarianceAttrs)
std = wrapped(topi.std, by_groups(statistic(np.std), np.nan), VarianceAttrs)
any = wrapped(topi.any, np.any, ReduceAttrs)
all = wrapped(topi.all, np.all, ReduceAttrs)
logsumexp = wrapped(topi.logsumexp, references.logsumexp, ReduceAttrs)
argmax = wrapped(topi.argmax, np.argmax, ArgReduceAttrs)
argmin = wrapped(topi.argmin, np.argmin, ArgReduceAttrs)


@attrs.frozen
class SoftmaxAttrs:
    axis: int = attr(-1, doc="The axis whose probabilities sum to one.")


def _shifted(x: Any, axis: int) -> tuple[Any, Any]:
    """Return x minus its maximum along `axis`, in float32 at least, and the result's dtype."""
    dtype = topi.exp(x).dtype
    x = topi.cast(x, carry_dtype(dtype))
    return x - topi.stop_gradient(topi.reduce(x, topi.maximum, -np.inf, axis, keepdims=True)), dtype


@define(attrs=SoftmaxAttrs, reference=by_keyword(references.softmax))
def softmax(attrs: SoftmaxAttrs, x: Any) -> Any:
    """exp(x) / sum(exp(x)) along an axis, without overflow."""
    shifted, dtype = _shifted(x, attrs.axis)
    weights = topi.exp(shifted)
    return topi.cast(weights / topi.sum(weights, attrs.axis, keepdims=True), dtype)


@softmax.register_gradient
def _(attrs: SoftmaxAttrs, inputs: Any, outputs: Any, cotangents: Any) -> Any:
    """Work the gradient out from the result, so that the backward pass needs no exponential."""
    y, g = (topi.cast(x, carry_dtype(x.dtype)) for x in (*outputs, *cotangents))
    return y * (g - topi.sum(g * y, attrs.axis, keepdims=True))


@define(attrs=SoftmaxAttrs, reference=by_keyword(references.log_softmax))
def log_softmax(attrs: SoftmaxAttrs, x: Any) -> Any:
    """log(softmax(x)), accurate where the probability is tiny or nearly one."""
    shifted, dtype = _shifted(x, attrs.axis)
    # The greatest element's weight of 1 stays out of the sum, where it would swallow tiny ones.
    weights = topi.exp(shifted)
    parts = weights - topi.floor(weights), weights >= 1
    rest, ties = (topi.sum(part, attrs.axis, keepdims=True) for part in parts)
    return topi.cast(shifted - topi.log1p(rest + topi.cast(ties - 1, rest.dtype)), dtype)
