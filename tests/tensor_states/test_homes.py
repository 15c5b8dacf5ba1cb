"""What a loop emits and a view then rearranges is written in place, and equals NumPy's view."""

import random

import numpy as np
import pytest
from support import same, seeds

import opdef
import topi


def emitted(xs, xp, reverse=False, **options):
    """A decaying sum of the matrices `xs`, which have the axes (series, steps, rows, columns)."""
    if xp is topi:
        start = topi.zeros_like(xs[:, 0])
        return topi.recur(
            lambda S, x: (0.5 * S + x,) * 2, start, xs, 1, reverse, loop_ndim=2, **options
        )[1]
    ys, state = np.empty_like(xs), 0
    for t in range(xs.shape[1])[:: -1 if reverse else 1]:
        ys[:, t] = state = 0.5 * state + xs[:, t]
    return ys


VIEWS = [
    lambda y: y.swapaxes(0, 1),
    lambda y: y.swapaxes(0, -2),
    lambda y: y.swapaxes(-1, -2),
    lambda y: y[::-1],
    lambda y: y[:, ::-1],
    lambda y: y[..., ::-1],
    lambda y: y[1:],
    lambda y: y[:, :-1],
    lambda y: y[..., 1:-1],
    lambda y: y[:, ::2],
    lambda y: y[:, None],
    lambda y: y[..., -1:, :],
    lambda y: y.reshape(y.shape[0] * y.shape[1], 1, *y.shape[2:]),
    lambda y: y.reshape(*y.shape[:-2], 1, y.shape[-2] * y.shape[-1]),
]


@pytest.mark.parametrize("seed", seeds(8, 150))
def test_random_views(seed, cpu_target):
    rng = random.Random(seed)
    views, reverse = rng.choices(VIEWS, k=rng.randint(1, 3)), rng.random() < 0.3
    also_whole = rng.random() < 0.2

    def viewed(xs, xp):
        y = whole = emitted(xs, xp, reverse)
        for view in views:
            y = view(y)
        return (y, whole + 1) if also_whole else y

    jitted = opdef.jit(lambda xs: viewed(xs, topi))
    for shape in ((4, 5, 6, 37), (20, 4, 2, 3), (2, 3, 4, 16)):
        xs = np.random.default_rng(seed).standard_normal(shape)
        same(jitted(xs), viewed(xs, np), 1e-12, 1e-12)


def test_steps_that_are_skipped_or_cropped_write_nothing_else(cpu_target):
    xs, lengths = np.random.default_rng(0).standard_normal((3, 6, 2, 20)), np.array([6, 0, 3])
    cropped = opdef.jit(lambda xs, n: emitted(xs, topi, length=n).swapaxes(1, 2)[:, :, 1:-1])
    expected = emitted(xs, np) * (np.arange(6) < lengths[:, None])[..., None, None]
    memory = np.full((3, 3, 2, 4, 20), np.nan)
    cropped(xs, lengths, out=memory[1])
    same(memory[1], expected.swapaxes(1, 2)[:, :, 1:-1], 1e-12, 1e-12)
    assert np.isnan(memory[::2]).all() and cropped.arena_bytes < xs.nbytes // 2


def test_the_result_may_overwrite_the_input():
    xs = np.random.default_rng(0).standard_normal((4, 4, 2, 20))
    expected = emitted(xs, np).swapaxes(0, 1)
    opdef.jit(lambda xs: emitted(xs, topi).swapaxes(0, 1))(xs, out=xs)
    same(xs, expected, 1e-12, 1e-12)
