"""Memory whose size depends on the data. A kernel frees it as it ends, even if it ends early."""

from collections.abc import Iterator
from contextlib import contextmanager

from topi.cpu.kernels.tasks import STARVED, Task
from topi.cpu.llvm.builder import POINTER, Value, Variable
from topi.cpu.llvm.memory import BYTE, Array
from topi.ir.dtypes import BOOL


class Heap:
    """The allocations of one task. Make every `Block` before the first loop that uses the heap."""

    def __init__(self, task: Task) -> None:
        self.task, self.b = task, task.frame.b
        self.null = Value(self.b, "null", POINTER)
        self.pointers: list[Variable] = []

    @contextmanager
    def held(self) -> Iterator[None]:
        """Free the heap at the end of the `with` block, or when Ctrl-C stops a loop in it."""
        b, stop = self.b, self.b.stop
        with b.settings(stop and (lambda: self._freed_if(stop())), b.opaque_counters):
            yield
        self._freed_if(b.const(True, BOOL))

    def _freed_if(self, condition: Value) -> Value:
        with self.b.if_(condition):
            for pointer in self.pointers:
                self.b.call("free", None, pointer.get())
        return condition

    def allocated(self, function: str, *arguments: Value) -> Value:
        """Emit a call of `calloc` or `realloc`. If it fails, the run raises MemoryError."""
        memory: Value = self.b.call(function, self.null, *arguments)
        starved = memory.eq(0)
        self.task.shared.store(STARVED, self.b.const(1), starved)
        self.b.return_if(self._freed_if(starved))
        return memory


class Block:
    """One piece of a heap's memory, which has no bytes at first."""

    def __init__(self, heap: Heap) -> None:
        self._heap, self._b, self.pointer = heap, heap.b, Variable(heap.null)
        heap.pointers.append(self.pointer)

    def address(self, offset: Value) -> Value:
        """The address of the byte at `offset`. It is valid until the block next changes size."""
        return Array(self.pointer.get(), BYTE).address(offset)

    def resize(self, nbytes: Value) -> None:
        """Resize the block to `nbytes`, keeping its contents. New bytes are uninitialised."""
        self.pointer.set(self._heap.allocated("realloc", self.pointer.get(), nbytes))

    def renew(self, nbytes: Value) -> None:
        """Replace the block's contents with `nbytes` zero bytes."""
        self.free()
        self.pointer.set(self._heap.allocated("calloc", nbytes, self._b.const(1)))

    def free(self) -> None:
        self._b.call("free", None, self.pointer.get())
        self.pointer.set(self._heap.null)

    def swap(self, other: "Block") -> None:
        own = self.pointer.get()
        self.pointer.set(other.pointer.get())
        other.pointer.set(own)
