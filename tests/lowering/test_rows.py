"""Row fusion: what shares a kernel on the CPU, and that no block size or thread changes a bit."""

import random

import numpy as np
import pytest
from row_layers import cross_entropy, layer_norm, mean, normal
from support import LAYOUTS, executors, function_of, identical, peak_bytes, run, same

import opdef
import topi
from opdef import cummax, cumsum, log_softmax, softmax
from topi.cpu import backend, partitions
from topi.cpu.kernels import chains


@pytest.fixture
def blocks(monkeypatch):
    """Small blocks on three threads, so that small arrays have many. It lists each division."""
    before, divide, made = opdef.get_num_threads(), chains.divide, []
    monkeypatch.setattr(chains, "divide", lambda *args: made.append(divide(*args)) or made[-1])
    monkeypatch.setattr(chains, "_BLOCK_BYTES", 1 << 11)
    monkeypatch.setattr(chains, "_SMALLEST_TASK", 1)
    monkeypatch.setattr(partitions, "WORK_PER_THREAD", 1 << 12)
    backend._partition.cache_clear()
    opdef.set_num_threads(3)
    yield made
    opdef.set_num_threads(before)
    backend._partition.cache_clear()


# Name -> (the kernels, a function of two matrices).
GRAPHS = {
    "softmax": (1, lambda x, y: softmax(x * y)),
    "log_softmax": (1, lambda x, y: log_softmax(x) + y),
    "logsumexp": (1, lambda x, y: opdef.logsumexp(x, 1)),
    "a norm with a residual": (1, lambda x, y: layer_norm(x + y, y[0])),
    "cross-entropy": (1, lambda x, y: cross_entropy(x, opdef.argmax(y, 1))),
    "a norm over groups": (1, lambda x, y: layer_norm(x.reshape(-1, 4), 2).reshape(x.shape) * y),
    "siblings along rows": (1, lambda x, y: (opdef.max(x, 1), opdef.argmin(x, 1), mean(x * x))),
    "siblings down columns": (1, lambda x, y: (opdef.sum(x, 0), opdef.max(x * y, 0))),
    "a reduction of a scan": (1, lambda x, y: opdef.max(cummax(x, 1) - x, 1)),
    "a row's scans both ways": (1, lambda x, y: cumsum(cumsum(x, 1)[:, ::-1] * mean(y), 1)),
    "statistics that are results": (1, lambda x, y: (m := mean(x), x - m, opdef.max(x - m, 1))),
    "another row's mean": (2, lambda x, y: x - mean(x)[::-1]),
    "the first row's mean": (2, lambda x, y: x - mean(x)[0]),
    "rows, then columns": (2, lambda x, y: opdef.sum(softmax(x), 0)),
    "a sum of columns in between": (3, lambda x, y: (s := softmax(x)) / mean(s, 0) - mean(s)),
    "a maximum over no axes": (2, lambda x, y: opdef.sum(x * opdef.max(y[:, :1] * 2, ()), 1)),
    "a sum of a sum": (2, lambda x, y: opdef.sum(x * mean(x, 0), 0)),
}


@pytest.mark.sweep(4)
@pytest.mark.parametrize("name", GRAPHS)
def test_kernel_counts_and_that_blocks_change_no_bit(blocks, name):
    kernels, fn = GRAPHS[name]
    x, y = normal((2, 203, 36))
    fused, unfused = executors(function_of(fn, x, y))
    result = fused(x, y)
    assert fused.num_kernels == kernels and all(b and b.size < b.length for b in blocks)
    backend.CpuBackend.chains = False
    try:
        identical(result, unfused(x, y))
    finally:
        backend.CpuBackend.chains = True


@pytest.mark.sweep(3)
def test_layers_and_their_gradients_equal_pytorch(target):
    torch = pytest.importorskip("torch")
    functional, (x, g), w = torch.nn.functional, normal((2, 37, 50)), normal(50, 1)
    labels = np.random.default_rng(0).integers(0, 50, 37)

    def ours(x, w, labels):
        return layer_norm(x, w) + softmax(x) + cross_entropy(x * w, labels)[:, None]

    @opdef.jit
    def both(x, w, labels, g):
        y, pull = opdef.vjp(lambda x, w: ours(x, w, labels), x, w)
        return y, *pull(g)

    a, b = (torch.tensor(v, requires_grad=True) for v in (x, w))
    loss = functional.cross_entropy(a * b, torch.tensor(labels), reduction="none")
    y = functional.layer_norm(a, (50,), b) + a.softmax(-1) + loss[:, None]
    expected = y.detach(), *torch.autograd.grad(y, (a, b), torch.tensor(g))
    same(run(both, x, w, labels, g), tuple(v.numpy() for v in expected), 1e-4, 1e-4)


def test_cross_entropy_and_its_gradient_store_nothing_but_their_results():
    x, labels = normal((512, 2000)), np.arange(512)
    loss = opdef.jit(lambda x, labels: opdef.sum(cross_entropy(x, labels)))
    slope = opdef.jit(lambda x, labels: opdef.grad(loss)(x, labels))
    for fn, kept in ((loss, 0), (slope, x.nbytes)):
        fn(x, labels)
        assert fn.arena_bytes < 8192 and peak_bytes(lambda fn=fn: fn(x, labels)) < kept + 16384
    assert slope.num_kernels == 1


