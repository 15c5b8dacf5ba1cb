# Written by `python -m tools.regenerate`.
# mypy: disable-error-code="override, overload-overlap"
# ruff: noqa
# fmt: off

from opdef.api.jit import jit as jit
from opdef.api.module import Module as Module
from opdef.api.module import build as build
from opdef.api.op import Op as Op
from opdef.api.op import define as define
from opdef.arrays import to_device as to_device
from opdef.checking.checker import check as check
from opdef.checking.pattern import OpPattern as OpPattern
from opdef.definition.registry import get_op as get_op
from opdef.definition.registry import list_ops as list_ops
from opdef.definition.schema import attr as attr
from opdef.definition.solver import FuncType as FuncType
from opdef.definition.solver import IncompleteType as IncompleteType
from opdef.graph.expr import Call as Call
from opdef.graph.expr import Const as Const
from opdef.graph.expr import Expr as Expr
from opdef.graph.expr import Function as Function
from opdef.graph.expr import Var as Var
from opdef.graph.expr import const as const
from opdef.graph.expr import var as var
from opdef.graph.passes import rewrite as rewrite
from opdef.graph.passes import structural_equal as structural_equal
from opdef.graph.passes import walk as walk
from opdef.graph.queries import infer_type as infer_type
from opdef.graph.queries import select_implementation as select_implementation
from opdef.interop.jax import to_jax as to_jax
from opdef.interop.onnx import from_onnx as from_onnx
from opdef.interop.torch import to_torch as to_torch
from opdef.ops.scans.definition import ScanopAttrs as ScanopAttrs
from opdef.ops.scans.definition import define_scan as define_scan
from opdef.ops.scans.definition import scanop_rel as scanop_rel
from opdef.runtime.executable import set_num_threads as set_num_threads
from opdef.text import parse as parse
from opdef.transforms.control import cond as cond
from opdef.transforms.control import while_loop as while_loop
from opdef.transforms.gradients import grad as grad
from opdef.transforms.gradients import jvp as jvp
from opdef.transforms.gradients import value_and_grad as value_and_grad
from opdef.transforms.gradients import vjp as vjp
from opdef.transforms.vmap import vmap as vmap
from opdef.tuning import tune as tune
from strategies import OpStrategy as OpStrategy
from strategies import Target as Target
from strategies.kinds import register_target as register_target
from topi.backend import compile_count as compile_count
from topi.cpu.runtime.threads import get_num_threads as get_num_threads
from topi.ir.sizes import size as size
from topi.ir.types import TensorType as TensorType
from topi.ir.types import TupleType as TupleType
from topi.util.labels import factorize as factorize
from opdef import ops as ops, testing as testing
from opdef.ops import *
from topi.errors import *
from topi.ir.types import ANY

Any = ANY
__version__: str
