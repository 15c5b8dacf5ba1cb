"""Loads and stores of scalars and vectors. None need be aligned, and masked lanes never fault."""

from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import Any

from topi.cpu.llvm.builder import INT32, POINTER, Builder, Value, Variable, mangled, type_text
from topi.ir.dtypes import BOOL, INT64, UINT8, DType

CACHE_LINE = 64  # Bytes.
BYTE = UINT8


class Array:
    """Elements of `dtype` at `pointer`. A bool takes a byte, and any but 0 is true."""

    def __init__(self, pointer: Value, dtype: DType) -> None:
        self.pointer, self.dtype, self._b = pointer, dtype, pointer.builder
        self._stored = BYTE if dtype == BOOL else dtype

    @classmethod
    def local(cls, b: Builder, dtype: DType, count: int) -> "Array":
        """Return a new uninitialised array of `count` elements, private to the running thread."""
        return cls(b.buffer(count * dtype.itemsize), dtype)

    @classmethod
    def named(cls, b: Builder, name: str, dtype: DType = INT64) -> "Array":
        """The memory that a parameter or a global points to."""
        return cls(Value(b, name, POINTER), dtype)

    @classmethod
    def of(cls, values: Sequence[Value]) -> "Array":
        """Return a new int64 array on the stack that holds `values`, integers or pointers."""
        array = cls(values[0].builder.stack(f"[{len(values)} x i64]"), INT64)
        for k, value in enumerate(values):
            array.store(k, value)
        return array

    @classmethod
    def zeros(cls, b: Builder, count: Value | int) -> "Array":
        """Return `count` int64 zeros, which stay on the stack until the function returns."""
        pointer = b.value(f"alloca i64, {b.const(count)}, align 64", POINTER)
        given = pointer, b.const(0, BYTE), b.const(count) * 8, b.const(False, BOOL)
        b.call("llvm.memset.p0.i64", None, *given)
        return cls(pointer, INT64)

    def part(self, index: Value | int, dtype: DType = INT64) -> "Array":
        """The memory from element `index` on, as elements of `dtype`."""
        return Array(self.address(index), dtype)

    def follow(self, index: Value | int, dtype: DType = INT64) -> "Array":
        """The memory that the word at `index` points to, as elements of `dtype`."""
        return Array(self.part(index, POINTER).load(0), dtype)

    def address(self, index: Value | int) -> Value:
        index, unit = self._b.const(index), self._stored
        if index.lanes > 1:  # LLVM's x86 back end aborts if scaling a shifted index overflows.
            index, unit = index * unit.itemsize, BYTE
        instruction = f"getelementptr {type_text(unit)}, {self.pointer}, {index}"
        return self._b.value(instruction, POINTER, index.lanes)

    def load(self, index: Value | int, lanes: int = 1, mask: Value | None = None) -> Value:
        """`lanes` elements from `index` on, or one per lane of a vector `index`; 0 if masked."""
        b, address = self._b, self.address(index)
        zero = b.const(0, self._stored).spread(lanes)
        if mask is None and address.lanes == 1:
            value = b.value(f"load {zero.type}, {address}, align 1", self._stored, lanes)
        elif mask is not None and mask.lanes == address.lanes == 1:
            result = Variable(zero)
            with b.if_(mask):
                result.set(self.load(index, lanes).astype(self._stored))
            value = result.get()
        else:
            name = "load" if address.lanes == 1 else "gather"
            if mask is not None and address.lanes > 1:
                # Where there is no gather instruction, a mask would cost a branch for each lane.
                nothing = b.stack("i64")
                b.on_entry(f"store i64 0, {nothing}")
                address, mask = b.where(mask, address, nothing), None
            name = f"llvm.masked.{name}.{mangled(zero)}.{mangled(address)}"
            value = b.call(name, zero, address, b.const(1, INT32), self._mask(mask, lanes), zero)
        return value.ne(0) if self.dtype == BOOL else value

    def store(self, index: Value | int, value: Value, mask: Value | None = None) -> None:
        b, address = self._b, self.address(index)
        value = value.astype(self._stored)
        if mask is None and address.lanes == 1:
            b.line(f"store {value}, {address}, align 1")
        elif mask is not None and value.lanes == 1:
            with b.if_(mask):
                b.line(f"store {value}, {address}, align 1")
        else:
            name = "store" if address.lanes == 1 else "scatter"
            name = f"llvm.masked.{name}.{mangled(value)}.{mangled(address)}"
            b.call(name, None, value, address, b.const(1, INT32), self._mask(mask, value.lanes))

    def load_atomic(self, index: int, order: str = "monotonic") -> Value:
        return self._b.value(f"load atomic i64, {self.address(index)} {order}, align 8", INT64)

    def store_atomic(self, index: int, value: Value | int, order: str = "monotonic") -> None:
        self._b.line(f"store atomic {self._b.const(value)}, {self.address(index)} {order}, align 8")

    def update(self, op: str, index: Value | int, value: Value | int, order: str) -> Value:
        """Apply "add" or "xchg" to a word atomically, and return what the word was."""
        operands = f"{self.address(index)}, {self._b.const(value)}"
        return self._b.value(f"atomicrmw {op} {operands} {order}", INT64)

    def replace(self, index: Value | int, old: Value | int, new: Value, order: str) -> Value:
        """Store `new` atomically if the word is still `old`, and return whether it was."""
        operands = f"{self.address(index)}, {self._b.const(old)}, {new}"
        pair = self._b.value(f"cmpxchg {operands} {order} monotonic", INT64)
        return self._b.value(f"extractvalue {{ i64, i1 }} {pair.name}, 1", BOOL)

    def store_if_any(self, index: Value, value: Value, mask: Value | None) -> None:
        """Store one value, if any lane of `mask` is set."""
        self.store(index, value, mask and mask.any())

    def _mask(self, mask: Value | None, lanes: int) -> Value:
        return self._b.const(True if mask is None else mask, BOOL).spread(lanes)

    def prefetch(self, index: Value, level: int = 1) -> None:
        options = (self._b.const(n, INT32) for n in (0, 4 - level, 1))
        self._b.call("llvm.prefetch.p0", None, self.address(index), *options)


