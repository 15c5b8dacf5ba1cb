"""Works out the axes and shapes that ONNX passes as tensors, so that they can be attrs."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from opdef.api.module import build
from opdef.definition.registry import built_in, is_built_in
from opdef.graph import indexing
from opdef.graph.expr import Call, Const, Expr, Function, Item, Tuple, Var
from opdef.graph.nodes import nodes
from opdef.ops import shape_of
from topi.errors import TypeInferenceError, UnsupportedError
from topi.ir import ANY, INT64, Requirement, Size, ranges
from topi.util import postorder, trees

Array = np.ndarray[Any, Any]
_COUNTING = ("int32", "int64", "bool")  # The dtypes in which arithmetic on sizes is followed.


class NotConstant(UnsupportedError):
    """A value that the import needs, such as an axis, depends on the inputs of a run."""


class Lost(Exception):
    """A node needs an operator or a value that is missing, and that has been reported already."""


class StandIn(Var):
    """The output of a node that could not be converted. It lets later nodes be checked too."""


class LoopVar(Var):
    """A loop's state or element, within one step."""


class Folder:
    """Evaluates expressions of constants and shapes at import. Elements may be named sizes.

    Given one run's `arrays`, it can evaluate anything, and notes in `used` the inputs that it read.
    """

    def __init__(self, arrays: Mapping[str, Array] | None) -> None:
        self._arrays = arrays
        self._known: dict[Expr, Any] = {}  # None where nothing is known.
        self.used: set[str] = set()

    def partial(self, root: Expr) -> Array | None:
        """Evaluate `root` without input values, or return None. Unknown elements are `ANY`."""

        def needs(node: Expr) -> tuple[Expr, ...]:
            settled = node in self._known or (isinstance(node, Call) and node.op is shape_of)
            return () if settled else node.operands

        for node in postorder([root], needs):
            if node not in self._known:
                self._known[node] = self._step(node)
        value: Array | None = self._known[root]
        return value

    def value(self, root: Expr, what: str, symbolic: bool) -> Array:
        """Evaluate `root` to numbers, or also sizes if `symbolic`. `what` names it in errors."""
        value = self.partial(root)
        if value is not None and value.dtype != object:
            return value
        if value is not None and symbolic and not any(n is ANY for n in value.flat):
            return value
        params = [node for node in nodes(root) if isinstance(node, Var)]
        if any(isinstance(x, StandIn) for x in params):
            raise Lost
        if any(isinstance(x, LoopVar) for x in params):
            raise UnsupportedError(f"{what} changing from step to step of a loop")
        if self._arrays is None:
            names = ", ".join(repr(x.name) for x in params) or "shapes"
            raise NotConstant(f"{what} is not a constant, but depends on the input {names}")
        self.used.update(x.name for x in params)
        run = build(Function(params, root), "generic")
        return np.asarray(run(*(self._arrays[x.name] for x in params)))

    def _step(self, node: Expr) -> Any:
        if isinstance(node, Const):
            return node.value
        if isinstance(node, Call) and node.op is shape_of:
            return _settled(node.operands[0].shape, INT64)
        operands = [self._known[x] for x in node.operands]
        if isinstance(node, Var) or any(x is None for x in operands):
            return None
        if isinstance(node, Tuple):
            return tuple(operands)
        if isinstance(node, Item):
            chosen = operands[0][indexing.decode(node.key)[0]]
            return _settled(chosen, node.dtype)
        assert isinstance(node, Call)
        args = [None if x is None else self._argument(x) for x in node.args]
        if all(x.dtype != object for x in trees.leaves(tuple(operands))):
            with suppress(TypeInferenceError):  # An attr names a size, whose value only a run has.
                return node.op._executable(node.attrs)(args, None, "generic")
        elif is_built_in(node.op) and node.op.name in _ON_SIZES and node.dtype.name in _COUNTING:
            with suppress(TypeError, IndexError):  # A size stands as an index.
                return _settled(_ON_SIZES[node.op.name](node.attrs, *args), node.dtype)
        return None

    def _argument(self, node: Expr) -> Any:
        weak = isinstance(node, Const) and node.type.weak
        return self._known[node].item() if weak else self._known[node]


def _settled(values: Any, dtype: Any) -> Array:
    """Convert `values` to an array of `dtype`, or of objects if any is a named or unknown size."""
    if isinstance(values, np.ndarray | np.generic) and values.dtype != object:
        return np.asarray(values)
    array = _objects(values)
    is_symbolic = any(n is ANY or isinstance(n, Size) for n in array.flat)
    return array if is_symbolic else array.astype(dtype)


def _objects(values: Any) -> Array:
    if isinstance(values, np.ndarray | np.generic):
        return np.array(values, object)
    # `np.array` would ask each size for its data.
    if isinstance(values, list | tuple):
        return np.fromiter(values, object)
    return np.fromiter([values], object).reshape(())


def _each(fn: Callable[..., Any]) -> Callable[..., Any]:
    def rule(attrs: Any, *operands: Any) -> Array:
        together: Any = np.broadcast(*map(_objects, operands))
        results = [ANY if any(n is ANY for n in each) else fn(*each) for each in together]
        return _objects(results).reshape(together.shape)

    return rule


def _decided(a: Any, relation: Any, b: Any) -> Any:
    verdict = Requirement(a, relation, b, "").decide()
    return ANY if verdict is None else verdict


def _fmod(a: Any, b: Any) -> Any:
    return a % b if ranges.nonnegative(a) and ranges.nonnegative(b - 1) else ANY


def _cast(attrs: Any, x: Array) -> Any:
    return _each(lambda n: _decided(n, "!=", 0))(attrs, x) if attrs.dtype == bool else x


def _where(attrs: Any, condition: Array, a: Any, b: Any) -> Any:
    return np.where(_settled(condition, bool).astype(bool, casting="no"), _objects(a), _objects(b))


# The NumPy references of these operators work on arrays of sizes too.
_PLAIN = "prod take getitem concatenate reshape broadcast_to expand_dims squeeze"
# How operators act on arrays of sizes. A rule gets the attrs, then the inputs.
_ON_SIZES: dict[str, Callable[..., Any]] = {
    **{name: built_in(name).reference for name in _PLAIN.split()},
    "add": _each(lambda a, b: a + b),
    "subtract": _each(lambda a, b: a - b),
    "multiply": _each(lambda a, b: a * b),
    "negative": _each(lambda a: -a),
    "floor_divide": _each(lambda a, b: a // b if b != 0 else 0),
    "remainder": _each(lambda a, b: a % b if b != 0 else 0),
    "fmod": _each(_fmod),
    "abs": _each(lambda a: ranges.maximum(a, -a)),
    "maximum": _each(ranges.maximum),
    "minimum": _each(ranges.minimum),
    "equal": _each(lambda a, b: _decided(a, "==", b)),
    "less": _each(lambda a, b: _decided(a + 1, "<=", b)),
    "greater": _each(lambda a, b: _decided(b + 1, "<=", a)),
    "where": _where,
    "cast": _cast,
}
