"""The CTC loss for a batch of unequal lengths. Its gradient is derived."""

import numpy as np

import opdef
import topi


@opdef.define
def ctc_loss(log_probs, labels, input_lengths, label_lengths):
    """The loss of each series. log_probs: (B, T, classes); labels: (B, L). Class 0 is the blank."""
    batch, steps, _ = log_probs.shape
    # Labels past a series' length are padding, and may hold anything, such as -100.
    labels = topi.compute(
        labels.shape, lambda b, k: topi.where(k < label_lengths[b], labels[b, k], 0)
    )
    # The labels with a blank on both sides of each. A path may skip one between unequal labels.
    path = opdef.pad(opdef.stack([0 * labels, labels], -1).reshape(batch, -1), ((0, 0), (0, 1)))
    skips = path != opdef.pad(path, ((0, 0), (2, 0)))[:, :-2]
    live = topi.compute((batch, steps), lambda b, t: t < input_lengths[b])
    never = topi.cast(-np.inf, log_probs.dtype)

    def step(alpha, x):
        emit, live, path, skips = x
        before = opdef.pad(alpha, (2, 0), constant_values=-np.inf)
        moves = opdef.stack([alpha, before[1:-1], topi.where(skips, before[:-2], never)])
        return topi.where(live, opdef.logsumexp(moves, axis=0) + emit[path], alpha), None

    start = topi.compute(path.shape, lambda b, s: topi.where(s == 0, 0, never))
    data = log_probs, live, path[:, None], skips[:, None]
    alpha, _ = topi.recur(step, start, data, axis=1, loop_ndim=2)
    counts = topi.cast(label_lengths, "int64")  # Twice a narrow integer might wrap.
    short_of_end = topi.compute(path.shape, lambda b, s: 2 * counts[b] - s)
    return -opdef.logsumexp(topi.where((short_of_end == 0) | (short_of_end == 1), alpha, never), 1)


def random_inputs(batch, steps, classes, labels, dtype="float32"):
    """Log probabilities, labels, and the lengths of both."""
    rng = np.random.default_rng(0)
    log_probs = opdef.log_softmax(
        rng.standard_normal((batch, steps, classes), dtype), target="llvm"
    )
    lengths = (rng.integers(n - n // 8, n + 1, batch) for n in (steps, labels))
    return log_probs, rng.integers(1, classes, (batch, labels)), *lengths


if __name__ == "__main__":
    inputs = random_inputs(4, 100, 20, 12)
    gradient = opdef.grad(lambda *inputs: ctc_loss(*inputs).sum())(*inputs)
    print("Losses:", ctc_loss(*inputs).round(1))
    print("Frames that each series uses:", -gradient.sum((1, 2)).round())
