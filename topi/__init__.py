"""What to compute: tensor expressions, the one `scanop` core, and the other kinds of stage."""

import importlib
from typing import TYPE_CHECKING, Any

from topi.backend import Backend, Launch
from topi.computes import axes
from topi.computes.axes import *  # noqa: F403
from topi.computes.control import cond, while_loop
from topi.computes.elementwise import broadcast_to, maths, zeros
from topi.computes.elementwise.maths import *  # noqa: F403
from topi.computes.external import extern
from topi.computes.linalg import cholesky, norm, solve, solve_triangular
from topi.computes.loops.scan import cumprod, cumsum, diff, scanop
from topi.computes.patterns import arange, eye, outer, repeat, roll, swapaxes, tile, tril, triu
from topi.computes.products import matmul
from topi.computes.random import random_normal, random_uniform
from topi.computes.scatter import bincount, scatter, update
from topi.computes.selection import argsort, as_size, compact, index, searchsorted, topk
from topi.computes.shapes.assembly import concatenate, full, ones, ones_like, pad, stack, zeros_like
from topi.computes.shapes.views import expand_dims, flip, moveaxis, reshape, squeeze, transpose
from topi.computes.watching import recur, watch
from topi.ir import Tensor, hints
from topi.ir.dtypes import highest, lowest
from topi.ir.operators import FUNCTIONS

__all__ = [
    "Tensor", "scanop", "recur", "compact", "extern", "while_loop", "cond", "as_size",
    "cumsum", "cumprod", "diff", "argsort", "searchsorted", "topk", "scatter", "bincount",
    "reshape", "transpose", "broadcast_to", "expand_dims", "squeeze", "flip", "moveaxis",
    "concatenate", "stack", "pad", "roll", "full", "zeros", "ones", "zeros_like", "ones_like",
    "arange", "eye", "tril", "triu", "outer", "repeat", "tile", "swapaxes",
    "norm", "solve", "cholesky", "solve_triangular", "random_uniform", "random_normal", "watch",
    "matmul", "lowest", "highest",
    "Backend", "Launch", "legalize",
    "Kernel", "MapKernel", "ScanKernel", "RecurKernel", "CompactKernel", "CoreKernel",
    "KeyedKernel", "WindowKernel", "QueueKernel", "LeastKernel",
]  # fmt: skip
__all__ += axes.__all__
__all__ += maths.__all__

# What Python's operators, indexing and NumPy's ufuncs call on traced values.
FUNCTIONS.update({name: getattr(maths, name) for name in maths.__all__})
FUNCTIONS.update(sum=axes.sum, mean=axes.mean, max=axes.max, min=axes.min, matmul=matmul)
FUNCTIONS.update(getitem=index, update=update, reshape=reshape, transpose=transpose)

# The modules of `topi.lowering` that define what only a back end needs. They load on first use.
_LAZY = ("kernels", "core_kernel", "keyed_kernels", "legalize")


def _load(name: str) -> Any:
    if name in ("cpu", "cuda", "generic"):
        return importlib.import_module(f"topi.{name}")
    for module in _LAZY if name in __all__ else ():
        if found := getattr(importlib.import_module(f"topi.lowering.{module}"), name, None):
            return found
    raise AttributeError(f"module 'topi' has no attribute {name!r}; {hints.advice(name)}")


if TYPE_CHECKING:
    from topi import cpu as cpu
    from topi import cuda as cuda
    from topi import generic as generic
    from topi.lowering.core_kernel import CoreKernel
    from topi.lowering.kernels import CompactKernel, Kernel, MapKernel, RecurKernel, ScanKernel
    from topi.lowering.keyed_kernels import KeyedKernel, LeastKernel, QueueKernel, WindowKernel
    from topi.lowering.legalize import legalize
else:  # A type checker that saw this would accept any name.
    __getattr__ = _load
