"""Rainflow counting of load cycles, as in ASTM E1049. The state is a stack, changed in place."""

import numpy as np

import opdef
import topi


@opdef.jit
def rainflow_counts(peaks, width, *, bins=64, depth=1024):
    """How many cycles have a range in each of `bins` bins of `width`. A half cycle counts 0.5.

    `peaks` are the load's turning points. More than `depth` open ones raise `BoundsError`.
    """

    def counted(counts, a, b, cycles):
        return counts.at[topi.cast(topi.abs(a - b) / width, "int64")].add(cycles)

    def step(state, peak):
        stack, *rest = state  # The open peaks are stack[low:top].

        def closes(state):
            low, top, _ = state

            def is_wider():
                return topi.abs(peak - stack[top - 1]) >= topi.abs(stack[top - 1] - stack[top - 2])

            return topi.cond(top - low >= 2, is_wider, lambda: False)

        def close(state):
            low, top, counts = state
            half = top - low == 2
            counts = counted(counts, stack[top - 1], stack[top - 2], topi.where(half, 0.5, 1.0))
            return low + half, topi.where(half, top, top - 2), counts

        low, top, counts = topi.while_loop(closes, close, tuple(rest))
        return (stack.at[top].set(peak), low, top + 1, counts), None

    start = topi.full((depth,), 0, peaks.dtype), 0, 0, topi.full((bins,), 0, "float64")
    (stack, low, top, counts), _ = topi.recur(step, start, peaks, loop_ndim=1)

    def leftover(state):
        k, counts = state
        return k + 1, counted(counts, stack[k], stack[k + 1], 0.5)

    return topi.while_loop(lambda state: state[0] + 1 < top, leftover, (low, counts))[1]


def turning_points(count):
    """A random load's peaks and valleys, which alternate, with ranges under 16."""
    sizes = np.random.default_rng(0).standard_normal(count, "float32")
    return np.abs(sizes).clip(0.01, 7) * np.resize(np.float32([1, -1]), count)


if __name__ == "__main__":
    print(f"Cycles by range: {rainflow_counts(turning_points(10_000), 2.0, bins=8)}")
