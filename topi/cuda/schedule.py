"""The schedule that a strategy may give the cuda target. Importing this loads no CuPy.

A further field needs only a line here. The code generator finds it in `kernel.schedule`.
"""

import attrs

from topi.lowering.schedule import BaseSchedule, option


@attrs.frozen(repr=False, kw_only=True)
class Schedule(BaseSchedule):
    """How the cuda target loops over a kernel. It chooses whatever is left as None.

    Args:
        algorithm: For a loop "serial", "scan" or "reduce", and for one with a matrix state
            "sequential" or "chunked".
        tile: The steps of a chunk.
        threads: The threads of a block.
        items_per_thread: The consecutive elements that a thread takes in "serial" and "scan".
        compensated: Whether a float32 sum carries a pair of float32 values, and no float64. By
            default it does on a GPU whose float64 is slow.
    """

    kind = "cuda"
    algorithm: str | None = option(("serial", "scan", "reduce", "sequential", "chunked"))
    tile: int | None = option((4, 8, 16, 32, 64, 128))
    threads: int | None = option((64, 128, 256))
    items_per_thread: int | None = option((8, 16, 32))
    compensated: bool | None = option((False, True))
