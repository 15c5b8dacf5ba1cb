"""What a converter is: a function from one ONNX node's inputs and attributes to expressions.

It is called as `convert(node, *inputs, **attributes)`, with the defaults of the node's schema.
Where an opset turned an attribute into an input, one parameter takes either. An attribute that is a
graph comes as a function from its inputs to a list of its outputs.
"""

import inspect
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import attrs

from opdef import ops
from opdef.graph.expr import Call, Expr, const
from opdef.interop.onnx.folding import Folder
from topi.errors import TypeInferenceError
from topi.ir import ANY, is_float

F = TypeVar("F", bound=Callable[..., Any])

# Each operator's converter, and the names of the attributes that the converter takes.
CONVERTERS: dict[str, tuple[Callable[..., Any], set[str]]] = {}


def converts(*names: str, more: Iterable[str] = ()) -> Callable[[F], F]:
    """Register a function as the converter of `names`. `more` lists attributes that `**` takes."""

    def register(convert: F) -> F:
        known = {*inspect.signature(convert).parameters, *more}
        CONVERTERS.update(dict.fromkeys(names, (convert, known)))
        return convert

    return register


def formulas(**converters: Callable[..., Any]) -> None:
    """Register each of `converters` for the ONNX operator that its keyword names."""
    for name, convert in converters.items():
        converts(name)(convert)


@attrs.frozen
class Node:
    """A converter's view of its node. `version` is the opset in which the operator last changed."""

    op_type: str
    version: int
    num_outputs: int
    folder: Folder

    def numbers(self, value: Any, what: str, symbolic: bool = False) -> tuple[Any, ...]:
        """Flatten an attribute or constant input to a tuple. `symbolic` allows named sizes."""
        if isinstance(value, Expr):
            return tuple(self.folder.value(value, what, symbolic).ravel().tolist())
        return () if value is None else value if isinstance(value, tuple) else (value,)

    def number(self, value: Any, what: str, symbolic: bool = False) -> Any:
        found = self.numbers(value, what, symbolic)
        if len(found) != 1:
            raise TypeInferenceError(f"{what}: expected one element, got {len(found)}")
        return found[0]

    def size(self, x: Any, axis: int) -> Any:
        """The length of an axis, as an int or a named size."""
        n = x.shape[axis]
        return self.number(ops.shape_of(x)[axis], "the input's shape") if n is ANY else n

    def provided(self, x: Any, holds: Any, message: str, error: type = TypeInferenceError) -> Any:
        """Return `x`, and raise unless all of `holds` is true: now if known, else in each run."""
        known = self.folder.partial(holds)
        if known is None or known.dtype == object:
            return ops.require(x, holds, f"{self.op_type}: {message}")
        if not known.all():
            raise error(message)
        return x

    def sequence_lens(self, lengths: Any, x: Any, axis: int) -> Any:
        """Return `lengths`, checked to lie from 0 to the length of `x` along `axis`."""
        holds = (lengths >= 0) & (lengths <= ops.shape_of(x)[axis])
        return self.provided(lengths, holds, "sequence_lens: expected 0 up to the number of steps")


def full(shape: Any, value: Any, dtype: Any = None) -> Any:
    return ops.broadcast_to(const(value, dtype), shape)


def arange(*bounds: Any) -> Any:
    """`numpy.arange` as an expression. Its bounds may be named sizes."""
    return Call(ops.arange, [], ops.arange.attrs(*bounds))  # type: ignore[misc]


def along(vector: Any, axis: int, ndim: int) -> Any:
    """Reshape `vector` so that it broadcasts along `axis` of a tensor of rank `ndim`."""
    after = tuple(range(1, ndim - axis % ndim))
    return ops.expand_dims(vector, after) if after else vector


def cast(x: Any, dtype: Any) -> Any:
    return x if x.dtype == dtype else ops.cast(x, dtype)


def widened(x: Any) -> Any:
    """Cast 16-bit floats to float32, so that a long formula rounds less. Return others as is."""
    return cast(x, "float32") if x.dtype.name in ("float16", "bfloat16") else x


def floating(x: Any) -> Any:
    """Cast integers to float64 and 16-bit floats to float32, so that a formula cannot wrap."""
    return widened(x) if is_float(x.dtype) else cast(x, "float64")
