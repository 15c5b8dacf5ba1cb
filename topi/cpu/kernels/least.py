"""`topk`: a heap holds the least keys so far, and one comparison rules out most vectors."""

from topi.cpu.kernels.frame import Frame, Values
from topi.cpu.kernels.loops import sweep
from topi.cpu.kernels.tasks import Task
from topi.cpu.llvm import Arrays, Value, Variable
from topi.ir import BOOL, INT64, scalar
from topi.lowering.kernels import INNER, LENGTH, OUTER, roots_of
from topi.lowering.keyed_kernels import SLOT, LeastKernel

_Item = Values  # A key and its position, in two int64 values or packed into one.
_LOW = 2**32 - 1


class _Heap:
    """A binary max-heap of `count` (key, position) items. The root has the index 1."""

    def __init__(self, task: Task, count: scalar.Scalar, packed: bool) -> None:
        self._b, self._packed = task.frame.b, packed
        room = scalar.make("add", count, scalar.const(2))
        self.items = Arrays(task.local(INT64, room) for _ in range(2 - packed))

    def item(self, key: Value, position: Value) -> _Item:
        key = key.astype(INT64)
        return (key << 32 | position,) if self._packed else (key, position)

    def root(self) -> _Item:
        """Load the key and the position of the greatest item."""
        item = self.items.load(1)
        return (item[0] >> 32, item[0] & _LOW) if self._packed else item

    def sink(self, item: _Item, first: Value | int, size: Value) -> None:
        """Sift `item` down from the index `first` to its place in a heap of `size` items."""
        b, items = self._b, self.items
        hole, settled = Variable(b.const(first)), Variable(b.const(False, BOOL))
        with b.while_(lambda: (hole.get() * 2 <= size) & ~settled.get()):
            left = hole.get() * 2
            right = (left < size) & _precedes(items.load(left), items.load(left + 1))
            child = left + right.astype(INT64)
            with b.if_(_precedes(item, below := items.load(child))) as otherwise:
                items.store(hole.get(), below)
                hole.set(child)
                otherwise()
                settled.set(True)
        items.store(hole.get(), item)

    def offer(self, keys: Value, lanes: Frame, bar: Variable, size: Value) -> None:
        """Let each of `keys` that is less than `bar`, the root's key, take the root's place."""
        b, beats = self._b, lanes.real(keys < bar.get())
        with b.if_(beats.any(), likely=False):
            for lane in b.set_bits(Variable(beats.bits())):
                with b.if_((key := keys.lane(lane)) < bar.get()):
                    self.sink(self.item(key, lanes.position(LENGTH) + lane), 1, size)
                    bar.set(self.root()[0].astype(key.dtype))


def _precedes(a: _Item, b: _Item) -> Value:
    return a[0] < b[0] if len(a) == 1 else (a[0] < b[0]) | (a[0].eq(b[0]) & (a[1] < b[1]))


def heap(kernel: LeastKernel, width: int, task: Task, packed: bool) -> None:
    """Emit a task of `kernel`. If `packed`, a key and its position share one 64-bit word."""
    b, count = task.frame.b, task.frame.value(kernel.count)
    kept = _Heap(task, kernel.count, packed)
    roots, stop = [kernel.key, *roots_of(kernel.stores)], task.length[1]
    with b.if_(count > 0):
        for row in task.each(OUTER, INNER):
            with b.loop(0, count) as k:
                at = row.at({LENGTH: count - 1 - k})
                at.store(kernel.stores)
                kept.sink(kept.item(at.value(kernel.key), count - 1 - k), count - k, count)
            bar = Variable(kept.root()[0].astype(kernel.key.dtype))
            with b.if_(count < stop):
                for lanes in sweep(row, LENGTH, (count, stop), width, roots):
                    (keys,) = lanes.vectors([kernel.key])
                    lanes.store(kernel.stores)
                    kept.offer(keys, lanes, bar, count)
            with b.loop(0, count) as k:
                size = count - k
                row.at({SLOT: size - 1}).given(state=kept.root()[1:]).store(kernel.final_stores)
                kept.sink(kept.items.load(size), 1, size - 1)
