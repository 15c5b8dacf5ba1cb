"""The loops and tasks of a scan, a reduction or a compaction whose vectors lie along LENGTH."""

from functools import partial
from typing import Any

from topi.cpu.kernels import scans, tiles
from topi.cpu.partitions import Loops, Partition, round_up
from topi.cpu.schedule import LOOP_ALGORITHMS, MAP_ALGORITHMS
from topi.cpu.scheduling.request import MANY_ROWS, MEDIUM_ROW, SHORT_ROW, Request
from topi.ir import BOOL
from topi.lowering.kernels import LENGTH, CompactKernel, ScanKernel
from topi.lowering.schedule import Inapplicable

IN_ORDER = 31  # Rows up to this long are reduced in order, which beats a sum across lanes.
_LONG_ROW = 1 << 17  # Threads share a row this long, unless there are `MANY_ROWS`.
_BALANCE = 0.75  # Threads take whole rows, in one pass, if that uses this share of their time.
_COSTLY = 12  # A `combine` of a higher `scalar.cost` runs as a tree, which calls it least often.
_PICKED_ROW = 64  # In a row this long, `Pick` is quicker than a walk with one row in each lane.
_FOLDED_TILE = 1 << 15  # Elements of a tile that needs no buffer: enough to hide the hand-over.
_PRODUCT_BYTES = 1 << 16  # The size of a tile of a product, which may have to be redone in order.
_TREE_BYTES = 1 << 13  # The size of a tree's lowest level. All levels fit the first-level cache.
_MAX_TILE = 1 << 17

_along = partial(Loops, axes=(LENGTH,))


def along_rows(request: Request) -> Partition | None:
    """Partition a kernel with vectors along LENGTH, or return None to have it walked in order."""
    outer, length, _ = request.extents
    if not length or (loops := _loops(request)) is None:
        return None
    fold, whole_rows = scans.as_fold(request.kernel), (1, length, 1)
    if loops.algorithm is not scans.rows and outer < MANY_ROWS:
        tests_tiles = fold.products or fold.gates
        balanced = outer >= _BALANCE * round_up(outer, request.limit)
        if loops.algorithm is tiles.Prefix and not tests_tiles and balanced:
            return request.divided(loops._replace(algorithm=scans.rows), whole_rows, request.work)
        shared = request.divided(loops, (1, loops.tile, 1), request.work, exact=True)
        if shared.threads > 1 and length > loops.tile:
            return shared._replace(carries=len(fold.start))
    return request.divided(loops, whole_rows, request.work)


def _loops(request: Request) -> Loops | None:
    asked, loops = request.asked, _usual(request) if request.inner == 1 else None
    has_tiles = loops is not None and loops.algorithm is not scans.rows
    if name := asked.algorithm or ("tiled" if asked.tile and not has_tiles else None):
        loops = _named(name, request)
    if loops is None:
        return None
    lanes = max(asked.lanes or loops.width, 8 * (loops.algorithm is tiles.Select))
    if loops.algorithm is scans.rows:
        return loops._replace(width=lanes)
    return loops._replace(width=lanes, tile=asked.tile or _tile(loops.algorithm, request))


def _usual(request: Request) -> Loops | None:
    kernel, (outer, length, _), lanes = request.kernel, request.extents, request.lanes
    if isinstance(kernel, CompactKernel):
        return _along(tiles.Select, 2 * lanes)
    if not isinstance(kernel, ScanKernel):
        return None
    if (outer > 1 and length < SHORT_ROW) or (kernel.reduction and length <= IN_ORDER):
        return None
    if kernel.reduction and kernel.commutative:
        return _along(tiles.Select if _counts(kernel) else tiles.Accumulate, 2 * lanes)
    if _picks(kernel) and (length >= _PICKED_ROW or outer < MANY_ROWS):
        return _along(tiles.Pick, 2 * lanes)
    awkward = kernel.reduction or request.traits.combine_cost > _COSTLY
    if outer >= MANY_ROWS and (awkward or kernel.products):
        return None
    if awkward and not kernel.products:
        return _along(tiles.Tree, 2 * lanes)
    if outer >= MANY_ROWS and length < MEDIUM_ROW:
        if kernel.widened:  # Transposing narrow values takes fewer shuffles than a wide prefix.
            return None
        if any(x.dtype.itemsize == 8 for x in kernel.start):
            lanes //= 2
    shared = length >= _LONG_ROW and outer < MANY_ROWS
    return _along(tiles.Prefix if shared or kernel.products else scans.rows, lanes)


def _named(name: str, request: Request) -> Loops | None:
    kernel, lanes = request.kernel, request.lanes
    if isinstance(kernel, CompactKernel):
        raise Inapplicable("a compaction has no choice of algorithm")
    if name == "sequential":
        return None
    if name in MAP_ALGORITHMS:
        raise Inapplicable(f"{name} is for a map, and a loop takes {', '.join(LOOP_ALGORITHMS)}")
    if not isinstance(kernel, ScanKernel):
        raise Inapplicable("a recurrence is never regrouped, so it takes only sequential")
    if request.inner != 1:
        raise Inapplicable(f"{name} needs the loop's axis to be the last")
    if kernel.products and name != "tiled":
        raise Inapplicable("a product of floats stays in range only if tiled or sequential")
    if name == "prefix":
        return _along(scans.rows, lanes)
    if name == "tree":
        return _along(tiles.Tree, 2 * lanes)
    if _picks(kernel):
        return _along(tiles.Pick, 2 * lanes)
    if kernel.reduction and not kernel.commutative:
        raise Inapplicable("a reduction whose order matters takes tree, prefix or sequential")
    return _along(tiles.Accumulate, 2 * lanes) if kernel.reduction else _along(tiles.Prefix, lanes)


def _tile(algorithm: Any, request: Request) -> int:
    """Choose the number of elements in a tile of `algorithm`. It is a power of two."""
    kernel = scans.as_fold(request.kernel)
    if algorithm is tiles.Prefix:
        # Memory streams take microseconds to reach their speed, so a tile is long. It takes half of
        # the second-level cache, and leaves the rest to the loads and stores that pass through.
        nbytes = _PRODUCT_BYTES if kernel.products else request.machine.l2_bytes // 2
    elif algorithm is tiles.Tree:
        nbytes = _TREE_BYTES
    else:
        return _FOLDED_TILE
    fit = nbytes // sum(x.dtype.itemsize for x in kernel.start)
    return min(1 << max(fit, 64).bit_length() - 1, _MAX_TILE)


def _picks(kernel: ScanKernel) -> bool:
    return kernel.reduction and tiles.keeps_early(kernel) is not None


def _counts(kernel: ScanKernel) -> bool:
    """Whether `kernel` counts true values: it is an int64 sum of a bool mask."""
    element = kernel.elements[0]
    plain = len(kernel.elements) == 1 and kernel.combine[0].op == "add" and element.dtype == "int64"
    return plain and element.op == "cast" and element.args[0].dtype == BOOL
