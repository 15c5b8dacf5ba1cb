"""A hash table from int64 keys to entries, in memory that grows with the keys that it has seen."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from topi.cpu.kernels.tasks import Task
from topi.cpu.llvm.builder import POINTER, Value, Variable
from topi.cpu.llvm.memory import Array
from topi.ir.dtypes import BOOL, INT64, UINT64

_BYTE = np.dtype("uint8")
_GOLDEN = 0x9E3779B97F4A7C15 - 2**64
_STARVED = 1  # The shared word that makes the call raise MemoryError.
_FIRST_BITS = 4
_CACHED_BYTES = 1 << 17  # Up to here a table is kept nearly empty, so that few lookups collide.
_LARGE_BYTES = 1 << 19  # From here its lookups miss the second-level cache.


class HashTable:
    """Open addressing with linear probing. A slot is a key, where 0 means free, and then its entry.

    The key 0 has a slot of its own, after the others.
    """

    def __init__(self, task: Task, entry_bytes: int) -> None:
        self._task, self._b = task, task.frame.b
        self._stride = 8 + -(-entry_bytes // 8) * 8
        self._bits, self._room = Variable(self._b.const(_FIRST_BITS)), Variable(self._b.const(0))
        self._slots = Variable(Value(self._b, "null", POINTER))

    @classmethod
    @contextmanager
    def held(cls, task: Task, entry_bytes: int) -> Iterator[HashTable]:
        """A table whose memory is freed at the end of the block, or if the kernel ends early."""
        table = cls(task, entry_bytes)
        with table._freeing(table._slots.get):
            table._slots.set(table._allocated(table._bits.get()))
            yield table

    @contextmanager
    def _freeing(self, slots: Callable[[], Value]) -> Iterator[None]:
        """Free `slots()` at the end of the block, or when Ctrl-C stops a loop within it."""
        b, stop = self._b, self._b.stop
        b.stop = (lambda: self._leaving(stop(), slots())) if stop else None
        yield
        b.stop = stop
        b.call("free", None, slots())

    def _leaving(self, condition: Value, slots: Value) -> Value:
        with self._b.if_(condition):
            self._b.call("free", None, slots)
        return condition

    def _allocated(self, bits: Value) -> Value:
        b, pointer = self._b, Value(self._b, "null", POINTER)
        slots: Value = b.call("calloc", pointer, (b.const(1) << bits) + 1, b.const(self._stride))
        starved = b.value(f"icmp eq {slots}, null", BOOL)
        self._task.shared.store(_STARVED, b.const(1), starved)
        b.return_if(self._leaving(starved, self._slots.get()))
        return slots

    def _size(self) -> Value:
        return self._b.const(1) << self._bits.get()

    def _slot(self, slots: Value, index: Value) -> Array:
        return Array(Array(slots, _BYTE).address(index * self._stride), INT64)

    def _home(self, key: Value) -> Value:
        mixed = (key * _GOLDEN).astype(UINT64)
        mixed = (mixed ^ (mixed >> 32)) * _GOLDEN
        return (mixed >> (64 - self._bits.get()).astype(UINT64)).astype(INT64)

    def _capacity(self) -> Value:
        size = self._size()
        return self._b.where(size * self._stride <= _CACHED_BYTES, size >> 3, size >> 1)

    def clear(self) -> None:
        with self._b.loop(0, self._size() + 1) as k:
            self._slot(self._slots.get(), k).store(0, self._b.const(0))
        self._room.set(self._capacity())

    def is_large(self) -> Value:
        return self._size() * self._stride >= _LARGE_BYTES

    def prefetch(self, key: Value) -> None:
        self._slot(self._slots.get(), self._home(key)).prefetch(self._b.const(0))

    def find(self, key: Value, begin: Callable[[Value], None]) -> Value:
        """The address of the entry of `key`. For a new one, `begin` fills it first."""
        b, zero = self._b, key.eq(0)
        mark = key | zero.astype(INT64)  # What its slot holds.
        index = Variable(b.where(zero, self._size(), self._home(key)))

        def slot() -> Array:
            return self._slot(self._slots.get(), index.get())

        with b.if_(b.intrinsic("expect", slot().load(0).ne(mark), False)):
            with b.if_(self._room.get().eq(0)):
                self._grow()
                index.set(b.where(zero, self._size(), self._home(key)))
            self._probe(index, mark)
            with b.if_(slot().load(0).eq(0)):
                slot().store(0, mark)
                self._room.set(self._room.get() - 1)
                begin(slot().address(1))
        return slot().address(1)

    def _probe(self, index: Variable, mark: Value) -> None:
        """Move `index` on to the slot that has `mark`, or to the first that is free."""

        def taken() -> Value:
            found = self._slot(self._slots.get(), index.get()).load(0)
            return found.ne(mark) & found.ne(0)

        with self._b.while_(taken):
            index.set((index.get() + 1) & (self._size() - 1))

    def _grow(self) -> None:
        b, old, size, used = self._b, self._slots.get(), self._size(), self._capacity()
        bits = self._bits.get() + 1
        self._slots.set(self._allocated(bits))
        self._bits.set(bits)
        self._room.set(self._capacity() - used)
        with self._freeing(lambda: old), b.loop(0, size + 1) as k:
            source = self._slot(old, k)
            key = source.load(0)
            with b.if_(key.ne(0)):
                index = Variable(b.where(k.eq(size), self._size(), self._home(key)))
                self._probe(index, key)
                target = self._slot(self._slots.get(), index.get())
                copied = target.pointer, source.pointer, b.const(self._stride), b.const(False, BOOL)
                b.call("llvm.memcpy.p0.p0.i64", None, *copied)
