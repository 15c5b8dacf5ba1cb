"""Sums of products: `matmul`, `einsum` and `conv`."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import attrs
import numpy as np

import topi
from opdef.api.op import Op, define
from opdef.definition import attr, registry
from opdef.ops import references
from strategies import OpStrategy
from topi.computes import products
from topi.errors import AttrError, TypeInferenceError
from topi.ir import Dim, Size, assumptions, trace
from topi.ir.dtypes import carry_dtype, is_complex, promote
from topi.util import trees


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
    strategy.add_implementation(partial(products.product, by_library=True), "matmul.library", level)
    return strategy


@attrs.frozen
class EinsumAttrs:
    subscripts: str = attr(
        "...,...",
        doc='A letter for each axis, as in "ij,jk->ik". "..." stands for axes that broadcast.',
        converter=products.checked_subscripts,
    )


class _Einsum(Op):
    """An operator that also takes NumPy's order of arguments: the subscripts, then each operand."""

    def __call__(self, /, *args: Any, **named: Any) -> Any:
        if args and isinstance(args[0], str):
            args = args[1:], args[0]
        return super().__call__(*args, **named)


def _einsum(attrs: EinsumAttrs, operands: Sequence[Any]) -> Any:
    """NumPy's `einsum(subscripts, *operands)`, as products of pairs in a cheap order."""
    return products.einsum(attrs.subscripts, operands)


def _numpys(attrs: EinsumAttrs, operands: Sequence[Any]) -> Any:
    return np.einsum(attrs.subscripts, *map(references._wide, operands))


einsum = _Einsum(_einsum, EinsumAttrs, None, _numpys, "einsum", False)
registry.register(einsum)


def _at_least(least: int) -> Any:
    def validate(instance: Any, field: Any, value: Any) -> None:
        if any(isinstance(n, int) and n < least for n in trees.leaves(value)):
            raise AttrError(f"{field.name}: expected {least} or more, got {value}")

    return validate


@attrs.frozen
class ConvAttrs:
    strides: int | tuple[int, ...] = attr(
        1, doc="The step between windows: one for all axes, or one each.", validator=_at_least(1)
    )
    padding: int | tuple[int | Size, ...] = attr(
        0,
        doc="Zeros at both ends: one count for all axes, one each, or the starts and the ends.",
        validator=_at_least(0),
    )
    dilations: int | tuple[int, ...] = attr(
        1, doc="The step within a window: one for all axes, or one each.", validator=_at_least(1)
    )
    groups: int = attr(
        1, doc="How many separate groups the channels and filters form.", validator=_at_least(1)
    )


def _per_axis(name: str, value: Any, rank: int, ends: int = 1) -> tuple[Any, ...]:
    """The attr `name`, with an entry for each of the `ends` of each spatial axis."""
    values = value if isinstance(value, tuple) else (value,) * rank
    if len(values) not in (rank, ends * rank):
        counts = " or ".join(map(str, sorted({rank, ends * rank})))
        raise AttrError(f"{name}: expected an int, or {counts} of them for this rank, got {value}")
    return values * (ends * rank // len(values))


@define(attrs=ConvAttrs, reference=references.by_keyword(references.conv))
def conv(attrs: ConvAttrs, x: Any, w: Any) -> Any:
    """ONNX's Conv without the bias, over 1 to 3 spatial axes. The filters are not flipped.

    x is (batch, channels, *lengths), and w is (filters, channels // groups, *window).
    """
    if x.ndim != w.ndim or not 3 <= x.ndim <= 5:
        raise TypeInferenceError(
            f"expected x and w of one rank from 3 to 5, got {x.ndim} and {w.ndim}"
        )
    rank, groups, (filters, channels) = x.ndim - 2, attrs.groups, w.shape[:2]
    strides = _per_axis("strides", attrs.strides, rank)
    dilations = _per_axis("dilations", attrs.dilations, rank)
    padding = _per_axis("padding", attrs.padding, rank, 2)
    message = f"x has {{}} channels, but w takes {{}} in {groups} group{'s' * (groups > 1)}"
    trace.require(x.shape[1], "==", groups * channels, message)
    trace.require(filters % groups, "==", 0, f"w has {{}} filters left over from {groups} groups")
    if groups > 1:
        filters, channels = assumptions.pinned(filters), assumptions.pinned(channels)
    counts: list[Dim] = []
    for k, (n, window) in enumerate(zip(x.shape[2:], w.shape[2:])):
        span, padded = dilations[k] * (window - 1) + 1, n + padding[k] + padding[rank + k]
        trace.require(1, "<=", window, f"w is empty on axis {k + 2}")
        message = f"on axis {k + 2} w spans {{}}, but the padded x has {{}}"
        trace.require(span, "<=", padded, message)
        counts.append((padded - span) // strides[k] + 1)
    dtype = promote([(x.dtype, False), (w.dtype, False)])[0]
    wide, each = carry_dtype(dtype), filters // groups
    c, *taps = map(topi.reduce_axis, (channels, *w.shape[2:]))

    def element(n: Any, g: Any, f: Any, *at: Any) -> Any:
        place = (s * i + d * u - p for s, i, d, u, p in zip(strides, at, dilations, taps, padding))
        pixel = x.read((n, g * channels + c, *place), "padded")
        weight = w.read((g * each + f, c, *taps), "unchecked")
        return topi.sum(topi.cast(pixel, wide) * topi.cast(weight, wide), (c, *taps), wide)

    grouped = topi.compute((x.shape[0], groups, each, *counts), element)
    return topi.cast(topi.reshape(grouped, (x.shape[0], filters, *counts)), dtype)
