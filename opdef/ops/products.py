"""Products with a model's weights."""

from functools import partial
from typing import Any

import numpy as np

import topi
from opdef.api.op import define
from strategies import OpStrategy
from strategies.target import may_run
from topi.computes import packing
from topi.ir.dtypes import FLOAT32
from topi.ir.loops import in_a_step
from topi.ir.sizes import same_shape
from topi.ir.types import ANY

__all__ = ["packed_matmul"]

_AVX2_LANES = 8
_WIDE = 192  # Columns of which the padding of a wider tile wastes a fifth at most.


@define(reference=np.matmul)
def packed_matmul(a: Any, b: Any) -> Any:
    """`matmul` for models. In float32 from AVX2 on it calls no library, and packs a constant b."""
    return topi.matmul(a, b)


def _in_tiles(lanes: int, a: Any, b: Any) -> Any:
    return topi.matmul(a, b) if in_a_step([a, b]) else packing.packed_product(a, b, lanes)


@packed_matmul.register_strategy("cpu")
def _strategy(attrs: Any, input_types: Any, out_type: Any, target: Any) -> OpStrategy:
    """A tile takes the widest registers if `b` is known to fill several, and else those of AVX2."""
    from topi.cpu.llvm import machine

    strategy, (a, b), host = OpStrategy(), input_types, machine.host()
    suits = may_run(target, "cpu") and "+fma" in host.features
    known = not any(n is ANY for n in (*a.shape, *b.shape))
    batches = b.ndim == 2 or (b.ndim > 2 and known and same_shape(a.shape[:-2], b.shape[:-2]))
    width = b.shape[-1] if b.ndim > 1 and isinstance(b.shape[-1], int) else None
    lanes = host.vector_bytes // 4 if (width or 0) >= _WIDE else _AVX2_LANES
    narrow = width is not None and width < packing.VECTORS * lanes
    if suits and batches and not narrow and a.dtype == b.dtype == FLOAT32:
        strategy.add_implementation(partial(_in_tiles, lanes), name="packed_matmul.tiles")
    return strategy
