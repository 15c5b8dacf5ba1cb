"""Dynamic time warping, as one operator: a recurrence over rows, whose step is another."""

import numpy as np

import opdef
import topi


@opdef.define
def dtw(a, b):
    """The least sum of squared differences over all warpings of a, (B, N), onto b, (B, M)."""
    far = topi.cast(np.inf, a.dtype)

    def cell(left, x):
        cost, above = x
        total = cost + topi.minimum(above, left)
        return total, total

    def row(previous, x):
        value, b = x
        above = topi.minimum(previous[1:], previous[:-1])
        _, totals = topi.recur(cell, far, ((value - b) ** 2, above))
        return opdef.pad(totals, (1, 0), constant_values=np.inf), None

    edge = topi.compute((1, b.shape[1] + 1), lambda _, j: topi.where(j == 0, 0, far))
    return topi.recur(row, edge, (a, b[:, None]), axis=1, loop_ndim=2)[0][:, -1]


if __name__ == "__main__":
    time = np.linspace(0, 1, 200)
    wave, others = np.sin(9 * time), np.sin([9 * time**2, 18 * time])
    print("To a warped wave: {:.2f}. To a faster one: {:.2f}.".format(*dtw(wave[None], others)))
