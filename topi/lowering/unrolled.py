"""A reduction of a few elements, such as a pooling, as a map with its loop written out.

Vectors then lie along the result's last axis, and no index is divided.
"""

import itertools
import math

import attrs

from topi.ir import Loop, Map, ranges, scalar, sizes
from topi.lowering.emit import Body
from topi.lowering.fusion import Fusion, Group
from topi.lowering.steps import KernelStep

_MAX_COST = 1200  # The limit on a group's cost times the number of elements in one total.
_MAX_TAPS = 64  # The most elements in the window of a filter that is unrolled.
_MAX_FILTER_COST = 4800  # A filter's limit is higher, as its taps share their tests of indices.


def is_filter(stage: Loop) -> bool:
    """Whether `stage` is a short sum of products over a sliding window, as `x[i + u] * w[u]`."""
    if stage.kind != "reduce" or stage.operations != ("add",):
        return False
    terms, taps = stage.elements[0].stage, sizes.product(stage.shape[k] for k in stage.axes)
    if isinstance(terms, Map) and terms.body.op == "cast" and terms.body.args[0].op == "read":
        terms = terms.body.args[0].tensor.stage
    if not (isinstance(terms, Map) and isinstance(taps, int) and taps <= _MAX_TAPS):
        return False
    product = terms.body.args[-1] if terms.body.op == "where" else terms.body
    windows = (x for x in terms.reads if any(len(position.free) > 1 for position in x.args))
    return product.op == "multiply" and any(terms.body.free <= x.free for x in windows)


def unrolls(group: Group, most: int) -> bool:
    """Whether to unroll `group`: a reduction of `most` scattered elements at most, or a filter."""
    first, stage = group.roots[0], group.roots[0].stage
    if type(stage) is not Loop or stage.kind != "reduce" or not stage.final_shape:
        return False
    if stage.combine is None or stage.combine.seeded or stage.combine.products:
        return False
    lengths = [stage.shape[k] for k in stage.axes]
    most, budget = (_MAX_TAPS, _MAX_FILTER_COST) if most and is_filter(stage) else (most, _MAX_COST)
    return (
        all(isinstance(n, int) for n in lengths)
        and 1 < math.prod(lengths) <= most
        and math.prod(lengths) * group.cost <= budget
        and set(first.reads.values()) == {False}
        and not group.feeders
        and all(root.final for root in group.roots[1:])
    )


def emit_unrolled(group: Group, fusion: Fusion) -> list[KernelStep]:
    """Emit the reduction `group` as one map kernel, which combines the elements in order."""
    stage = group.roots[0].stage
    assert isinstance(stage, Loop)
    shape, row = stage.final_shape, ranges.indices(stage.final_shape)
    body = Body(fusion, shape)
    combine = body.take(body.inliner.formulas(stage.formulas))
    state = None
    for place in itertools.product(*(range(stage.shape[k]) for k in stage.axes)):
        inside, outside = iter(place), iter(row)
        at = tuple(next(inside if k in stage.axes else outside) for k in range(len(stage.shape)))
        late = body.load(stage.elements, at)
        state = scalar.applied(combine, state=state, late=late) if state else late
    for tensor, value in zip(stage.outputs, state or ()):
        body.define(tensor, row, scalar.cast(value, tensor.dtype))
    for root in group.roots[1:]:
        body.add(attrs.evolve(root, final=False), shape, row)
    return [body.as_map(shape)]
