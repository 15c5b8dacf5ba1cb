"""The loops and tasks of a kernel by key, over a rolling window, or for `topk`."""

from collections.abc import Sequence

from topi.cpu import keyed, least, windows
from topi.cpu.machine import Machine
from topi.cpu.partitions import SCALAR_PENALTY, Loops, round_up
from topi.lowering.kernels import INNER, LENGTH, known_value
from topi.lowering.keyed import MAX_MERGED, KeyedKernel, LeastKernel, WindowKernel

_WIDEST_BAND = 256
_NARROWEST_BAND = 64
_TABLE_BYTES = 1 << 24  # Past this a table of states is cut into narrower bands.
_LONG_WINDOW = 1 << 16  # The suffixes of a vector of longer ones would not stay in any cache.
_WINDOW_TASK = 1 << 14  # Elements.
_WINDOWS_PER_TASK = 4  # Each task also reads the window before it.
_HEAP_STEP = 100  # The work of moving an item one level down a heap.
_STRETCHED_ROW = 128  # A shorter row is not worth cutting into a stretch for each lane.


def by_key(
    kernel: KeyedKernel, parameters: Sequence[int], machine: Machine, work: int, limit: int
) -> tuple[Loops, Sequence[int], int, bool]:
    """The arguments of `divided`, for a loop by key. A table serves a band on INNER."""
    outer, length, inner = parameters[:3]
    whole, shared = max(length, 1), INNER.var not in kernel.key.free
    algorithm = keyed.hashed if kernel.groups is None else keyed.dense
    groups = known_value(kernel.groups, parameters) or 0
    work += outer * groups * inner * len(kernel.start)
    if kernel.merge and outer == inner == 1 and groups <= MAX_MERGED:
        part = max(keyed.PART, 32 * groups)
        return Loops(keyed.dense, 1, (LENGTH,), 1), (1, part, 1), SCALAR_PENALTY * work, True
    if inner == 1 or (kernel.groups is None and not shared):
        return Loops(algorithm, 1, (LENGTH,), 1), (1, whole, 1), SCALAR_PENALTY * work, False
    band = min(1 << (inner - 1).bit_length(), _WIDEST_BAND)
    entry = sum(x.dtype.itemsize for x in kernel.start)
    while band > _NARROWEST_BAND and (
        groups * band * entry > _TABLE_BYTES or outer * inner < limit * band
    ):
        band //= 2
    width = min(band, machine.vector_bytes // 4) if shared else 1
    return Loops(algorithm, width, (INNER,), band), (1, whole, band), work, band < inner


def in_windows(
    kernel: WindowKernel, parameters: Sequence[int], width: int, work: int
) -> tuple[Loops, Sequence[int], int, bool]:
    """The arguments of `divided`, for a rolling window. A task is a whole number of windows."""
    outer, length, inner = parameters[:3]
    window = known_value(kernel.window, parameters) or 1
    lanes = 8 if len(kernel.start) == 1 else 4
    if (
        inner == 1
        and window <= _LONG_WINDOW
        and length >= (lanes + 1) * window
        and length >= _STRETCHED_ROW
    ):
        grain = min(_WINDOWS_PER_TASK, max(length // (2 * lanes * window), 1)) * lanes * window
        return Loops(windows.stretches, lanes, (LENGTH,)), (1, grain, 1), 3 * work, False
    if inner == 1:
        lanes = lanes if window <= _LONG_WINDOW and outer >= lanes else 1
        grain = min(_WINDOWS_PER_TASK, max(-(-length // (2 * window)), 1)) * window
        return (
            Loops(windows.rows, lanes, (LENGTH,)),
            (lanes, grain, 1),
            SCALAR_PENALTY * work,
            False,
        )
    # A task's rows stay in cache from one vector of columns to the next.
    width, band = min(width, 1 << (inner - 1).bit_length()), min(inner, _WIDEST_BAND)
    rows = round_up(max(_WINDOW_TASK // band, _WINDOWS_PER_TASK * window), window)
    return (
        Loops(windows.columns, width, (INNER,)),
        (1, rows, round_up(band, width)),
        3 * work,
        True,
    )


def of_least(
    kernel: LeastKernel, parameters: Sequence[int], width: int, work: int
) -> tuple[Loops, Sequence[int], int]:
    """The arguments of `divided`, for the least keys of each series."""
    length, count = parameters[1], known_value(kernel.count, parameters) or 0
    packs = kernel.key.dtype.itemsize <= 4 and length <= 2**32
    loops = Loops(least.packed_heap if packs else least.heap, 2 * width, (LENGTH,))
    sorting = parameters[0] * parameters[2] * count * count.bit_length() * _HEAP_STEP
    return loops, (1, max(length, 1), 1), work + sorting
