"""Stubs that show editors and type checkers opdef's names, and each built-in's signature.

A call has one overload for each input that may be another library's array or a traced value, and a
last one that gives NumPy. No NumPy array matches two, or mypy would give up and infer `Any`.
"""

import inspect
import types
import typing
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

import opdef
from opdef import ops
from opdef.checking import discovery
from opdef.definition import schema
from topi.ir.sizes import Size

_NOTICE = """\
# Written by `python -m tools.regenerate`.
# mypy: disable-error-code="override, overload-overlap"
# ruff: noqa
# fmt: off
"""
_PACKAGE = """\
from opdef import ops as ops, testing as testing
from opdef.ops import *
from topi.errors import *
from topi.ir.types import ANY

Any = ANY
__version__: str
"""
_SIGNATURES = """\
from collections.abc import Sequence
from typing import Any, Literal, Protocol, TypeAlias, overload

import numpy as np
from numpy.typing import DTypeLike, NDArray

from opdef.api.op import Op
from opdef.graph.expr import Expr
from strategies import Target
from topi.ir.sizes import Size

class _TorchOrTraced(Protocol):
    @property
    def __torch_function__(self) -> Any: ...

class _Dask(Protocol):
    @property
    def __dask_graph__(self) -> Any: ...

class _OnDevice(Protocol):
    @property
    def itemsize(self) -> int: ...
    @property
    def get(self) -> Any: ...

_Foreign: TypeAlias = _TorchOrTraced | _Dask | _OnDevice
_Int: TypeAlias = int | np.integer[Any]
_Float: TypeAlias = float | np.floating[Any] | np.integer[Any]
"""
_WIDENED = {
    int: "_Int",
    float: "_Float",
    Size: "Size",
    np.dtype: "DTypeLike",
    types.NoneType: "None",
    tuple[int | Size, ...]: "_Int | Size | str | Sequence[_Int | Size | str] | NDArray[Any]",
}
_CALL_OPTIONS = {"out": "Any", "target": "Target | str | None"}


def files() -> dict[str, str]:
    """The text of each stub, by its path. Operators that are called alike share a class."""
    classes: dict[str, str] = {}
    names = []
    for name in ops.__all__:
        op = getattr(ops, name)
        cls = classes.setdefault("".join(_overloads(op)), f"Like{name.title().replace('_', '')}")
        doc = op.doc.replace("\\", "\\\\").replace('"', '\\"')
        names.append(f'{name}: signatures.{cls}\n"""{doc}"""\n')
    listed = "".join(f'    "{name}",\n' for name in ops.__all__)
    public = [f"from {home} import {name} as {name}\n" for name, home in opdef._HOMES.items()]
    return {
        "opdef/__init__.pyi": "\n".join([_NOTICE, "".join(public) + _PACKAGE]),
        "opdef/api/signatures.pyi": "\n".join(
            [_NOTICE, _SIGNATURES, *(f"class {cls}(Op):\n{body}" for body, cls in classes.items())]
        ),
        "opdef/ops/__init__.pyi": "\n".join(
            [_NOTICE, "from opdef.api import signatures\n", f"__all__ = [\n{listed}]\n", *names]
        ),
    }


def _overloads(op: opdef.Op) -> Iterator[str]:
    required = [name for name in op.inputs if name not in op.optional]
    if op is ops.einsum:  # It also takes NumPy's order of arguments.
        options = "".join(f", {name}: {kind} = None" for name, kind in _CALL_OPTIONS.items())
        parameters = f"self, subscripts: str, /, *operands: Any{options}"
        yield f"    @overload\n    def __call__({parameters}) -> Any: ...\n"
    if op.inputs and op.inputs[0] not in op.sequences:
        yield _overload(op, {op.inputs[0]: "Expr"}, "Expr")
    for name in required:
        kind = "Sequence[_Foreign] | Expr" if name in op.sequences else "_Foreign"
        yield _overload(op, {name: kind}, "Any")
    if not op.inputs:  # A stub with one signature has no overloads.
        yield _overload(op, {}, "Any").removeprefix("    @overload\n")
    else:
        yield _overload(op, {}, "tuple[NDArray[Any], ...]" if _gives_tuple(op) else "NDArray[Any]")


def _overload(op: opdef.Op, inputs: dict[str, str], result: str) -> str:
    kinds = dict.fromkeys(op.input_names, "Any") | inputs | _CALL_OPTIONS
    for field in schema.fields_of(op.attrs):
        kinds[field.alias] = _accepted(schema.annotations(op.attrs)[field.name])
    parameters = ["self"]
    for p in inspect.signature(op).parameters.values():
        if p.kind is p.KEYWORD_ONLY and "*" not in parameters:
            parameters.append("*")
        default = repr(p.default) if isinstance(p.default, int | str | None) else "..."
        parameters.append(
            f"{p.name}: {kinds[p.name]}" + f" = {default}" * (p.default is not p.empty)
        )
    return f"    @overload\n    def __call__({', '.join(parameters)}) -> {result}: ...\n"


def _accepted(annotation: Any) -> str:
    """What a call may give for an attr with this annotation."""
    origin, args = typing.get_origin(annotation), typing.get_args(annotation)
    if annotation in _WIDENED:
        return _WIDENED[annotation]
    if origin in (typing.Union, types.UnionType):
        return " | ".join(map(_accepted, args))
    if origin in (tuple, Sequence):
        items = dict.fromkeys(_accepted(arg) for arg in args if arg is not ...)
        return f"Sequence[{' | '.join(items)}] | NDArray[Any]"
    return inspect.formatannotation(annotation)


def _gives_tuple(op: opdef.Op) -> bool:
    case = next(discovery.examples(op))
    return isinstance(case.traced(op.compute), tuple)