def test_a_label_out_of_range_raises_from_any_block(blocks):
    x, labels, loss = normal((203, 36)), np.zeros(203, "int64"), opdef.jit(cross_entropy)
    for row in (0, 100, 202):
        with pytest.raises(opdef.BoundsError, match="take_along_axis"):
            loss(x, np.where(np.arange(203) == row, 36, labels))
        identical(loss(x, labels), -log_softmax(x)[:, 0])


def test_in_place_no_block_overwrites_what_another_has_to_read(blocks):
    for fn in (
        lambda x: softmax(x),
        lambda x: x - mean(x) * mean(x[::-1] + x),
        lambda x: softmax(x + x[0]),
    ):
        x, jitted = normal((203, 36)), opdef.jit(fn)
        expected = jitted(x)
        identical(jitted(x, out=x), expected)
    x = normal((2048, 36))
    softmax(x, out=x)
    assert peak_bytes(lambda: softmax(x, out=x)) < x.nbytes // 4


@pytest.mark.parametrize("shape", [(0, 5), (5, 0), (1, 1), (1, 70_001), (2, 70_001), (70_001, 1)])
def test_too_few_rows_or_none(blocks, shape):
    x = normal(shape)
    weights = np.exp(x.astype("f8") - x.max(1, keepdims=True, initial=-9))
    same(softmax(x), (weights / weights.sum(1, keepdims=True)).astype("f4"), 1e-5)


@pytest.mark.parametrize("shape", [(1_000_003,), (2, 524_289)])
def test_a_long_scan_streams_into_the_reductions_that_read_it(blocks, shape):
    def fn(x):
        level = cumsum(x, -1)
        return opdef.max(cummax(level, -1) - level, -1), opdef.sum(level, -1), opdef.argmin(x, -1)

    x = normal(shape)
    fused, unfused = executors(function_of(fn, x))
    result = fused(x)
    assert fused.num_kernels == 1 and fused.arena_bytes < 1024
    assert blocks[0].length == shape[-1] > blocks[0].size
    identical(result, unfused(x))
    level = np.cumsum(x, -1, "f8").astype("f4")
    same(result[0], (np.maximum.accumulate(level, -1) - level).max(-1), 1e-6)


def test_siblings_that_need_each_other_s_kin_stay_apart(quick_target):
    def fn(x, y):
        a, b = opdef.sum(x, 0), opdef.sum(y, 0)
        return opdef.max(y + a, 0), opdef.max(x + -opdef.abs(b), 0)

    x, y = normal((2, 20, 7))
    expected = (y + x.sum(0)).max(0), (x - abs(y.sum(0))).max(0)
    same(run(opdef.jit(fn), x, y), expected, 1e-5, 1e-5)


def test_a_number_of_rows_that_depends_on_data(blocks):
    x = normal((203, 36))
    chosen = opdef.jit(lambda x: softmax(x[opdef.nonzero(x[:, 0] > 0)[:, 0]]))
    identical(chosen(x), softmax(x[x[:, 0] > 0]))


def _smoothed(x):
    return topi.recur(lambda h, v: (0.5 * h + v,) * 2, 0.0, x, axis=-1)[1]


smoothed = opdef.define(name="rows_smoothed")(_smoothed)

# Each takes two tensors of the shape (a, b, c), and gives a third.
_STEPS = [
    lambda x, y: x - mean(y),
    lambda x, y: x * opdef.max(y, (1, 2), keepdims=True),
    lambda x, y: x + opdef.sum(y, 1, keepdims=True),
    lambda x, y: x + opdef.min(y, 0),
    lambda x, y: x + opdef.sum(y > 0, -1, keepdims=True).astype("float32"),
    lambda x, y: opdef.take_along_axis(x, opdef.argmax(y, 2, keepdims=True), 2) + y,
    lambda x, y: cumsum(x, 2) - y,
    lambda x, y: cummax(x, 1, reverse=True) + y,
    lambda x, y: smoothed(x) + y,
    lambda x, y: softmax(x) + y[0],
    lambda x, y: opdef.tanh(x) * y[:, :1],
    lambda x, y: x[::-1] + y,
    lambda x, y: x[:, ::-1] + y[..., ::-1],
    lambda x, y: opdef.roll(x, 1, 1) - y,
    lambda x, y: softmax(x.reshape(x.shape[0], -1)).reshape(x.shape) + y,
    lambda x, y: opdef.transpose(softmax(opdef.transpose(x, (1, 0, 2))), (1, 0, 2)) - y,
]


@pytest.mark.sweep(6)
@pytest.mark.parametrize(
    "seed", [*range(6), *(pytest.param(k, marks=pytest.mark.slow) for k in range(6, 200))]
)
def test_random_programs_over_rows(blocks, monkeypatch, seed):
    def fn(*values):
        rng, values = random.Random(seed), list(values)
        for _ in range(5):
            values.append(rng.choice(_STEPS)(values[-1], rng.choice(values)))
        return values[-1], rng.choice(values[2:-1])

    rng = random.Random(seed)
    shape = rng.choice([(29, 7, 19), (5, 31, 3), (64, 4, 130), (1, 50, 17), (40, 1, 33)])
    inputs = [rng.choice(list(LAYOUTS.values()))(x) for x in normal((2, *shape), seed)]
    fused = opdef.jit(fn)(*inputs)
    monkeypatch.setattr(backend.CpuBackend, "chains", False)
    identical(fused, opdef.jit(lambda *values: fn(*values))(*inputs))
