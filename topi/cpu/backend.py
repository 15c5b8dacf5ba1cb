"""The llvm back end: each kernel compiled once per path, and a run of them bound as one call."""

from array import array
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

from topi.backend import Backend, Launch, count_compile
from topi.cpu import machine, paths, runtime
from topi.lowering.kernels import Kernel

# A few microseconds. For less, letting go of the GIL costs more than it gives.
_LONG_WORK = 1 << 17

_Known = tuple[tuple[int, int], ...]


class CpuBackend(Backend):
    kind = "cpu"
    unaligned = True

    def source(self, kernel: Kernel, parameters: Sequence[int]) -> str:
        path = _schedule(kernel, tuple(parameters)).path
        return paths.module(kernel.specialized(_unit_strides(kernel, path, parameters)), path)

    def bind(self, launches: Sequence[Launch]) -> Callable[..., object]:
        as_function, words, engines, work = runtime.entry(), [0], [], 0
        for kernel, parameters, operands, _ in launches:
            schedule = _schedule(kernel, tuple(parameters))
            path = schedule.path
            engine, address = _compiled(kernel, path, _unit_strides(kernel, path, parameters))
            words += address, schedule.threads, schedule.carries, len(operands), 3 + len(parameters)
            words += [n for place in operands for n in place[:2]]
            words += *schedule.box, *parameters
            engines.append(engine)
            work += schedule.work
        words[0] = work >= _LONG_WORK
        script = runtime.Script(array("q", [*words, 0]))
        script.engines = engines
        return as_function(script)


@lru_cache(maxsize=64)
def _schedule(kernel: Kernel, parameters: tuple[int, ...]) -> paths.Schedule:
    return paths.schedule(kernel, parameters, machine.host())


def _unit_strides(kernel: Kernel, path: paths.Path, parameters: Sequence[int]) -> _Known:
    return tuple([pair for axis in path.axes for pair in kernel.unit_strides(axis, parameters)])


@lru_cache(maxsize=1024)
def _compiled(kernel: Kernel, path: paths.Path, strides: _Known) -> tuple[Any, int]:
    return _loaded(paths.module(kernel.specialized(strides), path))


@lru_cache(maxsize=1024)
def _loaded(source: str) -> tuple[Any, int]:
    with machine.lock:
        engine = machine.host().load(source)
        count_compile()
        return engine, engine.get_function_address("kernel")
