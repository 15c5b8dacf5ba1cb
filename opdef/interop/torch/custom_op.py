"""One PyTorch custom op for each operator, jitted function or module, and that op's schema."""

import inspect
import itertools
import json
import math
import re
from collections.abc import Hashable, Sequence
from keyword import iskeyword
from numbers import Integral
from typing import Any

import torch

from opdef.api.jit import Jitted, as_input, jit
from opdef.api.module import Module
from opdef.api.op import Op
from opdef.arrays import is_watched
from opdef.definition import fields_of, spelled, stored_name
from opdef.interop.torch import calls, request
from opdef.interop.torch.run import library
from opdef.transforms.deriving import as_callable, name_of
from topi.errors import ArgumentError, DefinitionError, blaming
from topi.ir import TupleType
from topi.util import ForkSafeLock, remember, trees

_defined: dict[Any, "TorchOp"] = {}  # These are never dropped, as PyTorch keeps every op.
_lock = ForkSafeLock()
Parameter = inspect.Parameter

# PyTorch's type for each annotation of an attr. Any other annotation becomes its `Any`.
_STATIC_TYPES = {
    **{name: name for name in ("bool", "int", "float", "str")},
    "dtype": "ScalarType",
    **dict.fromkeys(("tuple[int,...]", "tuple[int|Size,...]"), "int[1]"),
}


class TorchOp(torch.library.CustomOpDef):  # type: ignore[misc]
    """`torch.ops.opdef.<name>`, in the form that `torch.library.opcheck` takes.

    The registered op returns a flat list, as a schema cannot let attrs decide the result's nesting.
    Calling this object also runs `opdef::run`, but keeps the tuples. The base class's own
    registrations are left out, as `opdef::run` has them.
    """

    def __init__(self, source: Op | Jitted | Module) -> None:
        wanted = stored_name(source) if isinstance(source, Op) else name_of(source)
        schema, name = Schema(source), _unused_name(wanted)

        def call(*args: Any, out: Any = None, **named: Any) -> Any:
            if out is not None and not is_watched(torch):  # As after a compiled graph has broken.
                return source(*args, out=out, **named)
            with blaming(name):
                static, inputs = schema.bind(args, named)
            return calls.apply(name, static, inputs, out)

        def decomposition(*args: Any, **named: Any) -> list[Any]:
            return trees.leaves(call(**schema.given(args, named)))

        try:
            library.define(f"{name}{schema}", tags=(torch.Tag.pt2_compliant_tag,))
        except RuntimeError as error:
            raise DefinitionError(f"PyTorch refuses the schema {name}{schema}") from error
        for key in ("CompositeImplicitAutograd", "FuncTorchBatchedDecomposition", "Batched"):
            library.impl(name, decomposition, key)
        request.sources[name] = self._source = source
        call.__name__ = call.__qualname__ = name
        self._namespace, self._name, self.__doc__ = "opdef", name, source.__doc__
        self._opoverload = getattr(torch.ops.opdef, name).default
        self._direct: dict[Hashable, bool] = {}
        self._call = torch.compiler.allow_in_graph(call)

    def __call__(self, /, *args: Any, **named: Any) -> Any:
        if torch.compiler.is_dynamo_compiling() or is_watched(torch):
            return self._call(*args, **named)
        if named.get("out") is not None or (form := _form(args, named)) in self._direct:
            return self._source(*args, **named)
        result = self._call(*args, **named)  # A first call must raise and warn as usual.
        if form is not None and not (named and isinstance(self._source, Module)):
            remember(self._direct, form, True)
        return result

    def __reduce__(self) -> tuple[Any, ...]:
        return defined, (self._source,)

    def __deepcopy__(self, memo: object) -> "TorchOp":
        return self


def _form(args: tuple[Any, ...], named: dict[str, Any]) -> Hashable:
    """Return a call's keywords and dtypes if it may skip PyTorch's dispatcher, else None."""
    observed = torch.autograd._profiler_enabled() or torch._C._is_tracing()
    if observed or torch.overrides.has_torch_function(args):
        return None
    form: list[Any] = [*named]
    for x in (*args, *named.values()):
        if type(x) is torch.Tensor and not (x.requires_grad or x.is_meta):
            form.append(x.dtype)
        elif type(x) in (int, float, bool, str, type(None)):
            form.append(type(x))
        else:
            return None
    return tuple(form)


def defined(fn: Any) -> TorchOp:
    """The custom op for `fn`, which is defined on the first request and then kept."""
    with _lock, blaming("to_torch"):
        if not callable(fn) or fn not in _defined:
            source = as_callable(fn, "to_torch")
            source = source if isinstance(source, Op | Jitted | Module) else jit(source)
            _defined[fn] = _defined[source] = TorchOp(source)
        return _defined[fn]


def _unused_name(wanted: str) -> str:
    stem = re.sub(r"^[\W\d_]+", "", re.sub(r"\W", "_", wanted, flags=re.A)).rstrip("_") or "op"
    names = itertools.chain([stem], (f"{stem}_{k}" for k in itertools.count(2)))
    return next(x for x in names if not hasattr(torch.ops.opdef, x) and not iskeyword(x))


