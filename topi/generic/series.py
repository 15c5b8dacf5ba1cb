"""A `CoreKernel` on NumPy arrays: one pass at a time, of all the series at once."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from topi.ir.dtypes import INT64
from topi.ir.scalar import Scalar, make
from topi.lowering.core_kernel import CoreKernel, Pass
from topi.lowering.kernels import OUTER, Kernel, extra_axis, known_value
from topi.util.interning import weak_cache

_SERIES = extra_axis("series")

# Runs a kernel, given its buffers, its three extents, and the values of some variables.
RunPass = Callable[[Kernel, Sequence[Any], tuple[int, ...], dict[Scalar, Any]], None]


def run(
    kernel: CoreKernel, parameters: Sequence[int], operands: Sequence[Any], run_pass: RunPass
) -> None:
    """Run `kernel`. Each pass runs for all series at once, which extend its OUTER axis."""
    outer, length, inner = parameters[:3]
    series = np.arange(outer * inner, dtype=INT64)

    def value(x: Scalar) -> int:
        return known_value(x, parameters) or 0

    sizes = (len(series) * value(n) for n in kernel.buffer_sizes)
    buffers = [*operands, *reversed(list(map(np.zeros, sizes, kernel.buffers)))]

    def loop(nest: CoreKernel, steps: int, known: dict[Scalar, Any]) -> None:
        passes(nest.before, known)
        for t in range(steps):
            passes(nest.each, known | {nest.index[1]: np.full_like(series, t)})
        passes(nest.after, known)

    def passes(parts: Sequence[Pass], known: dict[Scalar, Any]) -> None:
        for part in parts:
            nest, (rows, steps, columns) = part.kernel, map(value, part.extents)
            if isinstance(nest, CoreKernel):
                for at in np.ndindex(rows, columns):
                    own = zip(nest.index[::2], (np.full_like(series, i) for i in at))
                    loop(nest, steps, known | dict(own))
            elif rows and columns:
                values = {x: np.repeat(each, rows) for x, each in known.items()}
                values[OUTER] = np.tile(np.arange(rows, dtype=INT64), len(series))
                spread = {x: each[:, None, None] for x, each in values.items()}
                run_pass(nest, buffers, (len(series) * rows, steps, columns), spread)

    first = {_SERIES: series, kernel.index[0]: series // inner, kernel.index[2]: series % inner}
    loop(_side_by_side(kernel), length, first)


@weak_cache
def _side_by_side(kernel: CoreKernel) -> CoreKernel:
    """`kernel` with offsets changed so that each series has its own part of every buffer."""
    return kernel.with_buffer_offsets(
        lambda k, offset: make("add", offset, make("multiply", _SERIES, kernel.buffer_sizes[k]))
    )
