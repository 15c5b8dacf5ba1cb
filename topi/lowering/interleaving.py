"""Complex buffers as interleaved reals, so that no back end meets a complex number.

Tracing has spelled all complex arithmetic on parts. What is left is loads and stores.
"""

from typing import Any

import attrs
import numpy as np

from topi.ir import DType, Scalar, scalar
from topi.ir.dtypes import COMPLEX64, FLOAT32, UINT64, is_complex, part_dtype
from topi.ir.scalar import cast, make, node
from topi.lowering.core_kernel import CoreKernel
from topi.lowering.kernels import Kernel, Store
from topi.lowering.program import Program
from topi.lowering.steps import KernelStep, Step

_UINT32 = np.dtype("uint32")


def interleaved(program: Program, words: bool) -> Program:
    """Make the complex operands of `program` real. With `words` a complex64 is one uint64."""

    def changed(step: Step) -> Step:
        if not isinstance(step, KernelStep):
            return step
        dtypes = (*step.kernel.operands, *getattr(step.kernel, "buffers", ()))
        return step.changed(_Layout(words).kernel) if any(map(is_complex, dtypes)) else step

    group_of = {changed(step): number for step, number in program.group_of.items()}
    return attrs.evolve(program, steps=list(group_of), group_of=group_of)


@attrs.frozen
class _Layout:
    """How complex values are stored. `planes` gives each scratch buffer an imaginary twin."""

    words: bool
    planes: dict[int, int] = attrs.Factory(dict)

    def held(self, dtype: DType, operand: int) -> DType:
        """The dtype of the buffer that holds the values of an operand."""
        packed = self.words and dtype == COMPLEX64 and operand >= 0
        return UINT64 if packed else part_dtype(dtype)

    def places(self, dtype: DType, operand: int, offset: Scalar) -> list[tuple[int, Scalar]]:
        """The (operand, offset) of each part of a complex value, or of its one uint64 word."""
        if operand < 0:
            return [(operand, offset), (self.planes[operand], offset)]
        if self.held(dtype, operand) == UINT64:
            return [(operand, offset)]
        first = make("multiply", offset, scalar.const(2))
        return [(operand, first), (operand, make("add", first, scalar.ONE))]

    def kernel(self, kernel: Kernel) -> Kernel:
        operands = tuple(self.held(dtype, k) for k, dtype in enumerate(kernel.operands))
        if not isinstance(kernel, CoreKernel):
            return self.leaf(kernel, operands)
        pairs = [k for k, dtype in enumerate(kernel.buffers) if is_complex(dtype)]
        order = [*range(len(kernel.buffers)), *pairs]
        self.planes.update((-1 - k, -1 - new) for new, k in enumerate(pairs, len(kernel.buffers)))
        buffers = tuple(part_dtype(kernel.buffers[k]) for k in order)
        return attrs.evolve(
            kernel.with_passes(lambda leaf: self.leaf(leaf, (*operands, *buffers[::-1]))),
            operands=operands,
            buffers=buffers,
            buffer_sizes=tuple(kernel.buffer_sizes[k] for k in order),
        )

    def leaf(self, kernel: Kernel, operands: tuple[DType, ...]) -> Kernel:
        kernel = kernel.rewritten(lambda roots: scalar.rewrite(roots, load=self.loaded))
        return attrs.evolve(kernel.with_stores(self.stored), operands=operands)

    def loaded(self, x: Scalar, args: tuple[Scalar, ...]) -> Scalar:
        if not is_complex(x.dtype):
            return scalar.rebuild(x, args)
        held, places = self.held(x.dtype, x.operand), self.places(x.dtype, x.operand, args[0])
        parts: list[Any] = [node("load", (at, args[1]), held, operand) for operand, at in places]
        if held == UINT64:
            halves = (parts[0], parts[0] >> 32)
            parts = [make("bitcast", cast(half, _UINT32), dtype=FLOAT32) for half in halves]
        return make("complex", *parts, dtype=x.dtype)

    def stored(self, store: Store) -> list[Store]:
        dtype = store.value.dtype
        if not is_complex(dtype):
            return [store]
        parts: list[Any] = list(scalar.parts(store.value))
        if self.held(dtype, store.operand) == UINT64:
            low, high = (cast(make("bitcast", x, dtype=_UINT32), UINT64) for x in parts)
            parts = [low | (high << 32)]
        places = self.places(dtype, store.operand, store.offset)
        return [Store(*place, part, store.guard) for place, part in zip(places, parts)]
