"""Declare a tensor operator once, and get types, dispatch, fused kernels, gradients and checks."""

import importlib
import typing

from opdef import _siblings  # noqa: F401

# isort: split
from opdef import ops
from opdef.api.op import Op, define
from opdef.definition.registry import get_op, list_ops
from opdef.definition.schema import attr
from opdef.definition.solver import FuncType, IncompleteType
from opdef.ops import *  # noqa: F403
from opdef.ops.scans.definition import define_scan
from opdef.ops.scans.schema import ScanopAttrs, scanop_rel
from opdef.runtime.executable import set_num_threads
from strategies import OpStrategy, Target
from strategies.kinds import register_target
from topi import errors
from topi.backend import compile_count
from topi.cpu.runtime.threads import get_num_threads
from topi.errors import *  # noqa: F403
from topi.ir.sizes import size
from topi.ir.types import ANY as Any
from topi.ir.types import TensorType, TupleType

if typing.TYPE_CHECKING:
    from opdef.api.build import build
    from opdef.api.devices import to_device
    from opdef.api.jit import jit
    from opdef.api.module import Module
    from opdef.checking.checker import check
    from opdef.checking.pattern import OpPattern
    from opdef.graph.expr import Call, Const, Expr, Function, Var, const, var
    from opdef.graph.passes import rewrite, structural_equal, walk
    from opdef.graph.queries import infer_type, select_implementation
    from opdef.interop.jax import to_jax
    from opdef.interop.onnx import from_onnx
    from opdef.interop.torch import to_torch
    from opdef.text import parse
    from opdef.transforms.gradients import grad, value_and_grad, vjp
    from opdef.transforms.jvp import jvp
    from opdef.transforms.vmap import vmap
    from opdef.tuning.tuner import tune
    from topi.util.labels import factorize

__version__ = "0.1.0"

# Public name -> the module that defines it, which loads on first use.
_LAZY: dict[str, str] = {
    **dict.fromkeys(("var", "const", "Var", "Const"), "opdef.graph.expr"),
    **dict.fromkeys(("Expr", "Call", "Function"), "opdef.graph.expr"),
    **dict.fromkeys(("infer_type", "select_implementation"), "opdef.graph.queries"),
    "to_device": "opdef.api.devices",
    "build": "opdef.api.build",
    "jit": "opdef.api.jit",
    "Module": "opdef.api.module",
    "OpPattern": "opdef.checking.pattern",
    "parse": "opdef.text",
    **dict.fromkeys(("rewrite", "structural_equal", "walk"), "opdef.graph.passes"),
    "from_onnx": "opdef.interop.onnx",
    "tune": "opdef.tuning.tuner",
    "check": "opdef.checking.checker",
    **dict.fromkeys(("grad", "value_and_grad", "vjp"), "opdef.transforms.gradients"),
    "jvp": "opdef.transforms.jvp",
    "vmap": "opdef.transforms.vmap",
    "factorize": "topi.util.labels",
    "to_jax": "opdef.interop.jax",
    "to_torch": "opdef.interop.torch",
}

__all__ = [
    "attr", "define", "define_scan", "get_op", "list_ops", "Op", "ScanopAttrs", "scanop_rel",
    "TensorType", "TupleType", "FuncType", "IncompleteType", "Any", "size",
    "Target", "register_target", "to_device", "OpStrategy", "select_implementation", "OpPattern",
    "var", "const", "Expr", "Call", "Function", "infer_type", "parse", "build", "Module", "jit",
    "rewrite", "structural_equal", "walk", "Var", "Const", "tune", "factorize",
    "compile_count", "get_num_threads", "set_num_threads",
    "grad", "value_and_grad", "vjp", "jvp", "vmap",
    "check", "to_torch", "to_jax", "from_onnx",
]  # fmt: skip
__all__ += errors.__all__
__all__ += ops.__all__


def _load(name: str) -> typing.Any:
    if name == "testing":
        return importlib.import_module("opdef.testing")
    if name not in _LAZY:
        raise AttributeError(f"module 'opdef' has no attribute {name!r}")
    return globals().setdefault(name, getattr(importlib.import_module(_LAZY[name]), name))


if not typing.TYPE_CHECKING:  # A type checker that saw this would accept any name.
    __getattr__ = _load


def __dir__() -> list[str]:
    return sorted(__all__)
