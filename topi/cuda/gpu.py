"""The back end for a real GPU. It goes through CuPy, which is imported when it is first needed."""

import sys
import threading
from array import array
from collections import deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from ctypes import PYFUNCTYPE, c_char_p, c_int, c_uint64, c_void_p, py_object, pythonapi
from functools import cache, partial
from typing import Any

import numpy as np

from topi.backend import Array, Backend
from topi.cuda.backend import CudaBackend, GridCall, Words
from topi.cuda.emulator import Emulator
from topi.cuda.nvrtc import compile_for, import_cupy
from topi.errors import ArgumentError, DispatchError
from topi.ir import DType
from topi.lowering.kernels import Kernel
from topi.util import cached_property, trees

_DLPACK_CUDA = (2, 13)  # Device memory and managed memory.
_LEGACY_STREAM = 1  # cudaStreamLegacy, which PyTorch calls 0. To CuPy, 0 may be a thread's own.
_NO_DEVICE = 100  # cudaErrorNoDevice
_FLOAT64_RATIO = 87  # cudaDevAttrSingleToDoublePrecisionPerfRatio
_EXPLAINED_ARCH = "90"  # What `explain` compiles for where there is no GPU.
_EMULATE = "or test without a GPU on the target 'cuda -device=emulator'"
_VERSIONED = b"dltensor_versioned"
_FLAGS_OFFSET = 24  # In a `DLManagedTensorVersioned`: after the version and two pointers.
_READ_ONLY = 1

_is_named = PYFUNCTYPE(c_int, py_object, c_char_p)(("PyCapsule_IsValid", pythonapi))
_contents = PYFUNCTYPE(c_void_p, py_object, c_char_p)(("PyCapsule_GetPointer", pythonapi))


def _function(source: str, device: int) -> Any:
    """Compile the kernel in `source` for the device of this number, which is current."""
    cuda = import_cupy().cuda
    module = cuda.Module()
    module.load(compile_for(source, cuda.Device(device).compute_capability).image)
    return module.get_function("kernel")


class ForeignStream:
    """A stream's handle, under the CUDA stream protocol."""

    def __init__(self, handle: int) -> None:
        self._handle = handle

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self._handle


class _Export:
    """Stands in for `producer` in a call of `from_dlpack`, to learn whether it is `writable`.

    CuPy does not ask. Before version 1.0 a capsule has no flags, as those of JAX's immutable arrays
    have none. NumPy takes all such for read-only. Here the CUDA array interface may say otherwise.
    """

    def __init__(self, producer: Any) -> None:
        self._producer, self.writable = producer, False

    def __dlpack_device__(self) -> Any:
        return self._producer.__dlpack_device__()

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self._producer.__dlpack__(**options)
        if _is_named(capsule, _VERSIONED):
            flags = c_uint64.from_address(_contents(capsule, _VERSIONED) + _FLAGS_OFFSET).value
            self.writable = not flags & _READ_ONLY
        elif interface := getattr(self._producer, "__cuda_array_interface__", None):
            self.writable = not interface["data"][1]
        return capsule


