"""The nodes of a graph, as data. They are immutable, and equal only to themselves.

Inference and printing read these. What users hold are the subclasses in `expr`.
"""

import itertools
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import attrs
import numpy as np

from opdef.definition import Declaration, built_in, unknowns
from topi.errors import OWN_PACKAGES
from topi.ir import TensorType
from topi.util.interning import postorder

_serials = itertools.count()


class Location(NamedTuple):
    """Where a node was made. `source` is that line, if it came from text and not from Python."""

    path: str
    line: int
    source: str = ""


class Node:
    """A graph node. It is `closed` if all its variables are typed, so its type can be cached."""

    def __init__(self, operands: Iterable[Any]) -> None:
        self.operands, self.serial = tuple(operands), next(_serials)  # Later nodes count higher.
        self.closed: bool = all(x.closed for x in self.operands)
        self.known_type: Any = None
        self.requirements: Sequence[Any] = ()  # Of named sizes, by the latest inference.


class VarNode(Node):
    """A function's parameter."""

    def __init__(self, name: str, type: Any) -> None:
        super().__init__(())
        self.name, self.type = name, type
        self.closed = not any(unknowns(type))

    def __repr__(self) -> str:
        return f"<var {self.name}: {self.type}>"


class ConstNode(Node):
    """A read-only array. A `weak` one stands for a Python number, and takes the dtype it meets."""

    def __init__(self, value: np.ndarray[Any, Any], weak: bool = False) -> None:
        super().__init__(())
        self.value = value
        self.type = TensorType(value.shape, value.dtype, weak=weak)

    def __repr__(self) -> str:
        return f"<const {self.type}>"


class CallNode(Node):
    """A call of `op` on `args`, with None for an input left out. `location` is the user's line."""

    def __init__(
        self, op: Declaration, args: Sequence[Any], attrs: Any, location: Location | None = None
    ) -> None:
        super().__init__(x for x in args if x is not None)
        self.op: Any = op  # An `Op`.
        self.args, self.attrs = tuple(args), attrs
        self.location = location or _users_line()

    def __repr__(self) -> str:
        return f"<call of {self.op.name}>"


@attrs.frozen
class Transform:
    """The attrs of a call such as `grad(*functions, **options)(*inputs)`. Its one arg is a tuple.

    Each function is a `FunctionNode`, or a Python function that works on tensors alone.
    """

    functions: tuple[Any, ...]
    options: tuple[tuple[str, Any], ...]


class TupleNode(Node):
    """A tuple whose fields are the `operands`."""

    def __repr__(self) -> str:
        return f"<tuple of {len(self.operands)}>"


class ItemNode(CallNode):
    """`value[key]`, of a tuple or a tensor. `key` is the text of an int or a slice."""

    def __init__(self, value: Any, key: str, location: Location | None = None) -> None:
        op = built_in("getitem")
        super().__init__(op, [value, None], op.attrs(key), location)
        self.value, self.key = value, key


def _users_line() -> Location:
    frame = sys._getframe(1)
    while frame.f_back and str(frame.f_globals.get("__name__")).split(".")[0] in OWN_PACKAGES:
        frame = frame.f_back
    return Location(frame.f_code.co_filename, frame.f_lineno)


class FunctionNode:
    """`body` as a function of `params`. `ret_type` is the type that it must have, or None."""

    params: tuple[Any, ...]
    body: Any
    ret_type: Any

    def __reduce__(self) -> tuple[Any, ...]:
        # With the nodes first, each after its operands, no depth of graph makes pickle recurse.
        return _unpickled, (type(self), [*nodes(self.body)], self.params, self.body, self.ret_type)


def _unpickled(cls: type, _: Any, *parts: Any) -> Any:
    return cls(*parts)


def nodes(graph: Node | FunctionNode) -> Iterator[Node]:
    """Each node that `graph` needs, once, after its operands. A function's parameters are first."""
    roots = [graph] if isinstance(graph, Node) else [*graph.params, graph.body]
    return postorder(roots, lambda node: node.operands)


def variables(root: Node) -> list[Any]:
    """The variables that `root` needs, in the order of their first use."""
    return [x for x in nodes(root) if isinstance(x, VarNode)]


def dependents(root: Node, sources: Iterable[Node]) -> dict[Node, None]:
    """Those of `nodes(root)` that are among `sources`, or that depend on any of them."""
    sources, found = set(sources), dict[Node, None]()
    for node in nodes(root):
        if node in sources or any(x in found for x in node.operands):
            found[node] = None
    return found
