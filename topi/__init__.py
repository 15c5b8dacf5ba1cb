"""What to compute: tensor expressions, the one `scanop` core, and the other kinds of stage."""

import importlib
from typing import Any

from topi import maths
from topi.compaction import compact
from topi.dtypes import highest, lowest
from topi.external import argsort, extern, matmul
from topi.join import concatenate
from topi.maps import broadcast_to, compute
from topi.maths import *  # noqa: F403
from topi.recurrence import recur
from topi.reduction import argmax, argmin, max, mean, min, prod, reduce, sum
from topi.scan import cumprod, cumsum, scanop
from topi.tensor import Tensor
from topi.views import expand_dims, flip, reshape, squeeze, transpose

__all__ = [
    "Tensor",
    "compute", "scanop", "recur", "reduce", "compact", "extern", "concatenate",
    "cumsum", "cumprod", "sum", "prod", "max", "min", "mean", "argmax", "argmin", "argsort",
    "reshape", "transpose", "broadcast_to", "expand_dims", "squeeze", "flip",
    "matmul", "lowest", "highest",
]  # fmt: skip
__all__ += maths.__all__


def __getattr__(name: str) -> Any:
    if name in ("cpu", "cuda", "generic"):
        return importlib.import_module(f"topi.{name}")
    raise AttributeError(f"module 'topi' has no attribute {name!r}")
