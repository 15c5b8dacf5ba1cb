"""Memory whose size depends on the data, and a hash table that grows in it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from topi.cpu.kernels.tasks import STARVED, Task
from topi.cpu.llvm import BYTE, POINTER, Array, Value, Variable, copy
from topi.ir import BOOL, INT64, UINT64

_GOLDEN = 0x9E3779B97F4A7C15 - 2**64
_FIRST_BITS = 4
_CACHED_BYTES = 1 << 17  # Up to this size a table is kept nearly empty, so that few keys collide.
_LARGE_BYTES = 1 << 19  # Lookups in a table this large miss the second-level cache.
_DIRECT_BYTES = 1 << 26  # The greatest size of the direct table.


class Heap:
    """One task's allocations, freed even if it ends early. Make each `Block` before its loops."""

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


class HashTable:
    """Emits a table whose slots each hold an int64 key, where 0 means free, and then its entry.

    A small key, from -1 up to the `length` of the series, is its own position in a direct table.
    The others go through a hash, with open addressing and linear probing.
    """

    def __init__(self, heap: Heap, entry_bytes: int, length: Value) -> None:
        b = self._b = heap.b
        self._stride = 8 + -(-entry_bytes // 8) * 8
        self._bits, self._room = Variable(b.const(_FIRST_BITS)), Variable(b.const(0))
        self._slots, self._old, self._direct = Block(heap), Block(heap), Block(heap)
        self._small = b.minimum(length, _DIRECT_BYTES // self._stride) + 2
        self._num_direct = Variable(b.const(0))

    def _size(self) -> Value:
        return self._b.const(1) << self._bits.get()

    def _slot(self, block: Block, index: Value) -> Array:
        return Array(block.address(index * self._stride), INT64)

    def _home(self, key: Value) -> Value:
        mixed = (key * _GOLDEN).astype(UINT64)
        mixed = (mixed ^ (mixed >> 32)) * _GOLDEN
        return (mixed >> (64 - self._bits.get()).astype(UINT64)).astype(INT64)

    def _capacity(self) -> Value:
        size = self._size()
        return self._b.where(size * self._stride <= _CACHED_BYTES, size >> 3, size >> 1)

    def clear(self) -> None:
        """Forget every key. Call it before the first `find`."""
        self._slots.renew(self._size() * self._stride)
        self._room.set(self._capacity())
        self._num_direct.set(0)

    def is_large(self) -> Value:
        return (self._size() + self._num_direct.get()) * self._stride >= _LARGE_BYTES

    def prefetch(self, key: Value) -> None:
        direct = self._slot(self._direct, key + 1).pointer
        hashed = self._slot(self._slots, self._home(key)).pointer
        chosen = self._b.where(is_below(key + 1, self._small), direct, hashed)
        Array(chosen, INT64).prefetch(self._b.const(0))

    def find(self, key: Value, begin: Callable[[Value], None]) -> Value:
        """Return the address of `key`'s entry. If it is new, `begin(address)` initialises it."""
        b, found = self._b, Variable(self._direct.pointer.get())
        with b.if_(is_below(key + 1, self._num_direct.get())) as otherwise:
            found.set(self._slot(self._direct, key + 1).pointer)
            otherwise()
            with b.if_(is_below(key + 1, self._small), likely=False) as or_else:
                self._extend(key + 2)
                found.set(self._slot(self._direct, key + 1).pointer)
                or_else()
                found.set(self._hashed(key).pointer)
        slot = Array(found.get(), INT64)
        with b.if_(slot.load(0).eq(0), likely=False):
            slot.store(0, b.where(key.eq(0), 1, key))
            begin(slot.address(1))
        return slot.address(1)

    def _extend(self, count: Value) -> None:
        """Let the direct table have at least `count` slots."""
        wanted = self._b.minimum(2 * count, self._small)
        self._direct.resize(wanted * self._stride)
        with self._b.loop(self._num_direct.get(), wanted) as k:
            self._slot(self._direct, k).store(0, self._b.const(0))
        self._num_direct.set(wanted)

    def _hashed(self, key: Value) -> Array:
        """The slot that has `key`, or else a free one for it."""
        b, index = self._b, Variable(self._home(key))

        def held() -> Value:
            return self._slot(self._slots, index.get()).load(0)

        with b.if_(held().ne(key), likely=False):
            with b.if_(self._room.get().eq(0)):
                self._grow()
                index.set(self._home(key))
            self._probe(index, key)
            self._room.set(self._room.get() - held().eq(0).astype(INT64))
        return self._slot(self._slots, index.get())

    def _probe(self, index: Variable, key: Value) -> None:
        """Move `index` on to the slot that has `key`, or to the first that is free."""

        def taken() -> Value:
            found = self._slot(self._slots, index.get()).load(0)
            return found.ne(key) & found.ne(0)

        with self._b.while_(taken):
            index.set((index.get() + 1) & (self._size() - 1))

    def _grow(self) -> None:
        b, size, used = self._b, self._size(), self._capacity()
        self._old.pointer.set(self._slots.pointer.get())
        self._slots.pointer.set(0)  # So `renew` leaves the old slots alone.
        self._bits.set(self._bits.get() + 1)
        self._slots.renew(self._size() * self._stride)
        self._room.set(self._capacity() - used)
        with b.loop(0, size) as k:
            source = self._slot(self._old, k)
            key = source.load(0)
            with b.if_(key.ne(0)):
                index = Variable(self._home(key))
                self._probe(index, key)
                copy(self._slot(self._slots, index.get()).pointer, source.pointer, self._stride)
        self._old.free()


def is_below(index: Value, count: Value) -> Value:
    """Whether `index` is from 0 up to `count`."""
    return index.astype(UINT64) < count.astype(UINT64)