class Arrays(tuple[Array, ...]):
    """An array for each component of a state. They are read and written together."""

    @classmethod
    def local(cls, b: Builder, like: Iterable[Any], count: int) -> "Arrays":
        """Return an `Array.local` of `count` elements in the dtype of each item of `like`."""
        return cls(Array.local(b, x.dtype, count) for x in like)

    def load(self, index: Value | int, lanes: int = 1) -> list[Value]:
        return [array.load(index, lanes) for array in self]

    def store(self, index: Value | int, values: Iterable[Value]) -> None:
        for array, value in zip(self, values):
            array.store(index, value)


class Record:
    """The layout of a struct of `nbytes`. Each of its `fields` is a dtype and a count."""

    def __init__(self, fields: Sequence[tuple[DType, int]]) -> None:
        self._dtypes, self._counts = zip(*fields)
        *self._offsets, end = accumulate((x.itemsize * n for x, n in fields), initial=0)
        self.nbytes: int = end + -end % max(x.itemsize for x in self._dtypes)

    def at(self, address: Value, first: int = 0) -> Arrays:
        """The fields of the struct at `address`, from number `first` on."""
        return Arrays(map(Array(address, BYTE).part, self._offsets[first:], self._dtypes[first:]))

    def load(self, address: Value) -> list[Value]:
        """Load each field whole. LLVM drops the loads that nothing uses."""
        return [array.load(0, n) for array, n in zip(self.at(address), self._counts)]


def copy(target: Value, source: Value, nbytes: Value | int) -> None:
    """Copy `nbytes` from the address `source` to the address `target`. They must not overlap."""
    b = target.builder
    b.call("llvm.memcpy.p0.p0.i64", None, target, source, b.const(nbytes), b.const(False, BOOL))


class Flag(Array):
    """A kernel's fault flag. Stores to it gather in registers, which spares each loop a branch.

    If it `returns`, a scalar store ends the kernel, so that later checks need not allow for it.
    """

    returns = False

    def __init__(self, pointer: Value, dtype: DType) -> None:
        super().__init__(pointer, dtype)
        self._raised: dict[int, Variable] = {}  # For each width of vector.

    def store_if_any(self, index: Value, value: Value, mask: Value | None) -> None:
        mask = mask or self._b.const(True, BOOL)
        if self.returns and mask.lanes == 1:
            self.store(index, value, mask)
            return self._b.return_if(mask)
        if mask.lanes not in self._raised:
            self._raised[mask.lanes] = Variable(self._b.const(False, BOOL).spread(mask.lanes), True)
        self._raised[mask.lanes].set(self._raised[mask.lanes].get() | mask)

    def flush(self) -> None:
        """Raise the flag in memory, if any store was made. The kernel calls this as it ends."""
        for raised in self._raised.values():
            self.store(0, self._b.const(1, self.dtype), raised.get().any())


def transposed(rows: list[Value]) -> list[Value]:
    """Transpose a square of vectors, by swapping ever smaller blocks across its diagonal."""
    rows, n = list(rows), len(rows)
    for size in (n >> k for k in range(1, n.bit_length())):
        low = [n + k - size if k & size else k for k in range(n)]
        for r in (r for r in range(n) if not r & size):
            a, b = rows[r], rows[r + size]
            rows[r], rows[r + size] = a.shuffle(low, b), a.shuffle([k + size for k in low], b)
    return rows
