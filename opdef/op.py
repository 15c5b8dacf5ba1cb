"""`Op`: one declaration, and the call that sends it to a graph, a compute or the runtime."""

from __future__ import annotations

import inspect
import re
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar, overload

from attrs import NOTHING

from opdef import pickling, registry, schema, tracing
from opdef.graph.expr import Call, Expr, as_expr
from opdef.runtime import foreign
from opdef.runtime.cache import remember
from opdef.runtime.executable import Executable, forget_eager_plans
from opdef.solver import Reporter
from strategies.dispatch import StrategyFunction, StrategyTable, key_for_kind
from topi import trees
from topi.errors import ArgumentError, AttrError, DefinitionError, OpdefError, TraceError
from topi.maps import beside_floats
from topi.operators import Operators
from topi.scalar import Scalar

if TYPE_CHECKING:
    from opdef.pattern import OpPattern

F = TypeVar("F", bound=Callable[..., Any])

_Parameter = inspect.Parameter
_Options = tuple[Sequence[Any], dict[str, Any]]  # Attr values, by position and by name.
_OFFERED = {"return_dtype"}  # Keywords that other libraries try on a function that they are given.
_SEQUENCE = re.compile(r"\b(Sequence|[Ll]ist|[Tt]uple)\b")
_NEEDS_A_NUMBER = (
    "its relation needs the value of a size that is not known until run time. Use "
    "reporter.assert_eq, or put the test under `if isinstance(n, int)`: the relation runs again "
    "on the sizes of each call"
)