class Gpu(CudaBackend):
    on_host = False

    def __init__(self) -> None:
        super().__init__()
        # Other libraries' arrays that kernels may still use, each batch with an event after it.
        self._borrowed: deque[tuple[Any, list[Any]]] = deque()
        self._lock = threading.Lock()
        self._captured: list[object] = []  # The memory that CUDA graphs use when they are replayed.

    def for_device(self, name: str) -> Backend:
        return Emulator() if name == "emulator" else self

    @cached_property
    def cupy(self) -> Any:
        cupy = import_cupy()
        runtime = cupy.cuda.runtime
        if runtime.driverGetVersion() == 0:
            raise DispatchError(f"no NVIDIA driver is loaded: install one, {_EMULATE}")
        try:
            runtime.getDeviceCount()
        except runtime.CUDARuntimeError as error:
            if error.status == _NO_DEVICE:
                raise DispatchError(
                    "the NVIDIA driver finds no device: check nvidia-smi and "
                    f"CUDA_VISIBLE_DEVICES, {_EMULATE}"
                ) from error
            raise DispatchError(
                f"the NVIDIA driver does not work with this CuPy ({error}): update the driver, or "
                "install the extra for its CUDA version, opdef[cuda12] or opdef[cuda13]"
            ) from error
        return cupy

    def require(self) -> None:
        _ = self.cupy

    def synchronize(self) -> None:
        self.cupy.cuda.get_current_stream().synchronize()

    def capturing(self) -> bool:
        return bool(self.cupy.cuda.get_current_stream().is_capturing())

    def keep_if_captured(self, *memory: object) -> None:
        if self.capturing():
            self._captured.append(memory)

    def slow_float64(self) -> bool:
        try:
            runtime = self.cupy.cuda.runtime
        except DispatchError:  # Source can be shown all the same.
            return False
        # The ratio is 2 on cards for data centres, and 32 or 64 on the others.
        return bool(runtime.deviceGetAttribute(_FLOAT64_RATIO, runtime.getDevice()) > 8)

    def footprint(self, kernel: Kernel, parameters: Sequence[int]) -> str:
        grid, arch = super().footprint(kernel, parameters), _EXPLAINED_ARCH
        with suppress(DispatchError):
            arch = self.hardware(None, None)["arch"].removeprefix("sm_")
        with suppress(DispatchError):  # Without NVRTC only the grid is known.
            grid += f"; on sm_{arch}, {compile_for(self.source(kernel, parameters), arch).usage}"
        return grid

    def address(self, array: Array) -> int:
        return super().address(array) if type(array) is np.ndarray else int(array.data.ptr)

    def machine(self) -> str:
        return self.hardware(None, None)["model"]

    def hardware(self, triple: str | None, cpu: str | None) -> dict[str, str]:
        found = self.cupy.cuda.runtime.getDeviceProperties(self.cupy.cuda.runtime.getDevice())
        arch, cores = f"sm_{found['major']}{found['minor']}", str(found["multiProcessorCount"])
        return {"arch": arch, "model": found["name"].decode(), "num-cores": cores}

    def adopt(self, array: Any) -> tuple[Array, bool]:
        if type(array) is self.cupy.ndarray:
            return array, True
        export = _Export(array)
        return self.cupy.from_dlpack(export), export.writable

    def upload(self, array: np.ndarray[Any, Any]) -> Array:
        if self.capturing():
            raise ArgumentError(
                "a CUDA graph cannot capture a copy from the host: move lists to the GPU first, "
                "and make one call on this stream before the capture"
            )
        return self.cupy.asarray(array)

    def empty(self, shape: tuple[int, ...], dtype: DType) -> Array:
        return self.cupy.ndarray(shape, dtype)

    def copy(self, source: Array, destination: Array) -> Array:
        pair = (source, destination)
        if any(n % x.itemsize for x in pair for n in (x.data.ptr, *x.strides)):
            # CuPy's typed kernel would fault on a misaligned element, which ends the context.
            destination[..., None].view("uint8")[...] = source[..., None].view("uint8")
            return destination
        return super().copy(source, destination)

    def context(self, arrays: Sequence[Any]) -> AbstractContextManager[Hashable]:
        cupy, devices, foreign, mixed = self.cupy, set(), [], False
        for x in arrays:
            if isinstance(x, cupy.ndarray):
                devices.add(x.data.device_id)
                mixed = True
            elif hasattr(x, "__dlpack_device__"):
                kind, number = x.__dlpack_device__()
                if kind in _DLPACK_CUDA:
                    devices.add(number)
                    foreign.append(x)
        if len(devices) > 1:
            raise ArgumentError(
                f"expected arrays on one GPU, got some on each of {sorted(devices)}"
            )
        current = cupy.cuda.runtime.getDevice()
        device = devices.pop() if devices else current
        if foreign or device != current or self.capturing():
            return self._switched(device, foreign, mixed)
        return nullcontext(self._stream_name(device))

    def plain_context(self, inputs: Sequence[Any], out: Any) -> Hashable:
        ndarray, key = self.cupy.ndarray, self.queue()
        for x in () if out is None else trees.leaves(out):
            if type(x) is not ndarray or x.data.device_id != key[0]:
                return None
        for x in inputs:
            if type(x) is not ndarray or x.data.device_id != key[0] or x.data.ptr % x.itemsize:
                return None
        return None if self.capturing() else key

    def _stream_name(self, device: int) -> Hashable:
        return device, self.cupy.cuda.get_current_stream(device).ptr

    @contextmanager
    def _switched(self, device: int, foreign: list[Any], mixed: bool) -> Iterator[Hashable]:
        """Make `device` current, and PyTorch's stream and allocator if `foreign` has a tensor."""
        cuda, torch = self.cupy.cuda, sys.modules.get("torch")
        others = [x for x in foreign if not (torch and isinstance(x, torch.Tensor))]
        with cuda.Device(device), ExitStack() as stack:
            if torch and len(others) < len(foreign):
                stack.enter_context(torch.cuda.device(device))  # It exports from no other.
                handle = torch.cuda.current_stream(device).cuda_stream or _LEGACY_STREAM
                stack.enter_context(self._on_stream(handle, mixed))
                stack.enter_context(cuda.using_allocator(partial(self._from_torch, torch, device)))
            if self.capturing():
                stack.enter_context(cuda.using_allocator(partial(self._kept, cuda.get_allocator())))
            if others and not self.capturing():
                stack.callback(self._keep_alive, others)
            yield self._stream_name(device)

    def _from_torch(self, torch: Any, device: int, nbytes: int) -> Any:
        cuda, block = self.cupy.cuda, torch.empty(nbytes, dtype=torch.uint8, device=device)
        return cuda.MemoryPointer(cuda.UnownedMemory(block.data_ptr(), nbytes, block, device), 0)

    def _kept(self, allocate: Callable[[int], Any], nbytes: int) -> Any:
        """Allocate memory that is never freed, since every replay of a graph will write to it."""
        self._captured.append(memory := allocate(nbytes))
        return memory

    @contextmanager
    def _on_stream(self, handle: int, ordered: bool) -> Iterator[None]:
        """Make a foreign stream current. If `ordered`, CuPy's stream and it wait for each other."""
        cuda = self.cupy.cuda
        ours, theirs = cuda.get_current_stream(), cuda.Stream.from_external(ForeignStream(handle))
        # A stream that is being captured cannot wait for one that is not.
        ordered = ordered and (ours.ptr or _LEGACY_STREAM) != handle and not theirs.is_capturing()
        if ordered:
            theirs.wait_event(ours.record(cuda.Event(disable_timing=True)))
        theirs.use()  # On leaving a `with`, CuPy forgets a stream that was set by `use`.
        try:
            yield
        finally:
            ours.use()
            if ordered:
                ours.wait_event(theirs.record(cuda.Event(disable_timing=True)))

    def _keep_alive(self, foreign: list[Any]) -> None:
        """Keep the arrays `foreign` alive until a later call sees the kernels so far have ended."""
        event = self.cupy.cuda.Event(disable_timing=True)
        event.record()
        with self._lock:
            while self._borrowed and self._borrowed[0][0].done:
                self._borrowed.popleft()
            self._borrowed.append((event, foreign))

    def load(self, source: str) -> Callable[[int], Any]:
        functions = cache(partial(_function, source))  # Other devices compile on first use.
        functions(self.cupy.cuda.runtime.getDevice())
        return functions

    def queue(self) -> tuple[int, int]:
        """The current device, and the handle of its current stream."""
        cuda = self.cupy.cuda
        device = cuda.runtime.getDevice()
        if not cuda.driver.ctxGetCurrent():  # A new thread has no context until it asks for one.
            cuda.runtime.setDevice(device)
        return device, cuda.get_current_stream(device).ptr

    def zero(self, queue: tuple[int, int], address: int, nbytes: int) -> None:
        self.cupy.cuda.runtime.memsetAsync(address, 0, nbytes, queue[1])

    def launch(self, queue: Any, call: GridCall, words: Words, arrays: Sequence[Array]) -> None:
        (device, stream), (functions, blocks, threads, _) = queue, call
        # The driver takes a list of the arguments' addresses, and copies them during the call.
        arguments = array("q", words.buffer_info())
        function, address = functions(device).ptr, arguments.buffer_info()[0]
        launch = self.cupy.cuda.driver.launchKernel
        launch(function, blocks, 1, 1, threads, 1, 1, 0, stream, address, 0)
