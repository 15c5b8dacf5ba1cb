"""Running one implementation on one target, whether or not the dispatcher would choose it."""

from collections.abc import Hashable, Iterable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from opdef import tracing
from opdef.api.op import Op
from opdef.arrays import on_host
from opdef.checking.case import Case, Fault, Refused, told
from opdef.definition import schema
from opdef.runtime.arena import Workspace
from opdef.runtime.executable import Executable
from strategies import Implementation, OpStrategy, Target, dispatch
from strategies.target import backend_for
from topi.errors import DispatchError, OpdefError, RangeError, TraceError, UnsupportedError
from topi.ir import Extern
from topi.ir.dtypes import is_integer
from topi.lowering.scheduled import stages_between

WRITES_INPUT = "writes its input, which an extern may only read"


def own_compute(case: Case) -> Any:
    """Run the operator's own compute on generic, ignoring any strategy. It may raise `Refused`."""
    alone = _offering(case.op, None) if "generic" in case.op.strategies.latest() else case.op
    try:
        with np.errstate(all="ignore"):
            return alone._executable(case.options)(case.inputs(), None, "generic")
    except Exception as error:
        # If no reference has taken the case, a random integer may just be a bad index.
        indexes = case.reference is None and any(is_integer(x.dtype) for x in case.arrays)
        if is_refusal(error) or (indexes and isinstance(error, IndexError)):
            raise Refused(f"its compute raises {told(error)}") from error
        raise blame(f"{case.op.name}.generic on generic", error) from error


def answer(case: Case) -> Any:
    """Return the reference's result, or else that of the operator's own compute on generic."""
    if case.reference is None:
        return own_compute(case)
    try:
        with np.errstate(all="ignore"):
            return case.op._invoke(case.reference, case.options, case.inputs())
    except Exception as error:
        raise Refused(f"its reference raises {told(error)}") from error


def is_refusal(error: Exception) -> bool:
    """Whether `error` means that the code turned the input down on purpose, and did not crash."""
    if isinstance(error, TraceError | DispatchError) or "read-only" in str(error):
        return False
    return isinstance(error, OpdefError | ValueError | NotImplementedError | AssertionError)


def blame(who: str, error: Exception) -> Fault:
    """Make the `Fault` to report for an `error` that the implementation `who` raised."""
    what = WRITES_INPUT if "read-only" in str(error) else f"raises {type(error).__name__}"
    return Fault(f"{who} {what}", str(error))


def offered(case: Case, target: Target) -> dict[str, Implementation]:
    """Return the implementations for `case` on `target` by name. Repeated names get a number."""
    try:
        offer = tracing.offer(case.op, case.options, case.types(), target, dispatch.now())
    except Exception as error:
        raise blame(f"its strategy for {target}", error) from error
    return _by_name(offer.options)


def _by_name(ranked: Iterable[Implementation]) -> dict[str, Implementation]:
    options = list(ranked)
    names = [option.name for option in options]
    earlier = (names[:k].count(name) for k, name in enumerate(names))
    return {name + f" #{n + 1}" * (n > 0): x for name, n, x in zip(names, earlier, options)}


def _offering(op: Op, strategy: dispatch.StrategyFunction | None) -> Op:
    """Return an unregistered copy of `op` that has only `strategy`, or no strategy if None."""
    copy = Op(op.compute, op.attrs, op.rel, op.reference, op.name, op.opaque)
    if strategy is not None:
        copy.strategies.register(["generic"], strategy)
    return copy


class Runner:
    """Runs the implementation `name` of `op` on `target`, whatever dispatch would choose."""

    def __init__(self, op: Op, name: str, target: Target) -> None:
        self.name, self.target, self.backend = name, target, backend_for(target)
        self.who = f"{name} on {target}"
        self._workspace = Workspace()
        self._executables: dict[Hashable, Executable] = {}
        functions = op.strategies.functions(target, dispatch.now())

        def strategy(attrs: Any, input_types: Any, out_type: Any, _: Target) -> OpStrategy:
            options = _by_name(dispatch.ranked(functions, attrs, input_types, out_type, target))
            alone = OpStrategy()
            alone.implementations += [options[name]] if name in options else []
            return alone

        self._op = _offering(op, strategy if functions else None)

    def takes(self, case: Case, options: dict[str, Implementation] | None = None) -> bool:
        """Whether this implementation is among the `options` for `case`, and its `when` holds."""
        options = options or offered(case, self.target)
        try:
            return self.name in options and options[self.name].accepts(case.types())
        except Exception as error:
            raise blame(f"the `when` of {self.who}", error) from error

    def upload(self, case: Case) -> list[Any]:
        return [self.backend.upload(x.copy()) for x in case.arrays]

    def run(
        self, case: Case, arrays: Any, out: Any = None, around: Any = None, target: Any = None
    ) -> Any:
        """Run this implementation on `arrays`, the back end's copies of the inputs of `case`.

        If `around` is given, `around(call, *inputs)` is traced in place of `call(*inputs)`.
        """
        key = schema.value_key(case.options), around
        if key not in self._executables:
            call = tracing.applied(self._op, case.options)
            fn, names = partial(around, call) if around else call, case.op.input_names
            self._executables[key] = Executable(fn, case.op.name, names, workspace=self._workspace)
        try:
            return self._executables[key](case.inputs(arrays), out, target or self.target)
        except UnsupportedError as error:
            raise Refused(str(error)) from error
        except Exception as error:
            if isinstance(error, RangeError):  # It is no fault if the definition overflows too.
                with suppress(Fault):
                    own_compute(case)
            raise blame(self.who, error) from error

    def result(self, case: Case) -> Any:
        """Run this implementation on `case`, and copy its result to the host."""
        return on_host(self.run(case, self.upload(case)))

    def poison(self, byte: int) -> None:
        """Fill the memory of intermediates with `byte`, to expose reads of uninitialized memory."""
        for arena in self._workspace.arenas.values():
            if arena is not None:
                arena.fill(byte)

    @property
    def has_extern(self) -> bool:
        """Whether the last run called an extern."""
        stages = stages_between((), self._workspace.last.plan.specialization.result)
        return any(isinstance(stage, Extern) for stage in stages)
