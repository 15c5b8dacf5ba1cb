"""One PyTorch custom op for each operator, jitted function or module."""

import itertools
import re
from collections.abc import Hashable
from keyword import iskeyword
from typing import Any

import torch

from opdef.api.build import build
from opdef.api.jit import Jitted, jit
from opdef.api.module import Module
from opdef.api.op import Op
from opdef.definition.registry import stored_name
from opdef.graph.expr import Function
from opdef.interop.torch import calls, request
from opdef.interop.torch.run import library
from opdef.interop.torch.schema import Schema
from opdef.runtime.tensors import is_watched
from opdef.transforms.deriving import name_of
from topi.errors import ArgumentError, DefinitionError, blaming
from topi.util import trees
from topi.util.cache import remember
from topi.util.interning import ForkSafeLock

_defined: dict[Any, "TorchOp"] = {}  # PyTorch keeps an op for good, and so does this.
_lock = ForkSafeLock()


class TorchOp(torch.library.CustomOpDef):  # type: ignore[misc]
    """`torch.ops.opdef.<name>`, in the form that `torch.library.opcheck` takes.

    The registered op returns a flat list, as a schema cannot let attrs decide the result's nesting.
    Calling this object also runs `opdef::run`, but keeps the tuples. The base class's own
    registrations are left out, as `opdef::run` has them.
    """

    def __init__(self, source: Op | Jitted | Module) -> None:
        own = name_of(source)
        wanted = stored_name(source) if isinstance(source, Op) else own
        schema, name = Schema(source), _unused_name(wanted)

        def call(*args: Any, out: Any = None, **named: Any) -> Any:
            if out is not None and not is_watched(torch):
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
        if torch.compiler.is_dynamo_compiling() or (form := _form(args, named)) is None:
            return self._call(*args, **named)
        if form in self._direct:
            return self._source(*args, **named)
        result = self._call(*args, **named)  # It has the first word on errors and warnings.
        if not (named and isinstance(self._source, Module)):
            remember(self._direct, form, True)
        return result

    def __reduce__(self) -> tuple[Any, ...]:
        return defined, (self._source,)

    def __deepcopy__(self, memo: object) -> "TorchOp":
        return self


def _form(args: tuple[Any, ...], named: dict[str, Any]) -> Hashable:
    """Return a call's keywords and dtypes if it may skip PyTorch's dispatcher, else None."""
    observed = torch.autograd._profiler_enabled() or torch._C._is_tracing()
    if "out" in named or observed or is_watched(torch) or torch.overrides.has_torch_function(args):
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
    if not callable(fn):
        raise ArgumentError(f"to_torch: expected an operator or a function, got {fn!r}")
    with _lock, blaming("to_torch"):
        if fn not in _defined:
            source = build(fn) if isinstance(fn, Function) else fn
            source = source if isinstance(source, Op | Jitted | Module) else jit(source)
            _defined[fn] = _defined[source] = TorchOp(source)
        return _defined[fn]


def _unused_name(wanted: str) -> str:
    stem = re.sub(r"^[\W\d_]+", "", re.sub(r"\W", "_", wanted, flags=re.A)).rstrip("_") or "op"
    names = itertools.chain([stem], (f"{stem}_{k}" for k in itertools.count(2)))
    return next(x for x in names if not hasattr(torch.ops.opdef, x) and not iskeyword(x))
