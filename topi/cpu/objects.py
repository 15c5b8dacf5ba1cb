"""Launches as an object file that needs no Python: a C function that runs them on one thread."""

import ctypes
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from numpy.typing import NDArray

from topi.backend import Launch, Place
from topi.cpu import scheduling
from topi.cpu.backend import CpuBackend, source_of
from topi.cpu.kernels import chains
from topi.cpu.llvm import INT32, POINTER, Array, Builder, Value, defining, linked, machine
from topi.cpu.llvm.machine import Machine
from topi.cpu.partitions import Partition, round_up
from topi.cpu.runtime import native, pool
from topi.cpu.runtime.native import Word
from topi.errors import ArgumentError
from topi.ir import BOOL

ALIGNMENT = 64
OUT_OF_RANGE, OUT_OF_MEMORY = 1, 2

# LLVM may call these for an instruction that the processor lacks.
_IMPLICIT = re.compile(r"mem(set|cpy|move)|(floor|ceil|trunc|rint|fma|sqrt|fabs|copysign)f?")
_SCRATCH = re.compile(r"%scratch = call ptr @opdef_scratch\(ptr %own, (.*)\)")
_RUN = (
    "define internal void @run.all(ptr %inputs, ptr %outputs, ptr %workspace, ptr %status) nounwind"
)


class ObjectFile(NamedTuple):
    data: bytes
    workspace_bytes: int


class Recorder(CpuBackend):
    """A back end that runs nothing, and keeps what is bound to it for `object_file`."""

    _limit = ctypes.c_int64(1)

    def __init__(self, target: Machine) -> None:
        self._machine = target
        self._records: list[list[Word]] = []
        self._flags: dict[int, list[Place]] = {}  # The fault flags to test after some records.
        self._names: dict[str, str] = {}  # The name of each function, by its source.
        self._num_arrays = self._scratch_bytes = self._buffer_bytes = 0

    def _cut(self, launch: Launch, threads: int) -> Partition:
        return scheduling.partition(launch.kernel, launch.parameters, self._machine, threads)

    def _code(self, launch: Launch, cut: Partition) -> tuple[object, Word]:
        source = source_of(launch.kernel, launch.parameters, cut.loops, self._machine)
        nbytes = _scratch_bytes(source, cut.words(launch.parameters))
        self._scratch_bytes = max(self._scratch_bytes, nbytes)
        self._num_arrays = max(self._num_arrays, *(x.array + 1 for x in launch.operands))
        return None, self._named(source)

    def _driver(self, buffer_bytes: int) -> Word:
        self._buffer_bytes = max(self._buffer_bytes, buffer_bytes)
        return self._named(chains.driver())

    def _runner(
        self, launches: Sequence[Launch], records: list[list[Word]], codes: object, work: int
    ) -> Callable[..., object]:
        self._records += records
        flags = [x.operands[x.kernel.fault] for x in launches if x.kernel.fault is not None]
        self._flags[len(self._records) - 1] = flags
        return lambda *arrays: None

    def _named(self, source: str) -> str:
        return self._names.setdefault(source, f"@kernel.{len(self._names)}")

    def object_file(
        self, name: str, arena_bytes: int, num_inputs: int, constants: Sequence[NDArray[Any]]
    ) -> ObjectFile:
        """Compile the calls as function `name`. Array order: arena, inputs, constants, outputs."""
        sizes = arena_bytes, self._scratch_bytes, self._buffer_bytes
        arena, scratch, buffers = (round_up(n, ALIGNMENT) for n in sizes)
        own = native.processor_functions(self._machine.triple)
        parts = [_await, _scratch, _share, _exported, own]
        parts += [
            source.replace("define void @kernel", f"define internal void {function}", 1)
            for source, function in self._names.items()
        ]
        parts += [_bytes(f"@constant.{k}", x.tobytes()) for k, x in enumerate(constants)]
        parts += [_words(f"@record.{k}", record) for k, record in enumerate(self._records)]
        entry = self._entry(num_inputs, len(constants), arena, arena + scratch)
        source = linked([*parts, native.launcher(lambda array: array), entry])
        # Windows requires unwind data, and debuggers and profilers use them everywhere.
        source = re.sub(r"^define .* nounwind", r"\g<0> uwtable", source, flags=re.M)
        if _IMPLICIT.fullmatch(name) or f" @{name}(" in source:
            raise ArgumentError(f"the name {name!r} is that of a function that the object calls")
        data = self._machine.object_file(source.replace("@exported.name", f"@{name}", 1))
        return ObjectFile(data, max(arena + scratch + buffers, ALIGNMENT))

    def _entry(self, num_inputs: int, num_constants: int, *scratch: int) -> str:
        """Emit the launches in turn, until one fails. `scratch` is two offsets in the workspace."""
        b = Builder()
        inputs, outputs = Array.named(b, "%inputs", POINTER), Array.named(b, "%outputs", POINTER)
        workspace, null = Array.named(b, "%workspace", BOOL), b.const(0, POINTER)
        starts = [workspace.pointer, *map(inputs.load, range(num_inputs))]
        starts += [Value(b, f"@constant.{k}", POINTER) for k in range(num_constants)]
        starts += [outputs.load(k) for k in range(self._num_arrays - len(starts))]
        own = Array.of([workspace.address(offset) for offset in scratch])
        given = Array.of(starts).pointer, Array.zeros(b, 1).pointer, own.pointer

        def fail_if(condition: Value, code: int) -> None:
            Array.named(b, "%status").store(0, b.where(condition, code, 0))
            b.return_if(condition)

        for k in range(len(self._records)):
            record = Value(b, f"@record.{k}", POINTER)
            fail_if(b.call("opdef.launch", null, record, *given).eq(0), OUT_OF_MEMORY)
            for array, offset, _ in self._flags.get(k, ()):
                fail_if(Array(starts[array], BOOL).part(offset, INT32).load(0).ne(0), OUT_OF_RANGE)
        return b.module(_RUN)


