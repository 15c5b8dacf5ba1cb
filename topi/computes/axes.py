"""`compute` and `reduce_axis`: reductions that are written one element at a time, as in TVM.

A reduction over reduce axes becomes two ordinary stages: a map over every index that its operand
mentions, and a reduction of that map. The compute then reads the totals. Over a ragged axis the map
is endless, and the reduction is a loop that each row leaves after its own count.
"""

import builtins
import functools
import inspect
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from itertools import count
from typing import Any, TypeVar, cast

import attrs
import numpy as np

from topi import errors
from topi.computes.elementwise import maps, maths
from topi.computes.loops import Binop, cast_each, make_loop, reduction
from topi.computes.shapes import along
from topi.computes.shapes.views import as_index, listed, moveaxis, reshape
from topi.errors import AxisError, NeedsTensors, TraceError, TypeInferenceError, blaming
from topi.ir import Atom, Dim, Extents, Scalar, Shape, assumptions, graphs, ranges, scalar, sizes
from topi.ir.callers import called
from topi.ir.dtypes import BOOL, doubled, float_dtype, highest, is_integer, lowest
from topi.ir.loops import ENDLESS, Loop, Values, is_endless
from topi.ir.tensor import Map, Tensor
from topi.util import setting, trees

__all__ = ["compute", "reduce_axis", "reduce", "sum", "prod", "max", "min", "mean", "any", "all"]
__all__ += ["argmax", "argmin", "variance", "std", "logsumexp"]

F = TypeVar("F", bound=Callable[..., Any])

_MAX_WINDOW = 128  # A window of up to this many elements is compiled for its exact lengths.
_MIN_VECTOR = 8  # Vectors do not lie along an axis that is known to be shorter.

_WITHIN_RAGGED = (
    "a reduction over a ragged axis takes no other axis, and no reduction or loop within it may "
    "depend on that axis; reduce the ragged axis innermost, or first store the terms with a compute"
)

_serials = count()
# Each index of the computes that are being traced, outermost first, and its extent.
_extents: ContextVar[Extents] = ContextVar("extents")


@attrs.frozen(eq=False)
class _ReduceIndex:
    """Names the variable of a reduce axis, which counts from 0 up to `extent`, or to a `count`."""

    start: Scalar
    extent: Dim
    count: Scalar | None = None
    axis: int = attrs.Factory(lambda: next(_serials))
    depth = -1  # No compute owns it.


def reduce_axis(bounds: Any) -> Any:
    """An index that a reduction within a `compute` runs over: up to `n`, or over `(start, stop)`.

    `topi.sum(x[i, k] * w[j, k], axis=k)` is then the sum over every value of `k`. The bounds may be
    scalars that depend on an index or on data, as in `(ends[i], ends[i + 1])`.
    """
    ends = listed(bounds)
    if len(ends) not in (1, 2):
        raise TypeInferenceError(f"reduce_axis: expected a size or (start, stop), got {bounds!r}")
    start, stop = map(_bound, [0, *ends][-2:])
    first, end = (None if x.free else scalar.as_size(x) for x in (start, stop))
    if first is None or end is None:
        label = _ReduceIndex(start, ENDLESS, stop - start)
    else:
        label = _ReduceIndex(start, ranges.maximum(end - first, 0))
    return _value_of(sizes._atom("index", label), label)


def _bound(value: Any) -> Scalar:
    given = isinstance(value, int | np.integer | sizes.Size | Scalar | Tensor)
    if not given or getattr(value, "shape", None) or not is_integer(maps.as_scalar(value).dtype):
        raise TypeInferenceError(
            f"reduce_axis: expected an int or a size, or else an integer scalar, got {value!r}"
        )
    return scalar.with_weak(as_index(maps.as_scalar(value)), False)


def _value_of(index: Dim, label: _ReduceIndex) -> Scalar:
    first = scalar.as_size(label.start)
    return label.start + scalar.of_size(index) if first is None else scalar.of_size(first + index)


def _is_reduce_index(variable: Any) -> bool:
    return isinstance(variable, Atom) and isinstance(variable.label, _ReduceIndex)


