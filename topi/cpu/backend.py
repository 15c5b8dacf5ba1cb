"""The llvm back end: each kernel compiled once per schedule, and a run bound as one call."""

from collections import deque
from collections.abc import Callable, Sequence
from functools import lru_cache
from weakref import WeakValueDictionary

from topi.backend import Backend, Launch, count_compile
from topi.cpu import machine, runtime, scheduling
from topi.cpu.scheduling import Partition, Schedule
from topi.cpu.threads import limit
from topi.lowering.kernels import Kernel
from topi.util.interning import weak_cache

# A few microseconds. For less, letting go of the GIL costs more than it gives.
_LONG_WORK = 1 << 17

_Known = tuple[tuple[int, int], ...]

# Machine code lives as long as a kernel or a plan that uses it. The latest kernels are kept on, so
# that a function that is made anew for each call is not compiled anew.
_by_source: WeakValueDictionary[str, machine.Code] = WeakValueDictionary()
_latest: deque[Kernel] = deque(maxlen=128)


class CpuBackend(Backend):
    kind = "cpu"
    strided = unaligned = transposes = True

    def source(self, kernel: Kernel, parameters: Sequence[int]) -> str:
        schedule = _partition(kernel, tuple(parameters), limit.value).schedule
        return _source(kernel, schedule, _unit_strides(kernel, schedule, parameters))

    def bind(self, launches: Sequence[Launch]) -> Callable[..., object]:
        entry, codes, work = runtime.entry(), [], 0
        words: list[int] = []
        for kernel, parameters, operands, _ in launches:
            cut = _partition(kernel, tuple(parameters), limit.value)
            strides = _unit_strides(kernel, cut.schedule, parameters)
            code, address = _compiled(kernel, cut.schedule, strides)
            words += address, cut.threads, cut.carries, len(operands), 3 + len(parameters)
            words += [n for place in operands for n in place[:2]]
            words += *cut.task_shape, *parameters
            codes.append(code)
            work += cut.work
        script = runtime.Script.of(words, codes, releases_gil=work >= _LONG_WORK)
        return (runtime.interruptible if work >= scheduling.INTERRUPTIBLE_WORK else entry)(script)


@lru_cache(maxsize=64)
def _partition(kernel: Kernel, parameters: tuple[int, ...], threads: int) -> Partition:
    return scheduling.partition(kernel, parameters, machine.host(), threads)


def _unit_strides(kernel: Kernel, schedule: Schedule, parameters: Sequence[int]) -> _Known:
    found = (kernel.unit_strides(axis, parameters, schedule.length) for axis in schedule.axes)
    return tuple([pair for pairs in found for pair in pairs])


@weak_cache
def _versions(kernel: Kernel) -> dict[tuple[Schedule, _Known], tuple[machine.Code, int]]:
    """The code of `kernel` and its address, for each way in which it has been compiled."""
    _latest.append(kernel)
    return {}


def _compiled(kernel: Kernel, schedule: Schedule, strides: _Known) -> tuple[machine.Code, int]:
    versions = _versions(kernel)
    return versions.get((schedule, strides)) or versions.setdefault(
        (schedule, strides), _loaded(_source(kernel, schedule, strides))
    )


def _source(kernel: Kernel, schedule: Schedule, strides: _Known) -> str:
    return scheduling.module(kernel.specialized(strides), schedule, machine.host())


def _loaded(source: str) -> tuple[machine.Code, int]:
    with machine.lock:
        code = _by_source.get(source)
        if code is None:
            code = _by_source[source] = machine.host().load(source)
            count_compile()
        return code, code.function("kernel")
