"""The users' operators in random graphs that have products, control or a matrix state."""

import random
from collections.abc import Sequence

import numpy as np
from random_operators import Loop

import opdef
import topi

# Name -> the reduction and the term of a product, by their names in NumPy and in topi.
SEMIRINGS = {"plain": ("sum", "multiply"), "tropical": ("min", "add"), "gaps": ("max", "subtract")}


def _product(attrs, a, b):
    total, term = (getattr(np, name) for name in SEMIRINGS[attrs.body])
    return total(term(a[:, None], b), -1).astype(a.dtype)


@opdef.define(attrs=Loop, reference=_product)
def any_product(attrs, a, b):
    total, term = (getattr(topi, name) for name in SEMIRINGS[attrs.body])
    k = topi.reduce_axis(a.shape[1])
    found = topi.compute(
        (a.shape[0], b.shape[0]), lambda i, j: total(term(a[i, k], b[j, k]), axis=k)
    )
    return found.astype(a.dtype)


def _cosines(x, counts):
    for k in range(counts.max(initial=0)):
        x = np.where(k < counts, np.cos(x), x)
    return x


@opdef.define(reference=_cosines)
def any_cosines(x, counts):
    """The cosine of each element, taken `counts` times."""
    counts = topi.broadcast_to(counts, x.shape)

    def element(*at):
        def goes_on(state):
            return state[0] < counts[at]

        def body(state):
            return state[0] + 1, topi.cos(state[1])

        return topi.while_loop(goes_on, body, (0, x[at]), max_steps=20)[1]

    return topi.compute(x.shape, element)


def _halving(x, count):
    for _ in range(count):
        x = 0.5 * np.flip(x) + np.tanh(x.sum() * 0.01)
    return x


@opdef.define(reference=_halving)
def any_halving(x, count):
    """A loop over a whole tensor."""

    def body(state):
        return state[0] + 1, 0.5 * topi.flip(state[1]) + topi.tanh(state[1].sum() * 0.01)

    return topi.while_loop(lambda state: state[0] < count, body, (0, x), max_steps=20)[1]


def _branched(x, picks):
    return np.where(picks > 0, np.tanh(np.exp(np.sin(x))), x * 0.5)


@opdef.define(reference=_branched)
def any_branch(x, picks):
    branches = lambda v: topi.tanh(topi.exp(topi.sin(v))), lambda v: v * 0.5
    if not picks.ndim:
        return topi.cond(picks > 0, *branches, x)
    picks = topi.broadcast_to(picks, x.shape)
    return topi.compute(x.shape, lambda *at: topi.cond(picks[at] > 0, *branches, x[at]))


def _ragged(x, starts, counts):
    return np.array([x[a : a + n].sum(0) for a, n in zip(starts, counts)]).reshape(x.shape)


@opdef.define(reference=_ragged)
def ragged_sums(x, starts, counts):
    """Row i is the sum of up to `counts[i]` rows of `x`, from `starts[i]`."""

    def element(i, *rest):
        k = topi.reduce_axis((starts[i], topi.minimum(starts[i] + counts[i], x.shape[0])))
        return topi.sum(x[k, *rest], axis=k)

    return topi.compute(x.shape, element)


def _moves(m, seed, state, element):
    """A random step of decays, reads and writes of the matrix `state`."""
    rng, (gate, rows, columns, keys, values) = random.Random(seed), element
    shown = 0 * values
    for move in [*rng.choices(["decay", "read", "write"], k=rng.randint(0, 3)), "write", "read"]:
        if move == "decay":
            state = state * rng.choice([gate, rows[:, None], columns])
        elif move == "read":
            x = rng.choice([keys, rows])
            shown = 0.5 * shown + rng.choice([lambda: x @ state, lambda: state.T @ x])()  # noqa: B023
        else:
            state = 0.9 * state + 0.1 * keys[:, None] * rng.choice([values, values - m.tanh(shown)])
    return state, shown


def _layer(attrs, start, data):
    shown, finals = np.zeros_like(data[-1]), start.copy()
    for b, t in np.ndindex(shown.shape[:2]):
        t = shown.shape[1] - 1 - t if attrs.reverse else t
        finals[b], shown[b, t] = _moves(np, attrs.body, finals[b], [x[b, t] for x in data])
    return finals, shown


@opdef.define(attrs=Loop, reference=_layer)
def any_layer(attrs, start, data: Sequence):
    def step(state, element):
        return _moves(topi, attrs.body, state, element)

    return topi.recur(step, start, data, 1, attrs.reverse, loop_ndim=2)
