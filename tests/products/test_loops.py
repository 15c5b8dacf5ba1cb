"""The backward passes of loops whose steps have products: right, and in little memory."""

from functools import partial

import numpy as np
import pytest
from support import run, same, seeds

import opdef
import topi
from topi.autodiff import tensor_loops

torch = pytest.importorskip("torch")


def force(monkeypatch, way):
    """Make the backward pass take this `way`, whatever the sizes."""
    monkeypatch.setattr(
        tensor_loops, "_worth_storing", lambda step: step.reductions if way == "stored" else None
    )
    monkeypatch.setattr(tensor_loops, "_LARGE", 0 if way == "turns" else 2**40)


def _step(library, state, x, w, bias):
    """Each matrix is used in a way of its own, and `w` twice."""
    own, shared, per_head = x
    h = library.tanh(state @ w + own * (w @ state) + bias)
    return h * shared + per_head @ h, h * h + state


def _by_torch(start, own, shared, per_head, w, bias, reverse):
    batch, steps, heads, _ = own.shape
    ys, finals = torch.zeros_like(own), torch.zeros_like(own[:, :0].sum(1))
    for b, n in np.ndindex(batch, heads):
        state = start[0, n]
        for t in range(steps)[:: -1 if reverse else 1]:
            x = own[b, t, n], shared[0, t, 0], per_head[0, 0, n]
            state, ys[b, t, n] = _step(torch, state, x, w, bias)
        finals[b, n] = state
    return finals, ys


@pytest.mark.parametrize("way", ["stored", "checkpoints", "turns"])
@pytest.mark.parametrize("seed", seeds(1, 30))
def test_each_way_gives_the_gradient_of_the_plain_loop(monkeypatch, way, seed):
    rng = np.random.default_rng(seed)
    batch, steps, heads = (19, 3, 2) if seed == 0 else rng.choice([1, 2, 3, 18], 3).tolist()
    size, reverse = 4 if seed % 3 == 2 else 17, bool(seed % 2)
    shapes = [(1, heads, size), (batch, steps, heads, size), (1, steps, 1, size)]
    shapes += [(1, 1, heads, size, size), (size, size), (size,)]
    arrays = [rng.standard_normal(shape) / 4 for shape in shapes]
    force(monkeypatch, way)

    def loss(start, own, shared, per_head, w, bias):
        data, step = (own, shared, per_head), lambda h, x: _step(topi, h, x, w, bias)
        final, ys = topi.recur(step, start, data, 1, reverse, loop_ndim=3)
        return (final * final).sum() + (ys * own).sum()

    leaves = [torch.tensor(x, requires_grad=True) for x in arrays]
    final, ys = _by_torch(*leaves, reverse)
    expected = torch.autograd.grad((final * final).sum() + (ys * leaves[1]).sum(), leaves)
    with opdef.Target("llvm" if seed % 4 == 1 else "generic"):
        found = opdef.grad(loss, tuple(range(6)))(*arrays)
    same(found, tuple(x.numpy() for x in expected), 1e-9, 1e-9)


@pytest.mark.slow
@pytest.mark.ci
@pytest.mark.parametrize("way", ["stored", "checkpoints", "turns"])
def test_each_way_on_every_target_and_to_the_second_order(target, monkeypatch, way):
    force(monkeypatch, way)

    def loss(library, x, shared, w):
        def step(h, v):
            return (library.tanh(h @ w + v[0]) * v[1],) * 2

        if library is topi:
            return (topi.recur(step, x[:, 0], (x, shared), axis=1, loop_ndim=2)[1] ** 2).sum()
        h, total = x[:, 0], 0
        for v in zip(x.unbind(1), shared.unbind(1)):
            h = step(h, v)[0]
            total = total + (h**2).sum()
        return total

    def curvature(*inputs):
        return (opdef.grad(partial(loss, topi), 2)(*inputs) ** 2).sum()

    rng = np.random.default_rng(0)
    arrays = [rng.random(s, "float32") / 4 for s in [(19, 3, 12), (1, 3, 12), (12, 12)]]
    leaves = [torch.tensor(x, requires_grad=True) for x in arrays]
    first = torch.autograd.grad(loss(torch, *leaves), leaves, create_graph=True)
    second = torch.autograd.grad((first[2] ** 2).sum(), leaves)
    orders = [(partial(loss, topi), first), (curvature, second)]
    for fn, expected in orders[: 1 + (target.kind == "generic")]:
        found = run(opdef.grad(fn, (0, 1, 2)), *arrays)
        same(found, tuple(x.detach().numpy() for x in expected), 1e-3, 1e-5)


def _arena(loss, *arrays):
    slopes = opdef.jit(opdef.grad(loss, tuple(range(len(arrays)))))
    slopes(*arrays)
    return slopes.arena_bytes


@pytest.mark.slow
@pytest.mark.ci
@pytest.mark.parametrize("use", [lambda h, w: h @ w, lambda h, w: topi.sin(h[:, None] * w).sum(0)])
def test_a_captured_matrix_takes_no_memory_for_each_series(use):
    def loss(x, w):
        def step(h, v):
            return (topi.tanh(use(h, w) + v),) * 2

        return topi.recur(step, x[:, 0], x, axis=1, loop_ndim=2)[1].sum()

    x, w = np.ones((1000, 4, 128), "float32"), np.eye(128, dtype="float32")
    assert _arena(loss, x, w) < 8 * x.nbytes < 1000 * w.nbytes / 3


def _key_by_key(q, k, v):
    def step(state, x):
        (top, total, mixed), (query, key, value) = state, x
        s = query @ key
        new = topi.maximum(top, s)
        weight, decay = topi.exp(s - new), topi.exp(top - new)
        return (new, decay * total + weight, decay * mixed + weight * value), None

    start = np.float32(-1e30), np.float32(0), topi.zeros_like(v[0, :1])
    (_, total, mixed), _ = topi.recur(step, start, (q[0][:, None], k, v), axis=1, loop_ndim=2)
    return mixed / total[:, None]


@pytest.mark.slow
@pytest.mark.ci
@pytest.mark.parametrize("in_blocks", [True, False])
def test_the_backward_pass_of_an_online_softmax_takes_memory_linear_in_the_length(in_blocks):
    from examples.attention import attention

    def loss(q, k, v):
        return ((attention if in_blocks else _key_by_key)(q, k, v) ** 2).sum()

    short, long = (_arena(loss, *np.ones((3, 1, n, 16), "float32")) for n in (1024, 4096))
    assert long < 4.1 * short and long < 4096 * 4096


def test_both_passes_run_a_small_state_forward_once():
    def loss(x, w):
        def step(h, v):
            return (topi.tanh(h @ w + v),) * 2

        return (topi.recur(step, x[:, 0], x, axis=1, loop_ndim=2)[1] ** 2).sum()

    x, w = np.random.default_rng(0).random((2, 9, 16)), np.eye(16)
    both_passes = opdef.jit(opdef.value_and_grad(loss, (0, 1)))
    same(both_passes(x, w, target="generic")[0], opdef.jit(loss)(x, w, target="generic"), 1e-12)
    assert str(both_passes.explain()).count("core loop") == 2