class Schema:
    """The parameters of a custom op. `str` gives PyTorch's schema without the op's name."""

    def __init__(self, source: Op | Jitted | Module) -> None:
        self._inputs, self._static = _parameters(source)
        names = source.keywords if isinstance(source, Op) else ()
        self._keywords = [Parameter(name, Parameter.KEYWORD_ONLY, default=None) for name in names]
        self._all = [*self._inputs, *self._static, *self._keywords]
        for p in self._all:
            if p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD):
                raise DefinitionError(f"expected a name for each parameter, got {p}")
        self._signature = inspect.Signature(self._all)

    def __str__(self) -> str:
        types = list(map(_input_type, self._inputs))
        types += [_STATIC_TYPES.get(_annotation(p), "Any") for p in self._static]
        types += ["Any"] * len(self._keywords)  # A tensor, or an int.
        parts = list(map(_declaration, self._all, types))
        positional = sum(p.kind != p.KEYWORD_ONLY for p in self._all)
        parts[positional:positional] = ["*"] * (positional < len(parts))
        return f"({', '.join(parts)}) -> Tensor[]"

    def given(self, args: Sequence[Any], named: dict[str, Any]) -> dict[str, Any]:
        """Map names to the arguments that PyTorch passed, less each None that means a default."""
        named = dict(zip(self._signature.parameters, args)) | named
        hidden = {p.name for p in self._all if _is_hidden(p)}
        return {name: x for name, x in named.items() if x is not None or name not in hidden}

    def bind(self, args: Sequence[Any], named: dict[str, Any]) -> tuple[dict[str, Any], Any]:
        """Split a call's arguments into a dict of the attrs given, and a tuple of all inputs."""
        try:
            given = self._signature.bind(*args, **named).arguments
        except TypeError as error:
            raise ArgumentError(str(error)) from None
        static = {p.name: given[p.name] for p in self._static if p.name in given}
        inputs = [given.get(p.name, p.default) for p in self._inputs]
        keywords = {p.name: given.get(p.name) for p in self._keywords}
        static |= {k: x for k, x in keywords.items() if isinstance(x, Integral | torch.SymInt)}
        rest = [None if name in static else x for name, x in keywords.items()]
        inputs += rest if any(x is not None for x in rest) else []
        return static, tuple(map(as_input, inputs))


def _parameters(source: Op | Jitted | Module) -> tuple[list[Parameter], list[Parameter]]:
    """The parameters of `source` in two lists: its inputs, and its static parameters."""
    if isinstance(source, Module):
        kinds = [tuple if isinstance(x.type, TupleType) else Any for x in source.function.params]
        place = Parameter.POSITIONAL_OR_KEYWORD
        return [Parameter(f"x{k}", place, annotation=x) for k, x in enumerate(kinds)], []
    listed = inspect.signature(source).parameters
    if isinstance(source, Jitted):
        inputs = [p for p in listed.values() if p.kind < p.KEYWORD_ONLY]
        inputs = [p.replace(kind=max(p.kind, p.POSITIONAL_OR_KEYWORD)) for p in inputs]
        return inputs, list(listed.values())[len(inputs) :]
    written = inspect.signature(source.compute).parameters
    inputs = [listed[name].replace(annotation=written[name].annotation) for name in source.inputs]
    return inputs, [listed[x.alias].replace(annotation=x.type) for x in fields_of(source.attrs)]


def _annotation(p: Parameter) -> str:
    """The text of a parameter's annotation, without module names, spaces and `| None`."""
    text = re.sub(r"\w+\.(?=\w)|\s|\| *None\b|\bNone *\|", "", spelled(p.annotation))
    return re.sub(r"^Optional\[(.*)\]$", r"\1", text)


def _input_type(p: Parameter) -> str:
    if re.match(r"Sequence|[Ll]ist|[Tt]uple", _annotation(p)):
        return "Tensor[]"
    numbers = {"bool", "int", "float"}
    is_number = set(_annotation(p).split("|")) <= numbers or type(p.default).__name__ in numbers
    return "Scalar" if is_number else "Tensor"


def _is_hidden(p: Parameter) -> bool:
    """Whether a schema cannot spell the default of `p`, so that None must stand for it."""
    if type(p.default) is float:
        return not math.isfinite(p.default)
    if type(p.default) is str:
        return _annotation(p) == "dtype" or not re.fullmatch(r"[\w .+-]*", p.default, re.A)
    return type(p.default) not in (bool, int, type(None)) and p.default is not p.empty


def _declaration(p: Parameter, type_: str) -> str:
    if p.default is p.empty:
        optional = re.search(r"None|Optional", spelled(p.annotation)) and type_ != "Any"
        return f"{type_}{'?' if optional else ''} {p.name}"
    default = None if _is_hidden(p) else p.default
    return f"{type_}? {p.name}={json.dumps(default) if type(default) is str else default}"
