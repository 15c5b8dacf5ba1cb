"""The schedule that a strategy may give the llvm target. Importing this loads no LLVM."""

import attrs

from topi.cpu.runtime.threads import MAX_THREADS
from topi.lowering.schedule import BaseSchedule, option

LOOP_ALGORITHMS = ("sequential", "prefix", "tiled", "tree")
MAP_ALGORITHMS = ("rows", "columns", "squares")


@attrs.frozen(repr=False, kw_only=True)
class Schedule(BaseSchedule):
    """How the llvm target loops over a kernel. It chooses whatever is left as None.

    Args:
        algorithm: For a loop "sequential", "prefix", "tiled" or "tree". For a map "rows",
            "columns" or "squares".
        lanes: The elements of a vector.
        tile: The steps of a loop that "tiled" and "tree" take as one.
        threads: How many threads share the work, if there are that many and it can be so divided.
    """

    kind = "cpu"
    algorithm: str | None = option(LOOP_ALGORITHMS + MAP_ALGORITHMS)
    lanes: int | None = option((4, 8, 16, 32))
    tile: int | None = option((1 << k for k in range(6, 21)), "a power of two from 64 to 2**20")
    threads: int | None = option(range(1, MAX_THREADS + 1), f"an int from 1 to {MAX_THREADS}")
