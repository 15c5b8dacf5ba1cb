"""What the transforms share. On arrays they run, and inside a trace they add stages to it.

On expressions they make a node that holds functions, which is a call of a `GraphTransform`.
"""

import inspect
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from types import FunctionType, MethodType
from typing import Any, TypeAlias

from numpy import ndarray

from opdef.api.as_built import AsBuilt
from opdef.api.jit import as_input
from opdef.api.module import Module, build
from opdef.api.op import Op
from opdef.conversions import has_symbols
from opdef.definition import IncompleteType, value_copy, value_key
from opdef.graph import evaluate
from opdef.graph.expr import Call, Expr, Function, Tuple, Var, as_expr, has_expressions, rebuilt
from opdef.graph.infer import type_of
from opdef.graph.nodes import Node, Transform, dependents, variables
from opdef.runtime import routing
from opdef.runtime.executable import Executable, Prepared
from topi.errors import ArgumentError, AttrError, short_traceback
from topi.ir import TupleType, sizes
from topi.util import remember, trees

Inputs: TypeAlias = tuple[Any, ...]

# The plain functions that were transformed most recently, each with its executable.
_recent: dict[Hashable, tuple[Any, Any]] = {}
# By their names in the text form. Each makes a call from (functions, args, options).
TRANSFORMS: dict[str, Callable[..., Expr]] = {}


def transformed(
    fn: Any,
    kind: str,
    node: Callable[[Sequence[Any], dict[str, Any]], Expr],
    traced: Callable[..., Any],
    derive: Callable[[Executable, Inputs, int], Executable],
) -> Callable[..., Any]:
    """Build the function that the transform named `kind`, such as "grad", returns for `fn`.

    On expressions it gives `node(args, named)`, and in a trace `traced(fn, *args)`. On arrays it
    runs the executable `derive(that of fn, the inputs, the number of positional arguments)`.
    """

    def prepare(args: Sequence[Any], named: dict[str, Any]) -> Prepared:
        base, inputs = prepared(fn, args, named)
        return derive(base, inputs, len(args)), inputs

    @short_traceback
    def function(*args: Any, **named: Any) -> Any:
        if has_expressions([*args, *named.values()]):
            return node(args, named)
        if is_traced(args):
            return traced(on_tensors(fn, named), *args)
        executable, inputs = prepare(args, named)
        are_plain = set(map(type, inputs)) == {ndarray}
        if are_plain and (plan := executable.known_plan(inputs, None, None)):
            return plan.run(inputs, None)
        return routing.call(executable, inputs, None, None)

    function.__name__ = function.__qualname__ = f"{kind}_{name_of(fn)}"
    function._prepare = prepare  # type: ignore[attr-defined]
    return function


def keeps_traces(fn: Any) -> bool:
    """Whether `fn` keeps its traces, as an operator, a module or a jitted function does."""
    return hasattr(fn, "_prepare")


def prepared(fn: Any, args: Sequence[Any], named: dict[str, Any], frozen: bool = False) -> Prepared:
    """Return the executable of `fn`, and the inputs that this call gives it.

    If `frozen`, a plain function is wrapped in `AsBuilt`; the caller must `seal` it after one run.
    """
    if keeps_traces(fn):
        return fn._prepare(args, named)  # type: ignore[no-any-return]
    inputs = tuple(map(as_input, args))
    types = [getattr(x, "dtype", type(x)) for x in trees.leaves(inputs)] if frozen else []
    try:
        key: Any = _identity(fn), len(args), value_key(named) if named else None, frozen, *types
    except (AttrError, ValueError):  # An argument has no hash, or a closure variable no value.
        key = object(), 0, None, frozen
    earlier, base = _recent.get(key, (None, None))
    is_same = base and (earlier is fn or _identity(earlier) == key[0])
    if not is_same or (frozen and not base.fn.is_current()):
        function, names = partial(fn, **value_copy(named)), [f"args[{k}]" for k in range(len(args))]
        base = Executable(AsBuilt(function) if frozen else function, name_of(fn), names)
        remember(_recent, key, (fn, base), 16)
    return base, inputs


def _identity(fn: Any) -> Hashable:
    """Return a cache key for `fn`, equal for functions with the same code and captured objects."""
    if type(fn) is not FunctionType or fn.__dict__ or fn.__defaults__ or fn.__kwdefaults__:
        return (id(fn.__self__), fn.__func__) if type(fn) is MethodType else id(fn)
    return id(fn.__code__), id(fn.__globals__), *[id(x.cell_contents) for x in fn.__closure__ or ()]


def per_input(values: Sequence[Any], inputs: Inputs) -> Inputs:
    """Cut or pad `values`, given per positional argument, to one for each of `inputs`.

    Positional attrs are not inputs, and an input that came by name or by default gets None.
    """
    return (*values, *[None] * len(inputs))[: len(inputs)]


