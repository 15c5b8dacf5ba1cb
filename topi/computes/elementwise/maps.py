"""Map stages: broadcasting, and the conversions between scalars and tensors."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import reduce
from typing import Any

import numpy as np

from topi.computes.elementwise.widening import entering, entering_scalar
from topi.errors import RangeError, TraceError, TypeInferenceError, blaming
from topi.ir import Dim, Operators, Scalar, Shape, Size, hints, ranges, scalar, sizes, trace
from topi.ir.dtypes import BOOL, COMPLEX128, FLOAT64, INT64, UINT64, as_dtype, is_float
from topi.ir.stages import coded
from topi.ir.tensor import Constant, Map, Tensor
from topi.ir.types import ANY, as_shape
from topi.util import setting, trees
from topi.util.columns import hidden_fault, series_of
from topi.util.labels import encoded

# A hook that is called with each array that becomes a constant of the trace, and with that stage.
constant_listener: ContextVar[Callable[[Any, Constant], None]] = ContextVar("constant_listener")
_depth: ContextVar[int] = ContextVar("depth", default=0)  # Of nested scalar functions.


def is_listed(x: Any) -> bool:
    """Whether `x` is a list, a tuple, or a NumPy array that has axes."""
    return isinstance(x, list | tuple) or (isinstance(x, np.ndarray) and x.ndim > 0)


def _plain(x: Any) -> np.ndarray[Any, Any]:
    if why := hidden_fault(x):
        raise TraceError(why)
    try:
        return np.asarray(x)
    except ValueError as error:
        raise TraceError(f"expected a rectangular array of numbers: {error}") from None


def is_wide(x: Any) -> bool:
    """Whether `x` is a Python int that does not fit in 64 bits."""
    return isinstance(x, int) and not -(2**63) <= x < 2**64


def wide_as_float(x: Any) -> Any:
    """`x` as a float if it is a Python int past 64 bits, and else as it is."""
    try:
        return float(x) if is_wide(x) else x
    except OverflowError:
        raise RangeError(f"a Python int of {x.bit_length()} bits does not fit float64") from None


def beside_floats(operands: Sequence[Any]) -> Sequence[Any]:
    """`operands`, with each Python int past 64 bits as a float if some other operand has floats."""
    if any(map(is_wide, operands)) and any(map(_has_floats, trees.leaves(operands))):
        return tuple(map(wide_as_float, operands))
    return operands


def _has_floats(x: Any) -> bool:
    try:
        return isinstance(x, float | complex) or is_float(as_dtype(getattr(x, "dtype", None)))
    except TypeInferenceError:
        return False


def as_scalar(x: Any) -> Scalar:
    """A traced scalar from a number, a size or a 0-d tensor. Python numbers and sizes are weak."""
    if isinstance(x, Scalar):
        return entering_scalar(x)
    if isinstance(x, Tensor) and not x.shape:
        return entering_scalar(x.at(()))
    if isinstance(x, np.generic | np.ndarray) and not x.shape:
        return entering_scalar(scalar.const(_plain(x), as_dtype(x.dtype)))
    if isinstance(x, bool):
        return scalar.const(x, BOOL)
    if isinstance(x, float | complex):
        dtype = FLOAT64 if isinstance(x, float) else COMPLEX128
        return scalar.with_weak(scalar.const(x, dtype), True)
    if is_wide(x):
        raise RangeError(f"the Python int {x} does not fit in 64 bits")
    if isinstance(x, int):
        return scalar.with_weak(scalar.const(x, INT64 if x < 2**63 else UINT64), True)
    if isinstance(x, Size):
        return scalar.with_weak(scalar.of_size(x), True)
    raise TraceError(hints.refusal(x, "a number or a traced scalar"))


def as_tensor(x: Any) -> Tensor:
    """A tensor from a tensor, an array (which is copied) or a scalar."""
    if isinstance(x, Tensor):
        x.stage.require_numbers()
        return entering(x)
    if is_listed(x):
        array = _plain(x)
        frozen = array.flags.owndata and not array.flags.writeable
        array = np.array(array, as_dtype(array.dtype), order="C", copy=None if frozen else True)
        array.flags.writeable = False
        stage = Constant(array)
        if listener := constant_listener.get(None):
            listener(x, stage)
        return entering(stage.output())
    if not isinstance(x, Scalar | Size | int | float | complex | np.generic | np.ndarray):
        raise TraceError(hints.refusal(x, "a tensor"))
    body = as_scalar(x)
    if body.free:
        raise scalar.not_a_tensor(
            body,
            "a value that depends on an index or a state cannot be used as a tensor; "
            "index the tensors that it meets, and give a reduction a topi.reduce_axis as its axis=",
        )
    return Map.of((), body).output()


def as_coded(x: Any, name: str) -> Tensor:
    """Convert the argument `name` to a tensor. Labels, dates and spans become `Coded` integers."""
    if isinstance(x, Tensor):
        return entering(x)
    is_plain = isinstance(x, Operators | Size | int | float | complex)
    column = None if is_plain else series_of(x)
    try:
        with blaming(name):
            return as_tensor(x if column is None or hidden_fault(x) else np.asarray(x))
    except (TraceError, TypeInferenceError) as error:
        if is_plain or not (found := encoded(x, str(error))):
            raise
        return coded(as_tensor(found[0]), found[1])


def mapped(shape: Shape, element: Callable[[Shape], Scalar]) -> Tensor:
    """Build the tensor of `shape` whose elements are `element(indices)`, on symbolic indices."""
    return Map.of(shape, element(ranges.indices(shape))).output()


@contextmanager
def scope() -> Iterator[int]:
    """Enter one more nested scalar function, and yield the depth that marks its variables."""
    with setting(_depth, _depth.get() + 1):
        yield _depth.get() - 1


def formula_of(read: Scalar) -> Scalar | None:
    """The formula for the element that `read` takes of a map, at polynomial indices, or None."""
    stage, at = read.tensor.stage, scalar.positions(read)
    if at is None or not isinstance(stage, Map):
        return None
    return scalar.substituted([stage.body], dict(zip(ranges.extents_of(stage.shape), at)))[0]


def in_scope() -> bool:
    """Whether a scalar function is being traced."""
    return _depth.get() > 0


def close(results: Sequence[Any], depth: int, what: str, lifts: bool = False) -> tuple[Scalar, ...]:
    """Renumber the variables in `results` from `depth` to 0. Raise if any has another depth.

    With `lifts`, the indices of enclosing computes are allowed too, and stay as they are.
    """
    with blaming(f"{what}'s result"):
        roots = tuple(map(as_scalar, results))
    free = {v for root in roots for v in root.free if not (lifts and isinstance(v, sizes.Atom))}
    if any((v.label if isinstance(v, sizes.Atom) else v).depth != depth for v in free):
        raise TraceError(f"{what} uses an index or a state of another compute, binop or step")
    renamed = {v: sizes.index(v.label.axis) for v in free if isinstance(v, sizes.Atom)}
    if not (depth and free):
        return roots
    return scalar.substituted(roots, renamed, var=lambda x, _: scalar.variable(*x.var[:2], x.dtype))


def checked_shape(shape: Any) -> Shape:
    """Convert `shape` to a tuple of sizes, and require that none is `Any` or negative."""
    dims = as_shape(shape)
    for n in dims:
        if n is ANY:
            raise TypeInferenceError("a stage's sizes come from its inputs, and cannot be Any")
        trace.require(0, "<=", n, "expected a size from {} up, got {}")
    return dims


def checked_size(name: str, value: Any) -> Dim:
    """Convert `value`, the argument called `name`, to a size, and require that it is 0 or more."""
    if not isinstance(value, int | np.integer | Size | str) or isinstance(value, bool):
        raise TypeInferenceError(f"{name}: expected a size, got {hints.no_size(value)}")
    size: Dim = int(value) if isinstance(value, int | np.integer) else as_shape(value)[0]
    trace.require(0, "<=", size, f"{name}: expected {{}} or more, got {{}}")
    return size


def broadcast_shapes(*shapes: Shape) -> Shape:
    """Broadcast `shapes` as NumPy does. Sizes that are not known to be 1 must turn out equal."""
    result: list[Dim] = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for k, n in enumerate(shape, len(result) - len(shape)):
            if sizes.same(result[k], 1):
                result[k] = n
            elif _is_thin(n) != _is_thin(result[k]) and not sizes.same(n, 1):
                thin, result[k] = (n, result[k]) if _is_thin(n) else (result[k], n)
                _require_stretches(thin, result[k], k)
            elif not sizes.same(n, 1):
                if isinstance(n, int) and isinstance(result[k], int) and n != result[k]:
                    listed = " and ".join(map(str, shapes))
                    raise TypeInferenceError(f"shapes {listed} do not broadcast together")
                message = f"sizes {{}} and {{}} on axis {k} do not broadcast together"
                trace.require(result[k], "==", n, message)
                result[k] = min(result[k], n, key=_vagueness)
    return tuple(result)


def _is_thin(n: Dim) -> bool:
    """Whether `n` is at most 1, as the length of `x[:1]` is, and so is read at position 0 alone."""
    if isinstance(n, int):
        return n == 1
    return any(atom.args for monomial in n.terms for atom in monomial) and ranges.nonnegative(1 - n)


def _require_stretches(thin: Dim, n: Dim, axis: int) -> None:
    message = f"a size of 0 does not broadcast to a larger one on axis {axis}"
    trace.require(ranges.minimum(n, 1), "<=", thin, message)


def _vagueness(n: Dim) -> int:
    if isinstance(n, int):
        return 0
    return 1 + any(a.op == "data" or a.label.startswith("?") for a in n.leaves)


def broadcast_read(x: Tensor, positions: Shape) -> Scalar:
    """The element of `x` that broadcasts to `positions`."""
    own = positions[len(positions) - x.ndim :]
    return x.at(tuple(0 if _is_thin(n) else i for i, n in zip(own, x.shape)))


def broadcast_to(x: Any, shape: Any) -> Tensor:
    """`x`, repeated along new leading axes and along axes of length one."""
    tensor, dims = as_tensor(x), checked_shape(shape)
    if sizes.same_shape(tensor.shape, dims):
        return tensor
    if tensor.ndim > len(dims):
        raise TypeInferenceError(f"shape {tensor.shape} does not broadcast to {dims}")
    for k, n in enumerate(tensor.shape, len(dims) - tensor.ndim):
        if _is_thin(n):
            _require_stretches(n, dims[k], k)
        else:
            trace.require(n, "==", dims[k], f"size {{}} does not broadcast to {{}} on axis {k}")
    return mapped(dims, lambda positions: broadcast_read(tensor, positions))


def zeros(shape: Any, dtype: Any = "float64") -> Tensor:
    """A tensor of `shape` that is 0 everywhere."""
    return broadcast_to(scalar.const(0, as_dtype(dtype)), shape)


def _stretched(tensors: list[Tensor]) -> list[Tensor]:
    """Broadcast `tensors` on the axes whose length depends on data, and may turn out to be 1."""
    for axis in range(-max(x.ndim for x in tensors), 0):
        lengths = {x.shape[axis]: None for x in tensors if x.ndim >= -axis}
        others = [n for n in lengths if not _is_thin(n)]
        if len(others) > 1 and any(map(sizes.depends_on_data, others)):
            longest, shortest = (reduce(f, others) for f in (ranges.maximum, ranges.minimum))
            fixed = (n for n in others if isinstance(n, int))
            length = next(fixed, longest * ranges.minimum(shortest, 1))
            tensors = [_repeated(x, axis, length) if x.ndim >= -axis else x for x in tensors]
    return tensors


def _repeated(x: Tensor, axis: int, length: Dim) -> Tensor:
    n, k = x.shape[axis], x.ndim + axis
    if isinstance(n, int):
        return x
    message = f"a size of {{}} on axis {k} and the other operands do not broadcast together"
    trace.require(n, "==", n + (n - 1) * (n - length), message)
    shape = (*x.shape[:k], length, *x.shape[k + 1 :])
    return mapped(shape, lambda at: x.at((*at[:k], at[k] * ranges.minimum(n - 1, 1), *at[k + 1 :])))


def apply(fn: Callable[..., Scalar], operands: Sequence[Any]) -> Any:
    """Call the scalar function `fn` on `operands`, elementwise and broadcast if any is a tensor."""
    values = [as_tensor(x) if is_listed(x) else x for x in beside_floats(operands)]
    shapes = [x.shape for x in values if isinstance(x, Tensor)]
    if not shapes or (not any(shapes) and any(isinstance(x, Scalar) for x in values)):
        return fn(*map(as_scalar, values))
    tensors = _stretched([as_tensor(x) for x in values])
    shape = broadcast_shapes(*(x.shape for x in tensors))
    return mapped(shape, lambda at: fn(*(broadcast_read(x, at) for x in tensors)))
