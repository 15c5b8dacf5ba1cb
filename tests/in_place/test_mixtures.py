"""Random programs that mix every way of reusing memory, with inputs that are also `out`."""

import numpy as np
import pytest
from support import junk, same, seeds, to_device

import opdef
import topi


class Plain:
    """What the moves need, on NumPy arrays."""

    concatenate = staticmethod(np.concatenate)

    def cumsum(x, axis):
        return np.cumsum(x, axis, x.dtype)

    def opaque(x):
        return x[::-1] + 1

    def update(x, key, values, how):
        result = x.copy()
        {"set": np.ndarray.__setitem__, "add": np.add.at}[how](result, key, values)
        return result

    def cond(pred, if_true, if_false):
        return if_true() if pred else if_false()

    def while_loop(cond, body, state):
        while cond(state):
            state = body(state)
        return state

    def recur(step, state, data):
        outputs = []
        for x in data:
            state, y = step(state, x)
            outputs.append(y)
        return state, np.stack(outputs)


class Traced:
    """The same on tensors."""

    concatenate, cumsum = topi.concatenate, topi.cumsum
    cond, while_loop = topi.cond, topi.while_loop

    def opaque(x):
        return topi.extern(lambda x, out: np.add(x[::-1], 1, out=out), [x], x.type)

    def update(x, key, values, how):
        return getattr(x.at[key], how)(values)

    def recur(step, state, data):
        return topi.recur(step, state, data, 0, loop_ndim=1)


def joined(m, a, b):
    return m.concatenate([m.cumsum(a[1:], 1), b[:1]])


def extended(m, a, b, i, how):
    longer = m.concatenate([a, b, a])
    return m.update(longer, i[0], longer[-1], how)[1 : a.shape[0] + 1]


# Each makes a square matrix from two others, and from three indices.
MOVES = [
    lambda m, a, b, i, how: m.update(a, i[0], b[i[1]], how),
    lambda m, a, b, i, how: m.update(a, (i, i[::-1]), b[i, 0], how),
    lambda m, a, b, i, how: m.update(a, ..., b, how),
    lambda m, a, b, i, how: m.update(a, np.s_[::-1], b[::-1], how),
    lambda m, a, b, i, how: m.update(a, np.s_[:-1], m.cumsum(b[1:], 0), how),
    lambda m, a, b, i, how: m.update(a, np.s_[:, 1:], b[:, :-1], how),
    lambda m, a, b, i, how: m.update(a.reshape(-1), i, b[0, i], how).reshape(a.shape),
    lambda m, a, b, i, how: joined(m, a, b),
    lambda m, a, b, i, how: m.concatenate([a[:1], b[1:]]),
    lambda m, a, b, i, how: m.concatenate([a[:, 1:], b[:, :1]], 1),
    lambda m, a, b, i, how: m.concatenate([a[:0], b, a[:0]]),
    lambda m, a, b, i, how: m.concatenate([m.update(a[1:], np.s_[:, 0], 7, how), b[-1:]]),
    extended,
    lambda m, a, b, i, how: m.cumsum(a, int(how == "set")),
    lambda m, a, b, i, how: a + a @ b,
    lambda m, a, b, i, how: a - b.max(1)[:, None],
    lambda m, a, b, i, how: a + b,
    lambda m, a, b, i, how: a.T,
    lambda m, a, b, i, how: a[::-1],
    lambda m, a, b, i, how: a,
]


def branched(m, state, i, first, second):
    return m.cond(i[0] < i[1], lambda: first(m, state, i), lambda: second(m, state, i))


def repeated(m, state, i, first, second):
    def body(carried):
        return carried[0] + 1, first(m, carried[1], i)

    return m.while_loop(lambda carried: carried[0] < i[2] % 3, body, (i[0] * 0, state))[1]


def scanned(m, state, i, first, second):
    def step(state, k):
        new = first(m, state, (i + k) % state[0].shape[0])
        return new, second(m, state, i)[0]

    (a, b), outputs = m.recur(step, state, i)
    return a, b + outputs[1]


def closed_over(m, state, i, first, second):
    def step(a, k):
        return first(m, (a, state[1]), i)[0], k

    return m.recur(step, state[0], i)[0], state[1]


def program(rng, depth=0):
    """A random function of two matrices and some indices, which gives two matrices."""

    def part():
        if depth < 2 and rng.random() < 0.3 / (1 + depth):
            form = rng.choice([branched, repeated, scanned, closed_over])
            bodies = program(rng, depth + 1), program(rng, depth + 1)
            return lambda m, a, b, i: form(m, (a, b), i, *bodies)
        if not depth and rng.random() < 0.1:
            return lambda m, a, b, i: [m.opaque(a)]
        move, how = rng.choice(MOVES), rng.choice(["set", "add"])
        return lambda m, a, b, i: [move(m, a, b, i, how)]

    count = rng.integers(1, 5 - depth)
    parts = [(part(), *rng.integers(-min(k + 2, 3), 0, 2)) for k in range(count)]
    results = rng.permutation([-1, rng.integers(-min(count + 2, 4), 0)])

    def run(m, state, i):
        known = [*state]
        for fn, a, b in parts:
            known += fn(m, known[a], known[b], i)
        return tuple(known[k] for k in results)

    return run


@pytest.mark.parametrize("seed", seeds(1, 60))
def test_reused_memory_never_changes_a_result(cpu_target, seed):
    rng = np.random.default_rng(seed + 4)
    step, n = program(rng), rng.choice([1, 2, 3, 5, 19])

    @opdef.jit
    def fn(a, b, i):
        if seed % 2:  # Constant sizes, such as 0 and 1, are lowered in other ways.
            assert [*map(int, a.shape + b.shape + i.shape)] == [n, n, n, n, 3]
        return step(Traced, (a, b), i)

    x, i = rng.integers(-9, 9, (2, n, n)), rng.integers(-n, n, 3)
    calls = [
        lambda a, b, spare: (a, b, (spare, None)),
        lambda a, b, spare: (a, b, (a, b)),
        lambda a, b, spare: (a, b, (b, a)),
        lambda a, b, spare: (a, a, (a, b)),
        lambda a, b, spare: (a, a, (None, a)),
        lambda a, b, spare: (a, b, (a.T, b[::-1])),
        lambda a, b, spare: (a.T, b[::-1], (a, b)),
    ]
    for call in calls if seed % 3 == 2 else calls[:-1]:  # The last needs kernels of its own.
        arrays = x[0].copy(), x[1].copy(), junk((n, n), x.dtype)
        expected = [y.copy() for y in step(Plain, call(*arrays)[:2], i)]
        a, b, out = call(*to_device(arrays))
        same(fn(a, b, to_device(i), out=out), tuple(expected))
