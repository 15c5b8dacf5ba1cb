"""Expressions and functions: a graph's nodes, with the operators and methods that users call."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from operator import attrgetter, is_
from types import FrameType
from typing import Any

import attrs
import numpy as np

from opdef.arrays import host_array, literal_as
from opdef.conversions import map_sizes, strong
from opdef.definition import IncompleteType, agree, built_in, fields_of, unknowns
from opdef.graph import indexing
from opdef.graph import nodes as graph
from opdef.graph.infer import named_sizes, type_of
from opdef.graph.nodes import FunctionNode, Node, nodes
from topi.computes.elementwise.maps import is_wide, wide_as_float
from topi.errors import ArgumentError, TraceError, TypeInferenceError
from topi.ir import ANY, ArrayMethods, Atom, Dim, Size, TensorType, TupleType, ranges, sizes
from topi.ir.callers import held
from topi.ir.dtypes import ALL_NAMES, WEAK, as_dtype, is_float
from topi.util import trees

_VIEWS = ("getitem", "reshape", "transpose")  # The operators behind the methods of `Expr`.


class Expr(Node, ArrayMethods):
    """A node of a graph. Python's operators and indexing make further nodes."""

    def _apply(self, name: str, *operands: Any, **options: Any) -> Any:
        if name == "reshape" and operands[1] is getattr(self.known_type, "shape", None):
            return self  # Any other shape could not tell several sizes of `Any` apart.
        return built_in(name)(*operands, **options)

    __hash__ = object.__hash__  # A user's pass keeps nodes in dicts.

    def __bool__(self) -> bool:
        way = "use opdef.cond or opdef.where for `if`, and opdef.while_loop for `while`"
        raise TraceError(f"an expression has no value, so Python cannot branch on it: {way}")

    def _is_shared(self, frame: FrameType) -> bool:
        """Whether the Python `frame` holds a node that NumPy would make a view of the same data."""
        return any(x is not self and _viewed(x) is _viewed(self) for x in held(frame, Expr))

    def __str__(self) -> str:
        from opdef.graph.text.printer import to_text

        return to_text(self)

    def __getitem__(self, key: Any) -> Expr:
        text, indices = indexing.encode(key)
        if indices or not isinstance(key, int | np.integer | slice):
            call: Expr = built_in("getitem")(self, tuple(indices) or None, key=text)
            return call
        return Item(self, text)

    def _updated(self, key: Any, values: Any, operation: str | None, mode: str) -> Any:
        text, indices = indexing.encode(key)
        return built_in("setitem")(self, values, tuple(indices) or None, text, operation, mode)

    def __iter__(self) -> Iterator[Expr]:
        type_ = self.checked_type
        count = len(type_.fields) if isinstance(type_, TupleType) else (*type_.shape, None)[0]
        if not isinstance(count, int):
            raise TypeInferenceError(f"cannot unpack a {type_}: its length is not known")
        return (self[k] for k in range(count))

    checked_type: Any = property(type_of, doc="The type of this expression.")
    shape: Any = property(attrgetter("checked_type.shape"))
    dtype: Any = property(attrgetter("checked_type.dtype"))
    ndim: Any = property(attrgetter("checked_type.ndim"))


class Var(graph.VarNode, Expr):
    """A parameter of a `Function`. `var` makes one."""


class Const(graph.ConstNode, Expr):
    """A constant array or number in a graph. `const` makes one."""


class Call(graph.CallNode, Expr):
    """A call of the operator `op` on `args`, with `attrs`."""


class Item(graph.ItemNode, Expr):
    """A field of a tuple, or a slice of a tensor."""


class Tuple(graph.TupleNode, Expr):
    """A tuple of expressions, which is itself an expression."""

    def __getitem__(self, key: Any) -> Expr:
        return as_expr(indexing.of_tuple(self.operands, key))

    def __iter__(self) -> Iterator[Expr]:
        return iter(self.operands)


class Function(FunctionNode):
    """`body`, an expression or a tuple of them, as a function of the variables `params`.

    A `ret_type` is unified with the body's type, and so can settle types that are still unknown.
    """

    def __init__(self, params: Sequence[Var], body: Any, ret_type: Any = None) -> None:
        if not isinstance(params, tuple | list) or not all(isinstance(x, Var) for x in params):
            raise ArgumentError(f"Function: params: expected a list of variables, got {params!r}")
        self.params, self.body, self.ret_type = tuple(params), as_expr(body), ret_type
        declared = set(self.params)
        if len(declared) < len(self.params):
            raise ArgumentError("Function: params: a variable is listed twice")
        for x in graph.variables(self.body):
            if x not in declared:
                raise ArgumentError(f"Function: the body uses {x.name!r}, which is not in params")

    def __call__(self, *args: Any) -> Expr:
        """The body, with `args` in the place of the parameters: the function inlined."""
        if len(args) != len(self.params):
            expected = f"{len(self.params)} inputs ({', '.join(x.name for x in self.params)})"
            raise ArgumentError(f"Function: expected {expected}, got {len(args)}")
        if args and not has_expressions(args):
            raise ArgumentError("Function: expected expressions; opdef.build runs it on arrays")
        given = [as_expr(x) for x in args]
        for k, (param, x) in enumerate(zip(self.params, args)):
            if type(x) in WEAK and isinstance(param.type, TensorType):
                dtype = param.type.dtype
                number = x if is_wide(x) else literal_as(x, dtype, f"Function: {param.name}")
                given[k] = given[k] if param.type.weak else const(number, dtype)
        bound = _bound_sizes(self.params, given)
        return _substituted(self.body, dict(zip(self.params, given)), bound)

    def __str__(self) -> str:
        """The text form, which `opdef.parse` reads."""
        from opdef.graph.text.printer import to_text

        return to_text(self)

    def graphviz(self) -> str:
        """Graphviz text that draws each node with its type."""
        from opdef.graph.drawing import draw_function

        return draw_function(self)


