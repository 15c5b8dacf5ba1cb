"""The gradient and `vmap` rules of extern stages. Only a matrix product has a gradient."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import attrs

from topi.autodiff import guards
from topi.autodiff.examples import Batched, Examples
from topi.autodiff.reads import summed_to
from topi.autodiff.sweep import Sweep, Terms
from topi.computes import products
from topi.computes.patterns import swapaxes
from topi.computes.shapes.views import expand_dims, reshape, squeeze
from topi.errors import GradientError
from topi.ir import sizes, trace
from topi.ir.dtypes import is_complex
from topi.ir.stages import Extern, MatMul
from topi.ir.tensor import Tensor
from topi.ir.types import TensorType


def refuse_gradient(stage: Extern, cotangents: Sequence[Tensor], sweep: Sweep) -> Terms:
    owner = trace.current().owners.get(stage, "").rpartition(".")[0]
    name = getattr(stage.fn, "__name__", repr(stage.fn))
    fix = f"@{owner}.register_gradient" if owner else "its register_gradient"
    raise GradientError(
        f"no gradient can be derived for the extern stage {name}"
        + (f" of {owner}: " if owner else ": call it from an operator of its own, and ")
        + f"decorate fn(attrs, inputs, outputs, cotangents) with {fix}"
    )


def matmul_gradient(stage: MatMul, cotangents: Sequence[Tensor], sweep: Sweep) -> Terms:
    a, b = (x.conj() if is_complex(x.dtype) else x for x in stage.operands)
    (g,) = cotangents
    if b.ndim == 1:
        b, g = expand_dims(b, -1), expand_dims(g, -1)
    if a.ndim == 1:
        a, g = expand_dims(a, 0), expand_dims(g, -2)
    by_a = summed_to(guards.matmul(g, swapaxes(b, -1, -2), stage.by_library), a)
    if b.ndim == 2:  # One product over all the rows, and not one per batch and then their sum.
        a, g = (reshape(x, (sizes.product(a.shape[:-1]), x.shape[-1])) for x in (a, g))
    by_b = summed_to(guards.matmul(swapaxes(a, -1, -2), g, stage.by_library), b)
    return ((x, reshape(term, x.shape)) for x, term in zip(stage.operands, (by_a, by_b)))


def batched(stage: Extern, batch: Examples) -> list[Batched]:
    """Batch an extern: one call for all examples if it is `batchable`, else one call for each."""
    whole = getattr(stage.fn, "batchable", False)
    varies = tuple(whole or x in batch.known for x in stage.operands)
    new = Extern.of(
        stage.fn if whole else _Each(stage.fn, varies),
        tuple(batch.along(x, 0) if own else x for x, own in zip(stage.operands, varies)),
        tuple(TensorType((batch.size, *t.shape), t.dtype) for t in stage.types),
    )
    return [Batched(x, 0) for x in new.outputs]


@attrs.frozen
class _Each:
    """An extern's `fn`, called once for each example. `varies` says which operands are batched."""

    fn: Callable[..., Any]
    varies: tuple[bool, ...]

    @property
    def __name__(self) -> str:
        return str(getattr(self.fn, "__name__", self.fn))

    def __call__(self, *arrays: Any) -> None:
        varies = self.varies + (True,) * (len(arrays) - len(self.varies))
        for k in range(len(arrays[-1])):
            self.fn(*(x[k, ...] if own else x for x, own in zip(arrays, varies)))


def batched_matmul(stage: MatMul, batch: Examples) -> list[Batched]:
    matmul = partial(
        guards.matmul if stage.guarded else products.product, by_library=stage.by_library
    )
    return [Batched(_matmul(matmul, stage.operands[0], stage.operands[1], batch), 0)]


def _matmul(matmul: Callable[..., Tensor], a: Tensor, b: Tensor, batch: Examples) -> Tensor:
    if b not in batch.known and b.ndim <= 2:  # The examples are more rows of one product.
        rows = batch.along(a, 0)
        product = matmul(reshape(rows, (sizes.product(rows.shape[:-1]), a.shape[-1])), b)
        return reshape(product, (*rows.shape[:-1], *b.shape[1:]))
    if a not in batch.known and a.ndim == 2 and b.ndim == 1:
        return matmul(batch.along(b, 0), a.T)

    def stack(x: Tensor, vector_axis: int) -> Tensor:
        y = batch.along(x, 0) if x in batch.known else expand_dims(x, 0)
        y = expand_dims(y, vector_axis) if x.ndim == 1 else y
        return expand_dims(y, [*range(1, 2 + max(a.ndim, b.ndim, 2) - y.ndim)])

    return squeeze(matmul(stack(a, -2), stack(b, -1)), [-2] * (a.ndim == 1) + [-1] * (b.ndim == 1))
