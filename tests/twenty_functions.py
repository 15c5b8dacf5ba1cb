"""Twenty small functions of the kind that NumPy's tutorials teach. None knows of opdef."""

import numpy as np


def softmax(scores):
    weights = np.exp(scores - np.max(scores, axis=-1, keepdims=True))
    return weights / np.sum(weights, axis=-1, keepdims=True)


def standardize(table):
    return (table - table.mean(axis=0)) / table.std(axis=0)


def huber(predicted, actual):
    miss = np.abs(predicted - actual)
    return np.mean(np.where(miss <= 1.0, 0.5 * miss**2, miss - 0.5))


def log_loss(p, labels):
    p = np.clip(p, 1e-12, 1 - 1e-12)
    return -np.sum(labels * np.log(p) + (1 - labels) * np.log(1 - p)) / len(labels)


def pairwise_distances(a, b):
    return np.linalg.norm(a[:, np.newaxis, :] - b[np.newaxis, :, :], axis=2)


def cosine_similarity(u, v):
    return np.dot(u, v) / (np.linalg.norm(u) * np.linalg.norm(v))


def moving_average(x):
    totals = np.cumsum(np.insert(x, 0, 0))
    return (totals[3:] - totals[:-3]) / 3


def max_drawdown(prices):
    peaks = np.maximum.accumulate(prices)
    return ((peaks - prices) / peaks).max()


def ridge(X, y):
    return np.linalg.solve(X.T @ X + 0.1 * np.eye(X.shape[1]), X.T @ y)


def horner(coefficients, x):
    total = np.zeros_like(x)
    for k in range(len(coefficients)):
        total = total * x + coefficients[k]
    return total


def trapezoid(y, x):
    return np.sum(np.diff(x) * (y[1:] + y[:-1]) / 2)


def covariance(samples):
    centred = samples - np.mean(samples, axis=0)
    return centred.T.dot(centred) / (samples.shape[0] - 1)


def nearest_centre(points, centres):
    return ((points[:, None] - centres) ** 2).sum(axis=2).argmin(axis=1)


def life_step(board):
    near = sum(np.roll(np.roll(board, i, 0), j, 1) for i in (-1, 0, 1) for j in (-1, 0, 1)) - board
    return ((near == 3) | ((board == 1) & (near == 2))).astype(int)


def heat_step(u):
    new = u.copy()
    new[1:-1] = u[1:-1] + 0.25 * (u[2:] - 2 * u[1:-1] + u[:-2])
    return new


def gini(incomes):
    ordered = np.sort(incomes.ravel())
    n = ordered.size
    ranks = np.arange(1, n + 1)
    return np.sum((2 * ranks - n - 1) * ordered) / (n * np.sum(ordered))


def causal_attention(q, k, v):
    scores = q @ k.swapaxes(-1, -2) / np.sqrt(q.shape[-1])
    mask = np.tril(np.ones((q.shape[0], q.shape[0]), dtype=bool))
    return softmax(np.where(mask, scores, -np.inf)) @ v


def entropy(counts):
    p = counts / counts.sum()
    p = p[p > 0]
    return -np.sum(p * np.log2(p))


def with_bias_column(X):
    return np.hstack([np.ones((X.shape[0], 1)), X])


def power_spectrum(signal):
    return np.abs(np.fft.rfft(signal - signal.mean())) ** 2


def _arguments():
    rng = np.random.default_rng(0)
    normal, uniform = rng.standard_normal, rng.random
    return {
        softmax: [normal((3, 5))],
        standardize: [normal((6, 3))],
        huber: [2 * normal(9), normal(9)],
        log_loss: [uniform(8), rng.integers(0, 2, 8)],
        pairwise_distances: [normal((4, 3)), normal((5, 3))],
        cosine_similarity: [normal(6), normal(6)],
        moving_average: [normal(9)],
        max_drawdown: [1 + uniform(12)],
        ridge: [normal((8, 3)), normal(8)],
        horner: [normal(4), normal(7)],
        trapezoid: [normal(7), np.sort(uniform(7))],
        covariance: [normal((7, 3))],
        nearest_centre: [normal((9, 2)), normal((3, 2))],
        life_step: [rng.integers(0, 2, (5, 6))],
        heat_step: [normal(8)],
        gini: [uniform((3, 4))],
        causal_attention: [normal((4, 3)), normal((4, 3)), normal((4, 2))],
        entropy: [np.array([3, 0, 5, 1, 0])],
        with_bias_column: [normal((4, 2))],
        power_spectrum: [normal(8)],
    }


ARGUMENTS = _arguments()
