"""The debug executor: one operator at a time, each result checked against its inferred type."""

import threading
from collections.abc import Hashable, Sequence
from functools import partial
from typing import Any, NamedTuple

from opdef import arrays as users
from opdef import conversions, tracing
from opdef.api.jit import has_symbols
from opdef.api.module import Module
from opdef.definition.declaration import Declaration
from opdef.definition.schema import value_key
from opdef.definition.solver import agree
from opdef.graph.evaluate import evaluate
from opdef.graph.expr import Function, resized
from opdef.graph.nodes import Node
from opdef.runtime.executable import Executable
from opdef.runtime.plan import Watch
from opdef.runtime.signature import Signature, Slot
from strategies import Target, dispatch
from topi.errors import TypeInferenceError, blaming
from topi.ir import sizes
from topi.ir.sizes import Atom
from topi.ir.types import ANY, tensor_types
from topi.util import trees
from topi.util.cache import remember


class _Run(NamedTuple):
    """The state of one debug run, shared by its calls. `values` maps named sizes to numbers."""

    values: dict[Atom, int]
    target: Target
    watch: Watch | None


class DebugModule(Module):
    def __init__(self, function: Function, target: Target | None) -> None:
        super().__init__(function, target)
        self._as_of = dispatch.now()
        self._steps: dict[Hashable, Executable] = {}
        self._ran = threading.local()
        self._symbolic = self._declared().result

    def __call__(self, *arrays: Any, out: Any = None) -> Any:
        if out is None and has_symbols(arrays):
            return self._symbolic_call(arrays)
        return self._run(arrays, {}, out, None)

    def _run(self, args: Sequence[Any], static: Any, out: Any, watch: Watch | None) -> Any:
        whole, inputs = self._prepare(args, static)
        with blaming("module"):
            given = whole.bind(inputs)
            target, backend = given.target, given.backend
            backend.require()
            context = backend.context(given.values)
        with context:
            with blaming("module"):
                arrays = given.arrays()
                slots = [Slot(*pair) for pair in zip(given.names, whole.declared)]
                values = Signature(slots).values(arrays)
            self._ran.segments = []
            result = evaluate(
                self.function,
                trees.unflatten(given.structure, arrays),
                partial(self._call, _Run(values, target, watch)),
                lambda x: x if isinstance(x, int | float | complex) else backend.upload(x),
            )
            out = _within_capacity(out, result, self._symbolic)
            # The last copy keeps results apart from inputs and constants, and honours `out`.
            result = self._step("module", "copy", lambda x: x, ["result"])([result], out, target)
            return users.like(given.values, result, out)

    def _step(self, name: str, key: Hashable, fn: Any, names: Sequence[str]) -> Executable:
        if step := self._steps.get(key):
            return step
        step = Executable(fn, name, names, as_of=self._as_of, workspace=self._workspace)
        return remember(self._steps, key, step, 4096)

    def _call(self, run: _Run, node: Node, op: Declaration, options: Any, inputs: Any) -> Any:
        values, target, watch = run
        sized = resized(options, values)
        key = (op, value_key(options), *(() if sized is options else values.items()))
        step = self._step(op.name, key, partial(self._applied, op, sized), op.input_names)
        result = step(inputs, None, target, watch)
        self._ran.segments.append(self._workspace.last)
        expected = conversions.concrete(self._types[node], values, ANY)
        came = conversions.type_of(result)
        if not agree(expected, came):
            raise TypeInferenceError(f"{op.name}: its type is {expected}, but it gave {came}")
        pairs = zip(trees.leaves(result), tensor_types(expected))
        leaves = [x.item() if t.weak else x for x, t in pairs]
        return trees.unflatten(trees.structure(result), leaves)

    def _applied(self, op: Declaration, options: Any, *inputs: Any) -> Any:
        self._as_built.require_unchanged()
        return tracing.apply(op, options, inputs)

    def _segments(self) -> list[Any]:
        return getattr(self._ran, "segments", [])


def _within_capacity(out: Any, result: Any, symbolic: Any) -> Any:
    """Slice `out` to the length of `result` on each axis whose `symbolic` size depends on data."""
    if isinstance(result, tuple):
        matches = isinstance(out, tuple | list) and len(out) == len(result)
        return tuple(map(_within_capacity, out, result, symbolic)) if matches else out
    loose = list(map(sizes.depends_on_data, symbolic.shape))
    if not any(loose) or getattr(out, "ndim", None) != len(loose):
        return out
    part = out[tuple(slice(n if cut else None) for n, cut in zip(result.shape, loose))]
    return out if part.shape == out.shape else part
