"""The Kalman filter of the textbooks, in NumPy's own functions, with `solve` in its step."""

from typing import NamedTuple

import numpy as np

import opdef
import topi


class Belief(NamedTuple):
    mean: np.ndarray
    cov: np.ndarray


def step(model, belief, reading):
    """Take in one reading, then predict the next state. This runs on plain arrays too."""
    F, Q, H, R = model["F"], model["Q"], model["H"], model["R"]
    gain = np.linalg.solve(H @ belief.cov @ H.T + R, H @ belief.cov).T
    mean = belief.mean + np.dot(gain, reading - H @ belief.mean)
    cov = belief.cov - gain @ H @ belief.cov
    return Belief(F @ mean, F @ cov @ F.T + Q), mean


@opdef.jit
def filtered(model, start, readings):
    """The filtered means, (B, T, N), of `readings`, (B, T, sensors), whose noise is correlated."""
    return topi.recur(lambda *args: step(model, *args), start, readings, axis=1, loop_ndim=2)[1]


def tracks(batch, steps):
    """The arguments of `filtered` for points that drift over a plane, and their true positions."""
    rng = np.random.default_rng(0)
    R = np.array([[1.0, 0.6], [0.6, 2.0]])
    places = np.cumsum(np.cumsum(0.1 * rng.standard_normal((batch, steps, 2)), 1), 1)
    readings = places + rng.multivariate_normal([0, 0], R, (batch, steps))
    model = {"F": np.eye(4) + np.eye(4, k=2), "Q": 0.01 * np.eye(4), "H": np.eye(2, 4), "R": R}
    start = Belief(np.zeros((batch, 4)), np.tile(np.eye(4), (batch, 1, 1)))
    return (model, start, readings), places


if __name__ == "__main__":
    arguments, places = tracks(16, 200)
    for name, guess in (("readings", arguments[2]), ("filter", filtered(*arguments)[..., :2])):
        print(f"The error of the {name}: {np.sqrt(np.mean((guess - places) ** 2)):.2f}")
