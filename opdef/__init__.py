"""Declare a tensor operator once, and get types, dispatch, fused kernels, gradients and checks."""

import importlib
import typing

from opdef import _siblings  # noqa: F401

# isort: split
from opdef import ops
from opdef.ops import *  # noqa: F403
from topi import errors
from topi.errors import *  # noqa: F403
from topi.ir.types import ANY as Any

__version__ = "0.2.0"

# The other public names, by the module that defines them. A module loads when it is first needed.
# Type checkers read `__init__.pyi`, which `python -m tools.regenerate` writes from this table.
_PUBLIC = {
    "opdef.api.jit": ["jit"],
    "opdef.api.module": ["Module", "build"],
    "opdef.api.op": ["Op", "define"],
    "opdef.arrays": ["to_device"],
    "opdef.checking.checker": ["check"],
    "opdef.checking.pattern": ["OpPattern"],
    "opdef.definition.registry": ["get_op", "list_ops"],
    "opdef.definition.schema": ["attr"],
    "opdef.definition.solver": ["FuncType", "IncompleteType"],
    "opdef.graph.expr": ["Call", "Const", "Expr", "Function", "Var", "const", "var"],
    "opdef.graph.passes": ["rewrite", "structural_equal", "walk"],
    "opdef.graph.queries": ["infer_type", "select_implementation"],
    "opdef.interop.jax": ["to_jax"],
    "opdef.interop.onnx": ["from_onnx"],
    "opdef.interop.torch": ["to_torch"],
    "opdef.ops.scans.definition": ["ScanopAttrs", "define_scan", "scanop_rel"],
    "opdef.runtime.executable": ["set_num_threads"],
    "opdef.text": ["parse"],
    "opdef.transforms.control": ["cond", "while_loop"],
    "opdef.transforms.gradients": ["grad", "jvp", "value_and_grad", "vjp"],
    "opdef.transforms.vmap": ["vmap"],
    "opdef.tuning": ["tune"],
    "strategies": ["OpStrategy", "Target"],
    "strategies.kinds": ["register_target"],
    "topi.backend": ["compile_count"],
    "topi.cpu.runtime.threads": ["get_num_threads"],
    "topi.ir.sizes": ["size"],
    "topi.ir.types": ["TensorType", "TupleType"],
    "topi.util.labels": ["factorize"],
}
_HOMES = {name: module for module, names in _PUBLIC.items() for name in names}

__all__ = ["Any", *_HOMES, *errors.__all__, *ops.__all__]


def __getattr__(name: str) -> typing.Any:
    if name == "testing":
        return importlib.import_module("opdef.testing")
    if name not in _HOMES:
        raise AttributeError(f"module 'opdef' has no attribute {name!r}")
    return globals().setdefault(name, getattr(importlib.import_module(_HOMES[name]), name))


def __dir__() -> list[str]:
    return sorted(__all__)
