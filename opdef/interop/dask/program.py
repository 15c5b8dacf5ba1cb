"""The stages of one block as plain data, so that a worker needs none of the user's code."""

import hashlib
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

import attrs
import numpy as np

from opdef.runtime.executable import Executable
from topi.ir import scalar
from topi.ir.scalar import Scalar
from topi.ir.tensor import Stage, Tensor
from topi.util import trees
from topi.util.cache import remember
from topi.util.interning import postorder

_executables: dict[str, Executable] = {}


class _Earlier(NamedTuple):
    """A reference, inside a record, to the input or earlier node at position `number`."""

    number: int


def records_of(results: Any, inputs: Sequence[Tensor]) -> list[tuple[Any, ...]]:
    """Serialize the graph from `inputs` to `results`: a (kind, *fields) per node, then the results.

    The list is flat however deep the graph, and its `repr` is the same in every process.
    """
    given = set(inputs)
    numbers = {id(x): k for k, x in enumerate(inputs)}

    def spelled(part: Any) -> Any:
        if isinstance(part, Scalar | Tensor | Stage):
            return _Earlier(numbers[id(part)])
        return tuple(map(spelled, part)) if isinstance(part, tuple | list) else part

    def children(node: Any) -> Iterable[Any]:
        parts = [] if node in given else trees.leaves(_record(node))
        return [x for x in parts if isinstance(x, Scalar | Tensor | Stage)]

    records = []
    for node in postorder(trees.leaves(results), children):
        if node not in given:
            records.append(spelled(_record(node)))
            numbers[id(node)] = len(inputs) + len(records) - 1
    return [*records, ("results", spelled(results))]


def _record(node: Scalar | Tensor | Stage) -> tuple[Any, ...]:
    if isinstance(node, Tensor):
        return "tensor", node.stage, node.slot
    if isinstance(node, Stage):
        return "stage", type(node), *node.fields.values()
    if node.op == "const":
        return "const", node.value.tobytes(), node.dtype
    return "scalar", node.op, node.args, node.dtype, node.payload


def _scalar(op: str, args: tuple[Scalar, ...], dtype: Any, payload: Any) -> Scalar:
    named = {"var": scalar.Var, "read": scalar.Read}.get(op)  # A record holds plain tuples.
    return scalar.node(op, args, dtype, named(*payload) if named else payload)


_MAKERS: dict[str, Any] = {
    "tensor": Stage.output,
    "stage": lambda cls, *fields: cls.of(**dict(zip(attrs.fields_dict(cls), fields))),
    "const": lambda bits, dtype: scalar.const(np.frombuffer(bits, dtype)[0], dtype),
    "scalar": _scalar,
    "results": lambda results: results,
}


def _replay(records: Sequence[tuple[Any, ...]], *inputs: Tensor) -> Any:
    nodes: list[Any] = list(inputs)

    def resolved(part: Any) -> Any:
        if isinstance(part, _Earlier):
            return nodes[part.number]
        return tuple(map(resolved, part)) if isinstance(part, tuple) else part

    for kind, *parts in records:
        nodes.append(_MAKERS[kind](*map(resolved, parts)))
    return nodes[-1]


class BlockProgram:
    """`program(sizes, *blocks)` runs a block's stages. Each process builds them once.

    The first of `inputs` is empty: its shape is 0 and then the `sizes` of the block.
    """

    def __init__(self, name: str, results: Any, inputs: Sequence[Tensor], target: str) -> None:
        self._name, self._target = name, target
        self._records, self._types = records_of(results, inputs), [x.type for x in inputs]
        self._key = hashlib.sha256(repr((name, self._records, self._types)).encode()).hexdigest()

    def __call__(self, sizes: tuple[int, ...], *blocks: Any) -> Any:
        executable = _executables.get(self._key)
        if executable is None:
            names = ["a chunk"] * len(self._types)
            executable = Executable(partial(_replay, self._records), self._name, names, self._types)
            remember(_executables, self._key, executable)
        arrays = [np.empty((0, *sizes), bool), *trees.leaves(blocks)]
        return executable(arrays, None, self._target)
