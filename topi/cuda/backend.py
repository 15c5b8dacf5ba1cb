"""The CUDA back end: the launch code that a GPU and the emulator share."""

from array import array
from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager
from functools import cache, lru_cache
from typing import Any

import numpy as np

from topi.backend import Array, Backend, Launch, count_compile
from topi.cuda import codegen, scheduling
from topi.cuda.device import Buffer, Device, GridCall
from topi.cuda.dlpack import Export
from topi.cuda.schedule import Schedule
from topi.cuda.scheduling import LaunchConfig, Template, launch_config
from topi.errors import ArgumentError
from topi.gpu.printer import written_operands
from topi.ir.dtypes import DType
from topi.lowering.kernels import Kernel, ScanKernel
from topi.util.overlap import ranges_meet

_Known = tuple[tuple[int, int], ...]


class CudaBackend(Backend):
    """Kernels in CUDA C++, on a GPU through CuPy or, if `emulated`, on the CPU."""

    kind, schedule_class = "cuda", Schedule
    strided = True

    def __init__(self, emulated: bool = False) -> None:
        self.on_host = emulated
        self._device: Device
        if emulated:
            from topi.cuda.emulator import Emulator

            self._device = Emulator()
        else:
            from topi.cuda.gpu import Gpu

            self._device = Gpu()
        self._function = lru_cache(maxsize=512)(self._compile)

    def for_device(self, name: str) -> Backend:
        return _emulated() if name == "emulator" else self

    def _compile(self, source: str) -> Any:
        function = self._device.load(source)
        count_compile()
        return function

    def _config(self, kernel: Kernel, parameters: Sequence[int]) -> LaunchConfig:
        sums = isinstance(kernel, ScanKernel) and bool(kernel.narrow_sums)
        return launch_config(kernel, parameters, sums and self._device.slow_float64())

    def source(self, kernel: Kernel, parameters: Sequence[int]) -> str:
        return _source_for(kernel, self._config(kernel, parameters).template, parameters)

    def schedule(self, kernel: Kernel, parameters: Sequence[int]) -> Schedule:
        return scheduling.settled(self._config(kernel, parameters).template, kernel.schedule)

    def alternatives(self, kernel: Kernel, parameters: Sequence[int]) -> list[Schedule]:
        return scheduling.alternatives(kernel, parameters, self._device.slow_float64())

    def machine(self) -> str:
        if self.on_host:
            return "emulator"
        self.require()
        runtime = self._device.arrays.cuda.runtime
        return str(runtime.getDeviceProperties(runtime.getDevice())["name"].decode())

    def scratch_bytes(self, kernel: Kernel, parameters: Sequence[int]) -> int:
        return self._config(kernel, parameters).scratch_bytes

    def bind(self, launches: Sequence[Launch]) -> Callable[..., object]:
        bound = [
            _BoundLaunch(x, self._config(x.kernel, x.parameters), self._function) for x in launches
        ]
        device = self._device

        def run(*arrays: Array) -> None:
            queue = device.queue()
            for launch in bound:
                launch.run(device, queue, arrays)

        return run

    def require(self) -> None:
        self._device.require()

    def synchronize(self) -> None:
        self._device.synchronize()

    def context(self, arrays: Sequence[Any]) -> AbstractContextManager[Hashable]:
        return self._device.context(arrays)

    def plain_context(self, inputs: Sequence[Any], out: Any) -> Hashable:
        return self._device.plain_context(inputs, out)

    def capturing(self) -> bool:
        return self._device.capturing()

    def adopt(self, array: Any) -> tuple[Array, bool]:
        arrays = self._device.arrays
        if type(array) is arrays.ndarray:
            return array, True
        export = Export(array)
        return arrays.from_dlpack(export), export.writable

    def upload(self, array: np.ndarray[Any, Any]) -> Array:
        if self.capturing():
            raise ArgumentError(
                "a CUDA graph cannot capture a copy from the host: move lists to the GPU first, "
                "and make one call on this stream before the capture"
            )
        return self._device.arrays.asarray(array)

    def empty(self, shape: tuple[int, ...], dtype: DType) -> Array:
        return self._device.arrays.ndarray(shape, dtype)

    def address(self, array: Array) -> int:
        return super().address(array) if _is_number(array) else self._device.address(array)

    def overlap(self, a: Array, b: Array) -> bool:
        # CuPy's own test compares allocations, and takes each DLPack view for a separate one.
        return ranges_meet(a, self.address(a), b, self.address(b))


