"""`scanop`, the one core of every scan, the computes on it, and `diff`, which undoes a sum."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from topi.computes.elementwise import maths
from topi.computes.elementwise.maps import as_tensor, broadcast_shapes, broadcast_to, zeros
from topi.computes.loops import modifiers
from topi.computes.loops.algebra import Binop
from topi.computes.loops.carry import cast_each, leafwise, split_binop
from topi.computes.loops.monoid import Monoid, asked_dtypes, per_component
from topi.computes.loops.paired import on_parts
from topi.computes.shapes import along, concatenate, expand_dims, without
from topi.errors import RangeError, TypeInferenceError
from topi.ir import DType, Tensor, as_axis, sizes
from topi.ir.dtypes import BOOL, INT64, highest, is_integer, lowest
from topi.util import trees

_MAX_DIFFERENCES = 256  # The greatest `n` of `diff`, which makes stages for each difference.


@on_parts
def scanop(
    data: Any,
    binop: Callable[[Any, Any], Any],
    identity: Any,
    axis: int | None = None,
    dtype: Any = None,
    exclusive: bool = False,
    reverse: bool = False,
    *,
    include_initial: bool = False,
    initial: Any = None,
    reset: Any = None,
    return_final: bool = False,
    loop_ndim: int | None = None,
    by: Any = None,
    num_groups: Any = None,
    window: Any = None,
    times: Any = None,
    associative: bool | None = None,
    checked: bool = False,
) -> Any:
    """The running `binop` of `data` along `axis`, or along the flattened data.

    Args:
        data: A tensor, or a tuple of tensors that broadcast together.
        binop: `binop(early, late)` need not commute. It gets what was scanned first on the left,
            also under `reverse`. If it is not associative, it runs in order.
        identity: A value, a tuple, or a function of the result's dtype.
        dtype: The result's dtype, or a tuple of them. By default the data's, widened as in a NumPy
            loop until it holds what `binop` and `initial` give it.
        exclusive: Leave each element out of its own result. The first is `initial` or `identity`.
        include_initial: Give n + 1 results, from `initial` or `identity` to the total.
        initial: A carry-in, which broadcasts to the shape without the axis.
        reset: A bool tensor. Where it is true, the scan restarts before that element.
        return_final: Give `(scan, final)`; `final` is the total, `initial` included.
        loop_ndim: Only the first `loop_ndim` axes broadcast, and `axis` counts among them. The rest
            go whole to `binop`, and `identity` may have their shape.
        by: Integer or bool keys, 1-D along the axis or broadcast to the data. The elements of
            each key are a series of their own, from `initial` if there is one. Labels and dates
            are keys too, and a list of columns is several keys.
        num_groups: Makes each key a position from 0 up to this. `initial` may then have, and
            `final` has, the axis at this length. A negative key drops its element, whose result is
            `identity`.
        window: Each result takes in only this many elements, of its own key, up to its own or, if
            `exclusive`, before it. An integer tensor, shaped as `by` is, has each element's length.
            A length of 0 gives `identity`.
        times: Numbers or dates, shaped as `by` is, that ascend within each key. `window` is then a
            span: a result takes in the elements up to its own whose time is above its own less the
            span. If `exclusive`, it takes in those from that bound on and below its own time.
        associative: True vouches that `binop` may be regrouped, and False runs it in order. By
            default it is tested on sample values when it is traced.
        checked: With no `dtype`, integers of under 64 bits are combined in 64 bits, and a result
            that does not fit raises `RangeError`.
    """
    modifiers.refuse(by, num_groups, window, initial, include_initial, return_final)
    monoid = Monoid.trace(data, binop, dtype, initial, loop_ndim)
    unasked = [k for k, t in enumerate(asked_dtypes(dtype, monoid.structure)) if t is None]
    narrow = {k: monoid.dtypes[k] for k in unasked if checked and is_narrow(monoid.dtypes[k])}
    # A kernel checks plain sums of scalars itself. Any other scan runs in 64 bits.
    is_plain = monoid.binop.core_ndim is None and all(x is None for x in (reset, by, window, times))
    widened = {} if is_plain and all(monoid.operations[k] == "add" for k in narrow) else narrow
    nested = partial(trees.unflatten, monoid.structure)
    if widened:
        identity = nested(per_component(identity, monoid.structure, monoid.dtypes, "identity"))
        wide = [np.dtype(f"{t.kind}8") if k in narrow else t for k, t in enumerate(monoid.dtypes)]
        binop = partial(_clamped, binop, monoid, narrow)
        monoid = Monoid.trace(data, binop, nested(wide), initial, loop_ndim)
    count, flags = len(monoid.dtypes), _flags(reset, loop_ndim)
    shape = broadcast_shapes(monoid.shape, *(x.shape for x in flags))
    pairs = zip((*monoid.elements, *flags), (*monoid.cores, ()))
    elements = [broadcast_to(x, (*shape, *core)) for x, core in pairs]
    labels = by if num_groups is None else None
    grouping, empty = modifiers.of_scan(shape, axis, labels, window, times, exclusive, reverse)
    if num_groups is not None:
        _, keys, groups = modifiers.of_groups(shape, axis, by, num_groups)
        grouping, empty = grouping | {"keys": keys, "positional": True}, [keys < 0]
    if axis is None:
        elements, shape = along.flattened(elements, len(shape)), (sizes.product(shape),)
    axis = as_axis(axis or 0, len(shape))
    rest = without(shape, [axis])
    neutral = monoid.identity(identity, rest)
    rest = rest if num_groups is None else along.inserted(rest, axis, groups)
    if initial is None:
        start = monoid.identity(identity, rest)
    else:
        start = monoid.initial(initial, rest, None if num_groups is None else axis)
    traced = monoid.probed(associative, () if initial is None else start, window is not None)
    stage = (traced.segmented() if flags else traced).loop(
        *(elements, axis, [*start, *(broadcast_to(False, rest) for _ in flags)]),
        **grouping,
        dtypes=(*monoid.dtypes, *(x.dtype for x in flags)),
        seeded=initial is not None,
        exclusive=bool(exclusive),
        checked=() if widened else tuple(narrow),
    )
    scans, finals = list(stage.outputs[:count]), list(stage.outputs[len(elements) :][:count])
    restarts = [_restarted(elements[-1], axis, grouping)] if flags and exclusive else []
    for nothing in (*restarts, *empty):
        identities = [expand_dims(x, axis) for x in cast_each(neutral, monoid.dtypes)]
        scans = along.choose(nothing, identities, scans)
    for k, result_dtype in enumerate(monoid.dtypes if include_initial else ()):
        edge = expand_dims(finals[k] if exclusive else maths.cast(start[k], result_dtype), axis)
        at_end = bool(exclusive) != bool(reverse)
        scans[k] = concatenate((scans[k], edge) if at_end else (edge, scans[k]), axis)
    for k, own in widened.items():
        for x in filter(None, (scans, finals)):
            fits = (x[k] >= lowest(own)) & (x[k] <= highest(own))
            x[k] = along.provided(fits, x[k].astype(own), overflow_message(own), RangeError)
    return (nested(scans), nested(finals)) if return_final else nested(scans)


def _restarted(reset: Tensor, axis: int, grouping: dict[str, Any]) -> Tensor:
    """Mask the exclusive scan's results that cover nothing: at a `reset`, or later at its time."""
    if "times" not in grouping:
        return reset
    instant: dict[str, Any] = grouping | {"window": zeros((), grouping["times"].dtype)}
    return Binop.plain("bitwise_or").loop([reset], axis, **instant).output()


