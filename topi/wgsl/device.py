"""A Vulkan or Metal device through wgpu, which is imported when it is first needed."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache, lru_cache
from typing import Any, NamedTuple

from topi.backend import count_compile
from topi.errors import DispatchError
from topi.gpu.tiling import ceil
from topi.wgsl.scheduling import Limits

_DRIVERS = {
    "Vulkan": "install your GPU's Vulkan driver, or on Debian the packages mesa-vulkan-drivers and "
    "libvulkan1, whose lavapipe runs on the CPU",
    "Metal": "it needs a Mac; elsewhere use vulkan, or test on 'metal -device=emulator'",
}
_PREFERRED = ("DiscreteGPU", "IntegratedGPU")
# lavapipe ends all of a thread's loops, in silence, after 65,535 iterations between them. On a GPU
# the default keeps a dispatch short of the system's watchdog.
_CPU_ITERATIONS = 60_000
_MAX_SHARED_BYTES = 48 << 10


class Binding(NamedTuple):
    buffer: Any
    offset: int
    size: int


class Dispatch(NamedTuple):
    pipeline: Any
    group: Any  # From `Device.bind_group`.
    offset: int  # Of its arguments, in the group's first buffer.
    blocks: int


@cache
def open_device(api: str) -> "Device":
    """Open the best adapter for `api`, "Vulkan" or "Metal": a discrete GPU if there is one."""
    try:
        import wgpu
        from wgpu.backends.wgpu_native.extras import set_instance_extras
    except ImportError as error:
        raise DispatchError(
            f"the {api.lower()} target needs wgpu, which cannot be imported ({error}): "
            "install opdef[wgpu]"
        ) from error
    # Probing OpenGL would load Mesa's LLVM for the whole process, which crashes Triton's import.
    with suppress(RuntimeError):  # wgpu is in use already.
        set_instance_extras(backends=["Primary"])
    adapters = [x for x in wgpu.gpu.enumerate_adapters_sync() if x.info["backend_type"] == api]
    if not adapters:
        raise DispatchError(f"wgpu finds no {api} adapter: {_DRIVERS[api]}")
    if not (able := [x for x in adapters if "shader-int64" in x.features]):
        raise DispatchError(
            f"the {api} adapter {adapters[0].info['device']} has no 64-bit integers, which every "
            "kernel needs: update its driver, or use llvm"
        )
    adapter = max(able, key=lambda x: [x.info["adapter_type"] == kind for kind in _PREFERRED])
    return Device(wgpu, adapter)


class Device:
    """A wgpu device. Its single queue runs work in the order submitted, from any thread."""

    def __init__(self, wgpu: Any, adapter: Any) -> None:
        self._wgpu, self._lock, offered = wgpu, threading.RLock(), adapter.limits
        features = [x for x in ("shader-int64", "shader-f64") if x in adapter.features]
        self._device = adapter.request_device_sync(
            required_features=features, required_limits=offered
        )
        self.name = str(adapter.info["device"])
        self.is_cpu = adapter.info["adapter_type"] == "CPU"
        self.limits = Limits(
            "shader-f64" in features,
            min(offered["max-compute-workgroup-storage-size"], _MAX_SHARED_BYTES),
            min(offered["max-storage-buffer-binding-size"], Limits().binding_bytes),
            _CPU_ITERATIONS if self.is_cpu else Limits().iterations,
        )
        self.alignment: int = max(offered["min-storage-buffer-offset-alignment"], 8)
        self.uniform_alignment: int = offered["min-uniform-buffer-offset-alignment"]
        self.max_bindings: int = offered["max-storage-buffers-per-shader-stage"]
        self._max_bytes = offered["max-buffer-size"]
        self._max_blocks = offered["max-compute-workgroups-per-dimension"]
        self._layout = cache(self._new_layout)
        self._module = lru_cache(maxsize=64)(lambda x: self._device.create_shader_module(code=x))
        self.pipeline = lru_cache(maxsize=1024)(self._new_pipeline)
        self.nothing = Binding(self.allocate(0), 0, 256)  # For a binding that is never touched.

    @contextmanager
    def _working(self) -> Iterator[None]:
        try:
            with self._lock:
                yield
        except self._wgpu.GPUOutOfMemoryError as error:
            raise MemoryError(f"{self.name} is out of memory") from error
        except self._wgpu.GPUError as error:
            raise DispatchError(f"wgpu fails on {self.name}:\n{error}") from error

    def allocate(self, nbytes: int, contents: Any = None, usage: str = "STORAGE") -> Any:
        """Make a buffer of at least `nbytes`, in whole words, that begins with `contents`."""
        size = max(ceil(nbytes, 8) * 8, 256)
        if size > self._max_bytes:
            raise MemoryError(
                f"{nbytes:,} bytes are more than the {self._max_bytes:,} that {self.name} allows "
                "in one buffer"
            )
        with self._working():
            buffer = self._device.create_buffer(size=size, usage=f"{usage}|COPY_SRC|COPY_DST")
            if contents is not None and nbytes:
                whole, write = nbytes - nbytes % 4, self._device.queue.write_buffer
                if whole:
                    write(buffer, 0, contents[:whole])
                if whole < nbytes:
                    write(buffer, whole, bytes(contents[whole:]).ljust(4, b"\0"))
        return buffer

    def read(self, buffer: Any, start: int, end: int) -> Any:
        """Read the bytes `start` to `end` of `buffer`, after all submitted work has ended."""
        first = start - start % 4
        with self._working():
            data = self._device.queue.read_buffer(buffer, first, ceil(end - first, 4) * 4)
        return data[start - first : end - first]

    def copy(self, source: Binding, buffer: Any, offset: int) -> None:
        """Copy the whole 32-bit words of `source` to `offset` in another `buffer`."""
        with self._working():
            encoder = self._device.create_command_encoder()
            encoder.copy_buffer_to_buffer(source.buffer, source.offset, buffer, offset, source.size)
            self._device.queue.submit([encoder.finish()])

    def _new_layout(self, operands: int) -> Any:
        kinds = [{"type": "uniform", "has_dynamic_offset": True}]
        kinds += [{"type": "storage"}] * (1 + operands)
        common = {"visibility": "COMPUTE"}
        entries = [{"binding": k, "buffer": kind, **common} for k, kind in enumerate(kinds)]
        return self._device.create_bind_group_layout(entries=entries)

    def _new_pipeline(self, source: str, entry: str, operands: int) -> Any:
        with self._working():
            groups = [self._layout(operands)]
            layout = self._device.create_pipeline_layout(bind_group_layouts=groups)
            stage = {"module": self._module(source), "entry_point": entry}
            pipeline = self._device.create_compute_pipeline(layout=layout, compute=stage)
        count_compile()
        return pipeline

    def bind_group(self, bindings: Sequence[Binding]) -> Any:
        """Make a bind group of `bindings`: the arguments, the scratch memory, then the operands."""
        entries = [{"binding": k, "resource": x._asdict()} for k, x in enumerate(bindings)]
        with self._working():
            layout = self._layout(len(bindings) - 2)
            return self._device.create_bind_group(layout=layout, entries=entries)

    def submit(self, pending: list[Dispatch]) -> None:
        """Queue the `pending` dispatches as one submission, and empty that list."""
        if not pending:
            return
        with self._working():
            encoder = self._device.create_command_encoder()
            commands = encoder.begin_compute_pass()
            for pipeline, group, offset, blocks in pending:
                height = ceil(blocks, self._max_blocks)
                commands.set_pipeline(pipeline)
                commands.set_bind_group(0, group, [offset])
                commands.dispatch_workgroups(ceil(blocks, height), height)
            commands.end()
            self._device.queue.submit([encoder.finish()])
        pending.clear()
