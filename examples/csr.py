"""The row offsets of a compressed sparse row matrix: SciPy's `indptr`."""

import numpy as np

import opdef
import topi


@opdef.define
def csr_offsets(row_lengths):
    """Where each row begins, and last where they all end. In int64, as the total may be large."""
    return topi.cumsum(row_lengths, axis=0, dtype="int64", include_initial=True)


if __name__ == "__main__":
    matrix = np.array([[5, 0, 7], [0, 0, 0], [1, 2, 3]])
    offsets, entries = csr_offsets(np.count_nonzero(matrix, axis=1)), matrix[matrix != 0]
    print(f"offsets {offsets}, row 2 holds {entries[offsets[2] : offsets[3]]}")
