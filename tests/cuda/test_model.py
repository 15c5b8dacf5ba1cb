"""The code for a real GPU, on a model of CuPy: foreign arrays, streams, devices and graphs."""

import sys
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pytest
from cuda_model import DeviceArray, Foreign, ModelGpu, Stream, on_device
from support import LAYOUTS, function_of, junk, same, sample

import opdef
import topi
from opdef.runtime.executable import forget_eager_plans
from opdef.runtime.specialization import Specialization
from strategies import kinds
from strategies.target import backend_for

X = sample(20_000, "float32")


@pytest.fixture
def model(emulator, monkeypatch):
    """The model's `cupy.cuda`, behind the target "cuda"."""
    backend = ModelGpu()
    monkeypatch.setitem(kinds._loaded, ("cuda", None), backend)
    forget_eager_plans()
    with opdef.Target("cuda"):
        yield backend.cuda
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


def test_a_number_reaches_a_kernel_with_no_upload(model, monkeypatch):
    x, half = on_device(X), on_device(np.float32(0.5))
    scaled = opdef.jit(lambda x, k: opdef.cumsum(x * k))
    module = opdef.build(function_of(scaled, X, np.float32(1)))
    monkeypatch.setattr(backend_for(opdef.Target("cuda")).cupy, "asarray", None)
    for fn in (scaled, module):
        for number, value in [(half, 0.5), (np.float32(3), 3), (-2.0, -2), (half, 0.5)]:
            same(fn(x, number, out=on_device(X)), (X * value).cumsum())
    same(opdef.negative(3), np.int64(-3))


def test_an_extern_and_the_debug_executor_get_a_number_on_the_device(model):
    def copy(number, out):
        out[...] = number.reshape(())  # This fails for a NumPy array.

    same(opdef.jit(lambda k: topi.extern(copy, [k], k.type))(np.int8(7)), np.int8(7))
    module = opdef.build(function_of(opdef.add, X, np.float32(1)), executor="debug")
    same(module(on_device(X), 2), X + 2)


def test_a_captured_graph_uses_no_memory_that_is_freed(model):
    scaled = opdef.jit(lambda x, k: opdef.cumsum(x * k))
    unaligned = DeviceArray(None, None, LAYOUTS["unaligned"](X))
    strided = on_device(np.tile(X, 2))[::2]
    scaled(unaligned, 2.0, out=strided)
    model.graph = []
    scaled(unaligned, 2.0, out=strided)
    assert model.graph and all(allocation() for allocation in model.graph)
    with pytest.raises(opdef.ArgumentError, match="cannot capture a copy from the host"):
        scaled(unaligned, [2.0], out=strided)


def test_a_captured_operator_keeps_its_scratch_memory(model):
    x = on_device(np.ones(100_000, "f4"))
    out = opdef.cumsum(x)
    model.graph = []
    opdef.cumsum(x, out=out)
    assert len(model.graph) > 2 and all(allocation() for allocation in model.graph)


@pytest.mark.slow
def test_a_captured_gradient_goes_step_by_step(model, monkeypatch):
    def loss(keys):
        def step(S, k):
            return 0.5 * S + k[:, None] * k, k @ S

        return topi.recur(step, topi.full((32, 32), 0, "float32"), keys, 0, loop_ndim=1)[1].sum()

    keys = on_device(np.random.default_rng(0).standard_normal((32, 32), "f4"))
    backward = opdef.jit(opdef.grad(loss))
    out = backward(keys)
    asked, cautious, model.graph = [], Specialization.cautious, []
    monkeypatch.setattr(Specialization, "cautious", lambda *xs: asked.append(xs) or cautious(*xs))
    backward(keys, out=out)
    assert model.graph and asked


def test_a_call_that_needs_the_host_is_not_captured(model):
    x = on_device(np.ones(10, "i4"))
    opdef.cumsum(x)
    model.graph = []
    with pytest.raises(opdef.ArgumentError, match="cannot capture this call"):
        opdef.cumsum(x)
