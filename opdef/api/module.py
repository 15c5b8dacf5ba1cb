"""`build` and `Module`: a graph that is callable on arrays, fused and with planned memory."""

import os
from collections.abc import Sequence
from functools import partial
from typing import Any

from numpy import ndarray

from opdef import arrays as users
from opdef import conversions, tracing
from opdef.api.as_built import AsBuilt
from opdef.definition import Declaration, pickling
from opdef.export import export
from opdef.graph import evaluate, infer
from opdef.graph.expr import Function, has_expressions
from opdef.runtime import routing
from opdef.runtime.executable import Executable, Prepared
from opdef.runtime.report import Inspectable
from opdef.runtime.specialization import Specialization
from strategies import Target, dispatch
from strategies.target import backend_for, current, parsed
from topi.computes.elementwise.maps import as_tensor
from topi.errors import ArgumentError, DispatchError, blaming, hide_own_frames, short_traceback
from topi.ir import Constant, Operators, TupleType, trace
from topi.util import trees


class Module(Inspectable):
    """A built function: `module(*arrays, out=None)`. Any number of threads may share one."""

    def __init__(self, function: Function, target: Target | None, fused: bool = True) -> None:
        super().__init__()
        self.function, self.target, self._fused = function, target, fused
        types, apply = infer.node_types(function), _apply_or_fold if fused else _apply_apart
        self._params = params = [types[x] for x in function.params]
        self._as_built = AsBuilt(lambda *tensors: evaluate.traced(function, tensors, apply, params))
        names, as_of = [x.name for x in function.params], dispatch.now()
        self._executable = Executable(
            self._as_built, "module", names, params, target, as_of, self._workspace
        )
        if (built := self._declared()).record.speculates:
            built.cautious({})  # A rerun needs this trace, whatever has changed by then.
        self._as_built.seal()

    def _traced_functions(self) -> list[Any]:
        return []  # It keeps the values that it was built with, so it needs no guards.

    def _declared(self) -> Specialization:
        placeholders = [conversions.from_type(type_, lambda t: t) for type_ in self._params]
        return self._executable.prepare(placeholders, self.target or parsed("llvm"))

    def __call__(self, *arrays: Any, out: Any = None) -> Any:
        if arrays and type(arrays[0]) is not ndarray and routing.is_compiling():
            return routing.torch.compiled_call(self, arrays, {}, out=out)
        try:
            if plan := self._executable.known_plan(arrays, out, None):
                return plan.run(arrays, out)
            if out is not None or not conversions.has_symbols(arrays):
                return routing.call(*self._prepare(arrays, {}), out, None)
            if has_expressions(arrays):
                return self.function(*arrays)
            return self._as_built(*map(conversions.input_tensors, arrays))
        except Exception as error:
            hide_own_frames(error)
            raise

    def export(self, path: str | os.PathLike[str]) -> None:
        """For "folder/name", write name.o and name.h, which C calls with no Python.

        The module must be for `llvm`, with fixed shapes. `-mcpu` and `-mtriple` choose the machine.
        """
        with blaming("export"):
            export(self._declared(), path)

    def __reduce__(self) -> tuple[Any, ...]:
        return pickling.by_value(partial(Module, self.function, self.target, self._fused))

    def _prepare(self, args: Sequence[Any], static: dict[str, Any]) -> Prepared:
        names = self._executable.input_names
        if len(args) != len(names):
            expected = f"expected {len(names)} inputs ({', '.join(names)})"
            raise ArgumentError(f"module: {expected}, got {len(args)}")
        return self._executable, tuple(map(_shaped, args, self._params, names))


def _shaped(value: Any, type_: Any, name: str) -> Any:
    """Return the input `value` with a tuple exactly where `type_` has one, or raise."""
    if value is None or isinstance(value, Operators):
        raise ArgumentError(f"module: {name}: expected an array, got {value!r}")
    if not isinstance(type_, TupleType):
        return list(value) if isinstance(value, tuple) else value
    if not isinstance(value, tuple | list) or len(value) != len(type_.fields):
        came = trees.describe(trees.structure(value))
        raise ArgumentError(f"module: {name}: expected a tuple of {len(type_.fields)}, got {came}")
    return tuple(_shaped(x, t, f"{name}[{k}]") for k, (x, t) in enumerate(zip(value, type_.fields)))


def _apply_apart(op: Declaration, attrs: Any, inputs: list[Any]) -> Any:
    """Trace a call of `op`, and have its results stored, so that it fuses with no other call."""
    result = tracing.apply(op, attrs, inputs)
    trace.current().barriers.update(trees.leaves(result))
    return result


def _apply_or_fold(op: Declaration, attrs: Any, inputs: list[Any]) -> Any:
    """Trace a call of `op`. Fold it if its inputs are constant and no result is larger."""
    result, record = tracing.apply(op, attrs, inputs), trace.current()
    given = trees.present(inputs)
    arrays = [x for x in given if isinstance(x.stage, Constant)]
    counts = [x.size for x in trees.leaves(result)]
    if (
        op.opaque
        or not isinstance(record, tracing.Dispatching)  # This trace is for types alone.
        or not arrays
        or any(x.shape or x.stage.inputs or not x.stage.formulas for x in set(given) - set(arrays))
        or not all(isinstance(n, int) and n <= sum(x.size for x in arrays) for n in counts)
    ):
        return result
    try:
        backend_for(record.target).require()
    except DispatchError:
        return result  # The target cannot run here, though the module can still be inspected.
    # Traced again, so that the conditions on its data-dependent sizes are checked in that run.
    alone = Executable(partial(tracing.apply, op, attrs, inputs), op.name, (), as_of=record.as_of)
    folded = alone((), None, record.target)
    return trees.map_leaves(lambda x: as_tensor(users.to_host(x)), folded)


@short_traceback
def build(
    function: Function, target: Target | str | None = None, executor: str = "graph"
) -> Module:
    """Infer the types of `function`, and make it callable on arrays.

    With no `target`, it is that of the enclosing `with Target(...)`, or else each call's arrays
    decide. The "graph" executor fuses operators and folds constants. The "debug" executor runs one
    operator at a time.
    """
    if not isinstance(function, Function):
        raise ArgumentError(f"build: expected an opdef.Function, got {function!r}")
    if executor not in ("graph", "debug"):
        raise ArgumentError(f"build: executor: expected 'graph' or 'debug', got {executor!r}")
    chosen = current.get() if target is None else parsed(target)
    return Module(function, chosen, fused=executor == "graph")
