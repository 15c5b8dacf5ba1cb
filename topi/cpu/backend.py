"""The llvm back end: each kernel compiled once per path, and a run of them bound as one call."""

from array import array
from collections.abc import Callable, Sequence
from functools import lru_cache

from topi.backend import Backend, Launch, count_compile
from topi.cpu import machine, paths, runtime
from topi.cpu.threads import limit
from topi.lowering.kernels import Kernel

# A few microseconds. For less, letting go of the GIL costs more than it gives.
_LONG_WORK = 1 << 17

_Known = tuple[tuple[int, int], ...]


class CpuBackend(Backend):
    kind = "cpu"
    unaligned = transposes = True

    def source(self, kernel: Kernel, parameters: Sequence[int]) -> str:
        path = _schedule(kernel, tuple(parameters), limit.value).path
        return _source(kernel, path, _unit_strides(kernel, path, parameters))

    def bind(self, launches: Sequence[Launch]) -> Callable[..., object]:
        as_function, words, codes, work = runtime.entry(), [0], [], 0
        for kernel, parameters, operands, _ in launches:
            schedule = _schedule(kernel, tuple(parameters), limit.value)
            path = schedule.path
            code, address = _compiled(kernel, path, _unit_strides(kernel, path, parameters))
            words += address, schedule.threads, schedule.carries, len(operands), 3 + len(parameters)
            words += [n for place in operands for n in place[:2]]
            words += *schedule.box, *parameters
            codes.append(code)
            work += schedule.work
        words[0] = work >= _LONG_WORK
        script = runtime.Script(array("q", [*words, 0]))
        script.codes = codes
        return as_function(script)


@lru_cache(maxsize=64)
def _schedule(kernel: Kernel, parameters: tuple[int, ...], threads: int) -> paths.Schedule:
    return paths.schedule(kernel, parameters, machine.host(), threads)


def _unit_strides(kernel: Kernel, path: paths.Path, parameters: Sequence[int]) -> _Known:
    found = (kernel.unit_strides(axis, parameters, path.length) for axis in path.axes)
    return tuple([pair for pairs in found for pair in pairs])


@lru_cache(maxsize=1024)
def _compiled(kernel: Kernel, path: paths.Path, strides: _Known) -> tuple[machine.Code, int]:
    return _loaded(_source(kernel, path, strides))


def _source(kernel: Kernel, path: paths.Path, strides: _Known) -> str:
    return paths.module(kernel.specialized(strides), path, machine.host())


@lru_cache(maxsize=1024)
def _loaded(source: str) -> tuple[machine.Code, int]:
    with machine.lock:
        code = machine.host().load(source)
        count_compile()
        return code, code.function("kernel")
