"""How a team of threads shares out a pass, and which buffers can therefore stay in registers.

A register is one element of a buffer for each thread. A buffer fits in registers if any two of its
accesses name either the very same element in each thread, or no element in common. That is found
by evaluating the offsets, so it does not depend on how a step was spelled.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import permutations
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from topi.gpu.tiling import WARP, ceil, log2
from topi.ir import INT64, ONE, TRUE, Scalar, const, make, scalar, semantics
from topi.lowering.core_kernel import Pass
from topi.lowering.kernels import AXES, LENGTH, RecurKernel

UNKNOWN = 1 << 30  # For a size that only a launch settles.
MAX_SLOTS = 64  # The most elements of a pass that one thread takes without a loop.

_MAX_COST = 6000  # The instructions that a pass may unroll into.
_ARITHMETIC = {"add", "subtract", "multiply", "negative", "index_divide", "less", "where", "shr"}
_OUTSIDE = -(1 << 62)  # In place of the offset of a thread that is past the end of an axis.

# The registers that a pass touches in a buffer, as the bytes of their offsets in each thread.
# None stands for an access that is no register's.
Touched: TypeAlias = set[bytes | None]
Registers: TypeAlias = Mapping[int, Sequence[int]]  # By buffer, each register's offset in thread 0.


class Spread(NamedTuple):
    """The mapping of a team's threads onto the pass `part`. The other fields are per axis.

    Thread number `rank` starts at position `rank // stride % threads`, and takes `slots` unrolled
    positions, `threads` apart. A loop covers the rest of the axis. Spare threads repeat the work
    of other threads. The threads along a reduced axis are called lanes.
    """

    part: Pass
    threads: tuple[int, ...]
    strides: tuple[int, ...]
    slots: tuple[int, ...]

    def loops(self, axis: int) -> bool:
        """Whether the positions on `axis` need a loop."""
        return self.threads[axis] * self.slots[axis] < bound(self.part.extents[axis])

    def bits(self, axis: int) -> int:
        """The mask of the bits in a thread's rank that give its position on `axis`."""
        return (self.threads[axis] - 1) * self.strides[axis]

    @property
    def lanes(self) -> int:
        """The number of threads that cooperate on each result of a reduction. For a map it is 1."""
        return 1 if is_map(self.part) else self.threads[1]

    @property
    def reach(self) -> int:
        """The size of the aligned block of thread ranks that holds all lanes of one reduction."""
        return self.lanes * self.strides[1] if self.lanes > 1 else 1


def bound(size: Scalar) -> int:
    """An upper bound on `size` if it is a constant or is capped by a constant, else `UNKNOWN`."""
    capped = size.op == "where" and size.args[0] is make("less", *size.args[1:])
    limit = size.args[-1] if capped else size
    return int(limit.value) if limit.op == "const" else UNKNOWN


def is_map(part: Pass) -> bool:
    """Whether the elements of `part` are independent along every axis."""
    return not isinstance(part.kernel, RecurKernel)


def volume(part: Pass) -> int:
    """The most elements that `part` can have."""
    return math.prod(map(bound, part.extents))


def at_least(count: int) -> int:
    """The least power of two that is no less than `count`."""
    return 1 << log2(count)


def evaluate(x: Scalar, given: Mapping[Scalar, Any]) -> Any:
    """Evaluate the index `x` on NumPy values. None if it needs more than arithmetic on `given`."""
    values = dict(given)
    for y in scalar.walk([x]):
        if y.op in _ARITHMETIC and y.args[-1].dtype == INT64:
            function = semantics.function({"shr": "right_shift"}.get(y.op, y.op), INT64, y.dtype)
            values[y] = function(*(values[arg] for arg in y.args))
        elif y.op == "const":
            values[y] = y.value
        elif y not in values:
            return None
    return values[x]


