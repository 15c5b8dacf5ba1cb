"""The constant right side of a product, laid out once in the panels that its kernel reads."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from topi.ir import ranges, scalar, sizes
from topi.ir.dtypes import DType, is_complex, is_half
from topi.ir.scalar import TRUE, Scalar
from topi.ir.sizes import Shape
from topi.ir.tensor import Constant, Tensor
from topi.lowering.domain import Domain
from topi.lowering.kernels import Scalars
from topi.lowering.products import ALONG, LINE, PANEL, Side
from topi.lowering.reuse import Roles
from topi.util.interning import intern

_FEWEST_COLUMNS = PANEL // 2  # With fewer, most of a panel would be padding.


def packed_constants(domain: Domain, shape: Shape, roles: Roles, values: Scalars) -> Side | None:
    """Return a `Side` that loads `values` from packed panels. None unless all are constants."""
    axes = (*roles.terms, *roles.columns)
    lengths = tuple(n for k in axes if isinstance(n := shape[k], int))
    atoms = list(ranges.extents_of(shape))
    views = [view for x in values if (view := _view(x, [atoms[k] for k in axes]))]
    depth = math.prod(lengths[: len(roles.terms)])
    if len(views) < max(len(values), 1) or len(lengths) < len(axes) or not depth:
        return None
    if math.prod(lengths) // depth < _FEWEST_COLUMNS:
        return None
    offset = (LINE[0] * domain.parameter(depth) + ALONG[-1]) * PANEL + LINE[-1]
    loads = []
    for x, view in zip(values, views):
        parts = *view, lengths, depth, x.dtype
        panels = intern((_panels, *parts), partial(_panels, *parts))
        loads.append(scalar.node("load", (offset, TRUE), x.dtype, domain.operand(panels)))
    return Side(tuple(loads), (), ((scalar.const(PANEL),), ()))


def _view(x: Scalar, indices: Sequence[sizes.Atom]) -> tuple[Tensor, int, tuple[int, ...]] | None:
    """If `x` loads (and perhaps widens) a constant, return it, its offset and index strides."""
    if is_half(x.dtype):  # The kernel would have to widen it at every use.
        return None
    if x.op == "cast" and np.can_cast(x.args[0].dtype, x.dtype):
        x = x.args[0]
    plain = x.op == "load" and x.args[1] is TRUE and not is_complex(x.dtype)
    offset = scalar.as_size(x.args[0]) if plain and isinstance(x.operand.stage, Constant) else None
    if offset is None:
        return None
    terms = dict(sizes.terms_of(offset))
    first, strides = terms.pop((), 0), tuple(terms.pop((atom,), 0) for atom in indices)
    return None if terms else (x.operand, first, strides)


def _panels(
    source: Tensor,
    first: int,
    strides: tuple[int, ...],
    lengths: tuple[int, ...],
    depth: int,
    dtype: DType,
) -> Tensor:
    """Copy a strided view of `source` to a constant (panels, depth, `PANEL`), padded with 0."""
    assert isinstance(source.stage, Constant)
    flat = source.stage.array.reshape(-1)[first:]
    view = np.lib.stride_tricks.as_strided(flat, lengths, [n * flat.itemsize for n in strides])
    matrix = view.reshape(depth, -1)
    shape = -(-matrix.shape[1] // PANEL), depth, PANEL
    # No vector of a panel should straddle two cache lines.
    memory = np.zeros(math.prod(shape) * dtype.itemsize + 64, np.uint8)
    panels = memory[-memory.ctypes.data % 64 :][: memory.size - 64].view(dtype).reshape(shape)
    for k, panel in enumerate(panels):
        columns = matrix[:, k * PANEL : (k + 1) * PANEL]
        panel[:, : columns.shape[1]] = columns
    return Constant(panels).output()
