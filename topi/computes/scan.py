"""`scanop`, the one core of every scan, and the generic computes on it."""

from collections.abc import Callable, Sequence
from typing import Any

from topi.computes import core_folds, maths, modifiers, regrouped
from topi.computes.exact import narrow_integers
from topi.computes.join import concatenate
from topi.computes.maps import as_tensor, broadcast_to, broadcast_together
from topi.computes.monoid import Monoid
from topi.computes.paired import on_parts
from topi.computes.views import expand_dims, reshape, without
from topi.errors import TypeInferenceError
from topi.ir.dtypes import BOOL, INT64
from topi.ir.stages import Scan
from topi.ir.types import as_axis
from topi.util import trees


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
    window: Any = None,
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
            each key are a series of their own, from `initial` if there is one.
        window: Each result takes in only this many elements, of its own key, up to its own or, if
            `exclusive`, before it. An integer tensor, shaped as `by` is, has each element's length.
        associative: True vouches that `binop` may be regrouped, and False runs it in order. By
            default it is tested on sample values when it is traced.
        checked: With no `dtype`, integers of under 64 bits are combined in 64 bits, and a result
            that does not fit raises `RangeError`.
    """
    modifiers.refuse(
        by, window, initial=initial, include_initial=include_initial, final=return_final
    )
    options = {"exclusive": exclusive, "reverse": reverse, "include_initial": include_initial}
    modified = {"initial": initial, "reset": reset, "by": by, "window": window}
    narrow = narrow_integers(data, binop, dtype, initial) if checked else None
    if narrow and not (narrow.are_sums and all(x is None for x in (loop_ndim, reset, by, window))):
        wide = scanop(
            *(data, narrow.binop, narrow.identity(identity), axis, narrow.wide),
            **options | modified,
            return_final=return_final,
            loop_ndim=loop_ndim,
            associative=associative,
        )
        return tuple(map(narrow.fitted, wide)) if return_final else narrow.fitted(wide)
    if loop_ndim is not None:
        both = core_folds.scanop(
            *(data, binop, identity, axis, dtype, loop_ndim),
            **options | modified,
            associative=associative,
        )
        return both if return_final else both[0]
    monoid = Monoid.trace(data, binop, dtype, initial)
    count = len(monoid.dtypes)
    if reset is not None and as_tensor(reset).dtype != BOOL:
        raise TypeInferenceError(f"reset: expected a bool tensor, got {as_tensor(reset).dtype}")
    flags = [] if reset is None else [reset]
    elements = broadcast_together([*monoid.carried(trees.leaves(data)), *flags])
    keys, length = modifiers.of_scan(elements[0].shape, axis, by, window)
    if axis is None:
        elements = tuple(reshape(x, x.size) for x in elements)
    axis = as_axis(axis or 0, elements[0].ndim)
    rest = without(elements[0].shape, [axis])
    neutral = monoid.identity(identity, rest)
    start = neutral if initial is None else monoid.initial(initial, rest)
    monoid = monoid.probed(associative, elements[:count], () if initial is None else start)
    if flags:
        monoid, start = monoid.segmented(), (*start, broadcast_to(False, rest))

    outputs: Sequence[Any]
    if by is None and window is None:
        outputs = Scan.of(
            elements=elements,
            axes=(axis,),
            reverse=bool(reverse),
            start=start,
            update=monoid.update,
            dtypes=monoid.dtypes,
            seeded=initial is not None,
            products=monoid.products,
            exclusive=bool(exclusive),
            checked=narrow.components if narrow else (),
            why_in_order=monoid.why_in_order,
        ).outputs
    else:
        order = regrouped.Order(axis, bool(reverse), bool(exclusive), keys, length)
        outputs = regrouped.scan(monoid.algebra, elements, start, order, seeded=initial is not None)
        outputs = list(map(maths.cast, outputs, monoid.dtypes))
    scans, finals = list(outputs[:count]), outputs[len(start) :][:count]
    for k, result_dtype in enumerate(monoid.dtypes[:count]):
        if flags and exclusive:
            restart = expand_dims(maths.cast(neutral[k], result_dtype), axis)
            scans[k] = maths.where(elements[-1], restart, scans[k])
        if include_initial:
            edge = expand_dims(finals[k] if exclusive else maths.cast(start[k], result_dtype), axis)
            at_end = bool(exclusive) != bool(reverse)
            scans[k] = concatenate((scans[k], edge) if at_end else (edge, scans[k]), axis)
    result = trees.unflatten(monoid.structure, scans)
    return (result, trees.unflatten(monoid.structure, finals)) if return_final else result


def counting_dtype(dtype: Any) -> Any:
    """The default result dtype of `cumsum` and `cumprod`: the input's, but int64 for bool."""
    return INT64 if dtype == BOOL else dtype


def _counted(x: Any) -> Any:
    tensor = as_tensor(x)
    return maths.cast(tensor, counting_dtype(tensor.dtype))


def _arithmetic_scan(
    name: str, binop: Callable[..., Any], identity: int, checked: bool
) -> Callable[..., Any]:
    def scan(
        data: Any,
        axis: int | None = None,
        dtype: Any = None,
        exclusive: bool = False,
        reverse: bool = False,
        **options: Any,
    ) -> Any:
        if dtype is None or str(dtype) == "":
            data = trees.map_leaves(_counted, data)
        options = {"checked": checked} | options
        return scanop(data, each, identity, axis, dtype, exclusive, reverse, **options)

    def each(early: Any, late: Any) -> Any:
        results = map(binop, trees.leaves(early), trees.leaves(late))
        return trees.unflatten(trees.structure(early), results)

    scan.__name__ = scan.__qualname__ = name
    narrow = (
        "raise `RangeError` where they would wrap, unless" if checked else "wrap, whether or not"
    )
    scan.__doc__ = (
        f"`scanop` under `{binop.__name__}`, of a tensor or a tuple. Bool gives int64.\n\n"
        f"Narrow integers {narrow} `dtype` is given."
    )
    return scan


cumsum = _arithmetic_scan("cumsum", maths.add, 0, checked=True)
cumprod = _arithmetic_scan("cumprod", maths.multiply, 1, checked=False)
