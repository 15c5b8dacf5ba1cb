"""The matrix product, and its two implementations."""

from functools import partial
from typing import Any

import numpy as np

import topi
from opdef.api.op import define
from strategies import OpStrategy
from topi.computes.products import product
from topi.ir.dtypes import is_complex


@define(reference=np.matmul)
def matmul(a: Any, b: Any) -> Any:
    """The matrix product, batched as in NumPy. It fuses with its neighbours."""
    return topi.matmul(a, b)


@matmul.register_strategy("cpu", "cuda")
def _strategy(attrs: Any, input_types: Any, out_type: Any, target: Any) -> OpStrategy:
    """The tiled kernel, unless the numbers are complex or the target's `-libs` ask for a BLAS."""
    strategy, level = OpStrategy(), 15 if {"blas", "cublas"} & set(target.libs) else 5
    if not is_complex(out_type.dtype):
        strategy.add_implementation(topi.matmul, "matmul.tiles")
    strategy.add_implementation(partial(product, by_library=True), "matmul.library", level)
    return strategy
