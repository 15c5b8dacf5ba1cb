"""Chunks of sequences that are packed with `by=`, each with a first and a final state."""

import numpy as np
import pytest
import torch
from support import run

import opdef
import topi
from examples import linear_layers as layers

KEYS = {
    "in order": np.repeat([[0, 1, 3], [0, 2, 3]], [5, 64, 31], 1),
    "shuffled": np.random.default_rng(0).integers(-1, 3, (2, 100)),
}


def gradients(step, keys, arrays, cotangents, **options):
    """The gradients by the first states and the data, and what `explain` says."""

    def layer(S, *data):
        by = keys[:, :, None]
        final, y = topi.recur(lambda S, x: step(S, *x), S, data, 1, loop_ndim=3, by=by, **options)
        return (y,) if final is None else (y, final)

    backward = opdef.jit(lambda gs, *xs: opdef.vjp(layer, *xs)[1](tuple(gs)))
    given = [x.numpy() for x in (*cotangents, *arrays)]
    count = len(cotangents)
    flat = opdef.jit(lambda *xs: backward(xs[:count], *xs[count:]))
    return run(flat, *given), flat.explain()


def expected(step, keys, arrays, cotangents, reverse=False):
    """The same from a plain loop over each sequence."""
    S, *data = leaves = [x.double().requires_grad_() for x in arrays]
    loss, (dy, *dfinal) = 0, cotangents
    for b, row in enumerate(keys):
        for key in range(S.shape[1]) if dfinal else np.unique(row):
            at = np.flatnonzero(row == key)[:: -1 if reverse else 1].tolist()
            state = S[[b], key] if dfinal else S[[b]]
            if at:
                y, state = layers.plain_loop(step, state, *(x[[b]][:, at] for x in data))
                loss = loss + (y * dy[b, at]).sum()
            loss = loss + sum((state * g[b, key]).sum() for g in dfinal)
    return [g.numpy() for g in torch.autograd.grad(loss, leaves)]


def case(step, groups=None):
    """The inputs of `step`, and cotangents for its outputs and for any final states."""
    S, *data = layers.random_inputs(step, 2, 100, 2, 32)
    S = torch.randn(2, groups, 2, 32, 32) if groups else S
    return [S, *data], [torch.randn(2, 100, 2, 32), *[torch.randn_like(S)] * bool(groups)]


def close(found, wanted):
    for got, want in zip(found, wanted, strict=True):
        np.testing.assert_allclose(got, want, 0, 2e-5 * np.abs(want).max(), equal_nan=False)


@pytest.mark.sweep(6)
@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("groups", [None, 4])
@pytest.mark.parametrize("layout", KEYS)
@pytest.mark.parametrize("step", [layers.gated_delta, layers.mamba2, layers.rwkv7])
def test_each_sequence_has_its_own_states(step, layout, groups, reverse):
    given = step, KEYS[layout], *case(step, groups)
    found, text = gradients(*given, num_groups=groups, reverse=reverse)
    assert "in chunks of" in text and "step by step" not in text
    close(found, expected(*given, reverse))


@pytest.mark.sweep(2)
@pytest.mark.parametrize("groups", [None, 3])
def test_a_schedule_takes_the_forward_pass_in_chunks(groups):
    def compute(S, q, k, v, gate, beta):
        options = {"loop_ndim": 3, "by": KEYS["shuffled"][:, :, None], "num_groups": groups}
        data = q, k, v, gate, beta
        final, y = topi.recur(lambda S, x: layers.gated_delta(S, *x), S, data, 1, **options)
        return (y,) if final is None else (y, final)

    op, arrays = opdef.define(compute), [x.numpy() for x in case(layers.gated_delta, groups)[0]]

    @op.register_strategy("cpu")
    def _(attrs, inputs, out_type, target):
        strategy = opdef.OpStrategy()
        strategy.add_implementation(compute, schedule=topi.cpu.Schedule(algorithm="chunked"))
        return strategy

    chunked = opdef.jit(lambda *xs: op(*xs))
    close(chunked(*arrays), opdef.jit(compute)(*arrays))
    assert "it runs in chunks of" in chunked.explain()


@pytest.mark.sweep(6)
def test_every_target(target):
    given = layers.gla, KEYS["in order"], *case(layers.gla, 4)
    found, text = gradients(*given, num_groups=4)
    assert "in chunks of" in text
    close(found, expected(*given))


@pytest.mark.sweep(2)
@pytest.mark.parametrize("groups", [None, 50])
def test_many_short_sequences_go_step_by_step(groups):
    given = layers.gla, np.arange(200).reshape(2, 100) % 100 // 2, *case(layers.gla, groups)
    found, text = gradients(*given, num_groups=groups)
    assert "step by step" in text
    close(found, expected(*given))


@pytest.mark.sweep(1)
@pytest.mark.parametrize("spoiled", [1, -1])
def test_a_nan_reaches_no_other_sequence(spoiled):
    keys, (arrays, cotangents) = KEYS["shuffled"], case(layers.gated_delta, 3)
    wanted = expected(layers.gated_delta, keys, arrays, cotangents)
    for x in arrays[1:]:
        x[keys == spoiled] = torch.nan
    found = gradients(layers.gated_delta, keys, arrays, cotangents, num_groups=3)[0]
    close([g[keys != spoiled] for g in found[1:]], [g[keys != spoiled] for g in wanted[1:]])
    close([found[0][:, ::2]], [wanted[0][:, ::2]])
