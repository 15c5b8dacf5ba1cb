"""The types of tensors and of tuples of them."""

from collections.abc import Iterable, Iterator
from typing import Any

import attrs
import numpy as np

from topi.errors import AxisError, TypeInferenceError
from topi.ir import hints, sizes
from topi.ir.dtypes import DType, as_dtype
from topi.ir.sizes import Shape, Size

MAX_RANK = 64


class AnySize:
    """A size of which nothing is known. Arithmetic on it gives itself."""

    def _absorb(self, *_: object) -> "AnySize":
        return self

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = _absorb
    __floordiv__ = __rfloordiv__ = __mod__ = __rmod__ = __call__ = _absorb
    __array_ufunc__ = None

    def _undecided(self, other: object) -> Any:
        """Answer `<` and the like with a traced condition, as a named size would."""
        return sizes.size("?") < sizes.size("??")

    __lt__ = __le__ = __gt__ = __ge__ = _undecided

    def __eq__(self, other: object) -> bool:
        sizes.doubt(self, other)
        return other is self

    __hash__ = object.__hash__

    def __repr__(self) -> str:
        return "?"

    def __reduce__(self) -> str:
        return "ANY"


ANY = AnySize()


def as_size(value: Any) -> Any:
    """Check `value` and return it as an int, a `Size` or `ANY`. A string becomes a named size."""
    if isinstance(value, str):
        return sizes.size(value)
    if isinstance(value, Size | AnySize):
        return value
    if isinstance(value, int | np.integer) and not isinstance(value, bool) and value >= 0:
        return int(value)
    raise TypeInferenceError(
        f"expected a size (an int from 0 up, a name or opdef.Any), got {hints.no_size(value)}"
    )


def as_shape(value: Any) -> tuple[Any, ...]:
    if isinstance(value, str) or not hasattr(value, "__iter__"):
        value = (value,)
    shape = tuple([n if type(n) is int and n >= 0 else as_size(n) for n in value])
    if len(shape) > MAX_RANK:
        raise TypeInferenceError(f"expected at most {MAX_RANK} axes, got {len(shape)}")
    return shape


def as_axis(axis: Any, ndim: int) -> int:
    """Check that `axis` is valid for rank `ndim`, and return it as a non-negative int."""
    if not isinstance(axis, int | np.integer) or isinstance(axis, bool):
        raise TypeInferenceError(f"axis: expected an int, got {axis!r}")
    if not -ndim <= axis < ndim:
        expected = f"{-ndim} to {ndim - 1}" if ndim else "none"
        raise AxisError(f"axis {axis} is out of range for rank {ndim}: expected {expected}")
    return int(axis) % ndim


def as_axes(axis: Any, ndim: int) -> tuple[int, ...]:
    """Distinct axes from None (all), one axis or several."""
    if axis is None:
        return tuple(range(ndim))
    axes = tuple(as_axis(k, ndim) for k in (axis if isinstance(axis, tuple | list) else [axis]))
    if len(set(axes)) < len(axes):
        raise AxisError(f"axis: expected distinct axes, got {axis}")
    return axes


def _shape_key(shape: Shape) -> tuple[Any, ...]:
    return tuple(frozenset(n.terms.items()) if isinstance(n, Size) else n for n in shape)


@attrs.frozen(repr=False)
class TensorType:
    """A shape and a dtype. `weak` marks a Python scalar, which takes the dtype that it meets.

    With a `coding`, the integers stand for labels, dates or spans of time.
    """

    shape: tuple[Any, ...] = attrs.field(converter=as_shape, eq=_shape_key)
    dtype: DType = attrs.field(converter=as_dtype)
    weak: bool = attrs.field(default=False, kw_only=True)
    coding: Any = attrs.field(default=None, kw_only=True)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __repr__(self) -> str:
        return f"Tensor[{self.shape}, {'weak ' * self.weak}{self.dtype}]"


def as_fields(fields: Iterable[Any]) -> tuple[Any, ...]:
    # With `tuple` as a converter, attrs spends milliseconds of every import on its signature.
    return tuple(fields)


@attrs.frozen(repr=False)
class TupleType:
    """The type of a tuple: `fields` has the type of each item."""

    fields: tuple[Any, ...] = attrs.field(converter=as_fields)

    def __repr__(self) -> str:
        return repr(self.fields)


def tensor_types(type_: Any) -> Iterator[TensorType]:
    """The tensor types in `type_`, from left to right."""
    if isinstance(type_, TupleType):
        for field in type_.fields:
            yield from tensor_types(field)
    elif type_ is not None:
        yield type_
