"""Complex buffers as interleaved reals, so that no back end meets a complex number.

Tracing has spelled all complex arithmetic on parts. What is left is loads and stores.
"""

from functools import partial
from typing import Any

import attrs

from topi.ir import DType, Scalar, scalar
from topi.ir.dtypes import COMPLEX64, FLOAT32, UINT32, UINT64, is_complex, part_dtype
from topi.ir.scalar import cast, make, node
from topi.lowering.kernels import Scalars, Store
from topi.lowering.program import Program
from topi.lowering.steps import KernelStep


def interleaved(program: Program, words: bool) -> Program:
    """Make the complex operands of `program` real. With `words` a complex64 is one uint64."""
    change = partial(_on_reals, words=words)
    steps = [x.changed(change) if isinstance(x, KernelStep) else x for x in program.steps]
    return attrs.evolve(program, steps=steps, group_of=dict(zip(steps, program.group_of.values())))


def _on_reals(kernel: Any, words: bool) -> Any:
    """Rewrite the accesses of `kernel`. Each complex buffer of a loop gets an imaginary twin."""
    buffers = getattr(kernel, "buffers", ())
    doubled = [k for k, dtype in enumerate(buffers) if is_complex(dtype)]
    twins = {-1 - k: -1 - new for new, k in enumerate(doubled, len(buffers))}
    if not (twins or any(map(is_complex, kernel.operands))):
        return kernel

    def held(dtype: DType, operand: int) -> DType:
        """The dtype of the memory that holds the values of an operand."""
        return UINT64 if words and dtype == COMPLEX64 and operand >= 0 else part_dtype(dtype)

    def places(dtype: DType, operand: int, offset: Scalar) -> list[tuple[int, Scalar]]:
        """The (operand, offset) of each part of a complex value, or of its one uint64 word."""
        if operand < 0:
            return [(operand, offset), (twins[operand], offset)]
        if held(dtype, operand) == UINT64:
            return [(operand, offset)]
        return [(operand, offset * 2), (operand, offset * 2 + 1)]

    def loaded(x: Scalar, args: Scalars) -> Scalar:
        if not is_complex(x.dtype):
            return scalar.rebuild(x, args)
        dtype, where = held(x.dtype, x.operand), places(x.dtype, x.operand, args[0])
        parts: list[Any] = [node("load", (at, args[1]), dtype, operand) for operand, at in where]
        if dtype == UINT64:
            halves = (parts[0], parts[0] >> 32)
            parts = [make("bitcast", cast(half, UINT32), dtype=FLOAT32) for half in halves]
        return make("complex", *parts, dtype=x.dtype)

    def stored(store: Store) -> list[Store]:
        dtype = store.value.dtype
        if not is_complex(dtype):
            return [store]
        parts: list[Any] = list(scalar.parts(store.value))
        if held(dtype, store.operand) == UINT64:
            low, high = (cast(make("bitcast", x, dtype=UINT32), UINT64) for x in parts)
            parts = [low | (high << 32)]
        where = places(dtype, store.operand, store.offset)
        return [Store(*place, part, store.guard) for place, part in zip(where, parts)]

    fields = {"operands": tuple(held(dtype, k) for k, dtype in enumerate(kernel.operands))}
    if twins:
        order = [*range(len(buffers)), *doubled]
        fields["buffers"] = tuple(part_dtype(buffers[k]) for k in order)
        fields["buffer_sizes"] = tuple(kernel.buffer_sizes[k] for k in order)
    real = kernel.rewritten(lambda roots: scalar.rewrite(roots, load=loaded)).with_stores(stored)
    return attrs.evolve(real, **fields)
