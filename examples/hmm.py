"""A hidden Markov model: the forward algorithm, and Viterbi's most likely path.

All are log probabilities. emit: (B, T, S); trans: (S, S), from row to column; start: (B, S).
"""

import numpy as np

import opdef
import topi


@opdef.define
def hmm_likelihood(emit, trans, start):
    """The log likelihood of each series."""

    def step(alpha, e):
        return opdef.logsumexp(alpha[:, None] + trans, axis=0) + e, None

    alpha, _ = topi.recur(step, start + emit[:, 0], emit[:, 1:], axis=1, loop_ndim=2)
    return opdef.logsumexp(alpha, axis=1)


@opdef.define
def viterbi(emit, trans, start):
    """The log probability of each series' most likely path, and that path."""

    def forward(best, e):
        return (best[:, None] + trans).max(axis=0) + e, best

    def back(state, best):
        state = opdef.argmax(best + trans[:, state])
        return state, state

    best, earlier = topi.recur(forward, start + emit[:, 0], emit[:, 1:], axis=1, loop_ndim=2)
    last = opdef.argmax(best, axis=1)
    _, path = topi.recur(back, last, earlier, axis=1, reverse=True, loop_ndim=2)
    return best.max(axis=1), topi.concatenate([path, last[:, None]], axis=1)


def random_model(batch, steps, states, dtype="float32"):
    """emit, trans and start."""
    rng = np.random.default_rng(0)
    shapes = (batch, steps, states), (states, states), (batch, states)
    return tuple(opdef.log_softmax(2 * rng.standard_normal(shape, dtype)) for shape in shapes)


if __name__ == "__main__":
    model = random_model(2, 12, 4)
    print("Log likelihoods:", hmm_likelihood(*model))
    print("Most likely paths:", *viterbi(*model)[1], sep="\n")
