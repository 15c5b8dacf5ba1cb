"""Products with a model's weights."""

from typing import Any

import numpy as np

import topi
from opdef.api.op import define
from strategies import OpStrategy
from strategies.target import may_run
from topi.computes import packing
from topi.ir import trace
from topi.ir.dtypes import FLOAT32
from topi.ir.sizes import same_shape
from topi.ir.types import ANY

__all__ = ["packed_matmul"]


@define(reference=np.matmul)
def packed_matmul(a: Any, b: Any) -> Any:
    """`matmul` for models. In float32 with AVX2 it calls no library, and packs a constant b."""
    return topi.matmul(a, b)


def _in_tiles(a: Any, b: Any) -> Any:
    return topi.matmul(a, b) if trace.current().in_step else packing.packed_product(a, b)


@packed_matmul.register_strategy("cpu")
def _strategy(attrs: Any, input_types: Any, out_type: Any, target: Any) -> OpStrategy:
    """The tile suits registers of eight floats. With wider ones, the library has more to offer."""
    from topi.cpu import machine

    strategy, (a, b), host = OpStrategy(), input_types, machine.host()
    suits = may_run(target, "cpu") and "+fma" in host.features and host.vector_bytes == 32
    known = not any(n is ANY for n in (*a.shape, *b.shape))
    batches = b.ndim == 2 or (b.ndim > 2 and known and same_shape(a.shape[:-2], b.shape[:-2]))
    narrow = b.ndim > 1 and isinstance(b.shape[-1], int) and b.shape[-1] < packing.TILE_WIDTH
    if suits and batches and not narrow and a.dtype == b.dtype == FLOAT32:
        strategy.add_implementation(_in_tiles, name="packed_matmul.tiles")
    return strategy
