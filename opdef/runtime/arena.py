"""The arena: one buffer for all intermediate tensors, and the allocator of its offsets."""

import threading
from collections.abc import Hashable
from typing import Any

import numpy as np

from topi.backend import Array, Backend

ALIGNMENT = 64
_SMALL = 1 << 16
_BYTE = np.dtype("uint8")


class Allocator:
    """Hands out offsets in an arena, by first fit. `size` is the most that has been in use."""

    def __init__(self) -> None:
        self.size = 0
        self._live: list[tuple[int, int]] = []  # (start, end), ascending. Copies may share it.

    def take(self, nbytes: int) -> int:
        nbytes = max(-(-nbytes // ALIGNMENT), 1) * ALIGNMENT
        offset = 0
        for start, end in self._live:
            if start - offset >= nbytes:
                break
            offset = end
        self._live = sorted([*self._live, (offset, offset + nbytes)])
        self.size = max(self.size, offset + nbytes)
        return offset

    def release(self, offset: int) -> None:
        self._live = [block for block in self._live if block[0] != offset]


class Workspace(threading.local):
    """One thread's memory for one module: an arena per device, and the `last` plan segment run.

    An arena is removed while it is in use, so a nested call from an `extern` gets its own.
    """

    def __init__(self) -> None:
        self.arenas: dict[Hashable, Array] = {}
        self.last: Any = None


def grown(old: Array | None, size: int, backend: Backend, kept: bool) -> Array:
    """Allocate an aligned arena of at least `size` bytes that begins with the contents of `old`.

    A small arena that is not `kept` between calls may be left unaligned, which is cheaper.
    """
    arena = backend.empty((size + ALIGNMENT,), _BYTE)
    aligns = kept or size > _SMALL or not backend.unaligned
    if aligns and (start := -backend.address(arena) % ALIGNMENT):
        arena = arena[start : start + size]
    if old is not None:
        arena[: len(old)] = old
    return arena