# In place of the runtime, an object runs on the caller's thread and in the caller's workspace, and
# keeps nothing between calls.
@defining("internal void @opdef_await(ptr, i64, i64, ptr)")
def _await(b: Builder, *given: Any) -> None:
    """Do nothing: a single thread takes the tasks in order, so it never waits for a turn."""


@defining("internal ptr @opdef_scratch(ptr, i64)")
def _scratch(b: Builder, own: Array, nbytes: Value) -> Value:
    """Return the scratch memory in the workspace, which has room for the largest request."""
    return own.follow(0).pointer


@defining("internal void @opdef.share(ptr, i64, ptr)")
def _share(b: Builder, job: Array, threads: Value, own: Array) -> None:
    native.work(b, job, own)


@defining("i32 @exported.name(ptr, ptr, ptr)")
def _exported(b: Builder, *given: Array) -> Value:
    """Run all calls in the default float mode, and return a status. The only public symbol."""
    status, mode = Array.zeros(b, 1), native.swap_mode(b, 0)
    b.call("run.all", None, *(x.pointer for x in (*given, status)))
    native.swap_mode(b, mode)
    return status.load(0).astype(INT32)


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


def _words(name: str, words: Sequence[Word]) -> str:
    """A constant array of numbers, and of the addresses of functions."""
    items = (f"i64 ptrtoint (ptr {x} to i64)" if isinstance(x, str) else f"i64 {x}" for x in words)
    return f"{name} = private constant [{len(words)} x i64] [{', '.join(items)}]\n"


def _bytes(name: str, data: bytes) -> str:
    escaped = "\\" + data.hex("\\") if data else ""
    return f'{name} = private constant [{len(data)} x i8] c"{escaped}", align {ALIGNMENT}\n'
