"""A compressed sparse row matrix: its row offsets, which are SciPy's `indptr`, and a product."""

import numpy as np

import opdef
import topi


@opdef.define
def csr_offsets(row_lengths):
    """Where each row begins, and last where they all end. In int64, as the total may be large."""
    return topi.cumsum(row_lengths, axis=0, dtype="int64", include_initial=True)


@opdef.define
def csr_matmul(offsets, columns, entries, dense):
    """The sparse matrix times `dense`. Each row sums only its own entries."""

    def element(i, j):
        k = topi.reduce_axis((offsets[i], offsets[i + 1]))
        return topi.sum(entries[k] * dense[columns[k], j], axis=k)

    return topi.compute((offsets.shape[0] - 1, dense.shape[1]), element)


if __name__ == "__main__":
    matrix = np.array([[5, 0, 7], [0, 0, 0], [1, 2, 3]])
    offsets, entries = csr_offsets(np.count_nonzero(matrix, axis=1)), matrix[matrix != 0]
    print(f"offsets {offsets}, row 2 holds {entries[offsets[2] : offsets[3]]}")
    print(csr_matmul(offsets, matrix.nonzero()[1], entries, np.eye(3, dtype=int)))
