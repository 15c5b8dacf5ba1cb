"""The stages of one block as a pickle, so that a worker needs none of the user's code."""

import io
import pickle
from collections.abc import Hashable, Sequence
from functools import partial
from typing import Any

import numpy as np

from opdef.runtime.executable import Executable
from topi.ir import graphs, scalar
from topi.ir.loops import Loop
from topi.ir.scalar import Scalar
from topi.ir.tensor import Stage, Tensor
from topi.util import trees
from topi.util.cache import remember

_executables: dict[Hashable, Executable] = {}


def pickled(results: Any, inputs: Sequence[Tensor]) -> bytes:
    """Pickle the graph from `inputs` to `results`. Each input is stored only as its position."""
    positions, ends = {id(x): k for k, x in enumerate(inputs)}, {x.stage for x in inputs}

    class Pickler(pickle.Pickler):
        def persistent_id(self, x: Any) -> int | None:
            return positions.get(id(x))

        def reducer_override(self, x: Any) -> Any:  # Loading must intern each node again.
            if isinstance(x, Tensor):
                return Stage.output, (x.stage, x.slot)
            if isinstance(x, Stage):
                return partial(type(x).of, **x.fields), ()
            if isinstance(x, Scalar):
                return scalar.node, (x.op, x.args, x.dtype, x.payload)
            return NotImplemented

    # Operands come first, so that pickle does not recurse along a long chain of nodes.
    outer = (x for x in graphs.walk(trees.leaves(results), ends.__contains__) if x not in ends)
    stages = (x for own in outer for x in (*(own.body if isinstance(own, Loop) else ()), own))
    nodes = [x for stage in stages for x in (*scalar.walk(stage.formulas), stage)]
    Pickler(file := io.BytesIO()).dump([*nodes, results])
    return file.getvalue()


def _loaded(data: bytes, *inputs: Tensor) -> Any:
    class Unpickler(pickle.Unpickler):
        def persistent_load(self, position: int) -> Tensor:
            return inputs[position]

    return Unpickler(io.BytesIO(data)).load()[-1]


class BlockProgram:
    """`program(sizes, *blocks)` runs a block's stages. Each process builds them once.

    The first of `inputs` is empty: its shape is 0 and then the `sizes` of the block.
    """

    def __init__(self, name: str, results: Any, inputs: Sequence[Tensor], target: str) -> None:
        self._name, self._target, self._types = name, target, tuple(x.type for x in inputs)
        self._data = pickled(results, inputs)

    def __call__(self, sizes: tuple[int, ...], *blocks: Any) -> Any:
        key = self._name, self._data, self._types
        if (executable := _executables.get(key)) is None:
            names = ["a chunk"] * len(self._types)
            executable = Executable(partial(_loaded, self._data), self._name, names, self._types)
            remember(_executables, key, executable)
        return executable([np.empty((0, *sizes), bool), *trees.leaves(blocks)], None, self._target)
