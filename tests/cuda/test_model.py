"""The code for a real GPU, on a model of CuPy: foreign arrays, streams, devices and graphs."""

import sys
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pytest
from cuda_model import Foreign, ModelGpu, Stream, model_backend, on_device
from support import junk, same, sample

import opdef
import strategies.target
from opdef.runtime.executable import forget_eager_plans

X = sample(20_000, "float32")


@pytest.fixture
def model(emulator, monkeypatch):
    """The model's `cupy.cuda`, behind the target "cuda"."""
    backend, real = model_backend(), strategies.target._backend

    def choose(kind, emulated):
        return backend if kind == "cuda" and not emulated else real(kind, emulated)

    monkeypatch.setattr(strategies.target, "_backend", choose)
    forget_eager_plans()
    with opdef.Target("cuda"):
        yield backend._device.cuda
    forget_eager_plans()


def test_dlpack_views_of_one_buffer_are_seen_to_overlap(model):
    x = X.copy()
    opdef.cumsum(Foreign(x[:-1]), out=Foreign(x[1:]))
    same(x[1:], X[:-1].cumsum())
    pair = opdef.jit(lambda x: (x, -x))
    with pytest.raises(opdef.ArgumentError, match="two that overlap"):
        pair(on_device(X[:4]), out=(Foreign(x[:4]), Foreign(x[3:7])))
    pair(on_device(X[:4]), out=(Foreign(x[:8:2]), Foreign(x[1:8:2])))
    same(x[:8].reshape(4, 2), np.stack([X[:4], -X[:4]], 1))


@pytest.mark.parametrize(
    ("versioned", "read_only", "accepted"),
    [(True, False, True), (True, True, False), (False, None, False)]
    + [(False, True, False), (False, False, True)],
)
def test_a_read_only_producer_is_read_and_never_written(model, versioned, read_only, accepted):
    """With no flags in its capsule, a producer can tell by the CUDA array interface."""
    host = junk(X.shape, X.dtype)
    out = Foreign(host, versioned)
    if versioned:
        host.flags.writeable = not read_only
    elif read_only is not None:
        out.__cuda_array_interface__ = {"data": (host.ctypes.data, read_only)}
    same(opdef.abs(out), junk(X.shape, X.dtype))
    if accepted:
        assert opdef.abs(on_device(X), out=out) is out
    else:
        with pytest.raises(opdef.ArgumentError, match="out: expected a writable array"):
            opdef.abs(on_device(X), out=out)
    same(host, abs(X) if accepted else junk(X.shape, X.dtype))


class Torch:
    """As much of PyTorch as chooses a device and a stream."""

    class Tensor:
        def __init__(self, device=0):
            self.__dlpack_device__ = lambda: (2, device)

    def __init__(self, handle):
        self.cuda, self.current = self, 0
        self.current_stream = lambda device: SimpleNamespace(cuda_stream=handle)

    @contextmanager
    def device(self, number):
        before, self.current = self.current, number
        yield
        self.current = before


def with_torch(monkeypatch, handle):
    monkeypatch.setitem(sys.modules, "torch", Torch(handle))
    return ModelGpu(), sys.modules["torch"]


def test_pytorch_is_switched_to_its_tensors_device(monkeypatch):
    gpu, torch = with_torch(monkeypatch, 70)
    with gpu.context([torch.Tensor(1)]) as (device, _):
        assert device == torch.current == 1
    assert torch.current == 0


def test_a_stream_set_by_use_outlasts_a_call(monkeypatch):
    gpu, torch = with_torch(monkeypatch, 70)
    Stream(gpu.cuda, 50).use()
    with pytest.raises(KeyError), gpu.context([torch.Tensor()]):
        assert gpu.queue() == (0, 70)
        raise KeyError
    assert gpu.queue() == (0, 50) and not gpu.cuda.waits


@pytest.mark.parametrize(("ours", "theirs"), [(50, 70), (0, 70), (50, 1), (2, 1), (0, 1), (70, 70)])
def test_cupy_and_torch_inputs_order_both_streams(monkeypatch, ours, theirs):
    gpu, torch = with_torch(monkeypatch, 0 if theirs == 1 else theirs)
    Stream(gpu.cuda, ours).use()
    waits = [] if (ours or 1) == theirs else [(theirs, ours), (ours, theirs)]
    with gpu.context([on_device(X), torch.Tensor()]):
        assert gpu.cuda.waits == waits[:1]
    assert gpu.cuda.waits == waits


@pytest.mark.parametrize("ours", [0, 2])
def test_pytorchs_default_stream_is_never_taken_for_a_threads_own(monkeypatch, ours):
    gpu, torch = with_torch(monkeypatch, 0)
    Stream(gpu.cuda, ours).use()
    with gpu.context([torch.Tensor()]):
        assert gpu.queue() == (0, 1)
