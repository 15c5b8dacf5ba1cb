"""The CUDA back end: the launch code that a GPU and the emulator share."""

from abc import abstractmethod
from array import array
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from topi.backend import Array, Backend, Launch, count_compile
from topi.cuda import codegen, scheduling
from topi.cuda.schedule import Schedule
from topi.cuda.scheduling import LaunchConfig, Template, launch_config
from topi.gpu import rows
from topi.gpu.tiling import is_worth_tiling
from topi.lowering.kernels import Kernel, Known, ScanKernel
from topi.lowering.products import ProductKernel

Words: TypeAlias = "array[int]"


class GridCall(NamedTuple):
    """A function from `CudaBackend.load`, its grid, and the launch that it serves."""

    function: Any
    blocks: int
    threads: int
    launch: Launch


class CudaBackend(Backend):
    """Kernels in CUDA C++. `Gpu` runs them through CuPy, and `Emulator` on the CPU."""

    kind, schedule_class = "cuda", Schedule
    kernels, is_worth_tiling = (Kernel, ProductKernel), staticmethod(is_worth_tiling)
    strided, chains, library_sorts = True, True, False

    def __init__(self) -> None:
        self.compiled = lru_cache(maxsize=512)(self._compile)

    @abstractmethod
    def load(self, source: str) -> Any:
        """Compile `source`, and return its `kernel` function."""

    @abstractmethod
    def queue(self) -> Any:
        """The queue that this thread's work goes to now. Work on one queue runs in order."""

    @abstractmethod
    def zero(self, queue: Any, address: int, nbytes: int) -> None:
        """Enqueue on `queue` an operation that sets `nbytes` bytes at `address` to zero."""

    @abstractmethod
    def launch(self, queue: Any, call: GridCall, words: Words, arrays: Sequence[Array]) -> None:
        """Start a kernel, whose only argument is a struct with the bytes of `words`."""

    def slow_float64(self) -> bool:
        """Whether float64 sums would hold a scan back from the speed of this GPU's memory."""
        return False

    def _compile(self, source: str) -> Any:
        function = self.load(source)
        count_compile()
        return function

    def _config(self, kernel: Kernel, parameters: Sequence[int]) -> LaunchConfig:
        sums = isinstance(kernel, ScanKernel) and bool(kernel.narrow_sums)
        return launch_config(kernel, parameters, sums and self.slow_float64())

    def joined(self, launches: Sequence[Launch], count: int) -> Launch | None:
        return rows.joined(launches, count, scheduling.chip(self.slow_float64()))

    def source(self, kernel: Kernel, parameters: Sequence[int]) -> str:
        return _source_for(kernel, self._config(kernel, parameters).template, parameters)

    def schedule(self, kernel: Kernel, parameters: Sequence[int]) -> Schedule:
        return scheduling.settled(self._config(kernel, parameters).template, kernel.schedule)

    def footprint(self, kernel: Kernel, parameters: Sequence[int]) -> str:
        config = self._config(kernel, parameters)
        return f"{config.blocks} blocks of {config.template.threads} threads"

    def alternatives(self, kernel: Kernel, parameters: Sequence[int]) -> list[Schedule]:
        return scheduling.alternatives(kernel, parameters, self.slow_float64())

    def scratch_bytes(self, kernel: Kernel, parameters: Sequence[int]) -> int:
        return self._config(kernel, parameters).scratch_bytes

    def bind(self, launches: Sequence[Launch]) -> Callable[..., object]:
        bound = [_BoundLaunch(self, x, self._config(x.kernel, x.parameters)) for x in launches]

        def run(*arrays: Array) -> None:
            queue = self.queue()
            for launch in bound:
                launch.run(queue, arrays)

        return run


class _BoundLaunch:
    """One launch, with all of its arguments but the addresses and the numbers passed by value."""

    def __init__(self, backend: CudaBackend, launch: Launch, config: LaunchConfig) -> None:
        self._backend, self._launch, self._config = backend, launch, config
        (kernel, parameters, operands, _), grid = launch, config.grid
        # The operands that may be 0-d inputs, each with its array's number.
        self._single = [
            (k, place.array)
            for k, (place, dtype) in enumerate(zip(operands, kernel.operands))
            if place.array and place.nbytes == dtype.itemsize and k not in kernel.written
        ]
        self._rest, self._later = (*grid, *parameters), (*grid._replace(tiles=0), *parameters)
        self._calls: dict[tuple[int, ...], GridCall] = {}
        if not self._single:
            self._prepare(())

    def _prepare(self, immediates: tuple[int, ...]) -> GridCall:
        (kernel, parameters, *_), template = self._launch, self._config.template
        function = self._backend.compiled(_source_for(kernel, template, parameters, immediates))
        call = GridCall(function, self._config.blocks, template.threads, self._launch)
        return self._calls.setdefault(immediates, call)

    def run(self, queue: Any, arrays: Sequence[Array]) -> None:
        backend, address, config = self._backend, self._backend.address, self._config
        _, _, operands, (arena, start, nbytes) = self._launch
        numbers = {
            k: int.from_bytes(x.tobytes(), "little", signed=True)
            for k, number in self._single
            if type(x := arrays[number]) is np.ndarray and not x.ndim
        }
        call = self._calls.get(tuple(numbers)) or self._prepare(tuple(numbers))
        scratch = address(arrays[arena]) + start if nbytes else 0
        if nbytes and config.template.chained:  # It keeps tickets and flags there.
            backend.zero(queue, scratch, nbytes)
        words = [
            numbers[k] if k in numbers else address(arrays[number]) + offset
            for k, (number, offset, _) in enumerate(operands)
        ]
        backend.launch(queue, call, array("q", (*words, scratch, *self._rest)), arrays)
        if config.finishing:
            call = call._replace(blocks=config.finishing)
            backend.launch(queue, call, array("q", (*words, scratch, *self._later)), arrays)


def _source_for(
    kernel: Kernel, template: Template, parameters: Sequence[int], immediates: tuple[int, ...] = ()
) -> str:
    return _source(kernel, template, kernel.unit_strides(template.axis, parameters), immediates)


@lru_cache(maxsize=512)
def _source(kernel: Kernel, template: Template, strides: Known, by_value: tuple[int, ...]) -> str:
    return codegen.source(kernel.specialized(strides), template, by_value)
