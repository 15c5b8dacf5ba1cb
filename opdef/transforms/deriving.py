"""What the transforms share: on arrays they run, and inside a trace they add stages to it."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

from opdef.api.build import build
from opdef.api.jit import as_input, has_symbols
from opdef.api.module import Module
from opdef.graph.expr import Expr, Function
from opdef.runtime import routing
from opdef.runtime.executable import Executable
from opdef.transforms.derived import Derived, derived_from
from opdef.transforms.freezing import frozen
from topi.errors import ArgumentError
from topi.ir import sizes
from topi.util import trees

Inputs: TypeAlias = tuple[Any, ...]


def transformed(
    fn: Any,
    kind: str,
    node: Callable[[Sequence[Any], dict[str, Any]], Expr],
    traced: Callable[..., Any],
    derive: Callable[[Derived, Inputs, int], Executable],
) -> Callable[..., Any]:
    """The function `kind(fn)`.

    On expressions it gives `node(args, named)`, and in a trace `traced(fn, *args)`. On arrays it
    runs `derive(what derives from fn, the inputs, the number of positional arguments)`.
    """

    def prepare(args: Sequence[Any], named: dict[str, Any]) -> tuple[Executable, Inputs]:
        if not keeps_traces(fn):
            derived, inputs = prepared(partial(traced, on_tensors(fn, named)), args, {}, name)
            return derived.base, inputs
        derived, inputs = prepared(fn, args, named)
        return derive(derived, inputs, len(args)), inputs

    def function(*args: Any, **named: Any) -> Any:
        if has_expressions([*args, *named.values()]):
            return node(args, named)
        if is_traced(args):
            return traced(on_tensors(fn, named), *args)
        return routing.call(*prepare(args, named), None, None)

    name = function.__name__ = function.__qualname__ = f"{kind}_{name_of(fn)}"
    if keeps_traces(fn):
        function._prepare = prepare  # type: ignore[attr-defined]
    return function


def keeps_traces(fn: Any) -> bool:
    """Whether `fn` keeps its traces, as an operator, a module or a jitted function does."""
    return hasattr(fn, "_prepare")


def prepared(
    fn: Any, args: Sequence[Any], named: dict[str, Any], name: str = ""
) -> tuple[Derived, Inputs]:
    """What is derived from `fn` for this call, and the call's inputs."""
    if keeps_traces(fn):
        base, inputs = fn._prepare(args, named)
        return derived_from(base), inputs
    inputs = tuple(map(as_input, args))
    names = [f"args[{k}]" for k in range(len(inputs))]
    executable = Executable(partial(fn, **named), name or name_of(fn), names)
    if any(map(routing.is_transformed, trees.leaves(inputs))):  # They have no layout to trace for.
        return Derived(executable), inputs
    return routing.in_numbers(lambda *call: (frozen(*call), call[1]), executable, inputs)  # type: ignore[no-any-return]


def per_input(values: Sequence[Any], inputs: Inputs) -> Inputs:
    """`values`, one for each positional argument, as one for each input.

    Positional attrs are not inputs, and an input that came by name or by default gets None.
    """
    return (*values, *[None] * len(inputs))[: len(inputs)]


def as_callable(fn: Any, caller: str) -> Any:
    """`fn` as something to call on arrays: a `Function` is built."""
    if isinstance(fn, Function):
        return build(fn)
    if not callable(fn):
        raise ArgumentError(f"{caller}: expected an operator or a function, got {fn!r}")
    return fn


def name_of(fn: Any) -> str:
    return str(getattr(fn, "__name__", "module" if isinstance(fn, Module) else "function"))


def has_expressions(args: Sequence[Any]) -> bool:
    return any(isinstance(x, Expr) for x in trees.leaves(args))


def is_traced(args: Sequence[Any]) -> bool:
    return sizes.tracing.get() or has_symbols(args)


def on_tensors(fn: Any, named: dict[str, Any]) -> Callable[..., Any]:
    """`fn` with the `named` arguments, as a function of symbolic tensors."""
    return partial(fn._executable.fn if isinstance(fn, Module) else fn, **named)