def _bound_sizes(params: Sequence[Var], args: Sequence[Expr]) -> dict[Atom, Dim]:
    """Map each size that `params` name to its value in `args`. Raise if an arg's type is wrong."""
    known = [(x, arg) for x, arg in zip(params, args) if not any(unknowns(x.type))]
    typed = [(param, type_of(arg)) for param, arg in known if arg.closed]
    bound = named_sizes([param.type for param, _ in typed], [given for _, given in typed])

    def expected(n: Any) -> Any:
        return ranges.substitute(n, bound) if sizes.leaves(n) <= bound.keys() else ANY

    for param, given in typed:
        wanted = map_sizes(param.type, lambda n: n if n is ANY else expected(n))
        if not agree(strong(wanted), strong(given)):
            raise TypeInferenceError(f"Function: {param.name}: expected {wanted}, got {given}")
    return bound


def _viewed(x: Expr) -> Expr:
    """Return the node that `x` is a slice or other NumPy-style view of, or else `x` itself."""
    while (isinstance(x, Item) and not isinstance(x.value.checked_type, TupleType)) or (
        isinstance(x, Call) and x.op in map(built_in, _VIEWS) and len(x.operands) == 1
    ):
        x = x.operands[0]
    return x


def rebuilt(node: Any, new: Mapping[Node, Expr], bound: Mapping[Atom, Dim] = {}) -> Expr:
    """Copy `node` with its operands mapped by `new`, and `bound` sizes. Reuse it if unchanged."""
    options = getattr(node, "attrs", None)
    new_options = resized(options, bound)
    if new_options is options and all(new[x] is x for x in node.operands):
        return as_expr(node)
    if isinstance(node, Call):
        args = [None if x is None else new[x] for x in node.args]
        return Call(node.op, args, new_options, node.location)
    if isinstance(node, Tuple):
        return Tuple(new[x] for x in node.operands)
    if isinstance(value := new[node.value], Tuple):
        return value[indexing.decode(node.key)[0]]
    return Item(value, node.key, node.location)


def _substituted(body: Expr, new: dict[Node, Expr], bound: Mapping[Atom, Dim]) -> Expr:
    """Rebuild `body` with variables replaced through `new`, and with the `bound` sizes."""
    for node in nodes(body):
        if node not in new:
            new[node] = rebuilt(node, new, bound)
    return new[body]


def resized(value: Any, bound: Mapping[Atom, Dim]) -> Any:
    """Substitute the `bound` sizes in a call's attrs, or in any part. Reuse what is unchanged."""
    if not bound:
        return value
    if isinstance(value, Size):
        new = ranges.substitute(value, bound)
        return value if sizes.same(new, value) else new
    if isinstance(value, Function):
        body = _substituted(value.body, {x: x for x in value.params}, bound)
        return value if body is value.body else Function(value.params, body)
    if type(value) in (tuple, list):
        items = [resized(x, bound) for x in value]
        return value if all(map(is_, items, value)) else type(value)(items)
    fields = fields_of(type(value)) if attrs.has(type(value)) else ()
    old = {field.alias: getattr(value, field.name) for field in fields}
    changes = {name: y for name, x in old.items() if (y := resized(x, bound)) is not x}
    return attrs.evolve(value, **changes) if changes else value


def var(name: str, shape: Any = None, dtype: Any = None) -> Var:
    """A variable: `var(name, shape, dtype)` or `var(name, type)`. The default dtype is float32.

    `var(name, dtype)` is a scalar. With a name alone, its type is left for the relations to find.
    """
    if not isinstance(name, str):
        raise ArgumentError(f"var: name: expected a string, got {name!r}")
    if isinstance(shape, TensorType | TupleType | IncompleteType) and dtype is None:
        return Var(name, shape)
    if shape is None and dtype is None:
        return Var(name, IncompleteType())
    if dtype is None and (isinstance(shape, type | np.dtype) or str(shape) in ALL_NAMES):
        shape, dtype = (), shape
    return Var(name, TensorType(shape, "float32" if dtype is None else dtype))


def const(value: Any, dtype: Any = None) -> Const:
    """A constant that holds a copy of `value`. A Python number with no `dtype` stays weak."""
    if is_wide(value) and dtype is not None and is_float(as_dtype(dtype)):
        value = wide_as_float(value)
    array = np.array(host_array(value, "const", dtype), order="C")
    array.flags.writeable = False
    return Const(array, dtype is None and type(value) in WEAK)


def has_expressions(args: Sequence[Any]) -> bool:
    return any(isinstance(x, Expr) for x in trees.leaves(args))


def as_expr(value: Any) -> Expr:
    """Convert an expression, a tuple of expressions, an array or a number to an expression."""
    if isinstance(value, Expr):
        return value
    holds_nodes = isinstance(value, list) and any(isinstance(x, Expr) for x in value)
    return Tuple(map(as_expr, value)) if isinstance(value, tuple) or holds_nodes else const(value)