@cache
def _emulated() -> CudaBackend:
    return CudaBackend(emulated=True)


class _BoundLaunch:
    """One launch, with all of its arguments but the addresses and the numbers passed by value."""

    def __init__(
        self, launch: Launch, config: LaunchConfig, compiled: Callable[[str], Any]
    ) -> None:
        self._launch, self._compiled = launch, compiled
        kernel, parameters, self._operands, self._scratch = launch
        self._template, grid, self._blocks, self._scratch_bytes = config
        self._buffers = [Buffer(place, *use) for place, use in zip(self._operands, _uses(kernel))]
        # The operands that may be 0-d inputs, each with its array's number.
        self._single = [
            (k, place.array)
            for k, (place, itemsize, written) in enumerate(self._buffers)
            if place.array and place.nbytes == itemsize and not written
        ]
        if self._scratch_bytes:
            scratch = self._scratch._replace(nbytes=self._scratch_bytes)
            self._buffers.append(Buffer(scratch, 4, True))
        self._rest = (*grid, *parameters)
        self._calls: dict[tuple[int, ...], GridCall] = {}
        if not self._single:
            self._prepare(())

    def _prepare(self, immediates: tuple[int, ...]) -> GridCall:
        kernel, parameters, *_ = self._launch
        function = self._compiled(_source_for(kernel, self._template, parameters, immediates))
        buffers = [x for k, x in enumerate(self._buffers) if k not in immediates]
        call = GridCall(function, self._blocks, self._template.threads, buffers)
        return self._calls.setdefault(immediates, call)

    def run(self, device: Device, queue: Any, arrays: Sequence[Array]) -> None:
        address, scratch = device.address, 0
        immediates: tuple[int, ...] = ()
        if self._single:
            immediates = tuple([k for k, number in self._single if _is_number(arrays[number])])
        call = self._calls.get(immediates) or self._prepare(immediates)
        if self._scratch_bytes:
            scratch = address(arrays[self._scratch.array]) + self._scratch.offset
            if self._template.name != "tensor_states":  # Others keep tickets and flags there.
                device.zero(queue, scratch, self._scratch_bytes)
        words = [
            _word(arrays[number]) if k in immediates else address(arrays[number]) + offset
            for k, (number, offset, _) in enumerate(self._operands)
        ]
        device.launch(queue, call, array("q", (*words, scratch, *self._rest)), arrays)


def _is_number(x: Array) -> bool:
    return type(x) is np.ndarray and not x.ndim


def _word(number: Array) -> int:
    return int.from_bytes(number.tobytes(), "little", signed=True)


@lru_cache(maxsize=512)
def _uses(kernel: Kernel) -> list[tuple[int, bool]]:
    """Each operand's element size, and whether it is written."""
    written = written_operands(kernel)
    return [(dtype.itemsize, k in written) for k, dtype in enumerate(kernel.operands)]


def _source_for(
    kernel: Kernel, template: Template, parameters: Sequence[int], immediates: tuple[int, ...] = ()
) -> str:
    return _source(kernel, template, kernel.unit_strides(template.axis, parameters), immediates)


@lru_cache(maxsize=512)
def _source(kernel: Kernel, template: Template, strides: _Known, by_value: tuple[int, ...]) -> str:
    return codegen.source(kernel.specialized(strides), template, by_value)
