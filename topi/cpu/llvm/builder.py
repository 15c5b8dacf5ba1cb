"""LLVM IR as typed values and `with` blocks, so that no kernel handles a basic block."""

from __future__ import annotations

import itertools
import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from topi.ir import BOOL, INT64, DType

INT32 = np.dtype("int32")
POINTER = np.dtype("O")
_VECTOR_STEPS = (8, 16, 32)
_STACK_BYTES = 1 << 14  # For all of a kernel's buffers. With musl, a thread's stack is 128 KiB.
# Empty inline assembly, which hides the value that passes through it from the optimizer.
_OPAQUE = 'call i64 asm "", "=r,0"({}) nounwind willreturn memory(none)'

# Operation -> its instruction on (floats, signed integers, unsigned integers and bools).
_INSTRUCTIONS = {
    "add": ("fadd", "add", "add"),
    "subtract": ("fsub", "sub", "sub"),
    "multiply": ("fmul", "mul", "mul"),
    "divide": ("fdiv", "", ""),
    "quot": ("", "sdiv", "udiv"),
    "rem": ("", "srem", "urem"),
    "shl": ("", "shl", "shl"),
    "shr": ("", "ashr", "lshr"),
    "bitwise_and": ("", "and", "and"),
    "bitwise_or": ("", "or", "or"),
    "bitwise_xor": ("", "xor", "xor"),
    "less": ("fcmp olt", "icmp slt", "icmp ult"),
    "less_equal": ("fcmp ole", "icmp sle", "icmp ule"),
    "equal": ("fcmp oeq", "icmp eq", "icmp eq"),
    "not_equal": ("fcmp une", "icmp ne", "icmp ne"),
}
BINARY = frozenset(_INSTRUCTIONS)
_FLOATS = {2: "half", 4: "float", 8: "double"}


def type_text(dtype: DType, lanes: int = 1) -> str:
    named = {"b": "i1", "O": "ptr", "f": _FLOATS.get(dtype.itemsize)}
    element = named.get(dtype.kind) or f"i{8 * dtype.itemsize}"
    return element if lanes == 1 else f"<{lanes} x {element}>"


def _operator(op: str, swap: bool = False) -> Callable[[Value, Any], Value]:
    return lambda a, b: a.builder.binary(op, *((b, a) if swap else (a, b)))


class Value:
    """A scalar, or a vector of `lanes`. Operators spread a scalar or a number over a vector."""

    __slots__ = ("builder", "name", "dtype", "lanes")

    def __init__(self, builder: Builder, name: str, dtype: DType, lanes: int = 1) -> None:
        self.builder, self.name, self.dtype, self.lanes = builder, name, dtype, lanes

    @property
    def type(self) -> str:
        return type_text(self.dtype, self.lanes)

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", True)
    __floordiv__, __mod__ = _operator("quot"), _operator("rem")
    __lshift__, __rshift__ = _operator("shl"), _operator("shr")
    __and__, __or__ = _operator("bitwise_and"), _operator("bitwise_or")
    __xor__, eq, ne = _operator("bitwise_xor"), _operator("equal"), _operator("not_equal")
    __lt__, __gt__ = _operator("less"), _operator("less", True)
    __le__, __ge__ = _operator("less_equal"), _operator("less_equal", True)

    def __invert__(self) -> Value:
        return self ^ -1

    def __neg__(self) -> Value:
        return self._like(f"fneg {self}") if self.dtype.kind == "f" else 0 - self

    def _like(self, instruction: str, dtype: DType | None = None) -> Value:
        return self.builder.value(instruction, self.dtype if dtype is None else dtype, self.lanes)

    def astype(self, dtype: DType) -> Value:
        """Convert to `dtype` as C does, except that a conversion to bool keeps the lowest bit."""
        source, target = self.dtype.kind, type_text(dtype, self.lanes)
        if target == self.type:
            return Value(self.builder, self.name, dtype, self.lanes)
        wider = source == "b" or (dtype != BOOL and dtype.itemsize > self.dtype.itemsize)
        if POINTER in (self.dtype, dtype):
            op = "inttoptr" if dtype == POINTER else "ptrtoint"
        elif source == "f" and dtype.kind == "f":
            op = "fpext" if wider else "fptrunc"
        elif source == "f":
            op = "fptosi" if dtype.kind == "i" else "fptoui"
        elif dtype.kind == "f":
            op = "sitofp" if source == "i" else "uitofp"
        else:
            op = ("sext" if source == "i" else "zext") if wider else "trunc"
        return self._like(f"{op} {self} to {target}", dtype)

    def view(self, dtype: DType) -> Value:
        return self._like(f"bitcast {self} to {type_text(dtype, self.lanes)}", dtype)

    def bits(self) -> Value:
        """A bool vector as an int64, with lane 0 in the lowest bit."""
        packed = self.builder.value(f"bitcast {self} to i{self.lanes}", INT64)
        if self.lanes == 64:
            return packed
        return self.builder.value(f"zext i{self.lanes} {packed.name} to i64", INT64)

    def any(self) -> Value:
        return self if self.lanes == 1 else self.bits().ne(0)

    def spread(self, lanes: int) -> Value:
        if self.lanes == lanes:
            return self
        if self.name[0] != "%":
            return Value(self.builder, f"splat ({self})", self.dtype, lanes)
        empty = f"{type_text(self.dtype, lanes)} poison"
        first = self.builder.value(f"insertelement {empty}, {self}, i64 0", self.dtype, lanes)
        return first.shuffle([0] * lanes)

    def shuffle(self, order: Sequence[int], other: Value | None = None) -> Value:
        """Return the lanes numbered in `order`, of this vector followed by `other`."""
        second = f"{self.type} poison" if other is None else other
        mask = f"<{len(order)} x i32> <{', '.join(f'i32 {k}' for k in order)}>"
        return self.builder.value(f"shufflevector {self}, {second}, {mask}", self.dtype, len(order))

    def halves(self) -> tuple[Value, Value]:
        """Split the vector into its lower and upper halves. Two lanes give two scalars."""
        half = self.lanes // 2
        if half == 1:
            return self.lane(0), self.lane(1)
        return self.shuffle(range(half)), self.shuffle(range(half, 2 * half))

    def resized(self, lanes: int) -> Value:
        """This vector cut short, or padded with zeros."""
        if lanes == 1:
            return self.lane(0)
        if self.lanes == 1:
            return self.builder.vector([self, *[self.builder.const(0, self.dtype)] * (lanes - 1)])
        zeros = self.builder.const(0, self.dtype).spread(self.lanes)
        return self.shuffle([min(k, self.lanes) for k in range(lanes)], zeros)

    def lane(self, index: Value | int) -> Value:
        if self.lanes == 1:
            return self
        return self.builder.value(f"extractelement {self}, {self.builder.const(index)}", self.dtype)


