"""One serving step of the gated delta rule: new tokens of several sequences, packed end to end."""

import numpy as np

import opdef
import topi


@opdef.define
def decode(pool, slots, sequence, q, k, v, gate, beta):
    """Advance the states `pool[slots]` by their tokens. Give the new pool, and each token's output.

    pool: (slots, H, K, V); q, k: (T, H, K); v: (T, H, V); gate, beta: (T, H). `sequence` has each
    token's position in `slots`, so a long prompt and single tokens can share one call.
    """

    def step(S, x):
        q, k, v, gate, beta = x
        S = gate * S
        S = S + k[:, None] * (beta * (v - k @ S))
        return S, q @ S

    keys = {"by": sequence[:, None], "num_groups": slots.shape[0]}
    final, y = topi.recur(step, pool[slots], (q, k, v, gate, beta), axis=0, loop_ndim=2, **keys)
    return pool.at[slots].set(final), y


def requests(lengths, slots=16, heads=2, size=8):
    """Random inputs of `decode`, for sequences with these numbers of new tokens."""
    rng, tokens = np.random.default_rng(0), sum(lengths)
    pool = rng.standard_normal((slots, heads, size, size), "float32")
    q, k, v = rng.standard_normal((3, tokens, heads, size), "float32") / np.float32(size**0.5)
    sequence = np.repeat(np.arange(len(lengths)), lengths)
    gates = rng.random((2, tokens, heads), "float32")
    return pool, rng.permutation(slots)[: len(lengths)], sequence, q, k, v, *gates


if __name__ == "__main__":
    pool, slots, *tokens = requests([1, 12, 0, 1])
    before = pool.copy()
    decode(pool, slots, *tokens, out=(pool, np.empty_like(tokens[3])))
    print(f"{(pool != before).any((1, 2, 3)).sum()} of {len(pool)} states changed in place")
