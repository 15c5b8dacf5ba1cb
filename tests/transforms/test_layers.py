"""The gallery's layers under the transforms of opdef, PyTorch and JAX."""

import numpy as np
import pytest
from support import same

import opdef

torch, jax = pytest.importorskip("torch"), pytest.importorskip("jax")
gated_delta, lru = (pytest.importorskip(f"examples.{name}") for name in ("gated_delta", "lru"))


@pytest.mark.ci
@pytest.mark.slow
def test_per_sample_gradients_of_the_gated_delta_rule():
    """Each sample has its own inputs, and all share the state that they start from."""
    *tensors, state = (x.double() for x in gated_delta.random_inputs(3, 20, 2, 4))
    tensors = [*(x[:, None] for x in tensors), state[:1]]
    arrays, op = [x.numpy() for x in tensors], gated_delta.gated_delta

    def per_sample(library, layer):
        def loss(*inputs):
            final, y = layer(*inputs)
            return (y * y).sum() + final.sum()

        return library.vmap(library.grad(loss, tuple(range(6))), (0, 0, 0, 0, 0, None))

    expected = tuple(
        map(np.asarray, per_sample(torch.func, gated_delta.gated_delta_loop)(*tensors))
    )
    with jax.enable_x64():
        for found in (
            per_sample(opdef, op)(*arrays),
            per_sample(torch.func, opdef.to_torch(op))(*tensors),
            jax.jit(per_sample(jax, opdef.to_jax(op)))(*arrays),
        ):
            same(tuple(map(np.asarray, found)), expected, 1e-10, 1e-12)


@pytest.mark.slow
def test_the_lru_matches_plain_jax():
    weights, x = lru.random_weights(2, 5, 2), jax.random.normal(jax.random.key(0), (3, 12, 2))
    both = jax.jit(jax.value_and_grad(lru.loss), static_argnums=2)
    ours, theirs = (both(weights, x, states) for states in (lru.lru_states, lru.lru_states_jax))
    jax.tree.map(lambda a, b: same(np.asarray(a), b, 1e-4, 1e-5), ours, theirs)


@pytest.mark.slow
def test_the_lru_learns():
    losses = lru.train()
    assert losses[-1] < losses[0] / 20
