"""`jit`: a Python function traced into the static runtime."""

import functools
import inspect
from collections.abc import Callable, Hashable, Sequence
from itertools import takewhile
from typing import Any

from numpy import ndarray, ufunc

from opdef.conversions import has_symbols
from opdef.definition import Declaration, pickling, schema
from opdef.runtime import routing
from opdef.runtime.executable import Executable, Prepared
from opdef.runtime.report import Inspectable
from opdef.tracing import tunable
from topi.errors import ArgumentError, DefinitionError, blaming, hide_own_frames
from topi.util import remember, trees


class Jitted(Inspectable):
    """What `jit` returns. Call it as `jitted(*arrays, out=None, target=None, **static)`."""

    def __init__(self, fn: Callable[..., Any]) -> None:
        super().__init__()
        functools.update_wrapper(self, fn, updated=())
        self._fn, self._name = fn, getattr(fn, "__name__", "jit")
        # Operators and NumPy's functions have their own `out`, and defaults that are no arrays.
        is_opaque = isinstance(fn, ufunc | Declaration) or hasattr(fn, "_implementation")
        self._signature = inspect.signature((lambda *args, **named: None) if is_opaque else fn)
        self._executables: dict[Hashable, Executable] = {}
        if not {"out", "target"}.isdisjoint(self._signature.parameters):
            raise DefinitionError(f"{self._name}: every call takes out= and target=; rename yours")

    def __call__(self, *args: Any, out: Any = None, target: Any = None, **named: Any) -> Any:
        if (not args or type(args[0]) is not ndarray) and routing.is_compiling():
            return routing.torch.compiled_call(self, args, named, out=out, target=target)
        spelling: tuple[Any, ...] = (len(args),)
        for name, value in named.items():
            spelling += name, value, type(value)
        try:
            executable = self._executables.get(spelling)
        except TypeError:
            executable = None
        try:
            if executable and (plan := executable.known_plan(args, out, target)):
                return plan.run(args, out)
            if out is None and target is None and has_symbols([*args, *named.values()]):
                return self._fn(*args, **named)
            if executable:
                return routing.call(executable, tuple(map(as_input, args)), out, target)
            executable, inputs = self._prepare(args, named)
            if len(args) == len(inputs) and all(map(schema.is_own_key, spelling)):
                remember(self._executables, spelling, executable)
            return routing.call(executable, inputs, out, target)
        except Exception as error:
            hide_own_frames(error)
            raise

    def __get__(self, instance: object, owner: type | None = None) -> "Jitted":
        return self  # `help` shows a signature only for what looks like a routine.

    def __repr__(self) -> str:
        return f"<jitted {self._name}{self._signature}>"

    __reduce__, __dask_tokenize__ = pickling.reduce, pickling.token
    __setstate__ = __init__

    def __getstate__(self) -> Callable[..., Any]:
        return self._fn

    def _traced_functions(self) -> list[Any]:
        return [self._fn]

    def _prepare(self, args: Sequence[Any], static: dict[str, Any]) -> Prepared:
        with blaming(self._name):
            try:
                bound = self._signature.bind(*args, **static)
            except TypeError as error:
                raise ArgumentError(str(error)) from None
            # A default is an input only if a later input is given. Otherwise Python fills it in.
            positional = self._signature.parameters.values()
            names = [p.name for p in positional if p.kind < p.VAR_POSITIONAL]
            unused = len(list(takewhile(lambda name: name not in bound.arguments, names[::-1])))
            bound.apply_defaults()
            inputs = tuple(map(as_input, bound.args[: len(bound.args) - unused]))
            static = bound.kwargs
            key = (len(inputs), schema.value_key(sorted(static.items())))
        executable = self._executables.get(key)
        if executable is None:
            names += [f"args[{k}]" for k in range(len(inputs) - len(names))]
            fn = functools.partial(tunable, self._fn, schema.value_copy(static))
            executable = Executable(fn, self._name, names, workspace=self._workspace)
            remember(self._executables, key, executable)
        return executable, inputs


def as_input(value: Any) -> Any:
    """Give an argument as inputs: a list of arrays becomes a tuple; a list of numbers stays."""
    if type(value) in (ndarray, float, int):  # A warm call must pass these quickly.
        return value
    has_arrays = isinstance(value, list) and any(getattr(x, "ndim", 0) for x in value)
    return trees.map_fields(as_input, value) if has_arrays or trees.nests(value) else value


def jit(fn: Callable[..., Any]) -> Jitted:
    """Trace `fn` on symbolic tensors, and run it fused, with planned memory.

    Positional arguments are inputs: arrays, numbers, None, or tuples, dicts and attrs classes of
    them. A new number traces nothing, and nor does a new size, unless Python asks for its value.
    Keyword-only arguments are static, and each new value is traced again. So is a change to
    anything that `fn` closes over.
    """
    if not callable(fn):
        raise DefinitionError(f"jit: expected a function, got {fn!r}")
    return Jitted(fn)
