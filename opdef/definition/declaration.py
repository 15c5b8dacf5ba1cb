"""`Declaration`: the parts of an operator, and how a call splits into inputs and attrs."""

import inspect
import re
from collections.abc import Callable, Sequence
from typing import Any

from attrs import NOTHING

from opdef.definition import schema
from opdef.definition.solver import Reporter
from strategies.dispatch import Forced, StrategyTable
from topi.errors import ArgumentError, AttrError, DefinitionError, OpdefError, TraceError, blaming
from topi.ir import sizes
from topi.util.scopes import setting

_Parameter = inspect.Parameter
Options = tuple[Sequence[Any], dict[str, Any]]  # Attr values, by position and by name.
_OFFERED = {"return_dtype"}  # Keywords that other libraries try on a function that they are given.
_SEQUENCE = re.compile(r"\b(Sequence|[Ll]ist|[Tt]uple)\b")
_NEEDS_A_NUMBER = (
    "its relation needs the value of a size that is not known until run time. Use "
    "reporter.assert_ or reporter.assert_eq, with & and | for `and` and `or`, or put the test "
    "under `if isinstance(n, int)`: the relation runs again on the sizes of each call"
)


class Declaration:
    """An operator's compute, schema, relation, strategies and gradient. `Op` adds the call.

    `inputs` names the positional inputs, and `keywords` the keyword-only ones. A call's tuple of
    inputs has places for the `keywords` only if it gives at least one of them.
    """

    forced: Forced | None = None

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
        with blaming(name):
            for what, function in (("rel", rel), ("reference", reference)):
                if function is not None and not callable(function):
                    raise DefinitionError(f"{what}: expected a function, got {function!r}")
            parameters = _inputs_of(compute, attrs is not None)
            self.inputs = tuple(p.name for p in parameters if p.kind != p.KEYWORD_ONLY)
            self.keywords = tuple(p.name for p in parameters if p.kind == p.KEYWORD_ONLY)
            self.input_names = (*self.inputs, *self.keywords)
            self.optional = frozenset(p.name for p in parameters if p.default is None)
            tuples = (p.name for p in parameters if _SEQUENCE.search(str(p.annotation)))
            self.sequences = frozenset(tuples)
            if attrs is not None:
                schema.check_schema(attrs, (*self.input_names, "out", "target"))
        self.__doc__ = self._documentation()
        self._arity = len(self.inputs)

    def _traced_functions(self) -> list[Any]:
        """The user's functions that a trace of this operator may call."""
        return [self.compute, self.rel, self.gradient, *self.strategies.latest().values()]

    def _bind(self, args: Sequence[Any], named: dict[str, Any]) -> tuple[tuple[Any, ...], Any]:
        """Split a call's arguments into its inputs and an instance of the attrs schema."""
        inputs, options = self._split(args, named)
        return inputs, self._instantiate(options)

    def _split(self, args: Sequence[Any], named: dict[str, Any]) -> tuple[tuple[Any, ...], Options]:
        inputs, rest = [], dict(named)
        given = any(named.get(name) is not None for name in self.keywords)
        for k, name in enumerate(self.input_names):
            by_position = k < min(len(args), self._arity)
            if by_position and name in named:
                raise ArgumentError(
                    f"{self.name}: the input {name!r} is given by position and by name"
                )
            value = args[k] if by_position else rest.pop(name, None)
            if value is None and name not in self.optional:
                raise ArgumentError(f"{self.name}: the input {name!r} is missing")
            if isinstance(value, (tuple, list)):
                value = tuple(value) if name in self.sequences else list(value)
            inputs.append(value)
        return tuple(inputs if given else inputs[: self._arity]), (args[self._arity :], rest)

    def _named(self, inputs: Sequence[Any]) -> dict[str, Any]:
        """Map the name of each keyword-only input that is given in `inputs` to its value."""
        pairs = zip(self.keywords, inputs[self._arity :])
        return {name: value for name, value in pairs if value is not None}

    def _knows(self, function: Callable[..., Any], inputs: Sequence[Any]) -> bool:
        """Whether `function` has a parameter for each keyword-only input among `inputs`."""
        try:
            return all(x in inspect.signature(function).parameters for x in self._named(inputs))
        except ValueError:  # It is written in C.
            return False

    def _instantiate(self, options: Options) -> Any:
        with blaming(self.name):
            try:
                return schema.instantiate(self.attrs, *options)
            except AttrError as error:
                # Polars tries a keyword, and drops it if the error has Python's usual wording.
                known = {field.alias for field in schema.fields_of(self.attrs)}
                for name in options[1].keys() & _OFFERED - known:
                    error.args = (f"{error} (an unexpected keyword argument {name!r})",)
                first = next(iter(inspect.signature(self.compute).parameters), "attrs")
                if self.attrs and first != "attrs" and any(hasattr(x, "ndim") for x in options[0]):
                    way = f"its compute takes {first!r} for the attrs, so put `attrs` before it"
                    error.args = (f"{error}; if that array is an input, then {way}",)
                raise

    def _invoke(self, function: Callable[..., Any], attrs: Any, inputs: Sequence[Any]) -> Any:
        """Call a compute, an implementation or the reference with `attrs` and `inputs`."""
        first = () if self.attrs is None else (attrs,)
        return function(*first, *inputs[: self._arity], **self._named(inputs))

    def _relation(self, attrs: Any) -> Callable[[list[Any], Reporter], Any]:
        """Wrap `rel` as the solver's `rule(types, reporter)`. An omitted input's type is None."""
        assert self.rel is not None
        rel = self.rel

        def relation(types: list[Any], reporter: Reporter) -> Any:
            *inputs, result = types
            inputs += [None] * (len(self.input_names) - len(inputs))
            try:
                with setting(sizes.doubts, []):
                    return rel([*inputs, result], attrs, reporter)
            except TraceError as error:
                raise TraceError(_NEEDS_A_NUMBER) from error
            except OpdefError:
                raise
            except Exception as error:
                error.add_note(f"{self.name}: in its relation, for the inputs {tuple(inputs)}")
                raise

        return relation

    @property
    def __signature__(self) -> inspect.Signature:
        listed = [(name, None if name in self.optional else NOTHING) for name in self.inputs]
        listed += [(field.alias, field.default) for field in schema.fields_of(self.attrs)]
        kind: Any = _Parameter.POSITIONAL_OR_KEYWORD
        parameters: list[_Parameter] = []
        for name, default in listed:
            # Python cannot show a required parameter after an optional one, other than by keyword.
            if default is NOTHING and any(p.default is not p.empty for p in parameters):
                kind = _Parameter.KEYWORD_ONLY
            shown = _Parameter.empty if default is NOTHING else default
            parameters.append(_Parameter(name, kind, default=shown))
        for name in (*self.keywords, "out", "target"):
            parameters.append(_Parameter(name, _Parameter.KEYWORD_ONLY, default=None))
        return inspect.Signature(parameters)

    def _documentation(self) -> str:
        inputs = [
            name + " (a tuple)" * (name in self.sequences) + " (optional)" * (name in self.optional)
            for name in self.input_names
        ]
        lines = [self.doc, "", f"Inputs: {', '.join(inputs) or 'none'}"]
        lines += ["", "Attrs:"] if self.attrs else []
        for field in schema.fields_of(self.attrs):
            default = "" if field.default is NOTHING else f" = {field.default!r}"
            lines.append(f"    {field.alias}: {schema.spelled(field.type or Any)}{default}")
            lines += [f"        {field.metadata['doc']}"] if field.metadata.get("doc") else []
        return "\n".join(lines).strip()

    def __repr__(self) -> str:
        return f"<operator {self.name}>"


def _inputs_of(compute: Callable[..., Any], has_attrs: bool) -> list[_Parameter]:
    parameters = list(inspect.signature(compute).parameters.values())
    if has_attrs and not parameters:
        raise DefinitionError("a compute with attrs= takes them as its first parameter")
    if not has_attrs and parameters and parameters[0].name == "attrs":
        raise DefinitionError("the compute takes `attrs`, but define was given no attrs= class")
    for p in parameters[has_attrs:]:
        is_option = p.kind == p.KEYWORD_ONLY and p.default is not None
        if is_option or p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD):
            raise DefinitionError(
                f"the parameter {p} is not a plain input: annotate one input as a Sequence for "
                "any number of tensors, let a keyword-only one default to None, and declare "
                "options with attrs="
            )
        if p.default is not p.empty and p.default is not None:
            raise DefinitionError(f"the input {p} may default only to None; make it an attr")
        if p.name in ("out", "target"):
            raise DefinitionError(f"an input may not be named {p.name!r}, as every call takes that")
    return parameters[has_attrs:]