class Op:
    """An operator. `define` makes one."""

    def __init__(
        self,
        compute: Callable[..., Any],
        attrs: type | None,
        rel: Callable[..., Any] | None,
        reference: Callable[..., Any] | None,
        name: str,
        opaque: bool,
    ) -> None:
        if not isinstance(name, str) or not name:
            raise DefinitionError(f"name: expected a non-empty string, got {name!r}")
        self.name = self.__name__ = self.__qualname__ = name
        self.compute, self.attrs, self.rel, self.reference = compute, attrs, rel, reference
        self.opaque = opaque
        self.doc = inspect.cleandoc(compute.__doc__ or "")
        self.strategies = StrategyTable()
        self.gradient: Callable[..., Any] | None = None
        self.__module__ = compute.__module__
        with tracing.blaming(name):
            for what, function in (("rel", rel), ("reference", reference)):
                if function is not None and not callable(function):
                    raise DefinitionError(f"{what}: expected a function, got {function!r}")
            parameters = _inputs_of(compute, attrs is not None)
            self.inputs = tuple(p.name for p in parameters)
            self.optional = frozenset(p.name for p in parameters if p.default is None)
            self.sequences = frozenset(
                p.name for p in parameters if _SEQUENCE.search(str(p.annotation))
            )
            if attrs is not None:
                schema.check_schema(attrs, (*self.inputs, "out", "target"))
        self.__doc__ = self._documentation()
        self._executables: dict[Any, Executable] = {}
        self._arity = len(self.inputs)

    def __call__(self, /, *args: Any, out: Any = None, target: Any = None, **named: Any) -> Any:
        # A repeated call on plain arrays goes straight to its plan.
        arrays, spelling = args[: self._arity], args[self._arity :]
        for value in spelling:
            spelling += (type(value),)
        for name, value in named.items():
            spelling += name, value, type(value)
        try:
            executable = self._executables.get(spelling)
        except TypeError:
            executable = None
        if executable and (plan := executable.known_plan(arrays, out, target)):
            return plan.run(arrays, out)
        inputs, options = self._split(args, named)
        leaves = trees.leaves(inputs) if self.sequences else inputs
        if not any(isinstance(x, Operators) for x in leaves):
            if executable is None:
                executable = self._spelled(options)
                if len(options[1]) == len(named) and all(map(schema.is_own_key, spelling)):
                    remember(self._executables, spelling, executable)
            return foreign.call(executable, inputs, out, target)
        attrs, inputs = self._instantiate(options), tuple(beside_floats(inputs))
        if out is not None or target is not None:
            raise ArgumentError(
                f"{self.name}: out= and target= go with arrays, not with expressions or tensors; "
                "give them to opdef.build and to its module"
            )
        with tracing.blaming(self.name):
            if any(isinstance(x, Expr) for x in leaves):
                return Call(self, [x if x is None else as_expr(x) for x in inputs], attrs)
            if any(isinstance(x, Scalar) and x.free for x in leaves):
                return tracing.apply_to_scalars(self, attrs, inputs)
            tensors = [x if x is None else tracing.input_tensors(x) for x in inputs]
        return tracing.apply(self, attrs, tensors)

    def _bind(self, args: Sequence[Any], named: dict[str, Any]) -> tuple[tuple[Any, ...], Any]:
        """A call's inputs and attrs. Only a `Sequence` input is a tuple."""
        inputs, options = self._split(args, named)
        return inputs, self._instantiate(options)

    def _split(
        self, args: Sequence[Any], named: dict[str, Any]
    ) -> tuple[tuple[Any, ...], _Options]:
        inputs, rest = [], dict(named)
        for k, name in enumerate(self.inputs):
            if k < len(args) and name in named:
                raise ArgumentError(
                    f"{self.name}: the input {name!r} is given by position and by name"
                )
            value = args[k] if k < len(args) else rest.pop(name, None)
            if value is None and name not in self.optional:
                raise ArgumentError(f"{self.name}: the input {name!r} is missing")
            if isinstance(value, (tuple, list)):
                value = tuple(value) if name in self.sequences else list(value)
            inputs.append(value)
        return tuple(inputs), (args[self._arity :], rest)

    def _instantiate(self, options: _Options) -> Any:
        with tracing.blaming(self.name):
            try:
                return schema.instantiate(self.attrs, *options)
            except AttrError as error:
                # Polars offers a keyword, and calls again without it if it gets Python's own words.
                known = {field.alias for field in schema.fields_of(self.attrs)}
                for name in options[1].keys() & _OFFERED - known:
                    error.args = (f"{error} (an unexpected keyword argument {name!r})",)
                raise

    def _spelled(self, options: _Options) -> Executable:
        """The executable for these `options`, which are validated only the first time."""
        try:
            key = schema.value_key(options)
        except AttrError:  # A converter may yet make a value of them.
            return self._executable(self._instantiate(options))
        return self._executables.get(key) or remember(
            self._executables, key, self._executable(self._instantiate(options))
        )

    def _executable(self, attrs: Any) -> Executable:
        """What runs this operator, with `attrs`, on arrays."""
        with tracing.blaming(self.name):
            key = "attrs", schema.value_key(attrs)
        return self._executables.get(key) or remember(
            self._executables,
            key,
            Executable(self._applied(attrs), self.name, self.inputs),
        )

    def _applied(self, attrs: Any) -> Callable[..., Any]:
        """This operator, with `attrs`, as a function of symbolic tensors."""
        return partial(_apply, self, attrs)

    def _invoke(self, function: Callable[..., Any], attrs: Any, inputs: Sequence[Any]) -> Any:
        """Call what has the compute's signature: a compute, an implementation or the reference."""
        return function(*inputs) if self.attrs is None else function(attrs, *inputs)

    def _relation(self, attrs: Any) -> Callable[[list[Any], Reporter], Any]:
        rel = self.rel
        assert rel is not None

        def relation(types: list[Any], reporter: Reporter) -> Any:
            try:
                return rel(types, attrs, reporter)
            except TraceError as error:
                raise TraceError(_NEEDS_A_NUMBER) from error
            except OpdefError:
                raise
            except Exception as error:
                _name_in(error, f"{self.name}: in its relation")
                raise

        return relation

    def register_strategy(self, *keys: str) -> Callable[[StrategyFunction], StrategyFunction]:
        """Decorate `fn(attrs, input_types, out_type, target) -> OpStrategy` for target `keys`."""
        if not keys or not all(isinstance(key, str) for key in keys):
            raise DefinitionError(
                f"{self.name}: expected target keys, as in @op.register_strategy('cpu'), got {keys}"
            )
        for kind in keys:
            if key := key_for_kind(kind):
                warnings.warn(
                    f"{self.name}: {kind!r} is a kind of target and not a key, so the target "
                    f"{kind} will not use this strategy; register it for {key!r}",
                    stacklevel=2,
                )

        def register(function: StrategyFunction) -> StrategyFunction:
            self.strategies.register(keys, function)
            forget_eager_plans()
            return function

        return register

    def register_gradient(self, function: F) -> F:
        """Decorate `fn(attrs, inputs, outputs, cotangents)`, which gives a gradient per input."""
        self.gradient = function
        forget_eager_plans()
        return function

    @property
    def pattern(self) -> OpPattern:
        """How it fuses with its neighbours, by the stages of its compute."""
        from opdef.pattern import derive  # It builds on this module.

        return derive(self)

    @property
    def __signature__(self) -> inspect.Signature:
        def parameter(name: str, default: Any, keyword_only: bool) -> _Parameter:
            kind = _Parameter.KEYWORD_ONLY if keyword_only else _Parameter.POSITIONAL_OR_KEYWORD
            return _Parameter(
                name, kind, default=_Parameter.empty if default is NOTHING else default
            )

        listed = [(name, None if name in self.optional else NOTHING) for name in self.inputs]
        listed += [(field.alias, field.default) for field in schema.fields_of(self.attrs)]
        # Python cannot show a required parameter after an optional one, other than by keyword.
        defaults = [default is not NOTHING for _, default in listed]
        cut = next(
            (k for k, has in enumerate(defaults) if not has and any(defaults[:k])), len(listed)
        )
        listed += [("out", None), ("target", None)]
        return inspect.Signature([parameter(*item, k >= cut) for k, item in enumerate(listed)])

    def _documentation(self) -> str:
        inputs = [
            name + " (a tuple)" * (name in self.sequences) + " (optional)" * (name in self.optional)
            for name in self.inputs
        ]
        lines = [self.doc, "", f"Inputs: {', '.join(inputs) or 'none'}"]
        lines += ["", "Attrs:"] if self.attrs else []
        for field in schema.fields_of(self.attrs):
            default = "" if field.default is NOTHING else f" = {field.default!r}"
            lines.append(f"    {field.alias}: {schema.spelled(field.type or Any)}{default}")
            lines += [f"        {field.metadata['doc']}"] if field.metadata.get("doc") else []
        return "\n".join(lines).strip()

    def __get__(self, instance: object, owner: type | None = None) -> Op:
        return self  # `help` shows a signature only for what looks like a routine.

    __reduce__, __dask_tokenize__ = pickling.reduce, pickling.token

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "strategies": self.strategies.latest(), "_executables": {}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, strategies=StrategyTable())
        for key, function in state["strategies"].items():
            self.strategies.register([key], function)

    def __repr__(self) -> str:
        return f"<operator {self.name}>"