def _flags(reset: Any, loop_ndim: int | None) -> list[Tensor]:
    """`reset` as a list of at most one tensor."""
    flags = [] if reset is None else [as_tensor(reset)]
    for x in flags:
        if x.dtype != BOOL:
            raise TypeInferenceError(f"reset: expected a bool tensor, got {x.dtype}")
        if x.ndim > (loop_ndim or x.ndim):
            raise TypeInferenceError(f"reset: expected bools with the loop axes, got {x.type}")
    return flags


def counting_dtype(dtype: Any) -> Any:
    """The default result dtype of `cumsum` and `cumprod`: the input's, but int64 for bool."""
    return INT64 if dtype == BOOL else dtype


def cumsum(
    data: Any, axis: int | None = None, dtype: Any = None, exclusive: bool = False,
    reverse: bool = False, **options: Any,
) -> Any:  # fmt: skip
    """`scanop` under `add`, of a tensor or a tuple. Bool gives int64.

    Narrow integers raise `RangeError` where they would wrap, unless `dtype` is given.
    """
    data, options = _counted(data, dtype), {"checked": True} | options
    return scanop(data, leafwise(maths.add), 0, axis, dtype, exclusive, reverse, **options)


def cumprod(
    data: Any, axis: int | None = None, dtype: Any = None, exclusive: bool = False,
    reverse: bool = False, **options: Any,
) -> Any:  # fmt: skip
    """`scanop` under `multiply`, of a tensor or a tuple. Bool gives int64, and integers wrap."""
    data = _counted(data, dtype)
    return scanop(data, leafwise(maths.multiply), 1, axis, dtype, exclusive, reverse, **options)


