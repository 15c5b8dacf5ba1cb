"""Run-length encoding, whose results have a length that depends on the data."""

import opdef
import topi


@opdef.define
def run_lengths(x):
    """The value and the length of each run of equal elements of a vector."""
    begins = topi.compute(x.shape, lambda i: topi.where(i > 0, x[i] != x[i - 1], True))
    values, starts = topi.compact(begins, (x, topi.compute(x.shape, lambda i: i)))

    def length(run):
        return topi.where(run + 1 < starts.size, starts[run + 1], x.size) - starts[run]

    return values, topi.compute(starts.shape, length)


def terrain():
    """Heights round the Jacksboro fault in bands of 100, row by row, from Matplotlib's samples."""
    from matplotlib.cbook import get_sample_data

    return get_sample_data("jacksboro_fault_dem.npz")["elevation"].ravel() // 100


if __name__ == "__main__":
    bands = terrain()
    _, lengths = run_lengths(bands)
    print(f"{bands.size:,} cells in {lengths.size:,} runs, the longest of {lengths.max()}")
