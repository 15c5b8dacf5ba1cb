"""Top-p (nucleus) filtering of a language model's logits."""

import numpy as np

import opdef
import topi


def sort_rows(x, out):
    """NumPy's sort, or CuPy's on a GPU. No positions are needed, and values alone sort faster."""
    out[...] = x
    out.sort(axis=-1)


@opdef.define
def top_p(logits, p):
    """Keep the fewest likeliest tokens whose probabilities reach p, and set the others to -inf.

    The likeliest token always stays, and so does any that ties with one that stays.
    """
    ranked = topi.extern(sort_rows, [logits], opdef.TensorType(logits.shape, logits.dtype))
    best = ranked[..., -1, None]
    weights = topi.exp(topi.cast(ranked - best, "float32"))
    tail, total = topi.cumsum(weights, axis=-1, return_final=True)
    stays = tail > (1 - p) * total[..., None]
    cutoff = topi.min(topi.where(stays, ranked, best), axis=-1, keepdims=True)
    return topi.where(logits >= cutoff, logits, -np.inf)


if __name__ == "__main__":
    logits = 4 * np.random.default_rng(0).standard_normal((4, 50257), "float32")
    for p in (0.5, 0.9, 0.99):
        print(f"p = {p}: tokens kept in each row {np.isfinite(top_p(logits, p)).sum(1)}")