def compute(shape: Any, element: Callable[..., Any]) -> Any:
    """The tensor of `shape` whose elements are `element(*indices)`. A tuple gives a tuple.

    The indices are traced int64 scalars. A read that cannot be proved in range is checked, and
    raises `IndexError`, unless it is in the branch that a `where` does not take. `element` may
    reduce over a `reduce_axis`.
    """
    dims = maps.checked_shape(shape)
    try:
        with maps.scope() as depth:
            indices = ranges.indices(dims, depth)
            own = {atom: n for index, n in zip(indices, dims) for atom in sizes.leaves(index)}
            with setting(_extents, {**_extents.get({}), **own}):
                expected = f"one index for each axis of the shape {dims}"
                result = called("compute", expected, element, *map(scalar.of_size, indices))
    except NeedsTensors:
        return _as_series(dims, element)
    free = (v for x in trees.leaves(result) if isinstance(x, Scalar) for v in x.free)
    if builtins.any(map(_is_reduce_index, free)):
        raise TraceError(
            "the compute's result still depends on a reduce axis; "
            "give each such axis to a reduction, as in topi.sum(x[i, k], axis=k)"
        )
    bodies = maps.close(trees.leaves(result), depth, "the compute")
    return trees.unflatten(trees.structure(result), (_map(dims, body) for body in bodies))


def _as_series(shape: Shape, element: Callable[..., Any]) -> Any:
    """Compute each element as the one step of a series, within which loops and branches nest."""
    ndim, result = len(shape), None
    indices = [along.positions(ndim + 1, k, n) for k, n in enumerate(shape)]

    def step(unused: Values, at: Values) -> tuple[Values, Values]:
        nonlocal result
        result = element(*map(maps.as_scalar, at))
        with blaming("the compute's result"):
            return unused, [maps.as_tensor(maps.as_scalar(x)) for x in trees.leaves(result)]

    loop = make_loop(step, [maps.zeros(shape, BOOL)], indices, (*shape, 1), ndim)
    return trees.refilled(result, (reshape(x, shape) for x in loop.outputs))


def _map(shape: Shape, body: Scalar) -> Tensor:
    return Map.of(shape, assumptions.without_checks(body, shape)).output()


def _variable_of(axis: Any) -> Atom | None:
    """The variable of `axis`, if `axis` is what `reduce_axis` returned."""
    atoms = filter(_is_reduce_index, axis.free if isinstance(axis, Scalar) else ())
    return next((a for a in atoms if axis is _value_of(sizes.of_atom(a), a.label)), None)


def laid_out(
    roots: Sequence[Scalar], kept: Extents, reduced: Extents
) -> tuple[list[Tensor], tuple[int, ...]]:
    """Make a tensor of each formula in `roots`. Return them, and the axes that are to be reduced.

    `kept` and `reduced` map index variables to extents. Reduced axes come last, unless each read is
    contiguous along the last kept index, which then stays last so that it can be vectorized.
    """
    order = [*kept, *reduced]
    for atom, n in list(kept.items())[-1:]:
        reads = [x for x in scalar.walk(roots) if x.op == "read" and atom in x.free]
        contiguous = builtins.all(atom not in i.free for x in reads for i in x.args[:-1])
        if reads and contiguous and not (isinstance(n, int) and n < _MIN_VECTOR):
            order.append(order.pop(len(kept) - 1))
    shape = tuple({**kept, **reduced}[atom] for atom in order)
    bodies = scalar.substituted(roots, dict(zip(order, ranges.indices(shape))))
    return [_map(shape, body) for body in bodies], tuple(map(order.index, reduced))


def kept_indices(roots: Sequence[Scalar], reduced: Sequence[Any]) -> Extents:
    """The indices that `roots` depend on, beside the variables `reduced`, with their extents."""
    free = set().union(*(x.free for x in roots)) - set(reduced)
    others = sorted(filter(_is_reduce_index, free), key=lambda atom: atom.label.axis)
    kept = {atom: n for atom, n in _extents.get({}).items() if atom in free}
    kept |= {atom: atom.label.extent for atom in others}
    if free - kept.keys():
        raise NeedsTensors("a reduction or a loop uses an index or a state of another function")
    if is_endless(tuple(kept.values())):
        raise errors.UnsupportedError(_WITHIN_RAGGED)
    return kept


def _pinned(roots: Sequence[Scalar], reduced: Sequence[Atom]) -> Extents:
    """Return the extents of `reduced`, fixed to numbers for a small window such as `x[i + u]`."""
    positions = (i for x in scalar.walk(roots) if x.op == "read" for i in x.args)
    sliding = set().union(*(i.free for i in positions if len(i.free) > 1))
    extents = {atom: atom.label.extent for atom in reduced}
    window = {atom: n for atom, n in extents.items() if atom in sliding}
    if 0 < (assumptions.value_of(sizes.product(window.values())) or 0) <= _MAX_WINDOW:
        extents |= {atom: assumptions.pinned(n) for atom, n in window.items()}
    return extents


