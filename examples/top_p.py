"""Top-p (nucleus) filtering of a language model's logits."""

import attrs
import numpy as np

import opdef
import topi


@attrs.frozen
class TopP:
    k: int | None = opdef.attr(None, doc="Keep this many tokens at most, and sort no others.")


def sort_rows(x, out):
    """NumPy's sort, or CuPy's on a GPU. For whole rows it is faster than `topk`."""
    out[...] = x
    out.sort(axis=-1)


@opdef.define(attrs=TopP)
def top_p(attrs, logits, p):
    """Keep the fewest likeliest tokens whose probabilities reach p, and set the others to -inf.

    The likeliest token always stays, and so does any that ties with one that stays.
    """
    if attrs.k is None:
        ranked = topi.extern(sort_rows, [logits], logits.type)[..., ::-1]
    else:
        ranked, _ = topi.topk(logits, logits[..., : attrs.k].shape[-1])
    best, count = ranked[..., 0, None], ranked.shape[-1]
    total = topi.sum(topi.exp(topi.cast(logits - best, "float32")), -1, "float64", keepdims=True)
    running = topi.cumsum(topi.exp(topi.cast(ranked - best, "float32")), -1, "float64")
    last = topi.where(p < 1, topi.searchsorted(running, p * total), count)
    cutoff = opdef.take_along_axis(ranked, topi.minimum(last, count - 1))
    return topi.where(logits >= cutoff, logits, -np.inf)


if __name__ == "__main__":
    logits = 4 * np.random.default_rng(0).standard_normal((4, 50257), "float32")
    for p in (0.5, 0.9, 0.99):
        print(f"p = {p}: tokens kept in each row {np.isfinite(top_p(logits, p)).sum(1)}")
