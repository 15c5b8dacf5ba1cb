"""`compute` and `reduce_axis`: reductions that are written one element at a time, as in TVM.

A reduction over reduce axes becomes two ordinary stages: a map over every index that its operand
mentions, and a reduction of that map. The compute then reads the totals.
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

from topi.computes import statistics
from topi.computes.elementwise import maps
from topi.computes.loops import reduction
from topi.computes.shapes.views import listed, moveaxis, reshape
from topi.errors import AxisError, TraceError, TypeInferenceError, UnsupportedError, blaming
from topi.ir import assumptions, hints, ranges, scalar, sizes
from topi.ir.ranges import Extents
from topi.ir.scalar import Scalar
from topi.ir.sizes import Atom, Dim, Shape
from topi.ir.tensor import Map, Tensor
from topi.util import trees
from topi.util.scopes import setting

F = TypeVar("F", bound=Callable[..., Any])

_MAX_WINDOW = 128  # A window of up to this many elements is compiled for its exact lengths.
_MIN_VECTOR = 8  # Vectors do not lie along an axis that is known to be shorter.

_serials = count()
# Each index of the computes that are being traced, outermost first, and its extent.
_extents: ContextVar[Extents] = ContextVar("extents")


@attrs.frozen(eq=False)
class _ReduceIndex:
    """Names the variable of a reduce axis, which counts from 0 up to `extent`."""

    start: Dim
    extent: Dim
    axis: int = attrs.Factory(lambda: next(_serials))
    depth = -1  # No compute owns it.


def reduce_axis(bounds: Any) -> Any:
    """An index that a reduction within a `compute` runs over: up to `n`, or over `(start, stop)`.

    `topi.sum(x[i, k] * w[j, k], axis=k)` is then the sum over every value of `k`.
    """
    ends = listed(bounds)
    if len(ends) not in (1, 2):
        raise TypeInferenceError(f"reduce_axis: expected a size or (start, stop), got {bounds!r}")
    start, stop = map(_bound, [0, *ends][-2:])
    label = _ReduceIndex(start, ranges.maximum(stop - start, 0))
    return scalar.of_size(start + sizes._atom("index", label))


def _bound(value: Any) -> Dim:
    if isinstance(value, Scalar | Tensor):
        size = scalar.as_size(value) if isinstance(value, Scalar) and not value.free else None
        if size is None:
            raise UnsupportedError(
                "reduce_axis: its bounds are ints or sizes, and cannot depend on an index or on "
                "data; reduce over the longest range, and mask the other elements with topi.where"
            )
        return size
    if isinstance(value, bool) or not isinstance(value, int | np.integer | sizes.Size):
        raise TypeInferenceError(f"reduce_axis: expected an int or a size, got {value!r}")
    return value if isinstance(value, sizes.Size) else int(value)


def _is_reduce_index(variable: Any) -> bool:
    return isinstance(variable, Atom) and isinstance(variable.label, _ReduceIndex)


def compute(shape: Any, element: Callable[..., Any]) -> Any:
    """The tensor of `shape` whose elements are `element(*indices)`. A tuple gives a tuple.

    The indices are traced int64 scalars. A read that cannot be proved in range is checked, and
    raises `IndexError`, unless it is in the branch that a `where` does not take. `element` may
    reduce over a `reduce_axis`.
    """
    dims = maps.checked_shape(shape)
    with maps.scope() as depth:
        indices = ranges.indices(dims, depth)
        own = {atom: n for index, n in zip(indices, dims) for atom in sizes.leaves(index)}
        with setting(_extents, {**_extents.get({}), **own}):
            result = element(*map(scalar.of_size, indices))
    free = (v for x in trees.leaves(result) if isinstance(x, Scalar) for v in x.free)
    if builtins.any(map(_is_reduce_index, free)):
        raise TraceError(
            "the compute's result still depends on a reduce axis; "
            "give each such axis to a reduction, as in topi.sum(x[i, k], axis=k)"
        )
    bodies = maps.close(trees.leaves(result), depth, "the compute")
    return trees.unflatten(trees.structure(result), (_map(dims, body) for body in bodies))


def _map(shape: Shape, body: Scalar) -> Tensor:
    return Map.of(shape, assumptions.without_checks(body, shape)).output()


def _variable_of(axis: Any) -> Atom | None:
    """The variable of `axis`, if `axis` is what `reduce_axis` returned."""
    if isinstance(axis, Scalar) and axis.op == "size":
        for atom in filter(_is_reduce_index, axis.free):
            if sizes.same(axis.dim, atom.label.start + sizes.of_atom(atom)):
                return cast(Atom, atom)
    return None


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
    bodies = maps.substituted(roots, dict(zip(order, ranges.indices(shape))))
    return [_map(shape, body) for body in bodies], tuple(map(order.index, reduced))


def _kept(roots: Sequence[Scalar], reduced: Sequence[Atom]) -> Extents:
    """The indices, other than `reduced`, that `roots` depend on."""
    free = set().union(*(x.free for x in roots)) - set(reduced)
    others = sorted(filter(_is_reduce_index, free), key=lambda atom: atom.label.axis)
    kept = {atom: n for atom, n in _extents.get({}).items() if atom in free}
    kept |= {atom: atom.label.extent for atom in others}
    if free - kept.keys():
        raise TraceError(
            "a reduction over a reduce axis may depend on the indices of a compute, but not on the "
            f"state or the element of a scalar step or binop{hints.LOOP_NDIM}"
        )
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
            if arguments.get(name) is not None and arguments[name] is not False:
                raise AxisError(f"{name}: it needs tensors and int axes, and not a reduce axis")
        with blaming("a reduction over a reduce axis"):
            roots = [maps.as_scalar(x) for x in trees.leaves(data)]
        kept, extents = _kept(roots, reduced), _pinned(roots, reduced)
        tensors, arguments["axis"] = laid_out(roots, kept, extents)
        at = tuple(map(sizes.of_atom, kept))
        if gives_position:
            moved = moveaxis(tensors[0], arguments["axis"], [*range(-len(reduced), 0)])
            flat = reshape(moved, (*kept.values(), sizes.product(extents.values())))
            return fn(flat, -1).at(at) + (reduced[0].label.start if len(reduced) == 1 else 0)
        arguments[operand] = trees.unflatten(trees.structure(data), tensors)
        return trees.map_leaves(lambda totals: totals.at(at), fn(**arguments))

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
variance = _with_reduce_axes(statistics.variance)
std = _with_reduce_axes(statistics.std)
logsumexp = _with_reduce_axes(statistics.logsumexp)
any = _with_reduce_axes(statistics.any)
all = _with_reduce_axes(statistics.all)
