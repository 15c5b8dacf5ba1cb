"""Launches as an object file that needs no Python: a C function that runs them on one thread."""

import ctypes
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from topi.backend import Launch, Place
from topi.cpu import scheduling
from topi.cpu.backend import CpuBackend, source_of
from topi.cpu.kernels import chains, tasks
from topi.cpu.llvm import machine, processors
from topi.cpu.llvm.builder import INT32, POINTER, Builder, Value
from topi.cpu.llvm.machine import Machine
from topi.cpu.llvm.memory import Array
from topi.cpu.llvm.modules import defining, linked
from topi.cpu.partitions import Partition, round_up
from topi.cpu.runtime import pool
from topi.errors import ArgumentError
from topi.ir.dtypes import BOOL

ALIGNMENT = 64
OUT_OF_RANGE, OUT_OF_MEMORY = 1, 2

# LLVM may call these for an instruction that the processor lacks.
_IMPLICIT = re.compile(r"mem(set|cpy|move)|(floor|ceil|trunc|rint|fma|sqrt|fabs|copysign)f?")
_SCRATCH = re.compile(r"%scratch = call ptr @opdef_scratch\(ptr %own, (.*)\)")


class _Call(NamedTuple):
    """A function, what it is called with, and the fault flags that it may raise."""

    function: str
    shared_words: int
    operands: Sequence[Place]
    words: Sequence[int | str]
    flags: Sequence[Place]


class ObjectFile(NamedTuple):
    data: bytes
    workspace_bytes: int


class Recorder(CpuBackend):
    """A back end that runs nothing, and keeps what is bound to it for `object_file`."""

    def __init__(self, target: Machine) -> None:
        self._machine = target
        self._calls: list[_Call] = []
        self._names: dict[str, str] = {}  # Of each function, by its source.
        self._scratch_bytes = self._buffer_bytes = 0

    def bind(self, launches: Sequence[Launch]) -> Callable[..., object]:
        for launch in launches:
            cut = self._cut(launch, 1)
            words, shared = [*cut.task_shape, *launch.parameters], tasks.SHARED_WORDS + cut.carries
            function = self._function(launch, cut)
            self._calls.append(_Call(function, shared, launch.operands, words, _flags([launch])))
        return _nothing

    def bind_chain(
        self, launches: Sequence[Launch], rows: int, streams: bool
    ) -> Callable[..., object] | None:
        if not (blocks := chains.divide(launches, rows, streams, self._cut, 1)):
            return None
        functions = [self._function(x, part.cut) for x, part in zip(launches, blocks.parts)]
        shared, operands, words, nbytes = chains.arguments(blocks, launches, functions)
        self._buffer_bytes = max(self._buffer_bytes, nbytes)
        driver = self._named(chains.driver())
        self._calls.append(_Call(driver, shared, operands, words, _flags(launches)))
        return _nothing

    def _cut(self, launch: Launch, threads: int) -> Partition:
        return scheduling.partition(launch.kernel, launch.parameters, self._machine, threads)

    def _function(self, launch: Launch, cut: Partition) -> str:
        source = source_of(launch.kernel, launch.parameters, cut.loops, self._machine)
        nbytes = _scratch_bytes(source, [*cut.task_shape, *launch.parameters])
        self._scratch_bytes = max(self._scratch_bytes, nbytes)
        return self._named(source)

    def _named(self, source: str) -> str:
        return self._names.setdefault(source, f"@kernel.{len(self._names)}")

    def object_file(
        self,
        name: str,
        arena_bytes: int,
        num_inputs: int,
        constants: Sequence[np.ndarray[Any, Any]],
    ) -> ObjectFile:
        """Compile the calls as function `name`. Array order: arena, inputs, constants, outputs."""
        sizes = arena_bytes, self._scratch_bytes, self._buffer_bytes
        arena, scratch, buffers = (round_up(n, ALIGNMENT) for n in sizes)
        parts = [_await, _scratch, _launch, _exported, processors.functions(self._machine.triple)]
        parts += [
            source.replace("define void @kernel", f"define internal void {function}", 1)
            for source, function in self._names.items()
        ]
        parts += [_bytes(f"@constant.{k}", x.tobytes()) for k, x in enumerate(constants)]
        parts += [_words(f"@words.{k}", call.words) for k, call in enumerate(self._calls)]
        body = _entry(self._calls, num_inputs, len(constants), (arena, arena + scratch))
        source = linked([*parts, body.module(_RUN)])
        # Windows requires unwind data, and debuggers and profilers use them everywhere.
        source = re.sub(r"^define .* nounwind", r"\g<0> uwtable", source, flags=re.M)
        if _IMPLICIT.fullmatch(name) or f" @{name}(" in source:
            raise ArgumentError(f"the name {name!r} is that of a function that the object calls")
        data = self._machine.object_file(source.replace("@exported.name", f"@{name}", 1))
        return ObjectFile(data, max(arena + scratch + buffers, ALIGNMENT))


