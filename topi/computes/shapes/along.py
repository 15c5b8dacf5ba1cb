"""Helpers that move elements along one axis. An index or a mask lines up with the leading axes."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from topi.computes.elementwise import maths
from topi.computes.elementwise.maps import broadcast_read, mapped
from topi.computes.shapes.views import expand_dims, reshape
from topi.errors import BoundsError, OpdefError
from topi.ir import Dim, Failure, Map, Scalar, Shape, Tensor, Values, ranges, scalar, sizes
from topi.ir.scalar import ReadMode

T = TypeVar("T", bound=Tensor | Scalar)


def replaced(items: Sequence[Any], axis: int, *new: Any) -> tuple[Any, ...]:
    """Return `items` as a tuple, with the item at position `axis` replaced by the items `new`."""
    return (*items[:axis], *new, *items[axis + 1 :])


def inserted(items: Sequence[Any], axis: int, new: Any) -> tuple[Any, ...]:
    """Return `items` as a tuple, with `new` inserted at position `axis`."""
    return (*items[:axis], new, *items[axis:])


def line(ndim: int, axis: int, length: Dim, element: Callable[[Dim], Scalar]) -> Tensor:
    """A tensor of `element(position)` along `axis`, whose other axes have length 1."""
    return mapped(replaced([1] * ndim, axis, length), lambda at: element(at[axis]))


def positions(ndim: int, axis: int, length: Dim) -> Tensor:
    """A tensor that counts from 0 along `axis`, and whose other axes have length 1."""
    return line(ndim, axis, length, scalar.of_size)


def part(x: Tensor, axis: int, first: Dim, length: Dim, mode: ReadMode = "padded") -> Tensor:
    """Slice `length` elements of `x` along `axis` from `first`. By default zeros pad its ends."""
    shape = replaced(x.shape, axis, length)
    return mapped(shape, lambda at: x.at(replaced(at, axis, first + at[axis]), mode))


def gather(x: Tensor, index: Tensor, axis: int, mode: ReadMode = "unchecked") -> Tensor:
    """The elements of `x` at `index` along `axis`. On the other axes `index` broadcasts."""

    def element(at: Shape) -> Scalar:
        chosen = broadcast_read(index, at[: index.ndim])
        return x.read(replaced([*map(scalar.of_size, at)], axis, chosen), mode)

    return mapped(replaced(x.shape, axis, index.shape[axis]), element)


def choose(mask: Any, yes: Sequence[T], no: Values) -> list[T]:
    """For each pair of tensors or scalars, that of `yes` where `mask` holds, and else of `no`."""
    return [maths.where(trailing(mask, a.ndim), a, b) for a, b in zip(yes, no)]


def flattened(tensors: Sequence[Tensor], ndim: int) -> list[Tensor]:
    """`tensors` with their first `ndim` axes merged into one."""
    return [reshape(x, (sizes.product(x.shape[:ndim]), *x.shape[ndim:])) for x in tensors]


def trailing(x: Tensor, ndim: int) -> Tensor:
    """`x` with axes of length one at its end, up to `ndim`. A 0-d `x` needs none to broadcast."""
    return expand_dims(x, [*range(x.ndim, ndim)]) if 0 < x.ndim < ndim else x


def unbroadcast(x: Tensor, *axes: int) -> Tensor:
    """Cut to length one each axis of `x`, other than `axes`, along which `x` is a broadcast."""
    if type(x.stage) is not Map:
        return x
    body, atoms = x.stage.body, ranges.extents_of(x.shape)
    kept = (k in axes or atom in body.free for k, atom in enumerate(atoms))
    return Map.of(tuple(n if keep else 1 for n, keep in zip(x.shape, kept)), body).output()


def provided(
    condition: Any, value: Any, message: str, error: type[OpdefError] = BoundsError
) -> Any:
    """A copy of `value`, a tensor or a scalar, that raises `error(message)` unless `condition`."""
    failure = Failure.of((1,), scalar.ZERO, message, error).output()

    def checked(holds: Scalar, x: Scalar) -> Any:
        zero = failure.read((scalar.cast(~holds, scalar.ZERO.dtype),), "checked")
        unchanged = maths.bitwise_xor if x.dtype.kind == "b" else maths.subtract
        return unchanged(x, scalar.cast(zero, x.dtype))

    if isinstance(value, Scalar):
        return checked(condition, value)
    return mapped(value.shape, lambda at: checked(broadcast_read(condition, at), value.at(at)))


def bit_length(n: Dim) -> Dim:
    """`int.bit_length` for a size. For a symbolic size past 2**32 it is only an upper bound."""
    if isinstance(n, int):
        return n.bit_length()
    steps = [*((k, 1) for k in range(32)), (32, 30)]
    terms = (bits * sizes.extremum("min", sizes.floordiv(n, 1 << k), 1) for k, bits in steps)
    return sizes.extremum("max", sizes.total(terms), 0)  # One factor, where the sum has many.
