"""The nodes of a graph. They are immutable, and equal only to themselves."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from opdef import indexing
from opdef.registry import get_op
from opdef.runtime.arrays import host_array
from opdef.solver import IncompleteType, unknowns
from topi.dtypes import as_dtype, is_float
from topi.errors import ArgumentError, TypeInferenceError
from topi.interning import postorder
from topi.maps import is_wide, wide_as_float
from topi.operators import Operators
from topi.types import TensorType, TupleType

if TYPE_CHECKING:
    from opdef.op import Op

_OWN_PACKAGES = ("opdef", "topi")


class Location(NamedTuple):
    """Where a node was made. `source` is that line, if it came from text and not from Python."""

    path: str
    line: int
    source: str = ""


class Expr(Operators):
    """A node. Python's operators and indexing make further nodes.

    `closed` says that every variable below has a full type, so that `known_type` can be kept.
    """

    def __init__(self, operands: Iterable[Expr]) -> None:
        self.operands = tuple(operands)
        self.closed: bool = all(x.closed for x in self.operands)
        self.known_type: Any = None
        self.requirements: Sequence[Any] = ()  # Of named sizes, by the latest inference.

    def _apply(self, name: str, *operands: Any) -> Any:
        return get_op(name)(*operands)

    def __str__(self) -> str:
        from opdef.text.printer import to_text  # It builds on this module.

        return to_text(self)

    def __matmul__(self, other: Any) -> Any:
        return self._apply("matmul", self, other)

    def __rmatmul__(self, other: Any) -> Any:
        return self._apply("matmul", other, self)

    def __getitem__(self, key: Any) -> Expr:
        text, indices = indexing.encode(key)
        if indices or not isinstance(key, int | np.integer | slice):
            call: Expr = get_op("getitem")(self, tuple(indices) or None, key=text)
            return call
        return Item(self, text)

    def __iter__(self) -> Iterator[Expr]:
        type_ = self.checked_type
        count = len(type_.fields) if isinstance(type_, TupleType) else (*type_.shape, None)[0]
        if not isinstance(count, int):
            raise TypeInferenceError(f"cannot unpack a {type_}: its length is not known")
        return (self[k] for k in range(count))

    @property
    def checked_type(self) -> Any:
        """The type of this expression."""
        from opdef.graph.infer import type_of  # It builds on this module.

        return type_of(self)

    @property
    def shape(self) -> Any:
        return self.checked_type.shape

    @property
    def dtype(self) -> Any:
        return self.checked_type.dtype

    @property
    def ndim(self) -> Any:
        return self.checked_type.ndim

    @property
    def T(self) -> Any:
        return self.transpose()

    def astype(self, dtype: Any) -> Any:
        return self._apply("cast", self, dtype)

    def reshape(self, *shape: Any) -> Any:
        return self._apply("reshape", self, shape[0] if len(shape) == 1 else shape)

    def transpose(self, *axes: Any) -> Any:
        return self._apply("transpose", self, axes[0] if len(axes) == 1 else axes or None)


class Var(Expr):
    """A function's parameter."""

    def __init__(self, name: str, type: Any) -> None:
        super().__init__(())
        self.name, self.type = name, type
        self.closed = not any(unknowns(type))

    def __repr__(self) -> str:
        return f"<var {self.name}: {self.type}>"


class Constant(Expr):
    """A read-only array. A `weak` one stands for a Python number, and takes the dtype it meets."""

    def __init__(self, value: np.ndarray[Any, Any], weak: bool = False) -> None:
        super().__init__(())
        self.value = value
        self.type = TensorType(value.shape, value.dtype, weak=weak)

    def __repr__(self) -> str:
        return f"<const {self.type}>"


class Call(Expr):
    """`op` of `args`, with None for an optional input left out. `location` is the user's line."""

    def __init__(
        self, op: Op, args: Sequence[Expr | None], attrs: Any, location: Location | None = None
    ) -> None:
        super().__init__(x for x in args if x is not None)
        self.op, self.args, self.attrs = op, tuple(args), attrs
        self.location = location or _users_line()

    def __repr__(self) -> str:
        return f"<call of {self.op.name}>"


