"""`scanop`, the one core of every scan, and the generic computes on it."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from topi.computes.elementwise import maths
from topi.computes.elementwise.maps import as_tensor, broadcast_shapes, broadcast_to, zeros
from topi.computes.loops import modifiers
from topi.computes.loops.algebra import Binop
from topi.computes.loops.carry import cast_each, split_binop
from topi.computes.loops.monoid import Monoid, asked_dtypes, per_component
from topi.computes.loops.paired import on_parts
from topi.computes.shapes import along
from topi.computes.shapes.along import flattened
from topi.computes.shapes.join import concatenate
from topi.computes.shapes.views import expand_dims, without
from topi.errors import RangeError, TypeInferenceError
from topi.ir import DType, Tensor, sizes
from topi.ir.dtypes import BOOL, INT64, UINT64, is_integer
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
    narrow = _narrow_integers(monoid, binop, dtype) if checked else None
    # A kernel checks plain sums itself. Any other scan runs in 64 bits, and is cast back.
    widens = narrow and not (narrow.are_sums and all(x is None for x in (reset, by, window, times)))
    if narrow and widens:
        identity = narrow.identity(identity)
        monoid = Monoid.trace(data, narrow.binop, narrow.wide, initial, loop_ndim)
    count, flags = len(monoid.dtypes), _flags(reset, loop_ndim)
    shape = broadcast_shapes(monoid.shape, *(x.shape for x in flags))
    elements = [
        broadcast_to(x, (*shape, *core))
        for x, core in zip((*monoid.elements, *flags), (*monoid.cores, ()))
    ]
    labels = by if num_groups is None else None
    grouping, empty = modifiers.of_scan(shape, axis, labels, window, times, exclusive, reverse)
    if num_groups is not None:
        _, keys, groups = modifiers.of_groups(shape, axis, False, by, num_groups)
        grouping, empty = grouping | {"keys": keys, "positional": True}, [keys < 0]
    if axis is None:
        elements, shape = flattened(elements, len(shape)), (sizes.product(shape),)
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
        checked=narrow.components if narrow and not widens else (),
    )
    scans, finals = list(stage.outputs[:count]), stage.outputs[len(elements) :][:count]
    restarts = [_restarted(elements[-1], axis, grouping)] if flags and exclusive else []
    for nothing in (*restarts, *empty):
        identities = [expand_dims(x, axis) for x in cast_each(neutral, monoid.dtypes)]
        scans = along.choose(nothing, identities, scans)
    for k, result_dtype in enumerate(monoid.dtypes if include_initial else ()):
        edge = expand_dims(finals[k] if exclusive else maths.cast(start[k], result_dtype), axis)
        at_end = bool(exclusive) != bool(reverse)
        scans[k] = concatenate((scans[k], edge) if at_end else (edge, scans[k]), axis)
    nested = narrow.fitted if narrow and widens else partial(trees.unflatten, monoid.structure)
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


def overflow_message(dtype: DType) -> str:
    """What a `RangeError` says of a result that does not fit `dtype`."""
    return f'a result does not fit {dtype}; pass dtype="int64", or dtype="{dtype}" to let it wrap'


class _Narrow(NamedTuple):
    """A scan whose `components` are narrow integers, and how to run it in 64 bits."""

    monoid: Monoid
    function: Callable[[Any, Any], Any]
    components: tuple[int, ...]

    @property
    def are_sums(self) -> bool:
        """Whether all `components` are plain scalar sums, which are checked without widening."""
        sums = all(self.monoid.operations[k] == "add" for k in self.components)
        return sums and self.monoid.binop.core_ndim is None

    @property
    def wide(self) -> Any:
        """The dtypes to run the scan in."""
        dtypes = [
            (UINT64 if dtype.kind == "u" else INT64) if k in self.components else dtype
            for k, dtype in enumerate(self.monoid.dtypes)
        ]
        return trees.unflatten(self.monoid.structure, dtypes)

    def identity(self, given: Any) -> Any:
        """Return the identity `given`, with any function in it called on the narrow dtype."""
        values = per_component(given, self.monoid.structure, self.monoid.dtypes, "identity")
        return trees.unflatten(self.monoid.structure, values)

    def binop(self, early: Any, late: Any) -> Any:
        """Apply the binop, clamping products just outside the narrow range so they fit 64 bits."""
        structure, operands = self.monoid.structure, (trees.leaves(early), trees.leaves(late))
        results = split_binop(self.function, structure, *operands)
        for k in (k for k in self.components if self.monoid.operations[k] == "multiply"):
            limit = 1 << 8 * self.monoid.dtypes[k].itemsize
            limit = limit if self.monoid.dtypes[k].kind == "u" else limit // 2 + 1
            held = maths.clip(results[k], -limit, limit)
            results[k] = maths.where(maths.minimum(*(x[k] for x in operands)) == limit, limit, held)
        return trees.unflatten(structure, results)

    def fitted(self, results: Sequence[Any]) -> Any:
        """Cast the 64-bit `results` back to narrow dtypes. Reading one that overflows raises."""
        leaves = list(results)
        for k in self.components:
            dtype, limits = self.monoid.dtypes[k], np.iinfo(self.monoid.dtypes[k])
            fits = (leaves[k] >= limits.min) & (leaves[k] <= limits.max)
            message = overflow_message(dtype)
            leaves[k] = along.provided(fits, maths.cast(leaves[k], dtype), message, RangeError)
        return trees.unflatten(self.monoid.structure, leaves)


def _narrow_integers(monoid: Monoid, binop: Any, dtype: Any) -> _Narrow | None:
    """Return a `_Narrow` for the integer components under 64 bits that lack a `dtype`, or None."""
    pairs = enumerate(zip(monoid.dtypes, asked_dtypes(dtype, monoid.structure)))
    components = tuple(k for k, (own, asked) in pairs if asked is None and is_narrow(own))
    return _Narrow(monoid, binop, components) if components else None


def is_narrow(dtype: DType) -> bool:
    """Whether `dtype` is an integer of under 64 bits."""
    return is_integer(dtype) and dtype.itemsize < 8