# In place of the runtime, an object runs on the caller's thread and in the caller's workspace, and
# keeps nothing between calls.
@defining("internal void @opdef_await(ptr, i64, i64, ptr)")
def _await(b: Builder, *given: Any) -> None:
    """Do nothing: a single thread takes the tasks in order, so it never waits for a turn."""


@defining("internal ptr @opdef_scratch(ptr, i64)")
def _scratch(b: Builder, own: Array, nbytes: Value) -> Value:
    """Return the scratch memory in the workspace, which has room for the largest request."""
    return own.follow(0).pointer


@defining("internal i1 @opdef.launch(ptr, ptr, ptr, i64, ptr) noinline")
def _launch(b: Builder, kernel: Array, table: Array, words: Array, n: Value, own: Array) -> Value:
    """Run a kernel with `n` shared words, and return whether a task ran out of memory."""
    shared, stop = Array.zeros(b, n), Array.zeros(b, 1)
    b.call_at(*(x.pointer for x in (kernel, table, words, shared, stop, own)))
    return shared.load(1).ne(0)


@defining("i32 @exported.name(ptr, ptr, ptr)")
def _exported(b: Builder, *given: Array) -> Value:
    """Run all calls in the default float mode, and return a status. The only public symbol."""
    status, mode = Array.zeros(b, 1), processors.swap_mode(b, 0)
    b.call("run.all", None, *(x.pointer for x in (*given, status)))
    processors.swap_mode(b, mode)
    return status.load(0).astype(INT32)


_RUN = (
    "define internal void @run.all(ptr %inputs, ptr %outputs, ptr %workspace, ptr %status) nounwind"
)


def _entry(
    calls: Sequence[_Call], num_inputs: int, num_constants: int, scratch: Sequence[int]
) -> Builder:
    """Emit the `calls` in turn, until one fails. `scratch` has two offsets in the workspace."""
    b = Builder()
    inputs, outputs = Array.named(b, "%inputs", POINTER), Array.named(b, "%outputs", POINTER)
    workspace = Array.named(b, "%workspace", BOOL)

    def address(place: Place) -> Value:
        number = place.array - 1
        if number < 0:
            return workspace.address(place.offset)
        if number < num_inputs:
            return inputs.load(number)
        if number < num_inputs + num_constants:
            return Value(b, f"@constant.{number - num_inputs}", POINTER)
        return outputs.load(number - num_inputs - num_constants)

    def fail_if(condition: Value, code: int) -> None:
        Array.named(b, "%status").store(0, b.where(condition, code, 0))
        b.return_if(condition)

    width = max((len(call.operands) for call in calls), default=0)
    table = Array(b.stack(f"[{width} x ptr]"), POINTER)
    own = Array.of([workspace.address(offset) for offset in scratch])
    for number, call in enumerate(calls):
        for k, place in enumerate(call.operands):
            table.store(k, address(place))
        function, words = (Value(b, x, POINTER) for x in (call.function, f"@words.{number}"))
        given = function, table.pointer, words, b.const(call.shared_words), own.pointer
        fail_if(b.call("opdef.launch", b.const(False, BOOL), *given), OUT_OF_MEMORY)
        for flag in call.flags:
            fail_if(Array(address(flag), INT32).load(0).ne(0), OUT_OF_RANGE)
    return b


def _flags(launches: Sequence[Launch]) -> list[Place]:
    return [x.operands[x.kernel.fault] for x in launches if x.kernel.fault is not None]


def _scratch_bytes(source: str, words: Sequence[int]) -> int:
    """Find the scratch bytes that a kernel needs, by running `source` only up to its request."""
    if not _SCRATCH.search(source):
        return 0
    pool.entry()
    asking = _SCRATCH.sub(r"store \1, ptr %own\n  ret void\nasked: \g<0>", source)
    code = machine.host().load(asking)
    nbytes, given = ctypes.c_int64(), (ctypes.c_int64 * len(words))(*words)
    function = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 5)(code.function("kernel"))
    function(None, given, None, None, ctypes.byref(nbytes))
    return nbytes.value


def _words(name: str, words: Sequence[int | str]) -> str:
    """A constant array of numbers, and of the addresses of functions."""
    items = (f"i64 ptrtoint (ptr {x} to i64)" if isinstance(x, str) else f"i64 {x}" for x in words)
    return f"{name} = private constant [{len(words)} x i64] [{', '.join(items)}]\n"


def _bytes(name: str, data: bytes) -> str:
    escaped = "\\" + data.hex("\\") if data else ""
    return f'{name} = private constant [{len(data)} x i8] c"{escaped}", align {ALIGNMENT}\n'


def _nothing(*arrays: Any) -> None:
    pass
