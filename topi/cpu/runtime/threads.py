"""How many threads the llvm target may use. Asking loads no LLVM."""

import ctypes
import os
from collections.abc import Iterator
from pathlib import Path

from topi.errors import ArgumentError

MAX_THREADS = 256


def processors() -> int:
    """The number of processors that this process may run on."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def _words(path: Path) -> list[str]:
    try:
        return path.read_text(errors="replace").split()
    except OSError:
        return []


def quotas(root: Path = Path("/")) -> Iterator[int]:
    """The CPU quota of each Linux control group above this process, rounded up to processors."""
    for line in _words(root / "proc/self/cgroup"):
        controllers, _, name = line.partition(":")[2].partition(":")
        if controllers and "cpu" not in controllers.split(","):
            continue
        # Version 2 names no controllers. A container may see its own group as the topmost.
        names = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
        group = Path(name.lstrip("/"))
        for level in (group, *group.parents):
            folder = root / "sys/fs/cgroup" / controllers / level
            words = [word for name in names for word in _words(folder / name)]
            if len(words) == 2 and all(word.isdecimal() and int(word) for word in words):
                yield -(-int(words[0]) // int(words[1]))


def _default() -> int:
    if text := os.environ.get("OPDEF_NUM_THREADS", "").strip():
        if not text.isdecimal() or not 1 <= int(text) <= MAX_THREADS:
            raise ArgumentError(f"OPDEF_NUM_THREADS: expected 1 to {MAX_THREADS}, got {text!r}")
        return int(text)
    # OpenMP has a count for each level of nesting. Like its runtimes, ignore what is not one.
    text = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if text.isdecimal() and int(text):
        return min(int(text), MAX_THREADS)
    return min(processors(), *quotas(), MAX_THREADS)


_asked = _default()
# The most threads that a kernel gets. Native code reads it before each one. Threads hand a carry
# from one to the next, so more of them than there are processors would only wait for each other.
limit = ctypes.c_int64(min(_asked, processors()))


def set_limit(n: int) -> bool:
    """Ask for up to `n` threads, and say whether that changed `limit`."""
    global _asked
    if isinstance(n, bool) or not hasattr(n, "__index__") or not 1 <= n <= MAX_THREADS:
        raise ArgumentError(f"set_num_threads: expected an int from 1 to {MAX_THREADS}, got {n!r}")
    _asked = int(n)
    before, limit.value = limit.value, min(_asked, processors())
    return before != limit.value


def get_num_threads() -> int:
    """The most threads that a CPU kernel may use. It uses no more than there are processors."""
    return _asked
