"""What only a real device shows: streams, threads and foreign arrays. And how its lack is told."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import same, sample

import opdef
import topi
from topi.cuda.gpu import Gpu

gpu = pytest.mark.gpu
X = sample(100_000, "float32")


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


def test_no_cupy(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(opdef.DispatchError, match=r"needs CuPy.*opdef\[cuda13\]"):
        Gpu().require()
    x = opdef.var("x", (99,), "float32")
    assert "__global__" in opdef.build(opdef.Function([x], opdef.cumsum(x)), "cuda").source()


@pytest.mark.parametrize(
    ("version", "status", "message"),
    [
        (0, 35, "no NVIDIA driver"),
        (13000, 100, "finds no device"),
        (11000, 35, "update the driver"),
    ],
)
def test_no_driver_or_no_device(cupy, monkeypatch, version, status, message):
    def count():
        raise cupy.cuda.runtime.CUDARuntimeError(status)

    monkeypatch.setattr(cupy.cuda.runtime, "driverGetVersion", lambda: version)
    monkeypatch.setattr(cupy.cuda.runtime, "getDeviceCount", count)
    with pytest.raises(opdef.DispatchError, match=message):
        Gpu().require()


@gpu
def test_arrays_on_the_wrong_device(cupy):
    x = cupy.asarray(X)
    for _ in range(2):  # The second time round, the plan is known.
        same(opdef.cumsum(x), X.cumsum())
        with pytest.raises(opdef.OpdefError, match="out: expected an array on the GPU"):
            opdef.cumsum(x, out=X.copy())
        with pytest.raises(opdef.OpdefError, match="host memory, got one on a GPU"):
            opdef.cumsum(x, target="llvm")


@gpu
def test_a_known_plan_does_not_take_a_misaligned_array(cupy):
    memory = cupy.zeros(X.nbytes + 1, "uint8")
    memory[1:] = cupy.asarray(X.view("uint8"))
    same(opdef.cumsum(cupy.asarray(X)), X.cumsum())
    misaligned = cupy.ndarray(X.shape, X.dtype, memory.data + 1)
    same(opdef.cumsum(misaligned), X.cumsum())
    same(opdef.negative(misaligned[::-3]), -X[::-3])
    opdef.cumsum(cupy.asarray(X), out=misaligned)
    same(memory[1:].get().view(X.dtype), X.cumsum())


@gpu
@pytest.mark.parametrize("number", [1j, np.complex64(2 - 1j), np.complex128(3j)], ids=repr)
def test_a_complex_number_is_an_input(cupy, number):
    same(opdef.multiply(cupy.asarray(X), number), X * number)


@gpu
def test_a_graph_can_be_captured(cupy):
    """Capture fails on any synchronisation, and misses whatever goes to another stream."""
    fused = opdef.jit(lambda x: topi.cumsum(topi.sign(x)) - topi.sum(x))
    with cupy.cuda.Stream(non_blocking=True) as stream:
        x = cupy.zeros_like(X)
        out = fused(x)
        stream.begin_capture()
        fused(x, out=out)
        graph = stream.end_capture()
        for values in (X, -X):
            x.set(values)
            graph.launch()
            same(out, np.sign(values).cumsum() - values.sum())


@gpu
def test_a_graph_with_a_number_and_a_strided_out_leaves_later_arrays_alone(cupy):
    scaled = opdef.jit(lambda x, k: topi.cumsum(x * k))
    with cupy.cuda.Stream(non_blocking=True) as stream:
        x, out = cupy.asarray(X), cupy.zeros(2 * len(X), X.dtype)[::2]
        scaled(x, 1.0, out=out)
        stream.begin_capture()
        scaled(x, 2.0, out=out)
        graph = stream.end_capture()
        later = [cupy.full(n, 7, X.dtype) for n in (1, len(X)) * 4]  # These take any freed block.
        graph.launch()
        same(out, 2 * X.cumsum())
        assert all((y == 7).all() for y in later)


@gpu
def test_a_graph_of_a_direct_call_leaves_later_arrays_alone(cupy):
    """An operator has no workspace, so each call allocates its intermediates and frees them."""
    with cupy.cuda.Stream(non_blocking=True) as stream:
        x = cupy.asarray(X)
        out = opdef.logsumexp(x)
        stream.begin_capture()
        opdef.logsumexp(x, out=out)
        opdef.cumsum(x)  # Each replay writes this result, which nobody holds.
        graph = stream.end_capture()
        later = [cupy.full(1 << k, 7, "uint8") for k in [*range(20)] * 3]
        graph.launch()
        same(out, np.logaddexp.reduce(X.astype("f8")).astype("f4"), 1e-6)
        assert all((y == 7).all() for y in later)


@gpu
def test_threads_share_a_module_on_their_own_streams(cupy):
    twice = opdef.jit(lambda x: topi.cumsum(topi.cumsum(x)))

    def work(seed):
        x = sample(300_000, "int64", seed)
        with cupy.cuda.Stream(non_blocking=True):
            there = cupy.asarray(x)
            for result in [twice(there) for _ in range(20)]:
                same(result, x.cumsum().cumsum())

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(8)))


@gpu
def test_a_dlpack_producer_is_read_and_written_where_it_lies(cupy):
    class Foreign:
        def __init__(self, array):
            self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__

    x = cupy.asarray(X)
    assert isinstance(opdef.cumsum(Foreign(x)), cupy.ndarray)
    opdef.cumsum(Foreign(x), out=Foreign(x))
    same(x, X.cumsum())


@gpu
def test_torch_tensors_follow_their_stream(torch):
    with torch.cuda.stream(torch.cuda.Stream()):
        x = torch.zeros(len(X), device="cuda")
        opdef.cumsum(x)
        torch.cuda._sleep(50_000_000)
        result = opdef.cumsum(x.add_(1)) * 2
        same(result.cpu().numpy(), np.arange(1, len(X) + 1, dtype="float32") * 2)


@gpu
@pytest.mark.parametrize(
    "shape", [(1 << 25,), (3, 1 << 23), (1 << 20, 20), (1 << 13, 3000)], ids=str
)
def test_a_busy_device_gives_the_same_bits_every_time(cupy, shape):
    x = cupy.random.default_rng(0).standard_normal(shape)
    axis = int(np.argmax(shape))
    first = opdef.cumsum(x, axis)
    assert cupy.allclose(first, x.cumsum(axis), atol=1e-7)
    assert all((opdef.cumsum(x, axis) == first).all() for _ in range(20))


@gpu
@pytest.mark.parametrize("shape", [(-1,), (-1, 4), (4, -1)], ids=str)
def test_more_than_2_to_the_32_elements(cupy, shape):
    if cupy.cuda.Device().mem_info[0] < 10 << 30:
        pytest.skip("needs 10 GB of device memory")
    x = cupy.ones(2**32 + 100, "int8").reshape(shape)
    opdef.cumsum(x, 0, out=x)
    assert (int(x.ravel()[0]), int(x.ravel()[-1])) == (1, len(x) % 256)
    del x
    cupy.get_default_memory_pool().free_all_blocks()


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
    return torch


@gpu
def test_slices_of_one_torch_tensor_do_not_race(torch):
    x = torch.ones(1 << 24, dtype=torch.int32, device="cuda")
    opdef.cumsum(x[:-1], out=x[1:])
    assert torch.equal(x[1:], torch.arange(1, len(x), dtype=torch.int32, device="cuda"))


def _layer(x):
    return topi.cumsum(x * x, -1) / topi.sum(x * x + 1, -1, keepdims=True)


def _torch_layer(x):
    return (x * x).cumsum(-1) / (x * x + 1).sum(-1, keepdim=True)


@gpu
def test_a_call_on_torch_tensors_takes_no_memory_from_cupy(cupy, torch):
    layer, x = opdef.to_torch(_layer), torch.from_numpy(X).cuda()
    with cupy.cuda.using_allocator(lambda nbytes: pytest.fail("CuPy was asked for memory")):
        for _ in range(3):  # A repeated call skips PyTorch's dispatcher.
            torch.testing.assert_close(layer(x), _torch_layer(x))
            torch.testing.assert_close(opdef.cumsum(x), x.cumsum(0))


@gpu
def test_both_passes_can_be_captured_by_torch(torch):
    def both(layer):
        y = layer(x)
        return y, *torch.autograd.grad(y.square().sum(), x)

    layer, graph, side = opdef.to_torch(_layer), torch.cuda.CUDAGraph(), torch.cuda.Stream()
    with torch.cuda.stream(side):
        x = torch.rand(8, 5000, device="cuda", requires_grad=True)
        both(layer)
    with torch.cuda.graph(graph, stream=side):
        found = both(layer)
    later = [torch.full((1 << k,), 7, device="cuda") for k in [*range(17)] * 3]
    x.detach().uniform_()
    graph.replay()
    torch.testing.assert_close(found, both(_torch_layer), rtol=1e-4, atol=1e-4)
    assert all((y == 7).all() for y in later)


@gpu
@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
def test_torch_compile_on_the_device(torch, mode):
    layer = opdef.to_torch(_layer)
    compiled = torch.compile(lambda x: layer(x + 1) * 2, fullgraph=True, mode=mode)
    for _ in range(4):
        x = torch.rand(8, 5000, device="cuda")
        torch.testing.assert_close(compiled(x), _torch_layer(x + 1) * 2)


@pytest.fixture
def jax(monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jax = pytest.importorskip("jax")
    if jax.default_backend() != "gpu":
        pytest.skip("this JAX has no CUDA")
    return jax


@gpu
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_both_passes_under_jax_jit(jax, dtype):
    x, cumsum = sample(30, dtype), opdef.to_jax(opdef.cumsum)
    total, slopes = jax.jit(jax.value_and_grad(lambda x: cumsum(x).sum()))(x)
    same(np.asarray(total), x.astype("f4").cumsum().sum().astype(dtype))
    same(np.asarray(slopes), np.arange(30, 0, -1).astype(dtype))


@gpu
def test_a_jax_array_is_never_written(cupy, jax):
    out = jax.numpy.zeros_like(X)
    with pytest.raises(opdef.ArgumentError, match="out: expected a writable array"):
        opdef.cumsum(cupy.asarray(X), out=out)
    assert not out.any()


@gpu
def test_arrays_on_a_second_device(cupy, torch):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    torch.cuda.set_device(0)
    result = opdef.cumsum(torch.from_numpy(X).to("cuda:1"))
    assert result.device.index == 1
    same(result.cpu().numpy(), X.cumsum())
    assert torch.cuda.current_device() == cupy.cuda.runtime.getDevice() == 0
    with pytest.raises(opdef.ArgumentError, match="arrays on one GPU"):
        opdef.add(result, cupy.asarray(X))


@gpu
def test_cupy_and_torch_arrays_meet_on_side_streams(cupy, torch):
    """Each stream in turn is held back, so that a missing wait gives a stale value."""
    ours, theirs = cupy.cuda.Stream(non_blocking=True), torch.cuda.Stream()
    x, y = cupy.zeros_like(X), torch.ones(len(X), device="cuda")
    ours.use()
    try:
        with torch.cuda.stream(theirs):
            for slow in (None, torch.cuda.ExternalStream(ours.ptr), theirs):
                torch.cuda.synchronize()
                with torch.cuda.stream(slow):
                    torch.cuda._sleep(50_000_000)
                x.fill(1)
                opdef.add(x, y, out=x)
                assert cupy.cuda.get_current_stream() is ours
                same(x, np.full_like(X, 2))
    finally:
        cupy.cuda.Stream.null.use()


@gpu
def test_torch_tensors_under_per_thread_default_streams(torch):
    code = "import opdef, torch; assert opdef.sum(torch.ones(9, device='cuda')).item() == 9"
    settings = {**os.environ, "CUPY_CUDA_PER_THREAD_DEFAULT_STREAM": "1"}
    subprocess.run([sys.executable, "-c", code], env=settings, check=True)