class Tuple(Expr):
    """Its `operands`, as one value."""

    def __getitem__(self, key: Any) -> Expr:
        if isinstance(key, int | np.integer | slice):
            chosen: Expr | tuple[Expr, ...] = indexing.of_tuple(self.operands, key)
            return as_expr(chosen) if isinstance(chosen, Expr) else Tuple(chosen)
        return super().__getitem__(key)

    def __iter__(self) -> Iterator[Expr]:
        return iter(self.operands)

    def __repr__(self) -> str:
        return f"<tuple of {len(self.operands)}>"


class Item(Expr):
    """`value[key]`, for the text of one int or slice. Its type tells a tuple from a tensor."""

    def __init__(self, value: Expr, key: str, location: Location | None = None) -> None:
        super().__init__([value])
        self.value, self.key = value, key
        self.location = location or _users_line()

    def __repr__(self) -> str:
        return f"<item [{self.key}]>"


def _users_line() -> Location:
    frame = sys._getframe(1)
    while frame.f_back and str(frame.f_globals.get("__name__")).split(".")[0] in _OWN_PACKAGES:
        frame = frame.f_back
    return Location(frame.f_code.co_filename, frame.f_lineno)


class Function:
    """`body`, an expression or a tuple of them, as a function of the variables `params`.

    A `ret_type` is unified with the body's, and so can settle what is left open.
    """

    def __init__(self, params: Sequence[Var], body: Any, ret_type: Any = None) -> None:
        if not isinstance(params, tuple | list) or not all(isinstance(x, Var) for x in params):
            raise ArgumentError(f"Function: params: expected a list of variables, got {params!r}")
        self.params, self.body, self.ret_type = tuple(params), as_expr(body), ret_type
        declared = set(self.params)
        if len(declared) < len(self.params):
            raise ArgumentError("Function: params: a variable is listed twice")
        for node in nodes(self.body):
            if isinstance(node, Var) and node not in declared:
                raise ArgumentError(
                    f"Function: the body uses {node.name!r}, which is not in params"
                )

    def __str__(self) -> str:
        """The text form, which `opdef.parse` reads."""
        from opdef.text.printer import to_text  # It builds on this module.

        return to_text(self)

    def graphviz(self) -> str:
        """Graphviz text that draws each node with its type."""
        from opdef.text.drawing import draw_function  # It builds on this module.

        return draw_function(self)


def nodes(root: Expr) -> Iterator[Expr]:
    """Each node that `root` needs, once, after its operands."""
    return postorder([root], lambda node: node.operands)


def var(name: str, shape: Any = None, dtype: Any = None) -> Var:
    """A variable: `var(name, shape, dtype)` or `var(name, type)`. The default dtype is float32.

    With a name alone, its type is left for the relations to find.
    """
    if not isinstance(name, str):
        raise ArgumentError(f"var: name: expected a string, got {name!r}")
    if isinstance(shape, TensorType | TupleType | IncompleteType) and dtype is None:
        return Var(name, shape)
    if shape is None and dtype is None:
        return Var(name, IncompleteType())
    return Var(name, TensorType(shape, "float32" if dtype is None else dtype))


def const(value: Any, dtype: Any = None) -> Constant:
    """A copy of an array. A Python number with no `dtype` stays weak."""
    if is_wide(value) and dtype is not None and is_float(as_dtype(dtype)):
        value = wide_as_float(value)
    array = np.array(host_array(value, "const", dtype), order="C")
    array.flags.writeable = False
    return Constant(array, dtype is None and type(value) in (int, float))


def as_expr(value: Any) -> Expr:
    """An expression from one, from a tuple of them, or from what `const` takes."""
    if isinstance(value, Expr):
        return value
    holds_nodes = isinstance(value, list) and any(isinstance(x, Expr) for x in value)
    return Tuple(map(as_expr, value)) if isinstance(value, tuple) or holds_nodes else const(value)
