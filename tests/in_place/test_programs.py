"""Random programs that update tensors and go on reading the old ones, against NumPy."""

import numpy as np
import pytest
from gradients.differences import normal
from support import run, same, seeds, to_device

import opdef
import topi


def updated(x, key, values, method):
    if not isinstance(x, np.ndarray):
        return getattr(x.at[key], method)(values)
    result = x.copy()
    {"set": np.ndarray.__setitem__, "add": np.add.at, "max": np.maximum.at}[method](
        result, key, values
    )
    return result


def looped(step, state, i):
    if not isinstance(state[0], np.ndarray):
        return topi.recur(lambda s, i: (step(s, i), None), state, i, 0, loop_ndim=1)[0]
    for index in i:
        state = step(state, index)
    return state


# Each makes a matrix from two others, and from three indices.
MOVES = [
    lambda a, b, i, how: updated(a, i[0], b[i[1]], how),
    lambda a, b, i, how: updated(a, (i[0], i[1]), b[i[2], i[0], ...] + 1, how),
    lambda a, b, i, how: updated(a, i, b[1:] - a[:-1], how),
    lambda a, b, i, how: updated(a, np.s_[:, i[2]], b[i[0]], how),
    lambda a, b, i, how: updated(a, np.s_[1:], b[:-1], how),
    lambda a, b, i, how: updated(a.reshape(-1), i * 3, b.max(), how).reshape(a.shape),
    lambda a, b, i, how: looped(lambda s, k: (updated(s[0], k, s[0][0] - b[k], how),), (a,), i)[0],
    lambda a, b, i, how: looped(lambda s, k: (s[0][::-1] + b[k],), (a,), i)[0],
    lambda a, b, i, how: a - b[i[0]],
    lambda a, b, i, how: a.T,
]


def program(seed):
    rng = np.random.default_rng(seed)
    moves = [
        (rng.choice(MOVES), *rng.integers(-min(k + 2, 3), 0, 2), rng.choice(["set", "add", "max"]))
        for k in range(rng.integers(2, 6))
    ]
    results = rng.permutation([-1, rng.integers(-4, -1)])

    def step(state, i):
        known = [*state]
        for move, a, b, how in moves:
            known.append(move(known[a], known[b], i, how))
        return tuple(known[k] for k in results)

    return step


@pytest.mark.parametrize("seed", seeds(1, 40))
def test_an_update_never_changes_what_is_still_read(target, seed):
    rng, step, series = np.random.default_rng(seed), program(seed), [1, 2, 19][seed % 3]
    a, b = rng.integers(-9, 9, (2, series, 4, 4), "int32")
    i = rng.integers(-4, 4, (series, 2, 3))

    state = to_device((a[0].copy(), b[0].copy()))
    once = opdef.jit(lambda a, b, i: step((a, b), i))
    same(once(*state, to_device(i[0, 0]), out=state), step((a[0], b[0]), i[0, 0]))

    expected = [looped(step, (a[k], b[k]), i[k]) for k in range(series)]
    fn = opdef.jit(lambda a, b, i: looped(step, (a, b), i))
    same(run(fn, a[0], b[0], i[0]), expected[0])
    state = to_device((a.copy(), b.copy()))
    found = opdef.jit(lambda a, b, i: opdef.vmap(fn)(a, b, i))(*state, to_device(i), out=state)
    same(found, tuple(map(np.stack, zip(*expected))))


@pytest.mark.parametrize("seed", seeds(0, 12))
def test_derivatives_follow_the_updates(seed):
    step, i = program(seed), np.random.default_rng(seed).integers(-4, 4, (2, 3))
    x, tangent, weights = normal(3, 2, 4, 4, seed=seed)

    def loss(x, i):
        a, b = looped(step, (x[0], x[1]), i)
        return (a * weights[0] + b * weights[1]).sum()

    slope = (loss(x + 1e-7 * tangent, i) - loss(x - 1e-7 * tangent, i)) / 2e-7
    forward = opdef.jit(lambda x, t, i: opdef.jvp(lambda x: loss(x, i), (x,), (t,))[1])
    found = forward(x, tangent, i), (opdef.grad(loss)(x, i) * tangent).sum()
    np.testing.assert_allclose(found, slope, 1e-5, 1e-5)
