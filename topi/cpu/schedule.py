"""The schedule that a strategy may give the llvm target. Importing this loads no LLVM."""

import attrs

from topi.cpu.runtime.threads import MAX_THREADS
from topi.lowering.schedule import BaseSchedule, option

LOOP_ALGORITHMS = ("sequential", "prefix", "tiled", "tree")
MAP_ALGORITHMS = ("rows", "columns", "squares")
BLOCK_COLUMNS = (32, 64, 128, 256, 512, 1024)


@attrs.frozen(repr=False, kw_only=True)
class Schedule(BaseSchedule):
    """How the llvm target loops over a kernel. It chooses whatever is left as None.

    Args:
        algorithm: For a loop "sequential", "prefix", "tiled" or "tree", and for one with a matrix
            state "sequential" or "chunked". For a map "rows", "columns" or "squares".
        lanes: The elements of a vector.
        tile: The steps of a loop that "tiled", "tree" and "chunked" take as one.
        threads: How many threads share the work, if there are that many and it can be so divided.
        tile_rows: For a product, the rows of totals that stay in registers together.
        tile_vectors: For a product, the vectors in each of those rows.
        block_columns: For a product, the columns that are packed together.
    """

    kind = "cpu"
    algorithm: str | None = option((*LOOP_ALGORITHMS, "chunked", *MAP_ALGORITHMS))
    lanes: int | None = option((4, 8, 16, 32))
    tile: int | None = option((1 << k for k in range(2, 21)), "a power of two from 4 to 2**20")
    threads: int | None = option(range(1, MAX_THREADS + 1), f"an int from 1 to {MAX_THREADS}")
    tile_rows: int | None = option((1, 2, 3, 4, 6, 8, 12))
    tile_vectors: int | None = option((1, 2, 3, 4))
    block_columns: int | None = option(BLOCK_COLUMNS)

    @property
    def suits_products(self) -> bool:
        return not (self.algorithm or self.lanes or self.tile)