def _ragged(totals: Any, counts: Tensor, needs_one: bool) -> Any:
    """Rewrite `totals` over an endless axis to take in only the first `counts` elements."""
    outputs: dict[Any, Values] = {}
    for fold in graphs.walk(trees.leaves(totals)):
        if isinstance(fold, Loop) and fold.combine and is_endless(fold.shape):
            found = Binop.of(fold).total(fold.start, fold.elements, counts, counts <= 0, fold.axis)
            outputs[fold] = cast_each(found, fold.combine.dtypes)
    found = graphs.Rewriter(outputs=outputs)(trees.leaves(totals))
    message = "a ragged row is empty, and this reduction has no identity"
    checked = (along.provided(counts > 0, x, message) for x in found)
    return trees.refilled(totals, checked if needs_one else found)


def _ragged_mean(x: Tensor, axis: Any, dtype: Any = None) -> Any:
    default = float_dtype(x.dtype)
    ones = maps.broadcast_to(1, x.shape)
    total, count = (reduction.sum(y, axis, doubled(default)) for y in (x, ones))
    return maths.cast(total / count, default if dtype is None else dtype)


# What stands for a reduction over a ragged axis, where a row may be empty and has its own count.
_RAGGED: dict[Any, Callable[..., Any]] = {
    reduction.max: lambda x, axis: reduction.reduce(x, maths.maximum, lowest, axis),
    reduction.min: lambda x, axis: reduction.reduce(x, maths.minimum, highest, axis),
    reduction.mean: _ragged_mean,
}


def _with_reduce_axes(fn: F, gives_position: bool = False) -> F:
    """Wrap the reduction `fn` to also take scalars, with `reduce_axis` values as `axis`."""
    signature = inspect.signature(fn)
    operand = next(iter(signature.parameters))

    @functools.wraps(fn)
    def reducing(*args: Any, **named: Any) -> Any:
        arguments = signature.bind(*args, **named).arguments
        data, axes = arguments[operand], listed(arguments.get("axis"))
        if not builtins.any(isinstance(axis, Scalar) for axis in axes):
            return fn(*args, **named)
        reduced = [atom for atom in dict.fromkeys(map(_variable_of, axes)) if atom is not None]
        if len(reduced) < len(axes):
            raise AxisError("axis: expected only ints, or only distinct axes from topi.reduce_axis")
        for name in ("keepdims", "by", "num_groups", "loop_ndim"):
            if (value := arguments.pop(name, None)) is not None and value is not False:
                raise AxisError(f"{name}: it needs tensors and int axes, and not a reduce axis")
        with blaming("a reduction over a reduce axis"):
            roots = [maps.as_scalar(x) for x in trees.leaves(data)]
        counts = [atom.label.count for atom in reduced if atom.label.count is not None]
        if counts and len(reduced) > 1:
            raise errors.UnsupportedError(_WITHIN_RAGGED)
        for n in counts:  # A gradient walks past the end of a short row.
            within = scalar.of_size(sizes.of_atom(reduced[0])) < n
            roots = [scalar.make("where", within, x, scalar.const(0, x.dtype)) for x in roots]
        kept, extents = kept_indices([*roots, *counts], reduced), _pinned(roots, reduced)
        tensors, arguments["axis"] = laid_out(roots, kept, extents)
        arguments[operand] = trees.unflatten(trees.structure(data), tensors)
        if gives_position:
            moved = moveaxis(tensors[0], arguments["axis"], [*range(-len(reduced), 0)])
            totals = fn(reshape(moved, (*kept.values(), sizes.product(extents.values()))), -1)
        else:
            totals = (_RAGGED.get(fn, fn) if counts else fn)(**arguments)
        if counts:
            needs_one = gives_position or arguments.get("identity", 0) is None
            totals = _ragged(totals, along.unbroadcast(laid_out(counts, kept, {})[0][0]), needs_one)
        found = trees.map_leaves(lambda x: x.at(tuple(map(sizes.of_atom, kept))), totals)
        return found + reduced[0].label.start if gives_position and len(reduced) == 1 else found

    reducing.__module__ = __name__
    return cast(F, reducing)


reduce = _with_reduce_axes(reduction.reduce)
sum = _with_reduce_axes(reduction.sum)
prod = _with_reduce_axes(reduction.prod)
max = _with_reduce_axes(reduction.max)
min = _with_reduce_axes(reduction.min)
mean = _with_reduce_axes(reduction.mean)
argmax = _with_reduce_axes(reduction.argmax, gives_position=True)
argmin = _with_reduce_axes(reduction.argmin, gives_position=True)
variance = _with_reduce_axes(reduction.variance)
std = _with_reduce_axes(reduction.std)
logsumexp = _with_reduce_axes(reduction.logsumexp)
any = _with_reduce_axes(reduction.any)
all = _with_reduce_axes(reduction.all)
