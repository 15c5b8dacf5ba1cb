"""The llvm back end: each kernel compiled once per schedule, and a run bound as one call."""

import zlib
from collections import deque
from collections.abc import Callable, Sequence
from functools import cache, lru_cache, partial
from itertools import chain
from pathlib import Path
from weakref import WeakValueDictionary

import numpy as np

from topi.backend import Backend, Launch, count_compile
from topi.cpu import partitions, scheduling
from topi.cpu.kernels import chains, scans, tasks
from topi.cpu.llvm import machine
from topi.cpu.partitions import Loops, Partition
from topi.cpu.runtime import native, pool, threads
from topi.cpu.runtime.native import Word
from topi.cpu.runtime.threads import limit
from topi.cpu.schedule import Schedule
from topi.cpu.scheduling.rows import IN_ORDER
from topi.ir import FLOAT32, FLOAT64, Scalar, scalar
from topi.lowering.core_kernel import CoreKernel
from topi.lowering.fingerprints import fingerprint
from topi.lowering.identities import in_order
from topi.lowering.kernels import Kernel, Known, ScanKernel
from topi.lowering.keyed_kernels import KeyedKernel, LeastKernel, QueueKernel, WindowKernel
from topi.lowering.legalize import legalize
from topi.lowering.products import ProductKernel
from topi.util import disk, weak_cache

# A few microseconds of work. For less than this, releasing the GIL costs more than it gains.
_LONG_WORK = 1 << 17

# A digest of all the code that writes IR, as it was when this module was imported.
_GENERATOR = disk.digest(
    (np.__version__, disk.digest_of_files(Path(__file__).parents[1].rglob("*.py")))
)

# Machine code lives as long as a kernel or a plan that uses it. The latest kernels are kept on, so
# that a function that is made anew for each call is not compiled anew.
_by_source: WeakValueDictionary[str, machine.Code] = WeakValueDictionary()
_latest: deque[Kernel] = deque(maxlen=128)


class CpuBackend(Backend):
    kernels = (Kernel, KeyedKernel, WindowKernel, QueueKernel, LeastKernel, ProductKernel)
    kind, schedule_class = "cpu", Schedule
    max_in_order, _limit = IN_ORDER, limit
    strided = unaligned = transposes = chains = siblings = True
    library_sorts = False

    def source(self, kernel: Kernel, parameters: Sequence[int]) -> str:
        loops = _partition(kernel, tuple(parameters), limit.value).loops
        return source_of(kernel, parameters, loops, machine.host())

    def schedule(self, kernel: Kernel, parameters: Sequence[int]) -> Schedule:
        return scheduling.settled(_partition(kernel, tuple(parameters), limit.value))

    def alternatives(self, kernel: Kernel, parameters: Sequence[int]) -> list[Schedule]:
        return scheduling.alternatives(kernel, parameters, machine.host(), limit.value)

    def hardware(self, triple: str | None, cpu: str | None) -> dict[str, str]:
        triple, model, features, _ = machine.machine_for(triple, cpu)
        mattr = ",".join(x for x in features.split(",") if x.startswith("+"))
        arch, cores = triple.partition("-")[0], str(threads.processors())
        return {"arch": arch, "mattr": mattr, "model": model, "num-cores": cores}

    def machine(self) -> str:
        host = machine.host()
        return f"{host.cpu}, {host.vector_bytes * 8}-bit vectors, {host.l2_bytes >> 10} KiB of L2"

    def bind(self, launches: Sequence[Launch]) -> Callable[..., object]:
        cuts = [self._cut(launch, self._limit.value) for launch in launches]
        codes, addresses = zip(*map(self._code, launches, cuts))
        records = [
            native.record(at, cut.threads, cut.carries, x.operands, cut.words(x.parameters))
            for x, cut, at in zip(launches, cuts, addresses)
        ]
        return self._runner(launches, records, codes, sum(cut.work for cut in cuts))

    def bind_chain(
        self, launches: Sequence[Launch], rows: int, streams: bool
    ) -> Callable[..., object] | None:
        if not (blocks := chains.divide(launches, rows, streams, self._cut, self._limit.value)):
            return None
        cuts = [part.cut for part in blocks.parts]
        codes, addresses = zip(*map(self._code, launches, cuts))
        shared, operands, words, nbytes = chains.arguments(blocks, launches, addresses)
        record = native.record(self._driver(nbytes), blocks.threads, shared, operands, words)
        return self._runner(launches, [record], codes, sum(cut.work for cut in cuts))

    def _cut(self, launch: Launch, threads: int) -> Partition:
        return _partition(launch.kernel, tuple(launch.parameters), threads)

    def _code(self, launch: Launch, cut: Partition) -> tuple[object, Word]:
        """Compile a launch's kernel. Return what keeps its code alive, and the code's address."""
        (kernel, parameters, *_), loops = launch, cut.loops
        versions, key = _versions(kernel), (loops, _unit_strides(kernel, loops, parameters))
        found = versions.get(key)
        return found or versions.setdefault(key, _loaded(_source(kernel, parameters, loops, key)))

    def _driver(self, buffer_bytes: int) -> Word:
        """The address of the function that runs a chain, which has buffers of this size."""
        return _loaded_driver()[1]

    def _runner(
        self, launches: Sequence[Launch], records: list[list[Word]], codes: object, work: int
    ) -> Callable[..., object]:
        script = pool.Script.of(chain(*records), codes, releases_gil=work >= _LONG_WORK)
        long = work >= partitions.INTERRUPTIBLE_WORK
        return (pool.interruptible if long else pool.entry())(script)


