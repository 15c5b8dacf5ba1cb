"""Generalised advantage estimation over rollouts in which episodes end."""

import numpy as np

import opdef
import topi


@opdef.define
def advantages(rewards, values, ends, gamma, lam):
    """The advantage of each step, with time along axis 0.

    `values` has one more step than `rewards`: the estimate for the state that the rollout stops in.
    `ends` is true where an episode ended with that step. `gamma` and `lam` are inputs and not
    attrs, so new values of them compile nothing.
    """
    discount = topi.where(ends, 0, topi.cast(gamma, rewards.dtype))
    errors = rewards + discount * values[1:] - values[:-1]
    return opdef.linear_recurrence(discount * lam, errors, axis=0, reverse=True)


def rollout(steps, environments):
    """Random rewards, values and episode ends."""
    rng = np.random.default_rng(0)
    rewards = rng.standard_normal((steps, environments), "float32")
    values = rng.standard_normal((steps + 1, environments), "float32")
    return rewards, values, rng.random((steps, environments)) < 0.01


if __name__ == "__main__":
    batch = rollout(2048, 64)
    for gamma in (0.9, 0.99, 0.999):
        spread = advantages(*batch, gamma, 0.95).std()
        print(f"gamma {gamma:<5}: deviation {spread:.3f}, kernels compiled {opdef.compile_count()}")
