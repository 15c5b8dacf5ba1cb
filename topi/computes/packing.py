"""A matrix product as one `recur`, whose state is a tile of the result that stays in registers."""

from typing import Any

import numpy as np

from topi.computes.elementwise.maps import as_tensor, mapped
from topi.computes.loops.recurrence import recur
from topi.computes.shapes.filling import pad
from topi.computes.shapes.join import concatenate
from topi.computes.shapes.views import reshape
from topi.ir import ranges, scalar, sizes, trace
from topi.ir.sizes import Dim
from topi.ir.tensor import Constant, Tensor

# Twelve sums, three vectors of `b` and one element of `a` fill sixteen registers.
_ROWS, VECTORS = 4, 3
_USUAL_DEPTH = 512  # Stands for an inner size that is a name.
_PANEL_BYTES = 160 << 10  # A panel of `b` stays in the second-level cache while the rows pass by.


def _panels(depth: Dim, width: Dim, tile: int) -> tuple[Dim, int]:
    """The number of panels, and of tiles side by side in each: that which needs least padding."""
    tiles, strips = (width + tile - 1) // tile, 2
    if isinstance(tiles, int):
        rows = max(depth, 1) if isinstance(depth, int) else _USUAL_DEPTH
        most = max(_PANEL_BYTES // (4 * rows * tile), 2)
        best = min(range(most, most // 3, -1), key=lambda count: (-tiles % count, count % 2))
        strips = max(tiles, 1) if tiles <= most else best
    return (width + strips * tile - 1) // (strips * tile), strips


def _packed(b: Tensor, groups: Dim, panels: Dim, strips: int, lanes: int) -> Tensor:
    """`b` in the order that it is read in. A constant is laid out so, now."""
    x: Any
    widen: Any
    x, widen = (b.stage.array, np.pad) if isinstance(b.stage, Constant) else (b, pad)
    rest = ranges.maximum(panels * strips * VECTORS * lanes - b.shape[-1], 0)
    x = x if sizes.same(rest, 0) else widen(x, [*[(0, 0)] * (b.ndim - 1), (0, rest)])
    x = x.reshape(groups, b.shape[-2], panels, VECTORS, strips, lanes)
    return as_tensor(x.transpose(0, 2, 4, 1, 3, 5))


def packed_product(a: Tensor, b: Tensor, lanes: int) -> Tensor:
    """`a @ b` in float32 vectors of `lanes`. `b` is one matrix, or has the batch axes of `a`."""
    *batch, depth, width = b.shape
    trace.require(a.shape[-1], "==", depth, "expected equal inner sizes, got {} and {}")
    groups, count = sizes.product(batch), sizes.product(a.shape[len(batch) : -1])
    blocks, (panels, strips) = (count + _ROWS - 1) // _ROWS, _panels(depth, width, VECTORS * lanes)
    left, right = reshape(a, (groups, count, depth)), _packed(b, groups, panels, strips, lanes)
    loop, span = (groups, panels, blocks, 1, strips, depth, lanes), strips * VECTORS * lanes

    def row(r: int) -> Tensor:
        """The last block repeats the last row."""
        return mapped(
            loop, lambda at: left.at((at[0], ranges.minimum(at[2] * _ROWS + r, count - 1), at[5]))
        )

    def vector(v: int) -> Tensor:
        return mapped(loop, lambda at: right.at((at[0], at[1], at[4], at[5], v, at[6])))

    def step(sums: Any, factors: Any) -> Any:
        pairs = [(x, y) for x in factors[0] for y in factors[1]]
        return tuple(scalar.make("multiply_add", *xy, s) for xy, s in zip(pairs, sums)), None

    data = tuple(map(row, range(_ROWS))), tuple(map(vector, range(VECTORS)))
    sums, _ = recur(step, (np.float32(0),) * (_ROWS * VECTORS), data, axis=5)
    tiles = reshape(concatenate(sums, 3), (groups, panels, blocks * _ROWS, span))
    rows = mapped((groups, count, panels, span), lambda at: tiles.at((at[0], at[2], at[1], at[3])))
    # Fused, the index arithmetic of its neighbours would slow the loop, and its own slow theirs.
    trace.current().barriers.update((left, right, rows))
    wide = reshape(rows, (*a.shape[:-1], panels * span))
    return mapped((*a.shape[:-1], width), wide.at)
