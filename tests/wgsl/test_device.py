"""Arrays on the device, what is refused there, and what is said when there is none."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import basic_indices
from support import LAYOUTS, WGPU, function_of, identical, run, same, sample, unavailable

import opdef
import topi
from strategies.target import backend_for
from topi.wgsl import device

X = sample((4, 5, 3), "int16")


@pytest.fixture
def x():
    if reason := unavailable(WGPU):
        pytest.skip(reason)
    return opdef.to_device(X, WGPU)


def test_arrays_stay_on_the_device_and_choose_the_target(x, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(device.Device, "read", None)
        y = opdef.cumsum(opdef.add(x, 1), 1, "int16")  # Unchecked, so no flag is read.
        assert opdef.cumsum(y, 0, "int16", out=y) is y and opdef.to_device(y, WGPU) is y
    assert repr(y) == f"<int16 array of shape (4, 5, 3) on {WGPU}>"
    want = (X + 1).cumsum(1, "i2").cumsum(0, "i2")
    same(np.asarray(y), want)
    same(opdef.to_device(y, "llvm"), want)


def test_no_array_changes_device_unasked(x):
    with pytest.raises(opdef.ArgumentError, match="in host memory; move it with opdef.to_device"):
        opdef.add(x, X)
    with pytest.raises(opdef.ArgumentError, match="expected an array in host memory"):
        opdef.negative(x, target="llvm")
    with pytest.raises(opdef.ArgumentError, match="out: expected an array in host memory"):
        opdef.negative(X, out=x)
    with pytest.raises(TypeError):
        X + x


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_uploads(layout, x):
    same(opdef.to_device(LAYOUTS[layout](X), WGPU), X)


def test_views_and_assignment_are_numpys(x):
    @settings(max_examples=40)
    @given(basic_indices(X.shape, allow_newaxis=True), st.booleans())
    def check(key, scalar):
        same(x[key], X[key])
        same(x[key].T.copy(), X[key].T)
        ours, theirs = x.copy(), X.copy()
        ours[key], theirs[key] = (7, 7) if scalar else (ours[::-1][key], theirs[::-1][key])
        same(ours, theirs)

    check()
    same(
        x.transpose(1, 0, 2).reshape(-1, 4).view("uint8"),
        X.transpose(1, 0, 2).reshape(-1, 4).view("u1"),
    )
    with pytest.raises(opdef.ArgumentError, match="opdef.take gathers"):
        x[[0, 1]]
    with pytest.raises(IndexError):
        x[4]


def test_a_view_of_the_widest_elements_is_copied(x):
    z = np.asarray(x) * (1 + 2j)
    same(opdef.to_device(z, WGPU)[::-1].T.copy(), z[::-1].T)


def test_small_elements_spare_their_neighbours(x):
    memory = opdef.to_device(np.full(41, 9, "int8"), WGPU)
    opdef.cumsum(memory[3:-3], dtype="int8", out=memory[3:-3])
    assert memory.tolist() == [9] * 3 + np.full(35, 9, "i1").cumsum(dtype="i1").tolist() + [9] * 3


def test_an_extern_goes_through_the_host_and_says_so(x):
    negated = opdef.jit(lambda x: topi.extern(np.negative, [x], x.type))
    same(negated(x), -X)
    assert "extern negative (through the host)" in negated.explain()


def test_threads_share_the_device(x):
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda k: opdef.add(x, k).get(), range(24)))
    same(tuple(results), tuple(X + k for k in range(24)))


def test_what_is_past_the_devices_limits_is_refused(vulkan, monkeypatch):
    real = backend_for(vulkan).device
    with pytest.raises(MemoryError, match="allows in one buffer"):
        backend_for(vulkan).empty((2**48,), X.dtype)
    monkeypatch.setattr(real, "limits", real.limits._replace(binding_bytes=4096))
    large = opdef.to_device(np.ones(2000, "f4"), vulkan)
    for array in (large, large[::100]):
        with pytest.raises(
            opdef.UnsupportedError, match=r"an array of [\d,]+ bytes is past the 4,096"
        ):
            opdef.sum(array)
    same(opdef.sum(large[1000:]), np.float32(1000))


def test_a_kernel_with_more_operands_than_bindings(vulkan):
    arrays = [sample(5, "int16", k) for k in range(40)]
    got = run(opdef.jit(lambda *xs: (sum(xs), *(-x for x in xs))), *arrays)
    same(got, (sum(arrays), *(-x for x in arrays)))


def test_outputs_come_back_from_the_buffers_that_they_share(vulkan, monkeypatch):
    monkeypatch.setattr(backend_for(vulkan).device, "max_bindings", 4)
    arrays = tuple(sample(7, dtype, k) for k, dtype in enumerate(["int8", "float32"] * 2))

    def add(early, late):
        return tuple(a + b for a, b in zip(early, late))

    got = run(opdef.jit(lambda *xs: topi.scanop(xs, add, (0,) * 4)), *arrays)
    same(got, tuple(x.cumsum(dtype=x.dtype) for x in arrays))


def test_metal_binds_no_more_operands_than_its_slots_hold(x, monkeypatch):
    metal, counts = opdef.Target("metal -device=emulator"), []
    adapter = backend_for(metal).device
    group = adapter.bind_group
    monkeypatch.setattr(adapter, "bind_group", lambda xs: (counts.append(len(xs)), group(xs))[1])
    arrays = [sample(5, "int32", k) for k in range(28)]
    with metal:
        same(run(opdef.jit(lambda *xs: sum(xs)), *arrays), sum(arrays))
    assert max(counts) == 30  # The 31st is wgpu's own.


def test_a_choice_between_constants_keeps_the_sign_of_a_zero(vulkan):
    def choices(m, c):
        return tuple(m.where(c, *np.float32(x)) for x in ([-1, 0], [0, -1], [1, -0.0], [-0.0, 1]))

    flags = np.array([True, False])
    identical(run(opdef.jit(lambda c: choices(topi, c)), flags), choices(np, flags))


def test_metal_gets_no_float64_and_source_needs_no_device():
    function = function_of(lambda x: opdef.cumsum(opdef.exp(x).astype("f4")), np.ones(5000))
    code = "\n".join(
        x.partition("//")[0] for x in opdef.build(function, "metal").source().split("\n")
    )
    assert "@compute" in code and "<f64>" not in code and "subgroup" not in code


def test_a_missing_library_or_adapter_says_what_to_install():
    program = "import sys, opdef; sys.modules['wgpu'] = None; opdef.to_device([1], 'vulkan')"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "DispatchError" in done.stderr and "install opdef[wgpu]" in done.stderr
    gpu = pytest.importorskip("wgpu").gpu
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(gpu, "enumerate_adapters_sync", list)
        with pytest.raises(opdef.DispatchError, match="no Vulkan adapter.*mesa-vulkan-drivers"):
            device.open_device.__wrapped__("Vulkan")
