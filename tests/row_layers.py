"""Layers over the rows of a matrix, and their data, for the tests of row fusion."""

import numpy as np

import opdef


def mean(x, axis=-1):
    return opdef.mean(x, axis, keepdims=True)


def layer_norm(x, w):
    centred = x - mean(x)
    return centred * opdef.rsqrt(mean(centred * centred) + 1e-5) * w


def cross_entropy(x, labels):
    return -opdef.take_along_axis(opdef.log_softmax(x), labels[:, None], 1)[:, 0]


def normal(shape, seed=0, dtype="float32"):
    return np.random.default_rng(seed).standard_normal(shape, "float32").astype(dtype)