def diff(x: Any, n: int = 1, axis: int = -1, *, prepend: Any = None, append: Any = None) -> Any:
    """The `n`-th difference of neighbours along `axis`, as in NumPy. Bools give `!=`.

    `prepend` and `append` first go at the ends of the axis. A number there has a length of one.
    """
    tensor = as_tensor(x)
    if not 0 <= n <= _MAX_DIFFERENCES:
        raise TypeInferenceError(f"n: expected 0 or more, and {_MAX_DIFFERENCES} at most, got {n}")
    if n == 0:
        return tensor
    axis = as_axis(axis, tensor.ndim)
    edge = along.replaced(tensor.shape, axis, 1)
    pieces = [as_tensor(piece) for piece in (prepend, tensor, append) if piece is not None]
    if len(pieces) > 1:
        tensor = concatenate([p if p.ndim else broadcast_to(p, edge) for p in pieces], axis)
    for _ in range(n):
        late, early = (tensor[(*[slice(None)] * axis, cut)] for cut in (slice(1, None), slice(-1)))
        tensor = late != early if tensor.dtype == BOOL else late - early
    return tensor


def _counted(data: Any, dtype: Any) -> Any:
    if dtype is not None and str(dtype):
        return data
    tensors = trees.map_leaves(as_tensor, data)
    return trees.map_leaves(lambda x: x.astype(counting_dtype(x.dtype)), tensors)


def overflow_message(dtype: DType) -> str:
    """What a `RangeError` says of a result that does not fit `dtype`."""
    return f'a result does not fit {dtype}; pass dtype="int64", or dtype="{dtype}" to let it wrap'


def _clamped(binop: Any, monoid: Monoid, narrow: dict[int, DType], early: Any, late: Any) -> Any:
    """Apply `binop`, and hold products just outside their `narrow` range, so they fit 64 bits."""
    operands = trees.leaves(early), trees.leaves(late)
    results = split_binop(binop, monoid.structure, *operands)
    for k in (k for k in narrow if monoid.operations[k] == "multiply"):
        limit = highest(narrow[k]) + (1 if narrow[k].kind == "u" else 2)
        held = maths.clip(results[k], -limit, limit)
        results[k] = maths.where(maths.minimum(*(x[k] for x in operands)) == limit, limit, held)
    return trees.unflatten(monoid.structure, results)


def is_narrow(dtype: DType) -> bool:
    """Whether `dtype` is an integer of under 64 bits."""
    return is_integer(dtype) and dtype.itemsize < 8
