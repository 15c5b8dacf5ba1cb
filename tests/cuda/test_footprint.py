"""What the gallery's kernels would take of an H100, read from NVRTC's output for sm_90."""

import importlib
import re

import numpy as np
import pytest
from support import WGPU, unavailable

import opdef

pytestmark = [pytest.mark.slow, pytest.mark.ci]

_MULTIPROCESSORS = 132
_TOTALS = (128, 256, 512)  # The bytes of a product's float64 totals, touched once in 512 terms.
_FOOTPRINT = re.compile(
    r"(\d+) blocks of (\d+) threads; on sm_\d+, (\d+) registers, "
    r"(\d+) bytes shared, (\d+) local and (\d+) spilled"
)


def footprints(fn, *shapes):
    """Each kernel's blocks, threads, registers, and shared, local and spilled bytes."""
    xs = [opdef.var(f"x{k}", shape, "float32") for k, shape in enumerate(shapes)]
    text = str(opdef.build(opdef.Function(xs, fn(*xs)), "cuda").explain())
    found = [tuple(map(int, x)) for x in _FOOTPRINT.findall(text)]
    assert found, text
    return found


def test_a_product_fills_the_gpu_and_spills_nothing():
    ((blocks, _, _, shared, local, spilled),) = footprints(opdef.matmul, (4096, 4096), (4096, 4096))
    assert blocks >= 2 * _MULTIPROCESSORS and shared and not spilled
    assert local in _TOTALS


def example(module, name=None):
    return lambda *xs: getattr(importlib.import_module(f"examples.{module}"), name or module)(*xs)


def slopes(fn):
    return opdef.grad(lambda *xs: opdef.sum(fn(*xs) ** 2))


def advantages(rewards, values):
    return example("gae", "advantages")(rewards, values, rewards > 3, 0.99, 0.95)


def layer_norm(x, weight, bias):
    centred = x - opdef.mean(x, -1, keepdims=True)
    variance = opdef.mean(centred * centred, -1, keepdims=True)
    return centred * opdef.rsqrt(variance + 1e-5) * weight + bias


def ctc(log_probs, labels):
    labels = labels.astype("int32")
    return example("ctc", "ctc_loss")(log_probs, labels, labels[:, 0], labels[:, 1])


NORMED = (8192, 4096), (4096,), (4096,)
TOKENS, GATES, SERIES = (4, 2048, 16, 128), (4, 2048, 16), (8, 4096, 1024)
DELTA = TOKENS, TOKENS, TOKENS, GATES, GATES, (4, 16, 128, 128)
MAMBA = SERIES, SERIES, (1024, 16), (8, 4096, 16), (8, 4096, 16), (1024,), (8, 1024, 16)
TRACKS = (20_000, 100, 2), (4, 4), (4, 4), (2, 4), (2,), (20_000, 4), (20_000, 4, 4)
MODEL = (1024, 1000, 32), (32, 32), (1024, 32)

# Name -> a function, and the shapes of its inputs.
GALLERY = {
    "cumsum": (opdef.cumsum, [(1 << 28,)]),
    "minGRU": (lambda a, b: opdef.linear_recurrence(a, b, axis=1), [SERIES] * 2),
    "advantages": (advantages, [(2048, 4096), (2049, 4096)]),
    "drawdown": (example("drawdown", "max_drawdown"), [(2520, 8192)]),
    "moving mean": (lambda x: example("ewm", "ewm_mean")(x, 0.1), [(2520, 8192)]),
    "softmax": (opdef.softmax, [(8192, 4096)]),
    "softmax's gradient": (slopes(opdef.softmax), [(8192, 4096)]),
    "LayerNorm": (layer_norm, NORMED),
    "LayerNorm's gradients": (slopes(layer_norm), NORMED),
    "convolution": (lambda x, w: opdef.conv(x, w, padding=1), [(32, 64, 56, 56), (64, 64, 3, 3)]),
    "sort": (opdef.sort, [(1 << 24,)]),
    "gated delta": (example("gated_delta"), DELTA),
    "gated delta's gradient": (slopes(lambda *xs: example("gated_delta")(*xs)[1]), DELTA),
    "attention": (example("attention", "alibi_attention"), [(32, 2048, 64)] * 3),
    "LSTM": (example("lstm"), [(256, 100, 128), (512, 128), (512, 128), (512,)]),
    "CTC": (ctc, [(256, 500, 32), (256, 100)]),
    "DTW": (example("dtw"), [(20_000, 100), (20_000, 100)]),
    "Mamba": (example("mamba", "selective_scan"), MAMBA),
    "Kalman": (example("kalman"), TRACKS),
    "hidden Markov model": (example("hmm", "hmm_likelihood"), MODEL),
}


@pytest.mark.parametrize("name", GALLERY)
def test_the_gallery_stays_on_the_chip_and_fills_the_gpu(name):
    fn, shapes = GALLERY[name]
    kernels = footprints(fn, *shapes)
    assert not any(spilled for *_, spilled in kernels)
    # The Kalman filter's inner loop emits two numbers, which it indexes by its step.
    assert {local for *_, local, _ in kernels} <= {0, 8 * (name == "Kalman"), *_TOTALS}
    assert max(blocks for blocks, *_ in kernels) >= _MULTIPROCESSORS


def test_the_gated_delta_rule_has_its_state_in_registers_and_512_warps():
    ((blocks, threads, registers, *memory),) = footprints(example("gated_delta"), *DELTA)
    assert blocks * threads >= 512 * 32 and not any(memory)
    assert blocks * threads * registers > np.prod(DELTA[-1])


@pytest.mark.parametrize("length", [24, 4096, 16_384])
def test_layer_norm_and_its_gradient_by_the_rows_are_one_kernel_each(length):
    norm, shapes = opdef.define(layer_norm), [(8192, length), (length,), (length,)]

    def gradient(x, weight, bias, seed):
        return opdef.vjp(lambda x: norm(x, weight, bias), x)[1](seed)

    for kernels in (footprints(norm, *shapes), footprints(gradient, *shapes, shapes[0])):
        ((*_, local, spilled),) = kernels
        assert not local and not spilled


@pytest.mark.parametrize("target", ["cuda -device=emulator", WGPU])
@pytest.mark.parametrize("name", ["gated delta", "LayerNorm"])
def test_both_pass_check(name, target):
    if reason := unavailable(target):
        pytest.skip(reason)
    op, shapes = opdef.define(layer_norm), [(3, 700), (700,), (700,)]
    if name == "gated delta":
        op = importlib.import_module("examples.gated_delta").gated_delta
        shapes = [*[(1, 3, 2, 32)] * 3, (1, 3, 2), (1, 3, 2), (1, 2, 32, 32)]
    rng = np.random.default_rng(0)
    inputs = [rng.uniform(-0.3, 0.3, shape).astype("float32") for shape in shapes]
    assert target in str(opdef.check(op, *inputs, targets=[target]))