class Variable:
    """A value that loops and branches may change.

    A `lasting` variable gets its `initial` constant once, on entry to the function.
    """

    def __init__(self, initial: Value, lasting: bool = False) -> None:
        self._like, b = initial, initial.builder
        self._slot = b.stack(initial.type)
        (b.on_entry if lasting else b.line)(f"store {initial}, {self._slot}")

    def get(self) -> Value:
        like = self._like
        return like.builder.value(f"load {like.type}, {self._slot}", like.dtype, like.lanes)

    def set(self, value: Value | int) -> None:
        builder, like = self._like.builder, self._like
        builder.line(f"store {builder.const(value, like.dtype).spread(like.lanes)}, {self._slot}")


class Variables:
    """Several variables that are read and set together. Each plain value becomes a new one."""

    def __init__(self, values: Iterable[Value | Variable]) -> None:
        self.each = [x if isinstance(x, Variable) else Variable(x) for x in values]

    def get(self) -> list[Value]:
        return [x.get() for x in self.each]

    def set(self, values: Iterable[Value]) -> None:
        for variable, value in zip(self.each, values):
            variable.set(value)


class Builder:
    """One function's body.

    `scratch_bytes` is how much `buffer` has taken from `%scratch`, which the prologue must define.
    With a `stop` condition, each turn of each loop first returns if it holds. With
    `opaque_counters`, LLVM cannot see that a loop's index moves in even steps. `each_vector` is
    called in each loop that moves by a vector, with its width.
    """

    def __init__(self, opaque_counters: bool = False) -> None:
        self.scratch_bytes: Value | None = None
        self.stop: Callable[[], Value] | None = None
        self.each_vector: Callable[[int], None] | None = None
        self.opaque_counters, self._stack_bytes = opaque_counters, 0
        self._entry: list[str] = []
        self._prologue: list[str] = []
        self._lines: list[str] = []
        self._declarations: dict[str, None] = {}
        self._functions: list[str] = []
        self._numbers = itertools.count()
        self._loops: list[int] = []  # The numbers of the open loops, outermost first.

    def module(self, header: str, result: Value | None = None) -> str:
        """Return the IR module, with this `header`. With a `result`, `return_if` is not allowed."""
        ending = [f"  ret {result}"] if result else ["  br label %exit", "exit: ret void"]
        body = [*self._entry, *self._prologue, *self._lines, *ending]
        return "\n".join([f"{header} {{", *body, "}", *self._functions, *self._declarations, ""])

    @contextmanager
    def prologue(self) -> Iterator[None]:
        """Send the code emitted in the `with` block to the function's start, to run once."""
        lines, self._lines = self._lines, self._prologue
        yield
        self._lines = lines

    @contextmanager
    def settings(self, stop: Callable[[], Value] | None, opaque_counters: bool) -> Iterator[None]:
        """Set `stop` and `opaque_counters` (see `Builder`) for the loops in the `with` block."""
        outside = self.stop, self.opaque_counters
        self.stop, self.opaque_counters = stop, opaque_counters
        yield
        self.stop, self.opaque_counters = outside

    def return_if(self, condition: Value) -> None:
        self._leave_if(condition, "exit")

    def break_if(self, condition: Value) -> None:
        self._leave_if(condition, f"end{self._loops[-1]}")

    def _leave_if(self, condition: Value, target: str) -> None:
        label, rarely = f"stay{next(self._numbers)}", self.intrinsic("expect", condition, False)
        self.line(f"br {rarely}, label %{target}, label %{label}")
        self._label(label)

    def line(self, instruction: str) -> None:
        self._lines.append(f"  {instruction}")

    def value(self, instruction: str, dtype: DType, lanes: int = 1) -> Value:
        name = f"%v{next(self._numbers)}"
        self._lines.append(f"  {name} = {instruction}")
        return Value(self, name, dtype, lanes)

    def on_entry(self, instruction: str) -> None:
        self._entry.append(f"  {instruction}")

    def stack(self, type_: str) -> Value:
        name = f"%v{next(self._numbers)}"
        self.on_entry(f"{name} = alloca {type_}, align 64")
        return Value(self, name, POINTER)

    def buffer(self, nbytes: Value | int) -> Value:
        """Uninitialised memory, aligned to 64 bytes, that is this thread's until the kernel ends.

        The first few small ones are on the stack, and the rest in the thread's scratch memory. A
        size that is not a number must come from the `prologue`.
        """
        if isinstance(nbytes, int) and self._stack_bytes + nbytes <= _STACK_BYTES:
            self._stack_bytes += nbytes
            return self.stack(f"[{nbytes} x i8]")
        with self.prologue():
            offset = self.scratch_bytes or self.const(0)
            # If LLVM saw how buffers are related, it would spend seconds on their addresses.
            self.scratch_bytes = self.value(_OPAQUE.format(offset + nbytes + 63), INT64) & -64
        return self.value(f"getelementptr i8, ptr %scratch, {offset}", POINTER)

    def const(self, number: Any, dtype: DType = INT64) -> Value:
        if isinstance(number, Value):
            return number
        if dtype == POINTER:
            text = "null"
        elif dtype.kind == "f":
            text = "0x" + struct.pack(">d", float(dtype.type(number))).hex()
        else:
            text = str(bool(number)).lower() if dtype == BOOL else str(int(number))
        return Value(self, text, dtype)

    def iota(self, lanes: int, dtype: DType = INT64) -> Value:
        items = ", ".join(f"{type_text(dtype)} {k}" for k in range(lanes))
        return Value(self, f"<{items}>", dtype, lanes)

    def vector(self, items: Sequence[Value]) -> Value:
        result = Value(self, "poison", items[0].dtype, len(items))
        for k, item in enumerate(items if len(items) > 1 else ()):
            result = self.value(f"insertelement {result}, {item}, i64 {k}", item.dtype, len(items))
        return result if len(items) > 1 else items[0]

    def alike(self, *operands: Any, lanes: int = 1) -> list[Value]:
        """Convert `operands`, values or numbers, to values of one width, at least `lanes`."""
        values = [x for x in operands if isinstance(x, Value)]
        lanes = max([lanes, *(x.lanes for x in values)])
        dtype = values[0].dtype if values else INT64
        return [self.const(x, dtype).spread(lanes) for x in operands]

    def binary(self, op: str, left: Any, right: Any) -> Value:
        a, b = self.alike(left, right)
        instruction = _INSTRUCTIONS[op][{"f": 0, "i": 1}.get(a.dtype.kind, 2)]
        dtype = BOOL if "cmp" in instruction else a.dtype
        return self.value(f"{instruction} {a}, {b.name}", dtype, a.lanes)

    def where(self, condition: Value, yes: Any, no: Any) -> Value:
        a, b = self.alike(yes, no, lanes=condition.lanes)
        return self.value(f"select {condition}, {a}, {b}", a.dtype, a.lanes)

    def choose(self, condition: Value, yes: Iterable[Value], no: Iterable[Value]) -> list[Value]:
        """Apply `where` to each component of the states `yes` and `no`."""
        return [self.where(condition, a, b) for a, b in zip(yes, no)]

    def minimum(self, a: Value, b: Value | int) -> Value:
        return self.where(a < b, a, b)

    def call(self, name: str, like: Value | None, *args: Value, attributes: str = "") -> Any:
        """Call an external function whose result has the type of `like`."""
        returns = "void" if like is None else like.type
        signature = ", ".join(arg.type for arg in args)
        self.declare(f"{returns} @{name}({signature}) {attributes}")
        instruction = f"call {returns} @{name}({', '.join(map(str, args))})"
        return self.line(instruction) if like is None else like._like(instruction)

    def call_at(self, function: Value, *args: Value) -> None:
        """Call the function at an address. It has no result."""
        self.line(f"call void {function.name}({', '.join(map(str, args))})")

    def intrinsic(self, name: str, *operands: Any, flags: Sequence[Value] = ()) -> Value:
        """Call the LLVM intrinsic `name`, whose operands and result have one type."""
        args = self.alike(*operands)
        result: Value = self.call(f"llvm.{name}.{mangled(args[0])}", args[0], *args, *flags)
        return result

    def _label(self, label: str) -> None:
        self._lines.append(f"{label}:")

    @contextmanager
    def if_(self, condition: Value, likely: bool | None = None) -> Iterator[Callable[[], None]]:
        """Emit the `with` block under `condition`. Call what it yields to begin the else part."""
        condition = condition if likely is None else self.intrinsic("expect", condition, likely)
        number = next(self._numbers)
        pending = [f"else{number}"]

        def otherwise() -> None:
            self.line(f"br label %end{number}")
            self._label(pending.pop())

        self.line(f"br {condition}, label %then{number}, label %else{number}")
        self._label(f"then{number}")
        yield otherwise
        if pending:
            otherwise()
        self.line(f"br label %end{number}")
        self._label(f"end{number}")

    @contextmanager
    def while_(self, condition: Callable[[], Value]) -> Iterator[None]:
        number = next(self._numbers)
        self.line(f"br label %test{number}")
        self._label(f"test{number}")
        self.line(f"br {condition()}, label %body{number}, label %end{number}")
        self._label(f"body{number}")
        if self.stop:
            self.return_if(self.stop())
        self._loops.append(number)
        yield
        self.line(f"br label %test{self._loops.pop()}")
        self._label(f"end{number}")

    @contextmanager
    def loop(self, start: Value | int, stop: Value | int, step: Value | int = 1) -> Iterator[Value]:
        counter = Variable(self.const(start))
        with self.while_(lambda: counter.get() < stop):
            index = counter.get()
            if self.each_vector and isinstance(step, int) and step in _VECTOR_STEPS:
                self.each_vector(step)
            yield self.value(_OPAQUE.format(index), INT64) if self.opaque_counters else index
            counter.set(self.value(f"add nsw {index}, {self.const(step).name}", INT64))

    def turns(self, count: Value | int, unrolled: bool, step: int = 1) -> Iterator[Value]:
        """Yield the index of a `loop` from 0 or, if `unrolled`, each of its values in turn."""
        if unrolled and isinstance(count, int):
            yield from map(self.const, range(0, count, step))
        else:
            with self.loop(0, count, step) as index:
                yield index

    def set_bits(self, bits: Variable) -> Iterator[Value]:
        """Emit a loop that yields the position of each set bit, lowest first, and clears it."""
        with self.while_(lambda: bits.get().ne(0)):
            yield self.intrinsic("cttz", bits.get(), flags=[self.const(True, BOOL)])
            bits.set(bits.get() & (bits.get() - 1))

    def include(self, source: str) -> Value:
        """Copy the `@kernel` of the module `source` into this module, and return its address."""
        name, (function, _, declarations) = f"@part{next(self._numbers)}", source.partition("\n}\n")
        self._functions.append(function.replace("void @kernel", f"internal void {name}", 1) + "\n}")
        self._declarations.update(dict.fromkeys(declarations.splitlines()))
        return Value(self, name, POINTER)

    def declare(self, declaration: str) -> None:
        self._declarations[f"declare {declaration}".strip()] = None


def mangled(value: Value) -> str:
    """The suffix that names the type of `value` in an intrinsic."""
    kind, bits = value.dtype.kind, 8 * value.dtype.itemsize
    element = {"O": "p0", "b": "i1", "f": f"f{bits}"}.get(kind, f"i{bits}")
    return element if value.lanes == 1 else f"v{value.lanes}{element}"