def _apply(op: Op, attrs: Any, *inputs: Any) -> Any:
    return tracing.apply(op, attrs, inputs)


def _name_in(error: Exception, place: str) -> None:
    """Put `place` before the message of `error` if that is plain text, and else in a note."""
    if error.args == (str(error),):
        error.args = (f"{place}: {error}",)
    else:
        error.add_note(place)


def _inputs_of(compute: Callable[..., Any], has_attrs: bool) -> list[_Parameter]:
    parameters = list(inspect.signature(compute).parameters.values())
    if has_attrs and not parameters:
        raise DefinitionError("a compute with attrs= takes them as its first parameter")
    if not has_attrs and parameters and parameters[0].name == "attrs":
        raise DefinitionError("the compute takes `attrs`, but define was given no attrs= class")
    for p in parameters[has_attrs:]:
        if p.kind not in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD):
            raise DefinitionError(
                f"the parameter {p} is not a plain input: annotate one input as a Sequence for "
                "any number of tensors, and declare options with attrs="
            )
        if p.default is not p.empty and p.default is not None:
            raise DefinitionError(f"the input {p} may default only to None; make it an attr")
        if p.name in ("out", "target"):
            raise DefinitionError(f"an input may not be named {p.name!r}, as every call takes that")
    return parameters[has_attrs:]


@overload
def define(compute: Callable[..., Any], /) -> Op: ...
@overload
def define(
    *,
    attrs: type | None = None,
    rel: Callable[..., Any] | None = None,
    reference: Callable[..., Any] | None = None,
    name: str | None = None,
    opaque: bool = False,
) -> Callable[[Callable[..., Any]], Op]: ...
def define(
    attrs: Any = None,
    rel: Callable[..., Any] | None = None,
    reference: Callable[..., Any] | None = None,
    name: str | None = None,
    opaque: bool = False,
) -> Any:
    """Make and register an operator from `compute(attrs, *inputs)`, or `compute(*inputs)`.

    The function gives the name, the inputs and the doc. An input annotated `Sequence[...]` takes a
    tuple of tensors, and one that defaults to None is optional.

    Args:
        attrs: A frozen attrs class: the compile-time options.
        rel: `rel(types, attrs, reporter) -> bool`. Without one the type comes from the compute.
        reference: The compute's signature on NumPy arrays, for `opdef.check`.
        opaque: Never fuse this operator with its neighbours.
    """
    bare = callable(attrs) and not isinstance(attrs, type)

    def decorate(compute: Callable[..., Any]) -> Op:
        if not callable(compute) or isinstance(compute, type):
            raise DefinitionError(f"define: expected a function, got {compute!r}")
        called = getattr(compute, "__name__", "") if name is None else name
        op = Op(compute, None if bare else attrs, rel, reference, called, opaque)
        registry.register(op)
        return op

    return decorate(attrs) if bare else decorate
