"""The least keys of each series: a heap of those so far, which most vectors leave untouched."""

from functools import partial

from topi.cpu.kernels.frame import Frame
from topi.cpu.kernels.loops import roots_of, sweep
from topi.cpu.kernels.tasks import Task
from topi.cpu.llvm.builder import Value, Variable
from topi.ir import scalar
from topi.ir.dtypes import BOOL, INT64
from topi.lowering.kernels import INNER, LENGTH, OUTER
from topi.lowering.keyed_kernels import SLOT, LeastKernel

_Item = tuple[Value, ...]  # A key and its position, in two int64 values or packed into one.
_LOW = 2**32 - 1


class _Heap:
    """A binary max-heap of `count` (key, position) items. The root has the index 1."""

    def __init__(self, task: Task, count: scalar.Scalar, packed: bool) -> None:
        self._b, self._packed = task.frame.b, packed
        room = scalar.make("add", count, scalar.const(2))
        self._arrays = [task.local(INT64, room) for _ in range(2 - packed)]

    def item(self, key: Value, position: Value) -> _Item:
        key = key.astype(INT64)
        return (key << 32 | position,) if self._packed else (key, position)

    def root(self) -> _Item:
        """Load the key and the position of the greatest item."""
        item = self.get(1)
        return (item[0] >> 32, item[0] & _LOW) if self._packed else item

    def get(self, k: Value | int) -> _Item:
        return tuple(array.load(k) for array in self._arrays)

    def put(self, k: Value | int, item: _Item) -> None:
        for array, value in zip(self._arrays, item):
            array.store(k, value)

    def sink(self, item: _Item, first: Value | int, size: Value) -> None:
        """Sift `item` down from the index `first` to its place in a heap of `size` items."""
        b = self._b
        hole, settled = Variable(b.const(first)), Variable(b.const(False, BOOL))
        with b.while_(lambda: (hole.get() * 2 <= size) & ~settled.get()):
            left = hole.get() * 2
            right = (left < size) & _precedes(self.get(left), self.get(left + 1))
            child = left + right.astype(INT64)
            with b.if_(_precedes(item, below := self.get(child))) as otherwise:
                self.put(hole.get(), below)
                hole.set(child)
                otherwise()
                settled.set(True)
        self.put(hole.get(), item)


def _precedes(a: _Item, b: _Item) -> Value:
    return a[0] < b[0] if len(a) == 1 else (a[0] < b[0]) | (a[0].eq(b[0]) & (a[1] < b[1]))


def heap(kernel: LeastKernel, width: int, task: Task, packed: bool = False) -> None:
    """Emit a task of `kernel`. If `packed`, a key and its position share one 64-bit word."""
    b, count = task.frame.b, task.frame.value(kernel.count)
    kept = _Heap(task, kernel.count, packed)

    def offer(lanes: Frame) -> None:
        assert lanes.lanes
        (keys,) = lanes.vectors([kernel.key])
        lanes.store(kernel.stores)
        beats = keys < bar.get()
        beats = beats & lanes.mask if lanes.mask else beats
        with b.if_(b.intrinsic("expect", beats.any(), False)):
            bits = Variable(beats.bits())
            with b.while_(lambda: bits.get().ne(0)):
                lane = b.intrinsic("cttz", bits.get(), flags=[b.const(True, BOOL)])
                bits.set(bits.get() & (bits.get() - 1))
                key = keys.lane(lane)
                with b.if_(key < bar.get()):
                    kept.sink(kept.item(key, lanes.position(LENGTH) + lane), 1, count)
                    bar.set(kept.root()[0].astype(key.dtype))

    with b.if_(count > 0), b.loop(*task.outer) as o, b.loop(*task.inner) as i:
        row = task.frame.at({OUTER: o, INNER: i})
        with b.loop(0, count) as k:
            at = row.at({LENGTH: count - 1 - k})
            at.store(kernel.stores)
            kept.sink(kept.item(at.value(kernel.key), count - 1 - k), count - k, count)
        bar = Variable(kept.root()[0].astype(kernel.key.dtype))
        with b.if_(count < task.length[1]):
            roots = [kernel.key, *roots_of(kernel.stores)]
            sweep(row, LENGTH, (count, task.length[1]), width, roots, offer)
        with b.loop(0, count) as k:
            size, found = count - k, scalar.variable("state", 0, INT64)
            row.at({SLOT: size - 1, found: kept.root()[1]}).store(kernel.final_stores)
            kept.sink(kept.get(size), 1, size - 1)


packed_heap = partial(heap, packed=True)
