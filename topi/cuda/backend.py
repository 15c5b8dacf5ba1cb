"""The CUDA back end: the launch code that a GPU and the emulator share."""

from array import array
from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager
from functools import lru_cache
from typing import Any

import numpy as np

from topi.backend import Array, Backend, Launch, count_compile
from topi.cuda import codegen
from topi.cuda.device import Buffer, Device, Task
from topi.cuda.dlpack import Export
from topi.cuda.geometry import Path, geometry
from topi.dtypes import DType
from topi.errors import ArgumentError
from topi.lowering.kernels import Kernel
from topi.overlap import byte_range

_Known = tuple[tuple[int, int], ...]


class CudaBackend(Backend):
    """Kernels in CUDA C++, on a GPU through CuPy or, if `emulated`, on the CPU."""

    kind = "cuda"

    def __init__(self, emulated: bool) -> None:
        self.on_host = emulated
        self._device: Device
        if emulated:
            from topi.cuda.emulator import Emulator

            self._device = Emulator()
        else:
            from topi.cuda.gpu import Gpu

            self._device = Gpu()
        self._function = lru_cache(maxsize=512)(self._compile)

    def _compile(self, source: str) -> Any:
        function = self._device.load(source)
        count_compile()
        return function

    def source(self, kernel: Kernel, parameters: Sequence[int]) -> str:
        return _source_for(kernel, geometry(kernel, parameters).path, parameters)

    def scratch_bytes(self, kernel: Kernel, parameters: Sequence[int]) -> int:
        return geometry(kernel, parameters).scratch_bytes

    def bind(self, launches: Sequence[Launch]) -> Callable[..., object]:
        steps = [_Step(launch, self._function) for launch in launches]
        device = self._device

        def run(*arrays: Array) -> None:
            queue = device.queue()
            for step in steps:
                step.run(device, queue, arrays)

        return run

    def require(self) -> None:
        self._device.require()

    def synchronize(self) -> None:
        self._device.synchronize()

    def context(self, arrays: Sequence[Any]) -> AbstractContextManager[Hashable]:
        return self._device.context(arrays)

    def describe(self, inputs: Sequence[Any], out: Any) -> Hashable:
        return self._device.describe(inputs, out)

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
        return self._device.address(array)

    def overlap(self, a: Array, b: Array) -> bool:
        # CuPy's own test compares allocations, and takes each DLPack view for a separate one.
        a_low, a_high = byte_range(a, self.address(a))
        b_low, b_high = byte_range(b, self.address(b))
        return max(a_low, b_low) < min(a_high, b_high)


class _Step:
    """One launch, with all of its arguments but the addresses."""

    def __init__(self, launch: Launch, compiled: Callable[[str], Any]) -> None:
        kernel, parameters, self._operands, self._scratch = launch
        path, grid, blocks, self._scratch_bytes = geometry(kernel, parameters)
        function = compiled(_source_for(kernel, path, parameters))
        buffers = [Buffer(place, *use) for place, use in zip(self._operands, _uses(kernel))]
        if self._scratch_bytes:
            buffers.append(Buffer(self._scratch._replace(nbytes=self._scratch_bytes), 8, True))
        self._task = Task(function, blocks, path.threads, buffers)
        self._rest = (*grid, *parameters)

    def run(self, device: Device, queue: Any, arrays: Sequence[Array]) -> None:
        address, scratch = device.address, 0
        if self._scratch_bytes:
            scratch = address(arrays[self._scratch.array]) + self._scratch.offset
            device.zero(queue, scratch, self._scratch_bytes)
        pointers = [address(arrays[number]) + offset for number, offset, _ in self._operands]
        device.launch(queue, self._task, array("q", (*pointers, scratch, *self._rest)), arrays)


@lru_cache(maxsize=512)
def _uses(kernel: Kernel) -> list[tuple[int, bool]]:
    """Each operand's element size, and whether it is written."""
    written = codegen.written_operands(kernel)
    return [(dtype.itemsize, k in written) for k, dtype in enumerate(kernel.operands)]


def _source_for(kernel: Kernel, path: Path, parameters: Sequence[int]) -> str:
    return _source(kernel, path, kernel.unit_strides(path.axis, parameters))


@lru_cache(maxsize=512)
def _source(kernel: Kernel, path: Path, strides: _Known) -> str:
    return codegen.source(kernel.specialized(strides), path)
