"""A model of CuPy in host memory, so that the code for a real GPU runs with no driver.

It keeps the habits of CuPy 14 that matter to opdef: each DLPack view is an allocation of its own,
the read-only flag is ignored, and leaving `with stream` forgets `stream.use()`. The emulator runs
the kernels, at once unless a graph is being captured.
"""

import weakref
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import numpy as np

from topi.cuda.emulator import Emulator
from topi.cuda.gpu import Gpu


class DeviceArray:
    def __init__(self, shape, dtype=None, host=None, allocation=None):
        self.host = np.empty(shape, dtype) if host is None else host
        self.allocation = allocation or Allocation()
        self.data = SimpleNamespace(ptr=self.host.ctypes.data, device_id=0)

    def __getattr__(self, name):
        if name not in ("shape", "strides", "dtype", "itemsize", "nbytes", "size", "ndim", "flags"):
            raise AttributeError(name)
        return getattr(self.host, name)

    def _part(self, host):
        return DeviceArray(None, None, np.asarray(host), self.allocation)

    def __getitem__(self, key):
        return self._part(self.host[key])

    def __setitem__(self, key, value):
        assert self.host.flags.aligned and value.host.flags.aligned, "CuPy's kernel would fault"
        self.host[key] = value.host

    def __len__(self):
        return len(self.host)

    def __int__(self):
        return int(self.host)

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, stream=None, **options):
        return self.host.__dlpack__(**options)

    def view(self, *dtype):
        return self._part(self.host.view(*dtype))

    def reshape(self, shape):
        return self._part(self.host.reshape(shape))

    def get(self):
        return self.host.copy()


class Allocation:
    """Alive for as long as the pool would not hand its block to someone else."""


def on_device(x):
    return DeviceArray(None, None, np.array(x, order="C"))


class Foreign:
    """Another library's array on the GPU. Unless `versioned`, its capsules have no flags."""

    def __init__(self, host, versioned=True):
        self.host, self.versioned = host, versioned

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, stream=None, max_version=None):
        return self.host.__dlpack__(max_version=max_version if self.versioned else None)


def _from_dlpack(producer):
    capsule = producer.__dlpack__(stream=1, max_version=(1, 0))
    view = np.from_dlpack(SimpleNamespace(__dlpack__=lambda **_: capsule))
    interface = {**view.__array_interface__, "data": (view.ctypes.data, False)}
    holder = SimpleNamespace(__array_interface__=interface, view=view)
    return DeviceArray(None, None, np.asarray(holder))


class Stream:
    def __init__(self, cuda, ptr):
        self.cuda, self.ptr = cuda, ptr

    def use(self):
        self.cuda.current = self

    def __enter__(self):
        self.cuda.stack.append(self)
        self.use()

    def __exit__(self, *_):
        self.cuda.stack.pop()
        self.cuda.stack[-1].use()

    def is_capturing(self):
        return self.cuda.graph is not None

    def record(self, event):
        event.stream = self.ptr
        return event

    def wait_event(self, event):
        self.cuda.waits.append((self.ptr, event.stream))


class Cuda:
    """`cupy.cuda`. `waits` has (the stream that waits, the one that it waits for)."""

    def __init__(self):
        self.current = Stream(self, 0)
        self.stack, self.waits, self.graph = [self.current], [], None
        self.runtime = SimpleNamespace(getDevice=lambda: 0, deviceGetAttribute=lambda *_: 2)
        self.driver = SimpleNamespace(ctxGetCurrent=lambda: 1)
        self.Device = nullcontext
        self.allocator = lambda nbytes: Allocation()
        self.get_allocator = lambda: self.allocator
        self.Event = lambda **_: SimpleNamespace(record=lambda: None, done=True)
        self.Stream = SimpleNamespace(from_external=lambda x: Stream(self, x.__cuda_stream__()[1]))

    def get_current_stream(self, device=0):
        return self.current

    @contextmanager
    def using_allocator(self, allocator):
        before, self.allocator = self.allocator, allocator
        yield
        self.allocator = before


class ModelGpu(Gpu):
    """While `cuda.graph` is a list, each launch adds weak references to the memory that it uses."""

    def __init__(self):
        super().__init__()
        self.cuda, self._emulator = Cuda(), Emulator()
        self.cupy = SimpleNamespace(
            cuda=self.cuda,
            ndarray=DeviceArray,
            asarray=on_device,
            from_dlpack=_from_dlpack,
            may_share_memory=lambda a, b: a.allocation is b.allocation,
        )
        self.load, self.zero = self._emulator.load, self._emulator.zero

    def empty(self, shape, dtype):
        return DeviceArray(shape, dtype, allocation=self.cuda.allocator(0))

    def launch(self, queue, task, words, arrays):
        if self.cuda.graph is None:
            self._emulator.launch(0, task, words, [getattr(x, "host", x) for x in arrays])
        else:
            used = (arrays[x.array] for x in (*task.launch.operands, task.launch.scratch))
            self.cuda.graph += [weakref.ref(x.allocation) for x in used if type(x) is DeviceArray]