def as_callable(fn: Any, caller: str) -> Any:
    """Return `fn` in a form that can be called on arrays: a `Function` is built into a module."""
    if isinstance(fn, Function):
        return build(fn)
    if not callable(fn):
        raise ArgumentError(f"{caller}: expected an operator or a function, got {fn!r}")
    return fn


def name_of(fn: Any) -> str:
    return str(getattr(fn, "__name__", "module" if isinstance(fn, Module) else "function"))


def is_traced(args: Sequence[Any]) -> bool:
    return sizes.tracing.get() or has_symbols(args)


def on_tensors(fn: Any, named: dict[str, Any]) -> Callable[..., Any]:
    """`fn` with the `named` arguments, as a function of symbolic tensors."""
    if isinstance(fn, Function):
        return partial(lambda *inputs: evaluate.traced(fn, inputs), **named)
    return partial(fn._executable.fn if isinstance(fn, Module) else fn, **named)


class GraphTransform(Op):
    """The operator for `transform(*functions, **options)(*inputs)`, where that works on tensors.

    It stays out of the registry. Its text is `name(fn (...) {...}, option=value)(inputs)`.
    Inference calls any `guess(attrs, types, reporter)` when the type of an input is still unknown.
    """

    def __init__(self, name: str, transform: Callable[..., Any], guess: Any = None) -> None:
        def compute(attrs: Transform, inputs: Sequence[Any]) -> Any:
            functions = (on_tensors(function, {}) for function in attrs.functions)
            return transform(*functions, **dict(attrs.options))(*inputs)

        super().__init__(compute, Transform, None, None, name, False)
        self.__module__, self._transform, self.guess = transform.__module__, transform, guess
        TRANSFORMS[name] = self.call

    def of(
        self,
        fn: Any,
        args: Sequence[Any],
        static: dict[str, Any],
        options: Callable[[int], dict[str, Any]],
        more: Sequence[Any] = (),
        seen: Callable[[list[Any]], Sequence[Any]] = list,
    ) -> Expr:
        """Make the node that calls the transformed `fn` on `args`, what it closes over, and `more`.

        `fn` takes `args` and the `static` keywords. `options(n)` gives the transform's options, for
        n closed-over expressions. `seen` maps the types of `args` to the types that `fn` gets.
        """
        given = [as_expr(x) for x in args]
        graph = fn.function if isinstance(fn, Module) else fn
        functions: Sequence[Any]
        try:
            params = [Var(f"arg{k}", t) for k, t in enumerate(seen([*map(known_type, given)]))]
            body = as_expr(graph(*map(unpacked, params), **static))
            varying = dependents(body, variables(body))  # Constants stay in the function.
            functions, captured = closures(params, [body], varying.__contains__)
        except Exception:  # It needs tensors, or has a fault that tracing on tensors will show.
            functions, captured = [on_tensors(graph, static)], []
        inputs = [*given, *captured, *map(as_expr, more)]
        return self.call(functions, inputs, options(len(captured)))

    def call(self, functions: Sequence[Any], args: Sequence[Expr], options: dict[str, Any]) -> Expr:
        """Make the node that applies this transform of `functions`, with `options`, to `args`."""
        try:
            inspect.signature(self._transform).bind(*functions, **options)
        except TypeError as error:
            raise ArgumentError(f"{self.name}: {error}") from None
        if not args:
            raise ArgumentError(f"{self.name}: expected at least one input, got none")
        attrs = Transform(tuple(functions), tuple(sorted(options.items())))
        return Call(self, [Tuple(args)], attrs)


def closures(
    params: Sequence[Var],
    bodies: Sequence[Expr],
    is_passed: Callable[[Node], Any],
    own: Sequence[Node] = (),
) -> tuple[list[Function], list[Any]]:
    """Return `bodies` as `Function`s of `params` and some outer values, and a list of those values.

    An outer value is a node that neither a parameter nor a node of `own` affects. It becomes a
    parameter if `is_passed(node)`, and else stays in the bodies. Parameters have no declared type.
    """
    whole = Tuple(bodies)
    inside = dependents(whole, [*params, *own, whole])
    new: dict[Node, Any] = {x: x for node in inside for x in node.operands if x not in inside}
    passed = list(filter(is_passed, new))
    new |= {x: Var(x.name, IncompleteType()) for x in params}
    new |= {x: Var(f"outer{k}", IncompleteType()) for k, x in enumerate(passed)}
    for node in inside:
        if node not in new:
            new[node] = rebuilt(node, new)
    return [Function([new[x] for x in (*params, *passed)], new[body]) for body in bodies], passed


def known_type(value: Expr) -> Any:
    """The type of `value`, or an unknown type if a variable in `value` has none yet."""
    return type_of(value) if value.closed else IncompleteType()


def unpacked(value: Expr) -> Any:
    """`value` as Python tuples, wherever its type is known to be a tuple."""
    several = isinstance(value, Tuple) or isinstance(known_type(value), TupleType)
    return tuple(map(unpacked, value)) if several else value
