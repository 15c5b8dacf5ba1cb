"""The facts from which a kernel's loops are chosen, and an estimate of its work."""

from collections.abc import Sequence
from typing import NamedTuple

from topi.cpu import partitions
from topi.cpu.llvm.machine import Machine
from topi.cpu.partitions import Loops, Partition, round_up
from topi.cpu.schedule import Schedule
from topi.ir import Scalar, scalar
from topi.lowering.core_kernel import likely_steps
from topi.lowering.kernels import INNER, LENGTH, Kernel, ScanKernel, known_value, stride
from topi.util.interning import weak_cache

Ints = Sequence[int]

SHORT_ROW = 16  # A shorter row is scanned in order.
MEDIUM_ROW = 128  # In a shorter row, the partly filled last vector is much of the cost.
MANY_ROWS = 32  # Enough to fill the lanes of a vector on each thread.
NARROW = 6  # Vectors never lie along an axis that is shorter than this.
_OWN_KERNEL = 2048  # From this many elements, a short extent is worth a kernel of its own.


class Traits(NamedTuple):
    """The facts about a kernel that scheduling uses and that do not depend on its sizes."""

    weight: int  # Work per element.
    widest: int  # Bytes of the widest value that is not an index.
    steps: list[tuple[Scalar | None, Scalar | None]]  # Each access's strides on LENGTH and INNER.
    loads: list[tuple[Scalar | None, Scalar | None]]  # The same, of the loads alone.
    combine_cost: int
    in_place: bool  # Whether it loads where it stores, so that a result may be an input.


@weak_cache
def _traits(kernel: Kernel) -> Traits:
    nodes = list(scalar.walk(kernel.scalars()))
    indices = set(scalar.walk(kernel.offsets))
    combine = scalar.walk(kernel.combine if isinstance(kernel, ScanKernel) else ())
    own = [x for x in combine if any(label.role in ("state", "late") for label in x.free)]
    loaded = {x.args[0] for x in nodes if x.op == "load"}
    steps = [(stride(x, LENGTH), stride(x, INNER)) for x in kernel.offsets]
    return Traits(
        scalar.cost_of(x for x in nodes if x not in indices)
        + sum(x.itemsize for x in kernel.operands) // 2,
        max((x.dtype.itemsize for x in nodes if x.args and x not in indices), default=4),
        steps,
        steps[: len(steps) - len(kernel.stores)],
        scalar.cost_of(own),
        not loaded.isdisjoint(store.offset for store in kernel.stores),
    )


class Request:
    """A kernel with its `parameters`, for up to `limit` threads, under the schedule `asked`."""

    def __init__(
        self, kernel: Kernel, parameters: Ints, machine: Machine, limit: int, asked: Schedule
    ) -> None:
        self.kernel, self.parameters = kernel, parameters
        self.machine, self.limit, self.asked = machine, limit, asked
        self.extents = self.outer, self.length, self.inner = tuple(parameters[:3])
        self.whole = max(self.length, 1)  # A task's share of LENGTH, if it takes whole series.
        self.count = self.outer * likely_steps(kernel, self.whole) * self.inner
        self.sizable = self.outer * self.length * self.inner >= _OWN_KERNEL
        self.lanes = machine.vector_bytes // 4  # Of 32-bit values in one register.

    @property
    def traits(self) -> Traits:
        return _traits(self.kernel)

    @property
    def width(self) -> int:
        """The lanes of a vector: about two registers' worth, so that their latencies overlap."""
        register = self.machine.vector_bytes
        return min(max(2 * register // self.traits.widest, 8), register // 2)

    @property
    def work(self) -> int:
        """Estimate the kernel's total work, in vector operations times lanes."""
        return self.count * (self.traits.weight + 4 * self.traits.combine_cost)

    @property
    def transposes(self) -> bool:
        """Whether some access is contiguous along LENGTH, and not along INNER."""
        steps = (map(self.known, pair) for pair in self.traits.steps)
        return any(along in (-1, 1) and across not in (-1, 0, 1) for along, across in steps)

    def known(self, x: Scalar | None) -> int | None:
        """The value of `x`, if the parameters alone give it."""
        return known_value(x, self.parameters)

    def divided(
        self, loops: Loops, grain: Ints, work: int, exact: bool = False, extents: Ints = ()
    ) -> Partition:
        """Cut `extents` (by default the kernel's) into tasks for `loops`, several to a thread.

        A task's shape is a multiple of `grain`, or just that if `exact`. `work` is the total cost.
        """
        wanted = max(work // partitions.WORK_PER_THREAD, self.asked.threads or 1)
        parts, shape, count = 1 if wanted == 1 else min(2 * wanted, 8 * self.limit), [], 1
        for n, unit in zip(extents or self.extents, grain):
            shape.append(unit if exact else round_up(max(-(-n // parts), 1), unit))
            pieces = max(-(-n // shape[-1]), 1)
            parts, count = -(-parts // pieces), count * pieces
        loops = loops._replace(stoppable=True) if work >= partitions.INTERRUPTIBLE_WORK else loops
        return Partition(loops, tuple(shape), min(wanted, count, self.limit), work)