def plain(part: Pass, lanes: int, team: int, most: int = MAX_SLOTS) -> Spread:
    """Lay out `part` for coalesced memory access: adjacent threads are adjacent along INNER."""
    outer, length, inner = map(bound, part.extents)
    left = team // lanes
    across = min(at_least(inner), left)
    if not is_map(part) and across > WARP:
        # A product loads least if a thread's totals are a square.
        side = at_least(math.isqrt(outer * inner // left + 1) + 1) // 2
        across = min(across, max(at_least(inner) // side, WARP, left // at_least(outer)))
    along = min(at_least(length), team // across) if is_map(part) else lanes
    threads = min(at_least(outer), team // (across * along)), along, across
    return _with_slots(part, threads, (across * along, across, 1), most)


def _with_slots(
    part: Pass, threads: tuple[int, ...], strides: tuple[int, ...], most: int
) -> Spread:
    """Unroll all of `part` if that takes up to `most` slots, and otherwise a small tile of it."""
    needed = [max(ceil(bound(n), count), 1) for n, count in zip(part.extents, threads)]
    most = min(most, _MAX_COST // (1 + scalar.cost(part.kernel.scalars())))
    room = max(most, 1) if part.kernel.in_place and not part.kernel.ends_early else 1
    if math.prod(needed) > room:
        is_product = not is_map(part) and min(map(bound, part.extents[::2])) > 1
        room = room * 2 if is_product and room > 1 else min(room, 8)
        for axis, limit in ((2, 4), (0, 8), (1, 8)):
            needed[axis] = ceil(needed[axis], ceil(needed[axis], min(limit, room)))
            room //= needed[axis]
    return Spread(part, threads, strides, tuple(needed))


def on_matrix(lanes: Mapping[Pass, int], team: int) -> dict[Pass, Spread] | None:
    """Spread the passes over one grid of threads, whose first axis has a reduction's lanes.

    That reduction is the largest of the passes, which are the keys of `lanes`. Each other pass gets
    the layout that reuses the most registers. Return None if the reduction's matrix then does not
    fit in registers.
    """
    parts = sorted(lanes, key=lambda x: (-volume(x), is_map(x)))
    if not parts or is_map(parts[0]):
        return None
    spreads: dict[Pass, Spread] = {}
    seen: dict[int, Touched] = {}

    def met(spread: Spread) -> int:
        both = ((x, seen.get(k, set())) for k, x in _touched(spread, team).items())
        return sum(len(x) for x, others in both if None not in x and x <= others)

    for part in parts:
        options = [*_on_grid(part, lanes[part], parts[0], lanes[parts[0]], team)]
        options.insert(len(options) if part is parts[0] else 0, plain(part, lanes[part], team))
        spreads[part] = max(options, key=met)
        for k, touched in _touched(spreads[part], team).items():
            seen.setdefault(k, set()).update(touched)
    own = _touched(spreads[parts[0]], team)
    largest = [k for k in own if len(own[k]) >= math.prod(spreads[parts[0]].slots)]
    return spreads if largest and all(_registers(seen[k]) for k in largest) else None


def _on_grid(part: Pass, own: int, first: Pass, lanes: int, team: int) -> Iterator[Spread]:
    """Yield each layout of `part`, with `own` lanes, on the thread grid of reduction `first`."""
    forms = [part]
    if is_map(part) and bound(part.extents[2]) == volume(part) == volume(first) > 0:
        length = bound(first.extents[1])
        for n, m in permutations((length, volume(part) // length)):
            matrix = part.kernel.replaced({AXES[2]: LENGTH * m + AXES[2]})
            forms.append(Pass((ONE, const(n), const(m)), matrix))
    for form, (along, across) in ((x, y) for x in forms for y in permutations(range(3), 2)):
        counts = {along: lanes, across: team // lanes}
        threads = tuple(counts.get(k, 1) if bound(form.extents[k]) > 1 else 1 for k in range(3))
        strides = tuple(lanes if k == across else 1 for k in range(3))
        spread = _with_slots(form, threads, strides, MAX_SLOTS)
        is_whole = not any(map(spread.loops, range(3)))
        idle = form is first and threads[across] == 1
        if is_whole and not idle and (is_map(part) or (spread.lanes == own and across != 1)):
            yield spread


def registers(spreads: Iterable[Spread], team: int) -> Registers:
    """Map each buffer that fits in registers to the offsets that thread 0 holds."""
    seen: dict[int, Touched] = {}
    for spread in spreads:
        for k, touched in _touched(spread, team).items():
            seen.setdefault(k, set()).update(touched)
    return {k: found for k, touched in seen.items() if (found := _registers(touched))}


def _registers(touched: Touched) -> list[int]:
    if None in touched or len(touched) > MAX_SLOTS:
        return []
    offsets = [np.frombuffer(x, np.int64) for x in touched if x]
    held = np.concatenate([np.unique(x[x != _OUTSIDE]) for x in offsets])
    return sorted(int(x[0]) for x in offsets) if len(np.unique(held)) == len(held) else []


@lru_cache(maxsize=256)
def _touched(spread: Spread, team: int) -> dict[int, Touched]:
    """Find the registers that each buffer would need for the pass of `spread`."""
    kernel, ranks = spread.part.kernel, np.arange(team)
    slots = np.indices(spread.slots).reshape(3, -1, 1)
    positions = {
        AXES[k]: slots[k] * threads + ranks // stride % threads
        for k, (threads, stride) in enumerate(zip(spread.threads, spread.strides))
        if not spread.loops(k)
    }
    accesses = {(x.operand, x.args[0]) for x in kernel.nodes() if x.op == "load"}
    accesses |= {(store.operand, store.offset) for store in kernel.all_stores()}
    # A guard may leave a store to some of the threads that hold its element.
    guarded = (x for x in kernel.all_stores() if x.operand < 0 and x.guard is not TRUE)
    found: dict[int, Touched] = {-1 - store.operand: {None} for store in guarded}
    for operand, offset in (x for x in accesses if x[0] < 0):
        touched = found.setdefault(-1 - operand, set())
        if (offsets := evaluate(offset, positions)) is None:
            touched.add(None)
            continue
        for axis, n in zip(AXES, spread.part.extents):
            if axis.var in offset.free:
                offsets = np.where(positions[axis] < max(bound(n), 1), offsets, _OUTSIDE)
        touched.update(row.tobytes() for row in np.broadcast_to(offsets, (len(slots[0]), team)))
    return found
