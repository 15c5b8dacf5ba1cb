"""The loops that a kernel is compiled to, and its work cut into tasks."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from topi.ir.scalar import Scalar, walk
from topi.lowering.core_kernel import CoreKernel, likely_steps
from topi.lowering.kernels import Kernel, known_value
from topi.lowering.keyed_kernels import KeyedKernel

WORK_PER_THREAD = 1 << 18  # About 15 microseconds, in vector operations times lanes.
SCALAR_PENALTY = 6  # How much longer an element takes outside a vector.
INTERRUPTIBLE_WORK = 1 << 32  # A quarter of a second or so. Longer runs look out for Ctrl-C.
_CACHE_MISS = 1 << 8  # The work that one read at a random place may take.
_NEW_KEY = 1 << 11  # The work that a new key may take, with its share of a hash table's growth.


class Loops(NamedTuple):
    """How to compile a kernel: `algorithm` emits it; strides -1, 0, 1 on `axes` are built in."""

    algorithm: Any
    width: int
    axes: tuple[Scalar, ...]
    length: int = 0  # The length of row, or the width of band, that is built in, if any.
    tile: int = 0  # The length of a tile, if the loop is cut into tiles.
    gap: int = 0  # One more stride that is built in.
    variant: Any = None  # A last argument for `algorithm`, if it takes one.
    stoppable: bool = False  # Whether its loops look out for Ctrl-C.
    prefetches: bool = False  # Whether they fetch memory for other parts of a chain.


class Partition(NamedTuple):
    loops: Loops
    task_shape: tuple[int, ...]
    threads: int
    work: int
    carries: int = 0  # Values that one task hands to the next.

    def words(self, parameters: Sequence[int]) -> list[int]:
        """The numbers that the kernel's function is given: the task's shape, then `parameters`."""
        return [*self.task_shape, *parameters]


def allowing_for_misses(cut: Partition, kernel: Kernel, parameters: Sequence[int]) -> Partition:
    """Return `cut`, made to check for Ctrl-C if data or cache misses could make it run long."""
    overrun = _overrun(kernel, parameters[1], parameters)
    if overrun > 1 and overrun * cut.work >= INTERRUPTIBLE_WORK:
        return cut._replace(loops=cut.loops._replace(stoppable=True), work=INTERRUPTIBLE_WORK)
    extents = parameters[0], likely_steps(kernel, parameters[1]), parameters[2]
    keyed = isinstance(kernel, KeyedKernel)
    hashed = isinstance(kernel, KeyedKernel) and kernel.groups is None
    worst = cut.work + math.prod(extents) * (_NEW_KEY if hashed else _CACHE_MISS)
    if worst >= INTERRUPTIBLE_WORK and (keyed or any(x.op == "load" for x in walk(kernel.offsets))):
        return cut._replace(loops=cut.loops._replace(stoppable=True), work=worst)
    return cut


def _overrun(kernel: Kernel, length: int, parameters: Sequence[int]) -> int:
    """How many times its likely work `kernel` may do, as loops that end early may also run on."""
    parts = kernel.each if isinstance(kernel, CoreKernel) else ()
    lengths = (known_value(x.extents[1], parameters) or 0 for x in parts)
    nested = (_overrun(x.kernel, n, parameters) for x, n in zip(parts, lengths))
    return max(length, 1) // max(likely_steps(kernel, length), 1) * max(nested, default=1)


def round_up(n: int, unit: int) -> int:
    return -(-n // unit) * unit