def _source(kernel: Kernel, parameters: Sequence[int], loops: Loops, version: object) -> str:
    """Return the kernel's IR for this machine, through the disk cache, as writing it is slow."""

    def written() -> bytes:
        return zlib.compress(source_of(kernel, parameters, loops, machine.host()).encode(), 1)

    key = _GENERATOR, fingerprint(kernel, version, machine.host())
    return zlib.decompress(disk.cached("llvm-ir", key, written)).decode()


@cache
def _loaded_driver() -> tuple[machine.Code, int]:
    code = machine.host().load(chains.driver())
    return code, code.function("kernel")


@lru_cache(maxsize=64)
def _partition(kernel: Kernel, parameters: tuple[int, ...], threads: int) -> Partition:
    cut = scheduling.partition(kernel, parameters, machine.host(), threads)
    return partitions.allowing_for_misses(cut, kernel, parameters)


def _unit_strides(kernel: Kernel, loops: Loops, parameters: Sequence[int]) -> Known:
    also = loops.length or loops.gap
    return tuple([x for axis in loops.axes for x in kernel.unit_strides(axis, parameters, also)])


@weak_cache
def _versions(kernel: Kernel) -> dict[tuple[Loops, Known], tuple[machine.Code, int]]:
    """The cache of `kernel`'s machine code and its address, by loops and known strides."""
    _latest.append(kernel)
    return {}


@machine.uses_llvm
def _loaded(source: str) -> tuple[machine.Code, int]:
    code = _by_source.get(source)
    if code is None:
        pool.entry()  # Kernels call the runtime.
        code = _by_source[source] = machine.host().load(source)
        count_compile()
    return code, code.function("kernel")


def source_of(
    kernel: Kernel, parameters: Sequence[int], loops: Loops, target: machine.Machine
) -> str:
    """The LLVM IR of `kernel`, for the strides among these `parameters`."""
    kernel = kernel.specialized(_unit_strides(kernel, loops, parameters))
    algorithm = loops.algorithm
    if not isinstance(kernel, CoreKernel):
        kernel = kernel.rewritten(lambda roots: scalar.rewrite(roots, _accurate))
    if algorithm is scans.rows or isinstance(algorithm, type):  # It regroups.
        kernel = scans.as_fold(kernel)
        along = algorithm if algorithm is scans.rows else partial(scans.tiled, loops.algorithm)
        plain = [x.op for x in kernel.combine] if kernel.commutative else []
        algorithm = partial(along, plain=plain, tile=loops.tile)
    elif isinstance(kernel, ScanKernel):
        kernel = in_order(kernel)
    kernel = legalize(kernel, target.converts_float16)
    rest = [x for x in (loops.variant, loops.length or None) if x is not None]

    def run(task: tasks.Task) -> None:
        algorithm(kernel, loops.width, task, *rest)

    return tasks.function(kernel, run, loops.stoppable, loops.prefetches)


def _accurate(x: Scalar, args: tuple[Scalar, ...]) -> Scalar:
    """Rewrite a float32 `logaddexp` outside a `combine` in float64, as it cancels near zero."""
    if x.op == "logaddexp" and x.dtype == FLOAT32 and all(label.role != "late" for label in x.free):
        return scalar.cast(scalar.make(x.op, *(scalar.cast(a, FLOAT64) for a in args)), FLOAT32)
    return scalar.rebuild(x, args)
