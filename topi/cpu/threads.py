"""How many threads the llvm target may use. Asking loads no LLVM."""

import ctypes
import os

from topi.errors import ArgumentError

MAX_THREADS = 256


def _default() -> int:
    text = os.environ.get("OPDEF_NUM_THREADS", "").strip()
    if not text:
        usable = (
            len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        )
        return min(usable or 1, MAX_THREADS)
    if not text.isdecimal() or not 1 <= int(text) <= MAX_THREADS:
        raise ArgumentError(f"OPDEF_NUM_THREADS: expected 1 to {MAX_THREADS}, got {text!r}")
    return int(text)


# Native code reads this before each kernel.
limit = ctypes.c_int64(_default())


def set_limit(n: int) -> bool:
    """Set the limit, and say whether that changed it."""
    if isinstance(n, bool) or not hasattr(n, "__index__") or not 1 <= n <= MAX_THREADS:
        raise ArgumentError(f"set_num_threads: expected an int from 1 to {MAX_THREADS}, got {n!r}")
    before, limit.value = limit.value, int(n)
    return before != n


def get_num_threads() -> int:
    """The most threads that a CPU kernel may use."""
    return limit.value
