"""A Kalman filter over many series, and the gradient of its likelihood."""

import numpy as np

import opdef
import topi


@opdef.define
def kalman(readings, F, Q, H, noise, mean, cov):
    """The filtered means, (B, T, N), and the log likelihood of each series.

    x[t + 1] = F x[t] + N(0, Q), and readings[t] = H x[t] + N(0, diag(noise)). `readings` is
    (B, T, sensors), and x[0] has the `mean` (B, N) and the `cov` (B, N, N). The sensors are
    independent, so a loop within the step takes them one at a time, and inverts no matrix.
    """

    def sense(belief, sensor):
        (mean, cov), (reading, h, noise) = belief, sensor
        spread = cov @ h
        error, variance = reading - h @ mean, h @ spread + noise
        gain = spread / variance
        surprise = topi.log(2 * np.pi * variance) + error * error / variance
        return (mean + gain * error, cov - gain[:, None] * spread), surprise

    def step(belief, reading):
        (mean, cov), surprise = topi.recur(sense, belief, (reading, H, noise), loop_ndim=1)
        return (F @ mean, F @ cov @ F.T + Q), (mean, surprise.sum())

    _, (means, surprise) = topi.recur(step, (mean, cov), readings, axis=1, loop_ndim=2)
    return means, -0.5 * surprise.sum(axis=1)


def tracks(batch, steps, dtype="float32"):
    """The arguments of `kalman` for points that drift over a plane, whose positions are read."""
    rng = np.random.default_rng(0)
    speeds = np.cumsum(0.1 * rng.standard_normal((batch, steps, 2)), 1)
    readings = np.cumsum(speeds, 1) + rng.standard_normal((batch, steps, 2))
    model = np.eye(4) + np.eye(4, k=2), 0.01 * np.eye(4), np.eye(2, 4), np.ones(2)
    belief = np.zeros((batch, 4)), np.tile(np.eye(4), (batch, 1, 1))
    return tuple(x.astype(dtype) for x in (readings, *model, *belief))


if __name__ == "__main__":
    readings, F, Q, H, noise, mean, cov = tracks(16, 200)

    @opdef.jit
    @opdef.grad
    def slope(log_noise):
        return kalman(readings, F, Q, H, topi.exp(log_noise), mean, cov)[1].mean()

    log_noise = np.log(4 * noise)
    for _ in range(30):
        log_noise += slope(log_noise) / 200
    print("The sensors' variances, fitted from 4 (they are 1):", np.exp(log_noise).round(2))
