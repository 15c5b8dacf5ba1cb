"""A linear recurrent unit (LRU) in JAX, whose state is complex. The recurrence is one operator."""

import jax
import jax.numpy as jnp

import opdef


@opdef.to_jax
def lru_states(nu, theta, driven):
    """h[t] = rate * h[t-1] + gain * driven[t] along axis 0, with a complex rate per state."""
    rate = opdef.exp(-opdef.exp(nu) + 1j * opdef.exp(theta))
    gain = opdef.sqrt(1 - abs(rate) ** 2)
    return opdef.linear_recurrence(rate, gain * driven, axis=0)


def lru_states_jax(nu, theta, driven):
    """The same in plain JAX."""

    def compose(early, late):
        return early[0] * late[0], late[0] * early[1] + late[1]

    rate = jnp.exp(-jnp.exp(nu) + 1j * jnp.exp(theta))
    gain = jnp.sqrt(1 - abs(rate) ** 2)
    rates = jnp.broadcast_to(rate, driven.shape)
    return jax.lax.associative_scan(compose, (rates, gain * driven))[1]


def lru(weights, x, states=lru_states):
    """The layer, from (length, inputs) to (length, outputs). `jax.vmap` gives it a batch."""
    driven = x @ (weights["B"][0] + 1j * weights["B"][1])
    h = states(weights["nu"], weights["theta"], driven)
    return h.real @ weights["C"][0] - h.imag @ weights["C"][1]


def random_weights(inputs, hidden, outputs):
    """Rates start on a ring near the unit circle."""
    keys = jax.random.split(jax.random.key(0), 4)
    radius = jax.random.uniform(keys[0], (hidden,), minval=0.7, maxval=0.95)
    return {
        "nu": jnp.log(-jnp.log(radius)),
        "theta": jnp.log(jax.random.uniform(keys[1], (hidden,), minval=0.01, maxval=3.14)),
        "B": jax.random.normal(keys[2], (2, inputs, hidden)) / (2 * inputs) ** 0.5,
        "C": jax.random.normal(keys[3], (2, hidden, outputs)) / hidden,
    }


def loss(weights, x, states=lru_states):
    """How far the layer is from giving its input of four steps before."""
    y = jax.vmap(lambda series: lru(weights, series, states))(x)
    return jnp.mean((y[:, 4:] - x[:, :-4]) ** 2)


def train(steps=200):
    """Learn that delay, and give each step's loss."""

    @jax.jit
    def step(weights, key):
        value, slopes = jax.value_and_grad(loss)(weights, jax.random.normal(key, (8, 64, 1)))
        return jax.tree.map(lambda w, slope: w - 0.03 * slope, weights, slopes), value

    keys = jax.random.split(jax.random.key(1), steps)
    return jax.lax.scan(step, random_weights(1, 32, 1), keys)[1]


if __name__ == "__main__":
    losses = train()
    print(f"The loss fell from {losses[0]:.4f} to {losses[-1]:.4f} in {len(losses)} steps.")
